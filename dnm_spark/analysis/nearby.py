"""How far a point is from its nearest training rows, told from the neurons' `Contents` alone.

The mean square distance from a point to a neuron's rows is its square distance to their mean, plus
their spread. Going through the nearest means until enough rows are counted gives the distance to
that many rows.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dnm_spark.analysis.contents import Contents
from dnm_spark.som.compiled import kernel, read_only
from dnm_spark.som.lattice import z_order
from dnm_spark.som.search import Search

NEIGHBOURS = 21  # rows; a training row is one of its own
FEWEST_ROWS = 3  # behind any mean that a model stores


class Groups(NamedTuple):
    """Sets of rows, each known by its mean and by its mean square distance from that."""

    means: np.ndarray
    spreads: np.ndarray

    @staticmethod
    def of(sets: Iterable[np.ndarray]) -> "Groups":
        """From the (rows, features) of each set."""
        moments = [(x.mean(axis=0, dtype=float), x.var(axis=0, dtype=float).sum()) for x in sets]
        return Groups(*map(np.array, zip(*moments, strict=True)))

    def distances(self, points: np.ndarray, which: np.ndarray) -> np.ndarray:
        """The root mean square distance from each point to the rows of its group in `which`."""
        means, spreads = read_only(self.means, np.float32), read_only(self.spreads, np.float64)
        return _distances(read_only(points, np.float32), read_only(which, np.int32), means, spreads)


class Nearby:
    """Distances to the `NEIGHBOURS` nearest rows of a map with this `shape`."""

    def __init__(self, contents: Contents, shape: tuple[int, int], threads: int = 1) -> None:
        self._contents, self._shape, self._threads = contents, shape, threads

    def distances(self, points: np.ndarray) -> np.ndarray:
        """The root mean square distance from each point to those rows."""
        nearest, gaps, shares = self._nearest(points)
        return np.sqrt((shares * (gaps**2 + self._contents.spreads[nearest])).sum(axis=1))

    def centres(self, points: np.ndarray) -> np.ndarray:
        """The mean of those rows, for each point."""
        nearest, _, shares = self._nearest(points)
        return np.einsum("ik,ikj->ij", shares, self._contents.means[nearest])

    def rough_distances(self, points: np.ndarray, bmus: np.ndarray) -> np.ndarray:
        """Like `distances` and larger, but with no search: to the rows round each BMU."""
        blocks, of_neuron = self._blocks
        return blocks.distances(points, of_neuron[bmus])

    def _nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each point's nearest means, the distances to them, and their shares of its neighbours."""
        mass = self._contents.mass
        found = self._search.nearest(points, count=min(NEIGHBOURS, len(mass)))
        counted = np.minimum(mass[found.neurons].cumsum(axis=1), NEIGHBOURS)
        return *found, np.diff(counted, axis=1, prepend=0) / counted[:, -1:]

    @cached_property
    def _search(self) -> Search:
        return Search(self._contents.means, threads=self._threads)

    @cached_property
    def _blocks(self) -> tuple[Groups, np.ndarray]:
        """Squares of the lattice, and each neuron's: the smallest round it that has enough rows.

        The squares have sides of 1, 2, 4 and so on, and four of one size make up one of the next.
        """
        contents, (height, width) = self._contents, self._shape
        places, mass = contents.neurons, contents.mass
        groups, levels, n_kept = Groups(contents.means, contents.spreads), [], 0
        kept: list[Groups] = []
        while True:
            enough = np.flatnonzero((mass >= NEIGHBOURS) | (height * width == 1))
            levels.append(level := np.full((height, width), -1, np.int32))
            level.flat[places[enough]] = n_kept + np.arange(len(enough))
            kept.append(Groups(groups.means[enough], groups.spreads[enough]))
            n_kept += len(enough)
            if len(enough) == height * width:
                break
            row, col = np.divmod(places, width)
            height, width = (height + 1) // 2, (width + 1) // 2
            places, parents = np.unique(row // 2 * width + col // 2, return_inverse=True)
            groups, mass = _joined(groups, mass, parents)
        chosen = levels.pop()
        for level in reversed(levels):
            larger = chosen.repeat(2, axis=0).repeat(2, axis=1)[: len(level), : level.shape[1]]
            chosen = np.where(level < 0, larger, level)
        return Groups(*map(np.concatenate, zip(*kept, strict=True))), chosen.ravel()


def pooled(contents: Contents, shape: tuple[int, int]) -> Contents:
    """The same rows in entries of `FEWEST_ROWS` or more, so that no mean gives away a row.

    A neuron with fewer shares an entry with the next ones on the map, under the lowest number.
    """
    pools = _pools(contents.hits, z_order(contents.neurons, shape))
    firsts = np.unique(pools, return_index=True)[1]
    pools = np.argsort(np.argsort(firsts))[pools]
    rows, mass = _joined(Groups(contents.means, contents.spreads), contents.mass, pools)
    logs = Groups(contents.log_errors[:, :1], contents.log_errors[:, 1] ** 2)
    logs, _ = _joined(logs, contents.mass, pools)
    return contents._replace(
        neurons=contents.neurons[np.sort(firsts)],
        hits=np.bincount(pools, contents.hits).astype(np.int64),
        mass=mass,
        means=rows.means,
        spreads=rows.spreads,
        log_errors=np.column_stack([logs.means, np.sqrt(logs.spreads)]).astype(np.float32),
    )


@kernel
def _pools(hits: np.ndarray, order: np.ndarray) -> np.ndarray:
    pools, pool, held = np.empty(len(hits), np.int64), 0, 0
    for entry in order:
        pools[entry], held = pool, held + hits[entry]
        if held >= FEWEST_ROWS:
            pool, held = pool + 1, 0
    return np.minimum(pools, max(pool - 1, 0))  # what is left over joins the last


def _joined(groups: Groups, mass: np.ndarray, parents: np.ndarray) -> tuple[Groups, np.ndarray]:
    """The unions of the groups that share a parent, and their masses."""
    total = np.bincount(parents, mass)
    shares = sparse.csc_array((mass / total[parents], parents, np.arange(len(mass) + 1)))
    means = (shares @ groups.means).astype(np.float32)
    between = Groups(means, np.zeros(len(means))).distances(groups.means, parents) ** 2
    return Groups(means, shares @ (between + groups.spreads)), total


@kernel
def _distances(
    points: np.ndarray, which: np.ndarray, means: np.ndarray, spreads: np.ndarray
) -> np.ndarray:
    distances = np.empty(len(points))
    for i in range(len(points)):
        group = which[i]
        square = spreads[group]
        for j in range(points.shape[1]):
            square += (np.float64(points[i, j]) - means[group, j]) ** 2
        distances[i] = np.sqrt(square)
    return distances
