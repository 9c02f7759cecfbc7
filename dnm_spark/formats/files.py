"""The files of one table, read in pieces that tasks can share out."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats import htseq
from dnm_spark.formats.choosing import choose, matching
from dnm_spark.formats.lakehouse import check_plain, marks_around
from dnm_spark.formats.listing import each_once, entry_of, is_hidden, listing
from dnm_spark.formats.matching import MatchedColumns, columns_of
from dnm_spark.formats.parts import from_file
from dnm_spark.formats.registry import CSV, FCS, ORC, PARQUET, Format, naming, start_of, tables_in
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import is_packed
from dnm_spark.formats.transposing import ID_COLUMN, transposed
from dnm_spark.settings import ReadSettings
from dnm_spark.storage.paths import absolute
from dnm_spark.tables.columns import Finder
from dnm_spark.tables.layout import extended, notes_of, with_notes

FILE_COLUMN = "source_file"

_PIECE_BYTES = 8 << 20, 512 << 20  # the least that is worth a task, and the most
_HEAD_BYTES = 1 << 16
_NAMING = "columns", "text", "typed"  # the fields of a `Request` that list columns


class Piece(NamedTuple):
    """A share of the reading: piece `number` out of `of` equal pieces of a file."""

    names: tuple[str, ...]  # several only where a table is transposed
    number: int = 0
    of: int = 1


@dataclass(frozen=True)
class Files:
    """The files that make up one table, with their format and the settings for reading them."""

    form: Format
    top: Path
    sizes: Mapping[str, int]  # by each file's path below `top`, in order
    settings: ReadSettings
    fingerprint: str  # changes when a file does
    names_files: bool = False  # rows have `FILE_COLUMN`, even where a file is no sample

    @staticmethod
    def at(path: Path, settings: ReadSettings) -> "Files":
        """Find the table's files, given a file, a folder or a pattern."""
        where, path = str(path), absolute(path)
        top, entries = listing(path)
        hidden = set(filter(is_hidden, entries))
        if not path.is_dir() and path.name.strip("*"):  # these were asked for by name
            hidden = {name for name in hidden if not (path.exists() or Path(name).match(path.name))}
        shown = [name for name in entries if name not in hidden]
        chosen = choose(shown, settings.format, where, lambda n: start_of(top / n), hidden)
        form, names = chosen.form, each_once(top, chosen.names, entries)
        if form in (PARQUET, ORC):
            check_plain(where, marks_around(top, names, entries))
        chosen._replace(passed_over=[n for n in chosen.passed_over if entries[n].size]).warn(where)
        sizes = {name: entries[name].size for name in names}
        if form is CSV and any(sizes.values()):  # Spark writes a file for an empty partition too
            sizes = {name: size for name, size in sizes.items() if size}
        fingerprint = [
            str(top),
            [(name, *entries[name]) for name in names],
            _beside(form, top, names),
        ]
        return Files(form, top, sizes, settings, repr(fingerprint))

    @property
    def paths(self) -> list[Path]:
        return [self.top / name for name in self.sizes]

    @property
    def transposes(self) -> bool:
        """Whether the files' columns become the table's rows."""
        return self.form.samples_across != self.settings.transpose

    def head(self) -> pa.Table:
        """The first rows of the first file."""
        first = Piece((next(iter(self.sizes)),))
        for table in self.read(first, Request(self.settings, table_bytes=_HEAD_BYTES)):
            return table
        raise DnmError(f"{self.paths[0]} has no rows.")

    def schema(self) -> pa.Schema:
        """The columns of all the files, from their first rows."""
        return self._schema

    @cached_property
    def _schema(self) -> pa.Schema:
        if not self.names_files:
            return self._columns.schema if self._is_matched else self.head().schema
        own = self._without_file.schema()
        added = {} if FILE_COLUMN in own.names else {FILE_COLUMN: pa.string()}
        return extended(own, added, [FILE_COLUMN])

    def pieces(self, slots: int) -> list[Piece]:
        """Divide the files into pieces for `slots` parallel tasks, splitting large ones."""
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
        """Group the pieces into tasks, in order, so that small files share a task."""
        if self.form is FCS and len(self.sizes) > 1:
            # Here on the driver, and not again in each task.
            _ = (self._without_file if self.names_files else self)._markers
        pieces = self.pieces(slots)
        total = sum(self.sizes.values())
        count = min(max(slots, math.ceil(total / _PIECE_BYTES[1])), len(pieces))
        count = len(pieces) if total / len(pieces) > _PIECE_BYTES[0] else count
        edges = [len(pieces) * task // count for task in range(count + 1)]
        return [pieces[edges[task] : edges[task + 1]] for task in range(count)]

    def read(self, piece: Piece, request: Request) -> Iterator[pa.Table]:
        """Yield the rows of one piece, as Arrow tables."""
        if self.transposes:
            files = {name: self._across(name, request) for name in piece.names}
            return transposed(files, request)
        (name,) = piece.names
        request = replace(request, piece=piece.number, pieces=piece.of)
        if self.names_files:
            return self._with_file(piece, request)
        if request.columns is not None and self._is_matched:
            tables = self._matched(name, request)
        else:
            own = tables_in(self.form, self.top / name, request)
            tables = (self._finished(table, name, request) for table in own)
        return (from_file(table, name) for table in tables) if len(self.sizes) > 1 else tables

    def every_table(self, **wanted: Any) -> Iterator[pa.Table]:
        """All the rows, read in this process. `wanted` are fields of a `Request`."""
        request = Request(self.settings, **wanted)
        return chain.from_iterable(self.read(piece, request) for piece in self.pieces(1))

    @property
    def _is_matched(self) -> bool:
        """Whether chosen columns are read from several files, which may each lack some."""
        return self.form.wide and len(self.sizes) > 1 and not self.transposes

    @cached_property
    def _columns(self) -> MatchedColumns:
        def head(name: str) -> pa.Schema:
            tables = self.read(Piece((name,)), Request(self.settings, table_bytes=_HEAD_BYTES))
            return next(tables, pa.table({})).schema

        return columns_of(self.form, dict(zip(self.sizes, self.paths, strict=True)), head)

    @cached_property
    def _markers(self) -> dict[str, dict[str, str]]:
        _ = self.form.reader  # names the library if that is missing
        from dnm_spark.formats.fcs import common_markers

        return common_markers({n: self.top / n for n in self.sizes}, Request(self.settings))

    def _with_file(self, piece: Piece, request: Request) -> Iterator[pa.Table]:
        """Read a piece, and add `FILE_COLUMN` where its format does not."""
        plain, own = self._without_file, dict[str, Any]()
        if request.columns is not None and FILE_COLUMN not in plain.schema().names:
            own = {n: tuple(x for x in getattr(request, n) if x != FILE_COLUMN) for n in _NAMING}
        for table in plain.read(piece, replace(request, **own)):
            has_it = FILE_COLUMN in table.column_names
            yield table if has_it else _with_file_column(table, piece.names[0])

    @cached_property
    def _without_file(self) -> "Files":
        return replace(self, names_files=False)

    def _finished(self, table: pa.Table, name: str, request: Request) -> pa.Table:
        notes = table.schema.metadata
        if self.form.file_is_sample or notes_of(table.schema)["elements"]:
            if len(self.sizes) == 1:
                return table
            if self.form is FCS:
                table = table.rename_columns(self._markers[name]).replace_schema_metadata(notes)
            return _with_file_column(table, name)
        if request.columns is None:
            return table
        columns = table.select(request.wanted(table.column_names)).columns
        return pa.table(columns, list(request.columns), metadata=notes)

    def _matched(self, name: str, request: Request) -> Iterator[pa.Table]:
        """One file's rows under the table's column names, with nulls for the columns it lacks."""
        schema, own = self._columns.schema, self._columns.own[name]
        find = Finder(schema.names).find
        asked = {column: find(column) for column in request.columns or ()}
        spelled = {new: own[known] for new, known in asked.items() if known in own}

        def present(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(own[known] for known in map(find, names) if known in own)

        # A file with none of the columns still has rows, which any column of its own counts.
        any_column = () if spelled else tuple(own.values())[:1]
        narrowed = replace(
            request,
            columns=tuple(spelled.values()) + any_column,
            text=present(request.text) + any_column,
            typed=present(request.typed),
        )
        for table in tables_in(self.form, self.top / name, narrowed):
            columns = {
                n: table[spelled[n]] if n in spelled else pa.nulls(len(table)) for n in asked
            }
            table = pa.table(columns, metadata=table.schema.metadata)
            yield with_notes(table, warnings=notes_of(schema)["warnings"])

    def _across(self, name: str, request: Request) -> Iterator[pa.Table]:
        """Read a file that has a column per sample, before it is transposed."""
        with naming(path := self.top / name, self.form):
            counts = htseq.read_if_headerless(path, request) if self.form is CSV else None
        if counts is not None:
            yield counts
            return
        # Among Entrez ids, a last row such as __no_feature is no bad number.
        if self.form is CSV and re.search(rb'\n"?\d+"?[\t,; ]', start_of(path)):
            head = next(tables_in(CSV, path, replace(request, table_bytes=1)))
            ids = filter(ID_COLUMN.fullmatch, head.column_names[:1])
            request = replace(request, text=(*request.text, *ids))
        yield from tables_in(self.form, path, request)


def _with_file_column(table: pa.Table, name: str) -> pa.Table:
    table = table.add_column(0, FILE_COLUMN, pa.repeat(name.rstrip("/"), len(table)))
    return with_notes(table, annotations=[FILE_COLUMN])


def _beside(form: Format, top: Path, names: list[str]) -> list[tuple]:
    """List the size and version of side files, such as a matrix's barcodes, for the fingerprint."""
    if not form.beside:
        return []
    near = (path for folder in {(top / name).parent for name in names} for path in folder.iterdir())
    paths = {str(path): path for path in near}
    return [(name, *entry_of(paths[name])) for name in sorted(matching(form.beside, paths))]
