"""What the CPU that Numba compiles for can do, and the tile shapes that fit its registers."""

from typing import NamedTuple

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features


class Target(NamedTuple):
    lanes: int  # float32 values in one register
    tile_rows: int  # rows that meet one panel of centres; tile_rows * PANEL / lanes registers accumulate


TARGETS = {
    "avx512": Target(lanes=16, tile_rows=8),
    "avx2": Target(lanes=8, tile_rows=4),
    "neon": Target(lanes=4, tile_rows=4),
    "generic": Target(lanes=4, tile_rows=2),
}

_listed = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(feature[1:] for feature in _listed.split(",") if feature.startswith("+"))

# The machine's own name would mislead where it emulates another, as Windows on Arm does for an x64 Python.
if binding.get_process_triple().startswith(("aarch64", "arm64")):
    NAME = "neon"
elif "avx512bw" in FEATURES:
    NAME = "avx512"
else:
    NAME = "avx2" if "avx2" in FEATURES else "generic"

LANES, TILE_ROWS = TARGETS[NAME]
PANEL = 16  # centres that lie side by side in the Yinyang screen, on every CPU
HAS_INT8_DOT = {"avx512": "avx512vnni", "avx2": "avxvnni"}.get(NAME) in FEATURES
HAS_FLOAT16 = NAME == "neon" or "f16c" in FEATURES
