"""Clusters as the basins of the smoothed U-matrix, which popsom draws as starbursts."""

import math

import numpy as np

from dnm_spark.som.lattice import Lattice
from dnm_spark.som.neighbourhood import gaussian


def smoothed(umatrix: np.ndarray, lattice: Lattice) -> np.ndarray:
    """Blur the U-matrix with a Gaussian, and return it flat, (neurons,).

    The width is popsom's on up to 500 neurons, and grows with the sides of a larger map.
    """
    sigma = math.sqrt(2 * max(lattice.size / 500, 1))
    spread = gaussian(np.stack([umatrix, np.ones_like(umatrix)], -1), lattice, sigma, 8, threads=1)
    return (spread[..., 0] / spread[..., 1]).ravel()


def centroids(umatrix: np.ndarray, lattice: Lattice) -> np.ndarray:
    """For each neuron, find the local minimum of the smoothed U-matrix that lies downhill."""
    height, downhill = smoothed(umatrix, lattice), np.arange(lattice.size)
    for neighbour in lattice.neighbours().T:
        # Equal heights drain to the lowest neuron, so that a flat region is one basin.
        there, here = height[neighbour], height[downhill]
        lower = (there < here) | ((there == here) & (neighbour < downhill))
        downhill = np.where((neighbour >= 0) & lower, neighbour, downhill)
    return walk_ends(downhill)


def walk_ends(steps: np.ndarray) -> np.ndarray:
    """Follow `steps`, which gives each place's successor, and return where each path ends."""
    while not np.array_equal(further := steps[steps], steps):
        steps = further
    return steps


def basins(umatrix: np.ndarray, lattice: Lattice) -> np.ndarray:
    """Each neuron's cluster, (size,), numbered from 0 in the order of the centroids."""
    ends = centroids(umatrix, lattice)
    return (np.cumsum(ends == np.arange(lattice.size), dtype=np.int32) - 1)[ends]
