"""Parquet on a local or mounted disk, which the tasks read with pyarrow.

Spark hands a table to Python row by row, and plans it column by column. That is five times slower
on a narrow table, and takes minutes on one of 10,000 columns.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type
from pyspark.sql.types import DataType, LongType, StructField

from dnm_spark.errors import DnmError
from dnm_spark.spark.arrow import Batches
from dnm_spark.spark.scan import Scan
from dnm_spark.spark.session import task_slots
from dnm_spark.tables.arrays import holds_numbers, is_plain, lengths
from dnm_spark.tables.columns import Choice
from dnm_spark.tables.table import Numbers, Selection

_BATCH_VALUES = 1 << 20
_TASK_VALUES = 1 << 18, 1 << 28  # the least that is worth a task, and the most
_SPARK_LACKS = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
    pa.float16(): pa.float32(),
    pa.null(): pa.string(),
}


class _File(NamedTuple):
    path: str
    first: int  # its first row's position in the table
    edges: np.ndarray  # of its row groups
    constants: dict[str, Any]  # from folders named column=value


class ParquetTable:
    def __init__(self, spark: SparkSession, paths: Sequence[Path], top: Path) -> None:
        self._spark, self._files, self.n_rows = spark, [], 0
        folders = ds.HivePartitioning.discover()
        with _naming(paths[0]):
            dataset = ds.dataset(
                list(map(str, paths)), partitioning=folders, partition_base_dir=str(top)
            )
        schemas = [dataset.schema]
        with ThreadPoolExecutor(8) as pool:
            footers = pool.map(_footer, dataset.files)
            for fragment, (schema, edges) in zip(dataset.get_fragments(), footers, strict=True):
                constants = ds.get_partition_keys(fragment.partition_expression)
                self._files.append(_File(fragment.path, self.n_rows, edges, constants))
                self.n_rows += int(edges[-1])
                schemas += [] if schema.equals(schemas[-1]) else [schema]
        with _naming(top):
            self.schema = pa.unify_schemas(schemas, promote_options="permissive")
        self.numeric = {field.name: holds_numbers(field.type) for field in self.schema}

    def select(self, choice: Choice) -> Selection:
        widths = {name: self._width(name) for name in choice.numeric}
        numbers = Numbers(widths, tuple((name, widths[name] or 1) for name in choice.numeric))
        columns = {f"c{i}": name for i, name in enumerate(choice.numeric)}
        carried = {"id": choice.id} | ({"label": choice.label} if choice.label else {})
        width = sum(width for _, width in numbers.fields)
        return Selection(
            choice, numbers, self.scan(columns, width), self.scan(columns | carried, width)
        )

    def scan(self, columns: Mapping[str, str | None], width: int, tasks: int | None = None) -> Scan:
        """`columns` gives new names to the table's, or to None for a row's position.

        A row holds about `width` values.
        """
        types = {name: self.schema.field(name).type for name in columns.values() if name}
        carried = [
            StructField(part, _spark_type(types[name]) if (name := columns[part]) else LongType())
            for part in ("id", "label")
            if part in columns
        ]
        casts = {field.name: to_arrow_type(field.dataType) for field in carried}
        batch_rows = min(max(_BATCH_VALUES // width, 1024), 65_536)
        read = partial(_read, self._files, dict(columns), types, casts, batch_rows)
        n_rows, tasks = self.n_rows, tasks or self.tasks(width)

        def expand(batches: Batches) -> Batches:
            for task in (task for batch in batches for task in batch["id"].to_pylist()):
                yield from read(n_rows * task // tasks, n_rows * (task + 1) // tasks)

        return Scan(self._spark.range(tasks, numPartitions=tasks), carried, expand)

    def tasks(self, width: int) -> int:
        """Few, long tasks that fill the cluster evenly."""
        values, slots = self.n_rows * width, task_slots(self._spark) or 16
        waves = math.ceil(values / (slots * _TASK_VALUES[1]))
        return max(min(slots * waves, values // _TASK_VALUES[0]), 1)

    def _width(self, name: str) -> int | None:
        kind = self.schema.field(name).type
        if is_plain(kind):
            return None
        for batch in _read(self._files, {name: name}, {name: kind}, {}, 256, 0, self.n_rows):
            if (found := lengths(batch[0])).any():
                return int(found[found > 0][0])
        raise DnmError(
            f"Column '{name}' holds no values." if self.n_rows else "The table has no rows."
        )


def own_table(spark: SparkSession, folder: Path) -> ParquetTable:
    """A folder that the product wrote."""
    paths = sorted(folder.resolve().glob("*.parquet"))
    if not paths:
        raise DnmError(f"{folder} is missing or empty; do the executors share the run folder?")
    return ParquetTable(spark, paths, folder.resolve())


def _footer(path: str) -> tuple[pa.Schema, np.ndarray]:
    with _naming(path), pq.ParquetFile(path) as file:
        sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        return file.schema_arrow, np.cumsum([0, *sizes])


def _read(
    files: Sequence[_File],
    columns: Mapping[str, str | None],
    types: Mapping[str, pa.DataType],
    casts: Mapping[str, pa.DataType],
    batch_rows: int,
    start: int,
    stop: int,
) -> Batches:
    """Rows `start` to `stop` of the table. A column that a file lacks is null there."""
    for file in files:
        edges = file.first + file.edges
        groups = np.flatnonzero((edges[:-1] < stop) & (edges[1:] > start)).tolist()
        if not groups:
            continue
        buffer = max((16 << 20) // len(columns), 4096)
        with (
            _naming(file.path),
            pq.ParquetFile(file.path, buffer_size=buffer, pre_buffer=False) as reader,
        ):
            if reader.metadata.num_rows != file.edges[-1]:
                raise DnmError(f"{file.path} changed while it was being read.")
            at = int(edges[groups[0]])
            for batch in reader.iter_batches(batch_rows, groups, list(types), use_threads=False):
                first, past, at = max(at, start), min(at + len(batch), stop), at + len(batch)
                if first < past:
                    part = batch.slice(first - (at - len(batch)), past - first)
                    found = dict(zip(part.schema.names, part.columns, strict=True))
                    for name in types.keys() - found.keys():
                        found[name] = pa.repeat(
                            pa.scalar(file.constants.get(name), types[name]), past - first
                        )
                    found[None] = pa.array(np.arange(first, past))
                    arrays = {new: found[old] for new, old in columns.items()}
                    yield pa.record_batch(
                        arrays | {n: arrays[n].cast(kind) for n, kind in casts.items()}
                    )
                if at >= stop:
                    break


def _spark_type(kind: pa.DataType) -> DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return from_arrow_type(_SPARK_LACKS.get(kind, kind), prefer_timestamp_ntz=True)


@contextmanager
def _naming(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise DnmError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
