"""Slow, obvious float64 twins of what the library computes, and data to try both on."""

import numpy as np

DTYPES = [np.float64, np.float32, np.float16, np.uint8]


def squared_distances(X, centers):
    X = np.ascontiguousarray(X, np.float64)
    return np.stack([((X - center) ** 2).sum(axis=1) for center in np.asarray(centers, np.float64)], axis=1)


def labels(X, centers):
    return squared_distances(X, centers).argmin(axis=1)


def inertia(X, centers, weights=None):
    nearest = squared_distances(X, centers).min(axis=1)
    return nearest.sum() if weights is None else nearest @ weights


def assert_exact(found, X, centers):
    """Up to 128 columns the library adds in NumPy's order, so even ties must agree."""
    squares = squared_distances(X, centers)
    if X.shape[1] <= 128:
        np.testing.assert_array_equal(found, squares.argmin(axis=1))
    else:
        np.testing.assert_allclose(squares[np.arange(len(X)), found], squares.min(axis=1), rtol=1e-14)


def plusplus(X, k, seed, weights=None, n_trials=None):
    random, weights = np.random.RandomState(seed), np.ones(len(X)) if weights is None else weights
    chosen = [random.choice(len(X), p=weights / weights.sum())]
    nearest = squared_distances(X, X[chosen])[:, 0]
    for _ in range(1, k):
        running = np.cumsum(weights * nearest)
        trials = np.searchsorted(running, random.uniform(size=n_trials or 2 + int(np.log(k))) * running[-1])
        after = np.minimum(nearest[:, None], squared_distances(X, X[trials]))
        best = (weights @ (nearest[:, None] - after)).argmax()
        chosen.append(trials[best])
        nearest = after[:, best]
    return np.array(chosen)


def blobs(n, d, n_blobs=10, seed=0, dtype=np.float64, spread=3.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(0, spread, (n_blobs, d))[rng.integers(n_blobs, size=n)] + rng.normal(size=(n, d))
    return (np.clip(X * 12 + 128, 0, 255) if dtype == np.uint8 else X).astype(dtype)


def gps(n, seed=0):
    return (np.array([40.7, -74.0]) + np.random.default_rng(seed).normal(0, 0.01, (n, 2))).astype(np.float32)
