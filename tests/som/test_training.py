import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnm_spark import SOM
from dnm_spark.som.plan import Plan
from dnm_spark.som.rows import Rows
from dnm_spark.som.summary import Sampling, merge, summarise
from dnm_spark.som.sums import FixedPoint
from dnm_spark.som.training import ArraySource, train
from tests import reference


def test_one_epoch_by_hand():
    X, start = np.array([[0.0], [2], [8], [10]]), np.array([[[1.0], [9]]])
    h = np.exp(-0.5)
    expected = [(2 + h * 18) / (2 + 2 * h), (18 + h * 2) / (2 + 2 * h)]
    np.testing.assert_allclose(SOM(init=start, sigma=[1]).fit(X).codebook_.ravel(), expected)


@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.sampled_from([2, 6, 12]), st.integers(1, 15)),
    topology=st.sampled_from(["rect", "hex"]),
    toroidal=st.booleans(),
    metric=st.sampled_from(["euclidean", "manhattan", "cosine"]),
    neighbourhood=st.sampled_from(["gaussian", "bubble"]),
    sigma=st.sampled_from([0.7, 1, 3]),
    extras=st.sets(st.sampled_from(["weights", "missing", "errors"])),
)
def test_an_epoch_equals_the_textbook(seed, shape, sigma, extras, **options):
    rng = np.random.default_rng(seed)
    X, start = rng.normal(2, 3, (150, 4)), rng.normal(2, 3, (*shape, 4))
    weights = rng.uniform(0.1, 5, len(X)) if "weights" in extras else None
    chi_square = "errors" in extras and options["metric"] == "euclidean"
    errors = rng.uniform(0.1, 2, X.shape) if chi_square else None
    if "missing" in extras:
        X[:, 2:][rng.random((len(X), 2)) < 0.2] = np.nan
    som = SOM(init=start, sigma=[sigma], **options).fit(X, sample_weight=weights, errors=errors)
    expected = reference.batch_map(X, start, [sigma], weights, errors, **options)
    np.testing.assert_allclose(som.codebook_, expected, atol=1e-5)


def test_several_epochs_equal_the_textbook(rng):
    X, start = rng.normal(size=(500, 3)), rng.normal(size=(14, 20, 3))
    som = SOM(shape=(14, 20), init=start, sigma=[8, 4, 2, 1]).fit(X)
    np.testing.assert_allclose(
        som.codebook_, reference.batch_map(X, start, [8, 4, 2, 1]), atol=1e-5
    )


def test_neurons_far_from_every_row_follow_the_textbook_and_stay_in_order():
    X, start = np.array([[0.0], [1]]), np.linspace(0, 1, 30).reshape(1, 30, 1)
    som = SOM(init=start, sigma=[1]).fit(X)
    np.testing.assert_allclose(som.codebook_, reference.batch_map(X, start, [1]), atol=1e-9)
    underflowing = SOM((1, 3000)).fit(X).codebook_.ravel()
    assert (np.diff(underflowing) >= 0).all()


@given(
    seed=st.integers(0, 2**32),
    distinct=st.sampled_from([3, 300, 3000]),
    cuts=st.lists(st.integers(0, 3000), max_size=6),
    fraction=st.sampled_from([0, 0.1, 1]),
)
def test_summaries_and_sums_do_not_depend_on_how_rows_are_cut(seed, distinct, cuts, fraction):
    rng = np.random.default_rng(seed)
    rows = Rows(rng.normal(size=(distinct, 3)), rng.integers(1, 4, distinct) / 3)
    rows, bmus = rows.take(rng.integers(distinct, size=3000)), rng.integers(10, size=3000)
    pieces, sampling = np.split(rng.permutation(3000), sorted(cuts)), Sampling(1, fraction, 50)
    whole = summarise(rows, sampling)
    merged = merge([summarise(rows.take(piece), sampling) for piece in pieces], sampling)
    np.testing.assert_equal(vars(merged), vars(whole))

    fixed = FixedPoint.fitting(whole)
    at_once, in_pieces = fixed.empty(10), fixed.empty(10)
    fixed.add(at_once, rows, bmus)
    for piece in pieces:
        fixed.add(in_pieces, rows.take(piece), bmus[piece])
    np.testing.assert_array_equal(in_pieces, at_once)


@pytest.mark.parametrize(
    "options",
    [{}, {"topology": "hex", "toroidal": True}, {"neighbourhood": "bubble"}, {"init": "sample"}],
)
def test_threads_and_row_order_do_not_change_one_bit(rng, options):
    X = rng.normal(size=(40_000, 6)).astype(np.float32)
    one = SOM((90, 120), n_jobs=1, **options).fit(X).codebook_
    for threads in (2, 5):
        other = SOM((90, 120), n_jobs=threads, **options).fit(rng.permutation(X)).codebook_
        np.testing.assert_array_equal(other, one)


def test_the_seed_matters(rng):
    X = rng.normal(size=(20_000, 3))
    first, second = (SOM((12, 12), random_state=seed).fit(X).codebook_ for seed in (1, 2))
    assert not np.array_equal(first, second)


def test_epochs_too_large_for_the_sample_take_a_share_of_the_source(rng, monkeypatch):
    X = rng.normal(size=(60_000, 3)) * [3, 2, 1]
    usual = SOM((80, 80)).fit(X)
    monkeypatch.setattr("dnm_spark.som.plan.MAX_SAMPLE_VALUES", 9000)
    fractions = []

    class Watched(ArraySource):
        def sums(self, codebook, fixed, fraction, seed):
            fractions.append(fraction)
            return super().sums(codebook, fixed, fraction, seed)

    codebook = train(Watched(Rows(X), "euclidean", 2), Plan((80, 80)), 2)
    assert 0.15 < max(fractions[:-2]) < 0.3
    assert fractions[-2:] == [1, 1]
    error = SOM(init=codebook, sigma=[]).fit(X).quantization_error(X)
    assert error == pytest.approx(usual.quantization_error(X), rel=0.02)


@pytest.mark.parametrize("case", ["offset plane", "duplicate columns", "wide"])
def test_the_pca_start_lies_in_the_principal_plane(rng, case):
    n_rows, n_features = (20, 200) if case == "wide" else (500, 5)
    basis = np.linalg.qr(rng.normal(size=(n_features, 3)))[0].T
    X = rng.normal(size=(n_rows, 3)) * [5, 2, 0.3] @ basis + 1000
    if case == "duplicate columns":
        X = np.hstack([X, X])
    start = SOM((6, 9), sigma=[]).fit(X).codebook_ - X.mean(axis=0)
    plane = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2][:2]
    np.testing.assert_allclose(start @ plane.T @ plane, start, atol=1e-8)
    along, across = np.moveaxis(start @ plane.T, 2, 0)
    assert np.ptp(along[0]) > np.ptp(across[:, 0]) > 1  # the long side takes the first component


def test_sample_and_random_starts_come_from_the_data(rng):
    X = rng.uniform(10, 11, (200, 3))
    sampled = SOM((5, 8), init="sample", sigma=[]).fit(X).codebook_.reshape(-1, 3)
    assert len({tuple(row) for row in sampled} & {tuple(row) for row in X}) == 40
    random = SOM((5, 8), init="random", sigma=[]).fit(X).codebook_
    assert 10 <= random.min() < 10.1 < 10.9 < random.max() <= 11
