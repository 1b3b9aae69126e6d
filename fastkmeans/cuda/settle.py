"""The close calls that the screen leaves, decided in float64."""

import triton
import triton.language as tl

from fastkmeans.cuda.bounds import Bounds, CloseCalls
from fastkmeans.cuda.codes import Codes, Motion, cutoff_sq, hold, tile_lower_sq
from fastkmeans.cuda.exact import Rows, squared_distances
from fastkmeans.cuda.lists import Listing, lowest_bit, pick

BITSET = tl.constexpr(64)  # centres whose bits share an int64


@triton.jit
def settle_pairs(
    rows: Rows, close_calls: CloseCalls, exact: tl.tensor, labels: tl.tensor, D: tl.constexpr, M: tl.constexpr
) -> None:
    count = tl.load(close_calls.pairs.count)
    for start in range(tl.program_id(0) * M, count, tl.num_programs(0) * M):
        i, live = pick(close_calls.pairs, start, count, M)
        own, rivals = tl.load(labels + i), tl.load(close_calls.rivals + start + tl.arange(0, M), live, 0)
        low, high = tl.minimum(own, rivals), tl.maximum(own, rivals)
        nearer = squared_distances(rows, i, exact, high, live, D) < squared_distances(rows, i, exact, low, live, D)
        tl.debug_barrier()  # several warps may have to read the same old label
        tl.store(labels + i, tl.where(nearer, high, low), live)


@triton.jit(do_not_specialize=["k"])
def settle(
    rows: Rows,
    codes: Codes,
    close: Listing,
    exact: tl.tensor,
    centers: Codes,
    k: tl.tensor,
    motion: Motion,
    bounds: Bounds,
    faults: tl.tensor,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    M: tl.constexpr,
    STEP: tl.constexpr,
    BITSETS: tl.constexpr,
) -> None:
    """Screen the close rows again, and compare the centres that may be within their upper bounds, lowest index first.

    Sets `faults` if a row has no finite distance.
    """
    count, slots, bits = tl.load(close.count), tl.arange(0, BITSETS)[None, :], tl.arange(0, BITSET)[None, :]
    for start in range(tl.program_id(0) * M, count, tl.num_programs(0) * M):
        i, live = pick(close, start, count, M)
        held, norms_sq = hold(codes, i, WIDTH, STEP), tl.load(codes.norms_sq + i)
        cutoffs_sq = cutoff_sq(norms_sq, tl.load(codes.residuals + i), tl.load(bounds.upper + i), motion, WIDTH)
        nearest, labels = tl.full((M,), float("inf"), tl.float64), tl.zeros((M,), tl.int32)
        for group in range(0, k, BITSETS * BITSET):
            bitsets = tl.zeros((M, BITSETS), tl.int64)
            for first in tl.range(group, tl.minimum(group + BITSETS * BITSET, k), BITSET, flatten=STEP < WIDTH):
                contends = ~(tile_lower_sq(held, norms_sq, centers, first, k, BITSET, WIDTH) > cutoffs_sq[:, None])
                bitset = tl.sum(tl.where(contends & (first + bits < k), tl.cast(1, tl.int64) << bits, 0), 1)
                bitsets = tl.where(slots == (first - group) // BITSET, bitset[:, None], bitsets)
            slot = tl.min(tl.where(bitsets != 0, slots, BITSETS), 1)
            while tl.min(slot, 0) < BITSETS:
                here, pending = slots == slot[:, None], slot < BITSETS
                c = group + slot * BITSET + lowest_bit(tl.sum(tl.where(here, bitsets, 0), 1))
                distances = squared_distances(rows, i, exact, c, pending, D)
                nearer = pending & (distances < nearest)
                nearest, labels = tl.where(nearer, distances, nearest), tl.where(nearer, c, labels)
                bitsets = tl.where(here, bitsets & (bitsets - 1), bitsets)
                slot = tl.min(tl.where(bitsets != 0, slots, BITSETS), 1)
        tl.store(bounds.labels + i, labels, live)
        tl.store(faults + tl.zeros_like(i), 1, nearest == float("inf"))
