"""The stages of a run. Each takes what the earlier ones left, and adds its own part."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Observation, SparkSession
from pyspark.sql import functions as F

from dnm_spark.analysis.clusters import basins
from dnm_spark.analysis.convergence import convergence_measures
from dnm_spark.analysis.umatrix import umatrix
from dnm_spark.errors import DnmError
from dnm_spark.horovod_build import INSTALL_COMMAND
from dnm_spark.model import Model
from dnm_spark.progress import Reporter, following
from dnm_spark.settings import Settings
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.plan import Plan
from dnm_spark.som.size import check_memory
from dnm_spark.som.training import train
from dnm_spark.spark.assign import assign, majority_labels, per_neuron
from dnm_spark.spark.encode import (
    Latent,
    carried_names,
    encode,
    with_carried_names,
)
from dnm_spark.spark.map_source import SparkSource
from dnm_spark.spark.prepare import learn_preparation
from dnm_spark.spark.train_autoencoder import train_autoencoder
from dnm_spark.tables.columns import choose
from dnm_spark.tables.files import for_reading, for_writing, open_table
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
            learned = learn_preparation(selection, settings)
            if start_from:
                learned = learned.scaled_like(start_from.preparation)
            advance(1, 1, f"{learned.rows:,} rows, {learned.n_features:,} features")
        self._selection, self.model = selection, Model(settings, learned, {})
        used = {*selection.choice.numeric, selection.choice.id, selection.choice.label}
        self._record(
            "prepare",
            rows=learned.rows,
            features=learned.n_features,
            missing_values=sum(learned.missing),
            empty_features=np.compress(np.invert(learned.used), learned.features).tolist(),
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
            model = replace(model, codebook=codebook)
            heights = umatrix(codebook, model.lattice)
            self.model = replace(model, clusters=basins(heights, model.lattice))
        with self._reporter.stage("assign"):
            measures = self._assign(heights)
            ordered = 1 - measures["topographic_error"]
            measures |= convergence_measures(source.embedding(codebook), ordered)
        self._record("map", **measures)

    def _assign(self, heights: np.ndarray) -> dict[str, Any]:
        model, path, totals = self.model, self._out / "assignments", Observation()
        placed = assign(self._latent.scan("id", "label"), self._latent.read, model, apart=True)
        placed = placed.observe(totals, F.count_if("apart").alias("apart")).drop("apart")
        with_carried_names(placed, model.preparation.choice).write.parquet(for_writing(path))

        written = self._spark.read.parquet(for_reading(path)).toDF(*placed.columns)
        assert model.clusters is not None
        hits, distance = per_neuron(written, model.lattice.size)
        neuron = np.arange(model.lattice.size, dtype=np.int32)
        map_row, map_col = np.divmod(neuron, model.lattice.cols)
        columns = {"neuron": neuron, "map_row": map_row, "map_col": map_col, "hits": hits}
        columns |= {"umatrix": heights.ravel(), "cluster": model.clusters}
        columns["mean_distance"] = pa.array(distance, from_pandas=True)
        pq.write_table(pa.table(columns), self._out / "neurons.parquet")

        n_placed = int(hits.sum())
        measures = {
            "map": list(model.lattice.shape),
            "unplaced_rows": model.preparation.rows - n_placed,
            "quantization_error": float(np.nansum(distance * hits) / n_placed),
            "topographic_error": totals.get["apart"] / n_placed,
            "n_clusters": len(np.unique(np.compress(hits > 0, model.clusters))),
        }
        if "label" in written.columns and (labels := majority_labels(written)):
            right, labelled = (
                sum(row[key] for row in labels) for key in ("with_label", "labelled")
            )
            measures |= {"homogeneity": right / labelled, "cluster_labels": labels}
        return measures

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


def map_plan(settings: Settings, start: np.ndarray | None = None) -> Plan:
    plan = Plan(**settings.map_options())
    return plan if start is None else replace(plan, init=start)
