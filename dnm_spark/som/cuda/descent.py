"""The walk through the tile tree on a GPU: a team per row, a thread per child.

As on the CPU, each row is first given a promising leaf, its seed, and the rows are sorted by seed.
Neighbouring teams then want the same tiles, and find them in cache. Each team scans its seed and
walks the tree depth first, nearest child first, past everything beyond its reach.

Kernels are compiled for each number of features, so that loops unroll and rows fit shared memory.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dnm_spark.som.bounds import ANGLE, PLAIN
from dnm_spark.som.cuda import team
from dnm_spark.som.cuda.borrowed import bounds, margins
from dnm_spark.som.cuda.gpu import cuda, step
from dnm_spark.som.lanes import WIDTH
from dnm_spark.som.search import NO_NEURON

#: A row and its factors, as float32, fill the 48 KB of shared memory that any GPU gives a block.
MAX_FEATURES = 6144

_MAX_DEPTH = 12  # 2**31 neurons need 9 levels at most
_LANE_BITS = WIDTH - 1
_NEVER = 2**31 - 1  # the ticket of a child that is visited or cannot win; above that of infinity
_NO_BIN = -1


class Tree(NamedTuple):
    """`Tiles` on the GPU."""

    neurons: Any
    origin: Any
    scale: float
    centres: Any  # flat
    live: Any
    children: Any
    n_leaves: int


class GpuQuery(NamedTuple):
    """Rows on the GPU, and where the answers go."""

    values: Any  # (n, features)
    errors: Any  # (n, features), or (0, features) for none
    keys: Any  # (n,), or (0,) to search every row
    key_limit: int  # rows with keys from here up get no neuron
    bins: Any  # (n,): the seed, plus `n_leaves` for a row with missing values
    best: Any  # (n, 1 or 2)
    distances: Any  # (n, 1 or 2)


def teams_per_block(n_features: int) -> int:
    return min(MAX_FEATURES // n_features, 8)


@cache
def seeding(kind: int, n_features: int) -> Any:
    """The kernel that gives each row a bin and a rank in it. `kind` must allow missing values."""
    teams = teams_per_block(n_features)

    @cuda.jit
    def seed(query: GpuQuery, tree: Tree, counts: Any, ranks: Any) -> None:
        rows = cuda.shared.array((teams, n_features), np.float32)
        factors = cuda.shared.array((teams, n_features), np.float32)
        row = team.number()
        if row >= len(query.values):
            return
        missing = n_features
        if len(query.keys) == 0 or query.keys[row] < query.key_limit:
            missing = _count_missing(query.values, np.uint64(row), n_features)
        if missing == n_features:
            _answer(query, row, NO_NEURON, np.nan, NO_NEURON, np.nan)
            query.bins[row] = _NO_BIN
            return
        _gather(kind, query, tree, np.uint64(row), rows, factors)
        tile = len(tree.children) - 1
        while tile >= tree.n_leaves:
            gap = _to_centres(kind, tree, tile, rows, factors)
            tile = int(tree.children[tile, team.smallest(_ticket(tree, tile, gap)) & _LANE_BITS])
        if team.lane() == 0:
            query.bins[row] = tile + tree.n_leaves if missing else tile
            ranks[row] = cuda.atomic.add(counts, query.bins[row], 1)

    return seed


@cuda.jit
def sort(bins: Any, ranks: Any, starts: Any, order: Any) -> None:
    """The last step of a counting sort. Ranks vary from run to run, and change no answer."""
    row = cuda.grid(1)
    if row < len(bins) and bins[row] != _NO_BIN:
        order[starts[bins[row]] + ranks[row]] = row


@cache
def walking(kind: int, n_features: int) -> Any:
    """The kernel that answers the rows `order[start:stop]`, which share one kind of distance."""
    teams = teams_per_block(n_features)

    @cuda.jit
    def walk(query: GpuQuery, tree: Tree, regions: Any, order: Any, start: int, stop: int) -> None:
        rows = cuda.shared.array((teams, n_features), np.float32)
        factors = cuda.shared.array((teams, n_features), np.float32)
        path = cuda.local.array((_MAX_DEPTH, 2), np.int32)
        at = start + team.number()
        if at < stop:
            _descend(kind, query, tree, regions, np.uint64(order[at]), rows, factors, path)

    return walk


@step
def _descend(
    kind: int,
    query: GpuQuery,
    tree: Tree,
    regions: Any,
    row: int,
    rows: Any,
    factors: Any,
    path: Any,
) -> None:
    """Only `ticket` differs between a team's threads. `path` holds (tile, ticket) per depth."""
    scale = _gather(kind, query, tree, row, rows, factors)
    gain, margin = margins.gain_and_margin(rows, team.slot(), scale)
    best = second = np.int32(NO_NEURON)
    to_best = to_second = np.inf
    limit = _last_ticket(np.inf)

    seed, root = int(query.bins[row]), len(tree.children) - 1
    if seed >= tree.n_leaves:
        seed -= tree.n_leaves
    path[0, 0], path[0, 1] = root, _measure(kind, tree, regions, root, rows, factors)
    depth, tile, ticket = 1, seed, _measure(kind, tree, regions, seed, rows, factors)
    while True:
        nearest = team.smallest(ticket)
        while nearest > limit and depth > 0:
            depth -= 1
            tile, ticket = int(path[depth, 0]), path[depth, 1]
            nearest = team.smallest(ticket)
        if nearest > limit:
            break
        if ticket == nearest:
            ticket = np.int32(_NEVER)
        child = tree.children[tile, nearest & _LANE_BITS]
        if tile < tree.n_leaves:
            distance = _exact(kind, query, tree, row, child)
            if bounds.beats(distance, child, to_best, best):
                best, to_best, second, to_second = child, distance, best, to_best
            elif bounds.beats(distance, child, to_second, second):
                second, to_second = child, distance
            to_beat = to_best if query.best.shape[1] == 1 else to_second
            limit = _last_ticket(margins.reach(kind, to_beat, gain, margin, rows.shape[1]))
        elif child != seed:
            path[depth, 0], path[depth, 1] = tile, ticket
            depth, tile = depth + 1, int(child)
            ticket = _measure(kind, tree, regions, tile, rows, factors)
    _answer(query, row, best, to_best, second, to_second)


@step
def _count_missing(values: Any, row: int, n_features: int) -> int:
    missing = 0
    for j in range(n_features):
        missing += 1 if np.isnan(values[row, j]) else 0
    return missing


@step
def _gather(kind: int, query: GpuQuery, tree: Tree, row: int, rows: Any, factors: Any) -> float:
    """Put the row in shared memory, in the tree's frame; return the scale of its distances."""
    values, errors, r = query.values, query.errors, team.slot()
    scale = 1.0 if kind == ANGLE else tree.scale
    finest = 1.0 if kind == PLAIN else margins.finest_error(values, errors, row)
    for j in range(team.lane(), rows.shape[1], WIDTH):
        present = not np.isnan(values[row, j])
        rows[r, j] = (values[row, j] - tree.origin[j]) * scale if present else 0.0
        if kind != PLAIN:
            factor = finest / errors[row, j] if len(errors) and present else 1.0
            factors[r, j] = factor if present else 0.0
    team.wait()
    return scale * np.float64(finest)


@step
def _to_centres(kind: int, tree: Tree, tile: int, rows: Any, factors: Any) -> np.float32:
    if kind == PLAIN:
        return bounds.to_points(tree.centres, tile, rows, team.slot())
    at = tile * rows.shape[1] * WIDTH
    return bounds.to_boxes(kind, tree.centres, at, 0, rows, factors, team.slot())


@step
def _measure(kind: int, tree: Tree, regions: Any, tile: int, rows: Any, factors: Any) -> np.int32:
    """The ticket of this thread's child of `tile`."""
    group, span, r = tile - tree.n_leaves, rows.shape[1] * WIDTH, team.slot()
    if tile < tree.n_leaves:
        gap = _to_centres(kind, tree, tile, rows, factors)
    elif kind == PLAIN:
        gap = bounds.to_discs(tree.centres, tile, regions, group, rows, r)
    else:
        gap = bounds.to_boxes(kind, regions, 2 * group * span, span, rows, factors, r)
    return _ticket(tree, tile, gap)


@step
def _ticket(tree: Tree, tile: int, gap: np.float32) -> np.int32:
    """The gap's bits with the lane in the lowest four, so that one minimum finds both.

    Floats that are not negative sort as their bits do. A NaN rules nothing out, so it counts as 0.
    """
    bits = np.float32(team.larger(gap, np.float32(0))).view(np.int32)
    live = tree.live[tile] >> team.lane() & 1
    return np.int32(bits & ~_LANE_BITS | team.lane() if live else _NEVER)


@step
def _last_ticket(reach: float) -> np.int32:
    """The highest ticket that a gap within `reach` can have; a NaN reaches everything."""
    return np.int32(np.float32(reach if reach < np.inf else np.inf).view(np.int32) | _LANE_BITS)


@step
def _exact(kind: int, query: GpuQuery, tree: Tree, row: int, neuron: int) -> float:
    # Every thread adds up all the features, in the CPU's order. Sharing them out would round
    # differently, and a row needs this only a few times.
    return bounds.exact(kind, query.values, query.errors, row, tree.neurons, np.uint64(neuron))


@step
def _answer(
    query: GpuQuery, row: int, best: int, to_best: float, second: int, to_second: float
) -> None:
    rank = team.lane()
    if rank < query.best.shape[1]:
        query.best[row, rank] = second if rank else best
        query.distances[row, rank] = to_second if rank else to_best
