"""Finding cells of a type that an autoencoder never saw, and so encodes as some type that it did.

One cell's residuals are nearly all noise. But the cells of a new type miss in the same genes, which
shows as a leading direction among the residuals of their table.
"""

from typing import NamedTuple

import numpy as np

from dnm_spark.som.rows import Rows

SAMPLE_VALUES = 1 << 23
DIRECTIONS = 5
#: A new cell lies this many times as far along one as nearly all the reference's do, and as most of
#: its own table's.
BEYOND_REFERENCE, BEYOND_TYPICAL = 3.0, 8.0
_FEWEST_ROWS = 2 * DIRECTIONS  # in each half
_FLOOR = 0.3  # under a gene's spread, in scaled units


class Novelty(NamedTuple):
    """The directions in which a table's residuals stand out from a reference's."""

    centre: np.ndarray
    axes: np.ndarray  # (2, features, directions): for each half of the rows, from the other half
    middles: np.ndarray  # (2, 1, directions): where a typical row lies along them
    limit: float

    @staticmethod
    def learn(table: np.ndarray, reference: np.ndarray) -> "Novelty | None":
        """Learn from samples of the two tables' residuals; None if they are too small."""
        from sklearn.utils.extmath import randomized_svd  # slow to import, and tasks have no need

        halves, usual = _halves(table), np.nan_to_num(reference - _mean(reference))
        usual[:, np.isnan(table).all(axis=0)] = 0
        if min(len(usual), *np.bincount(halves, minlength=2)) < _FEWEST_ROWS:
            return None
        centre, spreads, axes = _mean(table), usual.std(axis=0) + _FLOOR, []
        for half in 1, 0:
            scaled = np.nan_to_num(table[halves == half] - centre) / spreads
            own = randomized_svd(scaled, DIRECTIONS, random_state=0)[2].T / spreads[:, None]
            axes.append(own / np.sqrt(np.square(usual @ own).mean(axis=0) + 1e-12))
        along = np.nan_to_num(table - centre) @ np.array(axes)
        found = Novelty(centre, np.array(axes), np.median(along, axis=1, keepdims=True), 0.0)
        highest = np.quantile(np.square(usual @ found.axes).max(axis=2), 0.99)
        typical = np.median(found.scores(table))
        return found._replace(limit=max(BEYOND_REFERENCE * highest, BEYOND_TYPICAL * typical))

    def scores(self, residuals: np.ndarray) -> np.ndarray:
        """How far each row lies along any direction, in variances of the reference."""
        along = np.nan_to_num(residuals - self.centre) @ self.axes - self.middles
        both = np.square(along).max(axis=2)
        return both[_halves(residuals), np.arange(len(residuals))]


def _halves(residuals: np.ndarray) -> np.ndarray:
    return Rows(residuals).keys(1) % 2


def _mean(residuals: np.ndarray) -> np.ndarray:
    return np.nansum(residuals, axis=0) / np.maximum((~np.isnan(residuals)).sum(axis=0), 1)
