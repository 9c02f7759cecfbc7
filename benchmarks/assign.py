"""`assign` and `transform` against Spark's plain read and write of the table, in one session."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import table, timed
from dnm_spark import pipeline
from dnm_spark.ml import DeepNeuralMapModel
from dnm_spark.spark.runtime.session import own_session

OPTIONS = pipeline.Options(overwrite=True, quiet=True)


def run() -> None:
    row = table(
        "5,000,000 rows, seconds",
        *("Features", "Autoencoder", "Map", "Read and write", "dnm assign", "Ratio", "transform"),
    )
    with tempfile.TemporaryDirectory() as folder, own_session(None, None) as spark:
        run_folder, out, copy = (f"{folder}/{name}" for name in ("run", "out", "copy"))
        for n_features, kind in (12, "none"), (32, "basic"):
            few, many = (
                inputs.write_jittered(Path(folder, f"{n}-{kind}"), n, n_features, as_array=False)
                for n in (200_000, 5_000_000)
            )
            rows = spark.read.parquet(str(many))
            plain, _ = timed(partial(rows.write.parquet, copy, "overwrite"), 20, 3)
            for shape in "30x30", "300x300":
                pipeline.fit(few, run_folder, {"autoencoder": kind, "map": shape}, OPTIONS)
                ours, _ = timed(partial(pipeline.assign, run_folder, many, out, OPTIONS), 20, 3)
                placed = DeepNeuralMapModel.load(run_folder).transform(rows)
                every, _ = timed(partial(placed.write.parquet, copy, "overwrite"), 0)
                row(n_features, kind, shape, plain, ours, ours / plain, every)
