"""The kinds of input, and how each becomes a table.

Parquet that Python can open is read where it lies. Anything else is read once, and the chosen
columns are copied to Parquet. So later passes are quick, and see the same rows in the same order.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession

from dnm_spark.errors import DnmError
from dnm_spark.formats.files import FILE_COLUMN, Files
from dnm_spark.formats.parquet import ParquetFiles
from dnm_spark.formats.parts import write_parts
from dnm_spark.formats.registry import CSV
from dnm_spark.formats.request import Request
from dnm_spark.formats.sheet import Sheet
from dnm_spark.formats.spellings import partly_text
from dnm_spark.settings import ReadSettings
from dnm_spark.spark.io.table import ParquetTable, Selection, SparkTable
from dnm_spark.spark.io.writing import Splitter, unify_pieces, write, write_pieces
from dnm_spark.spark.runtime.arrow import Batches
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.runtime.tasks import task_number, usual_tasks
from dnm_spark.storage import paths
from dnm_spark.tables.columns import ColumnChoice
from dnm_spark.tables.layout import Layout, notes_of, show_warnings

WHOLE_TABLE = Request(ReadSettings())


class InputSource(ABC):
    """An input that has been found, but not yet read."""

    spark: SparkSession
    format: str
    fingerprint: str | None = None  # changes with the rows; None where that cannot be known
    ordered = True  # every reading gives the rows in one order
    sheet: Sheet | None = None

    def annotate(self, sheet: Sheet) -> None:
        """Have `table` join this sheet's columns to the rows."""
        self.sheet = sheet
        self.fingerprint = self.fingerprint and self.fingerprint + sheet.fingerprint

    @abstractmethod
    def copy(self, folder: Path, request: Request = WHOLE_TABLE) -> int:
        """Write the requested columns as a folder of Parquet, and return the number of rows."""

    def schema(self) -> pa.Schema | None:
        """The columns and their types; None if finding them costs as much as reading all."""
        return None

    def table(self, scratch: Path) -> SparkTable:
        """The input as a table, for which it is copied into the folder `scratch`."""
        schema = self.schema()
        if schema is None or notes_of(schema)["elements"]:
            return self.whole_table(scratch)
        return _CopiedOnChoice(self, schema, scratch)

    def whole_table(self, scratch: Path, request: Request = WHOLE_TABLE) -> ParquetTable:
        """Like `table`, with every column at hand."""
        files = self._as_parquet(scratch, request)
        table = ParquetTable(
            self.spark, files, self.sheet and self.sheet.for_table(files.choosable)
        )
        table.check_sheet()
        return table

    def _as_parquet(self, scratch: Path, request: Request) -> ParquetFiles:
        self.copy(scratch, request)
        return ParquetFiles.written(scratch)


class PiecewiseSource(InputSource):
    """An input that tasks read in pieces, so that its types are known only once all are read."""

    _name = "the table"  # for messages

    @abstractmethod
    def _pieces(self, request: Request) -> tuple[Scan, Splitter]:
        """What each task reads, and how it divides that into files."""

    def copy(self, folder: Path, request: Request = WHOLE_TABLE) -> int:
        parts = write_pieces(*self._pieces(request), folder)
        # A column that turns out to be text only in later rows needs its cells as they are spelled.
        if self.format == CSV.name and (text := partly_text([part.schema for part in parts])):
            parts = write_pieces(*self._pieces(replace(request, verbatim=text)), folder)
        return unify_pieces(self.spark, parts, folder, self._name)


class FileSource(PiecewiseSource):
    """Files that Python opens, in any format of `formats/`."""

    def __init__(self, spark: SparkSession, files: Files) -> None:
        self.spark, self._files, self._name = spark, files, str(files.top)
        self.format, self.fingerprint = files.form.name, files.fingerprint

    def annotate(self, sheet: Sheet) -> None:
        sheet, self._files = sheet.for_input(self._files)
        super().annotate(sheet)

    def schema(self) -> pa.Schema | None:
        files = self._files
        return files.schema() if files.form.wide and not files.transposes else None

    def _pieces(self, request: Request) -> tuple[Scan, Splitter]:
        files, request = self._files, replace(request, settings=self._files.settings)
        tasks = files.tasks(usual_tasks(self.spark))

        def tables(task: int) -> Iterator[pa.Table]:
            return (table for piece in tasks[task] for table in files.read(piece, request))

        # Opening a file costs as much as reading 256 KB. Most formats' libraries want one thread.
        n_bytes, is_text = sum(files.sizes.values()) + (len(files.sizes) << 18), files.form is CSV
        scan = Scan.of_tasks(self.spark, len(tasks), pa.schema([]), tables, n_bytes, is_text)
        return scan, by_task


class ParquetSource(FileSource):
    """Parquet that Python opens. It is a table where it lies."""

    def schema(self) -> None:
        return None

    def copy(self, folder: Path, request: Request = WHOLE_TABLE) -> int:
        return write_whole(self.whole_table(folder), folder)

    def _as_parquet(self, scratch: Path, request: Request) -> ParquetFiles:
        own = self._files
        files = ParquetFiles(own.paths, own.top, FILE_COLUMN * own.names_files)
        show_warnings(files.schema)
        return files


class MemorySource(InputSource):
    """A table that the driver holds."""

    format = "memory"

    def __init__(self, spark: SparkSession, table: pa.Table) -> None:
        self.spark, self._table = spark, table

    def schema(self) -> pa.Schema:
        return self._table.schema

    def copy(self, folder: Path, request: Request = WHOLE_TABLE) -> int:
        table = self._table.select(request.columns or self._table.column_names)
        if not write_parts([table], folder, "0"):
            raise DnmError("The table has no rows.")
        paths.write(folder / "_SUCCESS", b"")
        return len(table)


def write_whole(table: ParquetTable, folder: Path) -> int:
    """Write all of a table's columns, with any sheet's, and return the number of rows."""
    schema, numeric = table.files.schema, table.layout.numeric
    width = sum(table.files.width(n) or 1 for n in schema.names if numeric.get(n, True))
    schema = table.sheet.added_to(schema) if table.sheet else schema
    scan, notes = table.scan({name: name for name in schema.names}, width), schema.metadata
    noted = scan.then(lambda rows: (b.replace_schema_metadata(notes) for b in rows), schema)
    return write(noted, folder).rows


def by_task(batches: Batches) -> Iterator[tuple[str, pa.Table]]:
    """A `Splitter` that keeps each task's rows together."""
    return ((f"{task_number():05d}", pa.table(batch)) for batch in batches)


class _CopiedOnChoice:
    """A table that copies only the columns that are selected, when they are."""

    holds_counts = False

    def __init__(self, source: InputSource, schema: pa.Schema, scratch: Path) -> None:
        self._source, self._sheet = source, source.sheet and source.sheet.for_table(schema)
        self.layout = Layout(self._sheet.added_to(schema) if self._sheet else schema)
        self._copy: ParquetTable | None = None
        self._folders = (scratch / str(number) for number in itertools.count())

    def select(self, choice: ColumnChoice) -> Selection:
        sheet = self._sheet
        elsewhere = {*choice.absent, *(sheet.rows.column_names if sheet else ())}
        numeric = {n: None for n in (*choice.numeric, *choice.counted) if n not in elsewhere}
        others = [*choice.categories, choice.batch, *choice.carried.values()]
        others += [sheet.key_column] if sheet else []
        text = tuple({n: None for n in others if n and n not in numeric and n not in elsewhere})
        typed = tuple(name for name in choice.passed if name not in (*text, *elsewhere))
        columns = tuple(dict.fromkeys([*numeric, *text, *typed]))
        if self._copy is None or not self._copy.layout.numeric.keys() >= set(columns):
            request, is_first = Request(ReadSettings(), columns, text, typed), self._copy is None
            self._source.copy(folder := next(self._folders), request)
            self._copy = ParquetTable(self._source.spark, ParquetFiles.written(folder), sheet)
            if is_first:
                self._copy.check_sheet()
        return self._copy.select(choice)
