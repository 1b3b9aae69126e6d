"""Rows and centres as the tensor cores see them, and what a distance between codes says about the true one.

A vector v in the frame has a float16 code v' and a measured residual |v - v'|. By the triangle inequality the true
distance lies within the two residuals of the distance between the codes, whose square is |x'|^2 + |c'|^2 - 2 x'.c'.
Products of float16 are exact in float32, but tensor cores add them by truncating, so each of d terms is allowed
2^-23 |x'| |c'|, a whole last place. With the float32 arithmetic around it that makes `slack` (|x'|^2 + |c'|^2).

Values beyond float16 are clipped. Clipping brings no two vectors farther apart, so floors still hold; the residual
is then infinite, and so is every ceiling.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from fastkmeans.data.cuda.exact import Rows, read

ABSENT = tl.constexpr(1e30)  # the norm of the centres that pad a tile
LARGEST = tl.constexpr(65504.0)
UP = tl.constexpr(1 + 2.0**-20)  # covers a few float32 roundings
DOWN = tl.constexpr(1 - 2.0**-20)
TINY = tl.constexpr(2.0**-20)  # added to norms in the slack: subnormal codes are aligned as if they were larger
RESOLUTION = tl.constexpr(1.01 * 2.0**-11)  # a residual is at most this share of the length, but for subnormals


class Codes(NamedTuple):
    words: torch.Tensor  # (count, width) float16, zero-padded
    norms: torch.Tensor  # float32 squared lengths of the words
    residuals: torch.Tensor  # float32, rounded up


class Motion(NamedTuple):
    """How a set of centres differs from the last."""

    drifts: torch.Tensor  # float32 in the frame, rounded up; zero only for a centre that has not moved at all
    names: torch.Tensor  # the centres that moved, in the order of their own codes
    notes: torch.Tensor  # int32: how many those are, then the bits of the largest drift and of the largest residual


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
    norms = tl.zeros((i.shape[0], STEP), tl.float64)
    errors = tl.zeros((i.shape[0], STEP), tl.float64)
    clipped = tl.zeros((i.shape[0], STEP), tl.int32)
    for start in range(0, WIDTH, STEP):
        j = start + tl.arange(0, STEP)[None, :]
        values = (read(rows, i[:, None], j, j < D, D) - tl.load(frame + j, j < D, 0.0)) * tl.load(frame + D)
        fits = tl.abs(values) <= LARGEST
        values = tl.where(fits, values, tl.where(values < 0, -LARGEST, LARGEST))
        words = values.to(tl.float32).to(tl.float16)
        if WRITE:
            tl.store(codes.words + slots[:, None].to(tl.int64) * WIDTH + j, words)
        coded = words.to(tl.float32).to(tl.float64)
        norms += coded * coded
        errors += (values - coded) * (values - coded)
        clipped |= ~fits
    norm = tl.sum(norms, 1).to(tl.float32)
    # The last term covers float64's own rounding, in the frame and in the distance that defines "nearest".
    residuals = tl.sqrt(tl.sum(errors, 1)).to(tl.float32) * UP + tl.sqrt(norm + TINY) * 2.0**-30
    tl.store(codes.norms + slots, norm)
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
    """Without WRITE the rows are their own words."""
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
    slots = tl.atomic_add(motion.notes, tl.sum(moved.to(tl.int32), 0), sem="relaxed") + tl.cumsum(moved.to(tl.int32), 0)
    slots = tl.where(moved, slots - 1, k)
    tl.store(motion.names + slots, c)
    encode(centers, c, frame, moving, slots, D, WIDTH, STEP, True)
    residuals = encode(centers, c, frame, codes, c, D, WIDTH, STEP, True)
    # Floats that are not negative sort as their bits do.
    tl.atomic_max(motion.notes + 1, tl.max(drifts, 0).to(tl.int32, bitcast=True), sem="relaxed")
    tl.atomic_max(motion.notes + 2, tl.max(residuals, 0).to(tl.int32, bitcast=True), sem="relaxed")


@triton.jit
def count_moving(motion: Motion) -> tl.tensor:
    return tl.load(motion.notes)


@triton.jit
def largest_drift(motion: Motion) -> tl.tensor:
    return tl.load(motion.notes + 1).to(tl.float32, bitcast=True)


@triton.jit
def slack(WIDTH: tl.constexpr) -> tl.tensor:
    return (WIDTH + 16) * 2.0**-23


@triton.jit
def hold(codes: Codes, i: tl.tensor, WIDTH: tl.constexpr, STEP: tl.constexpr) -> tl.tensor:
    """The words of rows i if one step takes them all, or else where their first step lies."""
    held = codes.words + i[:, None].to(tl.int64) * WIDTH + tl.arange(0, STEP)[None, :]
    if STEP == WIDTH:
        held = tl.load(held)
    return held


@triton.jit
def tile_floors(
    held: tl.tensor,
    norms: tl.tensor,
    centers: Codes,
    first: tl.tensor,
    k: tl.tensor,
    N: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """Floors on the squared distances between the codes of held rows and of N of the k centres, from `first`."""
    STEP: tl.constexpr = held.shape[1]
    columns = tl.arange(0, N)
    words = centers.words + tl.cast(first, tl.int64) * WIDTH + (columns[None, :] * WIDTH + tl.arange(0, STEP)[:, None])
    if STEP == WIDTH:
        dots = tl.dot(held, tl.load(words))
    else:
        dots = tl.zeros((held.shape[0], N), tl.float32)
        for j in range(0, WIDTH, STEP):
            dots = tl.dot(tl.load(held + j), tl.load(words + j), dots)
    bases = norms - (norms + TINY) * slack(WIDTH)
    center_norms = tl.load(centers.norms + first + columns, first + columns < k, ABSENT)
    return tl.fma(dots, -2.0, tl.fma(center_norms[None, :], 1 - slack(WIDTH), bases[:, None]))


@triton.jit
def _rival_residual(norms: tl.tensor, distances: tl.tensor, motion: Motion, WIDTH: tl.constexpr) -> tl.tensor:
    """A ceiling on the residual of any centre whose code is this far from a row's, whatever far ones have."""
    largest = tl.load(motion.notes + 2).to(tl.float32, bitcast=True)
    return tl.minimum(largest, (tl.sqrt(norms) + distances) * RESOLUTION + WIDTH**0.5 * 2.0**-24)


@triton.jit
def distance_floor(
    floors: tl.tensor, norms: tl.tensor, residuals: tl.tensor, motion: Motion, WIDTH: tl.constexpr
) -> tl.tensor:
    """A floor on the true distance to any centre whose floor from `tile_floors` is at least this."""
    distances = tl.sqrt(floors) * DOWN
    return (distances - (residuals + _rival_residual(norms, distances, motion, WIDTH)) * UP) * DOWN


@triton.jit
def distance_ceiling(
    floors: tl.tensor, norms: tl.tensor, residuals: tl.tensor, centers: Codes, c: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """A ceiling on the true distance to centres c, whose floors from `tile_floors` are at most these."""
    spread = (norms + tl.load(centers.norms + c) + TINY) * (2 * slack(WIDTH))
    return (tl.sqrt(floors + spread) + residuals + tl.load(centers.residuals + c)) * UP


@triton.jit
def horizon(
    norms: tl.tensor, residuals: tl.tensor, distances: tl.tensor, motion: Motion, WIDTH: tl.constexpr
) -> tl.tensor:
    """A centre whose floor from `tile_floors` is above this is truly farther from the row than `distances`."""
    reach = distances + residuals
    reach = (reach + _rival_residual(norms, reach, motion, WIDTH)) * UP
    return reach * reach
