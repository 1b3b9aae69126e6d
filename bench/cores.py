"""Project how much faster a fit could be on many cores, from a run on one. This is a ceiling, not a measurement.

The fit is planned for that many cores but runs on one thread. The time in each kernel is divided among the threads and
chunks that it would get, and all other time stays as it is. Hand-overs and the bandwidth of memory are left out.
"""

import argparse
import ctypes
import math
import statistics
import subprocess
import sys
from collections import Counter
from time import CLOCK_MONOTONIC, perf_counter
from typing import Any
from unittest import mock

import numba
import numpy as np

from bench.cases import CASES, Case, sweep
from bench.problem import choose_start
from bench.tracks import TRACKS
from fastkmeans import KMeans
from fastkmeans.dense import coasting
from fastkmeans.threads import pool, task
from fastkmeans.threads.native import WORD, call_address, fetch_add, peek

OUTSIDE, ROUNDS = "outside kernels", 3
TICKS_PER_SECOND = 1e9
clock = ctypes.CDLL(None).clock_gettime
clock.argtypes, clock.restype = (ctypes.c_int, ctypes.c_int64), ctypes.c_int


@numba.cfunc("int64(int64, int64)")
def timed_call(job: int, scratch: int) -> int:
    """Stands in for the hand-over to helpers, in a call that is repeated without Python."""
    times = np.empty((2, 2), np.int64)
    clock(CLOCK_MONOTONIC, times.ctypes.data)
    result = call_address(peek(job + pool.BODY * WORD), peek(job + pool.ARGUMENTS * WORD), scratch)
    clock(CLOCK_MONOTONIC, times.ctypes.data + 2 * WORD)
    fetch_add(job + pool.POOL * WORD, (times[1, 0] - times[0, 0]) * 10**9 + times[1, 1] - times[0, 1])
    return result


def project(model: KMeans, X: np.ndarray, cores: int) -> Counter[str]:
    """The seconds that each kernel, and all else, would take."""
    seconds: dict[str, float] = Counter()
    inside, kept, real_coast = 0.0, {}, coasting.coast

    def credit(own: task.Task, items: range, work: float, least: float, elapsed: float) -> None:
        nonlocal inside
        threads = min(task.count_threads(own._n_jobs), task.useful_threads(items, work, least))
        share = math.ceil(len(items) / threads) * items.step / (items.stop - items.start)
        seconds[own._kernel.function.__name__] += elapsed * min(share, 1)
        inside += elapsed

    def run(own: task.Task, args: tuple[Any, ...], items: range, cost: float) -> int:
        least = task.THREAD_COST * (1 if own._kernel.code is None else task.AWAKE_FRACTION)
        own.last = task.Call(args, items, cost * (items.stop - items.start))
        task._HEAD.pack_into(own._job, 0, items.start, items.stop, items.step, 0, 0)
        code, began = own._kernel.resolve((own._job, args, own._own)), perf_counter()
        result = code(own._job, args, own._own)
        credit(own, items, own.last.work, least, perf_counter() - began)
        return result

    def keep_call(own: task.Task, real: Any = task.Task.keep_call) -> np.ndarray:
        job = real(own)
        job[pool.HELPERS], job[pool.POOL], job[pool.FAN_OUT] = 1, 0, timed_call.address  # its POOL counts ticks
        kept[job.ctypes.data] = own, job
        return job

    def coast(calls: np.ndarray, *args: Any) -> tuple[int, int]:
        result = real_coast(calls, *args)
        for own, job in map(kept.get, calls.tolist()):
            least = task.THREAD_COST * task.AWAKE_FRACTION
            credit(own, own.last.items, own.last.work, least, job[pool.POOL] / TICKS_PER_SECOND)
        return result

    with (
        mock.patch.multiple(task.Task, run=run, keep_call=keep_call),
        mock.patch.object(task, "_usable_cores", lambda: cores),
        mock.patch.object(coasting, "coast", coast),
    ):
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


def report_crowded(case: Case) -> None:
    """Too many threads on an idle machine, and two while other processes keep every core busy."""
    X = case.load()
    model = KMeans(case.k, init=choose_start(X, case.k), n_init=1, max_iter=20, tol=0).fit(X)

    def regret(settings: tuple[int, ...], average: Any) -> float:
        rounds = [[measure(model, X, threads) for threads in settings] for _ in range(2 * ROUNDS)]
        times = [average(column) for column in zip(*rounds, strict=True)]
        return times[-1] / min(times)

    many = regret((1, 2, 16), min)
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(task.count_threads(None))]
    try:
        print(f"| {case.name} | {many:.2f} | {regret((1, 2), statistics.fmean):.2f} |", flush=True)
    finally:
        for process in others:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.cores", description=__doc__)
    parser.add_argument("--case", nargs="+", choices=CASES, metavar="CASE", default=[], help="any of: %(choices)s")
    parser.add_argument("--sweep", type=int, default=0, metavar="N", help="N synthetic cases of random shape")
    parser.add_argument("--seed", type=int, default=0, help="picks the cases of --sweep")
    parser.add_argument("--detail", action="store_true", help="show where the projected time goes")
    parser.add_argument("--crowded", action="store_true", help="instead, time threads that must take turns")
    args = parser.parse_args()
    cases = [CASES[name] for name in args.case] + sweep(args.sweep, args.seed)
    if args.crowded:
        print("| Time over the best setting's | n_jobs=16 | Two threads on a busy machine |\n|---|---|---|")
    else:
        print("| 20 iterations | Seconds on one thread | Gain on two, measured | Ceiling at 16, projected | At 64 |")
        print("|---|---|---|---|---|")
    for case in cases or [case for name, case in CASES.items() if TRACKS["iterations"].runs_on(name)]:
        report_crowded(case) if args.crowded else report(case, args.detail)


if __name__ == "__main__":
    main()
