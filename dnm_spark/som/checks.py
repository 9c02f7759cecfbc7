"""Checking the arrays that users give to the map."""

from collections.abc import Sequence

import numpy as np

from dnm_spark.errors import DnmError
from dnm_spark.som.compiled import in_parallel
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import Metric, unit_length

#: Squares of anything larger would overflow.
LARGEST_VALUE = 1e100


def checked_rows(
    values: np.ndarray,
    weights: np.ndarray | None,
    errors: np.ndarray | None,
    metric: Metric,
    names: Sequence[str] | None = None,
    threads: int = 1,
) -> Rows:
    """Refuse what cannot be mapped, naming the column. An unknown error makes its value missing."""

    def refuse(bad: np.ndarray, source: np.ndarray, problem: str) -> None:
        if bad.any():
            row, column = np.argwhere(bad)[0]
            name = (
                f"Column {column} (counting from 0)"
                if names is None
                else f"Column '{names[column]}'"
            )
            raise DnmError(f"{name} {problem.format(source[row, column])}.")

    if _largest(values, threads) > LARGEST_VALUE:
        too_large = np.abs(values, dtype=np.float64) > LARGEST_VALUE
        refuse(
            too_large, values, "holds {}, which is too large to map; use NaN for a missing value"
        )
    if weights is not None:
        weights = checked_weights(weights, len(values))
    if errors is not None:
        if metric != "euclidean":
            raise DnmError(f"Measurement errors need the euclidean metric, not {metric}.")
        errors = np.ascontiguousarray(errors, values.dtype)
        if errors.shape != values.shape:
            raise DnmError(
                f"errors must have the data's shape, {values.shape}, not {errors.shape}."
            )
        refuse(
            (errors <= 0) & ~np.isnan(values), errors, "has an error of {}; errors must be positive"
        )
        if not np.isfinite(errors).all():
            values = np.where(np.isfinite(errors), values, np.nan)
    return Rows(values, weights, errors)


def _largest(values: np.ndarray, threads: int) -> float:
    """The largest magnitude among the values that are present."""
    found = []

    def look(start: int, stop: int) -> None:
        for extreme in np.fmin, np.fmax:
            found.append(abs(float(extreme.reduce(values[start:stop], axis=None, initial=0))))

    in_parallel(look, len(values), threads, grain=500_000 // max(values.shape[1], 1))
    return max(found)


def checked_weights(weights: np.ndarray, n_rows: int) -> np.ndarray:
    weights = np.ascontiguousarray(weights, np.float64)
    if weights.shape != (n_rows,):
        raise DnmError(f"Weights must have shape ({n_rows},), one per row, not {weights.shape}.")
    bad = ~((weights >= 0) & (weights <= LARGEST_VALUE))
    if bad.any():
        raise DnmError(f"Weights must be finite and not negative, but one is {weights[bad][0]}.")
    return weights


def for_training(rows: Rows, metric: Metric) -> Rows:
    """Scale the rows to unit length under the cosine metric, where only directions count."""
    if metric != "cosine":
        return rows
    return rows._replace(values=unit_length(rows.values).astype(rows.values.dtype, copy=False))
