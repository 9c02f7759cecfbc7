"""AnnData: a row per cell, with `obs` beside the matrix."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
from dnm_spark.formats.matrix import MatrixTables
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import on_disk

NAMES = "obs_names"


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with opened(path) as file:
        if not {"obs", "var"} <= file.keys():
            raise DnmError("It has no obs and var.")
        with warnings.catch_warnings(action="ignore"):
            content = file if "encoding-type" in file.attrs else _content_of_old(path)
            parts = _parts(content)
            default = request.settings.part is None and "X" in parts
            matrix, var = parts["X"] if default else request.part(parts)
            obs, var = _loaded(content["obs"]), _loaded(var)
        if isinstance(matrix, h5py.Group):
            matrix = anndata.io.sparse_dataset(matrix)
        prefix = (request.settings.part or "").rpartition("/")[2]
        names = [f"{prefix}{i}" for i in range(matrix.shape[1])] if var is None else var.index
        tables = MatrixTables(names, _about(obs))
        first, past = request.share(len(obs))
        by_columns = getattr(matrix, "format", "") == "csc"
        own = _rows_of_columns(matrix, first, past) if by_columns else None
        for rows in request.slices(len(obs), _row_bytes(matrix)):
            values = matrix[rows] if own is None else own[rows.start - first : rows.stop - first]
            yield tables(rows, values)


def _parts(content: Any) -> dict[str, tuple[Any, Any]]:
    """Each matrix, with the table that names its columns."""
    var, raw = content["var"], content.get("raw")
    parts = {"X": (content.get("X"), var)}
    parts |= {"raw": (raw["X"], raw["var"])} if isinstance(raw, Mapping) else {}
    parts |= {f"layers/{name}": (x, var) for name, x in content.get("layers", {}).items()}
    parts |= {f"obsm/{name}": (x, None) for name, x in content.get("obsm", {}).items()}
    return {name: part for name, part in parts.items() if part[0] is not None}


def _content_of_old(path: Path) -> dict[str, Any]:
    """Files from before AnnData 0.8 can only be read whole."""
    with on_disk(path) as name:
        data = anndata.read_h5ad(name)
    content = {name: getattr(data, name) for name in ("X", "obs", "var", "layers", "obsm")}
    return content | {"raw": data.raw and {"X": data.raw.X, "var": data.raw.var}}


def _loaded(table: Any) -> Any:
    return anndata.io.read_elem(table) if isinstance(table, h5py.Group) else table


def _about(obs: pd.DataFrame) -> pa.Table:
    table = pa.Table.from_pandas(obs, preserve_index=False).replace_schema_metadata()
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table({NAMES: pa.array(obs.index.astype(str), pa.string())} | columns)


def _row_bytes(matrix: Any) -> float:
    if hasattr(matrix, "group"):
        return 12 * len(matrix.group["data"]) / max(matrix.shape[0], 1)
    return (
        12 * matrix.size / max(matrix.shape[0], 1)
        if sparse.issparse(matrix)
        else 4 * matrix.shape[1]
    )


def _rows_of_columns(matrix: Any, first: int, past: int) -> sparse.csr_array:
    """Taking rows straight from a matrix stored by columns would load all of it."""
    step = max(int(matrix.shape[1] * 2**27 / (_row_bytes(matrix) * matrix.shape[0] + 1)), 1)
    blocks = [matrix[:, at : at + step][first:past] for at in range(0, matrix.shape[1], step)]
    return sparse.hstack(blocks, "csr")


@contextmanager
def annotating(path: Path) -> Iterator[tuple[pa.Table, pd.DataFrame, dict[str, np.ndarray]]]:
    """`obs` as `read` gives it and as a frame, and new entries of `obsm`; changes are saved."""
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
