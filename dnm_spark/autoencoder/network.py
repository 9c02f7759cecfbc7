"""A trained autoencoder as plain arrays. Storing and applying it needs no TensorFlow."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_CHUNK_VALUES = 1 << 17  # keeps a chunk's activations in cache

_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0, out=x),
    "tanh": np.tanh,
    "sigmoid": lambda x: 0.5 + 0.5 * np.tanh(0.5 * x),
}


class Layer(NamedTuple):
    """One trained layer: dense or, with a `grid`, a convolution.

    A convolution upsamples, convolves, activates and takes maxima. Either kind takes and gives flat
    rows; an image's are in the order height, width, channel.
    """

    kernel: np.ndarray  # (inputs, outputs), or (height, width, inputs, outputs)
    bias: np.ndarray
    activation: str
    grid: tuple[int, int] | None = None  # the input's height and width
    upsample: tuple[int, int] = (1, 1)
    pool: tuple[int, int] = (1, 1)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = x @ self.kernel if self.grid is None else self._convolved(x, self.grid)
        x += self.bias
        return _ACTIVATIONS[self.activation](x).reshape(len(x), math.prod(x.shape[1:]))

    @property
    def patch_values(self) -> int:
        """How many values a convolution gathers for one row."""
        return math.prod([*(self.grid or ()), *self.upsample, *self.kernel.shape[:-1]])

    def _convolved(self, x: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
        x = x.reshape(len(x), *grid, self.kernel.shape[2])
        x = x.repeat(self.upsample[0], 1).repeat(self.upsample[1], 2)
        window = self.kernel.shape[:2]
        padded = np.pad(x, [(0, 0), *((side // 2, side // 2) for side in window), (0, 0)])
        patches = np.moveaxis(sliding_window_view(padded, window, (1, 2)), 3, 5)
        x = np.tensordot(patches, self.kernel, 3)
        # Every activation rises, so the maxima can be taken before it.
        down, across = self.pool
        return np.max([x[:, i::down, j::across] for i, j in np.ndindex(down, across)], axis=0)


@dataclass(frozen=True)
class Inlet:
    """Turns a table's scaled features into the first layer's inputs: centred, and padded."""

    mean: np.ndarray
    spread: float
    places: np.ndarray  # each feature's input; the others pad an image
    width: int

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.placed((values - self.mean) / self.spread)

    def placed(self, values: np.ndarray) -> np.ndarray:
        """Put each feature at its input. Padding is NaN, like a missing value."""
        if self.width == len(self.places):
            return values
        inputs = np.full((len(values), self.width), np.nan, np.float32)
        inputs[:, self.places] = values
        return inputs


class WorstMiss(NamedTuple):
    """For each row, the feature that is reconstructed worst, and its value less that guess."""

    feature: np.ndarray  # counted among the features that are used
    residual: np.ndarray


@dataclass(frozen=True)
class Network:
    """A trained autoencoder, which encodes and decodes rows with NumPy alone."""

    inlet: Inlet
    encoder: Sequence[Layer]  # ends with a dense layer
    decoder: Sequence[Layer]  # starts with one

    @property
    def n_latent(self) -> int:
        return len(self.encoder[-1].bias)

    def encode(self, values: np.ndarray, imputing_rounds: int = 0) -> np.ndarray:
        """Compute the latent vectors of rows.

        A missing value counts as its feature's mean, and a row with no values gives NaN. In
        each of `imputing_rounds` it counts as its reconstruction from the round before.
        """
        inputs = self.inlet(values)
        missing = np.isnan(inputs)
        inputs[missing] = 0
        latent = forward(self.encoder, inputs)
        for _ in range(imputing_rounds):
            latent = forward(self.encoder, np.where(missing, forward(self.decoder, latent), inputs))
        latent[missing.all(axis=1)] = np.nan
        return latent

    def decode(self, latent: np.ndarray) -> np.ndarray:
        """Reconstruct scaled rows from their latent vectors."""
        inlet = self.inlet
        return forward(self.decoder, latent).take(inlet.places, 1) * inlet.spread + inlet.mean

    def unexplained(self, residuals: np.ndarray) -> tuple[np.ndarray, WorstMiss]:
        """From rows less their reconstructions: each one's mean square, and its largest feature.

        The first is a share of the features' variance.
        """
        squares = np.square(residuals / self.inlet.spread, dtype=np.float64)
        missing = np.isnan(squares)
        squares[missing] = 0
        feature = squares.argmax(axis=1).astype(np.int32)
        with np.errstate(all="ignore"):
            worst = np.nan_to_num(residuals[np.arange(len(feature)), feature]).astype(np.float32)
            means = (squares.sum(axis=1) / (~missing).sum(axis=1)).astype(np.float32)
        return means, WorstMiss(feature, worst)

    def without(self, constant: np.ndarray, values: np.ndarray) -> "Network":
        """The same network less the latent columns marked `constant`, which hold `values`."""
        (*before, last), (first, *after), kept = self.encoder, self.decoder, ~constant
        last = last._replace(kernel=last.kernel[:, kept], bias=last.bias[kept])
        bias = first.bias + values[constant].astype(np.float32) @ first.kernel[constant]
        first = first._replace(kernel=first.kernel[kept], bias=bias)
        return replace(self, encoder=[*before, last], decoder=[first, *after])


class Trained(NamedTuple):
    """The outcome of training: the network, and how well it did."""

    network: Network
    losses: list[float]  # on the validation rows, per epoch
    unexplained: float  # the share of their variance that the network does not reconstruct
    rows: int
    horovod: bool


def forward(layers: Sequence[Layer], values: np.ndarray) -> np.ndarray:
    """Pass rows through some layers."""
    # In float64, so that a row's float32 result does not depend on the rows batched with it.
    wide = [layer._replace(kernel=layer.kernel.astype(np.float64)) for layer in layers]
    size = max(_CHUNK_VALUES // max(max(layer.kernel.shape) for layer in layers), 128)
    if patches := [layer.patch_values for layer in layers if layer.grid]:
        size = max(_CHUNK_VALUES // max(patches), 8)
    parts = []
    for start in range(0, max(len(values), 1), size):
        x = values[start : start + size].astype(np.float64)
        for layer in wide:
            x = layer(x)
        parts.append(x.astype(np.float32))
    return np.concatenate(parts)
