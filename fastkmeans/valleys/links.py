"""Which pairs of clusters are examined: a tree that joins those that are near and share many rows at their border."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.compiler.jit import kernel
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.rows import Rows, as_rows
from fastkmeans.simd.arrays import read_only

BORDER = 0.1  # how near to the middle between two centres a row lies at their border, where they are 1 apart


class Links(NamedTuple):
    ends: Longs  # (links, 2): the clusters that each joins
    squares: Doubles  # (k, k): the squared distances between all centres


@kernel
def count_borders(
    rows: Rows, centers: Doubles, distances: Doubles, labels: Ints, squares: Doubles, counts: Doubles
) -> None:
    """Fill in `squares`, and add each row to counts[its cluster, other] if it lies at the border with its runner-up.

    `rows` are the centres too, and the last k columns of `distances` go to them.
    """
    k, at = len(centers), distances.shape[1] - len(centers)
    for a in range(k):
        for b in range(a + 1):
            squares[a, b] = squares[b, a] = squared_distance(rows, a, centers, b)
    for i in range(len(labels)):
        own, other, second = labels[i], 0, np.inf
        for c in range(k):
            distance = np.inf if c == own else distances[i, at + c]
            other, second = (c, distance) if distance < second else (other, second)
        margin = second * second - distances[i, at + own] * distances[i, at + own]
        counts[own, other] += margin < 2 * BORDER * squares[own, other]


@kernel
def span(costs: Doubles, ends: Longs) -> None:
    """The minimum spanning tree, by Prim's method. Each link must start as the first cluster and one of the others."""
    for done in range(len(ends)):
        best = done
        for link in range(done, len(ends)):
            if costs[ends[link, 0], ends[link, 1]] < costs[ends[best, 0], ends[best, 1]]:
                best = link
        for end in range(2):
            ends[done, end], ends[best, end] = ends[best, end], ends[done, end]
        for link in range(done + 1, len(ends)):
            if costs[ends[done, 1], ends[link, 1]] < costs[ends[link, 0], ends[link, 1]]:
                ends[link, 0] = ends[done, 1]


def link_neighbors(centers: Doubles, clusters: Longs, distances: Doubles, labels: Ints) -> Links:
    """Join these clusters, given some of the rows.

    Nearness alone would miss the halves of a long cluster, which can lie farther from each other than from others.
    The border alone would miss halves that a binary column parts.
    """
    k, ends = len(centers), np.empty((len(clusters) - 1, 2), np.int64)
    squares, counts = np.zeros((2, k, k))
    count_borders(as_rows(centers), read_only(centers), distances, labels, squares, counts)
    shares = counts / np.maximum(np.bincount(labels, minlength=k), 1)[:, None]
    ends[:, 0], ends[:, 1] = clusters[0], clusters[1:]
    span(squares / (1 + (shares + shares.T) / BORDER), ends)
    return Links(ends, squares)
