"""Deal the table's rows out to Horovod ranks, and bring back the trained network."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from dnm_spark.autoencoder.network import Trained
from dnm_spark.autoencoder.ranks import EpochReport
from dnm_spark.autoencoder.shard import Extras, as_block
from dnm_spark.autoencoder.worker import load_libraries, train_rank
from dnm_spark.errors import DnmError
from dnm_spark.model.checkpoints import Arrays, EpochCheckpoint
from dnm_spark.settings import Settings
from dnm_spark.som.compiled import all_cores
from dnm_spark.spark.io.table import Selection
from dnm_spark.spark.runtime.arrow import PACKED, Batches, gathered, pack, unpack
from dnm_spark.spark.runtime.barrier import rendezvous
from dnm_spark.spark.runtime.driver import DriverFrame, LazySession, runs_in_driver
from dnm_spark.spark.runtime.failures import SPARK_ERRORS, explanation
from dnm_spark.spark.runtime.gpus import task_gpus
from dnm_spark.spark.runtime.tasks import (
    is_one_machine,
    task_number,
    task_random,
    task_slots,
    task_threads,
)
from dnm_spark.storage.relay import post
from dnm_spark.tables.batching import rows_at_once
from dnm_spark.tables.extraction import Extractor
from dnm_spark.tables.preparation import Preparation

#: Training stops long before it has used up this much, so a larger table is sampled.
MAX_ROWS_PER_RANK, MAX_VALUES_PER_RANK = 4_000_000, 1_000_000_000
MAX_CELLS_PER_RANK = 100_000

ATTEMPTS = 3  # Spark itself never runs a failed barrier stage again
_BLOCKS_PER_RANK = 4  # from each batch, so that dealing blocks deals rows evenly
_WIDE, _MOST_THREADS = 256, 8  # features, from which a step gains from several threads
_BATCH_VALUES = 1 << 20
_CAUSE = re.compile(r"\w+(?:Error|Exception): (?!An error|Exception|Job)(.*)")
_NO_CHECKPOINT = EpochCheckpoint(None)


def train_autoencoder(
    selection: Selection,
    preparation: Preparation,
    settings: Settings,
    progress: Path | None = None,
    checkpoint: EpochCheckpoint = _NO_CHECKPOINT,
    log: Callable[[str], None] = lambda _: None,
) -> Trained:
    """Train the network on the selected rows, and start again if a rank fails.

    Rank 0 posts lines of "epoch limit loss" in the folder `progress`.
    """
    extras = extras_for(preparation, settings)
    most = MAX_CELLS_PER_RANK if extras.counts else MAX_ROWS_PER_RANK
    most = min(most, MAX_VALUES_PER_RANK // preparation.n_features)
    fraction = min(settings.workers * most / preparation.rows, 1.0)
    to_blocks = partial(_blocks, selection.extractor, preparation, settings, fraction)
    rows_each = int(preparation.rows * fraction / settings.workers)
    for _ in range(ATTEMPTS):
        blocks = selection.values.map(to_blocks, PACKED)
        shards = blocks.repartition(settings.workers).sortWithinPartitions("key")
        if state := checkpoint.load():
            log(f"Resuming the autoencoder after epoch {len(state['losses'])}.")
        try:
            watch = _Watch(progress, checkpoint)
            used = preparation.used
            return train_ranks(shards, rows_each, used, settings, watch, state, extras)[0]
        except SPARK_ERRORS as error:
            if explanation(error) or "cancelled" in str(error):
                raise
            causes = _CAUSE.findall(str(error))
            cause = (causes or [str(error)])[-1][:300]
            log("A rank failed.")
    raise DnmError(f"The autoencoder's ranks failed {ATTEMPTS} times; the last said: {cause}")


def extras_for(preparation: Preparation, settings: Settings) -> Extras:
    """What this network needs to know of these rows, besides their values."""
    counts = preparation.count_scale if settings.may_use_likelihood else None
    n_features = preparation.n_features
    tells_batch = len(preparation.batches) > 1 and settings.n_latent(n_features) < n_features
    return Extras(counts, len(preparation.batches) * tells_batch)


def load_ahead(spark: SparkSession) -> None:
    """Where training will need no Spark, load TensorFlow while the table is being prepared."""
    if runs_in_driver(spark):
        cast(LazySession, spark).child.begin(load_libraries)


class _Watch:
    """What rank 0 does after each epoch."""

    def __init__(self, progress: Path | None, checkpoint: EpochCheckpoint) -> None:
        self._progress, self._checkpoint, self._posted = progress, checkpoint, -np.inf

    def __call__(self, epoch: EpochReport) -> None:
        self._checkpoint.save(epoch.state)
        if self._progress and (epoch.is_last or time.monotonic() > self._posted + 0.5):
            post(self._progress / "epoch", f"{epoch.number} {epoch.limit} {epoch.loss}")
            self._posted = time.monotonic()


def train_ranks(
    shards: DataFrame,
    rows_each: int,
    used: Sequence[bool],
    settings: Settings,
    on_epoch: Callable[[EpochReport], None] = lambda _: None,
    state: Arrays | None = None,
    extras: Extras = Extras(),
) -> list[Trained]:
    """Run a rank on each partition of packed blocks, from a saved `state` if there is one."""
    spark, spare = shards.sparkSession, 1
    if sum(used) >= _WIDE and is_one_machine(spark):  # its other cores would stand idle
        spare = min(task_slots(spark) or 1, all_cores(), _MOST_THREADS) // settings.workers

    def task(batches: Batches) -> Batches:
        threads, gpus = max(task_threads(), spare), task_gpus()
        with rendezvous() if settings.workers > 1 else nullcontext():
            trained = train_rank(
                unpack(batches), rows_each, used, settings, threads, on_epoch, state, gpus, extras
            )
        yield pack(trained, key=task_number())

    if isinstance(shards, DriverFrame):
        shards = replace(shards, in_child=True)
    return list(gathered(shards.mapInArrow(task, PACKED, barrier=settings.workers > 1)))


def _blocks(
    extractor: Extractor,
    preparation: Preparation,
    settings: Settings,
    fraction: float,
    batches: Batches,
) -> Batches:
    random, weight = task_random(settings.seed), extractor.choice.weight
    size = min(rows_at_once(_BATCH_VALUES, extractor.width), 2**16)
    extras, names = extras_for(preparation, settings), pa.array(preparation.batches, pa.string())
    for batch in _in_equal_batches(batches, size):
        batch = batch if fraction == 1 else batch.filter(random.random(len(batch)) < fraction)
        matrix, totals = extractor.with_totals(batch)
        more = [totals] if extras.counts and totals is not None else []
        if extras.n_batches:
            more.append(extractor.batch_numbers(batch, names))
        block = as_block(preparation(matrix, weight), preparation.mean_weight, more)
        block = block.take(random.permutation(len(block)), axis=0)
        for part in np.array_split(block, _BLOCKS_PER_RANK * settings.workers):
            yield pack(part, key=int(random.integers(2**62)))


def _in_equal_batches(batches: Batches, size: int) -> Batches:
    """Cut the rows into batches of `size`, so that the shuffle does not depend on their storage.

    A resumed run copies only the columns that it uses, which cuts the rows in other places.
    """
    held: list[pa.RecordBatch] = []
    for batch in batches:
        while len(batch) >= (room := size - sum(map(len, held))):
            yield pa.concat_batches([*held, batch[:room]])
            held, batch = [], batch[room:]
        held += [batch] if len(batch) else []
    if held:
        yield pa.concat_batches(held)
