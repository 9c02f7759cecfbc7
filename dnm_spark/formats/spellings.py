"""A text file's cells as numbers, where pyarrow could not read them as they stand."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.errors import DnmError
from dnm_spark.formats.dialect import LONG_WHOLE, MISSING, Dialect, Kind
from dnm_spark.tables.arrays import trimmed


def typed(cells: pa.ChunkedArray, name: str, kind: Kind, dialect: Dialect) -> pa.ChunkedArray:
    if cells.type != pa.string():
        return cells
    cells = trimmed(cells)
    if kind in (Kind.TEXT, Kind.PADDED):
        return cells
    numbers = pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING)), None, cells)
    if kind is Kind.EMPTY and numbers.null_count == len(numbers):
        return pa.nulls(len(numbers))
    if (
        kind is not Kind.REAL
        and pc.all(pc.match_substring_regex(numbers, r"^-?\d+(\.0*)?$")).as_py()
    ):
        for whole in pa.int64(), pa.decimal128(38):
            with suppress(pa.ArrowInvalid):
                return pc.replace_substring_regex(numbers, r"\.0*$", "").cast(whole)
        return cells
    if kind is not Kind.REAL and pc.any(pc.match_substring_regex(cells, f"^{LONG_WHOLE}$")).as_py():
        return cells
    grouped = pc.match_substring_regex(numbers, r"^[+-]?[1-9]\d{0,2}\.\d{3}$")
    if dialect.decimal_comma and pc.any(grouped).as_py():
        raise DnmError(
            f"'{numbers.filter(grouped)[0]}' in column '{name}' could have a decimal point or a "
            "thousands separator; save the file with plain numbers."
        )
    numbers = pc.replace_substring(numbers, "\u2212", "-")
    numbers = pc.replace_substring_regex(numbers, r"([\d.])[dD]([+-]?\d+)$", r"\1e\2")  # Fortran's
    try:
        return (pc.replace_substring(numbers, ",", ".") if dialect.decimal_comma else numbers).cast(
            pa.float64()
        )
    except pa.ArrowInvalid as error:
        if kind is Kind.EMPTY:
            return cells
        value = re.search("'(.*)'", str(error), re.DOTALL)
        raise DnmError(
            f"Column '{name}' holds {value and value[0]}, which is not a plain number; correct "
            "it, --exclude the column from a map, or convert it with --text."
        ) from None


def exact(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text stays text unless every value is a 64-bit integer that prints the same: 007 does not."""
    if pc.all(pc.match_substring_regex(cells, r"^(0|-?[1-9]\d{0,18})$"), min_count=0).as_py():
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64())
    return cells
