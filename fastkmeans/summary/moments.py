"""Weighted means and variances by cluster, which lose no digits to an offset or to a wild row in another cluster.

Every table here has a row for each column of X and a column for each cluster.
"""

from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Longs

BLOCK_VALUES, MIN_BLOCK_ROWS = 2**16, 128  # a block stays in the L2 cache through its three passes


class Moments(NamedTuple):
    weights: Doubles  # of the values that count
    means: Doubles  # 0 where there are none
    variances: Doubles


class Gaps(NamedTuple):
    """The weights of the values that do not count."""

    missing: Doubles
    infinite: Doubles


class Groups:
    """The rows of each cluster that have a weight."""

    def __init__(self, codes: Longs, k: int, weights: Doubles | None) -> None:
        self.codes, self.k = codes, k
        # A power of two changes no digit, and keeps the weighted sums in range.
        self.weights = None if weights is None else np.ldexp(weights, -np.frexp(weights.max())[1])
        self.totals = np.bincount(codes, self.weights, k).astype(np.float64)
        order = np.argsort(codes.astype(np.min_scalar_type(k)), kind="stable")  # a radix sort, up to 16 bits
        self.order = order if self.weights is None else order[self.weights[order] > 0]
        self.sorted_codes = codes[self.order]
        self.sorted_weights = None if self.weights is None else self.weights[self.order]


def ratio(a: Any, b: Any, otherwise: float = np.nan) -> Doubles:
    return np.divide(a, b, out=np.full(np.broadcast(a, b).shape, otherwise, float), where=b > 0)


def _starts(codes: Longs) -> Longs:
    """Where each run of equal codes begins."""
    return np.flatnonzero(np.concatenate([[True], codes[1:] != codes[:-1]]))


def _run_sums(values: Array, weights: Array | None, starts: Longs) -> Doubles:
    return np.add.reduceat(values if weights is None else values * weights, starts, axis=-1, dtype=np.float64)


def _run_moments(values: Doubles, weights: Array | None, starts: Longs) -> Moments:
    """The second pass corrects the mean, which makes the variance of equal values exactly 0."""
    lengths = np.diff(starts, append=values.shape[1])
    totals = lengths.astype(np.float64) if weights is None else _run_sums(weights, None, starts)
    divisors = np.where(totals > 0, totals, 1)
    means = _run_sums(values, weights, starts) / divisors
    means += _run_sums(values - means.repeat(lengths, axis=1), weights, starts) / divisors
    gaps = values - means.repeat(lengths, axis=1)
    variances = _run_sums(np.square(gaps, out=gaps), weights, starts) / divisors
    return Moments(np.broadcast_to(totals, means.shape), means, variances)


def pool(parts: Moments, starts: Longs) -> tuple[Moments, Doubles]:
    """The moments of each run of parts, and how much of its variance lies between the parts."""
    weights, means, between = _run_moments(parts.means, parts.weights, starts)
    return Moments(
        weights, means, between + ratio(_run_sums(parts.variances, parts.weights, starts), weights, 0)
    ), between


def dense_moments(X: Array, groups: Groups) -> tuple[Moments, Gaps]:
    """Rows are read in the order of their clusters, a block at a time, and the blocks' moments are then pooled."""
    step, shape = max(BLOCK_VALUES // X.shape[1], MIN_BLOCK_ROWS), (X.shape[1], groups.k)
    parts, owners, gaps = [], [], Gaps(np.zeros(shape), np.zeros(shape))
    for first in range(0, len(groups.order), step):
        rows = slice(first, first + step)
        taken = X.take(groups.order[rows], axis=0) if X.flags.c_contiguous else X[groups.order[rows]]
        values = np.ma.filled(taken.T.astype(np.float64, order="C", copy=False), np.nan)
        weights: Array | None = None if groups.sorted_weights is None else groups.sorted_weights[rows]
        starts = _starts(groups.sorted_codes[rows])
        owners.append(clusters := groups.sorted_codes[rows][starts])
        if not (finite := np.isfinite(values)).all():
            gaps.missing[:, clusters] += _run_sums(np.isnan(values), weights, starts)
            gaps.infinite[:, clusters] += _run_sums(np.isinf(values), weights, starts)
            values, weights = np.where(finite, values, 0), finite * (1.0 if weights is None else weights)
        parts.append(_run_moments(values, weights, starts))
    starts, tables = _starts(codes := np.concatenate(owners)), np.zeros((3, *shape))
    tables[:, :, codes[starts]] = pool(Moments(*map(np.hstack, zip(*parts, strict=True))), starts)[0]
    return Moments(*tables), gaps


def sparse_moments(X: Any, groups: Groups) -> tuple[Moments, Gaps]:
    tables, starts = np.zeros((5, groups.k, X.shape[1])), _starts(groups.sorted_codes)
    for rows in np.split(groups.order, starts[1:]):
        weights = np.ones(len(rows)) if groups.weights is None else groups.weights[rows]
        tables[:, groups.codes[rows[0]]] = _sparse_cluster(X[rows], weights)
    return Moments(*tables[:3].swapaxes(1, 2)), Gaps(*tables[3:].swapaxes(1, 2))


def _sparse_cluster(X: Any, row_weights: Doubles) -> tuple[Array, ...]:
    """The fields of `Moments` and `Gaps` for these rows, in the passes that `_run_moments` makes."""
    (n, d), columns, weights = X.shape, X.indices.astype(np.intp), row_weights.repeat(np.diff(X.indptr))
    zeros = np.maximum(row_weights.sum() - np.bincount(columns, weights, d), 0) * (np.bincount(columns, None, d) < n)
    values, gaps = X.data, [np.zeros(d)] * 2
    if not (finite := np.isfinite(values)).all():
        gaps = [np.bincount(columns, weights * bad, d).astype(float) for bad in (np.isnan(values), np.isinf(values))]
        values, weights = np.where(finite, values, 0), weights * finite
    totals = zeros + np.bincount(columns, weights, d)
    means = ratio(np.bincount(columns, weights * values, d), totals, 0)
    means += ratio(np.bincount(columns, weights * (values - means[columns]), d) - zeros * means, totals, 0)
    squares = np.bincount(columns, weights * (values - means[columns]) ** 2, d) + zeros * means**2
    return totals, means, ratio(squares, totals, 0), *gaps
