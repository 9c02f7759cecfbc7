"""The map that steers the clustering term: a small one, trained on every rank's sample."""

import numpy as np

from dnm_spark.analysis.starbursts import basins
from dnm_spark.analysis.umatrix import umatrix
from dnm_spark.autoencoder.network import Network
from dnm_spark.autoencoder.ranks import Ranks
from dnm_spark.som.plan import Plan
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import Search
from dnm_spark.som.training import ArraySource, train

SHAPE = 20, 25
_ROWS = 8192


def neurons_and_centres(
    network: Network, sample: np.ndarray, ranks: Ranks, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Train the map, and return its neurons and the centre of each one's cluster.

    The result is the same on every rank.
    """
    own = sample[: max(_ROWS // ranks.size, 1)]
    codes = network.encode(own[:, : len(network.inlet.mean)])
    gathered = ranks.gather(np.column_stack([codes, own[:, -1]]))
    latent, weights = np.ascontiguousarray(gathered[:, :-1]), gathered[:, -1].astype(np.float64)

    plan = Plan(SHAPE, seed=seed)
    codebook = train(ArraySource(Rows(latent, weights), "euclidean", 1), plan, 1)
    lattice, neurons = plan.lattice(SHAPE), codebook.reshape(-1, network.n_latent)
    clusters = basins(umatrix(codebook, lattice), lattice)
    of_rows, centres = clusters[Search(codebook).nearest(latent).neurons[:, 0]], neurons.copy()
    for cluster in np.unique(of_rows[weights > 0]):
        centres[clusters == cluster] = np.average(latent, 0, weights * (of_rows == cluster))
    return neurons, centres
