"""Choosing the centre and the spread by which each feature is scaled."""

from dataclasses import dataclass

import numpy as np

from dnm_spark.analysis.moments import Moments

_NORMAL_QUARTILES = 1.349  # standard deviations between them


@dataclass(frozen=True)
class Tallies:
    """Statistics of the cleaned features over some rows. Those of partitions add up."""

    moments: Moments
    low: np.ndarray
    high: np.ndarray
    coded: np.ndarray  # per value read, those that were codes for a missing one
    tamed: np.ndarray  # as `Extremes.count_beyond` gives them

    def __add__(self, other: "Tallies") -> "Tallies":
        return Tallies(
            self.moments + other.moments,
            np.fmin(self.low, other.low),
            np.fmax(self.high, other.high),
            self.coded + other.coded,
            self.tamed + other.tamed,
        )


def centre_and_spread(
    scale: str, tallies: Tallies, sample: np.ndarray, n_indicators: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's centre and spread under the method `scale`.

    `sample` holds cleaned rows, without the one-hot indicators. Those keep a spread of 1, or a rare
    category would outweigh every measurement.
    """
    moments = tallies.moments
    centre, spread = moments.mean.copy(), np.sqrt(moments.variance)
    measured = np.arange(len(centre)) < len(centre) - n_indicators
    if scale == "none":
        return np.zeros_like(centre), np.ones_like(spread)
    if scale == "shared" and (used := measured & (moments.mass > 0)).any():
        spread[:] = np.sqrt(moments.variance[used].mean())
    if scale == "minmax":
        low, high = np.nan_to_num([tallies.low, tallies.high], posinf=0, neginf=0)
        return low, np.where(high > low, high - low, 1)
    if scale == "robust":
        for i in np.flatnonzero(~np.isnan(sample).all(axis=0)):
            low, centre[i], high = np.nanquantile(sample[:, i], [0.25, 0.5, 0.75])
            spread[i] = (high - low) / _NORMAL_QUARTILES or spread[i]
    spread[~measured] = 1
    return rounded(centre, spread)


def rounded(centre: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hide the last bits, which depend on how the table was partitioned. No spread becomes 1."""
    digits, exponent = np.frexp(np.where(spread > 0, spread, 1))
    unit = np.ldexp(np.round(digits * 2**20), exponent - 20)
    short = np.ldexp(np.round(np.ldexp(centre, 20 - exponent)), exponent - 20)
    return np.where(spread > 0, short, centre), unit
