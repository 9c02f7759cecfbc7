"""A bounded set of weighted points that stands for all of a map's rows, the rare ones included."""

from typing import NamedTuple

import numpy as np

from dnm_spark.analysis.contents import Contents
from dnm_spark.som.search import Search

MOST_LANDMARKS = 32_000  # roughly
MOST_DIMENSIONS = 30
_SCOUTS = 4096  # points drawn by weight, to find the leading directions and the sparse regions


class Landmarks(NamedTuple):
    """Some neurons' row means. Each weighs as much as the rows that it stands for."""

    points: np.ndarray
    weights: np.ndarray
    variances: np.ndarray  # of the weights, were the table and the landmarks drawn again
    spreads: np.ndarray  # mean square distance of the neuron's own rows from the point
    n_features: int  # that the spreads are summed over


def coarseness(n_dimensions: float) -> float:
    """What a neuron's spread is multiplied by, so that even neurons leave no ripple between them.

    In few dimensions a neuron's rows fill a cell with sharp edges, which is wide for its spread.
    """
    return 1 + 2 / n_dimensions


def choose_landmarks(
    contents: Contents, vectors: np.ndarray, seed: int, threads: int
) -> tuple[Landmarks, np.ndarray]:
    """The landmarks, and the nearest one to each neuron.

    A neuron counts as lying at the mean of its rows or, having none, at its codebook vector.
    """
    random, mass = np.random.default_rng(seed), contents.mass
    shares = mass / mass.sum()
    scouts = random.random(len(mass)) < np.maximum(shares * _SCOUTS, len(mass) <= _SCOUTS)
    places = vectors.astype(np.float32)
    places[contents.neurons] = contents.means
    if places.shape[1] > MOST_DIMENSIONS:
        weights = np.maximum(shares[scouts], (len(mass) > _SCOUTS) / _SCOUTS)
        places = places @ _leading_axes(contents.means[scouts], weights, seed)
    means = places[contents.neurons]

    chance = np.ones(len(mass))
    if len(mass) > MOST_LANDMARKS:
        # A sample by weight would miss a rare group. So a mean is also the likelier to be chosen
        # the farther it lies from its nearest few scouts, which so rare a group does not hold.
        some = Search(means[np.flatnonzero(scouts)[::2]], threads=threads)
        far = some.nearest(means, count=min(8, some.n_neurons)).distances[:, -1]
        rank = np.empty(len(far))
        rank[np.argsort(-far, kind="stable")] = np.arange(1, len(far) + 1)
        by_distance = (0.1 * MOST_LANDMARKS / rank) ** 1.5
        chance = np.minimum(0.6 * MOST_LANDMARKS * shares + by_distance, 1)
    chosen = np.flatnonzero(random.random(len(mass)) < chance)
    weights = mass[chosen] / chance[chosen]
    variances = weights**2 * (chance[chosen] / contents.hits[chosen] + 1 - chance[chosen])
    points, search = means[chosen].astype(np.float64), Search(means[chosen], threads=threads)
    spreads, n_features = contents.spreads[chosen], vectors.shape[1]
    if len(points) > 4:
        # Equal rows on a grid of values, such as small counts, are not so many clusters. Each
        # stands for what would have been rounded to it: half a step of the grid each way.
        near, distances = search.nearest(means[chosen], count=5)
        repeated = (contents.hits[chosen] > 1) & (spreads < (distances[:, 1] / 100) ** 2)
        steps = np.median(distances[near, 1], axis=1)
        spreads = np.where(repeated, n_features * (steps / 2) ** 2, spreads)
    nearest = search.nearest(places).neurons[:, 0]
    return Landmarks(points, weights, variances, spreads, n_features), nearest


def _leading_axes(points: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
    """The first principal directions, as columns. In more, noise would hide who is near whom."""
    from sklearn.utils.extmath import randomized_svd  # slow to import, and tasks have no need

    centred = (points - np.average(points, 0, weights)) * np.sqrt(weights)[:, None]
    axes = randomized_svd(centred.astype(np.float32), MOST_DIMENSIONS, random_state=seed % 2**32)[2]
    return np.ascontiguousarray(axes.T)
