"""The autoencoder on Spark: two ranks against one, and encoding against a plain copy."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.measure import table, timed
from dnm_spark.model.trained import Model
from dnm_spark.settings import Settings
from dnm_spark.spark.io.table import ParquetTable
from dnm_spark.spark.io.writing import write
from dnm_spark.spark.runtime.cleanup import spark_work
from dnm_spark.spark.runtime.session import own_session
from dnm_spark.spark.stages.autoencoder import train_autoencoder
from dnm_spark.spark.stages.encode import encode
from dnm_spark.storage.relay import watching
from dnm_spark.tables.learning import chosen, learn_preparation

ROWS, FEATURES, EPOCHS = 4_000_000, 32, 30


def run() -> None:
    with tempfile.TemporaryDirectory() as scratch, own_session(None, None) as spark, spark_work():
        folder = inputs.write_jittered(Path(scratch, "rows"), ROWS, FEATURES, as_array=False)
        source = ParquetTable.written(spark, folder)
        selection, preparation = learn_preparation(source, *chosen(source, Settings()), Settings())
        network = _two_against_one(selection, preparation, Path(scratch, "log"))

        row = table(f"{ROWS:,} x {FEATURES}", "Encode", "Spark's read and write", "Ratio")
        latent = encode(selection, Model(Settings(), preparation, {}, network))
        ours, _ = timed(lambda: write(latent, Path(scratch, "latent")), 99, 2)
        rows = spark.read.parquet(str(folder))
        plain, _ = timed(lambda: rows.write.parquet(f"{scratch}/out", "overwrite"), 99, 2)
        row(ours, plain, ours / plain)


def _two_against_one(selection, preparation, log: Path):
    """Two ranks get more and more epochs, until they match one rank on rows that neither saw."""
    row = table(
        f"Ranks of one thread on {ROWS:,} x {FEATURES}",
        *(
            "Ranks",
            "Epochs",
            "Learning rate",
            "Loss on new rows",
            "Seconds in epochs",
            "Seconds in all",
        ),
    )
    unseen = preparation(inputs.jittered(200_000, FEATURES, seed=99).astype(float), None).values

    def train(workers: int, epochs: int, rate: float = Settings().learning_rate):
        settings = Settings(
            workers=workers,
            learning_rate=rate,
            max_epochs=epochs,
            early_stopping=False,
            neighbour_weight=0,
        )
        seen: dict[int, float] = {}  # when an epoch ended
        with watching(log, lambda line: seen.update({int(line.split()[0]): time.perf_counter()})):
            whole, trained = timed(
                lambda: train_autoencoder(selection, preparation, settings, log), 0
            )
        shutil.rmtree(log)
        first = min(seen)
        network = trained.network
        loss = float(np.mean((network.decode(network.encode(unseen)) - unseen) ** 2))
        row(
            workers,
            epochs,
            str(rate),
            f"{loss:.4f}",
            (seen[epochs] - seen[first]) * epochs / max(epochs - first, 1),
            whole,
        )
        return loss, network

    train(2, 2)  # loads TensorFlow in both workers
    target, network = train(1, EPOCHS)
    train(1, EPOCHS, 0.006)  # longer strides help one rank too
    for epochs in range(EPOCHS - 3, 2 * EPOCHS + 1, 3):
        if train(2, epochs)[0] <= target:
            break
    return network
