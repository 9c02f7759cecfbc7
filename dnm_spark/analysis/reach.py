"""How unlike a reference's rows a row may be, and still take a class or value from them."""

from typing import NamedTuple

import numpy as np

from dnm_spark.analysis.lookup import ValueLookup

WITHIN_REACH = 0.99  # the share of rows like the reference's own that count as covered
_ENOUGH_GAPS = 20_000


class Reach(NamedTuple):
    """The limits within which a row is like those of the reference."""

    gap: float  # the distance from the nearest reference rows
    reconstruction_error: float  # an autoencoder can give an absurd row an ordinary vector

    @staticmethod
    def learn(
        vectors: np.ndarray, bmus: np.ndarray, errors: np.ndarray | None, threads: int
    ) -> "Reach":
        """From how far the reference's own rows lie from the rest of it."""
        gaps = np.empty(0)
        for own, rest in ValueLookup.out_of_fold(vectors, bmus, np.zeros(len(bmus))):
            gaps = np.append(gaps, rest.gaps(vectors[own], threads))
            if len(gaps) >= _ENOUGH_GAPS:
                break
        gap = np.quantile(gaps, WITHIN_REACH, method="higher") if len(gaps) else np.inf
        return Reach(gap, np.inf if errors is None else 2 * np.quantile(errors, WITHIN_REACH))

    def holds(self, gaps: np.ndarray, errors: np.ndarray | None) -> np.ndarray:
        return (gaps <= self.gap) & (errors is None or errors <= self.reconstruction_error)
