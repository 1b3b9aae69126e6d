"""The library inside someone else's program."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import naive
import numba
import numpy as np
import pytest
import zarr
from scipy import sparse
from threadpoolctl import threadpool_limits

import fastkmeans
from fastkmeans import BisectingKMeans, KMeans, MiniBatchKMeans, parallel, warmup
from fastkmeans.kernels import target

X = naive.blobs(30_000, 8, dtype=np.float32)
posix_only = pytest.mark.skipif(os.name != "posix", reason="It needs fork or POSIX signals.")
PRELUDE = """
import numpy as np
from fastkmeans import KMeans
X = np.random.default_rng(0).random((200_000, 8), np.float32)
def fit(): return KMeans(20, random_state=0, max_iter=5, n_jobs=2).fit(X).inertia_
"""


def python(script, **options):
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=200, **options)
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout.strip()


def fit(seed, rows=X):
    return KMeans(20, random_state=seed, max_iter=10).fit(rows)


def test_many_threads_fit_and_predict_at_once(always_threaded):
    expected = [fit(seed) for seed in range(4)]
    with ThreadPoolExecutor(12) as pool:
        fits = pool.map(fit, list(range(4)) * 4)
        predictions = pool.map(expected[0].predict, [X] * 16)
        assert [model.inertia_ for model in fits] == [model.inertia_ for model in expected] * 4
        assert all(np.array_equal(labels, expected[0].labels_) for labels in predictions)


@posix_only
def test_fork_after_a_fit():
    script = """
import os, warnings
warnings.simplefilter("ignore", DeprecationWarning)
before = fit()
if os.fork() == 0:
    os._exit(fit() != before)
print(os.wait()[1])
"""
    assert python(PRELUDE + script) == "0"


def test_helper_threads_sleep_once_a_fit_is_over():
    script = """
import time
fit()
time.sleep(0.3)
before = time.process_time()
time.sleep(0.5)
print(time.process_time() - before < 0.1)
"""
    assert python(PRELUDE + script) == "True"


def test_a_thread_that_outlives_the_main_one():
    script = (
        "import threading\nthreading.Thread(target=lambda: (threading.main_thread().join(), print(fit() > 0))).start()"
    )
    assert python(PRELUDE + script) == "True"


def test_joblib_workers_are_handed_memmaps_and_give_the_same_bits():
    rows = np.tile(X, (12, 1))

    def inertia(rows):
        return type(rows), KMeans(20, random_state=0, max_iter=3).fit(rows).inertia_

    results = joblib.Parallel(2)(joblib.delayed(inertia)(rows) for _ in range(2))
    assert results == [(np.memmap, inertia(rows)[1])] * 2


def test_spawned_workers():
    script = """
import multiprocessing
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.apply(KMeans(20, random_state=0, max_iter=5).fit, (X,)).inertia_ == fit())
"""
    assert python(PRELUDE + script) == "True"


def test_beside_the_openmp_of_faiss():
    script = "import faiss\nbefore = fit()\nfaiss.Kmeans(8, 20).train(X)\nprint(fit() == before)"
    assert python(PRELUDE + script) == "True"


@posix_only
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_ctrl_c_is_answered_within_a_second(init):
    rows = np.random.default_rng(0).random((400_000, 64), np.float32)
    KMeans(3000, init=init, n_init=1, max_iter=2).fit(rows[:30_000])  # compiles
    sent, model = [], KMeans(20_000, init=init)
    timer = threading.Timer(0.7, lambda: (sent.append(time.monotonic()), os.kill(os.getpid(), signal.SIGINT)))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(rows)
    assert time.monotonic() - sent[0] < 1
    signal.signal(signal.SIGINT, previous)
    assert not hasattr(model, "n_features_in_")
    naive.assert_exact((again := fit(0)).labels_, X, again.cluster_centers_)


def test_after_warm_up_nothing_is_left_to_compile():
    script = """
import sys, fastkmeans, numba, scipy.sparse
def variants():
    modules = [module for name, module in sys.modules.items() if name.startswith("fastkmeans.kernels.")]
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


def test_no_global_state_changes_and_nothing_prints(always_threaded, capfd):
    def state():
        settings = {name: repr(value) for name, value in vars(numba.config).items() if name.isupper()}
        return settings, np.geterr(), np.random.get_state()[1].tolist(), dict(os.environ), gc.isenabled()

    before = state()
    for effort in ("fast", "standard", "best"):
        KMeans(5, effort=effort, random_state=0).fit(X).transform(X)
    fastkmeans.choose_k(X[:500], random_state=0)
    assert state() == before
    assert capfd.readouterr() == ("", "")


def test_a_thousand_fits_leak_neither_memory_nor_threads(always_threaded):
    model = KMeans(6, random_state=0, max_iter=2, n_jobs=2).fit(X[:3000])
    threads = threading.active_count()
    gc.collect()
    gc.disable()  # what only the collector can free piles up in a program that seldom triggers it
    tracemalloc.start()
    try:
        for _ in range(1000):
            model.fit(X[:3000])
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < 500_000
    assert threading.active_count() <= threads


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, BisectingKMeans])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_caches_are_freed_without_the_collector(screen, always_threaded, kind, form):
    rows = form(X[:3000])
    kind(20, random_state=0, max_iter=3).fit(rows)  # compiles
    gc.collect()
    gc.disable()
    try:
        kind(20, random_state=0, max_iter=3).fit(rows).predict(rows)
        assert not [held for held in gc.get_objects() if type(held) is parallel.Task]
    finally:
        gc.enable()


@posix_only
@pytest.mark.parametrize(("harm", "count"), [("interrupt", 2000), ("fork", 200)])
def test_random_interrupts_and_forks_from_the_first_compile_on(tmp_path, harm, count):
    command = [sys.executable, Path(__file__).with_name("stress.py"), harm, str(count)]
    cold = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    run = subprocess.run(command, capture_output=True, text=True, timeout=500, env=cold)
    assert (run.returncode, run.stderr) == (0, "")
    assert int(run.stdout) >= count


@posix_only
def test_a_process_that_is_interrupted_in_the_compiler_exits(tmp_path):
    script = """
import signal, time
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.alarm(1)
began = time.monotonic()
try:
    fit()
except KeyboardInterrupt:
    print(time.monotonic() - began < 2)
"""
    assert python(PRELUDE + script, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}) == "True"


def test_a_slow_store_holds_up_no_other_thread():
    reading, done = threading.Event(), threading.Event()

    class Slow(zarr.Array):
        __module__ = "zarr"

        def __getitem__(self, rows):
            reading.set()
            assert done.wait(60)
            return super().__getitem__(rows)

    model = KMeans.from_centers(X[:500])
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(model.predict, Slow(zarr.create_array({}, data=X)._async_array))
        assert reading.wait(60)
        labels = model.predict(X)
        done.set()
        np.testing.assert_array_equal(slow.result(), labels)


@pytest.mark.parametrize("order", ["{patch}\n{prelude}", "{prelude}\n{patch}"], ids=["patched first", "patched later"])
def test_under_gevent(order):
    patch = "from gevent import get_hub, monkey, spawn; monkey.patch_all(ssl=False)"
    script = "\nprint(len({get_hub().threadpool.apply(fit), spawn(fit).get(), fit()}))"
    assert python(order.format(patch=patch, prelude=PRELUDE) + script) == "1"


def test_with_numbas_jit_disabled(tmp_path):
    script = "print(KMeans(2, init=[[4], [11]]).fit([[2], [4], [10], [12], [3], [20], [30], [11], [25]]).inertia_)"
    assert (
        python(PRELUDE + script, env=os.environ | {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path)})
        == "150.0"
    )


def test_the_target_is_llvms_and_not_the_machines():
    script = (
        "import platform; platform.machine = lambda: {!r}\nimport fastkmeans; print(fastkmeans.kernels.target.NAME)"
    )
    assert python(script.format("AMD64" if target.NAME == "neon" else "ARM64")) == target.NAME


def test_threadpoolctl_limits_the_threads(monkeypatch):
    monkeypatch.setattr(parallel, "_usable_cores", lambda: 8)
    monkeypatch.setattr(os, "environ", {})
    for limit in (1, 3):
        with threadpool_limits(limit):
            assert [parallel.count_threads(n_jobs) for n_jobs in (None, -1, 5)] == [limit, limit, 5]


@pytest.mark.parametrize(
    ("dtype", "needed"), [(np.int32, "Bfd"), (np.int16, "Bef"), (np.int8, "Bef"), (bool, "B"), (">f4", "f")]
)
def test_warm_up_covers_every_range_of_an_integer_dtype(monkeypatch, dtype, needed):
    used = set()
    monkeypatch.setattr(warmup, "_warm_up_dtype", lambda native, metrics: used.add(native.char))
    fastkmeans.warm_up([dtype])
    assert used == set(needed)
