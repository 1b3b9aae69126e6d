"""Skip, screen and settle: the kernels that label rows.

A row's lead is a floor, in the frame, on how much nearer its centre is than any other. Rows whose lead outlasts the
centres' drift are skipped. Where the screen proves no lead it stores minus the row's horizon, for `settle`.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from fastkmeans.data.cuda.codes import DOWN, TINY, UP, Codes, hold, horizon, peak, rival_residual, slack, tile_floors
from fastkmeans.data.cuda.exact import Rows, squared_distances
from fastkmeans.data.cuda.lists import Listing, append, lowest_bit, own_run, pick

NO_KEY = tl.constexpr(2**31 - 1)
FAR_KEY = tl.constexpr(0x7F000000)  # the bits of a finite float32 above every floor
WORD = tl.constexpr(64)  # centres whose bits share an int64


class Standing(NamedTuple):
    labels: torch.Tensor  # int32
    leads: torch.Tensor  # float32


@triton.jit(do_not_specialize=["n"])
def list_due(standing: Standing, n: tl.tensor, drifts: tl.tensor, peaks: tl.tensor, due: Listing) -> None:
    """Take the drift of its own centre and the largest drift from each row's lead, and list those with none left."""
    i = own_run()
    own = tl.load(drifts + tl.load(standing.labels + i, i < n, 0))
    leads = (tl.load(standing.leads + i, i < n, 0.0) - (own + peak(peaks, 1))) * DOWN
    tl.store(standing.leads + i, leads, i < n)
    append(due, i, (i < n) & ~(leads > 0))


@triton.jit(do_not_specialize=["n"])
def list_close(standing: Standing, n: tl.tensor, close: Listing) -> None:
    i = own_run()
    append(close, i, ~(tl.load(standing.leads + i, i < n, 1.0) > 0))


@triton.jit
def _two_least(
    least: tl.tensor, second: tl.tensor, other_least: tl.tensor, other_second: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    return tl.minimum(least, other_least), tl.minimum(tl.maximum(least, other_least), tl.minimum(second, other_second))


@triton.jit
def _floor_of(keys: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return tl.maximum(keys & -N, 0).to(tl.float32, bitcast=True)


@triton.jit(do_not_specialize=["k"])
def screen(
    codes: Codes,
    due: Listing,
    centers: Codes,
    k: tl.tensor,
    peaks: tl.tensor,
    standing: Standing,
    WIDTH: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Give each due row the centre with the lowest floor, and its lead over the second lowest.

    A key is a floor's bits with the centre's column in place of the last few, so one integer minimum finds both.
    Negative floors sort backwards among themselves, but they all count as zero.
    """
    count, start = tl.load(due.count), tl.program_id(0) * M
    if start >= count:
        return
    i, live = pick(due, start, count, M)
    held, norms = hold(codes, i, WIDTH, STEP), tl.load(codes.norms + i)
    least, second = tl.full((M,), FAR_KEY, tl.int32), tl.full((M,), FAR_KEY, tl.int32)
    home = tl.zeros((M,), tl.int32)
    for first in tl.range(0, k, N, flatten=STEP < WIDTH):
        floors = tile_floors(held, norms, centers, first, N, WIDTH)
        keys = (floors.to(tl.int32, bitcast=True) & -N) | tl.arange(0, N)[None, :]
        tile_least, tile_second = tl.reduce((keys, tl.full((M, N), NO_KEY, tl.int32)), 1, _two_least)
        home = tl.where(tile_least < least, first, home)
        least, second = _two_least(least, second, tile_least, tile_second)
    labels, residuals = tl.minimum(home + (least & (N - 1)), k - 1), tl.load(codes.residuals + i)
    spread = (norms + tl.load(centers.norms + labels) + TINY) * (2 * slack(WIDTH))
    upper = tl.sqrt(_floor_of(least, N) * (1 + N * 2.0**-22) + spread)
    upper = (upper + residuals + tl.load(centers.residuals + labels)) * UP
    rival = tl.sqrt(_floor_of(second, N)) * DOWN
    leads = (rival - (upper + residuals + rival_residual(norms, rival, peaks, WIDTH)) * UP) * DOWN
    tl.store(standing.labels + i, labels, live)
    tl.store(standing.leads + i, tl.where(leads > 0, leads, -horizon(norms, residuals, upper, peaks, WIDTH)), live)


@triton.jit(do_not_specialize=["k"])
def settle(
    rows: Rows,
    codes: Codes,
    close: Listing,
    exact: tl.tensor,
    centers: Codes,
    k: tl.tensor,
    standing: Standing,
    faults: tl.tensor,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    M: tl.constexpr,
    STEP: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    """Screen the close rows again, and compare in float64 the centres within their horizons, lowest index first.

    Sets `faults` if a row has no finite distance.
    """
    count, slots, bits = tl.load(close.count), tl.arange(0, WORDS)[None, :], tl.arange(0, WORD)[None, :]
    for start in range(tl.program_id(0) * M, count, tl.num_programs(0) * M):
        i, live = pick(close, start, count, M)
        held, norms = hold(codes, i, WIDTH, STEP), tl.load(codes.norms + i)
        horizons = -tl.load(standing.leads + i)
        nearest, labels = tl.full((M,), float("inf"), tl.float64), tl.zeros((M,), tl.int32)
        for group in range(0, k, WORDS * WORD):
            words = tl.zeros((M, WORDS), tl.int64)
            for first in range(group, tl.minimum(group + WORDS * WORD, k), WORD):
                contends = ~(tile_floors(held, norms, centers, first, WORD, WIDTH) > horizons[:, None])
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
