"""Values far outside the rest of a column: codes for a missing value, and true extremes.

One -9999 or one vast count would set a column's scale, and squash every other row into a point.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_NINES = [
    99,
    99.9,
    99.99,
    99.999,
    999,
    999.9,
    999.99,
    999.999,
    9999,
    9999.9,
    9999.99,
    99999,
    999999,
]
_VAST = [9999999, 99999999, 999999999, 9.999e9, 1e20, 1e30, 3.4028235e38]
KNOWN_CODES = [-9, -9.9, -9.99, -9.999, *(sign * x for x in _NINES + _VAST for sign in (1, -1))]

FENCE = 5  # widths; about eight standard deviations of a normal column
_NEVER = 1e300


@dataclass(frozen=True)
class Extremes:
    """Lists have an entry per feature."""

    codes: list[float]
    codes_below: list[float]  # a code is missing only outside these two
    codes_above: list[float]
    low: list[float]  # beyond these two fences, distances are taken on a log scale
    high: list[float]
    width: list[float]

    @staticmethod
    def learn(sample: np.ndarray, given_codes: Sequence[float] | None, tame: bool) -> "Extremes":
        """`given_codes` are always missing; with None, the known ones are where they stand out."""
        codes = list(KNOWN_CODES if given_codes is None else given_codes)
        bounds = np.array([_bounds(column[~_is_code(column, codes)]) for column in sample.T])
        if given_codes is not None:
            bounds[:, :2] = _NEVER, -_NEVER
        if not tame:
            bounds[:, 2:4] = -_NEVER, _NEVER
        return Extremes([float(code) for code in codes], *bounds.T.tolist())

    def touch(self, lowest: np.ndarray, highest: np.ndarray) -> bool:
        """Whether any value in these ranges could be changed."""
        below, above, low, high, _ = self._arrays
        return bool(np.any((lowest < np.maximum(below, low)) | (highest > np.minimum(above, high))))

    def blank_codes(self, values: np.ndarray) -> None:
        below, above = self._arrays[:2]
        if (far := (values < below) | (values > above)).any():
            suspects = values[far]
            values[far] = np.where(_is_code(suspects, self.codes), np.nan, suspects)

    def beyond(self, values: np.ndarray) -> np.ndarray:
        return (values < self._arrays[2]) | (values > self._arrays[3])

    def tame(self, values: np.ndarray, errors: np.ndarray | None = None) -> None:
        """Draw in the values beyond the fences, keeping their order; their errors shrink alike."""
        where, fence, excess, width = self._excess(values)
        values[where] = fence + width * np.sign(excess) * np.log1p(np.abs(excess))
        if errors is not None:
            errors[where] /= 1 + np.abs(excess)

    def restore(self, values: np.ndarray) -> None:
        where, fence, excess, width = self._excess(values)
        values[where] = fence + width * np.sign(excess) * np.expm1(np.minimum(np.abs(excess), 200))

    def of(self, used: Sequence[bool]) -> "Extremes":
        per_feature = np.compress(used, self._arrays, axis=1)
        return Extremes(self.codes, *per_feature.tolist())

    def _excess(self, values: np.ndarray) -> tuple:
        beyond = self.beyond(values)
        where = np.nonzero(beyond if beyond.any() else beyond[:0])
        low, high, width = self._arrays[2:, where[1]]
        fence = np.clip(values[where], low, high)
        return where, fence, (values[where] - fence) / width, width

    @cached_property
    def _arrays(self) -> np.ndarray:
        return np.array([self.codes_below, self.codes_above, self.low, self.high, self.width])


def _bounds(values: np.ndarray) -> tuple[float, ...]:
    values = np.sort(values[~np.isnan(values)])
    middle = values[len(values) // 2] if len(values) else 0.0
    # Without the rows that sit on the middle, a column that is mostly zeros still has a width.
    gaps = np.sort(np.abs(values[values != middle] - middle))
    if not len(gaps):
        return -_NEVER, _NEVER, -_NEVER, _NEVER, 1.0
    width = gaps[len(gaps) * 9 // 10]
    low, high = middle - FENCE * width, middle + FENCE * width
    # Where ordinary values get halfway to a code, it is one of them.
    return min(low, 2 * values[0] - middle), max(high, 2 * values[-1] - middle), low, high, width


def _is_code(values: np.ndarray, codes: Sequence[float]) -> np.ndarray:
    with np.errstate(over="ignore"):  # as float32, in which many catalogues hold them
        return np.isin(values.astype(np.float32), np.array(codes, np.float32))
