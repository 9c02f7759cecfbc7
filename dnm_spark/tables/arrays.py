"""Arrow columns of numbers: plain, in arrays, or in Spark's vectors."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.errors import DnmError

_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType
_VECTOR_FIELDS = ["type", "size", "indices", "values"]


def is_plain(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(kind)


def holds_numbers(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.StructType):
        return kind.names == _VECTOR_FIELDS
    kind = kind.value_type if isinstance(kind, _LISTS) else kind
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(test(kind) for test in tests)


def lengths(column: pa.Array) -> np.ndarray:
    """Of the arrays or vectors that are not null."""
    if isinstance(column.type, _LISTS):
        return pc.list_value_length(column).drop_null().to_numpy()
    _, size, _, values = column.drop_null().flatten()
    return pc.coalesce(size, pc.list_value_length(values)).to_numpy()


def as_matrix(column: pa.Array, name: str, width: int) -> np.ndarray:
    """Floats of shape (rows, width), with NaN for null."""
    if is_plain(column.type):
        if not pa.types.is_floating(column.type):
            column = column.cast(pa.float64(), safe=False)
        return column.to_numpy(zero_copy_only=False)[:, None]
    found = lengths(column)
    if (found != width).any():
        raise DnmError(
            f"Column '{name}' has arrays of {width} and of {found[found != width][0]} values."
        )
    if isinstance(column.type, _LISTS):
        present = as_matrix(column.flatten(), name, 1).reshape(-1, width)
    else:
        present = _dense(column.drop_null(), width)
    if not column.null_count:
        return present
    matrix = np.full((len(column), width), np.nan, present.dtype)
    matrix[column.is_valid().to_numpy(zero_copy_only=False)] = present
    return matrix


def _dense(vectors: pa.StructArray, width: int) -> np.ndarray:
    kind, _, indices, values = vectors.flatten()
    sparse, matrix = kind.to_numpy() == 0, np.zeros((len(vectors), width))
    matrix[~sparse] = values.filter(~sparse).flatten().to_numpy().reshape(-1, width)
    indices, values = indices.filter(sparse), values.filter(sparse)
    rows = np.flatnonzero(sparse).repeat(lengths(values))
    matrix[rows, indices.flatten().to_numpy()] = values.flatten().to_numpy()
    return matrix
