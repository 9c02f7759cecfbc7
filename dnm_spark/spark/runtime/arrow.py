"""Moving arrays and objects through Spark's Arrow interface."""

import pickle
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, cast

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type
from pyspark.sql.types import DataType, StructField, StructType

from dnm_spark.tables.batching import runs_of

Batches = Iterator[pa.RecordBatch]

#: One Python object per row. Spark moves a large binary value far faster than many small arrays.
#: Such rows pass only between the tasks of one job, and are never stored in a run folder.
PACKED = "key long, packed binary"

_SPARK_LACKS = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
    pa.null(): pa.string(),
}


def pack(thing: object, key: int = 0) -> pa.RecordBatch:
    """Pickle an object into a batch of one `PACKED` row."""
    data = pickle.dumps(thing, protocol=5)
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int32)), pa.py_buffer(data)]
    return pa.record_batch({"key": [key], "packed": pa.Array.from_buffers(pa.binary(), 1, buffers)})


def unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    """Yield the objects in `PACKED` batches."""
    for batch in batches:
        for cell in batch["packed"]:
            yield pickle.loads(cell.as_buffer())


def by_key(batches: Batches) -> Iterator[tuple[int, Iterator[Any]]]:
    """Yield each key of `PACKED` batches that are sorted by it, with its objects."""
    rows = (batch[at : at + 1] for batch in batches for at in range(len(batch)))
    return ((key, unpack(run)) for key, run in groupby(rows, lambda row: row["key"][0].as_py()))


def collected(frame: DataFrame) -> pa.Table:
    """Bring a DataFrame to the driver as an Arrow table."""
    if hasattr(type(frame), "toArrow"):
        return frame.toArrow()
    if hasattr(type(frame), "_to_table"):  # Spark 3.5 has it under two private names
        return cast(Any, frame)._to_table()[0]
    batches = cast(Any, frame)._collect_as_arrow()
    return pa.Table.from_batches(batches) if batches else arrow_schema(frame.schema).empty_table()


def gathered(frame: DataFrame) -> Iterator[Any]:
    """Bring the objects of a `PACKED` frame to the driver."""
    return unpack(collected(frame).to_batches())


def in_batches_of(batches: Batches, n_bytes: int) -> Batches:
    """The same rows in batches of at least `n_bytes`, apart from the last."""
    return map(pa.concat_batches, runs_of(n_bytes, batches, lambda batch: batch.nbytes))


def spark_schema(schema: pa.Schema) -> StructType:
    """Convert a schema for Spark, widening the types that it lacks."""
    kinds = (
        from_arrow_type(_SPARK_LACKS.get(k, k), prefer_timestamp_ntz=True) for k in schema.types
    )
    return StructType(list(map(StructField, schema.names, kinds)))


def arrow_schema(schema: StructType) -> pa.Schema:
    """Convert a schema for Arrow, with vectors as the structs that they are stored in."""
    return pa.schema([(field.name, _arrow_type(field.dataType)) for field in schema])


def _arrow_type(kind: DataType) -> pa.DataType:
    try:
        return to_arrow_type(kind.sqlType() if hasattr(kind, "sqlType") else kind)
    except TypeError:  # such a column is no obstacle until it is chosen
        return pa.binary()
