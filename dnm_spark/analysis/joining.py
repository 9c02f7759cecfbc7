"""Joining fine groups into a tree, those that stand least apart first."""

import heapq
import math

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from dnm_spark.analysis.landmarks import Landmarks
from dnm_spark.analysis.valleys import Group, Line, valley_depth

#: Groups stay apart by default from this height of the tree up.
APART = 0.44

_WEAKEST_LINK = 0.1  # of the strongest; weaker ones make no neighbours
_BY_CHANCE = 0.7  # depth between two fine groups, whose border was drawn where rows are few
_BY_BENDING = 0.7  # depth that an even arc shows along its chord
_TIE_BREAK = 0.05  # among groups with no valley, those that overlap most are joined first


def linkage(landmarks: Landmarks, groups: np.ndarray, links: sparse.csr_array) -> np.ndarray:
    """The tree over the landmarks' `groups`, as a SciPy linkage matrix."""
    joining = _Joining(landmarks, groups, links)
    joining.across_shallow_valleys()
    joining.by_ward()
    return np.array(joining.linkage, float).reshape(-1, 4)


class _Joining:
    """Groups, numbered as in a linkage matrix, that are joined two at a time."""

    def __init__(self, landmarks: Landmarks, groups: np.ndarray, links: sparse.csr_array) -> None:
        self._landmarks, n_leaves = landmarks, links.shape[0]
        members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
        self._groups = {leaf: Group.of(landmarks, own) for leaf, own in enumerate(members)}
        self._leaves, self._below = dict(self._groups), [[leaf] for leaf in range(n_leaves)]
        # A gap that no landmark's neighbours reach across can still be mere chance.
        means = np.array([group.mean for group in self._groups.values()])
        spanning = minimum_spanning_tree(sparse.csr_array(squareform(pdist(means) + 1e-30))) > 0
        self._leaf_links = links.toarray() + 0.01 * (spanning + spanning.T).toarray()
        self._links = {
            a: {int(b): row[b] for b in np.flatnonzero(row) if a != b}
            for a, row in enumerate(self._leaf_links)
        }
        self._radius = math.sqrt(np.trace(Group.of(landmarks, np.arange(len(groups))).covariance))
        self.linkage: list[tuple[int, int, float, int]] = []

    def across_shallow_valleys(self) -> None:
        """Join neighbours, the least separate first, until all stand apart."""
        # A pair enters the queue at the least height that it can have. Only if it comes first is
        # its valley measured, which is slow.
        queue = [pair for a in self._groups for pair in self._pairs(a)]
        heapq.heapify(queue)
        while queue and queue[0][0] < APART:
            height, a, b, line = heapq.heappop(queue)
            if a not in self._groups or b not in self._groups:
                continue
            if line and (depth := self._separation(a, b, line)):
                heapq.heappush(queue, (height + depth, a, b, None))
                continue
            for pair in self._pairs(self._join(a, b, height)):
                heapq.heappush(queue, pair)

    def by_ward(self) -> None:
        """Join the groups that are left, first those whose union adds the least variance."""
        total = self._landmarks.weights.sum()

        def pairs(a: int) -> list[tuple[float, int, int]]:
            own = self._groups[a]
            return [
                (np.sum((own.mean - g.mean) ** 2) / (total / own.weight + total / g.weight), a, b)
                for b, g in self._groups.items()
                if b < a
            ]

        queue = sorted(pair for a in self._groups for pair in pairs(a))
        while len(self._groups) > 1:
            added, a, b = heapq.heappop(queue)
            if a in self._groups and b in self._groups:
                for pair in pairs(self._join(a, b, APART + math.sqrt(added) / (self._radius or 1))):
                    heapq.heappush(queue, pair)

    def _pairs(self, a: int) -> list[tuple[float, int, int, Line | None]]:
        """The group's neighbours of lower number."""
        found: list[tuple[float, int, int, Line | None]] = []
        strongest = max(self._links[a].values(), default=0)
        for b, strength in self._links[a].items():
            if b < a and strength >= _WEAKEST_LINK * min(strongest, max(self._links[b].values())):
                line = Line.between(self._groups[a], self._groups[b], self._landmarks.n_features)
                found.append((_TIE_BREAK * (1 - line.overlap), a, b, line))
        return found

    def _separation(self, a: int, b: int, line: Line) -> float:
        """The depth of the valley between two groups, as a whole or all along their border.

        No one line shows curved groups truly: two can overlap along it, and one can seem to have a
        valley where it bends. A valley counts for more between groups that lie far apart, for the
        size of the data.
        """
        first, second = self._groups[a], self._groups[b]
        links = self._leaf_links[np.ix_(self._below[a], self._below[b])]
        strong = links >= _WEAKEST_LINK * links.max()
        border = [
            (self._leaves[self._below[a][i]], self._leaves[self._below[b][j]])
            for i, j in np.argwhere(strong)
        ]
        depth, shallowest = valley_depth(self._landmarks, first, second, line), math.inf
        if depth and _bends(first, second, border, links[strong]):
            depth = max(depth - _BY_BENDING, 0)
        for pair in border:
            if shallowest > depth:
                across = Line.between(*pair, self._landmarks.n_features)
                here = valley_depth(self._landmarks, *pair, across) - _BY_CHANCE
                shallowest = min(shallowest, here)
        distance = np.linalg.norm(first.mean - second.mean) / (self._radius or 1)
        return max(depth, shallowest) * np.clip(distance, 0.25, 2) ** 0.6

    def _join(self, a: int, b: int, height: float) -> int:
        new = len(self._below)
        members = np.concatenate([self._groups.pop(old).members for old in (a, b)])
        self._groups[new], self._links[new] = Group.of(self._landmarks, members), {}
        for old in a, b:
            for other, strength in self._links.pop(old).items():
                if other not in (a, b):
                    del self._links[other][old]
                    strength += self._links[new].get(other, 0)
                    self._links[new][other] = self._links[other][new] = strength
        self._below.append(self._below[a] + self._below[b])
        height = max(height, self.linkage[-1][2] if self.linkage else 0)
        self.linkage.append((b, a, height, len(self._below[new])))
        return new


def _bends(a: Group, b: Group, border: list[tuple[Group, Group]], links: np.ndarray) -> bool:
    """Whether two groups touch well to one side of the line through their means."""
    middle = np.average([(x.mean + y.mean) / 2 for x, y in border], axis=0, weights=links)
    squares = [np.trace(x.covariance + y.covariance) + x.spread + y.spread for x, y in border]
    offset, aside = b.mean - a.mean, middle - a.mean
    aside -= offset * (aside @ offset) / (offset @ offset or 1)
    return bool(aside @ aside > 2 * np.average(squares, weights=links))
