"""The moments of runs of sorted values that grow from one anchor, a vector of values at a time.

They are sums of positive terms alone. Differences of prefix sums would be simpler, but one outlier or one far group
would cancel every digit of the others.
"""

from typing import Any, NamedTuple

from llvmlite import ir

from fastkmeans._typing import Doubles
from fastkmeans.compiler.jit import inlined
from fastkmeans.simd.memory import get, load
from fastkmeans.simd.ops import lane, lane_numbers, minimum, shift_up, splat
from fastkmeans.simd.vector import Lowering, Vec, emit_shuffle, instruction

WIDTH = 8  # values in a vector, on every CPU
FIRST = WIDTH  # where a line begins in its arrays, so that a vector may overhang it


class Line(NamedTuple):
    """Ascending distinct values at [FIRST, end). The WIDTH entries on either side are read, and may hold anything."""

    values: Doubles
    weights: Doubles  # positive
    end: int
    scale: float  # the power of two by which every distance is multiplied


class Runs(NamedTuple):
    """Each lane is a run with one value more than that of the lane before."""

    last: Any  # that value
    weight: Any
    inverse: Any  # of the weight
    lever: Any  # the weighted sum of the distances from the anchor
    trail: Any  # the same from the last value
    inertia: Any


@instruction
def reverse(a: Vec) -> Lowering:
    return a(a), lambda builder, value: emit_shuffle(builder, value, reversed(range(a.lanes)))


@instruction
def _running_sums(a: Vec) -> Lowering:
    """Each lane plus those before it (Hillis and Steele, 1986)."""

    def emit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        for level in range(a.lanes.bit_length() - 1):
            first = a.lanes - (1 << level)
            value = builder.fadd(value, emit_shuffle(builder, value.type(None), range(first, first + a.lanes), value))
        return value

    return a(a), emit


@inlined
def lanes_before(at: int, stop: int) -> Any:
    return lane_numbers(WIDTH) < minimum(stop - at, WIDTH)


@inlined
def empty_runs(anchor: float) -> Runs:
    zeros = splat(0.0, WIDTH)
    return Runs(splat(anchor, WIDTH), zeros, zeros, zeros, zeros, zeros)


@inlined
def extend(runs: Runs, anchor: float, values: Any, weights: Any, scale: float) -> Runs:
    """Add the values to the longest run by the update of West (1979). The scale is negative if they descend."""
    weight = _running_sums(weights) + lane(runs.weight, WIDTH - 1)
    inverse = 1.0 / weight
    lever = _running_sums((values - anchor) * scale * weights) + lane(runs.lever, WIDTH - 1)
    gaps = (values - shift_up(runs.last, values)) * scale
    trail = _running_sums(gaps * shift_up(runs.weight, weight)) + lane(runs.trail, WIDTH - 1)
    rises = (trail * shift_up(runs.inverse, inverse)) * trail * (weights * inverse)
    return Runs(values, weight, inverse, lever, trail, _running_sums(rises) + lane(runs.inertia, WIDTH - 1))


@inlined
def extend_up(runs: Runs, anchor: float, line: Line, at: int) -> Runs:
    return extend(runs, anchor, load(line.values, at, WIDTH), load(line.weights, at, WIDTH), line.scale)


@inlined
def pool(line: Line, start: int, stop: int) -> tuple[float, float, float]:
    """The mean, weight and scaled inertia of at least one value. Rounding never takes the mean out of its run."""
    anchor = get(line.values, start)
    runs = empty_runs(anchor)
    for at in range(start, stop, WIDTH):
        runs = extend_up(runs, anchor, line, at)
    last = (stop - 1 - start) & (WIDTH - 1)
    mean = anchor + lane(runs.lever, last) / lane(runs.weight, last) / line.scale
    return minimum(mean, get(line.values, stop - 1)), lane(runs.weight, last), lane(runs.inertia, last)
