"""The tensor-core screen: each row's lowest bounds, without a table of all of them.

A key is a lower bound's bits with the centre's column in its tile in place of the last few, so one integer minimum
finds both. Negative bounds sort backwards among themselves, but they all count as zero.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from fastkmeans.cuda.codes import Codes, hold, tile_lower_sq
from fastkmeans.cuda.lists import Listing, pick

FAR_KEY = tl.constexpr(0x7F000000)  # the bits of a finite float32 above every bound


class Ranks(NamedTuple):
    """int32, by place in the screened list. The last three are absent if one tile holds all centres."""

    least: torch.Tensor  # keys
    second: torch.Tensor
    third: torch.Tensor | None = None  # at most the key of any other centre
    least_tile: torch.Tensor | None = None  # where the tile of the least starts
    second_tile: torch.Tensor | None = None


@triton.jit
def lower_sq_of(keys: tl.tensor, N: tl.constexpr) -> tl.tensor:
    """Rounded down by less than a fraction of N * 2^-23."""
    return tl.maximum(keys & -N, 0).to(tl.float32, bitcast=True)


@triton.jit
def _keys(lower_sq: tl.tensor) -> tl.tensor:
    """(bits & -N) | column as one instruction; left to itself the compiler takes two."""
    N: tl.constexpr = lower_sq.shape[1]
    operands = (lower_sq.to(tl.int32, bitcast=True), tl.full((1, 1), -N, tl.int32), tl.arange(0, N)[None, :])
    return tl.inline_asm_elementwise("lop3.b32 $0, $1, $2, $3, 0xEA;", "=r,r,r,r", operands, tl.int32, True, 1)


@triton.jit
def _next_key(keys: tl.tensor, last: tl.tensor) -> tl.tensor:
    """Each row's least key above `last`. As unsigned differences the others wrap to the top, which needs no test."""
    return tl.min((keys + ~last[:, None]).to(tl.uint32, bitcast=True), 1).to(tl.int32, bitcast=True) - ~last


@triton.jit
def screen(
    codes: Codes,
    stale: Listing,
    centers: Codes,
    n_centers: tl.tensor,
    ranks: Ranks,
    WIDTH: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Rank the centres for M stale rows to a program. `n_centers` points to their number."""
    count, start, k = tl.load(stale.count), tl.program_id(0) * M, tl.load(n_centers)
    if start >= count:
        return
    i, live = pick(stale, start, count, M)
    held, norms_sq, least_tile = hold(codes, i, WIDTH, STEP), tl.load(codes.norms_sq + i), tl.zeros((M,), tl.int32)
    least, second, third, second_tile = least_tile + FAR_KEY, least_tile + FAR_KEY, least_tile + FAR_KEY, least_tile
    for first in tl.range(0, k, N, flatten=STEP < WIDTH):
        keys = _keys(tile_lower_sq(held, norms_sq, centers, first, k, N, WIDTH))
        new = tl.min(keys, 1)
        new_second = _next_key(keys, new)
        # Beside a short product the third is too costly to find, and the second stands in for it.
        new_third = _next_key(keys, new_second) if STEP < WIDTH else new_second
        third = tl.minimum(tl.minimum(third, new_third), tl.maximum(second, new))
        third = tl.minimum(third, tl.maximum(least, new_second))
        second_tile = tl.where(new < second, first, second_tile)
        second_tile = tl.where((new < least) & (new_second >= least), least_tile, second_tile)
        least_tile = tl.where(new < least, first, least_tile)
        second = tl.minimum(tl.minimum(second, new_second), tl.maximum(least, new))
        least = tl.minimum(least, new)
    found = (least, second, third, least_tile, second_tile)
    for field in tl.static_range(5):
        tl.store(ranks[field] + start + tl.arange(0, M), found[field], live)


@triton.jit
def screen_one_tile(
    codes: Codes,
    stale: Listing,
    centers: Codes,
    n_centers: tl.tensor,
    ranks: Ranks,
    WIDTH: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """The same for at most N centres. One tile is too short to hide its loads, so programs stride through the list."""
    count, k = tl.load(stale.count), tl.load(n_centers)
    for start in tl.range(tl.program_id(0) * M, count, tl.num_programs(0) * M):
        i, live = pick(stale, start, count, M)
        keys = _keys(tile_lower_sq(hold(codes, i, WIDTH, STEP), tl.load(codes.norms_sq + i), centers, 0, k, N, WIDTH))
        least = tl.min(keys, 1)
        tl.store(ranks.least + start + tl.arange(0, M), least, live)
        tl.store(ranks.second + start + tl.arange(0, M), _next_key(keys, least), live)
