"""From a researcher's file to a map, and back into a file of that kind."""

import anndata
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from astropy.table import Table
from scipy import sparse

from dnm_spark import Run, pipeline
from dnm_spark.errors import DnmError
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
    with pytest.raises(DnmError, match="could be the table's column, or a row's position"):
        pipeline.export(tmp_path / "run" / "assignments", tmp_path / "other.csv", path)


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
