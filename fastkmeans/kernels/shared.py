"""Kernels whose work several threads can share."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import I64, Span
from fastkmeans.kernels.native import WORD, compile_for, emit_c_function, emit_call_address
from fastkmeans.kernels.pool import ARGUMENTS, BODY, FAILED, FAN_OUT, HELPERS, SLOT, STAGE
from fastkmeans.kernels.rows import Longs
from fastkmeans.kernels.vector import Lowering, instruction


def shared(function: Callable[..., int]) -> Callable[..., int]:
    """Compile `function(share, *args, *scratch)` as the kernel `(job, args, scratch)`, which a `Task` runs.

    Each thread calls the function with the job as its `share`, and the results are added up. `scratch` holds the
    calling thread's own arguments. If job[STAGE] is not 0, the kernel only copies them to the helper's slot there.
    """
    body = inlined(function)

    @instruction
    def launch(_: Any, job: types.Array, args: types.BaseTuple, scratch: types.BaseTuple) -> Lowering:
        callee = compile_for(body, (job, *args, *scratch))
        return types.int64(job, args, scratch), lambda context, builder, signature, values: _emit_launch(
            context, builder, callee, job, *values
        )

    def entry(job: Longs, args: tuple[Any, ...], scratch: tuple[Any, ...]) -> int:
        return launch(job, args, scratch)

    # The names tell kernels apart, in the cache and in the linker.
    entry.__module__, entry.__qualname__ = function.__module__, f"{function.__name__}_shared"
    entry.__name__, entry.__doc__ = function.__name__, function.__doc__
    return kernel(entry)


def _emit_launch(
    context: Any, builder: ir.IRBuilder, callee: Any, kind: types.Array, job: ir.Value, args: ir.Value, own: ir.Value
) -> ir.Value:
    span = Span(context, builder, kind, job)
    common = cgutils.make_anonymous_struct(builder, [job, *cgutils.unpack_tuple(builder, args)])
    assert context.get_abi_sizeof(own.type) <= SLOT * WORD

    def unpack(inner: ir.IRBuilder, *addresses: ir.Value) -> list[ir.Value]:
        pointers = (
            inner.inttoptr(at, part.type.as_pointer()) for at, part in zip(addresses, (common, own), strict=True)
        )
        return [value for pointer in pointers for value in cgutils.unpack_tuple(inner, inner.load(pointer))]

    def is_set(field: int) -> ir.Value:
        return builder.icmp_signed("!=", span.get(I64(field)), I64(0))

    body = emit_c_function(context, builder.module, callee, unpack, FAILED)
    common_at, own_at = (builder.ptrtoint(cgutils.alloca_once_value(builder, part), I64) for part in (common, own))
    result = cgutils.alloca_once_value(builder, I64(0))
    with builder.if_else(is_set(STAGE)) as (staging, running):
        with staging:
            builder.store(own, builder.bitcast(span.pointer(span.get(I64(STAGE)), SLOT), own.type.as_pointer()))
        with running, builder.if_else(is_set(HELPERS)) as (together, alone):
            with together:
                builder.store(builder.ptrtoint(body, I64), span.pointer(I64(BODY)))
                builder.store(common_at, span.pointer(I64(ARGUMENTS)))
                address = builder.ptrtoint(span.array.data, I64)
                builder.store(emit_call_address(builder, span.get(I64(FAN_OUT)), address, own_at), result)
            with alone:
                builder.store(builder.call(body, [common_at, own_at]), result)
    with cgutils.if_unlikely(builder, builder.icmp_signed("<", builder.load(result), I64(FAILED // 2))):
        context.call_conv.return_user_exc(builder, IndexError, ("a kernel's access is out of bounds",))
    return builder.load(result)
