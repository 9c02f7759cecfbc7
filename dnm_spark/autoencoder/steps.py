"""Many optimiser steps in one XLA-compiled call, and the averaging of weights between calls.

A step takes tens of microseconds and an allreduce up to a hundred times that, so each rank takes
a round of steps alone and then all ranks average their weights. Horovod's `DistributedOptimizer`
is no alternative: with Keras 3 it silently leaves the ranks apart.
"""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from dnm_spark.autoencoder.losses import Objective, TrainingBatch
from dnm_spark.autoencoder.ranks import Ranks

MOMENTUM = 0.7


class Steps:
    """One rank's optimiser, with its compiled steps. `share` is its weight in the average."""

    def __init__(self, objective: Objective, ranks: Ranks, share: float) -> None:
        self._objective, self._ranks, self._share = objective, ranks, share
        self._variables = objective.model.variables
        self.optimizer = keras.optimizers.Adam()
        self.optimizer.build(self._variables)
        self._agreed = tf.Variable(self._flat())  # the weights that all ranks last had
        self._velocity = tf.Variable(tf.zeros_like(self._agreed))

    def state(self) -> dict[str, np.ndarray]:
        """The weights and every rank's optimiser. All ranks must call this together."""
        own = (np.asarray(variable.numpy())[None] for variable in self.optimizer.variables)
        adam = {f"adam.{i}": self._ranks.gather(values) for i, values in enumerate(own)}
        return adam | {"weights": self.weights().numpy(), "velocity": self._velocity.numpy()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Go on from a `state`."""
        self.assign(state["weights"])
        self._velocity.assign(state["velocity"])
        for i, variable in enumerate(self.optimizer.variables):
            variable.assign(state[f"adam.{i}"][self._ranks.rank])

    @tf.function(autograph=False)
    def round(self, batches: TrainingBatch) -> None:
        """Take one step per batch, then average the weights of all ranks."""
        self._steps(batches)
        horovod = self._ranks.horovod
        if self._ranks.size > 1:  # its operations cannot run inside XLA
            self._go_beyond(horovod.allreduce(self.weights() * self._share, op=horovod.Sum))

    @tf.function(jit_compile=True, autograph=False)
    def _go_beyond(self, average: tf.Tensor) -> None:
        """Move past the ranks' average with momentum.

        An average is steadier than one rank but gets no further; momentum trades that back.
        """
        velocity = MOMENTUM * self._velocity + average - self._agreed
        self._velocity.assign(velocity)
        self.assign(average + MOMENTUM * velocity)

    @tf.function(jit_compile=True, autograph=False)
    def _steps(self, batches: TrainingBatch) -> None:
        def step(batch: TrainingBatch) -> tuple[float, float]:
            with tf.GradientTape() as tape:
                loss, _ = self._objective(batch)
            self.optimizer.apply(tape.gradient(loss, self._variables), self._variables)
            return 0.0, 0.0

        _means(step, batches)

    @tf.function(jit_compile=True, autograph=False)
    def evaluate(self, batches: TrainingBatch) -> tf.Tensor:
        """The mean loss and the mean reconstruction error."""
        return _means(self._objective, batches)

    @tf.function(jit_compile=True, autograph=False)
    def weights(self) -> tf.Tensor:
        """All the network's weights as one vector."""
        return self._flat()

    def _flat(self) -> tf.Tensor:
        return tf.concat([tf.reshape(variable, [-1]) for variable in self._variables], 0)

    @tf.function(jit_compile=True, autograph=False)
    def assign(self, weights: tf.Tensor) -> None:
        """Set the network's weights from one vector."""
        self._agreed.assign(weights)
        parts = tf.split(weights, [int(np.prod(variable.shape)) for variable in self._variables])
        for variable, part in zip(self._variables, parts, strict=True):
            variable.assign(tf.reshape(part, variable.shape))


def _means(two_figures: Callable[[TrainingBatch], tuple], batches: TrainingBatch) -> tf.Tensor:
    def add(i: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        batch = TrainingBatch(*(None if part is None else part[i] for part in batches))
        return i + 1, total + two_figures(batch)

    count = batches.values.shape[0]
    return tf.while_loop(lambda i, _: i < count, add, (0, tf.zeros(2)))[1] / count
