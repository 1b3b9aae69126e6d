"""Compile options, and calls that skip Numba's check of types."""

import functools
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import numba
from numba._dispatcher import compute_fingerprint
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target

from fastkmeans._typing import Function
from fastkmeans.compiler.background import in_background
from fastkmeans.compiler.cache import KernelCache
from fastkmeans.compiler.context import CONTEXT
from fastkmeans.compiler.pipeline import Pipeline

# Without the runtime there is no reference counting, which costs up to 1.6x in a hot loop.
_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

if hasattr(os, "register_at_fork"):  # a fork waits for the compiler, which the child could not take over halfway
    _lock = global_compiler_lock._lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Dispatcher(CPUDispatcher):
    targetdescr = SimpleNamespace(
        target_context=CONTEXT, typing_context=cpu_target.typing_context, options=cpu_target.options
    )

    def _compilation_chain_init_hook(self) -> None:
        """Numba would import every installed package that extends it, which no kernel needs."""


def new_dispatcher(function: Callable[..., Any], **options: bool) -> Any:
    """`numba.njit` would obey NUMBA_DISABLE_JIT, and kernels are made of instructions that Python cannot run."""
    return _Dispatcher(function, targetoptions=_OPTIONS | options, pipeline_class=Pipeline)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    A kernel allocates nothing and checks no index, so its caller must get the shapes right. It does refuse an array
    that is not C-contiguous.
    """
    dispatcher = new_dispatcher(function, nogil=True)
    dispatcher._cache = KernelCache(f"{function.__module__}.{function.__qualname__}")
    dispatcher.compile = functools.partial(in_background, dispatcher.compile)
    return cast(Function, dispatcher)


def _general(kind: Any) -> Any:
    kind = numba.types.unliteral(kind)
    return numba.types.int64 if kind == numba.types.int32 else kind


def inlined(function: Function) -> Function:
    """Compile a function that only kernels call."""
    dispatcher = new_dispatcher(function, forceinline=True, no_cpython_wrapper=True)
    # Numba would compile it again for each constant argument, each counter that starts at one, and each int32.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(_general, args)), kws)
    return cast(Function, dispatcher)


def compile_for(function: Any, kinds: tuple[Any, ...]) -> Any:
    """An `inlined` function's code for these types, for an instruction that calls it."""
    function.compile(general := tuple(map(_general, kinds)))
    return function.overloads[general]


_CHECKED = numba.config.BOUNDSCHECK
_variants: dict[tuple[Any, bytes], Callable[..., Any]] = {}


def variant(function: Any, args: tuple[Any, ...]) -> Callable[..., Any]:
    """The kernel's machine code for arguments of these types. It checks no types, and must get no others."""
    key = function, compute_fingerprint(args)
    if key not in _variants:
        _variants[key] = function.compile(tuple(map(function.typeof_pyval, args)))
    return _variants[key]


class Specialized:
    """A kernel for a caller whose arguments keep their types from call to call.

    Numba takes up to 8 us to find those types, and the call itself takes 0.5 us, so this finds them once. A build with
    NUMBA_BOUNDSCHECK=1 verifies them on every call.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.code: Callable[..., Any] | None = None

    def resolve(self, args: tuple[Any, ...]) -> Callable[..., Any]:
        if self.code is None:
            self.code = variant(self.function, args)
        assert not _CHECKED or self.code is variant(self.function, args)
        return self.code

    def __call__(self, *args: Any) -> Any:
        return self.resolve(args)(*args)
