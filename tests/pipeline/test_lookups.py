"""A lookup says only what it knows, and `--where` sees a table's columns as they are."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnm_spark import pipeline
from dnm_spark.errors import DnmError
from dnm_spark.tables.condition import Condition

BANDS = list("ugriz")


def galaxies(n, seed):
    """Colours say roughly what the redshift is, and brighter galaxies are nearer."""
    rng = np.random.default_rng(seed)
    mag = rng.uniform(20, 25, n)
    redshift = 0.15 * (mag - 19) + rng.normal(0, 0.05, n)
    colours = redshift[:, None] * [1, 0.8, 0.5, 0.2] + rng.normal(0, 0.15, (n, 4))
    bands = np.c_[np.zeros(n), -colours.cumsum(axis=1)]
    table = pd.DataFrame(bands - bands[:, [3]] + mag[:, None], columns=BANDS)
    return table.assign(
        objid=(2**63 + np.arange(n, dtype=np.uint64))
        if seed
        else 1237645879551066262 + np.arange(n),
        redshift=redshift,
        flags=rng.integers(16, size=n, dtype=np.uint64),
        clean=rng.random(n) < 0.5,
        distance=rng.uniform(0, 1000, n),
        field=rng.choice(["deep", "wide"], n),
        w1=np.where(rng.random(n) < 0.2, -99, rng.normal(24, 1, n)),
    )


SURVEY, SPECTRA = galaxies(4000, 0), galaxies(3000, 1)


@pytest.fixture(scope="module")
def run(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lookup") / "run"
    settings = {"colours": "auto", "id": "objid", "autoencoder": "none", "map": "30x30"}
    pipeline.fit(SURVEY, folder, settings)
    return folder


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_where_sees_the_tables_own_types_and_names(run, tmp_path, kind):
    table = SURVEY if kind == "csv" else SPECTRA
    getattr(table, f"to_{kind}")(tmp_path / f"t.{kind}", index=False)
    where = "objid % 2 = 0 AND FLAGS & 4 = 0 and clean AND distance > 100 AND field = 'deep' "
    where += "AND w1 < 25 AND dnm_distance < 100"
    pipeline.lookup(run, SPECTRA, "redshift", tmp_path / "out", tmp_path / f"t.{kind}", where)
    rows = pd.read_parquet(tmp_path / "out" / "rows")
    chosen = (table.objid % 2 == 0) & (table["flags"] & 4 == 0) & table.clean
    chosen &= (table.distance > 100) & (table.field == "deep") & table.w1.between(0, 25)
    assert rows.objid.equals(table.objid)
    assert rows.selected.equals(chosen)
    assert pq.read_table(tmp_path / "out" / "reference.parquet")["objid"].type == "uint64"


@pytest.mark.parametrize(
    ("where", "message"),
    [("field > 3", "Spark cannot evaluate"), ('"w1" < 24', "write the column as `w1`")],
)
def test_a_condition_that_cannot_be_meant(run, tmp_path, where, message):
    with pytest.raises(DnmError, match=message):
        pipeline.lookup(run, SPECTRA, "redshift", tmp_path, SURVEY, where)


def test_a_selection_cuts_the_spectra_too(run, tmp_path):
    spectra = SPECTRA.drop(columns="w1")
    spectra.loc[::10, "redshift"], spectra.loc[1::10, "redshift"] = -99, -1
    where = "i BETWEEN 22 AND 23 AND (w1 = -99 OR w1 > 23)"
    found = pipeline.lookup(run, spectra, "redshift", tmp_path, SURVEY, where)
    assert found["unusable_reference_rows"] == 600
    assert found["reference_condition"] == "i BETWEEN 22 AND 23"
    truth = SURVEY.query("22 <= i <= 23 and (w1 == -99 or w1 > 23)").redshift
    assert found["selected_rows"] == len(truth)
    weighted = pd.read_parquet(tmp_path / "reference.parquet")
    mean = np.average(weighted.redshift, weights=weighted.reference_weight)
    spread = np.sqrt(np.cov(weighted.redshift, aweights=weighted.reference_weight))
    np.testing.assert_allclose([mean, spread], [truth.mean(), truth.std()], atol=0.01)


def test_a_bin_of_predictions_takes_spectra_by_predictions_out_of_fold(run, tmp_path):
    pipeline.lookup(run, SPECTRA, "redshift", tmp_path, where="prediction BETWEEN 0.4 AND 0.6")
    truth = SURVEY.redshift[pd.read_parquet(tmp_path / "rows").selected]
    weighted = pd.read_parquet(tmp_path / "reference.parquet")
    assert weighted.selected.mean() == pytest.approx(len(truth) / len(SURVEY), abs=0.03)
    spread = np.sqrt(np.cov(weighted.redshift, aweights=weighted.reference_weight))
    assert spread == pytest.approx(truth.std(), rel=0.1)


@pytest.mark.parametrize("autoencoder", ["none", "basic"])
def test_odd_rows_and_rows_without_colours_are_not_covered(spark, tmp_path, autoencoder):
    table = SURVEY.copy()
    table.loc[:9, "g"] += 4
    table.loc[10:19, ["u", "g", "r", "z"]] = 99
    table.loc[20:39, "u"] = 99
    settings = {"colours": "auto", "features": "i", "autoencoder": autoencoder, "map": "20x20"}
    pipeline.fit(table, tmp_path / "run", settings)
    pipeline.lookup(tmp_path / "run", SPECTRA, "redshift", tmp_path / "out")
    rows = pd.read_parquet(tmp_path / "out" / "rows")
    assert rows.neuron.notna().all()
    assert not rows.covered[:20].any()
    assert rows.prediction[:20].isna().all()
    assert rows.covered[20:40].mean() > 0.5
    assert rows.covered[40:].mean() > 0.97


def test_a_reference_in_other_units_is_refused(run, tmp_path):
    fluxes = SPECTRA.assign(**10 ** (-0.4 * (SPECTRA[BANDS] - 31.4)))
    with pytest.raises(DnmError, match="lies far off the map"):
        pipeline.lookup(run, fluxes, "redshift", tmp_path)


def test_marks_for_a_missing_class_are_no_classes(run, tmp_path):
    spectra = SPECTRA.assign(field=SPECTRA.field.where(SPECTRA.clean, "NA"))
    found = pipeline.lookup(run, spectra, "field", tmp_path)
    assert found["reference_rows"] == SPECTRA.clean.sum()
    assert pd.read_parquet(tmp_path / "distribution.parquet")["class"].tolist() == ["deep", "wide"]


def test_statistics_leave_out_missing_codes(run, tmp_path):
    table = SURVEY.assign(u=SURVEY.u.where(SURVEY.clean, 99), count=np.arange(4000) % 200)
    pipeline.statistics(run, table, tmp_path, "u,w1,count", by="cluster")
    found = pd.read_parquet(tmp_path).eval("total = mean * count").groupby("column")
    true = {"count": table["count"], "u": table.u[table.clean], "w1": table.w1[table.w1 > 0]}
    assert found["count"].sum().to_dict() == {name: len(x) for name, x in true.items()}
    np.testing.assert_allclose(found.total.sum(), [x.sum() for x in true.values()])


PARTS = [
    "a < 1",
    "`x and y` BETWEEN 1 AND 2",
    "name = 'rock AND roll'",
    "(a > 1 OR b AND c)",
    "CASE WHEN a AND b THEN 1 ELSE 0 END = 1",
    "abs(lc.flux) > 1e-3",
]


@given(
    st.lists(st.sampled_from(PARTS), min_size=1, max_size=5), st.sampled_from([" AND ", " and "])
)
def test_a_condition_splits_at_its_top_level_ands(parts, word):
    assert [part.text for part in Condition(word.join(parts)).parts()] == parts
    assert len(Condition(word.join(parts) + " OR d").parts()) == 1


def test_the_columns_of_a_condition():
    assert Condition(" AND ".join(PARTS)).words == ["a", "x and y", "name", "b", "c", "lc"]
