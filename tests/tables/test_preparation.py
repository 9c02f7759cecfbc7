"""Each step against its plain formula, on the training table and on a new one."""

import tempfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dnm_spark.errors import DnmError
from dnm_spark.settings import Settings
from dnm_spark.spark.io.inputs import find_source
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.tables import photometry
from dnm_spark.tables.arrays import from_pandas
from dnm_spark.tables.extraction import Extractor
from dnm_spark.tables.layout import Layout
from dnm_spark.tables.learning import chosen, learn_preparation


@pytest.fixture
def learn(work, tmp_path, monkeypatch):
    """Also holds each preparation to two passes over the table."""

    def learn(data, **given):
        scratch = Path(tempfile.mkdtemp(dir=tmp_path))
        settings, passes, plain_map = Settings().changed(given), [], Scan.map
        table = find_source(work, data, {}, tmp_path).table(scratch)
        with monkeypatch.context() as patch:
            patch.setattr(Scan, "map", lambda *parts: passes.append(1) or plain_map(*parts))
            preparation = learn_preparation(table, *chosen(table, settings), settings)[1]
        assert 1 <= len(passes) <= 2
        return preparation

    return learn


def replay(preparation, frame):
    table = from_pandas(frame.iloc[:, ::-1])
    layout = Layout(table.schema)
    extractor = Extractor.of(preparation.match(layout.numeric), layout, None)
    return preparation(extractor(table.select(extractor.columns).to_batches()[0]), None)


@pytest.mark.parametrize("scale", ["standard", "robust", "minmax"])
def test_scaling(learn, rng, scale):
    frame = pd.DataFrame(rng.gamma(4, size=(500, 2)) * [1, 1e3], columns=["a", "b"])
    low, middle, high = np.quantile(frame, [0.25, 0.5, 0.75], axis=0)
    centre, unit = {
        "standard": (frame.mean(), frame.std(ddof=0)),
        "robust": (middle, (high - low) / 1.349),
        "minmax": (frame.min(), frame.max() - frame.min()),
    }[scale]
    preparation = learn(frame, scale=scale)
    values = replay(preparation, frame).values
    np.testing.assert_allclose(values, (frame - centre) / unit, atol=1e-5)
    np.testing.assert_allclose(preparation.restore(values), frame, rtol=1e-4)


def test_colours_their_errors_and_failed_measurements(learn, rng):
    mags, errors = rng.normal(22, 1, (400, 4)), rng.uniform(0.01, 0.1, (400, 4))
    columns = {f"mag_{b}_lsst": mags[:, "ugri".index(b)] for b in "giru"}
    frame = pd.DataFrame(
        columns | {f"mag_err_{b}_lsst": errors[:, "ugri".index(b)] for b in "giru"}
    )
    frame.loc[0, "mag_u_lsst"], frame.loc[1, "mag_i_lsst"], frame.loc[2, "mag_err_u_lsst"] = (
        99,
        0,
        -1,
    )
    mags[0, 0] = mags[1, 3] = mags[2, 0] = np.nan
    settings = {"errors": "auto", "autoencoder": "none", "scale": "none", "features": "mag_i_lsst"}
    preparation = learn(frame, colours="auto", **settings)
    assert preparation.features[0] == "mag_u_lsst - mag_g_lsst"
    assert preparation.coded == [2, 0, 0, 1]
    rows = replay(preparation, frame)
    np.testing.assert_allclose(rows.values, np.c_[-np.diff(mags), mags[:, 3]], rtol=1e-6)
    expected = np.c_[np.hypot(errors[:, :-1], errors[:, 1:]), errors[:, 3]]
    np.testing.assert_allclose(rows.errors[3:], expected[3:], rtol=1e-6)


@pytest.mark.parametrize(
    ("magnitude", "error"),
    [("{}", "err_{}"), ("{}_mag", "sig_{}_mag"), ("MAG_{}", "MAGERR_{}"), ("{}mag", "e_{}mag")],
)
def test_bands_are_found_by_their_names(magnitude, error):
    columns = ["ra", "redshift", "SPREAD_MODEL_I"]
    columns += [pattern.format(band) for band in "igzr" for pattern in (magnitude, error)]
    assert photometry.magnitudes(columns) == list(map(magnitude.format, "griz"))
    assert photometry.errors_of(photometry.magnitudes(columns), columns) == list(
        map(error.format, "griz")
    )
    with pytest.raises(DnmError, match="several kinds of magnitude"):
        photometry.magnitudes([*columns, "psfMag_g", "psfMag_r", "psfMag_i"])


def test_a_redshift_z_and_a_pixel_y_are_no_bands(learn, rng):
    frame = pd.DataFrame(rng.normal(21, 1, (300, 4)), columns=list("ugri"))
    frame = frame.assign(z=rng.uniform(0, 1.5, 300), y=rng.uniform(0, 4096, 300))
    preparation = learn(frame, colours="auto", features="i", scale="none")
    assert preparation.features == ["u - g", "g - r", "r - i", "i"]
    assert preparation.left_out == {"y": "not a magnitude", "z": "not a magnitude"}
    np.testing.assert_allclose(replay(preparation, frame).values[:, 2], frame.r - frame.i, 1e-5)
    with pytest.raises(DnmError, match="'z' does not hold magnitudes"):
        learn(frame, colours="u,g,r,i,z")
    with pytest.raises(DnmError, match="no column 'g'; its 'G' is another filter"):
        replay(preparation, frame.rename(columns={"g": "G"}))
    assert replay(preparation, frame.rename(columns=str.upper)).values.shape == (300, 4)


@pytest.mark.parametrize(("prefix", "unit"), [("", 1), ("", 1e4), ("", 1e-29), ("flux_", 0)])
def test_fluxes_are_not_subtracted_like_magnitudes(rng, prefix, unit):
    fluxes = unit * rng.lognormal(0, 1, 300) * rng.uniform(0.5, 2, (3, 300)) + 20 * (unit == 0)
    with pytest.raises(DnmError, match="seems to hold fluxes"):
        photometry.check_magnitudes(
            {prefix + b: x for b, x in zip("gri", fluxes, strict=True)}, False
        )


@pytest.mark.parametrize("centre", [-21, -10, 0, 4, 25])
def test_magnitudes_of_any_zero_point_pass(rng, centre):
    assert photometry.check_magnitudes({b: rng.normal(centre, 2, 300) for b in "gri"}, True) == []


def test_one_hot_values_match_in_any_formats_spelling(learn):
    typed = pd.DataFrame({"flag": [True, False] * 3, "dose": [1, 0.5, np.nan] * 2})
    text = pd.DataFrame({"flag": ["TRUE", "False"] * 3, "dose": ["1.0", "0.50", "NA"] * 2})
    for trained, new in (typed, text), (text, typed):
        preparation = learn(trained, one_hot="flag,dose", scale="none")
        expected = [[0, 1, 0, 1], [1, 0, 1, 0], [0, 1, np.nan, np.nan]]
        values = pd.DataFrame(replay(preparation, new).values[:3], columns=preparation.features)
        np.testing.assert_array_equal(values.iloc[:, -4:], expected)


def test_counts_and_their_logarithms_are_never_mixed(learn, rng):
    counts = pd.DataFrame(rng.poisson(0.7, (200, 60))).add_prefix("gene")
    logs = np.log1p(counts.div(counts.sum(axis=1), axis=0) * 1e4)
    of_counts, of_logs = learn(counts, counts=True), learn(logs)
    with pytest.raises(DnmError, match="holds logarithms, where raw counts are needed"):
        replay(of_counts, logs)
    with pytest.raises(DnmError, match="holds raw counts, and the model was trained on their log"):
        replay(of_logs, counts)
    scaled = replay(of_counts, np.expm1(logs)).values  # counts per 10,000 are still counts
    np.testing.assert_allclose(scaled, replay(of_counts, counts).values, atol=1e-5)


def test_asinh_and_one_hot_with_a_value_first_seen_later(learn, rng):
    frame = pd.DataFrame({"cd4": rng.normal(0, 300, 200), "tube": ["b", " a"] * 99 + ["c", None]})
    preparation = learn(frame, asinh=150, one_hot="tube", scale="none")
    assert preparation.features == ["cd4", "tube=a", "tube=b", "tube=c"]
    new = pd.DataFrame({"CD4": [150.0, -3, 0], "tube": ["a", "new", None]})
    values = replay(preparation, new).values
    expected = np.c_[np.arcsinh(new.CD4 / 150), [[1, 0, 0], [0, 0, 0], [np.nan] * 3]]
    np.testing.assert_allclose(values, expected, rtol=1e-6)
    np.testing.assert_allclose(preparation.restore(values)[:, 0], new.CD4, rtol=1e-6)


def test_a_rare_category_weighs_no_more_than_a_common_one(learn):
    frame = pd.DataFrame({"service": ["http"] * 999 + ["irc"]})
    assert np.ptp(replay(learn(frame, one_hot="*"), frame).values, axis=0).tolist() == [1, 1]


@pytest.mark.parametrize("stored", ["sparse", "columns"])
def test_counts_and_the_most_variable_genes(learn, rng, tmp_path, stored):
    counts = rng.poisson(rng.gamma(0.5, 1, 400) * rng.uniform(3, 9, (300, 1))).astype(np.float32)
    counts[:, 5:15] = rng.poisson(90 * (rng.random((300, 1)) < 0.3), (300, 10))
    counts[7] = 0
    frame = pd.DataFrame(counts, list(map(str, range(300)))).add_prefix("gene")
    if stored == "sparse":
        data = anndata.AnnData(sparse.csr_matrix(counts), frame[[]].assign(depth=1.5), frame.T[[]])
        data.write_h5ad(tmp_path / "a.h5ad")
        preparation = learn(tmp_path / "a.h5ad", most_variable=10, scale="none")
    else:
        preparation = learn(frame, counts=True, most_variable=10, scale="none")
    logs = np.log1p(frame.div(frame.sum(axis=1), axis=0) * 1e4)
    assert preparation.features == [f"gene{n}" for n in range(5, 15)]
    np.testing.assert_allclose(replay(preparation, frame).values, logs[preparation.features], 1e-5)
    with pytest.raises(DnmError, match="'gene3' has negative values"):
        replay(preparation, frame.assign(gene3=-1))
