"""The batch self-organizing map. Each epoch:

1. give every row to its best-matching unit, and sum the rows per neuron;
2. move every neuron to the mean of those sums, weighted by nearness on the lattice.

Only step 1 touches rows, and a `SumSource` does it: arrays here, a GPU in `cuda`, partitions in
`dnm_spark.spark`.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from dnm_spark.som.plan import Plan
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import Metric, Search
from dnm_spark.som.start import resample
from dnm_spark.som.summary import Sampling, Summary, summarise
from dnm_spark.som.sums import FixedPoint
from dnm_spark.som.update import update


class SumSource(Protocol):
    """The training rows, wherever they are."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and features."""

    def summary(self, sampling: Sampling) -> Summary: ...

    def sums(
        self, codebook: np.ndarray, fixed: FixedPoint, fraction: float, seed: int
    ) -> np.ndarray:
        """Per-neuron sums over `Rows.share(fraction, seed)`."""


class MapCheckpoint(NamedTuple):
    """How far training has got: the epochs done, and the codebook after them."""

    done: int  # epochs
    codebook: np.ndarray


def train(
    source: SumSource,
    plan: Plan,
    threads: int,
    on_epoch: Callable[[MapCheckpoint, int], None] | None = None,
    in_memory: Callable[[Rows, Metric, int], SumSource] | None = None,
    resume: MapCheckpoint | None = None,
) -> np.ndarray:
    """Train a batch SOM on the rows of `source`, and return its codebook, (rows, cols, features).

    `on_epoch` is called after each epoch with the state reached and the total number of epochs.
    Pass such a state as `resume` to continue from it.

    `in_memory` makes the sources of the early epochs, which need only the summary's sample; by
    default they run on the CPU.
    """
    in_memory = in_memory or ArraySource
    summary = source.summary(plan.sampling(*source.shape))
    codebook, epochs = plan.begin(summary)
    fixed, sample = FixedPoint.fitting(summary), summary.sample
    skipped, codebook = resume or (0, codebook)
    for done, epoch in enumerate(epochs[skipped:], skipped + 1):
        codebook = resample(codebook, epoch.lattice, threads)
        wanted = min(epoch.rows or np.inf, summary.n_distinct)
        if epoch.rows and wanted <= len(sample.values):
            head = in_memory(sample.take(slice(epoch.rows)), plan.metric, threads)
            sums = head.sums(codebook, fixed, 1, plan.seed)
        else:
            sums = source.sums(codebook, fixed, wanted / summary.n_distinct, plan.seed)
        codebook = update(codebook, sums, epoch, fixed, summary, threads)
        del sums
        if on_epoch:
            on_epoch(MapCheckpoint(done, codebook), len(epochs))
    return codebook


class ArraySource:
    """Rows in memory."""

    def __init__(self, rows: Rows, metric: Metric, threads: int) -> None:
        self.rows, self.metric, self.threads = rows, metric, threads

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.values.shape

    def summary(self, sampling: Sampling) -> Summary:
        return summarise(self.rows, sampling, self.threads)

    def sums(
        self, codebook: np.ndarray, fixed: FixedPoint, fraction: float, seed: int
    ) -> np.ndarray:
        search = Search(codebook, self.metric, self.threads)
        sums = fixed.empty(search.n_neurons)
        add_rows(sums, self.rows.share(fraction, seed, self.threads), search, fixed)
        return sums


def add_rows(sums: np.ndarray, rows: Rows, search: Search, fixed: FixedPoint) -> None:
    """Find each row's BMU, and add the row to that neuron's `sums`."""
    for batch in rows.batches(search.batch_rows):
        bmus = search.nearest(batch.values, batch.errors).neurons[:, 0]
        fixed.add(sums, batch, bmus, search.threads)
