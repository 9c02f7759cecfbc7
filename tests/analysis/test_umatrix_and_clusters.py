import numpy as np
import pytest

from dnm_spark import SOM
from dnm_spark.analysis.starbursts import basins, centroids, smoothed
from dnm_spark.analysis.umatrix import umatrix
from dnm_spark.som.lattice import Lattice


@pytest.mark.parametrize(("topology", "neighbours"), [("rect", 8), ("hex", 6)])
def test_an_odd_neuron_shows_across_the_seam_of_a_torus(topology, neighbours):
    codebook = np.zeros((6, 9, 1))
    codebook[2, 0] = neighbours
    torus = umatrix(codebook, Lattice(6, 9, topology, toroidal=True))
    assert (torus[2, 0], torus[2, -1], torus[2, 4]) == (neighbours, 1, 0)
    assert umatrix(codebook, Lattice(6, 9, topology))[2, -1] == 0


def test_umatrix_and_basins_equal_popsom(popsom):
    lattice = Lattice(20, 25)
    heights = umatrix(popsom["codebook"].reshape(20, 25, -1), lattice)
    np.testing.assert_allclose(heights.ravel(), popsom["umatrix"], rtol=1e-12)
    np.testing.assert_allclose(smoothed(heights, lattice), popsom["r_umatrix_smooth"], rtol=1e-6)
    np.testing.assert_array_equal(centroids(heights, lattice), popsom["r_centroid"])
    expected = np.unique(popsom["r_centroid"], return_inverse=True)[1]
    np.testing.assert_array_equal(basins(heights, lattice), expected)


@pytest.mark.parametrize("shape", [(20, 25), (100, 100)])
def test_separate_blobs_get_separate_clusters(rng, shape):
    blob = np.repeat(np.arange(4), 500)
    X = 20 * np.eye(4)[blob] + rng.normal(size=(2000, 4))
    som = SOM(shape).fit(X)
    clusters = basins(som.umatrix(), som.lattice_)[som.labels_]
    assert len(set(zip(blob, clusters, strict=True))) == len(set(clusters)) <= 12


def test_a_flat_map_is_one_cluster():
    assert not basins(np.zeros((9, 9)), Lattice(9, 9)).any()
