"""Upsampling, a convolution and max pooling as one matrix product.

XLA's own convolutions are ten times slower than Keras's plain ones on a CPU, and its matrix
products are fast. The outputs that pooling compares, or that upsampling makes of one pixel, are
computed side by side as phases of one wider kernel, which keeps the matrices small and square.
"""

import keras
import numpy as np
import tensorflow as tf

Pair = tuple[int, int]


class Convolution(keras.layers.Layer):
    """A convolutional `network.Layer` in Keras. Its window is 3 along each side longer than 1."""

    def __init__(
        self,
        filters: int,
        activation: str,
        grid: Pair,
        upsample: Pair = (1, 1),
        pool: Pair = (1, 1),
    ) -> None:
        super().__init__()
        self.filters, self.activation = filters, keras.activations.get(activation)
        self.grid, self.upsample, self.pool = grid, upsample, pool

    def build(self, shape: tuple[int, int]) -> None:
        window = [3 if side > 1 else 1 for side in np.multiply(self.grid, self.upsample)]
        channels = shape[1] // (self.grid[0] * self.grid[1])
        self.kernel = self.add_weight((*window, channels, self.filters), "glorot_uniform")
        self.bias = self.add_weight((self.filters,), "zeros")

    def compute_output_shape(self, shape: tuple[int, int]) -> tuple[int, int]:
        pixels = np.prod(np.multiply(self.grid, self.upsample) // self.pool)
        return shape[0], int(pixels) * self.filters

    def call(self, rows: tf.Tensor) -> tf.Tensor:
        down, across = map(_phases, self.kernel.shape[:2], self.upsample, self.pool)
        kernel = tf.einsum("pay,qbx,yxcf->abcpqf", down, across, self.kernel)
        x = tf.reshape(rows, (-1, *self.grid, kernel.shape[2]))
        x = self._product(x, tf.reshape(kernel, (*kernel.shape[:3], -1)))
        if self.pool != (1, 1):
            x, *others = tf.split(x, len(down) * len(across), 3)
            for other in others:
                x = tf.maximum(x, other)
        else:
            x = tf.reshape(x, (-1, *self.grid, len(down), len(across) * self.filters))
            x = tf.transpose(x, (0, 1, 3, 2, 4))
        x = self.activation(tf.reshape(x, (-1, self.filters)) + self.bias)
        return tf.reshape(x, (-1, self.compute_output_shape(rows.shape)[1]))

    def _product(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        *window, channels, outputs = kernel.shape
        (height, width), (down, across) = self.grid, self.pool
        margins = [(0, 0), *((side // 2,) * 2 for side in self.kernel.shape[:2]), (0, 0)]
        taps = [
            np.s_[:, i : i + height : down, j : j + width : across] for i, j in np.ndindex(*window)
        ]
        if outputs < channels:  # multiply first, so that it is the narrower side that is shifted
            by_tap = tf.reshape(tf.transpose(kernel, (2, 0, 1, 3)), (channels, -1))
            parts = tf.split(tf.tensordot(x, by_tap, 1), len(taps), 3)
            return tf.add_n([tf.pad(p, margins)[tap] for p, tap in zip(parts, taps, strict=True)])
        padded = tf.pad(x, margins)
        patches = tf.concat([padded[tap] for tap in taps], 3)
        return tf.tensordot(patches, tf.reshape(kernel, (-1, outputs)), 1)


def _phases(window: int, upsample: int, pool: int) -> np.ndarray:
    """Tabulate which input pixel each tap of each phase falls on, as (phase, pixel, tap)."""
    phase, tap = np.ogrid[: upsample * pool, :window]
    pixel = (phase + tap - window // 2) // upsample + window // 2
    return np.eye(window + pool - 1, dtype=np.float32)[pixel].swapaxes(1, 2)
