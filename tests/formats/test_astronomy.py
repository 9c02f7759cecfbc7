"""FITS, HDF5 and VOTable files as the field's programs write them. No Spark is needed."""

import gzip

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table

from dnm_spark.errors import DnmError
from dnm_spark.formats.files import Files, Piece
from dnm_spark.formats.request import Request
from dnm_spark.settings import ReadSettings
from dnm_spark.tables.layout import notes_of
from tests.conftest import CASES
from tests.files import read
from tests.fixtures.write_pandas_store import frame


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("pandas") / "store.h5"
    path.write_bytes(gzip.decompress((CASES.parent / "pandas_store.h5.gz").read_bytes()))
    return path


def warnings_of(table):
    return " ".join(notes_of(table.schema)["warnings"])


def chosen(path, *columns, **settings):
    """As a job reads only the columns that it needs."""
    files = Files.at(path, ReadSettings(**settings))
    (table,) = files.read(Piece((path.name,)), Request(files.settings, columns))
    return table.to_pydict()


def write_fits(path, *extensions):
    fits.HDUList([fits.PrimaryHDU(), *extensions]).writeto(path)
    return path


@pytest.mark.parametrize(
    ("name", "shape", "column", "total", "nulls"),
    [
        ("sextractor_fits_ldac.cat", (60, 3), "MAG_AUTO", 1261.358, 0),
        ("votable_overflow.vot", (50, None), "mag", 751.582, 0),
        ("fits_ascii_tnull.fits", (60, 3), "VMAG", 787.624, 8),
        ("fits_ascii_tnull.fits", (60, 3), "NOBS", 1528, 5),
        ("fits_null_logical.fits", (60, 3), "IS_STAR", 18, 12),
        ("fits_repeated_column_name.fits", (50, 3), "x", 27698.939, 0),
        ("fits_repeated_column_name.fits", (50, 3), "x-1", 30441.452, 0),
        ("colfits_one_row.fits", (80, 4), "r", 1696.22, 0),
        ("pandas_to_hdf.h5", (60, 4), "r", 1182.768, 4),
        ("pandas_to_hdf.h5", (60, 4), "nobs", 915, 0),
        ("hdf5_fill_and_scale.h5", (60, 3), "mag", 1094.118, 7),
        ("hdf5_fill_and_scale.h5", (60, 3), "size", 128.94, 5),
    ],
)
def test_cases(name, shape, column, total, nulls):
    table = read(CASES / name)
    values = table[column].to_pandas().astype(float)
    assert table.shape == (shape[0], shape[1] or table.num_columns)
    assert (values.sum(), values.isna().sum()) == (pytest.approx(total, abs=1e-3), nulls)
    assert ("cut the result short" in warnings_of(table)) == (name == "votable_overflow.vot")


def test_tnull_in_arrays_of_varying_length():
    counts = read(CASES / "fits_tnull_variable_length.fits")["COUNTS"]
    assert pc.list_value_length(counts).to_pylist() == [6] * 50
    values = pc.list_flatten(counts)
    assert (pc.sum(values).as_py(), values.null_count) == (70119, 17)


@pytest.mark.parametrize("pieces", [1, 2, 5])
def test_the_objects_of_every_ccd_are_rows_in_order(tmp_path, pieces):
    extensions = []
    for numbers in np.split(np.arange(30), [0, 7, 7, 25]):
        extensions.append(fits.BinTableHDU(Table({"card": ["END"]}), name="LDAC_IMHEAD"))
        extensions.append(fits.BinTableHDU(Table({"NUMBER": numbers}), name="LDAC_OBJECTS"))
    path = write_fits(tmp_path / "a.fits", *extensions)
    for part in None, "ldac_objects":
        assert read(path, pieces, 32, part=part).to_pydict() == {"NUMBER": list(range(30))}
    assert len(read(path, part="4")) == 7


def test_scaled_text_and_logical_arrays_of_varying_length(tmp_path):
    def ragged(*cells, kind):
        return np.array([np.array(cell, kind) for cell in cells], object)

    columns = [
        fits.Column("flux", "PI()", null=-1, array=ragged([2], [4, -1], [], kind="i2")),
        fits.Column("name", "PA()", array=np.array(["a b", "", "def"], object)),
        fits.Column("good", "PL()", array=ragged([1], [0, 1], [], kind=bool)),
        fits.Column("pair", "2L", array=[[True, False]] * 3),
        fits.Column("long", "K", array=[2**60 + 1, 0, 1]),
    ]
    path = write_fits(tmp_path / "a.fits", fits.BinTableHDU.from_columns(columns))
    for key, value in {"TSCAL1": 0.5, "TZERO1": 10, "TZERO5": 100}.items():
        fits.setval(path, key, value=value, ext=1)
    assert read(path, 1).to_pydict() == {
        "flux": [[11], [12, None], []],
        "name": ["a b", None, "def"],
        "good": [[True], [False, True], []],
        "pair": [[True, False]] * 3,
        "long": [2**60 + 101, 100, 101],
    }


@pytest.mark.parametrize("kind", ["u1", "u2", "u4", "u8", "i2", "i8"])
def test_whole_numbers_that_astropy_masked(tmp_path, kind):
    top = np.iinfo(kind).max
    Table({"n": MaskedColumn([top, 2, 0], mask=[0, 1, 0], dtype=kind)}).write(tmp_path / "a.fits")
    assert read(tmp_path / "a.fits")["n"].to_pylist() == [top, None, 0]


def test_masks_that_astropy_saved_beside_their_columns(tmp_path):
    columns = {
        "x": MaskedColumn([1.5, 2], mask=[1, 0]),
        "v": MaskedColumn([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]]),
    }
    Table(columns).write(tmp_path / "a.fits", serialize_method="data_mask")
    assert read(tmp_path / "a.fits").to_pydict() == {"x": [None, 2], "v": [[1, None], [3, 4]]}


def test_blank_cells_of_an_ascii_table(tmp_path):
    columns = [
        fits.Column("n", "I4", array=[1, 7777, 0]),
        fits.Column("s", "A2", array=list("a?c")),
    ]
    columns[1].null = "?"
    path = write_fits(tmp_path / "a.fits", fits.TableHDU.from_columns(columns))
    path.write_bytes(path.read_bytes().replace(b"7777", b"    "))
    assert read(path).to_pydict() == {"n": [1, None, 0], "s": ["a", None, "c"]}


def test_colfits_with_text_arrays_and_nulls(tmp_path):
    columns = [
        fits.Column("name", "6A", dim="(2,3)", array=[["a", "bb", "c"]]),
        fits.Column("wave", "6E", dim="(2,3)", array=np.arange(6).reshape(1, 3, 2)),
        fits.Column("n", "3J", dim="(3)", null=-1, array=[[1, -1, 3]]),
    ]
    path = write_fits(tmp_path / "a.fits", fits.BinTableHDU.from_columns(columns))
    fits.setval(path, "COLFITS", value=True)
    table = read(path, 2, 10)
    expected = {"name": ["a", "bb", "c"], "wave": [[0, 1], [2, 3], [4, 5]], "n": [1, None, 3]}
    assert (table.to_pydict(), warnings_of(table)) == (expected, "")
    assert "read as colfits, of 80 rows" in warnings_of(read(CASES / "colfits_one_row.fits"))


@pytest.mark.parametrize("other", [{"id": [7]}, {"wave": [[4.0, 5, 6]]}, {"b": [[1, 2]]}, {}])
def test_one_row_with_vectors_stays_one_row(tmp_path, other):
    Table(columns := {"flux": [[1.0, 2, 3]]} | other).write(tmp_path / "a.fits")
    assert read(tmp_path / "a.fits").to_pydict() == columns


def test_a_tile_compressed_table_is_refused(tmp_path):
    Table({"x": [1, 2]}, meta={"ZTABLE": True}).write(tmp_path / "a.fits")
    with pytest.raises(DnmError, match="funpack"):
        read(tmp_path / "a.fits")


@pytest.mark.parametrize("part", ["fixed", "indexed", "levels", "table", "table_levels"])
def test_frames_that_pandas_stored(store, part):
    expected = frame()
    if part == "table":
        expected = expected.assign(name=["a", None, "é"], kind=["x", None, "y"])
    expected = pa.table(expected).to_pandas(coerce_temporal_nanoseconds=True)
    found = read(store, 2, part=part).to_pandas(coerce_temporal_nanoseconds=True)
    pd.testing.assert_frame_equal(found, expected, check_like="levels" in part, check_exact=True)


def test_the_index_and_names_of_a_stored_frame(store):
    assert read(store, part="filtered")["__index_level_0__"].to_pylist() == [1, 2]
    assert read(store, part="series").column_names == ["g"]
    assert read(store, part="pytables")["ok"].to_pylist() == [1, 0, 1]
    for part in "numbered", "table_numbered":
        assert read(store, part=part).to_pydict() == {
            "0": [1, 0, 0],
            "1": [0, 1, 0],
            "2": [0, 0, 1],
        }


def test_a_pickled_column_is_refused_only_if_it_is_read(store):
    with pytest.raises(DnmError, match="pandas pickled 'name'"):
        read(store, part="pickled")
    assert "name" in Files.at(store, ReadSettings(part="pickled")).schema().names
    assert chosen(store, "r", part="pickled") == {"r": [1, 2, 3]}


def test_hdf5_masks_missing_values_and_other_lengths(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.update({"n": [1, 2, 3], "n.mask": [False, True, False], "wave": np.ones(9)})
        file.update({"x": np.array([1, -99.9, 3], "f4"), "row": np.zeros(3, "f4")})
        file["x"].attrs["missing_value"] = -99.9
        file["row"].make_scale("This is a netCDF dimension but not a netCDF variable.   3")
    table = read(path)
    assert table.to_pydict() == chosen(path, "n", "x") == {"n": [1, None, 3], "x": [1, None, 3]}
    assert "not read, for want of 3 rows: 'wave'" in warnings_of(table)


def test_hdf5_records_within_records(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["rows"] = np.array([(1, (2.5, 3))], [("id", "i8"), ("at", [("x", "f8"), ("y", "i4")])])
    assert read(tmp_path / "a.h5").to_pylist() == [{"id": 1, "at": {"x": 2.5, "y": 3}}]


def write_votable(path, *tables):
    """Each table is the attributes of its fields, and its rows."""
    text = ""
    for fields, rows in tables:
        cells = "".join("<TR>" + "".join(f"<TD>{x}</TD>" for x in row) + "</TR>" for row in rows)
        head = "".join(f"<FIELD {field}/>" for field in fields)
        text += f'<TABLE name="t">{head}<DATA><TABLEDATA>{cells}</TABLEDATA></DATA></TABLE>'
    path.write_text(
        f'<?xml version="1.0"?><VOTABLE version="1.4"><RESOURCE>{text}</RESOURCE></VOTABLE>'
    )
    return path


def test_votable_repeats_and_arrays(tmp_path):
    fields = ['name="x" datatype="int"'] * 2 + ['name="v" datatype="double" arraysize="*"']
    first, second = (fields, [[1, 2, ""], [3, "", "1 2"]]), (fields[:1], [[9]])
    path = write_votable(tmp_path / "a.vot", first, second)
    with pytest.raises(DnmError, match="It holds 't', 't-1'"):
        read(path)
    table = read(path, part="t")
    assert table.select(["x", "x-1"]).to_pydict() == {"x": [1, 3], "x-1": [2, None]}
    assert table["v"][1].as_py() == [1, 2]


def test_votable_cells_that_astropy_would_change(tmp_path):
    with pytest.raises(DnmError, match=r"does not fit .*70000"):
        read(write_votable(tmp_path / "a.vot", (['name="id" datatype="short"'], [[70000]])))
    fields = ['name="id" datatype="char" arraysize="2"', 'name="x" datatype="float"']
    said = warnings_of(read(write_votable(tmp_path / "a.vot", (fields, [["abc", "faint"]]))))
    assert "cut short" in said
    assert "faint" in said
