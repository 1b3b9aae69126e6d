"""Centres as the codes of Yinyang's screen, in a frame of their own (Lemma 6)."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.dense.ranking import Bounds, RankingScratch, Table, bound_section, rank_row
from fastkmeans.dense.rows import Frame, typed_rows
from fastkmeans.dense.serving.desk import Call, Desk, answer, count_rows, stage
from fastkmeans.dense.source import Source
from fastkmeans.dense.yinyang.coder import Coder
from fastkmeans.dense.yinyang.codes import Panels, encode
from fastkmeans.simd.memory import get
from fastkmeans.simd.ops import minimum
from fastkmeans.simd.pinned import fetch
from fastkmeans.threads.threaded import claim_ranges, threaded

Scratch = tuple[Desk, RankingScratch]


class Coded(NamedTuple):
    frame: Frame
    panels: Panels
    table: Table


@inlined
def _take_rows(call: Call, first: int, size: int, frame: Frame, scratch: Scratch) -> None:
    desk, work = scratch
    for slot in range(size):
        stage(call, first + slot, desk, slot)
        encode(typed_rows(desk.staged), slot, frame, False, work.codes, slot, work.buffer[0])


@inlined
def answer_rows(call: Call, first: int, size: int, scale: float, table: Table, scratch: Scratch) -> int:
    """Rank the staged rows by their bounds. Returns how many have too few finite distances."""
    (desk, work), invalid = scratch, 0
    rows = typed_rows(desk.staged)
    for slot in range(size):
        if get(desk.lengths, slot) != 0:
            rank_row(rows, slot, scale, table, call.indices.shape[1], slot, work, desk.own)
        invalid += not answer(call, first + slot, desk, slot)
    return invalid


@inlined
def _screen_rows(call: Call, lo: int, hi: int, coded: Coded, scratch: Scratch) -> int:
    work, invalid = scratch[1], 0
    batch, sections, _ = work.bounds.lows.shape
    for first in range(lo, hi, batch):
        size = minimum(batch, hi - first)
        _take_rows(call, first, size, coded.frame, scratch)
        for section in range(sections):
            bound_section(work.codes, size, coded.panels, section, work.bounds)
        invalid += answer_rows(call, first, size, coded.frame.scale, coded.table, scratch)
    return invalid


@kernel
def screen_here(
    address: int, singles: Floats, doubles: Doubles, labels: Ints, distances: Doubles, indices: Longs
) -> int:
    coded, scratch = fetch(address)
    call = Call(singles, doubles, labels, distances, indices)
    return _screen_rows(call, 0, count_rows(call), coded, scratch)


@threaded
def screen_together(job: Longs, call: Call, coded: Coded, scratch: Scratch) -> int:
    invalid = 0
    for lo, hi in claim_ranges(job):
        invalid += _screen_rows(call, lo, hi, coded, scratch)
    return invalid


@threaded
def bound_together(job: Longs, call: Call, coded: Coded, bounds: Bounds, scratch: Scratch) -> None:
    """Write the bounds of one batch of rows on the claimed sections. Each thread encodes the rows for itself."""
    size = count_rows(call)
    _take_rows(call, 0, size, coded.frame, scratch)
    for lo, hi in claim_ranges(job):
        for section in range(lo, hi):
            bound_section(scratch[1].codes, size, coded.panels, section, bounds)


@kernel
def answer_bounded(call: Call, scale: float, table: Table, scratch: Scratch) -> int:
    """Answer one batch of rows, which the scratch holds with their bounds."""
    return answer_rows(call, 0, count_rows(call), scale, table, scratch)


def encode_centers(centers: Doubles, table: Table, n_jobs: int | None, *, int8: bool) -> Coded:
    """`table` gives the same centres for measuring, and may take less room."""
    source = Source(centers, n_jobs, reused=False)
    coder = Coder(source, int8=int8, cached=False)
    panels = coder.new_panels(len(centers), points=False)
    coder.fill_panels(panels, centers, np.arange(len(centers), dtype=np.int32))
    return Coded(source.frame, panels._replace(codes=coder.new_codes(0)), table)
