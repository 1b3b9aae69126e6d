"""Quality on public sets: `python -m bench.quality FOLDER`.

The folder holds NAME.npz files with `X` and, where published, labels `y`, and two tables with the columns set, k
and sse: best_known.csv and hg_means.csv.
"""

import argparse
import csv
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin

import fastkmeans
from bench import k_sets

WITH_TRUE_K = ["s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "dim32", "d31", "r15"]
CURVED = ["jain", "spiral", "atom", "chainlink", "aggregation"]
SEEDS = range(3)
DRAWN, SOLVED = 300, 0.8  # made-up sets of each kind, and the adjusted Rand index at which k-means has solved one
MODELS: dict[str, Callable[[int, int], Any]] = {
    "scikit-learn": lambda k, seed: cluster.KMeans(k, random_state=seed),
    "scikit-learn, n_init=10": lambda k, seed: cluster.KMeans(k, n_init=10, random_state=seed),
    'effort="best"': lambda k, seed: fastkmeans.KMeans(k, effort="best", random_state=seed),
}


def load(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    with np.load(folder / f"{name}.npz") as file:
        return file["X"].astype(np.float64), file.get("y")


def finds_every_cluster(centers: np.ndarray, X: np.ndarray, y: np.ndarray) -> bool:
    """A centroid index of 0 (Fränti, Rezaei and Zhao, 2014): found and true centres pair off one to one."""
    truth = np.array([X[y == label].mean(axis=0) for label in np.unique(y)])
    return all(len(set(pairwise_distances_argmin(a, b))) == len(truth) for a, b in ((centers, truth), (truth, centers)))


def optima(folder: Path, seed: int) -> None:
    with (folder / "best_known.csv").open() as file:
        published = [(load(folder, row["set"])[0], int(row["k"]), float(row["sse"])) for row in csv.DictReader(file)]
    labelled = [load(folder, name) for name in [*WITH_TRUE_K, "birch1", "birch2"]]
    for name, make in MODELS.items():
        for X, y in labelled:  # warms up
            make(len(set(y)), 0).set_params(max_iter=2).fit(X)
        began = perf_counter()
        reached = sum(make(k, seed).fit(X).inertia_ <= 1.001 * sse for X, k, sse in published)
        between = perf_counter()
        fits = [(make(len(set(y)), seed + s).fit(X).cluster_centers_, X, y) for X, y in labelled for s in SEEDS]
        seconds = perf_counter() - between
        print(
            f"{name:24} within 0.1% of the published SSE: {reached} of {len(published)} in {between - began:.1f} s;"
            f" every cluster found: {sum(finds_every_cluster(*fit) for fit in fits)} of {len(fits)} in {seconds:.1f} s"
        )


def hard_optima(folder: Path, seed: int) -> None:
    """The best SSEs that HG-means finds (Gribel and Vidal, 2019), which are lower than those of 2008."""
    with (folder / "hg_means.csv").open() as file:
        table = [(load(folder, row["set"])[0], int(row["k"]), float(row["sse"])) for row in csv.DictReader(file)]
    for name, make in MODELS.items():
        make(table[0][1], 0).fit(table[0][0])  # warms up
        began = perf_counter()
        gaps = np.array([make(k, seed).fit(X).inertia_ / sse - 1 for X, k, sse in table])
        print(
            f"{name:24} within 0.1% of HG-means: {(gaps <= 0.001).sum()} of {len(table)}"
            f" in {perf_counter() - began:.1f} s; the mean gap is {gaps.mean():.2%} and the worst {gaps.max():.2%}"
        )


def elbows(folder: Path, seed: int) -> None:
    for name in WITH_TRUE_K:
        X, y = load(folder, name)
        print(f"{name:24} true k {len(set(y)):3}  chosen {fastkmeans.choose_k(X, random_state=seed).k}")


def made_up_elbows(folder: Path, seed: int) -> None:
    """The rule was designed on the sets of seed 0, so judge it by another."""
    counts: Counter[str] = Counter()
    for number in range(1000 * seed, 1000 * seed + DRAWN):
        _, X, y = k_sets.clusters(number)
        k = len(set(y))
        if adjusted_rand_score(y, fastkmeans.KMeans(k, effort="best", random_state=0).fit_predict(X)) >= SOLVED:
            chosen = [fastkmeans.choose_k(X, random_state=s).k for s in range(5)]
            counts.update(solvable=1, right=chosen[0] == k, steady=len(set(chosen)) == 1)
        counts.update(named=fastkmeans.choose_k(k_sets.noise(number)[1], random_state=0).k is not None)
    print(f"Of {counts['solvable']} sets that k-means can solve, the true k on {counts['right']},", end=" ")
    print(f"and one answer from five seeds on {counts['steady']}. Of {DRAWN} sets of noise, a k on {counts['named']}.")


def curves(folder: Path, seed: int) -> None:
    for name in CURVED:
        X, y = load(folder, name)
        models = (kind(len(set(y)), random_state=seed) for kind in (fastkmeans.KMeans, fastkmeans.SpectralKMeans))
        plain, spectral = (adjusted_rand_score(y, model.fit_predict(X)) for model in models)
        print(f"{name:24} ARI of KMeans {plain:.2f}, of SpectralKMeans {spectral:.2f}")


REPORTS = {report.__name__: report for report in (optima, hard_optima, elbows, made_up_elbows, curves)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--report", nargs="+", choices=REPORTS, default=list(REPORTS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for chosen in options.report:
        REPORTS[chosen](options.folder, options.seed)
