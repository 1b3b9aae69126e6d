"""What a contestant is given, what it hands back, and how that is scored."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.metrics import pairwise_distances_argmin

BLOCK_VALUES = 2**20  # Scoring widens this many values to float64 at a time.


def dense(X: Any) -> np.ndarray:
    return X.toarray() if hasattr(X, "toarray") else X


class Problem(NamedTuple):
    X: np.ndarray
    start: np.ndarray
    threads: int

    @property
    def k(self) -> int:
        return len(self.start)

    def sample(self, n: int) -> np.ndarray:
        """At most n evenly spaced rows."""
        return self.X[:: max(1, self.X.shape[0] // n)][:n].copy()

    def sparse(self) -> "Problem":
        """Dense rows become a tenth full: each value goes to one of ten columns, by its decile."""
        if not isinstance(self.X, np.ndarray):
            return self
        (n, d), edges = self.X.shape, np.quantile(self.sample(1000), np.arange(1, 10) / 10)
        columns = (np.searchsorted(edges, self.X) + 10 * np.arange(d)).astype(np.int32)
        values = self.X.astype(self.start.dtype).ravel()
        X = csr_array((values, columns.ravel(), np.arange(n + 1, dtype=np.int32) * d), shape=(n, 10 * d))
        return self._replace(X=X, start=choose_start(X, self.k))


class Outcome(NamedTuple):
    """The rows that a call worked on, and its answer. Without labels or distances, rows go to their nearest centre."""

    X: np.ndarray
    centers: np.ndarray
    labels: np.ndarray | None = None
    n_iter: int | None = None
    distances: np.ndarray | None = None

    def sse(self) -> float:
        """The sum of squared errors over all rows, in float64."""
        centers = self.centers.astype(np.float64)
        labels = self.labels if self.distances is None else self.distances.argmin(axis=1)
        step = max(1, BLOCK_VALUES // self.X.shape[1])
        total = 0.0
        for first in range(0, self.X.shape[0], step):
            rows = dense(self.X[first : first + step]).astype(np.float64)
            rows -= centers[
                pairwise_distances_argmin(rows, centers) if labels is None else labels[first : first + step]
            ]
            total += np.einsum("ij,ij->", rows, rows)
        return float(total)


Call = Callable[[], Outcome]


def choose_start(X: np.ndarray, k: int) -> np.ndarray:
    """Draw k rows, distinct ones first: equal centres leave empty clusters, which every library fills its own way."""
    if not 1 <= k <= X.shape[0]:
        raise ValueError(f"k must be between 1 and the {X.shape[0]} rows; got {k}")
    rows = dense(X[np.random.default_rng(0).choice(X.shape[0], min(X.shape[0], 20 * k), replace=False)])
    distinct = list({row.tobytes(): row for row in rows}.values())
    return np.array([*distinct, *rows][:k], np.float64 if X.dtype == np.float64 else np.float32)
