"""Show how far the planner's choice is from the best screen, over a grid of shapes.

Each screen is forced in turn on one pass (`predict`) and on the iterations of a fit (`fit`). The regret is the time
with the planner's own choice over the time with the best screen. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES select the
target, and so the table of costs.
"""

import argparse
import itertools
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from unittest import mock

import numpy as np

from bench.cases import synthetic
from fastkmeans import KMeans
from fastkmeans.data.protocol import Access
from fastkmeans.dense import planner
from fastkmeans.dense.data import DenseData
from fastkmeans.dense.screen import DIRECT, PLAIN, Kind, Plan, Usage
from fastkmeans.dense.source import Source
from fastkmeans.simd.target import NAME

ROWS, WIDTHS, CLUSTERS = (500, 10_000, 200_000), (2, 8, 32, 128, 512), (4, 16, 64, 256, 1024)
GENERATORS, DTYPES = ("clustered", "uniform", "heavy"), ("float32", "float64")
MAX_WORK = 2e9  # n * d * k
HOPELESS = 12  # A screen is left out if its estimate is this many times the lowest.
ITERATIONS = 20
BURST = 0.01  # seconds for which a quick call is repeated in one turn
PLAN = planner.plan


def shapes(seed: int) -> Iterator[tuple[str, np.ndarray, int]]:
    """The seed picks each shape's data, and moves its sizes by up to a third so that no table can be fitted to them."""
    rng = np.random.default_rng(seed)
    for sizes in itertools.product(ROWS, WIDTHS, CLUSTERS):
        n, d, k = (round(size * rng.uniform(0.75, 1.33)) for size in sizes)
        generator, dtype = rng.choice(GENERATORS), rng.choice(DTYPES)
        if 5 * k <= n and n * d * k <= MAX_WORK and n * d <= 3e7:
            yield f"{generator} {n} x {d} {dtype}, k={k}", synthetic(generator, n, d, dtype, seed), k


def candidates(X: np.ndarray, k: int, usage: Usage) -> dict[Kind, float]:
    source = Source(X, 1, reused=usage.iterated)
    costs = planner.estimate(source, k, planner.Outlook(k), usage) | {DIRECT: k * source.exact_cost + source.read_cost}
    costs[PLAIN] = planner.estimate_plain(source, k)
    limit = HOPELESS * min(costs.values()) + planner.COSTS.setup / source.n
    return {kind: cost for kind, cost in costs.items() if cost < limit and not (usage.iterated and kind == PLAIN)}


def race(call: Callable[[], object], usage: Usage, costs: dict[Kind, float]) -> tuple[Kind, float, dict[Kind, float]]:
    """The planner's last choice, the seconds with it, and those with each screen."""
    chosen = []

    def plan(forced: Kind | None, source: Source, centers: np.ndarray, asked: Usage, *current: Kind) -> Plan:
        if forced and asked == usage:
            return Plan(forced, costs[forced])
        found = PLAN(source, centers, asked, *current)
        chosen.extend([found.kind] * (asked == usage and not source.is_island))
        return found

    seconds = dict.fromkeys([None, *costs], np.inf)
    for turn in range(4):  # They take turns, so that a slow spell of the machine hits all alike.
        for kind in seconds:
            if turn < 2 or seconds[kind] < 2 * min(seconds.values()) + BURST:
                with mock.patch.object(planner, "plan", partial(plan, kind)):
                    stop = time.perf_counter() + BURST
                    while time.perf_counter() < stop:
                        seconds[kind] = min(seconds[kind], timeit.timeit(call, number=1))
    return chosen[-1], seconds.pop(None), {kind: best for kind, best in seconds.items() if kind}


def label(X: np.ndarray, centers: np.ndarray, threads: int) -> np.ndarray:
    """`predict` without its short cut for tiny work, which asks no planner."""
    return DenseData(X, None, Access(threads, reused=False)).predict(centers)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.planner", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    regrets: dict[str, list[float]] = {"predict": [], "fit": []}
    for name, X, k in shapes(options.seed):
        model = KMeans(k, init=X[:k], max_iter=ITERATIONS, tol=0, n_jobs=options.threads).fit(X)
        predict = partial(label, centers=model.cluster_centers_.astype(np.float64), threads=options.threads)
        calls = {"predict": (predict, Usage()), "fit": (model.fit, Usage(ITERATIONS, iterated=True))}
        for call, (method, usage) in calls.items():
            kind, planned, seconds = race(partial(method, X), usage, candidates(X, k, usage))
            best = min(seconds, key=seconds.__getitem__)
            regrets[call].append(regret := planned / min(seconds[best], planned))
            print(f"{name:42} {call:8} {planned * 1e3:9.2f} ms  {kind!s:15} best: {best!s:15} {regret:.2f}", flush=True)
    for call, found in regrets.items():
        print(
            f"{NAME}, {call}: over {len(found)} shapes the regret is {geometric_mean(found):.2f} in geometric mean "
            f"and at most {max(found):.2f}, and {np.mean(np.array(found) <= 1.2):.0%} of them are within 1.2."
        )


if __name__ == "__main__":
    main()
