"""The close calls that the screen leaves, decided in float64."""

import triton
import triton.language as tl

from fastkmeans.data.cuda.bounds import Doubts, Standing
from fastkmeans.data.cuda.codes import Codes, Motion, hold, horizon, tile_floors
from fastkmeans.data.cuda.exact import Rows, squared_distances
from fastkmeans.data.cuda.lists import Listing, lowest_bit, pick

WORD = tl.constexpr(64)  # centres whose bits share an int64


@triton.jit
def settle_pairs(
    rows: Rows, doubts: Doubts, exact: tl.tensor, labels: tl.tensor, D: tl.constexpr, M: tl.constexpr
) -> None:
    count = tl.load(doubts.pairs.count)
    for start in range(tl.program_id(0) * M, count, tl.num_programs(0) * M):
        i, live = pick(doubts.pairs, start, count, M)
        own, rivals = tl.load(labels + i), tl.load(doubts.rivals + start + tl.arange(0, M), live, 0)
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
    standing: Standing,
    faults: tl.tensor,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    M: tl.constexpr,
    STEP: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    """Screen the close rows again, and compare the centres that may be within their upper bounds, lowest index first.

    Sets `faults` if a row has no finite distance.
    """
    count, slots, bits = tl.load(close.count), tl.arange(0, WORDS)[None, :], tl.arange(0, WORD)[None, :]
    for start in range(tl.program_id(0) * M, count, tl.num_programs(0) * M):
        i, live = pick(close, start, count, M)
        held, norms = hold(codes, i, WIDTH, STEP), tl.load(codes.norms + i)
        horizons = horizon(norms, tl.load(codes.residuals + i), tl.load(standing.uppers + i), motion, WIDTH)
        nearest, labels = tl.full((M,), float("inf"), tl.float64), tl.zeros((M,), tl.int32)
        for group in range(0, k, WORDS * WORD):
            words = tl.zeros((M, WORDS), tl.int64)
            for first in tl.range(group, tl.minimum(group + WORDS * WORD, k), WORD, flatten=STEP < WIDTH):
                contends = ~(tile_floors(held, norms, centers, first, k, WORD, WIDTH) > horizons[:, None])
                word = tl.sum(tl.where(contends & (first + bits < k), tl.cast(1, tl.int64) << bits, 0), 1)
                words = tl.where(slots == (first - group) // WORD, word[:, None], words)
            slot = tl.min(tl.where(words != 0, slots, WORDS), 1)
            while tl.min(slot, 0) < WORDS:
                here, pending = slots == slot[:, None], slot < WORDS
                c = group + slot * WORD + lowest_bit(tl.sum(tl.where(here, words, 0), 1))
                distances = squared_distances(rows, i, exact, c, pending, D)
                nearer = pending & (distances < nearest)
                nearest, labels = tl.where(nearer, distances, nearest), tl.where(nearer, c, labels)
                words = tl.where(here, words & (words - 1), words)
                slot = tl.min(tl.where(words != 0, slots, WORDS), 1)
        tl.store(standing.labels + i, labels, live)
        tl.store(faults + tl.zeros_like(i), 1, nearest == float("inf"))
