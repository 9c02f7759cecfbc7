"""The features' real means in each neuron and each fine group, from one pass over the table.

A million neurons of 2,000 features fit in no one process, so tasks send their sums to reducers by
range of neurons, and each reducer writes its own part of `planes/`.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from dnm_spark.analysis.profiles import GroupMoments
from dnm_spark.errors import DnmError
from dnm_spark.formats.parts import Part, write_parts
from dnm_spark.model.placing import dense_batches
from dnm_spark.model.profiles import plane_column
from dnm_spark.model.trained import Model
from dnm_spark.som.search import NO_NEURON, Search
from dnm_spark.spark.io.table import Selection
from dnm_spark.spark.io.writing import finish
from dnm_spark.spark.runtime.arrow import PACKED, Batches, gathered, in_batches_of, pack, unpack
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.tasks import task_threads
from dnm_spark.spark.stages.assign import SEARCH_BYTES
from dnm_spark.storage import paths
from dnm_spark.tables.extraction import Extractor

_BLOCK_VALUES, _BLOCK_NEURONS = 1 << 23, 1 << 17  # at most, in a reducer's memory at once
_ROUNDING = 0.005  # the share of rows that may fall in another group when encoded again
_MOMENTS = -1  # the key of the groups' moments; sums have that of their block's first neuron


class NeuronSums(NamedTuple):
    """Weighted sums of the features, and the weights behind them, for some neurons."""

    neurons: np.ndarray
    sums: np.ndarray | sparse.csr_array  # (neurons, features)
    weights: np.ndarray  # (neurons, features), or (neurons, 1) where no value is missing

    @staticmethod
    def of(values: np.ndarray, weights: np.ndarray, bmus: np.ndarray) -> "NeuronSums":
        neurons, places = np.unique(bmus, return_inverse=True)
        members = sparse.csc_array((weights, places, np.arange(len(places) + 1)))
        present = np.ones((len(values), 1))
        if (missing := np.isnan(values)).any():
            values, present = np.where(missing, 0, values), ~missing
        sums = members @ values
        mostly_zero = np.count_nonzero(sums) < sums.size / 4  # as counts are
        return NeuronSums(
            neurons, sparse.csr_array(sums) if mostly_zero else sums, members @ present
        )

    def blocks(self, size: int) -> Iterator[tuple[int, "NeuronSums"]]:
        """The sums by range of `size` neurons, each with its range's first."""
        firsts, starts = np.unique(self.neurons // size * size, return_index=True)
        for first, start, stop in zip(firsts, starts, [*starts[1:], None], strict=True):
            yield int(first), NeuronSums(*(part[start:stop] for part in self))


def profile(selection: Selection, model: Model, planes: Path | None) -> GroupMoments:
    """Return the moments of the tree's fine groups, and write any `planes` folder."""
    assert model.tree is not None
    scan, features = selection.values, model.preparation.used_features
    size = min(_BLOCK_VALUES // len(features) + 1, _BLOCK_NEURONS) if planes else 0
    fetch = broadcast(scan.frame.sparkSession, model, model.nbytes)
    pieces = scan.map(partial(_partition_sums, fetch, selection.extractor, size), PACKED)
    n_blocks = -(-model.lattice.size // size) if planes else 1
    by_key = pieces.repartition(n_blocks, "key").sortWithinPartitions("key")
    task = partial(_merge, planes and paths.absolute(planes), features, size)
    results = list(gathered(by_key.mapInArrow(task, PACKED)))
    n_rows, weights, moments = next(result for result in results if not isinstance(result, Part))
    moved = np.abs(weights / (weights.sum() or 1) - model.tree.weights / model.tree.weights.sum())
    if n_rows != model.preparation.rows or moved.sum() > _ROUNDING + 2 / n_rows:
        raise DnmError("The table does not hold the rows that the map was trained on.")
    if planes:
        finish([result for result in results if isinstance(result, Part)], paths.absolute(planes))
    return moments


def _partition_sums(
    fetch: Callable[[], Model], extractor: Extractor, block_size: int, batches: Batches
) -> Batches:
    model, n_rows = fetch(), 0
    assert model.codebook is not None
    assert model.tree is not None
    search = Search(model.codebook, model.settings.metric, task_threads())
    totals = np.zeros(len(model.tree.weights))
    moments = GroupMoments.empty(len(totals), model.preparation.n_features)
    for batch in dense_batches(in_batches_of(batches, SEARCH_BYTES), extractor.width):
        n_rows, rows = n_rows + len(batch), model.encode(batch, extractor).rows
        bmus = search.nearest(rows.values, rows.errors).neurons[:, 0]
        if len(placed := np.flatnonzero(bmus != NO_NEURON)):
            values = model.preparation.measured(extractor(batch), extractor.choice.weight)[placed]
            weights, bmus = rows.weights_or_ones()[placed], bmus[placed]
            moments.add(values, weights, model.tree.leaves[bmus])
            totals += np.bincount(model.tree.leaves[bmus], weights, len(totals))
            if block_size:
                for first, sums in NeuronSums.of(values, weights, bmus).blocks(block_size):
                    yield pack(sums, key=first)
    yield pack((n_rows, totals, moments), key=_MOMENTS)


def _merge(folder: Path | None, features: list[str], size: int, batches: Batches) -> Batches:
    """Add up the pieces of each key, which come in order."""
    rows = (batch[at : at + 1] for batch in batches for at in range(len(batch)))
    for key, run in groupby(rows, key=lambda row: row["key"][0].as_py()):
        if key == _MOMENTS:
            yield pack(reduce(lambda a, b: tuple(map(operator.add, a, b)), unpack(run)))
        elif folder:
            means = _means(unpack(run), key, size, features)
            yield from map(pack, write_parts([means], folder, f"{key:010d}"))


def _means(pieces: Iterable[NeuronSums], first: int, size: int, features: list[str]) -> pa.Table:
    sums, weights = np.zeros((2, size, len(features)))
    held = np.zeros(size, bool)
    for piece in pieces:
        places = piece.neurons - first
        sums[places] += piece.sums if isinstance(piece.sums, np.ndarray) else piece.sums.toarray()
        weights[places] += piece.weights
        held[places] = True
    with np.errstate(invalid="ignore"):
        means = np.asfortranarray(sums[held] / weights[held])
    columns = {plane_column(name): mean for name, mean in zip(features, means.T, strict=True)}
    return pa.table({"neuron": (first + np.flatnonzero(held)).astype(np.int32)} | columns)
