"""PLINK, loom, MuData and dense HDF5; files whose genes differ; and sample sheets."""

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnm_spark.errors import DnmError, DnmWarning
from dnm_spark.formats.files import Files
from dnm_spark.formats.sheet import Sheet
from dnm_spark.formats.spill import SpilledMatrix
from dnm_spark.settings import ReadSettings
from dnm_spark.tables.layout import Layout, notes_of
from tests.cells import dosages, experiment, write_genotypes
from tests.files import features, read


@pytest.mark.parametrize("n_variants", [40, 5200])
@pytest.mark.parametrize("ending", ["bed", "pgen", "vcf"])
def test_every_format_gives_the_same_dosages(tmp_path, ending, n_variants):
    calls, _ = dosages(7, n_variants)
    table = read(write_genotypes(tmp_path / f"a.{ending}", calls), table_bytes=30_000)
    np.testing.assert_array_equal(features(table), calls)
    assert list(features(table))[:2] == ["1:1:A:G", "1:2:A:G"]
    assert table["sample"].to_pylist() == [f"p{n}" for n in range(7)]
    assert Layout(table.schema).kind == "genotypes"


def test_a_file_per_chromosome_and_spaces_in_the_bim(tmp_path):
    calls, _ = dosages(5, 30)
    write_genotypes(tmp_path / "a.bed", calls[:, :10])
    write_genotypes(tmp_path / "b.bed", calls[:, 10:], first=10)
    (tmp_path / "b.bim").write_text((tmp_path / "b.bim").read_text().replace("\t", " "))
    np.testing.assert_array_equal(features(read(tmp_path)), calls)


def test_damaged_plink_files_are_named(tmp_path):
    path = write_genotypes(tmp_path / "a.bed", dosages(9, 30)[0])
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(DnmError, match=r"Cannot read .*a\.bed"):
        read(path)
    (tmp_path / "a.fam").unlink()
    with pytest.raises(DnmError, match=r"no a\.fam beside it"):
        read(path)


@given(
    seed=st.integers(0, 2**32),
    kinds=st.lists(st.sampled_from([3, 300, 0.5, -1]), min_size=1, max_size=4),
)
def test_a_spilled_matrix_gives_its_rows_back(tmp_path_factory, seed, kinds):
    random = np.random.default_rng(seed)
    parts = [random.choice([0, 1, np.nan, odd], (6, random.integers(1, 5))) for odd in kinds]
    with (tmp_path_factory.getbasetemp() / "spill").open("wb+") as file:
        matrix, which = SpilledMatrix(file), random.permutation(6)[:3]
        for part in parts:
            matrix.append(part)
        np.testing.assert_array_equal(matrix.rows(which), np.hstack(parts)[which])


def test_loom_has_a_row_per_cell(tmp_path):
    cells = experiment(20, 30)
    with h5py.File(tmp_path / "a.loom", "w") as file:
        file["matrix"], file["layers/spliced"] = cells.X.toarray().T, 2 * cells.X.toarray().T
        file["row_attrs/Gene"] = cells.var_names.to_numpy("S")
        file["row_attrs/Accession"] = cells.var.gene_ids.tolist()
        file["col_attrs/CellID"], file["col_attrs/kind"] = list(cells.obs_names), cells.obs.kind
    table = read(tmp_path / "a.loom")
    assert features(table).equals(cells.to_df().reset_index(drop=True).astype(float))
    assert table["CellID"].to_pylist() == list(cells.obs_names)
    assert Layout(table.schema).aliases == cells.var.gene_ids.to_dict()
    assert features(read(tmp_path / "a.loom", part="layers/spliced")).equals(2 * features(table))


def test_mudata_gives_its_rna_unless_another_part_is_named(tmp_path):
    cells, proteins = experiment(20, 30), anndata.AnnData(np.ones((20, 2), "f4"))
    proteins.obs_names = cells.obs_names
    both = mudata.MuData({"prot": proteins, "rna": cells})
    both.obs["donor"] = np.arange(20)
    both.write(tmp_path / "a.h5mu")
    table = read(tmp_path / "a.h5mu")
    np.testing.assert_array_equal(features(table), cells.X.toarray())
    assert table["donor"].to_pylist() == list(range(20))
    assert features(read(tmp_path / "a.h5mu", part="prot")).shape == (20, 2)


def test_a_dense_hdf5_matrix_of_counts_is_read_as_genes(tmp_path):
    counts = experiment(12, 5100).X.toarray()
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["X"], file["Y"] = counts, np.arange(12)
    table = read(tmp_path / "a.h5", table_bytes=100_000)
    np.testing.assert_array_equal(features(table), counts)
    assert table["Y"].to_pylist() == list(range(12))


def test_files_are_read_on_the_genes_that_they_share(tmp_path):
    cells = experiment(20, 40)
    cells[:10, :35].copy().write_h5ad(tmp_path / "a.h5ad")
    other = cells[10:, :4:-1].copy()
    other.var = pd.DataFrame(index=other.var.gene_ids.to_numpy(str) + ".3")
    other.write_h5ad(tmp_path / "b.h5ad")
    table = read(tmp_path)
    assert features(table).equals(cells[:, 5:35].to_df().reset_index(drop=True).astype(float))
    assert "have 35 to 35 genes, and share 30" in notes_of(table.schema)["warnings"][0]
    other.var_names = [f"other{n}" for n in range(35)]
    other.write_h5ad(tmp_path / "b.h5ad")
    with pytest.raises(DnmError, match="share 0"):
        read(tmp_path)


def sheet_of(tmp_path, text):
    (tmp_path / "sheet.csv").write_text(text)
    return Sheet.read(str(tmp_path / "sheet.csv"))


@pytest.mark.parametrize(
    "text",
    [
        "Donor,age\n007,30\n8 ,40\n",
        "age;donor\n30;007\n30;9\n40;8\n",
        "donor,age\n007,30\n8,40\n9,1\n9b,2\n",
    ],
)
def test_a_sheet_is_joined_by_the_column_that_both_have(tmp_path, text):
    table = pa.table({"x": [1.0, 2, 3, 4], "donor": ["8", "7", None, "007"]})
    joined = sheet_of(tmp_path, text).for_table(table.schema).beside(table)
    assert joined["age"].to_pylist() == [40, None, None, 30]
    assert "age" in Layout(joined.schema).annotations


def test_a_repeated_key_is_refused(tmp_path):
    with pytest.raises(DnmError, match="repeats the key 'a' in 'donor'"):
        sheet_of(tmp_path, "donor,age\na,1\nb,2\na,3\n").for_table(
            pa.schema({"donor": pa.string()})
        )


def test_a_name_that_the_table_has_gets_a_prefix(tmp_path):
    table = pa.table({"id": [2, 1], "age": [0, 0]})
    with pytest.warns(DnmWarning, match="sheet_"):
        sheet = sheet_of(tmp_path, "id,age\n1,10\n2,20\n").for_table(table.schema)
    assert sheet.beside(table)["sheet_age"].to_pylist() == [20, 10]


@pytest.mark.parametrize("spelling", ["{}.csv", "{}", r"C:\data\{}.CSV"])
def test_a_sheet_is_joined_by_source_file(tmp_path, spelling):
    (folder := tmp_path / "tubes").mkdir()
    for name in "one", "two":
        (folder / f"{name}.csv").write_text("x,y\n1,2\n3,4\n")
    text = f"group,file\nb,{spelling.format('two')}\na,{spelling.format('one')}\n"
    sheet, files = sheet_of(tmp_path, text).for_input(Files.at(folder, ReadSettings()))
    rows = pa.concat_tables(files.every_table(columns=("y", "source_file"), text=("source_file",)))
    assert sheet.for_table(rows.schema).beside(rows)["group"].to_pylist() == list("aabb")
