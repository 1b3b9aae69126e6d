"""Scripts that need a process of their own."""

import os
import subprocess
import sys

import pytest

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
