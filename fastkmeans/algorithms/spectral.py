"""A graph of landmarks that stands in for the rows, and its spectral embedding."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh, splu

from fastkmeans._typing import Doubles, Ints, Longs, Random
from fastkmeans.compiler.background import in_background
from fastkmeans.dense.exact import own_distances
from fastkmeans.dense.source import Source

# A landmark's scale is its mean distance to this fraction of its neighbours: at 0.7 the arms of a sparse spiral merged.
SCALE_FRACTION = 0.4
# Links weaken as this power of the scale, so that cuts follow valleys of density. On 30,000 rows of touching moons
# the ARI was 0.46 at 0, 0.71 at 2, 0.96 at 4 and 0.98 at 6.
DENSITY_POWER = 6
SCALE_RANGE = 1e6  # about the median; keeps that power within float64
GAP = 0.1  # an edge of less closeness would carry a link of exp(-100)
BRIDGE = 0.1  # with this, up to 5% of strays around two moons never took a cluster
# Eigenvalues are sought around -SHIFT. Those that differ only by rounding still lie further apart than the tolerance.
SHIFT = 1e-11
TOLERANCE, LOOSE_TOLERANCE = 1e-8, 1e-2
MAX_RESTARTS = 50  # of Lanczos' method at the strict tolerance
MAX_INLINE = 1500  # landmarks; a full graph of this many factors in about a fifth of a second


class Tree(NamedTuple):
    """An edge for each landmark after the first."""

    parents: Longs
    lengths: Doubles
    closeness: Doubles  # the larger scale of its two ends over its length, at most 1

    def links(self, strengths: Doubles) -> Any:
        m = len(self.parents) + 1
        upward = sparse.csr_array((strengths, (np.arange(1, m), self.parents)), shape=(m, m))
        return upward + upward.T


def local_scales(distances: Doubles) -> Doubles:
    """Each landmark's scale, from its ascending distances to its neighbours, of which the first is itself."""
    count = max(1, round(SCALE_FRACTION * distances.shape[1]))
    return np.maximum(distances[:, 1 : 1 + count].mean(axis=1), np.finfo(np.float64).tiny)


def shared_rows(distances: Doubles, indices: Longs, weights: Doubles, scales: Doubles) -> Any:
    """Link landmarks by the rows that are near to both, given each row's nearest landmarks in ascending order.

    This is the two-step walk of Chen and Cai's landmark graph (2011), with Zelnik-Manor and Perona's local scaling
    (2004). A row borrows the scale of its nearest landmark.
    """
    (n, count), nearest = distances.shape, distances[:, :1]
    with np.errstate(over="ignore"):
        affinities = np.exp((nearest - distances) / scales[indices] * ((nearest + distances) / scales[indices[:, :1]]))
    affinities *= np.sqrt(weights / affinities.sum(axis=1))[:, None]
    walk = sparse.csr_array((affinities.ravel(), indices.ravel(), np.arange(n + 1) * count), shape=(n, len(scales)))
    return walk.T @ walk


def spanning_tree(landmarks: Doubles, scales: Doubles, n_jobs: int | None) -> Tree:
    """The minimum spanning tree, by Prim's method."""
    m = len(landmarks)
    parents, squares, outside = np.zeros(m, np.int64), np.full(m, np.inf), np.ones(m, np.bool_)
    newest, source, offered = 0, Source(landmarks, n_jobs, reused=True), np.empty(m)
    measure, to_first = source.task(own_distances), np.zeros(m, np.int32)
    for _ in range(m - 1):
        outside[newest] = False
        source.run(measure, (landmarks[[newest]], to_first, offered), 64, source.exact_cost + source.read_cost)
        closer = np.flatnonzero(outside & (offered < squares))
        parents[closer], squares[closer] = newest, offered[closer]
        newest = int(np.where(outside, squares, np.inf).argmin())
    lengths, larger = np.sqrt(squares[1:]), np.maximum(scales[1:], scales[parents[1:]])
    return Tree(parents[1:], lengths, larger / np.maximum(lengths, larger))


def split_at_gaps(tree: Tree, k: int) -> Ints | None:
    """Labels from cutting the k - 1 widest gaps, or None if there are fewer.

    Across gaps the graph falls apart, and its eigenvectors could not say which of the parts belong together.
    """
    gaps = np.flatnonzero(tree.closeness < GAP)
    if len(gaps) < k - 1:
        return None
    kept = np.ones(len(tree.lengths))
    kept[gaps[np.argsort(-tree.lengths[gaps], kind="stable")[: k - 1]]] = 0
    return connected_components(tree.links(kept) > 0)[1].astype(np.int32)


def bridges(tree: Tree) -> Any:
    """Weak links that keep a stray landmark from becoming a cluster, as fractions of a typical landmark's weight.

    A stray's scale is about the length of its edge. Between real groups the scales are far smaller, and the link fades.
    """
    return tree.links(BRIDGE * tree.closeness**4)


def favour_density(links: Any, scales: Doubles) -> Any:
    """Weaken each link by how sparse the data is at its sparser end."""
    links = links.tocoo()
    relative = np.clip(scales / np.median(scales), 1 / SCALE_RANGE, SCALE_RANGE)
    sparseness = np.maximum(relative[links.row], relative[links.col])
    return sparse.csr_array((links.data / sparseness**DENSITY_POWER, (links.row, links.col)), shape=links.shape)


def embed(links: Any, k: int, random: Random) -> Doubles:
    """Unit rows of the normalised Laplacian's first k eigenvectors (Ng, Jordan and Weiss, 2001)."""
    m = links.shape[0]
    factors = sparse.diags_array(links.sum(axis=1) ** -0.5)
    laplacian = sparse.eye_array(m) - factors @ links @ factors
    if m <= max(2 * k + 1, 20):  # Lanczos' basis would be the whole space
        _, vectors = linalg.eigh(laplacian.toarray(), subset_by_index=(0, k - 1))
    else:
        inverse, start = _invert(laplacian + SHIFT * sparse.eye_array(m)), random.uniform(-1, 1, m)
        solve = functools.partial(eigsh, laplacian, k, sigma=-SHIFT, OPinv=inverse, v0=start)
        try:
            _, vectors = solve(tol=TOLERANCE, maxiter=MAX_RESTARTS)
        except ArpackNoConvergence:  # more than k eigenvalues all but tie, so any k of them will do
            _, vectors = solve(tol=LOOSE_TOLERANCE)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def _invert(matrix: Any) -> Any:
    """Factor a positive definite matrix. That can take seconds, so a thread does it while this one answers Ctrl-C."""
    factor = functools.partial(splu, matrix.tocsc(), diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    if matrix.shape[0] <= MAX_INLINE:
        factors = factor(permc_spec="MMD_AT_PLUS_A")
    else:  # that ordering is quicker, but holds the GIL for over a second on a full graph of 4000 landmarks
        factors = in_background(functools.partial(factor, permc_spec="COLAMD"))
    return LinearOperator(matrix.shape, factors.solve, dtype=np.float64)
