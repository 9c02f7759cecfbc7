"""The training sequence: prepare, autoencoder, encode, map, results.

`dnm fit` and the estimators of `dnm_spark.ml` both run it. They differ only in where the rows are
held between the stages, which is up to a subclass of `Stages`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from dnm_spark.analysis.profiles import GroupMoments
from dnm_spark.autoencoder.horovod_build import INSTALL_COMMAND
from dnm_spark.model.checkpoints import EpochCheckpoint
from dnm_spark.model.trained import Model
from dnm_spark.pipeline.records import autoencoder_record, prepare_record
from dnm_spark.progress.display import Reporter
from dnm_spark.settings import Settings
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.devices import Device
from dnm_spark.som.training import MapCheckpoint, train
from dnm_spark.spark.io.table import Selection, SparkTable, select_like
from dnm_spark.spark.runtime.barrier import check_horovod, check_slots
from dnm_spark.spark.runtime.gpus import check_gpus
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.stages.autoencoder import train_autoencoder
from dnm_spark.spark.stages.batches import correct_batches
from dnm_spark.spark.stages.components import train_components
from dnm_spark.spark.stages.encode import Latent, encode
from dnm_spark.spark.stages.map import SparkSource
from dnm_spark.spark.stages.profiles import profile
from dnm_spark.spark.stages.results import find_results
from dnm_spark.storage.relay import watching
from dnm_spark.tables.learning import chosen, decided, learn_preparation
from dnm_spark.tables.passes import tally

STAGES = ("prepare", "autoencoder", "encode", "map", "results")

#: What a stage adds to the model's metrics.
Record = dict[str, Any]


def slots_needed(names: Sequence[str], settings: Settings, earlier: Model | None = None) -> int:
    """How many tasks these stages run at once. Refuses what can be refused without Spark."""
    settings.plan(earlier.codebook if earlier else None)  # refuses an impossible map
    workers = settings.workers if "autoencoder" in names and settings.needs_ranks else 1
    check_horovod(workers)
    return workers


class Stages(ABC):
    """Trains `model`. Each stage is a method, which adds its part to what earlier ones learned.

    With `earlier`, the stages go on from that model: `prepare` keeps its scaling and its
    autoencoder, and `map` starts from its codebook.
    """

    model: Model
    neurons: pa.Table | None = None  # the columns of `neurons.parquet`, after `results`
    moments: GroupMoments | None = None  # of the features in each fine group, likewise
    _table: SparkTable  # the table to train on
    _latent: Latent  # the rows that `encode` stored

    def __init__(
        self, settings: Settings, device: Device, reporter: Reporter, earlier: Model | None = None
    ) -> None:
        self._settings, self._device, self._reporter = settings, device, reporter
        self._earlier = earlier

    def check(self, spark: SparkSession, slots: int) -> None:
        """Refuse a session that lacks the task slots or the GPU that the stages need."""
        check_slots(spark, slots)
        check_gpus(spark, self._device)

    def run(self, names: Sequence[str]) -> Model:
        """Run these `STAGES`, and return the model after them."""
        for name in names:
            if (record := getattr(self, name)()) is not None:
                record["seconds"] = self._reporter.take_seconds()
                self.model = self.model.with_record(name, record)
        return self.model

    def prepare(self) -> Record:
        """Choose the columns, and learn how to clean and scale them."""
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
        settings = decided(settings, learned)
        self._selection, self.model = selection, Model(settings, learned, {"prepare": {}})
        if earlier:
            record: Record = earlier.records.get("autoencoder", {}) | {"seconds": {}}
            records = {"prepare": {}, "autoencoder": record}
            self.model = Model(settings, learned, records, earlier.network)
        return prepare_record(learned, self._table.layout)

    def autoencoder(self) -> Record | None:
        """Train the network, if the settings ask for one."""
        model, progress = self.model, self._progress_folder()
        if model.settings.autoencoder == "none":
            return None
        if model.settings.autoencoder == "pca":
            with self._reporter.stage("autoencoder"):
                trained = train_components(self._selection, model.preparation, model.settings)
            self.model = replace(model, network=trained.network)
            return autoencoder_record(trained, model)
        checkpoint, log = self._checkpoint("autoencoder"), self._reporter.info
        with self._reporter.stage("autoencoder") as advance:

            def on_line(line: str) -> None:
                epoch, limit, loss = line.split()
                advance(int(epoch), int(limit), f"epoch {epoch}, loss {float(loss):.4f}")

            with watching(progress, on_line) if progress else nullcontext():
                trained = train_autoencoder(
                    self._selection, model.preparation, model.settings, progress, checkpoint, log
                )
        if not trained.horovod:
            log(f"Trained as one rank, without Horovod; `{INSTALL_COMMAND}` adds it.")
        self.model = replace(model, network=trained.network)
        return autoencoder_record(trained, model)

    def encode(self) -> Record:
        """Turn every row into the vector that the map sees."""
        with self._reporter.stage("encode"):
            self.model = replace(self.model, correction=None)
            vectors = encode(self._selection, self.model)
            if self.model.settings.batch:
                earlier = self._earlier.correction if self._earlier else None
                self.model, vectors = correct_batches(self._held(vectors), self.model, earlier)
            self._store_latent(vectors)
        return {"latent": self.model.n_latent}

    def map(self) -> Record:
        """Train the map on the latent vectors."""
        model, checkpoint = self.model, self._checkpoint("map")
        plan = model.settings.plan(self._earlier.codebook if self._earlier else None)
        state = checkpoint.load()
        resume = MapCheckpoint(int(state["done"]), state["codebook"]) if state else None
        if resume:
            self._reporter.info(f"Resuming the map after epoch {resume.done}.")
        with self._reporter.stage("map") as advance:

            def on_epoch(now: MapCheckpoint, total: int) -> None:
                checkpoint.save(lambda: {"done": np.array(now.done), "codebook": now.codebook})
                advance(now.done, total, f"epoch {now.done} of {total}")

            source = SparkSource(self._latent, plan.metric, device=self._device)
            codebook = train(source, plan, all_cores(), on_epoch, resume=resume)
        self.model = replace(model.without_map(), codebook=codebook)
        return {"map": list(codebook.shape[:2])}

    def results(self) -> Record:
        """Find the clusters, place every row, and measure the map and the features."""
        with self._reporter.stage("results"):
            self._latent = self._latent.searched(self.model)
            found = find_results(self.model, self._latent, self._assignments_folder())
            self.model, self.neurons, measures = found
            self.moments = self._profile()
        return measures

    def _profile(self) -> GroupMoments | None:
        """Measure the features in each fine group of the cluster tree."""
        return profile(self._selection.values, self._selection.extractor, self.model, None)

    @cached_property
    def _selection(self) -> Selection:
        return select_like(self._table, self.model.preparation, training=True)

    @abstractmethod
    def _store_latent(self, vectors: Scan) -> None:
        """Hold the encoded rows, so that `_latent` reads them."""

    @abstractmethod
    def _held(self, vectors: Scan) -> Latent:
        """Hold some encoded rows until the job ends."""

    def _assignments_folder(self) -> Path | None:
        """Where the placed rows are written; by default nowhere."""
        return None

    def _checkpoint(self, stage: str) -> EpochCheckpoint:
        """Where a stage saves its epochs; by default nowhere."""
        return EpochCheckpoint(None)

    def _progress_folder(self) -> Path | None:
        """A folder through which tasks can report their progress, if there is one."""
        return None
