"""Arguments that a kernel gets by their address.

Numba unpacks each array of a call anew. For a tuple of twenty arrays that takes longer than finding a row's centre.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.extending import NativeValue, models, register_model, unbox

from fastkmeans._typing import Longs
from fastkmeans.compiler.context import CONTEXT
from fastkmeans.compiler.jit import kernel
from fastkmeans.simd.memory import FlatArray
from fastkmeans.simd.vector import I64, Lowering, instruction


class Address(types.Type):
    """Of a value of the type `target`. Python passes it as an int."""

    def __init__(self, target: types.Type) -> None:
        self.target = target
        super().__init__(f"Address[{target}]")


@register_model(Address)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Address) -> None:
        super().__init__(manager, kind, I64)


@unbox(Address)
def _unbox_address(kind: Address, number: ir.Value, context: Any) -> NativeValue:
    return NativeValue(context.pyapi.long_as_longlong(number))


@instruction
def fetch(address: Address) -> Lowering:
    """The value that was pinned there."""
    pointer = CONTEXT.get_value_type(address.target).as_pointer()
    return address.target(address), lambda builder, at: builder.load(builder.inttoptr(at, pointer))


@instruction
def _write(memory: types.Array, value: types.BaseTuple) -> Lowering:
    def emit(builder: ir.IRBuilder, array: ir.Value, fields: ir.Value) -> None:
        start = FlatArray(builder, memory, array).data
        builder.store(fields, builder.bitcast(start, fields.type.as_pointer()))

    return types.void(memory, value), emit


@kernel
def pin(memory: Longs, value: tuple[Any, ...]) -> None:
    _write(memory, value)


@functools.cache
def _compile(function: Any, kinds: tuple[types.Type, ...]) -> Callable[..., Any]:
    return function.compile(kinds)


class Pinned:
    """A kernel whose first argument is always `value`. Call `code(address, *rest)` for as long as this object lives.

    The kernel gets the value with `fetch`. No types are checked, so the rest must have those of the `examples`.
    """

    def __init__(self, function: Callable[..., Any], value: tuple[Any, ...], examples: tuple[Any, ...]) -> None:
        kind, self._value = typeof(value), value
        self._memory = np.empty(CONTEXT.get_abi_sizeof(CONTEXT.get_value_type(kind)) // 8 + 1, np.int64)
        pin(self._memory, value)
        self.address = self._memory.ctypes.data
        self.code = _compile(function, (Address(kind), *map(typeof, examples)))
