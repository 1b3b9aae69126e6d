"""CPUs of one class share their kernels."""

import os

import pytest
from processes import python

from fastkmeans.compiler.cpu import CPU_NAME, LEVELS, classify

X86, ARM = "x86_64-unknown-linux-gnu", "arm64-apple-darwin23"
AVX2 = "+sse4.2,+popcnt,+avx,+avx2,+fma,+f16c,+bmi,+bmi2"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"


@pytest.mark.parametrize(
    ("listed", "level", "extra"),
    [
        ("", "x86-64", set()),
        ("+sse4.2,+popcnt,+avx,-avx2", "x86-64-v2", set()),
        (f"{AVX2},+avx512f,-avx512bw", "x86-64-v3", set()),
        (f"{AVX2},+avxvnni", "x86-64-v3", {"avxvnni"}),
        (f"{AVX512},-avx512vnni", "x86-64-v4", set()),
        (f"{AVX512},+avx512vnni,+avxvnni,+amx-tile", "x86-64-v4", {"avx512vnni"}),
    ],
)
def test_the_classes(listed, level, extra):
    assert classify(X86, "any", listed) == (level, LEVELS[level] | extra)


def test_apple_silicon_has_its_dot_product_without_a_list():
    assert "dotprod" in classify(ARM, "apple-m1", "")[1]
    assert "dotprod" not in classify(ARM, "cortex-a72", "+neon,-dotprod")[1]


@pytest.mark.skipif(CPU_NAME not in ("x86-64-v3", "x86-64-v4"), reason="needs AVX2")
def test_a_kernel_from_one_server_serves_another(tmp_path):
    script = """
import logging, sys, fastkmeans
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(name)s %(message).20s")
print(*fastkmeans.KMeans.from_centers([[0.0], [10.0]]).predict([[1.0], [9.0]]))
"""
    folders = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"), str(tmp_path))
    first, second = (
        python(script, env=os.environ | folders | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": f"{AVX2},{more}"})
        for name, more in (("haswell", "+invpcid"), ("znver2", "+sse4a,+clzero"))
    )
    assert (first.splitlines(), second) == (["fastkmeans Compiling the kernel", "0 1"], "0 1")
