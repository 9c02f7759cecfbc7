"""Values far outside the rest of a column: codes for a missing value, and true extremes.

One -9999 or one vast count would set a column's scale, and squash every other row into a point.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    codes: list[float]
    codes_below: list[float]  # per value read: a code is missing only outside these two
    codes_above: list[float]
    low: list[float]  # per feature: beyond these two fences, distances are taken on a log scale
    high: list[float]
    width: list[float]

    @staticmethod
    def with_codes(sample: np.ndarray, codes: Sequence[float], everywhere: bool) -> "Extremes":
        """The `codes` mean a missing value `everywhere`, or in the columns where they stand out."""
        fixed = (_NEVER, -_NEVER) if codes else (-_NEVER, _NEVER)
        ordinary = np.where(_is_code(sample, codes), np.nan, sample).T
        bounds = [fixed if everywhere else _bounds(column)[:2] for column in ordinary]
        below, above = np.reshape(bounds, (-1, 2)).T.tolist()
        return Extremes([float(code) for code in codes], below, above, [], [], [])

    def sparing_last(self, count: int) -> "Extremes":
        """The last values read are indicators, where 0 and 1 are no codes."""
        below, above = self.codes_below[:-count], self.codes_above[:-count]
        return replace(
            self, codes_below=below + [-_NEVER] * count, codes_above=above + [_NEVER] * count
        )

    def with_fences(self, features: np.ndarray, tame: bool) -> "Extremes":
        """`features` is a sample in which the codes are blank."""
        bounds = [_bounds(column if tame else column[:0])[2:] for column in features.T]
        low, high, width = np.reshape(bounds, (-1, 3)).T.tolist()
        return replace(self, low=low, high=high, width=width)

    def touch(self, lowest: np.ndarray, highest: np.ndarray) -> bool:
        """Whether any value in these ranges could be changed, where the features are as read."""
        below, above = (
            np.maximum(self.codes_below, self.low),
            np.minimum(self.codes_above, self.high),
        )
        return bool(np.any((lowest < below) | (highest > above)))

    def blank_codes(self, values: np.ndarray) -> None:
        below, above = self._code_bounds
        if self.codes and (far := (values < below) | (values > above)).any():
            suspects = values[far]
            values[far] = np.where(_is_code(suspects, self.codes), np.nan, suspects)

    def beyond(self, values: np.ndarray) -> np.ndarray:
        return (values < self._fences[0]) | (values > self._fences[1])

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
        low, high, width = np.compress(used, self._fences, axis=1).tolist()
        return replace(self, low=low, high=high, width=width)

    def _excess(self, values: np.ndarray) -> tuple:
        beyond = self.beyond(values)
        where = np.nonzero(beyond if beyond.any() else beyond[:0])
        low, high, width = self._fences[:, where[1]]
        fence = np.clip(values[where], low, high)
        return where, fence, (values[where] - fence) / width, width

    @cached_property
    def _code_bounds(self) -> np.ndarray:
        return np.array([self.codes_below, self.codes_above])

    @cached_property
    def _fences(self) -> np.ndarray:
        return np.array([self.low, self.high, self.width])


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
