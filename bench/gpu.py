"""The GPU back end beside flash-kmeans, on one card: python -m bench.gpu [EMBEDDINGS.npy]

Needs the `gpu` extra and `pip install flash-kmeans==0.3.1`. Prints Markdown tables.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import flash_kmeans
import numpy as np
import torch
import triton

from fastkmeans import KMeans

SHAPES = [(1_000_000, 128, 1024), (1_000_000, 768, 4096), (10_000_000, 16, 64)]
DTYPES = [torch.float16, torch.float32]
ITERATIONS = 20
ROUNDING = 1e-12  # the reference's own error, as a share of the squared norms


def blobs(n: int, d: int, k: int, dtype: torch.dtype) -> torch.Tensor:
    """2k Gaussian blobs, with centres of standard deviation 0.5 and unit noise."""
    torch.manual_seed(0)
    centers = 0.5 * torch.randn(2 * k, d, device="cuda")
    return (centers[torch.randint(2 * k, (n,), device="cuda")] + torch.randn(n, d, device="cuda")).to(dtype)


def timed(call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """Median milliseconds, after a call that compiles."""
    times = []
    for _ in range(repeats + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        result = call()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:]), result


def count_wrong(X: torch.Tensor, centers: torch.Tensor, labels: torch.Tensor) -> int:
    """How many of all the rows have a centre nearer than their own, in float64."""
    centers, wrong = centers.double(), 0
    norms, step = centers.square().sum(1), 2**26 // len(centers)
    for rows, own in zip(X.split(step), labels.long().split(step), strict=True):
        scores = torch.addmm(norms, rows.double(), centers.T, alpha=-2)
        excess = scores.gather(1, own[:, None])[:, 0] - scores.amin(1)
        wrong += int((excess > ROUNDING * (rows.double().square().sum(1) + norms[own])).sum())
    return wrong


def flash(X: torch.Tensor, start: torch.Tensor, iterations: int) -> tuple[torch.Tensor, torch.Tensor]:
    labels, centers, _ = flash_kmeans.batch_kmeans_Euclid(X[None], len(start), iterations, 0.0, start[None].clone())
    return labels[0], centers[0]


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def show_header(*cells: str) -> None:
    print()
    show(*cells)
    show(*["---"] * len(cells))


def race(name: str, X: torch.Tensor, k: int, repeats: int) -> float:
    """Both start at the first k rows. Returns how many times faster fastkmeans is."""
    ours, model = timed(partial(KMeans(k, init=X[:k], max_iter=ITERATIONS, tol=0, device="cuda").fit, X), repeats)
    # A run that comes to rest sooner is compared with as many iterations.
    theirs, (_, centers) = timed(partial(flash, X, X[:k], model.n_iter_), repeats)
    # The labels of a flash-kmeans fit are for the centres before the last, so it labels once more.
    their_wrong = count_wrong(X, centers, flash(X, centers, 1)[0])
    our_wrong = count_wrong(X, model.cluster_centers_, model.labels_)
    show(name, model.n_iter_, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.2f}", their_wrong, our_wrong)
    return theirs / ours


def default_fit(name: str, X: torch.Tensor, k: int) -> None:
    ours, model = timed(partial(KMeans(k, random_state=0, device="cuda").fit, X), 1)
    wrong = count_wrong(X, model.cluster_centers_, model.labels_)
    show(name, f"{ours:.0f}", model.n_iter_, wrong)


def describe(kind: str, X: torch.Tensor, k: int) -> str:
    return f"{kind} {len(X):,} x {X.shape[1]}, {k}, {str(X.dtype).removeprefix('torch.')}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embeddings", nargs="?", type=Path, help="a 2-D .npy file")
    parser.add_argument("--k", type=int, default=1024, help="clusters for the embeddings")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    cases = [("blobs", partial(blobs, *shape, dtype), shape[2]) for shape in SHAPES for dtype in DTYPES]
    if options.embeddings:
        load = partial(torch.tensor, np.load(options.embeddings), device="cuda")
        cases += [(options.embeddings.stem, partial(load, dtype=dtype), options.k) for dtype in DTYPES]

    print(torch.cuda.get_device_name(), "| PyTorch", torch.__version__, "| Triton", triton.__version__)
    show_header("n x d, k", "iterations", "flash-kmeans ms", "fastkmeans ms", "ratio", "its wrong labels", "ours")
    ratios = []
    for kind, make, k in cases:
        X = make()
        ratios.append(race(describe(kind, X, k), X, k, options.repeats))
    print(f"\nGeometric mean on the blobs: {statistics.geometric_mean(ratios[: len(SHAPES) * len(DTYPES)]):.2f}")

    show_header("n x d, k", "default fit ms", "iterations", "wrong labels")
    for kind, make, k in cases:
        X = make()
        default_fit(describe(kind, X, k), X, k)


if __name__ == "__main__":
    main()
