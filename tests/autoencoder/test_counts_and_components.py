import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from dnm_spark.autoencoder import components
from dnm_spark.autoencoder.components import Scatter, principal_components
from dnm_spark.autoencoder.counts import INVERSE_DISPERSION, deviances
from dnm_spark.autoencoder.stopping import Stopping
from dnm_spark.settings import Settings
from dnm_spark.som.rows import Rows
from dnm_spark.tables.counts import CountScale
from dnm_spark.tables.variability import GeneSums, most_variable


@given(count=st.integers(0, 5000), mean=st.floats(1e-3, 1e4))
def test_the_deviance_is_that_of_a_negative_binomial(count, mean):
    def likelihood(m):
        return stats.nbinom.logpmf(count, INVERSE_DISPERSION, 1 / (1 + m / INVERSE_DISPERSION))

    expected = likelihood(count) - likelihood(mean)
    assert deviances(float(count), np.log(mean)) == pytest.approx(expected, rel=1e-6, abs=1e-6)


def test_counts_are_recovered_from_prepared_rows(rng):
    counts, scale = rng.poisson(2, (50, 8)), CountScale(rng.random(8), 1 + rng.random(8))
    totals = 10 * counts.sum(axis=1, keepdims=True)
    prepared = (np.log1p(counts / totals * 1e4) - scale.centre) / scale.spread
    np.testing.assert_allclose(scale.counts(prepared.astype("f4"), totals), counts, atol=1e-3)


@pytest.mark.parametrize("most_exact", [0, 100])
def test_components_are_those_of_an_svd(rng, monkeypatch, most_exact):
    monkeypatch.setattr(components, "MOST_EXACT", most_exact)
    X = (rng.normal(size=(400, 3)) * [9, 5, 3] @ rng.normal(size=(3, 60)) + 4).astype("f4")
    X += rng.normal(size=X.shape)
    weights = rng.integers(1, 4, 400)
    mean = np.average(X, 0, weights).astype("f4")

    def one_pass(directions):
        parts = Rows(X.copy(), weights.astype(float)).batches(150)
        return Scatter.merge([Scatter.of([part], mean, directions) for part in parts])

    trained = principal_components(one_pass, mean, 400, 3, 0)
    _, sizes, axes = np.linalg.svd((X - mean).repeat(weights, axis=0), False)
    np.testing.assert_allclose(
        abs(trained.network.encode(X)), abs((X - mean) @ axes[:3].T), atol=0.02
    )
    assert trained.unexplained == pytest.approx(np.sum(sizes[3:] ** 2) / np.sum(sizes**2), abs=1e-4)
    assert np.std(trained.network.decode(trained.network.encode(X)) - X) < 1


def test_variable_genes_are_those_above_the_trend_within_batches(rng):
    batch = rng.integers(2, size=3000)
    rates = np.tile(rng.lognormal(-1, 1, 400), (3000, 1))
    rates[:, 10:20] = 0.02 + 3 * batch[:, None]
    rates[:, :10] = 0.02 + 5 * (rng.random((3000, 1)) < 0.1)  # the markers of a rare kind
    logs = sparse.csr_array(np.log1p(10.0 * rng.poisson(rates)))
    sums = GeneSums.of(logs[:1000], batch[:1000], np.zeros(0))
    sums += GeneSums.of(logs[1000:].toarray(), batch[1000:], np.zeros(0))
    within = sum(logs[batch == b].toarray().var(axis=0) * np.mean(batch == b) for b in (0, 1))
    np.testing.assert_allclose(sums.within_batches, within, atol=1e-9)
    assert most_variable(sums, 10, are_counts=True).tolist() == list(range(10))
    assert min(most_variable(sums, 10, are_counts=False)) >= 10


@pytest.mark.parametrize("compresses", [False, True])
def test_only_the_identity_is_done_at_a_low_loss(compresses):
    stopping = Stopping(Settings(), 100, compresses)
    stopping.record(5e-4)
    assert stopping.finished != compresses
