"""Running totals of the clusters, touched only by rows that changed cluster.

Terms are offsets from an anchor near the cluster, in fixed point: integer sums do not depend on their order, and a
row that leaves takes out exactly what it put in. A term in [-1, 1] is split over two int64 of `bits` bits each, which
leaves room for every row of X. Each cluster has its own two units, for weights and for weighted squares.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from fastkmeans.data.cuda.exact import Rows, read
from fastkmeans.data.cuda.lists import Listing, append, own_run, pick

UNCOUNTED = -1
# The rows of `summary`. The last holds the count of moves so far, then the fault flag.
WEIGHTS, SQUARES, SCATTERS, ERRORS, SHIFTS, PEAK_WEIGHTS, PEAK_SQUARES, NOTES = range(8)


class Books(NamedTuple):
    """Programs write to different stripes, so that few clusters do not mean a queue at each address."""

    offsets: torch.Tensor  # (stripes, k, 2, d) int64: the high and the low parts of the sum of w * (x - anchor)
    tallies: torch.Tensor  # (stripes, k, 2, 2) int64: the same for the sums of w and of w * |x - anchor|^2
    anchors: torch.Tensor  # (k, d) float64
    gains: torch.Tensor  # (k, 2) float64 powers of two: one over the square roots of the units
    peaks: torch.Tensor  # (k, 2) int64: the bits of the largest terms that exceeded their units
    moves: torch.Tensor  # (1,) int64


@triton.jit(do_not_specialize=["n"])
def list_movers(labels: tl.tensor, counted: tl.tensor, weights: tl.tensor, n: tl.tensor, movers: Listing) -> None:
    i = own_run()
    moved = tl.load(labels + i, i < n, 0) != tl.load(counted + i, i < n, 0)
    if weights is not None:
        moved &= tl.load(weights + i, moved, 0.0) > 0
    append(movers, i, moved)


@triton.jit
def _split(terms: tl.tensor, BITS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Adding 1.5 * 2^52 rounds to an integer and leaves it in the low bits, faster than a conversion."""
    shifter = tl.full((), 1.5 * 2.0**52, tl.float64)
    scaled = terms * 2.0**BITS
    high = scaled + shifter
    low = (scaled - (high - shifter)) * 2.0**BITS + shifter
    zero = shifter.to(tl.int64, bitcast=True)
    return high.to(tl.int64, bitcast=True) - zero, low.to(tl.int64, bitcast=True) - zero


@triton.jit
def _join(highs: tl.tensor, lows: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """The sum over the stripes, which lie along the first axis."""
    return (tl.sum(highs, 0).to(tl.float64) + tl.sum(lows, 0).to(tl.float64) * 2.0**-BITS) * 2.0**-BITS


@triton.jit
def _book(
    rows: Rows,
    i: tl.tensor,
    weights: tl.tensor,
    c: tl.tensor,
    signs: tl.tensor,
    books: Books,
    stripe: tl.tensor,
    D: tl.constexpr,
    STEP: tl.constexpr,
    BITS: tl.constexpr,
) -> None:
    """Add rows i, times signs of 1, 0 or -1, to clusters c. All four are columns; `stripe` is its first record."""
    pair, record, live = tl.arange(0, 2)[None, :], (stripe + c).to(tl.int64), signs != 0
    factors = weights * tl.load(books.gains + 2 * c) * tl.load(books.gains + 2 * c + 1)
    squares = tl.zeros((i.shape[0], STEP), tl.float64)
    for start in range(0, D, STEP):
        j = start + tl.arange(0, STEP)[None, :]
        inside = live & (j < D)
        offsets = read(rows, i, j, inside, D) - tl.load(books.anchors + c.to(tl.int64) * D + j, inside, 0.0)
        squares += offsets * offsets
        high, low = _split(offsets * factors, BITS)
        at = books.offsets + record * (2 * D) + j
        tl.atomic_add(at, high * signs, inside, sem="relaxed")
        tl.atomic_add(at + D, low * signs, inside & (low != 0), sem="relaxed")
    terms = tl.where(pair == 0, weights, weights * tl.sum(squares, 1, keep_dims=True))
    gains = tl.load(books.gains + 2 * c + pair)
    shares = terms * gains * gains
    excess = live & ~(shares <= 1)
    tl.atomic_max(books.peaks + 2 * c + pair, tl.abs(terms).to(tl.int64, bitcast=True), excess, sem="relaxed")
    high, low = _split(shares, BITS)
    low = tl.where((high == 0) & (low == 0) & (terms > 0), 1, low)  # so that a total of zero is truly zero
    at = books.tallies + record * 4 + pair
    tl.atomic_add(at, high * signs, live, sem="relaxed")
    tl.atomic_add(at + 2, low * signs, live & (low != 0), sem="relaxed")


@triton.jit(do_not_specialize=["k", "stripes"])
def move_rows(
    rows: Rows,
    weights: tl.tensor,
    labels: tl.tensor,
    counted: tl.tensor,
    movers: Listing,
    books: Books,
    k: tl.tensor,
    stripes: tl.tensor,
    D: tl.constexpr,
    M: tl.constexpr,
    STEP: tl.constexpr,
    BITS: tl.constexpr,
) -> None:
    """Take the listed rows out of the clusters that count them, and put them in those of their labels."""
    count, stripe = tl.load(movers.count), tl.program_id(0) % stripes * k
    if tl.program_id(0) == 0:
        tl.atomic_add(books.moves, count.to(tl.int64), sem="relaxed")
    for start in range(tl.program_id(0) * M, count, tl.num_programs(0) * M):
        i, live = pick(movers, start, count, M)
        i, live = i[:, None], live[:, None]
        old, new = tl.load(counted + i), tl.load(labels + i)
        weight = tl.full((M, 1), 1, tl.float64) if weights is None else tl.load(weights + i)
        # One body serves both directions, so that both round alike.
        for sign in range(-1, 2, 2):
            c = tl.where(sign < 0, old, new)
            signs = tl.where(live & (c >= 0), sign, 0)
            _book(rows, i, weight, tl.maximum(c, 0), signs, books, stripe, D, STEP, BITS)
        tl.debug_barrier()  # several warps may have to read the same old label
        tl.store(counted + i, new, live)


@triton.jit(do_not_specialize=["k", "stripes"])
def summarise(
    books: Books,
    centers: tl.tensor,
    k: tl.tensor,
    stripes: tl.tensor,
    faults: tl.tensor,
    means: tl.tensor,
    summary: tl.tensor,
    D: tl.constexpr,
    STRIPES: tl.constexpr,
    STEP: tl.constexpr,
    BITS: tl.constexpr,
) -> None:
    """Write one cluster's mean (its centre if it is empty) and its column of `summary`, which has k + 1."""
    c = tl.program_id(0).to(tl.int64)
    records, used = tl.arange(0, STRIPES) * k + c, tl.arange(0, STRIPES) < stripes
    weight_gain, square_gain = tl.load(books.gains + 2 * c), tl.load(books.gains + 2 * c + 1)
    tallies = books.tallies + records * 4
    weight = _join(tl.load(tallies, used, 0), tl.load(tallies + 2, used, 0), BITS) / weight_gain / weight_gain
    squares = _join(tl.load(tallies + 1, used, 0), tl.load(tallies + 3, used, 0), BITS) / square_gain / square_gain
    travelled, missed, shift = (
        tl.zeros((STEP,), tl.float64),
        tl.zeros((STEP,), tl.float64),
        tl.zeros((STEP,), tl.float64),
    )
    for start in range(0, D, STEP):
        j = start + tl.arange(0, STEP)
        at, inside = books.offsets + records[:, None] * (2 * D) + j[None, :], used[:, None] & (j < D)[None, :]
        offset = _join(tl.load(at, inside, 0), tl.load(at + D, inside, 0), BITS) / weight_gain / square_gain / weight
        center, anchor = tl.load(centers + c * D + j, j < D, 0.0), tl.load(books.anchors + c * D + j, j < D, 0.0)
        mean, gap = tl.where(weight > 0, anchor + offset, center), (anchor - center) + offset
        travelled += offset * offset
        missed += gap * gap
        shift += (mean - center) * (mean - center)
        tl.store(means + c * D + j, mean, j < D)
    scatter = tl.where(weight > 0, tl.maximum(squares - weight * tl.sum(travelled, 0), 0.0), 0.0)
    error = tl.where(weight > 0, scatter + weight * tl.sum(missed, 0), 0.0)
    weight_peak = tl.load(books.peaks + 2 * c).to(tl.float64, bitcast=True)
    square_peak = tl.load(books.peaks + 2 * c + 1).to(tl.float64, bitcast=True)
    column = (weight, squares, scatter, error, tl.sum(shift, 0), weight_peak, square_peak)
    for row in tl.static_range(7):
        tl.store(summary + row * (k + 1) + c, column[row])
    if c == 0:
        tl.store(summary + 7 * (k + 1), tl.load(books.moves).to(tl.float64))
        tl.store(summary + 7 * (k + 1) + 1, tl.load(faults).to(tl.float64))
