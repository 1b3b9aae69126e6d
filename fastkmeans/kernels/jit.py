"""Compile options, and the on-disk cache of compiled kernels."""

import contextlib
import functools
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba._dispatcher import compute_fingerprint
from numba.core import caching, serialize

from fastkmeans.kernels.pipeline import Pipeline

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the runtime there is no reference counting, which costs up to 1.6x in a hot loop.
_OPTIONS = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "pipeline_class": Pipeline,
}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


def _general(kind: Any) -> Any:
    kind = numba.types.unliteral(kind)
    return numba.types.int64 if kind == numba.types.int32 else kind


def inlined(function: Function) -> Function:
    """Compile a function that only kernels call."""
    dispatcher = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    # Numba would compile it again for each constant argument, each counter that starts at one, and each int32.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(_general, args)), kws)
    return cast(Function, dispatcher)


_variants: dict[tuple[Any, bytes], Callable[..., Any]] = {}


def variant(function: Any, args: tuple[Any, ...]) -> Callable[..., Any]:
    """The kernel's machine code for arguments of these types. It checks no types, and must get no others."""
    key = function, compute_fingerprint(args)
    if key not in _variants:
        _variants[key] = function.compile(tuple(map(function.typeof_pyval, args)))
    return _variants[key]


class Pinned:
    """A kernel for a caller whose arguments keep their types. Typing them takes up to 8 us, and the call 0.5."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.code: Callable[..., Any] | None = None

    def resolve(self, args: tuple[Any, ...]) -> Callable[..., Any]:
        if self.code is None:
            self.code = variant(self.function, args)
        assert not numba.config.BOUNDSCHECK or self.code is variant(self.function, args)
        return self.code

    def __call__(self, *args: Any) -> Any:
        return self.resolve(args)(*args)


@functools.cache
def _sources_digest() -> bytes:
    files = sorted(resources.files(__package__).iterdir(), key=lambda file: file.name)
    return hashlib.sha256(b"".join(file.read_bytes() for file in files if file.name.endswith(".py"))).digest()


def _seal(payload: bytes) -> bytes:
    return hashlib.sha256(_sources_digest() + payload).digest()


class _KernelCache(caching.NullCache):
    """One sealed file per compiled variant, in the folder that Numba would use.

    Numba's own cache misses edits to callees in other files, raises on a truncated file or when no folder is
    writable, and shares an index that concurrent compilers can cross. Here each of those is a cache miss.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _locate(self, signature: Any, context: Any) -> tuple[Any, Path]:
        store = caching.CompileResultCacheImpl(self._function)  # RuntimeError if no folder is writable
        settings = (numba.__version__, sys.version, numba.config.BOUNDSCHECK, context.codegen().magic_tuple())
        variant = hashlib.sha256(repr((str(signature), settings)).encode()).hexdigest()[:20]
        name = f"{self._function.__module__}.{self._function.__name__}.{variant}.nbc"
        return store, Path(store.locator.get_cache_path(), name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with contextlib.suppress(OSError, RuntimeError):
            store, path = self._locate(signature, context)
            content = path.read_bytes()
            seal, payload = content[:32], content[32:]
            if seal == _seal(payload):
                return store.rebuild(context, pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            store, path = self._locate(signature, compiled.target_context)
            payload = serialize.dumps(store.reduce(compiled))
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            draft.write_bytes(_seal(payload) + payload)
            draft.replace(path)
