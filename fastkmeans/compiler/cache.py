"""The on-disk cache of compiled kernels."""

import contextlib
import hashlib
import logging
import marshal
import pickle
import pkgutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching, compiler, serialize

import fastkmeans

LOGGER = logging.getLogger("fastkmeans")
FOLDER = ".fastkmeans-cache"  # beside the package: inside it, the files would outlive an uninstall and stay importable


# No kernel can see these, so an edit to them need not compile anything again. A test of the imports checks that.
ABOVE_KERNELS = {
    *("warmup", "faiss", "patching", "selection", "summary", "metrics"),
    *("estimators", "algorithms", "cuda", "dask", "plotting"),
}


def _sources(folders: Iterable[str], prefix: str) -> Iterator[bytes]:
    """The source of every other module, without importing it. A frozen program has only its bytecode."""
    modules: Iterable[Any] = pkgutil.iter_modules(folders, prefix)
    for module in sorted(modules, key=lambda module: module.name):
        if module.name.split(".")[1] not in ABOVE_KERNELS:
            spec = module.module_finder.find_spec(module.name)
            source = spec.loader.get_source(spec.name)
            yield source.encode() if source else marshal.dumps(spec.loader.get_code(spec.name), 2)
            yield from _sources(spec.submodule_search_locations or (), f"{spec.name}.")


# It is taken on import, so that it describes the code in memory even if the files are upgraded later.
DIGEST = hashlib.sha256(b"".join(_sources(fastkmeans.__path__, "fastkmeans."))).digest()


def _folders() -> list[Path]:
    """Each is read, whoever filled it, and the first that allows it is written to.

    Any number of installs may share the user's folder or Numba's, so there each digest has a place of its own.
    """
    version = DIGEST.hex()[:12]
    own = platformdirs.user_cache_path("fastkmeans", appauthor=False) / version
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, FOLDER, version), own]
    # A frozen program may unpack itself into a new folder at every launch.
    return [own] if getattr(sys, "frozen", False) else [Path(__file__).parents[2] / FOLDER, own]


def _seal(payload: bytes) -> bytes:
    return hashlib.sha256(DIGEST + payload).digest()


class KernelCache(caching.NullCache):
    """One sealed file for each compiled variant.

    Numba's own cache misses edits to callees in other files, raises on a truncated file or when no folder is
    writable, and shares an index that concurrent compilers can cross. Here each of those is a cache miss.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def _paths(self, signature: Any, context: Any) -> list[Path]:
        """The file's name is short, for Windows' limit of 260 characters on a path."""
        settings = (numba.__version__, sys.version, numba.config.BOUNDSCHECK, context.codegen().magic_tuple())
        variant = hashlib.sha256(repr((self._name, str(signature), settings)).encode()).hexdigest()[:20]
        return [folder / f"{variant}.nbc" for folder in _folders()]

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._paths(signature, context):
            with contextlib.suppress(OSError):
                content = path.read_bytes()
                seal, payload = content[:32], content[32:]
                if seal == _seal(payload):
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        LOGGER.info("Compiling the kernel %s, which is then kept on disk.", self._name)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        payload = serialize.dumps(compiled._reduce())
        for path in self._paths(signature, compiled.target_context):
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                draft = path.with_name(uuid.uuid4().hex[:20])
                draft.write_bytes(_seal(payload) + payload)
                draft.replace(path)
                return
