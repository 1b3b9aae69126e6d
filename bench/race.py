"""Race `effort="fast"` to the SSE of each library that trains vector indexes, with a label for every row.

Each peer runs once for each seed. Ours runs with more and more iterations, and its time is that of the fewest whose
mean SSE is no higher than the peer's.
"""

import argparse
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean
from time import perf_counter
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

from bench import worker
from bench.cases import CASES, file_case
from bench.problem import Outcome

Trainer = Callable[[np.ndarray, int, int], tuple[np.ndarray, np.ndarray]]  # from rows, k and a seed: centres and labels
ITERATIONS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 300)
QUERIES, NEIGHBOURS, SCANNED = 4000, 10, 0.01  # for the recall, which scans this fraction of the rows


def ours(X: np.ndarray, k: int, seed: int, max_iter: int) -> tuple[np.ndarray, np.ndarray]:
    from fastkmeans import KMeans

    model = KMeans(k, effort="fast", max_iter=max_iter, random_state=seed).fit(X)
    return model.cluster_centers_, model.labels_


def flat_faiss(X: np.ndarray, k: int, seed: int, niter: int) -> tuple[np.ndarray, np.ndarray]:
    import faiss

    model = faiss.Kmeans(X.shape[1], k, niter=niter, seed=seed)
    model.train(X)
    return model.centroids, model.assign(X)[1]


def two_level_faiss(X: np.ndarray, k: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    import faiss
    from faiss.contrib.clustering import two_level_clustering

    centers, _ = two_level_clustering(X, round(k**0.5), k, seed=seed)
    return centers, faiss.knn(X, centers, 1)[1][:, 0]


def rabitq(X: np.ndarray, k: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    from rabitqlib import RaBitQKMeans

    model = RaBitQKMeans(X.shape[1], k, niter=10, seed=seed, max_points_per_centroid=256)
    model.train(X)
    return model.centroids, model.assignments


def superkmeans(X: np.ndarray, k: int, seed: int, quantizer: str, hierarchical: bool) -> tuple[np.ndarray, np.ndarray]:
    from superkmeans import SuperKMeans

    options = {"quantizer": quantizer, "hierarchical": hierarchical, "full_precision_final_centroids": True}
    model = SuperKMeans(k, X.shape[1], seed=seed, **options)
    centers = model.train(X)
    return centers, model.assign(X, centers)


PEERS: dict[str, Trainer] = {
    "faiss": partial(flat_faiss, niter=25),
    "faiss, 10 iterations": partial(flat_faiss, niter=10),
    "faiss, two levels": two_level_faiss,
    "rabitqlib, 10 iterations": rabitq,
    **{
        f"SuperKMeans, {name}{', hierarchical' * nested}": partial(superkmeans, quantizer=name, hierarchical=nested)
        for name in ("f32", "rabitq")
        for nested in (False, True)
    },
}


class Score(NamedTuple):
    seconds: float
    sse: float
    recall: float


def recall(X: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> float:
    """Of some rows' nearest others, when lists are scanned from the nearest on until a fixed number of rows is seen."""
    from fastkmeans import KMeans  # whose answers are exact

    queries = X[np.random.default_rng(0).choice(len(X), QUERIES, replace=False)]
    neighbours = KMeans.from_centers(X).nearest(queries, 1 + NEIGHBOURS)[1][:, 1:]
    orders = KMeans.from_centers(centers).nearest(queries, min(len(centers), 256))[1]
    sizes = np.bincount(labels, minlength=len(centers))[orders]
    left = max(SCANNED, 3 / len(centers)) * len(X) - (np.cumsum(sizes, axis=1) - sizes)
    seen = np.clip(left / np.maximum(sizes, 1), 0, 1)
    return float(((labels[neighbours][:, :, None] == orders[:, None]) * seen[:, None]).sum(axis=2).mean())


def run(trainers: list[Trainer], name: str, k: int, n_seeds: int, with_recall: list[bool]) -> list[Score]:
    """In a process of its own, since the libraries' threads spin after a call."""
    worker.share_blas_kernels()
    worker.silence()
    X = np.ascontiguousarray((CASES[name] if name in CASES else file_case(Path(name), k, False)).load(), np.float32)
    trainers[-1](*((X, k) if len(trainers) > 1 else (X[:4096], 16)), 0)  # ours must load the kernels for this shape
    scores = []
    for train, recalled in zip(trainers, with_recall, strict=True):
        runs = []
        for seed in range(1, n_seeds + 1):
            began = perf_counter()
            centers, labels = train(X, k, seed)
            seconds, labels = perf_counter() - began, np.asarray(labels, np.int64).ravel()
            runs.append(
                (seconds, Outcome(X, centers, labels).sse(), recall(X, centers, labels) if recalled else np.nan)
            )
        scores.append(Score(*map(fmean, zip(*runs, strict=True))))
    return scores


def race(name: str, k: int, peers: list[str], n_seeds: int) -> list[float]:
    def apart(trainers: list[Trainer], with_recall: list[bool]) -> list[Score]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(run, trainers, name, k, n_seeds, with_recall).result()

    own = apart(
        [partial(ours, max_iter=count) for count in ITERATIONS], [count == ITERATIONS[-1] for count in ITERATIONS]
    )
    print(f"\n{name}, k={k}. By default: {own[-1].seconds:.3f} s, SSE {own[-1].sse:.6g}, recall {own[-1].recall:.3f}")
    print("| Peer | Seconds | SSE over ours | Recall | Our seconds to that SSE | Ratio |\n|---|---|---|---|---|---|")
    ratios = []
    for peer in peers:
        try:
            (score,) = apart([PEERS[peer]], [peer == "faiss"])
        except Exception as error:  # Peers refuse shapes with exceptions of any type.
            print(f"| {peer} | {type(error).__name__}: {str(error)[:60]} |")
            continue
        reached = next((mine for mine in own if mine.sse <= score.sse), None)
        ratios.append(score.seconds / (reached or own[-1]).seconds)
        result = f"{reached.seconds:.3f} | {ratios[-1]:.1f}" if reached else f"not reached | ({ratios[-1]:.1f})"
        shown = "" if np.isnan(score.recall) else f"{score.recall:.3f}"
        print(f"| {peer} | {score.seconds:.3f} | {score.sse / own[-1].sse:.4f} | {shown} | {result} |", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.race", description=__doc__)
    parser.add_argument("races", nargs="+", metavar="ROWS:K", help="a case or a file, and k, such as minilm-100:4096")
    parser.add_argument("--only", nargs="+", choices=PEERS, default=list(PEERS), metavar="PEER")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=cpu_count())
    args = parser.parse_args()
    worker.configure(args.threads, avx2=False)
    pairs = [text.rpartition(":") for text in args.races]
    least = [min(race(name, int(k), args.only, args.seeds)) for name, _, k in pairs]
    print(f"\nAgainst the closest peer: geometric mean {geometric_mean(least):.1f}, least {min(least):.1f}")


if __name__ == "__main__":
    main()
