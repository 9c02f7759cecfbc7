import operator
from functools import reduce

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dnm_spark.analysis.moments import Moments


@given(st.integers(0, 2**32), st.lists(st.integers(0, 200), max_size=5), st.booleans())
def test_merged_moments_equal_numpy(seed, cuts, weighted):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(200, 3)) * [1, 1e-3, 0] + [0, 1e6, 0.1]
    values[rng.random(values.shape) < 0.2] = np.nan
    weights = rng.integers(0, 4, 200) / 3 if weighted else np.ones(200)
    pieces = np.split(np.arange(200), sorted(cuts))
    whole = reduce(operator.add, (Moments.of(values[piece], weights[piece]) for piece in pieces))

    known = np.ma.masked_invalid(values)
    mean = np.ma.average(known, axis=0, weights=weights)
    variance = np.ma.average((known - mean) ** 2, axis=0, weights=weights)
    np.testing.assert_allclose(whole.mean, mean, rtol=1e-10)
    np.testing.assert_allclose(whole.variance[:2], variance[:2], rtol=1e-6)
    assert whole.variance[2] == 0
    np.testing.assert_array_equal(whole.present, known.count(axis=0))
