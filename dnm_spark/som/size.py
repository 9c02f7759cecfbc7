"""How large a map is by default, and how large it can be."""

import math

import numpy as np
import psutil

from dnm_spark.errors import DnmError
from dnm_spark.som.lattice import Lattice

MIN_DEFAULT_NEURONS = 100
MAX_DEFAULT_NEURONS = 1_000_000
MAX_DEFAULT_VALUES = 32_000_000  # neurons x features
MAX_DEFAULT_ASPECT = 5

#: Peak bytes of training per codebook value: the codebook, its tree, the sums and their blur.
BYTES_PER_VALUE = 48


def default_neurons(n_rows: int, n_features: int) -> int:
    cap = min(MAX_DEFAULT_NEURONS, MAX_DEFAULT_VALUES // n_features)
    return max(min(n_rows, cap), MIN_DEFAULT_NEURONS)


def default_shape(n_rows: int, principal_axes: np.ndarray) -> tuple[int, int]:
    """Choose a map's shape: a neuron per row, within the caps, in the proportions of the data.

    A square sheet laid on a long, thin cloud shears until neighbours in the data no longer touch.
    """
    neurons = default_neurons(n_rows, principal_axes.shape[1])
    long, short = np.linalg.norm(principal_axes, axis=1)
    aspect = long / short if long < MAX_DEFAULT_ASPECT * short else MAX_DEFAULT_ASPECT
    rows = 2 * round(math.sqrt(neurons / aspect) / 2)  # even, so that it suits a hexagonal torus
    return rows, math.ceil(neurons / rows)


def check_memory(lattice: Lattice, n_features: int) -> None:
    needed = lattice.size * (n_features + 2) * BYTES_PER_VALUE
    present = psutil.virtual_memory().total
    if needed > present or lattice.size >= 2**31:
        raise DnmError(
            f"A {lattice} map of {n_features} features needs about {needed / 1e9:,.1f} GB of "
            f"memory and this machine has {present / 1e9:,.1f} GB; choose a smaller map."
        )
