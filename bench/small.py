"""Small fits, one at a time and thousands at once: `python -m bench.small [--only one|many] [--seed N]`.

Each time is the least of several runs. A library's threads spin for a while after a call, so each gets a pause first.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from statistics import geometric_mean
from typing import Any

import faiss
import numpy as np
from sklearn import cluster
from sklearn.datasets import load_sample_images

from bench.cases import clustered, uniform
from fastkmeans import KMeans, KMeansMany

ITERATIONS = 20
SAME_WORK = {"init": "random", "n_init": 1, "max_iter": ITERATIONS, "tol": 0, "random_state": 0}


def least_time(call: Callable[[], Any], budget: float = 0.2) -> float:
    time.sleep(0.1)
    call()
    times, end = [], time.perf_counter() + budget
    while len(times) < 2 or time.perf_counter() < end:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def faiss_time(call: Callable[[], Any]) -> float:
    """With one thread or all, whichever is quicker."""
    most, times = faiss.omp_get_max_threads(), []
    for threads in sorted({1, most}):
        faiss.omp_set_num_threads(threads)
        times.append(least_time(call))
    return min(times)


def faiss_fit(X: np.ndarray, k: int, start: np.ndarray | None = None) -> Any:
    model = faiss.Kmeans(X.shape[1], k, niter=ITERATIONS, min_points_per_centroid=1, max_points_per_centroid=len(X))
    model.train(X, init_centroids=start)
    return model


def one(rng: np.random.Generator) -> None:
    """Against faiss both sides make the same iterations from one start. Against scikit-learn, all is default."""
    print(f"{'rows':>6} {'d':>4} {'k':>4} {'ours, us':>10} {'x faiss':>8} {'default, us':>12} {'x sklearn':>10}")
    ratios = []
    for n in np.repeat([50, 200, 1000, 5000], 5).tolist():
        d, k = round(2 ** rng.uniform(1, 7.5)), min(round(2 ** rng.uniform(1, 6)), n // 8)
        X = rng.choice([clustered, uniform])(rng, n, d).astype(np.float32)
        ours = least_time(lambda X=X, k=k: KMeans(k, init=X[:k], max_iter=ITERATIONS, tol=0).fit(X))
        default = least_time(lambda X=X, k=k: KMeans(k, random_state=0).fit(X))
        theirs = least_time(lambda X=X, k=k: cluster.KMeans(k, random_state=0).fit(X))
        ratios.append((faiss_time(lambda X=X, k=k: faiss_fit(X, k, X[:k])) / ours, theirs / default))
        print(f"{n:6} {d:4} {k:4} {ours * 1e6:10.0f} {ratios[-1][0]:8.2f} {default * 1e6:12.0f} {ratios[-1][1]:10.2f}")
    for name, own in zip(("faiss", "scikit-learn"), zip(*ratios, strict=True), strict=True):
        print(f"against {name}: geometric mean {geometric_mean(own):.2f}, least {min(own):.2f}")


def thumbnails(rng: np.random.Generator, count: int, side: int) -> np.ndarray:
    photos = np.array(load_sample_images().images)
    corners = rng.integers([2, 427 - 4 * side, 640 - 4 * side], size=(count, 3))
    return np.array([photos[p, y : y + 4 * side : 4, x : x + 4 * side : 4].reshape(-1, 3) for p, y, x in corners])


def race_loops(name: str, problems: Any, k: int) -> None:
    narrow = [np.ascontiguousarray(rows, np.float32) for rows in problems]
    some = narrow[: len(narrow) // 10]
    loops = {
        "faiss": faiss_time(lambda: [faiss_fit(rows, k) for rows in narrow]),
        "sklearn": 10 * least_time(lambda: [cluster.KMeans(k, **SAME_WORK).fit(rows) for rows in some]),
    }
    model, best = KMeansMany(k, max_iter=ITERATIONS, random_state=0), min(loops, key=loops.__getitem__)
    ours, theirs = least_time(lambda: model.fit(problems)), sum(faiss_fit(rows, k).obj[-1] for rows in narrow)
    print(
        f"{name:44} {ours:8.4f} s {loops[best] / ours:6.1f}x {best}, SSE {model.inertia_.sum() / theirs:.3f} of faiss's"
    )


def race_quantizer(rng: np.random.Generator, n: int, parts: int, width: int) -> None:
    vectors = clustered(rng, n, parts * width).astype(np.float32)
    quantizer, model = faiss.ProductQuantizer(parts * width, parts, 8), KMeansMany(256, **SAME_WORK)
    quantizer.cp.niter, quantizer.cp.min_points_per_centroid = ITERATIONS, 1
    subspaces = vectors.reshape(n, parts, width).swapaxes(0, 1)
    theirs, ours = faiss_time(lambda: quantizer.train(vectors)), least_time(lambda: model.fit(subspaces))
    error = ((quantizer.decode(quantizer.compute_codes(vectors)) - vectors) ** 2).sum(dtype=np.float64)
    name = f"codebooks, {n:,} rows, {parts} x {width} columns"
    print(f"{name:44} {ours:8.4f} s {theirs / ours:6.1f}x faiss, SSE {model.inertia_.sum() / error:.3f} of faiss's")
    for rows in (1, 100, 1000, n):
        theirs = faiss_time(lambda rows=rows: quantizer.compute_codes(vectors[:rows]))
        ours = least_time(lambda rows=rows: model.predict(subspaces[:, :rows]))
        print(f"{f'  codes of {rows:,} rows':44} {ours:8.4f} s {theirs / ours:6.1f}x faiss")


def many(rng: np.random.Generator) -> None:
    race_loops("2,000 groups of 60 x 4, k=4", rng.normal(size=(2000, 60, 4)), 4)
    race_loops("2,000 groups of 50 to 150 x 10, k=5", [clustered(rng, n, 10) for n in rng.integers(50, 151, 2000)], 5)
    race_loops("1,000 thumbnails of 32 x 32, k=8", thumbnails(rng, 1000, 32), 8)
    race_loops("1,000 thumbnails of 64 x 64, k=16", thumbnails(rng, 1000, 64), 16)
    for n, parts, width in ((10_000, 32, 4), (20_000, 16, 8), (10_000, 8, 24)):
        race_quantizer(rng, n, parts, width)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["one", "many"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for race in (one, many):
        if options.only in (None, race.__name__):
            race(np.random.default_rng(options.seed))
