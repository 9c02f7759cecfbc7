"""The search for small maps and wide rows, where the tile tree has little to skip or is slow to.

    |x - w|^2 = |x|^2 + |w|^2 - 2 x.w

A rough product x.w, less its possible error, bounds the distance from a row to every neuron from
below. Float64 then measures the few neurons whose bound is within reach of the best so far.

A smooth codebook lies close to a few dozen `directions`, and the product is then taken in those.
"""

import math
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from dnm_spark.som import bounds, lanes
from dnm_spark.som.compiled import in_parallel, kernel, step
from dnm_spark.som.directions import leading_directions, one_blas_thread, shorten
from dnm_spark.som.lanes import WIDTH, first_lane, load, not_above, splat, store
from dnm_spark.som.products import (
    TINY,
    Panel,
    Rounded,
    as_panel,
    float_error,
    new_rounded,
    products,
    round_reals,
    rounded_from,
)
from dnm_spark.som.regroup import worth_regrouping
from dnm_spark.som.tiles import aligned, frame

#: Measuring a neuron in float64 takes about as long as bounding this many.
_COST_OF_MEASURING = 12
_TRIAL_ROWS = 64
_NO_DIRECTIONS = as_panel(new_rounded(0, 1), 0, 1)


class Screen(NamedTuple):
    """A codebook, ready for products with rows. They are taken in a shifted and scaled frame."""

    neurons: np.ndarray
    origin: np.ndarray
    scale: float
    directions: Panel  # with no tiles if rows are taken whole
    directions_error: float
    panel: Panel
    halves: np.ndarray  # half of each neuron's squared length; infinite for the padding
    length: float  # of a typical neuron
    error: float  # the largest among the neurons, over their lengths


class Scratch(NamedTuple):
    """One thread's working memory, for a few dozen rows."""

    whole: Rounded
    short: Rounded  # along the directions; `whole` if there are none
    common: np.ndarray  # the part of each row's bounds that is the same for all neurons
    bounds: np.ndarray  # (rows, neurons): half of the rest
    least: np.ndarray  # (rows, 3, 16): each lane's least bound, its tile, and its second least
    best: np.ndarray  # (1, count), with
    distances: np.ndarray  # the lowest bounds


def worth_trying(codebook: np.ndarray, n_rows: int, count: int) -> list[int]:
    """The screens to try before the tree, by their numbers of directions; 0 takes rows whole.

    A screen's time grows with the neurons. The tree's hardly does, if they form a smooth sheet.
    """
    n_features = codebook.shape[-1]
    n = codebook.size // n_features
    if n < max(WIDTH, 4 * count):
        return []
    if n_features < 96:
        return [0] if n <= (600 if n_features < 24 else 2500) else []
    if n > 40 * n_features:
        is_sheet = codebook.ndim == 3 and not worth_regrouping(codebook.reshape(n, -1))
        if is_sheet or n > 1 << 18:
            return []
    if n < 64 or n_rows < 500:
        return [0]
    return [15 if n < 200 else 31 if n < 1000 or n_features < 256 else 63, 0]


def new_screen(neurons: np.ndarray, n_directions: int, threads: int) -> Screen:
    """Prepare `neurons`, (n, features). `n_directions` is 0, or one less than a multiple of 16."""
    (n, n_features), (origin, scale) = neurons.shape, frame(neurons, shift=True)
    width, n_tiles = n_directions + 1 if n_directions else n_features, -(-n // WIDTH)
    panel = Panel(aligned(n_tiles, -(-width // 2), WIDTH), np.empty(n_tiles * WIDTH, np.float32))
    halves, errors = np.full(n_tiles * WIDTH, np.inf, np.float32), np.empty(n, np.float32)

    def fill(start: int, stop: int) -> None:
        for first in range(start, stop, size := (1 << 12) // n_features + 8):
            tiles = slice(first, min(first + size, stop))
            own = slice(first * WIDTH, min(tiles.stop * WIDTH, n))
            vectors = (neurons[own] - origin) * scale
            halves[own] = np.einsum("ij,ij->i", vectors, vectors) / 2
            rounded = rounded_from(leading.short_vectors(vectors) if leading else vectors)
            panel.pairs[tiles], units = as_panel(rounded, len(vectors), width)
            panel.units[own.start :][: len(units)] = units
            errors[own] = rounded.errors[: len(vectors)]

    with one_blas_thread() if n_directions else nullcontext():
        leading = leading_directions(neurons, origin, scale, n_directions) if n_directions else None
        in_parallel(fill, n_tiles, threads, grain=20_000 // n_features)
    along = (leading.panel, leading.error) if leading else (_NO_DIRECTIONS, 0.0)
    length = math.sqrt(2 * halves[:n].mean(dtype=float) + TINY)
    return Screen(neurons, origin, scale, *along, panel, halves, length, float(errors.max()))


def search(
    screen: Screen, values: np.ndarray, rows: np.ndarray, best: np.ndarray, distances: np.ndarray
) -> np.ndarray:
    """Fill in `best` and `distances` for some `rows`, and return those that it gave up on.

    It gives up on a row that has missing values or too many neurons within reach, and on all the
    rows if most are such.
    """
    count = best.shape[1]
    scratch = _new_scratch(screen, count)
    most = min(len(screen.neurons) // _COST_OF_MEASURING, 1024) + 4 * count + 8
    return _search(screen, values, rows, scratch, most, best, distances)


def _new_scratch(screen: Screen, count: int) -> Scratch:
    size = min(max((1 << 15) // len(screen.halves) // 8, 1), 8) * 8
    whole, n_short = new_rounded(size, len(screen.origin)), len(screen.directions.units)
    return Scratch(
        whole=whole,
        short=new_rounded(size, n_short) if n_short else whole,
        common=np.empty(size),
        bounds=aligned(size, len(screen.halves)),
        least=aligned(size, 3, WIDTH),
        best=np.empty((1, count), np.int32),
        distances=np.empty((1, count)),
    )


@kernel
def _search(
    screen: Screen,
    values: np.ndarray,
    rows: np.ndarray,
    scratch: Scratch,
    most: int,
    best: np.ndarray,
    distances: np.ndarray,
) -> np.ndarray:
    left, n_left, size = np.empty(len(rows), np.int64), 0, len(scratch.common)
    for first in range(0, len(rows), size):
        if first >= _TRIAL_ROWS and 4 * n_left > 3 * first:  # it does not suit these rows
            return np.concatenate((left[:n_left], rows[first:]))
        some = rows[first : first + size]
        _gather(screen, values, some, scratch)
        products(scratch.short, len(some), screen.panel, scratch.bounds)
        for r in range(len(some)):
            _bound(screen, scratch, r)
        for r in range(len(some)):
            left[n_left] = some[r]
            n_left += not _settle(screen, values, some[r], scratch, r, most, best, distances)
    return left[:n_left]


@step
def _gather(screen: Screen, values: np.ndarray, rows: np.ndarray, scratch: Scratch) -> None:
    """Put some rows' vectors, and their errors, in `scratch.short`."""
    whole, short, n_features = scratch.whole, scratch.short, values.shape[1]
    for r in range(len(rows)):
        row = np.uint64(rows[r])
        for j in range(n_features):
            whole.reals[r, j] = (values[row, j] - screen.origin[j]) * screen.scale
    round_reals(whole, len(rows), n_features)
    if len(screen.directions.units):
        shorten(whole, len(rows), screen.directions, screen.directions_error, short.reals)
        round_reals(short, len(rows), short.reals.shape[1])
        for r in range(len(rows)):
            short.errors[r] += whole.errors[r]


@step
def _bound(screen: Screen, scratch: Scratch, r: int) -> None:
    """Turn a row's products into its lower bounds."""
    # 2 x.w errs by at most 2 error |x| |w|, which is at most error (ratio |x|^2 + |w|^2 / ratio).
    error, square = 1.02 * (scratch.short.errors[r] + screen.error), scratch.whole.squares[r]
    ratio = max(screen.length / math.sqrt(square), 4 * error)
    certain = 1 - float_error(len(screen.origin))
    scratch.common[r] = square * (certain - error * ratio) / 2 - 2 * TINY
    share, start = splat(certain - error / ratio), r * len(screen.halves)
    least = second = splat(np.inf)
    tile = chosen = splat(0)
    for at in range(0, len(screen.halves), WIDTH):
        bound = load(screen.halves, at) * share - load(scratch.bounds, start + at)
        store(scratch.bounds, start + at, bound)
        second = lanes.smaller(second, lanes.larger(least, bound))
        chosen, tile = lanes.if_negative(bound - least, tile, chosen), tile + splat(1)
        least = lanes.smaller(least, bound)
    store(scratch.least, 3 * r * WIDTH, least)
    store(scratch.least, (3 * r + 1) * WIDTH, chosen)
    store(scratch.least, (3 * r + 2) * WIDTH, second)


@step
def _settle(
    screen: Screen,
    values: np.ndarray,
    row: int,
    scratch: Scratch,
    r: int,
    most: int,
    best: np.ndarray,
    distances: np.ndarray,
) -> bool:
    """Find a row's nearest neurons, unless over `most` are within reach."""
    r, row, last = np.uint64(r), np.uint64(row), np.uint64(best.shape[1] - 1)
    if not scratch.whole.squares[r] < 1 / TINY:
        return False
    for rank in range(best.shape[1]):
        best[row, rank], distances[row, rank] = -1, np.inf
    gain, common = screen.scale * screen.scale * (0.5 + 1e-6), scratch.common[r]
    at, reach = 3 * np.int64(r) * WIDTH, np.float32(np.inf)
    if best.shape[1] <= WIDTH // 2:  # usually the least bounds of a few lanes are all that matter
        least, mask = load(scratch.least, at), (1 << WIDTH) - 1
        while mask:
            lane = lanes.nearest_lane(least, mask)
            neuron = np.int64(scratch.least[r, 1, np.uint64(lane)]) * WIDTH + lane
            _measure(screen, values, row, scratch, r, neuron, best, distances)
            reach = np.float32(distances[row, last] * gain - common)
            mask &= not_above(least, reach) & ~(1 << lane)
        if not not_above(load(scratch.least, at + 2 * WIDTH), reach):
            return True
    else:
        _list_lowest_bounds(scratch, r)
        for rank in range(best.shape[1]):
            _measure(screen, values, row, scratch, r, scratch.best[0, rank], best, distances)
        reach = np.float32(distances[row, last] * gain - common)

    start, n_within = np.int64(r) * len(screen.halves), 0
    for at in range(start, start + len(screen.halves), WIDTH):
        n_within += lanes.count_lanes(not_above(load(scratch.bounds, at), reach))
    if n_within > most or not reach < np.inf:
        return False
    for at in range(0, len(screen.halves), WIDTH):
        mask = not_above(load(scratch.bounds, start + at), reach)
        while mask:
            _measure(screen, values, row, scratch, r, at + first_lane(mask), best, distances)
            reach = np.float32(distances[row, last] * gain - common)
            mask = not_above(load(scratch.bounds, start + at), reach)
    return True


@step
def _list_lowest_bounds(scratch: Scratch, r: int) -> None:
    """List in `scratch.best` the neurons with the lowest bounds."""
    n, limit = scratch.bounds.shape[1], np.float32(np.inf)
    for rank in range(scratch.best.shape[1]):
        scratch.best[0, rank], scratch.distances[0, rank] = -1, np.inf
    for at in range(0, n, WIDTH):
        mask = not_above(load(scratch.bounds, np.int64(r) * n + at), limit)
        while mask:
            neuron = at + first_lane(mask)
            bound = np.float64(scratch.bounds[r, np.uint64(neuron)])
            bounds.rank_among(scratch.best, scratch.distances, 0, neuron, bound)
            limit, mask = np.float32(scratch.distances[0, -1]), mask & mask - 1


@step
def _measure(
    screen: Screen,
    values: np.ndarray,
    row: int,
    scratch: Scratch,
    r: int,
    neuron: int,
    best: np.ndarray,
    distances: np.ndarray,
) -> None:
    at = np.uint64(neuron)
    distance = bounds.exact(bounds.PLAIN, values, values, row, screen.neurons, at)
    bounds.rank_among(best, distances, row, neuron, distance)
    scratch.bounds[r, at] = np.inf  # never again
