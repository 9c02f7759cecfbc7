"""Rows a second of training against Keras's `fit`: the same layers, loss and batch, one thread."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.measure import table, timed
from dnm_spark.autoencoder.ranks import Ranks, joined
from dnm_spark.autoencoder.shard import Shard
from dnm_spark.settings import Settings


def run() -> None:
    pixels, components = inputs.fashion(), inputs.fashion(64)
    small = pixels.reshape(-1, 28, 28)[:, 2:26:3, 2:26:3].reshape(-1, 64)
    cases = [
        ("64-12-64", components, {"hidden": []}),
        ("5-64-5-64-5", components[:, :5], {}),
        ("32-128-64-12 and back", components[:, :32], {}),
        ("784-256-64-12 and back", pixels[:20_000], {}),
        ("conv, 64 values", components[:20_000], {"autoencoder": "conv"}),
        ("conv, 784 values", pixels[:4000], {"autoencoder": "conv"}),
        ("conv, 8x8", small[:20_000], {"autoencoder": "conv", "image": (8, 8)}),
        ("conv, 28x28", pixels[:4000], {"autoencoder": "conv", "image": (28, 28)}),
    ]
    row = table(
        "Training at batch 128, rows a second",
        *("Network", "dnm-spark", "Keras fit", "Our lead", "With the default neighbour term"),
    )
    with joined(threads=1) as ranks:
        for name, X, options in cases:
            ours, training = _ours(X, Settings(neighbour_weight=0, **options), ranks)
            theirs = _keras(training, X)
            row(name, ours, theirs, ours / theirs, _ours(X, Settings(**options), ranks)[0])


def _ours(X: np.ndarray, settings: Settings, ranks: Ranks) -> tuple[float, object]:
    from dnm_spark.autoencoder.training import Training

    block = np.column_stack([X, np.ones(len(X), np.float32)])
    with tempfile.TemporaryDirectory() as folder:
        shard = Shard([block], block.shape[1], len(X), Path(folder), np.random.default_rng(0))
        training = Training(shard, [True] * X.shape[1], settings, ranks)
        feed = training.feed
        training.take(1, 1)  # compiles
        seconds = timed(lambda: training.take(feed.rounds, 1))[0]
    return feed.rounds * feed.steps * settings.batch_size / seconds, training


def _keras(training, X: np.ndarray) -> float:
    from tests.reference_networks import plain_keras

    network = training.network()
    model, X = plain_keras([*network.encoder, *network.decoder]), np.nan_to_num(network.inlet(X))
    model.compile("adam", "mse", steps_per_execution=32, jit_compile=True)
    model.fit(X, X, 128, verbose=0)
    return len(X) / timed(lambda: model.fit(X, X, 128, verbose=0))[0]
