"""One table as one Parquet, CSV or FITS file."""

from collections.abc import Callable
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from dnm_spark.errors import DnmError
from dnm_spark.tables.arrays import as_matrix, holds_numbers, is_plain, width_of
from dnm_spark.tables.layout import MATRIX, Layout

_MAX_FITS_COLUMNS = 999
_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def write_csv(table: pa.Table, file: IO[bytes]) -> None:
    """An array becomes a column per element. Text that looks like a formula gets a leading '."""
    columns, elements = {}, list(Layout(table.schema).elements)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if is_plain(column.type):
            columns[name] = _inert(column) if column.type == pa.string() else column
        else:
            matrix = _matrix(name, column)
            own = [f"{name}[{i}]" for i in range(matrix.shape[1])]
            arrays = (pa.array(values, from_pandas=True) for values in matrix.T)
            columns |= dict(
                zip(elements if name == MATRIX and elements else own, arrays, strict=True)
            )
    names = _inert(pa.array(list(columns))).to_pylist()
    csv.write_csv(pa.table(list(columns.values()), names), file)


def write_fits(table: pa.Table, file: IO[bytes]) -> None:
    """Missing reals are NaN, missing integers TNULL, and missing text is empty."""
    from astropy.io import fits
    from astropy.table import Table

    if table.num_columns > _MAX_FITS_COLUMNS:
        raise DnmError(f"FITS takes {_MAX_FITS_COLUMNS} columns, not {table.num_columns:,}.")
    if odd := [name for name in table.column_names if not name.isascii()]:
        raise DnmError(f"FITS takes only ASCII in a column's name, and '{odd[0]}' has more.")
    columns = {n: _for_fits(n, x) for n, x in zip(table.column_names, table.columns, strict=True)}
    fits.HDUList([fits.PrimaryHDU(), fits.table_to_hdu(Table(columns), True)]).writeto(file)


WRITERS: dict[str, Callable[[pa.Table, IO[bytes]], None]] = {
    "parquet": pq.write_table,
    "csv": write_csv,
    "fits": write_fits,
}


def _inert(text: Any) -> Any:
    risky = pc.and_not(*(pc.match_substring_regex(text, x) for x in (_FORMULA, _NUMBER)))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def _matrix(name: str, column: pa.ChunkedArray) -> np.ndarray:
    if not holds_numbers(column.type):
        raise DnmError(f"Only Parquet can hold column '{name}', which is a {column.type}.")
    return as_matrix(column.combine_chunks(), name, width_of(name, column.chunks) or 1)


def _for_fits(name: str, column: pa.ChunkedArray) -> Any:
    from astropy.table import MaskedColumn

    kind = column.type
    if not is_plain(kind):
        matrix = _matrix(name, column)
        whole = pa.types.is_list(kind) and pa.types.is_integer(kind.value_type)
        if whole and not np.isnan(matrix).any():
            return column.combine_chunks().flatten().to_numpy().reshape(matrix.shape)
        return matrix
    if pa.types.is_floating(kind) or (kind == pa.bool_() and not column.null_count):
        return column.to_numpy()
    if pa.types.is_integer(kind) or kind == pa.bool_():
        # FITS has no signed byte, and astropy writes no TNULL that suits an unsigned type.
        widens = kind.bit_width < 16 or (column.null_count and pa.types.is_unsigned_integer(kind))
        if not widens or kind != pa.uint64():
            values = (column.cast(pa.int64()) if widens else column).fill_null(0).to_numpy()
            if not column.null_count:
                return values
            null = np.iinfo(values.dtype).min
            return MaskedColumn(values, mask=np.array(column.is_null()), fill_value=null)
    return np.array(column.cast(pa.string()).fill_null("").cast(pa.binary()).to_pylist(), "S")
