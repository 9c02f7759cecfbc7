"""The map's epochs on Spark. Rows stay on the executors, and only per-neuron sums come back."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np

from dnm_spark.analysis.contents import Contents, ContentSums
from dnm_spark.analysis.embedding import Embedding, Histograms, edges_of
from dnm_spark.errors import DnmError
from dnm_spark.model.columns import stored_encoding, stored_rows
from dnm_spark.som.checks import for_training
from dnm_spark.som.devices import Device, new_adder
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import Metric
from dnm_spark.som.summary import Sampling, Summary, merge, summarise
from dnm_spark.som.sums import FixedPoint
from dnm_spark.spark.runtime.arrow import PACKED, Batches, gathered, in_batches_of, pack, unpack
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.cleanup import persisted, spark_work
from dnm_spark.spark.runtime.driver import DriverFrame
from dnm_spark.spark.runtime.gpus import task_gpu
from dnm_spark.spark.runtime.scan import reduced
from dnm_spark.spark.runtime.tasks import task_threads
from dnm_spark.spark.stages.assign import SEARCH_BYTES
from dnm_spark.spark.stages.encode import Latent

_BLOCK_BYTES = 4 << 20  # of sums in one packed value
_REDUCER_BYTES = 16 << 20  # of sums in one task's result, of which the JVM holds several copies
_FETCH_BYTES = 300 << 20  # well below spark.driver.maxResultSize
_TALLY_VALUES = 1 << 18  # few enough to stay in cache


class SparkSource:
    """Gives the map's training loop its sums, from latent vectors that tasks read each epoch."""

    def __init__(
        self, latent: Latent, metric: Metric, tasks: int | None = None, device: Device = "cpu"
    ) -> None:
        self.shape, self._metric, self._tasks = latent.shape, metric, tasks or latent.tasks
        self._scan, self._rows = latent.scan(tasks=tasks), partial(_rows, self.shape[1], metric)
        self._device = device
        self._whole: np.ndarray | None = None

    def summary(self, sampling: Sampling) -> Summary:
        """Measure the rows' ranges and moments, and draw a sample."""
        rows = self._rows

        def pieces(batches: Batches) -> Iterator[Summary]:
            return (summarise(part, sampling, task_threads()) for part in rows(batches))

        summary = reduced(self._scan, pieces, partial(merge, sampling=sampling))
        assert summary is not None
        return summary

    def embedding(self, codebook: np.ndarray) -> Embedding:
        """Compare the distribution of each feature between the rows and the neurons."""
        rows, edges = self._rows, edges_of(codebook)

        def pieces(batches: Batches) -> Iterator[Histograms]:
            size = max(_TALLY_VALUES // len(edges), edges.shape[1])
            return (Histograms.of(x, edges) for part in rows(batches) for x in part.batches(size))

        tally = reduced(self._scan, pieces, partial(reduce, operator.add))
        assert tally is not None
        return Embedding(codebook, tally)

    def sums(
        self, codebook: np.ndarray, fixed: FixedPoint, fraction: float, seed: int
    ) -> np.ndarray:
        """Run one epoch: add up a `fraction` of the rows by their nearest neuron."""
        total = fixed.empty(codebook.shape[0] * codebook.shape[1])
        with spark_work():  # frees the executors' copies of this codebook
            for neurons, sums in self.results(codebook, fixed, fraction, seed):
                total[neurons] += sums
        if fraction >= 1:
            self._check_unchanged(total.sum(axis=0))
        return total

    def _check_unchanged(self, whole: np.ndarray) -> None:
        """Refuse rows that changed since the last epoch.

        The same rows have the same integer sum, whichever neurons they went to.
        """
        if self._whole is not None and not np.array_equal(whole, self._whole):
            raise DnmError(
                "The rows changed from one pass to the next; write the DataFrame to a table first."
            )
        self._whole = whole

    def results(
        self, codebook: np.ndarray, fixed: FixedPoint, fraction: float, seed: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield an epoch's sums as (neurons, their sums), in fetches of bounded size."""
        fetch = broadcast(self._scan.frame.sparkSession, codebook, codebook.nbytes)
        read, metric, device = self._rows, self._metric, self._device

        def partition_sums(batches: Batches) -> np.ndarray:
            threads = task_threads()
            adder = new_adder(fetch(), metric, fixed, threads, device, task_gpu())
            for rows in read(batches):
                adder.add(rows.share(fraction, seed, threads))
            return adder.sums()

        return self._added(partition_sums, codebook[..., 0].size, fixed.columns)

    def contents(self, codebook: np.ndarray, summary: Summary) -> Contents:
        """Find what each neuron holds, from rows that have this `summary` and were `searched`."""
        n_latent, metric = self.shape[1], self._metric
        adder = ContentSums.fitting(summary, codebook, metric)
        shape = codebook[..., 0].size, adder.columns

        def partition_sums(batches: Batches) -> np.ndarray:
            own, sums = fetch(), np.zeros(shape, np.int64)
            for batch in in_batches_of(batches, SEARCH_BYTES):
                rows, unexplained, *_ = stored_encoding(batch, n_latent)
                adder.add(sums, own, rows, batch["bmu"].to_numpy(), unexplained)
            return sums

        total = np.zeros(shape, np.int64)
        with spark_work():
            fetch = broadcast(self._scan.frame.sparkSession, codebook, codebook.nbytes)
            for neurons, sums in self._added(partition_sums, *shape):
                total[neurons] += sums
        return adder.contents(total, codebook)

    def _added(
        self, partition_sums: Callable[[Batches], np.ndarray], n_neurons: int, columns: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (neurons, their sums) that add up to all the partitions' tables of sums."""

        def blocks(batches: Batches) -> Batches:
            own, size = partition_sums(batches), _neurons_per_block(columns)
            for first in range(0, len(own), size):
                yield from _touched(first, own[first : first + size])

        sums, row_bytes = self._scan.map(blocks, PACKED), 8 * columns
        if n_neurons * row_bytes * self._tasks > _BLOCK_BYTES:  # otherwise not worth a shuffle
            reducers = math.ceil(n_neurons * row_bytes / _REDUCER_BYTES)
            sums = sums.repartition(reducers, "key").mapInArrow(partial(_add_up, columns), PACKED)
        # Not toLocalIterator: Spark 4.3's JVM never frees what that has fetched.
        size = _FETCH_BYTES // row_bytes + 1
        if n_neurons <= size or isinstance(sums, DriverFrame):
            yield from gathered(sums)
            return
        sums = persisted(sums)
        for first in range(0, n_neurons, size):
            yield from gathered(sums.where(f"key >= {first} AND key < {first + size}"))


def _rows(n_latent: int, metric: Metric, batches: Batches) -> Iterator[Rows]:
    whole = in_batches_of(batches, SEARCH_BYTES)
    return (for_training(stored_rows(batch, n_latent), metric) for batch in whole)


def _add_up(columns: int, batches: Batches) -> Batches:
    size, blocks = _neurons_per_block(columns), {}
    for neurons, sums in unpack(batches):
        first = int(neurons[0]) // size * size
        if first not in blocks:
            blocks[first] = np.zeros((size, columns), np.int64)
        blocks[first][neurons - first] += sums
    for first, block in blocks.items():
        yield from _touched(first, block)


def _touched(first: int, block: np.ndarray) -> Batches:
    touched = np.flatnonzero(block.any(axis=1)).astype(np.int32)
    if len(touched):
        yield pack((first + touched, block[touched]), key=first)


def _neurons_per_block(columns: int) -> int:
    return _BLOCK_BYTES // (8 * columns) + 1
