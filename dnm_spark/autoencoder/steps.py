"""Many optimiser steps in one XLA-compiled call, and the averaging of weights between calls.

A step takes tens of microseconds and an allreduce up to a hundred times that, so each rank takes
a round of steps alone and then all ranks average their weights. Horovod's `DistributedOptimizer`
is no alternative: with Keras 3 it silently leaves the ranks apart.
"""

import keras
import numpy as np
import tensorflow as tf

from dnm_spark.autoencoder.architectures import Autoencoder
from dnm_spark.autoencoder.ranks import Ranks


class Steps:
    """Rows come as (..., features + 1): the values, then the row's weight."""

    def __init__(
        self, model: Autoencoder, learning_rate: float, ranks: Ranks, share: float
    ) -> None:
        self.model, self._ranks, self._share = model, ranks, share
        self.optimizer = keras.optimizers.Adam(learning_rate)
        self.optimizer.build(model.variables)

    @tf.function(autograph=False)
    def round(self, batches: tf.Tensor) -> tf.Tensor:
        """One step per batch of (steps, batch, ...), then average. Returns the mean loss."""
        loss = self._steps(batches)
        horovod = self._ranks.horovod
        if horovod and self._ranks.size > 1:  # its operations cannot run inside XLA
            self.assign(horovod.allreduce(self.weights() * self._share, op=horovod.Sum))
        return loss

    @tf.function(jit_compile=True, autograph=False)
    def _steps(self, batches: tf.Tensor) -> tf.Tensor:
        def step(i: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rows = batches[i]
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(self.model.losses(rows[:, :-1]) * rows[:, -1])
            variables = self.model.variables
            self.optimizer.apply(tape.gradient(loss, variables), variables)
            return i + 1, total + loss

        count = batches.shape[0]
        return tf.while_loop(lambda i, _: i < count, step, (0, 0.0))[1] / count

    @tf.function(jit_compile=True, autograph=False)
    def weights(self) -> tf.Tensor:
        return tf.concat([tf.reshape(variable, [-1]) for variable in self.model.variables], 0)

    @tf.function(jit_compile=True, autograph=False)
    def assign(self, weights: tf.Tensor) -> None:
        variables = self.model.variables
        parts = tf.split(weights, [int(np.prod(variable.shape)) for variable in variables])
        for variable, part in zip(variables, parts, strict=True):
            variable.assign(tf.reshape(part, variable.shape))

    @tf.function(jit_compile=True, autograph=False)
    def total_loss(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self.model.losses(rows[:, :-1]) * rows[:, -1])
