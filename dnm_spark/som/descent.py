"""The walk through the tile tree, for a few hundred rows at a time.

Each row first scans one promising leaf, its seed. That gives it a reach: nothing farther away can
win. The rows then descend together, and each tile passes on only those that can reach a child.
Working through lists of rows keeps a tile in cache and the CPU free of unpredictable branches.
Where nothing can be ruled out, the walk is a blocked exhaustive search.
"""

from typing import NamedTuple

import numpy as np

from dnm_spark.som import bounds, lanes, margins
from dnm_spark.som.bounds import ANGLE, PLAIN
from dnm_spark.som.compiled import kernel, step
from dnm_spark.som.lanes import WIDTH, load, nearest_lane, not_above, store
from dnm_spark.som.tiles import Tiles, aligned, equal
from dnm_spark.som.tree_shape import TreeShape


class Query(NamedTuple):
    """Rows that share one kind of distance, the tree to search, and where the answers go."""

    kind: int
    values: np.ndarray  # (n, features)
    errors: np.ndarray  # (n, features), or (0, features) for none
    neurons: np.ndarray
    origin: np.ndarray
    scale: float
    centres: np.ndarray
    flat: bool
    regions: np.ndarray  # discs if `flat`, otherwise boxes
    live: np.ndarray
    seeds: np.ndarray  # (n,) leaves
    best: np.ndarray  # (n, count) neurons, nearest first
    distances: np.ndarray  # (n, count)


class Chunk(NamedTuple):
    """One thread's working memory, indexed by a row's place in the chunk."""

    rows: np.ndarray  # in the tree's float32 frame
    factors: np.ndarray
    gain: np.ndarray  # from a true distance to the tree's units
    margin: np.ndarray  # for the rounding of the row and the neurons
    reach: np.ndarray
    seeds: np.ndarray
    best: np.ndarray
    distances: np.ndarray
    lists: np.ndarray  # per depth: the rows that came this far
    gaps: np.ndarray  # per depth: their distances to the sixteen children
    totals: np.ndarray  # per depth: those distances summed over the rows, to order the visits
    path: np.ndarray  # per depth: tile, number of rows, mask of children still to visit


def new_chunk(tiles: Tiles, count: int) -> Chunk:
    n_features, depth = tiles.neurons.shape[1], tiles.tree.depth
    size = min(max(65_536 // n_features, 32), 256)
    return Chunk(
        rows=aligned(size, n_features),
        factors=aligned(size, n_features),
        gain=np.empty(size),
        margin=np.empty(size),
        reach=np.empty(size, np.float32),
        seeds=np.empty(size, np.uint32),
        best=np.empty((size, count), np.int32),
        distances=np.empty((size, count)),
        lists=np.empty((depth, size + 1), np.uint32),
        gaps=aligned(depth, size, WIDTH),
        totals=aligned(depth, WIDTH),
        path=np.empty((depth, 3), np.int64),
    )


@kernel
def search(query: Query, tree: TreeShape, chunk: Chunk, rows: np.ndarray) -> None:
    """Fill in `best` and `distances` for the given rows."""
    size = len(chunk.reach)
    for start in range(0, len(rows), size):
        _seed(query, tree, chunk, rows[start : start + size])
    rows, repeats = _without_repeats(query, rows, tree.n_leaves)
    rows = _by_seed(rows, query.seeds, tree.n_leaves)
    for start in range(0, len(rows), size):
        _descend(query, tree, chunk, rows[start : start + size])
    for at in range(len(repeats)):
        row, first = repeats[at, 0], repeats[at, 1]
        for rank in range(query.best.shape[1]):
            query.best[row, rank] = query.best[first, rank]
            query.distances[row, rank] = query.distances[first, rank]


@kernel
def _without_repeats(query: Query, rows: np.ndarray, n_leaves: int) -> tuple[np.ndarray, ...]:
    """The rows to search, and pairs of (another row, the one whose answer it shares).

    A row that is repeated often draws a crowd of nearly equal neurons, and is slow to search. Each
    is compared only with the last to have had its seed.
    """
    latest = np.full(n_leaves, -1)
    fresh, repeats = np.empty(len(rows), np.int64), np.empty((len(rows), 2), np.int64)
    n_fresh = n_repeats = 0
    for row in rows:
        other = latest[query.seeds[row]]
        if (
            other >= 0
            and equal(query.values, row, other)
            and (len(query.errors) == 0 or equal(query.errors, row, other))
        ):
            repeats[n_repeats, 0], repeats[n_repeats, 1] = row, other
            n_repeats += 1
        else:
            fresh[n_fresh] = latest[query.seeds[row]] = row
            n_fresh += 1
    return fresh[:n_fresh], repeats[:n_repeats]


@kernel
def _by_seed(rows: np.ndarray, seeds: np.ndarray, n_leaves: int) -> np.ndarray:
    """A counting sort, so that the rows of a chunk want the same tiles."""
    starts = np.zeros(n_leaves + 1, np.int64)
    for row in rows:
        starts[seeds[row] + 1] += 1
    for leaf in range(n_leaves):
        starts[leaf + 1] += starts[leaf]
    ordered = np.empty(len(rows), np.int64)
    for row in rows:
        ordered[starts[seeds[row]]] = row
        starts[seeds[row]] += 1
    return ordered


@step
def _gather(query: Query, chunk: Chunk, rows: np.ndarray) -> None:
    values, errors, kind = query.values, query.errors, query.kind
    n_features = values.shape[1]
    scale = 1.0 if kind == ANGLE else query.scale
    for r in range(len(rows)):
        row = np.uint64(rows[r])
        for j in range(n_features):
            chunk.rows[r, j] = (values[row, j] - query.origin[j]) * scale
    for r in range(len(rows)):
        row, finest = np.uint64(rows[r]), 1.0
        if kind != PLAIN:
            finest = margins.finest_error(values, errors, row)
            for j in range(n_features):
                if np.isnan(values[row, j]):
                    chunk.rows[r, j] = chunk.factors[r, j] = 0
                else:
                    chunk.factors[r, j] = finest / errors[row, j] if len(errors) else 1.0
        chunk.gain[r], chunk.margin[r] = margins.gain_and_margin(chunk.rows, r, scale * finest)


@step
def _to_centres(query: Query, chunk: Chunk, tile: int, r: int) -> object:
    if query.kind == PLAIN:
        return bounds.to_points(query.centres, tile, chunk.rows, r)
    at = tile * chunk.rows.shape[1] * WIDTH
    return bounds.to_boxes(query.kind, query.centres, at, 0, chunk.rows, chunk.factors, r)


@step
def _seed(query: Query, tree: TreeShape, chunk: Chunk, rows: np.ndarray) -> None:
    """Follow the nearest centre down to a leaf."""
    _gather(query, chunk, rows)
    for r in range(len(rows)):
        chunk.seeds[r] = len(tree.children) - 1
    for _ in range(tree.depth - 1):
        for r in range(len(rows)):
            store(chunk.gaps, r * WIDTH, _to_centres(query, chunk, np.int64(chunk.seeds[r]), r))
        for r in range(len(rows)):
            tile = chunk.seeds[r]
            lane = nearest_lane(load(chunk.gaps, r * WIDTH), query.live[tile])
            chunk.seeds[r] = tree.children[tile, np.uint64(lane)]
    for r in range(len(rows)):
        query.seeds[rows[r]] = chunk.seeds[r]


@step
def _descend(query: Query, tree: TreeShape, chunk: Chunk, rows: np.ndarray) -> None:
    lists, gaps, path, count = chunk.lists, chunk.gaps, chunk.path, len(rows)
    _gather(query, chunk, rows)
    for r in range(count):
        lists[0, r], chunk.seeds[r], chunk.reach[r] = r, query.seeds[rows[r]], np.inf
        for rank in range(chunk.best.shape[1]):
            chunk.best[r, rank], chunk.distances[r, rank] = -1, np.inf
    for r in range(count):
        store(gaps, r * WIDTH, _to_centres(query, chunk, np.int64(chunk.seeds[r]), r))
    for r in range(count):
        _offer(query, tree, chunk, rows, r, chunk.seeds[r], load(gaps, r * WIDTH))

    depth, tile = 0, len(tree.children) - 1
    while True:
        if tile < tree.n_leaves:
            for i in range(count):
                r = np.int64(lists[depth, i])
                _offer(query, tree, chunk, rows, r, tile, _to_centres(query, chunk, tile, r))
            depth -= 1
        else:
            wanted = _measure_children(query, tree, chunk, depth, tile, count)
            path[depth, 0], path[depth, 1], path[depth, 2] = tile, count, wanted & query.live[tile]

        count = 0
        while count == 0:
            while depth >= 0 and path[depth, 2] == 0:
                depth -= 1
            if depth < 0:
                for r in range(len(rows)):
                    for rank in range(query.best.shape[1]):
                        query.best[rows[r], rank] = chunk.best[r, rank]
                        query.distances[rows[r], rank] = chunk.distances[r, rank]
                return
            lane = nearest_lane(load(chunk.totals, depth * WIDTH), path[depth, 2])
            path[depth, 2] &= ~(1 << lane)
            tile = np.int64(tree.children[path[depth, 0], lane])
            count = _pass_on(chunk, np.uint64(depth), np.uint64(lane), tile)
        depth += 1


@step
def _measure_children(
    query: Query, tree: TreeShape, chunk: Chunk, depth: int, tile: int, count: int
) -> int:
    """Store each listed row's distances to the children; return the mask of those within reach."""
    group, span = tile - tree.n_leaves, chunk.rows.shape[1] * WIDTH
    wanted, total = 0, lanes.splat(0)
    for i in range(count):
        r = chunk.lists[depth, i]
        if query.flat:
            gaps = bounds.to_discs(query.centres, tile, query.regions, group, chunk.rows, r)
        else:
            at = 2 * group * span
            gaps = bounds.to_boxes(
                query.kind, query.regions, at, span, chunk.rows, chunk.factors, r
            )
        store(chunk.gaps, (depth * len(chunk.reach) + i) * WIDTH, gaps)
        wanted |= not_above(gaps, chunk.reach[r])
        total = total + gaps
    store(chunk.totals, depth * WIDTH, total)
    return wanted


@step
def _pass_on(chunk: Chunk, depth: int, lane: int, child: int) -> int:
    """List, one level down, the rows that can still reach the child and have not scanned it."""
    count, below = np.uint64(0), depth + np.uint64(1)
    for i in range(chunk.path[depth, 1]):
        r = chunk.lists[depth, i]
        chunk.lists[below, count] = r
        too_far = chunk.gaps[depth, i, lane] > chunk.reach[r]
        count += np.uint64(not (too_far | (chunk.seeds[r] == child)))
    return np.int64(count)


@step
def _offer(
    query: Query, tree: TreeShape, chunk: Chunk, rows: np.ndarray, r: int, leaf: int, gaps: object
) -> None:
    """Let the leaf's neurons within reach compete for row `r`, nearest first, in float64."""
    r, leaf = np.uint64(r), np.uint64(leaf)
    last = np.uint64(chunk.best.shape[1] - 1)
    best, distances, kind = chunk.best, chunk.distances, query.kind
    mask = not_above(gaps, chunk.reach[r]) & query.live[leaf]
    while mask:
        lane = nearest_lane(gaps, mask)
        neuron = tree.children[leaf, np.uint64(lane)]
        row = np.uint64(rows[r])
        distance = bounds.exact(
            kind, query.values, query.errors, row, query.neurons, np.uint64(neuron)
        )
        if bounds.rank_among(best, distances, r, neuron, distance):
            limit, n_features = distances[r, last], chunk.rows.shape[1]
            chunk.reach[r] = margins.reach(kind, limit, chunk.gain[r], chunk.margin[r], n_features)
        mask &= not_above(gaps, chunk.reach[r]) & ~(1 << lane)
