"""Predicting a class or a value for any row, from a reference table placed on a map.

The reference rows are grouped by neuron. A prediction uses the groups whose mean vectors are
nearest to the row, and takes them until they hold `ENOUGH_ROWS` rows. On a coarse map one group
may be enough; on a fine map each may have a single row.
"""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from dnm_spark.analysis.purity import class_counts, commonest
from dnm_spark.errors import DnmError
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import Search

ENOUGH_ROWS = 20
FOLDS = 10
_CHUNK = 1 << 17


def folds_of(vectors: np.ndarray) -> np.ndarray:
    """Each row's fold. Copies of a row share one, so they cannot vouch for each other."""
    return Rows(vectors).keys(0) % FOLDS


class _Borrowing:
    """What both lookups share: finding the groups of reference rows that are nearest to a row.

    A group is the reference rows of one neuron.
    """

    falloff: int  # of a source's weight with its distance

    def __init__(
        self,
        vectors: np.ndarray,
        bmus: np.ndarray,
        _: np.ndarray,
        repeats: np.ndarray | None = None,
    ) -> None:
        if not len(bmus):
            raise DnmError("The reference has no row with both a place on the map and a value.")
        repeats = np.ones(len(bmus)) if repeats is None else repeats
        self._groups = (np.cumsum(np.bincount(bmus) > 0) - 1)[bmus]
        self._counts = np.bincount(self._groups, repeats)
        shares = repeats / self._counts[self._groups]
        members = sparse.csc_array((shares, self._groups, np.arange(len(bmus) + 1)))
        self._centres = (members @ vectors.astype(np.float64)).astype(vectors.dtype)
        self._search: Search | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_search": None}

    @classmethod
    def out_of_fold(
        cls, vectors: np.ndarray, bmus: np.ndarray, answers: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Self]]:
        """Yield a mask of each fold of the reference, with a lookup built from the other folds."""
        folds = folds_of(vectors)
        for own in (folds == fold for fold in np.unique(folds)):
            if not own.all():
                yield own, cls(vectors[~own], bmus[~own], answers[~own])

    def gaps(self, vectors: np.ndarray, threads: int = 1) -> np.ndarray:
        """Each row's distance from the nearest group of reference rows."""
        return self._searcher(threads).nearest(vectors).distances[:, 0]

    def _searcher(self, threads: int) -> Search:
        self._search = self._search or Search(self._centres, threads=threads)
        return self._search

    def _sources(self, vectors: np.ndarray, threads: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield, in chunks of rows, each row's nearest groups and their weights.

        Both have the shape (rows, groups used), and a row's weights add up to 1.
        """
        search, count = self._searcher(threads), min(ENOUGH_ROWS + 1, len(self._centres))
        for start in range(0, len(vectors), _CHUNK):
            near, distances = search.nearest(vectors[start : start + _CHUNK], count=count)
            rows = self._counts[near]
            heard = np.clip(ENOUGH_ROWS - (rows.cumsum(axis=1) - rows), 0, rows)
            scale = distances / (distances[:, -1:] + 1e-300)
            weights = heard * (1.001 - scale) ** self.falloff
            yield near, weights / weights.sum(axis=1, keepdims=True)


class ClassLookup(_Borrowing):
    """Predicts a class from the classes of the nearest reference rows.

    `classes` count from 0. The reference's `vectors` (n, features) have no missing values.
    With `repeats`, each is the mean of that many rows.
    """

    falloff = 2

    def __init__(
        self,
        vectors: np.ndarray,
        bmus: np.ndarray,
        classes: np.ndarray,
        repeats: np.ndarray | None = None,
    ) -> None:
        super().__init__(vectors, bmus, classes, repeats)
        counts = class_counts(self._groups, classes, len(self._counts), repeats)
        self._shares = sparse.csr_array(counts / self._counts[:, None])

    def probabilities(self, vectors: np.ndarray, threads: int = 1) -> sparse.csr_array:
        """Return each class's weighted share of the nearest reference rows, (rows, classes)."""
        parts = [self._shares[:0]]
        for near, weights in self._sources(vectors, threads):
            starts = np.arange(len(near) + 1) * near.shape[1]
            shape = len(near), len(self._counts)
            mixing = sparse.csr_array((weights.ravel(), near.ravel(), starts), shape)
            parts.append(mixing @ self._shares)
        return sparse.vstack(parts, "csr")

    def predict(self, vectors: np.ndarray, threads: int = 1) -> tuple[np.ndarray, ...]:
        """Each row's likeliest class, and its probability."""
        shares = self.probabilities(vectors, threads)
        return commonest(shares), np.minimum(shares.max(axis=1).toarray().ravel(), 1)


class ValueLookup(_Borrowing):
    """Predicts a number, such as a redshift, from the values of the nearest reference rows."""

    falloff = 1

    def __init__(self, vectors: np.ndarray, bmus: np.ndarray, values: np.ndarray) -> None:
        super().__init__(vectors, bmus, values)
        groups = pd.Series(values, dtype=float).groupby(self._groups)
        self._medians, self._variances = groups.median().to_numpy(), groups.var(ddof=0).to_numpy()

    def predict(self, vectors: np.ndarray, threads: int = 1) -> tuple[np.ndarray, ...]:
        """Return each row's predicted value and its uncertainty.

        The value is the weighted mean of the nearest groups' medians, without those that lie far
        from the rest. The uncertainty is the spread of all the groups' rows round it.
        """
        parts = [np.empty((2, 0))]
        for near, weights in self._sources(vectors, threads):
            values = self._medians[near]
            gaps = np.abs(values - _median(values, weights))
            main = weights * (gaps <= 4 * _median(gaps, weights))
            value = np.average(values, 1, main, keepdims=True)
            variance = np.sum(weights * (self._variances[near] + (values - value) ** 2), axis=1)
            parts.append(np.stack([value[:, 0], np.sqrt(variance)]))
        return tuple(np.hstack(parts))


def _median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(values, axis=1)
    middle = (np.take_along_axis(weights, order, 1).cumsum(axis=1) < 0.5).sum(1, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, middle, 1), 1)
