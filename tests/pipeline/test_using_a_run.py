"""Lookups, statistics and outlier scores of a finished run."""

import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from dnm_spark import Run, pipeline
from dnm_spark.cli import dnm
from dnm_spark.errors import DnmError

FEATURES = ["a", "b", "c", "d"]


@pytest.fixture(scope="module")
def survey():
    """Three populations, the last ten times as wide, and rows 5 and 6 just off the first."""
    rng, kind = np.random.default_rng(2), np.repeat(np.arange(3), 2000)
    values = 60 * np.eye(4)[kind] + rng.normal(size=(6000, 4)) * np.array([0.5, 0.5, 5])[kind, None]
    values[5, 3], values[6, 2], values[7] = 6, -6, np.nan
    table = pd.DataFrame(values, columns=FEATURES)
    columns = {"name": np.array(["x", "y", "z"])[kind], "code": kind, "red shift": values[:, 0] / 2}
    return table.assign(**columns, gappy=np.where(rng.random(6000) < 0.2, np.nan, values[:, 1]))


@pytest.fixture(scope="module")
def folder(spark, survey, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uses")
    survey.to_parquet(folder / "survey.parquet")
    settings = {"features": FEATURES, "autoencoder": "none", "scale": "none", "map": "60x70"}
    pipeline.fit(folder / "survey.parquet", folder / "run", settings)
    return folder


def read(path):
    return pd.read_parquet(path).sort_values("row_id", ignore_index=True)


def command(*arguments):
    return CliRunner().invoke(dnm, list(map(str, arguments)), catch_exceptions=False).stdout


def test_outliers_are_judged_beside_their_own_population(folder):
    placed, top = read(folder / "run" / "assignments"), Run(folder / "run").metrics["top_outliers"]
    assert {row["id"] for row in top[:2]} == {"5", "6"}
    assert placed.distance.nlargest(10).index.min() >= 4000  # distance alone points elsewhere
    assert placed.outlier_score.isna().tolist() == (placed.index == 7).tolist()
    odd = {row["id"]: row["odd_features"] for row in top}
    assert odd["5"] == [{"feature": "d", "by": pytest.approx(5, abs=1)}]
    assert odd["6"] == [{"feature": "c", "by": pytest.approx(-5, abs=1)}]
    assert f"d&nbsp;{odd['5'][0]['by']:+.2g}" in (folder / "run" / "report.html").read_text()


def test_rows_score_the_same_again_in_memory(folder, survey):
    again = Run(folder / "run").assign(survey[::-1]).outlier_score.sort_index()
    np.testing.assert_array_equal(again, read(folder / "run" / "assignments").outlier_score)


@pytest.mark.parametrize(
    ("ids", "settings"),
    [
        (np.zeros(2000, np.uint64), {"latent": 3}),
        (pd.Categorical(np.arange(2000).astype(str)), {"autoencoder": "none", "metric": "cosine"}),
    ],
    ids=["repeated ids behind an autoencoder", "cosine"],
)
def test_the_spoiled_feature_of_a_top_outlier_is_named(spark, rng, tmp_path, ids, settings):
    causes = rng.normal(size=(2000, 3))
    causes /= np.linalg.norm(causes, axis=1, keepdims=True)  # so that every row has a direction
    values = causes @ rng.normal(size=(3, 16)) + rng.normal(0, 0.05, (2000, 16))
    spreads = values.std(axis=0)
    values[100, 4] += 6 * spreads[4]
    values[1500, 9] -= 6 * spreads[9]
    table = pd.DataFrame(values).add_prefix("x").assign(key=ids)
    table.to_parquet(tmp_path / "in.parquet")
    top = pipeline.fit(tmp_path / "in.parquet", tmp_path / "run", settings | {"id": "key"})
    firsts = [row["odd_features"][0] for row in top["top_outliers"][:2]]
    assert {odd["feature"]: odd["by"] for odd in firsts} == pytest.approx({"x4": 5, "x9": -5}, 0.4)


def test_a_model_whose_neurons_do_not_fit_its_map_is_refused(folder, tmp_path):
    shutil.copytree(folder / "run" / "model", tmp_path / "model")
    arrays = dict(np.load(path := tmp_path / "model" / "map.npz"))
    np.savez(path, **arrays | {"contents.means": arrays["contents.means"][:, :2]})
    with pytest.raises(DnmError, match="damaged"):
        Run(tmp_path)


def test_an_outlier_on_neuron_0_and_one_that_only_the_decoder_sees(spark, rng, tmp_path):
    table = pd.DataFrame(rng.normal(size=(3000, 2)) @ rng.normal(size=(2, 6))).add_prefix("x")
    table.to_parquet(tmp_path / "in.parquet")
    settings = {"latent": 2, "hidden": "none", "neighbour_weight": 0, "map": "12x12"}
    pipeline.fit(tmp_path / "in.parquet", tmp_path / "run", settings)
    run = Run(tmp_path / "run")
    corner, middle = run.prototypes(np.array([0, 78]))
    unseen = np.linalg.svd(run.model.network.encoder[0].kernel)[0][:, -1] * table.std().to_numpy()
    new = pd.DataFrame([middle, middle + 5 * unseen, middle + 4 * (corner - middle)]).add_prefix(
        "x"
    )
    new.to_parquet(tmp_path / "new.parquet")
    pipeline.assign(tmp_path / "run", tmp_path / "new.parquet", tmp_path / "out")
    placed = read(tmp_path / "out")
    assert placed.neuron.tolist() == [78, 78, 0]
    assert placed.outlier_score[0] < 1.5 < 3 < placed.outlier_score[1:].min()


def test_a_reference_that_lacks_a_population(folder, survey, tmp_path):
    reference = pd.concat([survey[:2000:2], survey[2000:4000:8], survey[7:8]])
    reference.to_csv(tmp_path / "reference.csv", index=False)
    arguments = folder / "run", tmp_path / "reference.csv", "--out", tmp_path / "out"
    said = command("lookup", *arguments, "--column", "code")
    assert "a class for 6,000 rows among 1,250 reference rows.\n1 more lack" in said

    rows, placed = read(tmp_path / "out" / "rows"), read(folder / "run" / "assignments")
    assert rows.loc[7, ["prediction", "probability", "covered"]].isna().all()
    assert rows.prediction.notna().equals(rows.covered.eq(True))
    assert (rows.prediction == survey.code)[:4000][rows.covered[:4000].eq(True)].all()
    assert rows.covered[4000:].mean() < 0.03 < 0.97 < rows.covered[:4000].mean()
    uncovered = pd.read_parquet(tmp_path / "out" / "uncovered.parquet")
    assert set(uncovered.neuron) == set(placed.neuron[rows.covered.eq(False)])
    assert uncovered.query("region == 0").hits.sum() > 1900

    weights = pd.read_parquet(tmp_path / "out" / "reference.parquet")
    assert len(weights) == len(reference)
    np.testing.assert_allclose(weights.groupby("code").reference_weight.sum(), 2000, rtol=0.04)
    shares = pd.read_parquet(tmp_path / "out" / "distribution.parquet")
    np.testing.assert_allclose(shares[["share", "unweighted"]], [[0.5, 0.8], [0.5, 0.2]], atol=0.02)


def test_values_and_their_distribution_over_a_selection(folder, survey, tmp_path):
    survey[::3].to_parquet(tmp_path / "reference.parquet")
    where = "a > 3 AND `red shift` < 20 AND cluster >= 0"
    arguments = folder / "run", tmp_path / "reference.parquet", "red shift", tmp_path / "out"
    found = pipeline.lookup(
        *arguments, table=folder / "survey.parquet", where=where, extrapolate=True
    )
    rows, truth = read(tmp_path / "out" / "rows"), survey["red shift"]
    chosen = (survey.a > 3) & (truth < 20)
    assert (found["kind"], found["selected_rows"]) == ("value", chosen.sum())
    assert rows.selected.equals(chosen)
    assert rows.prediction.notna().equals(rows.neuron.notna())
    assert ((rows.prediction - truth).abs() < 2 * rows.uncertainty).mean() > 0.9
    assert (rows.prediction - truth)[4000:].std() < 0.3 * truth[4000:].std()
    shares = pd.read_parquet(tmp_path / "out" / "distribution.parquet")
    mean = shares.share @ (shares.low + shares.high) / 2
    assert 0.6 * truth[chosen].mean() < mean < 1.1 * truth[chosen].mean()


@pytest.mark.parametrize(
    ("column", "more", "message"),
    [
        ("redshift", {}, "did you mean 'red shift'"),
        ("name", {"kind": "value"}, "does not hold numbers"),
        ("name", {"where": "nothing > 1"}, "Cannot select by 'nothing > 1'"),
        ("name", {"where": "cluster >"}, "Cannot select by"),
    ],
)
def test_lookup_mistakes(folder, tmp_path, column, more, message):
    with pytest.raises(DnmError, match=message):
        pipeline.lookup(folder / "run", folder / "survey.parquet", column, tmp_path / "out", **more)
    assert not (tmp_path / "out").exists()


def test_statistics_of_shuffled_rows_equal_a_group_by(folder, survey, tmp_path):
    survey.sample(frac=1, random_state=0).to_parquet(tmp_path / "shuffled.parquet")
    arguments = "statistics", folder / "run", tmp_path / "shuffled.parquet", "--out"
    command(*arguments, tmp_path / "neurons", "--columns", "a,gap*")
    placed, found = read(folder / "run" / "assignments"), pd.read_parquet(tmp_path / "neurons")
    for name in "a", "gappy":
        groups = survey[name].groupby(placed.neuron, dropna=False)
        expected = groups.agg(["size", "count", "mean", "std", "min", "max"])
        expected["median"] = groups.quantile(0.5, "lower")
        own = found[found.column == name].set_index("neuron").sort_index()
        np.testing.assert_allclose(own.rename(columns={"rows": "size"})[expected.columns], expected)

    command(*arguments, tmp_path / "clusters", "--by", "cluster", "--per", "name")
    counts = pd.read_parquet(tmp_path / "clusters").set_index(["cluster", "name"]).rows
    assert counts.sum() == 6000
    assert counts[counts > 1].to_dict() == survey.groupby([placed.cluster, "name"]).size().to_dict()


def test_clustering_again_keeps_the_map(folder, tmp_path):
    shutil.copytree(folder / "run", tmp_path / "run")
    assert Run(tmp_path / "run").metrics["n_clusters"] == 3
    command("stage", "results", "--clusters", 2, "--out", tmp_path / "run", "--overwrite")
    before, after = (read(place / "run" / "assignments") for place in (folder, tmp_path))
    assert after.neuron.equals(before.neuron)
    assert after.cluster.nunique() == 2
