"""Atomic operations on raw addresses, and calls to and from C functions. Addresses and values are all int64."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastkmeans.compiler.context import CONTEXT
from fastkmeans.compiler.jit import compile_for
from fastkmeans.simd.target import NAME
from fastkmeans.simd.vector import I32, I64, Lowering, emit_call, instruction

WORD = 8  # bytes
WORDS = [types.int64(*[types.int64] * count) for count in range(4)]  # signatures, by their number of arguments
C_FUNCTION = ir.FunctionType(I64, [I64, I64])  # one that takes fewer arguments ignores the rest


def _word(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.inttoptr(address, I64.as_pointer())


@instruction
def peek(address: types.Integer) -> Lowering:
    return WORDS[1], lambda builder, at: builder.load_atomic(_word(builder, at), "seq_cst", WORD)


@instruction
def exchange(address: types.Integer, value: types.Integer) -> Lowering:
    """Returns the old value, as the next two do."""
    return WORDS[2], lambda builder, at, new: builder.atomic_rmw("xchg", _word(builder, at), new, "seq_cst")


@instruction
def fetch_add(address: types.Integer, value: types.Integer) -> Lowering:
    return WORDS[2], lambda builder, at, term: builder.atomic_rmw("add", _word(builder, at), term, "seq_cst")


@instruction
def exchange_if(address: types.Integer, expected: types.Integer, value: types.Integer) -> Lowering:
    def emit(builder: ir.IRBuilder, at: ir.Value, old: ir.Value, new: ir.Value) -> ir.Value:
        return builder.extract_value(builder.cmpxchg(_word(builder, at), old, new, "seq_cst"), 0)

    return WORDS[3], emit


@instruction
def pause() -> Lowering:
    """Leave the core to its other hardware thread for a moment."""

    def emit(builder: ir.IRBuilder) -> None:
        if NAME == "neon":
            emit_call(builder, "llvm.aarch64.isb", ir.VoidType(), I32(15))
        elif NAME != "generic":
            emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), emit


def emit_call_address(builder: ir.IRBuilder, address: ir.Value, first: ir.Value, second: ir.Value) -> ir.Value:
    return builder.call(builder.inttoptr(address, C_FUNCTION.as_pointer()), [first, second])


@instruction
def call_address(address: types.Integer, first: types.Integer, second: types.Integer) -> Lowering:
    return WORDS[3], emit_call_address


def python_api(name: str) -> Any:
    """A function of Python's C API that needs no GIL. Pass 0 for each of two arguments that it does not take."""

    def function(first: types.Integer, second: types.Integer) -> Lowering:
        return WORDS[2], lambda builder, *args: emit_call(builder, name, I64, *args)

    return instruction(function)


def emit_c_function(module: ir.Module, callee: Any, unpack: Callable[..., Any], failure: int) -> ir.Function:
    """Wrap a compiled function as a C function, which returns its integer, 0 for None, or `failure` if it raises.

    `unpack(builder, first, second)` makes its arguments out of the two words.
    """
    function = ir.Function(module, C_FUNCTION, module.get_unique_name(f"{callee.fndesc.mangled_name}.c"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder, returned = ir.IRBuilder(function.append_basic_block()), callee.signature.return_type
    CONTEXT.add_linking_libs([callee.library])
    args = unpack(builder, *function.args)
    status, result = CONTEXT.call_internal_no_propagate(builder, callee.fndesc, callee.signature, args)
    with cgutils.if_unlikely(builder, status.is_error):
        builder.ret(I64(failure))
    builder.ret(I64(0) if returned == types.none else CONTEXT.cast(builder, result, returned, types.int64))
    return function


def address_getter(function: Any) -> Any:
    """An instruction that gives the address, as a C function, of an `inlined` function of two integers."""

    def getter() -> Lowering:
        callee = compile_for(function, WORDS[2].args)
        return WORDS[0], lambda code: code.ptrtoint(emit_c_function(code.module, callee, lambda _, *a: a, 0), I64)

    return instruction(getter)
