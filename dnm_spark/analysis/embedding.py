"""Whether the neurons are distributed like the rows: popsom's embedding accuracy.

It needs only the rows' `Histograms`, so it works on a table of any size.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from dnm_spark.analysis.moments import Moments
from dnm_spark.som.compiled import kernel, read_only
from dnm_spark.som.rows import Rows

ALPHA = 0.05
_MOST_EDGES = 4096
_MOST_EDGE_VALUES = 1 << 21


@dataclass(frozen=True)
class Histograms:
    """Each feature's moments and histogram over some rows. Those of partitions add up."""

    moments: Moments
    bins: np.ndarray  # per feature, the weight below each edge, on it, ..., and above the last

    @classmethod
    def of(cls, rows: Rows, edges: np.ndarray) -> Self:
        """Tally `rows` in the bins between `edges`, (features, edges)."""
        values, weights = read_only(rows.values), read_only(rows.weights_or_ones())
        return cls(Moments.of(values, rows.weights), _bins(values, weights, read_only(edges)))

    def __add__(self, other: "Histograms") -> "Histograms":
        return Histograms(self.moments + other.moments, self.bins + other.bins)


def edges_of(codebook: np.ndarray) -> np.ndarray:
    """Choose each feature's histogram edges, (features, edges).

    They are the neurons' sorted values, evenly thinned on a large map.
    """
    by_feature = np.sort(codebook.reshape(-1, codebook.shape[-1]).T, axis=1)
    n_features, n_neurons = by_feature.shape
    count = min(n_neurons, _MOST_EDGES, max(_MOST_EDGE_VALUES // n_features, 64))
    return by_feature[:, np.linspace(0, n_neurons - 1, count).round().astype(np.int64)]


class Embedding:
    """Compares the distribution of the neurons with that of the rows, feature by feature.

    `tally` holds the rows' `Histograms` at `edges_of(codebook)`.
    """

    def __init__(self, codebook: np.ndarray, tally: Histograms) -> None:
        self._codebook, self._bins = codebook, tally.bins
        self._rows = tally.moments
        self._neurons = Moments.of(codebook.reshape(-1, codebook.shape[-1]), None)

    @property
    def significance(self) -> np.ndarray:
        """Each feature's share of the rows' variance; equal shares if there is none."""
        variance = self._rows.sample_variance
        return variance / variance.sum() if variance.any() else variance + 1 / len(variance)

    @property
    def accuracy(self) -> float:
        """The summed significance of the features that pass both an F-test and Welch's test."""
        m, n = self._neurons.present, self._rows.present
        u, v = self._neurons.sample_variance, self._rows.sample_variance
        gap = np.abs(self._neurons.mean - self._rows.mean)
        with np.errstate(all="ignore"):  # a test that is undefined is not passed
            low, high = (special.fdtri(m - 1, n - 1, p) for p in (ALPHA / 2, 1 - ALPHA / 2))
            share = (u / m) / (u / m + v / n)
            freedom = 1 / (share**2 / (m - 1) + (1 - share) ** 2 / (n - 1))
            margin = special.stdtrit(freedom, 1 - ALPHA / 2) * np.sqrt(u / m + v / n)
            return float(
                self.significance[(low <= u / v) & (u / v <= high) & (gap <= margin)].sum()
            )

    @property
    def ks_pvalues(self) -> np.ndarray:
        """Each feature's p-value in a two-sample Kolmogorov-Smirnov test."""
        neurons = self._codebook.reshape(-1, self._codebook.shape[-1])
        edges, m = edges_of(self._codebook), len(neurons)
        own = _bins(read_only(neurons), read_only(np.ones(m)), read_only(edges))
        mass = np.maximum(self._rows.mass, np.finfo(float).tiny)[:, None]
        gaps = np.abs(np.cumsum(own / m - self._bins / mass, axis=1)).max(axis=1)
        sizes = self._rows.present.tolist()
        return np.array([_ks_pvalue(gap, m, n) for gap, n in zip(gaps, sizes, strict=True)])

    @property
    def ks_accuracy(self) -> float:
        """Like `accuracy`, with the Kolmogorov-Smirnov test."""
        return float(self.significance[self.ks_pvalues > ALPHA].sum())

    @property
    def agreement(self) -> float:
        """Like `accuracy`, but from the size of the differences, so more rows do not lower it.

        A feature scores 1 less the differences in mean and in standard deviation, added in
        quadrature and in units of the rows' standard deviation.
        """
        spread = np.sqrt(self._rows.variance)
        gap = np.hypot(
            self._neurons.mean - self._rows.mean, np.sqrt(self._neurons.variance) - spread
        )
        lost = np.divide(gap, spread, out=np.sign(gap), where=spread > 0)
        return float(self.significance @ np.maximum(1 - lost, 0))


def _ks_pvalue(gap: float, m: int, n: int) -> float:
    if m * n >= 10_000:
        return float(special.kolmogorov(gap * math.sqrt(m * n / (m + n))))
    # Each order of the two samples is a path through a grid; count those that stay within `gap`.
    m, n = sorted((m, n))
    paths = np.eye(1, n + 1)[0]
    for i in range(m + 1):
        inside = np.abs(i * n - np.arange(n + 1) * m) < gap * m * n - 1e-7
        paths = np.cumsum(paths * inside) * inside
    return 1 - paths[-1] / math.comb(m + n, m)


@kernel
def _bins(values: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
    n_features, n_edges = edges.shape
    bins, at = np.zeros((n_features, 2 * n_edges + 1)), np.empty(256, np.uint64)
    for first in range(0, len(values), len(at)):
        block = values[first : first + len(at)]
        for j in range(n_features):
            # A block's binary searches go in step, so that they wait for memory together.
            at[:], left = 0, n_edges
            while left > 1:
                half = np.uint64(left // 2)
                for i in range(len(block)):
                    at[i] += half * np.uint64(edges[j, at[i] + half] < block[i, j])
                left -= left // 2
            for i in range(len(block)):
                below = np.int64(at[i]) + (edges[j, at[i]] < block[i, j])
                on = edges[j, min(below, n_edges - 1)] == block[i, j]
                bins[j, 2 * below + on] += 0 if np.isnan(block[i, j]) else weights[first + i]
    return bins
