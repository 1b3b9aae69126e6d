"""The shapes and launch options of the kernels: the fastest of sweeps on an H100. No label depends on them.

M counts rows, N centres and STEP columns.
"""

import triton

from fastkmeans.cuda.exact import UNFUSED

Tile = dict[str, int]

CENTER_PADDING = 256  # codes of centres are padded to the largest N
ROOMY_SHARED_BYTES = 200_000  # what the largest tiles need
MAX_HELD = 128  # codes up to this width are read once for all centres


def code_width(d: int) -> int:
    return max(16, triton.next_power_of_2(d)) if d <= MAX_HELD else triton.cdiv(d, 64) * 64


def _codes(d: int) -> Tile:
    width = code_width(d)
    return {"WIDTH": width, "STEP": width if width <= MAX_HELD else 64}


def row_coding(d: int) -> Tile:
    step = min(code_width(d), 32)
    return {"D": d, "WIDTH": code_width(d), "M": 1024 // step, "STEP": step}


def center_coding(d: int) -> Tile:
    step = min(code_width(d) & -code_width(d), 128)
    return {"D": d, "WIDTH": code_width(d), "M": 512 // step, "STEP": step}


def is_one_tile(d: int, k: int) -> bool:
    return k <= 64 and d <= MAX_HELD


def screen(d: int, k: int, shared_bytes: int) -> Tile:
    roomy = shared_bytes >= ROOMY_SHARED_BYTES
    if is_one_tile(d, k):
        return _codes(d) | {"M": 128, "N": 64, "num_stages": 5}
    if k > 128 and d > MAX_HELD and roomy:
        return _codes(d) | {"M": 128, "N": 256, "num_warps": 8, "num_stages": 4}
    return _codes(d) | {"M": 128, "N": 128 if k > 64 and roomy else 64, "num_stages": 2 + (d > MAX_HELD)}


def pairs(d: int) -> Tile:
    return {"D": d, "M": 8, "num_warps": 1, **UNFUSED}


def settle(d: int, k: int) -> Tile:
    return _codes(d) | {"D": d, "M": 64, "BITSETS": 1 if k <= 64 else 16 if k <= 1024 else 64, **UNFUSED}


def stripes(k: int) -> int:
    return 64 if k <= 128 else 8


def applying(d: int) -> Tile:
    return {"D": d, "M": 64, "STEP": min(triton.next_power_of_2(d), 16), "num_warps": 1, **UNFUSED}


def measuring(d: int) -> Tile:
    return {"D": d, "M": 32, **UNFUSED}


def mark(d: int) -> Tile:
    return _codes(d) | {"M": 128}
