"""Each reader against files that its field's library wrote. No Spark is needed."""

import gzip
import sys

import anndata
import flowio
import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from hypothesis import given
from hypothesis import strategies as st
from scipy import io, sparse

from dnm_spark.errors import DnmError
from dnm_spark.tables.layout import MATRIX
from tests.files import features, read

IDS = [2**63 - 1, 1237648720693755918, 1237648720693755919]
COUNTS = np.random.default_rng(0).poisson(0.4, (30, 7)).astype(np.float32)
GENES, CELLS = ["A", "B", "A", "BID", "n", "C", "D"], [f"cell{i}" for i in range(30)]
UNIQUE_GENES = ["A", "B", "A-1", "BID", "n", "C", "D"]
VCF = """##fileformat=VCFv4.2
##contig=<ID={0}>
##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT p q r
{0} 5 rs1 A G . . . GT 0|0 0/1 1|1
{0} 9 . A G,T . . . GT 1/2 ./. 1
{0} 12 . A G . . . GT 0 ./1 1
"""


def write_vcf(path, chromosome="1"):
    lines = VCF.format(chromosome).splitlines()
    path.write_text("\n".join(x if x[:2] == "##" else x.replace(" ", "\t") for x in lines) + "\n")


@pytest.fixture
def catalogue():
    columns = {
        "id": IDS,
        "flag": MaskedColumn([1, 2, 3], mask=[0, 1, 0], dtype=">i2"),
        "mag": np.array([20.5, 21, 22.25], ">f4"),
        "flux": np.arange(6.0).reshape(3, 2),
        "name": ["a", "bb", "c c"],
        "good": [True, False, True],
    }
    return Table(columns)


@pytest.mark.parametrize("name", ["a.fits", "a.FIT.gz", "a.ecsv", "a.vot", "a.hdf5"])
def test_astronomy_tables(catalogue, tmp_path, name):
    kind = {"vot": "votable", "ecsv": "ascii.ecsv", "hdf5": "hdf5"}.get(name[2:], "fits")
    options = {"path": "survey/rows", "serialize_meta": True} if kind == "hdf5" else {}
    catalogue.write(tmp_path / name, format=kind, **options)
    assert read(tmp_path / name).to_pydict() == {
        "id": IDS,
        "flag": [1, None, 3],
        "mag": [20.5, 21, 22.25],
        "flux": [[0, 1], [2, 3], [4, 5]],
        "name": ["a", "bb", "c c"],
        "good": [True, False, True],
    }


def test_fits_scaling_unsigned_ids_ragged_arrays_and_extensions(tmp_path):
    columns = [
        fits.Column("id", "K", bzero=2**63, array=np.array([2**64 - 1, 5], np.uint64)),
        fits.Column("n", "I", bzero=2**15, null=-(2**15), array=np.array([0, 65535], np.uint16)),
        fits.Column("ragged", "PE()", array=np.array([np.ones(1), np.zeros(2)], object)),
    ]
    text = fits.TableHDU.from_columns([fits.Column("x", "F6.2", array=[1.25, -3])], name="TEXT")
    units = [fits.PrimaryHDU(np.ones((40, 40))), fits.BinTableHDU.from_columns(columns), text]
    fits.HDUList(units).writeto(path := tmp_path / "a.fits")
    with pytest.raises(DnmError, match="It holds '1', 'TEXT'; name one with --part"):
        read(path)
    expected = {"id": [2**64 - 1, 5], "n": [None, 65535], "ragged": [[1], [0, 0]]}
    assert read(path, part="1").to_pydict() == expected
    assert (
        read(path, part="text").to_pydict() == read(path, part=2).to_pydict() == {"x": [1.25, -3]}
    )


def test_an_hdf5_group_of_columns(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"cat/id": IDS, "cat/name": ["é", "b", "c"], "cat/wavelengths": np.ones(9)})
    assert read(tmp_path / "a.h5").to_pydict() == {"id": IDS, "name": ["é", "b", "c"]}


@pytest.mark.filterwarnings("ignore:Variable names")
@pytest.mark.parametrize("storage", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata(tmp_path, storage):
    obs = pd.DataFrame({"n": range(30), "type": pd.Categorical(list("xy") * 15)}, CELLS)
    data = anndata.AnnData(storage(COUNTS), obs, pd.DataFrame(index=GENES))
    data.layers["twice"], data.obsm["X_pca"] = storage(2 * COUNTS), COUNTS[:, :2]
    data.write_h5ad(path := tmp_path / "a.h5ad")
    table = read(path)
    assert table.select(["obs_names", "obs_n", "type"]).to_pylist()[29] == {
        "obs_names": "cell29",
        "obs_n": 29,
        "type": "y",
    }
    assert list(features(table)) == UNIQUE_GENES
    assert (MATRIX in table.column_names) == (storage is not np.array)
    np.testing.assert_array_equal(features(table), COUNTS)
    np.testing.assert_array_equal(features(read(path, part="layers/twice")), 2 * COUNTS)
    np.testing.assert_array_equal(features(read(path, part="obsm/X_pca")), COUNTS[:, :2])


@pytest.mark.parametrize("name", ["folder", "a.h5"])
def test_10x(tmp_path, name):
    counts, kinds = sparse.csc_array(COUNTS.T.astype(int)), ["Gene Expression"] * 6 + ["Antibody"]
    if name == "folder":
        (tmp_path / name).mkdir()
        with gzip.open(tmp_path / name / "GSM1_matrix.mtx.gz", "wb") as file:
            io.mmwrite(file, counts)
        genes = pd.DataFrame({"id": range(7), "name": GENES, "kind": kinds})
        for part, table in ("features.tsv.gz", genes), ("barcodes.tsv", pd.Series(CELLS)):
            table.to_csv(tmp_path / name / f"GSM1_{part}", sep="\t", header=False, index=False)
    else:
        with h5py.File(tmp_path / name, "w") as file:
            group = file.create_group("matrix")
            group.update({n: getattr(counts, n) for n in ("data", "indices", "indptr", "shape")})
            texts = {"barcodes": CELLS, "features/name": GENES, "features/feature_type": kinds}
            group.update({n: np.array(x, "S") for n, x in texts.items()})
    table = read(tmp_path / name)
    assert (table["barcode"].to_pylist(), list(features(table))) == (CELLS, UNIQUE_GENES[:6])
    np.testing.assert_array_equal(features(table), COUNTS[:, :6])


def test_fcs_files_with_markers_and_spillover(tmp_path):
    true = np.array([[1.0, 100, 0], [2, 0, 50]])
    seen = true @ [[1, 0, 0], [0, 1, 0.25], [0, 0.5, 1]]
    for name in "a.fcs", "b.fcs":
        with open(tmp_path / name, "wb") as file:
            names, spill = ["Time", "FL1", "FL2"], {"spillover": "2,FL1,FL2,1,0.25,0.5,1"}
            flowio.create_fcs(file, seen.ravel().tolist(), names, ["", "CD4", ""], spill)
    table = read(tmp_path)
    assert table["source_file"].to_pylist() == ["a.fcs", "a.fcs", "b.fcs", "b.fcs"]
    assert features(table)[:2].to_dict("list") == {"CD4": [100, 25], "FL2": [25, 50]}
    np.testing.assert_allclose(
        features(read(tmp_path, compensate=True))[2:], true[:, 1:], atol=1e-9
    )


@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("a.gct", "#1.2\r\n2\t2\r\nName\tDescription\tp\tq\r\ng\tx\t1\t2\r\nh\t\tNA\t4.5\r\n", {}),
        ("a.gct", "#1.3\n2\t2\t0\t1\nid\tp\tq\ndose\tlow\thigh\ng\t1\t2\nh\t\t4.5\n", {}),
        ("a.csv", "gene,p,q\ng,1,2\nh,,4.5\n", {"transpose": True}),
        ("a.txt", 'gene "p" "q"\n"g" 1 2\n"h" NA 4.5\n', {"transpose": True}),
        ("a.tsv", "p\tq\ng\t1\t2\nh\tNA\t4.5\n", {"transpose": True}),
    ],
    ids=["gct 1.2", "gct 1.3", "csv", "spaces", "as R writes it"],
)
def test_genes_by_samples(tmp_path, name, text, settings):
    (tmp_path / name).write_bytes(text.encode())
    table = read(tmp_path / name, **settings)
    assert table.select(["sample", "g"]).to_pydict() == {"sample": ["p", "q"], "g": [1, 2]}
    np.testing.assert_array_equal(features(table), [[1, np.nan], [2, 4.5]])


def test_gct_with_its_classes_or_a_row_per_gene(tmp_path):
    (tmp_path / "a.gct").write_text("#1.2\n1 3\nName\tAbout\tp\tq\tr\ng\tx\t1\t2\t3\n")
    (tmp_path / "a.cls").write_text("3 2 1\n# ill well\n0 1 0\n")
    assert read(tmp_path / "a.gct")["class"].to_pylist() == ["ill", "well", "ill"]
    assert read(tmp_path / "a.gct", transpose=True).shape == (1, 5)


def test_vcf_files_of_chromosomes_add_features(tmp_path):
    for chromosome in "12":
        write_vcf(tmp_path / f"chr{chromosome}.vcf", chromosome)
    table = read(tmp_path)
    assert table["sample"].to_pylist() == ["p", "q", "r"]
    assert list(features(table))[1:4] == ["1:9:A:G,T", "1:12:A:G", "2:5:A:G"]
    np.testing.assert_array_equal(
        features(table), np.tile([[0, 2, 0], [1, np.nan, np.nan], [2, 2, 2]], 2)
    )


@given(
    st.lists(
        st.tuples(st.integers(-(2**63), 2**63 - 1), st.floats(-1e9, 1e9)), min_size=1, max_size=40
    ),
    st.sampled_from([",", ";", "\t", "  "]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 9),
    st.integers(1, 200),
)
def test_any_cut_of_a_text_file_gives_each_row_once(
    tmp_path_factory, rows, mark, end, pieces, size
):
    lines = ["# a comment, of sorts", f"id{mark}x", *(f"{n}{mark}{x!r}" for n, x in rows)]
    path = tmp_path_factory.mktemp("text") / "a.csv"
    path.write_bytes(end.join(lines).encode())
    assert [tuple(row.values()) for row in read(path, pieces, size).to_pylist()] == rows


def test_text_keeps_long_and_padded_ids_and_passes_over_blank_rows(tmp_path):
    text = (
        "long,padded,n,note\n18446744073709551615,007,1,\n,,,\n# 2nd night\n5,12,2.5D+01,dim\n,,,\n"
    )
    (tmp_path / "a.csv").write_text(text)
    expected = {
        "long": [2**64 - 1, 5],
        "padded": ["007", "12"],
        "n": [1, 25],
        "note": [None, "dim"],
    }
    assert read(tmp_path / "a.csv", 1).to_pydict() == expected


def test_long_ids_with_a_point_stay_exact_and_units_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text(f"id,at,\n{IDS[1]}.0,12 30 49.4,\n{IDS[2]}.0,01 02 03.5,\n")
    assert read(tmp_path / "a.csv").to_pydict() == {
        "id": IDS[1:],
        "at": ["12 30 49.4", "01 02 03.5"],
    }
    (tmp_path / "a.csv").write_text("n,flux\n1,1.5 mjy\n2,2.5 mjy\n")
    with pytest.raises(DnmError, match=r"'flux' holds '\d\.5 mjy'"):
        read(tmp_path / "a.csv")


def test_an_open_quote_is_refused_but_an_inch_mark_is_text(tmp_path):
    (tmp_path / "a.csv").write_text('x,note\n1,5" aperture\n2,"a, b"\n3,c\n')
    assert read(tmp_path / "a.csv")["note"].to_pylist() == ['5" aperture', "a, b", "c"]
    for third in '"c"', '"also open':
        (tmp_path / "a.csv").write_text(f'x,note\n1,a\n2,"faint\n3,{third}\n4,d\n')
        with pytest.raises(DnmError, match="quote before 'faint' is never closed"):
            read(tmp_path / "a.csv")


def test_ids_stay_exact_beside_one_that_a_spreadsheet_spoiled(tmp_path):
    (tmp_path / "a.csv").write_text(f"id,x\n{IDS[1]},1\n{IDS[2]},2\n1.23E+18,3\n")
    assert read(tmp_path / "a.csv", 1, 999)["id"].to_pylist() == [*map(str, IDS[1:]), "1.23E+18"]


NATIVE = {
    "legacy_survey_tractor.fits": (6, 96),
    "gaia_dr3_one_source_tnull.fits": (1, 152),
    "gaia_dr3_cone.ecsv": (5, 153),
    "boss_dr10.fits.gz": (4999, 11),
    "skyserver_table1.csv": (18, 7),
    "skyserver_dr14_10k.csv": (10_000, 18),
    "dc2_simulated_train.hdf5": (10_225, 14),
    "pbmc68k_reduced_dense.h5ad": (700, 765),
    "pancreas_sparse.h5ad": (100, 200),
    "10x_v3": (1107, 507),
    "10x_v3.h5": (1107, 507),
    "flowsom_68983.fcs": (19_225, 17),
    "facscalibur.fcs": (37_395, 7),
    "leukemia.gct": (48, 3000),
    "1000g_chr22.vcf.gz": (5, 10_376),
}


@pytest.mark.parametrize("name", NATIVE)
def test_real_files_and_their_first_halves(real_tables, tmp_path, name):
    path = real_tables / "native" / name
    assert features(read(path, table_bytes=1 << 20)).shape == NATIVE[name]
    if path.is_file() and name != "skyserver_table1.csv":
        whole = path.read_bytes()
        (tmp_path / name).write_bytes(
            whole[: len(whole) * 9 // 10 if "ecsv" in name else len(whole) // 2]
        )
        with pytest.raises(DnmError, match=f"Cannot read .*{name}"):
            read(tmp_path / name, table_bytes=1 << 20)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.csv", "as csv: .* It looks like fits; try --format fits"),
        ("a.h5ad", "as h5ad: .* It looks like fits"),
        ("a.vcf", "as vcf: .* It looks like fits"),
        ("a.xlsx", "Cannot tell the format of a.xlsx"),
    ],
)
def test_a_mislabelled_file(catalogue, tmp_path, name, message):
    catalogue.write(tmp_path / name, format="fits")
    with pytest.raises(DnmError, match=message):
        read(tmp_path / name)
    assert read(tmp_path / name, format="fits")["id"].to_pylist() == IDS


def test_a_missing_library_names_its_install_command(catalogue, tmp_path, monkeypatch):
    catalogue.write(tmp_path / "a.fits")
    monkeypatch.setitem(sys.modules, "astropy", None)
    with pytest.raises(DnmError, match=r"`pip install astropy`.* astronomy extra"):
        read(tmp_path / "a.fits")
