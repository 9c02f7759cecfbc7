"""Converting between NumPy and Arrow columns of single numbers, arrays or Spark vectors."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dnm_spark.errors import DnmError

_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType
_VECTOR_FIELDS = ["type", "size", "indices", "values"]


def is_plain(kind: pa.DataType) -> bool:
    """Whether a column of this type has one value a row, rather than an array or a struct."""
    return not pa.types.is_nested(kind)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS)


def holds_numbers(kind: pa.DataType) -> bool:
    """Whether a column of this type can be a feature: numbers, booleans, or arrays of them."""
    if isinstance(kind, pa.StructType):
        return is_vector(kind)
    kind = kind.value_type if is_list(kind) else kind
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return pa.types.is_null(kind) or any(test(kind) for test in tests)


def lengths(column: pa.Array) -> np.ndarray:
    """Return the length of each array or vector in a column, skipping nulls."""
    if is_list(column.type):
        return pc.list_value_length(column).drop_null().to_numpy()
    _, size, _, values = column.drop_null().flatten()
    return pc.coalesce(size, pc.list_value_length(values)).to_numpy()


def as_matrix(column: pa.Array, name: str, width: int) -> np.ndarray:
    """Convert a column to floats of shape (rows, width), with NaN for null.

    `name` is for the error if an array has another length.
    """
    if is_plain(column.type):
        if not pa.types.is_floating(column.type):
            is_small = pa.types.is_integer(column.type) and column.type.bit_width <= 16
            column = column.cast(pa.float32() if is_small else pa.float64(), safe=False)
        return column.to_numpy(zero_copy_only=False)[:, None]
    found = lengths(column)
    if (found != width).any():
        raise DnmError(
            f"Column '{name}' has arrays of {width} and of {found[found != width][0]} values."
        )
    if is_list(column.type):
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
    thin, matrix = kind.to_numpy() == 0, np.zeros((len(vectors), width))
    matrix[~thin] = values.filter(~thin).flatten().to_numpy().reshape(-1, width)
    indices, values = indices.filter(thin), values.filter(thin)
    rows = np.flatnonzero(thin).repeat(lengths(values))
    matrix[rows, indices.flatten().to_numpy()] = values.flatten().to_numpy()
    return matrix


def as_sparse(column: pa.Array, name: str, width: int) -> sparse.csr_array | np.ndarray:
    """Like `as_matrix`, but sparse vectors stay sparse."""
    if not isinstance(column.type, pa.StructType) or column.null_count:
        return as_matrix(column, name, width)
    kind, _, indices, values = column.flatten()
    if kind.to_numpy().any() or (lengths(column) != width).any():
        return as_matrix(column, name, width)
    starts = np.append(0, lengths(values)).cumsum()
    parts = values.flatten().to_numpy(), indices.flatten().to_numpy(), starts
    return sparse.csr_array(parts, (len(column), width))


def as_lists(matrix: np.ndarray, whole: type | None = None) -> pa.Array:
    """Convert a matrix to an Arrow column with one list a row.

    With a `whole` type the values get that, and NaN becomes null.
    """
    offsets, values = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1], matrix.ravel()
    if whole:
        with np.errstate(invalid="ignore"):
            values = pa.array(values.astype(whole), mask=np.isnan(values))
    return pa.ListArray.from_arrays(offsets, values)


def as_vectors(matrix: sparse.csr_array) -> pa.StructArray:
    """Convert a sparse matrix to an Arrow column in the layout of Spark's sparse vectors."""
    matrix.sum_duplicates()
    n_rows, width = matrix.shape
    starts = matrix.indptr.astype(np.int32)
    parts = [np.zeros(n_rows, np.int8), np.full(n_rows, width, np.int32)]
    for values in matrix.indices.astype(np.int32, copy=False), matrix.data.astype(np.float64):
        parts.append(pa.ListArray.from_arrays(starts, values))
    return pa.StructArray.from_arrays(parts, _VECTOR_FIELDS)


def trimmed(text: Any) -> Any:
    """Strip the spaces round each cell of a text column, and make empty cells null."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)


def is_vector(kind: pa.DataType) -> bool:
    """Whether this is the struct in which Spark ML stores a vector."""
    return isinstance(kind, pa.StructType) and kind.names == _VECTOR_FIELDS


def fields_of(kind: pa.DataType) -> dict[str, pa.DataType]:
    """The fields of a struct, or of a list of structs, as the types that `field_of` gives.

    Spark's vector is a struct too, but has no fields here.
    """
    struct = kind.value_type if is_list(kind) else kind
    if not isinstance(struct, pa.StructType) or is_vector(struct):
        return {}
    return {f.name: pa.list_(f.type) if is_list(kind) else f.type for f in struct}


def field_of(column: pa.Array, name: str) -> pa.Array:
    """Extract one field from a column of structs. Lists of structs give lists of the field."""
    if not is_list(column.type):
        return pc.struct_field(column, column.type.get_field_index(name))
    ends = np.append(0, pc.list_value_length(column).fill_null(0)).cumsum().astype(np.int32)
    return pa.ListArray.from_arrays(ends, field_of(column.flatten(), name), mask=column.is_null())


def width_of(name: str, chunks: Iterable[pa.Array]) -> int | None:
    """The length of a column's arrays; None for a plain column."""
    for chunk in chunks:
        if is_plain(chunk.type):
            return None
        if (found := lengths(chunk)).any():
            return int(found[found > 0][0])
    raise DnmError(f"Column '{name}' holds no values, or the table has no rows.")


def from_pandas(frame: Any, index: bool | None = None) -> pa.Table:
    """Convert a pandas frame to Arrow. By default its index is kept unless it only counts rows."""
    if isinstance(frame, pa.Table):
        return frame
    thin = {n: x.subtype for n, x in frame.dtypes.items() if hasattr(x, "fill_value")}
    frame = frame.astype(thin) if thin else frame  # Arrow takes no sparse columns
    try:
        return pa.Table.from_pandas(frame, preserve_index=index).replace_schema_metadata()
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise DnmError(f"Cannot read the DataFrame: {'; '.join(map(str, error.args))}.") from None
