"""Sixteen float32 values as one Numba value, which LLVM lowers to whatever vectors the CPU has.

Numba vectorises loops, but not the short, branching arithmetic of a tree search. Lanes add,
subtract and multiply with the usual operators. A mask is an integer with one bit per lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16

_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, WIDTH)
_INT64 = ir.IntType(64)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_LANES = _Lanes()


def _instruction(result: Any, *operands: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function that compiled code can call."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def typed(_context: Any, *given: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                pointers = [
                    context.make_array(kind)(context, builder, value).data
                    if isinstance(kind, types.Array)
                    else value
                    for kind, value in zip(signature.args, values, strict=True)
                ]
                return emit(builder, *pointers)

            kinds = [g if o is types.Array else o for o, g in zip(operands, given, strict=True)]
            return result(*kinds), generate

        # Numba reads the number of operands from the Python signature.
        by_count = {
            1: lambda context, a: typed(context, a),
            2: lambda context, a, b: typed(context, a, b),
            3: lambda context, a, b, c: typed(context, a, b, c),
        }
        return intrinsic(by_count[len(operands)])

    return decorate


def _call(builder: Any, name: str, result: Any, *values: Any, flags: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, values, fastmath=flags)


def _address(builder: Any, data: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(data, [at]), _VECTOR.as_pointer())


@_instruction(_LANES, types.Array, types.int64)
def load(builder: Any, data: Any, at: Any) -> Any:
    """Elements `at` to `at + 15` of a contiguous float32 array, counted as if it were flat."""
    return builder.load(_address(builder, data, at), align=4)


@_instruction(types.void, types.Array, types.int64, _LANES)
def store(builder: Any, data: Any, at: Any, value: Any) -> None:
    builder.store(value, _address(builder, data, at), align=4)


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


splat = _instruction(_LANES, types.float32)(_splat)


@_instruction(_LANES, types.Array, types.int64)
def spread(builder: Any, data: Any, at: Any) -> Any:
    """Element `at` of a contiguous float32 array, in every lane."""
    return _splat(builder, builder.load(builder.gep(data, [at])))


@_instruction(_LANES, _LANES, _LANES)
def larger(builder: Any, a: Any, b: Any) -> Any:
    """The lane-wise maximum; `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_instruction(_LANES, _LANES, _LANES)
def smaller(builder: Any, a: Any, b: Any) -> Any:
    """The lane-wise minimum; `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_instruction(_LANES, _LANES)
def root(builder: Any, a: Any) -> Any:
    return _call(builder, "llvm.sqrt.v16f32", _VECTOR, a)


@_instruction(types.float32, _LANES)
def total(builder: Any, a: Any) -> Any:
    name = "llvm.vector.reduce.fadd.v16f32"
    return _call(builder, name, _FLOAT, _FLOAT(0), a, flags=("reassoc",))


def _fold(builder: Any, a: Any, comparison: str) -> Any:
    for half in (8, 4, 2, 1):
        order = ir.VectorType(ir.IntType(32), WIDTH)([lane ^ half for lane in range(WIDTH)])
        b = builder.shuffle_vector(a, a, order)
        a = builder.select(builder.fcmp_ordered(comparison, a, b), a, b)
    return builder.extract_element(a, ir.IntType(32)(0))


@_instruction(types.float32, _LANES)
def smallest(builder: Any, a: Any) -> Any:
    return _fold(builder, a, "<")


@_instruction(types.float32, _LANES)
def largest(builder: Any, a: Any) -> Any:
    return _fold(builder, a, ">")


@_instruction(types.int64, _LANES, types.float32)
def not_above(builder: Any, a: Any, limit: Any) -> Any:
    """The mask of lanes that are at most `limit`, or NaN."""
    flags = builder.fcmp_unordered("<=", a, _splat(builder, limit))
    return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), _INT64)


@_instruction(_LANES, types.int64, _LANES)
def only(builder: Any, mask: Any, a: Any) -> Any:
    """`a` in the lanes of the mask and infinity in the others."""
    bits = builder.trunc(mask, ir.IntType(WIDTH))
    flags = builder.bitcast(bits, ir.VectorType(ir.IntType(1), WIDTH))
    return builder.select(flags, a, _VECTOR([float("inf")] * WIDTH))


@_instruction(types.int64, types.int64)
def first_lane(builder: Any, mask: Any) -> Any:
    return builder.cttz(mask, ir.IntType(1)(0))


def _define(operation: Callable[..., Any], name: str) -> None:
    @_instruction(_LANES, _LANES, _LANES)
    def apply(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, name)(a, b, flags=("contract",))

    @overload(operation)
    def _(a, b):  # type: ignore[no-untyped-def]  # Numba wants the lambda's exact signature
        if a == b == _LANES:
            return lambda a, b: apply(a, b)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
