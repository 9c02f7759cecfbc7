"""The autoencoder in Keras, and its loss."""

import keras
import tensorflow as tf

from dnm_spark.autoencoder.network import Dense
from dnm_spark.settings import AutoencoderSettings


class Autoencoder:
    """Dense layers down to a linear code and back. A linear code has no units that can die."""

    def __init__(self, n_features: int, settings: AutoencoderSettings) -> None:
        latent = settings.n_latent(n_features)
        self.encoder = _dense_stack(n_features, settings.hidden, latent)
        self.decoder = _dense_stack(latent, settings.hidden[::-1], n_features)
        self.variables = [*self.encoder.trainable_variables, *self.decoder.trainable_variables]

    def losses(self, values: tf.Tensor) -> tf.Tensor:
        """Each row's mean squared reconstruction error, in which a missing value counts as 0."""
        known = ~tf.math.is_nan(values)
        inputs = tf.where(known, values, 0.0)
        errors = tf.where(known, self.decoder(self.encoder(inputs)) - inputs, 0.0)
        return tf.reduce_mean(tf.square(errors), axis=1)


def _dense_stack(inputs: int, hidden: list[int], outputs: int) -> keras.Sequential:
    layers = [keras.layers.Dense(width, activation="relu") for width in hidden]
    return keras.Sequential([keras.Input((inputs,)), *layers, keras.layers.Dense(outputs)])


def as_arrays(model: keras.Sequential) -> list[Dense]:
    return [
        Dense(layer.kernel.numpy(), layer.bias.numpy(), layer.activation.__name__)
        for layer in model.layers
    ]
