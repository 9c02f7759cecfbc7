"""Dot products of many rows with many points, in 16-bit integers, with a bound on their error.

Each vector is scaled so that its longest block's length just fits in 16 bits, and rounded. A
block's dot product then fits in 32 bits, and is exact but for that rounding.
"""

import math
from typing import NamedTuple

import numpy as np

from dnm_spark.som import lanes
from dnm_spark.som.compiled import kernel, step
from dnm_spark.som.lanes import WIDTH, add_pair_products, as_reals, load, splat, spread, store
from dnm_spark.som.tiles import aligned

ROWS_AT_ONCE = 4  # that share each load of a tile
TINY = 1e-30  # is added to every squared length, so that none is zero

_BLOCK = 512  # features
_LONGEST = 32_760


class Rounded(NamedTuple):
    """Vectors as whole numbers. Their width is padded with zeros to a multiple of 16."""

    reals: np.ndarray  # float32 (vectors, width), before rounding
    wholes: np.ndarray  # int16 (vectors, width)
    pairs: np.ndarray  # the same memory as float32, which `lanes` can load
    units: np.ndarray  # what 1 stands for in each vector
    squares: np.ndarray  # their squared lengths, plus `TINY`
    errors: np.ndarray  # at most how far rounding has moved each, over its length


class Panel(NamedTuple):
    """Rounded points, sixteen to a tile, so that one instruction serves them all."""

    pairs: np.ndarray  # (tiles, pairs of features, 16)
    units: np.ndarray  # (tiles x 16,), 0 for the padding


def new_rounded(count: int, n_features: int) -> Rounded:
    """Room for at least `count` vectors, in whole tiles."""
    shape = -(-count // WIDTH) * WIDTH, -(-n_features // WIDTH) * WIDTH
    reals, wholes = aligned(*shape), np.zeros(shape, np.int16)
    reals[:] = 0
    return Rounded(reals, wholes, wholes.view(np.float32), *np.zeros((3, shape[0]), np.float32))


def rounded_from(vectors: np.ndarray) -> Rounded:
    """Round some vectors, whose squares must fit in float32."""
    rounded = new_rounded(*vectors.shape)
    rounded.reals[: len(vectors), : vectors.shape[1]] = vectors
    round_reals(rounded, *vectors.shape)
    return rounded


def as_panel(rounded: Rounded, count: int, n_features: int) -> Panel:
    """Rearrange the first `count` vectors."""
    n_tiles, n_pairs = -(-count // WIDTH), -(-n_features // 2)
    pairs, units = aligned(n_tiles, n_pairs, WIDTH), rounded.units[: n_tiles * WIDTH].copy()
    by_point = rounded.wholes.view(np.int32)[: n_tiles * WIDTH, :n_pairs]
    pairs.view(np.int32)[:] = by_point.reshape(n_tiles, WIDTH, n_pairs).swapaxes(1, 2)
    units[count:] = 0
    return Panel(pairs, units)


@kernel
def round_reals(rounded: Rounded, count: int, n_features: int) -> None:
    """Fill in the rest of `rounded` from its first `count` `reals`."""
    reals, width = rounded.reals, rounded.reals.shape[1]
    for r in range(count):
        square = longest = TINY
        for first in range(r * width, (r + 1) * width, _BLOCK):
            sums = splat(0)
            for at in range(first, min(first + _BLOCK, (r + 1) * width), WIDTH):
                sums = sums + load(reals, at) * load(reals, at)
            part = np.float64(lanes.total(sums))
            square, longest = square + part, max(longest, part)
        rounded.squares[r], rounded.units[r] = square, longest
    most, own = np.float32(0.51 * math.sqrt(n_features)), np.float32(float_error(n_features))
    for r in range(count):
        unit = rounded.units[r] = math.sqrt(rounded.units[r]) * np.float32(1 / _LONGEST)
        rounded.errors[r] = most * unit / math.sqrt(rounded.squares[r]) + own
    for r in range(count):
        scale = splat(np.float32(1) / rounded.units[r])
        for at in range(r * width, (r + 1) * width, WIDTH):
            lanes.store_rounded(rounded.wholes, at, load(reals, at) * scale)


@step
def float_error(n_features: int) -> float:
    """A bound on float32's own relative error in a squared length or a product."""
    return 4e-6 + 1e-9 * n_features


@kernel
def products(rows: Rounded, count: int, panel: Panel, out: np.ndarray) -> None:
    """Set `out`, (rows, tiles x 16), to the products of the first `count` rows with the points."""
    (n_tiles, n_pairs, _), stride, width = panel.pairs.shape, rows.pairs.shape[1], out.shape[1]
    for first in range(0, n_pairs, _BLOCK // 2):
        past = min(first + _BLOCK // 2, n_pairs)
        for tile in range(n_tiles):
            units = load(panel.units, tile * WIDTH)
            for r in range(0, count, ROWS_AT_ONCE):
                a = b = c = d = splat(0)
                for j in range(first, past):
                    points, at = load(panel.pairs, (tile * n_pairs + j) * WIDTH), r * stride + j
                    a = add_pair_products(a, points, spread(rows.pairs, at))
                    b = add_pair_products(b, points, spread(rows.pairs, at + stride))
                    c = add_pair_products(c, points, spread(rows.pairs, at + 2 * stride))
                    d = add_pair_products(d, points, spread(rows.pairs, at + 3 * stride))
                at = r * width + tile * WIDTH
                _put(out, at, as_reals(a) * units * spread(rows.units, r), first)
                _put(out, at + width, as_reals(b) * units * spread(rows.units, r + 1), first)
                _put(out, at + 2 * width, as_reals(c) * units * spread(rows.units, r + 2), first)
                _put(out, at + 3 * width, as_reals(d) * units * spread(rows.units, r + 3), first)


@step
def _put(out: np.ndarray, at: int, values: object, adding: int) -> None:
    store(out, at, load(out, at) + values if adding else values)
