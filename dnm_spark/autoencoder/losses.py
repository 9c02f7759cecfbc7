"""What training minimises: the reconstruction error, and the terms that shape the code."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from dnm_spark.autoencoder.architectures import KerasAutoencoder
from dnm_spark.autoencoder.counts import CountBaseline, deviances
from dnm_spark.autoencoder.network import Inlet
from dnm_spark.settings import AutoencoderSettings


class TrainingBatch(NamedTuple):
    """One step's inputs or, with one more axis in front, a round's."""

    values: Any  # (rows, inputs): placed but not yet centred, with NaN where missing
    weights: Any  # (rows,)
    pairs: Any  # (2 x pairs, inputs): some rows, then a near neighbour of each
    noise: Any  # to add to the values and the pairs; (1, 1) zeros for none
    jitter: Any  # likewise for the codes, in units of their spread
    totals: Any = None  # (rows,), of counts
    batches: Any = None  # (rows,)
    seen: Any = None  # for the values and the pairs: a mask of those that the encoder gets


class Objective:
    """The loss function: the reconstruction error, plus the terms that the settings switch on."""

    def __init__(
        self,
        model: KerasAutoencoder,
        inlet: Inlet,
        settings: AutoencoderSettings,
        baseline: CountBaseline | None = None,
    ) -> None:
        self._baseline = baseline
        self.model, self._n_features, self._settings = model, len(inlet.places), settings
        self._mean, self._spread = inlet.placed(inlet.mean[None]), inlet.spread
        #: While fine-tuning: the map's neurons, and the centre of each one's cluster.
        self.map: tuple[tf.Variable, tf.Variable] | None = None

    def __call__(self, batch: TrainingBatch) -> tuple[tf.Tensor, tf.Tensor]:
        """The loss, and the reconstruction's part in it. Missing values count as 0."""
        model, settings, n = self.model, self._settings, batch.values.shape[0]
        given = (tf.concat([batch.values, batch.pairs], 0) - self._mean) / self._spread
        known = ~tf.math.is_nan(given)
        inputs = tf.where(known, given + batch.noise, 0.0)
        if batch.seen is not None:
            seen = tf.cast(batch.seen, tf.float32)
            inputs *= seen / tf.maximum(tf.reduce_mean(seen), 1e-3)
        codes = model.encoder(inputs)
        latent = codes[:n]

        def mean(per_row: tf.Tensor) -> tf.Tensor:
            return tf.reduce_mean(per_row * batch.weights)

        blurred = latent
        if batch.pairs.shape[0] or self._baseline:
            variance = tf.reduce_mean(tf.math.reduce_variance(latent, 0))
            blurred += batch.jitter * tf.sqrt(variance + 1e-12)
        if batch.batches is not None:
            blurred = tf.concat([blurred, tf.gather(model.batch_codes, batch.batches)], 1)
        if self._baseline:
            errors = self._deviances(batch, known[:n], model.decoder(blurred))
        else:
            errors = tf.square(tf.where(known[:n], model.decoder(blurred) - given[:n], 0.0))
            errors /= self._n_features
        loss = unexplained = mean(tf.reduce_sum(errors, 1))
        if settings.autoencoder == "sparse":
            loss += settings.penalty * mean(tf.reduce_sum(tf.abs(latent), 1))
        if settings.autoencoder == "contractive":
            loss += settings.penalty * mean(jacobian_norms(model.encoder, inputs[:n]))
        if batch.pairs.shape[0]:
            weight = settings.neighbours_weigh(self._n_features)
            loss += weight * neighbour_loss(*tf.split(codes[n:], 2))
        if self.map:
            loss += settings.cluster_weight * mean(cluster_losses(latent, *self.map))
        return loss, unexplained

    def _deviances(self, batch: TrainingBatch, known: tf.Tensor, decoded: tf.Tensor) -> tf.Tensor:
        """Each count's deviance, as a share of a typical row's if all cells were alike."""
        assert self._baseline
        (scale, log_rates, unit), totals = self._baseline, tf.maximum(batch.totals[:, None], 1e-3)
        counts = scale.counts(tf.where(known, batch.values, 0.0), totals, keras.ops)
        log_means = tf.minimum(decoded + log_rates, 5.0) + tf.math.log(totals)
        return tf.where(known, deviances(counts, log_means, keras.ops), 0.0) / unit


def jacobian_norms(encoder: keras.Sequential, inputs: tf.Tensor) -> tf.Tensor:
    """Per row, the squared Frobenius norm of a dense encoder's Jacobian.

    That is W1 D1 W2 D2 ..., with each layer's slopes on the diagonal of D. Many features enter
    through W1'W1, so that nothing is rows x features x latent.
    """
    slopes = []
    for layer in encoder.layers:
        before = inputs @ layer.kernel + layer.bias
        with tf.GradientTape() as tape:
            tape.watch(before)
            inputs = layer.activation(before)
        slopes.append(tape.gradient(inputs, before))
    first, *later = (layer.kernel for layer in encoder.layers)
    gram = tf.matmul(first, first, True)
    if len(later) == 1 and encoder.layers[-1].activation is keras.activations.linear:
        form = gram * tf.matmul(later[0], later[0], transpose_b=True)  # the same for every row
        return tf.reduce_sum(slopes[0] @ form * slopes[0], 1)
    rest = tf.linalg.diag(slopes[-1])  # (rows, latent, width of the layer reached)
    for kernel, slope in zip(later[::-1], slopes[-2::-1], strict=True):
        rest = tf.tensordot(rest, kernel, [[2], [1]]) * slope[:, None]
    if first.shape[0] < first.shape[1]:
        return tf.reduce_sum(tf.square(tf.tensordot(rest, first, [[2], [1]])), [1, 2])
    return tf.reduce_sum(tf.tensordot(rest, gram, 1) * rest, [1, 2])


def neighbour_loss(rows: tf.Tensor, neighbours: tf.Tensor) -> tf.Tensor:
    """A contrastive loss that draws each row to its own neighbour, and away from the others'.

    The similarity of two latent vectors is 1 / (1 + distance^2).
    """
    own = tf.math.log1p(tf.reduce_sum(tf.square(rows - neighbours), 1))
    return tf.reduce_mean(own + tf.math.log(tf.reduce_sum(1 / (1 + _squares(rows, neighbours)), 1)))


def cluster_losses(latent: tf.Tensor, neurons: tf.Tensor, centres: tf.Tensor) -> tf.Tensor:
    """Each row's squared distance from its cluster's centre, over the variance of all the rows.

    Shrinking the whole code gains nothing; only drawing clusters together and apart does.
    """
    own = tf.gather(centres, tf.argmin(_squares(latent, neurons), 1))
    variance = tf.reduce_sum(tf.math.reduce_variance(tf.concat([latent, own], 0), 0))
    return tf.reduce_sum(tf.square(latent - own), 1) / (variance + 1e-12)


def _squares(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    lengths = tf.reduce_sum(tf.square(a), 1)[:, None] + tf.reduce_sum(tf.square(b), 1)
    return tf.maximum(lengths - 2 * tf.matmul(a, b, transpose_b=True), 0)
