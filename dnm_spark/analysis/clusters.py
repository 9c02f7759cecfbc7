"""A map's clusters: a tree of groups of neurons, found from what every neuron holds.

1. Split the neurons' row means into fine groups, which are the tree's leaves.
2. Join the two neighbouring groups that stand least apart, again and again. The groups that are
   left when every such pair has a clear valley between them are the default clusters.
3. Join those by Ward's criterion, up to one.
"""

import math
from dataclasses import dataclass

import numpy as np

from dnm_spark.analysis.communities import fine_groups
from dnm_spark.analysis.contents import Contents
from dnm_spark.analysis.joining import APART, linkage
from dnm_spark.analysis.landmarks import MOST_LANDMARKS, choose_landmarks
from dnm_spark.errors import DnmError
from dnm_spark.som.search import Metric, unit_length


@dataclass(frozen=True)
class ClusterTree:
    """A hierarchy of clusters, from fine groups of neurons up to the whole map."""

    leaves: np.ndarray  # each neuron's fine group
    weights: np.ndarray  # each fine group's rows
    linkage: np.ndarray  # (fine groups - 1, 4), as `scipy.cluster.hierarchy` has it

    def cut(self, count: int | None = None) -> np.ndarray:
        """Each fine group's cluster, the largest first: `count`, or all that stand apart."""
        n_leaves = len(self.weights)
        if count is not None and (not isinstance(count, int | np.integer) or count < 1):
            raise DnmError(f"The number of clusters must be a whole number from 1, not {count!r}.")
        if count and count > n_leaves:
            raise DnmError(f"The tree's {n_leaves:,} groups are too few for {count:,} clusters.")
        n_joins = n_leaves - count if count else int((self.linkage[:, 2] < APART).sum())
        tops = np.arange(n_leaves + n_joins)
        for join in reversed(range(n_joins)):
            tops[self.linkage[join, :2].astype(int)] = tops[n_leaves + join]
        clusters = np.unique(tops[:n_leaves], return_inverse=True)[1]
        by_size = np.argsort(-np.bincount(clusters, self.weights), kind="stable")
        return np.argsort(by_size).astype(np.int32)[clusters]

    def fits(self, n_neurons: int) -> bool:
        """Whether the parts belong together, and to a map of this size."""
        known = (self.leaves >= 0) & (self.leaves < len(self.weights))
        return len(self.leaves) == n_neurons == known.sum() and (
            self.linkage.shape == (len(self.weights) - 1, 4)
        )

    def clusters(self, count: int | None = None) -> np.ndarray:
        """Each neuron's cluster in that cut."""
        return self.cut(count)[self.leaves]


def cluster_tree(
    contents: Contents,
    codebook: np.ndarray,
    metric: Metric,
    fewest_leaves: int | None = None,
    seed: int = 0,
    threads: int = 1,
) -> ClusterTree:
    """The tree of a map's clusters. Its cost follows the neurons, however many rows they hold."""
    if not len(contents.neurons):
        raise DnmError("No row can be placed: each has zero weight or only missing values.")
    vectors = codebook.reshape(-1, codebook.shape[-1])
    vectors = np.nan_to_num(unit_length(vectors)) if metric == "cosine" else vectors
    landmarks, nearest = choose_landmarks(contents, vectors, seed, threads)
    if (n_points := len(landmarks.points)) < (fewest_leaves or 1):
        raise DnmError(f"{n_points:,} neurons with rows are too few for {fewest_leaves} clusters.")
    resolution = max(math.sqrt(min(contents.hits.sum(), MOST_LANDMARKS)) / 10, 1)
    groups, links = fine_groups(landmarks, resolution, fewest_leaves or 1, threads)

    leaves = groups[nearest].astype(np.int32)
    weights = np.bincount(leaves[contents.neurons], contents.mass, links.shape[0])
    return ClusterTree(leaves, weights, linkage(landmarks, groups, links))
