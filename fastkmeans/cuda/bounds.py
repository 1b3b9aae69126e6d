"""Hamerly's bounds: which rows may skip the screen, and what the screen has proved of the others.

A centre that has not moved cannot take a row from another that has not, and keeps its distance from every row. So
once most centres rest, stale rows first meet only the moving ones, and meet all only if that proves nothing.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from fastkmeans.cuda.codes import DOWN, UP, Codes, Motion, count_moving, largest_drift, lower_bound, upper_bound
from fastkmeans.cuda.lists import PROGRAM_ROWS, Listing, append, own_run, pick
from fastkmeans.cuda.screen import Ranks, lower_sq_of


class Bounds(NamedTuple):
    """Each row's centre, with float32 bounds in the frame."""

    labels: torch.Tensor
    upper: torch.Tensor  # on the distance to that centre
    lower: torch.Tensor  # on the distance to any other


class CloseCalls(NamedTuple):
    """What a screen leaves open."""

    pairs: Listing  # rows that belong to their label or to one rival
    rivals: torch.Tensor  # by place in that list
    others: Listing


@triton.jit(do_not_specialize=["n", "few"])
def list_stale(bounds: Bounds, n: tl.tensor, motion: Motion, few: tl.tensor, partly: Listing, fully: Listing) -> None:
    """Loosen the bounds that outlast the drift, and list the other rows: in `partly` if at most `few` centres moved.

    `few` is negative while the labels mean nothing. Listed rows keep their bounds, which hold for resting centres.
    """
    i, moving = own_run(), count_moving(motion)
    if moving > 0 or few < 0:
        upper = tl.load(bounds.upper + i, i < n) + tl.load(motion.drifts + tl.load(bounds.labels + i, i < n, 0))
        upper, lower = upper * UP, (tl.load(bounds.lower + i, i < n) - largest_drift(motion)) * DOWN
        stale = ~(lower > upper)
        tl.store(bounds.upper + i, upper, (i < n) & ~stale)
        tl.store(bounds.lower + i, lower, (i < n) & ~stale)
        if moving <= few:
            append(partly, i, (i < n) & stale)
        else:
            append(fully, i, (i < n) & stale)


@triton.jit
def judge(
    codes: Codes,
    screened: Listing,
    centers: Codes,
    n_centers: tl.tensor,
    ranks: Ranks,
    motion: Motion,
    bounds: Bounds,
    close_calls: CloseCalls,
    WIDTH: tl.constexpr,
    N: tl.constexpr,
    PARTLY: tl.constexpr,
) -> None:
    """Give screened rows a label and fresh bounds, and list the close calls.

    With PARTLY, `centers` holds only those that have moved.
    """
    count, last = tl.load(screened.count), tl.load(n_centers) - 1
    if tl.program_id(0) * PROGRAM_ROWS >= count:
        return
    places = own_run()
    i, live = pick(screened, tl.program_id(0) * PROGRAM_ROWS, count, PROGRAM_ROWS)
    norms_sq, residuals = tl.load(codes.norms_sq + i), tl.load(codes.residuals + i)
    least, second = tl.load(ranks.least + places, live, 0), tl.load(ranks.second + places, live, 0)
    labels, rivals, third = least & (N - 1), second & (N - 1), second
    if ranks.third is not None:
        labels += tl.load(ranks.least_tile + places, live, 0)
        rivals += tl.load(ranks.second_tile + places, live, 0)
        third = tl.load(ranks.third + places, live, 0)
    labels, rivals = tl.minimum(labels, last), tl.minimum(rivals, last)  # the keys of NaN may name the padding
    upper = upper_bound(lower_sq_of(least, N) * (1 + N * 2.0**-22), norms_sq, residuals, centers, labels, WIDTH)
    to_all = lower_bound(lower_sq_of(least, N), norms_sq, residuals, motion, WIDTH)
    to_others = lower_bound(lower_sq_of(second, N), norms_sq, residuals, motion, WIDTH)
    to_rest = lower_bound(lower_sq_of(third, N), norms_sq, residuals, motion, WIDTH)
    sure, paired = to_others > upper, to_rest > upper
    lower = tl.where(sure, to_others, to_all)
    if PARTLY:
        own, to_resting = tl.load(bounds.labels + i), tl.load(bounds.lower + i)
        rests = tl.load(motion.drifts + own) == 0
        labels, rivals = tl.where(rests, own, tl.load(motion.center_ids + labels)), tl.load(motion.center_ids + rivals)
        upper = tl.where(rests, tl.load(bounds.upper + i), upper)
        lower = tl.minimum(tl.where(rests, to_all, lower), to_resting)
        sure = tl.where(rests, to_all > upper, sure & (to_resting > upper))
        paired &= ~rests & (to_resting > upper)
        tl.debug_barrier()  # the old bounds may be read and written by different threads
    tl.store(bounds.labels + i, labels, live)
    tl.store(bounds.upper + i, upper, live)
    tl.store(bounds.lower + i, lower, live)
    if ranks.third is not None:
        pairs = live & ~sure & paired
        tl.store(close_calls.rivals + append(close_calls.pairs, i, pairs), rivals, pairs)
    append(close_calls.others, i, live & ~sure & ~paired)
