"""Lists of the rows that need work. Their lengths stay on the GPU, so that the host never waits for one.

The order of a list differs from run to run. No result depends on it.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

PROGRAM_ROWS = tl.constexpr(1024)  # rows that a program looks through


class Listing(NamedTuple):
    rows: torch.Tensor  # int32, with room for a whole block
    count: torch.Tensor  # starts at zero


def runs(n: int) -> int:
    return -(-n // PROGRAM_ROWS.value)


@triton.jit
def own_run() -> tl.tensor:
    return tl.program_id(0) * PROGRAM_ROWS + tl.arange(0, PROGRAM_ROWS)


@triton.jit
def append(listing: Listing, i: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    """Add the chosen rows, and return their places."""
    ones = chosen.to(tl.int32)
    count = tl.sum(ones, 0)
    places = tl.atomic_add(listing.count, count, count > 0, sem="relaxed") + tl.cumsum(ones, 0) - 1
    tl.store(listing.rows + places, i, chosen)
    return places


@triton.jit
def pick(listing: Listing, start: tl.tensor, count: tl.tensor, M: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """M listed rows from `start`, and which of them count. The last row fills a short tile, so all can be read."""
    places = start + tl.arange(0, M)
    return tl.load(listing.rows + tl.minimum(places, count - 1)), places < count


@triton.jit
def lowest_bit(entries: tl.tensor) -> tl.tensor:
    """The position of the lowest set bit, read off as a float's exponent."""
    return (((entries & -entries).to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 255) - 127
