"""HDF5 catalogues: an array per column in a group, one array of records, or a frame of pandas'."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from scipy import sparse

from dnm_spark.errors import DnmError
from dnm_spark.formats import pandas_store, tenx
from dnm_spark.formats.matrix import MOST_COLUMNS, MatrixTables, described
from dnm_spark.formats.numpy_columns import as_column, masks_of, unpacked
from dnm_spark.formats.request import Request
from dnm_spark.storage.paths import is_remote
from dnm_spark.tables.columns import some_of
from dnm_spark.tables.counts import looks_like_counts
from dnm_spark.tables.layout import with_notes

PartReader = Callable[[Request], Iterator[pa.Table]]


def opened(path: Path) -> h5py.File:
    if is_remote(path):
        return h5py.File(path.open("rb"))
    return h5py.File(path, locking=False)  # network file systems often refuse locks


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with opened(path) as file:
        if {"obs", "var"} <= file.keys():
            raise DnmError("It holds AnnData; give --format h5ad.")
        if matrices := tenx.matrices_in(file):
            yield from tenx.read_hdf5(request.part(matrices), request)
            return
        try:
            yield from request.part(_tables(file, path))(request)
        except OSError as error:
            if "plugin" not in str(error):
                raise
            raise DnmError(
                "h5py lacks its compression, such as Blosc; save it with gzip."
            ) from None


def _tables(file: h5py.File, path: Path) -> dict[str, PartReader]:
    found: dict[str, PartReader] = {}
    groups = [file]
    frames: list[str] = []
    file.visititems(lambda _, item: groups.append(item) if isinstance(item, h5py.Group) else None)
    for group in groups:
        title = group.name.strip("/") or "/"
        # What lies within a frame is part of it, and PyTables keeps its indexes under _i_.
        if group.name.startswith(tuple(frames)) or "/_i_" in group.name:
            continue
        if "pandas_type" in group.attrs:
            found[title] = partial(pandas_store.read, group)
            frames.append(f"{group.name}/")
            continue
        arrays = {name: item for name, item in group.items() if _holds_rows(name, item)}
        found |= {x.name.strip("/"): partial(_records, x) for x in arrays.values() if x.dtype.names}
        if columns := {name: item for name, item in arrays.items() if not item.dtype.names}:
            found[title] = partial(_columns, columns, path)
    return found


def _holds_rows(name: str, item: Any) -> bool:
    if not isinstance(item, h5py.Dataset) or not item.ndim or "__table_column_meta__" in name:
        return False
    # netCDF stores a bare dimension as an array of zeros.
    return "not a netCDF variable" not in str(item.attrs.get("NAME"))


def _records(array: h5py.Dataset, request: Request) -> Iterator[pa.Table]:
    masks, is_pytables = masks_of(array.dtype.names), "NROWS" in array.attrs
    names = request.wanted(list(masks))
    for rows in request.slices(len(array), array.dtype.itemsize):
        records = pandas_store.stored_rows(array, rows) if is_pytables else array[rows]
        missing = {name: records[mask] for name, mask in masks.items() if mask}
        yield pa.table({name: as_column(records[name], missing.get(name)) for name in names})


def _columns(arrays: dict[str, h5py.Dataset], path: Path, request: Request) -> Iterator[pa.Table]:
    lengths = Counter(map(len, arrays.values()))
    n_rows = max(lengths, key=lambda n: (lengths[n], n))
    masks = masks_of([name for name, array in arrays.items() if len(array) == n_rows])
    # An array of another length, such as the wavelengths of spectra, is no column.
    others = [name for name, array in arrays.items() if len(array) != n_rows]
    doubt = f"{path} has arrays that are not read, for want of {n_rows:,} rows: {some_of(others)}."
    if len(wide := [name for name in masks if _holds_counts(arrays[name])]) == 1:
        counts, whole = arrays[wide[0]], slice(None)
        about = {
            n: _column(arrays[n], arrays.get(m or ""), whole)
            for n, m in masks.items()
            if n != wide[0]
        }
        genes = [f"{wide[0]}[{i}]" for i in range(counts.shape[1])]
        cells = described(n_rows, about)
        tables = MatrixTables(genes, cells, warnings=[doubt] * bool(others))
        for rows in request.slices(n_rows, counts.nbytes / n_rows):
            yield tables(rows, sparse.csr_array(counts[rows]))
        return
    names = request.wanted(list(masks))
    for rows in request.slices(n_rows, sum(arrays[n].nbytes for n in names) / max(n_rows, 1)):
        table = pa.table({n: _column(arrays[n], arrays.get(masks[n] or ""), rows) for n in names})
        yield with_notes(table, warnings=[doubt]) if others else table


def _holds_counts(array: h5py.Dataset) -> bool:
    """Whether an array is a dense matrix of cells by genes."""
    is_wide = array.ndim == 2 and array.shape[1] > MOST_COLUMNS and array.dtype.kind in "iuf"
    return is_wide and looks_like_counts(head := array[:32]) and head.min() == 0


def _column(array: h5py.Dataset, mask: h5py.Dataset | None, rows: slice) -> pa.Array:
    """Apply the attributes by which netCDF marks missing values and packs reals."""
    values, missing = array[rows], None if mask is None else mask[rows].astype(bool)
    if values.dtype.kind not in "iuf":
        return as_column(values, missing)
    for key in "_FillValue", "missing_value":
        if key in array.attrs:
            codes = np.ravel(array.attrs[key])
            # A real code is often written with more digits than the values have.
            coded = np.isin(
                values, codes.astype(values.dtype) if values.dtype.kind == "f" else codes
            )
            missing = coded if missing is None else missing | coded
    scale, zero = (
        np.ravel(array.attrs.get(key, default))[0].item()
        for key, default in (("scale_factor", 1), ("add_offset", 0))
    )
    return as_column(unpacked(values, scale, zero), missing)
