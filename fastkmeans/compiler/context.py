"""Numba's contexts as kernels use them. Other code in the process keeps Numba's own."""

import copy
import functools
from types import SimpleNamespace
from typing import Any

from numba import types
from numba.core import codegen, cpu, datamodel
from numba.core.datamodel.models import PrimitiveModel
from numba.core.registry import cpu_target

from fastkmeans.compiler.cpu import CPU_NAME, LLVM_FEATURES


class _Codegen(codegen.JITCPUCodegen):
    def _get_host_cpu_name(self) -> str:
        return CPU_NAME

    def _get_host_cpu_features(self) -> str:
        return LLVM_FEATURES


class _Context(cpu.CPUContext):
    def get_arg_packer(self, kinds: Any) -> Any:
        """Pass a named tuple as one value. Taking it apart at each call would be a third of all the code."""
        models = self.data_model_manager

        def lookup(kind: Any) -> Any:
            whole = isinstance(kind, types.BaseNamedTuple)
            return PrimitiveModel(models, kind, models[kind].get_value_type()) if whole else models[kind]

        return datamodel.ArgPacker(SimpleNamespace(lookup=lookup), kinds)


# The copy shares the registries of implementations, which are slow to load.
CONTEXT = copy.copy(cpu_target.target_context)
CONTEXT.__class__, CONTEXT._internal_codegen, CONTEXT.cached_internal_func = _Context, _Codegen("fastkmeans"), {}


@functools.cache
def _resolve(function: Any, args: tuple[Any, ...], keywords: tuple[Any, ...]) -> Any:
    return cpu_target.typing_context.resolve_function_type(function, args, dict(keywords))


class Typing:
    """Remembers the types of calls. Numba would try all its templates for each operator, on each round of inference."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)

    def resolve_function_type(self, function: Any, args: Any, keywords: Any) -> Any:
        return _resolve(function, tuple(args), tuple(dict(keywords).items()))
