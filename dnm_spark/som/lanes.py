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

from dnm_spark.som.compiled import step

WIDTH = 16

_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, WIDTH)
_INT64 = ir.IntType(64)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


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


@_instruction(types.void, types.Array, types.int64, _LANES)
def store_rounded(builder: Any, data: Any, at: Any, value: Any) -> None:
    """Store the nearest whole numbers in an int16 array. Those out of its range become any."""
    # Added to 1.5 x 2^23, a number leaves its nearest whole number in the lowest bits.
    bits = builder.bitcast(builder.fadd(value, _VECTOR([1.5 * 2**23] * WIDTH)), _INTEGERS)
    shorts = ir.VectorType(ir.IntType(16), WIDTH)
    place = builder.bitcast(builder.gep(data, [at]), shorts.as_pointer())
    builder.store(builder.trunc(bits, shorts), place, align=2)


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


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


@_instruction(_LANES, _LANES, _LANES, _LANES)
def if_negative(builder: Any, test: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where `test` has its sign set, and `b` in the others."""
    is_set = builder.icmp_signed("<", builder.bitcast(test, _INTEGERS), _INTEGERS(None))
    return builder.select(is_set, a, b)


@_instruction(_LANES, _LANES)
def root(builder: Any, a: Any) -> Any:
    return _call(builder, "llvm.sqrt.v16f32", _VECTOR, a)


@_instruction(types.float32, _LANES)
def total(builder: Any, a: Any) -> Any:
    name = "llvm.vector.reduce.fadd.v16f32"
    return _call(builder, name, _FLOAT, _FLOAT(0), a, flags=("reassoc",))


def _fold(builder: Any, a: Any, comparison: str) -> Any:
    for half in (8, 4, 2, 1):
        order = _INTEGERS([lane ^ half for lane in range(WIDTH)])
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


@_instruction(_LANES, _LANES, _LANES, _LANES)
def add_pair_products(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """Add to each lane of `total`, an int32, the dot product of `a`'s and `b`'s two int16s there.

    A CPU does twice as many of these multiplications at once as of float32 ones.
    """
    halves, wholes = (ir.VectorType(ir.IntType(bits), 2 * WIDTH) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(x, halves), wholes) for x in (a, b)))
    orders = (_INTEGERS(list(range(first, 2 * WIDTH, 2))) for first in (0, 1))
    pairs = builder.add(*(builder.shuffle_vector(products, products, order) for order in orders))
    return builder.bitcast(builder.add(builder.bitcast(total, _INTEGERS), pairs), _VECTOR)


@_instruction(_LANES, _LANES)
def as_reals(builder: Any, total: Any) -> Any:
    """Convert the int32s of `add_pair_products` to float32."""
    return builder.sitofp(builder.bitcast(total, _INTEGERS), _VECTOR)


@_instruction(types.float64, types.Array, types.Array, types.int64)
def squared_gap(builder: Any, a: Any, b: Any, n: Any) -> Any:
    """The float64 sum of the first `n` squared differences, a multiple of 16.

    Each lane adds up its own, and then the lanes are added in order.
    """
    doubles = ir.VectorType(ir.DoubleType(), WIDTH)
    sums = cgutils.alloca_once_value(builder, doubles([0.0] * WIDTH))
    with cgutils.for_range_slice(builder, _INT64(0), n, _INT64(WIDTH)) as (at, _):
        parts = []
        for data in a, b:
            kind = ir.VectorType(data.type.pointee, WIDTH)
            part = builder.load(
                builder.bitcast(builder.gep(data, [at]), kind.as_pointer()), align=4
            )
            parts.append(part if kind == doubles else builder.fpext(part, doubles))
        gap = builder.fsub(*parts)
        builder.store(builder.fadd(builder.load(sums), builder.fmul(gap, gap)), sums)
    double = ir.DoubleType()
    return _call(builder, "llvm.vector.reduce.fadd.v16f64", double, double(0), builder.load(sums))


@_instruction(types.int64, types.int64)
def count_lanes(builder: Any, mask: Any) -> Any:
    return builder.ctpop(mask)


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


@step
def nearest_lane(gaps: object, mask: int) -> int:
    """The lane of the mask that has the smallest gap."""
    nearest = not_above(gaps, smallest(only(mask, gaps))) & mask
    return first_lane(nearest if nearest else mask)
