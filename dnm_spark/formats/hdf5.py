"""HDF5 catalogues: an array per column in a group, or one array of records."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats import tenx
from dnm_spark.formats.cells import as_column
from dnm_spark.formats.request import Request
from dnm_spark.paths import is_remote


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
        table = request.part(_tables(file))
        if isinstance(table, h5py.Dataset):
            for rows in request.slices(len(table), table.dtype.itemsize):
                records = table[rows]
                yield _table({name: records[name] for name in table.dtype.names}, request)
            return
        read = {name: table[name] for name in request.wanted(table)}
        n_rows = len(next(iter(table.values())))
        for rows in request.slices(n_rows, sum(x.nbytes for x in read.values()) / max(n_rows, 1)):
            yield _table({name: array[rows] for name, array in read.items()}, request)


def _tables(file: h5py.File) -> dict[str, Any]:
    found: dict[str, Any] = {}
    groups = [file]
    file.visititems(lambda _, item: groups.append(item) if isinstance(item, h5py.Group) else None)
    for group in groups:
        if "pandas_type" in group.attrs:
            raise DnmError("It is a pandas store, which holds pickles; save the frame as Parquet.")
        arrays = {
            name: item
            for name, item in group.items()
            if isinstance(item, h5py.Dataset) and item.ndim and "__table_column_meta__" not in name
        }
        found |= {item.name.strip("/"): item for item in arrays.values() if item.dtype.names}
        columns = {name: item for name, item in arrays.items() if not item.dtype.names}
        # An array of another length, such as the wavelengths of spectra, is no column.
        lengths = Counter(map(len, columns.values()))
        n_rows = max(lengths, key=lambda n: (lengths[n], n), default=0)
        if columns:
            found[group.name.strip("/") or "/"] = {
                name: item for name, item in columns.items() if len(item) == n_rows
            }
    return found


def _table(columns: dict[str, Any], request: Request) -> pa.Table:
    """Astropy saves a masked column's mask beside it."""
    names = [name for name in columns if name.removesuffix(".mask") not in columns.keys() - {name}]
    return pa.table(
        {n: as_column(columns[n], columns.get(f"{n}.mask")) for n in request.wanted(names)}
    )
