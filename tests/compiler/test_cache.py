"""Compiled kernels on disk, through installs, upgrades and other users."""

import importlib.machinery
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from processes import python

import fastkmeans

# One small kernel and its callees stand for all, so that each cold start is short.
PREDICT = """
import fastkmeans
from fastkmeans.dense.direct import assign_directly
labels = fastkmeans.KMeans.from_centers([[0.0], [10.0]]).predict([[1.0], [9.0]])
print(*labels, "loaded" if assign_directly.stats.cache_hits else "compiled")
"""


@pytest.fixture
def installed(tmp_path):
    """Options that run Python on a fresh copy of the package, with a home folder of its own."""
    site, ignore = tmp_path / "site", shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(fastkmeans.__file__).parent, site / "fastkmeans", ignore=ignore)
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    return {"cwd": site, "env": env | home_at(tmp_path / "home")}


def home_at(folder):
    return dict.fromkeys(("HOME", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"), str(folder))


def test_importing_compiles_nothing_and_loads_no_extra(installed):
    loaded = python("import sys, fastkmeans; print(*sys.modules)", **installed).split()
    assert not {"torch", "triton", "dask", "matplotlib", "faiss"} & set(loaded)
    assert not list(installed["cwd"].parent.rglob("*.nbc"))


def test_one_users_kernels_serve_another_and_an_uninstall_leaves_nothing_importable(installed, tmp_path):
    assert python(PREDICT, **installed) == "0 1 compiled"
    (cached,) = tmp_path.rglob("*.nbc")
    assert "fastkmeans" not in cached.relative_to(tmp_path).parts
    assert len(str(cached.relative_to(installed["cwd"]))) < 45
    assert cached.stat().st_mode & 0o044 == (installed["cwd"] / "fastkmeans/py.typed").stat().st_mode & 0o044
    installed["env"] |= home_at(tmp_path / "another")
    assert python(PREDICT, **installed) == "0 1 loaded"
    shutil.rmtree(installed["cwd"] / "fastkmeans")
    assert importlib.machinery.PathFinder.find_spec("fastkmeans", [str(installed["cwd"])]) is None


def test_a_read_only_install_and_no_writable_folder(installed):
    """Files stand where the folders would be, since permissions do not stop root."""
    (blocked := installed["cwd"] / ".fastkmeans-cache").touch()
    assert [python(PREDICT, **installed) for _ in range(2)] == ["0 1 compiled", "0 1 loaded"]
    installed["env"] |= home_at(blocked)
    assert python(PREDICT, **installed) == "0 1 compiled"


@pytest.mark.parametrize("frozen", [False, True])
def test_a_zipped_package_compiles_once(installed, tmp_path, frozen):
    """A frozen program has only bytecode, and is somewhere else at each launch."""
    if frozen:
        python("import compileall; compileall.compile_dir('.', legacy=True, quiet=1)", **installed)
        for source in installed["cwd"].rglob("*.py"):
            source.unlink()
    outputs = []
    for launch in range(2):
        archive = shutil.make_archive(tmp_path / f"app{launch}", "zip", installed["cwd"])
        start = f"import sys; sys.path.insert(0, {archive!r}); sys.frozen = {frozen}\n"
        check = f"assert fastkmeans.__file__.startswith({archive!r})"
        outputs.append(python(start + PREDICT + check, env=installed["env"], cwd=tmp_path))
    assert outputs == ["0 1 compiled", "0 1 loaded"]


def test_concurrent_compilers_a_truncated_file_and_an_upgrade(installed):
    with ThreadPoolExecutor(3) as pool:
        assert {output[:3] for output in pool.map(lambda _: python(PREDICT, **installed), range(3))} == {"0 1"}
    assert python(PREDICT, **installed) == "0 1 loaded"
    (cached,) = installed["cwd"].rglob("*.nbc")
    cached.write_bytes(cached.read_bytes()[:-100])
    assert python(PREDICT, **installed) == "0 1 compiled"
    callee = installed["cwd"] / "fastkmeans/simd/memory.py"
    callee.write_text(callee.read_text() + "\n# upgraded\n")
    assert python(PREDICT, **installed) == "0 1 compiled"


def test_an_upgrade_under_a_running_process_leaves_no_stale_kernel(installed):
    upgrade = """
import fastkmeans, pathlib
path = pathlib.Path(fastkmeans.dense.direct.__file__)
path.write_text(path.read_text().replace("put(labels, i, label)", "put(labels, i, 1 - label)"))
"""
    assert python(upgrade + PREDICT, **installed) == "0 1 compiled"
    assert python(PREDICT, **installed) == "1 0 compiled"
