"""Catalogues as their fields store them, from the files to a map or to Parquet, through Spark."""

import datetime as dt

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from astropy.table import Table

from dnm_spark import pipeline
from dnm_spark.errors import DnmWarning
from tests.conftest import CASES
from tests.reading import only_for_spark, read

pytestmark = pytest.mark.usefixtures("spark")

PLAIN = {"autoencoder": "none", "map": "4x4"}
LONG = 1237648720693755919


@pytest.fixture
def converted(tmp_path_factory):
    def convert(path, **reading):
        out = tmp_path_factory.mktemp("converted") / "out"
        pipeline.convert(path, out, reading=reading)
        return pq.read_table(out)

    return convert


@pytest.mark.parametrize(
    ("name", "rows", "total"),
    [("hats_with_thumbnail", 90, 1936.002), ("hats_partition_columns_in_files", 70, 1536.87)],
)
def test_the_sky_index_of_hats_is_no_feature(spark, tmp_path, name, rows, total):
    assert pipeline.convert(CASES / name, tmp_path / "out") == rows
    for path in CASES / name, CASES / name / "dataset", tmp_path / "out":
        features, values, ids = read(spark, path, id="id")
        assert list(features) == ["ra", "dec", "mag_g", "mag_r"]
        assert (len(set(ids)), values[:, 2].sum()) == (rows, pytest.approx(total, abs=1e-2))


def test_partition_folders_keep_their_types(converted):
    assert pc.sum(converted(CASES / "hive_real_partitions")["z_bin"]).as_py() == 45
    assert pc.sum(converted(CASES / "hive_64_bit_partitions")["visit"]).as_py() == 101252085006175
    assert converted(CASES / "hive_all_null_partition")["field"].null_count == 50


def test_a_partition_folder_may_be_a_link(converted, tmp_path):
    for folder in "table/a=1", "far":
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"x": [0.5]}), tmp_path / folder / "part.parquet")
    (tmp_path / "table/a=2").symlink_to("../far")
    assert converted(tmp_path / "table")["a"].to_pylist() == [1, 2]


def test_a_field_of_light_curves_is_mapped(spark, converted, tmp_path):
    path = CASES / "nested_light_curves.parquet"
    _, values, _ = read(spark, path, features=["lc.flux"])
    assert (values.shape, values.sum()) == ((40, 8), pytest.approx(78355.816, rel=1e-6))
    pipeline.fit(path, tmp_path / "run", PLAIN | {"features": ["lc.flux"]})
    assert pd.read_parquet(tmp_path / "run/assignments").neuron.count() == 40
    assert converted(path).column_names == pq.read_schema(path).names


@pytest.mark.parametrize(
    ("name", "column", "time", "count"),
    [
        ("timestamps_nanoseconds", "seen", dt.datetime(2023, 11, 24, 0, 25, 36, 977502), 1),
        ("timestamps_int96", "valid_until", dt.datetime(9999, 12, 31), 40),
    ],
)
def test_times_are_converted_and_exported(converted, tmp_path, name, column, time, count):
    path = CASES / f"{name}.parquet"
    pipeline.fit(path, tmp_path / "run", PLAIN)
    pipeline.export(tmp_path / "run", tmp_path / "out.parquet", path)
    for table in converted(path), pq.read_table(tmp_path / "out.parquet"):
        assert (len(table), table[column].to_pylist().count(time)) == (50, count)


def test_two_bands_in_parquet_files_are_announced(converted, tmp_path):
    for n, name in enumerate(["Gmag", "gmag"]):
        pq.write_table(pa.table({"id": [n], name: [20.5]}), tmp_path / f"{n}.parquet")
    with pytest.warns(DnmWarning, match="'Gmag' and others 'gmag'"):
        assert converted(tmp_path).column_names == ["id", "Gmag", "gmag"]


def test_real_ids_in_one_file_do_not_round_the_others(converted, tmp_path):
    for name, ids in ("a", [LONG]), ("b", [7.0]):
        pq.write_table(pa.table({"id": ids}), tmp_path / f"{name}.parquet")
        Table({"id": ids}).write(tmp_path / f"{name}.fits")
    for ending in "parquet", "fits":
        assert converted(tmp_path / f"*.{ending}")["id"].to_pylist() == [LONG, 7]


def test_a_leading_zero_in_a_later_file_leaves_every_cell_as_written(spark, converted, tmp_path):
    (tmp_path / "a.csv").write_text("tile,x\n1.0,0.5\n+2,0.5\n")
    (tmp_path / "b.csv").write_text("tile,x\n" + "3,0.5\n" * 400 + "00007,0.5\n")
    for path in tmp_path, only_for_spark(spark, tmp_path):
        assert converted(path)["tile"].to_pylist() == ["1.0", "+2", *"3" * 400, "00007"]


def test_executors_match_the_spellings_of_a_marker(converted):
    marker = converted(CASES / "fcs_marker_spellings")["HLA-DR"]
    assert (len(marker), marker.null_count, pc.sum(marker).as_py()) == (130, 0, 2347654)


def test_executors_read_counts_without_a_header(converted, tmp_path):
    for n, sample in enumerate("pq"):
        (tmp_path / f"{sample}.counts").write_text(f"589\t{n}\n7\t5\n__no_feature\t9\n")
    table = converted(tmp_path, transpose=True)
    assert table.select(["sample", "589"]).to_pydict() == {"sample": ["p", "q"], "589": [0, 1]}
