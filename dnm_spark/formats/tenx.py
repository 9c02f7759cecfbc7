"""Counts of genes by cells, as Matrix Market with its lists of names, or as 10x's HDF5."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import io, sparse

from dnm_spark.errors import DnmError
from dnm_spark.formats.matrix import MatrixTables, other_names
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import opened

_GENE = "Gene Expression"
#: Cells of a header line. R calls unnamed columns x or V1, and pandas numbers them.
_HEADER = re.compile(
    r"(?i)|x|V?\d|index|bc_wells|(gene|feature|cell|barcode|ensembl|symbol|name|id)\D*"
)
_SYMBOL = re.compile(r"(?i)((gene|feature)[ _.]?)?(short_)?(name|symbol)s?")


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    prefix = re.sub(r"(matrix)?\.mtx.*", "", path.name)  # GEO puts a sample's name before each file
    gene_files = [f"{prefix}features", f"{prefix}genes", "all_genes", "features", "genes"]
    cell_files = [f"{prefix}barcodes", f"{prefix}cell_metadata", "cell_metadata"]
    gene_lines, (cell_lines, cell_file) = _beside(path, gene_files)[0], _beside(path, cell_files)
    with opened(path) as file:
        counts = sparse.coo_array(io.mmread(file, spmatrix=False))
    if counts.data.dtype.kind == "i" and counts.data.max(initial=0) < 2**31:
        counts.data = counts.data.astype(np.int32)
    # 10x has a row per gene; split-pipe and others write a row per cell.
    for turned in (counts, counts.T) if "cell_metadata" in cell_file else (counts.T, counts):
        cells, genes = map(_frame, (cell_lines, gene_lines), turned.shape)
        if cells is not None and genes is not None:
            break
    else:
        raise DnmError(
            f"It does not fit {len(gene_lines):,} genes and {len(cell_lines):,} barcodes."
        )
    names, kinds = _names_and_kinds(genes)
    aliases = other_names(names, dict(genes.items()) | {"id": genes.iloc[:, 0]})
    counts, tables = turned.tocsr(), _tables(names, kinds, _about(cells), aliases)
    for rows in request.slices(len(cells), 12 * counts.nnz / max(len(cells), 1)):
        yield tables(rows, counts[rows])


def matrices_in(file: Any) -> dict[str, Any]:
    """Find the groups of an HDF5 file that hold a 10x matrix."""
    parts = {"barcodes", "data", "indices", "indptr", "shape"}
    return {name: x for name, x in file.items() if hasattr(x, "keys") and parts <= x.keys()}


def read_hdf5(group: Any, request: Request) -> Iterator[pa.Table]:
    """Read one such group, with a row per barcode."""

    def texts(name: str) -> Sequence[str]:
        return group[name].asstr("utf-8")[:] if name in group else []

    genes = texts("features/name" if "features" in group else "gene_names")
    about = pa.table({"barcode": pa.array(texts("barcodes"), pa.string())})
    ids = texts("features/id" if "features" in group else "genes")
    tables = _tables(genes, texts("features/feature_type"), about, ids)
    starts = group["indptr"][:]
    for rows in request.slices(len(starts) - 1, 12 * starts[-1] / len(starts)):
        own = starts[rows.start : rows.stop + 1]
        parts = *(group[name][own[0] : own[-1]] for name in ("data", "indices")), own - own[0]
        yield tables(rows, sparse.csr_array(parts, (len(own) - 1, len(genes))))


def _tables(
    genes: Sequence[str], kinds: Sequence[str], about: pa.Table, aliases: Sequence[str]
) -> MatrixTables:
    """Make only the genes default features: antibodies and guides are counted on another scale."""
    is_gene = np.array(kinds, object) == _GENE
    others = np.flatnonzero(~is_gene).tolist() if is_gene.any() else []
    return MatrixTables(genes, about, others, aliases=aliases)


def _beside(path: Path, stems: Sequence[str]) -> tuple[list[list[str]], str]:
    """The cells of each line of the first of these files that exists, and that file's name."""
    for stem, ending, packed in product(stems, ("tsv", "csv", "txt"), (".gz", "", ".bz2", ".xz")):
        if (path.parent / (name := f"{stem}.{ending}{packed}")).exists():
            with opened(path.parent / name) as file:
                lines = file.read().decode("utf-8-sig").splitlines()
            return list(
                filter(None, csv.reader(lines, "excel" if ending == "csv" else "excel-tab"))
            ), name
    raise DnmError(f"There is no {stems[0]}.tsv or .tsv.gz beside it.")


def _frame(lines: list[list[str]], n_rows: int) -> pd.DataFrame | None:
    """The lines as `n_rows` rows, if they are that many, with or without a header."""
    if len(lines) == n_rows:
        return pd.DataFrame(lines)
    if len(lines) != n_rows + 1 or not any(map(_HEADER.fullmatch, lines[0][:2])):
        return None
    frame = pd.DataFrame(lines[1:])
    frame.columns = [""] * (frame.shape[1] - len(lines[0])) + lines[0]  # R's row names have none
    is_counter = frame.columns[0] == "" and frame.iloc[:, 0].str.isdigit().all()
    return frame.iloc[:, 1:] if is_counter and frame.shape[1] > 1 else frame


def _names_and_kinds(genes: pd.DataFrame) -> tuple[pd.Series, Sequence[str]]:
    """Find the genes' names and kinds, by the header or else in 10x's order: id, symbol, kind."""
    header, columns = list(map(str, genes.columns)), [column for _, column in genes.items()]
    is_positional = all(re.fullmatch(r"V?\d", name) for name in header)
    default = min(len(columns) - 1, 1) if is_positional else 0
    at = next((i for i, name in enumerate(header) if _SYMBOL.fullmatch(name)), default)
    kinds: Sequence[str] = next((column for column in columns if (column == _GENE).any()), [])
    return columns[at].where(columns[at].fillna("") != "", columns[0]), kinds


def _about(cells: pd.DataFrame) -> pa.Table:
    """The first column as `barcode`, then all that a header names."""
    columns = {"barcode": pa.array(cells.iloc[:, 0], pa.string())}
    for name, column in cells.items():
        if cells.shape[1] > 1 and isinstance(name, str) and name not in ("", "barcode"):
            columns[name] = _typed(column)
    return pa.table(columns)


def _typed(cells: pd.Series) -> pa.Array:
    text = pa.array(cells.to_numpy(object), pa.string(), mask=cells.isin(["", "NA"]).to_numpy())
    if not cells.str.fullmatch(r"0\d[\d_]*|\d{19,}").any():  # those are ids
        for kind in pa.int64(), pa.float64():
            with suppress(pa.ArrowInvalid):
                return text.cast(kind)
    return text
