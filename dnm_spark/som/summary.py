"""What training needs to know before its first epoch: the data's range and a bounded sample.

Summaries of pieces merge into exactly the summary of the whole, however it was cut.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dnm_spark.som.compiled import in_parallel, kernel, read_only
from dnm_spark.som.rows import KEY_RANGE, UNUSED, Rows


@dataclass(frozen=True)
class Sampling:
    """Keep the distinct rows whose keys are in the lowest `fraction`, and `at_least` that many."""

    seed: int
    fraction: float
    at_least: int


@dataclass(frozen=True)
class Summary:
    n_rows: int  # that can affect the map
    low: np.ndarray
    high: np.ndarray
    max_weight: float
    has_missing: bool
    distinct: Rows  # the sample in key order, so that any head of it is a sample too
    keys: np.ndarray
    repeats: np.ndarray

    @property
    def sample(self) -> Rows:
        """The sampled rows, each weighing as much as all its repeats."""
        return self.distinct._replace(weights=self.distinct.weights_or_ones() * self.repeats)

    @property
    def n_distinct(self) -> int:
        """The number of distinct rows; an estimate unless the sample holds them all."""
        if self.repeats.sum() == self.n_rows:
            return len(self.keys)
        estimate = int(len(self.keys) * KEY_RANGE / (float(self.keys[-1]) + 1))
        return min(max(estimate, len(self.keys) + 1), self.n_rows)


def summarise(rows: Rows, sampling: Sampling, threads: int = 1) -> Summary:
    """The summary of rows in memory."""
    values, keys = read_only(rows.values), rows.keys(sampling.seed, threads)
    ranges = []

    def measure(start: int, stop: int) -> None:
        ranges.append(_range(values[start:stop], keys[start:stop]))

    in_parallel(measure, len(values), threads, grain=200_000 // max(values.shape[1], 1))
    counts, lows, highs, missing = zip(*ranges, strict=True)
    max_weight = 1.0 if rows.weights is None else float(rows.weights[keys != UNUSED].max(initial=0))
    summary = Summary(
        n_rows=sum(counts),
        low=np.min(lows, axis=0),
        high=np.max(highs, axis=0),
        max_weight=max_weight,
        has_missing=any(missing),
        distinct=rows,
        keys=keys,
        repeats=np.broadcast_to(np.int64(1), keys.shape),
    )
    return _trimmed(summary, sampling)


def merge(parts: Sequence[Summary], sampling: Sampling) -> Summary:
    whole = Summary(
        n_rows=sum(part.n_rows for part in parts),
        low=np.min([part.low for part in parts], axis=0),
        high=np.max([part.high for part in parts], axis=0),
        max_weight=max(part.max_weight for part in parts),
        has_missing=any(part.has_missing for part in parts),
        distinct=Rows.concatenate([part.distinct for part in parts]),
        keys=np.concatenate([part.keys for part in parts]),
        repeats=np.concatenate([part.repeats for part in parts]),
    )
    return _trimmed(whole, sampling)


def _trimmed(summary: Summary, sampling: Sampling) -> Summary:
    wanted = int(min(sampling.fraction, 1) * KEY_RANGE)
    # Sort only the keys likely to be kept, and widen the net if repeats leave too few.
    limit = max(wanted, 5 * sampling.at_least * KEY_RANGE // (4 * len(summary.keys) + 1))
    while True:
        chosen = np.flatnonzero(summary.keys < min(limit, KEY_RANGE))
        chosen = chosen[np.argsort(summary.keys[chosen])]
        keys = summary.keys[chosen]
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        if len(firsts) >= sampling.at_least or limit >= KEY_RANGE:
            break
        limit *= 8
    keep = max(int(np.searchsorted(keys[firsts], wanted)), sampling.at_least)
    repeats = np.add.reduceat(summary.repeats[chosen], firsts)[:keep]
    distinct = summary.distinct.take(chosen[firsts[:keep]])
    return replace(summary, distinct=distinct, keys=keys[firsts[:keep]], repeats=repeats)


@kernel
def _range(values: np.ndarray, keys: np.ndarray) -> tuple[int, np.ndarray, np.ndarray, bool]:
    low, high = np.full(values.shape[1], np.inf), np.full(values.shape[1], -np.inf)
    n_rows = missing = 0
    for i in range(len(values)):
        if keys[i] != UNUSED:
            n_rows += 1
            for j in range(values.shape[1]):
                x = values[i, j]
                low[j], high[j] = x if x < low[j] else low[j], x if x > high[j] else high[j]
                missing += np.isnan(x)
    return n_rows, low, high, missing > 0
