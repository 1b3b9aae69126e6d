"""What a new process waits for, with an empty cache of kernels and with a full one: python -m bench.start"""

import os
import subprocess
import sys
import tempfile
from functools import partial

SCRIPT = """
from time import perf_counter
import numpy as np
X = np.random.default_rng(0).normal(size=({n}, {d})).astype(np.float32)
began = perf_counter()
from {module} import KMeans
KMeans({k}, max_iter=5, random_state=0).fit(X)
print(perf_counter() - began)
for rows, options in {others}:
    began = perf_counter()
    KMeans({k}, max_iter=5, random_state=0, **options).fit(X.astype(rows))
    print(perf_counter() - began)
"""
WARM_UP = "import fastkmeans, timeit; print(timeit.timeit(fastkmeans.warm_up, 'import gc; gc.enable()', number=1))"
SHAPES = [(150, 4, 3), (100_000, 3, 16), (5000, 384, 32)]
OTHERS = [("float64", {}), ("float16", {}), ("int8", {}), ("float32", {"metric": "cosine"})]
WARM_RUNS = 5


def seconds(script: str, cache: str) -> list[float]:
    """Bytecode is saved, as `pip install` does."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"), cache)
    return [*map(float, subprocess.check_output([sys.executable, "-c", script], env=env).split())]


def main() -> None:
    print("| Import and a fit | scikit-learn | Cold | Then another dtype, at most | Then cosine | Warm |")
    print("|---|---|---|---|---|---|")
    for n, d, k in SHAPES:
        script = partial(SCRIPT.format, n=n, d=d, k=k, module="fastkmeans", others=[])
        ours, theirs = script(), script(module="sklearn.cluster")
        with tempfile.TemporaryDirectory() as cache:
            cold, *dtypes, cosine = seconds(script(others=OTHERS), cache)
            runs = [(*seconds(theirs, cache), *seconds(ours, cache)) for _ in range(WARM_RUNS)]
        peer, warm = map(min, zip(*runs, strict=True))
        print(f"| {n:,} x {d}, k={k} | {peer:.2f} | {cold:.1f} | {max(dtypes):.2f} | {cosine:.2f} | {warm:.2f} |")
    with tempfile.TemporaryDirectory() as cache:
        print(f"warm_up(): {seconds(WARM_UP, cache)[0]:.0f} s")


if __name__ == "__main__":
    main()
