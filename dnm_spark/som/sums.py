"""Per-neuron sums of rows, as 64-bit fixed-point integers.

Integer addition gives one answer in any order, so the map does not depend on threads, partitions
or retried tasks. A table of sums is (neurons, columns): a weighted sum per feature, then the
weight behind them, in one column or, where values are missing, in one per feature.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy import rint  # by name, so that a GPU can put its own in its place

from dnm_spark.som.compiled import in_parallel, kernel, read_only, step
from dnm_spark.som.rows import Rows
from dnm_spark.som.summary import Summary

_LOW_BITS = 1.5 * 2.0**52  # added to a number, it leaves that rounded in its lowest bits


@dataclass(frozen=True)
class FixedPoint:
    """A value x of weight w counts as round(w * weight_scale * (x - origin) / unit)."""

    origin: np.ndarray
    unit: np.ndarray
    weight_scale: float
    columns: int

    @staticmethod
    def fitting(summary: Summary) -> "FixedPoint":
        """The finest scales at which the sum of all rows cannot overflow."""
        origin = np.clip(0, summary.low, summary.high)
        extent = np.maximum(summary.high - origin, origin - summary.low)
        unit = np.ldexp(1.0, np.maximum(np.frexp(extent)[1], -1000))
        bits = math.frexp(summary.n_rows)[1] + math.frexp(summary.max_weight)[1]
        columns = 2 * len(unit) if summary.has_missing else len(unit) + 1
        return FixedPoint(origin, unit, math.ldexp(1, min(62 - bits, 1000)), columns)

    def empty(self, n_neurons: int) -> np.ndarray:
        return np.zeros((n_neurons, self.columns), np.int64)

    def add(self, sums: np.ndarray, rows: Rows, bmus: np.ndarray, threads: int = 1) -> None:
        """Add each row to its BMU's sums. Each thread owns a range of neurons."""
        values = read_only(rows.values)
        weights = read_only(np.empty(0) if rows.weights is None else rows.weights)
        scales = self.origin, 1 / self.unit, self.weight_scale

        def add(start: int, stop: int) -> None:
            _add(sums, values, weights, bmus, *scales, start, stop)

        in_parallel(add, len(sums), min(threads, rows.values.size // 100_000 + 1))


@step
def whole_weight(weights: np.ndarray, row: int, weight_scale: float) -> float:
    return rint(weights[row] * weight_scale) if len(weights) else weight_scale


@step
def units(value: float, origin: float, per_unit: float, weight: float) -> np.int64:
    return nearest_whole((value - origin) * per_unit * weight)


@step
def nearest_whole(x: float) -> np.int64:
    """`int(rint(x))` in two halves, since AVX2 cannot convert a vector to 64-bit integers."""
    high = np.float64(x * 2.0**-32 + _LOW_BITS)
    low = np.float64(x - (high - _LOW_BITS) * 2.0**32 + _LOW_BITS)
    return (high.view(np.int64) << 32) + (low.view(np.int64) - np.float64(_LOW_BITS).view(np.int64))


@kernel
def _add(
    sums: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    bmus: np.ndarray,
    origin: np.ndarray,
    per_unit: np.ndarray,
    weight_scale: float,
    start: int,
    stop: int,
) -> None:
    n_features = values.shape[1]
    mine = np.empty(1025, np.uint64)
    for first in range(0, len(values), 1024):
        count = 0
        for row in range(first, min(first + 1024, len(values))):
            mine[count] = row
            count += (bmus[row] >= start) & (bmus[row] < stop)
        for i in mine[:count]:
            weight = whole_weight(weights, i, weight_scale)
            if weight == 0:  # such rows are not in the summary, so they may be out of its range
                continue
            neuron = np.uint64(bmus[i])
            if sums.shape[1] == n_features + 1:
                sums[neuron, n_features] += np.int64(weight)
                for j in range(n_features):
                    sums[neuron, j] += units(values[i, j], origin[j], per_unit[j], weight)
            else:
                for j in range(n_features):
                    if not np.isnan(values[i, j]):
                        sums[neuron, j] += units(values[i, j], origin[j], per_unit[j], weight)
                        sums[neuron, n_features + j] += np.int64(weight)
