"""How far a row is from a tile's sixteen children, for each kind of distance.

These float32 figures decide only what a search may skip. `exact` is the float64 distance that
decides which neuron wins. All are squared, except Manhattan's. A GPU runs this same code.
"""

import math

import numpy as np

from dnm_spark.som.compiled import step
from dnm_spark.som.lanes import WIDTH, larger, load, root, splat, spread, squared_gap
from dnm_spark.som.regions import DISC_EXTENTS, rounding

PLAIN = 0  # Euclidean over every feature; the only kind that discs can bound
SCALED = 1  # Euclidean with a factor per feature: 0 where missing, 1 / error where measured
MANHATTAN = 2
ANGLE = 3  # 2 - 2 cos, over the features present, for a row of unit length

_LONG_ROW = 48  # from which it pays to add up sixteen sums side by side


@step
def to_points(points: np.ndarray, tile: int, rows: np.ndarray, row: int) -> object:
    n = rows.shape[1]
    at, x = tile * n * WIDTH, row * n
    a = b = c = d = splat(0)
    # Four sums in turn, because each addition has to wait for the one before it.
    for j in range(0, n - 3, 4):
        p = load(points, at + j * WIDTH) - spread(rows, x + j)
        q = load(points, at + (j + 1) * WIDTH) - spread(rows, x + j + 1)
        r = load(points, at + (j + 2) * WIDTH) - spread(rows, x + j + 2)
        s = load(points, at + (j + 3) * WIDTH) - spread(rows, x + j + 3)
        a, b, c, d = a + p * p, b + q * q, c + r * r, d + s * s
    for j in range(n & ~3, n):
        p = load(points, at + j * WIDTH) - spread(rows, x + j)
        a = a + p * p
    return (a + b) + (c + d)


@step
def to_discs(
    centres: np.ndarray, tile: int, discs: np.ndarray, group: int, rows: np.ndarray, row: int
) -> object:
    n = rows.shape[1]
    at = group * (2 * n + DISC_EXTENTS) * WIDTH
    square = u = v = zero = splat(0)
    for j in range(n):
        offset = spread(rows, row * n + j) - load(centres, (tile * n + j) * WIDTH)
        square = square + offset * offset
        u = u + offset * load(discs, at + j * WIDTH)
        v = v + offset * load(discs, at + (n + j) * WIDTH)
    at += 2 * n * WIDTH
    slack = square * splat(rounding(n))
    height = root(larger(square - slack - u * u - v * v, zero))
    above = larger(height - load(discs, at + 4 * WIDTH), zero)
    beside_u = _outside(u, load(discs, at), load(discs, at + WIDTH))
    beside_v = _outside(v, load(discs, at + 2 * WIDTH), load(discs, at + 3 * WIDTH))
    return beside_u * beside_u + beside_v * beside_v - slack + above * above


@step
def to_boxes(
    kind: int,
    boxes: np.ndarray,
    at: int,
    span: int,
    rows: np.ndarray,
    factors: np.ndarray,
    row: int,
) -> object:
    """Bound a row's distance to each of a tile's sixteen boxes, from below.

    Boxes have their low corners at `at` and high corners `span` further on; points have 0.
    """
    n = rows.shape[1]
    result = norm = zero = splat(0)
    for j in range(n):
        x, factor = spread(rows, row * n + j), spread(factors, row * n + j)
        low, high = load(boxes, at + j * WIDTH), load(boxes, at + span + j * WIDTH)
        if kind == PLAIN:
            gap = _outside(x, low, high)
            result = result + gap * gap
        elif kind == MANHATTAN:
            result = result + _outside(x, low, high) * factor
        elif kind == SCALED:
            gap = _outside(x, low, high) * factor
            result = result + gap * gap
        else:
            gap = _outside(zero, low, high) * factor
            result, norm = result + larger(x * low, x * high), norm + gap * gap
    if kind == ANGLE:
        result = splat(2) - splat(2) * larger(result, zero) / root(norm)
        if span:  # that bound is the better at wide angles only
            result = larger(_least_sine_squared(boxes, at, span, rows, factors, row), result)
    return result


@step
def _least_sine_squared(
    boxes: np.ndarray, at: int, span: int, rows: np.ndarray, factors: np.ndarray, row: int
) -> object:
    """Return the least squared sine of the angle between a unit row and any point of a box.

    That is a lower bound on 2 - 2 cos.

    The box's distance from the row's line is measured in the direction of the box's centre.
    """
    n, half = rows.shape[1], splat(0.5)
    along = square = reach = longest = zero = splat(0)
    for j in range(n):
        low, high = load(boxes, at + j * WIDTH), load(boxes, at + span + j * WIDTH)
        along = along + spread(rows, row * n + j) * half * (low + high)
    for j in range(n):
        factor = spread(factors, row * n + j)
        low, high = load(boxes, at + j * WIDTH), load(boxes, at + span + j * WIDTH)
        across = half * (low + high) * factor - along * spread(rows, row * n + j)
        square = square + across * across
        reach = reach + larger(across, zero - across) * half * (high - low)
        longest = longest + larger(low * low, high * high) * factor
    gap = larger(square - reach, zero)
    return gap * gap / (square * longest + splat(1e-30))


@step
def _outside(x, low, high):  # type: ignore[no-untyped-def]
    return larger(larger(low - x, x - high), splat(0))


@step
def exact(
    kind: int, values: np.ndarray, errors: np.ndarray, row: int, neurons: np.ndarray, neuron: int
) -> float:
    result = dot = norm = 0.0
    done = values.shape[1] & -WIDTH if kind == PLAIN and values.shape[1] >= _LONG_ROW else 0
    if done:
        result = squared_gap(values[row], neurons[neuron], done)
    for j in range(np.uint64(done), np.uint64(values.shape[1])):
        x, w = np.float64(values[row, j]), np.float64(neurons[neuron, j])
        if kind == PLAIN:
            result += product(x - w, x - w)
        elif np.isnan(x):
            continue
        elif kind == MANHATTAN:
            result += abs(x - w)
        elif kind == SCALED:
            gap = (x - w) / errors[row, j] if len(errors) else x - w
            result += product(gap, gap)
        else:
            dot, norm = dot + product(x, w), norm + product(w, w)
    if kind == ANGLE:
        return max(2 - 2 * dot / math.sqrt(norm), 0.0) if norm > 0 else 2.0
    return result


@step
def product(a: float, b: float) -> float:
    """Multiply, rounding the result before it is added to anything.

    A GPU would fuse the two steps, so the CUDA code has its own version.
    """
    return a * b


@step
def beats(distance: float, neuron: int, other_distance: float, other: int) -> bool:
    # As unsigned, the -1 of "no neuron yet" loses every tie.
    lower = bool(np.uint32(neuron) < np.uint32(other))
    return (distance < other_distance) | ((distance == other_distance) & lower)


@step
def rank_among(
    best: np.ndarray, distances: np.ndarray, r: int, neuron: int, distance: float
) -> bool:
    """Put a neuron in its place among row `r`'s nearest, and return whether it has one."""
    rank, one = np.uint64(best.shape[1] - 1), np.uint64(1)
    if not beats(distance, neuron, distances[r, rank], best[r, rank]):
        return False
    while rank and beats(distance, neuron, distances[r, rank - one], best[r, rank - one]):
        best[r, rank], distances[r, rank] = best[r, rank - one], distances[r, rank - one]
        rank -= one
    best[r, rank], distances[r, rank] = neuron, distance
    return True
