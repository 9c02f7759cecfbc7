import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dnm_spark.analysis.profiles import GroupMoments, markers, profiles


def moments_of(values, weights, groups, n_groups):
    moments = GroupMoments.empty(n_groups, values.shape[1])
    moments.add(values, weights, groups)
    return moments


@given(seed=st.integers(0, 2**32), cut=st.integers(0, 80), offset=st.sampled_from([0, 1e6]))
def test_merged_and_pooled_means_equal_a_group_by(seed, cut, offset):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(offset, size=(80, 3)), rng.integers(0, 4, 80) * 1.0
    values[rng.random(values.shape) < 0.3] = np.nan
    fine, into = rng.integers(0, 7, 80), np.array([0, 1, 2, 0, 1, 2, 0])
    first, second = (
        moments_of(values[part], weights[part], fine[part], 7)
        for part in (slice(cut), slice(cut, None))
    )
    found = profiles((first + second).pooled(into), list("abc"), np.ones(3))
    rows = pd.DataFrame(values).loc[np.repeat(range(80), weights.astype(int))]
    means = rows.groupby(into[fine][rows.index]).mean().reindex(range(3))
    np.testing.assert_allclose(found["mean"].unstack(), means, rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(
        found.z.unstack(), (means - rows.mean()) / rows.std(ddof=0), atol=1e-6
    )


@given(seed=st.integers(0, 2**32))
def test_markers_are_welchs_test_against_the_rest(seed):
    rng = np.random.default_rng(seed)
    groups = np.arange(120) % 3
    values = np.log1p(rng.poisson(1 + 3 * np.eye(3, 5)[groups]))
    values[rng.random(values.shape) < 0.1] = np.nan
    found = markers(moments_of(values, np.ones(120), groups, 3), list("abcde"))
    for cluster in range(3):
        own, inside, outside = (
            found.loc[cluster],
            values[groups == cluster],
            values[groups != cluster],
        )
        assert own.score.is_monotonic_decreasing
        own = own.sort_index()
        test = stats.ttest_ind(inside, outside, equal_var=False, nan_policy="omit")
        np.testing.assert_allclose(own.score, test.statistic, atol=1e-9)
        np.testing.assert_allclose(own.p_adjusted, stats.false_discovery_control(test.pvalue))
        inside, outside = pd.DataFrame(inside), pd.DataFrame(outside)
        pooled = np.sqrt((inside.var() + outside.var()) / 2)
        np.testing.assert_allclose(
            own.effect_size, (inside.mean() - outside.mean()) / pooled, atol=1e-9
        )
        np.testing.assert_allclose(own.share_inside, (inside > 0).sum() / inside.count())
        np.testing.assert_allclose(own.share_outside, (outside > 0).sum() / outside.count())


def test_a_lone_cluster_and_a_constant_feature_have_no_markers():
    values = np.column_stack([np.full(6, 0.1), np.arange(6.0)])
    alone = markers(moments_of(values, np.ones(6), np.zeros(6), 1), ["flat", "ramp"])
    assert alone.score.isna().all()
    assert (alone.p_adjusted == 1).all()
    flat = markers(moments_of(values, np.ones(6), np.arange(6) // 3, 2), ["flat", "ramp"])
    assert (
        flat.xs("flat", level="feature")[["score", "p_adjusted"]].to_numpy().tolist()
        == [[0, 1]] * 2
    )
