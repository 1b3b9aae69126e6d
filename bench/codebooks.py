"""A weighted codebook for each row of a matrix, against flash1dkmeans: python -m bench.codebooks

Both sides start from the unsorted rows and end with centres and labels, and both use every core.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from flash1dkmeans import numba_kmeans_1d_k_cluster

from fastkmeans import KMeansMany
from fastkmeans.threads.task import count_threads

PEER_BATCH_VALUES = 2**16  # its sorted copies then stay in the cache
MATRICES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy": lambda rng, shape: rng.standard_t(3, shape),
    "float16": lambda rng, shape: (0.02 * rng.standard_t(6, shape)).astype(np.float16),
    "groups": lambda rng, shape: rng.normal(rng.choice(rng.normal(0, 20, 10), shape)),
}


def in_batches(matrix, values):
    step = max(1, values // matrix.shape[1])
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


def ours(matrix, weights, k, threads):
    model = KMeansMany(k, algorithm="optimal", n_jobs=threads).fit(matrix[:, :, None], sample_weight=weights)
    return model.cluster_centers_[:, :, 0], model.labels_


@numba.njit(nogil=True)
def flash_rows(rows, weights, orders, centers, labels):
    """Its compiled entry point, which is faster than `kmeans_1d`, with that function's 300 iterations."""
    n, k = rows.shape[1], centers.shape[1]
    values, sums = np.empty(n, rows.dtype), np.empty((3, n))
    for r in range(len(rows)):
        mass = lever = square = 0.0
        for i in range(n):
            value, weight = rows[r, orders[r, i]], weights[r, orders[r, i]]
            mass, lever, square = mass + weight, lever + weight * value, square + weight * value * value
            values[i], sums[0, i], sums[1, i], sums[2, i] = value, mass, lever, square
        centers[r], borders = numba_kmeans_1d_k_cluster(values, k, 300, sums[0], sums[1], sums[2], 0, n, r)
        for c in range(k):
            for i in range(borders[c], borders[c + 1]):
                labels[r, orders[r, i]] = c


def flash(matrix, weights, k, threads):
    centers, labels = np.empty((len(matrix), k)), np.empty(matrix.shape, np.int32)

    def solve(part):
        flash_rows(matrix[part], weights[part], matrix[part].argsort(), centers[part], labels[part])

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(solve, in_batches(matrix, PEER_BATCH_VALUES)))
    return centers, labels


def race(matrix, weights, k, threads, repeats):
    """For each side, its best seconds and the weighted squared error of each row."""
    for side in (ours, flash):
        side(matrix[:2], weights[:2], k, threads)
        seconds = []
        for _ in range(repeats):
            start = time.perf_counter()
            centers, labels = side(matrix, weights, k, threads)
            seconds.append(time.perf_counter() - start)
        yield min(seconds), (weights * (matrix - np.take_along_axis(centers, labels, 1)) ** 2).sum(axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4096)
    parser.add_argument("--columns", type=int, default=4096)
    parser.add_argument("--k", type=int, default=16)
    parser.add_argument("--matrices", nargs="+", choices=MATRICES, default=list(MATRICES))
    parser.add_argument("--threads", type=int, default=count_threads(None))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Matrix | Our seconds | flash1dkmeans' seconds | Our SSE | Its SSE | Rows where it is lower |")
    print("|---|---|---|---|---|---|")
    for name in options.matrices:
        rng, shape = np.random.default_rng(0), (options.rows, options.columns)
        matrix, weights = MATRICES[name](rng, shape).astype(np.float32), rng.lognormal(size=shape)
        (seconds, errors), (its_seconds, its_errors) = race(
            matrix, weights, options.k, options.threads, options.repeats
        )
        lower = np.count_nonzero(its_errors < errors * (1 - 1e-12))
        print(f"| {name} | {seconds:.3f} | {its_seconds:.3f} | {errors.sum():.6g} | {its_errors.sum():.6g} | {lower} |")


if __name__ == "__main__":
    main()
