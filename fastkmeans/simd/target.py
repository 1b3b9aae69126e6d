"""What the CPU that Numba compiles for can do, and the tile shapes that fit its registers."""

from typing import NamedTuple

from fastkmeans.compiler.cpu import CPU_NAME, FEATURES, TRIPLE


class Target(NamedTuple):
    lanes: int  # float32 values in one register
    tile_rows: int  # rows that meet one panel of centres; tile_rows * PANEL / lanes registers accumulate


class Int8Dot(NamedTuple):
    """An instruction that multiplies the four bytes in each 32-bit lane of two registers."""

    feature: str
    instruction: str  # LLVM's name for it
    row_zero: int  # added to the codes of rows, where it wants one unsigned operand
    sum_bits: int = 32  # with 16, it gives two sums of two products in each lane


TARGETS = {
    "avx512": Target(lanes=16, tile_rows=8),
    "avx2": Target(lanes=8, tile_rows=4),
    "neon": Target(lanes=4, tile_rows=4),
    "generic": Target(lanes=4, tile_rows=2),
}
INT8_DOTS = {  # the best first
    "avx512": [
        Int8Dot("avx512vnni", "x86.avx512.vpdpbusd.512", row_zero=128),
        Int8Dot("avx512bw", "x86.avx512.pmaddubs.w.512", row_zero=128, sum_bits=16),
    ],
    "avx2": [
        Int8Dot("avxvnni", "x86.avx512.vpdpbusd.256", row_zero=128),
        Int8Dot("avx2", "x86.avx2.pmadd.ub.sw", row_zero=128, sum_bits=16),
    ],
    "neon": [Int8Dot("dotprod", "aarch64.neon.sdot.v4i32.v16i8", row_zero=0)],
    "generic": [],
}

if TRIPLE.startswith(("aarch64", "arm64")):
    NAME = "neon"
else:
    NAME = {"x86-64-v4": "avx512", "x86-64-v3": "avx2"}.get(CPU_NAME, "generic")

LANES, TILE_ROWS = TARGETS[NAME]
PANEL = 16  # centres that lie side by side in the Yinyang screen, on every CPU
INT8_DOT = next((dot for dot in INT8_DOTS[NAME] if dot.feature in FEATURES), Int8Dot("", "", row_zero=0))
HAS_INT8_DOT = bool(INT8_DOT.instruction)
HAS_FLOAT16 = NAME != "generic"
