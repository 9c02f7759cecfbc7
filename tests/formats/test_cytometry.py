"""FCS files as instruments write them."""

import flowio
import numpy as np
import pytest

from dnm_spark.errors import DnmError
from dnm_spark.tables.layout import notes_of
from tests.conftest import CASES
from tests.files import features, read

EVENTS = np.array([[1.0, 100, 10], [2, 20, 50]])


def write_fcs(path, markers=("", "CD3", "CD4"), **keywords):
    with open(path, "wb") as file:
        flowio.create_fcs(file, EVENTS.ravel().tolist(), ["FSC-A", "FL1", "FL2"], markers, keywords)
    return path


def test_an_end_offset_that_is_one_byte_late():
    events = features(read(CASES / "fcs_end_offset_off_by_one.fcs"))
    assert (len(events), events["CD3"].sum()) == (100, 2120017)


def test_two_starts_of_the_data_are_refused(tmp_path):
    content = bytearray(write_fcs(tmp_path / "a.fcs").read_bytes())
    content[26:34] = b"%8d" % (int(content[26:34]) + 4)
    (tmp_path / "a.fcs").write_bytes(content)
    with pytest.raises(DnmError, match="disagree on where the events start"):
        read(tmp_path / "a.fcs")


def test_data_sets_are_chosen_with_part():
    path = CASES / "fcs_two_data_sets.fcs"
    with pytest.raises(DnmError, match="It holds '1', '2'; name one with --part"):
        read(path)
    sets = [features(read(path, part=number))["CD3"] for number in (1, 2)]
    assert [(len(values), values.sum()) for values in sets] == [(60, 1130993), (90, 1752908)]


def test_a_matrix_in_comp():
    path = CASES / "fcs_comp_keyword.fcs"
    assert features(read(path))["CD19"].sum() == 2437629.25
    assert features(read(path, compensate=True))["CD19"].sum() == pytest.approx(1946443)


@pytest.mark.parametrize(
    "keywords",
    [
        {"comp": "2,100,25,12,100"},
        {"comp": "2,1,-0.25,0,1"},
        {"spillover": "2,FL1,FL2,1,1,1,1"},
        {"spillover": "2,FL1,FL9,1,0,0,1"},
        {"spill": "2,FL1,FL2,1,0,0"},
    ],
    ids=["percent", "inverse", "singular", "unknown channel", "short"],
)
def test_a_matrix_that_cannot_be_used(tmp_path, keywords):
    path = write_fcs(tmp_path / "a.fcs", **keywords)
    with pytest.raises(
        DnmError, match=rf"a\.fcs .* matrix \${next(iter(keywords)).upper()} cannot"
    ):
        read(path, compensate=True)
    np.testing.assert_array_equal(features(read(path)), EVENTS)


def test_a_file_without_a_matrix_is_named(tmp_path):
    (warning,) = notes_of(read(CASES / "fcs_no_spillover.fcs", compensate=True).schema)["warnings"]
    assert "fcs_no_spillover.fcs has no spillover matrix" in warning
    write_fcs(tmp_path / "a.fcs", spill="2,FL1,FL2,1,0.5,0,1")
    write_fcs(tmp_path / "b.fcs")
    table = read(tmp_path, compensate=True)
    assert table["CD4"].to_pylist() == [-40, 40, 10, 50]
    assert ["b.fcs has no" in text for text in notes_of(table.schema)["warnings"]] == [True]


def test_spellings_of_a_marker_are_one_column():
    events = features(read(CASES / "fcs_marker_spellings"))
    assert (events.shape, events["HLA-DR"].sum()) == ((130, 4), 2347654)


def test_markers_that_are_left_out_or_change_their_channel(tmp_path):
    write_fcs(tmp_path / "a.fcs", ["", "CD3", ""])
    write_fcs(tmp_path / "b.fcs", ["", "cd 3", "CD4"])
    write_fcs(tmp_path / "c.fcs", ["", "CD4", "CD3"])
    assert features(read(tmp_path)).to_dict("list") == {
        "FSC-A": [1, 2] * 3,
        "CD3": [100, 20, 100, 20, 10, 50],
        "CD4": [10, 50, 10, 50, 100, 20],
    }
    write_fcs(tmp_path / "d.fcs", ["", "CD3", "CD8"])
    with pytest.raises(DnmError, match=r"FL2 is 'CD4' in b\.fcs and 'CD8' in d\.fcs"):
        read(tmp_path)
