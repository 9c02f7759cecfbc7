"""The tables that jobs read, and the columns selected from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from dnm_spark.formats.parquet import ParquetFiles
from dnm_spark.formats.sheet import Sheet
from dnm_spark.spark.runtime.arrow import Batches
from dnm_spark.spark.runtime.scan import PASSED, Scan, T, reduced
from dnm_spark.spark.runtime.tasks import task_number, tasks_for
from dnm_spark.tables.arrays import as_sparse
from dnm_spark.tables.batching import rows_at_once
from dnm_spark.tables.categories import without_missing_marks
from dnm_spark.tables.columns import ColumnChoice
from dnm_spark.tables.counts import looks_like_counts
from dnm_spark.tables.extraction import Extractor
from dnm_spark.tables.layout import MATRIX, Layout
from dnm_spark.tables.passes import Table
from dnm_spark.tables.preparation import Preparation

_BATCH_VALUES = 1 << 20
_MOST_NAMED = 8


@dataclass(frozen=True)
class Selection:
    """The chosen columns of a table, ready to be read by tasks.

    They are renamed c0, c1 and so on, so that no name needs quoting.
    """

    extractor: Extractor
    values: Scan  # the columns that `extractor` reads
    rows: Scan  # those, then `id`, any `label`, and the columns that are passed along

    @property
    def choice(self) -> ColumnChoice:
        return self.extractor.choice

    def reduce(
        self, measure: Callable[[pa.RecordBatch], T], merge: Callable[[list[T]], T]
    ) -> T | None:
        """Measure every batch of `values` on the executors, and merge the results."""
        return reduced(self.values, lambda batches: map(measure, filter(len, batches)), merge)


SparkTable = Table[Selection]


def select_like(table: SparkTable, preparation: Preparation, **parts: Any) -> Selection:
    """Select the columns that a model was trained on; `parts` are as for `Preparation.match`."""
    layout = table.layout
    selection = table.select(preparation.match(layout.numeric, layout.aliases, **parts))
    preparation.check_widths(selection.extractor)
    return selection


class ParquetTable:
    """A table in Parquet files, of which each task reads its own stretch of rows.

    It also has the columns of any `sheet`.
    """

    def __init__(
        self, spark: SparkSession, files: ParquetFiles, sheet: Sheet | None = None
    ) -> None:
        self._spark, self.files, self.sheet = spark, files, sheet
        self.layout = Layout(sheet.added_to(files.choosable) if sheet else files.choosable)

    @cached_property
    def holds_counts(self) -> bool:
        if not (width := len(self.layout.elements)) or self.layout.kind:
            return False
        first = next(self.files.batches({MATRIX: MATRIX}, rows_at_once(0, width)))
        if isinstance(head := as_sparse(first[0], MATRIX, width), np.ndarray):
            return looks_like_counts(head) and not (head < 0).any()
        return np.array_equal(head.data, np.abs(np.rint(head.data)))

    def check_sheet(self) -> None:
        """Count and name the rows that any sheet lacks."""
        if not (sheet := self.sheet):
            return

        def unmatched(batch: pa.RecordBatch) -> tuple[int, list[str]]:
            keys = batch[0].filter(sheet.places(batch[0]) < 0)
            return len(keys), list(map(str, keys.unique()[:_MOST_NAMED].to_pylist()))

        def merged(parts: list) -> tuple[int, list[str]]:
            counts, keys = zip(*parts, strict=True)
            return sum(counts), sorted(set().union(*keys))[:_MOST_NAMED]

        scan = self.scan({"key": sheet.key_column})
        sheet.report(self.files.n_rows, *reduced(scan, partial(map, unmatched), merged) or (0, []))

    @staticmethod
    def written(spark: SparkSession, folder: Path) -> "ParquetTable":
        """Open a folder that a job of ours wrote."""
        return ParquetTable(spark, ParquetFiles.written(folder))

    def select(self, choice: ColumnChoice) -> Selection:
        extractor = Extractor.of(choice, self.layout, self.files.width)
        columns = {f"c{i}": name for i, name in enumerate(extractor.columns)}
        width = max(extractor.width, len(choice.counted), 1)
        passed = {f"{PASSED}{i}": name for i, name in enumerate(choice.passed)}
        changes: dict[str, Callable] = {"label": without_missing_marks} if choice.label else {}
        elements = self.layout.elements
        for place, name in passed.items():
            if name in elements:
                passed[place] = MATRIX
                changes[place] = partial(_element, elements[name], len(elements))
        rows = self.scan(columns | choice.carried | passed, width).changed(changes)
        return Selection(extractor, self.scan(columns, width), rows)

    def scan(
        self, columns: Mapping[str, str | None], width: int | None = None, tasks: int | None = None
    ) -> Scan:
        """Read some columns in tasks.

        `columns` maps each new name to a column of the table, or to None for a row's position. A
        row holds about `width` values.
        """
        files, width = self.files, width or len(columns)
        schema, sheet = files.choosable, self.sheet
        if sheet and (joined := {x: n for x, n in columns.items() if n in sheet.rows.column_names}):
            keys = self.scan({**columns, **dict.fromkeys(joined, sheet.key_column)}, width, tasks)
            return keys.changed(
                {new: partial(sheet.values, str(name)) for new, name in joined.items()}
            )
        types = (schema.field(name).type if name else pa.int64() for name in columns.values())
        # Each column of a batch has a cost of its own, which only many rows make up for.
        size = 1024 if len(columns) > 1000 else min(rows_at_once(_BATCH_VALUES, width), 2**16)
        read = partial(files.batches, dict(columns), size)
        n_rows, count = files.n_rows, tasks or tasks_for(self._spark, files.n_rows * width)
        return Scan.of_tasks(
            self._spark,
            count,
            pa.schema(zip(columns, types, strict=True)),
            lambda task: read(*_stretch(n_rows, task, count)),
            n_bytes=4 * n_rows * width,
        )


def with_columns(scan: Scan, files: ParquetFiles) -> Scan:
    """A `ParquetTable`'s scan with the columns of `files`, which have a row for each of its own."""
    columns, count = {name: name for name in files.schema.names}, scan.n_tasks
    assert count

    def task(batches: Batches) -> Batches:
        others = files.batches(columns, 2**16, *_stretch(files.n_rows, task_number(), count))
        held = files.schema.empty_table()
        for batch in filter(len, batches):
            while len(held) < len(batch):
                held = pa.concat_tables([held, pa.table(next(others))])
            more, held = held[: len(batch)], held[len(batch) :]
            added = [column.combine_chunks() for column in more.columns]
            yield pa.record_batch(batch.columns + added, [*batch.schema.names, *columns])

    return scan.then(task, pa.schema([*scan.schema, *files.schema]))


def _stretch(n_rows: int, task: int, n_tasks: int) -> tuple[int, int]:
    return n_rows * task // n_tasks, n_rows * (task + 1) // n_tasks


def _element(place: int, width: int, matrix: pa.Array) -> pa.Array:
    column = as_sparse(matrix, MATRIX, width)[:, [place]]
    dense = column if isinstance(column, np.ndarray) else column.toarray()
    return pa.array(dense[:, 0], pa.float64())
