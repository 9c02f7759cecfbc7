import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from dnm_spark import SOM
from dnm_spark.analysis.abundance import differential_abundance
from dnm_spark.analysis.batches import BatchCorrection, BatchSums, coarse_shape
from dnm_spark.analysis.novelty import Novelty
from dnm_spark.errors import DnmError
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import Search

CENTRES = 9 * np.eye(4, 6)


def rows_of(rng, kinds, shift):
    return (CENTRES[kinds] + shift + rng.normal(size=(len(kinds), 6))).astype(np.float32)


def sums_of(values, names, codebook):
    return BatchSums.of(Rows(values), pa.array(names), codebook, Search(codebook))


def learned(values, names):
    shape = coarse_shape(len(values), len(set(names)), 6)
    codebook = SOM(shape, final_sigma=0.5).fit(values).codebook_
    return BatchCorrection.learn(sums_of(values, names, codebook), codebook, 0)


@pytest.fixture(scope="module")
def two_batches():
    """They differ by 4.2 along two features and in their make-up. Only b has the last kind."""
    rng = np.random.default_rng(0)
    kinds = np.append(rng.choice(3, 2000, p=[0.5, 0.3, 0.2]), rng.choice(4, 2000))
    names = np.repeat(["a", "b"], 2000)
    values = rows_of(rng, kinds, (names == "b")[:, None] * [0, 0, 0, 0, 3, -3])
    return values, names, kinds, learned(values, names)


def test_shared_kinds_meet_and_a_kind_of_one_batch_stays_apart(two_batches):
    values, names, kinds, correction = two_batches
    corrected = correction(values, pa.array(names))
    for kind in range(3):
        a, b = (corrected[(kinds == kind) & (names == name)].mean(axis=0) for name in "ab")
        assert np.linalg.norm(a - b) < 0.7
        assert np.linalg.norm(a - corrected[kinds == 3].mean(axis=0)) > 11


@pytest.mark.parametrize("present", [[0, 1, 2], [1]])
def test_a_new_batch_is_adapted_and_moves_no_other(two_batches, rng, present):
    values, names, kinds, correction = two_batches
    own = rng.choice(present, 600)
    new = rows_of(rng, own, [1, 0, 0, 0, -3, 1])
    extended = correction.extended(sums_of(new, ["c"] * 600, correction.codebook))
    before, adapted = correction(values, pa.array(names)), extended(new, pa.array(["c"] * 600))
    np.testing.assert_array_equal(extended(values, pa.array(names)), before)
    gap = adapted[own == 1].mean(axis=0) - before[kinds == 1].mean(axis=0)
    assert np.linalg.norm(gap) < 1.5  # of 5.2


def test_the_correction_is_its_plain_formula(two_batches):
    values, names, _, correction = two_batches
    values, names = values[::50].copy(), names[::50]
    values[::3, 1], batch = np.nan, (names == "b").astype(int)
    offsets = correction.offsets[batch].astype(float)
    squares = np.nansum((values[:, :, None] - offsets - correction.centres) ** 2, axis=1)
    shares = special.softmax(correction.leans[batch] - squares / correction.temperature, axis=1)
    expected = values - np.einsum("ijk,ik->ij", offsets, shares)
    np.testing.assert_allclose(correction(values, pa.array(names)), expected, atol=1e-5)


@given(cut=st.integers(0, 4000))
def test_sums_merge_however_the_rows_are_cut(two_batches, cut):
    values, names, _, correction = two_batches
    parts = [sums_of(values[x], pa.array(names)[x], correction.codebook) for x in np.s_[cut:, :cut]]
    merged, whole = BatchSums.merge(parts), sums_of(values, names, correction.codebook)
    assert merged.names == whole.names
    np.testing.assert_array_equal(merged.keys, whole.keys)
    np.testing.assert_array_equal(merged.points().values, whole.points().values)


def test_a_thousand_batches(rng):
    batch, kinds = np.arange(60_000) % 1000, rng.integers(3, size=60_000)
    values, names = rows_of(rng, kinds, rng.normal(size=(1000, 6))[batch]), batch.astype(str)
    corrected = learned(values, names)(values, pa.array(names))
    means = (corrected - CENTRES[kinds]).reshape(60, 1000, 6).mean(axis=0)
    assert means.var(axis=0).mean() < 0.5  # of 1


def test_too_many_offsets_are_refused():
    with pytest.raises(DnmError, match="--autoencoder pca"):
        coarse_shape(10**6, 1000, 2000)


def samples(rng, n_samples, scatter, shares):
    """Each sample's shares vary by `scatter`, and its rows are from 300 to 5,000."""
    own = shares * rng.lognormal(0, scatter, (n_samples, len(shares)))
    return rng.multinomial(rng.integers(300, 5000, n_samples), own / own.sum(1, keepdims=True))


@pytest.mark.parametrize("sizes", [(2, 2), (3, 3), (3, 9), (10, 10)])
@pytest.mark.parametrize("scatter", [0, 0.5])
def test_shuffled_samples_rarely_give_a_discovery(rng, sizes, scatter):
    in_second, found = np.repeat([False, True], sizes), []
    for _ in range(200):
        counts = samples(rng, sum(sizes), scatter, rng.lognormal(0, 1, 30))
        found.append(differential_abundance(counts, rng.permutation(in_second)).p_adjusted.min())
    assert np.mean(np.array(found) < 0.05) <= 0.08  # 0.05, and two standard errors


def test_a_real_change_is_found(rng):
    more = np.append(4, np.ones(19))
    counts = np.vstack([samples(rng, 4, 0.2, np.ones(20)), samples(rng, 4, 0.2, more)])
    found = differential_abundance(counts, np.arange(8) >= 4)
    assert np.flatnonzero(found.p_adjusted < 0.01).tolist() == [0]
    assert found.log2_change[0] == pytest.approx(1.8, abs=0.5)


def test_rows_that_miss_alike_are_new_and_a_shift_of_all_is_not(rng):
    reference, table = rng.normal(size=(2, 600, 300))
    table[:60, :20] += 2.5
    novelty = Novelty.learn(table + 3, reference)
    is_new = novelty.scores(table + 3) > novelty.limit
    assert is_new[:60].mean() > 0.95
    assert is_new[60:].mean() < 0.01
    assert Novelty.learn(table[:8], reference) is None
