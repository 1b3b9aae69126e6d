"""What the package relies on inside Numba. A hook that a new release drops would otherwise be ignored in silence."""

import inspect
import os
import threading

import numpy as np
import pytest
from kernels import uncached_kernel
from numba.core import compiler
from numba.core.compiler_lock import global_compiler_lock
from processes import PRELUDE, python

from fastkmeans.compiler import cache, context, jit, lowering, pipeline
from fastkmeans.compiler.cache import KernelCache
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.data.weights import Multipliers
from fastkmeans.progress import progress_bar
from fastkmeans.simd.arrays import read_only
from fastkmeans.simd.memory import get


def test_with_numbas_jit_disabled(tmp_path):
    script = "print(KMeans(2, init=[[4], [11]]).fit([[2], [4], [10], [12], [3], [20], [30], [11], [25]]).inertia_)"
    assert (
        python(PRELUDE + script, env=os.environ | {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path)})
        == "150.0"
    )


HOOKED = [pipeline.Pipeline, pipeline._Library, pipeline._InlineOnly, lowering.Lower, context._Context]
HOOKED += [jit._Dispatcher, KernelCache]
OVERRIDES = [
    (kind, name)
    for kind in HOOKED
    for name, member in vars(kind).items()
    if inspect.isfunction(member) and name not in ("__init__", "_paths", "_require_contiguous")
]


@pytest.mark.parametrize(("kind", "name"), OVERRIDES, ids=[f"{kind.__name__}.{name}" for kind, name in OVERRIDES])
def test_numba_calls_each_method_that_is_overridden(monkeypatch, tmp_path, kind, name):
    calls, method = [], getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *args: (calls.append(name), method(*args))[1])
    monkeypatch.setattr(cache, "_folders", lambda: [tmp_path])
    double = inlined(lambda x: 2 * x)
    assert kernel(lambda x: double(x) + 1)(20) == 41
    assert calls


def test_the_passes_that_are_left_out_or_replaced_exist(monkeypatch):
    seen, build = {}, compiler.DefaultPassBuilder.define_nopython_pipeline

    def recorded(state):
        seen["manager"] = build(state)
        seen["before"] = {step.__name__ for step, _ in seen["manager"].passes}
        return seen["manager"]

    monkeypatch.setattr(compiler.DefaultPassBuilder, "define_nopython_pipeline", recorded)
    assert uncached_kernel(lambda: 1)() == 1
    after = {step.__name__ for step, _ in seen["manager"].passes}
    assert seen["before"] - after == pipeline.UNUSED_PASSES | {"NativeLowering"}


def test_a_kernel_is_compiled_in_the_background_without_reference_counts(monkeypatch, tmp_path):
    threads, compile_extra = [], pipeline.Pipeline.compile_extra
    monkeypatch.setattr(cache, "_folders", lambda: [tmp_path])
    monkeypatch.setattr(
        pipeline.Pipeline,
        "compile_extra",
        lambda *args: (threads.append(threading.get_ident()), compile_extra(*args))[1],
    )
    first = kernel(lambda array: get(array, 0))
    assert first(np.ones(1)) == 1
    assert threads and threading.get_ident() not in threads
    (code,) = first.inspect_llvm().values()
    assert "PyEval_SaveThread" in code
    assert "NRT_incref" not in code


def test_an_inlined_function_is_compiled_once_for_all_integers():
    double = inlined(lambda x: 2 * x)
    assert uncached_kernel(lambda x: double(1) + double(2) + double(x))(np.int32(3)) == 12
    assert len(double.signatures) == 1


def test_the_fingerprint_tells_apart_what_needs_other_machine_code():
    rows = np.ones((3, 3))
    others = [rows, rows.T, rows[:, ::2], rows[0], rows.astype(np.float32), read_only(rows), 1, 1.0, True, None]
    assert len({jit.compute_fingerprint((Multipliers(other, True),)) for other in others}) == len(others)


def test_a_fork_waits_on_the_lock_that_the_compiler_holds():
    with global_compiler_lock:
        assert global_compiler_lock._lock._is_owned()


def test_a_bar_says_when_it_waits_for_the_compiler(capsys):
    with progress_bar(True, "work", 1) as tick:
        assert "compiling" not in capsys.readouterr().err
        double = inlined(lambda x: 2 * x)
        uncached_kernel(lambda x: double(x))(1)
        assert capsys.readouterr().err.count("compiling") == 1
        tick()
    assert "compiling" not in capsys.readouterr().err
