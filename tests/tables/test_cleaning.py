import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnm_spark import Run, pipeline
from dnm_spark.tables.codes import KNOWN_CODES
from dnm_spark.tables.extremes import Extremes
from dnm_spark.tables.identifiers import could_count_rows, why_not_a_feature
from tests.conftest import CASES

RANDOM = np.random.default_rng(0)
MAGNITUDES = RANDOM.normal(22, 1.5, 2000)


@pytest.mark.parametrize(
    ("column", "value", "missing"),
    [
        (MAGNITUDES, 99, True),
        (MAGNITUDES, np.float32(-9.999e9), True),
        (MAGNITUDES, 98, False),
        (np.r_[MAGNITUDES[:100] / 100, [99] * 1900], 99, True),
        (RANDOM.integers(0, 96, 2000), 99, False),
        (RANDOM.integers(0, 96, 2000), -999, True),
        (RANDOM.lognormal(3, 3, 2000).round(), 9999, False),
        (RANDOM.uniform(-180, 180, 2000), -99, False),
        (np.r_[MAGNITUDES, 98.9, [99] * 994], 99, True),
        (np.r_[MAGNITUDES[:4].round(2), 98.9, [99] * 994], 99, True),
        (np.r_[MAGNITUDES, 98.9], 99, True),
        (np.r_[MAGNITUDES, RANDOM.uniform(98, 99, 50), [99] * 200], 99, True),
        (np.zeros(2000), -9999, True),
        (RANDOM.lognormal(6, 1, 2000), -99, True),  # no flux is so, however wide the column
        (np.r_[RANDOM.integers(1, 6, 2000), [99] * 30], 99, True),  # a questionnaire's "unknown"
        (np.r_[RANDOM.poisson(0.1, 2000), 12, 30], 99, False),  # a gene that one cell expresses
        (np.r_[RANDOM.integers(0, 99, 200), [99] * 1800], 99, False),  # GATK's capped quality
        (np.r_[RANDOM.uniform(90, 100, 2000).round(1), [99.9] * 200], 99.9, False),  # a percentage
    ],
)
def test_a_code_is_missing_only_where_it_stands_out(column, value, missing):
    values = np.append(column, value).astype(float)[:, None]
    Extremes.with_codes(values, KNOWN_CODES, False).blank_codes(values)
    assert np.isnan(values[-1, 0]) == missing


@given(st.integers(0, 999))
def test_taming_keeps_the_order_and_can_be_undone(seed):
    values = np.sort(np.random.default_rng(seed).standard_cauchy((500, 2)) ** 3, axis=0)
    extremes, tamed = Extremes.with_codes(values, [], True).with_fences(values, True), values.copy()
    extremes.tame(tamed)
    assert (np.diff(tamed, axis=0) > 0).all()
    np.testing.assert_array_equal(tamed[50:450], values[50:450])
    assert np.ptp(tamed) < np.ptp(values) / 10
    extremes.restore(tamed)
    np.testing.assert_allclose(tamed, values, rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("objID", RANDOM.integers(2**62, size=50), "identifier"),
        ("source_id", np.arange(50) % 7, "identifier"),
        ("n", RANDOM.permutation(50) + 1, "row counter"),
        ("flag", np.ones(50), "constant"),
        ("centroid", RANDOM.integers(1000, size=50), ""),
        ("mass", RANDOM.uniform(1e30, 1e31, 50), ""),
        ("id", MAGNITUDES[:50], ""),
    ],
)
def test_what_is_no_feature(name, values, reason):
    values = values.astype(float)
    assert why_not_a_feature(name, values, values.min(), values.max(), 50) == reason


def test_a_wide_whole_feature_of_a_large_table_is_no_row_counter(rng):
    n_rows = 1_000_000
    values = {"area": rng.integers(n_rows * 1.05, size=n_rows), "line": rng.permutation(n_rows)}
    assert could_count_rows(np.column_stack([*values.values()])[:65536]).tolist() == [False, True]
    sample = rng.choice(10**9, 8192, replace=False).astype(float)
    assert why_not_a_feature("area", sample, 0, 10**9, 2 * 10**9) == ""
    assert why_not_a_feature("area", sample, 0, 10**9, 10**9, distinct=False) == ""


def test_rows_that_repeat_very_often_are_no_extremes(spark, rng, tmp_path):
    usual = rng.poisson(8, (40_000, 1)) + rng.random((40_000, 2))
    flood = np.tile([511.0, 8], (50_000, 1))
    table = pd.DataFrame(np.r_[usual, flood, [[3e9, 8]]], columns=["packets", "hosts"])
    metrics = pipeline.run_stage("prepare", table, tmp_path, {"autoencoder": "none"})
    assert metrics["extreme_values"] == {"packets": 1}


def test_kdd99_has_few_extremes_and_no_codes(spark, real_tables, tmp_path):
    metrics = pipeline.run_stage("prepare", real_tables / "kdd99.parquet", tmp_path)
    assert max(metrics["extreme_values"].values()) < 0.1 * metrics["rows"]
    assert metrics["missing_value_codes"] == {}


@pytest.mark.parametrize("given", [{"colours": "auto"}, {"missing_codes": "inf"}])
def test_infinite_magnitudes_are_missing(spark, tmp_path, given):
    settings = given | {"id": "id", "autoencoder": "none", "map": "4x4"}
    metrics = pipeline.fit(CASES / "inf_non_detections.parquet", tmp_path, settings)
    assert (metrics["rows"], metrics["unplaced_rows"]) == (120, 0)
    assert metrics["missing_value_codes"] == {"mag_u_lsst": 18, "mag_g_lsst": 3}
    assert "Infinity" not in (tmp_path / "model" / "model.json").read_text()
    placed = Run(tmp_path).assign(pd.read_parquet(CASES / "inf_non_detections.parquet"))
    assert placed.neuron.tolist() == pd.read_parquet(tmp_path / "assignments").neuron.tolist()


def test_a_raw_catalogue_gives_the_clean_ones_map(spark, blobs, tmp_path):
    clean, raw = blobs.drop(columns="object id"), blobs.assign(line=range(1200), release=14)
    clean.loc[::40, "mag.g"], raw.loc[::40, "mag.g"] = np.nan, -9.999e9
    plain = {"autoencoder": "none", "map": "12x12"}
    for name, table in ("clean", clean), ("raw", raw):
        table.to_parquet(tmp_path / f"{name}.parquet")
        metrics = pipeline.fit(tmp_path / f"{name}.parquet", tmp_path / name, plain)
    np.testing.assert_array_equal(*(Run(tmp_path / n).model.codebook for n in ("clean", "raw")))
    assert metrics["missing_value_codes"] == {"mag.g": 30}
    reasons = {"object id": "identifier", "line": "row counter", "release": "constant"}
    assert metrics["left_out_columns"] == reasons

    raw[list(clean)].to_parquet(tmp_path / "new.parquet")
    pipeline.assign(tmp_path / "raw", tmp_path / "new.parquet", tmp_path / "out")
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(tmp_path / name) for name in ("out", "clean/assignments"))
    )

    overrides = {"features": "line,Object_ID,mag*", "missing_codes": "none", "tame_tails": False}
    metrics = pipeline.fit(tmp_path / "raw.parquet", tmp_path / "as is", plain | overrides)
    assert (metrics["features"], metrics["missing_values"], metrics["extreme_values"]) == (5, 0, {})


def test_one_vast_value_does_not_hide_the_structure(spark, blobs, tmp_path):
    table = blobs[["mag.g", "class"]].copy()
    table.loc[3, "mag.g"] = 1e12
    table.to_parquet(tmp_path / "in.parquet")
    metrics = pipeline.fit(tmp_path / "in.parquet", tmp_path / "run", {"autoencoder": "none"})
    latent = np.concatenate(pd.read_parquet(tmp_path / "run" / "latent").latent)
    assert metrics["extreme_values"] == {"mag.g": 1}
    assert latent[4:400].mean() - latent[400:].mean() > 1
    assert metrics["top_outliers"][0]["id"] == "3"
