"""The features' real means in each neuron and each fine group, from one pass over the table.

A million neurons of 2,000 features fit in no one process, so tasks send their sums to reducers by
range of neurons, and each reducer writes its own part of `planes/`.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

import numpy as np
import pyarrow as pa

from dnm_spark.analysis.planes import NeuronSums, neuron_means
from dnm_spark.analysis.profiles import GroupMoments
from dnm_spark.errors import DnmError
from dnm_spark.formats.parts import Part, write_parts
from dnm_spark.model.columns import stored_matches
from dnm_spark.model.placing import dense_batches
from dnm_spark.model.profiles import plane_column
from dnm_spark.model.trained import Model
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import NO_NEURON, Search
from dnm_spark.spark.io.writing import finish
from dnm_spark.spark.runtime.arrow import (
    PACKED,
    Batches,
    by_key,
    gathered,
    in_batches_of,
    pack,
)
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.runtime.tasks import task_threads
from dnm_spark.spark.stages.assign import SEARCH_BYTES
from dnm_spark.storage import paths
from dnm_spark.tables.extraction import Extractor
from dnm_spark.tables.names import unfiltered

_BLOCK_VALUES, _BLOCK_NEURONS = 1 << 23, 1 << 17  # at most, in a reducer's memory at once
_HELD_VALUES = 1 << 25
_ROUNDING = 0.005  # the share of rows that may fall in another group when encoded again
_MOMENTS = -1  # the key of the groups' moments; sums have that of their block's first neuron


def profile(scan: Scan, extractor: Extractor, model: Model, planes: Path | None) -> GroupMoments:
    """Return the moments of the tree's fine groups, and write any `planes` folder.

    Rows that lack the columns of `MATCHES` are encoded and placed again.
    """
    features = model.profiled_features
    size = min(_BLOCK_VALUES // len(features) + 1, _BLOCK_NEURONS) if planes else 0
    model = replace(model, outlier_model=None)
    assert model.tree is not None
    fetch = broadcast(scan.frame.sparkSession, model, model.nbytes)
    pieces = scan.map(partial(_partition_sums, fetch, extractor, size), PACKED)
    n_blocks = -(-model.lattice.size // size) if planes else 1
    shuffled = pieces.repartition(n_blocks, "key").sortWithinPartitions("key")
    task = partial(_merge, planes and paths.absolute(planes), features, size)
    results = list(gathered(shuffled.mapInArrow(task, PACKED)))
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
    assert model.tree is not None
    totals, n_features = np.zeros(len(model.tree.weights)), len(model.profiled_features)
    moments = GroupMoments.empty(len(totals), n_features)
    # Where the whole map's sums fit in memory, they are sent once and not with every batch.
    fits = block_size and model.lattice.size * n_features <= _HELD_VALUES
    held = NeuronSums.empty(np.arange(model.lattice.size if fits else 0), n_features)
    for bmus, rows in _placed(model, extractor, batches):
        n_rows, placed = n_rows + len(bmus), np.flatnonzero(bmus != NO_NEURON)
        rows, bmus = (rows, bmus) if len(placed) == len(bmus) else (rows.take(placed), bmus[placed])
        weights, groups = rows.weights_or_ones(), model.tree.leaves[bmus]
        moments.add(rows.values, weights, groups)
        totals += np.bincount(groups, weights, len(totals))
        if fits:
            held = held.added(rows.values, weights, bmus)
        elif block_size:
            neurons, places = np.unique(bmus, return_inverse=True)
            own = NeuronSums.empty(neurons, n_features).added(rows.values, weights, places)
            yield from (pack(sums, key=first) for first, sums in own.blocks(block_size))
    yield from (pack(sums, key=first) for first, sums in held.blocks(block_size or 1))
    yield pack((n_rows, totals, moments), key=_MOMENTS)


def _placed(
    model: Model, extractor: Extractor, batches: Batches
) -> Iterator[tuple[np.ndarray, Rows]]:
    """Each batch's neurons, and its features in the table's units."""
    assert model.codebook is not None
    search, joined = None, in_batches_of(map(unfiltered, batches), SEARCH_BYTES)
    for batch in dense_batches(joined, extractor.width):
        if not (found := stored_matches(batch)):
            search = search or Search(model.codebook, model.settings.metric, task_threads())
            values, _, errors = model.encode(batch, extractor).rows
            found = search.nearest(values, errors)
        rows = model.preparation.measured(extractor(batch), extractor.choice.weight)
        yield found.neurons[:, 0], rows._replace(values=rows.values[:, model.profiled])


def _merge(folder: Path | None, features: list[str], size: int, batches: Batches) -> Batches:
    """Add up the pieces of each key, which come in order."""
    for key, pieces in by_key(batches):
        if key == _MOMENTS:
            yield pack(reduce(lambda a, b: tuple(map(operator.add, a, b)), pieces))
        elif folder:
            means = _means(pieces, key, size, features)
            yield from map(pack, write_parts([means], folder, f"{key:010d}"))


def _means(pieces: Iterable[NeuronSums], first: int, size: int, features: list[str]) -> pa.Table:
    neurons, means = neuron_means(pieces, first, size, len(features))
    columns = {plane_column(name): mean for name, mean in zip(features, means.T, strict=True)}
    return pa.table({"neuron": neurons} | columns)
