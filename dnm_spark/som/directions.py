"""A codebook's few leading directions, and its neurons' coordinates along them.

With B the directions, a neuron is w = B'c + r, where r is perpendicular to them all. So for any row

    x.w = (Bx).c + x.r  <=  (Bx).c + |x's part outside B| |r|

which is the dot product of two short vectors.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from dnm_spark.som import lanes
from dnm_spark.som.compiled import step
from dnm_spark.som.lanes import WIDTH, load, splat
from dnm_spark.som.products import Panel, Rounded, as_panel, products, rounded_from

_SAMPLE_NEURONS = 1024  # that are enough to find the directions

_BLAS = threading.Lock()


class Directions(NamedTuple):
    """Directions as they are after rounding, when they are not quite orthonormal."""

    panel: Panel
    error: float  # the spectral norm of that rounding
    axes: np.ndarray  # float64 (directions, features): B
    inverse: np.ndarray  # of B B'

    def short_vectors(self, neurons: np.ndarray) -> np.ndarray:
        """Each float64 neuron's c, followed by |r|."""
        along = neurons @ self.axes.T
        coordinates, squares = along @ self.inverse, np.einsum("ij,ij->i", neurons, neurons)
        leftover = squares * (1 + 1e-10) - np.einsum("ij,ij->i", along, coordinates)
        return np.column_stack([coordinates, np.sqrt(np.maximum(leftover, 0))])


def leading_directions(
    neurons: np.ndarray, origin: np.ndarray, scale: float, count: int
) -> Directions:
    """About the first `count` principal directions round the `origin`. Any would be correct."""
    random = np.random.default_rng(0)
    neurons = neurons[random.permutation(len(neurons))[:_SAMPLE_NEURONS]]
    neurons = ((neurons - origin.astype(neurons.dtype)) * scale).astype(np.float32)
    start = neurons.T @ random.standard_normal((len(neurons), count), np.float32)
    start = neurons.T @ (neurons @ np.linalg.qr(start)[0])
    exact = np.linalg.qr(start.astype(np.float64))[0].T
    rounded = rounded_from(exact)
    axes = rounded.wholes[:count, : exact.shape[1]] * rounded.units[:count, None].astype(np.float64)
    error = math.sqrt(np.linalg.eigvalsh((axes - exact) @ (axes - exact).T)[-1]) + 1e-6
    return Directions(as_panel(rounded, *exact.shape), error, axes, np.linalg.inv(axes @ axes.T))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep matrix products on their callers' threads. BLAS's own would spin on beside ours."""
    with _BLAS, _controller().limit(limits=1):
        yield


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@step
def shorten(whole: Rounded, count: int, panel: Panel, error: float, short: np.ndarray) -> None:
    """Put into `short` each row's Bx, and last a length that its part outside B cannot exceed."""
    products(whole, count, panel, short)
    width = short.shape[1]
    for r in range(count):
        along, square = splat(0), np.float64(whole.squares[r])
        for at in range(r * width, (r + 1) * width, WIDTH):
            along = along + load(short, at) * load(short, at)
        leftover = max(square - lanes.total(along), 0.0) + 2.2 * (whole.errors[r] + error) * square
        short[r, width - 1] = math.sqrt(leftover)
