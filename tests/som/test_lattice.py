import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from dnm_spark.errors import DnmError
from dnm_spark.som import neighbourhood
from dnm_spark.som.lattice import Lattice
from tests import reference


@st.composite
def lattices(draw, largest=12):
    rows, cols = draw(st.integers(1, largest)), draw(st.integers(1, largest))
    topology, toroidal = draw(st.sampled_from(["rect", "hex"])), draw(st.booleans())
    assume(not (topology == "hex" and toroidal and rows % 2))
    return Lattice(rows, cols, topology, toroidal)


def all_distances(lattice):
    return reference.lattice_distances(*lattice.shape, lattice.topology, lattice.toroidal)


@pytest.mark.parametrize("neuron", [2 * 7 + 3, 3 * 7 + 3])
def test_an_inner_hexagon_has_six_neighbours_at_distance_one(neuron):
    lattice = Lattice(6, 7, "hex")
    around = lattice.neighbours()[neuron]
    assert len(set(around) - {-1}) == 6
    np.testing.assert_allclose(lattice.distance(around, np.array(neuron)), 1, rtol=1e-15)


def test_a_hexagonal_torus_with_odd_rows_is_refused():
    with pytest.raises(DnmError, match="even number of rows, not 5"):
        Lattice(5, 4, "hex", toroidal=True)


@given(lattices())
def test_neighbours_are_the_neurons_that_touch(lattice):
    apart, neurons = all_distances(lattice), np.arange(lattice.size)
    np.testing.assert_allclose(lattice.distance(neurons[:, None], neurons), apart, atol=1e-12)
    for around, row in zip(lattice.neighbours(), apart, strict=True):
        assert sorted(around[around >= 0]) == list(np.flatnonzero((row > 0) & (row < 1.5)))


@given(lattices(36), st.sampled_from([0.3, 1, 2.4, 2.6, 5, 40]), st.integers(0, 99))
def test_spreading_equals_the_neurons_by_neurons_product(lattice, sigma, seed):
    sums = np.random.default_rng(seed).integers(1, 1000, (lattice.size, 3))
    for kind, spread in [
        ("gaussian", neighbourhood.gaussian(sums, lattice, sigma, 7.5, threads=2)),
        ("bubble", neighbourhood.bubble(sums, lattice, sigma, threads=2)),
    ]:
        expected = reference.neighbourhood(all_distances(lattice), sigma, kind) @ sums
        np.testing.assert_allclose(spread.reshape(sums.shape), expected, rtol=1e-6)


@pytest.mark.parametrize("topology", ["rect", "hex"])
@pytest.mark.parametrize("shape", [(110, 4), (4, 110)])
def test_a_wide_gaussian_wraps_round_a_long_torus(rng, topology, shape):
    lattice = Lattice(*shape, topology, toroidal=True)
    sums = rng.integers(1, 1000, (lattice.size, 2))
    expected = reference.neighbourhood(all_distances(lattice), 5, "gaussian") @ sums
    spread = neighbourhood.gaussian(sums, lattice, 5, 7.5, threads=1)
    np.testing.assert_allclose(spread.reshape(sums.shape), expected, rtol=1e-6)
