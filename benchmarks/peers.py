"""Other SOM libraries, each running the textbook batch map from a given start and widths."""

import importlib.util
import math
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.measure import timed

#: (rows, start, widths, batch size) -> codebook
Trainer = Callable[[np.ndarray, np.ndarray, Sequence[float], int], np.ndarray]


def widths(side: int, epochs: int = 10) -> list[float]:
    """A width for each epoch, falling from a quarter of the map's side toward a tenth of that."""
    return [math.ceil(side / 2) / 2 * 0.1 ** (epoch / epochs) for epoch in range(epochs)]


def _fastersom(X: np.ndarray, start: np.ndarray, sigmas: Sequence[float], batch: int) -> np.ndarray:
    import fastersom

    rows, cols, _ = start.shape
    som = fastersom.SOM(
        rows,
        cols,
        len(sigmas),
        sigmas[0],
        sigmas[0] / 10,
        init=start,
        batch_size=batch,
        device="cpu",
    )
    return np.asarray(som.fit(X).weights_).reshape(start.shape)


def _xpysom(X: np.ndarray, start: np.ndarray, sigmas: Sequence[float], batch: int) -> np.ndarray:
    from xpysom import XPySom

    som = XPySom(*start.shape, sigmas[0], sigmas[0] / 10, std_coeff=1, n_parallel=batch, xp=np)
    som._weights = start.copy()
    som.train(X, len(sigmas))
    return som.get_weights()


def _somoclu(X: np.ndarray, start: np.ndarray, sigmas: Sequence[float], _: int) -> np.ndarray:
    from somoclu import Somoclu

    rows, cols, _ = start.shape
    som = Somoclu(
        cols, rows, start.reshape(rows * cols, -1).copy(), compactsupport=False, std_coeff=1
    )
    # Its radii are whole numbers, so its widths are only near the others'.
    som.train(X, len(sigmas), round(sigmas[0]), max(round(sigmas[-1]), 1), "exponential")
    return som.codebook


def _minisom(X: np.ndarray, start: np.ndarray, sigmas: Sequence[float], _: int) -> np.ndarray:
    from minisom import MiniSom

    som = MiniSom(*start.shape, sigma=sigmas[0], learning_rate=1, decay_function=lambda *_: 1)
    som._weights = start.astype(np.float64)
    som._sigma_decay_function = lambda _, epoch, __: sigmas[epoch]
    som.train_batch_offline(X, len(sigmas))
    return som.get_weights()


_BATCHES = (32, 64, 128, 256, 512, 1024, 2048, 4096, 8192)
PEERS: dict[str, tuple[Trainer, Sequence[int]]] = {
    "fastersom": (_fastersom, _BATCHES),
    "xpysom": (_xpysom, _BATCHES[1:7:2]),
    "somoclu": (_somoclu, [0]),
    "minisom": (_minisom, [0]),
}


def installed() -> list[str]:
    return [name for name in PEERS if importlib.util.find_spec(name)]


class Timing(NamedTuple):
    seconds: float
    batch: int
    codebook: np.ndarray | None  # None if the time is extrapolated


def race(name: str, X: np.ndarray, start: np.ndarray, patience: float) -> Timing:
    """Ten epochs at the peer's best batch size; extrapolated if they would outlast `patience`."""
    train, batches = PEERS[name]
    sigmas = widths(len(start))

    def seconds(n_rows: int, epochs: int, batch: int) -> float:
        return timed(lambda: train(X[:n_rows], start, sigmas[:epochs], batch), 0.15, 3)[0]

    with warnings.catch_warnings(action="ignore"):
        train(X[:2], start[:4, :4], sigmas[:1], batches[0])  # imports and compiles
        fixed, n_rows = seconds(2, 1, batches[0]), 32
        while n_rows < len(X) and seconds(n_rows, 1, batches[len(batches) // 2]) < 2 * fixed + 0.05:
            n_rows *= 4
        n_rows = min(n_rows, len(X))
        tried = [size for size in batches if size <= n_rows]
        # A few batches can flatter a size, so the best three meet again on more rows.
        tried = sorted(tried, key=lambda size: seconds(n_rows, 1, size))[:3]
        batch = min(tried, key=lambda size: seconds(n_rows * (8 if len(tried) > 1 else 1), 1, size))
        # The cost that does not depend on rows is not scaled up with them.
        fixed = seconds(2, len(sigmas), batch)
        expected = fixed + (seconds(n_rows, len(sigmas), batch) - fixed) * len(X) / n_rows
        if expected > patience:
            return Timing(expected, batch, None)
        best, codebook = timed(lambda: train(X, start, sigmas, batch))
    return Timing(best, batch, codebook)
