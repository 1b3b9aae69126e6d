"""A fit on a file under a hard cap on memory, beside the time to read the file: `python -m bench.disk FILE.npy`.

The file is made if it does not exist. Linux only.
"""

import argparse
import os
import resource
from pathlib import Path
from time import perf_counter

import numpy as np

from bench.cases import synthetic
from fastkmeans import KMeans

PIECE_ROWS, COLUMNS = 250_000, 256


def forget(path: Path) -> None:
    """Drop the file from the page cache, so that the next pass reads the disk."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def make(path: Path, gigabytes: float) -> None:
    piece = synthetic("clustered", PIECE_ROWS, COLUMNS, "float32", 0)
    count = round(gigabytes * 1e9 / piece.nbytes)
    rows = np.lib.format.open_memmap(path, "w+", np.float32, (count * PIECE_ROWS, COLUMNS))
    for part in np.split(rows, count):
        part[:] = piece
    rows.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--k", type=int, default=100)
    options = parser.parse_args()
    if not options.file.exists():
        make(options.file, options.gigabytes)
    size, model = options.file.stat().st_size, KMeans(options.k, max_iter=5, random_state=0)
    resource.setrlimit(resource.RLIMIT_DATA, (size // 4, size // 4))
    model.fit(np.load(options.file, mmap_mode="r"))  # compiles

    def read() -> None:
        with options.file.open("rb", buffering=0) as file:
            buffer = bytearray(2**23)
            while file.readinto(buffer):
                pass

    print(f"{size / 1e9:.1f} GB under a cap of {size / 4e9:.1f} GB, k={options.k}")
    for name, call in {
        "read the file": read,
        "one pass (score)": lambda: model.score(np.load(options.file, mmap_mode="r")),
        "fit of 5 iterations": lambda: model.fit(np.load(options.file, mmap_mode="r")),
    }.items():
        forget(options.file)
        began = perf_counter()
        call()
        print(f"{name:20} {perf_counter() - began:5.2f} s")


if __name__ == "__main__":
    main()
