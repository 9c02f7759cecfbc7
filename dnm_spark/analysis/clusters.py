"""A map's clusters, found in a sample of its rows so that they hold at any resolution."""

import numpy as np
from scipy import sparse

from dnm_spark.analysis.contents import completed
from dnm_spark.analysis.peaks import density_peaks
from dnm_spark.analysis.purity import commonest
from dnm_spark.analysis.watershed import nearest_seeds
from dnm_spark.som.lattice import Lattice
from dnm_spark.som.plan import MAX_SAMPLE_VALUES
from dnm_spark.som.rows import Rows
from dnm_spark.som.summary import Sampling

SAMPLE_ROWS, SAMPLE_VALUES = 16_384, 4 << 20


def sampling(seed: int, n_features: int) -> Sampling:
    fewest = min(2048, max(MAX_SAMPLE_VALUES // n_features, 256))
    return Sampling(seed, 0, max(min(SAMPLE_ROWS, SAMPLE_VALUES // n_features), fewest))


def find_clusters(
    sample: Rows,
    bmus: np.ndarray,
    codebook: np.ndarray,
    umatrix: np.ndarray,
    lattice: Lattice,
    count: int | None = None,
) -> np.ndarray:
    """Each neuron's cluster, the largest first.

    A neuron goes with most of its sampled rows or, having none, with the nearest that has some.
    """
    weights = sample.weights_or_ones()
    of_rows = density_peaks(completed(sample.values, bmus, codebook), weights, count)
    votes = sparse.csr_array((weights, (bmus, of_rows)), (lattice.size, of_rows.max() + 1))
    clusters = commonest(votes)[nearest_seeds(np.unique(bmus), umatrix, lattice)]
    by_size = np.argsort(-np.bincount(clusters[bmus], weights), kind="stable")
    return np.argsort(by_size).astype(np.int32)[clusters]
