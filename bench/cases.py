"""What gets clustered: the table of real cases, and synthetic ones drawn at random so that nothing is tuned to them."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, random_array
from sklearn.datasets import make_moons

from bench import datasets


class Case(NamedTuple):
    name: str
    load: datasets.Builder
    k: int
    quick: bool = False  # Part of --quick. These need no Debian package and no download.


CASES = {
    case.name: case
    for case in [
        Case("retina-16", datasets.retina, 16, quick=True),
        Case("china-256", datasets.china, 256, quick=True),
        Case("cities-1000", datasets.cities, 1000),
        Case("flights-8", datasets.flights, 8, quick=True),
        Case("flights-64", lambda: datasets.flights().astype(np.float32), 64),
        Case("fashion-10", datasets.fashion, 10),
        Case("fashion-256", datasets.fashion, 256),
        Case("minilm-100", datasets.minilm, 100),
        Case("minilm-1024", datasets.minilm, 1024),
        Case("tfidf-100", datasets.tfidf, 100),
        Case("hashed-20", datasets.hashed, 20),
        Case("scattered-20", lambda: scattered(20_000, 2**18, 50), 20),
        Case("sentinel-512", lambda: with_sentinel(30_000, 128), 512),
        Case("tails-20", lambda: synthetic("heavy", 100_000, 10, "float64", 0), 20),
        Case("values-16", lambda: np.random.default_rng(0).normal(size=(1_000_000, 1)), 16),
        Case("moons-2", lambda: make_moons(20_000, noise=0.05, random_state=0)[0], 2),
        Case("blobs-256", lambda: synthetic("clustered", 2_000_000, 64, "float32", 0), 256),
    ]
}


def file_case(path: Path, k: int, standardise: bool) -> Case:
    name = f"{path.stem}-std-{k}" if standardise else f"{path.stem}-{k}"
    return Case(name, partial(datasets.from_file, path, standardise), k)


def clustered(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Gaussian blobs of unequal size and spread, whose number is unrelated to k."""
    n_blobs = rng.integers(5, 200)
    blob = rng.choice(n_blobs, n, p=rng.dirichlet(np.ones(n_blobs)))
    return rng.normal(0, 3, (n_blobs, d))[blob] + rng.uniform(0.3, 2, (n_blobs, 1))[blob] * rng.normal(size=(n, d))


def uniform(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    return rng.random((n, d))


def sorted_rows(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Blobs in order of their first column, so that no run of rows is typical of the rest."""
    X = clustered(rng, n, d)
    return X[X[:, 0].argsort()]


def heavy_tailed(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Student's t with two degrees of freedom: infinite variance, with whole rows as outliers."""
    return rng.normal(size=(n, d)) / np.sqrt(rng.chisquare(2, (n, 1)) / 2)


def duplicates(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """A pool of n/10 rows drawn by Zipf's law, so that a few rows make up much of the data."""
    pool = clustered(rng, n // 10, d)
    return pool[rng.zipf(1.2, n) % len(pool)]


def with_sentinel(n: int, d: int) -> np.ndarray:
    """Normal noise in which -9999 stands for a missing value in one column of 30% of the rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)).astype(np.float32)
    X[rng.random(n) < 0.3, 0] = -9999
    return X


def scattered(n: int, d: int, per_row: int) -> csr_array:
    """Sparse noise in which nearly every column is used, and none often."""
    X = random_array((n, d), density=per_row / d, format="csr", rng=0)
    return csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)


GENERATORS: dict[str, Callable[[np.random.Generator, int, int], np.ndarray]] = {
    "clustered": clustered,
    "uniform": uniform,
    "sorted": sorted_rows,
    "heavy": heavy_tailed,
    "duplicates": duplicates,
}
DTYPES = ("float64", "float32", "float16", "uint8")
ROWS = (1_000, 3_001, 10_000, 30_011, 100_000, 300_007, 1_000_000, 3_000_017, 10_000_000)
WIDTHS = (1, 2, 3, 5, 8, 12, 17, 32, 50, 64, 100, 128, 200, 384, 769, 1536)
CLUSTERS = (2, 3, 5, 8, 10, 17, 33, 64, 100, 256, 500, 1024, 4096)
MAX_WORK = 1e10  # scikit-learn makes 20 iterations of this much work in a few seconds on two cores.
MAX_VALUES = 125_000_000  # 1 GB in float64, of which the generators hold a few copies.


def affordable(n: int, d: int, k: int) -> bool:
    """Whether a peer needs seconds at most. The addends stand for its cost per distance and per row."""
    return 10 * k <= n and n * d <= MAX_VALUES and n * (d + 12) * (k + 40) <= MAX_WORK


def synthetic(kind: str, n: int, d: int, dtype: str, seed: int) -> np.ndarray:
    X = GENERATORS[kind](np.random.default_rng(seed), n, d)
    if dtype == "uint8":
        low, high = np.quantile(X, [0.001, 0.999])  # Scaling by the extremes would leave heavy tails a few values.
        return np.clip((X - low) * (256 / (high - low)), 0, 255).astype(dtype)
    largest = np.finfo(dtype).max
    return np.clip(X, -largest, largest).astype(dtype)


def sweep(count: int, seed: int) -> list[Case]:
    """Draw cases from the grid. Any 20 in a row cover every generator in every dtype; a longer sweep only adds."""
    rng = np.random.default_rng(seed)
    cases = []
    for index, kind, dtype in zip(range(count), cycle(GENERATORS), cycle(DTYPES)):
        n = int(rng.choice(ROWS))  # First, or the cap on work would crowd out large n.
        shapes = [(d, k) for d in WIDTHS for k in CLUSTERS if affordable(n, d, k)]
        d, k = shapes[rng.integers(len(shapes))]
        load = partial(synthetic, kind, n, d, dtype, int(rng.integers(2**32)))
        cases.append(Case(f"{kind}-{seed}.{index}", load, k))
    return cases


LADDER_ROWS = (2_000, 20_000, 200_000)
LADDER_WIDTHS = ((2, 3, 5, 8, 12), (17, 32, 50, 64), (100, 128, 200, 384))


def ladders(count: int, seed: int) -> list[Case]:
    """Draw shapes that are narrow, middling and wide by turns, each with ten and a hundred times the rows."""
    rng, cases = np.random.default_rng(seed), []
    for _, widths, dtype in zip(range(count), cycle(LADDER_WIDTHS), cycle(DTYPES[:2])):
        kind, d, k = str(rng.choice(list(GENERATORS))), int(rng.choice(widths)), int(rng.choice(CLUSTERS[:9]))
        rows_seed = int(rng.integers(2**32))
        cases += [Case(f"{kind}-{d}-{k}@{n}", partial(synthetic, kind, n, d, dtype, rows_seed), k) for n in LADDER_ROWS]
    return cases
