"""Ctrl-C and forks."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import naive
import numpy as np
import pytest
from processes import PRELUDE, posix_only, python

from fastkmeans import KMeans, KMeansMany

X = naive.blobs(30_000, 8, dtype=np.float32)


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


def seconds_to_stop(call):
    sent = []
    timer = threading.Timer(0.7, lambda: (sent.append(time.monotonic()), os.kill(os.getpid(), signal.SIGINT)))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        call()
    signal.signal(signal.SIGINT, previous)
    return time.monotonic() - sent[0]


@posix_only
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_ctrl_c_is_answered_within_a_second(init):
    rows = np.random.default_rng(0).random((400_000, 64), np.float32)
    KMeans(3000, init=init, n_init=1, max_iter=2).fit(rows[:30_000])  # compiles
    model = KMeans(20_000, init=init)
    assert seconds_to_stop(lambda: model.fit(rows)) < 1
    assert not hasattr(model, "n_features_in_")
    naive.assert_exact((again := KMeans(20, max_iter=10).fit(X)).labels_, X, again.cluster_centers_)


@posix_only
def test_ctrl_c_is_answered_among_many_problems():
    problems = np.broadcast_to(np.random.default_rng(0).random((20_000, 2)), (2000, 20_000, 2))
    KMeansMany(2, max_iter=1).fit(problems[:9])  # compiles
    model = KMeansMany(400, tol=0)
    assert seconds_to_stop(lambda: model.fit(problems)) < 1
    assert not hasattr(model, "n_features_in_")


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
