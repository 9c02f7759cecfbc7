"""Delimited and aligned text, as people and the fields' programs write it. No Spark is needed."""

import gzip
import lzma
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from astropy.table import MaskedColumn, Table
from hypothesis import given, settings
from hypothesis import strategies as st

from dnm_spark.errors import DnmError
from dnm_spark.formats import text
from dnm_spark.formats.files import Files
from dnm_spark.formats.request import Request
from dnm_spark.formats.spellings import partly_text
from dnm_spark.settings import ReadSettings
from dnm_spark.tables.layout import notes_of
from tests.conftest import CASES
from tests.files import features, read


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return save


def total(column):
    return pytest.approx(
        pc.sum(pc.list_flatten(column) if column.type.num_fields else column).as_py()
    )


def blocks(path, **request):
    return list(text.read(path, Request(ReadSettings(), **request)))


def warnings_of(table):
    return " ".join(notes_of(table.schema)["warnings"])


def test_sextractor():
    table = read(CASES / "sextractor_ascii_head.cat", table_bytes=900)
    assert table.column_names == ["NUMBER", "X_IMAGE", "Y_IMAGE", "MAG_APER", "MAG_AUTO", "FLAGS"]
    assert pc.list_value_length(table["MAG_APER"]).to_pylist() == [3] * 60
    assert [total(table[n]) for n in ("MAG_APER", "X_IMAGE", "MAG_AUTO")] == [
        3850.09,
        66228.804,
        1276.231,
    ]
    assert table["NUMBER"].type == pa.int64()


def test_sextractor_with_a_last_vector_and_numbered_notes_that_are_not_its_header(saved):
    path = saved("# 1 ID\n# 2 FLUX_APER Flux [count]\n# a note\n007 1 2\n# 8 3 4\n009 5 nan\n")
    found = read(path).to_pandas()
    assert found.ID.tolist() == ["007", "009"]
    np.testing.assert_array_equal(np.stack(found.FLUX_APER), [[1, 2], [5, np.nan]])
    path = saved("# 1 Magnitudes are AB\n# 2 Positions are J2000\n# id ra g\n1 2.5 3\n")
    assert read(path).to_pylist() == [{"id": 1, "ra": 2.5, "g": 3}]


def test_eazy():
    table = read(CASES / "eazy_two_comment_lines.cat")
    assert table.column_names == ["id", "f_g", "e_g", "f_r", "e_r", "f_i", "e_i", "z_spec"]
    assert (len(table), total(table["f_r"]), warnings_of(table)) == (50, 2280.722, "")


def test_ipac():
    table = read(CASES / "ipac_table.tbl", table_bytes=900)
    assert table.column_names == ["designation", "ra", "dec", "w1mpro", "w2mpro"]
    assert (len(table), total(table["w1mpro"]), total(table["w2mpro"])) == (50, 666.672, 580.722)
    assert table["w2mpro"].null_count == 6


@pytest.mark.parametrize("layout", ["ipac", "mrt", "fixed_width_two_line"])
def test_aligned_tables_that_astropy_writes(tmp_path, layout):
    columns = {
        "id": [1237648720693755918, 1237648720693755919, 5],
        "code": ["007", "012", "300"],
        "name": ["M 31", "NGC 1", "x"],
        "mag": MaskedColumn([20.5, 0, 22.25], mask=[0, 1, 0]),
    }
    Table(columns).write(tmp_path / "a.txt", format=f"ascii.{layout}")
    expected = columns | {"mag": [20.5, None, 22.25]}
    assert read(tmp_path / "a.txt").to_pydict() == expected
    (tmp_path / "b.txt.xz").write_bytes(lzma.compress((tmp_path / "a.txt").read_bytes()))
    assert blocks(tmp_path / "b.txt.xz", columns=("MAG",))[0].to_pydict() == {
        "mag": expected["mag"]
    }


def test_a_value_wider_than_its_dashes_is_never_cut(saved):
    assert read(saved("id g\n-- ---\n1 12.3456\n")).to_pydict() == {"id": [1], "g": [12.3456]}
    with pytest.raises(DnmError, match="does not fit the dashes"):
        read(saved("id g\n-- ---\n" + " 1 2.5\n" * 400 + " 2 12.345\n"), table_bytes=9000)


def test_only_aligned_tables_need_astropy():
    script = f"""
import sys; sys.modules["astropy"] = None
from pathlib import Path
from dnm_spark.formats.text import dialect_of
for name in "eazy_two_comment_lines.cat", "ipac_table.tbl":
    print(len(dialect_of(Path({str(CASES)!r}, name).open("rb")).kinds))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "8\n"
    assert "ipac table, which needs `pip install astropy`" in done.stderr


@pytest.mark.parametrize("mark", "\t;|")
def test_vizier(saved, mark):
    table = read(saved((CASES / "vizier_units_and_dashes.tsv").read_text().replace("\t", mark)))
    assert table.column_names == ["RAJ2000", "DEJ2000", "Name", "Vmag", "B-V"]
    assert (len(table), total(table["Vmag"]), total(table["B-V"])) == (60, 842.654, 42.792)
    assert table["B-V"].null_count == 7


@pytest.mark.parametrize("name", ["a.ecsv", "a.ecsv.gz", "a.csv.gz"])
def test_gaia_bulk_files(tmp_path, name):
    pack = gzip.compress if name.endswith("gz") else bytes
    (tmp_path / name).write_bytes(pack((CASES / "gaia_null_cells.ecsv").read_bytes()))
    table = read(tmp_path / name)
    assert (len(table), table["source_id"][0].as_py()) == (60, 4043437827817748489)
    assert (total(table["parallax"]), table["parallax"].null_count) == (186.6649, 9)
    assert (total(table["rv_nb_transits"]), table["rv_nb_transits"].null_count) == (460, 41)

    columns = {"lib": "string", "ok": "bool", "flux": "string, subtype: 'float64[null]'"}
    header = "".join(f"# - {{name: {n}, datatype: {kind}}}\n" for n, kind in columns.items())
    rows = 'lib,ok,flux\n"MARCS","True","[1.5,2]"\nnull,null,null\n'
    content = "# %ECSV 1.0\n# ---\n# delimiter: ','\n# datatype:\n" + header + rows
    (tmp_path / name).write_bytes(pack(content.encode()))
    expected = {"lib": ["MARCS", None], "ok": [True, None], "flux": [[1.5, 2], None]}
    assert read(tmp_path / name).to_pydict() == expected


def test_null_is_a_word_in_the_text_that_astropy_writes(tmp_path):
    Table({"model": ["null", "full"], "n": [77, 1]}).write(path := tmp_path / "a.ecsv")
    path.write_text(path.read_text().replace("77", "null"))
    assert read(path).to_pydict() == {"model": ["null", "full"], "n": [None, 1]}


def test_gaia_array_cells():
    path, names = CASES / "gaia_xp_array_cells.csv", ("bp_coefficients", "rp_coefficients")
    for table in read(path, table_bytes=9000), blocks(path, columns=names)[0]:
        assert [total(table[name]) for name in names] == [936349.45, 936796.16]
        assert pc.list_value_length(table[names[1]]).to_pylist() == [55] * 40


def test_other_arrays_and_what_only_looks_like_one(saved):
    path = saved(
        'numpy,sql,bin,ids\n[1. 2.],"{1,NULL}","(0, 1]",[1237648720693755918]\n'
        ',{},"(1, 2]",[]\n[ 3.  4.],{5},"(1, 2]",[5]\n'
    )
    table = read(path)
    assert table.to_pydict() == {
        "numpy": [[1, 2], None, [3, 4]],
        "sql": [[1, None], [], [5]],
        "bin": ["(0, 1]", "(1, 2]", "(1, 2]"],
        "ids": ["[1237648720693755918]", "[]", "[5]"],
    }
    assert notes_of(table.schema)["annotations"] == ["sql"]  # of varying length, so no feature
    with pytest.raises(DnmError, match=r"'x' holds '\(\d.5\)', which is not a plain number"):
        read(saved("n,x\n1,(1.5)\n2,(2.5)\n"))
    with pytest.raises(DnmError, match="'x' holds '125', which is no array"):
        read(saved("n,x\n" + "1,[1 2]\n" * 400 + "2,125\n"), table_bytes=9000)


@pytest.mark.parametrize(
    "content",
    [
        (CASES / "no_header.csv").read_text(),
        "A1BG\t5\nTP53\t70\nXIST\t0\n",
        "Vega,0.03,0.5\nSirius,-1.46,0.2\nRigel,0.13,0.9\n",
        "1,2.5,STAR\n2,3.5,QSO\n3,1.5,STAR\n",
        "#gal0,1,2\ngal1,3,4\ngal2,2,5\n",
    ],
    ids=["pandas", "htseq-count", "names", "class", "first row commented out"],
)
def test_a_first_row_is_not_taken_for_the_header(saved, content):
    with pytest.raises(DnmError, match="must name the columns"):
        read(saved(content))


@pytest.mark.parametrize(
    "header", ["star,4000.5,4001.5", "country,2019,2020", "gene,7,3", "sample_id,1,2"]
)
def test_numbers_can_name_columns(saved, header):
    assert read(saved(f"{header}\na,1,5\nb,9,2\n")).column_names == header.split(",")


@pytest.mark.parametrize("exons", [False, True])
def test_featurecounts(tmp_path, exons):
    frame = pd.read_csv(CASES / "featurecounts.txt", sep="\t", comment="#", dtype=str)
    if exons:
        frame.loc[::3, "Chr":"Strand"] = ["1;1", "100;300", "200;400", "-;-"]
    frame.to_csv(tmp_path / "a.txt", sep="\t", index=False)
    path = tmp_path / "a.txt" if exons else CASES / "featurecounts.txt"
    table = read(path, transpose=True)
    assert table["sample"].to_pylist() == [f"bam/s{n}.bam" for n in range(1, 7)]
    assert (features(table).shape, total(table["GENE000"])) == ((6, 80), 637)
    assert list(features(read(path))) == table["sample"].to_pylist()


def test_geo_series_matrix(saved):
    table = read(CASES / "geo_series_matrix.txt", transpose=True)
    assert table["sample"].to_pylist() == [f"GSM000000{n}" for n in range(8)]
    assert (features(table).shape, total(table["9000_at"])) == ((8, 80), 65.851)
    path = saved(
        '!Series_summary\t"A 5" disc"\n' * 401
        + '!series_matrix_table_begin\n"ID_REF"\t"GSM1"\n7892501\t1.5\n7892502\tnull\n'
        + "!series_matrix_table_end\n"
    )
    assert read(path).to_pydict() == {"ID_REF": ["7892501", "7892502"], "GSM1": [1.5, None]}


def test_plink():
    table = read(path := CASES / "plink_recode_a.raw")
    assert features(table).shape == (60, 20)
    assert (total(table["snp0_A"]), table["snp0_A"].null_count) == (40, 2)
    some = blocks(path, columns=("IID", "SEX"), text=("IID",))[0]
    for schema in some.schema, Files.at(path, ReadSettings()).schema():
        assert notes_of(schema)["annotations"] == ["FID", "IID", "MAT", "PAT", "PHENOTYPE", "SEX"]


def test_commas_are_decimal_only_where_there_are_no_points(saved):
    table = read(saved("POS\tAD\tAF\n1\t22,3\t0.01\n2\t120,115\t0.5\n"))
    assert table.to_pydict() == {"POS": [1, 2], "AD": ["22,3", "120,115"], "AF": [0.01, 0.5]}
    assert "'AD' are taken for lists" in warnings_of(table)
    assert read(saved("AD\tPL\n22,3\t0,30,300\n")).to_pylist() == [{"AD": "22,3", "PL": "0,30,300"}]
    assert read(saved("g\tr\n22,3\t1\n")).to_pylist() == [{"g": 22.3, "r": 1}]
    assert read(saved("g;z\n0,05;-0.00008\n")).to_pylist() == [{"g": 0.05, "z": -0.00008}]
    assert read(saved("id;g\n1.2E+18;0,5\n")).to_pylist() == [{"id": 1.2e18, "g": 0.5}]
    assert read(saved("AD\tAF\n22,3\t1.0e-02\n")).to_pylist() == [{"AD": "22,3", "AF": 0.01}]
    with pytest.raises(DnmError, match="'g' holds '-1,5'"):
        read(saved("g;r\n-1,5;0.5\n"))
    late = saved("AD\tAF\n" + "22,3\t1\n" * 400 + "5,1\t0.01\n")
    with pytest.raises(
        DnmError, match=r"'AF' holds '0.01', but the first lines have decimal commas"
    ):
        blocks(late)
    assert blocks(late, text=("AD",))[0].to_pylist()[-1] == {"AD": "5,1", "AF": 0.01}


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["5", "-3", "1.0", "NA", "12"]), min_size=1, max_size=4),
    st.lists(st.sampled_from(["5", "1.0", "NA", "+2", "00007"]), max_size=60),
    st.sampled_from(",;\t "),
    st.integers(1, 4),
)
def test_a_late_leading_zero_leaves_the_column_as_written(
    tmp_path_factory, early, late, mark, pieces
):
    cells = [*(early * 300)[:300], *late, "00007", *late]
    path = tmp_path_factory.mktemp("text") / "a.csv"
    path.write_text("".join(f"{n}{mark}{c}\n" for n, c in [("n", "id"), *enumerate(cells)]))

    def tables(verbatim):
        request = {"pieces": pieces, "table_bytes": 500, "verbatim": verbatim}
        return [t for piece in range(pieces) for t in blocks(path, piece=piece, **request)]

    again = tables(partly_text([table.schema for table in tables(())]))
    assert [cell for t in again for cell in t["id"].cast(pa.string()).to_pylist()] == cells


def test_late_zeros_and_hexadecimal_are_not_read_as_plain_integers(saved):
    path = saved("id,x\n" + "5,1\n" * 400 + "00007,2\n")
    assert read(path, table_bytes=500)["id"].to_pylist() == ["5"] * 400 + ["00007"]
    assert blocks(path, table_bytes=1600)[1]["id"].to_pylist() == ["00007"]  # a block's first cell
    assert blocks(path, columns=("id",))[0]["id"][-1].as_py() == 7  # as a feature
    with pytest.raises(DnmError, match="'id' holds '0x1F'"):
        blocks(saved("id,x\n" + "5,1\n" * 400 + "0x1F,2\n"))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ", ")
def test_rows_that_are_commented_out(saved, end, mark):
    lines = ["name,g", "#z,0", *["a,1"] * 400, "#b,2", "  # c,3", '#d,5" wide', '"#e",4', "#N/A,5"]
    table = read(saved(end.join(lines).replace(",", mark)), table_bytes=500)
    assert table.to_pydict() == {"name": ["a"] * 400 + ["#e", "#N/A"], "g": [1] * 400 + [4, 5]}
    assert "look like rows" in warnings_of(table)


@pytest.mark.parametrize("top", ["colour,g", "#colour,g", "# By hand\n#Table1\ncolour,g"])
def test_a_hash_that_starts_every_row_is_data(saved, top):
    table = read(saved(f"{top}\n#ff0000,1\n# faint ones\n#1,2\n"))
    assert table.to_pydict() == {"colour": ["#ff0000", "#1"], "g": [1, 2]}


def test_a_hash_inside_a_quoted_cell_starts_no_comment(saved):
    table = read(saved('n,note\n1,"a\n# b"\n#2,c\n3,run #1\n'))
    assert table.to_pydict() == {"n": [1, 3], "note": ["a\n# b", "run #1"]}
    assert not warnings_of(table)


@pytest.mark.parametrize(
    "top",
    [
        "# ra dist g\n# deg kpc mag",
        "# deg kpc mag\n# ra dist g",
        "ra dist g\n# deg kpc mag",
        "# ra dist g\ndeg kpc mag",
        "ra dist g\n[deg] km/s -",
        "# ra dist g\n# (1) (2) (3)\n# --- --- ---",
        "# ra dist g\n# 1 2 3\n#9 8.5 7",
        "# Made by hand\n# ra dist g\n# Sorted by distance",
        "# note\n" * 999 + "# ra dist g",
    ],
    ids=range(9),
)
@pytest.mark.parametrize("mark", " ,")
def test_the_header_among_comments_and_units(saved, top, mark):
    table = read(saved(f"{top}\n1 2.5 3\n4 5.5 6\n".replace("# ", "#").replace(" ", mark)))
    assert table.to_pydict() == {"ra": [1, 4], "dist": [2.5, 5.5], "g": [3, 6]}
    assert not warnings_of(table)


def test_a_doubtful_header_is_announced_and_a_row_is_not_taken_for_units(saved):
    table = read(saved("# Nearby galaxies\n# ra g\n1 2\n"))
    assert (table.column_names, "line 2 was taken" in warnings_of(table)) == (["ra", "g"], True)
    assert read(saved("sex,age\nm,\nf,30\n")).to_pydict() == {"sex": ["m", "f"], "age": [None, 30]}
    with pytest.raises(DnmError, match=r"'x' holds '\(2.5\)'"):
        read(saved("x,y\n(2.5),(1)\n3,4\n5,6\n"))


@pytest.mark.parametrize(
    "cell", ["x" * 200_000, "1" * 10_000 + "x", "7" * 10_000, "[" + "1 " * 10_000], ids=range(4)
)
def test_long_cells(saved, cell):
    assert read(saved("n,note\n" + f"1,{cell}\n" * 5))["note"].to_pylist() == [cell.strip()] * 5


def test_a_column_with_trailing_minus_signs_is_not_taken_for_text(saved):
    with pytest.raises(DnmError, match=r"'z' holds '0.\d-'"):
        read(saved("n,z\n1,0.5-\n2,0.7-\n3,0.2\n"))


def test_booleans_and_the_types_of_chosen_columns(saved):
    path = saved("id,ok,name\n1237648720693755919,TRUE,a\n2,,b\n3,fAlse,c\n")
    expected = {"id": [1237648720693755919, 2, 3], "ok": [True, None, False], "name": list("abc")}
    assert read(path).to_pydict() == expected
    typed = blocks(path, columns=tuple(expected), typed=tuple(expected))[0]
    assert (typed.to_pydict(), typed["ok"].type) == (expected, pa.bool_())
    assert blocks(path, columns=("ok",))[0].equals(pa.table({"ok": [1.0, None, 0.0]}))
    assert blocks(path, text=("ok",))[0]["ok"].to_pylist() == ["TRUE", None, "fAlse"]

    late = saved("n,ok,odd\n" + "1,,True\n" * 400 + "2,true,maybe\n")
    assert blocks(late)[0].to_pylist()[-1] == {"n": 2, "ok": True, "odd": "maybe"}
    assert blocks(late, columns=("ok",))[0]["ok"][-1].as_py() == 1
    assert partly_text([table.schema for table in blocks(late, table_bytes=900)]) == ("odd",)
    with pytest.raises(DnmError, match="'odd' holds"):
        blocks(late, columns=("odd",))
