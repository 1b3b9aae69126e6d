"""Imports point one way, and the cache of kernels covers all that a kernel can see."""

import ast
from pathlib import Path

from kernels import all_kernels

import fastkmeans
from fastkmeans.compiler import cache

ROOT = Path(fastkmeans.__file__).parent
# A part may import only itself and the parts after it.
PARTS = [
    *("__init__", "warmup", "faiss", "patching", "selection", "summary", "metrics", "estimators"),
    *("algorithms", "valleys", "optimal_1d", "cuda", "dask", "sparse", "dense", "data"),
    *("threads", "simd", "rounding", "compiler"),
    *("capacity", "pickling", "plotting", "progress", "errors", "lazy", "_typing"),
]


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fastkmeans"):
            yield from (f"{node.module}.{alias.name}".split(".")[1] for alias in node.names)


def part_of(path):
    return path.relative_to(ROOT).parts[0].removesuffix(".py")


def test_imports_point_one_way():
    pairs = {(part_of(path), other) for path in ROOT.rglob("*.py") for other in imported_parts(path)}
    assert len(pairs) > 50
    assert [(part, other) for part, other in pairs if PARTS.index(other) < PARTS.index(part)] == []


def test_no_kernel_can_see_a_module_that_the_cache_leaves_out():
    covered = [path for path in ROOT.rglob("*.py") if part_of(path) not in cache.ABOVE_KERNELS | {"__init__"}]
    assert {Path(kernel.py_func.__code__.co_filename) for kernel in all_kernels()} <= set(covered)
    assert not {kernel.__module__.split(".")[1] for kernel in all_kernels()} & cache.ABOVE_KERNELS
    assert not {other for path in covered for other in imported_parts(path)} & cache.ABOVE_KERNELS
    hashed = cache._sources([str(ROOT)], "fastkmeans.")
    assert sorted(hashed) == sorted(path.read_text(encoding="utf-8").encode() for path in covered)
