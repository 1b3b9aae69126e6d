"""Rows and centres as the tensor cores see them, and what a distance between codes says about the true one.

A vector in the frame has a float16 code, and a residual, which is its measured distance from that code. Lemma 13 of
docs/error-bounds.md derives the bounds.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from fastkmeans import rounding
from fastkmeans.cuda.exact import Rows, read

ABSENT = tl.constexpr(1e30)  # the norm of the centres that pad a tile
FLOAT16_MAX = tl.constexpr(65504.0)
UP, DOWN = tl.constexpr(1 + rounding.GPU_OUTWARD), tl.constexpr(1 - rounding.GPU_OUTWARD)
TERM_ERROR, FLOAT64_SLACK = tl.constexpr(rounding.GPU_TERM_ERROR), tl.constexpr(rounding.GPU_FLOAT64_SLACK)
SUBNORMAL_SQ, RESOLUTION = tl.constexpr(rounding.GPU_SUBNORMAL_SQ), tl.constexpr(rounding.GPU_RESOLUTION)


class Codes(NamedTuple):
    entries: torch.Tensor  # (count, width) float16, zero-padded
    norms_sq: torch.Tensor  # float32 squared lengths of the entries
    residuals: torch.Tensor  # float32, rounded up


class Motion(NamedTuple):
    """How a set of centres differs from the last."""

    drifts: torch.Tensor  # float32 in the frame, rounded up; zero only for a centre that has not moved at all
    center_ids: torch.Tensor  # the centres that moved, in the order of their own codes
    counters: torch.Tensor  # int32: how many those are, then the bits of the largest drift and of the largest residual


@triton.jit
def encode(
    rows: Rows,
    i: tl.tensor,
    frame: tl.tensor,
    codes: Codes,
    slots: tl.tensor,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    WRITE: tl.constexpr,
) -> tl.tensor:
    """Encode rows i, and return their residuals as if unclipped. `frame` is the origin, then the scale."""
    norms_sq = tl.zeros((i.shape[0], STEP), tl.float64)
    errors = tl.zeros((i.shape[0], STEP), tl.float64)
    clipped = tl.zeros((i.shape[0], STEP), tl.int32)
    for start in range(0, WIDTH, STEP):
        j = start + tl.arange(0, STEP)[None, :]
        values = (read(rows, i[:, None], j, j < D, D) - tl.load(frame + j, j < D, 0.0)) * tl.load(frame + D)
        fits = tl.abs(values) <= FLOAT16_MAX
        values = tl.where(fits, values, tl.where(values < 0, -FLOAT16_MAX, FLOAT16_MAX))
        entries = values.to(tl.float32).to(tl.float16)
        if WRITE:
            tl.store(codes.entries + slots[:, None].to(tl.int64) * WIDTH + j, entries)
        coded = entries.to(tl.float32).to(tl.float64)
        norms_sq += coded * coded
        errors += (values - coded) * (values - coded)
        clipped |= ~fits
    norm_sq = tl.sum(norms_sq, 1).to(tl.float32)
    # The last term covers float64's own rounding, in the frame and in the distance that defines "nearest".
    residuals = tl.sqrt(tl.sum(errors, 1)).to(tl.float32) * UP + tl.sqrt(norm_sq + SUBNORMAL_SQ) * FLOAT64_SLACK
    tl.store(codes.norms_sq + slots, norm_sq)
    tl.store(codes.residuals + slots, tl.where(tl.max(clipped, 1) > 0, float("inf"), residuals))
    return residuals


@triton.jit(do_not_specialize=["n"])
def encode_rows(
    rows: Rows,
    n: tl.tensor,
    frame: tl.tensor,
    codes: Codes,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    M: tl.constexpr,
    STEP: tl.constexpr,
    WRITE: tl.constexpr,
) -> None:
    """Without WRITE the rows are their own codes."""
    i = tl.minimum(tl.program_id(0) * M + tl.arange(0, M), n - 1)
    encode(rows, i, frame, codes, i, D, WIDTH, STEP, WRITE)


@triton.jit(do_not_specialize=["k"])
def encode_centers(
    centers: Rows,
    previous: Rows,
    k: tl.tensor,
    frame: tl.tensor,
    codes: Codes,
    moving: Codes,
    motion: Motion,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    M: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Also fill `motion`, and gather the centres that moved in `moving`, whose slot k takes the others."""
    places = tl.program_id(0) * M + tl.arange(0, M)
    c = tl.minimum(places, k - 1)
    squares, differs = tl.zeros((M, STEP), tl.float64), tl.zeros((M, STEP), tl.int32)
    for start in range(0, D, STEP):
        j = start + tl.arange(0, STEP)[None, :]
        moves = read(centers, c[:, None], j, j < D, D) - read(previous, c[:, None], j, j < D, D)
        differs |= moves != 0
        moves *= tl.load(frame + D)
        squares += moves * moves
    moved = tl.max(differs, 1) > 0
    drifts = tl.where(moved, tl.sqrt(tl.sum(squares, 1)).to(tl.float32) * UP + 2.0**-100, 0.0)
    tl.store(motion.drifts + c, drifts)
    moved &= places < k
    ones = moved.to(tl.int32)
    slots = tl.atomic_add(motion.counters, tl.sum(ones, 0), sem="relaxed") + tl.cumsum(ones, 0)
    slots = tl.where(moved, slots - 1, k)
    tl.store(motion.center_ids + slots, c)
    encode(centers, c, frame, moving, slots, D, WIDTH, STEP, True)
    residuals = encode(centers, c, frame, codes, c, D, WIDTH, STEP, True)
    # Floats that are not negative sort as their bits do.
    tl.atomic_max(motion.counters + 1, tl.max(drifts, 0).to(tl.int32, bitcast=True), sem="relaxed")
    tl.atomic_max(motion.counters + 2, tl.max(residuals, 0).to(tl.int32, bitcast=True), sem="relaxed")


@triton.jit
def count_moving(motion: Motion) -> tl.tensor:
    return tl.load(motion.counters)


@triton.jit
def largest_drift(motion: Motion) -> tl.tensor:
    return tl.load(motion.counters + 1).to(tl.float32, bitcast=True)


@triton.jit
def tensor_slack(WIDTH: tl.constexpr) -> tl.tensor:
    return (WIDTH + 16) * TERM_ERROR


@triton.jit
def hold(codes: Codes, i: tl.tensor, WIDTH: tl.constexpr, STEP: tl.constexpr) -> tl.tensor:
    """The entries of rows i if one step takes them all, or else where their first step lies."""
    held = codes.entries + i[:, None].to(tl.int64) * WIDTH + tl.arange(0, STEP)[None, :]
    if STEP == WIDTH:
        held = tl.load(held)
    return held


@triton.jit
def tile_lower_sq(
    held: tl.tensor,
    norms_sq: tl.tensor,
    centers: Codes,
    first: tl.tensor,
    k: tl.tensor,
    N: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """Lower bounds on the squared distances between the codes of held rows and of N of the k centres, from `first`."""
    STEP: tl.constexpr = held.shape[1]
    columns = tl.arange(0, N)
    offsets = columns[None, :] * WIDTH + tl.arange(0, STEP)[:, None]
    entries = centers.entries + tl.cast(first, tl.int64) * WIDTH + offsets
    if STEP == WIDTH:
        dots = tl.dot(held, tl.load(entries))
    else:
        dots = tl.zeros((held.shape[0], N), tl.float32)
        for j in range(0, WIDTH, STEP):
            dots = tl.dot(tl.load(held + j), tl.load(entries + j), dots)
    bases = norms_sq - (norms_sq + SUBNORMAL_SQ) * tensor_slack(WIDTH)
    center_norms_sq = tl.load(centers.norms_sq + first + columns, first + columns < k, ABSENT)
    return tl.fma(dots, -2.0, tl.fma(center_norms_sq[None, :], 1 - tensor_slack(WIDTH), bases[:, None]))


@triton.jit
def _rival_residual(norms_sq: tl.tensor, distances: tl.tensor, motion: Motion, WIDTH: tl.constexpr) -> tl.tensor:
    """An upper bound on the residual of any centre whose code is this far from a row's, whatever far ones have."""
    largest = tl.load(motion.counters + 2).to(tl.float32, bitcast=True)
    return tl.minimum(largest, (tl.sqrt(norms_sq) + distances) * RESOLUTION + WIDTH**0.5 * 2.0**-24)


@triton.jit
def lower_bound(
    lower_sq: tl.tensor, norms_sq: tl.tensor, residuals: tl.tensor, motion: Motion, WIDTH: tl.constexpr
) -> tl.tensor:
    """A lower bound on the true distance to any centre whose result from `tile_lower_sq` is at least this."""
    distances = tl.sqrt(lower_sq) * DOWN
    return (distances - (residuals + _rival_residual(norms_sq, distances, motion, WIDTH)) * UP) * DOWN


@triton.jit
def upper_bound(
    lower_sq: tl.tensor, norms_sq: tl.tensor, residuals: tl.tensor, centers: Codes, c: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """An upper bound on the true distance to centres c, whose results from `tile_lower_sq` are at most these."""
    spread = (norms_sq + tl.load(centers.norms_sq + c) + SUBNORMAL_SQ) * (2 * tensor_slack(WIDTH))
    return (tl.sqrt(lower_sq + spread) + residuals + tl.load(centers.residuals + c)) * UP


@triton.jit
def cutoff_sq(
    norms_sq: tl.tensor, residuals: tl.tensor, distances: tl.tensor, motion: Motion, WIDTH: tl.constexpr
) -> tl.tensor:
    """A centre whose result from `tile_lower_sq` is above this is truly farther from the row than `distances`."""
    radius = distances + residuals
    radius = (radius + _rival_residual(norms_sq, radius, motion, WIDTH)) * UP
    return radius * radius
