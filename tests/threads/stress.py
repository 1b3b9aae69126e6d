"""Interrupt or fork fits at random moments: python stress.py interrupt|fork COUNT [THREADS].

It prints how many landed, and fails or hangs if any did harm. With an empty cache, the first ones land in the compiler.
"""

import os
import random
import signal
import sys
import threading
import time
import warnings

import numpy as np
from scipy import sparse

from fastkmeans import KMeans, MiniBatchKMeans
from fastkmeans.dense.small import batch
from fastkmeans.threads import task

X = np.random.default_rng(0).random((3000, 4), np.float32)
OPTIONS = {"n_clusters": 12, "max_iter": 4}


def work(seed=0):
    return (
        KMeans(**OPTIONS, random_state=seed).fit(X).inertia_,
        MiniBatchKMeans(**OPTIONS, random_state=seed).partial_fit(X[:300]).partial_fit(X[:300] + 9).inertia_,
        KMeans(**OPTIONS, random_state=seed).fit(sparse.csr_array(X[:300])).inertia_,
    )


def interrupt(count):
    """A timer's signal stands for Ctrl-C: it has the same handler, and can be timed to a microsecond."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda _: None  # Python drops an interrupt that lands in a finalizer
    landed, results, longest = 0, set(), 0.3
    while landed < count or not results:
        try:
            began = time.perf_counter()
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 1.2 * longest))
            found = work()
            signal.setitimer(signal.ITIMER_REAL, 0)
            results.add(found)
            longest = time.perf_counter() - began
        except KeyboardInterrupt:
            landed, longest = landed + 1, min(0.3, 1.05 * longest)
    assert results == {work()}
    return landed


def fork(count):
    """Each child repeats the work on its own thread, unless that would take a whole compile."""
    expected, stop = [], threading.Event()

    def keep_fitting():
        expected.append(work())
        while not stop.is_set():
            work(None)  # draws from NumPy's global generator

    (worker := threading.Thread(target=keep_fitting, daemon=True)).start()
    forks = 0
    while forks < count or not expected:
        time.sleep(random.uniform(0, 0.005 if expected else 0.5))
        if (child := os.fork()) == 0:
            signal.alarm(120)
            if expected:
                os._exit(work(None) is None or work() != expected[0])
            os._exit(KMeans.from_centers([[0.0], [10.0]]).predict([[9.0]]).tolist() != [1])
        assert os.waitpid(child, 0)[1] == 0
        forks += 1
    stop.set()
    worker.join()
    return forks


if __name__ == "__main__":
    batch.MAX_PASS_COST = -1  # so that these few rows go through the threads
    task.THREAD_COST = 1  # every pass is handed to the helpers
    warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads
    OPTIONS["n_jobs"] = int(sys.argv[3]) if len(sys.argv) > 3 else 3
    print({"interrupt": interrupt, "fork": fork}[sys.argv[1]](int(sys.argv[2])))
