"""Training rows in memory, and a way to sample them that no partitioning can change."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dnm_spark.som.compiled import in_parallel, kernel, read_only, step

#: Keys are uniform on 0 .. KEY_RANGE.
KEY_RANGE = 2**62

#: The key of a row that cannot affect the map: it has no weight or no features.
UNUSED = KEY_RANGE


class Rows(NamedTuple):
    """Vectors (n, features) with NaN where missing, and their optional weights and errors."""

    values: np.ndarray
    weights: np.ndarray | None = None
    errors: np.ndarray | None = None

    def take(self, which: np.ndarray | slice) -> "Rows":
        def take(part: np.ndarray) -> np.ndarray:
            return part[which] if isinstance(which, slice) else part.take(which, axis=0)

        return Rows(*(None if part is None else take(part) for part in self))  # type: ignore[arg-type]

    def batches(self, size: int) -> Iterator["Rows"]:
        return (self.take(slice(start, start + size)) for start in range(0, len(self.values), size))

    @staticmethod
    def concatenate(pieces: Sequence["Rows"]) -> "Rows":
        parts = zip(*pieces, strict=True)
        return Rows(*(None if part[0] is None else np.concatenate(part) for part in parts))  # type: ignore[arg-type]

    def weights_or_ones(self) -> np.ndarray:
        return np.ones(len(self.values)) if self.weights is None else self.weights

    def keys(self, seed: int, threads: int = 1) -> np.ndarray:
        """A random-looking number per row that depends only on the row's content and the seed."""
        values = read_only(self.values)
        weights = read_only(np.empty(0) if self.weights is None else self.weights)
        errors = values[:0] if self.errors is None else read_only(self.errors)
        keys = np.empty(len(values), np.int64)

        def fill(start: int, stop: int) -> None:
            part = slice(start, stop)
            _keys(values[part], errors[part], weights[part], seed, keys[part])

        in_parallel(fill, len(values), threads, grain=200_000 // max(values.shape[1], 1))
        return keys

    def share(self, fraction: float, seed: int, threads: int = 1) -> "Rows":
        """About `fraction` of the rows, chosen by key."""
        if fraction >= 1:
            return self
        return self.take(np.flatnonzero(self.keys(seed, threads) < key_limit(fraction)))


def key_limit(fraction: float) -> int:
    """About `fraction` of all keys are below this."""
    return int(fraction * KEY_RANGE)


@kernel
def _keys(
    values: np.ndarray, errors: np.ndarray, weights: np.ndarray, seed: int, keys: np.ndarray
) -> None:
    for i in range(len(values)):
        weight = weights[i] if len(weights) else 1.0
        key, present = _mix(_mix(np.uint64(1), float(seed)), weight), False
        for j in range(values.shape[1]):
            missing = np.isnan(values[i, j])
            key = _mix(key, np.inf if missing else values[i, j])
            present |= not missing
            if len(errors) and not missing:
                key = _mix(key, errors[i, j])
        key = _mix(_mix(key, 1.0), 2.0) >> np.uint64(2)
        keys[i] = np.int64(key) if present and weight > 0 else UNUSED


@step
def _mix(key: np.uint64, value: float) -> np.uint64:
    key = (key ^ np.float64(value).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return key ^ (key >> np.uint64(32))
