"""Differential abundance: which parts of a map hold more of one group of samples than of another.

The sample is the unit, as in propeller (Phipson and others, 2022). Each sample's shares are
compared by Smyth's moderated t-test, which lends a part with few samples the spread of the others.
"""

import numpy as np
import pandas as pd
from scipy import optimize, special

_FEWEST_PARTS = 4  # from which their spreads say something of each other


def differential_abundance(counts: np.ndarray, in_second: np.ndarray) -> pd.DataFrame:
    """Test each column of `counts`, (samples, parts), between the samples `in_second` and the rest.

    `p_adjusted` is by Benjamini and Hochberg's method.
    """
    from scipy.stats import false_discovery_control  # slow to import

    totals = counts.sum(axis=1, keepdims=True)
    shares, sides = counts / totals, (~in_second, in_second)
    # On this scale chance alone gives a sample the variance 1 / (4 x its rows), whatever the share.
    angles = np.arcsin(np.sqrt(shares))
    sizes = np.array([side.sum() for side in sides])
    first, second = (angles[side].var(axis=0, ddof=1) for side in sides)
    freedom = sizes.sum() - 2
    variances, gained = _moderated(((sizes - 1) @ [first, second]) / freedom, freedom)
    errors = np.maximum(variances, np.mean(0.25 / totals)) * (1 / sizes).sum()
    # A pooled variance is too small where the smaller group varies more.
    errors = np.maximum(errors, (1 / sizes) @ [first, second])
    scores = (angles[in_second].mean(axis=0) - angles[~in_second].mean(axis=0)) / np.sqrt(errors)
    chances = 2 * special.stdtr(freedom + gained, -np.abs(scores))
    means, half_a_row = [shares[side].mean(axis=0) for side in sides], 0.5 / totals.sum()
    columns = {
        "rows": counts.sum(axis=0),
        "share_first": means[0],
        "share_second": means[1],
        "log2_change": np.log2((means[1] + half_a_row) / (means[0] + half_a_row)),
        "score": scores,
        "p": chances,
        "p_adjusted": false_discovery_control(chances),
    }
    return pd.DataFrame(columns)


def _moderated(variances: np.ndarray, freedom: int) -> tuple[np.ndarray, float]:
    """Draw the variances towards their common one. Also returns the degrees of freedom gained."""
    logs = np.log(variances[variances > 0]) - special.digamma(freedom / 2) + np.log(freedom / 2)
    if len(logs) < _FEWEST_PARTS:
        return variances, 0.0
    excess, most = logs.var(ddof=1) - special.polygamma(1, freedom / 2), min(len(logs), 20) / 2
    half = most
    if excess > special.polygamma(1, most):
        half = optimize.brentq(lambda x: special.polygamma(1, x) - excess, 1e-6, most)
    common = np.exp(logs.mean() + special.digamma(half) - np.log(half))
    return (2 * half * common + freedom * variances) / (2 * half + freedom), 2 * half
