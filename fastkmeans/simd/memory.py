"""Vectors to and from contiguous arrays, at flat offsets. NUMBA_BOUNDSCHECK=1 checks these too."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.np import arrayobj

from fastkmeans._typing import Array
from fastkmeans.compiler.context import CONTEXT
from fastkmeans.compiler.jit import inlined
from fastkmeans.compiler.lowering import array_field
from fastkmeans.simd.arrays import CACHE_LINE
from fastkmeans.simd.ops import minimum
from fastkmeans.simd.target import LANES, NAME
from fastkmeans.simd.vector import (
    I32,
    I64,
    Lowering,
    Vec,
    emit_bits,
    emit_call,
    emit_join,
    emit_splat,
    emit_split,
    instruction,
    suffix,
)

# The instruction that permutes a register, and the longest table for which that beats a gather.
_PERMUTES = {"avx512": ("llvm.x86.avx512.permvar.sf.512", 112), "avx2": ("llvm.x86.avx2.permps", 24)}


class FlatArray:
    """Emits accesses to one array, which `kernel` has found to be C-contiguous."""

    def __init__(self, builder: ir.IRBuilder, kind: types.Array, array: ir.Value) -> None:
        self.builder, self.element = builder, CONTEXT.get_data_type(kind.dtype)
        self._field = partial(array_field, builder, kind, array)
        self.data, self._shift = self._field("data"), 0

    @property
    def size(self) -> ir.Value:
        return self.builder.lshr(self._field("nitems"), I64(self._shift)) if self._shift else self._field("nitems")

    def view(self, dtype: types.Number) -> "FlatArray":
        """An array of bytes as one of another dtype, for flat offsets only."""
        other = copy.copy(self)
        other.element, other._shift = CONTEXT.get_data_type(dtype), dtype.bitwidth.bit_length() - 4
        other.data = self.builder.bitcast(self.data, other.element.as_pointer())
        return other

    def pointer(self, offset: ir.Value, lanes: int = 1, mask: ir.Value | None = None) -> ir.Value:
        builder = self.builder
        if config.BOUNDSCHECK:
            unused = I64(64 - lanes) if mask is None else builder.ctlz(emit_bits(builder, mask), cgutils.false_bit)
            extent = builder.sub(I64(64), unused)
            outside = builder.icmp_signed(">", builder.add(offset, extent), self.size)
            outside = builder.or_(outside, builder.icmp_signed("<", offset, I64(0)))
            with builder.if_then(builder.and_(outside, builder.icmp_signed(">", extent, I64(0))), likely=False):
                CONTEXT.call_conv.return_user_exc(builder, IndexError, ("vector access is out of bounds",))
        return builder.gep(self.data, [offset])

    def offsets(self, rows: list[ir.Value], column: ir.Value) -> list[ir.Value]:
        """Of one column in these rows."""
        builder, width = self.builder, self.builder.extract_value(self._field("shape"), 1)
        return [builder.add(builder.mul(row, width), column) for row in rows]

    def get(self, offset: ir.Value) -> ir.Value:
        return self.builder.load(self.pointer(offset))

    def put(self, offset: ir.Value, value: ir.Value) -> None:
        self.builder.store(value, self.pointer(offset))

    def load(self, offset: ir.Value, lanes: int, mask: ir.Value | None = None) -> ir.Value:
        vector = ir.VectorType(self.element, lanes)
        pointer = self.builder.bitcast(self.pointer(offset, lanes, mask), vector.as_pointer())
        if mask is None:
            return self.builder.load(pointer, align=1)
        if NAME == "avx512" or (NAME == "avx2" and suffix(self.element) not in ("i8", "i16")):
            name = f"llvm.masked.load.{suffix(vector)}.p0"
            return emit_call(self.builder, name, vector, pointer, I32(1), mask, vector(None))
        return self._load_and_mask(offset, pointer, mask)

    def _load_and_mask(self, offset: ir.Value, pointer: ir.Value, mask: ir.Value) -> ir.Value:
        """Without a masked load, LLVM would branch on every lane. That is needed only at the array's end."""
        builder, vector = self.builder, pointer.type.pointee
        left, before = builder.sub(self.size, offset), builder.block
        spare = cgutils.alloca_once(builder, vector)
        with cgutils.if_unlikely(builder, builder.icmp_signed("<", left, I64(vector.count))):
            count = builder.select(builder.icmp_signed("<", left, I64(0)), I64(0), left)
            cgutils.raw_memcpy(builder, spare, pointer, count, CONTEXT.get_abi_sizeof(self.element))
            at_end = builder.block
        source = builder.phi(pointer.type)
        source.add_incoming(pointer, before)
        source.add_incoming(spare, at_end)
        return builder.select(mask, builder.load(source, align=1), vector(None))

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


def _on_array(signature: Any, emit: Callable[..., Any]) -> Lowering:
    """For an instruction whose first argument is an array: `emit` gets that as a `FlatArray`, in place of a builder."""
    return signature, lambda builder, array, *rest: emit(FlatArray(builder, signature.args[0], array), *rest)


def _emit_array(builder: ir.IRBuilder, kind: types.Array, start: ir.Value, shape: ir.Value) -> ir.Value:
    view, element = CONTEXT.make_array(kind)(CONTEXT, builder), CONTEXT.get_data_type(kind.dtype)
    lengths, strides = cgutils.unpack_tuple(builder, shape), [I64(CONTEXT.get_abi_sizeof(element))]
    for length in lengths[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    arrayobj.populate_array(view, builder.bitcast(start, element.as_pointer()), lengths, strides, strides[-1], None)
    return view._getvalue()


@instruction
def part(array: types.Array, at: types.Integer, shape: types.BaseTuple, dtype: types.NumberClass) -> Lowering:
    """An array of this shape and dtype that begins at a flat offset of another."""
    kind = types.Array(dtype.instance_type, len(shape), "C")

    def emit(flat: FlatArray, offset: ir.Value, sizes: ir.Value, _: Any) -> ir.Value:
        return _emit_array(flat.builder, kind, flat.builder.gep(flat.data, [offset]), sizes)

    return _on_array(kind(array, types.intp, types.UniTuple(types.intp, len(shape)), dtype), emit)


@instruction
def array_at(address: types.Integer, shape: types.BaseTuple, dtype: types.NumberClass) -> Lowering:
    kind = types.Array(dtype.instance_type, len(shape), "C")

    def emit(builder: ir.IRBuilder, start: ir.Value, sizes: ir.Value, _: Any) -> ir.Value:
        return _emit_array(builder, kind, builder.inttoptr(start, cgutils.voidptr_t), sizes)

    return kind(types.intp, types.UniTuple(types.intp, len(shape)), dtype), emit


@instruction
def load(array: types.Array, offset: types.Integer, lanes: types.IntegerLiteral) -> Lowering:
    vec = Vec(array.dtype, lanes.literal_value)
    return _on_array(vec(array, types.intp, lanes), lambda flat, at, _: flat.load(at, vec.lanes))


@instruction
def load_where(array: types.Array, offset: types.Integer, mask: Vec) -> Lowering:
    """Lanes outside the mask are zero, and may lie beyond the array's end."""
    vec = Vec(array.dtype, mask.lanes)
    return _on_array(vec(array, types.intp, mask), lambda flat, at, chosen: flat.load(at, vec.lanes, chosen))


@instruction
def store(array: types.Array, offset: types.Integer, value: Vec) -> Lowering:
    return _on_array(types.void(array, types.intp, Vec(array.dtype, value.lanes)), FlatArray.store)


@instruction
def store_where(array: types.Array, offset: types.Integer, value: Vec, mask: Vec) -> Lowering:
    return _on_array(types.void(array, types.intp, Vec(array.dtype, value.lanes), mask), FlatArray.store)


@instruction
def add_to(array: types.Array, offset: types.Integer, value: Vec) -> Lowering:
    signature = types.void(array, types.intp, Vec(array.dtype, value.lanes))
    return _on_array(signature, lambda flat, at, a: flat.store(at, flat.builder.fadd(flat.load(at, value.lanes), a)))


@instruction
def get(array: types.Array, offset: types.Integer) -> Lowering:
    """One value, without the check for a negative index that `array[offset]` makes."""
    return _on_array(array.dtype(array, types.intp), FlatArray.get)


@instruction
def put(array: types.Array, offset: types.Integer, value: types.Number) -> Lowering:
    return _on_array(types.void(array, types.intp, array.dtype), FlatArray.put)


@instruction
def pick_rows(indices: types.Array, offset: types.Integer, count: types.IntegerLiteral) -> Lowering:
    """`count` consecutive entries of `indices` as a tuple, which stays in scalar registers."""

    def emit(flat: FlatArray, at: ir.Value, _: ir.Value) -> ir.Value:
        values = [flat.get(flat.builder.add(at, I64(p))) for p in range(count.literal_value)]
        return cgutils.pack_array(flat.builder, [flat.builder.sext(value, I64) for value in values])

    return _on_array(types.UniTuple(types.intp, count.literal_value)(indices, types.intp, count), emit)


@instruction
def consecutive(first: types.Integer, count: types.IntegerLiteral) -> Lowering:
    """The tuple (first, first + 1, ...)."""
    steps = [I64(p) for p in range(count.literal_value)]
    signature = types.UniTuple(types.intp, len(steps))(types.intp, count)
    return signature, lambda builder, at, _: cgutils.pack_array(builder, [builder.add(at, step) for step in steps])


def _by_row(
    table: types.Array, picked: types.UniTuple, lanes: types.IntegerLiteral, emit: Callable[..., ir.Value]
) -> Lowering:
    """Join what `emit(flat, offset, lanes)` gives at one column of each picked row."""

    def join(flat: FlatArray, rows: ir.Value, j: ir.Value, _: ir.Value) -> ir.Value:
        offsets = flat.offsets(cgutils.unpack_tuple(flat.builder, rows), j)
        return emit_join(flat.builder, [emit(flat, at, lanes.literal_value) for at in offsets])

    return _on_array(Vec(table.dtype, picked.count * lanes.literal_value)(table, picked, types.intp, lanes), join)


@instruction
def spread(table: types.Array, picked: types.UniTuple, j: types.Integer, lanes: types.IntegerLiteral) -> Lowering:
    """A block that holds table[row, j] `lanes` times over, for each picked row."""
    return _by_row(table, picked, lanes, lambda flat, at, count: emit_splat(flat.builder, flat.get(at), count))


@instruction
def spread_run(
    array: types.Array, offset: types.Integer, count: types.IntegerLiteral, lanes: types.IntegerLiteral
) -> Lowering:
    """The same for `count` consecutive values."""

    def emit(flat: FlatArray, at: ir.Value, *_: ir.Value) -> ir.Value:
        values = [flat.get(flat.builder.add(at, I64(p))) for p in range(count.literal_value)]
        return emit_join(flat.builder, [emit_splat(flat.builder, value, lanes.literal_value) for value in values])

    return _on_array(Vec(array.dtype, count.literal_value * lanes.literal_value)(array, types.intp, count, lanes), emit)


@instruction
def load_rows(table: types.Array, picked: types.UniTuple, j: types.Integer, lanes: types.IntegerLiteral) -> Lowering:
    """`lanes` values from column j of each picked row, end to end."""
    return _by_row(table, picked, lanes, FlatArray.load)


@instruction
def lookup(table: types.Array, indices: Vec) -> Lowering:
    """table[indices], for a float32 table of whole registers."""

    def emit(flat: FlatArray, wanted: ir.Value) -> ir.Value:
        builder, register = flat.builder, ir.VectorType(flat.element, LANES)
        runs = emit_split(builder, wanted, LANES)

        def gather() -> ir.Value:
            parts = []
            for run in runs:
                part = register(ir.Undefined)
                for p in range(LANES):
                    index = builder.zext(builder.extract_element(run, I32(p)), I64)
                    part = builder.insert_element(part, flat.get(index), I32(p))
                parts.append(part)
            return emit_join(builder, parts)

        if NAME not in _PERMUTES:
            return gather()
        (name, most), size = _PERMUTES[NAME], flat.size
        result = cgutils.alloca_once(builder, ir.VectorType(flat.element, indices.lanes), zfill=True)
        with builder.if_else(builder.icmp_signed(">", size, I64(most))) as (large, small):
            with small, cgutils.for_range_slice(builder, I64(0), size, I64(LANES)) as (first, _):
                entries, start = flat.load(first, LANES), emit_splat(builder, builder.trunc(first, I32), indices.lanes)
                found = emit_join(builder, [emit_call(builder, name, register, entries, run) for run in runs])
                builder.store(
                    builder.select(builder.icmp_signed(">=", wanted, start), found, builder.load(result)), result
                )
            with large:
                builder.store(gather(), result)
        return builder.load(result)

    return _on_array(Vec(table.dtype, indices.lanes)(table, indices), emit)


@instruction
def append_where(array: types.Array, size: types.Integer, values: Vec, mask: Vec) -> Lowering:
    """Append the masked lanes of one int32 register and return the new size. Needs room for all LANES."""

    def emit(flat: FlatArray, end: ir.Value, register: ir.Value, chosen: ir.Value) -> ir.Value:
        builder = flat.builder
        if NAME == "avx512":
            name = f"llvm.x86.avx512.mask.compress.{suffix(register.type)}"
            flat.store(end, emit_call(builder, name, register.type, register, register, chosen))
            return builder.add(end, builder.ctpop(emit_bits(builder, chosen)))
        for p in range(LANES):
            flat.put(end, builder.extract_element(register, I32(p)))
            end = builder.add(end, builder.zext(builder.extract_element(chosen, I32(p)), I64))
        return end

    return _on_array(types.intp(array, types.intp, Vec(types.int32, LANES), mask), emit)


def _prefetcher(locality: int) -> Any:
    def function(array: types.Array, offset: types.Integer) -> Lowering:
        def emit(flat: FlatArray, at: ir.Value) -> None:
            pointer = flat.builder.bitcast(flat.builder.gep(flat.data, [at]), cgutils.voidptr_t)
            emit_call(flat.builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(locality), I32(1))

        return _on_array(types.void(array, types.intp), emit)

    return instruction(function)


# Ask for a cache line, in the L1 cache or in the L2. Any offset is harmless.
prefetch, prefetch_far = _prefetcher(3), _prefetcher(2)


@instruction
def item_size(array: types.Array) -> Lowering:
    """`array.itemsize` as a constant."""
    return types.intp(array), lambda *_: I64(array.dtype.bitwidth // 8)


@inlined
def prefetch_row(table: Array, i: int) -> None:
    width = table.shape[1]
    for j in range(0, width, CACHE_LINE // item_size(table)):
        prefetch(table, i * width + j)
    prefetch(table, i * width + width - 1)


@inlined
def rows_ahead(table: Array) -> int:
    """How many rows early to prefetch: memory answers after about 500 cycles, in which it can send 4 kB."""
    return minimum(2 + 4096 // (table.shape[1] * item_size(table)), 24)
