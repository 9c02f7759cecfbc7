"""The default deep map against the plain one, on rows that neither has seen."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import inputs
from dnm_spark import pipeline
from dnm_spark.comparison.design import Design
from dnm_spark.report.comparison import tables
from dnm_spark.spark.runtime.session import own_session
from dnm_spark.tables.arrays import as_lists


def run() -> None:
    with tempfile.TemporaryDirectory() as folder, own_session(None, None):
        fashion = Path(folder, "Fashion-MNIST.parquet")
        columns = {"pixels": as_lists(inputs.fashion()), "label": inputs.fashion_labels()}
        pq.write_table(
            pa.table(columns | {"split": np.repeat(["train", "test"], [60_000, 10_000])}), fashion
        )
        for path, settings, design in [
            (fashion, {"image": "28x28", "map": "20x25,100x100"}, Design(3, "split")),
            (inputs.TABLES / "pbmc68k_reduced.parquet", {}, Design(10)),
            (inputs.TABLES / "digits.parquet", {"image": "8x8"}, Design(5)),
            (inputs.TABLES / "landsat.parquet", {}, Design(5, "split")),
        ]:
            settings = {"label": "label", "autoencoder": "none,basic", **settings}
            options = pipeline.Options(overwrite=True, quiet=True)
            trials = pipeline.compare(path, Path(folder, "out"), settings, design, options)
            print(f"\n### {path.stem}\n\n{tables(trials)}", flush=True)
