"""The rows' bounds: which rows may skip the screen, and what the screen has proved of the others.

A centre that has not moved cannot take a row from another that has not, and keeps its distance from every row. So
once most centres rest, due rows first meet only the moving ones, and meet all only if that proves nothing.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from fastkmeans.data.cuda.codes import (
    DOWN,
    UP,
    Codes,
    Motion,
    count_moving,
    distance_ceiling,
    distance_floor,
    largest_drift,
)
from fastkmeans.data.cuda.lists import RUN, Listing, append, own_run, pick
from fastkmeans.data.cuda.screen import Ranks, floor_of


class Standing(NamedTuple):
    """Each row's centre, with float32 bounds in the frame."""

    labels: torch.Tensor
    uppers: torch.Tensor  # on the distance to that centre
    lowers: torch.Tensor  # on the distance to any other


class Doubts(NamedTuple):
    """What a screen leaves open."""

    pairs: Listing  # rows that belong to their label or to one rival
    rivals: torch.Tensor  # by place in that list
    others: Listing


@triton.jit(do_not_specialize=["n", "few"])
def list_due(standing: Standing, n: tl.tensor, motion: Motion, few: tl.tensor, partly: Listing, fully: Listing) -> None:
    """Loosen the bounds that outlast the drift, and list the other rows: in `partly` if at most `few` centres moved.

    `few` is negative while the labels mean nothing. Listed rows keep their bounds, which hold for resting centres.
    """
    i, moving = own_run(), count_moving(motion)
    if moving > 0 or few < 0:
        uppers = tl.load(standing.uppers + i, i < n) + tl.load(motion.drifts + tl.load(standing.labels + i, i < n, 0))
        uppers, lowers = uppers * UP, (tl.load(standing.lowers + i, i < n) - largest_drift(motion)) * DOWN
        due = ~(lowers > uppers)
        tl.store(standing.uppers + i, uppers, (i < n) & ~due)
        tl.store(standing.lowers + i, lowers, (i < n) & ~due)
        if moving <= few:
            append(partly, i, (i < n) & due)
        else:
            append(fully, i, (i < n) & due)


@triton.jit
def judge(
    codes: Codes,
    screened: Listing,
    centers: Codes,
    n_centers: tl.tensor,
    ranks: Ranks,
    motion: Motion,
    standing: Standing,
    doubts: Doubts,
    WIDTH: tl.constexpr,
    N: tl.constexpr,
    PARTLY: tl.constexpr,
) -> None:
    """Give screened rows their leader and fresh bounds, and list the doubts. With PARTLY, `centers` are the moving."""
    count, last = tl.load(screened.count), tl.load(n_centers) - 1
    if tl.program_id(0) * RUN >= count:
        return
    places = own_run()
    i, live = pick(screened, tl.program_id(0) * RUN, count, RUN)
    norms, residuals = tl.load(codes.norms + i), tl.load(codes.residuals + i)
    least, second = tl.load(ranks.least + places, live, 0), tl.load(ranks.second + places, live, 0)
    labels, rivals, third = least & (N - 1), second & (N - 1), second
    if ranks.third is not None:
        labels += tl.load(ranks.home + places, live, 0)
        rivals += tl.load(ranks.second_home + places, live, 0)
        third = tl.load(ranks.third + places, live, 0)
    labels, rivals = tl.minimum(labels, last), tl.minimum(rivals, last)  # the keys of NaN may name the padding
    uppers = distance_ceiling(floor_of(least, N) * (1 + N * 2.0**-22), norms, residuals, centers, labels, WIDTH)
    to_all = distance_floor(floor_of(least, N), norms, residuals, motion, WIDTH)
    to_others = distance_floor(floor_of(second, N), norms, residuals, motion, WIDTH)
    to_rest = distance_floor(floor_of(third, N), norms, residuals, motion, WIDTH)
    sure, paired = to_others > uppers, to_rest > uppers
    lowers = tl.where(sure, to_others, to_all)
    if PARTLY:
        own, to_resting = tl.load(standing.labels + i), tl.load(standing.lowers + i)
        rests = tl.load(motion.drifts + own) == 0
        labels, rivals = tl.where(rests, own, tl.load(motion.names + labels)), tl.load(motion.names + rivals)
        uppers = tl.where(rests, tl.load(standing.uppers + i), uppers)
        lowers = tl.minimum(tl.where(rests, to_all, lowers), to_resting)
        sure = tl.where(rests, to_all > uppers, sure & (to_resting > uppers))
        paired &= ~rests & (to_resting > uppers)
        tl.debug_barrier()  # the old standing may be read and written by different threads
    tl.store(standing.labels + i, labels, live)
    tl.store(standing.uppers + i, uppers, live)
    tl.store(standing.lowers + i, lowers, live)
    if ranks.third is not None:
        tl.store(doubts.rivals + append(doubts.pairs, i, live & ~sure & paired), rivals, live & ~sure & paired)
    append(doubts.others, i, live & ~sure & ~paired)
