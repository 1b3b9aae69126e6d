"""How kernels read X in its own dtype. Nothing else knows how a row is stored.

The dtype is a field that is read at run time, so one compiled kernel serves them all, with cosine or without.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastkmeans._typing import Array, Doubles, Floats, Function
from fastkmeans.compiler.context import CONTEXT
from fastkmeans.compiler.jit import compile_for, inlined
from fastkmeans.dense.dtypes import STORED
from fastkmeans.simd.arrays import read_only
from fastkmeans.simd.memory import FlatArray
from fastkmeans.simd.target import HAS_FLOAT16
from fastkmeans.simd.vector import I32, I64, Lowering, Vec, emit_convert, emit_join, emit_splat, instruction

FLOAT64, FLOAT32, FLOAT16, UINT8, INT8, BRAIN_FLOAT16 = range(len(STORED))
SCALED = 8  # added to the storage of rows that have factors
NO_FACTORS = np.empty(0)
Finish = Callable[[ir.Value, types.Float], ir.Value]


class Rows(NamedTuple):
    """Consecutive rows of X. Kernels address them by their numbers in the whole of X."""

    values: Array  # read-only and C-contiguous, with the bytes of a row in each row
    first: int  # the number of values[0]
    d: int
    storage: int | None  # the dtype's place in STORED; None if `values` has that dtype itself, and there are no factors
    factors: Doubles | None  # by row number: what each row is multiplied by as it is read


STORAGE = Rows._fields.index("storage")


class Frame(NamedTuple):
    """Screens see (x - origin) * scale, so that float32 suits data of any offset and size."""

    origin: Doubles  # zero-padded by a vector
    narrow_origin: Floats  # the same, if float32 holds the rows exactly; they are then shifted in float32
    scale: float  # a power of two


def as_rows(values: Array, first: int = 0, factors: Doubles | None = None) -> Rows:
    storage = STORED.index(values.dtype) + SCALED * (factors is not None)
    return Rows(
        read_only(values, np.uint8), first, values.shape[1], storage, NO_FACTORS if factors is None else factors
    )


@inlined
def typed_rows(values: Array) -> Rows:
    """For a kernel's own float32 or float64 table, which is read without a look at `storage`."""
    return Rows(values, 0, values.shape[1], None, None)


def _emit_from_float16(builder: ir.IRBuilder, raw: ir.Value) -> ir.Value:
    lanes = raw.type.count
    floats, integers = ir.VectorType(ir.FloatType(), lanes), ir.VectorType(I32, lanes)
    if HAS_FLOAT16:
        return builder.fpext(builder.bitcast(raw, ir.VectorType(ir.HalfType(), lanes)), floats)
    # LLVM would call a runtime routine that Numba does not link, so move the fields and rebias by a product.
    moved = builder.shl(builder.sext(raw, integers), integers([13] * lanes))
    moved = builder.and_(moved, integers([-0x70002000] * lanes))
    exponent = integers([0x0F800000] * lanes)
    special = builder.icmp_signed("==", builder.and_(moved, exponent), exponent)
    moved = builder.select(special, builder.or_(moved, integers([0x7F800000] * lanes)), moved)
    return builder.fmul(builder.bitcast(moved, floats), floats([2.0**112] * lanes))


def _emit_choice(builder: ir.IRBuilder, condition: ir.Value, *sides: Callable[[], ir.Value]) -> ir.Value:
    """The value that the first side emits if the condition holds, and otherwise that of the second."""
    results = []
    with builder.if_else(condition) as branches:
        for branch, side in zip(branches, sides, strict=True):
            with branch:
                results.append((side(), builder.block))
    chosen = builder.phi(results[0][0].type)
    for result in results:
        chosen.add_incoming(*result)
    return chosen


def by_storage(function: Function, copies: tuple[int, ...] = (FLOAT32, FLOAT64)) -> Function:
    """`inlined`, for a hot loop over its first argument. These kinds of rows get copies that need not look at it."""
    body = inlined(function)

    @functools.wraps(function)
    def dispatch(*kinds: types.Type) -> Lowering:
        callee = compile_for(body, kinds)

        def emit(builder: ir.IRBuilder, rows: ir.Value, *rest: ir.Value, common: Any = copies) -> ir.Value:
            if not common or kinds[0][STORAGE] == types.none:
                CONTEXT.add_linking_libs([callee.library])
                return CONTEXT.call_internal(builder, callee.fndesc, callee.signature, (rows, *rest))
            return _emit_choice(
                builder,
                builder.icmp_signed("==", builder.extract_value(rows, STORAGE), I64(common[0])),
                lambda: emit(builder, builder.insert_value(rows, I64(common[0]), STORAGE), *rest, common=()),
                lambda: emit(builder, rows, *rest, common=common[1:]),
            )

        return callee.signature, emit

    return cast(Function, instruction(dispatch))


def by_any_storage(function: Function) -> Function:
    """For a loop that does so little else that it shows with narrow rows, such as pixels."""
    return by_storage(function, (FLOAT32, FLOAT64, UINT8, FLOAT16))


class _Reader:
    """Emits the read of some columns of some rows."""

    def __init__(self, builder: ir.IRBuilder, kinds: tuple[types.Type, ...], args: tuple[ir.Value, ...]) -> None:
        (self._kind, id_kind, _, lane_kind), (fields, ids, column, mask) = kinds, args
        values, first, d, self._storage, self._factors = cgutils.unpack_tuple(builder, fields)
        self._builder, self._flat = builder, FlatArray(builder, self._kind[0], values)
        self.row_ids = cgutils.unpack_tuple(builder, ids) if isinstance(id_kind, types.UniTuple) else [ids]
        self._offsets = [builder.add(builder.mul(builder.sub(row, first), d), column) for row in self.row_ids]
        self.width, self._mask = _count_lanes(types.intp, lane_kind), mask if isinstance(lane_kind, Vec) else None

    def emit(self, finish: Finish) -> ir.Value:
        """`finish` gets the values in float32 where that holds them exactly, and otherwise in float64."""
        if self._kind[STORAGE] == types.none:
            return finish(self._load(self._flat), self._kind[0].dtype)
        builder, single, double = self._builder, types.float32, types.float64
        code = builder.and_(self._storage, I64(SCALED - 1))

        def is_code(value: ir.Value, number: int) -> ir.Value:
            return builder.icmp_signed("==", value, I64(number))

        def narrow(codes: list[int]) -> ir.Value:
            if len(codes) == 1:
                return self._load_as(codes[0], code)
            return _emit_choice(builder, is_code(code, codes[0]), lambda: narrow(codes[:1]), lambda: narrow(codes[1:]))

        def scaled(block: ir.Value, dtype: types.Float) -> ir.Value:
            factors = FlatArray(builder, self._kind[4], self._factors)
            scales = emit_join(builder, [emit_splat(builder, factors.get(row), self.width) for row in self.row_ids])
            return finish(builder.fmul(emit_convert(builder, block, dtype, double), scales), double)

        def conclude(block: ir.Value, dtype: types.Float) -> ir.Value:
            unscaled = builder.icmp_signed("<", self._storage, I64(SCALED))
            return _emit_choice(builder, unscaled, lambda: finish(block, dtype), lambda: scaled(block, dtype))

        return _emit_choice(
            builder,
            is_code(code, FLOAT64),
            lambda: conclude(self._load_as(FLOAT64, code), double),
            lambda: conclude(narrow([FLOAT32, FLOAT16, BRAIN_FLOAT16, UINT8]), single),
        )

    def _load(self, flat: FlatArray) -> ir.Value:
        return emit_join(self._builder, [flat.load(at, self.width, self._mask) for at in self._offsets])

    def _load_as(self, case: int, code: ir.Value) -> ir.Value:
        builder = self._builder
        kind = {FLOAT64: types.float64, FLOAT32: types.float32, UINT8: types.uint8}.get(case, types.uint16)
        block = self._load(self._flat.view(kind))
        if case == FLOAT16:
            return _emit_from_float16(builder, block)
        if case in (FLOAT64, FLOAT32):
            return block
        lanes, words = block.type.count, emit_convert(builder, block, kind, types.int32)
        if case == BRAIN_FLOAT16:
            return builder.bitcast(builder.shl(words, words.type([16] * lanes)), ir.VectorType(ir.FloatType(), lanes))
        sign = emit_splat(builder, builder.select(builder.icmp_signed("==", code, I64(INT8)), I32(128), I32(0)), lanes)
        return emit_convert(builder, builder.sub(builder.xor(words, sign), sign), types.int32, types.float32)


def _count_lanes(i: types.Type, lanes: types.Type) -> int:
    width = lanes.lanes if isinstance(lanes, Vec) else lanes.literal_value
    return int(width * (i.count if isinstance(i, types.UniTuple) else 1))


def _operands(rows: types.NamedTuple, i: types.Type, lanes: types.Type) -> tuple[types.Type, ...]:
    return rows, i if isinstance(i, types.UniTuple) else types.intp, types.intp, lanes


@instruction
def read(rows: types.NamedTuple, i: types.Type, j: types.Integer, lanes: types.Type, like: types.Type) -> Lowering:
    """Columns j onwards of row i, or of a tuple of rows end to end, in the dtype of `like`.

    `lanes` is a number of columns, or a mask outside which the values are zero.
    """
    kinds = _operands(rows, i, lanes)

    def emit(builder: ir.IRBuilder, *args: ir.Value) -> ir.Value:
        reader = _Reader(builder, kinds, args[:4])
        return reader.emit(lambda block, dtype: emit_convert(builder, block, dtype, like.dtype))

    return Vec(like.dtype, _count_lanes(i, lanes))(*kinds, like), emit


@instruction
def read_in_frame(
    rows: types.NamedTuple, i: types.Type, j: types.Integer, lanes: types.Type, frame: types.NamedTuple
) -> Lowering:
    """The same in the frame, in float32."""
    kinds = _operands(rows, i, lanes)

    def emit(builder: ir.IRBuilder, *args: ir.Value) -> ir.Value:
        reader, fields = _Reader(builder, kinds, args[:4]), cgutils.unpack_tuple(builder, args[4])

        def shift(block: ir.Value, dtype: types.Float) -> ir.Value:
            field = int(dtype == types.float32)
            origin = FlatArray(builder, frame[field], fields[field]).load(args[2], reader.width)
            scale = emit_splat(builder, CONTEXT.cast(builder, fields[2], types.float64, dtype), block.type.count)
            shifted = builder.fmul(builder.fsub(block, emit_join(builder, [origin] * len(reader.row_ids))), scale)
            return emit_convert(builder, shifted, dtype, types.float32)

        return reader.emit(shift)

    return Vec(types.float32, _count_lanes(i, lanes))(*kinds, frame), emit
