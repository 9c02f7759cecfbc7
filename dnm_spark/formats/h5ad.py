"""AnnData, as an .h5ad file or a Zarr store: a row per cell, with `obs` beside the matrix.

A MuData file holds an AnnData for each modality.
"""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from dnm_spark.errors import DnmError
from dnm_spark.formats.hdf5 import opened
from dnm_spark.formats.matrix import MatrixTables, other_names, unique
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import on_disk
from dnm_spark.tables.arrays import as_sparse
from dnm_spark.tables.layout import EMBEDDING, MATRIX, Layout

NAMES = "obs_names"


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with ExitStack() as stack:
        with warnings.catch_warnings(action="ignore"):
            content = _content(path, stack)
            name, (matrix, var, obs) = _chosen(content, request)
            about, aliases = _about(_obs(obs, content["obs"])), list[str]()
            if _encoding(matrix) == "dataframe" or isinstance(matrix, pd.DataFrame):
                matrix, names, about = _of_frame(_loaded(matrix), about)
            else:
                matrix = anndata.io.sparse_dataset(matrix) if _is_group(matrix) else matrix
                prefix = (request.settings.part or "").rpartition("/")[2]
                numbered = (f"{prefix}{i}" for i in range(matrix.shape[1]))
                names = numbered if var is None else (var := _loaded(var)).index
                aliases = [] if var is None else other_names(names, dict(var.items()))
        tables = MatrixTables(names, about, aliases=aliases, kind=EMBEDDING * ("obsm/" in name))
        first, past = request.share(len(about))
        by_columns = getattr(matrix, "format", "") == "csc"
        own = _rows_of_columns(matrix, first, past) if by_columns else None
        for rows in request.slices(len(about), _row_bytes(matrix)):
            values = matrix[rows] if own is None else own[rows.start - first : rows.stop - first]
            yield tables(rows, values)


def _content(path: Path, stack: ExitStack) -> Any:
    """Open the AnnData's elements, by name. A file from before AnnData 0.8 is read whole."""
    is_store = path.is_dir()
    if is_store:
        import zarr

        file = zarr.open_group(str(path), mode="r")
    else:
        file = stack.enter_context(opened(path))
    if "obs" not in file or "var" not in file:
        raise DnmError("It has no obs and var.")
    if _encoding(file):
        return file
    stack.close()  # HDF5 cannot have one file open both with locks and without
    if is_store:
        data = anndata.read_zarr(str(path))
    else:
        with on_disk(path) as name:
            data = anndata.read_h5ad(name)
    content = {name: getattr(data, name) for name in ("X", "obs", "var", "layers", "obsm")}
    return content | {"raw": data.raw and {"X": data.raw.X, "var": data.raw.var}}


def _chosen(content: Any, request: Request) -> tuple[str, tuple[Any, Any, Any]]:
    """The matrix that `--part` names, or else the cells' main one."""
    parts = _parts(content)
    for modality, own in content.get("mod", {}).items():
        parts |= {f"{modality}/{n}".removesuffix("/X"): x for n, x in _parts(own).items()}
    usual = [n for n in parts if n == "X" or n.casefold() == "rna"]
    usual = usual or list(parts.keys() & content.get("mod", {}).keys())
    if request.settings.part is None and len(usual) == 1:
        return usual[0], parts[usual[0]]
    return request.part({name: (name, part) for name, part in parts.items()})


def _parts(content: Any) -> dict[str, tuple[Any, Any, Any]]:
    """Each matrix, with the tables that describe its columns and its rows."""
    var, raw = content["var"], content.get("raw")
    parts = {"X": (content.get("X"), var)}
    parts |= {"raw": (raw["X"], raw["var"])} if hasattr(raw, "keys") else {}
    for group, names in ("layers", var), ("obsm", None):
        parts |= {f"{group}/{n}": (content[group][n], names) for n in content.get(group, ())}
    real = (n for n, x in parts.items() if x[0] is not None and _encoding(x[0]) != "null")
    return {name: (*parts[name], content["obs"]) for name in real}


def _obs(own: Any, shared: Any) -> pd.DataFrame:
    """A modality's `obs`, with the further columns that the whole file has for its cells."""
    obs = _loaded(own)
    if own is shared or own == shared or not (more := _loaded(shared)).index.is_unique:
        return obs
    return obs.join(more[more.columns.difference(obs.columns, sort=False)])


def _encoding(element: Any) -> str | None:
    return getattr(element, "attrs", {}).get("encoding-type")


def _is_group(element: Any) -> bool:
    """Whether an element is a group of HDF5 or Zarr, rather than an array or a loaded value."""
    return hasattr(element, "create_group")


def _loaded(table: Any) -> Any:
    return anndata.io.read_elem(table) if _is_group(table) else table


def _of_frame(frame: pd.DataFrame, about: pa.Table) -> tuple[np.ndarray, Any, pa.Table]:
    """A data frame's numbers and their names. Its other columns join those of `obs`."""
    numbers = frame.select_dtypes(["number", "bool"])
    rest = _about(frame.drop(columns=numbers.columns)).drop_columns(NAMES)
    names = unique(about.column_names + rest.column_names)
    values = numbers.to_numpy(np.float64, na_value=np.nan)
    return values, numbers.columns, pa.table(about.columns + rest.columns, names)


def _about(obs: pd.DataFrame) -> pa.Table:
    table = pa.Table.from_pandas(obs, preserve_index=False).replace_schema_metadata()
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table({NAMES: pa.array(obs.index.astype(str), pa.string())} | columns)


def _row_bytes(matrix: Any) -> float:
    if hasattr(matrix, "group"):
        return 12 * matrix.group["data"].shape[0] / max(matrix.shape[0], 1)
    return (
        12 * matrix.size / max(matrix.shape[0], 1)
        if sparse.issparse(matrix)
        else 4 * matrix.shape[1]
    )


def _rows_of_columns(matrix: Any, first: int, past: int) -> sparse.csr_array:
    """Read some rows of a CSC matrix in blocks of columns, since slicing would load all of it."""
    step = max(int(matrix.shape[1] * 2**27 / (_row_bytes(matrix) * matrix.shape[0] + 1)), 1)
    blocks = [matrix[:, at : at + step][first:past] for at in range(0, matrix.shape[1], step)]
    return sparse.hstack(blocks, "csr")


def write(table: pa.Table, path: Path) -> None:
    """Write a table of cells as AnnData, with its annotations as `obs`."""
    layout = Layout(table.schema)
    genes = list(layout.elements) or [n for n in layout.numeric if n not in layout.annotations]
    if layout.elements:
        parts = [as_sparse(x, MATRIX, len(genes)) for x in table[MATRIX].chunks if len(x)]
        matrix = sparse.vstack(list(map(sparse.csr_matrix, parts)), "csr", np.float32)
    else:
        matrix = table.select(genes).to_pandas().to_numpy(np.float32)
    obs = table.drop_columns([MATRIX] if layout.elements else genes).to_pandas()
    names = next((obs[n] for n in (NAMES, "barcode", "CellID") if n in obs), range(len(table)))
    obs = obs.drop(columns=NAMES, errors="ignore").set_axis(pd.Index(unique(names), object))
    var = pd.DataFrame(index=pd.Index(genes, object))
    if layout.aliases:
        var["gene_ids"] = np.array([layout.aliases.get(name, name) for name in genes], object)
    with anndata.settings.override(allow_write_nullable_strings=True):
        anndata.AnnData(matrix, obs, var).write_h5ad(path)


@contextmanager
def annotating(path: Path) -> Iterator[tuple[pa.Table, pd.DataFrame, dict[str, np.ndarray]]]:
    """Open an .h5ad file to add results to it, and save them on leaving the block.

    Yields `obs` as an Arrow table, `obs` as a frame to change, and a dictionary for new entries of
    `obsm`.
    """
    obsm: dict[str, np.ndarray] = {}
    with h5py.File(path) as file:
        is_old = "encoding-type" not in file.attrs
    with warnings.catch_warnings(action="ignore"):
        if is_old:
            anndata.read_h5ad(path).write_h5ad(path)
        with h5py.File(path, "r+") as file:
            obs = anndata.io.read_elem(file["obs"])
            yield _about(obs), obs, obsm
            with anndata.settings.override(allow_write_nullable_strings=True):
                anndata.io.write_elem(file, "obs", obs)
            if "obsm" not in file:
                anndata.io.write_elem(file, "obsm", {})
            for name, values in obsm.items():
                anndata.io.write_elem(file["obsm"], name, values)
