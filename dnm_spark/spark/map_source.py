"""Partitions as a source of per-neuron sums. Rows stay on the executors."""

import math
import pickle
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from dnm_spark.som.checks import for_training
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import Metric, Search
from dnm_spark.som.summary import Sampling, Summary, merge, summarise
from dnm_spark.som.sums import FixedPoint
from dnm_spark.som.training import add_rows
from dnm_spark.spark.arrow import PACKED, Batches, gathered, in_batches_of, pack, reduced, unpack
from dnm_spark.spark.session import kept, task_slots, task_threads

_BLOCK_BYTES = 4 << 20  # of rows, or of sums, in one packed value
_SEARCH_BYTES = 24 << 20  # the search sorts its rows, and gains from having many at once
_TASK_BYTES = 1 << 30
_FETCH_BYTES = 64 << 20  # of sums in one result for the driver


class SparkSource:
    """The rows that `read` finds in each batch of `frame`, packed once and kept for every epoch."""

    def __init__(
        self,
        frame: DataFrame,
        read: Callable[[pa.RecordBatch], Rows],
        shape: tuple[int, int],
        metric: Metric,
        tasks: int | None = None,
    ) -> None:
        self.shape, self._metric = shape, metric
        # Each task builds a search tree and returns a table of sums, so few and long is best.
        size, slots = 4 * math.prod(shape), task_slots(frame.sparkSession) or 16
        self._tasks = tasks or slots * math.ceil(size / (slots * _TASK_BYTES))
        block_bytes = min(_BLOCK_BYTES, size // (8 * self._tasks) + 4096)
        blocks = frame.mapInArrow(partial(_pack_rows, read, metric, block_bytes), PACKED)
        # A small table is often one file that Spark cannot split, and is cheap to deal out evenly.
        small = size < self._tasks * (128 << 20)
        self._blocks = kept(blocks.repartition(self._tasks) if small else blocks).coalesce(
            self._tasks
        )

    def summary(self, sampling: Sampling) -> Summary:
        def pieces(batches: Batches) -> Iterator[Summary]:
            return (summarise(rows, sampling, task_threads()) for rows in _rows(batches))

        summary = reduced(self._blocks, pieces, partial(merge, sampling=sampling))
        assert summary is not None
        return summary

    def sums(
        self, codebook: np.ndarray, fixed: FixedPoint, fraction: float, seed: int
    ) -> np.ndarray:
        total = fixed.empty(codebook.shape[0] * codebook.shape[1])
        for result in self.results(codebook, fixed, fraction, seed, total.nbytes):
            for neurons, sums in result:
                total[neurons] += sums
        return total

    def results(
        self, codebook: np.ndarray, fixed: FixedPoint, fraction: float, seed: int, table_bytes: int
    ) -> Iterator[Iterator[tuple[np.ndarray, np.ndarray]]]:
        """All that reaches the driver in an epoch: (neurons, their sums), in bounded results."""
        task = partial(_partition_sums, codebook, self._metric, fixed, fraction, seed)
        parts = self._blocks.mapInArrow(task, PACKED)
        if (
            table_bytes * self._tasks <= _BLOCK_BYTES
        ):  # a second stage would cost more than it saves
            yield gathered(parts)
            return
        reducers = math.ceil(table_bytes / _FETCH_BYTES)
        totals = parts.repartition(reducers, "key").mapInArrow(partial(_add_up, fixed), PACKED)
        if reducers == 1:
            yield gathered(totals)
            return
        for row in totals.toLocalIterator(prefetchPartitions=True):
            yield iter([pickle.loads(row.packed)])


def _pack_rows(
    read: Callable[[pa.RecordBatch], Rows], metric: Metric, block_bytes: int, batches: Batches
) -> Batches:
    for batch in in_batches_of(batches, block_bytes):
        rows = for_training(read(batch), metric)
        for block in rows.batches(block_bytes // (4 * rows.values.shape[1]) + 1):
            yield pack(block)


def _rows(batches: Batches) -> Iterator[Rows]:
    for batch in in_batches_of(batches, _SEARCH_BYTES):
        yield Rows.concatenate(list(unpack([batch])))


def _partition_sums(
    codebook: np.ndarray,
    metric: Metric,
    fixed: FixedPoint,
    fraction: float,
    seed: int,
    batches: Batches,
) -> Batches:
    search = Search(codebook, metric, task_threads())
    sums = fixed.empty(search.n_neurons)
    for rows in _rows(batches):
        add_rows(sums, rows.share(fraction, seed, search.threads), search, fixed)
    size = _neurons_per_block(fixed)
    for first in range(0, len(sums), size):
        yield from _touched(first, sums[first : first + size])


def _add_up(fixed: FixedPoint, batches: Batches) -> Batches:
    size, blocks = _neurons_per_block(fixed), {}
    for neurons, sums in unpack(batches):
        first = int(neurons[0]) // size * size
        if first not in blocks:
            blocks[first] = fixed.empty(size)
        blocks[first][neurons - first] += sums
    for first, block in blocks.items():
        yield from _touched(first, block)


def _touched(first: int, block: np.ndarray) -> Batches:
    touched = np.flatnonzero(block.any(axis=1)).astype(np.int32)
    if len(touched):
        yield pack((first + touched, block[touched]), key=first)


def _neurons_per_block(fixed: FixedPoint) -> int:
    return _BLOCK_BYTES // (8 * fixed.columns) + 1
