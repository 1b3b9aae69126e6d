"""`Kmeans` with the interface of faiss's, for programs that build indexes. It needs no faiss."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastkmeans.algorithms.lloyd import Settings, Solution, conclude, lloyd
from fastkmeans.algorithms.seeding import Seeds, sample_rows
from fastkmeans.data.base import Access, Data
from fastkmeans.estimators.inputs import check_centers, check_enough_rows, check_rows, open_data, require_in_memory
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.parameters import BOOLEAN, COUNT, Rule, check_parameters, integer
from fastkmeans.kernels.rows import Doubles, Floats, Longs

_FLAG = BOOLEAN | integer(0)
_RULES: dict[str, Rule] = {
    **dict.fromkeys(("d", "k", "nredo", "max_points_per_centroid"), COUNT),
    **dict.fromkeys(("niter", "min_points_per_centroid"), integer(0)),
    **dict.fromkeys(("spherical", "verbose", "gpu"), _FLAG),
    "seed": integer(-(2**31)),
}


def _lengths(x: Any) -> Doubles:
    return KMeans.from_centers(np.zeros((1, x.shape[1]))).transform(x)[:, 0]


class Index:
    """Exact search among the centroids, as by faiss's IndexFlatL2, or its IndexFlatIP if they are spherical."""

    def __init__(self, centroids: Floats, spherical: bool, device: str) -> None:
        self.ntotal, self.d = centroids.shape
        self._model = KMeans.from_centers(centroids, metric="cosine" if spherical else "euclidean", device=device)

    def search(self, x: ArrayLike, k: int) -> tuple[Floats, Longs]:
        """Squared distances, or inner products, and indices of shape (n, k), best first. Missing ones have index -1."""
        check_parameters("search", {"k": k}, _RULES)
        spherical, found, n = self._model.metric == "cosine", min(k, self.ntotal), np.shape(x)[0]
        values = np.full((n, k), np.finfo(np.float32).max * (-1 if spherical else 1), np.float32)
        indices = np.full((n, k), -1, np.int64)
        if n:
            rows = require_in_memory(check_rows(x), "fastkmeans.faiss")
            distances, indices[:, :found] = self._model.nearest(rows, found)
            values[:, :found] = (1 - distances) * _lengths(rows)[:, None] if spherical else distances**2
        return values, indices


class Kmeans:
    """K-means from random rows, on a sample, with faiss's parameters and results.

    Parameters
    ----------
    d, k : int
        Columns and centroids.
    niter : int, default=25
    nredo : int, default=1
        Starts; the best objective wins.
    seed : int, default=1234
        Negative for a different run each time.
    spherical : bool, default=False
        Keep centroids at unit length, and assign by inner product.
    verbose : bool, default=False
    max_points_per_centroid : int, default=256
        Train on a sample of at most k times this many rows.
    min_points_per_centroid : int, default=39
        Warn if there are fewer than k times this many rows.
    gpu : bool, default=False
        Run on one NVIDIA GPU.

    Attributes
    ----------
    centroids : float32 ndarray of shape (k, d)
    obj : ndarray
        The objective on the sample at the start of each iteration: the sum of squared distances, or of inner products
        if spherical.
    index : Index
    """

    def __init__(
        self,
        d: int,
        k: int,
        *,
        niter: int = 25,
        nredo: int = 1,
        seed: int = 1234,
        spherical: bool = False,
        verbose: bool = False,
        max_points_per_centroid: int = 256,
        min_points_per_centroid: int = 39,
        gpu: bool = False,
        **unsupported: Any,
    ) -> None:
        if unsupported:
            raise TypeError(f"fastkmeans.faiss.Kmeans does not support the option {', '.join(map(repr, unsupported))}.")
        check_parameters("Kmeans", locals(), _RULES)
        self.d, self.k, self.niter, self.nredo, self.seed = d, k, niter, nredo, seed
        self.spherical, self.verbose, self.gpu = bool(spherical), bool(verbose), gpu
        self.max_points_per_centroid, self.min_points_per_centroid = max_points_per_centroid, min_points_per_centroid
        self.centroids: Floats | None = None

    @property
    def index(self) -> Index:
        if self.centroids is None:
            raise ValueError("There are no centroids yet: call train first.")
        return Index(np.asarray(self.centroids), self.spherical, self._device)

    @property
    def _device(self) -> str:
        return "cuda" if self.gpu else "cpu"

    def train(self, x: ArrayLike, weights: ArrayLike | None = None, init_centroids: ArrayLike | None = None) -> float:
        """Find the centroids, and return the last objective. `init_centroids` may hold fewer than k."""
        rows = require_in_memory(check_rows(x), "fastkmeans.faiss")
        if rows.shape[1] != self.d:
            raise ValueError(f"x has {rows.shape[1]} columns, but d={self.d}.")
        check_enough_rows(rows.shape[0], self.k)
        if rows.shape[0] < self.k * self.min_points_per_centroid:
            wanted = self.k * self.min_points_per_centroid
            warnings.warn(
                f"Clustering {rows.shape[0]} points to {self.k} centroids: {wanted} or more are advised.", stacklevel=2
            )
        given = (
            np.empty((0, self.d))
            if init_centroids is None
            else check_centers(init_centroids, None, self.d, "init_centroids")
        )
        random = np.random.default_rng(self.seed if self.seed >= 0 else None)
        sample = self._open_sample(rows, weights, random)
        best = min(
            (self._descend(sample, given[: self.k], random) for _ in range(self.nredo)),
            key=lambda run: run.totals.inertia,
        )
        # A run that came to rest would only repeat its last objective.
        history = np.pad(best.history, (0, self.niter), "edge")[: self.niter]
        self.obj = best.totals.weights.sum() - history if self.spherical else history
        self.centroids = best.centers.astype(np.float32)
        return float(self.obj[-1]) if self.niter else 0.0

    def assign(self, x: ArrayLike) -> tuple[Floats, Longs]:
        """Each row's squared distance to its nearest centroid, or inner product with it, and that centroid's index."""
        values, indices = self.index.search(x, 1)
        return values.ravel(), indices.ravel()

    def _open_sample(self, rows: Any, weights: Any, random: np.random.Generator) -> Data:
        whole = open_data(rows, weights, Access(reused=False))
        indices, weights = sample_rows(whole, self.k * self.max_points_per_centroid, random), whole.weights
        if len(indices) < rows.shape[0]:
            whole.predict(np.zeros((1, self.d)))  # finds a NaN outside the sample
            rows, weights = rows[indices], None if weights is None else weights[indices]
        if self.spherical:  # faiss averages the rows as they are, so a long row counts for more
            weights = _lengths(rows) * (1 if weights is None else weights)
        return open_data(rows, weights, Access(cosine=self.spherical, device=self._device))

    def _descend(self, sample: Data, given: Doubles, random: np.random.Generator) -> Solution:
        drawn = random.permutation(sample_rows(sample, self.k, random))
        start = np.vstack([given, sample.take(np.resize(drawn, self.k - len(given)))]) if len(given) < self.k else given
        if self.niter == 0:
            return conclude(sample.start(), start, [])
        return lloyd(sample, Seeds(start), Settings(self.niter, 0.0, np.dtype(np.float32), self.verbose))
