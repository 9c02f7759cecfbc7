import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dnm_spark import SOM
from dnm_spark.som.search import Search
from tests import reference

METRICS = ["euclidean", "manhattan", "cosine"]


def sheet(rng, rows, cols, n_features, roughness):
    y, x = np.meshgrid(np.linspace(0, 1, rows), np.linspace(0, 1, cols), indexing="ij")
    a, b, phase = rng.normal(0, 3, (3, n_features))
    smooth = np.sin(y[..., None] * a + x[..., None] * b + phase)
    return smooth + roughness * rng.normal(size=smooth.shape)


def assert_exhaustive(X, codebook, metric="euclidean", errors=None, threads=1):
    expected = reference.distances(X, codebook, metric, errors)
    ranked = np.sort(expected, axis=1)
    search = Search(codebook, metric, threads)
    for count in (1, 2)[: expected.shape[1]]:
        found = search.nearest(X, errors, count)
        tolerance = {"rtol": 1e-13, "atol": 1e-14 if metric == "cosine" else 0}
        np.testing.assert_allclose(found.distances, ranked[:, :count], **tolerance)
        chosen = np.take_along_axis(expected, found.neurons, axis=1)
        np.testing.assert_allclose(chosen, ranked[:, :count], **tolerance)
        assert count == 1 or (found.neurons[:, 0] != found.neurons[:, 1]).all()


@settings(max_examples=300)
@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    n_features=st.sampled_from([1, 2, 3, 5, 12, 33]),
    roughness=st.sampled_from([0, 1e-6, 0.02, 3]),
    spread=st.sampled_from([1e-7, 0.01, 1, 1e4]),
    frame=st.sampled_from([(1, 0), (1, 60_000), (1e-12, 0), (1e15, 0)]),
    dtype=st.sampled_from([np.float32, np.float64]),
    kind=st.sampled_from([*METRICS, "chi-square"]),
    missing=st.sampled_from([0, 0.3]),
)
def test_matches_an_exhaustive_float64_search(
    seed, shape, n_features, roughness, spread, frame, dtype, kind, missing
):
    rng = np.random.default_rng(seed)
    codebook = sheet(rng, *shape, n_features, roughness)
    X = rng.choice(codebook.reshape(-1, n_features), 40) + rng.normal(0, spread, (40, n_features))
    X[:, 1:][rng.random((40, n_features - 1)) < missing] = np.nan
    X, codebook = ((part * frame[0] + frame[1]).astype(dtype) for part in (X, codebook))
    errors = rng.lognormal(0, 3, X.shape).astype(dtype) if kind == "chi-square" else None
    assert_exhaustive(X, codebook, kind if errors is None else "euclidean", errors)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@given(seed=st.integers(0, 2**32), shape=st.tuples(st.integers(2, 40), st.integers(1, 40)))
def test_the_lowest_neuron_wins_a_tie(metric, seed, shape):
    rng = np.random.default_rng(seed)
    codebook = rng.integers(0, 3, (*shape, 2)).astype(np.float32)
    X = rng.integers(0, 5, (50, 2)).astype(np.float32) / 2
    found = Search(codebook, metric).nearest(X, count=2)
    ranked = np.argsort(reference.distances(X, codebook, metric), axis=1, kind="stable")
    np.testing.assert_array_equal(found.neurons, ranked[:, :2])


@given(st.integers(0, 2**32), st.integers(1, 700), st.integers(1, 40), st.sampled_from([2, 5, 99]))
def test_many_nearest_of_scattered_points_with_ties(seed, n_points, count, levels):
    rng, count = np.random.default_rng(seed), min(count, n_points)
    points, X = (rng.integers(levels, size=(n, 3)).astype(np.float32) for n in (n_points, 30))
    ranked = np.argsort(reference.distances(X, points[None]), axis=1, kind="stable")
    np.testing.assert_array_equal(Search(points).nearest(X, count=count).neurons, ranked[:, :count])


@given(seed=st.integers(0, 2**32), spread=st.sampled_from([1e-6, 1e-3, 0.1, 3]))
def test_cosine_on_a_fine_sheet_with_missing_values(seed, spread):
    rng = np.random.default_rng(seed)
    codebook = (sheet(rng, 70, 70, 6, 0) * rng.lognormal(0, 2, 6)).astype(np.float32)
    X = rng.choice(codebook.reshape(-1, 6), 60) * rng.normal(1, spread, (60, 6))
    X[:, 2:][rng.random((60, 4)) < 0.4] = np.nan
    assert_exhaustive(X.astype(np.float32), codebook, "cosine")


def test_repeated_rows_share_an_answer_only_if_their_errors_are_equal_too(rng):
    X, codebook = rng.normal(size=(4, 3))[rng.integers(4, size=900)], sheet(rng, 9, 9, 3, 0.01)
    assert_exhaustive(X, codebook)
    assert_exhaustive(X, codebook, errors=rng.choice([0.1, 1], X.shape))


def test_four_points_by_hand():
    codebook = np.array([[[0, 0], [3, 0]], [[0, 4], [3, 4]]], np.float32)
    X = np.array([[3, 4], [1.5, 0], [np.nan, 3], [np.nan, np.nan]], np.float32)
    found = Search(codebook).nearest(X, count=2)
    np.testing.assert_array_equal(found.neurons, [[3, 2], [0, 1], [2, 3], [-1, -1]])
    np.testing.assert_array_equal(found.distances, [[0, 3], [1.5, 1.5], [1, 1], [np.nan] * 2])


def test_float32_data_plus_60000(rng):
    X = (rng.normal(size=(3000, 6)) + 60_000).astype(np.float32)
    som = SOM((50, 50)).fit(X)
    np.testing.assert_array_equal(som.labels_, reference.distances(X, som.codebook_).argmin(axis=1))


def test_float64_detail_that_float32_cannot_hold(rng):
    codebook = sheet(rng, 30, 30, 3, 0.01) * 1e-3 + 1e9
    assert_exhaustive(rng.normal(size=(200, 3)) * 1e-3 + 1e9, codebook)


@pytest.mark.parametrize("metric", METRICS)
def test_many_rows_on_two_threads(rng, metric):
    assert_exhaustive(rng.normal(size=(5000, 4)), sheet(rng, 33, 21, 4, 0.01), metric, threads=2)


@pytest.mark.parametrize("handicap", [0, np.inf])
def test_either_tree_of_a_large_map_gives_the_same_answers(rng, monkeypatch, handicap):
    monkeypatch.setattr("dnm_spark.som.search._HANDICAP", handicap)
    codebook, X = sheet(rng, 400, 400, 4, 0.001), rng.normal(size=(60_000, 4))
    X[::7, 0] = np.nan
    search = Search(codebook, threads=2)
    found = search.nearest(X, count=2)
    assert search._tiles.is_sheet == (handicap == 0)
    expected = reference.distances(X[:100], codebook, "euclidean", None)
    np.testing.assert_array_equal(found.neurons[:100], np.argsort(expected, axis=1)[:, :2])


def test_outliers_that_overflow_float32(rng):
    codebook = sheet(rng, 20, 20, 3, 0.01)
    assert_exhaustive(rng.normal(size=(20, 3)) * 1e60, codebook)
    codebook[7, 7] = 1e40
    assert_exhaustive(rng.normal(size=(20, 3)), codebook)


def test_cosine_with_zero_vectors():
    codebook = np.array([[[0.0, 0], [1, 0], [-1, -1]]])
    found = Search(codebook, "cosine").nearest(np.array([[1.0, 3], [0, 0], [-1, 4]]))
    np.testing.assert_array_equal(found.neurons[:, 0], [1, -1, 0])
    np.testing.assert_allclose(found.distances[:, 0], [1 - 0.1**0.5, np.nan, 1])
