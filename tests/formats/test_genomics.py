"""Counts, expression and genotypes as the field's programs write them."""

import bz2
import gzip
import shutil

import anndata
import cyvcf2
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import io, sparse

from dnm_spark.errors import DnmError
from dnm_spark.formats.matrix import MOST_COLUMNS
from dnm_spark.tables.layout import Layout, notes_of
from tests.conftest import CASES
from tests.files import features, read

COUNTS = np.random.default_rng(0).poisson(2, (6, 4))
GENES, CELLS = ["A", "B", "C", "D"], [f"AAC{letter}-1" for letter in "ACGTNU"]
VCF_HEADER = """##fileformat=VCFv4.2
##contig=<ID=1>
##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"""


def by_sample(table):
    return features(table).set_axis(table["sample"].to_pylist())


def warnings_of(table):
    return " ".join(notes_of(table.schema)["warnings"])


def write_vcf(path, dosages):
    """`dosages` has a row per position and a column per sample."""
    calls = dosages.map(["0/0", "0/1", "1/1"].__getitem__)
    lines = [f"1\t{at}\t.\tA\tG\t.\t.\t.\tGT\t" + "\t".join(row) for at, row in calls.iterrows()]
    path.write_text("\n".join([VCF_HEADER + "\t".join(dosages), *lines, ""]))
    return path


@pytest.mark.parametrize(
    ("name", "samples", "gene", "total"),
    [
        ("featurecounts.txt", [f"bam/s{n}.bam" for n in range(1, 7)], "GENE000", 637),
        ("htseq_summary_rows.tsv", [f"s{n}.bam" for n in range(1, 9)], "GENE000", 293),
        ("geo_series_matrix.txt", [f"GSM000000{n}" for n in range(8)], "9000_at", 65.851),
        ("entrez_gene_ids.tsv", [f"s{n}" for n in range(1, 9)], "589", 453),
    ],
)
def test_tables_of_genes_by_samples(name, samples, gene, total):
    found = by_sample(read(CASES / name, transpose=True))
    assert (list(found.index), found.shape[1]) == (samples, 80)
    assert found[gene].sum() == pytest.approx(total)


@pytest.mark.parametrize(
    ("text", "genes"),
    [
        ("Geneid\tChr\tStart\tEnd\tStrand\tLength\tp\tq\n7\t1\t5\t9\t+\t4\t1\t2\n", ["7"]),
        ("GeneID\tSymbol\tp\tq\n7\tTP53\t1\t2\n", ["TP53"]),
        ("Hugo_Symbol\tEntrez_Gene_Id\tp\tq\nTP53\t7\t1\t2\n", ["TP53"]),
        ("\tgene\tp\tq\n0\tTP53\t1\t2\n", ["TP53"]),
        ("\tp\tq\n7\t1\t2\n", ["7"]),
    ],
    ids=["featureCounts", "with symbols", "cBioPortal", "pandas", "R"],
)
def test_numbers_about_genes_are_no_samples(tmp_path, text, genes):
    (tmp_path / "a.tsv").write_text(text)
    found = by_sample(read(tmp_path / "a.tsv", transpose=True))
    assert found.to_dict() == {gene: {"p": 1, "q": 2} for gene in genes}


def test_counts_alone_do_not_name_genes(tmp_path):
    (tmp_path / "a.tsv").write_text("p\tq\n7\t1\n8\t2\n")
    with pytest.raises(DnmError, match="needs a text column that names its rows"):
        read(tmp_path / "a.tsv", transpose=True)


def test_summary_rows_of_a_wide_matrix_are_annotations(tmp_path):
    genes = [*map(str, range(1, MOST_COLUMNS + 1)), "__no_feature", "N_unmapped"]
    pd.DataFrame({"p": 1, "q": 2}, genes).to_csv(tmp_path / "a.tsv", sep="\t")
    layout = Layout(read(tmp_path / "a.tsv", table_bytes=9999, transpose=True).schema)
    assert list(layout.elements) == genes
    assert layout.annotations == {"sample", "__no_feature", "N_unmapped"}


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("{}.tsv", "gene\t{}\n", "{}\t{}\n"),
        ("{}.csv", "gene_id,count\n", "{},{}\n"),
        ("{}/quant.tsv", "Name\treads\n", "{}\t{}\n"),
        ("{}.counts", "", "{}\t{}\n"),
        ("{}.txt", "", "{}\tsymbol\t{}\n"),
        ("{}_ReadsPerGene.out.tab", "N_unmapped\t9\t9\t9\n", "{}\t{}\t0\t0\n"),
    ],
    ids=["own name", "count", "folders", "htseq-count", "with symbols", "STAR"],
)
def test_a_file_per_sample(tmp_path, rng, name, header, line):
    counts = pd.DataFrame(rng.poisson(50, (30, 4)), [f"s{n:02}" for n in range(30)], GENES)
    for sample, own in counts.iterrows():
        (path := tmp_path / name.format(sample)).parent.mkdir(exist_ok=True)
        shuffled = own.sample(frac=1, random_state=rng).items()
        path.write_text(header.format(sample) + "".join(line.format(*pair) for pair in shuffled))
    assert by_sample(read(tmp_path, transpose=True)).to_dict() == counts.to_dict()


def test_part_chooses_among_the_columns_of_each_sample(tmp_path):
    for n, sample in enumerate("pq"):
        (tmp_path / f"{sample}.sf").write_text(f"Name\tLength\tTPM\tNumReads\nA\t9\t0.{n}\t{n}\n")
        (tmp_path / f"{sample}.tab").write_text(f"N_unmapped\t9\t9\t9\nA\t5\t4\t{n}\n")
    with pytest.raises(DnmError, match=r"q\.sf .* different values of 'A' for 'TPM'.* --part"):
        read(tmp_path / "*.sf", transpose=True)
    for pattern, part in ("*.sf", "NumReads"), ("*.tab", "reverse"):
        found = by_sample(read(tmp_path / pattern, transpose=True, part=part))
        assert found.to_dict() == {"A": {"p": 0, "q": 1}}
    assert "unstranded" in warnings_of(read(tmp_path / "*.tab", transpose=True))


@given(
    st.lists(
        st.tuples(
            st.lists(st.integers(0, 5), min_size=1, unique=True),
            st.lists(st.sampled_from("pqrs"), min_size=2, unique=True),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_any_split_of_genotypes_is_put_together_by_name(tmp_path_factory, cuts):
    whole, folder = pd.DataFrame(COUNTS % 3, columns=list("pqrs")), tmp_path_factory.mktemp("vcf")
    expected = whole * np.nan
    for n, (positions, samples) in enumerate(cuts):
        expected.loc[positions, samples] = own = whole.loc[positions, samples]
        write_vcf(folder / f"{n}.vcf", own.rename(lambda at: at + 1))
    expected = expected.dropna(how="all").T.dropna(how="all")
    expected.columns = [f"1:{at + 1}:A:G" for at in expected]
    table = read(folder)
    pd.testing.assert_frame_equal(by_sample(table), expected, check_like=True, check_dtype=False)
    assert ("are missing" in warnings_of(table)) == expected.isna().any(axis=None)


def test_files_that_disagree_on_a_genotype_are_refused(tmp_path):
    write_vcf(tmp_path / "a.vcf", pd.DataFrame({"p": 0, "q": 1}, [5]))
    write_vcf(tmp_path / "b.vcf", pd.DataFrame({"q": 2, "p": 0}, [5]))
    with pytest.raises(DnmError, match=r"b\.vcf .* different values of '1:5:A:G' for 'q'"):
        read(tmp_path)


def test_dosages(tmp_path):
    found = features(read(CASES / "dosages_only.vcf"))
    assert (found.shape, found["1:1000:A:G"].sum()) == ((40, 25), pytest.approx(36.623))
    lines = ["1 1 . A G,T . . . DS 0.5,0.25 .", "1 2 . A G . . . GT:DS 0/1:0.9 1/1:1.8", ""]
    (tmp_path / "a.vcf").write_text(VCF_HEADER + "\n".join(["p q", *lines]).replace(" ", "\t"))
    np.testing.assert_array_equal(features(read(tmp_path / "a.vcf")), [[0.75, 1], [np.nan, 2]])


@pytest.mark.parametrize("name", ["a.vcf", "gzip.vcf.gz", "a.vcf.bz2", "bgzip.vcf.gz", "a.bcf"])
def test_a_cut_vcf_is_refused(tmp_path, rng, name):
    dosages = pd.DataFrame(rng.integers(0, 3, (3000, 3)), range(1, 3001), list("pqr"))
    plain, path = write_vcf(tmp_path / "plain.vcf", dosages), tmp_path / name
    if pack := {"a.vcf": bytes, "gzip.vcf.gz": gzip.compress, "a.vcf.bz2": bz2.compress}.get(name):
        whole = pack(plain.read_bytes())
        cuts = [whole[:-3], whole[:-9], whole[: len(whole) // 2], pack(plain.read_bytes()[:-3])]
    else:
        writer = cyvcf2.Writer(str(path), variants := cyvcf2.VCF(str(plain)))
        for variant in variants:
            writer.write_record(variant)
        writer.close()
        whole = path.read_bytes()
        cuts = [whole[:-28], whole[: whole.rindex(whole[:16], 0, -28)]]
    path.write_bytes(whole)
    np.testing.assert_array_equal(features(read(path, table_bytes=1 << 20)).T, dosages)
    for cut in cuts:
        path.write_bytes(cut)
        with pytest.raises(DnmError, match=f"Cannot read .*{name}"):
            read(path, table_bytes=1 << 20)


def test_a_numeric_cls():
    table = read(CASES / "cls_continuous.gct")
    assert (len(table), sum(table["dose"].to_pylist())) == (12, 31.5)
    assert "dose" not in features(table)


@pytest.mark.parametrize(
    ("labels", "classes"), [("0 1", "ab"), ("1 2", "ab"), ("y x", "ab"), ("b a", "ba")]
)
def test_labels_that_leave_no_doubt(tmp_path, labels, classes):
    (tmp_path / "a.gct").write_text("#1.2\n1 2\nName\tAbout\tp\tq\ng\tx\t1\t2\n")
    (tmp_path / "a.cls").write_text(f"2 2 1\n# a b\n{labels}\n")
    table = read(tmp_path / "a.gct")
    assert (table["class"].to_pylist(), warnings_of(table)) == (list(classes), "")


def test_labels_that_start_with_1():
    table = read(CASES / "cls_starts_with_1.gct")
    assert table["class"].to_pylist() == ["tumour"] * 5 + ["normal"] * 7
    assert "cls_starts_with_1.cls is read by GenePattern's rule" in warnings_of(table)


def test_anndata_with_a_frame_and_of_old():
    protein = features(read(CASES / "obsm_dataframe.h5ad", part="obsm/protein"))
    assert (list(protein), len(protein), protein["CD19"].sum()) == (
        ["CD3", "CD19", "CD56"],
        60,
        2289,
    )
    old = read(CASES / "anndata_0_6.h5ad")
    assert (features(old).shape, features(old)["GENE000"].sum()) == ((60, 12), 41)
    assert old["kind"].to_pylist().count("T") == 16


def test_a_zarr_store():
    table = read(CASES / "anndata_store.zarr")
    assert (features(table).shape, features(table)["GENE000"].sum()) == ((60, 12), 57)
    assert table.column_names[:2] == ["obs_names", "kind"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("storage", "version"), [(sparse.csr_matrix, 2), (sparse.csc_matrix, 3)])
def test_a_folder_of_sparse_zarr_stores(tmp_path, storage, version):
    data = anndata.AnnData(storage(COUNTS), pd.DataFrame(index=CELLS), pd.DataFrame(index=GENES))
    data.obsm["adt"] = pd.DataFrame({"CD3": range(6), "tag": "x"}, CELLS)
    data.raw = data
    anndata.io.write_elem(zarr.open_group(tmp_path / "a.zarr", zarr_format=version), "/", data)
    shutil.copytree(tmp_path / "a.zarr", tmp_path / "b")
    table = read(tmp_path, table_bytes=9999)
    assert table["source_file"].to_pylist() == ["a.zarr"] * 6 + ["b"] * 6
    np.testing.assert_array_equal(features(table), np.vstack([COUNTS, COUNTS]))
    np.testing.assert_array_equal(features(read(tmp_path / "b", 1, part="raw")), COUNTS)
    table = read(tmp_path / "b", 1, part="obsm/adt")
    assert table[5:].to_pylist() == [{"obs_names": CELLS[5], "tag": "x", "CD3": 5}]


@pytest.mark.parametrize(
    ("name", "rows", "total", "about"),
    [
        ("tenx_samples/*/filtered_feature_bc_matrix", 90, 798, {"source_file": 2}),
        ("mtx_genes_with_header", 50, 471, {"barcode": 50}),
        ("mtx_split_pipe", 50, 453, {"sample": 2, "species": 1}),
        ("mtx_split_pipe/count_matrix.mtx", 50, 453, {"sample": 2}),
    ],
)
def test_matrix_market(name, rows, total, about):
    table = read(CASES / name)
    found = features(table)
    assert list(found) == [f"GENE{n:03}" for n in range(15)]
    assert (len(found), found.sum().sum()) == (rows, total)
    assert {column: len(table[column].unique()) for column in about} == about


@pytest.mark.parametrize(
    ("header", "line", "cell_header", "cell_line"),
    [
        ('"x"\n', '"{0}"\t"{1}"\n', '"x"\n', '"{0}"\t"{1}"\n'),
        ("V1\tV2\n", "ID{0}\t{1}\n", "barcode\n", "{1}\n"),
        ("\tgene_ids\n", "{1}\tID{0}\n", "\t0\n", "{0}\t{1}\n"),
    ],
    ids=["write.table", "unnamed columns", "pandas"],
)
def test_lists_of_genes_and_cells_with_headers(tmp_path, header, line, cell_header, cell_line):
    io.mmwrite(tmp_path / "matrix.mtx", sparse.coo_array(COUNTS.T))
    genes = "".join(line.format(*pair) for pair in enumerate(GENES))
    cells = "".join(cell_line.format(*pair) for pair in enumerate(CELLS))
    (tmp_path / "genes.tsv").write_text(header + genes)
    (tmp_path / "barcodes.tsv").write_text(cell_header + cells)
    table = read(tmp_path)
    assert (table["barcode"].to_pylist(), list(features(table))) == (CELLS, GENES)
    (tmp_path / "genes.tsv").write_text("ENSG9\tTP53\n" + genes)
    with pytest.raises(DnmError, match="does not fit 5 genes"):
        read(tmp_path)
