"""The memory of `dnm fit` on a biobank's genotypes and an atlas of cells. Needs 30 GB of disk."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.measure import table
from benchmarks.whole_tasks import timed_python, write_cells
from dnm_spark import Run


def run() -> None:
    genotypes()
    cells()


def genotypes(n_people: int = 10_000, n_variants: int = 500_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        truth = write_bed(path := Path(folder, "people.bed"), n_people, n_variants)
        _fit(f"{n_people:,} people by {n_variants:,} variants", path, truth)


def cells(n_files: int = 40, n_rows: int = 50_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (top := Path(folder, "cells")).mkdir()
        truth = [write_cells(top / f"{n:02}.h5ad", n_rows, 1, 0.15, n) for n in range(n_files)]
        _fit(f"{n_files * n_rows:,} cells", top, np.concatenate(truth), "--batch", "source_file")


def write_bed(path: Path, n_people: int, n_variants: int) -> np.ndarray:
    """Ten populations that have drifted apart by an Fst of 0.01, with 1% of the calls missing."""
    random, populations = np.random.default_rng(0), np.arange(n_people) % 10
    path.with_suffix(".fam").write_text("".join(f"0 p{i} 0 0 0 -9\n" for i in range(n_people)))
    path.with_suffix(".bim").write_text(
        "".join(f"1 rs{i} 0 {i + 1} A G\n" for i in range(n_variants))
    )
    with path.open("wb") as file:
        file.write(b"l\x1b\x01")
        for first in range(0, n_variants, 1000):
            common = random.uniform(0.02, 0.5, (size := min(1000, n_variants - first), 1))
            own = random.beta(99 * common, 99 * (1 - common), (size, 10))
            limits = np.minimum(256 * own, 255).round().astype("u1").take(populations, 1)
            a, b, lost = np.frombuffer(random.bytes(3 * limits.size), "u1").reshape(3, size, -1)
            dosages = (a < limits).view("u1") + (b < limits).view("u1")
            codes = np.where(lost < 3, np.uint8(1), 3 - dosages - (dosages >> 1))
            file.write(
                (
                    codes[:, ::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
                ).tobytes()
            )
    return populations


def _fit(title: str, path: Path, truth: np.ndarray, *flags: str) -> None:
    out = path.with_name("run")
    total, peak = timed_python("-m", "dnm_spark", "fit", path, *flags, "--out", out, patience=None)
    stages, found = Run(out).metrics["seconds"], pd.read_parquet(out / "assignments").cluster
    row = table(f"{title}: seconds", *stages, "in all", "Peak GB", "Adjusted Rand")
    row(*stages.values(), total, peak, adjusted_rand_score(truth, found))
