import json
import shutil

import numpy as np
import pandas as pd
import pytest

from dnm_spark import SOM, Run, pipeline
from dnm_spark.errors import DnmError
from dnm_spark.model.trained import Model
from dnm_spark.pipeline import Options
from tests import reference

pytestmark = pytest.mark.usefixtures("spark")

FEATURES = ["mag.g", "mag/r", "mag i", "flux`z"]
SETTINGS = {"id": "object id", "label": "class", "map": "11x7", "latent": 3, "max_epochs": 40}
PLAIN = SETTINGS | {"autoencoder": "none"}
PLACE = ["neuron", "map_row", "map_col", "distance", "cluster", "outlier_score", "unplaced_reason"]


def table(folder, key="object id"):
    return pd.read_parquet(folder).sort_values(key, ignore_index=True)


@pytest.fixture(scope="module")
def source(blobs, tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "blobs.parquet"
    blobs.to_parquet(path)
    return path


@pytest.fixture(scope="module")
def run(spark, source, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "a run [1]"
    pipeline.fit(source, out, SETTINGS)
    return out


def test_the_run_folder(run, blobs):
    parts = "assignments figures latent metrics.json model neurons.parquet"
    parts += " planes profiles.npz report.html"
    assert sorted(path.name for path in run.glob("[!.]*")) == parts.split()
    assert {path.suffix for path in (run / "model").iterdir()} == {".json", ".npz"}
    placed = table(run / "assignments")
    assert list(placed) == ["object id", "class", *PLACE]
    pd.testing.assert_frame_equal(placed[["object id", "class"]], blobs[["object id", "class"]])


def test_the_model_holds_no_row_id_and_the_rest_of_the_run_names_the_outliers(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    worst = str(table(run / "assignments").nlargest(1, "outlier_score")["object id"].item())
    for again in (
        pipeline.report,
        lambda out: pipeline.run_stage("results", None, out, {}, Options(overwrite=True)),
    ):
        again(copy)
        assert Run(copy).metrics == json.loads((copy / "metrics.json").read_text())
        assert Run(copy).metrics["top_outliers"][0]["id"] == worst
        assert f"<td>{worst}" in (copy / "report.html").read_text()
        assert worst[:12] not in (copy / "model" / "model.json").read_text()  # all ids start so


def test_assignments_and_metrics_equal_a_plain_computation(run):
    model, placed = Model.load(run / "model"), table(run / "assignments")
    latent = np.stack(table(run / "latent").latent)
    assert (latent.dtype, model.codebook.shape) == (np.float32, (11, 7, 3))
    np.testing.assert_array_equal(model.codebook, SOM((11, 7)).fit(latent).codebook_)
    apart = reference.distances(latent, model.codebook)
    best, second = np.argsort(apart, axis=1).T[:2]
    np.testing.assert_array_equal(placed.neuron, best)
    np.testing.assert_array_equal(placed.map_row * 7 + placed.map_col, best)
    np.testing.assert_allclose(placed.distance, apart.min(axis=1), rtol=1e-6)

    metrics = json.loads((run / "metrics.json").read_text())
    purity = pd.crosstab(placed.cluster, placed["class"]).max(axis=1).sum() / 1200
    assert (metrics["rows"], metrics["workers"]) == (1200, 1)
    assert metrics["n_clusters"] == placed.cluster.nunique()
    assert metrics["homogeneity"] == purity > 0.95
    assert metrics["quantization_error"] == pytest.approx(placed.distance.mean())
    assert metrics["topographic_error"] == np.mean(
        reference.lattice_distances(11, 7)[best, second] > 1.5
    )
    assert list(metrics["seconds"]) == ["prepare", "autoencoder", "encode", "map", "results"]

    neurons = pd.read_parquet(run / "neurons.parquet").set_index("neuron")
    groups = placed.groupby("neuron").agg({"distance": ["size", "mean"], "cluster": "first"})
    np.testing.assert_allclose(
        neurons.query("hits > 0")[["hits", "mean_distance", "cluster"]], groups, rtol=1e-6
    )


def test_assign_matches_columns_by_name_in_any_format(run, blobs, tmp_path):
    shuffled = blobs.sample(frac=1, random_state=0).iloc[:, ::-1].rename(columns=str.upper)
    shuffled.assign(extra=1).to_csv(tmp_path / "new.csv", index=False, sep=";")
    assert pipeline.assign(run, tmp_path / "new.csv", tmp_path / "out")["rows"] == 1200
    found = table(tmp_path / "out", "OBJECT ID").rename(columns=str.lower)
    pd.testing.assert_frame_equal(found, table(run / "assignments"))
    with pytest.raises(DnmError, match="--overwrite"):
        pipeline.assign(run, tmp_path / "new.csv", tmp_path / "out")

    blobs[FEATURES][:5].to_parquet(tmp_path / "bare.parquet")
    pipeline.assign(run, tmp_path / "bare.parquet", tmp_path / "out", Options(overwrite=True))
    pd.testing.assert_frame_equal(table(tmp_path / "out", "row_id")[PLACE], found[PLACE][:5])


def test_assign_names_a_missing_column(run, blobs, tmp_path):
    blobs.rename(columns={"mag i": "other"}).to_parquet(tmp_path / "new.parquet")
    with pytest.raises(DnmError, match="no column 'mag i'"):
        pipeline.assign(run, tmp_path / "new.parquet", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_stages_run_alone_give_the_same_run(run, source, tmp_path):
    pipeline.run_stage("prepare", source, tmp_path, SETTINGS)
    with pytest.raises(DnmError, match="Run the autoencoder stage"):
        pipeline.run_stage("encode", source, tmp_path)
    for stage in ("autoencoder", "encode", "map"):
        pipeline.run_stage(stage, source, tmp_path, SETTINGS)
    pd.testing.assert_frame_equal(table(tmp_path / "assignments"), table(run / "assignments"))

    with pytest.raises(DnmError, match="--overwrite"):
        pipeline.run_stage("map", None, tmp_path, {"map": "4x5"})
    with pytest.raises(DnmError, match="made with latent = 3"):
        pipeline.run_stage("map", None, tmp_path, {"latent": 2})
    again = pipeline.run_stage("map", None, tmp_path, {"map": "4x5"}, Options(overwrite=True))
    assert again["map"] == [4, 5]
    pipeline.run_stage("prepare", source, tmp_path, SETTINGS, Options(overwrite=True))
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["model"]


def test_a_trained_map_grows_on_new_rows(run, blobs, tmp_path):
    blobs[::2].to_parquet(tmp_path / "half.parquet")
    metrics = pipeline.fit(
        tmp_path / "half.parquet", tmp_path / "out", {"map": "33x21"}, start_from=run
    )
    latent = np.stack(table(tmp_path / "out" / "latent").latent)
    np.testing.assert_array_equal(latent, np.stack(table(run / "latent").latent)[::2])
    grown = SOM((33, 21), init=Model.load(run / "model").codebook).fit(latent)
    np.testing.assert_array_equal(Model.load(tmp_path / "out" / "model").codebook, grown.codebook_)
    assert metrics["rows"] == 600


def test_one_and_seven_files_give_the_same_map_and_clusters(blobs, source, tmp_path):
    (tmp_path / "seven").mkdir()
    for part in range(7):
        blobs[part::7].to_parquet(tmp_path / "seven" / f"{part}.parquet")
    pipeline.fit(source, tmp_path / "a", PLAIN)
    pipeline.fit(tmp_path / "seven", tmp_path / "b", PLAIN)
    one, seven = (Model.load(tmp_path / name / "model") for name in "ab")
    np.testing.assert_array_equal(one.codebook, seven.codebook)
    np.testing.assert_array_equal(one.clusters, seven.clusters)
    scaled = (blobs[FEATURES] - blobs[FEATURES].mean()) / blobs[FEATURES].std(ddof=0)
    np.testing.assert_allclose(np.stack(table(tmp_path / "a" / "latent").latent), scaled, atol=1e-5)


def test_missing_values_weights_errors_and_taken_names(rng, tmp_path):
    values, errors = rng.normal(size=(2, 300, 2)).astype(np.float32)
    values[0, 0] = values[1] = np.nan
    weights = rng.integers(0, 3, 300)
    frame = {"v": list(values), "e": list(abs(errors)), "w": weights, "Cluster": weights % 2}
    pd.DataFrame(frame).to_parquet(tmp_path / "in.parquet")
    settings = {"errors": "e", "weight": "w", "label": "Cluster", "scale": "none", "map": "6x6"}
    metrics = pipeline.fit(
        tmp_path / "in.parquet", tmp_path / "run", settings | {"autoencoder": "none"}
    )

    som = SOM((6, 6)).fit(values, sample_weight=weights, errors=abs(errors))
    placed = table(tmp_path / "run" / "assignments", "row_id")
    assert list(placed) == ["row_id", "input_Cluster", *PLACE]
    np.testing.assert_array_equal(placed.neuron.fillna(-1), som.labels_)
    assert placed.loc[1, PLACE[:-1]].isna().all()
    assert placed.unplaced_reason.dropna().to_dict() == {1: "no feature has a usable value"}
    assert (metrics["unplaced_rows"], metrics["missing_values"]) == (1, 3)


def test_one_row_with_a_constant_and_an_empty_column(tmp_path):
    (tmp_path / "in.csv").write_text("a,b,c\n1.5,,7\n")
    metrics = pipeline.fit(tmp_path / "in.csv", tmp_path / "run")
    assert (metrics["rows"], metrics["n_clusters"], metrics["empty_features"]) == (1, 1, ["b"])
    assert metrics["quantization_error"] == 0


def test_a_failed_overwrite_leaves_the_run_whole(run, blobs, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    blobs.assign(**{"mag i": [1] * 1199 + [np.inf]}).to_parquet(run.parent / "bad.parquet")
    with pytest.raises(DnmError, match="Column 'mag i' holds inf"):
        pipeline.fit(
            run.parent / "bad.parquet", tmp_path / "run", SETTINGS, Options(overwrite=True)
        )
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_map_too_large_is_refused_before_the_table_is_read(blobs, tmp_path):
    blobs.assign(unread=np.inf).to_parquet(tmp_path / "in.parquet")
    with pytest.raises(DnmError, match=r"40000x40000 map .* needs about 384\.0 GB"):
        pipeline.fit(tmp_path / "in.parquet", tmp_path / "run", SETTINGS | {"map": "40000x40000"})


def test_the_report_is_drawn_again_and_keeps_names_as_text(run, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    path = tmp_path / "run" / "model" / "model.json"
    path.write_text(
        path.read_text().replace('"unused_columns": []', '"unused_columns": ["<script>"]')
    )
    (tmp_path / "run" / "figures" / "umatrix.png").unlink()
    page = pipeline.report(tmp_path / "run").read_text()
    assert "&lt;script&gt;" in page
    assert (tmp_path / "run" / "figures" / "umatrix.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [("model.json", '{"format": 99}', "has format 99"), ("map.npz", "PK\3\4", "is damaged")],
)
def test_a_newer_or_damaged_model_is_refused(run, tmp_path, file, text, message):
    shutil.copytree(run / "model", tmp_path / "model")
    (tmp_path / "model" / file).write_text(text)
    with pytest.raises(DnmError, match=message):
        Model.load(tmp_path / "model")
