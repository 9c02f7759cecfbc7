"""Deal the table's rows out to Horovod ranks, and bring back the trained network."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
from pyspark import TaskContext
from pyspark.sql import DataFrame

from dnm_spark.autoencoder.network import Trained
from dnm_spark.autoencoder.ranks import train_rank
from dnm_spark.autoencoder.shard import as_block
from dnm_spark.progress import tell
from dnm_spark.settings import Settings
from dnm_spark.spark.arrow import PACKED, Batches, gathered, pack, unpack
from dnm_spark.spark.barrier import rendezvous
from dnm_spark.spark.session import task_random, task_threads
from dnm_spark.tables.preparation import Preparation
from dnm_spark.tables.table import Numbers, Selection

#: Training stops long before it has used up this many rows, so a larger table is sampled.
MAX_ROWS_PER_RANK = 4_000_000

_BLOCKS_PER_RANK = 4  # from each batch, so that dealing blocks deals rows evenly


def train_autoencoder(
    selection: Selection, preparation: Preparation, settings: Settings, progress: Path | None = None
) -> Trained:
    """Rank 0 tells `progress` lines of "epoch limit loss"."""
    fraction = min(settings.workers * MAX_ROWS_PER_RANK / preparation.rows, 1.0)
    weight = selection.choice.weight
    to_blocks = partial(_blocks, selection.numbers, preparation, settings, weight, fraction)
    blocks = selection.values.map(to_blocks, PACKED)
    shards = blocks.repartition(settings.workers).sortWithinPartitions("key")
    rows_each = int(preparation.rows * fraction / settings.workers)
    return train_ranks(shards, rows_each, preparation.used, settings, progress)[0]


def train_ranks(
    shards: DataFrame,
    rows_each: int,
    used: Sequence[bool],
    settings: Settings,
    progress: Path | None = None,
) -> list[Trained]:
    """Run a rank on each partition of packed blocks."""
    task = partial(_rank, rows_each, used, settings, progress)
    return list(gathered(shards.mapInArrow(task, PACKED, barrier=settings.workers > 1)))


def _blocks(
    numbers: Numbers,
    preparation: Preparation,
    settings: Settings,
    weight: str | None,
    fraction: float,
    batches: Batches,
) -> Batches:
    random = task_random(settings.seed)
    for batch in batches:
        batch = batch if fraction == 1 else batch.filter(random.random(len(batch)) < fraction)
        block = as_block(preparation(numbers(batch), weight), preparation.mean_weight)
        block = block.take(random.permutation(len(block)), axis=0)
        for part in np.array_split(block, _BLOCKS_PER_RANK * settings.workers):
            yield pack(part, key=int(random.integers(2**62)))


def _rank(
    rows: int, used: Sequence[bool], settings: Settings, progress: Path | None, batches: Batches
) -> Batches:
    context = TaskContext.get()
    rank = context.partitionId() if context else 0

    def on_epoch(epoch: int, limit: int, loss: float) -> None:
        tell(None if rank else progress, f"{epoch} {limit} {loss}")

    with rendezvous() if settings.workers > 1 else nullcontext():
        trained = train_rank(unpack(batches), rows, used, settings, task_threads(), on_epoch)
    yield pack(trained, key=rank)
