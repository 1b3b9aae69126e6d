"""How kernels read X in its own dtype. Nothing else knows how a row is stored."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from fastkmeans.kernels.jit import inlined
from fastkmeans.kernels.memory import Span, get
from fastkmeans.kernels.target import HAS_FLOAT16
from fastkmeans.kernels.vector import I32, Lowering, Vec, emit_convert, emit_join, emit_splat, instruction

Array = NDArray[Any]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]


class Rows(NamedTuple):
    """Consecutive rows of X. Kernels address them by their numbers in the whole of X."""

    values: Array  # read-only and C-contiguous: float64, float32, uint8, or float16 viewed as uint16
    first: int  # the number of values[0]
    factors: Doubles | None = None  # by row number: what each row is multiplied by as it is read


class Frame(NamedTuple):
    """Screens see (x - origin) * scale, so that float32 suits data of any offset and size."""

    origin: Array  # zero-padded by a vector; float32 where that holds X exactly, else float64
    scale: float  # a power of two


def _emit_from_float16(builder: ir.IRBuilder, halves: ir.Value) -> ir.Value:
    lanes = halves.type.count
    floats, words = ir.VectorType(ir.FloatType(), lanes), ir.VectorType(I32, lanes)
    if HAS_FLOAT16:
        return builder.fpext(builder.bitcast(halves, ir.VectorType(ir.HalfType(), lanes)), floats)
    # LLVM would call a runtime routine that Numba does not link, so move the fields and rebias by a product.
    moved = builder.and_(builder.shl(builder.sext(halves, words), words([13] * lanes)), words([-0x70002000] * lanes))
    exponent = words([0x0F800000] * lanes)
    special = builder.icmp_signed("==", builder.and_(moved, exponent), exponent)
    moved = builder.select(special, builder.or_(moved, words([0x7F800000] * lanes)), moved)
    return builder.fmul(builder.bitcast(moved, floats), floats([2.0**112] * lanes))


@instruction
def read(
    _: Any, rows: types.NamedTuple, i: types.Type, j: types.Integer, lanes: types.Type, like: types.Type
) -> Lowering:
    """Columns j onwards of row i, or of a tuple of rows end to end, in the dtype of `like`.

    `lanes` is a number of columns, or a mask outside which the values are zero and memory is not touched.
    """
    masked = isinstance(lanes, Vec)
    width = lanes.lanes if masked else lanes.literal_value
    several = isinstance(i, types.UniTuple)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        values, first, factors = cgutils.unpack_tuple(builder, args[0])
        span = Span(context, builder, rows[0], values)
        numbers = cgutils.unpack_tuple(builder, args[1]) if several else [args[1]]
        d = builder.extract_value(span.array.shape, 1)
        offsets = [builder.add(builder.mul(builder.sub(row, first), d), args[2]) for row in numbers]
        block = emit_join(builder, [span.load(at, width, args[3] if masked else None) for at in offsets])
        stored = rows[0].dtype
        if stored == types.uint16:
            block, stored = _emit_from_float16(builder, block), types.float32
        if rows[2] != types.none:
            by_row = Span(context, builder, rows[2], factors)
            scales = emit_join(builder, [emit_splat(builder, by_row.get(row), width) for row in numbers])
            block, stored = (
                builder.fmul(emit_convert(context, builder, block, stored, types.float64), scales),
                types.float64,
            )
        return emit_convert(context, builder, block, stored, like.dtype)

    vec = Vec(like.dtype, width * (i.count if several else 1))
    return vec(rows, i if several else types.intp, types.intp, lanes, like), emit


@inlined
def weight_of(weights: Doubles, i: int) -> float:
    """An empty array stands for weights of 1."""
    return get(weights, i) if weights.size else 1.0
