"""A trained autoencoder as plain arrays. Storing and applying it needs no TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_CHUNK_VALUES = 1 << 17  # keeps a chunk's activations in cache


class Dense(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray
    activation: str  # "relu" or "linear"


@dataclass(frozen=True)
class Network:
    mean: np.ndarray  # the layers see (values - mean) / spread
    spread: float
    encoder: Sequence[Dense]
    decoder: Sequence[Dense]

    @property
    def n_latent(self) -> int:
        return len(self.encoder[-1].bias)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Latent vectors. A missing value counts as its feature's mean; a row of them gives NaN."""
        inputs, missing = (values - self.mean) / self.spread, np.isnan(values)
        inputs[missing] = 0
        latent = _forward(self.encoder, inputs)
        latent[missing.all(axis=1)] = np.nan
        return latent

    def decode(self, latent: np.ndarray) -> np.ndarray:
        return _forward(self.decoder, latent) * self.spread + self.mean


class Trained(NamedTuple):
    network: Network
    losses: list[float]  # on the validation rows, per epoch, as a share of the variance
    rows: int
    horovod: bool


def _forward(layers: Sequence[Dense], values: np.ndarray) -> np.ndarray:
    # In float64, so that a row's float32 result does not depend on the rows batched with it.
    wide = [Dense(k.astype(np.float64), b.astype(np.float64), name) for k, b, name in layers]
    out = np.empty((len(values), len(layers[-1].bias)), np.float32)
    size = max(_CHUNK_VALUES // max(max(layer.kernel.shape) for layer in layers), 128)
    for start in range(0, len(values), size):
        x = values[start : start + size].astype(np.float64)
        for kernel, bias, activation in wide:
            x = x @ kernel
            x += bias
            if activation == "relu":
                np.maximum(x, 0, out=x)
        out[start : start + size] = x
    return out
