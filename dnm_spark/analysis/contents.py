"""What each neuron holds: how many rows, their mean and their spread.

One pass gathers these as integer sums, which merge to the same result for any partitioning.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dnm_spark.som.rows import Rows
from dnm_spark.som.search import NO_NEURON, Metric, unit_length
from dnm_spark.som.summary import Summary
from dnm_spark.som.sums import FixedPoint

ERROR_BARS = 2  # a value is taken to lie anywhere within this many of its errors
NEGLIGIBLE_ERROR = 0.01  # a reconstruction error, as a share of the features' variance
_LARGEST_LOG_ERROR = 45.0  # of any float32


class Contents(NamedTuple):
    """An entry for each neuron that has rows. Rows of zero weight are left out."""

    neurons: np.ndarray  # ascending
    hits: np.ndarray
    mass: np.ndarray  # the rows' weight, in rows of mean weight
    means: np.ndarray  # (neurons, features)
    spreads: np.ndarray  # the rows' mean square distance from that mean
    log_errors: np.ndarray  # (neurons, 2): mean and standard deviation of `log_error`
    left: float  # over all the rows, the mean square distance to their codebook vectors

    @property
    def variance(self) -> float:
        """The mean square distance of all the rows from their mean."""
        centre = np.average(self.means, axis=0, weights=self.mass.astype(float))
        squares = np.square(self.means - centre).sum(axis=1) + self.spreads
        return float(np.average(squares, weights=self.mass))


def log_error(unexplained: np.ndarray | None, n_rows: int) -> np.ndarray:
    """The logarithm of each row's root mean square reconstruction error; 0 if it is negligible."""
    if unexplained is None:
        return np.zeros(n_rows)
    logs = np.log1p(unexplained.astype(np.float64) / NEGLIGIBLE_ERROR) / 2
    return np.minimum(np.nan_to_num(logs), _LARGEST_LOG_ERROR)


def completed(values: np.ndarray, bmus: np.ndarray, codebook: np.ndarray) -> np.ndarray:
    """Rows with their neurons' values in place of missing ones."""
    return np.where(np.isnan(values), codebook.reshape(-1, values.shape[1])[bmus], values)


def as_points(rows: Rows, bmus: np.ndarray, codebook: np.ndarray, metric: Metric) -> np.ndarray:
    """Rows as complete vectors, between which plain Euclidean distances make sense.

    What is unknown gets the benefit of the doubt: a missing value becomes its BMU's, and an
    uncertain one moves towards that as far as its error allows. Under the cosine metric the
    vectors have length 1.
    """
    values, missing = rows.values, np.isnan(rows.values)
    if rows.errors is not None or missing.any():
        expected = codebook.reshape(-1, values.shape[1])[bmus]
        if metric == "cosine":  # a neuron has only a direction, so give it the row's length
            values = unit_length(values)
            known = np.linalg.norm(np.where(missing, 0, expected), axis=1, keepdims=True)
            expected = expected / np.where(known > 0, known, 1)
        if rows.errors is not None:
            doubt = ERROR_BARS * rows.errors
            expected = np.where(missing, expected, expected.clip(values - doubt, values + doubt))
        values = expected if rows.errors is not None else np.where(missing, expected, values)
    values = unit_length(values) if metric == "cosine" else values
    return values.astype(np.float32, copy=False)


@dataclass(frozen=True)
class ContentSums:
    """Adds rows to a table of per-neuron sums, and reads `Contents` from the total of such tables.

    The columns are weighted sums of each feature, the square distance to the codebook vector,
    `log_error` and its square; then the weight, and the hits.
    """

    fixed: FixedPoint
    metric: Metric

    @staticmethod
    def fitting(summary: Summary, codebook: np.ndarray, metric: Metric) -> "ContentSums":
        """Sums that cannot overflow on the rows of this `summary`."""
        flat = codebook.reshape(-1, codebook.shape[-1])
        low, high = np.fmin(summary.low, flat.min(axis=0)), np.fmax(summary.high, flat.max(axis=0))
        if metric == "cosine":
            low, high = -np.ones_like(low), np.ones_like(high)
        most = np.square(high - low).sum(), _LARGEST_LOG_ERROR, _LARGEST_LOG_ERROR**2
        widened = replace(summary, low=np.r_[low, 0, 0, 0], high=np.r_[high, most])
        return ContentSums(FixedPoint.fitting(replace(widened, has_missing=False)), metric)

    @property
    def columns(self) -> int:
        return self.fixed.columns + 1

    def add(
        self,
        sums: np.ndarray,
        codebook: np.ndarray,
        rows: Rows,
        bmus: np.ndarray,
        unexplained: np.ndarray | None = None,
    ) -> None:
        """Add each row that has a BMU and a weight to `sums`, which is (neurons, `columns`)."""
        kept = np.flatnonzero((bmus != NO_NEURON) & (rows.weights_or_ones() > 0))
        logs, rows, bmus = log_error(unexplained, len(bmus))[kept], rows.take(kept), bmus[kept]
        points = as_points(rows, bmus, codebook, self.metric).astype(np.float64)
        gaps = points - codebook.reshape(len(sums), -1).take(bmus, axis=0)
        values = np.column_stack([points, np.einsum("ij,ij->i", gaps, gaps), logs, logs**2])
        touched, slots, hits = np.unique(bmus, return_inverse=True, return_counts=True)
        own = self.fixed.empty(len(touched))
        self.fixed.add(own, Rows(values, rows.weights), slots.astype(np.int32))
        sums[touched] += np.column_stack([own, hits])

    def contents(self, sums: np.ndarray, codebook: np.ndarray) -> Contents:
        """What the neurons hold, from the sums over all rows."""
        neurons = np.flatnonzero(sums[:, -2]).astype(np.int32)
        held = sums[neurons]
        weights, hits = held[:, -2], held[:, -1]
        averages = held[:, :-2] / weights[:, None] * self.fixed.unit + self.fixed.origin
        means, (squares, logs, square_logs) = averages[:, :-3], averages[:, -3:].T
        gaps = means - codebook.reshape(len(sums), -1)[neurons]
        spreads = np.maximum(squares - np.einsum("ij,ij->i", gaps, gaps), 0) * (hits > 1)
        log_errors = np.column_stack([logs, np.sqrt(np.maximum(square_logs - logs**2, 0))])
        mass = weights * (hits.sum() / weights.sum())
        return Contents(
            neurons=neurons,
            hits=hits.copy(),
            mass=mass,
            means=means.astype(np.float32),
            spreads=spreads,
            log_errors=log_errors.astype(np.float32),
            left=float(np.average(squares, weights=mass)),
        )
