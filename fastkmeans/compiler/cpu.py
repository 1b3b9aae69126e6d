"""The class of CPU that kernels are compiled for. One cache then serves every x86 machine of that class."""

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features

# The x86-64 levels, best first, with the features that tell them.
LEVELS = {
    "x86-64-v4": {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
    "x86-64-v3": {"avx2", "bmi2", "f16c", "fma"},
    "x86-64-v2": {"popcnt", "sse4.2"},
    "x86-64": set(),
}
VNNI = {"x86-64-v4": "avx512vnni", "x86-64-v3": "avxvnni"}


def classify(triple: str, name: str, listed: str) -> tuple[str, frozenset[str]]:
    """LLVM's name for the class of this CPU, and the features of that class."""
    present = {feature[1:] for feature in listed.split(",") if feature.startswith("+")}
    if not triple.startswith("x86_64"):
        return name, frozenset(present | ({"dotprod"} if name.startswith("apple") else set()))  # macOS lists none
    level = next(level for level, needed in LEVELS.items() if needed <= present)
    return level, frozenset(LEVELS[level] | present & {VNNI.get(level, "")})


# The machine's own name would mislead where it emulates another, as Windows on Arm does for an x64 Python.
TRIPLE = binding.get_process_triple()
_listed = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
CPU_NAME, FEATURES = classify(TRIPLE, config.CPU_NAME or binding.get_host_cpu_name(), _listed)
# Outside x86 a name may imply features that the system has turned off, and only the whole list says so.
LLVM_FEATURES = ",".join(f"+{name}" for name in sorted(FEATURES)) if CPU_NAME in LEVELS else _listed
