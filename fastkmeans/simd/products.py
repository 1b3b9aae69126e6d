"""Dot products of the small integers that lie together in one 32-bit lane."""

from collections.abc import Callable

from llvmlite import binding, ir
from numba import types

from fastkmeans.simd.ops import emit_fold
from fastkmeans.simd.target import INT8_DOT, LANES, NAME
from fastkmeans.simd.vector import I32, Lowering, Vec, arithmetic, emit_call, emit_join, emit_split, instruction

# LLVM fuses these with a following addition where the CPU has VNNI.
_PAIR_PRODUCTS = {"avx512": "llvm.x86.avx512.pmaddw.d.512", "avx2": "llvm.x86.avx2.pmadd.wd"}
_BYTES, _SHORTS, _WORDS = (ir.VectorType(ir.IntType(bits), 32 * LANES // bits) for bits in (8, 16, 32))


def _by_register(emit: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    def emit_all(builder: ir.IRBuilder, *blocks: ir.Value) -> ir.Value:
        parts = [emit_split(builder, block, 32 * LANES // block.type.element.width) for block in blocks]
        return emit_join(builder, [emit(builder, *registers) for registers in zip(*parts, strict=True)])

    return emit_all


def _emit_portably(builder: ir.IRBuilder, kind: ir.VectorType, *registers: ir.Value) -> ir.Value:
    a, b = (builder.sext(builder.bitcast(register, kind), ir.VectorType(I32, kind.count)) for register in registers)
    return emit_fold(builder, arithmetic("add"), types.int32, builder.mul(a, b), LANES)


def _emit_pair_products(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    if NAME not in _PAIR_PRODUCTS:
        return _emit_portably(builder, _SHORTS, a, b)
    return emit_call(builder, _PAIR_PRODUCTS[NAME], _WORDS, builder.bitcast(a, _SHORTS), builder.bitcast(b, _SHORTS))


def _emit_int8_products(builder: ir.IRBuilder, sums: ir.Value, rows: ir.Value, centers: ir.Value) -> ir.Value:
    if not INT8_DOT.instruction:
        return builder.add(sums, _emit_portably(builder, _BYTES, rows, centers))
    name = f"llvm.{INT8_DOT.instruction}"
    as_words = "vpdpbusd" in name and binding.llvm_version_info[0] < 22  # which changed the declared operands
    operands = [builder.bitcast(register, _WORDS if as_words else _BYTES) for register in (rows, centers)]
    if INT8_DOT.sum_bits == 16:
        return builder.add(sums, emit_call(builder, name, _SHORTS, *operands))
    return emit_call(builder, name, _WORDS, sums, *operands)


@instruction
def pair_products(a: Vec, b: Vec) -> Lowering:
    """In each int32 lane, the dot product of the two int16 that a and b hold there."""
    return a(a, b), _by_register(_emit_pair_products)


@instruction
def add_int8_products(sums: Vec, rows: Vec, centers: Vec) -> Lowering:
    """Add rows * centers to sums of `INT8_DOT.sum_bits`, which wrap around. The others have four bytes to a lane."""
    return sums(sums, rows, centers), _by_register(_emit_int8_products)


@instruction
def widen_sums(sums: Vec) -> Lowering:
    """Those sums as one int32 for each lane of their operands."""
    if sums.dtype == types.int32:
        return sums(sums), lambda _, value: value
    ones = _SHORTS([1] * _SHORTS.count)
    return Vec(types.int32, sums.lanes // 2)(sums), _by_register(lambda code, a: _emit_pair_products(code, a, ones))
