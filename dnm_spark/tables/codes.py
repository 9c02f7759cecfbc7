"""Recognising the codes, such as 99 or -9999, that catalogues write for a missing value.

The same number is a real value elsewhere: a count of 99, or a longitude of -99. So each column is
judged by whether its other values could have produced that number.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import gammainc

from dnm_spark.tables.arrays import as_matrix, holds_numbers, is_plain

_NINES = 99, 99.9, 99.99, 99.999, 999, 999.9, 999.99, 999.999, 9999, 9999.9, 9999.99, 99999, 999999
_VAST = 9999999, 99999999, 999999999, 9.999e9, 1e20, 1e30, 3.4028235e38
KNOWN_CODES = [-9, -9.9, -9.99, -9.999, *(sign * x for x in _NINES + _VAST for sign in (1, -1))]

NEVER = 1e300  # a bound that no value passes


class Column(NamedTuple):
    """A sample of one column, without its nulls."""

    values: np.ndarray
    repeats: np.ndarray  # the rows that each value stands for
    is_band: bool = False  # a magnitude is never 0, and never a count


def code_bounds(column: Column, codes: Sequence[float]) -> tuple[float, float]:
    """Decide which `codes` mean a missing value in this column.

    Returns (low, high): a code is missing if it lies below `low` or above `high`.
    """
    marks = np.sort(np.array([x for x in codes if x or column.is_band], np.float32))
    coded = is_code(column.values, marks)
    ordinary = np.sort(column.values[~coded])
    middle = ordinary[len(ordinary) // 2] if len(ordinary) else 1.0
    places = marks.searchsorted(column.values[coded].astype(np.float32))
    seen = np.bincount(places, column.repeats[coded], len(marks))
    # Unseen codes are judged as if one had turned up, since a new table may hold them.
    own, marks = np.maximum(seen, 1), marks.astype(float)

    halfway, half = (marks + middle) / 2, np.abs(marks - middle) / 2 + 1e-300
    above = len(ordinary) - ordinary.searchsorted(halfway)
    near = np.where(marks > middle, above, ordinary.searchsorted(halfway, "right"))
    step = 0 if column.is_band else _resolution(ordinary)
    # Were the code an ordinary value, its count would be Poisson, like those of its neighbours.
    chance = gammainc(own, np.minimum((near + 1) * step / half, 1e15))

    if step == 1:
        missing = (near < own) & (near <= len(ordinary) / 100) & (chance < 1e-3)
    else:
        strays = near <= np.maximum(np.minimum(own - 1, 2), len(ordinary) / 1000)
        spike = (own >= 5) & (chance < 1e-9) & (near <= len(ordinary) / 20)
        missing = (strays & (chance < 1e-2)) | spike
    if len(ordinary) and ordinary[0] >= 0:
        missing |= marks < 0
    inside = marks - (marks - middle) * 1e-4
    below = inside[missing & (marks < middle)].max(initial=-NEVER)
    return below, inside[missing & (marks > middle)].min(initial=NEVER)


def is_code(values: np.ndarray, codes: Sequence[float] | np.ndarray) -> np.ndarray:
    """Which values are among the codes, compared as float32, in which many catalogues hold them."""
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32), np.asarray(codes, np.float32))


def without_codes(column: pa.Array, codes: Sequence[float]) -> pa.Array:
    """Replace the codes and NaN with null. A column that is not of plain numbers is unchanged."""
    if not (is_plain(column.type) and holds_numbers(column.type)) or pa.types.is_null(column.type):
        return column
    values = as_matrix(column, "", 1)[:, 0]
    return pc.if_else(np.isnan(values) | is_code(values, codes), None, column)


def _resolution(values: np.ndarray) -> float:
    """The step that the values were rounded to: 1 for whole numbers, and 0 if it is very fine."""
    for step in 1, 0.1, 0.01:
        steps = values / step
        if (np.abs(steps - np.rint(steps)) <= 1e-7 * np.abs(steps) * (step < 1)).all():
            return step
    return 0
