import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

from dnm_spark import SOM, MapEnsemble, MapFeatures
from dnm_spark.analysis.lookup import ENOUGH_ROWS, ClassLookup, ValueLookup


@given(st.integers(0, 999), st.integers(1, 80))
def test_probabilities_equal_a_plain_loop(seed, n_neurons):
    rng = np.random.default_rng(seed)
    X, bmus, classes = rng.normal(size=(90, 3)), rng.integers(n_neurons, size=90), np.arange(90) % 4
    members, row = [bmus == neuron for neuron in np.unique(bmus)], rng.normal(size=3)
    members.sort(key=lambda rows: np.linalg.norm(X[rows].mean(axis=0) - row))
    gaps = [np.linalg.norm(X[rows].mean(axis=0) - row) for rows in members[: ENOUGH_ROWS + 1]]
    votes, left = np.zeros(4), ENOUGH_ROWS
    for rows, gap in zip(members, gaps, strict=False):
        heard = min(rows.sum(), left)
        shares = np.bincount(classes[rows], minlength=4) / rows.sum()
        votes, left = votes + heard * (1.001 - gap / gaps[-1]) ** 2 * shares, left - heard
    found = ClassLookup(X, bmus, classes).probabilities(row[None]).toarray()[0]
    np.testing.assert_allclose(found, votes / votes.sum(), atol=1e-6)


def test_values_ignore_a_wild_minority_but_the_uncertainty_shows_it(rng):
    X = rng.random((2000, 2))
    values = X[:, 0] + np.where((X[:, 1] > 0.5) & (np.arange(2000) % 10 == 0), 50, 0)
    new = rng.uniform(0.1, 0.9, (500, 2))
    found, doubt = ValueLookup(X, np.arange(2000), values).predict(new)
    assert np.abs(found - new[:, 0]).max() < 0.05
    assert doubt[new[:, 1] < 0.4].max() < 0.05 < 5 < np.median(doubt[new[:, 1] > 0.6])


def test_a_row_never_votes_for_itself_or_its_copies(rng):
    X, y = rng.normal(size=(400, 3)).repeat(5, axis=0), rng.integers(2, size=400).repeat(5)
    features = MapFeatures(SOM((60, 60)))
    held_out, seen = features.fit_transform(X, y), features.transform(X)
    np.testing.assert_array_equal(held_out[:, :3], X)
    assert np.mean((held_out[:, -1] > 0.5) == y) < 0.6 < 0.9 < np.mean((seen[:, -1] > 0.5) == y)


def test_the_map_lets_a_linear_model_learn_a_chequerboard(rng):
    X = rng.uniform(0, 4, (4000, 2))
    y = np.array(["black", "white"])[X.astype(int).sum(axis=1) % 2]
    model = MapEnsemble(LogisticRegression()).fit(X[:3000], y[:3000])
    assert (
        model.alone_.score(X[3000:], np.array(y[3000:]))
        < 0.6
        < 0.9
        < model.score(X[3000:], y[3000:])
    )


@parametrize_with_checks(
    [MapFeatures(SOM((5, 5))), MapEnsemble(LogisticRegression(), SOM((5, 5)))],
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
