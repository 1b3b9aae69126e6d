"""`warm_up` compiles all that later calls need."""

import numpy as np
import pytest
from processes import PRELUDE, python

import fastkmeans
from fastkmeans import warmup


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
    ("dtype", "needed"), [(np.int32, "Bfd"), (np.int16, "Bef"), (np.int8, "Bef"), (bool, "B"), (">f4", "f")]
)
def test_warm_up_covers_every_range_of_an_integer_dtype(monkeypatch, dtype, needed):
    used = set()
    monkeypatch.setattr(warmup, "_warm_up_dtype", lambda native, metrics: used.add(native.char))
    fastkmeans.warm_up([dtype])
    assert used == set(needed)
