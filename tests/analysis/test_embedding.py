import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dnm_spark import SOM
from dnm_spark.analysis.convergence import convergence_measures, sampled_topographic_accuracy
from dnm_spark.analysis.embedding import Embedding, Histograms, edges_of
from dnm_spark.som.rows import Rows


def embedding(codebook, X, weights=None):
    edges, rows = edges_of(codebook), Rows(X, weights)
    first, *rest = (Histograms.of(part, edges) for part in rows.batches(len(X) // 3 + 1))
    return Embedding(codebook, sum(rest, first))


def test_measures_equal_r(popsom):
    found = embedding(popsom["codebook"], popsom["data"])
    np.testing.assert_allclose(found.significance, popsom["significance"], atol=1e-14)
    np.testing.assert_allclose(found.ks_pvalues, popsom["r_ks_pvalue"], atol=5e-5)
    assert found.ks_accuracy == pytest.approx(popsom["r_embed_ks"], abs=1e-13)
    if np.isnan(popsom["r_embed_vm"]):  # R stops at a constant feature
        assert 0 <= found.accuracy <= popsom["py_embed_vm"] + 1e-13
    else:
        assert found.accuracy == pytest.approx(popsom["r_embed_vm"], abs=1e-13)


def test_topographic_accuracy_equals_r(popsom):
    som = SOM(init=popsom["codebook"].reshape(20, 25, -1), sigma=[]).fit(popsom["data"])
    apart, clear = som.best_units(popsom["data"]).apart(som.lattice_), ~popsom["tied"].astype(bool)
    np.testing.assert_array_equal(~apart[clear], popsom["topo_hits"][clear])
    np.testing.assert_array_equal(som.labels_[clear], popsom["bmu"][clear])


@given(st.integers(0, 9999), st.integers(1, 60), st.integers(1, 150))
def test_small_samples_get_the_exact_test(seed, m, n):
    rng = np.random.default_rng(seed)
    neurons, X = rng.normal(size=(m, 2)).round(1), rng.normal(size=(n, 2)).round(1)
    expected = stats.ks_2samp(neurons, X, method="exact").pvalue
    np.testing.assert_allclose(embedding(neurons, X).ks_pvalues, expected, atol=1e-9)


def test_thinned_edges_change_little_on_a_large_map(rng):
    neurons, X = rng.normal(size=(20_000, 3)), rng.normal(size=(3000, 3))
    X[::7, 0] = np.nan
    expected = stats.ks_2samp(neurons, X, method="asymp", nan_policy="omit").pvalue
    np.testing.assert_allclose(embedding(neurons, X).ks_pvalues, expected, atol=0.03)


def test_convergence_holds_where_the_tests_reject_everything(rng):
    X = rng.random((1_000_000, 2), np.float32)
    neurons = 0.5 + 0.98 * (X[:250_000] - 0.5)
    few = convergence_measures(embedding(neurons[:2000], X[:2000]), 1.0)
    many = convergence_measures(embedding(neurons, X), 1.0)
    assert (few["convergence_index"], many["convergence_index"]) == pytest.approx((1, 0.5))
    assert (few["convergence"], many["convergence"]) == pytest.approx((0.99, 0.99), abs=0.002)
    assert embedding(np.full((500, 2), 0.5), X).agreement == 0


def test_a_weight_counts_as_repeats(rng):
    X, counts = rng.normal(size=(200, 3)), rng.integers(4, size=200)
    weighted, repeated = embedding(X[:50], X, counts * 1.0), embedding(X[:50], X.repeat(counts, 0))
    assert weighted.agreement == pytest.approx(repeated.agreement)


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (30, 2)])
def test_equal_rows_give_finite_measures(shape):
    measures = convergence_measures(embedding(np.ones((9, shape[1])), np.ones(shape)), 1.0)
    assert np.isfinite(np.hstack(list(measures.values()))).all()
    assert measures["convergence"] == pytest.approx(1)


def test_the_sampled_estimate(rng):
    assert sampled_topographic_accuracy(np.arange(40) < 10, rng) == 0.75
    estimates = [sampled_topographic_accuracy(np.arange(1000) < 150, rng) for _ in range(500)]
    assert (np.mean(estimates), np.std(estimates)) == pytest.approx((0.85, 0.05), abs=0.006)
