"""Loom files: an HDF5 matrix of genes by cells, read with a row per cell."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
from scipy import sparse

from dnm_spark.errors import DnmError
from dnm_spark.formats.hdf5 import opened
from dnm_spark.formats.matrix import MatrixTables, described, other_names
from dnm_spark.formats.numpy_columns import as_column
from dnm_spark.formats.request import Request

_NAMES = "Gene", "var_names", "gene_symbols", "gene_name", "Accession"


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with opened(path) as file:
        if not {"matrix", "row_attrs", "col_attrs"} <= file.keys():
            raise DnmError("It lacks one of matrix, row_attrs and col_attrs.")
        parts = {"matrix": file["matrix"]}
        parts |= {f"layers/{name}": layer for name, layer in file.get("layers", {}).items()}
        matrix = request.part(parts) if request.settings.part else file["matrix"]
        (n_genes, n_cells), genes = matrix.shape, _attributes(file["row_attrs"])
        given = next((genes[name].to_pylist() for name in _NAMES if name in genes), None)
        names = given or [f"gene{i}" for i in range(n_genes)]
        cells = described(n_cells, _attributes(file["col_attrs"]))
        aliases = other_names(names, {name: x.to_pylist() for name, x in genes.items()})
        tables = MatrixTables(names, cells, aliases=aliases)
        for rows in request.slices(n_cells, n_genes):
            yield tables(rows, sparse.csr_array(matrix[:, rows].T.astype(np.float64)))


def _attributes(group: h5py.Group) -> dict[str, pa.Array]:
    return {name: as_column(values[:], None) for name, values in group.items()}
