"""The encoders and decoders in Keras. All take and give flat rows."""

import math

import keras
import numpy as np

from dnm_spark.autoencoder.convolution import Convolution
from dnm_spark.autoencoder.grid import Grid
from dnm_spark.autoencoder.network import Layer
from dnm_spark.settings import AutoencoderSettings

BATCH_CODE = 8  # numbers that the decoder learns for each batch


class KerasAutoencoder:
    """The encoder and the decoder that the settings describe, as trainable Keras models.

    With `n_batches`, the decoder is also told each row's batch, so that the code need not say it.
    """

    def __init__(
        self, n_features: int, grid: Grid | None, settings: AutoencoderSettings, n_batches: int = 0
    ) -> None:
        down, up = _convolutional(grid, settings) if grid else _dense(n_features, settings)
        latent = settings.n_latent(n_features)
        # Biases above zero start ReLU units alive; with zeros a short code can lose most of them.
        start = keras.initializers.Constant(settings.latent_activation == "relu")
        code = keras.layers.Dense(latent, settings.latent_activation, bias_initializer=start)
        inputs = keras.Input((grid.width if grid else n_features,))
        self.encoder = keras.Sequential([inputs, *down, code])
        self.decoder = keras.Sequential(
            [keras.Input((latent + BATCH_CODE * bool(n_batches),)), *up]
        )
        self.variables = [*self.encoder.trainable_variables, *self.decoder.trainable_variables]
        if n_batches:
            self.batch_codes = keras.Variable(np.zeros((n_batches, BATCH_CODE), np.float32))
            self.variables.append(self.batch_codes)

    def decoder_arrays(self) -> list[Layer]:
        """The decoder in plain arrays, as it is for the average batch."""
        (first, *rest), latent = as_arrays(self.decoder), self.encoder.layers[-1].units
        if len(first.kernel) > latent:
            bias = first.bias + self.batch_codes.numpy().mean(axis=0) @ first.kernel[latent:]
            first = first._replace(kernel=first.kernel[:latent], bias=bias)
        return [first, *rest]


def _dense(n_features: int, settings: AutoencoderSettings) -> tuple[list, list]:
    hidden = settings.hidden_widths(n_features)
    down, up = (
        [keras.layers.Dense(width, settings.activation) for width in widths]
        for widths in (hidden, hidden[::-1])
    )
    start = "zeros" if settings.loss == "counts" else "glorot_uniform"
    return down, [*up, keras.layers.Dense(n_features, kernel_initializer=start)]


def _convolutional(grid: Grid, settings: AutoencoderSettings) -> tuple[list, list]:
    """Build the encoder's and the decoder's layers for an image.

    The encoder has stages of convolution and pooling. The decoder has one convolution more than it
    has upsamplings.
    """
    filters, activation, last = settings.filters, settings.activation, grid.stages
    down = [
        Convolution(filters[s], activation, grid.sides(s), pool=grid.pool(s)) for s in range(last)
    ]
    up = [
        keras.layers.Dense(math.prod(grid.sides(last)) * filters[-1], activation),
        Convolution(filters[-1], activation, grid.sides(last)),
    ]
    for s in reversed(range(last)):
        outputs = (filters[s - 1], activation) if s else (grid.image[2], "linear")
        up.append(Convolution(*outputs, grid.sides(s + 1), upsample=grid.pool(s)))
    return down, up


def as_arrays(model: keras.Sequential) -> list[Layer]:
    """Copy a Keras model's layers into plain arrays."""
    return [
        Layer(
            layer.kernel.numpy(),
            layer.bias.numpy(),
            layer.activation.__name__,
            *((layer.grid, layer.upsample, layer.pool) if isinstance(layer, Convolution) else ()),
        )
        for layer in model.layers
    ]
