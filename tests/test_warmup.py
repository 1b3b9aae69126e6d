"""`warm_up` compiles all that later calls need."""

from pathlib import Path

import kernels
import numpy as np
import pytest
from processes import PRELUDE, python

import fastkmeans
from fastkmeans import warmup
from fastkmeans.simd.target import HAS_INT8_DOT


def test_after_warm_up_nothing_is_left_to_compile():
    script = """
import sys, fastkmeans, numba, scipy.sparse
def variants():
    modules = [module for name, module in sys.modules.items() if name.startswith("fastkmeans.")]
    kernels = {value for module in modules for value in vars(module).values() if numba.extending.is_jitted(value)}
    return {(kernel.__name__, str(signature)) for kernel in kernels for signature in kernel.signatures}
fastkmeans.warm_up([np.float32], ["euclidean"])
before = variants()
for rows, k in [(X[:100], 3), (X[:30_000], 50), (X.reshape(-1, 400), 200), (scipy.sparse.csr_array(X[:500]), 4)]:
    for options in ({}, {"init": "random", "n_init": 1}, {"effort": "fast"}):
        model = KMeans(k, max_iter=3, **options).fit(rows)
        model.predict(rows), model.predict(rows[:1]), model.transform(rows), model.nearest(rows, 2), model.score(rows)
    model.nearest(rows[:50], k), model.predict(rows[:100])
    fastkmeans.MiniBatchKMeans(k).fit(rows).partial_fit(rows).partial_fit(rows * 9)
print(variants() - before)
"""
    assert python(PRELUDE + script) == "set()"


@pytest.mark.parametrize(
    ("dtype", "needed"), [(np.int32, "Bbfd"), (np.int16, "Bbef"), (np.int8, "b"), (bool, "B"), (">f4", "f")]
)
def test_warm_up_covers_every_range_of_an_integer_dtype(monkeypatch, dtype, needed):
    used = set()
    monkeypatch.setattr(warmup, "_list_steps", lambda natives, _: [lambda: used.update(kind.char for kind in natives)])
    fastkmeans.warm_up([dtype])
    assert used == set(needed)


def test_warm_up_reaches_every_kernel():
    script = """
import fastkmeans, kernels
fastkmeans.warm_up(n_jobs=1)
print(*sorted(kernel.__name__ for kernel in kernels.all_kernels() if not kernel.signatures))
"""
    left = python(script, cwd=Path(kernels.__file__).parent).split()
    assert left == ([] if HAS_INT8_DOT else ["assign_by_lists", "encode_listed", "encode_rows", "screen_by_codes"])


def test_warm_up_shows_a_bar_and_leaves_the_random_state_alone(monkeypatch, capsys):
    monkeypatch.setattr(warmup, "_list_steps", lambda *_: [warmup._use_small_fits, warmup._use_others])
    before = np.random.get_state()[1:3]
    fastkmeans.warm_up(n_jobs=1, progress=True)
    assert "3/3" in capsys.readouterr().err
    np.testing.assert_equal(np.random.get_state()[1:3], before)


@pytest.mark.parametrize("options", [{"metrics": ["l1"]}, {"n_jobs": 0}, {"progress": "yes"}])
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(ValueError, match="warm_up"):
        fastkmeans.warm_up(**options)


def test_a_second_dtype_or_metric_compiles_no_screen():
    script = """
import kernels
def variants():
    return {(kernel.__name__, signature) for kernel in kernels.all_kernels() for signature in kernel.signatures}
def fit(dtype, metric):
    for rows, k in [(X[:100], 3), (X, 50), (X.reshape(-1, 400), 200)]:
        KMeans(k, max_iter=9, metric=metric, random_state=0).fit((1 + 20 * abs(rows)).astype(dtype))
fit("float32", "euclidean")
before = variants()
for dtype, metric in [("f8", "euclidean"), ("f2", "euclidean"), ("u1", "euclidean"), ("f4", "cosine")]:
    fit(dtype, metric)
print(*sorted(name for name, _ in variants() - before))
"""
    assert set(python(PRELUDE + script, cwd=Path(kernels.__file__).parent).split()) <= {
        *("measure_lengths", "project_means", "own_distances", "reanchor_cancelled")  # a few lines each
    }
