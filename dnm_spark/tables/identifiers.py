"""Numeric columns that say nothing about what a row is like."""

import re

import numpy as np

_ID_NAME = re.compile(r"(?i:(^|[_ .-]|obj|source|row)id$|^index$)|[a-z]I[dD]$")
_FEWEST_ROWS = 20


def why_not_a_feature(name: str, sample: np.ndarray, low: float, high: float, n_rows: int) -> str:
    """Empty for a feature. `low` and `high` are the whole column's."""
    if low == high:
        return "constant"
    sample = sample[~np.isnan(sample)]
    if len(sample) < 2 or (sample % 1).any():
        return ""
    if _ID_NAME.search(name):
        return "identifier"
    if high - low < 1.1 * n_rows and _FEWEST_ROWS <= len(sample) == len(np.unique(sample)):
        return "row counter"
    # Measurements this large, such as masses or luminosities, are whole only for lack of digits.
    return "identifier" if low > 1e12 and high < 2**64 and re.search("(?i)id", name) else ""
