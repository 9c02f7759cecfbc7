"""Running a small table's tasks in the driver, which spares the start of a JVM.

Tasks are plain functions over Arrow batches. They get the same partitions here as on a local Spark,
so the results are the same.
"""

import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from threadpoolctl import threadpool_limits

from dnm_spark.spark.runtime.child import ChildProcess

#: A table of up to this size is one task's work.
MOST_BYTES = 512 << 20

Partition = Callable[[], Iterator[pa.RecordBatch]]


class DriverTask(NamedTuple):
    """What a task in the driver knows of itself."""

    number: int = 0
    threads: int = 1


CURRENT = ContextVar("task", default=DriverTask())  # noqa: B039


class LazySession:
    """Stands for a local Spark session of `slots` tasks, and starts it when something needs it.

    Any attribute of a session does, and so does a large table. `stack` closes what is started.
    """

    def __init__(self, start: Callable[[], SparkSession], slots: int, stack: ExitStack) -> None:
        self._start, self.slots, self._stack = start, slots, stack
        #: Whether a small table's tasks may run in the driver.
        self.in_driver = True

    @cached_property
    def spark(self) -> SparkSession:
        self.in_driver = False
        if child := vars(self).pop("child", None):  # it was loading libraries in vain
            child.close()
        return self._start()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.spark, name)

    def tasks(self, count: int, n_bytes: int, concurrent: bool) -> "DataFrame | DriverFrame":
        """A partition for each `id` below `count`, of tasks that read about `n_bytes` in all."""
        if not self.in_driver or n_bytes > MOST_BYTES:
            return self.spark.range(count, numPartitions=count)
        partitions = [partial(_numbered, number) for number in range(count)]
        return DriverFrame(self, lambda _: partitions, concurrent)

    @cached_property
    def child(self) -> ChildProcess:
        """A process for tasks that must not change this one, as TensorFlow's would."""
        return self._stack.enter_context(closing(ChildProcess()))


def runs_in_driver(spark: SparkSession) -> bool:
    """Whether this session would run a small table's tasks in the driver."""
    return isinstance(spark, LazySession) and spark.in_driver


@dataclass(frozen=True)
class DriverFrame:
    """The few methods of a DataFrame that the stages use on packed rows, run in the driver."""

    sparkSession: Any  # a `LazySession`
    partitions: Callable[[Path], Sequence[Partition]]  # given a folder for shuffles
    concurrent: bool = True  # whether its tasks may run on several threads at once
    in_child: bool = False

    def mapInArrow(self, task: Callable, schema: Any, barrier: bool = False) -> "DriverFrame":
        def partitions(folder: Path) -> list[Partition]:
            return [partial(_mapped, task, partition) for partition in self.partitions(folder)]

        return replace(self, partitions=partitions)

    def repartition(self, count: int, key: str | None = None) -> "DriverFrame":
        """Shuffle through files on disk. A partition's rows come sorted by their `key`."""

        def partitions(folder: Path) -> list[Partition]:
            spill = partial(_spill, folder / uuid.uuid4().hex)
            rows = sorted(row for own in self._run(spill, folder) for row in own)
            keys = {key: at % count for at, key in enumerate(dict.fromkeys(x.key for x in rows))}
            shares = [[row for row in rows if keys[row.key] == at] for at in range(count)]
            return [partial(_fetch, share) for share in shares]

        return DriverFrame(self.sparkSession, partitions)

    def sortWithinPartitions(self, key: str) -> "DriverFrame":
        return self

    def toArrow(self) -> pa.Table:
        with tempfile.TemporaryDirectory(prefix="dnm-shuffle-") as folder:
            batches = [batch for own in self._run(list, Path(folder)) for batch in own]
        return pa.Table.from_batches(batches) if batches else pa.table({})

    def _run(self, action: Callable[[Iterator[pa.RecordBatch]], list], folder: Path) -> list[list]:
        """What `action` makes of each partition."""
        partitions, slots = self.partitions(folder), self.sparkSession.slots
        if self.in_child:
            return [self.sparkSession.child.call(_as_task, action, x, 0, 1) for x in partitions]
        at_once = min(len(partitions), slots) if self.concurrent else 1
        run = partial(_as_task, action, threads=slots // max(at_once, 1))
        if at_once <= 1:
            return list(map(run, partitions, range(len(partitions))))
        with threadpool_limits(1), ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(run, partitions, range(len(partitions))))


class _Spilled(NamedTuple):
    """Where a packed row lies on disk."""

    key: int
    path: str
    start: int
    size: int


def _as_task(action: Callable, partition: Partition, number: int, threads: int) -> list:
    token = CURRENT.set(DriverTask(number, threads))
    try:
        return action(partition())
    finally:
        CURRENT.reset(token)


def _numbered(number: int) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch({"id": [number]})


def _mapped(task: Callable, partition: Partition) -> Iterator[pa.RecordBatch]:
    return task(partition())


def _spill(stem: Path, batches: Iterable[pa.RecordBatch]) -> list[_Spilled]:
    rows, path = [], f"{stem}-{CURRENT.get().number:05d}"
    with open(path, "wb") as file:
        for batch in batches:
            for key, cell in zip(batch["key"].to_pylist(), batch["packed"], strict=True):
                rows.append(_Spilled(key, path, file.tell(), file.write(cell.as_buffer())))
    return rows


def _fetch(rows: Sequence[_Spilled]) -> Iterator[pa.RecordBatch]:
    for key, path, start, size in rows:
        with open(path, "rb") as file:
            file.seek(start)
            yield pa.record_batch({"key": [key], "packed": [file.read(size)]})
