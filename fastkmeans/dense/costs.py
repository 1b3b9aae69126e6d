"""What the work of each screen costs, in cycles of one core. `python -m bench.planner` shows how well this chooses."""

from typing import NamedTuple

from fastkmeans.dense.hamerly.tiles import CONVERTED, STRIP, STRIP_CENTERS
from fastkmeans.simd.arrays import round_up
from fastkmeans.simd.target import INT8_DOT, LANES, NAME, PANEL


class Costs(NamedTuple):
    """The defaults are estimates from timings on AVX-512. Those that say "a register" are spread over its lanes."""

    # Reading a row, and one float64 distance.
    cached_bytes: float = 2**24  # an X of up to this size stays in the cache
    cached_byte: float = 1 / 32
    memory_byte: float = 1 / 8
    exact_pair: float = 7
    exact_column: float = 1 / 4.5
    rival: float = 20  # finding one centre of a close call, before it is measured

    # Setting up, for each screen and for each value of the centres.
    setup: float = 300_000
    plain_setup: float = 40_000
    setup_value: float = 4
    coded_setup_value: float = 12

    plain_row: float = 25
    plain_float32: float = 1.3  # for a register of centres and a column
    plain_float64: float = 1.7

    hamerly_row: float = 6
    hamerly_center: float = 2.6  # for a register of rows
    hamerly_float32: float = 0.72  # for a register of rows, a centre and a column
    hamerly_int16: float = 0.33
    pack_float32: float = 8  # for a register of rows and a column
    pack_codes: float = 2
    convert_int16: float = 4
    strip_bytes: float = 2**14  # a larger strip no longer stays in the L1 cache beside the centres
    spilling: float = 1.35  # and is then slower by this factor
    grid_row: float = 4
    rescan: float = 2.5  # of a centre's saved scores, for a register of rows
    refetch: float = 100  # of a row for a close call, when only its code was read

    exponion_row: float = 12
    ball: float = 1.5  # for a register of centres: each column of their gaps, or listing them

    yinyang_row: float = 110
    yinyang_entry: float = 9.5  # for a panel and a float32 or four int8, times the lanes of a register
    int16_sums: float = 1.25  # times as much for four int8, where the CPU sums their products in int16
    yinyang_panel: float = 16  # such entries, for the bounds of a panel
    encode_float32: float = 1 / 4  # for a column
    encode_int8: float = 1 / 6
    encode_row: float = 40
    yinyang_close_call: float = 60

    # Serving a few rows from centres that are already laid out.
    tree_node: float = 25
    strip_operation: float = 0.6  # in float64, times the lanes of a register
    served_panel: float = 7  # entries, for the bounds of a panel
    scanned_byte: float = 1 / 40  # for each row, and once more to fetch it
    scanned_center: float = 5
    shared_call: float = 70_000  # less work than this does not repay the Python that hands it to threads

    island_row: float = 60
    sorting: float = 10  # for a distance and a level of the sort

    # Work below these is not worth a look at the probes, a search for equal centres, a new plan or a seeding screen.
    probing: float = 10_000_000
    probing_value: float = 2000  # for each value of the centres
    distinct: float = 500_000
    review: float = 3_000_000
    screened_seeding: float = 100_000


# On AVX2 the defaults choose as well as on AVX-512. The other two targets have not been timed, but their products of
# int16 take as many instructions as those of float32.
COSTS = Costs() if NAME in ("avx512", "avx2") else Costs(hamerly_int16=Costs().hamerly_float32)


def exact_cost(d: int) -> float:
    """Of one float64 distance to a row that is in the cache."""
    return COSTS.exact_pair + COSTS.exact_column * d


def plain_cost(d: int, k: int, *, float64: bool) -> float:
    """Of comparing one row with k centres, as for the next two."""
    return COSTS.plain_row + -(-k // LANES) * (d + 4) * (COSTS.plain_float64 if float64 else COSTS.plain_float32)


def hamerly_cost(d: int, k: float, *, int16: bool = False, cached: bool = False) -> float:
    converting = 0 if cached else COSTS.convert_int16 * round_up(d, CONVERTED)
    packing = COSTS.pack_codes * d + converting if int16 else COSTS.pack_float32 * d
    center = COSTS.hamerly_center + d * (COSTS.hamerly_int16 if int16 else COSTS.hamerly_float32)
    spilling = COSTS.spilling if d * STRIP * (2 if int16 else 4) > COSTS.strip_bytes else 1
    return COSTS.hamerly_row + spilling * (packing + round_up(int(k), STRIP_CENTERS) * center) / LANES


def yinyang_cost(d: int, k: float, *, int8: bool) -> float:
    entries = (d / 4 * (COSTS.int16_sums if INT8_DOT.sum_bits == 16 else 1) if int8 else d) + COSTS.yinyang_panel
    return COSTS.yinyang_row + -(-k // PANEL) * entries * COSTS.yinyang_entry / LANES
