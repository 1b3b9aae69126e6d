"""Columns as features, which are things that have a mean: a number, or the share of rows of which something is true."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.summary.columns import Column, in_order
from fastkmeans.summary.inputs import Table, distinct
from fastkmeans.summary.moments import Groups, Moments, dense_moments, ratio, sparse_moments

MAX_LEVELS = 30  # a category with more keeps only those that are common overall or in some cluster
COMMON_OVERALL, COMMON_IN_CLUSTER, LEVELS_PER_CLUSTER = 0.001, 0.05, 3
MAX_CELLS = 2**22  # in the table of levels by clusters; the rarest levels beyond it are not counted
GAP_KINDS = ("missing", "infinite")


class Features(NamedTuple):
    names: list[str]
    kinds: list[str]  # that of the column, or one of GAP_KINDS
    sources: Longs  # the column of each
    moments: Moments


def _shares(hits: Doubles, others: Doubles) -> Moments:
    totals = hits + others
    shares = ratio(hits, totals, 0)
    return Moments(totals, shares, shares * ratio(others, totals, 0))


def _gaps(kind: str, names: list[str], first: int, hits: Doubles, others: Doubles) -> Features:
    found = np.flatnonzero(hits.any(axis=1))
    named = [f"{names[first + j]} is {kind}" for j in found]
    return Features(named, [kind] * len(found), first + found, _shares(hits[found], others[found]))


def _of_numbers(column: Column, names: list[str], first: int, groups: Groups) -> Iterator[Features]:
    X = column.values[:, None] if column.values.ndim == 1 else column.values
    moments, (missing, infinite) = (sparse_moments if sparse.issparse(X) else dense_moments)(X, groups)
    count = X.shape[1]
    yield Features(names[first : first + count], [column.kind] * count, first + np.arange(count), moments)
    yield _gaps("missing", names, first, missing, moments.weights + infinite)
    yield _gaps("infinite", names, first, infinite, moments.weights + missing)


def _tabulate(codes: Array, groups: Groups) -> tuple[Longs, Doubles]:
    """The levels worth counting, and the weight in each cluster of each, then of all others, then of missing values."""
    codes = codes.astype(np.intp) + 1
    counts = np.bincount(codes if groups.weights is None else codes[groups.order])[1:]
    used = np.flatnonzero(counts)
    if len(used) > MAX_LEVELS or (len(used) > 2 and counts.max() == 1):
        used = np.flatnonzero(counts > 1)
        used = np.sort(used[np.argsort(-counts[used], kind="stable")[: MAX_CELLS // groups.k + MAX_LEVELS]])
    slots = np.full(codes.max() + 1, len(used))
    slots[0], slots[used + 1] = len(used) + 1, np.arange(len(used))
    table = np.bincount((slots * groups.k)[codes] + groups.codes, groups.weights, (len(used) + 2) * groups.k)
    return used, table.reshape(-1, groups.k).astype(np.float64)


def _common(table: Doubles, totals: Doubles) -> Longs:
    """The rows of the table that are worth showing."""
    if len(table) <= MAX_LEVELS:
        return np.arange(len(table))
    overall = np.argsort(-table.sum(axis=1), kind="stable")[:MAX_LEVELS]
    leading = np.argpartition(-table, LEVELS_PER_CLUSTER, axis=0)[:LEVELS_PER_CLUSTER]
    marked = np.take_along_axis(table, leading, axis=0) > COMMON_IN_CLUSTER * totals
    return np.union1d(overall[table[overall].sum(axis=1) >= COMMON_OVERALL * totals.sum()], leading[marked])


def _visible(level: object) -> str:
    """Quotes show a level that is blank, or that differs from another only by a space at one end."""
    text = str(level)
    return text if text and text == text.strip(" ") else f"'{text}'"


def _of_levels(column: Column, names: list[str], j: int, groups: Groups) -> Iterator[Features]:
    used, table = _tabulate(column.values, groups)
    present = table[:-1].sum(axis=0)
    codes, levels = in_order(column, used[_common(table[:-2], present)] if column.kind == "category" else used[:0])
    hits, named = table[np.searchsorted(used, codes)], [f"{names[j]} = {_visible(level)}" for level in levels]
    yield Features(named, ["category"] * len(codes), np.full(len(codes), j), _shares(hits, present - hits))
    yield _gaps("missing", names, j, table[-1:], present[None])


def read_features(table: Table, groups: Groups) -> tuple[Features, list[str]]:
    """The features in the order of their columns, and the kind of each column."""
    parts: list[Features] = []
    kinds: list[str] = []
    for column in table.columns:
        coded = column.kind in ("category", "other")
        values, *gaps = (_of_levels if coded else _of_numbers)(column, table.names, len(kinds), groups)
        parts += [values, *gaps]
        if not coded:
            kinds += [column.kind if total else "empty" for total in values.moments.weights.sum(axis=1)]
        elif column.values.max() < 0:
            kinds.append("empty")
        else:
            kinds.append("identifier" if column.kind == "category" and not values.names else column.kind)
    sources = np.concatenate([part.sources for part in parts])
    order = np.argsort(sources, kind="stable")
    names, roles = [name for part in parts for name in part.names], [kind for part in parts for kind in part.kinds]
    moments = Moments(*(np.vstack(tables)[order] for tables in zip(*(part.moments for part in parts), strict=True)))
    return Features(distinct(names[f] for f in order), [roles[f] for f in order], sources[order], moments), kinds
