"""The package's kernels, and the way to compile others that test their parts."""

import sys

from numba.core.registry import CPUDispatcher

from fastkmeans.compiler.cache import KernelCache
from fastkmeans.compiler.jit import new_dispatcher


def all_kernels():
    modules = [module for name, module in sys.modules.items() if name.startswith("fastkmeans.")]
    values = [value for module in modules for value in vars(module).values()]
    return {value for value in values if isinstance(value, CPUDispatcher) and isinstance(value._cache, KernelCache)}


def uncached_kernel(function):
    """The cache would not notice an edit to a test."""
    return new_dispatcher(function)
