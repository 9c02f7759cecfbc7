"""Each kind's layers and terms, held to Keras's own layers and to autodiff."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dnm_spark.autoencoder.architectures import KerasAutoencoder, as_arrays
from dnm_spark.autoencoder.grid import Grid
from dnm_spark.autoencoder.losses import Objective, TrainingBatch, jacobian_norms, neighbour_loss
from dnm_spark.autoencoder.network import Inlet, Network
from dnm_spark.errors import DnmError
from dnm_spark.settings import Settings
from tests.reference_networks import plain_keras

ACTIVATIONS = st.sampled_from(["relu", "tanh", "sigmoid"])


def built(n_features, rng, **options):
    chosen = Settings(**options)
    grid = Grid.of(chosen, n_features)
    model = KerasAutoencoder(n_features, grid, chosen)
    for variable in model.variables:
        variable.assign(rng.normal(scale=0.4, size=variable.shape))
    return model, grid, chosen


@settings(max_examples=25)
@given(
    st.tuples(st.integers(1, 11), st.integers(1, 11), st.integers(1, 3)),
    st.lists(st.integers(1, 14), min_size=1, max_size=4),
    ACTIVATIONS,
)
def test_convolutions_of_any_shape_equal_plain_keras(image, filters, activation):
    rng, n = np.random.default_rng(0), int(np.prod(image))
    model, grid, _ = built(
        n, rng, autoencoder="conv", image=image, filters=filters, activation=activation
    )
    inlet = Inlet(np.zeros(n, "f4"), 1.0, grid.places([True] * n), grid.width)
    network = Network(inlet, as_arrays(model.encoder), as_arrays(model.decoder))
    X = rng.normal(size=(3, n)).astype("f4")
    inputs, close = np.nan_to_num(inlet(X)), {"rtol": 1e-3, "atol": 2e-3}
    latent = plain_keras(network.encoder)(inputs).numpy()
    np.testing.assert_allclose(model.encoder(inputs), latent, **close)
    np.testing.assert_allclose(network.encode(X), latent, **close)
    outputs = plain_keras(network.decoder)(latent).numpy()
    np.testing.assert_allclose(model.decoder(latent), outputs, **close)
    np.testing.assert_allclose(network.decode(latent), outputs[:, inlet.places], **close)
    assert network.encode(X[:0]).shape == (0, network.n_latent)


def test_the_image_network_is_the_papers():
    model, grid, _ = built(784, np.random.default_rng(0), autoencoder="denoising", image=(28, 28))
    assert [layer.pool for layer in as_arrays(model.encoder) if layer.grid] == [(2, 2)] * 3
    upsamplings = [layer.upsample for layer in as_arrays(model.decoder) if layer.grid]
    assert upsamplings == [(1, 1), (2, 2), (2, 2), (2, 2)]
    assert grid.places([False] * 27 + [True] * 2 + [False] * 755).tolist() == [27, 32]


def test_an_image_of_another_size_is_refused():
    with pytest.raises(DnmError, match="--image 8x8 has 64 values, but there are 65 features"):
        Grid.of(Settings(image=(8, 8)), 65)


@settings(max_examples=20)
@example([7], "tanh", "linear")
@example([7, 3], "relu", "linear")
@given(st.lists(st.integers(1, 7), max_size=3), ACTIVATIONS, ACTIVATIONS | st.just("linear"))
def test_the_contractive_term_equals_autodiff(hidden, activation, last):
    rng = np.random.default_rng(0)
    model, *_ = built(
        5, rng, hidden=hidden, latent=3, activation=activation, latent_activation=last
    )
    x, weights = tf.constant(rng.normal(size=(4, 5)), tf.float32), model.encoder.trainable_variables
    with tf.GradientTape(persistent=True) as outer:
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            columns = tf.unstack(model.encoder(x), axis=1)
        expected = sum(tf.reduce_sum(tape.gradient(column, x) ** 2, 1) for column in columns)
        found = jacobian_norms(model.encoder, x)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-9)
    for kernel in weights[::2]:
        ours, theirs = outer.gradient(found, kernel), outer.gradient(expected, kernel)
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("kind", ["basic", "sparse", "contractive", "denoising"])
def test_the_papers_losses_by_hand(rng, kind):
    options = {"hidden": [], "latent": 3, "latent_activation": "sigmoid", "penalty": 0.3}
    model, _, chosen = built(5, rng, autoencoder=kind, **options)
    W, b, V, c = (variable.numpy() for variable in model.variables)
    x, weights = rng.normal(size=(6, 5)).astype("f4"), rng.random(6, "f4")
    x[0, 1] = np.nan
    noise = rng.normal(size=(6, 5)).astype("f4") * (kind == "denoising")
    h = 1 / (1 + np.exp(-(np.nan_to_num(x + noise) @ W + b)))
    error = np.nansum((h @ V + c - x) ** 2, axis=1) / 5
    terms = {"sparse": h.sum(axis=1), "contractive": (h * (1 - h)) ** 2 @ (W**2).sum(axis=0)}
    inlet = Inlet(np.full(5, 3, "f4"), 2.0, np.arange(5), 5)
    batch = TrainingBatch(*map(tf.constant, (2 * x + 3, weights, x[:0], noise, 0.0)))
    expected = np.mean((error + 0.3 * terms.get(kind, 0)) * weights), np.mean(error * weights)
    np.testing.assert_allclose(Objective(model, inlet, chosen)(batch), expected, rtol=1e-5)


def test_the_neighbour_term_by_hand():
    rows, neighbours = tf.constant([[0.0], [3.0]]), tf.constant([[1.0], [3.0]])
    shares = [(1 / 2) / (1 / 2 + 1 / 10), 1 / (1 + 1 / 5)]
    assert float(neighbour_loss(rows, neighbours)) == pytest.approx(-np.log(shares).mean())
