"""Every kind of input as a `SparkTable`.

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
from dnm_spark.formats.files import Files
from dnm_spark.formats.parquet import ParquetFiles
from dnm_spark.formats.parts import write_parts
from dnm_spark.formats.registry import CSV, PARQUET
from dnm_spark.formats.request import Request
from dnm_spark.spark.io.table import ParquetTable, Selection, SparkTable
from dnm_spark.spark.io.writing import write, write_varying
from dnm_spark.spark.runtime.arrow import Batches
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.runtime.tasks import task_number, usual_tasks
from dnm_spark.storage import paths
from dnm_spark.tables.columns import ColumnChoice
from dnm_spark.tables.layout import Layout, notes_of, show_warnings

ColumnNames = tuple[str, ...]


class InputSource(ABC):
    spark: SparkSession
    format: str
    fingerprint: str | None = None  # changes with the rows; None where that cannot be told
    ordered = True  # every reading gives the rows in one order

    @abstractmethod
    def copy(
        self,
        folder: Path,
        columns: ColumnNames | None = None,
        text: ColumnNames = (),
        typed: ColumnNames = (),
    ) -> int:
        """Write these columns, or all, as Parquet; returns the number of rows.

        In a text file, those that are neither `text` nor `typed` by their cells must hold numbers.
        """

    def schema(self) -> pa.Schema | None:
        """None if it costs as much as reading every column."""
        return None

    def table(self, scratch: Path) -> SparkTable:
        schema = self.schema()
        if schema is None or notes_of(schema)["elements"]:
            self.copy(scratch)
            return ParquetTable.written(self.spark, scratch)
        return _CopiedOnChoice(self, schema, scratch)


class FileSource(InputSource):
    def __init__(self, spark: SparkSession, files: Files) -> None:
        self.spark, self._files, self.format, self.fingerprint = (
            spark,
            files,
            files.form.name,
            files.fingerprint,
        )
        self._in_place = files.form is PARQUET and not files.transposes

    def schema(self) -> pa.Schema | None:
        files = self._files
        return files.schema() if files.form.wide and not files.transposes else None

    def table(self, scratch: Path) -> SparkTable:
        return self._parquet() if self._in_place else super().table(scratch)

    def copy(
        self,
        folder: Path,
        columns: ColumnNames | None = None,
        text: ColumnNames = (),
        typed: ColumnNames = (),
    ) -> int:
        if self._in_place:
            table = self._parquet()
            schema = table.files.schema
            width = sum(
                table.files.width(n) or 1 for n in schema.names if table.layout.numeric.get(n, True)
            )
            scan, notes = table.scan({name: name for name in schema.names}, width), schema.metadata
            noted = scan.then(lambda rows: (b.replace_schema_metadata(notes) for b in rows), schema)
            return write(noted, folder).rows
        return self._copy(folder, Request(self._files.settings, columns, text, typed))

    def _copy(self, folder: Path, request: Request) -> int:
        files = self._files
        tasks = files.tasks(usual_tasks(self.spark))

        def tables(task: int) -> Iterator[pa.Table]:
            return (table for piece in tasks[task] for table in files.read(piece, request))

        def reread(names: ColumnNames) -> int:
            return self._copy(folder, replace(request, verbatim=names))

        scan = Scan.of_tasks(self.spark, len(tasks), pa.schema([]), tables)
        may_reread = files.form is CSV and not request.verbatim
        return write_varying(scan, by_task, folder, str(files.top), reread if may_reread else None)

    def _parquet(self) -> ParquetTable:
        files = ParquetFiles(self._files.paths, self._files.top)
        show_warnings(files.schema)
        return ParquetTable(self.spark, files)


class MemorySource(InputSource):
    """A table that the driver holds."""

    format = "memory"

    def __init__(self, spark: SparkSession, table: pa.Table) -> None:
        self.spark, self._table = spark, table

    def schema(self) -> pa.Schema:
        return self._table.schema

    def copy(
        self,
        folder: Path,
        columns: ColumnNames | None = None,
        text: ColumnNames = (),
        typed: ColumnNames = (),
    ) -> int:
        if not write_parts([self._table.select(columns or self._table.column_names)], folder, "0"):
            raise DnmError("The table has no rows.")
        paths.write(folder / "_SUCCESS", b"")
        return len(self._table)


def by_task(batches: Batches) -> Iterator[tuple[str, pa.Table]]:
    return ((f"{task_number():05d}", pa.table(batch)) for batch in batches)


class _CopiedOnChoice:
    holds_counts = False

    def __init__(self, source: InputSource, schema: pa.Schema, scratch: Path) -> None:
        self._source, self.layout = source, Layout(schema)
        self._copy: ParquetTable | None = None
        self._folders = (scratch / str(number) for number in itertools.count())

    def select(self, choice: ColumnChoice) -> Selection:
        numeric = dict.fromkeys([*choice.numeric, *choice.counted])
        others = [*choice.categories, *filter(None, choice.carried.values())]
        text = tuple(name for name in dict.fromkeys(others) if name not in numeric)
        typed = tuple(name for name in choice.passed if name not in text)
        columns = tuple(dict.fromkeys([*numeric, *text, *typed]))
        if self._copy is None or not self._copy.layout.numeric.keys() >= set(columns):
            self._source.copy(folder := next(self._folders), columns, text, typed)
            self._copy = ParquetTable.written(self._source.spark, folder)
        return self._copy.select(choice)
