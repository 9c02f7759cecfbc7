"""Rows as tasks see them, whether Spark hands them over or the tasks read them."""

import gc
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from pyspark.sql import DataFrame
from pyspark.sql.types import StructField, StructType

from dnm_spark.spark.arrow import PACKED, Batches, gathered, pack, unpack

T = TypeVar("T")
Task = Callable[[Batches], Batches]


@dataclass(frozen=True)
class Scan:
    frame: DataFrame
    carried: list[StructField]  # `id` and `label`, where the batches have them
    expand: Task = iter  # from a partition of `frame` to the rows that it stands for

    @staticmethod
    def of(frame: DataFrame) -> "Scan":
        types = {field.name: field.dataType for field in frame.schema}
        return Scan(frame, [StructField(n, types[n]) for n in ("id", "label") if n in types])

    def map(self, task: Task, schema: StructType | str) -> DataFrame:
        expand = self.expand

        def run(batches: Batches) -> Batches:
            _spare_from_collection(len(sys.modules))
            return task(expand(batches))

        return self.frame.mapInArrow(run, schema)


@cache
def _spare_from_collection(n_modules: int) -> None:
    """Spark collects garbage after every task, and walking the libraries takes a tenth of a second.

    Call this before a task holds data. It acts again only when more modules have been loaded.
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
