"""The files that `dnm export` writes."""

import csv
import io
from decimal import Decimal

import pyarrow as pa
import pytest

from dnm_spark.errors import DnmError
from dnm_spark.formats.output import WRITERS
from tests.conftest import CASES
from tests.files import read

LONG = 1237648720693755919
FORMULAS = [
    "=1+1",
    "+cmd|' /C calc'!A0",
    "-2+3",
    "@SUM(A1)",
    "\tx",
    "\r1",
    " =1",
    "-05:12+A1",
    "-A1",
]
HARMLESS = [
    *("-05:12:33.1", "+05 12 33", "-05d12m33s", "-05d12m33s.1", "+05°12'33.1\"", "-00:30"),
    *("+", "-", "+/-", "-1.5e-3", "+.5", "-inf", "a=b"),
]


def as_csv(table):
    WRITERS["csv"](table, file := io.BytesIO())
    return list(csv.reader(io.StringIO(file.getvalue().decode(), newline="")))


def as_fits(table, folder):
    with (folder / "a.fits").open("wb") as file:
        WRITERS["fits"](table, file)
    return read(folder / "a.fits").to_pydict()


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.binary(), pa.dictionary(pa.int32(), pa.string())]
)
def test_formulas_are_defused_and_coordinates_are_not(kind):
    cells, expected = FORMULAS + HARMLESS, [f"'{cell}" for cell in FORMULAS] + HARMLESS
    assert as_csv(pa.table({"x": pa.array(cells).cast(kind)}))[1:] == [[x] for x in expected]
    assert as_csv(pa.table({cell: [1] for cell in cells}))[0] == expected
    assert as_csv(pa.table({"x": [cells]}))[1] == expected


def test_arrays_and_structs_lose_nothing(tmp_path):
    visits = [[{"id": LONG, "band": "g"}, {"id": None, "band": "r"}], [{"id": 2, "band": "i"}]]
    table = pa.table({"lc": visits, "at": [{"x": 0.5}, None], "lc.id[0]": [8, 9]})
    assert as_csv(table) == [
        ["lc.id[0]", "lc.id[1]", "lc.band[0]", "lc.band[1]", "at.x", "lc.id[0]-1"],
        [str(LONG), "", "g", "r", "0.5", "8"],
        ["2", "", "i", "", "", "9"],
    ]
    found = as_fits(table, tmp_path)
    assert found["lc.id"] == [[LONG, None], [2, None]]
    assert found["lc.band"] == [["g", "r"], ["i", None]]


def test_whole_numbers_in_fits(tmp_path):
    columns = {
        "least": pa.array([-(2**15), None], pa.int16()),
        "unsigned": pa.array([LONG, None], pa.uint64()),
        "largest": pa.array([2**64 - 1, 0], pa.uint64()),
        "byte": pa.array([-128, 1], pa.int8()),
        "decimal": pa.array([Decimal(LONG), None]),
        "fraction": pa.array([Decimal("20.25"), Decimal("1.5")]),
        "flag": pa.array([True, None]),
    }
    assert as_fits(pa.table(columns), tmp_path) == pa.table(columns).to_pydict()


@pytest.mark.parametrize(
    ("name", "column", "time"),
    [
        ("timestamps_nanoseconds.parquet", "seen", "2023-11-24 00:25:36.977502"),
        ("timestamps_int96.parquet", "valid_until", "9999-12-31"),
    ],
)
def test_times(tmp_path, name, column, time):
    table = read(CASES / name).select([column])
    times = as_fits(table, tmp_path)[column]
    assert [[text] for text in times] == as_csv(table)[1:]
    assert any(text.startswith(time) for text in times)


@pytest.mark.parametrize("kind", ["csv", "fits"])
def test_what_only_parquet_holds(kind):
    for values in [[[1]]], [b"\xff"], pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())):
        with pytest.raises(DnmError, match="Only Parquet can hold column 'x'"):
            WRITERS[kind](pa.table({"x": values}), io.BytesIO())
