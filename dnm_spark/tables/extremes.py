"""Values far outside the rest of a column: codes for a missing value, and true extremes.

One -9999 or one vast count would set a column's scale, and squash every other row into a point.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dnm_spark.tables.codes import NEVER, Column, code_bounds, is_code

FENCE = 5  # widths; about eight standard deviations of a normal column
WITHIN_WIDTH = 0.9  # the share of the values off the median that lie within a width of it
RUNGS = 24  # extreme values are counted by their distance from the fence, in powers of two


@dataclass(frozen=True)
class Extremes:
    """Each column's missing-value codes, and the fences beyond which its values are drawn in."""

    codes: list[float]
    codes_below: list[float]  # per value read: a code is missing only outside these two
    codes_above: list[float]
    low: list[float]  # per feature: beyond these two fences, distances are taken on a log scale
    high: list[float]
    width: list[float]
    infinite_is_missing: bool = False

    @staticmethod
    def none(n_features: int) -> "Extremes":
        """No codes, and fences that no value passes."""
        low, high = [-NEVER] * n_features, [NEVER] * n_features
        return Extremes([], low, high, low, high, [1.0] * n_features)

    @staticmethod
    def with_codes(
        sample: np.ndarray,
        codes: Sequence[float],
        everywhere: bool,
        repeats: np.ndarray | None = None,
        n_bands: int = 0,
    ) -> "Extremes":
        """Learn where the `codes` mean a missing value: `everywhere`, or where they stand out.

        Each row of `sample` stands for `repeats` rows, and starts with `n_bands` magnitudes.
        """
        finite = [float(code) for code in codes if np.isfinite(code)]
        bounds = [(NEVER, -NEVER) if finite else (-NEVER, NEVER)] * sample.shape[1]
        if finite and not everywhere:
            counts = np.ones(len(sample)) if repeats is None else repeats
            for i, values in enumerate(sample.T):
                known = np.isfinite(values)
                bounds[i] = code_bounds(Column(values[known], counts[known], i < n_bands), finite)
        below, above = np.reshape(bounds, (-1, 2)).T.tolist()
        return Extremes(finite, below, above, [], [], [], len(finite) < len(codes))

    def for_columns(self, kept: Sequence[bool], n_indicators: int) -> "Extremes":
        """Keep only the `kept` columns' codes, and append one-hot indicators, which have none."""
        below, above = np.compress(kept, self._code_bounds, axis=1).tolist()
        below, above = below + [-NEVER] * n_indicators, above + [NEVER] * n_indicators
        return replace(self, codes_below=below, codes_above=above)

    def with_fences(self, features: np.ndarray, tame: bool) -> "Extremes":
        """Learn each feature's fences from a sample whose codes are already NaN.

        Unless `tame`, no value is ever beyond them.
        """
        bounds = [_fences(column if tame else column[:0]) for column in features.T]
        low, high, width = np.reshape(bounds, (-1, 3)).T.tolist()
        return replace(self, low=low, high=high, width=width)

    def widened(self, tamed: np.ndarray, present: np.ndarray) -> "Extremes":
        """Move out the fences that leave too many of a table's values outside.

        That happens where a few rows are repeated so often that a sample of distinct rows
        misjudges the column. `tamed` is the table's `count_beyond`.
        """
        outside = tamed[:, ::-1].cumsum(axis=1)
        rungs = (outside > (1 - WITHIN_WIDTH) * present[:, None]).sum(axis=1)
        low, high, width = self._fences
        wider = np.where(rungs > 0, width * (FENCE + 2.0**rungs), width)
        low, high = low - FENCE * (wider - width), high + FENCE * (wider - width)
        return replace(self, low=low.tolist(), high=high.tolist(), width=wider.tolist())

    def touch(self, lowest: np.ndarray, highest: np.ndarray) -> bool:
        """Whether cleaning could change any value of features with these ranges.

        It holds only where no features are derived.
        """
        below, above = (
            np.maximum(self.codes_below, self.low),
            np.minimum(self.codes_above, self.high),
        )
        return self.infinite_is_missing or bool(np.any((lowest < below) | (highest > above)))

    def codes_of(self, column: int, is_band: bool = False) -> list[float]:
        """The numbers that mean a missing value in one of the columns read."""
        below, above = self.codes_below[column], self.codes_above[column]
        infinite = [-np.inf, np.inf] if is_band or self.infinite_is_missing else []
        return [code for code in self.codes if code < below or code > above] + infinite

    def blank_codes(self, values: np.ndarray) -> None:
        """Replace the missing-value codes with NaN, in place."""
        below, above = self._code_bounds
        if self.codes and (far := (values < below) | (values > above)).any():
            suspects = values[far]
            values[far] = np.where(is_code(suspects, self.codes), np.nan, suspects)

    def beyond(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the values that lie outside the fences."""
        return (values < self._fences[0]) | (values > self._fences[1])

    def count_beyond(self, values: np.ndarray) -> np.ndarray:
        """Count each feature's values by how far beyond the fences they lie, (features, RUNGS).

        The bins end at 2, 4, 8 and so on widths.
        """
        (_, columns), _, excess, _ = self._excess(values)
        rungs = np.log2(np.maximum(np.abs(excess), 1)).astype(int).clip(max=RUNGS - 1)
        counts = np.bincount(columns * RUNGS + rungs, minlength=values.shape[1] * RUNGS)
        return counts.reshape(-1, RUNGS)

    def tame(self, values: np.ndarray, errors: np.ndarray | None = None) -> None:
        """Draw in the values beyond the fences, keeping their order; their errors shrink alike."""
        if not self._has_fences:
            return
        where, fence, excess, width = self._excess(values)
        values[where] = fence + width * np.sign(excess) * np.log1p(np.abs(excess))
        if errors is not None:
            errors[where] /= 1 + np.abs(excess)

    def restore(self, values: np.ndarray) -> None:
        """Undo `tame`, in place."""
        where, fence, excess, width = self._excess(values)
        values[where] = fence + width * np.sign(excess) * np.expm1(np.minimum(np.abs(excess), 200))

    def of(self, used: Sequence[bool]) -> "Extremes":
        """Keep only the fences of the `used` features."""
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
    def _has_fences(self) -> bool:
        return bool((np.abs(self._fences[:2]) < NEVER).any())

    @cached_property
    def _fences(self) -> np.ndarray:
        return np.array([self.low, self.high, self.width])


def _fences(values: np.ndarray) -> tuple[float, float, float]:
    """A column's low and high fence, and its width."""
    values = np.sort(values[~np.isnan(values)])
    middle = values[len(values) // 2] if len(values) else 0.0
    # Without the rows that sit on the middle, a column that is mostly zeros still has a width.
    gaps = np.sort(np.abs(values[values != middle] - middle))
    if not len(gaps):
        return -NEVER, NEVER, 1.0
    width = gaps[int(len(gaps) * WITHIN_WIDTH)]
    return middle - FENCE * width, middle + FENCE * width, width
