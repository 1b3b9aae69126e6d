"""Vectors to and from contiguous arrays, at flat offsets. NUMBA_BOUNDSCHECK=1 checks these too."""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numpy.typing import NDArray

from fastkmeans.kernels.jit import inlined
from fastkmeans.kernels.simd import minimum
from fastkmeans.kernels.target import LANES, NAME
from fastkmeans.kernels.vector import (
    I32,
    Lowering,
    Vec,
    emit_call,
    emit_join,
    emit_splat,
    emit_split,
    instruction,
    suffix,
)

I64 = ir.IntType(64)
# The instruction that permutes a register, and the longest table for which that beats a gather.
_PERMUTES = {"avx512": ("llvm.x86.avx512.permvar.sf.512", 112), "avx2": ("llvm.x86.avx2.permps", 24)}


class Span:
    """Emits accesses to one array."""

    def __init__(self, context: Any, builder: ir.IRBuilder, kind: types.Array, array: ir.Value) -> None:
        self.context, self.builder = context, builder
        self.array = context.make_array(kind)(context, builder, array)
        self.element = context.get_data_type(kind.dtype)

    def pointer(self, offset: ir.Value, lanes: int = 1, mask: ir.Value | None = None) -> ir.Value:
        builder = self.builder
        if config.BOUNDSCHECK:
            reach = (
                I64(lanes) if mask is None else builder.sub(I64(64), builder.ctlz(self._bits(mask), cgutils.false_bit))
            )
            outside = builder.icmp_signed(">", builder.add(offset, reach), self.array.nitems)
            outside = builder.or_(outside, builder.icmp_signed("<", offset, I64(0)))
            with builder.if_then(builder.and_(outside, builder.icmp_signed(">", reach, I64(0))), likely=False):
                self.context.call_conv.return_user_exc(builder, IndexError, ("vector access is out of bounds",))
        return builder.gep(self.array.data, [offset])

    def _bits(self, mask: ir.Value) -> ir.Value:
        return self.builder.zext(self.builder.bitcast(mask, ir.IntType(mask.type.count)), I64)

    def offsets(self, rows: ir.Value, column: ir.Value) -> list[ir.Value]:
        """Of one column in a tuple of rows."""
        builder, width = self.builder, self.builder.extract_value(self.array.shape, 1)
        return [builder.add(builder.mul(row, width), column) for row in cgutils.unpack_tuple(builder, rows)]

    def get(self, offset: ir.Value) -> ir.Value:
        return self.builder.load(self.pointer(offset))

    def load(self, offset: ir.Value, lanes: int, mask: ir.Value | None = None) -> ir.Value:
        vector = ir.VectorType(self.element, lanes)
        pointer = self.builder.bitcast(self.pointer(offset, lanes, mask), vector.as_pointer())
        if mask is None:
            return self.builder.load(pointer, align=1)
        return emit_call(
            self.builder, f"llvm.masked.load.{suffix(vector)}.p0", vector, pointer, I32(1), mask, vector(None)
        )

    def store(self, offset: ir.Value, value: ir.Value, mask: ir.Value | None = None) -> None:
        pointer = self.builder.bitcast(self.pointer(offset, value.type.count, mask), value.type.as_pointer())
        if mask is None:
            self.builder.store(value, pointer, align=1)
            return
        name = f"llvm.masked.store.{suffix(value.type)}.p0"
        if NAME == "avx512":
            emit_call(self.builder, name, ir.VoidType(), value, pointer, I32(1), mask)
            return
        # Elsewhere a masked store takes tens of cycles, even if the mask is full.
        full = emit_call(self.builder, f"llvm.vector.reduce.and.{suffix(mask.type)}", ir.IntType(1), mask)
        with self.builder.if_else(full) as (whole, part):
            with whole:
                self.builder.store(value, pointer, align=1)
            with part:
                emit_call(self.builder, name, ir.VoidType(), value, pointer, I32(1), mask)


@instruction
def load(_: Any, array: types.Array, offset: types.Integer, lanes: types.IntegerLiteral) -> Lowering:
    vec = Vec(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return Span(context, builder, array, args[0]).load(args[1], vec.lanes)

    return vec(array, types.intp, lanes), emit


@instruction
def load_where(_: Any, array: types.Array, offset: types.Integer, mask: Vec) -> Lowering:
    """Lanes outside the mask are zero, and their memory is not touched."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return Span(context, builder, array, args[0]).load(args[1], mask.lanes, args[2])

    return Vec(array.dtype, mask.lanes)(array, types.intp, mask), emit


@instruction
def store(_: Any, array: types.Array, offset: types.Integer, value: Vec) -> Lowering:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        Span(context, builder, array, args[0]).store(*args[1:])

    return types.void(array, types.intp, Vec(array.dtype, value.lanes)), emit


@instruction
def store_where(_: Any, array: types.Array, offset: types.Integer, value: Vec, mask: Vec) -> Lowering:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        Span(context, builder, array, args[0]).store(*args[1:])

    return types.void(array, types.intp, Vec(array.dtype, value.lanes), mask), emit


@instruction
def add_to(_: Any, array: types.Array, offset: types.Integer, value: Vec) -> Lowering:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        span = Span(context, builder, array, args[0])
        span.store(args[1], builder.fadd(span.load(args[1], value.lanes), args[2]))

    return types.void(array, types.intp, Vec(array.dtype, value.lanes)), emit


@instruction
def get(_: Any, array: types.Array, offset: types.Integer) -> Lowering:
    """One value, without the check for a negative index that `array[offset]` makes."""
    return array.dtype(array, types.intp), lambda context, builder, _, args: Span(context, builder, array, args[0]).get(
        args[1]
    )


@instruction
def put(_: Any, array: types.Array, offset: types.Integer, value: types.Number) -> Lowering:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        builder.store(args[2], Span(context, builder, array, args[0]).pointer(args[1]))

    return types.void(array, types.intp, array.dtype), emit


@instruction
def pick_rows(_: Any, numbers: types.Array, offset: types.Integer, count: types.IntegerLiteral) -> Lowering:
    """`count` consecutive entries of `numbers` as a tuple, which stays in scalar registers."""
    picked = types.UniTuple(types.intp, count.literal_value)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        span = Span(context, builder, numbers, args[0])
        values = [span.get(builder.add(args[1], I64(p))) for p in range(picked.count)]
        return context.make_tuple(
            builder, picked, [context.cast(builder, v, numbers.dtype, types.intp) for v in values]
        )

    return picked(numbers, types.intp, count), emit


@instruction
def consecutive(_: Any, first: types.Integer, count: types.IntegerLiteral) -> Lowering:
    """The tuple (first, first + 1, ...)."""
    picked = types.UniTuple(types.intp, count.literal_value)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return context.make_tuple(builder, picked, [builder.add(args[0], I64(p)) for p in range(picked.count)])

    return picked(types.intp, count), emit


@instruction
def spread(
    _: Any, table: types.Array, picked: types.UniTuple, j: types.Integer, lanes: types.IntegerLiteral
) -> Lowering:
    """A block that holds table[row, j] `lanes` times over, for each picked row."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        span = Span(context, builder, table, args[0])
        offsets = span.offsets(args[1], args[2])
        return emit_join(builder, [emit_splat(builder, span.get(at), lanes.literal_value) for at in offsets])

    return Vec(table.dtype, picked.count * lanes.literal_value)(table, picked, types.intp, lanes), emit


@instruction
def load_rows(
    _: Any, table: types.Array, picked: types.UniTuple, j: types.Integer, lanes: types.IntegerLiteral
) -> Lowering:
    """`lanes` values from column j of each picked row, end to end."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        span = Span(context, builder, table, args[0])
        return emit_join(builder, [span.load(at, lanes.literal_value) for at in span.offsets(args[1], args[2])])

    return Vec(table.dtype, picked.count * lanes.literal_value)(table, picked, types.intp, lanes), emit


@instruction
def lookup(_: Any, table: types.Array, indices: Vec) -> Lowering:
    """table[indices], for a float32 table of whole registers."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        span = Span(context, builder, table, args[0])
        register, runs = ir.VectorType(span.element, LANES), emit_split(builder, args[1], LANES)

        def gather() -> ir.Value:
            parts = []
            for run in runs:
                part = register(ir.Undefined)
                for p in range(LANES):
                    index = builder.zext(builder.extract_element(run, I32(p)), I64)
                    part = builder.insert_element(part, span.get(index), I32(p))
                parts.append(part)
            return emit_join(builder, parts)

        if NAME not in _PERMUTES:
            return gather()
        (name, most), size = _PERMUTES[NAME], span.array.nitems
        result = cgutils.alloca_once(builder, ir.VectorType(span.element, indices.lanes), zfill=True)
        with builder.if_else(builder.icmp_signed(">", size, I64(most))) as (large, small):
            with small, cgutils.for_range_slice(builder, I64(0), size, I64(LANES)) as (first, _):
                found = emit_join(
                    builder, [emit_call(builder, name, register, span.load(first, LANES), run) for run in runs]
                )
                reached = builder.icmp_signed(
                    ">=", args[1], emit_splat(builder, builder.trunc(first, I32), indices.lanes)
                )
                builder.store(builder.select(reached, found, builder.load(result)), result)
            with large:
                builder.store(gather(), result)
        return builder.load(result)

    return Vec(table.dtype, indices.lanes)(table, indices), emit


@instruction
def append_where(_: Any, array: types.Array, size: types.Integer, values: Vec, mask: Vec) -> Lowering:
    """Append the masked lanes of one int32 register and return the new size. Needs room for all LANES."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        span = Span(context, builder, array, args[0])
        end, register, chosen = args[1:]
        if NAME == "avx512":
            name = f"llvm.x86.avx512.mask.compress.{suffix(register.type)}"
            span.store(end, emit_call(builder, name, register.type, register, register, chosen))
            return builder.add(end, builder.zext(builder.ctpop(builder.bitcast(chosen, ir.IntType(LANES))), I64))
        for p in range(LANES):
            builder.store(builder.extract_element(register, I32(p)), span.pointer(end))
            end = builder.add(end, builder.zext(builder.extract_element(chosen, I32(p)), I64))
        return end

    return types.intp(array, types.intp, Vec(types.int32, LANES), mask), emit


@instruction
def prefetch(_: Any, array: types.Array, offset: types.Integer) -> Lowering:
    """Ask for a cache line. Any offset is harmless."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        data = Span(context, builder, array, args[0]).array.data
        pointer = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(array, types.intp), emit


@instruction
def item_size(_: Any, array: types.Array) -> Lowering:
    """`array.itemsize` as a constant."""
    return types.intp(array), lambda *_: I64(array.dtype.bitwidth // 8)


@inlined
def prefetch_row(table: NDArray[Any], i: int) -> None:
    width = table.shape[1]
    for j in range(0, width, 64 // item_size(table)):
        prefetch(table, i * width + j)
    prefetch(table, i * width + width - 1)


@inlined
def rows_ahead(table: NDArray[Any]) -> int:
    """How many rows early to prefetch: memory answers after about 500 cycles, in which it can send 4 kB."""
    return minimum(2 + 4096 // (table.shape[1] * item_size(table)), 24)
