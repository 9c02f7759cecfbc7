import gzip
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors

from dnm_spark.errors import DnmError
from dnm_spark.spark.io.inputs import find_source
from dnm_spark.spark.runtime.cleanup import spark_work
from dnm_spark.storage import paths
from dnm_spark.tables.layout import notes_of
from tests import files
from tests.conftest import CASES
from tests.reading import only_for_spark, read

NAN = np.nan
CLEAN = "name,g,r\na,1.5,-2\nb,,3000\nc,0.25,4\n"


@pytest.fixture(params=["local", "only Spark reaches it"])
def place(request, spark, tmp_path):
    return tmp_path if request.param == "local" else only_for_spark(spark, tmp_path)


@pytest.fixture
def small_splits(spark, monkeypatch):
    monkeypatch.setattr("dnm_spark.formats.files._PIECE_BYTES", (1, 9000))
    spark.conf.set("spark.sql.files.maxPartitionBytes", "9000")
    yield
    spark.conf.unset("spark.sql.files.maxPartitionBytes")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "Survey of 2026\n\n# made by hand\n" + CLEAN.replace("\nb", "\n\nb") + "\n\n",
        "Survey 7,,\n,,\n" + CLEAN,
        CLEAN.replace(",,", ", N/A ,").replace("name,g,r", " NAME , g,r").replace("3000", "+3E3"),
        CLEAN.replace("\n", ",\n"),
        ',name,g,r\n0,"a, ""the"" first",1.5,-2\n1,"b\nb",,3000\n2,c,"0.25",4',
    ],
    ids=[
        "clean",
        "windows",
        "tabs",
        "decimal commas",
        "title",
        "padded title",
        "spellings",
        "trailing comma",
        "quoting",
    ],
)
def test_text_as_people_save_it(spark, tmp_path, place, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    names, values, ids = read(spark, f"{place}/a.csv", label="name")
    assert (names, ids) == (["g", "r"], [0, 1, 2])
    np.testing.assert_array_equal(values, [[1.5, -2], [NAN, 3000], [0.25, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g,r\n" + "1,2\n" * 500 + "oops,3\n", "a.csv .* Column 'g' holds 'oops'"),
        ("g,r\n1,2\noops,3\n4,5\n", "Column 'g' holds 'oops'"),
        ("g,r\n1,2\n3,4\n5\n6,7\n", "Expected 2 columns, got 1"),
        ("g,r\n1,2\n3,inf\n", "Column 'r' holds inf"),
        ("g;r\n1,234;2\n", "decimal comma or a thousands separator"),
        ("1,2\n3,4\n", "must name the columns"),
        ("g,g\n1,2\n", "2 columns named 'g'"),
        ("g,r\n", "no rows"),
        ("", "no rows"),
    ],
    ids=range(9),
)
def test_bad_text_names_its_cause(spark, tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(DnmError, match=message):
        read(spark, tmp_path / "a.csv")


@pytest.mark.parametrize("ids", [[1237648720693755918, 1237648720693755919], ["007", "7"]])
def test_text_ids_stay_exact(spark, tmp_path, ids):
    (tmp_path / "a.csv").write_text(f"id,g\n{ids[0]},1\n{ids[1]},2\n")
    assert read(spark, tmp_path / "a.csv", id="id")[2] == ids


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_row_id_is_the_position_across_files_and_splits(
    spark, tmp_path, place, small_splits, suffix
):
    folder = tmp_path / "odd [name] 100%"
    (folder / "deeper").mkdir(parents=True)
    (folder / "README.md").write_text("not data")
    for name, rows in {"a": range(30), "b": range(30, 5000), "deeper/c": range(5000, 5500)}.items():
        frame, path = pd.DataFrame({"x": rows}), folder / f"{name}.{suffix}"
        if suffix == "csv":
            frame.to_csv(path, index=False)
        else:
            frame.to_parquet(path, row_group_size=500)
    _, values, ids = read(spark, folder if place == tmp_path else place)
    assert ids == values[:, 0].tolist() == list(range(5500))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_uri_without_an_authority_keeps_every_row_in_order(spark, tmp_path, suffix):
    names = sorted(["a b", "a!", "a#1", "a%20b", "a+b", "a-b", "a?", "az", "a{b}", "aé"])
    for number, name in enumerate(names):
        frame = pd.DataFrame({"x": range(400 * number, 400 * number + 400)})
        getattr(frame, f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    mount, hadoop = uuid.uuid4().hex, spark.sparkContext._jsc.hadoopConfiguration()
    hadoop.set("fs.viewfs.impl.disable.cache", "true")  # a cached one would lack the new mount
    hadoop.set(f"fs.viewfs.mounttable.default.link./{mount}", tmp_path.as_uri())
    for uri in f"viewfs:/{mount}", f"viewfs:///{mount}/":
        _, values, ids = read(spark, uri)
        assert ids == values[:, 0].tolist() == list(range(4000))


def copied(spark, path, folder):
    with spark_work():
        source = find_source(spark, path, {}, folder / "fetched")
        source.copy(folder / "copy")
    return pa.concat_tables(map(pq.read_table, sorted(folder.glob("copy/*.parquet"))))


@pytest.mark.parametrize(
    "name",
    ["sextractor_ascii_head.cat", "vizier_units_and_dashes.tsv", "plink_recode_a.raw"],
)
def test_text_that_only_spark_reaches_is_read_alike(spark, tmp_path, name):
    found = copied(spark, f"{only_for_spark(spark, CASES)}/{name}", tmp_path)
    expected = files.read(CASES / name)
    assert found.to_pydict() == expected.to_pydict()
    assert notes_of(found.schema)["annotations"] == notes_of(expected.schema)["annotations"]


def test_long_preambles_and_comments_in_later_splits(spark, tmp_path, small_splits):
    rows = "".join(f"{n},1\n#{n},2\n" for n in range(2000))
    (tmp_path / "a.csv").write_text("# note\n" * 700 + "x,y\n" + rows)
    (tmp_path / "b.csv").write_text("Second night\nX,Y\n2000,1\n")
    _, values, _ = read(spark, only_for_spark(spark, tmp_path))
    assert values.tolist() == [[n, 1] for n in range(2001)]


def test_text_files_are_matched_by_their_column_names(spark, tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"g,r\n1,2\n"))
    (tmp_path / "b.csv").write_text("R;G\n4,5;3\n")
    np.testing.assert_array_equal(read(spark, tmp_path)[1], [[1, 2], [3, 4.5]])
    with pytest.raises(DnmError, match=r"b\.csv .* does not have the same header"):
        read(spark, only_for_spark(spark, tmp_path))
    (tmp_path / "c.csv").write_text("g,x\n1,2\n")
    np.testing.assert_array_equal(
        read(spark, tmp_path)[1], [[1, 2, NAN], [3, 4.5, NAN], [1, NAN, 2]]
    )


def test_numeric_and_array_columns(spark, tmp_path):
    table = {
        "a.b": pa.array([1, None], pa.int8()),
        "A.B": pa.array([2**63, 1], pa.uint64()),
        "c/d e": [True, False],
        "money": [Decimal("1.25"), None],
        "flux": pa.array([[1, None], None], pa.list_(pa.float32())),
        "fixed": pa.array([[5], [6]], pa.list_(pa.int64(), 1)),
        "when": pd.to_datetime(["2026-01-01", "2026-01-02"]),
        "words": ["x", "y"],
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    names, values, _ = read(spark, tmp_path / "a.parquet")
    assert names == ["a.b", "A.B", "c/d e", "money", "flux[0]", "flux[1]", "fixed[0]"]
    expected = [[1, 2**63, 1, 1.25, 1, NAN, 5], [NAN, 1, 0, NAN, NAN, NAN, 6]]
    np.testing.assert_array_equal(values, expected)


def test_vector_columns_in_partition_folders(spark, tmp_path, place):
    rows = [(0, Vectors.dense([1, 2]), 7), (1, Vectors.sparse(2, {1: 3}), 8), (2, None, 8)]
    spark.createDataFrame(rows, ["id", "v", "part"]).write.partitionBy("part").parquet(
        f"{tmp_path}/t"
    )
    names, values, _ = read(spark, f"{place}/t", id="id")
    assert names == ["v[0]", "v[1]", "part"]
    np.testing.assert_array_equal(values, [[1, 2, 7], [0, 3, 8], [NAN, NAN, 8]])


def test_files_that_differ_in_columns_and_tasks_that_share_a_row_group(spark, tmp_path, place):
    rows = np.arange(700_000)
    pd.DataFrame({"x": rows[:-9]}).to_parquet(tmp_path / "a.parquet", row_group_size=300_000)
    pd.DataFrame({"y": 1.0, "x": rows[-9:]}).to_parquet(tmp_path / "b.parquet")
    names, values, ids = read(spark, place)
    assert names == ["x", "y"]
    np.testing.assert_array_equal(values.T, [ids, np.where(rows < 699_991, NAN, 1)])
    np.testing.assert_array_equal(ids, rows)


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([1, 2**64 - 1], pa.uint64()),
        pa.array(["a", "b"]).dictionary_encode(),
        pa.array(["a", "b"], pa.large_string()),
        pa.array([1000, 2000], pa.timestamp("ns")),
    ],
    ids=lambda ids: str(ids.type),
)
def test_ids_of_types_that_spark_lacks_keep_their_values(spark, tmp_path, ids):
    pq.write_table(pa.table({"key": ids, "x": [1, 2]}), tmp_path / "a.parquet")
    assert read(spark, tmp_path / "a.parquet", id="key")[2] == ids.to_pylist()


def test_bad_parquet_names_its_cause(spark, tmp_path):
    pq.write_table(pa.table({"flux": [[1.0, 2], [3.0]]}), tmp_path / "ragged.parquet")
    with pytest.raises(DnmError, match="'flux' has arrays of 2 and of 1 values"):
        read(spark, tmp_path / "ragged.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "ragged.parquet").read_bytes()[:-20])
    with pytest.raises(DnmError, match=r"cut\.parquet"):
        read(spark, tmp_path / "cut.parquet")
    pq.write_table(pa.table({"x": pa.array([], pa.float64())}), tmp_path / "empty.parquet")
    with pytest.raises(DnmError, match="no rows"):
        read(spark, tmp_path / "empty.parquet")


def test_ten_thousand_columns(spark, tmp_path, rng):
    frame = pd.DataFrame(rng.random((20, 10_000))).add_prefix("gene.")
    frame.to_parquet(tmp_path / "wide.parquet")
    names, values, _ = read(spark, tmp_path / "wide.parquet")
    assert names == list(frame)
    np.testing.assert_array_equal(values, frame)


@pytest.fixture
def in_memory():
    """A folder that Python has a driver for, and Spark no connector."""
    folder = paths.located(uri := f"memory://{uuid.uuid4().hex}")
    for name in "a.csv", "a.ecsv":
        paths.write(folder / name, CLEAN)
    yield uri
    paths.remove(folder)


def test_a_uri_that_python_has_a_driver_for_is_not_tried_in_spark(spark, tmp_path, in_memory):
    assert find_source(spark, f"{in_memory}/a.csv", {}, tmp_path).schema().names[1:] == ["g", "r"]
    with pytest.raises(DnmError, match=r"absent\.csv does not exist\.$"):
        find_source(spark, f"{in_memory}/absent.csv", {}, tmp_path)


def test_on_databricks_python_opens_only_what_spark_cannot_parse(
    spark, tmp_path, in_memory, monkeypatch
):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "16.4")
    assert find_source(spark, f"{in_memory}/a.ecsv", {}, tmp_path).format == "ecsv"
    assert find_source(spark, f"{in_memory}/a.csv", {"transpose": True}, tmp_path).format == "csv"
    with pytest.raises(DnmError, match=r"Only Spark can open .* no connector"):
        find_source(spark, f"{in_memory}/a.csv", {}, tmp_path)


@pytest.mark.parametrize(
    ("uri", "message"),
    [("nosuch://t/a.csv", "no driver for nosuch://"), ("dbfs:/t/a.csv", "dbfs:/t/a.csv")],
)
def test_an_address_that_nothing_opens_names_the_cause(spark, tmp_path, uri, message):
    with pytest.raises(DnmError, match=f"{message}.* Spark has no connector for it"):
        find_source(spark, uri, {}, tmp_path)


def test_a_pattern_in_a_uri_is_matched_by_spark(spark, tmp_path):
    for name, value in ("a1", 1), ("a2", 2), ("b", 3):
        (tmp_path / f"{name}.csv").write_text(f"g,r\n{value},0\n")
    assert read(spark, f"{only_for_spark(spark, tmp_path)}/a*.csv")[1][:, 0].tolist() == [1, 2]
