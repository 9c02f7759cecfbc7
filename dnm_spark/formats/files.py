"""The files that a path stands for, read in pieces that need not know of each other."""

import glob
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats.matrix import transposed
from dnm_spark.formats.registry import CSV, Format, naming, recognise, tables_in
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import is_packed, opened
from dnm_spark.paths import absolute, files_in, is_remote
from dnm_spark.settings import ReadSettings
from dnm_spark.tables.layout import noted, notes_of

FILE_COLUMN = "source_file"

#: Folders that mark a table whose files include deleted rows, and the Spark source that reads it.
TABLE_MARKS = {"_delta_log": "delta", ".hoodie": "hudi", "metadata/version-hint.text": "iceberg"}

_PIECE_BYTES = 8 << 20, 512 << 20  # the least that is worth a task, and the most
_HEAD_BYTES = 1 << 16


class Piece(NamedTuple):
    names: tuple[str, ...]  # several only where a table is transposed
    number: int = 0
    of: int = 1


@dataclass(frozen=True)
class Files:
    form: Format
    top: Path
    sizes: Mapping[str, int]  # by each file's path below `top`, in order
    settings: ReadSettings
    stamp: str  # changes when a file does

    @staticmethod
    def at(path: Path, settings: ReadSettings) -> "Files":
        top, facts = _listing(absolute(path))

        def start(name: str) -> bytes:
            with naming(top / name, CSV), opened(top / name) as file:
                return file.read(_HEAD_BYTES)

        form, names = recognise(sorted(facts), settings.format, str(path), start)
        changes = "mtime", "LastModified", "ETag", "updated", "last_modified"
        stamp = [(n, f["size"], *map(f.get, changes)) for n, f in sorted(facts.items())]
        sizes = {name: facts[name]["size"] for name in names}
        if form is CSV and any(sizes.values()):  # Spark writes a file for an empty partition too
            sizes = {name: size for name, size in sizes.items() if size}
        return Files(form, top, sizes, settings, repr([str(top), stamp]))

    @property
    def paths(self) -> list[Path]:
        return [self.top / name for name in self.sizes]

    @property
    def transposes(self) -> bool:
        return self.form.samples_across != self.settings.transpose

    def head(self) -> pa.Table:
        first = Piece((next(iter(self.sizes)),))
        for table in self.read(first, Request(self.settings, table_bytes=_HEAD_BYTES)):
            return table
        raise DnmError(f"{self.paths[0]} has no rows.")

    def schema(self) -> pa.Schema:
        """The columns, from the first rows."""
        return self.head().schema

    def pieces(self, slots: int) -> list[Piece]:
        if self.transposes:
            return [Piece(tuple(self.sizes))]
        size = min(max(sum(self.sizes.values()) / slots, _PIECE_BYTES[0]), _PIECE_BYTES[1])
        pieces = []
        for name, own in self.sizes.items():
            splits = self.form.splits and not is_packed(Path(name))
            count = max(math.ceil(own / size), 1) if splits else 1
            pieces += [Piece((name,), number, count) for number in range(count)]
        return pieces

    def tasks(self, slots: int) -> list[list[Piece]]:
        """The pieces in order, with those of small files together."""
        pieces = self.pieces(slots)
        total = sum(self.sizes.values())
        count = min(max(slots, math.ceil(total / _PIECE_BYTES[1])), len(pieces))
        count = len(pieces) if total / len(pieces) > _PIECE_BYTES[0] else count
        edges = [len(pieces) * task // count for task in range(count + 1)]
        return [pieces[edges[task] : edges[task + 1]] for task in range(count)]

    def read(self, piece: Piece, request: Request) -> Iterator[pa.Table]:
        if self.transposes:
            yield from self._transposed(piece.names, request)
            return
        (name,) = piece.names
        request = replace(request, piece=piece.number, pieces=piece.of)
        for table in tables_in(self.form, self.top / name, request):
            is_matrix = self.form.file_is_sample or notes_of(table.schema)["elements"]
            if is_matrix and len(self.sizes) > 1:
                yield _with_file(table, name)
            elif request.columns is not None and not is_matrix:  # under the first file's names
                yield table.select(request.wanted(table.column_names)).rename_columns(
                    request.columns
                )
            else:
                yield table

    def every_table(self, text: tuple[str, ...] = ()) -> Iterator[pa.Table]:
        request = Request(self.settings, text=text)
        return chain.from_iterable(self.read(piece, request) for piece in self.pieces(1))

    def _transposed(self, names: Sequence[str], request: Request) -> Iterator[pa.Table]:
        """Files of the same samples, such as chromosomes, add features; other files add rows."""
        tables = (t for name in names for t in tables_in(self.form, self.top / name, request))
        for _, same in groupby(filter(len, tables), key=lambda table: table.column_names):
            make, values = transposed(same)
            for rows in request.slices(len(values), values[:1].nbytes):
                yield make(rows, values[rows])


def table_source(path: Path) -> str | None:
    """The Spark source that a folder needs, if its files are not simply its rows."""
    return next((name for mark, name in TABLE_MARKS.items() if (path / mark).exists()), None)


def exists(path: Path) -> bool:
    return path.exists() or (not is_remote(path) and bool(glob.glob(str(path))))


def _listing(path: Path) -> tuple[Path, dict[str, dict[str, Any]]]:
    if path.is_dir():
        found = files_in(path)
        return path, {name: facts for name, facts in found.items() if not is_hidden(name)}
    if is_remote(path) and path.exists():
        return path.parent, {path.name: path.fs.info(path.path)}  # type: ignore[attr-defined]
    named = [str(path)] if path.exists() else list(filter(os.path.isfile, glob.glob(str(path))))
    if not named:
        raise DnmError(f"{path} does not exist.")
    top = Path(os.path.commonpath([Path(name).parent for name in named]))
    stats = {str(Path(name).relative_to(top)): os.stat(name) for name in named}
    return top, {name: {"size": s.st_size, "mtime": s.st_mtime} for name, s in stats.items()}


def is_hidden(name: str) -> bool:
    return any(part[0] == "." or (part[0] == "_" and "=" not in part) for part in name.split("/"))


def _with_file(table: pa.Table, name: str) -> pa.Table:
    notes = notes_of(table.schema)
    table = table.add_column(0, FILE_COLUMN, pa.repeat(name, len(table)))
    return table.replace_schema_metadata(
        noted([*notes["annotations"], FILE_COLUMN], notes["elements"])
    )
