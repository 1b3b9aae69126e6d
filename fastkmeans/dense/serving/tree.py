"""Centres of a few columns in a tree of boxes, of which a row opens only those that may hold its nearest (Lemma 14).

All is float64 and adds in the order of `squared_distance`, so there are no close calls.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.dense.places import MAX_POOL, PLACES, Places, clear, insert_if_nearer, rank_pool
from fastkmeans.dense.serving.desk import Call, Desk, answer, count_rows, stage
from fastkmeans.simd.arrays import aligned
from fastkmeans.simd.memory import get, load, put, store
from fastkmeans.simd.ops import bits, convert, lane, lane_numbers, least, lowest_bit, maximum, minimum, splat, where
from fastkmeans.simd.pinned import fetch
from fastkmeans.simd.target import PANEL
from fastkmeans.simd.vector import Vec
from fastkmeans.threads.threaded import claim_ranges, threaded

MAX_TREE_COLUMNS = 7  # beyond these, `squared_distance` no longer adds one column after another
FAN_BITS = 4
FAN = 2**FAN_BITS  # the children of a node, and the centres of a leaf
MAX_FLAT_CENTERS = MAX_POOL  # up to this many, meeting them all was as quick as a walk, or quicker
SPARE_VALUES = 8 * FAN  # room for a strip, or for the levels of a tree of 2^31 centres


class Tree(NamedTuple):
    """The children of node m are the nodes FAN * m + 1 onwards, and the leaves follow the inner nodes.

    Padding is infinitely far from every row.
    """

    boxes: Doubles  # (inner nodes, d, 2, FAN): the least and the greatest value within each child
    leaves: Doubles  # (leaves, d, FAN)
    center_ids: Longs  # (leaves, FAN), ascending within a leaf
    centers: Doubles  # (k, d) in their own order, or empty if they are more than MAX_FLAT_CENTERS


@inlined
def box_squares(row: Doubles, tree: Tree, node: int) -> Vec:
    """For each child, a squared distance that none of its centres is below."""
    d, sums = tree.leaves.shape[1], splat(0.0, FAN)
    for j in range(d):
        at, value = (node * d + j) * 2 * FAN, get(row, j)
        gaps = maximum(0.0, maximum(load(tree.boxes, at, FAN) - value, value - load(tree.boxes, at + FAN, FAN)))
        sums = sums + gaps * gaps
    return sums


@inlined
def _open_leaves(row: Doubles, tree: Tree, first: int, stop: int, count: int, own: Places) -> None:
    d = tree.leaves.shape[1]
    for leaf in range(first, stop):
        squares = splat(0.0, FAN)
        for j in range(d):
            gaps = get(row, j) - load(tree.leaves, (leaf * d + j) * FAN, FAN)
            squares = squares + gaps * gaps
        if count == 1:
            place = lowest_bit(bits(squares == least(squares)) | 1 << FAN - 1)  # NaN equals nothing
            insert_if_nearer(own, least(squares), get(tree.center_ids, leaf * FAN + place))
        else:
            store(own.pool_squares, (leaf - first) * FAN, minimum(squares, np.inf))
            store(own.pool, (leaf - first) * FAN, convert(load(tree.center_ids, leaf * FAN, FAN), np.int32))
    if count > 1:
        rank_pool(own, count, (stop - first) * FAN)


@inlined
def _walk(row: Doubles, tree: Tree, count: int, own: Places, pending: Doubles) -> None:
    """Open the nearest child first. `pending` holds, for each level on the way, the squares of those still shut."""
    flat = 1 < count < PANEL and tree.centers.size > 0  # the root is then one large leaf
    inner, together = 0 if flat else tree.boxes.shape[0], tree.leaves.shape[0] if flat else 1
    node, level = 0, 0
    clear(own, count)
    while level >= 0:
        if node < inner:
            store(pending, level * FAN, box_squares(row, tree, node))
        else:
            _open_leaves(row, tree, node - inner, node - inner + together, count, own)
            node, level = (node - 1) >> FAN_BITS, level - 1
        while level >= 0:
            squares = load(pending, level * FAN, FAN)
            if bits((squares <= get(own.squares, count - 1)) & (squares < np.inf)):
                child = lowest_bit(bits(squares == least(squares)))
                store(pending, level * FAN, where(lane_numbers(FAN) == child, np.inf, squares))
                node, level = node * FAN + 1 + child, level + 1
                break
            node, level = (node - 1) >> FAN_BITS, level - 1


@inlined
def _answer_strip(call: Call, first: int, size: int, centers: Doubles, desk: Desk, strip: Doubles) -> int:
    """Find the one nearest centre of up to FAN rows. Returns how many have no finite distance."""
    (k, d), invalid = centers.shape, 0
    for slot in range(size):
        stage(call, first + slot, desk, slot)
    for slot in range(size):
        for j in range(d):
            put(strip, j * FAN + slot, get(desk.staged, slot * PLACES + j))
    nearest, labels = splat(np.inf, FAN), splat(0, FAN)
    for c in range(k):
        gaps = load(strip, 0, FAN) - get(centers, c * d)
        squares = gaps * gaps
        for j in range(1, d):
            gaps = load(strip, j * FAN, FAN) - get(centers, c * d + j)
            squares = squares + gaps * gaps
        nearest, labels = minimum(squares, nearest), where(squares < nearest, c, labels)
    for slot in range(size):
        put(desk.own.squares, 0, lane(nearest, slot))
        put(desk.own.indices, 0, lane(labels, slot))
        invalid += not answer(call, first + slot, desk, slot)
    return invalid


@inlined
def _walk_rows(call: Call, lo: int, hi: int, tree: Tree, scratch: tuple[Desk, Doubles]) -> int:
    """Answer these rows. Returns how many have too few finite distances."""
    (desk, spare), count, invalid = scratch, call.indices.shape[1], 0
    while count == 1 and tree.centers.size and hi - lo >= FAN // 2:
        invalid += _answer_strip(call, lo, minimum(FAN, hi - lo), tree.centers, desk, spare)
        lo += FAN
    for i in range(lo, hi):
        stage(call, i, desk, 0)
        _walk(desk.staged, tree, count, desk.own, spare)
        invalid += not answer(call, i, desk, 0)
    return invalid


@kernel
def walk_here(address: int, singles: Floats, doubles: Doubles, labels: Ints, distances: Doubles, indices: Longs) -> int:
    tree, scratch = fetch(address)
    call = Call(singles, doubles, labels, distances, indices)
    return _walk_rows(call, 0, count_rows(call), tree, scratch)


@threaded
def walk_together(job: Longs, call: Call, tree: Tree, scratch: tuple[Desk, Doubles]) -> int:
    invalid = 0
    for lo, hi in claim_ranges(job):
        invalid += _walk_rows(call, lo, hi, tree, scratch)
    return invalid


def _bisect(columns: Doubles) -> Longs:
    """An order of a power of two of points, by halving each run along its widest column. NaN pads, and stays last."""
    d, size = columns.shape
    order = np.arange(size)
    while size > FAN:
        runs = columns.take(order, axis=1).reshape(d, -1, size)
        widest = (np.fmax.reduce(runs, axis=2) - np.fmin.reduce(runs, axis=2)).argmax(axis=0)
        halves = runs[widest, np.arange(len(widest))].argpartition(size // 2, axis=1)
        order, size = np.take_along_axis(order.reshape(halves.shape), halves, axis=1).ravel(), size // 2
    return np.sort(order.reshape(-1, FAN), axis=1)


def _by_node(columns: Doubles, nodes: int, padding: float) -> Doubles:
    """From (d, children) to (nodes, d, FAN)."""
    padded = np.full((len(columns), nodes * FAN), padding)
    padded[:, : columns.shape[1]] = columns
    return padded.reshape(-1, nodes, FAN).transpose(1, 0, 2)


def build_tree(centers: Doubles) -> Tree:
    (k, d), n_leaves = centers.shape, -(-len(centers) // FAN)
    columns = np.full((d, FAN << (n_leaves - 1).bit_length()), np.nan)
    columns[:, :k] = centers.T
    center_ids = _bisect(columns)[:n_leaves]
    lows = highs = columns[:, center_ids.ravel()[:k]]
    leaves, levels = aligned((n_leaves, d, FAN), np.float64, _by_node(lows, n_leaves, np.inf)), []
    for level in reversed(range(-(-(n_leaves - 1).bit_length() // FAN_BITS))):
        starts = np.arange(0, lows.shape[1], FAN)
        lows, highs = np.minimum.reduceat(lows, starts, axis=1), np.maximum.reduceat(highs, starts, axis=1)
        levels.append(np.stack([_by_node(lows, FAN**level, np.inf), _by_node(highs, FAN**level, -np.inf)], axis=2))
    boxes = np.concatenate([np.empty((0, d, 2, FAN)), *reversed(levels)])
    return Tree(
        aligned(boxes.shape, np.float64, boxes), leaves, center_ids, np.array(centers[: k * (k <= MAX_FLAT_CENTERS)])
    )
