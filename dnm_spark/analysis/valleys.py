"""How clearly two groups of rows stand apart: the depth of the valley in density between them.

The density is measured along the one line that best tells the groups apart, Fisher's discriminant,
because a few dozen rows can show a valley in one dimension and not in twelve.
"""

import math
from typing import NamedTuple

import numpy as np

from dnm_spark.analysis.landmarks import Landmarks, coarseness

BANDWIDTH = 0.4  # in standard deviations of the lighter group
_NEAR_SIDE = 4  # of a much heavier group, this many times the other's weight


class Group(NamedTuple):
    """Some landmarks, and the moments of the rows that they stand for."""

    members: np.ndarray
    weight: float
    mean: np.ndarray
    covariance: np.ndarray
    spread: float  # within the members' neurons

    @staticmethod
    def of(landmarks: Landmarks, members: np.ndarray) -> "Group":
        points, weights = landmarks.points[members], landmarks.weights[members]
        shares = weights / weights.sum()
        mean = shares @ points
        gaps, spread = points - mean, shares @ landmarks.spreads[members]
        return Group(members, weights.sum(), mean, (gaps.T * shares) @ gaps, spread)


class Line(NamedTuple):
    """A direction from one group to another."""

    direction: np.ndarray  # of unit length
    gap: float  # between the means, along it
    widths: tuple[float, float]  # the groups' standard deviations along it

    @staticmethod
    def between(a: Group, b: Group, n_features: int) -> "Line":
        offset, scatter = b.mean - a.mean, a.covariance + b.covariance
        # Few points in many dimensions are always apart along some line, so they get a round prior.
        prior = sum(
            2 * np.trace(g.covariance) / len(g.members) + g.spread / n_features for g in (a, b)
        )
        scatter.flat[:: len(scatter) + 1] += prior + 1e-12 * (offset @ offset) or 1
        direction = np.linalg.solve(scatter, offset)
        direction /= np.linalg.norm(direction) or 1
        first, second = (max(direction @ g.covariance @ direction, 0) ** 0.5 for g in (a, b))
        return Line(direction, offset @ direction, (first, second))

    @property
    def overlap(self) -> float:
        """From 1 for groups with one mean to 0 for groups far apart for their widths."""
        return sum(self.widths) / (sum(self.widths) + self.gap) if self.gap > 0 else 1.0


def valley_depth(landmarks: Landmarks, a: Group, b: Group, line: Line) -> float:
    """The log of the lower peak's density over the valley's; 0 for none.

    Both are moved a standard error toward each other, so chance alone makes little depth.
    """
    light, heavy = (a, b) if a.weight < b.weight else (b, a)
    depth = _depth(landmarks, a, b, line)
    if heavy.weight > 2 * _NEAR_SIDE * light.weight:
        # Seen along one line, far parts of a large group can fill the valley beside a small one.
        gaps = landmarks.points[heavy.members] - light.mean
        nearest = heavy.members[np.argsort(np.einsum("ij,ij->i", gaps, gaps), kind="stable")]
        enough = landmarks.weights[nearest].cumsum().searchsorted(_NEAR_SIDE * light.weight)
        side = Group.of(landmarks, nearest[: max(enough, 3 * len(light.members))])
        to_side = Line.between(light, side, landmarks.n_features)
        depth = max(depth, _depth(landmarks, light, side, to_side))
    return depth


def _depth(landmarks: Landmarks, a: Group, b: Group, line: Line) -> float:
    if line.gap <= 0:
        return 0.0
    blurs = _blur(a, b, landmarks.n_features), _blur(b, a, landmarks.n_features)
    light = int(b.weight <= a.weight)
    lighter, width = (a, b)[light], math.sqrt(line.widths[light] ** 2 + blurs[light])
    bandwidth = max(BANDWIDTH * width, line.gap / 60)
    step = bandwidth / 2
    margin = 8 + int(width / step)
    last = margin + int(line.gap / step)  # the means lie in bins `margin` and `last`
    n_bins = last + margin
    offsets = step * np.arange(1 - n_bins, n_bins)
    density, variance = np.zeros((2, n_bins))
    for group, blur in zip((a, b), blurs, strict=True):
        along = (landmarks.points[group.members] - a.mean) @ line.direction
        bins = np.floor(along / step + margin).clip(-1, n_bins).astype(np.intp) + 1
        weights, variances = (
            np.bincount(bins, values[group.members], n_bins + 2)[1:-1]
            for values in (landmarks.weights, landmarks.variances)
        )
        reach = math.sqrt(bandwidth**2 + blur)
        kernel = np.exp(-0.5 * (offsets / reach) ** 2) * (bandwidth / reach)
        density += np.convolve(weights, kernel, "valid")
        variance += np.convolve(variances, kernel**2, "valid")
    # The square root of a count has about the same error whatever the count. An empty stretch
    # gets that of the lighter group's points.
    grain = np.median(landmarks.variances[lighter.members] / landmarks.weights[lighter.members])
    root, error = np.sqrt(density), np.sqrt((variance + grain**2 / 2) / (density + grain / 2)) / 2
    low = root - error
    peaks = np.minimum(np.maximum.accumulate(low), np.maximum.accumulate(low[::-1])[::-1])
    return 2 * np.log((peaks / (root + error))[margin - 1 : last + 2].max(initial=1))


def _blur(group: Group, other: Group, n_features: int) -> float:
    """The variance, along any one line, of the group's rows round their neurons' means.

    In a group of few neurons, it may be shared among as few directions as the other group has.
    """
    filled = np.trace(other.covariance) ** 2 / (np.square(other.covariance).sum() or 1)
    directions = min(n_features, max(len(group.members) ** 2, filled))
    return group.spread / directions * coarseness(directions)
