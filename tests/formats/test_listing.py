"""Which files make a table, and how their columns are put together."""

import lzma
import os
import shutil
import warnings

import numpy as np
import pyarrow as pa
import pytest
from astropy.table import Table
from pyiceberg.catalog.sql import SqlCatalog

from dnm_spark.errors import DnmError, DnmWarning
from dnm_spark.formats.files import Files
from dnm_spark.formats.request import Request
from dnm_spark.settings import ReadSettings
from dnm_spark.storage.paths import files_in, located
from tests import reading
from tests.conftest import CASES
from tests.files import read

pytestmark = pytest.mark.filterwarnings("error::dnm_spark.errors.DnmWarning")
LEAVES = [f"Norder=0/Dir=0/Npix={n}.parquet" for n in (0, 1, 4, 5)]


def files_at(path, **settings):
    return Files.at(path, ReadSettings(**settings))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def iceberg(tmp_path):
    """A table that is kept in a catalog, and so has no version hint."""
    catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=tmp_path.as_uri())
    catalog.create_namespace("sky")
    rows = pa.table({"id": np.arange(100), "g": np.arange(100) / 4})
    table = catalog.create_table("sky.objects", rows.schema)
    table.append(rows)
    table.delete("id < 20")
    return located(table.location())


@pytest.mark.parametrize("name", ["hats_with_thumbnail", "hats_partition_columns_in_files"])
def test_a_hats_catalogue_is_its_leaves(name):
    assert list(files_at(CASES / name / "dataset").sizes) == LEAVES
    assert list(files_at(CASES / name).sizes) == [f"dataset/{leaf}" for leaf in LEAVES]


def test_a_hats_collection_is_its_main_catalogue(tmp_path):
    for name in "gaia", "gaia_10arcs":
        shutil.copytree(CASES / "hats_with_thumbnail", tmp_path / name)
    with pytest.raises(DnmError, match="HATS catalogues 'gaia/', 'gaia_10arcs/'; give one"):
        files_at(tmp_path)
    others = {
        "gaia_10arcs/hats.properties": "dataproduct_type=margin\n",
        "gaia_id/dataset/index/part.0.parquet": "PAR1",
        "collection.properties": "hats_primary_table_url=gaia\n",
    }
    write(tmp_path, others)
    assert list(files_at(tmp_path).sizes) == [f"gaia/dataset/{leaf}" for leaf in LEAVES]


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("sextractor_fits_ldac.cat", "fits"),
        ("ipac_table.tbl", "csv"),
        ("plink_recode_a.raw", "csv"),
    ],
)
def test_formats_under_plain_names(name, form):
    assert files_at(CASES / name).form.name == form


def test_links_are_followed_and_each_file_is_read_once(tmp_path):
    write(tmp_path, {"t/real/a.csv": "x\n1\n", "far/b.csv": "x\n2\n", "outside.csv": "x\n3\n"})
    links = {"far": "../far", "again": "real", "a.csv": "real/a.csv", "loop": ".", "up": ".."}
    for name, target in links.items():
        (tmp_path / "t" / name).symlink_to(target)
    assert list(files_at(tmp_path / "t").sizes) == ["far/b.csv", "real/a.csv"]
    assert "far/b.csv" not in files_in(tmp_path / "t")  # which serves for cleaning up
    (tmp_path / "t" / "lost.csv").symlink_to("nowhere")
    with pytest.raises(DnmError, match=r"lost\.csv is gone"):
        read(tmp_path / "t")


def test_tables_under_other_names_are_read_or_refused(tmp_path):
    notes = {"README.txt": "x y\n1 2\n3 4\n", "run.log": "1 2\n3 4\n5 6\n", "_SUCCESS": ""}
    write(tmp_path, {"a.csv": "x,y\n1,2\n", "b.txt": "Y\tX\n4\t3\n"} | notes)
    (tmp_path / "c.csv.xz").write_bytes(lzma.compress(b"x,y\n5,6\n"))
    assert read(tmp_path, 1).to_pydict() == {"x": [1, 3, 5], "y": [2, 4, 6]}
    write(tmp_path, {"filter.dat": "wave response\n4000 0.1\n5000 0.9\n"})
    with pytest.raises(DnmError, match=r"mixes two tables, a\.csv and filter\.dat"):
        files_at(tmp_path)


@pytest.mark.parametrize("name", ["b.csv.zst", "b.xlsx", "notes.txt", "_b.csv"])
def test_a_file_that_is_passed_over_is_named(tmp_path, name):
    write(tmp_path, {"a.csv": "x\n1\n", name: "Seen on two nights.\n"})
    with pytest.warns(DnmWarning, match=f"read as csv, without '{name}'"):
        assert list(files_at(tmp_path).sizes) == ["a.csv"]


def test_patterns(tmp_path):
    write(tmp_path, dict.fromkeys(["_a.csv", "b.csv", "sub/deep/c.csv"], "x\n1\n"))
    assert list(files_at(tmp_path / "**/*.csv").sizes) == ["_a.csv", "b.csv", "sub/deep/c.csv"]
    assert list(files_at(tmp_path / "[bs]*").sizes) == ["b.csv", "sub/deep/c.csv"]
    assert list(files_at(tmp_path / "_a.csv").sizes) == ["_a.csv"]


@pytest.mark.parametrize("suffix", ["csv", "fits", "hdf5"])
def test_a_column_that_only_some_files_have(tmp_path, suffix):
    parts = [
        {"g": [1.5], "r": [2.5]},
        {"R": [4.5], "G": [3.5], "z": [5.5]},
        {"g": [6.5], "r": [7.5]},
    ]
    for n, columns in enumerate(parts):
        with warnings.catch_warnings(action="ignore"):
            Table(columns).write(tmp_path / f"{n}.{suffix}")
    files = files_at(tmp_path)
    assert files.schema().names == ["g", "r", "z"]
    for asked in {"z": [None, 5.5, None]}, {"g": [1.5, 3.5, 6.5], "z": [None, 5.5, None]}:
        request = Request(files.settings, tuple(asked))
        tables = [table for piece in files.pieces(1) for table in files.read(piece, request)]
        assert pa.concat_tables(tables, promote_options="default").to_pydict() == asked


@pytest.mark.parametrize("suffix", ["csv", "fits"])
def test_names_in_another_letter_case_are_one_column(tmp_path, suffix):
    for n, names in enumerate(["abcd", "ABCD"]):
        Table(dict.fromkeys(names, (n + 0.5,))).write(tmp_path / f"{n}.{suffix}")
    assert files_at(tmp_path).schema().names == list("abcd")
    assert read(tmp_path).to_pydict() == {name: [0.5, 1.5] for name in "abcd"}


def test_a_shared_title_does_not_hide_a_later_column(tmp_path):
    write(tmp_path, {"a.csv": "# g and r\ng,r\n1,2\n", "b.csv": "# g and r\ng,r,i\n1,2,3\n"})
    assert files_at(tmp_path).schema().names == ["g", "r", "i"]


@pytest.mark.parametrize(
    "part", ["", "field=north", "*/*.parquet", "field=south/*0.snappy.parquet"]
)
def test_the_files_of_a_delta_table_are_refused(tmp_path, part):
    table = CASES / "delta_with_deleted_rows"
    (tmp_path / "link").symlink_to(table / "field=north")
    for path in table / part, next(table.glob("*/*.parquet")), tmp_path:
        with pytest.raises(DnmError, match=f"files of the Delta table {table}"):
            files_at(path)


def test_the_files_of_iceberg_and_hudi_tables_are_refused(iceberg, tmp_path):
    for path in iceberg, iceberg / "data", iceberg.parent, iceberg / "data/*.parquet":
        with pytest.raises(DnmError, match=f"files of the Iceberg table {iceberg}"):
            files_at(path)
    write(tmp_path, {"t/.hoodie/hoodie.properties": "a=b", "t/2026/01/a.parquet": "PAR1"})
    with pytest.raises(DnmError, match="files of the Hudi table"):
        files_at(tmp_path / "t/2026")


def test_a_delta_table_in_object_storage_is_refused(tmp_path):
    top = located(f"memory://{tmp_path.name}")
    write(top, {"t/_delta_log/0.json": "{}", "t/a=1/b.parquet": "PAR1"})
    for path in top, top / "t/a=1":
        with pytest.raises(DnmError, match="files of the Delta table"):
            files_at(path)


@pytest.mark.parametrize(
    ("given", "changed"),
    [
        ("mtx_genes_with_header/matrix.mtx", "mtx_genes_with_header/barcodes.tsv"),
        ("mtx_split_pipe", "mtx_split_pipe/all_genes.csv"),
        (
            "tenx_samples/*/*/*.mtx.gz",
            "tenx_samples/stim/filtered_feature_bc_matrix/features.tsv.gz",
        ),
        ("cls_continuous.gct", "cls_continuous.cls"),
        ("anndata_store.zarr", "anndata_store.zarr/obs/_index/0"),
        ("anndata_store.zarr", "anndata_store.zarr/obs/.zattrs"),
    ],
)
def test_the_stamp_changes_with_all_that_is_read(tmp_path, given, changed):
    shutil.copytree(CASES, tmp_path, dirs_exist_ok=True)
    before = files_at(tmp_path / given).fingerprint
    assert files_at(tmp_path / given).fingerprint == before
    os.utime(tmp_path / changed, (1, 1))
    assert files_at(tmp_path / given).fingerprint != before


def test_the_stamp_changes_with_the_target_of_a_link(tmp_path):
    write(tmp_path, {"a": "x\n1\n", "b": "x\n2\n", "t/c.csv": "x\n3\n"})
    fingerprints = set()
    for target, time in ("a", 1), ("b", 1), ("b", 2):
        os.utime(tmp_path / target, (time, time))
        (link := tmp_path / "t/link.csv").unlink(missing_ok=True)
        link.symlink_to(tmp_path / target)
        fingerprints.add(files_at(tmp_path / "t").fingerprint)
    assert len(fingerprints) == 3


def test_a_job_reads_columns_that_some_files_lack(spark, tmp_path):
    write(tmp_path, {"a.csv": "g,r\n1,2\n", "b.txt": "G i\n3 4\n"})
    names, values, _ = reading.read(spark, tmp_path)
    assert names == ["g", "r", "i"]
    np.testing.assert_array_equal(values, [[1, 2, np.nan], [3, np.nan, 4]])


def test_tables_that_only_spark_reaches(spark, tmp_path, iceberg):
    for name in "delta_with_deleted_rows", "hats_with_thumbnail":
        shutil.copytree(CASES / name, tmp_path / "all" / name)
    uri = reading.only_for_spark(spark, tmp_path)
    refused = {
        "all/delta_with_deleted_rows/field=north": "Delta",
        "all/delta*/*/*.parquet": "Delta",
        iceberg.relative_to(tmp_path): "Iceberg",
        iceberg.parent.relative_to(tmp_path): "Iceberg",
    }
    for part, kind in refused.items():
        with pytest.raises(DnmError, match=f"files of the {kind} table"):
            reading.read(spark, f"{uri}/{part}")
    _, values, _ = reading.read(spark, f"{uri}/all/hats_with_thumbnail", features=["mag_g"])
    assert (len(values), values.sum()) == (90, pytest.approx(1936.002))
