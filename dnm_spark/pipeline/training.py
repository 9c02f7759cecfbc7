"""The stages of a run. Each takes what the earlier ones left, and adds its own part."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dnm_spark.autoencoder.horovod_build import INSTALL_COMMAND
from dnm_spark.errors import DnmError
from dnm_spark.model.checkpoints import Checkpoints
from dnm_spark.model.row_order import note_order
from dnm_spark.model.trained import Model
from dnm_spark.pipeline.job import Job
from dnm_spark.pipeline.records import autoencoder_record, prepare_record
from dnm_spark.settings import Settings
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.training import Reached, train
from dnm_spark.spark.io.sources import InputSource
from dnm_spark.spark.io.table import Selection, SparkTable, select_like
from dnm_spark.spark.io.writing import write
from dnm_spark.spark.stages.autoencoder import train_autoencoder
from dnm_spark.spark.stages.encode import Latent, encode
from dnm_spark.spark.stages.map import SparkSource
from dnm_spark.spark.stages.results import write_results
from dnm_spark.storage.relay import watching
from dnm_spark.tables.learning import chosen, learn_preparation
from dnm_spark.tables.names import carried_names
from dnm_spark.tables.passes import tally


class Stages:
    """Writes into the job's new results, and finds what it did not write itself in `folder`.

    With `earlier`, the stages go on from that model: `prepare` keeps its scaling and its
    autoencoder, and `map` starts from its codebook.
    """

    model: Model

    def __init__(
        self,
        job: Job,
        source: InputSource | None,
        folder: Path,
        checkpoints: Checkpoints,
        settings: Settings,
        earlier: Model | None,
    ) -> None:
        self._job, self._source, self._folder, self._checkpoints = job, source, folder, checkpoints
        self._settings, self._earlier, self._reporter = settings, earlier, job.reporter

    def run(self, names: list[str]) -> Model:
        done, model = self._checkpoints.finished(names)
        if self._checkpoints.discarded:
            self._reporter.say("An unfinished run had another input or settings; starting afresh.")
        if done:
            self._reporter.say(f"Resuming after the {names[done - 1]} stage.")
        if model := model or self._earlier:
            self.model = model
        for name in names[done:]:
            stage: Callable[[], dict[str, Any] | None] = getattr(self, name)
            if (facts := stage()) is not None:
                facts["seconds"] = self._reporter.take_seconds()
                self.model = self.model.with_record(name, facts)
            if name != names[-1]:
                self._checkpoints.finish(name, self.model)
        return self.model

    def prepare(self) -> dict[str, Any]:
        settings, earlier = self._settings, self._earlier
        with self._reporter.stage("prepare") as advance:
            if earlier:
                selection = select_like(self._table, earlier.preparation, training=True)
                tallies = tally(selection, earlier.preparation.cleaning)
                learned = earlier.preparation.for_table(selection.extractor, tallies)
            else:
                choice = chosen(self._table, settings)
                selection, learned = learn_preparation(self._table, *choice, settings)
            advance(1, 1, f"{learned.rows:,} rows, {learned.n_features:,} features")
        self._selection, self.model = selection, Model(settings, learned, {"prepare": {}})
        if earlier:
            record: dict[str, Any] = earlier.records.get("autoencoder", {}) | {"seconds": {}}
            self.model = replace(self.model, network=earlier.network).with_record(
                "autoencoder", record
            )
        assert self._source
        return prepare_record(learned, self._table.layout) | {"format": self._source.format}

    def autoencoder(self) -> dict[str, Any] | None:
        model, progress = self.model, self._job.scratch()
        if model.settings.autoencoder == "none":
            return None
        with self._reporter.stage("autoencoder") as advance:

            def on_line(line: str) -> None:
                epoch, limit, loss = line.split()
                advance(int(epoch), int(limit), f"epoch {epoch}, loss {float(loss):.4f}")

            with watching(progress, on_line):
                trained = train_autoencoder(
                    self._selection,
                    model.preparation,
                    model.settings,
                    progress,
                    self._checkpoints.epoch("autoencoder"),
                    self._reporter.say,
                )
        if not trained.horovod:
            self._reporter.say(
                f"Trained as one rank, without Horovod; `{INSTALL_COMMAND}` adds it."
            )
        self.model = replace(model, network=trained.network)
        return autoencoder_record(trained, model)

    def encode(self) -> dict[str, Any]:
        with self._reporter.stage("encode"):
            latent = encode(self._selection, self.model)
            named = latent.renamed(carried_names(self._selection.choice))
            count = write(named, self._job.work.new / "latent").rows
        assert self._source
        note_order(self._job.work.new / "latent", self._source.ordered, self._selection.choice)
        if count != self.model.preparation.rows:
            raise DnmError(
                f"The table changed: it has {count:,} rows, and {self.model.preparation.rows:,} "
                "were prepared."
            )
        return {"latent": self.model.n_latent}

    def map(self) -> dict[str, Any]:
        model, checkpoint = self.model, self._checkpoints.epoch("map")
        plan = model.settings.plan(self._earlier.codebook if self._earlier else None)
        reached = (state := checkpoint.load()) and Reached(int(state["done"]), state["codebook"])
        if reached:
            self._reporter.say(f"Resuming the map after epoch {reached.done}.")
        with self._reporter.stage("map") as advance:

            def on_epoch(now: Reached, total: int) -> None:
                checkpoint.save(lambda: {"done": np.array(now.done), "codebook": now.codebook})
                advance(now.done, total, f"epoch {now.done} of {total}")

            source = SparkSource(self._latent, plan.metric, device=self._job.options.device)
            codebook = train(source, plan, all_cores(), on_epoch, resume=reached or None)
        self.model = replace(model.without_map(), codebook=codebook)
        return {"map": list(codebook.shape[:2])}

    def results(self) -> dict[str, Any]:
        with self._reporter.stage("results"):
            self.model, measures = write_results(self.model, self._latent, self._job.work.new)
        return measures

    @cached_property
    def _table(self) -> SparkTable:
        assert self._source
        return self._source.table(self._job.scratch())

    @cached_property
    def _selection(self) -> Selection:
        return select_like(self._table, self.model.preparation, training=True)

    @cached_property
    def _latent(self) -> Latent:
        new = self._job.work.new / "latent"
        folder = new if (new / "_SUCCESS").exists() else self._folder / "latent"
        return Latent(self._job.spark, folder, self.model.n_latent)
