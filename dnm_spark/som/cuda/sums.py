"""Per-neuron sums on a GPU. Atomic integer additions give the CPU's table in any order."""

from typing import Any

import numpy as np

from dnm_spark.som.cuda import borrowed, team
from dnm_spark.som.cuda.gpu import cuda, launch, select
from dnm_spark.som.cuda.search import CudaSearch, GpuRows, batch_rows, upload
from dnm_spark.som.lanes import WIDTH
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import NO_NEURON, Metric, as_searched
from dnm_spark.som.sums import FixedPoint

_TEAMS = 8
_CLEARING_THREADS = 64
_CLEARED_PER_THREAD = 64


def uploaded(rows: Rows, metric: Metric) -> GpuRows:
    searched, errors = map(upload, as_searched(rows.values, rows.errors, metric))
    summed = upload(rows.values) if metric == "cosine" else searched
    weights = upload(np.empty(0) if rows.weights is None else rows.weights)
    return GpuRows(searched, errors, summed, weights)


class CudaAdder:
    """Adds rows to their BMUs' sums, which stay on the GPU until they are asked for."""

    def __init__(self, search: CudaSearch, fixed: FixedPoint) -> None:
        self._search = search
        select(search.gpu)
        self._scales = upload(fixed.origin), upload(1 / fixed.unit), fixed.weight_scale
        self._sums = cuda.device_array((search.n_neurons, fixed.columns), np.int64)
        blocks = -(-self._sums.size // (_CLEARING_THREADS * _CLEARED_PER_THREAD))
        launch(_clear, blocks, _CLEARING_THREADS, self._sums)

    def add(self, rows: Rows) -> None:
        metric = self._search.metric
        select(self._search.gpu)
        for few in rows.batches(batch_rows(rows, metric)):
            self.add_batch(uploaded(few, metric))

    def add_batch(self, batch: GpuRows, key_limit: int | None = None) -> None:
        """Add rows that are on the GPU already; with `key_limit`, those with a lower key."""
        select(self._search.gpu)
        bmus, _ = self._search.on_gpu(batch, 1, key_limit)
        arguments = self._sums, batch.summed, batch.weights, bmus, *self._scales
        launch(_add, -(-len(bmus) // _TEAMS), (WIDTH, _TEAMS), *arguments)

    def sums(self) -> np.ndarray:
        select(self._search.gpu)
        return self._sums.copy_to_host()


@cuda.jit
def _clear(sums: Any) -> None:
    for at in range(cuda.grid(1), sums.size, cuda.gridsize(1)):
        sums[at // sums.shape[1], at % sums.shape[1]] = 0


@cuda.jit
def _add(
    sums: Any, values: Any, weights: Any, bmus: Any, origin: Any, per_unit: Any, weight_scale: float
) -> None:
    # Rows come in the table's order, not the search's, so teams seldom queue for one neuron.
    row, n_features = team.number(), values.shape[1]
    if row >= len(values) or bmus[row, 0] == NO_NEURON:
        return
    neuron, weight = bmus[row, 0], borrowed.sums.whole_weight(weights, row, weight_scale)
    if weight == 0:  # such rows are not in the summary, so they may be out of its range
        return
    for j in range(team.lane(), n_features, WIDTH):
        if not np.isnan(values[row, j]):
            units = borrowed.sums.units(values[row, j], origin[j], per_unit[j], weight)
            cuda.atomic.add(sums, (neuron, j), units)
            if n_features + j < sums.shape[1]:  # a column of weight per feature, or only the first
                cuda.atomic.add(sums, (neuron, n_features + j), np.int64(weight))
