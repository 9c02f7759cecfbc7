"""Converting text cells to numbers, booleans or arrays, where pyarrow's parser could not."""

import re
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.errors import DnmError
from dnm_spark.formats.cell_types import (
    GROUPED_BY_POINT,
    LONG_WHOLE,
    MISSING,
    POINTED,
    CellType,
    kind_of,
)
from dnm_spark.tables.arrays import trimmed
from dnm_spark.tables.layout import notes_of

_MISSING = pa.array(sorted(MISSING))
_ADVICE = "correct it, --exclude the column from a map, or convert it with --text."


def typed(cells: pa.ChunkedArray, name: str, kind: CellType, marks: str) -> pa.ChunkedArray:
    """Convert text cells to their column's type, or leave them as text if that would lose detail.

    `marks` are the decimal marks that they may have.
    """
    if cells.type != pa.string():
        return cells
    cells = trimmed(cells)
    if kind in (CellType.TEXT, CellType.PADDED):
        return cells
    if kind is CellType.WHOLE and (whole := exact(cells)).type != pa.string():
        return whole
    values = _present(cells)
    if kind is CellType.REAL:
        return _reals(values, name, marks)
    if kind is CellType.EMPTY:  # the file's first lines did not tell
        if values.null_count == len(values):
            return pa.chunked_array([pa.nulls(len(values))])
        found = kind_of(values.drop_null()[:100].to_pylist())
        kind = found if found in (CellType.BOOLEAN, CellType.ARRAY) else kind
    if kind is CellType.ARRAY:
        return _arrays(values, name)
    if kind is CellType.BOOLEAN:
        words = pc.utf8_lower(values)
        return pc.equal(words, "true") if _all_match(words, "true|false") else cells
    if has_padding(values):
        return cells
    if kind is not CellType.ROUND and _all_match(values, r"-?\d+(\.0*)?"):
        for whole in pa.int64(), pa.decimal128(38):
            with suppress(pa.ArrowInvalid):
                return pc.replace_substring_regex(values, r"\.0*$", "").cast(whole)
        return cells
    if kind is not CellType.ROUND and len(_matching(values, LONG_WHOLE)):
        return cells
    try:
        return _reals(values, name, marks)
    except DnmError:
        if kind is CellType.EMPTY:
            return cells
        raise


def numbers(cells: pa.ChunkedArray, name: str, kind: CellType, marks: str) -> pa.ChunkedArray:
    """Like `typed`, for a column that must hold reals or arrays of them. True is 1."""
    if kind in (CellType.BOOLEAN, CellType.ARRAY, CellType.EMPTY):
        cells = typed(cells, name, kind, marks)
    cells = typed(cells, name, CellType.REAL, marks)
    return cells if pa.types.is_list(cells.type) else cells.cast(pa.float64(), safe=False)


def exact(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert text to 64-bit integers if each would print the same again; 007 would not."""
    if cells.type == pa.string():
        with suppress(pa.ArrowInvalid):
            cells[:10].cast(pa.int64())  # a cast of words is slow to fail
            if (whole := cells.cast(pa.int64())).cast(pa.string()).equals(cells):
                return whole
    return cells


def has_padding(cells: pa.ChunkedArray) -> bool:
    """Whether some cell is a whole number with leading zeros."""
    return len(_matching(cells, r"0\d+")) > 0


def partly_text(schemas: Sequence[pa.Schema]) -> tuple[str, ...]:
    """The columns that some blocks of a table kept as text, and other blocks did not.

    A late `00007` makes its column text, but other blocks have by then made 1 of `1.0` and null of
    `NA`. Reading the table again with these as `Request.verbatim` gives every cell as written.
    """
    padded = {name for schema in schemas for name in notes_of(schema).get("padded", ())}
    fields = dict.fromkeys(
        field for schema in schemas for field in zip(schema.names, schema.types, strict=True)
    )
    changed = (
        n for n, kind in fields if kind == pa.bool_() or (n in padded and kind != pa.string())
    )
    return tuple(dict.fromkeys(name for name in changed if (name, pa.string()) in fields))


def _reals(values: pa.ChunkedArray, name: str, marks: str) -> pa.ChunkedArray:
    if "," in marks:
        if len(found := _matching(values, GROUPED_BY_POINT)):
            raise DnmError(
                f"'{found[0]}' in column '{name}' could have a decimal point or a "
                "thousands separator; save the file with plain numbers."
            )
        if "." not in marks and len(found := _matching(values, POINTED)):
            raise DnmError(
                f"Column '{name}' holds '{found[0]}', but the first lines have decimal commas; "
                "if those are lists, convert their columns with --text."
            )
        values = pc.replace_substring(values, ",", ".")
    with suppress(pa.ArrowInvalid):
        return values.cast(pa.float64())
    values = pc.replace_substring(values, "\u2212", "-")
    values = pc.replace_substring_regex(values, r"([\d.])[dD]([+-]?\d+)$", r"\1e\2")  # Fortran's
    try:
        return values.cast(pa.float64())
    except pa.ArrowInvalid as error:
        value = re.search("'(.*)'", str(error), re.DOTALL)
        raise DnmError(
            f"Column '{name}' holds '{value and value[1][:80]}', which is not a plain number; "
            + _ADVICE
        ) from None


def _arrays(values: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Parse cells such as `(1.5, 2)`, `[1.5 2]` or `{1.5,2}` as arrays."""
    is_array = pc.match_substring_regex(values, r"(?s)^(\[.*\]|\(.*\)|\{.*\})$")
    if len(other := values.filter(pc.invert(is_array))):
        raise DnmError(
            f"Column '{name}' holds '{str(other[0])[:80]}', which is no array; {_ADVICE}"
        )
    inside = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(values.combine_chunks(), 1, -1))
    has_commas = pc.match_substring(inside, ",")
    if has_commas.false_count:
        inside = pc.if_else(has_commas, inside, pc.replace_substring_regex(inside, r"\s+", ","))
    empty = pa.scalar([], pa.list_(pa.string()))
    lists = pc.if_else(pc.equal(inside, ""), empty, pc.split_pattern(inside, ","))
    elements = _reals(_present(trimmed(lists.values)), name, marks=".")
    return pa.chunked_array(
        [pa.ListArray.from_arrays(lists.offsets, elements, mask=lists.is_null())]
    )


def _present(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), _MISSING), None, cells)


def _matching(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return cells.filter(pc.match_substring_regex(cells, f"^({pattern})$"))


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(cells, f"^({pattern})$"), min_count=0).as_py()
