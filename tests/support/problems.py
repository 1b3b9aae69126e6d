"""Small problems that are made to defeat the screens."""

import naive
import numpy as np
from hypothesis import strategies as st

ROWS = [1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 700, 2049]
COLUMNS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 127, 130]
CLUSTERS = [1, 2, 3, 4, 5, 15, 16, 17, 32, 33, 70, 257, 300]


def plain(X, rng):
    return X


def grid(X, rng):
    return np.round(X / 3) * 0.1


def duplicates(X, rng):
    return X[rng.integers(min(5, len(X)), size=len(X))]


def offset(X, rng):
    return X + 1 / np.finfo(X.dtype).eps ** 0.7


def far_apart(X, rng):
    return X + rng.integers(3, size=(len(X), 1)) / np.finfo(X.dtype).eps ** 0.7


def rescaled(X, rng):
    return X * 10.0 ** (rng.uniform(-1, 1) * {2: 3, 4: 36, 8: 100}[X.itemsize])


def dominant_column(X, rng):
    X[:, 0] *= {2: 1e3, 4: 1e6, 8: 1e9}[X.itemsize]
    return X


def constant_columns(X, rng):
    X[:, ::2] = 7
    return X


def sentinels(X, rng):
    X[rng.integers(len(X), size=2)] = rng.choice([-1, 1]) * min(float(np.finfo(X.dtype).max), 10 ** rng.uniform(4, 100))
    return X


TWISTS = [plain, grid, duplicates, offset, far_apart, rescaled, dominant_column, constant_columns, sentinels]


@st.composite
def problems(draw):
    rng, dtype = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.sampled_from(naive.DTYPES))
    n, d, k = (int(rng.choice(sizes)) for sizes in (ROWS, COLUMNS, CLUSTERS))
    X = naive.blobs(n, d, seed=rng, dtype=dtype, spread=rng.choice([0, 1, 5]))
    if dtype != np.uint8:
        X = TWISTS[rng.integers(len(TWISTS))](X, rng).astype(dtype)
    return X, min(k, n), rng
