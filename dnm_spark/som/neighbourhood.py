"""Spread per-neuron sums over the lattice: out[k] = sum over j of h(distance(j, k)) * sums[j].

Nothing here is neurons x neurons. The Gaussian's cost does not grow with its width.
"""

import math
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from dnm_spark.som.bands import Band
from dnm_spark.som.compiled import in_parallel, kernel
from dnm_spark.som.lattice import Lattice

Neighbourhood = Literal["gaussian", "bubble"]


def gaussian(
    sums: np.ndarray, lattice: Lattice, sigma: float, cutoff: float, threads: int
) -> np.ndarray:
    """h(d) = exp(-d^2 / 2 sigma^2), right to 7 digits up to about `cutoff` sigmas, then zero."""
    grid = sums.reshape(*lattice.shape, -1)
    # The Gaussian is a product of one along y and one along x. A hexagonal lattice is two
    # interleaved rectangular ones, with a product for each pair of them.
    shifts = lattice.row_shifts[: lattice.rows]
    n, spacing = len(shifts), lattice.row_spacing
    height, width = (lattice.rows * spacing, lattice.cols) if lattice.toroidal else (0, 0)
    ys = [_Axis(len(grid[p::n]), n * spacing, p * spacing) for p in range(n)]
    xs = [_Axis(lattice.cols, 1, shift) for shift in shifts]

    def spread(source: int, target: int) -> np.ndarray:
        first, *last = _factors(ys[source], ys[target], height, sigma, cutoff)
        part = first.down_rows(grid[source::n], threads).swapaxes(0, 1)
        for band in _factors(xs[source], xs[target], width, sigma, cutoff):
            part = band.down_rows(part, threads)
        part = part.swapaxes(0, 1)
        return last[0].down_rows(part, threads) if last else np.ascontiguousarray(part)

    if n == 1:
        return spread(0, 0)
    out = np.zeros(grid.shape)
    for source, target in np.ndindex(n, n):
        out[target::n] += spread(source, target)
    return out


class _Axis(NamedTuple):
    length: int
    spacing: float
    start: float


@lru_cache(maxsize=64)
def _factors(
    source: _Axis, target: _Axis, period: float, sigma: float, cutoff: float
) -> list[Band]:
    """One or two banded matrices whose product is the Gaussian from `source` to `target`."""
    if sigma < 2.5 * source.spacing or 0 < period <= 2 * cutoff * sigma:
        return [_band(source, target, period, sigma, cutoff * sigma)]
    # A Gaussian is the convolution of two narrower ones. Summing that integral at points 0.55
    # sigma apart errs by 2 exp(-pi^2 / (2 * 0.55^2)) = 2e-7, so wider kernels need fewer points.
    narrow, stride, radius = sigma / math.sqrt(2), 0.55 * sigma, (cutoff / 2 + 2.5) * sigma
    if period:
        count = math.ceil(period / stride)
        between = _Axis(count, period / count, 0)
    else:
        count = math.ceil((source.length * source.spacing + 6 * sigma) / stride) + 1
        between = _Axis(count, stride, -3 * sigma)
    down = _band(source, between, period, narrow, radius)
    up = _band(between, target, period, narrow, radius)
    return [down, Band(up.sources, up.weights * between.spacing / (narrow * math.sqrt(math.pi)))]


def _band(source: _Axis, target: _Axis, period: float, sigma: float, radius: float) -> Band:
    at = (target.start - source.start + np.arange(target.length) * target.spacing)[:, None]
    taps = min(2 * math.ceil(radius / source.spacing) + 1, source.length)
    first = np.rint(at / source.spacing).astype(np.int64) - taps // 2
    if not period:
        first = np.clip(first, 0, source.length - taps)
    sources = first + np.arange(taps)
    gap = np.abs(sources * source.spacing - at)
    if period:
        gap = np.minimum(gap, np.abs(period - gap))
    weights = np.exp(-0.5 * (gap / sigma) ** 2)
    return Band(sources % source.length, np.where(gap <= radius, weights, 0))


def bubble(sums: np.ndarray, lattice: Lattice, radius: float, threads: int) -> np.ndarray:
    """h(d) = 1 up to and including `radius`, then 0. Exact; costs neurons x radius."""
    grid = sums.reshape(*lattice.shape, -1)
    running = np.zeros((lattice.rows, lattice.cols + 1, grid.shape[2]), np.int64)
    np.cumsum(grid, axis=1, out=running[:, 1:])
    out = np.empty(grid.shape)
    geometry = lattice.row_spacing, lattice.row_shifts[-1], lattice.toroidal, float(radius)

    def add(start: int, stop: int) -> None:
        _add_chords(running, *geometry, out, start, stop)

    in_parallel(add, lattice.rows, threads, grain=20_000 // grid[0].size)
    return out


@kernel
def _add_chords(
    running: np.ndarray,
    spacing: float,
    odd_shift: float,
    toroidal: bool,
    radius: float,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    rows, cols, channels = out.shape
    total = np.empty((cols, channels), np.int64)
    for row in range(start, stop):
        total[:] = 0
        for source in range(rows):
            dy = min(abs(source - row), rows - abs(source - row)) if toroidal else source - row
            square = radius**2 + 1e-9 - (dy * spacing) ** 2
            if square < 0:
                continue
            centre, half = (row % 2 - source % 2) * odd_shift, min(np.sqrt(square), cols)
            left = math.ceil(centre - half)
            length = math.floor(centre + half) + 1 - left
            for col in range(cols):
                if toroidal:
                    first = (col + left) % cols
                    past = first + min(length, cols)
                else:
                    first = min(max(col + left, 0), cols)
                    past = min(max(col + left + length, 0), cols)
                for j in range(channels):
                    total[col, j] += running[source, min(past, cols), j] - running[source, first, j]
                if past > cols:
                    for j in range(channels):
                        total[col, j] += running[source, past - cols, j]
        for col in range(cols):
            for j in range(channels):
                out[row, col, j] = total[col, j]
