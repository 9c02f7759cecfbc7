import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnm_spark import SOM
from dnm_spark.errors import DnmError
from dnm_spark.som.lattice import Lattice
from dnm_spark.som.online import disc_radii, follow


def plain(start, lattice, X, drawn, rates, radii, add=lambda squares: squares.cumsum(1)[:, -1]):
    codebook = start.astype(np.float64)
    for row, rate, radius in zip(X[drawn], rates, radii, strict=True):
        gap = np.nan_to_num(codebook - row)
        near = lattice.distance(add(gap**2).argmin(), np.arange(lattice.size)) < radius - 1e-9
        codebook[near] -= rate * gap[near]
    return codebook


def test_it_follows_popsom_bit_for_bit(real_tables):
    trace = np.load(real_tables / "popsom_reference" / "training_trace.npz")
    lattice, now = Lattice(20, 25), np.arange(1, 2001)
    rates = np.float32(0.6) * (1 - now / 2000).astype(np.float32)  # the trace's rate decays
    run = trace["initial_codebook"], lattice, trace["data"], trace["row_sequence"], rates
    radii = disc_radii(lattice, now, 2000)
    # Near-ties decide the whole map, and so does the order in which a distance is added up.
    as_numpy_adds = plain(*run, radii, add=lambda squares: squares.sum(1))
    np.testing.assert_array_equal(as_numpy_adds, trace["final_codebook"])
    np.testing.assert_array_equal(follow(*run, radii), plain(*run, radii))


@given(st.integers(0, 999), st.sampled_from(["rect", "hex"]), st.booleans(), st.booleans())
def test_it_equals_a_plain_loop(seed, topology, toroidal, gaps):
    rng = np.random.default_rng(seed)
    lattice = Lattice(2 * rng.integers(1, 4), rng.integers(1, 9), topology, toroidal)
    X, start = rng.normal(size=(20, 3)), rng.normal(size=(lattice.size, 3))
    X[rng.random(X.shape) < 0.3 * gaps] = np.nan
    drawn, radii = rng.integers(20, size=60), disc_radii(lattice, np.arange(1, 61), 60)
    run = start, lattice, X, drawn, np.full(60, 0.25), radii
    np.testing.assert_array_equal(follow(*run), plain(*run))


def test_the_map_is_ordered_and_as_wide_as_the_rows(rng):
    X = rng.random((2000, 2), np.float32)
    som = SOM((20, 25), algorithm="online", steps=30_000).fit(X)
    assert som.topographic_error(X) < 0.1
    np.testing.assert_allclose(som.codebook_.std(axis=(0, 1)), X.std(axis=0), rtol=0.1)


def test_rows_without_weight_are_never_drawn(rng):
    X = np.concatenate([rng.random((50, 2)), rng.random((50, 2)) + 100])
    som = SOM((5, 5), algorithm="online", steps=2000).fit(X, sample_weight=np.repeat([0, 1], 50))
    assert som.codebook_.min() >= 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "cosine"}, "Euclidean"),
        ({"sigma": [1]}, "own schedule"),
        ({"steps": 0}, "steps must"),
        ({"learning_rate": 2}, "learning_rate must"),
        ({"algorithm": "Online"}, "batch or online"),
    ],
)
def test_what_it_cannot_do_is_refused(options, message):
    with pytest.raises(DnmError, match=message):
        SOM((3, 3), **{"algorithm": "online"} | options).fit(np.eye(4))
