"""Small, repeated searches against faiss's flat indexes: python -m bench.serving [--seed N] [--cells N]

Shapes are drawn from the seed, so a new seed gives shapes that nothing was tuned to. `--corners` takes the ends of each
range instead, and `--shape ROWS K D` the given ones. A ratio is faiss's time over ours, each the least of its repeats.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import faiss
import numpy as np

from fastkmeans import KMeans
from fastkmeans.faiss import Kmeans
from fastkmeans.threads.task import count_threads

RANGES = {"rows": (1, 1000), "k": (16, 65_536), "d": (2, 1536)}
COUNTS, METRICS = (1, 10), ("euclidean", "cosine")
TARGETS = {"index": 2.0, "estimator": 1.0, "adapter": 1.0}  # the ratio that every cell should reach
SETTLING = 0.03  # seconds, after which neither library's threads still spin
LOOP_SECONDS = 2e-4  # shorter calls are timed in a loop, since the clock itself takes 0.1 us
MAX_UNBLOCKED = 10**8  # products, beyond which faiss without BLAS is not worth a try
CHECKED_ROWS, CHECKED_VALUES = 3, 2**22


class Cell(NamedTuple):
    rows: int
    k: int
    d: int
    count: int
    metric: str


def draw_cells(seed: int, number: int) -> Iterator[Cell]:
    """Each size is uniform in its logarithm. Every fourth cell has a single row, the commonest call."""
    random = np.random.default_rng(seed)
    for cell in range(number):
        rows, k, d = (round(np.exp(random.uniform(*np.log(ends)))) for ends in RANGES.values())
        yield Cell(rows if cell % 4 else 1, k, d, int(random.choice(COUNTS)), str(random.choice(METRICS)))


def make_data(cell: Cell, seed: int, *, clustered: bool) -> tuple[np.ndarray, np.ndarray]:
    """float32 centres and rows. Rows that lie near no centre are the worse case for us, and faiss does not mind."""
    random = np.random.default_rng([seed, *cell[:3]])
    centers, rows = (random.standard_normal((size, cell.d), np.float32) for size in (cell.k, cell.rows))
    if clustered:
        rows = centers[random.integers(cell.k, size=cell.rows)] + rows / 2
    if cell.metric == "cosine":  # so that inner products rank as cosines do
        centers /= np.sqrt(np.einsum("ij,ij->i", centers, centers))[:, None]
    return centers, rows


def least_time(call: Callable[[], Any], budget: float, warming: int = 1) -> float:
    for _ in range(warming):
        call()
    best, loops, end = np.inf, 1, time.perf_counter() + budget
    for repeat in itertools.count():
        start = time.perf_counter()
        for _ in range(loops):
            call()
        best = min(best, ((now := time.perf_counter()) - start) / loops)
        loops = int(LOOP_SECONDS / best) + 1
        if repeat and now > end:
            break
    return best


def time_faiss(cell: Cell, centers: np.ndarray, rows: np.ndarray, budget: float) -> float:
    """At the best of one thread and all, with BLAS and without."""
    index = (faiss.IndexFlatIP if cell.metric == "cosine" else faiss.IndexFlatL2)(cell.d)
    index.add(centers)
    large, cores, times = cell.rows * centers.size > MAX_UNBLOCKED, count_threads(None), []
    for threads, threshold in itertools.product((1, cores), (1, 2**30)):
        if not (large and cell.rows > 20 and threshold > 1):
            faiss.omp_set_num_threads(threads)
            faiss.cvar.distance_compute_blas_threshold = threshold
            times.append(least_time(partial(index.search, rows, cell.count), budget / 2))
    faiss.omp_set_num_threads(cores)
    return min(times)


def check(cell: Cell, centers: np.ndarray, rows: np.ndarray, indices: np.ndarray) -> None:
    """The first rows, against NumPy in float64."""
    for row, found in zip(rows[:CHECKED_ROWS].astype(np.float64), indices, strict=False):
        parts = []
        for block in np.array_split(centers, centers.size // CHECKED_VALUES + 1):
            block = block.astype(np.float64)
            if cell.metric == "cosine":
                block *= np.sqrt((row**2).sum() / (block**2).sum(axis=1, keepdims=True))
            parts.append(((block - row) ** 2).sum(axis=1))
        squares = np.concatenate(parts)
        np.testing.assert_allclose(squares[found], np.sort(squares)[: cell.count], rtol=1e-9, atol=1e-20)


def race(cell: Cell, options: argparse.Namespace) -> dict[str, float]:
    """Seconds for a call. Of our `predict` and `nearest(rows, 1)`, the slower counts."""
    centers, rows = make_data(cell, options.seed, clustered=options.clustered)
    times = {"faiss": time_faiss(cell, centers, rows, options.budget)}
    time.sleep(SETTLING)
    model = KMeans.from_centers(centers, metric=cell.metric)
    expected = model.nearest(rows, cell.count)
    check(cell, centers, rows, expected[1])
    for name, ours in {"index": model.to_index(), "estimator": model}.items():
        calls = [partial(ours.nearest, rows, cell.count)] + [partial(ours.predict, rows)] * (cell.count == 1)
        times[name] = max(least_time(call, options.budget, warming=3) for call in calls)
        np.testing.assert_array_equal(ours.nearest(rows, cell.count), expected)
        np.testing.assert_array_equal(ours.predict(rows), expected[1][:, 0])
    if options.adapter:
        adapter = Kmeans(cell.d, cell.k, spherical=cell.metric == "cosine")
        adapter.centroids = centers
        times["adapter"] = least_time(partial(adapter.index.search, rows, cell.count), options.budget)
    time.sleep(SETTLING)
    return times


def main(options: argparse.Namespace) -> None:
    shapes = itertools.product(*RANGES.values()) if options.corners else options.shape
    cells = [Cell(*shape, *rest) for shape in shapes for rest in itertools.product(COUNTS, METRICS)]
    ratios: dict[str, list[float]] = {}
    for cell in cells or draw_cells(options.seed, options.cells):
        times = race(cell, options)
        line = "{:5} rows, k={:<6} d={:<5} nearest {:<3} {:<10}".format(*cell)
        line += f" faiss {(theirs := times.pop('faiss')) * 1e6:9.1f} us"
        for name, seconds in times.items():
            ratios.setdefault(name, []).append(theirs / seconds)
            line += f" | {name} {seconds * 1e6:9.1f} us {theirs / seconds:6.2f}x"
        print(line, flush=True)
    for name, found in ratios.items():
        reached = sum(ratio >= TARGETS[name] for ratio in found)
        print(f"{name}: geometric mean {geometric_mean(found):.2f}x, least {min(found):.2f}x,", end=" ")
        print(f"{reached} of {len(found)} cells at {TARGETS[name]:g}x or more")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cells", type=int, default=60)
    parser.add_argument("--corners", action="store_true")
    parser.add_argument("--shape", type=int, nargs=3, action="append", default=[], metavar=("ROWS", "K", "D"))
    parser.add_argument("--clustered", action="store_true", help="put each row near a centre")
    parser.add_argument("--adapter", action="store_true", help="also time the index of fastkmeans.faiss")
    parser.add_argument("--budget", type=float, default=0.03, help="seconds of repeats for each call")
    main(parser.parse_args())
