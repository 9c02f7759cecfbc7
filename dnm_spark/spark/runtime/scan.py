"""Rows as tasks see them, whether Spark hands them over or the tasks read them."""

import gc
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar, cast

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from dnm_spark.spark.runtime.arrow import (
    PACKED,
    Batches,
    arrow_schema,
    gathered,
    pack,
    spark_schema,
    unpack,
)
from dnm_spark.spark.runtime.driver import LazySession

T = TypeVar("T")
Task = Callable[[Batches], Batches]

PASSED = "_passed_"  # before the number of each column in `ColumnChoice.passed`


@dataclass(frozen=True)
class Scan:
    """A lazy stream of Arrow batches on the executors: a DataFrame, and what tasks make of it.

    The DataFrame may hold the rows, or only a number per task, from which `expand` reads them from
    files. Steps added with `then` run in the same Python process, so rows do not go back to the JVM
    between them.
    """

    frame: DataFrame
    schema: pa.Schema  # of the rows
    expand: Task = iter  # from a partition of `frame` to the rows that it stands for
    n_tasks: int | None = None  # where that is known

    @staticmethod
    def of(frame: DataFrame) -> "Scan":
        """The rows of a DataFrame."""
        return Scan(frame, arrow_schema(frame.schema))

    @staticmethod
    def of_tasks(
        spark: SparkSession,
        count: int,
        schema: pa.Schema,
        task: Callable[[int], Iterable],
        n_bytes: int = 0,
        thread_safe: bool = True,
    ) -> "Scan":
        """The rows that `task` makes from each number below `count`.

        If Spark has not started and the tasks read few `n_bytes`, they will run in the driver.
        """

        def expand(batches: Batches) -> Batches:
            for number in (number for batch in batches for number in batch["id"].to_pylist()):
                yield from task(number)

        if isinstance(spark, LazySession):
            return Scan(
                cast(DataFrame, spark.tasks(count, n_bytes, thread_safe)), schema, expand, count
            )
        return Scan(spark.range(count, numPartitions=count), schema, expand, count)

    @property
    def carried(self) -> list[pa.Field]:
        """`id`, `label` and the columns that are passed along, where the rows have them."""
        return [f for f in self.schema if f.name in ("id", "label") or f.name.startswith(PASSED)]

    def then(self, task: Task, schema: pa.Schema) -> "Scan":
        """The rows that `task` makes of these, within the same Python process."""
        expand = self.expand
        return Scan(self.frame, schema, lambda batches: task(expand(batches)), self.n_tasks)

    def renamed(self, names: dict[str, str]) -> "Scan":
        """The rows with new names for some columns."""
        new = [names.get(name, name) for name in self.schema.names]
        schema = pa.schema(zip(new, self.schema.types, strict=True))
        return self.then(lambda batches: (batch.rename_columns(new) for batch in batches), schema)

    def changed(self, changes: Mapping[str, Callable[[pa.Array], pa.Array]]) -> "Scan":
        """The rows with a function applied to each of some columns."""

        def change(batch: pa.RecordBatch) -> pa.RecordBatch:
            named = zip(batch.schema.names, batch.columns, strict=True)
            return pa.record_batch({n: changes[n](x) if n in changes else x for n, x in named})

        schema = change(pa.RecordBatch.from_pylist([], self.schema)).schema
        return self.then(lambda batches: map(change, batches), schema) if changes else self

    def collect(self) -> pa.Table:
        """The rows on the driver, in their order and with their own types."""
        batches = gathered(self.map(lambda batches: map(pack, batches), PACKED))
        return pa.Table.from_batches([batch.cast(self.schema) for batch in batches], self.schema)

    def as_frame(self) -> DataFrame:
        """Hand the rows to Spark as a DataFrame."""
        schema = spark_schema(self.schema)
        wanted = arrow_schema(schema)
        return self.map(lambda batches: (batch.cast(wanted) for batch in batches), schema)

    def map(self, task: Task, schema: StructType | str) -> DataFrame:
        """Run `task` on each partition's rows. What it yields is a DataFrame of `schema`."""
        expand = self.expand

        def run(batches: Batches) -> Batches:
            if TaskContext.get():
                _spare_from_collection(len(sys.modules))
            return task(expand(batches))

        return self.frame.mapInArrow(run, schema)


@cache
def _spare_from_collection(n_modules: int) -> None:
    """Exempt the objects that exist so far from garbage collection.

    Spark collects after every task, and walking the libraries takes a tenth of a second. Call this
    before a task holds data. It acts again only when more modules have been loaded.
    """
    gc.freeze()


def reduced(
    scan: Scan, pieces: Callable[[Batches], Iterable[T]], merge: Callable[[list[T]], T]
) -> T | None:
    """Merge, on the executors, the `pieces` that each partition yields; None if there are none."""

    def merged(things: Iterable[T]) -> Batches:
        held: list[T] = []
        for thing in things:
            held = [merge([*held, thing])] if len(held) == 8 else [*held, thing]
        if held:
            yield pack(merge(held))

    each = scan.map(lambda batches: merged(pieces(batches)), PACKED)
    return next(gathered(each.repartition(1).mapInArrow(lambda b: merged(unpack(b)), PACKED)), None)


def for_each(spark: SparkSession, items: Sequence, action: Callable) -> list:
    """Call `action` on each item on the executors, and return the results."""
    count = min(len(items), 200)
    scan = Scan.of_tasks(spark, count, pa.schema([]), lambda task: map(action, items[task::count]))
    return list(gathered(scan.map(lambda results: map(pack, results), PACKED)))
