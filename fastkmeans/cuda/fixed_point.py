"""The clusters' running sums, which only rows that change cluster touch.

Terms are offsets from an anchor near the cluster, in fixed point: integer sums do not depend on their order, and a
row that leaves takes out exactly what it put in. A term in [-1, 1] is split over two int64 of BITS bits each, which
leaves room for every row of X. Each cluster has its own two units, for weights and for weighted squares.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from fastkmeans.cuda.exact import Rows, read
from fastkmeans.cuda.moves import Moves

# The further rows of `summary`. The last holds the count of movers so far, and then the fault flag.
SQUARES, PEAK_WEIGHTS, PEAK_SQUARES, COUNTERS = range(4, 8)


class FixedPointSums(NamedTuple):
    offsets: torch.Tensor  # (k, 2, d) int64: the high and the low parts of the sum of w * (x - anchor)
    tallies: torch.Tensor  # (k, 2, 2) int64: the same for the sums of w and of w * |x - anchor|^2
    anchors: torch.Tensor  # (k, d) float64
    scales: torch.Tensor  # (k, 2) float64 powers of two: one over the square roots of the units
    peaks: torch.Tensor  # (k, 2) int64: the bits of the largest terms that exceeded their units
    n_moved: torch.Tensor  # (1,) int64


@triton.jit
def _split(terms: tl.tensor, BITS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Two whole numbers in float64, where a tile's sums of them are exact. Adding 1.5 * 2^52 does the rounding."""
    shifter = tl.full((), 1.5 * 2.0**52, tl.float64)
    scaled = terms * 2.0**BITS
    high = (scaled + shifter) - shifter
    return high, ((scaled - high) * 2.0**BITS + shifter) - shifter


@triton.jit
def _add(at: tl.tensor, parts: tl.tensor) -> None:
    sums = tl.sum(parts, 0).to(tl.int64)
    tl.atomic_add(at, sums, sums != 0, sem="relaxed")


@triton.jit
def _tally(
    sums: FixedPointSums, c: tl.tensor, which: tl.constexpr, terms: tl.tensor, signs: tl.tensor, BITS: tl.constexpr
) -> None:
    scale = tl.load(sums.scales + 2 * c + which)
    fractions = terms * scale * scale
    excess = (signs != 0) & ~(fractions <= 1)
    peaks = sums.peaks + 2 * c + which + tl.zeros(terms.shape, tl.int32)
    tl.atomic_max(peaks, tl.abs(terms).to(tl.int64, bitcast=True), excess, sem="relaxed")
    high, low = _split(tl.where(fractions <= 1, fractions, 0.0), BITS)
    low = tl.where((high == 0) & (low == 0) & (terms > 0), 1.0, low)  # so that a total of zero is truly zero
    _add(sums.tallies + 4 * c + which, high * signs)
    _add(sums.tallies + 4 * c + 2 + which, low * signs)


@triton.jit
def apply_moves(
    rows: Rows,
    weights: tl.tensor,
    moves: Moves,
    sums: FixedPointSums,
    D: tl.constexpr,
    M: tl.constexpr,
    STEP: tl.constexpr,
    BITS: tl.constexpr,
) -> None:
    """Add the grouped moves to the sums. Each program takes consecutive tiles, so that they meet at few addresses."""
    n_tiles = tl.load(moves.n_tiles)
    count = tl.cdiv(n_tiles, tl.num_programs(0))
    for tile in range(tl.program_id(0) * count, tl.minimum((tl.program_id(0) + 1) * count, n_tiles)):
        c, places = tl.load(moves.owners + tile).to(tl.int64), tile * M + tl.arange(0, M)
        live = places < tl.load(moves.ends + c)
        move = tl.load(moves.grouped + places, live, 0)
        i, signs = move >> 1, tl.where(live, 1 - 2 * (move & 1), 0).to(tl.float64)
        weight = tl.full((M,), 1, tl.float64) if weights is None else tl.load(weights + i, live, 0.0)
        factors = signs * weight * tl.load(sums.scales + 2 * c) * tl.load(sums.scales + 2 * c + 1)
        squares = tl.zeros((M,), tl.float64)
        for start in range(0, D, STEP):
            j = start + tl.arange(0, STEP)
            anchor = tl.load(sums.anchors + c * D + j, j < D, 0.0)
            offsets = read(rows, i[:, None], j[None, :], live[:, None] & (j < D)[None, :], D) - anchor[None, :]
            squares += tl.sum(offsets * offsets, 1)
            high, low = _split(offsets * factors[:, None], BITS)
            at = sums.offsets + c * (2 * D) + tl.minimum(j, D - 1)
            _add(at, high)
            _add(at + D, low)
        _tally(sums, c, 0, weight, signs, BITS)
        _tally(sums, c, 1, weight * squares, signs, BITS)


@triton.jit
def _join(high: tl.tensor, low: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    return (high.to(tl.float64) + low.to(tl.float64) * 2.0**-BITS) * 2.0**-BITS


@triton.jit(do_not_specialize=["k"])
def summarise(
    sums: FixedPointSums,
    centers: tl.tensor,
    k: tl.tensor,
    faults: tl.tensor,
    means: tl.tensor,
    summary: tl.tensor,
    D: tl.constexpr,
    STEP: tl.constexpr,
    BITS: tl.constexpr,
) -> None:
    """Write one cluster's mean (its centre if it is empty or overflowed) and its column of the k + 1 in `summary`."""
    c = tl.program_id(0).to(tl.int64)
    weight_scale, square_scale = tl.load(sums.scales + 2 * c), tl.load(sums.scales + 2 * c + 1)
    weight_peak = tl.load(sums.peaks + 2 * c).to(tl.float64, bitcast=True)
    square_peak = tl.load(sums.peaks + 2 * c + 1).to(tl.float64, bitcast=True)
    tallies = sums.tallies + 4 * c
    weight = _join(tl.load(tallies), tl.load(tallies + 2), BITS) / weight_scale / weight_scale
    squares = _join(tl.load(tallies + 1), tl.load(tallies + 3), BITS) / square_scale / square_scale
    sound, unit = (weight > 0) & (weight_peak == 0) & (square_peak == 0), 1 / weight_scale / square_scale
    travelled = tl.zeros((STEP,), tl.float64)
    missed, shift = travelled, travelled
    for start in range(0, D, STEP):
        j = start + tl.arange(0, STEP)
        at = sums.offsets + c * (2 * D) + j
        offset = _join(tl.load(at, j < D, 0), tl.load(at + D, j < D, 0), BITS) * unit / weight
        center, anchor = tl.load(centers + c * D + j, j < D, 0.0), tl.load(sums.anchors + c * D + j, j < D, 0.0)
        mean, gap = tl.where(sound, anchor + offset, center), (anchor - center) + offset
        travelled += offset * offset
        missed += gap * gap
        shift += (mean - center) * (mean - center)
        tl.store(means + c * D + j, mean, j < D)
    within_ss = tl.where(sound, tl.maximum(squares - weight * tl.sum(travelled, 0), 0.0), 0.0)
    inertia = tl.where(sound, within_ss + weight * tl.sum(missed, 0), 0.0)
    column = (weight, within_ss, inertia, tl.sum(shift, 0), squares, weight_peak, square_peak)
    for row in tl.static_range(7):
        tl.store(summary + row * (k + 1) + c, column[row])
    if c == 0:
        tl.store(summary + 7 * (k + 1), tl.load(sums.n_moved).to(tl.float64))
        tl.store(summary + 7 * (k + 1) + 1, tl.load(faults).to(tl.float64))
