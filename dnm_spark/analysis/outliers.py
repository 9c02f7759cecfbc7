"""How badly a row fits, beside the rows round it on the map. About 1 is ordinary."""

import math
from dataclasses import dataclass

import numpy as np

from dnm_spark.analysis.moments import Moments
from dnm_spark.som.lattice import Lattice
from dnm_spark.som.neighbourhood import gaussian
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import Matches

NEIGHBOURS = 50  # sampled rows that set the typical distance round a neuron


def completed(values: np.ndarray, bmus: np.ndarray, codebook: np.ndarray) -> np.ndarray:
    """Rows with their neurons' values in place of missing ones."""
    return np.where(np.isnan(values), codebook.reshape(-1, values.shape[1])[bmus], values)


@dataclass(frozen=True)
class OutlierModel:
    """The map and the autoencoder each count by the share of variance that they fail to explain."""

    typical: np.ndarray  # per neuron, the distance of the rows round it
    map_share: float
    network_share: float

    @staticmethod
    def learn(
        sample: Rows, found: Matches, codebook: np.ndarray, lattice: Lattice, network_share: float
    ) -> "OutlierModel":
        bmus, roots = found.neurons[:, 0], np.sqrt(found.distances[:, 0])
        # A mean of square roots is hardly moved by the outliers themselves.
        sums = np.stack([np.bincount(bmus, w, lattice.size) for w in (roots, None)], axis=-1)
        sigma = max(math.sqrt(NEIGHBOURS * lattice.size / len(bmus) / (2 * math.pi)), 0.5)
        total, count = gaussian(sums, lattice, sigma, 5, threads=1).reshape(-1, 2).T
        typical = ((total + 3 * np.median(roots)) / (count + 3)) ** 2
        values = completed(sample.values, bmus, codebook).astype(np.float64)
        left = np.sum((values - codebook.reshape(lattice.size, -1)[bmus]) ** 2, axis=1).mean()
        variance = Moments.of(values, None).variance.sum()
        share = max(float(left / variance), 1e-9) if variance else 1.0
        return OutlierModel(np.maximum(typical, 1e-30).astype(np.float32), share, network_share)

    def scores(
        self, neurons: np.ndarray, distances: np.ndarray, unexplained: np.ndarray | None = None
    ) -> np.ndarray:
        """`unexplained` is each row's reconstruction error, as a share of the variance."""
        squares = self.map_share * (distances.astype(np.float64) / self.typical[neurons]) ** 2
        squares += 0 if unexplained is None else unexplained
        scores = np.sqrt(squares / (self.map_share + self.network_share))
        return np.minimum(scores, np.finfo(np.float32).max).astype(np.float32)
