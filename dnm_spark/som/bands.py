"""Weighted sums along one axis of a (rows, cols, channels) grid."""

from typing import NamedTuple

import numpy as np

from dnm_spark.som.compiled import in_parallel, kernel

_STRIP = 512


class Band(NamedTuple):
    """A banded matrix: output `i` is the sum over `k` of `weights[i, k] * input[sources[i, k]]`."""

    sources: np.ndarray
    weights: np.ndarray

    def down_rows(self, grid: np.ndarray, threads: int) -> np.ndarray:
        """Apply the matrix along the grid's first axis. Threads do not change the rounding."""
        flat = np.ascontiguousarray(grid).reshape(len(grid), -1)
        out = np.empty((len(self.sources), flat.shape[1]))

        def apply(start: int, stop: int) -> None:
            _apply(self.sources, self.weights, flat, out, start, stop)

        grain = 1_000_000 // (flat.shape[1] * self.weights.shape[1])
        in_parallel(apply, len(out), threads, grain)
        return out.reshape(len(out), *grid.shape[1:])


@kernel
def _apply(
    sources: np.ndarray,
    weights: np.ndarray,
    grid: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    taps = weights.shape[1]
    for left in range(0, grid.shape[1], _STRIP):  # a strip's inputs stay in cache from row to row
        strip = slice(left, left + _STRIP)
        for i in range(start, stop):
            total, source, weight = out[i, strip], sources[i], weights[i]
            total[:] = 0
            for k in range(0, taps - 3, 4):
                a, b = grid[source[k], strip], grid[source[k + 1], strip]
                c, d = grid[source[k + 2], strip], grid[source[k + 3], strip]
                wa, wb, wc, wd = weight[k], weight[k + 1], weight[k + 2], weight[k + 3]
                for j in range(len(total)):
                    total[j] += (wa * a[j] + wb * b[j]) + (wc * c[j] + wd * d[j])
            for k in range(taps & ~3, taps):
                a, wa = grid[source[k], strip], weight[k]
                for j in range(len(total)):
                    total[j] += wa * a[j]
