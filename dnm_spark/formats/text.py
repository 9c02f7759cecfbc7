"""CSV and its kin: a task finds its own lines of a file, and pyarrow parses them.

Spark's own CSV reader turns a bad cell into a null or its column into text, both silently.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa
from pyarrow import csv

from dnm_spark.errors import DnmError
from dnm_spark.formats.dialect import (
    HEAD_BYTES,
    HEAD_LINES,
    MISSING_SPELLINGS,
    Dialect,
    Kind,
    sniff,
)
from dnm_spark.formats.request import COLUMN_BYTES, TABLE_BYTES, Request
from dnm_spark.formats.spellings import exact, typed
from dnm_spark.formats.streams import opened
from dnm_spark.tables.columns import Finder

_FEWEST_HEAD_LINES = 20


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with opened(path) as file:
        head = _head(file)
        try:
            dialect = sniff([line.decode("utf-8-sig").rstrip("\r\n") for line in head])
        except UnicodeDecodeError:
            raise DnmError("It is not UTF-8 text; save it as UTF-8.") from None
        top, past = sum(map(len, head[: len(dialect.preamble)])), None
        if dialect.multiline and request.piece:  # only from the top can its rows be told apart
            return
        file.seek(top)
        if request.pieces > 1 and not dialect.multiline:
            first, past = (top + at for at in request.share(path.stat().st_size - top))
            if request.piece:  # a line belongs to the piece that holds its first byte
                file.seek(first - 1)
                file.readline()
        widening = max(COLUMN_BYTES * len(dialect.kinds) // TABLE_BYTES, 1)
        for block in _blocks(file, past, widening * request.table_bytes):
            yield parse(block, dialect, request)


def parse(block: bytes, dialect: Dialect, request: Request) -> pa.Table:
    """Whole lines from below the header."""
    finder = Finder(dialect.kinds)
    text = {finder.find(name) for name in request.text}
    kinds = {name: dialect.kinds[name] for name in request.wanted(dialect.kinds)}
    if request.columns is not None:  # each has a part to play, whatever the first lines held
        kinds |= dict.fromkeys(kinds.keys() - set(map(finder.find, request.typed)), Kind.REAL)
    kinds |= dict.fromkeys(text, Kind.TEXT)
    if dialect.separator == " ":
        block = re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"[ \t]+", b" ", block))
    has_quotes = b'"' in block
    if has_quotes and block.count(b'"') % 2:
        _check_quotes(block, dialect)
    table = _parse(block, dialect, kinds)
    if has_quotes and len(table) < block.rstrip().count(b"\n") + 1:  # two open quotes pair up
        _check_quotes(block, dialect)
    # Among reals alone, such a line may be a row whose every value is missing.
    only_reals = set(dialect.kinds.values()) <= {Kind.REAL, Kind.EMPTY}
    if not only_reals and all(column.null_count for column in table):
        blank = rb'(?m)^[ "' + re.escape(dialect.separator.encode()) + rb"]*\r?$"
        table = _parse(re.sub(blank, b"", block), dialect, kinds)
    last = table.column_names[-1]
    if last.startswith("Unnamed: ") and table[last].type == pa.null():  # a separator ends each line
        table = table.drop_columns(last)
    return pa.table({n: exact(table[n]) if n in text else table[n] for n in table.column_names})


def _head(file: IO[bytes]) -> list[bytes]:
    lines: list[bytes] = []
    size = 0
    while len(lines) < HEAD_LINES or all(x.startswith(b"#") for x in lines[-_FEWEST_HEAD_LINES:]):
        line = file.readline(64 * HEAD_BYTES)
        if not line or (size > HEAD_BYTES and len(lines) >= _FEWEST_HEAD_LINES):
            break
        lines, size = lines + line.splitlines(keepends=True)[:HEAD_LINES], size + len(line)
    return lines


def _blocks(file: IO[bytes], past: int | None, size: int) -> Iterator[bytes]:
    """At least one block, so that the columns are known."""
    while True:
        parts = [file.read(size if past is None else max(min(size, past - file.tell()), 0))]
        quotes = parts[0].count(b'"') if b'"' in parts[0] else 0
        last = past is not None and file.tell() >= past
        while parts[-1] and (not parts[-1].endswith(b"\n") or (quotes % 2 and not last)):
            parts.append(file.readline())
            quotes += parts[-1].count(b'"')
            last = past is not None and file.tell() >= past
        yield b"".join(parts)
        if last or not parts[-1]:
            return


def _check_quotes(block: bytes, dialect: Dialect) -> None:
    """A quote left open would take the rows below it for one cell's text."""
    mark = re.escape(dialect.separator.encode())
    quoted = re.finditer(
        rb"(?m)(?:^|" + mark + rb')"((?:[^"]|"")*+)("(?=\s|' + mark + rb"|\Z))?", block
    )
    for cell in quoted:
        if not cell[2] and b"\n" in cell[1].rstrip():
            start = cell[1][:40].decode(errors="replace").splitlines()[0]
            raise DnmError(f"The quote before '{start}' is never closed.")


def _parse(block: bytes, dialect: Dialect, kinds: dict[str, Kind]) -> pa.Table:
    """Nearly every block has only plain numbers; the others are read as text and cleaned."""
    plain = {Kind.REAL: pa.float64(), Kind.WHOLE: pa.int64()}
    try:
        table = _cells(block, dialect, {n: plain.get(k, pa.string()) for n, k in kinds.items()})
    except pa.ArrowInvalid:
        try:
            table = _cells(block, dialect, dict.fromkeys(kinds, pa.string()))
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise DnmError("It is not UTF-8 text; save it as UTF-8.") from None
            raise DnmError(f"It has a malformed line. {error}") from None
    columns = zip(kinds.items(), table.columns, strict=True)
    return pa.table({name: typed(cells, name, kind, dialect) for (name, kind), cells in columns})


def _cells(block: bytes, dialect: Dialect, types: dict[str, pa.DataType]) -> pa.Table:
    def on_bad_line(line: csv.InvalidRow) -> str:
        is_blank = not line.text.strip(dialect.separator + " \t\x1a")
        return "skip" if is_blank or line.text.lstrip().startswith("#") else "error"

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
            decimal_point="," if dialect.decimal_comma else ".",
        ),
    )
