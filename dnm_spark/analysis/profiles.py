"""What groups of rows are like: each feature's mean in each, and which features set each apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from dnm_spark.som.compiled import kernel, read_only


class GroupMoments(NamedTuple):
    """Weighted moments of the values that are present, each (groups, features)."""

    counts: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    squares: np.ndarray  # weighted sums of square distances from the means
    above_zero: np.ndarray  # the weight of the values above zero

    @staticmethod
    def empty(n_groups: int, n_features: int) -> "GroupMoments":
        return GroupMoments(*np.zeros((5, n_groups, n_features)))

    def add(self, values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> None:
        """Add rows, with NaN where missing, to their `groups`."""
        _add(*self, read_only(values, np.float64), read_only(weights), read_only(groups, np.int32))

    def pooled(self, into: np.ndarray) -> "GroupMoments":
        """The moments of larger groups, given the one that each of these goes `into`."""
        members = sparse.csc_array((np.ones(len(into)), into, np.arange(len(into) + 1)))
        weights = members @ self.weights
        means = _ratio(members @ (self.weights * self.means), weights, 0)
        squares = members @ (self.squares + self.weights * (self.means - means[into]) ** 2)
        counts, above_zero = members @ self.counts, members @ self.above_zero
        return GroupMoments(counts, weights, means, squares, above_zero)

    def __add__(self, other: "GroupMoments") -> "GroupMoments":  # type: ignore[override]
        both = GroupMoments(*map(np.concatenate, zip(self, other, strict=True)))
        return both.pooled(np.tile(np.arange(len(self.counts)), 2))

    def others(self) -> "GroupMoments":
        """For each group, the moments of all the rows outside it."""
        whole = self.pooled(np.zeros(len(self.counts), int))
        counts = whole.counts - self.counts
        weights = np.where(counts > 0, whole.weights - self.weights, 0)
        means = whole.means + _ratio(self.weights, weights, 0) * (whole.means - self.means)
        between = _ratio(self.weights * weights, whole.weights, 0) * (self.means - means) ** 2
        squares = np.maximum(whole.squares - self.squares - between, 0)
        above_zero = np.clip(whole.above_zero - self.above_zero, 0, weights)
        return GroupMoments(counts, weights, means, squares, above_zero)

    @property
    def known_means(self) -> np.ndarray:
        """The means, with NaN where a group has no value."""
        return np.where(self.weights > 0, self.means, np.nan)

    @property
    def variances(self) -> np.ndarray:
        """Sample variances; 0 for a single value."""
        return _ratio(self.squares * self.counts, self.weights * (self.counts - 1), 0)


def profiles(clusters: GroupMoments, features: Sequence[str], units: np.ndarray) -> pd.DataFrame:
    """Per cluster and feature, the `mean`, and its `z` score among all the rows.

    `units` are the features' scales, by which their spreads can be compared.
    """
    whole = clusters.pooled(np.zeros(len(clusters.counts), int))
    spreads = np.sqrt(_ratio(whole.squares, whole.weights, 0)) / units
    # Measured against at least a fifth of a typical feature's spread, noise stays unremarkable.
    spreads = units * np.maximum(spreads, np.median(spreads) / 5)
    z = _ratio(clusters.known_means - whole.means, spreads, 0)
    return _table(features, {"mean": clusters.known_means, "z": z})


def markers(clusters: GroupMoments, features: Sequence[str]) -> pd.DataFrame:
    """Each cluster against all other rows, by Welch's t-test; its highest `score` comes first."""
    inside, outside = clusters, clusters.others()
    gaps = inside.known_means - outside.known_means
    gaps[np.abs(gaps) < 1e-12 * np.abs(inside.means)] = 0  # mere rounding, in a constant feature
    errors = [_ratio(side.variances, side.counts, 0) for side in (inside, outside)]
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.where(gaps == 0, 0, gaps / np.sqrt(sum(errors)))
        effects = np.where(gaps == 0, 0, gaps / np.sqrt((inside.variances + outside.variances) / 2))
        freedom = sum(errors) ** 2 / (
            errors[0] ** 2 / (inside.counts - 1) + errors[1] ** 2 / (outside.counts - 1)
        )
    chances = 2 * special.stdtr(np.where(sum(errors) > 0, freedom, 1), -np.abs(scores))
    chances[(inside.counts < 2) | (outside.counts < 2)] = 1
    columns = {
        "score": scores,
        "effect_size": effects,
        "share_inside": _ratio(inside.above_zero, inside.weights, np.nan),
        "share_outside": _ratio(outside.above_zero, outside.weights, np.nan),
        "p_adjusted": _adjusted(np.nan_to_num(chances, nan=1)),
    }
    table = _table(features, columns)
    return table.sort_values(["cluster", "score"], ascending=[True, False], kind="stable")


def _adjusted(chances: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's adjustment, within each row."""
    from scipy.stats import false_discovery_control  # slow to import, and tasks have no need

    return false_discovery_control(chances, axis=1).reshape(chances.shape)


def _table(features: Sequence[str], columns: dict[str, np.ndarray]) -> pd.DataFrame:
    clusters = range(len(next(iter(columns.values()))))
    index = pd.MultiIndex.from_product([clusters, features], names=["cluster", "feature"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)


def _ratio(a: np.ndarray, b: np.ndarray, otherwise: float) -> np.ndarray:
    return np.divide(a, b, out=np.full(np.broadcast(a, b).shape, float(otherwise)), where=b > 0)


@kernel
def _add(
    counts: np.ndarray,
    masses: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    above_zero: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
) -> None:
    for row in range(len(values)):
        group, weight = groups[row], weights[row]
        for j in range(values.shape[1]):
            if weight > 0 and not np.isnan(values[row, j]):
                gap = values[row, j] - means[group, j]
                counts[group, j] += 1
                masses[group, j] += weight
                means[group, j] += gap * (weight / masses[group, j])
                squares[group, j] += weight * gap * (values[row, j] - means[group, j])
                above_zero[group, j] += weight * (values[row, j] > 0)
