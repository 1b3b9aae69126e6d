"""The on-disk cache of compiled kernels."""

import contextlib
import hashlib
import importlib.util
import marshal
import pickle
import pkgutil
import sys
import uuid
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching, compiler, serialize

FOLDER = ".fastkmeans-cache"  # beside the package: inside it, the files would outlive an uninstall and stay importable


def _digest_modules() -> bytes:
    """Of every module that a kernel can see. A frozen program has no sources, only their bytecode."""
    digest = hashlib.sha256()
    for name in sorted(module.name for module in pkgutil.iter_modules(sys.modules[__package__].__path__)):
        spec: Any = importlib.util.find_spec(f"{__package__}.{name}")
        source = spec.loader.get_source(spec.name)
        digest.update(source.encode() if source else marshal.dumps(spec.loader.get_code(spec.name), 2))
    return digest.digest()


# Taken on import, so that it describes the code in memory even if the files are upgraded later.
DIGEST = _digest_modules()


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
        context.refresh()
        for path in self._paths(signature, context):
            with contextlib.suppress(OSError):
                content = path.read_bytes()
                seal, payload = content[:32], content[32:]
                if seal == _seal(payload):
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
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
