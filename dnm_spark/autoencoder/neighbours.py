"""Pairs of rows that lie near each other, drawn from a bounded sample of a rank's rows."""

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from dnm_spark.autoencoder.network import Inlet

NEAREST = 10
COMPONENTS = 50  # nearness in the principal components is cheaper to find, and less noisy
COMPONENTS_OF_COUNTS = 30
_PRIOR_ROWS = 5  # keep the mean of a batch with few rows in the sample near that of all


class Neighbours:
    """Draws pairs of nearest neighbours from a sample of rows.

    `inputs` are rows that `inlet` has placed. NaN counts as the mean. Given their `batches`, rows
    are compared from their batches' means, so that pairs cross between batches.
    """

    def __init__(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        inlet: Inlet,
        random: np.random.Generator,
        batches: np.ndarray | None = None,
        by_angle: bool = False,
    ):
        self._inputs, self._random = np.ascontiguousarray(inputs), random
        self._shares = np.cumsum(weights, dtype=float)
        self._inlet, self._axes, self._by_angle = inlet, None, by_angle
        level, count = self._level(inputs), COMPONENTS_OF_COUNTS if by_angle else COMPONENTS
        if min(inputs.shape) > count:
            self._axes = randomized_svd(level, count, n_iter=4, random_state=0)[2].T
            level = level @ self._axes
        self._means = np.zeros((0 if batches is None else batches.max() + 2, level.shape[1]), "f4")
        if batches is not None:
            np.add.at(self._means, batches, level)
            self._means /= np.bincount(batches, minlength=len(self._means))[:, None] + _PRIOR_ROWS
        self._index = NearestNeighbors(algorithm="brute").fit(self._compared(level, batches))
        count = min(NEAREST, len(inputs) - 1)
        self._near = self._index.kneighbors(None, count)[1] if count else np.zeros((1, 1), int)

    def pairs(self, steps: int, count: int) -> np.ndarray:
        """Draw rows by weight, then a neighbour of each, as (steps, 2 x count, width)."""
        drawn = self._shares.searchsorted(self._random.random((steps, count)) * self._shares[-1])
        beside = self._near[drawn, self._random.integers(self._near.shape[1], size=drawn.shape)]
        return self._inputs.take(np.hstack([drawn, beside]), axis=0)

    def pairs_of(self, others: np.ndarray, batches: np.ndarray | None = None) -> np.ndarray:
        """Pair rows from outside the sample, (steps, count, width), with neighbours in it."""
        flat = others.reshape(-1, others.shape[-1])
        level = self._level(flat) if self._axes is None else self._level(flat) @ self._axes
        near = self._index.kneighbors(self._compared(level, batches), self._near.shape[1])[1]
        beside = near[np.arange(len(flat)), self._random.integers(near.shape[1], size=len(flat))]
        return np.hstack([others, self._inputs[beside].reshape(others.shape)])

    def _level(self, inputs: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self._inlet(inputs[:, self._inlet.places]), copy=False)

    def _compared(self, level: np.ndarray, batches: np.ndarray | None) -> np.ndarray:
        if batches is not None:
            level = level - self._means.take(batches, axis=0, mode="clip")
        return normalize(level) if self._by_angle else level
