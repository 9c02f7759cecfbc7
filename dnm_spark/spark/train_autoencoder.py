"""Deal the table's rows out to Horovod ranks, and bring back the trained network."""

import tempfile
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import numpy as np
from pyspark import TaskContext
from pyspark.sql import DataFrame

from dnm_spark.autoencoder.network import Trained
from dnm_spark.autoencoder.ranks import joined
from dnm_spark.autoencoder.shard import Shard
from dnm_spark.settings import Settings
from dnm_spark.spark.arrow import PACKED, Batches, gathered, pack, unpack
from dnm_spark.spark.barrier import rendezvous
from dnm_spark.spark.session import task_threads
from dnm_spark.tables.preparation import Preparation
from dnm_spark.tables.table import Numbers, Selection

#: Training stops long before it has used up this many rows, so a larger table is sampled.
MAX_ROWS_PER_RANK = 4_000_000

_BLOCKS_PER_RANK = 4  # from each batch, so that dealing blocks deals rows evenly


def train_autoencoder(
    selection: Selection, preparation: Preparation, settings: Settings, progress: Path | None = None
) -> Trained:
    """Rank 0 appends "epoch loss" lines to `progress`, if it can see that file's folder."""
    fraction = min(settings.workers * MAX_ROWS_PER_RANK / preparation.rows, 1.0)
    weight = selection.choice.weight
    to_blocks = partial(_blocks, selection.numbers, preparation, settings, weight, fraction)
    shards = selection.values.map(to_blocks, PACKED).repartition(settings.workers)
    shape = int(preparation.rows * fraction / settings.workers), preparation.n_features
    return train_ranks(shards.sortWithinPartitions("key"), shape, settings, progress)[0]


def train_ranks(
    shards: DataFrame, shape: tuple[int, int], settings: Settings, progress: Path | None = None
) -> list[Trained]:
    """Run a rank on each partition of packed blocks, of about `shape` rows and features."""
    task = partial(_rank, shape, settings, progress)
    return list(gathered(shards.mapInArrow(task, PACKED, barrier=settings.workers > 1)))


def _blocks(
    numbers: Numbers,
    preparation: Preparation,
    settings: Settings,
    weight: str | None,
    fraction: float,
    batches: Batches,
) -> Batches:
    context = TaskContext.get()
    random = np.random.default_rng([settings.seed, context.partitionId() if context else 0])
    for batch in batches:
        batch = batch if fraction == 1 else batch.filter(random.random(len(batch)) < fraction)
        rows = preparation(numbers(batch), weight)
        weights = (rows.weights_or_ones() / preparation.mean_weight).astype(np.float32)
        useful = np.flatnonzero((weights > 0) & ~np.isnan(rows.values).all(axis=1))
        block = np.column_stack([rows.values, weights]).take(random.permutation(useful), axis=0)
        for part in np.array_split(block, _BLOCKS_PER_RANK * settings.workers):
            yield pack(part, key=int(random.integers(2**62)))


def _rank(
    shape: tuple[int, int], settings: Settings, progress: Path | None, batches: Batches
) -> Batches:
    meeting = rendezvous() if settings.workers > 1 else nullcontext()
    with (
        tempfile.TemporaryDirectory(prefix="dnm-shard-") as folder,
        meeting,
        joined(task_threads()) as ranks,
    ):
        from dnm_spark.autoencoder.training import train

        random = np.random.default_rng([settings.seed, ranks.rank])
        shard = Shard(unpack(batches), shape[1] + 1, shape[0], Path(folder), random)
        report = _reporter(progress if ranks.rank == 0 else None)
        yield pack(train(shard, settings, settings.seed, ranks, report), key=ranks.rank)


def _reporter(progress: Path | None) -> Callable[[int, float], None]:
    def report(epoch: int, loss: float) -> None:
        if progress:
            with suppress(OSError), progress.open("a") as file:
                file.write(f"{epoch} {loss}\n")

    return report
