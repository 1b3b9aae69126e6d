"""Each row's mean distance to its own cluster, itself included, and to the nearest other cluster.

The Euclidean distance needs every pair of rows. The cosine distance needs only the mean m of each cluster's unit rows,
since the mean distance from a unit row u is 1 - u.m. That would cancel for rows of almost one direction, so it is taken
as (|u - m|^2 + lift^2) / 2, where lift^2 = 1 - |m|^2 is the cluster's mean of |u - m|^2, plus its share of zero rows.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.data.protocol import Access
from fastkmeans.dense.data import DenseData
from fastkmeans.dense.exact import measure_own
from fastkmeans.dense.nearest import nearest_centers
from fastkmeans.dense.pairwise import distance_sums
from fastkmeans.dense.source import BLOCK_BYTES, Source
from fastkmeans.sparse.pairwise import LEAST_TRUSTED, mean_distances, squared_lengths, without_empty_columns


def own_and_nearest(rows: Any, codes: Longs, metric: str, n_jobs: int | None) -> Doubles:
    """The two distances as an array of shape (2, n), up to a common factor. `codes` use every number from 0 up."""
    sizes, dense = np.bincount(codes), isinstance(rows, np.ndarray)
    rows = rows if dense else without_empty_columns(rows)
    if metric != "cosine":
        if dense:
            return _dense_euclidean(rows, codes, sizes, n_jobs)
        return mean_distances(rows, codes, rows[np.argsort(codes, kind="stable")], sizes, n_jobs)
    norms = DenseData(rows, None, Access(n_jobs, reused=False)).row_norms() if dense else np.sqrt(squared_lengths(rows))
    factors = np.divide(1, norms, out=norms, where=norms > 0)
    distances = (_dense_cosine if dense else _sparse_cosine)(rows, factors, codes, sizes, n_jobs)
    # What is left between rows of one direction is the rounding error of their mean.
    distances[distances < (np.finfo(np.float64).eps * (sizes.max() + 16)) ** 2] = 0
    distances[:, factors == 0] = 0  # a row of zeros is as far from every cluster, so its silhouette is 0
    return distances


def _dense_euclidean(rows: Array, codes: Longs, sizes: Longs, n_jobs: int | None) -> Doubles:
    own, nearest = distances = np.full((2, len(codes)), np.inf)
    for c, sums in enumerate(distance_sums(Source(rows, n_jobs, reused=True), codes)):
        members, means = np.flatnonzero(codes == c), sums / sizes[c]
        own[members], means[members] = means[members], np.inf
        np.minimum(nearest, means, out=nearest)
    return distances


def _lifts_sq(own_squares: Doubles, factors: Doubles, codes: Longs, sizes: Longs) -> Doubles:
    return np.bincount(codes, own_squares + (factors == 0)) / sizes


def _dense_cosine(rows: Array, factors: Doubles, codes: Longs, sizes: Longs, n_jobs: int | None) -> Doubles:
    """With the lift as one more column, the nearest cluster is a nearest centre, which the screens can find."""
    (n, d), k, labels = rows.shape, len(sizes), codes.astype(np.int32)
    own, nearest = distances = np.empty((2, n))
    means = DenseData(rows, None, Access(n_jobs, reused=False), factors).absorb(labels, np.zeros((k, d)), np.zeros(k))
    measure_own(Source(rows, n_jobs, reused=False, factors=factors), means.means, labels, own)
    lifts_sq = _lifts_sq(own, factors, codes, sizes)
    own += lifts_sq[codes]
    lifted = np.column_stack([means.means, np.sqrt(lifts_sq)])
    step = min(n, max(BLOCK_BYTES // (8 * d), k))  # each block pays for a pass over the centres
    units = np.zeros((step, d + 1))
    for start in range(0, n, step):
        part, block = slice(start, start + step), units[: n - start]
        np.multiply(rows[part], factors[part, None], out=block[:, :d])
        found, indices = nearest_centers(Source(block, n_jobs, reused=False), lifted, 2)
        nearest[part] = np.where(indices[:, 0] == codes[part], found[:, 1], found[:, 0]) ** 2
    return distances


def _sparse_cosine(rows: Any, factors: Doubles, codes: Longs, sizes: Longs, n_jobs: int | None) -> Doubles:
    """The means stay sparse, so together they hold no more values than the rows."""
    n, k = len(codes), len(sizes)
    units = sparse.csr_array((rows.data * factors.repeat(np.diff(rows.indptr)), rows.indices, rows.indptr), rows.shape)
    members = sparse.csr_array((np.ones(n), np.argsort(codes, kind="stable"), np.append(0, np.cumsum(sizes))), (k, n))
    means = (members @ units).tocsc().tocsr()  # which sorts the indices in linear time
    means.data /= sizes.repeat(np.diff(means.indptr))
    lifts_sq, ones = 1 - squared_lengths(means), np.ones(k, np.int64)
    lifts_sq[codes[(sizes[codes] == 1) & (factors > 0)]] = 0
    if (lifts_sq[sizes > 1] < LEAST_TRUSTED).any():
        lifts_sq = _lifts_sq(mean_distances(units, codes, means, ones, n_jobs, np.zeros(k))[0], factors, codes, sizes)
    return mean_distances(units, codes, means, ones, n_jobs, lifts_sq)
