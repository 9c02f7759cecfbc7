"""Profiles, markers and planes are those of the real rows, for any cut of the hierarchy."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy

from dnm_spark import Run, pipeline
from dnm_spark.errors import DnmError
from dnm_spark.pipeline import Options
from dnm_spark.storage import paths
from dnm_spark.storage.runfolder import MANIFEST
from tests.conftest import FORMAT_1

FEATURES = ["a", "b", "c", "rare"]
AGAIN = Options(overwrite=True)


@pytest.fixture(scope="module")
def table():
    rng, kind = np.random.default_rng(0), np.arange(3000) % 3
    frame = pd.DataFrame(np.exp(2 + 4 * np.eye(3)[kind] + rng.normal(0, 0.3, (3000, 3))))
    frame = frame.set_axis(FEATURES[:3], axis=1).assign(rare=(kind == 0) * rng.poisson(0.3, 3000))
    frame.loc[::7, "b"] = np.nan
    return frame.assign(id=np.arange(3000), w=rng.integers(0, 4, 3000))


@pytest.fixture(scope="module")
def run(spark, table, tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("profiles"), {"id": "id", "weight": "w", "asinh": 5}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dnm_spark.spark.stages.profiles._BLOCK_NEURONS", 250)
        pipeline.fit(table, folder, settings | {"map": "30x30", "max_epochs": 3})
    return Run(folder)


def group_by(run, table, neurons_group):
    """Rows are repeated as often as they weigh."""
    neurons = pd.read_parquet(run.folder / "assignments").set_index("id").neuron
    rows = table.loc[table.index.repeat(table.w)]
    return rows[FEATURES].groupby(neurons_group[neurons[rows.id]]).mean()


def test_planes_are_each_neurons_mean(run, table):
    expected = group_by(run, table, np.arange(900)).reindex(range(900))
    assert len(list((run.folder / "planes").glob("*.parquet"))) == 4
    np.testing.assert_allclose(run.planes(FEATURES).T, expected, rtol=1e-12)


@pytest.mark.parametrize("count", [None, 1, 2, 12])
def test_profiles_are_each_clusters_mean(run, table, count):
    before, cut = run.model.clusters.copy(), run.recluster(count)
    expected = group_by(run, table, cut.neurons.cluster.to_numpy())
    assert len(expected) == len(cut.clusters) == (count or run.metrics["n_clusters"])
    np.testing.assert_allclose(cut.profiles["mean"].unstack(), expected, rtol=1e-12, atol=1e-15)
    placed = cut.assign(table[:200])
    np.testing.assert_array_equal(placed.cluster, cut.neurons.cluster[placed.neuron])
    np.testing.assert_array_equal(run.neurons.cluster, before)


def test_the_tree_is_scipys_and_has_a_finest_cut(run):
    n_leaves = len(hierarchy.dendrogram(run.cluster_tree, no_plot=True)["leaves"])
    assert len(run.recluster(n_leaves).clusters) == n_leaves
    with pytest.raises(DnmError, match=f"too few for {n_leaves + 1} clusters"):
        run.recluster(n_leaves + 1)


def test_another_cut_keeps_the_means_and_another_table_is_refused(run, table, tmp_path):
    shutil.copytree(run.folder, folder := tmp_path / "run")
    pipeline.run_stage("results", None, folder, {"clusters": 2}, AGAIN)
    pd.testing.assert_frame_equal(Run(folder).markers, run.recluster(2).markers)
    np.testing.assert_array_equal(Run(folder).planes(["b"]), run.planes(["b"]))
    with pytest.raises(DnmError, match="does not hold the rows that the map was trained on"):
        pipeline.run_stage("results", table.assign(a=table.c), folder, {}, AGAIN)

    pipeline.run_stage("map", None, folder, {"map": "9x9"}, AGAIN)
    assert not Run(folder).has_profiles
    assert not (folder / "planes").exists()


def test_format_1_shows_nothing_false_and_is_brought_up_to_date(spark, tmp_path):
    shutil.copytree(FORMAT_1, folder := tmp_path / "run")
    (folder / MANIFEST).write_text(json.dumps(list(paths.files_in(folder))))
    for name in "profiles", "markers", "cluster_tree":
        with pytest.raises(DnmError, match="dnm stage results INPUT"):
            getattr(Run(folder), name)
    assert "not measured" in pipeline.report(folder).read_text()
    pipeline.run_stage("results", FORMAT_1.with_name("format1_table.csv"), folder, {}, AGAIN)
    run = Run(folder)
    assert len(run.markers) == len(run.clusters) * len(run.features)
