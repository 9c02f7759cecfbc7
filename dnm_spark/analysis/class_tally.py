"""Labelled rows summed by fold, neuron and class, and the classes' shares that follow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dnm_spark.analysis.lookup import ClassLookup, folds_of


class ClassTally(NamedTuple):
    """An entry for each combination that has rows. Those of partitions `merge`."""

    keys: np.ndarray  # (entries, 3): fold, neuron and class
    counts: np.ndarray
    sums: np.ndarray  # (entries, features), of the rows' vectors

    @staticmethod
    def of(vectors: np.ndarray, bmus: np.ndarray, classes: np.ndarray) -> "ClassTally":
        """Tally complete `vectors`, whose `classes` count from 0."""
        keys = np.column_stack([folds_of(vectors), bmus, classes]).astype(np.int32)
        return ClassTally.merge([ClassTally(keys, np.ones(len(keys), np.int64), vectors)])

    @staticmethod
    def merge(parts: Sequence["ClassTally"]) -> "ClassTally":
        keys, counts, sums = map(np.concatenate, zip(*parts, strict=True))
        numbers = np.ravel_multi_index(tuple(keys.T), keys.max(axis=0, initial=0) + 1)
        _, firsts, entries = np.unique(numbers, return_index=True, return_inverse=True)
        members = sparse.csc_array(
            (np.ones(len(keys), np.int64), entries, np.arange(len(keys) + 1)),
            (len(firsts), len(keys)),
        )
        return ClassTally(keys[firsts], members @ counts, members @ sums.astype(np.float64))


class OutOfFoldShares:
    """Gives each row the shares of the classes near it, among the rows of the other folds.

    A row's fold follows from its values, so a training row's own label never reaches it.
    """

    def __init__(self, tally: ClassTally, n_classes: int, threads: int = 1) -> None:
        self._tally, self._n_classes, self._threads = tally, n_classes, threads
        self._lookups: dict[int, ClassLookup | None] = {}

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """Return (rows, classes); all 0 for a row whose fold holds every labelled row."""
        shares, folds = np.zeros((len(vectors), self._n_classes)), folds_of(vectors)
        for fold in np.unique(folds).tolist():
            if fold not in self._lookups:
                self._lookups[fold] = self._without(fold)
            if lookup := self._lookups[fold]:
                found = lookup.probabilities(vectors[folds == fold], self._threads).toarray()
                shares[folds == fold, : found.shape[1]] = found
        return shares

    def _without(self, fold: int) -> ClassLookup | None:
        keys, counts, sums = (part[self._tally.keys[:, 0] != fold] for part in self._tally)
        means = (sums / counts[:, None]).astype(np.float32)
        return ClassLookup(means, keys[:, 1], keys[:, 2], counts) if len(keys) else None
