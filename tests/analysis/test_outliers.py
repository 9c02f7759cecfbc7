"""The neurons' contents, and the outlier scores that follow from them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from dnm_spark import SOM
from dnm_spark.analysis import outliers
from dnm_spark.analysis.contents import ContentSums, as_points, log_error
from dnm_spark.analysis.nearby import NEIGHBOURS, Nearby
from dnm_spark.analysis.outliers import OutlierModel, Scorer
from dnm_spark.som.rows import Rows
from dnm_spark.som.summary import Sampling, summarise


def contents_of(rows, bmus, codebook, unexplained=None, pieces=1):
    adder = ContentSums.fitting(summarise(rows, Sampling(0, 0, 1)), codebook, "euclidean")
    sums = np.zeros((codebook[..., 0].size, adder.columns), np.int64)
    for part in np.array_split(np.random.default_rng(pieces).permutation(len(bmus)), pieces):
        errors = None if unexplained is None else unexplained[part]
        adder.add(sums, codebook, rows.take(part), bmus[part], errors)
    return adder.contents(sums, codebook)


def fitted(X, shape=None, unexplained=None):
    som = SOM(shape).fit(X := X.astype("f4"))
    contents = contents_of(Rows(X), som.labels_, som.codebook_, unexplained)
    return som, OutlierModel.learn(contents, som.lattice_.shape)


def scores_of(X, som, model, unexplained=None):
    X = X.astype("f4")
    return Scorer(model, som.lattice_.shape).scores(X, som.predict(X), unexplained)


@pytest.mark.parametrize("seed", range(4))
def test_contents_equal_a_group_by_however_the_rows_are_cut(seed):
    rng = np.random.default_rng(seed)
    codebook, bmus = rng.normal(size=(6, 7, 3)), rng.integers(-1, 35, 400)
    X = np.where(rng.random((400, 3)) < 0.1, np.nan, rng.normal(3, 2, (400, 3))).astype("f4")
    bmus[np.isnan(X).all(axis=1)] = -1
    weights, unexplained = rng.integers(4, size=400) / 7, rng.random(400)
    found = contents_of(Rows(X, weights), bmus, codebook, unexplained)
    other = contents_of(Rows(X, weights), bmus, codebook, unexplained, pieces=5)
    assert all(np.array_equal(a, b) for a, b in zip(found, other, strict=True))

    kept = (bmus >= 0) & (weights > 0)
    filled = np.where(np.isnan(X), codebook.reshape(-1, 3)[bmus], X)
    assert found.neurons.tolist() == sorted(set(bmus[kept]))
    for neuron, hits, mass, mean, spread, logs in zip(*found[:-1], strict=True):
        own = kept & (bmus == neuron)
        rows, shares = filled[own], weights[own] / weights[own].sum()
        assert hits == own.sum()
        assert mass == pytest.approx(weights[own].sum() / weights[kept].mean())
        np.testing.assert_allclose(mean, shares @ rows, atol=1e-5)
        assert spread == pytest.approx(shares @ np.square(rows - mean).sum(axis=1), abs=1e-4)
        assert logs[0] == pytest.approx(shares @ log_error(unexplained[own], hits), abs=1e-5)
    left = np.square(filled - codebook.reshape(-1, 3)[bmus]).sum(axis=1)
    assert found.left == pytest.approx(np.average(left[kept], weights=weights[kept]))


def test_unknown_and_uncertain_values_get_the_benefit_of_the_doubt():
    codebook, first = np.array([[[3.0, 4.0, 0.0]]]), np.zeros(1, int)
    rows = Rows(np.array([[np.nan, 9.0, 9.0]]), None, np.array([[1.0, 10.0, 1.0]]))
    assert as_points(rows, first, codebook, "euclidean").tolist() == [[3, 4, 7]]
    along = as_points(Rows(np.array([[np.nan, 40.0, 0.0]])), first, codebook, "cosine")
    np.testing.assert_allclose(along, [[0.6, 0.8, 0]])


def test_with_a_neuron_for_each_row_the_distance_to_the_nearest_rows_is_exact(rng):
    X, new = rng.normal(size=(2, 300, 4)).astype("f4")
    nearby = Nearby(contents_of(Rows(X), np.arange(300), X.reshape(15, 20, 4)), (15, 20))
    order = np.argsort(distances := cdist(new, X), axis=1)[:, :NEIGHBOURS]
    squares = np.take_along_axis(distances, order, axis=1) ** 2
    np.testing.assert_allclose(nearby.distances(new), np.sqrt(squares.mean(axis=1)), rtol=1e-5)
    np.testing.assert_allclose(nearby.centres(new), X[order].mean(axis=1), atol=1e-5)


@pytest.mark.parametrize(("shape", "n_rows"), [((1, 1), 5), ((3, 37), 9), ((13, 10), 700)])
def test_rough_distances_are_to_the_smallest_square_with_enough_rows(shape, n_rows, rng):
    X, size = rng.normal(size=(n_rows, 3)).astype("f4"), shape[0] * shape[1]
    bmus = (size * rng.random(n_rows) ** 3).astype(int)
    nearby = Nearby(contents_of(Rows(X), bmus, rng.normal(size=(*shape, 3))), shape)
    points, places = rng.normal(size=(size, 3)), np.transpose(np.divmod(bmus, shape[1]))
    for neuron, found in enumerate(nearby.rough_distances(points, np.arange(size))):
        place = np.array(divmod(neuron, shape[1]))
        squares = [(places >> level == place >> level).all(axis=1) for level in range(8)]
        own = next((x for x in squares if x.sum() >= NEIGHBOURS), squares[-1])
        expected = np.sqrt(np.square(X[own] - points[neuron]).sum(axis=1).mean())
        assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("shape", [None, (8, 8)])
def test_one_is_ordinary_and_about_one_row_in_a_hundred_passes_three(shape, rng):
    X, new = rng.normal(size=(2, 4000, 5))
    scores = scores_of(new, *fitted(X, shape))
    assert 0.9 < np.median(scores) < 1.4
    assert 0.002 < np.mean(scores > 3) < (0.06 if shape else 0.03)


@pytest.mark.parametrize("all_searched", [outliers.ALL_SEARCHED, 1])
@pytest.mark.parametrize("n_odd", [1, 25])
def test_outliers_that_pulled_a_neuron_to_themselves_stand_out(
    all_searched, n_odd, rng, monkeypatch
):
    monkeypatch.setattr(outliers, "ALL_SEARCHED", all_searched)
    X = rng.normal(size=(6000, 3))
    X[:n_odd] = [30, 0, 0]
    som, model = fitted(X, (150, 150))
    assert som.quantization_error(X[:1]) < 1
    scores = scores_of(X, som, model)
    assert scores[:n_odd].min() > scores[n_odd:].max()
    expected = Scorer(model, (150, 150)).expected(X[:1].astype("f4"))
    assert np.abs(X[0] - expected[0]).argmax() == 0


def test_a_search_for_only_some_rows_gives_the_same_top_scores_in_any_batches(rng, monkeypatch):
    monkeypatch.setattr(outliers, "ALL_SEARCHED", 1)
    som, model = fitted(X := rng.standard_t(5, size=(10_000, 4)))
    some, every = scores_of(X, som, model), scores_of(X, som, replace(model, search_above=0.0))
    assert 0.01 < np.mean(some == every) < 0.05
    assert np.array_equal(np.sort(some)[-30:], np.sort(every)[-30:])
    assert pd.Series(some).corr(pd.Series(every), "spearman") > 0.8
    assert np.array_equal(scores_of(X[5:12], som, model), some[5:12])


def test_a_row_that_the_autoencoder_cannot_reconstruct_stands_out(rng):
    X, unexplained = rng.normal(size=(3000, 3)), rng.gamma(8, 0.01, 3000)
    X[0], unexplained[0] = 0, 2
    assert scores_of(X, *fitted(X, None, unexplained), unexplained).argmax() == 0


@pytest.mark.parametrize("n_other", [0, 1, 5, 400])
def test_repeated_rows_are_ordinary(n_other, rng):
    X = np.r_[np.ones((1000, 3)), rng.normal(size=(n_other, 3))]
    scores = scores_of(np.r_[X, [[9, 9, 9]]], *fitted(X))
    assert 0.5 < scores[0] < 1.2
    assert 3 < scores[-1] == scores.max() < np.inf


def test_a_stored_model_gives_away_no_row(rng):
    X = rng.normal(size=(600, 6)).astype(np.float32)
    X[0] += 30
    som = SOM((60, 60)).fit(X)
    adder = ContentSums.fitting(summarise(Rows(X), Sampling(0, 0, 1)), som.codebook_, "euclidean")
    adder.add(
        sums := np.zeros((3600, adder.columns), np.int64), som.codebook_, Rows(X), som.labels_
    )
    contents = adder.contents(sums, som.codebook_)
    assert (contents.hits == 1).sum() > 100

    model = OutlierModel.learn(contents, (60, 60))
    stored = np.vstack([x for x in model.as_arrays().values() if x.shape[1:] == (6,)])
    assert cdist(X, stored).min() > 0.01
    assert model.contents.hits.min() == 3
    assert model.contents.hits.sum() == 600
    assert model.contents.variance == pytest.approx(X.var(axis=0).sum(), rel=1e-5)
