"""Redshifts of the simulated DC2 galaxies by `dnm lookup`, against 7 nearest neighbours."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from benchmarks import inputs
from benchmarks.measure import table
from dnm_spark import pipeline
from dnm_spark.spark.runtime.session import own_session

FEATURES = ["u-g", "g-r", "r-i", "i-z", "z-y", "i"]
QUIET = pipeline.Options(overwrite=True, quiet=True)


def run() -> None:
    known, wanted = _galaxies()
    truth = wanted.redshift.to_numpy()
    row = table("DC2 redshifts", "Method", "Scatter", "Outliers, %", "Within the uncertainty, %")

    def report(method: str, guess: np.ndarray, doubt: np.ndarray | None = None) -> None:
        error = (guess - truth) / (1 + truth)
        scatter = 1.4826 * np.median(np.abs(error - np.median(error)))
        within = "" if doubt is None else 100 * float(np.mean(np.abs(guess - truth) < doubt))
        row(method, float(scatter), 100 * float(np.mean(np.abs(error) > 0.15)), within)

    spread = wanted[FEATURES].std()
    index = NearestNeighbors(n_neighbors=7).fit(known[FEATURES] / spread)
    near = known.redshift.to_numpy()[index.kneighbors(wanted[FEATURES] / spread)[1]]
    report("7 nearest neighbours, median", np.median(near, axis=1))
    report("7 nearest neighbours, mean", near.mean(axis=1))
    with tempfile.TemporaryDirectory() as scratch, own_session(None, None):
        names = "known.parquet", "wanted.parquet", "run", "out"
        reference, survey, run_folder, out = (Path(scratch, name) for name in names)
        known.to_parquet(reference)
        wanted[FEATURES].to_parquet(survey)
        for kind, shape in ("none", "30x30"), ("none", "300x300"), ("basic", "300x300"):
            pipeline.fit(survey, run_folder, {"autoencoder": kind, "map": shape}, QUIET)
            pipeline.lookup(run_folder, reference, "redshift", out, options=QUIET, extrapolate=True)
            found = pd.read_parquet(out / "rows").sort_values("row_id")
            report(f"{shape}, autoencoder {kind}", found.prediction, found.uncertainty)


def _galaxies() -> list[pd.DataFrame]:
    """Colours and a magnitude. No detection counts as the training file's near-faintest one."""
    tables, faintest = [], None
    for part in "train", "test":
        with h5py.File(inputs.TABLES / "native" / f"dc2_simulated_{part}.hdf5") as file:
            bands = np.stack([file[f"photometry/mag_{band}_lsst"][:] for band in "ugrizy"], axis=1)
            redshift = file["photometry/redshift"][:]
        bands[bands > 90] = np.nan
        faintest = np.nanquantile(bands, 0.99, axis=0) if faintest is None else faintest
        bands = np.where(np.isnan(bands), faintest, bands)
        values = np.column_stack([-np.diff(bands), bands[:, 3]])
        tables.append(pd.DataFrame(values, columns=FEATURES).assign(redshift=redshift))
    return tables
