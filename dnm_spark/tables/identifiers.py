"""Recognising numeric columns that should not be features: ids, row counters and constants."""

import re

import numpy as np

_ID_NAME = re.compile(r"(?i:(^|[_ .-]|obj|source|row)id$|^index$)|[a-z]I[dD]$")
_FEWEST_ROWS = 20


def why_not_a_feature(
    name: str, sample: np.ndarray, low: float, high: float, n_rows: int, distinct: bool = True
) -> str:
    """Return the reason to leave a column out, or "" if it is a feature.

    `low` and `high` are the whole column's, and `distinct` is whether it `could_count_rows`.
    """
    if low == high:
        return "constant"
    sample = sample[~np.isnan(sample)]
    if len(sample) < 2 or (sample % 1).any():
        return ""
    if _ID_NAME.search(name):
        return "identifier"
    fills_range = distinct and n_rows - 1 <= high - low < 1.1 * n_rows
    if fills_range and _FEWEST_ROWS <= len(sample) == len(np.unique(sample)):
        return "row counter"
    # Measurements this large, such as masses or luminosities, are whole only for lack of digits.
    return "identifier" if low > 1e12 and high < 2**64 and re.search("(?i)id", name) else ""


def could_count_rows(values: np.ndarray) -> np.ndarray:
    """Per column of a batch, whether its values are whole and none repeats.

    A sample of a large table is too sparse to show that a real feature's values repeat.
    """
    possible = np.ones(values.shape[1], bool)
    for rows in values[:64], values:  # a few rows rule out nearly every column
        ordered = np.sort(rows[:, possible], axis=0)
        repeats, fractions = ordered[1:] == ordered[:-1], ordered > np.floor(ordered)
        possible[possible] = ~(repeats.any(axis=0) | fractions.any(axis=0))
    return possible
