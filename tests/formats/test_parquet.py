"""Parquet files as one table, and the merging of any files' columns. No Spark is needed."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from dnm_spark.errors import DnmError
from dnm_spark.formats.files import Files
from dnm_spark.formats.parquet import ParquetFiles
from dnm_spark.formats.parts import (
    concatenated,
    conformed,
    from_file,
    rewrite,
    schema_of_parts,
    write_parts,
)
from dnm_spark.settings import ReadSettings
from dnm_spark.tables.arrays import as_vectors
from dnm_spark.tables.layout import Layout, notes_of, with_notes
from tests.conftest import CASES
from tests.files import common_schema

LONG = 1237648720693755919


def opened(path):
    files = Files.at(path, ReadSettings())
    return ParquetFiles(files.paths, files.top)


def whole(files, *names):
    """In two stretches and small batches, as tasks would read it."""
    columns, half = {name: name for name in names or files.schema.names}, files.n_rows // 2
    batches = [*files.batches(columns, 7, 0, half), *files.batches(columns, 7, half)]
    return pa.Table.from_batches(batches).replace_schema_metadata(files.schema.metadata)


def written(folder, tables):
    tables = tables if isinstance(tables, dict) else dict(zip("abc", tables, strict=False))
    for name, table in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(table), folder / f"{name}.parquet")
    return opened(folder)


@pytest.fixture(params=["in place", "copied", "in memory"])
def joined(request, tmp_path):
    """Makes one table of several files' columns, in each of the ways that the product has."""

    def join(*columns):
        if request.param == "in place":
            return whole(written(tmp_path, columns))
        tables = [
            from_file(pa.table(x), f"{n}.parquet") for n, x in zip("abc", columns, strict=False)
        ]
        if request.param == "in memory":
            return concatenated(tables, "them")
        parts = write_parts(tables, tmp_path, "0")
        schema = schema_of_parts(parts, tmp_path, "them")
        for part in parts:
            rewrite(tmp_path / part.name, schema)
        return pq.read_table(tmp_path)

    return join


@pytest.mark.parametrize(
    ("name", "rows", "column", "total"),
    [
        ("hats_with_thumbnail", 90, "mag_g", 1936.002),
        ("hats_partition_columns_in_files", 70, "mag_g", 1536.87),
        ("timestamps_nanoseconds.parquet", 50, "g", 1036.161),
        ("timestamps_int96.parquet", 50, "g", 1056.014),
        ("hive_real_partitions", 60, "z_bin", 45),
        ("hive_64_bit_partitions", 50, "visit", 101252085006175),
        ("hive_all_null_partition", 50, "g", 993.479),
    ],
)
def test_cases(name, rows, column, total):
    table = whole(opened(CASES / name))
    assert (len(table), pc.sum(table[column]).as_py()) == (rows, pytest.approx(total, abs=1e-3))
    if name.startswith("hats"):
        others = Layout(table.schema).annotations
        assert set(table.column_names) - others == {"id", "ra", "dec", "mag_g", "mag_r"}


def test_times_and_a_folder_of_nulls():
    seen = whole(opened(CASES / "timestamps_nanoseconds.parquet"))["seen"]
    assert seen[0].as_py() == dt.datetime(2023, 11, 24, 0, 25, 36, 977502)
    until = whole(opened(CASES / "timestamps_int96.parquet"))["valid_until"].to_pylist()
    assert [time.date() for time in until].count(dt.date(9999, 12, 31)) == 40
    assert whole(opened(CASES / "hive_all_null_partition"))["field"].null_count == 50


@pytest.mark.parametrize(
    ("texts", "kind", "values"),
    [
        (["-3", "__HIVE_DEFAULT_PARTITION__"], pa.int32(), [-3, None]),
        (["1", str(LONG)], pa.int64(), [1, LONG]),
        (["1", str(2**64)], pa.decimal128(38), [1, 2**64]),
        (["1.0E-5", "2"], pa.float64(), [1e-5, 2]),
        (["2024-02-29"], pa.date32(), [dt.date(2024, 2, 29)]),
        (["2024-02-29 10%3A00%3A01"], pa.timestamp("us"), [dt.datetime(2024, 2, 29, 10, 0, 1)]),
        (["a%2Fb"], pa.string(), ["a/b"]),
        *(
            (texts, pa.string(), texts)
            for texts in (
                ["007", "8"],
                ["1.1", "1.10"],
                ["12E3"],
                ["0.5", str(LONG)],
                ["2024-13-01"],
            )
        ),
    ],
)
def test_the_types_of_folders(tmp_path, texts, kind, values):
    column = whole(written(tmp_path, {f"k={text}/a": {"x": [1]} for text in texts}))["k"]
    assert (column.type, column.to_pylist()) == (kind, values)


def test_a_folder_and_its_files_column(tmp_path):
    tables = {"z=0.1/a": {"z": np.float32([0.1]), "x": [1]}, "z=2/a": {"x": [2]}}
    assert whole(written(tmp_path, tables))["z"].to_pylist() == [np.float32(0.1), 2]
    files = written(tmp_path, {"z=3/a": {"z": np.float32([3, 4]), "x": [3, 4]}})
    assert whole(files, "x")["x"].to_pylist() == [1, 2, 3, 4]
    with pytest.raises(DnmError, match=r"z=3/a.parquet.* folder says z=3, but its column 'z'"):
        whole(files)


def test_a_folder_that_agrees_with_a_column_of_categories(tmp_path):
    files = written(tmp_path, {"k=a/a": {"k": pa.array(["a", "a"]).dictionary_encode()}})
    assert whole(files).to_pydict() == {"k": ["a", "a"]}


def test_fields_of_light_curves():
    files = opened(path := CASES / "nested_light_curves.parquet")
    assert pc.sum(pc.list_flatten(whole(files, "lc.flux")[0])).as_py() == pytest.approx(78355.816)
    layout = Layout(files.choosable)
    assert (files.width("lc.flux"), layout.numeric["lc.flux"]) == (8, True)
    assert layout.annotations == {"lc.mjd", "lc.flux"}
    assert whole(files).to_pydict() == pq.read_table(path).to_pydict()


def test_fields_of_lists_of_structs_but_not_of_vectors(tmp_path):
    visits = [[{"flux": 1, "at": {"x": 5}}, None], None, [], [{"flux": 2, "at": None}]]
    columns = {"lc": visits, "v": as_vectors(sparse.csr_array(np.eye(4)))}
    files = written(tmp_path, [columns, {"id": [1]}])
    assert files.choosable.names == ["lc", "v", "id", "lc.flux", "lc.at", "lc.at.x"]
    assert whole(files, "lc.flux", "lc.at.x").to_pydict() == {
        "lc.flux": [[1, None], None, [], [2], None],
        "lc.at.x": [[5, None], None, [], [None], None],
    }


def test_a_repeated_column_and_an_index_in_the_metadata(tmp_path):
    files = written(tmp_path, [pa.table([[1, 2], [3, 4], [0.5, 1.5]], ["x", "y", "x"])])
    assert whole(files).to_pydict() == {"x": [1, 2], "y": [3, 4], "x-1": [0.5, 1.5]}
    assert whole(files, "x-1").to_pydict() == {"x-1": [0.5, 1.5]}
    pd.DataFrame({"x": [5, 6, 7]}, pd.RangeIndex(10, 16, 2, name="id")).to_parquet(
        tmp_path / "a.parquet"
    )
    assert whole(opened(tmp_path), "id").to_pydict() == {"id": [10, 12, 14]}


@pytest.mark.parametrize(
    ("first", "second", "kind", "values"),
    [
        ([LONG], [5.0, np.nan], pa.int64(), [LONG, 5, None]),
        ([1], [5.0], pa.int64(), [1, 5]),
        ([1], [2.5], pa.float64(), [1, 2.5]),
        (np.int32([2**24 + 1]), np.float32([0.5]), pa.float64(), [2**24 + 1, 0.5]),
        (np.uint64([2**64 - 1]), [5.0], pa.uint64(), [2**64 - 1, 5]),
        ([LONG], np.uint64([2**64 - 1]), pa.uint64(), [LONG, 2**64 - 1]),
        ([-1], np.uint64([LONG]), pa.int64(), [-1, LONG]),
        ([-1], np.uint64([2**64 - 1]), pa.decimal128(20), [-1, 2**64 - 1]),
        ([Decimal(7)], [LONG], pa.decimal128(20), [7, LONG]),
        ([Decimal(LONG)], [5.0], pa.decimal128(20), [LONG, 5]),
        ([Decimal("1.25")], [0.5], pa.float64(), [1.25, 0.5]),
        (["k2"], pa.array([None], pa.float64()), pa.string(), ["k2", None]),
        ([LONG], ["k2"], pa.string(), [str(LONG), "k2"]),
        ([[1, 2]], [[0.5, 1]], pa.list_(pa.float64()), [[1, 2], [0.5, 1]]),
    ],
)
def test_whole_numbers_stay_exact(joined, first, second, kind, values):
    column = joined({"id": first}, {"id": second})["id"]
    assert (column.type, column.to_pylist()) == (kind, values)


@pytest.mark.parametrize("reals", [[float(LONG)], [0.5], np.float32([2**25])])
@pytest.mark.parametrize("ids", [[LONG], [Decimal(LONG)]])
def test_ids_that_would_be_rounded_are_refused(joined, ids, reals):
    with pytest.raises(DnmError, match=r"'id' has differing types .*a.parquet and .*b.parquet"):
        joined({"id": ids}, {"id": reals})


def test_a_column_that_is_not_read_is_no_obstacle(tmp_path):
    first, second = {"id": [LONG], "z": ["?"], "x": [1]}, {"id": [1e18], "z": [0.5], "x": [2.5]}
    files = written(tmp_path, [first, second])
    assert whole(files, "x").to_pydict() == {"x": [1, 2.5]}
    assert Layout(files.schema).numeric["z"]
    with pytest.raises(DnmError, match="'z' has differing types"):
        whole(files, "z")


@given(
    st.lists(
        st.one_of(
            st.tuples(st.integers(-(2**63), 2**63 - 1), st.just(pa.int64())),
            st.tuples(st.integers(0, 2**64 - 1), st.just(pa.uint64())),
            st.tuples(st.integers(-(2**31), 2**31 - 1), st.just(pa.int32())),
            st.tuples(st.integers(-(10**25), 10**25), st.just(pa.decimal128(26))),
            st.tuples(st.floats(allow_nan=False, width=32), st.just(pa.float32())),
            st.tuples(st.integers(-(2**60), 2**60).map(float), st.just(pa.float64())),
        ),
        min_size=2,
        max_size=4,
    )
)
def test_numbers_of_any_types_are_kept_or_refused(cells):
    tables = [pa.table({"id": pa.array([value], kind)}) for value, kind in cells]
    values = [value for value, _ in cells]
    try:
        found = concatenated(tables, "")["id"].to_pylist()
    except DnmError:
        assert any(isinstance(x, float) for x in values)
        assert any(isinstance(x, int) and abs(x) > 2**53 for x in values)
    else:
        assert found == values


def test_without_values_to_look_at_no_id_is_rounded():
    tables = [pa.table({"id": [LONG]}), pa.table({"id": [0.5]})]
    with pytest.raises(DnmError, match=f"'id' .* would change its values.*{LONG}"):
        conformed(tables[0], common_schema(tables))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a,b,c,d", "A,B,C,D"),
        ("id,a,b", "id,A,B"),
        ("objID,ra,dec", "objid,ra,dec"),
        ("id,mag_g,x", "id, mag g,x"),
        ("id,gmag,x", "ID,GMAG,X"),
        ("g,G,ra", "g,G,RA"),
    ],
)
def test_respelled_columns_are_one(joined, first, second):
    tables = [
        {n: [i + at] for i, n in enumerate(x.split(","))} for at, x in ((0, first), (10, second))
    ]
    table = joined(tables[0], dict(reversed(tables[1].items())))
    assert table.to_pydict() == {n: [i, i + 10] for i, n in enumerate(first.split(","))}
    assert not notes_of(table.schema)["warnings"]


@pytest.mark.parametrize(("gaia", "sdss"), [("Gmag", "gmag"), ("G", "g"), ("mag_G", "mag_g")])
def test_two_bands_stay_two_with_a_warning(joined, gaia, sdss):
    table = joined({"ra": [1], gaia: [2]}, {"ra": [3], sdss: [4]})
    assert table.to_pydict() == {"ra": [1, 3], gaia: [2, None], sdss: [None, 4]}
    assert f"'{gaia}' and others '{sdss}'" in notes_of(table.schema)["warnings"][0]


def test_names_that_one_file_tells_apart(joined):
    table = joined({"g": [1]}, {"G": [2]}, {"g": [3], "G": [4]})
    assert table.to_pydict() == {"g": [1, None, 3], "G": [None, 2, 4]}


def test_an_ambiguous_spelling_is_refused(joined):
    with pytest.raises(DnmError, match="'Mag' could mean any of 'mag', 'MAG'"):
        joined({"Mag": [1]}, {"mag": [2], "MAG": [3]})


def test_the_notes_of_a_later_file_are_kept(tmp_path):
    table = pa.table({"x": [1]})
    parts = write_parts([table, with_notes(table, warnings=["Cut short."])], tmp_path, "0")
    assert notes_of(common_schema(parts))["warnings"] == ["Cut short."]
    assert len(write_parts([from_file(table, "a"), from_file(table, "b")], tmp_path, "1")) == 1
