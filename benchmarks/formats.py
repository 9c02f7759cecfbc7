"""`convert` on one core, against each format's own library reading and pyarrow writing."""

import tempfile
from functools import partial
from pathlib import Path

import anndata
import cyvcf2
import flowio
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from astropy.table import Table
from scipy import io, sparse

from benchmarks.measure import table, timed
from dnm_spark import pipeline
from dnm_spark.spark.runtime.session import own_session

OPTIONS = pipeline.Options(overwrite=True, quiet=True)


def run() -> None:
    pa.set_cpu_count(1)
    row = table("Converting, seconds", "File", "MB", "Library and pyarrow", "dnm convert", "Ratio")
    with tempfile.TemporaryDirectory() as scratch, own_session("local[1]", None):
        for name, (write, read) in FORMATS.items():
            (folder := Path(scratch, name)).mkdir()
            write(path := folder / name)
            out = Path(scratch, "out")
            plain, _ = timed(lambda r=read, p=path: pq.write_table(r(p), f"{scratch}/plain"), 8, 3)
            convert = partial(pipeline.convert, path, out, options=OPTIONS)
            convert()  # loads the library in the task, as it is loaded here
            ours, _ = timed(convert, 8, 3)
            row(name, path.stat().st_size / 1e6, plain, ours, ours / plain)


def _catalogue(n_rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    values = pd.DataFrame(random.normal(22, 2, (n_rows, 20)).round(5)).add_prefix("mag")
    return values.assign(id=2**60 + np.arange(n_rows), kind=random.choice(["star", "qso"], n_rows))


def counts(n_cells: int, n_genes: int, seed: int = 0) -> sparse.csr_matrix:
    """5% are not zero, one in each run of 20 genes. Ten kinds of cell each have 100 markers."""
    random, each = np.random.default_rng(seed), n_genes // 20
    places = random.integers(20, size=(n_cells, each), dtype=np.int32)
    places[:, :100] = np.arange(n_cells)[:, None] % 10
    genes = np.arange(0, n_genes, 20, np.int32) + places
    values = 1 + random.poisson(0.7, genes.shape).astype(np.float32)
    starts = np.arange(n_cells + 1) * each
    return sparse.csr_matrix((values.ravel(), genes.ravel(), starts), (n_cells, n_genes))


def _from_astropy(path: Path) -> pa.Table:
    return pa.Table.from_pandas(Table.read(path).to_pandas())


def _from_sparse(matrix: sparse.csr_matrix) -> pa.Table:
    lists = partial(pa.ListArray.from_arrays, matrix.indptr.astype(np.int32))
    return pa.table({"indices": lists(matrix.indices), "values": lists(matrix.data)})


def _write_hdf5(path: Path) -> None:
    with h5py.File(path, "w") as file:
        file.update(_catalogue(2_000_000).drop(columns="kind").to_dict("series"))


def _read_hdf5(path: Path) -> pa.Table:
    with h5py.File(path) as file:
        return pa.table({name: column[:] for name, column in file.items()})


def _write_mtx(path: Path) -> None:
    io.mmwrite(path, counts(20_000, 20_000).T.astype(np.int32))
    for name in "features.tsv", "barcodes.tsv":
        pd.Series(range(20_000)).to_csv(path.with_name(name), header=False, index=False)


def _write_fcs(path: Path) -> None:
    with path.open("wb") as file:
        events = np.random.default_rng(0).random(1_000_000 * 20).tolist()
        flowio.create_fcs(file, events, [f"FL{i}" for i in range(20)])


def _read_fcs(path: Path) -> pa.Table:
    flow = flowio.FlowData(str(path))
    return pa.table(list(flow.as_array().T.copy()), flow.pnn_labels)


def _write_gct(path: Path) -> None:
    values = pd.DataFrame(np.random.default_rng(0).random((20_000, 1000)).round(3)).add_prefix("s")
    values.insert(0, "Description", "na")
    path.write_text("#1.2\n20000\t1000\n" + values.add_prefix("g", 0).to_csv(sep="\t"))


def _read_gct(path: Path) -> pa.Table:
    options = pa.csv.ReadOptions(skip_rows=2), pa.csv.ParseOptions(delimiter="\t")
    return pa.csv.read_csv(path, *options)


def _write_vcf(path: Path) -> None:
    calls = np.array(["0|0", "0|1", "1|1"])[
        np.random.default_rng(0).binomial(2, 0.2, (40_000, 1000))
    ]
    head = ["##fileformat=VCFv4.2", "##contig=<ID=1>"]
    head += ['##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
    head += ["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT " + " ".join(map(str, range(1000)))]
    lines = [f"1 {n} . A G . . . GT " + " ".join(row) for n, row in enumerate(calls, 1)]
    path.write_text("\n".join(head[:3] + [x.replace(" ", "\t") for x in head[3:] + lines]) + "\n")


def _read_vcf(path: Path) -> pa.Table:
    dosages = np.array([x.gt_types.copy() for x in cyvcf2.VCF(str(path), gts012=True)], np.int8)
    return pa.table({str(n): column for n, column in enumerate(dosages.T.copy())})


def _astropy(n_rows: int, kind: str) -> tuple:
    return lambda path: Table.from_pandas(_catalogue(n_rows)).write(
        path, format=kind
    ), _from_astropy


FORMATS = {
    "a.csv": (
        lambda path: pa.csv.write_csv(pa.table(_catalogue(2_000_000)), path),
        pa.csv.read_csv,
    ),
    "a.parquet": (lambda path: _catalogue(2_000_000).to_parquet(path), pq.read_table),
    "a.fits": _astropy(2_000_000, "fits"),
    "a.ecsv": _astropy(100_000, "ascii.ecsv"),
    "a.vot": _astropy(50_000, "votable"),
    "a.hdf5": (_write_hdf5, _read_hdf5),
    "a.h5ad": (
        lambda path: anndata.AnnData(counts(40_000, 20_000)).write_h5ad(path),
        lambda path: _from_sparse(anndata.read_h5ad(path).X),
    ),
    "matrix.mtx": (_write_mtx, lambda path: _from_sparse(io.mmread(path).T.tocsr())),
    "a.fcs": (_write_fcs, _read_fcs),
    "a.gct": (_write_gct, _read_gct),
    "a.vcf": (_write_vcf, _read_vcf),
}
