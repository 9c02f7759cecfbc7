"""Per-feature means and spreads that merge across batches without losing precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnm_spark.som.compiled import kernel, read_only


@dataclass(frozen=True)
class Moments:
    """Each feature's count, mean and sum of squares. `a + b` merges those of two batches."""

    rows: int
    present: np.ndarray  # rows that have the feature
    mass: np.ndarray  # their weight
    mean: np.ndarray
    squares: np.ndarray  # weighted sum of squared distances from the mean

    @staticmethod
    def of(values: np.ndarray, weights: np.ndarray | None) -> "Moments":
        """Measure `values`, (rows, features), leaving out NaN."""
        weights = read_only(np.ones(len(values)) if weights is None else weights)
        return Moments(len(values), *_moments(read_only(values.T), weights))

    @staticmethod
    def of_sparse(values: Any) -> "Moments":
        """Measure a sparse matrix, whose rows count equally and have no missing values."""
        n, mean = values.shape[0], values.mean(axis=0)
        squares = np.maximum(values.power(2).sum(axis=0) - n * mean**2, 0)
        return Moments(n, np.full(len(mean), n), np.full(len(mean), float(n)), mean, squares)

    def of_some(self, which: Sequence[bool]) -> "Moments":
        """Keep only the features that the mask `which` selects."""
        parts = self.present, self.mass, self.mean, self.squares
        return Moments(self.rows, *(np.compress(which, part) for part in parts))

    def __add__(self, other: "Moments") -> "Moments":
        mass, gap = self.mass + other.mass, other.mean - self.mean
        share = _ratio(other.mass, mass)
        squares = self.squares + other.squares + gap**2 * self.mass * share
        present = self.present + other.present
        return Moments(self.rows + other.rows, present, mass, self.mean + gap * share, squares)

    @property
    def variance(self) -> np.ndarray:
        return _ratio(self.squares, self.mass)

    @property
    def sample_variance(self) -> np.ndarray:
        return _ratio(self.variance * self.present, self.present - 1)


@kernel
def _moments(by_feature: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    present = np.zeros(len(by_feature), np.int64)
    masses, means, squares = np.zeros(len(present)), np.zeros(len(present)), np.zeros(len(present))
    for j in range(len(by_feature)):
        values, count, base, mass, total, square = by_feature[j], 0, 0.0, 0.0, 0.0, 0.0
        for i in range(len(values)):
            if not np.isnan(values[i]):
                # Measured from one of its own values, a constant feature has no spread at all.
                base = np.float64(values[i]) if mass == 0 else base
                count, mass = count + 1, mass + weights[i]
                total += weights[i] * (values[i] - base)
        mean = base + total / mass if mass > 0 else 0.0
        for i in range(len(values)):
            square += 0.0 if np.isnan(values[i]) else weights[i] * (values[i] - mean) ** 2
        present[j], masses[j], means[j], squares[j] = count, mass, mean, square
    return present, masses, means, squares


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.zeros_like(a), where=b > 0)
