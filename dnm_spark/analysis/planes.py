"""Component planes: each neuron's weighted mean of every feature, from sums that merge."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dnm_spark.som.compiled import kernel, read_only


class NeuronSums(NamedTuple):
    """Weighted sums of the features, and the weights behind them, for some neurons."""

    neurons: np.ndarray  # ascending
    sums: np.ndarray | sparse.csr_array  # (neurons, features)
    weights: np.ndarray  # (neurons, features), or (neurons, 1) where no value is missing

    @staticmethod
    def empty(neurons: np.ndarray, n_features: int) -> "NeuronSums":
        return NeuronSums(
            neurons, np.zeros((len(neurons), n_features)), np.zeros((len(neurons), 1))
        )

    def added(self, values: np.ndarray, weights: np.ndarray, places: np.ndarray) -> "NeuronSums":
        """These sums, overwritten, with each row added at its place among the `neurons`."""
        total = self
        if self.weights.shape[1] == 1 and np.isnan(values).any():
            total = self._replace(weights=self.weights.repeat(values.shape[1], axis=1))
        rows = read_only(values, np.float64), read_only(weights), read_only(places, np.int32)
        _add(total.sums, total.weights, *rows)
        return total

    def blocks(self, size: int) -> Iterator[tuple[int, "NeuronSums"]]:
        """The neurons that have weight, by range of `size`, each with its range's first."""
        held = np.flatnonzero(self.weights.any(axis=1))
        firsts, starts = np.unique(self.neurons[held] // size * size, return_index=True)
        for first, own in zip(firsts.tolist(), np.split(held, starts[1:]), strict=False):
            neurons, sums, weights = (part[own] for part in self)
            mostly_zero = np.count_nonzero(sums) < sums.size / 4  # as counts are
            yield (
                first,
                NeuronSums(neurons, sparse.csr_array(sums) if mostly_zero else sums, weights),
            )


def neuron_means(
    pieces: Iterable[NeuronSums], first: int, size: int, n_features: int
) -> tuple[np.ndarray, np.ndarray]:
    """Those of `size` neurons from the `first` that have rows, and their means; NaN for none."""
    sums, weights = np.zeros((2, size, n_features))
    for piece in pieces:
        places = piece.neurons - first
        sums[places] += piece.sums if isinstance(piece.sums, np.ndarray) else piece.sums.toarray()
        weights[places] += piece.weights
    held = np.flatnonzero(weights.any(axis=1))
    with np.errstate(invalid="ignore"):
        return (first + held).astype(np.int32), np.asfortranarray(sums[held] / weights[held])


@kernel
def _add(
    sums: np.ndarray,
    masses: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    places: np.ndarray,
) -> None:
    for row in range(len(values)):
        place, weight = np.uint64(places[row]), weights[row]
        for j in range(values.shape[1]):
            sums[place, j] += 0.0 if np.isnan(values[row, j]) else weight * values[row, j]
        for j in range(masses.shape[1]):
            masses[place, j] += 0.0 if np.isnan(values[row, j]) else weight
