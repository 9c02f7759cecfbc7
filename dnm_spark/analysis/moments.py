"""Per-feature means and spreads that merge across batches without losing precision."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Moments:
    rows: int
    present: np.ndarray  # rows that have the feature
    mass: np.ndarray  # their weight
    mean: np.ndarray
    squares: np.ndarray  # weighted sum of squared distances from the mean

    @staticmethod
    def of(values: np.ndarray, weights: np.ndarray | None) -> "Moments":
        values, known = values.astype(np.float64, copy=False), ~np.isnan(values)
        weights = np.ones(len(values)) if weights is None else weights
        # Measured from one of its own values, a constant feature has a spread of exactly zero.
        base = np.fmax.reduce(values, axis=0, initial=-np.inf, where=weights[:, None] > 0)
        base[np.isinf(base)] = 0
        offsets = np.where(known, values - base, 0)
        mass = weights @ known
        shift = _ratio(weights @ offsets, mass)
        offsets -= shift
        offsets *= known
        return Moments(len(values), known.sum(axis=0), mass, base + shift, weights @ offsets**2)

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


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.zeros_like(a), where=b > 0)
