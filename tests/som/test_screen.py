"""The screens answer as an exhaustive search does, or give up."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit

from dnm_spark.som import screen, sums
from dnm_spark.som.compiled import read_only
from dnm_spark.som.products import as_panel, products, rounded_from
from dnm_spark.som.search import Search
from tests import reference
from tests.som.test_search import assert_exhaustive, sheet


def screened(X, neurons, n_directions, count):
    """The rows that the screen answered, and its answers."""
    best, distances = np.full((len(X), count), -1, np.int32), np.full((len(X), count), np.nan)
    built = screen.new_screen(read_only(neurons), n_directions, 2)
    left = screen.search(built, read_only(X), np.arange(len(X)), best, distances)
    answered = np.setdiff1d(np.arange(len(X)), left)
    return answered, best[answered], np.sqrt(distances[answered])


@given(st.integers(0, 2**32), st.sampled_from([1, 7, 16, 100, 513, 3000]), st.sampled_from([0, 3]))
def test_products_are_within_their_stated_error(seed, n_features, skew):
    rng = np.random.default_rng(seed)
    a, b = (
        rng.choice([-1, 1], (n, n_features)) * rng.lognormal(0, skew, (n, n_features))
        for n in (9, 20)
    )
    b[0] = a[0]  # the largest product that there can be
    rows, points, found = rounded_from(a), rounded_from(b), np.empty((16, 32), np.float32)
    products(rows, 9, as_panel(points, 20, n_features), found)
    lengths = np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1))
    allowed = np.add.outer(rows.errors[:9], points.errors[:20])
    assert (np.abs(found[:9, :20] - a @ b.T) <= allowed * lengths).all()
    assert allowed.max() < 2e-3


@settings(max_examples=200)
@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(9, 20), st.integers(10, 20)),
    way=st.sampled_from([(3, 0), (40, 0), (40, 15), (130, 31), (600, 0), (600, 63)]),
    roughness=st.sampled_from([0, 1e-4, 0.02, 3]),
    spread=st.sampled_from([1e-7, 0.01, 1, 1e4, 1e18]),
    frame=st.sampled_from([(1, 0), (1, 60_000), (1e-12, 0), (1e15, 0)]),
    dtype=st.sampled_from([np.float32, np.float64]),
    count=st.sampled_from([1, 2, 21]),
)
def test_every_answer_is_exact(seed, shape, way, roughness, spread, frame, dtype, count):
    rng, (n_features, n_directions) = np.random.default_rng(seed), way
    neurons = sheet(rng, *shape, n_features, roughness).reshape(-1, n_features)
    X = rng.choice(neurons, 20) + rng.normal(0, spread, (20, n_features))
    X, neurons = ((part * frame[0] + frame[1]).astype(dtype) for part in (X, neurons))
    answered, best, distances = screened(X, neurons, n_directions, count)
    expected = reference.distances(X, neurons[None])[answered]
    ranked = np.sort(expected, axis=1)[:, :count]
    np.testing.assert_allclose(distances, ranked, rtol=1e-13)
    np.testing.assert_allclose(np.take_along_axis(expected, best, axis=1), ranked, rtol=1e-13)
    assert all(len(set(row)) == count for row in best.tolist())


@pytest.mark.parametrize("n_directions", [0, 31])
def test_it_gives_up_only_on_missing_values_and_crowds(rng, n_directions):
    neurons = sheet(rng, 20, 20, 200, 0.001).reshape(400, 200)
    neurons[300:] = neurons[300]
    X = neurons[::4] + rng.normal(0, 0.02, (100, 200))
    X[5, 7] = np.nan
    answered, best, _ = screened(X, neurons, n_directions, 1)
    assert answered.tolist() == [row for row in range(75) if row != 5]
    np.testing.assert_array_equal(best[:, 0], 4 * answered)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("roughness", [0.01, 3])
def test_a_search_of_wide_rows_falls_back_from_one_way_to_the_next(rng, metric, roughness):
    codebook = sheet(rng, 16, 15, 100, roughness)
    codebook[10:] = codebook[10, 0]
    X = rng.choice(codebook.reshape(-1, 100), 600) + rng.normal(0, 0.3, (600, 100))
    X[::7, 3] = np.nan
    assert screen.worth_trying(codebook, len(X), 2) == [31, 0]
    assert_exhaustive(X, codebook, metric, threads=2)


def test_the_lowest_of_equally_near_wide_points_wins(rng):
    points, X = (rng.integers(2, size=(n, 100)).astype(np.float32) for n in (300, 600))
    ranked = np.argsort(reference.distances(X, points[None]), axis=1, kind="stable")
    for count in 1, 30:
        np.testing.assert_array_equal(
            Search(points).nearest(X, count=count).neurons, ranked[:, :count]
        )


@given(st.floats(-(2.0**62), 2.0**62) | st.integers(-(2**40), 2**40).map(lambda n: n + 0.5))
def test_nearest_whole_is_rint(x):
    assert _nearest_whole(x) == int(np.rint(x))


@njit
def _nearest_whole(x):
    return sums.nearest_whole(x)
