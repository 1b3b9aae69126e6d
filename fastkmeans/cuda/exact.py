"""The float64 distance that defines "nearest", and the kernels that use nothing else.

Kernels that call `squared_distances` are launched with UNFUSED, or the compiler would merge products into sums.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

UNFUSED = {"enable_fp_fusion": False}


class Rows(NamedTuple):
    """Consecutive rows of X. Kernels number them from zero."""

    entries: torch.Tensor  # contiguous, in X's own dtype
    factors: torch.Tensor | None = None  # what each row is multiplied by as it is read


@triton.jit
def read(rows: Rows, i: tl.tensor, j: tl.tensor, inside: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """Rows i (a column) at columns j in float64; zero where not `inside`."""
    values = tl.load(rows.entries + i.to(tl.int64) * D + j, inside, 0)
    if values.dtype.primitive_bitwidth == 16:
        values = values.to(tl.float32)
    values = values.to(tl.float64)
    if rows.factors is not None:
        values *= tl.load(rows.factors + i)
    return values


@triton.jit
def _gaps(
    rows: Rows, i: tl.tensor, centers: tl.tensor, c: tl.tensor, j: tl.tensor, live: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    center = tl.load(centers + c[:, None].to(tl.int64) * D + j[None, :], live[:, None], 0.0)
    return read(rows, i[:, None], j[None, :], live[:, None], D) - center


@triton.jit
def squared_distances(
    rows: Rows, i: tl.tensor, centers: tl.tensor, c: tl.tensor, live: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    """From each row i to its centre c, added in the order of `dense.exact`, so that ties fall as on the CPU."""
    M: tl.constexpr = i.shape[0]
    WIDE: tl.constexpr = D // 32 * 32 if D > 128 else 0
    sums = tl.zeros((M, 8), tl.float64)
    if WIDE:
        long_sums = tl.zeros((M, 32), tl.float64)
        for j in tl.range(0, WIDE, 32, loop_unroll_factor=2):
            gaps = _gaps(rows, i, centers, c, j + tl.arange(0, 32), live, D)
            long_sums = tl.fma(gaps, gaps, long_sums)
        sums = tl.sum(tl.sum(long_sums.reshape(M, 2, 2, 8), 2), 1)
    for j in tl.static_range(WIDE, D // 8 * 8, 8):
        gap = _gaps(rows, i, centers, c, j + tl.arange(0, 8), live, D)
        sums += gap * gap
    result = tl.sum(tl.sum(tl.sum(sums.reshape(M, 2, 2, 2), 3), 2), 1)
    for j in tl.static_range(D // 8 * 8, D):
        last = _gaps(rows, i, centers, c, j + tl.arange(0, 1), live, D).reshape(M)
        result += last * last
    return result


@triton.jit(do_not_specialize=["n"])
def own_distances(
    rows: Rows, n: tl.tensor, centers: tl.tensor, labels: tl.tensor, out: tl.tensor, D: tl.constexpr, M: tl.constexpr
) -> None:
    """Write each row's squared distance to the centre of its label."""
    i = tl.program_id(0) * M + tl.arange(0, M)
    live = i < n
    i = tl.minimum(i, n - 1)
    tl.store(out + i, squared_distances(rows, i, centers, tl.load(labels + i), live, D), live)


@triton.jit(do_not_specialize=["n", "k"])
def all_squares(
    rows: Rows, n: tl.tensor, centers: tl.tensor, k: tl.tensor, out: tl.tensor, D: tl.constexpr, SIDE: tl.constexpr
) -> None:
    """Write the (n, k) squared distances, a square of them to a program."""
    across, pairs = tl.cdiv(k, SIDE), tl.arange(0, SIDE * SIDE)
    i = tl.program_id(0) // across * SIDE + pairs // SIDE
    c = tl.program_id(0) % across * SIDE + pairs % SIDE
    live = (i < n) & (c < k)
    squares = squared_distances(rows, tl.minimum(i, n - 1), centers, c, live, D)
    tl.store(out + i.to(tl.int64) * k + c, squares, live)
