"""`dnm similar` and `Run.similar`, held to an exhaustive search of `latent/`."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.spatial.distance import cdist

from dnm_spark import Run, pipeline
from dnm_spark.cli import dnm
from dnm_spark.errors import DnmError
from tests.conftest import FORMAT_1

COLUMNS = ["query", "key", "rank", "distance"]


@pytest.fixture(scope="module")
def rows():
    """Rows 0 to 2 are equal, row 3 is blank, row 4 has a gap, and the last two share an id."""
    values = np.random.default_rng(3).normal(size=(600, 4))
    values[:3], values[3], values[4, 0] = values[0], np.nan, np.nan
    keys = [f"k{i}" for i in range(599)] + ["k598"]
    return pd.DataFrame(values, columns=list("abcd")).assign(key=keys)


@pytest.fixture(scope="module", params=["manhattan", "cosine"])
def run(spark, rows, tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("similar") / "run"
    settings = {"autoencoder": "none", "id": "key", "map": "8x8", "metric": request.param}
    pipeline.fit(rows, folder, settings)
    return Run(folder)


def test_a_run_of_format_1_gives_the_exact_rows_with_and_without_spark(spark, tmp_path):
    latent = pd.read_parquet(FORMAT_1 / "latent")
    vectors, ids = np.stack(latent.latent), latent.key[[70, 2]].tolist()
    found = Run(FORMAT_1).similar(ids, count=5)
    distances = cdist(vectors[[70, 2]], vectors)
    nearest = np.argsort(distances)[:, 1:6]
    assert list(found) == COLUMNS
    assert found["query"].tolist() == np.repeat(ids, 5).tolist()
    assert found.key.tolist() == latent.key[nearest.ravel()].tolist()
    assert found["rank"].tolist() == [1, 2, 3, 4, 5] * 2
    np.testing.assert_allclose(found.distance, np.sort(distances)[:, 1:6].ravel(), rtol=1e-6)

    asked = ["similar", str(FORMAT_1), "--ids", ",".join(map(str, ids)), "--count", "5"]
    said = CliRunner().invoke(dnm, [*asked, "--out", str(tmp_path)], catch_exceptions=False).stdout
    assert "Wrote 10 rows for 2 queries" in said
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path), found)
    table = pd.read_csv(FORMAT_1.with_name("format1_table.csv")).set_index("key").loc[ids]
    pd.testing.assert_frame_equal(Run(FORMAT_1).similar(table=table.reset_index(), count=5), found)


def test_the_runs_metric_counts_and_a_copy_is_a_neighbour(run):
    latent = pd.read_parquet(run.folder / "latent").drop([3, 4]).set_index("key").latent
    metric = run.model.settings.metric.replace("manhattan", "cityblock")
    distances = cdist([latent["k1"]], np.stack(latent), metric)[0]
    found = run.similar("k1", count=1000)
    assert found.key[:2].tolist() == ["k0", "k2"]
    assert len(found) == 598  # all but itself and the blank row
    whole = found.distance[found.key != "k4"]
    np.testing.assert_allclose(whole, np.sort(distances)[1:], rtol=1e-5, atol=1e-6)


def test_new_rows_get_the_same_answer_from_tasks_and_from_memory(run, rows, tmp_path, monkeypatch):
    new = rows[2:7].drop(columns="key")
    counts = pipeline.similar(run.folder, tmp_path / "out", table=new, count=3)
    assert counts == {"rows": 12, "queries": 5, "unplaced_queries": 1}
    found = pd.read_parquet(tmp_path / "out")
    closest = found[found["rank"] == 1]
    assert closest["query"].tolist() == [0, 2, 3, 4]
    assert closest.key.tolist() == ["k0", "k4", "k5", "k6"]
    pd.testing.assert_frame_equal(run.similar(table=new, count=3), found)
    monkeypatch.setattr("dnm_spark.model.similar._BLOCK_VALUES", 400)
    monkeypatch.setattr("dnm_spark.model.similar._INDEX_BYTES_PER_VALUE", 1e15)
    pd.testing.assert_frame_equal(Run(run.folder).similar(table=new.to_numpy(), count=3), found)
    assert run.similar(["k3"]).empty


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"ids": "k1,nobody, k2"}, "no row with the id 'nobody'"),
        ({"ids": [7]}, "no row with the id '7'"),
        ({"ids": ["k598"]}, "k598 names several rows"),
        ({"ids": []}, "empty"),
        ({}, "either ids or a table"),
        ({"ids": "k1", "count": 0}, "at least 1, not 0"),
    ],
)
def test_a_bad_request_is_named_and_writes_nothing(run, tmp_path, asked, message):
    with pytest.raises(DnmError, match=message):
        run.similar(**asked)
    with pytest.raises(DnmError, match=message):
        pipeline.similar(run.folder, tmp_path / "out", **asked)
    assert not (tmp_path / "out").exists()


def test_ids_are_read_in_the_runs_type_without_rounding():
    run, key = Run(FORMAT_1), int(pd.read_parquet(FORMAT_1 / "latent").key[0])
    for ids in key, str(key), np.array([key, key]), pd.Series([key]):
        assert run.similar(ids, count=1)["query"].tolist() == [key]
    with pytest.raises(DnmError, match=r"'abc', '1\.5'"):
        run.similar([key, "abc", 1.5])
    with pytest.raises(DnmError, match="takes rows in memory"):
        run.similar(table="rows.csv")
