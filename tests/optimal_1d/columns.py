"""Awkward columns, and the naive twins of their optimal clustering."""

from fractions import Fraction

import numpy as np

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy tail": lambda rng, n: rng.lognormal(0, 4, n),
    "grid": lambda rng, n: np.arange(n) * 1.0,
    "duplicates": lambda rng, n: rng.integers(n // 2, size=n) * 1.0,
    "offset": lambda rng, n: 1e13 + 100 * rng.normal(size=n),
    "far groups": lambda rng, n: rng.integers(-1, 2, n) * 1e9 + rng.normal(0, 1e-3, n),
    "outliers": lambda rng, n: np.append(rng.normal(0, 1e-20, n - 2), [-1e60, 1e30]),
}


def exact_error(values, weights, labels):
    error = Fraction(0)
    for label in set(labels):
        pairs = [
            (Fraction(x), Fraction(w)) for x, w, c in zip(values, weights, labels, strict=True) if c == label and w
        ]
        if pairs:
            mean = sum(x * w for x, w in pairs) / sum(w for _, w in pairs)
            error += sum(w * (x - mean) ** 2 for x, w in pairs)
    return error


def least_errors(values, weights):
    """For 1, 2, ... clusters in turn. Each run's error is summed about its own first value, so nothing cancels."""
    order, n = values.argsort(), len(values)
    values, weights, runs = values[order], weights[order], np.full((n + 1, n + 1), np.inf)
    for i in range(n):
        offsets, masses = values[i:] - values[i], weights[i:].cumsum()
        means = (offsets * weights[i:]).cumsum() / masses
        steps = weights[i + 1 :] * masses[:-1] / masses[1:] * (offsets[1:] - means[:-1]) ** 2
        runs[i, i + 1 :] = np.append(0, steps.cumsum())
    best = runs[0]
    while True:
        yield best[n]
        best = (best[:, None] + runs).min(axis=0)
