"""What a reader is asked for."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.settings import ReadSettings
from dnm_spark.tables.columns import Finder, some_of

T = TypeVar("T")

TABLE_BYTES = 16 << 20  # about the size of each table that a reader yields
COLUMN_BYTES = 4096  # each column of a table has a cost of its own, which this much makes up for


@dataclass(frozen=True)
class Request:
    """What a reader should read: which columns, which piece of the file, and in what table size."""

    settings: ReadSettings
    columns: tuple[str, ...] | None = None  # None for all; a reader may give more
    text: tuple[str, ...] = ()  # of a text file, those that need not hold numbers
    typed: tuple[str, ...] = ()  # of a text file, those typed by their cells, as if all were read
    verbatim: tuple[str, ...] = ()  # like `text`, but a file may lack them
    piece: int = 0
    pieces: int = 1
    table_bytes: int = TABLE_BYTES

    def share(self, total: int) -> tuple[int, int]:
        """Return the start and end of this piece's share of `total` rows or bytes."""
        return total * self.piece // self.pieces, total * (self.piece + 1) // self.pieces

    def slices(self, n_rows: int, row_bytes: float) -> Iterator[slice]:
        """Yield this piece's rows in slices of about `table_bytes`.

        There is at least one slice, so that even an empty file gives its columns.
        """
        (first, past), size = self.share(n_rows), max(int(self.table_bytes / max(row_bytes, 1)), 1)
        return (slice(at, min(at + size, past)) for at in range(first, max(past, first + 1), size))

    def wanted(self, names: Collection[str]) -> list[str]:
        """A file's own names for the columns asked for."""
        return list(names if self.columns is None else map(Finder(names).find, self.columns))

    def part(self, tables: Mapping[str, T]) -> T:
        """The file's only table, or the one that `--part` names."""
        name = self.settings.part
        if not tables:
            raise DnmError("It holds no table.")
        if name is None and len(tables) == 1:
            return next(iter(tables.values()))
        if name is None or not Finder(tables).has(name := name.strip("/") or "/"):
            raise DnmError(f"It holds {some_of(tables)}; name one with --part.")
        return tables[Finder(tables).find(name)]


Reader = Callable[[Path, Request], Iterator[pa.Table]]
