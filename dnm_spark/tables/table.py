"""What every reader gives: a table's columns, and the chosen ones in one fixed arrangement."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dnm_spark.spark.scan import Scan
from dnm_spark.tables.arrays import as_matrix
from dnm_spark.tables.columns import Choice


@dataclass(frozen=True)
class Numbers:
    """Turns batches of a selection into one matrix: features, errors, extras, the weight."""

    widths: Mapping[str, int | None]  # by the table's names; None for a plain column
    fields: tuple[tuple[str, int], ...]  # what each of a batch's first columns is called and holds

    def __call__(self, batch: pa.RecordBatch) -> np.ndarray:
        """Float64 (rows, values), with NaN for every kind of missing value."""
        matrix = np.empty((sum(width for _, width in self.fields), batch.num_rows)).T
        start = 0
        for (name, width), column in zip(self.fields, batch.columns, strict=False):
            matrix[:, start : start + width] = as_matrix(column, name, width)
            start += width
        return matrix

    def names(self, columns: tuple[str, ...]) -> list[str]:
        """A name per value: `flux[3]` for an array's elements."""
        return [
            name if self.widths[name] is None else f"{name}[{i}]"
            for name in columns
            for i in range(self.widths[name] or 1)
        ]


@dataclass(frozen=True)
class Selection:
    """A `Choice` made, under the product's own column names, which need no quoting."""

    choice: Choice
    numbers: Numbers
    values: Scan  # the numeric columns alone
    rows: Scan  # those, then `id` and, if chosen, `label`


class Table(Protocol):
    @property
    def numeric(self) -> Mapping[str, bool]:
        """Every column, in order, and whether it holds numbers, plain or in arrays."""

    def select(self, choice: Choice) -> Selection: ...


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def numbered(frame: DataFrame, file: Column, start: Column, index: Column) -> DataFrame:
    """Add `id`, the position from 0, given each row's `index` in a piece of a file."""
    pieces = frame.withColumns({"file": file, "start": start, "index": index})
    counts = sorted(pieces.groupBy("file", "start").count().collect())
    firsts = np.cumsum([0] + [piece["count"] for piece in counts]).tolist()
    table = pa.table(
        {
            "file": pa.array([piece.file for piece in counts], pa.string()),
            "start": pa.array([piece.start for piece in counts], pa.int64()),
            "first": pa.array(firsts[:-1], pa.int64()),
        }
    )
    first = F.coalesce("first", F.raise_error("The input changed while it was being read."))
    return (
        pieces.join(
            F.broadcast(frame.sparkSession.createDataFrame(table)), ["file", "start"], "left"
        )
        .withColumn("id", first + F.col("index"))
        .drop("file", "start", "index", "first")
    )
