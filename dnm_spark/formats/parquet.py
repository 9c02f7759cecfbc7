"""Parquet files as one table, any stretch of which a task can read by itself.

Spark hands a table to Python row by row, and plans it column by column. That is five times slower
on a narrow table, and takes minutes on one of 10,000 columns.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.errors import DnmError
from dnm_spark.formats.column_types import cast_exactly
from dnm_spark.formats.hive import folder_type, folder_values
from dnm_spark.formats.merging import Member, merged, respelled
from dnm_spark.formats.parquet_file import ParquetFile
from dnm_spark.formats.request import Request
from dnm_spark.storage.paths import absolute
from dnm_spark.tables.arrays import field_of, fields_of, is_plain, width_of
from dnm_spark.tables.layout import extended

_SKY_INDEX = re.compile(r"_healpix_\d+|_hipscat_index")
_SKY_TILE = re.compile("(margin_)?(Norder|Dir|Npix)")


class _File(NamedTuple):
    stored: ParquetFile
    first: int  # its first row's position in the table
    constants: dict[str, str | None]  # from folders named column=value
    spellings: dict[str, str]  # its own name for each column that it spells differently


class ParquetFiles:
    """Parquet files read as one table, with merged columns and those of partition folders.

    A `file_column` is added with each row's file, unless they have one of that name.
    """

    def __init__(self, paths: Sequence[Path], top: Path, file_column: str = "") -> None:
        given = [str(path).removeprefix(str(top)).strip("/") for path in paths]
        # Before links are resolved, since a folder a=2 may be a link to one of any name.
        below = [str(path.parent).removeprefix(str(top).rstrip("/")) for path in paths]
        paths, self._files, self.n_rows = list(map(absolute, paths)), [], 0
        with ThreadPoolExecutor(8) as pool:
            files, schemas = zip(*pool.map(ParquetFile.at, paths), strict=True)
        members = map(Member, schemas, map(str, paths), (partial(_column, file) for file in files))
        self._merged = merged(list(members), str(top))
        names = dict.fromkeys(self._merged.schema.names)
        for file, schema, folder, path in zip(files, schemas, below, given, strict=True):
            spellings = {name: own for own, name in respelled(schema.names, names).items()}
            constants = folder_values(folder)
            constants |= {file_column: path} if file_column and file_column not in names else {}
            self._files.append(_File(file, self.n_rows, constants, spellings))
            self.n_rows += int(file.edges[-1])
        #: The table's columns.
        self.schema = _with_folders(self._merged.schema, [file.constants for file in self._files])
        self._fields = dict(_nested_fields(self.schema))
        #: Those, and the fields within them, such as `lc.flux`: all that `batches` can give.
        self.choosable = extended(
            self.schema, {n: kind for n, (_, kind) in self._fields.items()}, list(self._fields)
        )

    @staticmethod
    def written(folder: Path) -> "ParquetFiles":
        """Open a folder of Parquet that one of our jobs wrote."""
        paths = sorted(folder.glob("[!._]*.parquet"))
        if not paths:
            raise DnmError(f"{folder} is missing or empty.")
        return ParquetFiles(paths, folder)

    def width(self, name: str) -> int | None:
        """The length of a column's arrays; None for a plain column."""
        if is_plain(self.choosable.field(name).type):
            return None
        return width_of(name, (batch[0] for batch in self.batches({name: name}, 256)))

    def batches(
        self, columns: Mapping[str, str | None], size: int, start: int = 0, stop: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the rows from `start` to `stop`, in batches of at most `size`.

        `columns` maps each new name to a column of the table, or to None for a row's position.

        A column that a file lacks is null there.
        """
        routes = {n: self._fields[n][0] for n in columns.values() if n and n in self._fields}
        names = [routes[n][0] if n in routes else n for n in columns.values() if n is not None]
        types = {name: self.schema.field(name).type for name in names}
        self._merged.checked(types)
        for file in self._files:
            if stop is not None and file.first >= stop:
                break
            own = {file.spellings.get(name, name): name for name in types}
            past = None if stop is None else stop - file.first
            for at, count, stored in file.stored.read(list(own), size, start - file.first, past):
                found: dict = {None: pa.array(np.arange(count) + file.first + at)}
                try:
                    for spelling, name in own.items():
                        column = stored.get(spelling)
                        found[name] = _completed(column, name, types[name], count, file.constants)
                except DnmError as error:
                    raise DnmError(f"Cannot read {file.stored.path}: {error}") from None
                for name, (root, *fields) in routes.items():
                    found[name] = reduce(field_of, fields, found[root])
                yield pa.record_batch({new: found[old] for new, old in columns.items()})


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    """Read one file by itself, for a table that is transposed."""
    file, schema = ParquetFile.at(path)
    for _, _, columns in file.read(schema.names, 1 << 16):
        yield pa.table(columns, metadata=schema.metadata)


def _column(file: ParquetFile, name: str) -> Iterator[pa.Array]:
    return (columns[name] for _, _, columns in file.read([name], 1 << 16))


def _completed(
    column: pa.Array | None,
    name: str,
    kind: pa.DataType,
    count: int,
    constants: Mapping[str, str | None],
) -> pa.Array:
    """A column in the table's type, from the file or else from the name of its folder."""
    text = constants.get(name)
    if column is None:
        value = cast_exactly(pa.array([text]), kind, name)[0]
        return pa.repeat(value, count) if value.is_valid else pa.nulls(count, kind)
    column = cast_exactly(column, kind, name)
    if text is None or column.null_count == count:
        return column
    with suppress(pa.ArrowException):  # the folder's value may not even have the column's type
        if pc.all(pc.is_in(column.drop_null(), pa.array([text]).cast(kind))).as_py():
            return column
    raise DnmError(f"Its folder says {name}={text}, but its column '{name}' holds other values.")


def _with_folders(schema: pa.Schema, constants: Sequence[Mapping[str, str | None]]) -> pa.Schema:
    """Add the columns that only folders hold, and mark those that locate a row in HATS."""
    stored = set(schema.names)
    names = {name: None for own in constants for name in own if name not in stored}
    kinds = {name: folder_type(own.get(name) for own in constants) for name in names}
    every = [*schema.names, *names]
    is_hats = {"Norder", "Dir"} <= set(every)  # elsewhere, Npix may well be a measurement
    marked = [n for n in every if _SKY_INDEX.fullmatch(n) or (is_hats and _SKY_TILE.fullmatch(n))]
    return extended(schema, kinds, marked)


def _nested_fields(schema: pa.Schema) -> Iterator[tuple[str, tuple[tuple[str, ...], pa.DataType]]]:
    """Each field's dotted name, with the names that lead to it, and its type."""
    taken = set(schema.names)
    left: list[tuple[tuple[str, ...], pa.DataType]] = [((f.name,), f.type) for f in schema]
    for route, kind in left:
        left += [((*route, name), inner) for name, inner in fields_of(kind).items()]
        if (name := ".".join(route)) not in taken:
            yield name, (route, kind)
