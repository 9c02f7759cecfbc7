"""Moving NumPy arrays through Spark's Arrow interface."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

Batches = Iterator[pa.RecordBatch]

#: One Python object per row. Spark moves a large binary value far faster than many small arrays.
#: Such rows pass only between the tasks of one job, and are never stored in a run folder.
PACKED = "key long, packed binary"


def as_lists(matrix: np.ndarray) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, matrix.ravel())


def pack(thing: object, key: int = 0) -> pa.RecordBatch:
    data = pickle.dumps(thing, protocol=5)
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int32)), pa.py_buffer(data)]
    return pa.record_batch({"key": [key], "packed": pa.Array.from_buffers(pa.binary(), 1, buffers)})


def unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    for batch in batches:
        for cell in batch["packed"]:
            yield pickle.loads(cell.as_buffer())


def gathered(frame: DataFrame) -> Iterator[Any]:
    """The objects of a `PACKED` frame, on the driver."""
    return unpack(frame.toArrow().to_batches())


def in_batches_of(batches: Batches, n_bytes: int) -> Batches:
    """The same rows in batches of at least `n_bytes`, apart from the last."""
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= n_bytes:
            yield pa.concat_batches(held)
            held, size = [], 0
    if held:
        yield pa.concat_batches(held)
