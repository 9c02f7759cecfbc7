"""Fine groups of points: the communities of their graph of shared neighbours, by Louvain's method.

The libraries that do this quickly are under the GPL.
"""

import numpy as np
from scipy import sparse

from dnm_spark.analysis.landmarks import Landmarks, coarseness
from dnm_spark.som.compiled import kernel
from dnm_spark.som.search import Search

NEIGHBOURS = 15
_MOST_ISLANDERS, _NARROWEST_MOAT = 200, 1.25


def fine_groups(
    landmarks: Landmarks, resolution: float, fewest: int, threads: int
) -> tuple[np.ndarray, sparse.csr_array]:
    """Each landmark's group, from 0, and how strongly the groups are linked.

    A higher `resolution` gives more groups, and it is raised until there are `fewest`. A point is
    linked to its nearest, the more strongly the more neighbours the two share.
    """
    points = landmarks.points
    n, count = len(points), min(NEIGHBOURS + 1, len(points))  # a point is its own nearest
    near, distances = Search(points, threads=threads).nearest(points, count=count)
    shared, shores = _shared(near), _shores(landmarks, near, distances)
    jaccard = shared / (2 * count - shared) + 0.01
    jaccard[near == np.arange(n)[:, None]] = 0

    def graph(links: np.ndarray) -> sparse.csr_array:
        one_way = sparse.csr_array((links.ravel(), near.ravel(), np.arange(n + 1) * count), (n, n))
        return one_way + one_way.T

    ashore = graph(jaccard * (distances < np.minimum(shores[:, None], shores[near])))
    while (groups := communities(ashore, resolution)).max() + 1 < min(fewest, n):
        resolution *= 1.5
    return groups, _between(graph(jaccard), groups)


def _shores(landmarks: Landmarks, near: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """For a point on an island, a distance beyond which all points are off it; else infinity.

    An island is a group with many rows in so few neurons that most of their neighbours are
    strangers. It shows as a leap in the distances, after neighbours that hold enough rows.
    """
    rows = (landmarks.weights**2 / landmarks.variances)[near].cumsum(axis=1)
    own = np.sqrt(landmarks.spreads * coarseness(landmarks.n_features))
    inside = np.maximum(distances, own[:, None])
    beyond = np.column_stack([distances[:, 1:], np.zeros(len(near))])
    leaps = beyond / (inside + 1e-30) * (rows >= NEIGHBOURS)
    widest, shores = leaps.max(axis=1), np.full(len(near), np.inf)
    apart = np.argsort(-widest, kind="stable")[:_MOST_ISLANDERS]
    apart = apart[widest[apart] > _NARROWEST_MOAT]
    at = leaps[apart].argmax(axis=1)
    shores[apart] = (inside[apart, at] + beyond[apart, at]) / 2
    return shores


def communities(graph: sparse.csr_array, resolution: float) -> np.ndarray:
    """Each node's community, from 0."""
    labels, penalty = np.arange(graph.shape[0]), resolution / (graph.sum() or 1)
    while True:
        starts, others = graph.indptr.astype(np.int64), graph.indices.astype(np.int64)
        moved = _moved(starts, others, graph.data, graph.sum(axis=1), penalty)
        groups = np.unique(moved, return_inverse=True)[1]
        if groups.max() + 1 == len(groups):
            return labels
        labels, graph = groups[labels], _between(graph, groups)


def _between(graph: sparse.csr_array, groups: np.ndarray) -> sparse.csr_array:
    """The graph with each group's nodes merged into one."""
    members = sparse.csr_array((np.ones(len(groups)), groups, np.arange(len(groups) + 1)))
    return (members.T @ graph @ members).tocsr()


@kernel
def _shared(near: np.ndarray) -> np.ndarray:
    """How many of its neighbours each point has in common with each of them."""
    shared, listed_by = np.zeros(near.shape), np.full(len(near), -1)
    for point in range(len(near)):
        for other in near[point]:
            listed_by[other] = point
        for place in range(near.shape[1]):
            for third in near[near[point, place]]:
                shared[point, place] += listed_by[third] == point
    return shared


@kernel
def _moved(
    starts: np.ndarray, others: np.ndarray, links: np.ndarray, degrees: np.ndarray, penalty: float
) -> np.ndarray:
    """Move each node in turn to the group where it adds the most modularity, until few move."""
    groups, volumes, pull = np.arange(len(degrees)), degrees.copy(), np.zeros(len(degrees))
    for _ in range(10):
        n_moved = 0
        for node in range(len(degrees)):
            edges = range(starts[node], starts[node + 1])
            for edge in edges:
                pull[groups[others[edge]]] += links[edge] * (others[edge] != node)
            best = groups[node]
            volumes[best] -= degrees[node]
            most = pull[best] - penalty * degrees[node] * volumes[best]
            for edge in edges:
                group = groups[others[edge]]
                gain = pull[group] - penalty * degrees[node] * volumes[group]
                if gain > most:
                    best, most = group, gain
            for edge in edges:
                pull[groups[others[edge]]] = 0
            n_moved += best != groups[node]
            groups[node] = best
            volumes[best] += degrees[node]
        if n_moved <= len(degrees) // 100:
            break
    return groups
