"""Seeded sets with a known number of clusters, and noise with none, for `bench.quality`."""

from collections.abc import Callable

import numpy as np
from scipy import stats

Generator = np.random.Generator
MARGINALS: dict[str, Callable[[Generator], stats.rv_continuous | stats.rv_discrete]] = {
    "normal": lambda rng: stats.norm(),
    "uniform": lambda rng: stats.uniform(),
    "exponential": lambda rng: stats.expon(),
    "gamma": lambda rng: stats.gamma(rng.uniform(0.3, 4)),
    "log-normal": lambda rng: stats.lognorm(rng.uniform(0.5, 2)),
    "Pareto": lambda rng: stats.pareto(rng.uniform(1, 4)),
    "Student": lambda rng: stats.t(rng.integers(1, 6)),
    "beta": lambda rng: stats.beta(*rng.uniform(1, 5, 2)),
    "Poisson": lambda rng: stats.poisson(rng.choice([0.3, 1, 3, 20])),
    "geometric": lambda rng: stats.geom(rng.uniform(0.1, 0.7)),
    "Bernoulli": lambda rng: stats.bernoulli(rng.uniform(0.1, 0.6)),
    "Likert": lambda rng: stats.randint(1, rng.choice([4, 6, 8])),
}
SHAPES = ["round", "uneven", "stretched", "skewed", "heavy", "boxes", "padded", "binary", "counts"]


def _size(rng: Generator, least: int, most: int) -> int:
    return round(np.exp(rng.uniform(np.log(least), np.log(most))))


def noise(seed: int) -> tuple[str, np.ndarray]:
    """Columns with one mode each: independent, correlated before or after they get their shape, or rescaled."""
    rng = np.random.default_rng([seed, 0])
    n, d = _size(rng, 50, 10_000), _size(rng, 1, 200)
    family, tie = rng.choice([*MARGINALS, "mixed"]), rng.choice(["independent", "copula", "rotated", "scaled"])
    latent = rng.normal(size=(n, d))
    if tie == "copula":
        shared = rng.uniform(0.1, 0.7)
        latent = np.sqrt(1 - shared) * latent + np.sqrt(shared) * rng.normal(size=(n, 1))
    names = rng.choice(list(MARGINALS), d) if family == "mixed" else [family] * d
    laws = {name: MARGINALS[name](rng) for name in sorted(set(names))}
    X = np.column_stack([laws[name].ppf(stats.norm.cdf(z)) for name, z in zip(names, latent.T, strict=True)])
    if tie == "rotated" and family not in ("Poisson", "geometric", "Bernoulli", "Likert", "mixed"):
        X = X @ rng.normal(size=(d, d))
    if tie == "scaled":
        X = X * rng.lognormal(size=d)
    elif family == "mixed":
        X = X / np.maximum(X.std(axis=0), 1e-9)
    return f"{family}, {tie}, {n} x {d}", X


def clusters(seed: int) -> tuple[str, np.ndarray, np.ndarray]:
    """The nearest two centres are 3.5 to 10 standard deviations apart, so k-means cannot solve every set."""
    rng = np.random.default_rng([seed, 1])
    shape, k, d = rng.choice(SHAPES), _size(rng, 2, 25), _size(rng, 1, 200)
    n = min(k * _size(rng, 20, 1000), 10_000)
    y = rng.choice(k, n, p=rng.dirichlet(np.full(k, 2.0 if shape == "uneven" else 30.0)))
    if shape in ("binary", "counts"):
        d = max(d, 4 * k + 8)
        rates = rng.beta(0.6, 0.6, (k, d)) if shape == "binary" else rng.gamma(2, 2, (k, d))
        X = rng.random((n, d)) < rates[y] if shape == "binary" else rng.poisson(rates[y])
        return f"{shape}, k={k}, {n} x {d}", X.astype(np.float64), y
    informative = max(1, d // 8) if shape == "padded" else d
    centers = rng.normal(size=(1, informative))
    while len(centers) < k:  # the farthest of a few draws, so that the gaps are uneven but none is tiny
        drawn = rng.uniform(-2, 2, (3, informative))
        centers = np.vstack([centers, drawn[np.linalg.norm(drawn[:, None] - centers, axis=2).min(axis=1).argmax()]])
    gaps = np.linalg.norm(centers[:, None] - centers, axis=2)
    centers *= (apart := np.exp(rng.uniform(np.log(3.5), np.log(10)))) / gaps[gaps > 0].min()
    law = {"skewed": stats.gamma(2), "heavy": stats.t(4), "boxes": stats.uniform()}.get(shape, stats.norm())
    X = (law.rvs((n, d), random_state=rng) - law.mean()) / law.std()
    if shape == "uneven":
        X *= rng.uniform(0.4, 1.3, (k, 1))[y]
    if shape == "stretched":
        for c in range(k):
            X[y == c] = X[y == c] * rng.lognormal(-0.3, 0.5, d) @ np.linalg.qr(rng.normal(size=(d, d)))[0]
    X[:, :informative] += centers[y]
    return f"{shape}, k={k}, {n} x {d}, {apart:.1f} apart", X, y
