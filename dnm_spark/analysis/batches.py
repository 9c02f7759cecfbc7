"""Taking out the differences between batches, after Harmony (Korsunsky and others, 2019).

The rows are a mixture of soft clusters, and each batch has its own offset in each cluster:

    corrected row = row - sum over clusters of (the row's membership) x (its batch's offset)

At first memberships lean towards clusters in which the batch is scarce, which draws batches
together. They can lean only so far, so a population that one batch alone has keeps clusters of its
own. In the last rounds, and for a batch that is added later, they follow the batch's own make-up.

All this is learned from the sums of each batch's rows in each neuron of a coarse map.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dnm_spark.analysis.contents import completed
from dnm_spark.errors import DnmError
from dnm_spark.som.compiled import kernel, read_only, step
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import NO_NEURON, Search

MOST_CLUSTERS, ROWS_PER_CLUSTER = 100, 30
SOFTNESS = 0.1  # the temperature of the memberships, as a share of the rows' variance
DIVERSITY, FURTHEST_LEAN = 2, 0.1  # the power of the lean, and a floor under scarcity
RIDGE = 0.25  # pulls an offset to its batch's mean one, as this share of the expected rows would
RIDGE_ROWS = 3.0  # and as this many more
HOLD = 0.1  # of that, what pulls the mean offset to zero
ROUNDS, LEANING_ROUNDS = 30, 25

MAX_OFFSETS = 1 << 26  # values
_NEURONS, _POINTS = (64, 2500), 100_000  # of the coarse map, and that times the batches


def coarse_shape(n_rows: int, n_batches: int, n_features: int) -> tuple[int, int]:
    """The shape of the map on which the rows are added up."""
    _check_size(n_batches, n_features)
    side = math.isqrt(int(np.clip(min(n_rows / 4, _POINTS / n_batches), *_NEURONS)))
    return side, side


class BatchSums(NamedTuple):
    """An entry for each batch and neuron that have rows. Those of partitions `merge`."""

    names: list[str]
    keys: np.ndarray  # (entries, 2): the batch's place among `names`, and the neuron
    sums: np.ndarray  # (entries, features + 2): weighted sums, the weight and the rows

    @staticmethod
    def of(rows: Rows, names: pa.Array, codebook: np.ndarray, search: Search) -> "BatchSums":
        """Add up rows, each of the batch that `names` gives."""
        bmus, weights = search.nearest(rows.values).neurons[:, 0], rows.weights_or_ones()
        kept = np.flatnonzero((bmus != NO_NEURON) & (weights > 0))
        values, weights = completed(rows.values[kept], bmus[kept], codebook), weights[kept]
        coded = names.take(kept).dictionary_encode()
        keys = np.column_stack([coded.indices, bmus[kept]])
        sums = np.column_stack([values * weights[:, None], weights, np.ones(len(kept))])
        return BatchSums.merge([BatchSums(coded.dictionary.to_pylist(), keys, sums)])

    @staticmethod
    def merge(parts: Sequence["BatchSums"]) -> "BatchSums":
        names = sorted({name for part in parts for name in part.names})
        places = {name: place << 32 for place, name in enumerate(names)}
        keys = np.concatenate(
            [
                np.array([places[n] for n in x.names], int)[x.keys[:, 0]] + x.keys[:, 1]
                for x in parts
            ]
        )
        keys, entries = np.unique(keys, return_inverse=True)
        shape, ones = (len(keys), len(entries)), np.ones(len(entries))
        members = sparse.csc_array((ones, entries, np.arange(len(entries) + 1)), shape)
        sums = members @ np.concatenate([part.sums for part in parts])
        return BatchSums(names, np.column_stack(np.divmod(keys, 1 << 32)), sums)

    def points(self) -> "_Points":
        weights, batches = self.sums[:, -2], self.keys[:, 0].astype(np.int32)
        means = (self.sums[:, :-2] / weights[:, None]).astype(np.float32)
        mass = (weights * (self.sums[:, -1].sum() / weights.sum())).astype(np.float32)
        return _Points(means, batches, mass.astype(np.float64))


class _Points(NamedTuple):
    values: np.ndarray
    batches: np.ndarray
    mass: np.ndarray  # in rows of mean weight


@dataclass(frozen=True)
class BatchCorrection:
    """The soft clusters and each batch's offsets. Call it on rows to correct them."""

    names: list[str]
    codebook: np.ndarray  # of the coarse map, on which new batches are added up
    temperature: float
    centres: np.ndarray  # (features, clusters), of the corrected rows
    shares: np.ndarray  # of all rows, in each cluster
    leans: np.ndarray  # (batches, clusters): added to the logarithms of the memberships
    offsets: np.ndarray  # (batches, features, clusters)

    @staticmethod
    def learn(sums: BatchSums, codebook: np.ndarray, seed: int) -> "BatchCorrection":
        """Learn the clusters, and the offsets of all these batches."""
        from sklearn.cluster import kmeans_plusplus  # slow to import, and tasks have no need

        points = values, batches, mass = sums.points()
        totals = sparse.csc_array((mass, batches, np.arange(len(mass) + 1)))
        centred = values - (totals @ values / totals.sum(axis=1)[:, None])[batches]
        variance = np.average(np.square(centred).sum(axis=1), weights=mass)
        count = int(np.clip(mass.sum() / ROWS_PER_CLUSTER, 1, min(MOST_CLUSTERS, len(mass))))
        centres = kmeans_plusplus(values, count, sample_weight=mass, random_state=seed)[0].T
        none = np.zeros((0, *centres.shape), np.float32)
        temperature, shares = float(SOFTNESS * variance) or 1.0, np.full(count, 1 / count)
        empty = BatchCorrection([], codebook, temperature, centres, shares, none[:, 0], none)
        return empty._fitted(sums.names, points, moves=True)

    def extended(self, sums: BatchSums) -> "BatchCorrection":
        """Add offsets for those of these batches that are new. The clusters do not move."""
        is_new = ~np.isin(np.array(sums.names, object), self.names)
        if not is_new.any():
            return self
        _check_size(len(self.names) + int(is_new.sum()), len(self.centres))
        values, batches, mass = (part[is_new[sums.keys[:, 0]]] for part in sums.points())
        points = _Points(values, (is_new.cumsum() - 1)[batches].astype(np.int32), mass)
        new = self._fitted(np.compress(is_new, sums.names).tolist(), points, moves=False)
        leans, offsets = np.vstack([self.leans, new.leans]), np.vstack([self.offsets, new.offsets])
        return replace(self, names=self.names + new.names, leans=leans, offsets=offsets)

    def __call__(self, values: np.ndarray, names: pa.Array) -> np.ndarray:
        """Correct rows, each of the batch that `names` gives. Missing values stay missing."""
        batches = pc.index_in(names, pa.array(self.names, pa.string())).fill_null(-1).to_numpy()
        # A batch can be unknown because none of its rows has a weight, or values.
        return _corrected(read_only(values, np.float32), read_only(batches), *self._arrays)

    @property
    def _arrays(self) -> tuple:
        parts = self.centres, self.leans, self.offsets
        return *(read_only(part, np.float32) for part in parts), self.temperature

    def _fitted(self, names: list[str], points: _Points, moves: bool) -> "BatchCorrection":
        """The correction of just these batches, by expectation and maximisation."""
        centres, shares = self.centres.astype(float), self.shares
        rows = np.bincount(points.batches, points.mass)[:, None]
        leans, offsets = np.zeros((len(names), len(shares))), np.zeros((len(names), *centres.shape))
        overall = np.zeros((len(names), len(centres), 1))
        for done in range(ROUNDS):
            now = replace(self, centres=centres, leans=leans, offsets=offsets)
            counts, sums = _tallied(*map(read_only, points), *now._arrays)
            shares = counts.sum(axis=0) / counts.sum() + 1e-12 if moves else shares
            expected, counts = rows * shares, counts[:, None]
            ridge = (RIDGE * expected + RIDGE_ROWS)[:, None]
            trust = counts * ridge / (counts + ridge) + 1e-12  # of a batch's mean in a cluster
            means = sums / (counts + 1e-30)
            for _ in range(4):
                if moves:
                    centres = (trust * (means - overall)).sum(axis=0) / trust.sum(axis=0)
                pull = (trust * (means - centres)).sum(axis=2, keepdims=True)
                overall = pull / (trust + HOLD * ridge).sum(axis=2, keepdims=True)
                overall -= moves * np.average(overall, 0, rows[:, 0])
            offsets = overall + counts / (counts + ridge) * (means - centres - overall)
            floor = FURTHEST_LEAN * expected + 1
            if moves and done < LEANING_ROUNDS:
                wanted = DIVERSITY * np.log((expected + floor) / (counts[:, 0] + floor))
                leans += (wanted - leans) / (1 + DIVERSITY)
            else:
                leans = np.log((counts[:, 0] + floor) / rows)
        small = (part.astype(np.float32) for part in (centres, shares, leans, offsets))
        return BatchCorrection(names, self.codebook, self.temperature, *small)

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.leans.nbytes + self.codebook.nbytes

    def as_arrays(self) -> dict[str, np.ndarray]:
        """All but the `names`, for storing."""
        return {name: np.asarray(part) for name, part in vars(self).items() if name != "names"}

    @staticmethod
    def of_arrays(names: list[str], arrays: Mapping[str, np.ndarray]) -> "BatchCorrection":
        """Read what `as_arrays` gave."""
        parts: dict[str, Any] = {x.name: arrays[x.name] for x in fields(BatchCorrection)[1:]}
        parts["temperature"] = float(parts["temperature"])
        return BatchCorrection(names, **parts)

    def fits(self, n_features: int) -> bool:
        """Whether its arrays suit each other, and vectors of this length."""
        n, count = len(self.names), len(self.shares)
        shapes = self.centres.shape, self.leans.shape, self.offsets.shape, self.codebook.shape[2:]
        return shapes == ((n_features, count), (n, count), (n, n_features, count), (n_features,))


def _check_size(n_batches: int, n_features: int) -> None:
    if n_batches * n_features * MOST_CLUSTERS > MAX_OFFSETS:
        raise DnmError(
            f"{n_batches:,} batches of {n_features:,} features are too many to correct; put an "
            "autoencoder in front of the map, such as --autoencoder pca."
        )


@step
def _memberships(
    row: np.ndarray,
    centres: np.ndarray,
    leans: np.ndarray,
    offsets: np.ndarray,
    temperature: float,
    out: np.ndarray,
) -> None:
    for k in range(len(out)):
        out[k] = 0
    for j in range(len(row)):
        if not np.isnan(row[j]):
            for k in range(len(out)):
                gap = np.float64(row[j]) - offsets[j, k] - centres[j, k]
                out[k] += gap * gap
    highest, total = -np.inf, 0.0
    for k in range(len(out)):
        out[k] = leans[k] - out[k] / temperature
        highest = max(highest, out[k])
    for k in range(len(out)):
        out[k] = math.exp(out[k] - highest) if out[k] > highest - 20 else 0.0
        total += out[k]
    for k in range(len(out)):
        out[k] /= total


@kernel
def _tallied(
    values: np.ndarray,
    batches: np.ndarray,
    mass: np.ndarray,
    centres: np.ndarray,
    leans: np.ndarray,
    offsets: np.ndarray,
    temperature: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each batch's mass in each cluster, and the sum of its points there."""
    counts, sums, own = np.zeros(leans.shape), np.zeros(offsets.shape), np.empty(leans.shape[1])
    for i in range(len(values)):
        batch = batches[i]
        _memberships(values[i], centres, leans[batch], offsets[batch], temperature, own)
        for k in range(len(own)):
            own[k] *= mass[i]
            counts[batch, k] += own[k]
        for j in range(values.shape[1]):
            for k in range(len(own)):
                sums[batch, j, k] += own[k] * values[i, j]
    return counts, sums


@kernel
def _corrected(
    values: np.ndarray,
    batches: np.ndarray,
    centres: np.ndarray,
    leans: np.ndarray,
    offsets: np.ndarray,
    temperature: float,
) -> np.ndarray:
    corrected, own = values.copy(), np.empty(leans.shape[1])
    for i in np.flatnonzero(batches >= 0):
        batch = batches[i]
        _memberships(values[i], centres, leans[batch], offsets[batch], temperature, own)
        for j in range(values.shape[1]):
            shift = 0.0
            for k in range(len(own)):
                shift += own[k] * offsets[batch, j, k]
            corrected[i, j] -= shift
    return corrected
