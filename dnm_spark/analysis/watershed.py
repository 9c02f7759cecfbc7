"""Dividing a map among some of its neurons, with borders along the U-matrix's ridges."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dnm_spark.som.lattice import Lattice, z_order


def nearest_seeds(seeds: np.ndarray, umatrix: np.ndarray, lattice: Lattice) -> np.ndarray:
    """Assign each neuron to the nearest of `seeds`, by paths that avoid the U-matrix's ridges."""
    cost = (umatrix.ravel() / (umatrix.max() or 1)) ** 2 + 1e-12
    graph = touching(lattice, np.ones(lattice.size, bool))
    graph.data = cost[graph.indices] + cost.repeat(np.diff(graph.indptr))
    return csgraph.dijkstra(graph, indices=seeds, min_only=True, return_predecessors=True)[2]


def equal_cells(hits: np.ndarray, count: int, umatrix: np.ndarray, lattice: Lattice) -> np.ndarray:
    """Divide the map into at most `count` cells with about equally many hits.

    Returns each neuron's cell, numbered from 0.
    """
    # Seeds are spaced evenly along a Z-order curve, which also spaces them evenly on the map.
    order = z_order(np.arange(lattice.size), lattice.shape)
    totals = np.cumsum(hits[order])
    seeds = np.unique(order[totals.searchsorted((np.arange(count) + 0.5) / count * totals[-1])])
    return seeds.searchsorted(nearest_seeds(seeds, umatrix, lattice))


def touching(lattice: Lattice, among: np.ndarray) -> sparse.csr_array:
    """Build the adjacency matrix of the neurons that touch, within the mask `among`."""
    neighbours = np.ascontiguousarray(lattice.neighbours())
    real = (neighbours >= 0) & among[:, None] & among[neighbours]
    starts = np.append(0, np.cumsum(real.sum(axis=1))).astype(np.int32)
    return sparse.csr_array((np.ones(starts[-1]), neighbours[real], starts), (lattice.size,) * 2)
