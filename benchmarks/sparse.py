"""`dnm fit` with two epochs on 200,000 cells by 20,000 genes, of which 5% are not zero."""

import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import anndata
import numpy as np
from scipy import sparse

from benchmarks.formats import counts
from benchmarks.measure import peak_memory, table, timed
from dnm_spark import Run


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as other:  # whose memory is then gone
            other.submit(_write, cells := Path(folder, "cells.h5ad")).result()
        command = [sys.executable, "-m", "dnm_spark", "fit", cells, "--label", "kind"]
        command += ["--max-epochs", "2"]  # further ones take no more memory
        with peak_memory() as peak:
            total, _ = timed(
                lambda: subprocess.run([*command, "--out", f"{folder}/run"], check=True)
            )
        metrics = Run(f"{folder}/run").metrics
    row = table("Seconds", *metrics["seconds"], "in all", "Peak GB", "Clusters", "Homogeneity")
    row(*metrics["seconds"].values(), total, peak(), metrics["n_clusters"], metrics["homogeneity"])


def _write(path: Path) -> None:
    data = anndata.AnnData(sparse.vstack([counts(20_000, 20_000, seed) for seed in range(10)]))
    data.obs["kind"] = np.arange(200_000) % 10
    data.write_h5ad(path)
