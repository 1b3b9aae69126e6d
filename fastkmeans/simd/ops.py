"""Arithmetic, reductions and rearrangements of vectors. Lane counts are compile-time constants."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastkmeans.compiler.context import CONTEXT
from fastkmeans.simd.target import LANES
from fastkmeans.simd.vector import (
    I32,
    I64,
    Lowering,
    Vec,
    arithmetic,
    common_type,
    emit_bits,
    emit_call,
    emit_compare,
    emit_convert,
    emit_join,
    emit_operands,
    emit_shuffle,
    emit_splat,
    emit_split,
    instruction,
    suffix,
)


@instruction
def splat(scalar: types.Number, lanes: types.IntegerLiteral) -> Lowering:
    vec = Vec(scalar, lanes.literal_value)
    return vec(vec.dtype, lanes), lambda builder, value, _: emit_splat(builder, value, vec.lanes)


@instruction
def lane_numbers(lanes: types.IntegerLiteral) -> Lowering:
    count = lanes.literal_value
    return Vec(types.int32, count)(lanes), lambda *_: ir.Constant(ir.VectorType(I32, count), list(range(count)))


@instruction
def lane(a: Vec, index: types.Integer) -> Lowering:
    return a.dtype(a, types.intp), ir.IRBuilder.extract_element


@instruction
def convert(a: Vec, like: types.NumberClass | types.Array) -> Lowering:
    """The values of `a` in a dtype, or in the dtype of an array."""
    vec = Vec(like.dtype, a.lanes)
    return vec(a, like), lambda builder, value, _: emit_convert(builder, value, a.dtype, like.dtype)


@instruction
def reinterpret(a: Vec, like: types.NumberClass | types.Array) -> Lowering:
    """The bits of `a`, read as another dtype."""
    vec = Vec(like.dtype, a.lanes * a.dtype.bitwidth // like.dtype.bitwidth)
    return vec(a, like), lambda builder, value, _: builder.bitcast(value, CONTEXT.get_value_type(vec))


def _emit_lanewise(builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
    return emit_call(builder, f"llvm.{name}.{suffix(operands[0].type)}", operands[0].type, *operands)


def _lanewise(name: str) -> Any:
    return instruction(lambda a: (a(a), lambda builder, value: _emit_lanewise(builder, name, value)))


sqrt, absolute, rint = _lanewise("sqrt"), _lanewise("fabs"), _lanewise("rint")


@instruction
def fma(a: types.Type, b: types.Type, c: types.Type) -> Lowering:
    """a * b + c, fused where the CPU can."""
    signature = common_type(*(kinds := (a, b, c)))(*kinds)
    return signature, lambda builder, *args: _emit_lanewise(builder, "fmuladd", *emit_operands(builder, kinds, args))


@instruction
def where(mask: Vec, a: types.Type, b: types.Type) -> Lowering:
    """The lanes of `a` where the mask is set, and those of `b` elsewhere."""
    signature = common_type(a, b)(mask, a, b)
    return signature, lambda builder, chosen, *args: builder.select(chosen, *emit_operands(builder, (a, b), args))


def _picker(symbol: str) -> Callable[..., ir.Value]:
    return lambda builder, dtype, a, b: builder.select(emit_compare(builder, dtype, symbol, a, b), a, b)


def _pairwise(combine: Callable[..., ir.Value]) -> Any:
    def function(a: types.Type, b: types.Type) -> Lowering:
        if (vec := common_type(a, b)) is None:
            scalar = CONTEXT.typing_context.unify_types(types.unliteral(a), types.unliteral(b))
            return scalar(scalar, scalar), lambda builder, *args: combine(builder, scalar, *args)
        return vec(a, b), lambda builder, *args: combine(builder, vec.dtype, *emit_operands(builder, (a, b), args))

    return instruction(function)


# Where either operand is NaN, these give the second. They take scalars too, and compile far faster than min and max.
minimum, maximum = _pairwise(_picker("<")), _pairwise(_picker(">"))


def emit_fold(builder: ir.IRBuilder, combine: Any, dtype: types.Type, a: ir.Value, lanes: int) -> ir.Value:
    """Combine neighbouring lanes until `lanes` remain."""
    while (count := a.type.count) > lanes:
        even, odd = (emit_shuffle(builder, a, range(start, count, 2)) for start in (0, 1))
        a = combine(builder, dtype, even, odd)
    return a


def _reduction(combine: Callable[..., ir.Value], by_halves: bool = True) -> Any:
    def function(a: Vec) -> Lowering:
        def emit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
            while by_halves and value.type.count > 1:
                value = combine(builder, a.dtype, *emit_split(builder, value, value.type.count // 2))
            return builder.extract_element(emit_fold(builder, combine, a.dtype, value, 1), I32(0))

        return a.dtype(a), emit

    return instruction(function)


total, least, greatest = _reduction(arithmetic("add")), _reduction(_picker("<")), _reduction(_picker(">"))
numpy_total = _reduction(arithmetic("add"), by_halves=False)  # slower, but in the order of NumPy's pairwise sum


def _reduction_by_part(combine: Callable[..., ir.Value]) -> Any:
    def function(block: Vec, parts: types.IntegerLiteral) -> Lowering:
        vec = Vec(block.dtype, parts.literal_value)
        return vec(block, parts), lambda builder, value, _: emit_fold(builder, combine, vec.dtype, value, vec.lanes)

    return instruction(function)


# The smallest value, and the sum, in each of a block's equal parts.
least_of_each, total_of_each = _reduction_by_part(_picker("<")), _reduction_by_part(arithmetic("add"))


@instruction
def add_parts(block: Vec, parts: types.IntegerLiteral) -> Lowering:
    """The sum of a block's equal parts, lane by lane."""
    vec = Vec(block.dtype, block.lanes // parts.literal_value)

    def emit(builder: ir.IRBuilder, value: ir.Value, _: ir.Value) -> ir.Value:
        while value.type.count > vec.lanes:
            value = arithmetic("add")(builder, vec.dtype, *emit_split(builder, value, value.type.count // 2))
        return value

    return vec(block, parts), emit


def _emit_exchanges(builder: ir.IRBuilder, dtype: types.Type, a: ir.Value, flips: list[int]) -> ir.Value:
    """Steps of Batcher's bitonic sort. In each, the lanes whose numbers differ by these bits are put in order."""
    lanes = range(count := a.type.count)
    for flip in flips:
        other = emit_shuffle(builder, a, [p ^ flip for p in lanes])
        lower, higher = (_picker(symbol)(builder, dtype, a, other) for symbol in "<>")
        a = emit_shuffle(builder, lower, [p + count * (p > p ^ flip) for p in lanes], higher)
    return a


def _halvings(size: int) -> list[int]:
    return [size >> level for level in range(1, size.bit_length())]


@instruction
def sort_lanes(a: Vec) -> Lowering:
    """Ascending. There must be no NaN."""
    flips = [flip for half in _halvings(a.lanes)[::-1] for flip in (2 * half - 1, *_halvings(half))]
    return a(a), lambda builder, value: _emit_exchanges(builder, a.dtype, value, flips)


@instruction
def merge_lowest(a: Vec, b: Vec) -> Lowering:
    """The lower half of the values of two ascending vectors, ascending."""

    def emit(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
        lower = _picker("<")(builder, a.dtype, first, emit_shuffle(builder, second, reversed(range(a.lanes))))
        return _emit_exchanges(builder, a.dtype, lower, _halvings(a.lanes))

    return a(a, b), emit


@instruction
def bits(mask: Vec) -> Lowering:
    """A mask of up to 64 lanes as an integer, lane 0 in bit 0."""
    return types.int64(mask), emit_bits


@instruction
def mask_of(bit_set: types.Integer, lanes: types.IntegerLiteral) -> Lowering:
    """The inverse of `bits`."""
    vec = Vec(types.boolean, lanes.literal_value)
    short, mask = ir.IntType(vec.lanes), CONTEXT.get_value_type(vec)
    return vec(types.int64, lanes), lambda builder, value, _: builder.bitcast(builder.trunc(value, short), mask)


@instruction
def any_lane(mask: Vec) -> Lowering:
    name = f"llvm.vector.reduce.or.v{mask.lanes}i1"
    return types.boolean(mask), lambda builder, value: emit_call(builder, name, ir.IntType(1), value)


@instruction
def lowest_bit(bit_set: types.Integer) -> Lowering:
    return types.int64(types.int64), lambda builder, value: builder.cttz(value, ir.IntType(1)(0))


@instruction
def highest_bit(bit_set: types.Integer) -> Lowering:
    return types.int64(types.int64), lambda builder, value: builder.sub(I64(63), builder.ctlz(value, ir.IntType(1)(0)))


@instruction
def count_bits(bit_set: types.Integer) -> Lowering:
    return types.int64(types.int64), ir.IRBuilder.ctpop


@instruction
def repeat(a: Vec, times: types.IntegerLiteral | types.UniTuple) -> Lowering:
    """`times` copies of `a`, or one for each entry of a tuple, end to end."""
    count = times.count if isinstance(times, types.UniTuple) else times.literal_value
    return Vec(a.dtype, a.lanes * count)(a, times), lambda builder, value, _: emit_join(builder, [value] * count)


@instruction
def shift_up(below: Vec, a: Vec) -> Lowering:
    """`a` moved up by one lane, after the last lane of `below`."""
    return a(a, a), lambda builder, low, high: emit_shuffle(builder, low, range(a.lanes - 1, 2 * a.lanes - 1), high)


@instruction
def split(block: Vec, lanes: types.IntegerLiteral) -> Lowering:
    """The block as a tuple of vectors."""
    count = lanes.literal_value
    parts = types.UniTuple(Vec(block.dtype, count), block.lanes // count)
    return parts(block, lanes), lambda builder, value, _: cgutils.pack_array(builder, emit_split(builder, value, count))


@instruction
def transpose(block: Vec) -> Lowering:
    """Turn LANES rows that lie end to end into columns of LANES values."""

    def emit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        parts = emit_split(builder, value, LANES)
        for _round in range(len(parts).bit_length() - 1):
            pairs = list(zip(parts[::2], parts[1::2], strict=True))
            parts = [emit_shuffle(builder, a, range(start, 2 * LANES, 2), b) for start in (0, 1) for a, b in pairs]
        return emit_join(builder, parts)

    return block(block), emit
