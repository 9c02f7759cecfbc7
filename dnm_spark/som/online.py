"""The online map of Zheng and Hamel's paper, as popsom 4.2 trains it.

Each step draws one row and moves every neuron in a flat disc round its best-matching unit a fixed
share of the way to it. The disc starts wider than the map and ends at the winner's neighbours.
"""

import math

import numpy as np

from dnm_spark.errors import DnmError
from dnm_spark.som.compiled import kernel, read_only, step
from dnm_spark.som.lattice import Lattice
from dnm_spark.som.rows import Rows

_STEPS_AT_ONCE = 1 << 14  # between which Ctrl-C is heard


def train_online(
    rows: Rows, start: np.ndarray, lattice: Lattice, steps: int, rate: float, seed: int
) -> np.ndarray:
    """The codebook after `steps` rows, drawn with replacement in proportion to their weights."""
    if not isinstance(steps, int | np.integer) or steps < 1:
        raise DnmError(f"steps must be a whole number of at least 1, not {steps!r}.")
    if not 0 < rate <= 1:
        raise DnmError(f"learning_rate must be above 0 and at most 1, not {rate!r}.")
    random, codebook = np.random.default_rng(seed), start
    shares = None if rows.weights is None else np.cumsum(rows.weights)
    for first in range(0, steps, _STEPS_AT_ONCE):
        now = np.arange(first, min(first + _STEPS_AT_ONCE, steps)) + 1
        if shares is None:
            drawn = random.integers(len(rows.values), size=len(now))
        else:
            drawn = shares.searchsorted(random.random(len(now)) * shares[-1], "right")
        rates, radii = np.full(len(now), rate), disc_radii(lattice, now, steps)
        codebook = follow(codebook, lattice, rows.values, drawn, rates, radii)
    return codebook


def disc_radii(lattice: Lattice, now: np.ndarray, steps: int) -> np.ndarray:
    """At the steps `now`, which count from 1."""
    stages = max(lattice.shape) + 1
    return 1.5 * (stages - now // math.ceil(steps / stages))


def follow(
    codebook: np.ndarray,
    lattice: Lattice,
    values: np.ndarray,
    drawn: np.ndarray,
    rates: np.ndarray,
    radii: np.ndarray,
) -> np.ndarray:
    """The codebook after one step for each of the rows `drawn`, with its rate and radius."""
    by_feature = np.array(codebook.reshape(lattice.size, -1).T, values.dtype, order="C")
    y, x = lattice.positions(np.arange(lattice.size))
    height, width = lattice.rows * lattice.row_spacing, float(lattice.cols)
    periods = (height, width) if lattice.toroidal else (np.inf, np.inf)
    rates = rates.astype(values.dtype)
    _steps(by_feature, read_only(values), drawn.astype(np.int64), rates, radii, y, x, *periods)
    return np.ascontiguousarray(by_feature.T).reshape(codebook.shape)


@kernel
def _steps(
    neurons: np.ndarray,
    values: np.ndarray,
    drawn: np.ndarray,
    rates: np.ndarray,
    radii: np.ndarray,
    y: np.ndarray,
    x: np.ndarray,
    height: float,
    width: float,
) -> None:
    # One sweep over the codebook both applies a step and measures the next step's distances.
    pull, squares = np.zeros(len(y), neurons.dtype), np.empty(len(y), neurons.dtype)
    _sweep(neurons, values[drawn[0]], pull, values[drawn[0]], squares)
    for t in range(len(drawn)):
        winner = _lowest(squares)
        winner_y, winner_x, rate, reach = y[winner], x[winner], rates[t], radii[t] ** 2 - 1e-6
        for i in range(len(y)):
            dy, dx = abs(y[i] - winner_y), abs(x[i] - winner_x)
            dy, dx = min(dy, height - dy), min(dx, width - dx)
            pull[i] = rate if dy * dy + dx * dx < reach else 0
        _sweep(neurons, values[drawn[t]], pull, values[drawn[min(t + 1, len(drawn) - 1)]], squares)


@step
def _sweep(
    neurons: np.ndarray, row: np.ndarray, pull: np.ndarray, coming: np.ndarray, squares: np.ndarray
) -> None:
    for i in range(len(pull)):
        squares[i] = 0
    for j in range(len(row)):
        feature, value, next_value = neurons[j], row[j], coming[j]
        if np.isnan(value) or np.isnan(next_value):
            for i in range(len(pull)):
                feature[i] -= 0 if np.isnan(value) else pull[i] * (feature[i] - value)
                squares[i] += 0 if np.isnan(next_value) else (feature[i] - next_value) ** 2
        else:
            for i in range(len(pull)):
                moved = feature[i] - pull[i] * (feature[i] - value)
                feature[i] = moved
                squares[i] += (moved - next_value) * (moved - next_value)


@step
def _lowest(squares: np.ndarray) -> int:
    # Floats that are not negative sort as their bits do, and a minimum of integers vectorises.
    least = np.iinfo(np.int64).max
    for i in range(len(squares)):
        least = min(least, int(np.float64(squares[i]).view(np.int64)))
    first = len(squares)
    for i in range(len(squares)):
        first = min(first, i if np.float64(squares[i]).view(np.int64) == least else len(squares))
    return first
