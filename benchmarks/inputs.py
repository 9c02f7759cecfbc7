"""The benchmarks' data, all float32."""

import gzip
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.decomposition import PCA

from dnm_spark.tables.arrays import as_lists

FASHION = Path(os.environ.get("DNM_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
TABLES = Path(os.environ.get("DNM_TABLES", Path(__file__).resolve().parents[2] / "shared" / "data"))


@cache
def fashion(n_features: int = 784) -> np.ndarray:
    """Fashion-MNIST (Xiao, Rasul and Vollgraf 2017), or its first principal components."""
    if n_features < 784:
        return (
            PCA(n_features, svd_solver="covariance_eigh").fit_transform(fashion()).astype("f4", "C")
        )
    return _idx("images-idx3", 16).reshape(-1, 784) / np.float32(255)


def fashion_labels() -> np.ndarray:
    return _idx("labels-idx1", 8)


def _idx(kind: str, header: int) -> np.ndarray:
    if not FASHION.is_dir():
        raise SystemExit("Install Debian's dataset-fashion-mnist, or set DNM_FASHION_MNIST.")
    files = [FASHION / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
    return np.concatenate(
        [np.frombuffer(gzip.decompress(f.read_bytes())[header:], "u1") for f in files]
    )


def gaussian(n_rows: int, n_features: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n_rows, n_features), np.float32)


def ribbons(n_rows: int, n_features: int = 16) -> np.ndarray:
    """Twenty curved three-dimensional groups of unequal sizes, with noise."""
    random = np.random.default_rng(1)
    bends = random.normal(size=(20, 3, n_features)).astype("f4")
    centres = random.normal(size=(20, n_features)).astype("f4")
    group = random.choice(20, n_rows, p=np.arange(1, 21) / 210)
    rows = 0.1 * random.standard_normal((n_rows, n_features), np.float32)
    for number, (bend, centre) in enumerate(zip(bends, centres, strict=True)):
        own = group == number
        rows[own] += centre + np.sin(random.random((own.sum(), 3), np.float32) @ bend)
    return rows


def small_tables() -> Iterator[tuple[str, np.ndarray]]:
    yield "Fashion 12", fashion(12)
    if (quasars := TABLES / "sdss_quasars.parquet").exists():
        magnitudes = pd.read_parquet(quasars).filter(regex="^._mag$").to_numpy(np.float32)
        yield "SDSS 5", np.ascontiguousarray(magnitudes[(magnitudes > 0).all(axis=1)])
    else:
        print(f"(No SDSS quasars in {TABLES}; set DNM_TABLES.)")
    yield "Fashion 64", fashion(64)
    yield "Fashion 784", fashion()
    yield "Gaussian 12", gaussian(70_000, 12)
    yield "Gaussian 64", gaussian(70_000, 64)


def labelled(name: str) -> tuple[pd.DataFrame, pd.Series, np.ndarray]:
    """Features with text one-hot and heavy tails logged, labels, and which rows are for testing."""
    table = pd.read_parquet(TABLES / f"{name}.parquet")
    is_test = table.pop("split") == "test" if "split" in table else np.arange(len(table)) % 5 == 0
    labels, table = (
        table.pop("label"),
        table.drop(columns=["attack", "difficulty"], errors="ignore"),
    )
    features = pd.get_dummies(table, dtype=np.float32).astype(np.float32)
    return features if name == "letter" else np.arcsinh(features), labels, np.asarray(is_test)


def jittered(n_rows: int, n_features: int = 12, seed: int = 0) -> np.ndarray:
    """Fashion-MNIST's principal components, drawn again and again with 5% noise."""
    base, random = fashion(n_features), np.random.default_rng(seed)
    rows = random.standard_normal((n_rows, n_features), np.float32)
    rows *= 0.05 * base.std(axis=0)
    rows += base.take(random.integers(len(base), size=n_rows), axis=0)
    return rows


def write_jittered(folder: Path, n_rows: int, n_features: int = 12, as_array: bool = True) -> Path:
    """Files of at most a million rows: one column `latent` as in a run, or a column per feature."""
    folder.mkdir()
    size = min(n_rows // 2, 1_000_000)
    for part in range(n_rows // size):
        rows = jittered(size, n_features, seed=part)
        columns = (
            {"latent": as_lists(rows)} if as_array else {f"x{j}": x for j, x in enumerate(rows.T)}
        )
        pq.write_table(pa.table(columns), folder / f"{part:03}.parquet", use_dictionary=False)
    return folder
