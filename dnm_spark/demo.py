"""Small tables for `dnm demo` and the notebooks."""

import importlib.util
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from dnm_spark.storage import paths

SETTINGS = {"label": "digit", "image": (8, 8), "map": (60, 80)}


def digits() -> pd.DataFrame:
    """Alpaydin and Kaynak's optical digits (1998), as scikit-learn ships them."""
    spec = importlib.util.find_spec("sklearn")  # importing it would take over a second
    path = Path(str(spec and spec.origin)).parent / "datasets" / "data" / "digits.csv.gz"
    pixels = {f"pixel_{row}_{col}": float for row, col in np.ndindex(8, 8)}
    return pd.read_csv(path, names=[*pixels, "digit"], dtype=pixels)


def galaxies(count: int = 20_000) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A toy survey in ugrizy, and a sample of its brighter galaxies with their redshifts.

    A galaxy is a slope and a break at 400 nm, which moves through the bands with redshift.
    """
    random, bands = np.random.default_rng(0), np.array([365, 480, 620, 755, 870, 970])
    redshift, age = random.gamma(4, 0.18, (count, 1)), random.beta(0.5, 0.5, (count, 1))
    rest = np.log(bands / (1 + redshift) / 400)
    true = 20 + 3 * redshift + random.normal(0, 0.7, (count, 1))
    true = true - (0.3 + age) * (rest + 0.6 * np.tanh(8 * rest))
    errors = 0.01 + 0.2 * 10 ** (0.4 * (true - 26))
    seen = np.where(errors < 0.3, random.normal(true, errors), 99)
    survey = pd.DataFrame(seen, columns=[f"mag_{band}" for band in "ugrizy"])
    survey.insert(0, "objid", 2**60 + np.arange(count))
    has_spectrum = (survey.mag_i < 22.5) & (random.random(count) < 0.3)
    return survey, survey.assign(redshift=redshift)[has_spectrum].reset_index(drop=True)


def write_cells(path: str | Path, count: int = 1200) -> str | Path:
    """Simulated counts of five kinds of cell. Genes named KINDn_... mark kind n.

    There are eight samples, from two labs. The last four have more cells of kind 0.
    """
    import anndata
    from scipy import sparse

    random = np.random.default_rng(0)
    sample, marked = np.arange(count) % 8, np.arange(400) // 20
    kind = (random.integers(np.where(sample < 4, 0, -2), 5).clip(0))[:, None]
    rates = random.gamma(2, 0.15, 400) * np.where(marked == kind, 12, 1)
    rates *= random.lognormal(0, 0.4, (2, 400))[sample % 2]
    counts = random.poisson(rates * random.lognormal(0, 0.4, (count, 1)))
    genes = [f"KIND{n}_{i % 20}" if n < 5 else f"GENE{i}" for i, n in enumerate(marked)]
    genes[-10:] = [f"MT-{i}" for i in range(10)]
    about = {"kind": kind[:, 0], "sample": [f"s{n}" for n in sample]}
    cells = pd.DataFrame(about, [f"cell{i}" for i in range(count)])
    data = anndata.AnnData(sparse.csr_matrix(counts), cells, pd.DataFrame(index=genes))
    with tempfile.TemporaryDirectory() as folder:  # HDF5 seeks, which shared storage may refuse
        data.write_h5ad(copy := Path(folder, "cells.h5ad"))
        paths.write(paths.located(path), copy.read_bytes())
    return path


def samples() -> pd.DataFrame:
    """The sample sheet of `write_cells`."""
    names, conditions = [f"s{n}" for n in range(8)], ["control"] * 4 + ["treated"] * 4
    return pd.DataFrame({"sample": names, "lab": ["north", "south"] * 4, "condition": conditions})
