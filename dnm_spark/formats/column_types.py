"""Choosing one type for a column that files store in several, and casting to it safely."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.errors import DnmError
from dnm_spark.tables.arrays import is_list

#: Gives a column's values from the files that store it in this type.
Values = Callable[[pa.DataType], Iterable[Any]]

_MOST_PROBED = 4_000_000  # values of one column and type, which the driver reads
_WHOLE_UP_TO = {pa.float16(): 2**11, pa.float32(): 2**24, pa.float64(): 2**53}


def portable_type(kind: pa.DataType) -> pa.DataType:
    """The nearest type that Spark can read."""
    if pa.types.is_dictionary(kind):
        return portable_type(kind.value_type)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    return pa.float32() if kind == pa.float16() else kind


def common_type(kinds: Sequence[pa.DataType], values: Values | None = None) -> pa.DataType | None:
    """A type for the values of all `kinds`, or None if there is none.

    With `values` to look at, whole numbers stay whole where the other files' reals are whole too.
    """
    kinds = [kind for kind in dict.fromkeys(kinds) if kind != pa.null()] or [pa.null()]
    if len(kinds) == 1:
        return kinds[0]
    if all(map(is_list, kinds)):
        element = common_type([kind.value_type for kind in kinds])
        return None if element is None else pa.list_(element)
    exact = [kind for kind in kinds if pa.types.is_integer(kind) or pa.types.is_decimal(kind)]
    others = set(kinds) - set(exact)
    if others == {pa.string()}:  # ids that are digits in some files
        return pa.string()
    if exact and others <= _WHOLE_UP_TO.keys():
        return _common_number(exact, list(others), values)
    if (kind := _unified(kinds)) is None and values:
        # pandas stores a column with no values as reals, whatever it holds in other files.
        filled = [kind for kind in kinds if any(x.null_count < len(x) for x in values(kind))]
        return common_type(filled, values) if len(filled) < len(kinds) else None
    return kind


def cast_exactly(column: Any, kind: pa.DataType, name: str) -> Any:
    """Cast a column to `kind`, or refuse if that would change its values.

    Only nanoseconds and a decimal's fraction may be rounded.
    """
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    try:
        return _cast(column, kind)
    except pa.ArrowException as error:
        raise DnmError(
            f"Column '{name}' is {column.type} here and {kind} in other rows, which would change "
            f"its values: {error}."
        ) from None


def _common_number(
    exact: list[pa.DataType], reals: list[pa.DataType], values: Values | None
) -> pa.DataType | None:
    integers = all(map(pa.types.is_integer, exact))
    if integers and not reals and len({pa.types.is_signed_integer(kind) for kind in exact}) == 1:
        return _unified(exact)
    if integers and not reals and pa.uint64() not in exact:
        return pa.int64()
    # Arrow by itself would give int64 for int64 and uint64, and a decimal too few digits.
    digits = [kind if pa.types.is_decimal(kind) else pa.decimal128(20) for kind in exact + reals]
    widest = _unified(digits)
    if values and widest is not None and _is_whole(widest):
        for target in (pa.int64(), pa.uint64()) if integers else [widest]:
            narrowed = [kind for kind in reals + exact if not _within(kind, target)]
            if all(_fits(values(kind), target) for kind in narrowed):
                return target
    if not reals:
        return widest
    # Values beyond those that are probed get the same check when they are read.
    rounds = values and any(_fits(values(kind), pa.float64()) is False for kind in exact)
    return None if rounds else pa.float64()


def _fits(columns: Iterable[Any], kind: pa.DataType) -> bool | None:
    """Whether `kind` holds every value; None if there are too many to tell."""
    seen = 0
    for column in columns:
        try:
            _cast(column, kind)
        except pa.ArrowException:
            return False
        if (seen := seen + len(column)) > _MOST_PROBED:
            return None
    return True


def _cast(column: Any, kind: pa.DataType) -> Any:
    own = column.type
    if own in _WHOLE_UP_TO and _is_whole(kind):
        reals = column.cast(pa.float64())
        reals = pc.if_else(pc.is_nan(reals), None, reals)  # pandas' stand-in for a null
        if (pc.max(pc.abs(reals)).as_py() or 0) >= _WHOLE_UP_TO[own]:
            raise pa.ArrowInvalid("a real this large may be a rounded whole number")
        column = reals.cast(pa.int64())
    elif pa.types.is_decimal(own) and _is_whole(own) and kind in _WHOLE_UP_TO:
        column = column.cast(pa.int64())  # whose cast to a real is checked
    return column.cast(kind, safe=not pa.types.is_timestamp(kind))


def _within(kind: pa.DataType, target: pa.DataType) -> bool:
    """Whether `target`, a 64-bit integer or the widest decimal, holds any value of `kind`."""
    if target == pa.uint64():
        return pa.types.is_unsigned_integer(kind)
    return _is_whole(kind) and (kind, target) != (pa.uint64(), pa.int64())


def _is_whole(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale <= 0)


def _unified(kinds: Sequence[pa.DataType]) -> pa.DataType | None:
    try:
        schemas = [pa.schema({"column": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None
