"""Which pairs of clusters are examined."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Longs
from fastkmeans.compiler.jit import kernel
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.rows import Rows, as_rows
from fastkmeans.simd.arrays import read_only


class Links(NamedTuple):
    ends: Longs  # (links, 2): the clusters that each joins
    squares: Doubles  # (k, k): the squared distances between all centres


@kernel
def span(rows: Rows, centers: Doubles, links: Links) -> None:
    """Prim's method. Each link must start as the first cluster and one of the others. `rows` are the centres too."""
    ends, squares = links
    for a in range(len(centers)):
        for b in range(a + 1):
            squares[a, b] = squares[b, a] = squared_distance(rows, a, centers, b)
    for done in range(len(ends)):
        best = done
        for link in range(done, len(ends)):
            if squares[ends[link, 0], ends[link, 1]] < squares[ends[best, 0], ends[best, 1]]:
                best = link
        for end in range(2):
            ends[done, end], ends[best, end] = ends[best, end], ends[done, end]
        for link in range(done + 1, len(ends)):
            if squares[ends[done, 1], ends[link, 1]] < squares[ends[link, 0], ends[link, 1]]:
                ends[link, 0] = ends[done, 1]


def link_neighbors(centers: Doubles, clusters: Longs) -> Links:
    """The minimum spanning tree of these clusters. It joins the halves of any that was cut in two."""
    links = Links(np.empty((len(clusters) - 1, 2), np.int64), np.empty((len(centers), len(centers))))
    links.ends[:, 0], links.ends[:, 1] = clusters[0], clusters[1:]
    span(as_rows(centers), read_only(centers), links)
    return links
