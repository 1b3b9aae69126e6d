"""Kernels refuse arrays that they would misread, and a checked build catches every kind of stray access."""

import contextlib
import functools
import os

import naive
import numpy as np
import pytest
from processes import python

from fastkmeans import KMeans
from fastkmeans.compiler import jit
from fastkmeans.data.protocol import Access
from fastkmeans.dense.data import DenseData
from fastkmeans.dense.exact import own_distances
from fastkmeans.dense.rows import typed_rows
from fastkmeans.simd import target
from fastkmeans.threads.task import Task


def test_the_target_is_llvms_and_not_the_machines():
    script = "import platform; platform.machine = lambda: {!r}\nimport fastkmeans; print(fastkmeans.simd.target.NAME)"
    assert python(script.format("AMD64" if target.NAME == "neon" else "ARM64")) == target.NAME


CENTERS = np.arange(12.0).reshape(4, 3)
MISLAID = {
    "fortran": np.asfortranarray(CENTERS),
    "strided": np.repeat(CENTERS, 2, axis=1)[:, ::2],
    "padded": np.tile(CENTERS, 2)[:, :3],
    "reversed": CENTERS[::-1],
    "broadcast": np.broadcast_to(CENTERS[0], (4, 3)),
}


@pytest.mark.parametrize("layout", MISLAID)
@pytest.mark.parametrize("specialized", [False, True])
def test_a_kernel_refuses_an_array_that_is_not_contiguous(monkeypatch, layout, specialized):
    """That holds inside a tuple too, and for a kernel whose types were found on an earlier call."""
    monkeypatch.setattr(jit, "variant", functools.partial(once, jit.variant, {}))
    typed = typed_rows.py_func
    measure, labels, out = Task(own_distances, 1), np.arange(4, dtype=np.int32), np.empty(4)
    for args in ((typed(CENTERS), MISLAID[layout]), (typed(MISLAID[layout]), CENTERS)):
        if specialized:
            assert measure.run((typed(CENTERS), CENTERS, labels, out), range(4), 1) == 0
        with pytest.raises(TypeError, match="not C-contiguous"):
            measure.run((*args, labels, out), range(4), 1)


def once(variant, found, *args):
    """A build with bounds checks would notice the change of types before the kernel does."""
    return found.get("code") or found.setdefault("code", variant(*args))


def test_centres_in_fortran_order_get_right_labels_or_an_error(screen):
    X = naive.blobs(500, 6)
    centers = np.asfortranarray(X[:20])
    with contextlib.suppress(TypeError):
        naive.assert_exact(DenseData(X, None, Access()).predict(centers), X, centers)
    naive.assert_exact(KMeans.from_centers(centers).predict(X), X, centers)


STRAY_ACCESSES = """
import numpy as np
from fastkmeans.compiler.jit import new_dispatcher
from fastkmeans.dense.rows import as_rows, read, typed_rows
from fastkmeans.simd.memory import *
from fastkmeans.simd.ops import *

table, ids = np.zeros((1, 128), np.float32), np.zeros(128, np.int32)
# Each access, and the last offset at which it is in bounds.
for access, last in {
    "get(table, at)": 127,
    "put(table, at, 1)": 127,
    "load(table, at, 8)": 120,
    "load_where(table, at, lane_numbers(8) < 3)": 125,
    "store(table, at, splat(np.float32(0), 8))": 120,
    "store_where(table, at, splat(np.float32(0), 8), lane_numbers(8) < 3)": 125,
    "add_to(table, at, splat(np.float32(0), 8))": 120,
    "spread(table, (0, 0), at, 4)": 127,
    "load_rows(table, (0, 0), at, 4)": 124,
    "pick_rows(ids, at, 4)": 124,
    "lookup(table, splat(np.int32(at), LANES))": 127,
    "append_where(ids, at, lane_numbers(LANES), lane_numbers(LANES) >= 0)": 128 - LANES,
    "read(typed_rows(table), 0, at, 8, table)": 120,
    "read(rows, 0, at, 8, table)": 120,
}.items():
    exec(f"def function(table, rows, ids, at): {access}")
    kernel = new_dispatcher(function)
    for at in (-1, 0, last, last + 1):
        try:
            kernel(table, as_rows(table), ids, at)
            caught = False
        except IndexError:
            caught = True
        if caught != (not 0 <= at <= last):
            print(access, at)
"""


def test_a_checked_build_catches_every_stray_access():
    assert python(STRAY_ACCESSES, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}) == ""
