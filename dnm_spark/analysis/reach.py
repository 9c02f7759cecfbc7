"""Whether a row is close enough to a reference table to get a prediction from it."""

from typing import NamedTuple

import numpy as np

from dnm_spark.analysis.lookup import ValueLookup

WITHIN_REACH = 0.99  # the share of rows like the reference's own that count as covered
_ENOUGH_GAPS = 20_000


class Reach(NamedTuple):
    """How far a row may lie from the reference, and still count as covered."""

    gap: float  # the distance from the nearest reference rows
    reconstruction_error: float  # an autoencoder can give an absurd row an ordinary vector

    @staticmethod
    def learn(
        vectors: np.ndarray, bmus: np.ndarray, errors: np.ndarray | None, threads: int
    ) -> "Reach":
        """Set the limits from how far the reference's own rows lie from the rest of it.

        `errors` are those rows' reconstruction errors, if there is an autoencoder.
        """
        gaps = np.empty(0)
        for own, rest in ValueLookup.out_of_fold(vectors, bmus, np.zeros(len(bmus))):
            gaps = np.append(gaps, rest.gaps(vectors[own], threads))
            if len(gaps) >= _ENOUGH_GAPS:
                break
        gap = np.quantile(gaps, WITHIN_REACH, method="higher") if len(gaps) else np.inf
        return Reach(gap, np.inf if errors is None else 2 * np.quantile(errors, WITHIN_REACH))

    def holds(self, gaps: np.ndarray, errors: np.ndarray | None) -> np.ndarray:
        """Return which rows are within the limits, given their gaps and reconstruction errors."""
        return (gaps <= self.gap) & (errors is None or errors <= self.reconstruction_error)
