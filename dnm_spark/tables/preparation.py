"""How a table's numbers become the vectors that are mapped; learned once, stored, replayed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dnm_spark.analysis.moments import Moments
from dnm_spark.errors import DnmError
from dnm_spark.som.checks import checked_rows, checked_weights
from dnm_spark.som.rows import Rows
from dnm_spark.tables.columns import Choice, check_numeric, find, has
from dnm_spark.tables.extremes import Extremes

if TYPE_CHECKING:  # opening a model must not load Spark
    from dnm_spark.tables.table import Selection, Table


def split(matrix: np.ndarray, features: list[str], has_errors: bool, weight: str | None) -> Rows:
    """The checked features, weights and errors in a selection's matrix, in the table's units."""
    n = len(features)
    try:
        weights = checked_weights(matrix[:, -1], len(matrix)) if weight else None
    except DnmError as error:
        raise DnmError(f"Column '{weight}': {error}") from None
    errors = matrix[:, n : 2 * n] if has_errors else None
    return checked_rows(matrix[:, :n], weights, errors, "euclidean", features)


@dataclass(frozen=True)
class Tallies:
    """Of cleaned features; those of partitions add up."""

    moments: Moments
    coded: np.ndarray  # values that were codes for a missing one
    tamed: np.ndarray

    def __add__(self, other: "Tallies") -> "Tallies":
        return Tallies(
            self.moments + other.moments, self.coded + other.coded, self.tamed + other.tamed
        )


@dataclass(frozen=True)
class Preparation:
    choice: Choice
    widths: dict[str, int | None]  # of the feature and error columns; None for a plain one
    features: list[str]  # a name per value read
    missing: list[int]
    used: list[bool]  # False for a feature that never had a value
    centre: list[float]
    spread: list[float]
    rows: int
    mean_weight: float
    extremes: Extremes
    coded: list[int]  # of the missing values
    tamed: list[int]
    left_out: dict[str, str]  # columns that were chosen but are no features, and why

    @staticmethod
    def learn(
        choice: Choice,
        widths: dict[str, int | None],
        features: list[str],
        extremes: Extremes,
        tallies: Tallies,
        scale: str,
    ) -> "Preparation":
        moments = tallies.moments
        used = moments.mass > 0
        if not used.any():
            raise DnmError("No row can be mapped: each has zero weight or only missing values.")
        variance = moments.variance
        if scale == "shared":
            variance = np.full(len(used), variance[used].mean())
        # Rounding hides the last bits, which depend on how the table was partitioned.
        digits, exponent = np.frexp(np.sqrt(np.where(variance > 0, variance, 1)))
        spread = np.ldexp(np.round(digits * 2**20), exponent - 20)
        centre = np.ldexp(np.round(np.ldexp(moments.mean, 20 - exponent)), exponent - 20)
        centre = np.where(variance > 0, centre, moments.mean)
        if scale == "none":
            centre, spread = np.zeros_like(centre), np.ones_like(spread)
        return Preparation(
            choice,
            widths,
            features,
            (moments.rows - moments.present).tolist(),
            used.tolist(),
            centre.tolist(),
            spread.tolist(),
            moments.rows,
            float(moments.mass.sum() / moments.present.sum()),
            extremes,
            tallies.coded.tolist(),
            tallies.tamed.tolist(),
            {},
        )

    @property
    def n_features(self) -> int:
        return sum(self.used)

    def __call__(self, matrix: np.ndarray, weight: str | None) -> Rows:
        """Scaled float32 rows from a selection's matrix, whose last column may be a `weight`.

        The matrix's features are overwritten.
        """
        self.extremes.blank_codes(matrix[:, : len(self.features)])
        rows = split(matrix, self.features, bool(self.choice.errors), weight)
        self.extremes.tame(rows.values, rows.errors)
        used, centre, spread = self._arrays
        with np.errstate(over="ignore"):
            values = ((rows.values[:, used] - centre) / spread).astype(np.float32, order="C")
            errors = None if rows.errors is None else (rows.errors[:, used] / spread).astype("f4")
        names = [name for name, kept in zip(self.features, self.used, strict=True) if kept]
        return checked_rows(values, rows.weights, errors, "euclidean", names)

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Scaled rows in the table's units again."""
        _, centre, spread = self._arrays
        restored = values * spread + centre
        self._used_extremes.restore(restored)
        return restored

    @cached_property
    def _used_extremes(self) -> Extremes:
        return self.extremes.of(self.used)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray | slice, np.ndarray, np.ndarray]:
        used = slice(None) if all(self.used) else np.array(self.used)
        return used, np.array(self.centre)[used], np.array(self.spread)[used]

    def for_table(self, selection: "Selection", tallies: Tallies) -> "Preparation":
        """The same treatment, with another table's names and counts."""
        choice, widths = selection.choice, dict(selection.numbers.widths)
        new = Preparation.learn(choice, widths, self.features, self.extremes, tallies, "none")
        kept = {name: getattr(self, name) for name in ("used", "centre", "spread", "left_out")}
        return replace(new, **kept)

    def select(
        self, table: "Table", training: bool, extras: Sequence[str] = (), label: str | None = None
    ) -> "Selection":
        """The same columns of a table, matched by name. New rows need no id, label or weight.

        `label` is carried in place of the model's own.
        """
        old, columns = self.choice, table.numeric

        def carried(name: str | None) -> str | None:
            return find(name, columns) if name and (training or has(name, columns)) else None

        new = Choice(
            features=tuple(find(name, columns) for name in old.features),
            errors=tuple(find(name, columns) for name in old.errors),
            weight=carried(old.weight) if training else None,
            id=carried(old.id),
            label=label or carried(old.label),
            extras=tuple(extras),
        )
        selection = table.select(check_numeric(new, columns))
        for was, now in zip(old.features + old.errors, new.numeric, strict=False):
            expected, found = self.widths[was] or 1, selection.numbers.widths[now] or 1
            if found != expected:
                raise DnmError(
                    f"Column '{now}' has {found} values a row; the model needs {expected}."
                )
        return selection
