"""Choosing the features that vary most. For counts, that is beyond what their means imply."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dnm_spark.analysis.moments import Moments

MOST_GROUPS = 128  # further batches share groups, so that the sums stay small
_GENES_PER_BIN, _MOST_BINS = 25, 40


@dataclass(frozen=True)
class GeneSums:
    """Each feature's moments, and its sums within each batch. Those of partitions add up."""

    moments: Moments
    sums: sparse.csr_array  # (`MOST_GROUPS`, features)
    rows: np.ndarray  # of each group
    shares: np.ndarray  # per counted gene, the sum of its shares of the rows' totals

    @staticmethod
    def of(
        values: np.ndarray | sparse.csr_array, batches: np.ndarray, shares: np.ndarray
    ) -> "GeneSums":
        """Measure (rows, features), whose `batches` are numbers."""
        is_dense, groups = isinstance(values, np.ndarray), batches % MOST_GROUPS
        moments = Moments.of(values, None) if is_dense else Moments.of_sparse(values)
        values = np.where(np.isnan(values), moments.mean, values) if is_dense else values
        shape = MOST_GROUPS, len(groups)
        members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), shape)
        sums = sparse.csr_array(members @ values)
        return GeneSums(moments, sums, np.bincount(groups, minlength=MOST_GROUPS), shares)

    def __add__(self, other: "GeneSums") -> "GeneSums":
        return GeneSums(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def within_batches(self) -> np.ndarray:
        """Each feature's variance, less the part that lies between the batches' means."""
        held = np.flatnonzero(self.rows)
        rows, means = self.rows[held], self.sums[held].toarray() / self.rows[held, None]
        between = rows @ np.square(means - rows @ means / rows.sum()) / rows.sum()
        return np.maximum(np.nan_to_num(self.moments.variance) - between, 0)


def most_variable(sums: GeneSums, count: int, are_counts: bool) -> np.ndarray:
    """The positions of the `count` features that vary most, in order."""
    scores, means = sums.within_batches, sums.moments.mean
    if are_counts and np.count_nonzero(scores) > count:
        # Chance alone makes a gene's logarithm vary, by an amount that follows its mean.
        scores = np.where(scores > 0, scores - _trend(means, scores), -np.inf)
    # As float32, so that no partitioning can break a tie.
    return np.sort(np.argsort(-scores.astype(np.float32), kind="stable")[:count])


def _trend(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """For each gene, the median variance of genes with about its mean."""
    varied = np.flatnonzero(variances > 0)
    logs, ratios = np.log(means[varied]), np.log(variances[varied] / means[varied])
    n_bins = min(len(varied) // _GENES_PER_BIN + 1, _MOST_BINS)
    bins = np.array_split(np.argsort(logs.astype(np.float32), kind="stable"), n_bins)
    knots = np.array([(np.median(logs[own]), np.median(ratios[own])) for own in bins])
    expected = np.ones(len(means))
    expected[varied] = np.exp(np.interp(logs, *knots.T) + logs)
    return expected
