"""The default schedule gives ordered, untwisted maps."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import scale

from dnm_spark import SOM


@pytest.mark.parametrize("topology", ["rect", "hex"])
@pytest.mark.parametrize("init", ["pca", "sample", "random"])
@pytest.mark.parametrize("shape", [(10, 10), (25, 40), (150, 150)])
def test_a_uniform_square_comes_out_ordered(rng, shape, init, topology):
    X = rng.random((100_000, 2))
    sheet = SOM(shape, topology, init=init).fit(X).codebook_
    down, right = np.diff(sheet, axis=0)[:, :-1], np.diff(sheet, axis=1)[:-1]
    areas = down[..., 0] * right[..., 1] - down[..., 1] * right[..., 0]
    assert (areas > 0).all() or (areas < 0).all(), "a twist or fold turns cells over"
    for lines in (sheet, sheet.swapaxes(0, 1)):
        ends = np.linalg.norm(lines[:, -1] - lines[:, 0], axis=1)
        lengths = np.linalg.norm(np.diff(lines, axis=1), axis=2).sum(axis=1)
        assert np.mean(lengths / ends) < 1.25, "stripes make lattice lines wind"


def test_a_torus_closes_round_a_torus(rng):
    angles = rng.uniform(0, 2 * np.pi, (20_000, 2))
    X = np.hstack([np.cos(angles), np.sin(angles)])
    som = SOM((30, 30), toroidal=True).fit(X)
    assert som.topographic_error(X) < 0.05


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        ("sdss_quasars", "^._mag$"),
        ("des_galaxies", "^MAG_.$"),
        *((name, "^(?!label$)") for name in ["digits", "landsat", "letter", "dim064", "nsl_kdd"]),
        *((name, "^(?!label$|Time$)") for name in ["flowsom_cytometry", "clamp_malware"]),
    ],
)
def test_real_tables_have_low_topographic_error(real_tables, table, columns):
    frame = pd.read_parquet(real_tables / f"{table}.parquet").filter(regex=columns)
    if "mag" in columns.lower():
        frame = frame.where(frame > 0)
    X = scale(frame.select_dtypes("number").to_numpy(np.float64))
    assert SOM().fit(X).topographic_error(X) < 0.05
