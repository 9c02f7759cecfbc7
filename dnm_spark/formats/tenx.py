"""10x Genomics' counts of genes by cells, as Matrix Market or HDF5."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import io, sparse

from dnm_spark.errors import DnmError
from dnm_spark.formats.matrix import MatrixTables
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import opened


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    genes, barcodes = _beside(path, "features", "genes"), _beside(path, "barcodes")[0]
    with opened(path) as file:
        counts = sparse.coo_array(io.mmread(file))
    if counts.data.dtype.kind == "i" and counts.data.max(initial=0) < 2**31:
        counts.data = counts.data.astype(np.int32)
    # 10x has a row per gene; other tools write a row per cell.
    counts = (counts.T if counts.shape == (len(genes), len(barcodes)) else counts).tocsr()
    if counts.shape != (len(barcodes), len(genes)):
        raise DnmError(f"It does not fit {len(genes):,} genes and {len(barcodes):,} barcodes.")
    tables = _tables(genes.get(1, genes[0]), genes.get(2, []), barcodes)
    for rows in request.slices(len(barcodes), 12 * counts.nnz / max(len(barcodes), 1)):
        yield tables(rows, counts[rows])


def matrices_in(file: Any) -> dict[str, Any]:
    parts = {"barcodes", "data", "indices", "indptr", "shape"}
    return {name: x for name, x in file.items() if hasattr(x, "keys") and parts <= x.keys()}


def read_hdf5(group: Any, request: Request) -> Iterator[pa.Table]:
    def texts(name: str) -> Sequence[str]:
        return group[name].asstr("utf-8")[:] if name in group else []

    genes = texts("features/name" if "features" in group else "gene_names")
    tables = _tables(genes, texts("features/feature_type"), texts("barcodes"))
    starts = group["indptr"][:]
    for rows in request.slices(len(starts) - 1, 12 * starts[-1] / len(starts)):
        own = starts[rows.start : rows.stop + 1]
        parts = *(group[name][own[0] : own[-1]] for name in ("data", "indices")), own - own[0]
        yield tables(rows, sparse.csr_array(parts, (len(own) - 1, len(genes))))


def _tables(genes: Sequence[str], kinds: Sequence[str], barcodes: Sequence[str]) -> MatrixTables:
    """Antibodies and guides are counted on another scale, so genes alone are the default."""
    is_gene = np.array(kinds, object) == "Gene Expression"
    others = np.flatnonzero(~is_gene).tolist() if is_gene.any() else []
    return MatrixTables(genes, pa.table({"barcode": pa.array(barcodes, pa.string())}), others)


def _beside(path: Path, *names: str) -> pd.DataFrame:
    """GEO puts a sample's name before each of the three files."""
    prefix = re.sub(r"(matrix)?\.mtx.*", "", path.name)
    for name in (f"{prefix}{name}.tsv{packed}" for name in names for packed in (".gz", "")):
        if (path.parent / name).exists():
            with opened(path.parent / name) as file:
                return pd.read_csv(file, sep="\t", header=None, dtype=str, na_filter=False)
    raise DnmError(f"There is no {prefix}{names[0]}.tsv or .tsv.gz beside it.")
