"""`for lo, hi in claims(share)`: the loop by which threads divide a range among themselves.

`share` is an int64 array that begins [next, stop, grain], common to all threads of one call.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from fastkmeans.kernels.vector import Lowering, instruction


class _Claims(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Claims", types.UniTuple(types.int64, 2))


@register_model(_Claims)
class _ClaimsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Claims) -> None:
        super().__init__(manager, kind, ir.IntType(64).as_pointer())


@instruction
def claims(_: Any, share: types.Array) -> Lowering:
    return _Claims()(share), lambda context, builder, _, args: context.make_array(share)(context, builder, args[0]).data


@lower_builtin("iternext", _Claims)
@iternext_impl(RefType.UNTRACKED)
def _claim_next(context: Any, builder: ir.IRBuilder, signature: Any, args: Any, result: Any) -> None:
    stop, grain = (builder.load(builder.gep(args[0], [ir.IntType(64)(field)])) for field in (1, 2))
    lo = builder.atomic_rmw("add", args[0], grain, "monotonic")
    hi = builder.add(lo, grain)
    hi = builder.select(builder.icmp_signed("<", hi, stop), hi, stop)
    result.set_valid(builder.icmp_signed("<", lo, stop))
    result.yield_(context.make_tuple(builder, signature.args[0].yield_type, [lo, hi]))
