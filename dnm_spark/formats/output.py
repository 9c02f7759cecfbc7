"""Writing a table as one Parquet, CSV or FITS file."""

from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from dnm_spark.errors import DnmError
from dnm_spark.formats.matrix import unique
from dnm_spark.formats.parts import portable
from dnm_spark.tables.arrays import (
    as_matrix,
    field_of,
    fields_of,
    is_list,
    is_plain,
    is_vector,
    lengths,
)
from dnm_spark.tables.layout import MATRIX, Layout

_MAX_FITS_COLUMNS = 999
_MAX_FITS_NAME = 68
_MAX_PADDING = 1 << 28  # nulls added to one column's shorter arrays

_FORMULA = r"^[\t\r\n]|^ *[=+\-@]"
_DIGITS = r"\d+(\.\d*)?"
_NUMBER = rf"[+-](({_DIGITS}|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))"
_SEXAGESIMAL = rf"""[+-]{_DIGITS}([:dh° ] *{_DIGITS}([:m'\x{{2032}} ] *{_DIGITS})?)?"""
_UNIT = r"""([dhms°'"\x{2032}\x{2033}]|'')?(\.\d+)?"""
_STRANDS = r"[+-][-+/.,; ]*"
_HARMLESS = rf"^ *({_NUMBER}|{_SEXAGESIMAL}{_UNIT}|{_STRANDS}) *$"


def write_csv(table: pa.Table, file: IO[bytes]) -> None:
    """Write a table as CSV.

    An array becomes a column per element. Text that looks like a formula gets a leading '.
    """
    names, columns, elements = [], [], list(Layout(table.schema).elements)
    for name, column in _without_structs(table):
        if is_plain(column.type):
            names.append(name)
            columns.append(_inert(name, column))
            continue
        values, width = _padded(name, column)
        if pa.types.is_floating(values.type):
            values = pc.if_else(pc.is_nan(values), None, values)
        values, starts = _inert(name, values), np.arange(len(table)) * width
        names += elements if name == MATRIX and elements else [f"{name}[{i}]" for i in range(width)]
        columns += [values.take(starts + i) for i in range(width)]
    csv.write_csv(pa.table(columns, unique(_inert("", pa.array(names)).to_pylist())), file)


def write_fits(table: pa.Table, file: IO[bytes]) -> None:
    """Write a table as a FITS binary table.

    Missing reals are NaN, missing integers TNULL, and missing text is empty.
    """
    from astropy.io import fits
    from astropy.table import Table

    flat = list(_without_structs(table))
    if len(flat) > _MAX_FITS_COLUMNS:
        raise DnmError(f"FITS takes {_MAX_FITS_COLUMNS} columns, not {len(flat):,}.")
    columns = {}
    for name, (_, column) in zip(unique(name for name, _ in flat), flat, strict=True):
        if not (name.isascii() and name.isprintable() and len(name) <= _MAX_FITS_NAME):
            raise DnmError(
                f"FITS takes only ASCII in a column's name, up to {_MAX_FITS_NAME} characters, "
                f"and '{name}' has more."
            )
        if is_plain(column.type):
            columns[name] = _for_fits(name, column)
        else:
            values, width = _padded(name, column)
            columns[name] = _for_fits(name, values).reshape(len(table), width)
    fits.HDUList([fits.PrimaryHDU(), fits.table_to_hdu(Table(columns), True)]).writeto(file)


WRITERS: dict[str, Callable[[pa.Table, IO[bytes]], None]] = {
    "parquet": pq.write_table,
    "csv": write_csv,
    "fits": write_fits,
}


def _without_structs(table: pa.Table) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """The columns, with each field of a struct as one of its own, such as `lc.flux`."""
    for name, column in zip(table.column_names, portable(table).columns, strict=True):
        if fields := fields_of(column.type):
            parts = {
                f"{name}.{field}": pa.chunked_array(
                    [field_of(x, field) for x in column.chunks], kind
                )
                for field, kind in fields.items()
            }
            yield from _without_structs(pa.table(parts))
        else:
            yield name, column


def _padded(name: str, column: pa.ChunkedArray) -> tuple[pa.Array, int]:
    """Pad a column's arrays with nulls to one length; return their flat values and that length."""
    kind, arrays = column.type, column.combine_chunks()
    if not (is_vector(kind) or (is_list(kind) and is_plain(kind.value_type))):
        raise DnmError(f"Only Parquet can hold column '{name}', which is a {kind}.")
    width = int(lengths(arrays).max(initial=1))
    if is_vector(kind):
        return pa.array(as_matrix(arrays, name, width).ravel()), width
    values = portable(pa.table({name: arrays.flatten()}))[0].combine_chunks()
    if len(arrays) * width - len(values) > _MAX_PADDING:
        raise DnmError(f"Only Parquet can hold column '{name}', whose arrays differ so in length.")
    if len(values) < len(arrays) * width:
        filled = np.arange(width) < pc.list_value_length(arrays).fill_null(0).to_numpy()[:, None]
        values = values.take(pa.array(filled.cumsum() - 1, mask=~filled.ravel()))
    return values, width


def _text(name: str, column: Any) -> Any:
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        raise DnmError(f"Only Parquet can hold column '{name}', which is not text.") from None


def _inert(name: str, column: Any) -> Any:
    """Put a ' before text that a spreadsheet would run; coordinates and strands need none."""
    kind = column.type
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return column
    text = _text(name, column)
    risky = pc.and_not(*(pc.match_substring_regex(text, x) for x in (_FORMULA, _HARMLESS)))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def _for_fits(name: str, column: Any) -> np.ndarray:
    from astropy.table import MaskedColumn

    kind = column.type
    if pa.types.is_decimal(kind) and kind.scale > 0 and kind.precision <= 15:
        column, kind = _text(name, column).cast(pa.float64()), pa.float64()  # every digit survives
    is_whole = pa.types.is_integer(kind) or kind == pa.bool_()
    # FITS has no signed byte, and only TNULL can stand for a missing whole number.
    if pa.types.is_floating(kind) or (is_whole and kind != pa.int8() and not column.null_count):
        return column.to_numpy(zero_copy_only=False)
    if is_whole or (pa.types.is_decimal(kind) and kind.scale == 0):
        low, high = (int(x or 0) for x in pc.min_max(column).as_py().values())
        # Astropy writes no TNULL that suits an unsigned type.
        own = [kind] if pa.types.is_signed_integer(kind) and kind != pa.int8() else []
        for signed in [*own, pa.int64()]:
            null = -(1 << signed.bit_width - 1)
            if null < low and high < -null:
                values = column.cast(signed).fill_null(null).to_numpy()
                missing = values == null
                return (
                    MaskedColumn(values, mask=missing, fill_value=null) if missing.any() else values
                )
    return np.array(_text(name, column).fill_null("").cast(pa.binary()).to_pylist(), "S")
