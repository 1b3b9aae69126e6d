"""Counters by which threads wait for each other without the GIL and without going to sleep."""

from typing import Any

from llvmlite import ir
from numba import types

from fastkmeans.kernels.jit import kernel
from fastkmeans.kernels.memory import I64, Span
from fastkmeans.kernels.rows import Longs
from fastkmeans.kernels.target import NAME
from fastkmeans.kernels.vector import I32, Lowering, emit_call, instruction

PATIENCE = 10_000  # looks of about 25 ns, which outlasts the Python between two passes
GRACE = 50  # looks, in which the thread that signalled lets go of the GIL


@instruction
def _increment(_: Any, counter: types.Array) -> Lowering:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        builder.atomic_rmw("add", Span(context, builder, counter, args[0]).array.data, I64(1), "release")

    return types.void(counter), emit


@instruction
def _look(_: Any, counter: types.Array) -> Lowering:
    """Pause, which leaves the core to its other hardware thread, and read the counter afresh."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        if NAME == "neon":
            emit_call(builder, "llvm.aarch64.isb", ir.VoidType(), I32(15))
        elif NAME != "generic":
            emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        return builder.load_atomic(Span(context, builder, counter, args[0]).array.data, "acquire", 8)

    return types.int64(counter), emit


@kernel
def signal_and_watch(raised: Longs, watched: Longs, goal: int, grace: int) -> bool:
    """Add 1 to raised[0], then wait briefly for watched[0] to reach `goal`. Returns whether it did."""
    _increment(raised)
    for _ in range(PATIENCE):
        if _look(watched) >= goal:
            for _ in range(grace):
                _look(watched)
            return True
    return False
