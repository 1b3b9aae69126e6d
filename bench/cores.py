"""Project how much faster a fit could be on many cores, from a run on one. This is a ceiling, not a measurement.

The fit is planned for that many cores but runs on one thread. The time in each kernel is divided among the threads and
chunks that it would get, and all other time stays as it is. Hand-overs and the bandwidth of memory are left out.
"""

import argparse
import math
from collections import Counter
from time import perf_counter
from typing import Any
from unittest import mock

import numpy as np

from bench.cases import CASES, Case, sweep
from bench.problem import choose_start
from bench.tracks import TRACKS
from fastkmeans import KMeans
from fastkmeans.threads import task

OUTSIDE, ROUNDS = "outside kernels", 3


def project(model: KMeans, X: np.ndarray, cores: int) -> Counter[str]:
    """The seconds that each kernel, and all else, would take."""
    seconds: dict[str, float] = Counter()
    inside = 0.0

    def run(self: task.Task, args: tuple[Any, ...], items: range, cost: float) -> int:
        nonlocal inside
        least = task.THREAD_COST * (1 if self._kernel.code is None else task.AWAKE_FRACTION)
        useful = task.useful_threads(items, cost * (items.stop - items.start), least)
        threads = min(task.count_threads(self._n_jobs), useful)
        task._HEAD.pack_into(self._job, 0, items.start, items.stop, items.step, 0, 0)
        code, began = self._kernel.resolve((self._job, args, self._own)), perf_counter()
        result = code(self._job, args, self._own)
        inside += (elapsed := perf_counter() - began)
        share = math.ceil(len(items) / threads) * items.step / (items.stop - items.start) if items else 1
        seconds[self._kernel.function.__name__] += elapsed * min(share, 1)
        return result

    with mock.patch.object(task.Task, "run", run), mock.patch.object(task, "_usable_cores", lambda: cores):
        began = perf_counter()
        model.set_params(n_jobs=cores).fit(X)
        seconds[OUTSIDE] = perf_counter() - began - inside
    return Counter(seconds)


def measure(model: KMeans, X: np.ndarray, threads: int) -> float:
    began = perf_counter()
    model.set_params(n_jobs=threads).fit(X)
    return perf_counter() - began


def report(case: Case, detailed: bool) -> None:
    X = case.load()
    model = KMeans(case.k, init=choose_start(X, case.k), n_init=1, max_iter=20, tol=0).fit(X)
    # They take turns, so that all see the machine in the same state.
    rounds = [
        [measure(model, X, 1), measure(model, X, 2), *(project(model, X, p) for p in (16, 64))] for _ in range(ROUNDS)
    ]
    ones, twos, *projections = zip(*rounds, strict=True)
    one, best = min(ones), [min(found, key=Counter.total) for found in projections]
    ceilings = " | ".join(f"{one / seconds.total():.1f}" for seconds in best)
    print(f"| {case.name} | {one:.3f} | {one / min(twos):.2f} | {ceilings} |", flush=True)
    for seconds in best if detailed else ():
        print("   ", ", ".join(f"{name} {1000 * value:.2f} ms" for name, value in seconds.most_common(6)))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.cores", description=__doc__)
    parser.add_argument("--case", nargs="+", choices=CASES, metavar="CASE", default=[], help="any of: %(choices)s")
    parser.add_argument("--sweep", type=int, default=0, metavar="N", help="N synthetic cases of random shape")
    parser.add_argument("--seed", type=int, default=0, help="picks the cases of --sweep")
    parser.add_argument("--detail", action="store_true", help="show where the projected time goes")
    args = parser.parse_args()
    cases = [CASES[name] for name in args.case] + sweep(args.sweep, args.seed)
    print("| 20 iterations | Seconds on one thread | Gain on two, measured | Ceiling at 16, projected | At 64 |")
    print("|---|---|---|---|---|")
    for case in cases or [case for name, case in CASES.items() if TRACKS["iterations"].runs_on(name)]:
        report(case, args.detail)


if __name__ == "__main__":
    main()
