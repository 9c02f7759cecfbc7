"""The stages of a run. Each takes what the earlier ones left, and adds its own part."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from dnm_spark.errors import DnmError
from dnm_spark.horovod_build import INSTALL_COMMAND
from dnm_spark.model import Model
from dnm_spark.progress import Reporter, following
from dnm_spark.settings import Settings
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.plan import Plan
from dnm_spark.som.size import check_memory
from dnm_spark.som.training import train
from dnm_spark.spark.encode import (
    Latent,
    carried_names,
    encode,
)
from dnm_spark.spark.map_source import SparkSource
from dnm_spark.spark.prepare import learn_preparation, tally
from dnm_spark.spark.results import write_results
from dnm_spark.spark.train_autoencoder import train_autoencoder
from dnm_spark.tables.columns import choose
from dnm_spark.tables.files import for_writing, open_table
from dnm_spark.tables.table import Selection


class Stages:
    """Writes into `out`, and finds what it did not write itself in `earlier`."""

    model: Model

    def __init__(
        self, spark: SparkSession, table: str | None, out: Path, earlier: Path, reporter: Reporter
    ) -> None:
        self._spark, self._table, self._out, self._earlier = spark, table, out, earlier
        self._reporter = reporter

    def prepare(self, settings: Settings, start_from: Model | None = None) -> None:
        """With `start_from`, the table is checked and counted, but scaled as that model's was."""
        with self._reporter.stage("prepare") as advance:
            table = open_table(self._spark, str(self._table))
            if start_from:
                selection = start_from.preparation.select(table, training=True)
            else:
                selection = table.select(choose(table.numeric, settings))
            if settings.map:
                n_features = len(selection.numbers.names(selection.choice.features))
                check_memory(
                    map_plan(settings).lattice(settings.map), settings.n_latent(n_features)
                )
            if start_from:
                old = start_from.preparation
                learned = old.for_table(selection, tally(selection, old.extremes))
            else:
                selection, learned = learn_preparation(table, selection, settings)
            advance(1, 1, f"{learned.rows:,} rows, {learned.n_features:,} features")
        self._selection, self.model = selection, Model(settings, learned, {})
        used = {
            *selection.choice.numeric,
            selection.choice.id,
            selection.choice.label,
            *learned.left_out,
        }
        self._record(
            "prepare",
            rows=learned.rows,
            features=learned.n_features,
            missing_values=sum(learned.missing),
            empty_features=np.compress(np.invert(learned.used), learned.features).tolist(),
            left_out_columns=learned.left_out,
            missing_value_codes=_counts(learned.features, learned.coded),
            extreme_values=_counts(learned.features, learned.tamed),
            unused_columns=[name for name in table.numeric if name not in used],
            carried_columns=carried_names(selection.choice),
        )
        if start_from:
            self.model = replace(self.model, network=start_from.network)
            self._record(
                "autoencoder", **start_from.records.get("autoencoder", {}) | {"seconds": {}}
            )

    def autoencoder(self) -> None:
        settings, log = self.model.settings, self._out / "epochs"
        if settings.autoencoder == "none":
            return
        with self._reporter.stage("autoencoder") as advance:

            def hear(line: str) -> None:
                epoch, limit, loss = line.split()
                advance(int(epoch), int(limit), f"epoch {epoch}, loss {float(loss):.4f}")

            with following(log, hear):
                trained = train_autoencoder(self._selection, self.model.preparation, settings, log)
        if not trained.horovod:
            self._reporter.say(
                f"Trained as one rank, without Horovod; `{INSTALL_COMMAND}` adds it."
            )
        self.model = replace(self.model, network=trained.network)
        self._record(
            "autoencoder",
            workers=settings.workers,
            horovod=trained.horovod,
            training_rows=trained.rows,
            unexplained_variance=trained.unexplained,
            dropped_latent=settings.n_latent(self.model.preparation.n_features)
            - trained.network.n_latent,
            validation_losses=trained.losses,
        )

    def encode(self) -> None:
        with self._reporter.stage("encode"):
            encode(self._selection, self.model).write.parquet(for_writing(self._out / "latent"))
            count = self._latent.shape[0]
        if count != self.model.preparation.rows:
            raise DnmError(
                f"latent/ has {count:,} rows but {self.model.preparation.rows:,} were prepared; "
                "the table changed, or the executors do not share the run folder."
            )
        self._record("encode", latent=self.model.n_latent)

    def map(self, start: np.ndarray | None = None) -> None:
        model, latent = self.model, self._latent
        with self._reporter.stage("map") as advance:
            source = SparkSource(latent, model.settings.metric)

            def on_epoch(done: int, total: int) -> None:
                advance(done, total, f"epoch {done} of {total}")

            codebook = train(source, map_plan(model.settings, start), all_cores(), on_epoch)
        self.model = replace(model, codebook=codebook)
        self._record("map", map=list(codebook.shape[:2]))

    def results(self) -> None:
        with self._reporter.stage("results"):
            self.model, measures = write_results(self._spark, self.model, self._latent, self._out)
        self._record("results", **measures)

    def _record(self, stage: str, **facts: Any) -> None:
        self.model.records[stage] = {"seconds": self._reporter.take_seconds()} | facts

    @cached_property
    def _selection(self) -> Selection:
        table = open_table(self._spark, str(self._table))
        return self.model.preparation.select(table, training=True)

    @cached_property
    def _latent(self) -> Latent:
        folder = self._out if (self._out / "latent").exists() else self._earlier
        return Latent(self._spark, folder / "latent", self.model.n_latent)


def _counts(names: list[str], counts: list[int]) -> dict[str, int]:
    return {name: count for name, count in zip(names, counts, strict=True) if count}


def map_plan(settings: Settings, start: np.ndarray | None = None) -> Plan:
    plan = Plan(**settings.map_options())
    return plan if start is None else replace(plan, init=start)
