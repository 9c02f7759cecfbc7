"""Reading CSV and other text tables: each task finds its lines, and pyarrow or astropy parses them.

Spark's own CSV reader turns a bad cell into a null or its column into text, both silently.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from dnm_spark.formats.blocks import parse
from dnm_spark.formats.dialect import HEAD_BYTES, Dialect, first_lines, sniff
from dnm_spark.formats.request import COLUMN_BYTES, TABLE_BYTES, Request
from dnm_spark.formats.streams import opened


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with opened(path) as file:
        dialect = dialect_of(file)
        top, past = dialect.start, None
        if dialect.multiline and request.piece:  # only from the top can its rows be told apart
            return
        file.seek(top)
        if request.pieces > 1 and not dialect.multiline:
            first, past = (top + at for at in request.share(path.stat().st_size - top))
            if request.piece:  # a line belongs to the piece that holds its first byte
                file.seek(first - 1)
                file.readline()
        yield from read_rows(file, dialect, request, past)


def read_rows(
    file: IO[bytes], dialect: Dialect, request: Request, past: int | None = None
) -> Iterator[pa.Table]:
    """Parse the rows from the file's position to its end, or those that start before `past`."""
    widening = max(COLUMN_BYTES * len(dialect.kinds) // TABLE_BYTES, 1)
    for block in _blocks(file, past, widening * request.table_bytes):
        yield parse(block, dialect, request)


def dialect_of(file: IO[bytes]) -> Dialect:
    """Work out the dialect of an open file from its first lines."""
    # `readline` stops only at a line feed, and some files have only carriage returns.
    runs = iter(lambda: file.readline(64 * HEAD_BYTES), b"")
    return sniff(first_lines(line for run in runs for line in run.splitlines(keepends=True)))


def _blocks(file: IO[bytes], past: int | None, size: int) -> Iterator[bytes]:
    """Whole rows, about `size` bytes at a time; at least one block, so that columns are known."""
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
