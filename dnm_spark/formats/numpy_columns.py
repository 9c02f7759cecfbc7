"""NumPy columns, as astropy and h5py give them, in Arrow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def as_column(values: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    """Convert a NumPy column to Arrow. With further dimensions, each row becomes a list.

    `missing` has the shape of `values`.
    """
    if missing is None and np.ma.is_masked(values):
        missing = np.ma.getmaskarray(values)
    plain = np.asarray(np.ma.getdata(values))
    mask = None if missing is None or not missing.any() else missing.ravel()
    flat = _flat(plain.ravel(), mask)
    if plain.ndim == 1:
        return flat
    offsets = np.arange(len(plain) + 1, dtype=np.int32) * int(np.prod(plain.shape[1:]))
    return pa.ListArray.from_arrays(offsets, flat)


def unpacked(stored: np.ndarray, scale: Any, zero: Any) -> np.ndarray:
    """`stored * scale + zero`, as FITS and netCDF define it. Long whole numbers stay exact."""
    if scale == 1 and zero == 0:
        return stored
    if scale == 1 and stored.dtype.kind in "iu" and isinstance(zero, int):
        bits = 8 * stored.itemsize
        if stored.dtype.kind == "i" and zero == 1 << bits - 1:  # how FITS stores unsigned numbers
            unsigned = np.dtype(f"u{stored.itemsize}")
            return stored.astype(unsigned) ^ unsigned.type(zero)
        if bits == 64 and abs(zero) < 1 << 62:
            return stored.astype(np.int64) + zero
    return stored * np.float64(scale) + np.float64(zero)


def masks_of(names: Sequence[str]) -> dict[str, str | None]:
    """Map each column to the mask column that astropy saved beside it, or to None."""
    masks = {f"{name}.mask" for name in names} & set(names)
    return {n: f"{n}.mask" if f"{n}.mask" in masks else None for n in names if n not in masks}


def from_astropy(table: Any) -> pa.Table:
    """Convert an astropy table to Arrow. Sky coordinates become a column per component."""
    columns = {}
    for name, column in table.columns.items():
        if hasattr(column, "data") and hasattr(column, "dtype"):
            columns[name] = as_column(
                column if isinstance(column, np.ma.MaskedArray) else _bare(column)
            )
        elif hasattr(column, "to_table"):  # sky coordinates
            parts = column.to_table().columns
            columns |= {f"{name}.{part}": as_column(_bare(x)) for part, x in parts.items()}
        else:
            columns[name] = as_column(np.array(list(map(str, column))))
    return pa.table(columns)


def _bare(column: Any) -> np.ndarray:
    values = np.asarray(getattr(column, "unmasked", column))
    return np.ma.array(values, mask=getattr(column, "mask", False))


def _flat(values: np.ndarray, mask: np.ndarray | None) -> pa.Array:
    kind = values.dtype.kind
    if kind in "biuf":
        native = np.float64 if values.itemsize > 8 else values.dtype.newbyteorder("=")
        return pa.array(values.astype(native, copy=False), mask=mask)
    if values.dtype.names:
        fields = [as_column(values[name]) for name in values.dtype.names]
        return pa.StructArray.from_arrays(fields, values.dtype.names, mask=_nulls(mask))
    if kind == "O" and len(values):
        present = values if mask is None else values[~mask]
        if not len(present):
            return pa.nulls(len(values))
        if isinstance(present[0], np.ndarray):  # of differing lengths
            sizes = np.zeros(len(values) + 1, np.int32)
            sizes[1:][slice(None) if mask is None else ~mask] = [cell.size for cell in present]
            joined = as_column(np.ma.concatenate([cell.ravel() for cell in present]))
            return pa.ListArray.from_arrays(sizes.cumsum(dtype=np.int32), joined, mask=_nulls(mask))
    if kind in "SUO":
        text = pa.array(values, pa.binary() if kind == "S" else None, mask=mask)
        if not (pa.types.is_binary(text.type) or pa.types.is_string(text.type)):
            return text
        text = pc.utf8_rtrim(text.cast(pa.string()), " \0")
        return pc.if_else(pc.equal(text, ""), None, text)
    return pa.array(values.astype(str), mask=mask)


def _nulls(mask: np.ndarray | None) -> pa.Array | None:
    return None if mask is None else pa.array(mask)
