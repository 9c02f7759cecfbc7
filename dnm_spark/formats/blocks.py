"""Parsing a block of a text file's lines into an Arrow table."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dnm_spark.errors import DnmError
from dnm_spark.formats.cell_types import CellType
from dnm_spark.formats.dialect import MISSING_SPELLINGS, NOT_UTF8, Dialect, comment_pattern
from dnm_spark.formats.request import Request
from dnm_spark.formats.spellings import exact, has_padding, numbers, typed
from dnm_spark.tables.arrays import trimmed
from dnm_spark.tables.columns import Finder
from dnm_spark.tables.layout import noted

_TYPES = {
    CellType.REAL: pa.float64(),
    CellType.ROUND: pa.float64(),
    CellType.WHOLE: pa.int64(),
    CellType.BOOLEAN: pa.bool_(),
}
_MAY_BE_PADDED = CellType.WHOLE, CellType.ROUND
_COMMENTED_ROWS = (
    "Some lines that start with # look like rows, and were skipped as comments; "
    "if they are data, put their first cell in quotes."
)


def parse(block: bytes, dialect: Dialect, request: Request) -> pa.Table:
    """Parse the requested columns of `block`, which is whole lines from below the header."""
    finder = Finder(dialect.kinds)
    kinds = {name: dialect.kinds[name] for name in request.wanted(dialect.kinds)}
    text = set(map(finder.find, [*request.text, *filter(finder.has, request.verbatim)]))
    numeric = set() if request.columns is None else kinds.keys() - text
    numeric -= set(map(finder.find, request.typed))
    kinds |= dict.fromkeys(text, CellType.TEXT)
    marks = dialect.commas.marks if set(dialect.commas.decimal) - text else "."
    block, warnings = _without_comments(block, dialect)

    if dialect.aligned:
        table = dialect.aligned.cells([line.decode() for line in block.splitlines()])
    else:
        table = _delimited(block, dialect, kinds, numeric, marks)
    cells = dict(zip(table.column_names, table.columns, strict=True))
    columns = {}
    for name, kind in kinds.items():
        column = cells[name]
        if column.type == pa.string() and dialect.null:
            column = pc.if_else(pc.equal(column, dialect.null), None, column)
        if column.type != pa.float64():
            column = (numbers if name in numeric else typed)(column, name, kind, marks)
        columns[name] = exact(column) if name in text else column
    last = next(reversed(columns))
    if last.startswith("Unnamed: ") and columns[last].type == pa.null():  # a separator ends lines
        del columns[last]
    unsure = (
        n for n in columns if kinds[n] is not CellType.TEXT and columns[n].type == pa.string()
    )
    padded = [name for name in unsure if has_padding(columns[name])]
    warnings += dialect.warnings
    notes = noted(dialect.annotations, warnings=warnings, padded=padded)
    return pa.table(columns, metadata=notes if dialect.annotations or warnings or padded else None)


def _without_comments(block: bytes, dialect: Dialect) -> tuple[bytes, list[str]]:
    """Drop the comment lines, with a warning if one may be a row with a name such as #1."""
    mark = dialect.comment[:1].encode()
    if mark not in block or not re.search(rf"\n *+{dialect.comment}".encode(), _fed(block)):
        return block, []
    comments = []

    def dropped(match: re.Match[bytes]) -> bytes:
        if match[1]:
            comments.append(match[1])
        return b"" if match[1] else match[0]

    block = re.sub(comment_pattern(dialect.comment, dialect.separator).encode(), dropped, block)
    separator = dialect.separator.strip(" ").encode() or None
    may_be_data = next(iter(dialect.kinds.values())) in (CellType.TEXT, CellType.EMPTY) and any(
        re.match(rb"#[^\s#]", line) and len(line.split(separator)) >= len(dialect.kinds)
        for line in comments
    )
    return block, [_COMMENTED_ROWS] * may_be_data


def _fed(block: bytes) -> bytes:
    """Put a line feed before every line, so that one pattern finds the start of any."""
    return b"\n" + block.replace(b"\r", b"\n")


def _delimited(
    block: bytes, dialect: Dialect, kinds: dict[str, CellType], numeric: Collection[str], marks: str
) -> pa.Table:
    """Split a block into cells: typed by pyarrow if all are spelled plainly, or else as text."""
    if dialect.separator == " ":
        block = b"\n".join(b" ".join(line.split()) for line in block.splitlines())
    has_quotes = b'"' in block
    if has_quotes and block.count(b'"') % 2:
        _check_quotes(block, dialect)
    types = {name: _TYPES.get(kind, pa.string()) for name, kind in kinds.items()}
    types |= {
        n: pa.float64() for n in numeric if kinds[n] not in (CellType.BOOLEAN, CellType.ARRAY)
    }
    whole = [name for name in kinds if kinds[name] in _MAY_BE_PADDED and name not in numeric]
    if whole and _has_leading_zeros(block, dialect.separator):  # pyarrow would drop them
        types |= dict.fromkeys(whole, pa.string())
    table = _cells(block, dialect, types, marks)
    if has_quotes and len(table) < block.rstrip().count(b"\n") + 1:  # two open quotes pair up
        _check_quotes(block, dialect)
    # Among reals alone, a line of separators may be a row whose every value is missing.
    only_reals = set(dialect.kinds.values()) <= {CellType.REAL, CellType.ROUND, CellType.EMPTY}
    if not only_reals and all(map(_has_empty_cell, table)):
        blank = rf'[\r\n](?:[ {dialect.separator}]|"")++(?![^\r\n])'
        filled, count = re.subn(blank.encode(), b"", b"\n" + block)
        return _cells(filled, dialect, types, marks) if count else table
    return table


def _has_empty_cell(cells: pa.ChunkedArray) -> bool:
    return (trimmed(cells) if cells.type == pa.string() else cells).null_count > 0


def _has_leading_zeros(block: bytes, separator: str) -> bool:
    """Whether any cell may start like 007 or 0x7; far quicker than a regular expression."""
    every, mark, step = np.frombuffer(block, np.uint8), ord(separator), 1 << 17
    for at in range(0, len(every), step):
        some = every[at : at + step + 2]
        before, after = some[:-2], some[2:]
        starts = (some[1:-1] == ord("0")) & ((before <= ord('"')) | (before == mark))
        if (starts & (after >= ord("0")) & (after != mark)).any():
            return True
    return re.match(rb"0[0-9xX]", block) is not None


def _check_quotes(block: bytes, dialect: Dialect) -> None:
    """Refuses a quote left open, which would take the rows below it for one cell's text."""
    mark = re.escape(dialect.separator.encode())
    quoted = re.finditer(
        rb"(?m)(?:^|" + mark + rb')"((?:[^"]|"")*+)("(?=\s|' + mark + rb"|\Z))?", block
    )
    for cell in quoted:
        if not cell[2] and b"\n" in cell[1].rstrip():
            start = cell[1][:40].decode(errors="replace").splitlines()[0]
            raise DnmError(f"The quote before '{start}' is never closed.")


def _cells(block: bytes, dialect: Dialect, types: dict[str, pa.DataType], marks: str) -> pa.Table:
    def on_bad_line(line: csv.InvalidRow) -> str:
        return "error" if line.text.strip(dialect.separator + " \t\x1a") else "skip"

    try:
        return csv.read_csv(
            pa.BufferReader(block or b"\n"),
            csv.ReadOptions(
                column_names=list(dialect.kinds), use_threads=False, block_size=len(block) + 2
            ),
            csv.ParseOptions(delimiter=dialect.separator, invalid_row_handler=on_bad_line),
            csv.ConvertOptions(
                include_columns=list(types),
                column_types=types,
                null_values=MISSING_SPELLINGS,
                true_values=["True", "TRUE", "true"],
                false_values=["False", "FALSE", "false"],
                decimal_point=marks[0],
            ),
        )
    except pa.ArrowInvalid as error:
        if set(types.values()) != {pa.string()}:
            return _cells(block, dialect, dict.fromkeys(types, pa.string()), marks)
        raise DnmError(
            NOT_UTF8 if "UTF8" in str(error) else f"It has a malformed line. {error}"
        ) from None
