"""`Search` on a GPU. The host builds the tree, and the GPU walks it."""

from typing import Any, NamedTuple

import numpy as np

from dnm_spark.errors import DnmError
from dnm_spark.som import bounds
from dnm_spark.som.compiled import read_only
from dnm_spark.som.cuda import descent
from dnm_spark.som.cuda.gpu import cuda, free_bytes, launch, select
from dnm_spark.som.lanes import WIDTH
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import Matches, Metric, Search, as_searched

_BATCH_BYTES = 1 << 30
_WORKING_BYTES = 36  # per row: bin, rank, place in the order, and two answers
_SORTING_THREADS = 64


class GpuRows(NamedTuple):
    """Rows on the GPU. Absent parts have no rows."""

    searched: Any  # the values; under the cosine metric, float64 vectors of unit length
    errors: Any
    summed: Any = None
    weights: Any = None
    keys: Any = None


def row_bytes(rows: Rows, metric: Metric) -> int:
    """At most what a row takes in a `GpuRows`."""
    size = rows.values.itemsize * (1 if rows.errors is None else 2) + 8 * (metric == "cosine")
    return size * rows.values.shape[1] + 16


def batch_rows(rows: Rows, metric: Metric) -> int:
    """Many, because the search gains from sorting them, but a small part of the GPU's memory."""
    room = min(_BATCH_BYTES, free_bytes() / 8)
    return max(int(room // (row_bytes(rows, metric) + _WORKING_BYTES)), 1)


def upload(array: np.ndarray) -> Any:
    if array.size == 0:
        return cuda.device_array(array.shape, array.dtype)
    return cuda.to_device(read_only(array))


class CudaSearch(Search):
    """Finds the same BMUs at the same distances as `Search`, on `gpu`."""

    def __init__(self, codebook: np.ndarray, metric: Metric, threads: int, gpu: int) -> None:
        if codebook.shape[2] > descent.MAX_FEATURES:
            raise DnmError(
                f"Device cuda maps at most {descent.MAX_FEATURES} features, not "
                f"{codebook.shape[2]}; use device cpu, or fewer features."
            )
        super().__init__(codebook, metric, threads)
        self.gpu, tiles = gpu, self._tiles
        self._uploaded_regions: dict[int, Any] = {}
        select(gpu)
        self._tree = descent.Tree(
            neurons=upload(tiles.neurons),
            origin=upload(tiles.origin),
            scale=tiles.scale,
            centres=upload(tiles.centres.ravel()),
            live=upload(tiles.live),
            children=upload(tiles.tree.children),
            n_leaves=tiles.tree.n_leaves,
        )

    def nearest(
        self, values: np.ndarray, errors: np.ndarray | None = None, count: int = 1
    ) -> Matches:
        rows = Rows(values, None, errors)
        found = Matches(np.empty((len(values), count), np.int32), np.empty((len(values), count)))
        select(self.gpu)
        size = batch_rows(rows, self.metric)
        for start in range(0, len(values), size):
            part = slice(start, start + size)
            few = rows.take(part)
            batch = GpuRows(*map(upload, as_searched(few.values, few.errors, self.metric)))
            best, distances = self.on_gpu(batch, count)
            found.neurons[part] = best.copy_to_host()
            found.distances[part] = distances.copy_to_host()
        self._to_metric(found.distances)
        return found

    def on_gpu(self, batch: GpuRows, count: int, key_limit: int | None = None) -> tuple[Any, Any]:
        """Neurons and unconverted distances, left on the GPU, which must be selected.

        With `key_limit`, only rows with a lower key are searched; the rest get `NO_NEURON`.
        """
        (n_rows, n_features), tree = batch.searched.shape, self._tree
        query = descent.GpuQuery(
            values=batch.searched,
            errors=batch.errors,
            keys=cuda.device_array(0, np.int64) if key_limit is None else batch.keys,
            key_limit=key_limit or 0,
            bins=cuda.device_array(n_rows, np.int32),
            best=cuda.device_array((n_rows, count), np.int32),
            distances=cuda.device_array((n_rows, count), np.float64),
        )
        teams = descent.teams_per_block(n_features)
        order, edges = self._by_seed(query, teams)
        for kind, start, stop in zip(self._kinds(batch.errors), edges[:2], edges[1:], strict=True):
            if stop > start:
                walk, blocks = descent.walking(kind, n_features), -(-(stop - start) // teams)
                regions = self._regions_on_gpu(kind)
                launch(walk, blocks, (WIDTH, teams), query, tree, regions, order, start, stop)
        return query.best, query.distances

    def _by_seed(self, query: descent.GpuQuery, teams: int) -> tuple[Any, list[int]]:
        """The rows to search, in order, and where the complete and the partial ones lie in it."""
        (n_rows, n_features), tree = query.values.shape, self._tree
        counts = upload(np.zeros(2 * tree.n_leaves, np.int32))
        ranks, order = cuda.device_array(n_rows, np.int32), cuda.device_array(n_rows, np.int32)
        seed = descent.seeding(self._partial_kind, n_features)
        launch(seed, -(-n_rows // teams), (WIDTH, teams), query, tree, counts, ranks)
        starts = np.append(0, np.cumsum(counts.copy_to_host())).astype(np.int32)
        blocks = -(-n_rows // _SORTING_THREADS)
        launch(descent.sort, blocks, _SORTING_THREADS, query.bins, ranks, upload(starts), order)
        return order, starts[:: tree.n_leaves].tolist()

    def _regions_on_gpu(self, kind: int) -> Any:
        if kind not in self._uploaded_regions:
            regions = self._tiles.discs if kind == bounds.PLAIN else self._tiles.boxes
            self._uploaded_regions[kind] = upload(regions.ravel())
        return self._uploaded_regions[kind]
