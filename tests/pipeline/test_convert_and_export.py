"""From a researcher's file to a map, and back into a file of that kind."""

import itertools
import shutil

import anndata
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from astropy.table import Table
from scipy import sparse

from dnm_spark import Run, pipeline
from dnm_spark.errors import DnmError, DnmWarning
from tests.reading import only_for_spark

pytestmark = pytest.mark.usefixtures("spark")

PLAIN = {"autoencoder": "none", "map": "6x5"}


@pytest.fixture(scope="module")
def survey(spark, blobs, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("survey"), blobs.copy()
    rows.iloc[5, 1:5], rows.loc[0, "class"] = np.nan, "=1+1"
    Table.from_pandas(rows).write(folder / "in.fits")
    pipeline.fit(folder / "in.fits", folder / "run", PLAIN | {"id": "object id", "label": "class"})
    return folder, rows


def test_one_large_file_is_read_in_pieces_in_order(spark, survey, tmp_path, monkeypatch):
    folder, rows = survey
    monkeypatch.setattr("dnm_spark.formats.files._PIECE_BYTES", (1, 30_000))
    for n, path in enumerate([folder / "in.fits", f"{only_for_spark(spark, folder)}/in.fits"]):
        assert pipeline.convert(path, tmp_path / str(n)) == len(rows)
        assert len(list((tmp_path / str(n)).glob("*.parquet"))) > 2
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / str(n)), rows, check_exact=True)


def test_converted_files_of_differing_types_get_one_schema(spark, tmp_path):
    (tmp_path / "a.csv").write_text("id,x,note\n1,1,\n")
    (tmp_path / "b.csv").write_text("id,x,y,note\nk2,2.5,7,\n")
    pipeline.convert(tmp_path / "*.csv", tmp_path / "out")
    found = spark.read.parquet(str(tmp_path / "out")).orderBy("id").collect()
    assert list(map(tuple, found)) == [("1", 1, None, None), ("k2", 2.5, None, 7)]

    (tmp_path / "c.csv").write_text("x\n1.5\n2.5\nsaturated\n")
    with pytest.raises(DnmError, match=r"'x' holds 'saturated'.* --text"):
        pipeline.convert(tmp_path / "c.csv", tmp_path / "c")
    pipeline.convert(tmp_path / "c.csv", tmp_path / "c", text="x")
    assert pd.read_parquet(tmp_path / "c").x.tolist() == ["1.5", "2.5", "saturated"]


@pytest.mark.parametrize("kind", ["parquet", "csv", "fits"])
def test_results_join_a_shuffled_table_by_id(survey, tmp_path, kind):
    folder, rows = survey
    shuffled = rows.assign(distance=1.5).sample(frac=1, random_state=0)
    shuffled.to_parquet(tmp_path / "table.parquet", index=False)
    pipeline.export(folder / "run", out := tmp_path / f"out.{kind}", tmp_path / "table.parquet")
    found = Table.read(out).to_pandas() if kind == "fits" else getattr(pd, f"read_{kind}")(out)
    placed = Run(folder / "run").assign(shuffled)
    assert found["object id"].tolist() == shuffled["object id"].tolist()
    np.testing.assert_array_equal(found.neuron.fillna(-1), placed.neuron.fillna(-1))
    np.testing.assert_allclose(found.dnm_distance, placed.distance, rtol=1e-6)
    assert (found.distance == 1.5).all()
    assert (kind == "csv") == ("'=1+1" in set(found["class"]))
    with pytest.raises(DnmError, match="add --overwrite"):
        pipeline.export(folder / "run", out)


def test_a_table_that_lacks_rows_of_the_results_is_refused(survey, tmp_path):
    folder, rows = survey
    rows[3:].to_parquet(tmp_path / "part.parquet")
    with pytest.raises(DnmError, match="3 of the results' 'object id' values are not in the table"):
        pipeline.export(folder / "run", tmp_path / "out.csv", tmp_path / "part.parquet")
    with pytest.raises(DnmError, match="is the table itself"):
        pipeline.export(folder / "run", folder / "in.fits", folder / "in.fits", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["part.parquet"]


def test_a_column_called_row_id_is_not_taken_for_the_position(rng, tmp_path):
    table = pd.DataFrame({"row_id": rng.permutation(40), "x": np.arange(40) / 7})
    table.to_parquet(path := tmp_path / "in.parquet")
    pipeline.fit(path, tmp_path / "run", PLAIN)
    pipeline.export(tmp_path / "run", tmp_path / "out.csv", path)
    expected = Run(tmp_path / "run").assign(table).neuron
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "out.csv").neuron, expected)
    shutil.copytree(tmp_path / "run" / "assignments", tmp_path / "alone")
    with pytest.raises(DnmError, match="could be the table's column, or a row's position"):
        pipeline.export(tmp_path / "alone", tmp_path / "other.csv", path)


@pytest.mark.parametrize("ids", [{}, {"id": "field"}])
def test_a_join_by_position_takes_only_the_same_rows_in_the_same_order(rng, tmp_path, ids):
    table = pd.DataFrame({"field": ["a"] * 60, "x": rng.random(60), "y": rng.random(60)})
    table.loc[3, ["x", "y"]] = np.nan
    table.to_parquet(path := tmp_path / "in.parquet")
    table.assign(more=1).to_csv(tmp_path / "same.csv", index=False)
    table.iloc[[*range(58), 59, 58]].to_parquet(tmp_path / "swapped.parquet", index=False)
    table.drop(columns="y").to_parquet(tmp_path / "narrow.parquet")
    pipeline.fit(path, run := tmp_path / "run", PLAIN | ids)
    pipeline.assign(run, path, tmp_path / "assign")
    pipeline.lookup(run, path, "x", tmp_path / "lookup")
    expected, out = Run(run).assign(table).neuron.fillna(-1), tmp_path / "out.parquet"
    for name in "run", "run/assignments", "assign", "lookup":
        with pytest.raises(DnmError, match="Row 59 of the table is not the row that was mapped"):
            pipeline.export(tmp_path / name, out, tmp_path / "swapped.parquet")
        with pytest.raises(DnmError, match=r"must be the one that was mapped.*no column 'y'"):
            pipeline.export(tmp_path / name, out, tmp_path / "narrow.parquet")
        pipeline.export(tmp_path / name, out, tmp_path / "same.csv")
        np.testing.assert_array_equal(pd.read_parquet(out).neuron.fillna(-1), expected)
        out.unlink()
    assert len(pd.read_parquet(tmp_path / "assign")) == 60
    assert pipeline.convert(tmp_path / "assign", tmp_path / "again") == 60

    shutil.rmtree(tmp_path / "assign" / "_model")  # as format 1 wrote it
    with pytest.warns(DnmWarning, match="joined by position unchecked"):
        assert pipeline.export(tmp_path / "assign", out, path) == 60


def test_a_late_leading_zero_is_exported_as_written_and_mapped_as_a_number(tmp_path):
    cells = ["5", "1.0", "NA"] * 400 + ["00007"]
    (tmp_path / "in").mkdir()
    for name, rows in ("a.csv", range(600)), ("b.csv", range(600, len(cells))):
        lines = (f"{n % 17},{cells[n]},{'ab'[n % 2]}\n" for n in rows)
        (tmp_path / "in" / name).write_text("x,tile,kind\n" + "".join(lines))
    settings = PLAIN | {"features": ["x", "tile"], "one_hot": ["kind"]}
    pipeline.fit(tmp_path / "in", tmp_path / "run", settings)
    pipeline.export(tmp_path / "run", tmp_path / "out.parquet", tmp_path / "in")
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert found.tile.tolist() == cells
    np.testing.assert_array_equal(
        found.neuron, pd.read_parquet(tmp_path / "run" / "assignments").neuron
    )


def test_rows_with_a_unique_id_get_no_copy_of_the_model(survey, tmp_path):
    pipeline.assign(survey[0] / "run", survey[0] / "in.fits", tmp_path)
    assert [path.name for path in tmp_path.glob("_*")] == ["_SUCCESS"]


def test_a_readers_warning_reaches_the_user_of_export(survey, tmp_path):
    folder, rows = survey
    (tmp_path / "in").mkdir()
    rows[:9].assign(Gmag=1.5).to_parquet(tmp_path / "in" / "a.parquet", index=False)
    rows[9:].assign(gmag=2.5).to_parquet(tmp_path / "in" / "b.parquet", index=False)
    with pytest.warns(DnmWarning, match="may be two bands"):
        pipeline.export(folder / "run", tmp_path / "out.csv", tmp_path / "in")


def test_no_other_command_writes_over_a_run(survey, tmp_path):
    run, table = shutil.copytree(survey[0] / "run", tmp_path / "run"), survey[0] / "in.fits"
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    options = pipeline.Options(overwrite=True)
    commands = [
        lambda out: pipeline.assign(run, table, out, options),
        lambda out: pipeline.statistics(run, table, out, options=options),
        lambda out: pipeline.convert(table, out, options=options),
        lambda out: pipeline.lookup(run, table, "class", out, options=options),
        lambda out: pipeline.compare(table, out, {"label": "class"}, options=options),
    ]
    for command, out in itertools.product(commands, [run, run / "latent", run / "assignments"]):
        with pytest.raises(DnmError, match="holds a run"):
            command(out)
    for name in "neurons.parquet", "assignments/all.parquet":
        with pytest.raises(DnmError, match="holds a run"):
            pipeline.export(run, run / name, overwrite=True)
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before
    assert pipeline.export(run, run / "all.parquet") == 1200


def test_ids_that_a_spreadsheet_rounded_join_their_own_file(tmp_path):
    (path := tmp_path / "in.csv").write_text("objid,x\n1.23765E+18,1\n1.23765E+18,2.5\n1.3E+18,9\n")
    pipeline.fit(path, tmp_path / "run", PLAIN | {"id": "objid"})
    pipeline.export(tmp_path / "run", tmp_path / "out.parquet", path)
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert found.objid.tolist() == ["1.23765E+18", "1.23765E+18", "1.3E+18"]
    assert found.neuron.tolist() == Run(tmp_path / "run").assign(found).neuron.tolist()


def test_rows_of_a_dataframe_are_not_joined_by_position(spark, rng, tmp_path):
    pd.DataFrame({"x": rng.random(40)}).to_parquet(path := tmp_path / "in.parquet")
    frame, run = spark.read.parquet(str(path)).orderBy("x"), tmp_path / "run"
    pipeline.fit(frame, run, PLAIN)
    pipeline.assign(run, frame, tmp_path / "assign")
    pipeline.lookup(run, path, "x", tmp_path / "lookup")
    for name in "run", "assign", "lookup":
        with pytest.raises(DnmError, match="no lasting order"):
            pipeline.export(tmp_path / name, tmp_path / "out.csv", path)
    pipeline.assign(run, path, tmp_path / "assign", pipeline.Options(overwrite=True))
    assert pipeline.export(tmp_path / "assign", tmp_path / "out.csv", path) == 40


def test_sparse_counts_from_anndata_and_back(rng, tmp_path):
    kind, genes = np.arange(300) % 3, pd.DataFrame(index=[f"g{i}" for i in range(60)])
    rates = np.where(np.arange(60) // 20 == kind[:, None], 3, 0.1) * rng.uniform(1, 9, (300, 1))
    obs = pd.DataFrame({"kind": kind, "depth": rates.sum(axis=1)}, [f"c{i}" for i in range(300)])
    data = anndata.AnnData(sparse.csr_matrix(rng.poisson(rates)), obs, genes)
    data.write_h5ad(tmp_path / "in.h5ad")
    metrics = pipeline.fit(tmp_path / "in.h5ad", tmp_path / "run", PLAIN | {"label": "kind"})
    assert (metrics["features"], metrics["homogeneity"]) == (60, 1)
    assert metrics["preparation"][0].startswith("counts of 60 columns")

    pipeline.export(tmp_path / "run", tmp_path / "out.h5ad", tmp_path / "in.h5ad")
    copy, placed = (
        anndata.read_h5ad(tmp_path / "out.h5ad"),
        pd.read_parquet(tmp_path / "run/assignments"),
    )
    assert (copy.X != data.X).nnz == 0
    pd.testing.assert_frame_equal(copy.obs[list(obs)], obs)
    assert copy.obs.dnm_cluster.tolist() == placed.cluster.astype(str).tolist()
    np.testing.assert_array_equal(copy.obsm["X_dnm"], placed[["map_col", "map_row"]])
    assert copy.obsm["X_dnm_latent"].shape == (300, 60)
    data[::-1].copy().write_h5ad(tmp_path / "sorted.h5ad")
    with pytest.raises(DnmError, match="Row 1 of the table is not the row that was mapped"):
        pipeline.export(tmp_path / "run", tmp_path / "other.h5ad", tmp_path / "sorted.h5ad")

    # Genes are matched by name, and converting keeps them sparse and named.
    data[:, ::-1].copy().write_h5ad(tmp_path / "reversed.h5ad")
    pipeline.convert(tmp_path / "reversed.h5ad", tmp_path / "parquet")
    assert pq.read_table(tmp_path / "parquet").column_names == ["obs_names", "kind", "depth", "X"]
    pipeline.assign(tmp_path / "run", tmp_path / "parquet", tmp_path / "new")
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "new").neuron, placed.neuron)


def test_assign_reads_a_table_as_the_model_did(rng, tmp_path):
    frame = pd.DataFrame(rng.random((4, 30)), list("abcd")).add_prefix("s")
    frame.to_csv(tmp_path / "genes.csv")
    pipeline.fit(
        tmp_path / "genes.csv", tmp_path / "run", PLAIN | {"transpose": True, "id": "sample"}
    )
    frame.T.rename_axis("sample").to_parquet(tmp_path / "samples.parquet")
    for name in "genes.csv", "samples.parquet":
        pipeline.assign(tmp_path / "run", tmp_path / name, out := tmp_path / f"{name}.out")
        pd.testing.assert_frame_equal(*map(pd.read_parquet, (out, tmp_path / "run/assignments")))
