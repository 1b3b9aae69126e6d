"""BisectingKMeans."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastkmeans._typing import Longs, Random
from fastkmeans.algorithms.bisecting import bisect
from fastkmeans.algorithms.lloyd import Settings, Solution, best_of, conclude, lloyd
from fastkmeans.algorithms.seeding import Seeds
from fastkmeans.data.protocol import Data
from fastkmeans.estimators.base import CenterModel
from fastkmeans.estimators.inputs import open_data, require_in_memory, result_dtype
from fastkmeans.estimators.parameters import CALLABLE, COUNT, RULES, make_random, one_of


class BisectingKMeans(CenterModel):
    """K-means by repeated splits in two.

    The centres are the leaves of the tree of splits, from left to right. Every row is then labelled with the nearest
    of them, which lowers the inertia; scikit-learn labels by walking down the tree.

    Parameters
    ----------
    n_clusters, random_state, verbose, copy_x, algorithm, n_jobs
        As in `KMeans`.
    init : {"k-means++", "random"} or callable, default="random"
    n_init : int, default=1
    max_iter : int, default=300
    tol : float, default=1e-4
        These four are for each split. `tol` is a share of the split cluster's variance, summed over the columns.
    bisecting_strategy : {"biggest_inertia", "largest_cluster"}, default="biggest_inertia"
        Which cluster to split next: that of the largest inertia, or of the largest total weight.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_features_in_, feature_names_in_
        As in `KMeans`.
    """

    _rules: ClassVar = {
        **RULES,
        "init": one_of("k-means++", "random") | CALLABLE,
        "n_init": COUNT,
        "bisecting_strategy": one_of("biggest_inertia", "largest_cluster"),
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "random",
        n_init: int = 1,
        random_state: int | Random | None = None,
        max_iter: int = 300,
        verbose: int = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        bisecting_strategy: str = "biggest_inertia",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres. The parameters are those of `KMeans.fit`, with X in memory."""
        with self._fitting(X) as rows:
            access, random = self._access(reused=True), make_random(self.random_state)
            rows, columns = self._columns_to_fit(require_in_memory(rows, "BisectingKMeans"), self.n_clusters, access)
            data = open_data(rows, sample_weight, access)
            settings = Settings(self.max_iter, self.tol * rows.shape[1], np.dtype(np.float64), bool(self.verbose))

            def split(part: Data, indices: Longs) -> Solution:
                starts = (self._two_seeds(rows, indices, part, random) for _ in range(self.n_init))
                best = best_of(lloyd(part, seeds, settings) for seeds in starts)
                if self.verbose:
                    print(f"New centroids from bisection: {best.centers}")
                return best

            centers = bisect(data, int(self.n_clusters), split, by_size=self.bisecting_strategy == "largest_cluster")
            self._publish(conclude(data.start(), centers.astype(result_dtype(rows)), []), rows, columns)
        return self

    def _two_seeds(self, rows: Any, indices: Longs, part: Data, random: Random) -> Seeds:
        if self.init == "random" and part.weights is None:  # a draw by weight takes as long as several iterations
            first, second = (random.random(2) * (len(indices), len(indices) - 1)).astype(np.int64)
            return Seeds(part.take(np.array([first, second + (second >= first)])))
        return self._seed(rows[indices] if callable(self.init) else None, part, 2, random)
