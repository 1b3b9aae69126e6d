"""Kernels whose work several threads share.

Such a kernel loops with `for lo, hi in claim_ranges(job)`. All threads of one call have the same `job`, an int64 array
that begins [next, stop, grain], and each turn of the loop takes the next `grain` items.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from fastkmeans._typing import Longs
from fastkmeans.compiler.context import CONTEXT
from fastkmeans.compiler.jit import compile_for, inlined, kernel
from fastkmeans.simd.memory import FlatArray
from fastkmeans.simd.vector import I64, Lowering, instruction
from fastkmeans.threads.native import WORD, emit_c_function, emit_call_address
from fastkmeans.threads.pool import ARGUMENTS, BODY, COMMON, FAILED, FAN_OUT, HEADER, HELPERS, SLOT, STAGE


def threaded(function: Callable[..., int | None]) -> Callable[..., int]:
    """Compile `function(job, *args, *scratch)` as the kernel `(job, args, scratch)`, which a `Task` runs.

    Each thread calls the function with the same job, and the results, if any, are added up. `scratch` holds the
    calling thread's own arguments. If job[STAGE] is not 0, the kernel only copies them to the slot there, and the
    others to the job's header.
    """
    body = inlined(function)

    @instruction
    def launch(job: types.Array, args: types.BaseTuple, scratch: types.BaseTuple) -> Lowering:
        callee = compile_for(body, (job, *args, *scratch))
        return types.int64(job, args, scratch), partial(_emit_launch, callee, job)

    def entry(job: Longs, args: tuple[Any, ...], scratch: tuple[Any, ...]) -> int:
        return launch(job, args, scratch)

    # The names tell kernels apart, in the cache and in the linker.
    entry.__module__, entry.__qualname__ = function.__module__, f"{function.__name__}_threaded"
    entry.__name__, entry.__doc__ = function.__name__, function.__doc__
    return kernel(entry)


def _emit_launch(
    callee: Any, kind: types.Array, builder: ir.IRBuilder, job: ir.Value, args: ir.Value, own: ir.Value
) -> ir.Value:
    flat = FlatArray(builder, kind, job)
    common = cgutils.make_anonymous_struct(builder, [job, *cgutils.unpack_tuple(builder, args)])
    common_size, own_size = (CONTEXT.get_abi_sizeof(part.type) for part in (common, own))
    assert common_size <= (HEADER - COMMON) * WORD and own_size <= SLOT * WORD

    def unpack(inner: ir.IRBuilder, *addresses: ir.Value) -> list[ir.Value]:
        pointers = map(inner.inttoptr, addresses, (common.type.as_pointer(), own.type.as_pointer()))
        return [value for pointer in pointers for value in cgutils.unpack_tuple(inner, inner.load(pointer))]

    def is_set(field: int) -> ir.Value:
        return builder.icmp_signed("!=", flat.get(I64(field)), I64(0))

    body = emit_c_function(builder.module, callee, unpack, FAILED)
    on_stack = [cgutils.alloca_once_value(builder, part) for part in (common, own)]
    common_at, own_at = (builder.ptrtoint(pointer, I64) for pointer in on_stack)
    result = cgutils.alloca_once_value(builder, I64(0))
    with builder.if_else(is_set(STAGE)) as (staging, running):
        with staging:
            kept = flat.pointer(I64(COMMON)), flat.pointer(flat.get(I64(STAGE)))
            for target, pointer, size in zip(kept, on_stack, (common_size, own_size), strict=True):
                cgutils.raw_memcpy(builder, target, pointer, I64(size), 1)
            flat.put(I64(BODY), builder.ptrtoint(body, I64))
            flat.put(I64(ARGUMENTS), builder.ptrtoint(kept[0], I64))
        with running, builder.if_else(is_set(HELPERS)) as (together, alone):
            with together:
                flat.put(I64(BODY), builder.ptrtoint(body, I64))
                flat.put(I64(ARGUMENTS), common_at)
                address = builder.ptrtoint(flat.data, I64)
                builder.store(emit_call_address(builder, flat.get(I64(FAN_OUT)), address, own_at), result)
            with alone:
                builder.store(builder.call(body, [common_at, own_at]), result)
    with cgutils.if_unlikely(builder, builder.icmp_signed("<", builder.load(result), I64(FAILED // 2))):
        CONTEXT.call_conv.return_user_exc(builder, IndexError, ("a kernel's access is out of bounds",))
    return builder.load(result)


class _Ranges(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Ranges", types.UniTuple(types.int64, 2))


@register_model(_Ranges)
class _RangesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Ranges) -> None:
        super().__init__(manager, kind, I64.as_pointer())


@instruction
def claim_ranges(job: types.Array) -> Lowering:
    return _Ranges()(job), lambda builder, value: FlatArray(builder, job, value).data


@lower_builtin("iternext", _Ranges)
@iternext_impl(RefType.UNTRACKED)
def _claim_next(context: Any, builder: ir.IRBuilder, signature: Any, args: Any, result: Any) -> None:
    stop, grain = (builder.load(builder.gep(args[0], [I64(field)])) for field in (1, 2))
    lo = builder.atomic_rmw("add", args[0], grain, "monotonic")
    hi = builder.add(lo, grain)
    hi = builder.select(builder.icmp_signed("<", hi, stop), hi, stop)
    result.set_valid(builder.icmp_signed("<", lo, stop))
    result.yield_(context.make_tuple(builder, signature.args[0].yield_type, [lo, hi]))
