"""The rows that changed cluster, as moves grouped by cluster: a counting sort.

A move is 2 * row for the cluster that the row joins and one more for the one that it leaves. Each cluster's moves
start a new tile of M, so that a tile is summed in registers. One atomic for every value was three times slower.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from fastkmeans.cuda.lists import PROGRAM_ROWS, Listing, append, own_run, pick

UNCOUNTED = -1


class Moves(NamedTuple):
    """All int32. Runs of rows count in different stripes, so that few clusters do not mean a queue at each address."""

    counts: torch.Tensor  # (stripes, k); zero between passes
    cursors: torch.Tensor  # (stripes, k): where the next move goes
    ends: torch.Tensor  # (k,): where each cluster's moves end
    n_tiles: torch.Tensor  # (1,)
    owners: torch.Tensor  # the cluster of each tile
    grouped: torch.Tensor


@triton.jit(do_not_specialize=["n", "k"])
def count_moves(
    labels: tl.tensor,
    counted: tl.tensor,
    weights: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    movers: Listing,
    moves: Moves,
    STRIPES: tl.constexpr,
) -> None:
    """List and count the rows whose labels are not the counted ones. Those of no weight just take their labels."""
    i = own_run()
    old, new = tl.load(counted + i, i < n, 0), tl.load(labels + i, i < n, 0)
    moved = old != new
    if weights is not None:
        weightless = moved & (tl.load(weights + i, moved, 0.0) == 0)
        tl.store(counted + i, new, weightless)
        moved &= ~weightless
    counts = moves.counts + tl.program_id(0) % STRIPES * k
    tl.atomic_add(counts + new, 1, moved, sem="relaxed")
    tl.atomic_add(counts + old, 1, moved & (old >= 0), sem="relaxed")
    append(movers, i, moved)


@triton.jit(do_not_specialize=["k"])
def place_moves(
    moves: Moves, k: tl.tensor, movers: Listing, n_moved: tl.tensor, STRIPES: tl.constexpr, M: tl.constexpr
) -> None:
    """One program turns the counts into places, and adds the movers to `n_moved`."""
    STEP: tl.constexpr = 2048 // STRIPES
    n_tiles = 0
    for first in range(0, k, STEP):
        c = first + tl.arange(0, STEP)
        at, inside = tl.arange(0, STRIPES)[:, None] * k + c[None, :], c[None, :] < k
        counts = tl.atomic_xchg(moves.counts + at, 0, inside, sem="relaxed")
        counts = tl.where(inside, counts, 0)
        sizes = tl.sum(counts, 0)
        tiles = tl.cdiv(sizes, M)
        starts = (n_tiles + tl.cumsum(tiles, 0) - tiles) * M
        tl.store(moves.cursors + at, starts[None, :] + tl.cumsum(counts, 0) - counts, inside)
        tl.store(moves.ends + c, starts + sizes, c < k)
        n_tiles += tl.sum(tiles, 0)
    tl.store(moves.n_tiles, n_tiles)
    tl.atomic_add(n_moved, tl.load(movers.count).to(tl.int64), sem="relaxed")


@triton.jit
def _place(moves: Moves, move: tl.tensor, stripe: tl.tensor, c: tl.tensor, live: tl.tensor, M: tl.constexpr) -> None:
    places = tl.atomic_add(moves.cursors + stripe + c, 1, live, sem="relaxed")
    tl.store(moves.grouped + places, move, live)
    tl.store(moves.owners + places // M, c, live & (places % M == 0))


@triton.jit(do_not_specialize=["k"])
def group_moves(
    labels: tl.tensor,
    counted: tl.tensor,
    k: tl.tensor,
    movers: Listing,
    moves: Moves,
    STRIPES: tl.constexpr,
    M: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Put the listed rows' moves in their places, and their labels in `counted`. ROWS is a row for each thread."""
    count = tl.load(movers.count)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        i, live = pick(movers, start, count, ROWS)
        old, new, stripe = tl.load(counted + i), tl.load(labels + i), i // PROGRAM_ROWS % STRIPES * k
        _place(moves, 2 * i, stripe, new, live, M)
        _place(moves, 2 * i + 1, stripe, old, live & (old >= 0), M)
        tl.store(counted + i, new, live)
