"""How kernels read X in its own dtype. Nothing else knows how a row is stored."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastkmeans._typing import Array, Doubles
from fastkmeans.simd.arrays import read_only
from fastkmeans.simd.memory import FlatArray
from fastkmeans.simd.target import HAS_FLOAT16
from fastkmeans.simd.vector import I32, Lowering, Vec, emit_convert, emit_join, emit_splat, instruction


class Rows(NamedTuple):
    """Consecutive rows of X. Kernels address them by their numbers in the whole of X."""

    values: Array  # read-only and C-contiguous: float64, float32, uint8, or float16 viewed as uint16
    first: int  # the number of values[0]
    factors: Doubles | None = None  # by row number: what each row is multiplied by as it is read


class Frame(NamedTuple):
    """Screens see (x - origin) * scale, so that float32 suits data of any offset and size."""

    origin: Array  # zero-padded by a vector; float32 where that holds X exactly, else float64
    scale: float  # a power of two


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


@instruction
def read(rows: types.NamedTuple, i: types.Type, j: types.Integer, lanes: types.Type, like: types.Type) -> Lowering:
    """Columns j onwards of row i, or of a tuple of rows end to end, in the dtype of `like`.

    `lanes` is a number of columns, or a mask outside which the values are zero and memory is not touched.
    """
    masked = isinstance(lanes, Vec)
    width = lanes.lanes if masked else lanes.literal_value
    several = isinstance(i, types.UniTuple)

    def emit(
        builder: ir.IRBuilder, fields: ir.Value, ids: ir.Value, column: ir.Value, mask: ir.Value, _: Any
    ) -> ir.Value:
        values, first, factors = cgutils.unpack_tuple(builder, fields)
        flat, row_ids = FlatArray(builder, rows[0], values), cgutils.unpack_tuple(builder, ids) if several else [ids]
        offsets, stored = flat.offsets([builder.sub(row, first) for row in row_ids], column), rows[0].dtype
        block = emit_join(builder, [flat.load(at, width, mask if masked else None) for at in offsets])
        if stored == types.uint16:
            block, stored = _emit_from_float16(builder, block), types.float32
        if rows[2] != types.none:
            by_row = FlatArray(builder, rows[2], factors)
            scales = emit_join(builder, [emit_splat(builder, by_row.get(row), width) for row in row_ids])
            block, stored = builder.fmul(emit_convert(builder, block, stored, types.float64), scales), types.float64
        return emit_convert(builder, block, stored, like.dtype)

    vec = Vec(like.dtype, width * (i.count if several else 1))
    return vec(rows, i if several else types.intp, types.intp, lanes, like), emit


def as_rows(values: Array, first: int = 0, factors: Doubles | None = None) -> Rows:
    return Rows(read_only(values, np.uint16 if values.dtype.char == "e" else None), first, factors)
