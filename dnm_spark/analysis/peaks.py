"""Clusters of rows as the peaks of their density that stand clear of the passes between them.

Each row climbs to a peak through its nearest rows. A peak that rises little above the highest pass
to a taller one joins it, as in the persistence-based clustering ToMATo.
"""

import math

import numpy as np
from scipy.cluster import hierarchy

from dnm_spark.analysis.starbursts import walk_ends
from dnm_spark.errors import DnmError
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.search import Search

PROMINENCE = 4  # in standard errors of a log density


def density_peaks(values: np.ndarray, weights: np.ndarray, count: int | None = None) -> np.ndarray:
    """Each of the distinct rows' cluster, from 0; `count` of them, or as many as stand clear."""
    if count and count > len(values):
        raise DnmError(f"{len(values):,} distinct rows are too few for {count:,} clusters.")
    clusters = np.arange(len(values))  # too few rows for a density are each their own
    if len(values) > 4:
        k = max(round(math.sqrt(len(values)) / 2), 4)
        found_near = Search(values, threads=all_cores()).nearest(values, count=k + 1)
        near, distances = (part[:, 1:] for part in found_near)  # the first is the row itself
        while k > 1:
            found = _peaks(distances[:, :k], near[:, :k], weights, count or 1)
            if found.max() + 1 >= (count or 1):
                clusters = found
                break
            k = k * 2 // 3  # a rougher density has more peaks
    return _nearest_joined(values, clusters, count) if count else clusters


def _peaks(distances: np.ndarray, near: np.ndarray, weights: np.ndarray, fewest: int) -> np.ndarray:
    n_rows, k = near.shape
    logs = np.log(np.maximum(distances, 1e-9 * distances.max() + 1e-300))
    # Volume grows with the dimension of the data's own sheet, not with its number of columns.
    dimension = 1 / max(np.median(logs[:, -1] - logs.mean(axis=1)), 0.02)
    height = np.log(weights + weights[near].sum(axis=1)) - dimension * logs[:, -1]
    order = np.argsort(height, kind="stable")
    rank = np.argsort(order)

    # From here on a row is known by its rank, so the taller of two has the higher number.
    height, own, links = height[order], np.arange(n_rows), rank[near[order, : max(k // 2, 2)]]
    peak = walk_ends(np.maximum(own, links.max(axis=1)))
    ends = np.stack([own.repeat(links.shape[1]), links.ravel()], axis=1)
    ends = ends[peak[ends[:, 0]] != peak[ends[:, 1]]]
    ends = ends[np.argsort(-ends.min(axis=1), kind="stable")]
    highest = np.unique(np.sort(peak[ends], axis=1) @ [n_rows, 1], return_index=True)[1]
    passes = ends[np.sort(highest)]

    root, joins = own.copy(), []
    for pair, level in zip(peak[passes], height[passes.min(axis=1)], strict=True):
        low, high = sorted(root[pair])
        if low != high and (rise := height[low] - level) < PROMINENCE / math.sqrt(k):
            root[root == low] = high
            joins.append((rise, low, high))
    root = own.copy()
    for _, low, high in sorted(joins)[: max(len(np.unique(peak)) - fewest, 0)]:
        root[root == root[low]] = root[high]
    return np.unique(root[peak], return_inverse=True)[1][rank]


def _nearest_joined(values: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    if clusters.max() + 1 == count:
        return clusters
    centres = np.zeros((clusters.max() + 1, values.shape[1]))
    np.add.at(centres, clusters, values)
    tree = hierarchy.linkage(centres / np.bincount(clusters)[:, None], "average")
    return hierarchy.cut_tree(tree, count)[clusters, 0]
