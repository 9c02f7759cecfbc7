"""A sample sheet, whose columns are joined to a table's rows by an id or by their source file."""

import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import pyarrow as pa

from dnm_spark.errors import DnmError, DnmWarning
from dnm_spark.formats.files import FILE_COLUMN, Files
from dnm_spark.formats.parts import concatenated, portable
from dnm_spark.formats.registry import CSV, PACKED
from dnm_spark.settings import ReadSettings
from dnm_spark.storage import paths
from dnm_spark.tables.arrays import is_plain, trimmed
from dnm_spark.tables.columns import Finder, some_of
from dnm_spark.tables.layout import extended

MAX_SHEET_BYTES = 512 << 20
_USUAL_IDS = "obs_names", "barcode", "sample", "CellID"


@dataclass(frozen=True)
class Sheet:
    """The sheet's rows and, once it is matched to a table, the key of each."""

    name: str
    fingerprint: str
    rows: pa.Table
    keys: pa.Array | None = None
    key_column: str = ""  # the table's

    @staticmethod
    def read(name: str) -> "Sheet":
        paths.check_no_secret(name)  # the model's settings will hold it
        if not paths.located(name).exists():
            raise DnmError(f"The annotations {name} do not exist.")
        files = Files.at(paths.located(name), ReadSettings())
        if sum(files.sizes.values()) > MAX_SHEET_BYTES:
            raise DnmError(f"{name} is over {MAX_SHEET_BYTES >> 20} MB; join it in Spark instead.")
        # The first column usually names the samples, as 1, 2, 3a and so on.
        first = next(files.every_table(table_bytes=1)).column_names[:1] if files.form is CSV else []
        if not (tables := [portable(x) for x in files.every_table(text=tuple(first)) if len(x)]):
            raise DnmError(f"{name} has no rows.")
        rows = concatenated(tables, name).combine_chunks().replace_schema_metadata()
        if nested := [field.name for field in rows.schema if not is_plain(field.type)]:
            raise DnmError(f"Annotations must be single values, and {some_of(nested)} are not.")
        return Sheet(name, files.fingerprint, rows)

    def for_input(self, files: Files) -> tuple["Sheet", Files]:
        """Key the sheet by source file if a column names any. The files then give their names."""
        sheet = self if files.transposes else self._by_file(files.sizes)
        return sheet, replace(files, names_files=sheet is not self)

    def _by_file(self, files: Collection[str]) -> "Sheet":
        names = {file.rstrip("/"): list(_short_names(file)) for file in files}
        best, own = "", dict[str, int]()
        for column in self.rows.column_names:
            cells = [_file_key(cell or "") for cell in _texts(self.rows[column]).to_pylist()]
            places = {cell: place for place, cell in enumerate(cells) if cell}
            places |= {x.rpartition("/")[2]: at for x, at in places.items() if x not in names}
            hits = {file: next((x for x in xs if x in places), "") for file, xs in names.items()}
            found = {file: places[hit] for file, hit in hits.items() if hit}
            if len(set(found.values())) > len(set(own.values())):
                best, own = column, found
        if not own or (len(files) == 1 and self.rows[best].type != pa.string()):
            return self
        self._check_unique(best)
        rows = self.rows.take(list(own.values()))
        return replace(self, rows=rows, keys=pa.array(list(own)), key_column=FILE_COLUMN)

    def for_table(self, schema: pa.Schema) -> "Sheet":
        """The sheet with a key among the table's columns, and with no name that the table has."""
        finder, sheet = Finder(schema.names), self
        if self.keys is None:
            shared = [name for name in self.rows.column_names if finder.has(name)]
            first = self.rows.column_names[0]
            unique = (name for name in shared if name == first or not self._repeats(name))
            own = next(unique, first if not self._repeats(first) else next(iter(shared), first))
            self._check_unique(own)
            key = finder.find(next(filter(finder.has, [own, *_USUAL_IDS]), schema.names[0]))
            rows = self.rows.drop_columns([own] * finder.has(own))
            sheet = replace(self, rows=rows, keys=_texts(self.rows[own]), key_column=key)
        names = [f"sheet_{n}" if finder.has(n) else n for n in sheet.rows.column_names]
        if taken := [name for name in sheet.rows.column_names if finder.has(name)]:
            self._warn(
                f"The table has {some_of(taken)} too, so those of {self.name} start with sheet_."
            )
        return replace(sheet, rows=sheet.rows.rename_columns(names))

    def added_to(self, schema: pa.Schema) -> pa.Schema:
        """A table's schema with the sheet's columns, which are no default features."""
        columns = dict(zip(self.rows.column_names, self.rows.schema.types, strict=True))
        return extended(schema, columns, list(columns))

    def values(self, column: str, keys: pa.Array) -> pa.Array:
        """The sheet's `column` for each of a table's `keys`; null where it has no such row."""
        return self._at(column, self.places(keys))

    def beside(self, table: pa.Table) -> pa.Table:
        """Some of a table's rows, with the sheet's columns."""
        places = self.places(table[self.key_column].combine_chunks())
        added = [self._at(name, places) for name in self.rows.column_names]
        return pa.table(table.columns + added, self.added_to(table.schema))

    def places(self, keys: pa.Array) -> np.ndarray:
        """The sheet's row for each of a table's `keys`, or -1."""
        coded = _texts(keys).fill_null("").dictionary_encode()
        index, rows = self._index
        return rows[index.get_indexer(coded.dictionary.to_pandas())][coded.indices.to_numpy()]

    def report(self, n_rows: int, n_unmatched: int, examples: Sequence[str]) -> None:
        """Warn of the table's rows that the sheet lacks, and refuse if that is all of them."""
        words = f"have no row in {self.name}; their '{self.key_column}' is {some_of(examples)}."
        if n_unmatched == n_rows > 0:
            raise DnmError(
                f"All {n_rows:,} rows {words} Give the sheet a column of file names, or a key "
                "column with the same name as the table's."
            )
        if n_unmatched:
            self._warn(f"{n_unmatched:,} of {n_rows:,} rows {words}")

    def _at(self, column: str, places: np.ndarray) -> pa.Array:
        return self.rows[column].chunk(0).take(pa.array(places, mask=places < 0))

    @cached_property
    def _index(self) -> tuple[pd.Index, np.ndarray]:
        assert self.keys is not None
        rows = np.flatnonzero(self.keys.is_valid())
        return pd.Index(self.keys.drop_null().to_pylist(), object), np.append(rows, -1)

    def _repeats(self, column: str) -> list[str]:
        keys = _texts(self.rows[column]).drop_null().to_pandas()
        return keys[keys.duplicated()].unique().tolist()

    def _check_unique(self, column: str) -> None:
        if repeats := self._repeats(column):
            raise DnmError(f"{self.name} repeats the key {some_of(repeats)} in '{column}'.")

    def _warn(self, text: str) -> None:
        warnings.warn(text, DnmWarning, stacklevel=2)


def _texts(keys: pa.Array | pa.ChunkedArray) -> pa.Array:
    own = keys.combine_chunks() if isinstance(keys, pa.ChunkedArray) else keys
    return trimmed(own.cast(pa.string()))


def _file_key(name: str) -> str:
    return name.replace("\\", "/").strip("/").casefold()


def _short_names(file: str) -> Iterator[str]:
    """What a sheet may call a file, the most exact first."""
    path = PurePosixPath(_file_key(file))
    for name in str(path), path.name:
        yield name
        yield re.sub(rf"([._-]?(filtered_|raw_)?(feature_bc_)?matrix)?\.\w+{PACKED}", "", name)
    yield from (str(folder) for folder in path.parents[:-1])
