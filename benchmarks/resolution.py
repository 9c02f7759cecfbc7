"""Low against high resolution, through `dnm compare`. Writes `dnm-paper/`."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import inputs
from dnm_spark import pipeline
from dnm_spark.report.comparison import tables
from dnm_spark.spark.runtime.session import own_session


def run() -> None:
    settings = {"label": "label", "autoencoder": "none", "map": "20x20,100x100,400x400"}
    with tempfile.TemporaryDirectory() as folder, own_session(None, None):
        for name in "letter", "clamp_malware", "kdd99":
            features, labels, is_test = inputs.labelled(name)
            path = Path(folder, f"{name}.parquet")
            features.assign(label=labels, split=np.where(is_test, "test", "train")).to_parquet(path)
            design, options = pipeline.Design(1, "split"), pipeline.Options(True, quiet=True)
            trials = pipeline.compare(path, f"dnm-paper/{name}", settings, design, options)
            print(f"\n### {name}\n\n{tables(trials)}", flush=True)
