"""The tile that bounds squared distances by the dot products of codes (Lemma 6)."""

import numpy as np

from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.yinyang.codes import (
    BASE_SQ,
    CODE_UNIT,
    INT16_SUMS,
    LENGTH,
    RESIDUAL,
    STATS,
    STRETCH,
    Codes,
    Panels,
    Sum,
)
from fastkmeans.rounding import PRODUCT_WIDTH, UNCODED_SQ, UNDERFLOW_SQ, product_slack
from fastkmeans.simd.memory import get, load, spread, spread_run
from fastkmeans.simd.ops import add_parts, convert, fma, minimum, reinterpret, repeat, splat, where
from fastkmeans.simd.products import add_int8_products, widen_sums
from fastkmeans.simd.target import PANEL
from fastkmeans.simd.vector import Vec

FOUR_PANELS = 4 * PANEL


@inlined
def _bias(panels: Panels, panel: int, stretch: int) -> Vec:
    return reinterpret(load(panels.bias, (panel * panels.bias.shape[1] + stretch) * PANEL, PANEL), Sum)


@inlined
def _lower_sq(dots: Vec, codes: Codes, picked: tuple[int, ...], panels: Panels, panel: int) -> Vec:
    at = panel * STATS * PANEL
    unit = repeat(load(panels.stats, at + CODE_UNIT * PANEL, PANEL) * -2.0, picked)
    length = repeat(load(panels.stats, at + LENGTH * PANEL, PANEL) * -2.0, picked)
    residual = repeat(load(panels.stats, at + RESIDUAL * PANEL, PANEL) * -2.0, picked)
    base_sq = repeat(load(panels.stats, at + BASE_SQ * PANEL, PANEL), picked)
    lower_sq = base_sq + spread(codes.stats, picked, BASE_SQ, PANEL)
    lower_sq = fma(dots * spread(codes.stats, picked, CODE_UNIT, PANEL), unit, lower_sq)
    lower_sq = fma(spread(codes.stats, picked, RESIDUAL, PANEL), length, lower_sq)
    return fma(spread(codes.stats, picked, LENGTH, PANEL), residual, lower_sq)


@inlined
def tile_dots(codes: Codes, picked: tuple[int, ...], panels: Panels, panel: int) -> Vec:
    """The dot products of the picked codes with a panel, with PANEL lanes for each."""
    depth, dots = panels.entries.shape[1], repeat(splat(np.float32(0), PANEL), picked)
    if codes.int8:
        exact = reinterpret(dots, np.int32)
        for stretch in range(panels.bias.shape[1] if INT16_SUMS else 1):
            sums = repeat(_bias(panels, panel, stretch), picked)
            for j in range(stretch * STRETCH, minimum((stretch + 1) * STRETCH, depth)):
                centers = repeat(load(panels.entries, (panel * depth + j) * PANEL, PANEL), picked)
                sums = add_int8_products(sums, spread(codes.entries, picked, j, PANEL), centers)
            exact = exact + widen_sums(sums)
        dots = convert(exact, np.float32)
    else:
        for j in range(depth):
            values = repeat(reinterpret(load(panels.entries, (panel * depth + j) * PANEL, PANEL), np.float32), picked)
            dots = fma(reinterpret(spread(codes.entries, picked, j, PANEL), np.float32), values, dots)
    return dots


@inlined
def tile_lower_sq(codes: Codes, picked: tuple[int, ...], panels: Panels, panel: int) -> Vec:
    """Lower bounds on the squared distances, in the same lanes."""
    return _lower_sq(tile_dots(codes, picked, panels, panel), codes, picked, panels, panel)


@inlined
def row_lower_sq(codes: Codes, code_row: int, panels: Panels, panel: int) -> Vec:
    """The same for one code. Four entries are taken at once, so that no product waits for the last."""
    depth, picked, dots = panels.entries.shape[1], (code_row,), splat(np.float32(0), PANEL)
    none, at = splat(np.int32(0), FOUR_PANELS), code_row * codes.entries.shape[1]
    if codes.int8:
        exact = splat(np.int32(0), PANEL)
        for stretch in range(panels.bias.shape[1] if INT16_SUMS else 1):
            stop, sums = minimum((stretch + 1) * STRETCH, depth), reinterpret(none, Sum)
            for j in range(stretch * STRETCH, stop - 3, 4):
                centers = load(panels.entries, (panel * depth + j) * PANEL, FOUR_PANELS)
                sums = add_int8_products(sums, spread_run(codes.entries, at + j, 4, PANEL), centers)
            last = _bias(panels, panel, stretch) + add_parts(sums, 4)
            for j in range(stop & ~3, stop):
                entry = load(panels.entries, (panel * depth + j) * PANEL, PANEL)
                last = add_int8_products(last, spread(codes.entries, picked, j, PANEL), entry)
            exact = exact + widen_sums(last)
        dots = convert(exact, np.float32)
    else:
        parts = reinterpret(none, np.float32)
        for j in range(0, depth - 3, 4):
            values = reinterpret(load(panels.entries, (panel * depth + j) * PANEL, FOUR_PANELS), np.float32)
            parts = fma(
                reinterpret(spread_run(codes.entries, at + j, 4, PANEL), np.float32),
                values,
                parts,
            )
        dots = add_parts(parts, 4)
        for j in range(depth & ~3, depth):
            value = reinterpret(load(panels.entries, (panel * depth + j) * PANEL, PANEL), np.float32)
            dots = fma(reinterpret(spread(codes.entries, picked, j, PANEL), np.float32), value, dots)
    return _lower_sq(dots, codes, picked, panels, panel)


@inlined
def tile_upper_sq(lower_sq: Vec, codes: Codes, code_row: int, length: Vec, residual: Vec, d: int) -> Vec:
    """The strict upper bounds that go with one row's lower bounds, given the LENGTH and RESIDUAL of their centres."""
    at = code_row * STATS
    own_length, own_residual = get(codes.stats, at + LENGTH), get(codes.stats, at + RESIDUAL)
    coding = fma(length, own_residual, residual * own_length)
    rounding = fma(length, length, own_length * own_length)
    width = fma(coding, 4.0, fma(rounding, PRODUCT_WIDTH * product_slack(d), 8 * UNDERFLOW_SQ))
    return where(lower_sq > UNCODED_SQ / 2, lower_sq + width, np.inf)
