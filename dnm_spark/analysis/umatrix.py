"""The U-matrix: high where neighbouring neurons differ, so ridges separate clusters."""

import numpy as np

from dnm_spark.som.compiled import kernel, read_only
from dnm_spark.som.lattice import Lattice


def umatrix(codebook: np.ndarray, lattice: Lattice) -> np.ndarray:
    """Each neuron's mean Euclidean distance to the neurons that it touches, (rows, cols)."""
    neurons = read_only(codebook).reshape(lattice.size, -1)
    return _mean_distances(neurons, read_only(lattice.neighbours().T)).reshape(lattice.shape)


@kernel
def _mean_distances(neurons: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    means = np.empty(len(neurons))
    for i in range(len(neurons)):
        total, count = 0.0, 0
        for other in neighbours[:, i]:
            if other >= 0:
                square = 0.0
                for j in range(neurons.shape[1]):
                    square += (np.float64(neurons[i, j]) - neurons[other, j]) ** 2
                total, count = total + np.sqrt(square), count + 1
        means[i] = total / max(count, 1)
    return means
