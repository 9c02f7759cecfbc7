"""Margins for rounding, so that the float32 tree never rules out the true nearest neuron."""

import math

import numpy as np

from dnm_spark.som.bounds import ANGLE, MANHATTAN
from dnm_spark.som.compiled import step
from dnm_spark.som.regions import EPSILON, rounding


@step
def finest_error(values: np.ndarray, errors: np.ndarray, row: int) -> float:
    """The row's smallest error. Factors relative to it are at most 1, and cannot overflow."""
    if not len(errors):
        return 1.0
    finest = np.inf
    for j in range(values.shape[1]):
        if not np.isnan(values[row, j]):
            finest = min(finest, errors[row, j])
    return finest


@step
def gain_and_margin(rows: np.ndarray, r: int, scale: float) -> tuple[float, float]:
    """The factor from a true distance to the tree's units, and what rounding can add there."""
    length = np.float32(0)
    for j in range(rows.shape[1]):
        length += abs(rows[r, j])
    return scale * (1 + rounding(rows.shape[1])), 3 * EPSILON * np.float64(length) + 1e-17


@step
def reach(kind: int, distance: float, gain: float, margin: float, n_features: int) -> float:
    """Convert a true distance to a limit in the tree's units; any bound above it can be skipped."""
    if kind == ANGLE:
        return distance + 4 * rounding(n_features)
    if kind == MANHATTAN:
        return distance * gain + margin
    return (math.sqrt(distance) * gain + margin) ** 2
