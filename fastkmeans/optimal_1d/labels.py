"""Each value's nearest centre, to the bit as `predict` finds it: the first at the least rounded distance."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastkmeans._typing import Doubles, Ints
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.weights import multiplier
from fastkmeans.optimal_1d.runs import WIDTH, lanes_before
from fastkmeans.optimal_1d.sorting import Problems
from fastkmeans.simd.memory import FlatArray, get, load_where, put, store_where
from fastkmeans.simd.ops import any_lane, convert, maximum, minimum, splat, total, where
from fastkmeans.simd.vector import I32, Lowering, Vec, instruction

FEW_CENTERS = 64  # with AVX-512, a search by halves is faster beyond about this many


@instruction
def _gather(table: types.Array, indices: Vec) -> Lowering:
    def emit(builder: ir.IRBuilder, array: ir.Value, wanted: ir.Value) -> ir.Value:
        flat = FlatArray(builder, table, array)
        result = ir.VectorType(flat.element, indices.lanes)(ir.Undefined)
        for p in map(I32, range(indices.lanes)):
            result = builder.insert_element(result, flat.get(builder.extract_element(wanted, p)), p)
        return result

    return Vec(table.dtype, indices.lanes)(table, indices), emit


@inlined
def _distances_sq(values: Any, centers: Any) -> Any:
    gaps = values - centers
    return gaps * gaps


@inlined
def _nearest_of_few(values: Any, centers: Doubles, k: int) -> tuple[Any, Any]:
    labels, best = splat(0, WIDTH), splat(math.inf, WIDTH)
    for c in range(k):
        distances_sq = _distances_sq(values, get(centers, c))
        labels, best = where(distances_sq < best, c, labels), minimum(distances_sq, best)
    return labels, best


@inlined
def _nearest_by_halves(values: Any, centers: Doubles, k: int) -> tuple[Any, Any]:
    """Find the first centre that is not below the value, then go down for as long as the distance does not rise."""
    labels, left = splat(0, WIDTH), k
    while left > 1:
        half = left >> 1
        labels, left = where(_gather(centers, labels + (half - 1)) < values, labels + half, labels), left - half
    best = _distances_sq(values, _gather(centers, labels))
    while True:
        distances_sq = _distances_sq(values, _gather(centers, maximum(labels - 1, 0)))
        lower = (labels > 0) & (distances_sq <= best)
        if not any_lane(lower):
            return labels, best
        labels, best = where(lower, labels - 1, labels), minimum(distances_sq, best)


@inlined
def write_labels(problems: Problems, p: int, centers: Doubles, labels: Ints, sizes: Doubles) -> float:
    """Label problem p, add its weights to the sizes, and return its inertia."""
    start, stop, k = get(problems.starts, p), get(problems.starts, p + 1), len(centers)
    while k > 1 and get(centers, k - 1) == get(centers, k - 2):
        k -= 1
    inertias = splat(0.0, WIDTH)
    for at in range(start, stop, WIDTH):
        inside = lanes_before(at, stop)
        values = convert(load_where(problems.values, at, inside), np.float64)
        if k <= FEW_CENTERS:
            nearest, distances_sq = _nearest_of_few(values, centers, k)
        else:
            nearest, distances_sq = _nearest_by_halves(values, centers, k)
        store_where(labels, at, convert(nearest, np.int32), inside)
        if problems.weights.given:
            distances_sq = distances_sq * load_where(problems.weights.values, at, inside)
        inertias = inertias + where(inside, distances_sq, 0.0)
    for i in range(start, stop):
        put(sizes, get(labels, i), get(sizes, get(labels, i)) + multiplier(problems.weights, i))
    return total(inertias)
