"""The best cuts of sorted values when every cluster pays a penalty.

Sums over a run of values are put together from stored pieces by addition alone. Differences of prefix sums would be
simpler, but one outlier or one far group would cancel every digit of the others.
"""

from fastkmeans._typing import Doubles, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.simd.memory import get, load, put
from fastkmeans.simd.ops import highest_bit, lane_numbers, maximum, minimum, total, where
from fastkmeans.threads.threaded import claim_ranges, threaded

LEAF_BITS = 4
LEAF = 1 << LEAF_BITS  # values in a block; a run no longer than this is summed directly, in one vector

# Of a run of values: its first value, its weight, its weighted sum above that value, and its inertia.
Moments = tuple[float, float, float, float]
# Ascending distinct values and their positive weights, both with LEAF entries of finite padding, and two tables:
#   ends[i]: the moments of value i with the rest of its block, and with the start of its block; (n, 2, 3)
#   spans[level, b]: those from block b to the middle of its group of 2 << level blocks; (levels, blocks, 3)
# The second is a disjoint sparse table: any run of whole blocks is two of its entries.
Line = tuple[Doubles, Doubles, Doubles, Doubles]


@inlined
def _join(left: Moments, right: Moments) -> Moments:
    """The update of Chan, Golub and LeVeque. Where the inertia goes unused, the compiler drops the divisions."""
    weight, shift = left[1] + right[1], right[0] - left[0]
    gap = (shift - left[2] / left[1]) + right[2] / right[1]
    inertia = left[3] + right[3] + gap * gap * (left[1] * right[1] / weight)
    return left[0], weight, left[2] + (right[2] + shift * right[1]), inertia


@inlined
def _fetch(table: Doubles, entry: int, first: float) -> Moments:
    return first, get(table, 3 * entry), get(table, 3 * entry + 1), get(table, 3 * entry + 2)


@inlined
def _keep(table: Doubles, entry: int, moments: Moments) -> None:
    put(table, 3 * entry, moments[1])
    put(table, 3 * entry + 1, moments[2])
    put(table, 3 * entry + 2, moments[3])


@inlined
def _moments(line: Line, start: int, stop: int) -> Moments:
    """Of the values from `start` up to `stop`: at least one."""
    values, weights, ends, spans = line
    first, low, high = get(values, start), (start >> LEAF_BITS) + 1, (stop - 1) >> LEAF_BITS
    if stop - start == 1:
        return first, get(weights, start), 0.0, 0.0
    if stop - start <= LEAF:
        masses = where(lane_numbers(LEAF) < stop - start, load(weights, start, LEAF), 0.0)
        offsets = load(values, start, LEAF) - first
        weight, lever = total(masses), total(masses * offsets)
        offsets = offsets - lever / weight
        return first, weight, lever, total(masses * offsets * offsets)
    result = _fetch(ends, 2 * start, first)
    if low < high:
        level = highest_bit((low ^ (high - 1)) | 1)
        row = level * spans.shape[1]
        result = _join(result, _fetch(spans, row + low, get(values, low * LEAF)))
        if low < high - 1:
            middle = (high - 1) >> level << level
            result = _join(result, _fetch(spans, row + high - 1, get(values, middle * LEAF)))
    return _join(result, _fetch(ends, 2 * stop - 1, get(values, high * LEAF)))


@threaded
def fill_ends(job: Longs, values: Doubles, weights: Doubles, ends: Doubles) -> None:
    """Write `ends` for the claimed blocks."""
    for lo, hi in claim_ranges(job):
        for block in range(lo, hi):
            first, last = block * LEAF, minimum((block + 1) * LEAF, len(ends)) - 1
            head = get(values, first), get(weights, first), 0.0, 0.0
            tail = get(values, last), get(weights, last), 0.0, 0.0
            for step in range(last + 1 - first):
                if step:
                    head = _join(head, (get(values, first + step), get(weights, first + step), 0.0, 0.0))
                    tail = _join((get(values, last - step), get(weights, last - step), 0.0, 0.0), tail)
                _keep(ends, 2 * (first + step) + 1, head)
                _keep(ends, 2 * (last - step), tail)


@threaded
def fill_spans(job: Longs, values: Doubles, ends: Doubles, spans: Doubles) -> None:
    """Write the claimed levels of `spans`, each outwards from the middles of its groups."""
    blocks = spans.shape[1]
    for lo, hi in claim_ranges(job):
        for level in range(lo, hi):
            half = 1 << level
            for start in range(0, blocks, half):
                size, run = minimum(half, blocks - start), (0.0, 0.0, 0.0, 0.0)
                for step in range(size):
                    b = start + step if start & half else start + size - 1 - step
                    block = _fetch(ends, 2 * b * LEAF, get(values, b * LEAF))
                    run = block if step == 0 else _join(run, block) if start & half else _join(block, run)
                    _keep(spans, level * blocks + b, run)


@inlined
def _overtakes(line: Line, between: Moments, lag: float, cut: int, stop: int) -> bool:
    """Whether keeping the values from `cut` to `stop` apart from those `between` saves at least `lag`."""
    first, weight, lever, _ = _moments(line, cut, stop)
    lever += weight * ((first - between[0]) - between[2] / between[1])
    return between[1] * lever * lever >= lag * weight * (weight + between[1])


@inlined
def _takeover(line: Line, between: Moments, lag: float, cut: int, start: int, stop: int, rising: bool) -> int:
    """The first j in [start, stop) at which `cut` overtakes, or `stop`, by a gallop from either end."""
    step = 1
    while start < stop:
        middle = (start + stop) >> 1
        probe = minimum(start + step - 1, middle) if rising else maximum(stop - step, middle)
        if _overtakes(line, between, lag, cut, probe):
            stop = probe
        else:
            start = probe + 1
        step = minimum(2 * step, stop)
    return stop


@kernel
def sweep_cuts(
    values: Doubles,
    weights: Doubles,
    ends: Doubles,
    spans: Doubles,
    penalty: float,
    start: int,
    stop: int,
    inertias: Doubles,
    links: Longs,
    queue: Longs,
) -> None:
    """Find the cheapest clustering of the first j values, for each j from `start` up to `stop`.

    Writes its inertia to inertias[j], and its last cut and its number of clusters to links[j]; the two parts of the
    cost stay apart so that a large penalty does not swamp the inertia. Entry 0 of both must be zero.

    The inertia obeys the quadrangle inequality, so a later cut that overtakes an earlier one stays ahead (Hirschberg
    and Larmore, 1987). `queue`, (n + 2, 2), holds the cuts that may still win, each with the j from which it does.
    Its last row carries the positions of the front and the back to the next call. It starts as zeros.
    """
    line, n = (values, weights, ends, spans), len(ends)
    front, back = get(queue, 2 * n + 2), get(queue, 2 * n + 3)
    for j in range(start, stop):
        front += front < back and get(queue, 2 * front + 3) <= j
        cut = get(queue, 2 * front)
        inertia, count = get(inertias, cut) + _moments(line, cut, j)[3], get(links, 2 * cut + 1) + 1
        put(inertias, j, inertia)
        put(links, 2 * j, cut)
        put(links, 2 * j + 1, count)
        since = n + 1
        while back >= front and j < n:
            cut, reign = get(queue, 2 * back), maximum(get(queue, 2 * back + 1), j + 1)
            between = _moments(line, cut, j)
            lag = (inertia - get(inertias, cut) - between[3]) + penalty * (count - get(links, 2 * cut + 1))
            if since > n and not _overtakes(line, between, lag, j, n):
                break
            # It lies near the start of the rival's reign, or just before that of a rival already beaten.
            since = _takeover(line, between, lag, j, reign, minimum(since, n), since > n)
            if since > reign:
                break
            back -= 1
        if since <= n:
            back += 1
            put(queue, 2 * back, j)
            put(queue, 2 * back + 1, since)
    put(queue, 2 * n + 2, front)
    put(queue, 2 * n + 3, back)


@kernel
def trace_cuts(links: Longs, cuts: Longs) -> None:
    """Follow the links back from the last value. `cuts` has one entry more than there are clusters."""
    j = len(links) - 1
    for c in range(len(cuts) - 1, -1, -1):
        put(cuts, c, j)
        j = get(links, 2 * j)
