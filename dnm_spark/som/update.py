"""The batch update: each neuron becomes the neighbourhood-weighted mean of the rows.

With S[j] the sum and N[j] the weight of the rows whose BMU is j, and h the neighbourhood,

    codebook[k] = sum_j h(j, k) S[j]  /  sum_j h(j, k) N[j].
"""

import math

import numpy as np

from dnm_spark.som import neighbourhood
from dnm_spark.som.compiled import in_parallel, kernel, read_only
from dnm_spark.som.schedule import Epoch
from dnm_spark.som.summary import Summary
from dnm_spark.som.sums import FixedPoint


def update(
    codebook: np.ndarray,
    sums: np.ndarray,
    epoch: Epoch,
    fixed: FixedPoint,
    summary: Summary,
    threads: int,
) -> np.ndarray:
    """The next codebook. A neuron that no row reaches keeps its place, within the data's range."""
    mass = sums[:, codebook.shape[2] :].sum(axis=0).astype(np.float64)
    codebook, new = read_only(codebook), np.empty(codebook.shape, codebook.dtype)

    def means(spread: np.ndarray, inertia: np.ndarray, floor: np.ndarray) -> bool:
        """Fill `new`; return whether every neuron had more weight than `floor`."""
        reached = []
        frame = fixed.origin, fixed.unit, summary.low, summary.high

        def fill(start: int, stop: int) -> None:
            part = slice(start, stop)
            reached.append(_means(spread[part], codebook[part], inertia, floor, *frame, new[part]))

        in_parallel(fill, len(new), threads, grain=50_000 // new[0].size)
        return all(reached)

    lattice, none = epoch.lattice, np.zeros_like(mass)
    if epoch.neighbourhood == "bubble":
        means(neighbourhood.bubble(sums, lattice, epoch.sigma, threads), none, none)
    elif epoch.inertia:
        typical = mass * min(2 * math.pi * epoch.sigma**2 / lattice.size, 1)
        spread = neighbourhood.gaussian(sums, lattice, epoch.sigma, 5, threads)
        means(spread, epoch.inertia * typical, none)
    else:
        # The Gaussian's tail is negligible beside nearer rows, but it is all that a neuron far
        # from every row has. Only then is it followed as far as float64 can.
        for cutoff, floor in ((7.5, 1e-9), (25, 1e-130)):
            spread = neighbourhood.gaussian(sums, lattice, epoch.sigma, cutoff, threads)
            if means(spread, none, floor * mass):
                break
    return new


@kernel
def _means(
    spread: np.ndarray,
    old: np.ndarray,
    inertia: np.ndarray,
    floor: np.ndarray,
    origin: np.ndarray,
    unit: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    new: np.ndarray,
) -> bool:
    rows, cols, n_features = old.shape
    stride = np.uint64(len(floor) > 1)  # a weight per feature, or one for all
    all_reached = True
    for r in range(rows):
        for c in range(cols):
            for j in range(n_features):
                k = np.uint64(j) * stride
                weight = spread[r, c, np.uint64(n_features) + k]
                held = inertia[k] * (old[r, c, j] - origin[j])
                mean = origin[j] + (spread[r, c, j] * unit[j] + held) / (weight + inertia[k])
                reached = weight > floor[k]
                all_reached &= reached
                new[r, c, j] = min(max(mean if reached else old[r, c, j], low[j]), high[j])
    return all_reached
