"""Fail unless helper threads take up work: python helpers_work.py MODULE, where MODULE holds `Task`.

A caller does whatever its helpers leave, so every test of results would pass on a system where none of them starts.
"""

import importlib
import sys

import numpy as np

from fastkmeans import KMeans

parallel = importlib.import_module(sys.argv[1])
run, takers = parallel.Task.run, []


def watched_run(task, *args, **kwargs):
    result = run(task, *args, **kwargs)
    if hasattr(task, "_job") and task._job[parallel.pool.HELPERS]:
        takers.append(task._job[parallel.pool.TAKERS])
    return result


parallel.Task.run = watched_run
KMeans(30, random_state=0, max_iter=20, n_jobs=3).fit(np.random.default_rng(0).random((200_000, 9)))
print(f"Helper threads took part in {np.count_nonzero(takers)} of {len(takers)} shared passes.")
sys.exit(not any(takers))
