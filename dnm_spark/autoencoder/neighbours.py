"""Pairs of rows that lie near each other, drawn from a bounded sample of a rank's rows."""

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from dnm_spark.autoencoder.network import Inlet

NEAREST = 10
COMPONENTS = 50  # nearness in the principal components is cheaper to find, and less noisy


class Neighbours:
    """Draws pairs of nearest neighbours from a sample of rows.

    `inputs` are rows that `inlet` has placed. NaN counts as the mean.
    """

    def __init__(
        self, inputs: np.ndarray, weights: np.ndarray, inlet: Inlet, random: np.random.Generator
    ):
        self._inputs, self._random = np.ascontiguousarray(inputs), random
        self._shares = np.cumsum(weights, dtype=float)
        self._inlet, self._axes = inlet, None
        if min(inputs.shape) > COMPONENTS:
            level = self._projected(inputs)
            self._axes = randomized_svd(level, COMPONENTS, n_iter=4, random_state=0)[2].T
        self._index = NearestNeighbors(algorithm="brute").fit(self._projected(inputs))
        count = min(NEAREST, len(inputs) - 1)
        self._near = self._index.kneighbors(None, count)[1] if count else np.zeros((1, 1), int)

    def pairs(self, steps: int, count: int) -> np.ndarray:
        """Draw rows by weight, then a neighbour of each, as (steps, 2 x count, width)."""
        drawn = self._shares.searchsorted(self._random.random((steps, count)) * self._shares[-1])
        beside = self._near[drawn, self._random.integers(self._near.shape[1], size=drawn.shape)]
        return self._inputs.take(np.hstack([drawn, beside]), axis=0)

    def pairs_of(self, others: np.ndarray) -> np.ndarray:
        """Pair rows from outside the sample, (steps, count, width), with neighbours in it."""
        flat = others.reshape(-1, others.shape[-1])
        near = self._index.kneighbors(self._projected(flat), self._near.shape[1])[1]
        beside = near[np.arange(len(flat)), self._random.integers(near.shape[1], size=len(flat))]
        return np.hstack([others, self._inputs[beside].reshape(others.shape)])

    def _projected(self, inputs: np.ndarray) -> np.ndarray:
        level = np.nan_to_num(self._inlet(inputs[:, self._inlet.places]))
        return level if self._axes is None else level @ self._axes
