"""The contestants, each with its best settings for equal work: every row, every iteration, a label for every row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np

from bench.problem import Outcome, Problem

OURS = "fastkmeans"
SKLEARN = "sklearn"
N_ITER = 20


@dataclass(frozen=True)
class Contestant:
    module: str
    iterate: Callable[["Contestant", Problem], Outcome]  # N_ITER iterations, from problem.start if it accepts one.
    settings: Mapping[str, Any] = field(default_factory=dict)
    threads_parameter: str | None = None  # Without one, the environment sets the number of threads.
    cls: str = "KMeans"

    @property
    def library(self) -> Any:
        """Imported late, so that a process loads its own contestant's thread pools only."""
        return import_module(self.module)

    def model(self, problem: Problem, *args: Any, **settings: Any) -> Any:
        threads = {self.threads_parameter: problem.threads} if self.threads_parameter else {}
        return getattr(self.library, self.cls)(*args, **self.settings, **threads, **settings)

    def feed(self, X: np.ndarray) -> np.ndarray:
        """Give peers float16 and uint8 as float32: left to themselves, some would widen to the slower float64."""
        return X if self.module == OURS or X.dtype == np.float64 else X.astype(np.float32, copy=False)

    def fit(self, model: Any, X: np.ndarray) -> Outcome:
        """Fit a model with scikit-learn's interface."""
        model.fit(self.feed(X))
        n_iter = model.n_iter_ if hasattr(model, "n_iter_") else model.n_iter  # fastkmeanspp never stops early.
        return Outcome(X, model.cluster_centers_, model.labels_, int(n_iter))


def like_sklearn(who: Contestant, problem: Problem) -> Outcome:
    return who.fit(who.model(problem, problem.k, init=problem.start, n_init=1, max_iter=N_ITER, tol=0), problem.X)


def fastkmeanspp(who: Contestant, problem: Problem) -> Outcome:
    model = who.model(problem, problem.k, n_iter=N_ITER)
    model._init_centroids = lambda X: problem.start.astype(np.float32)  # No parameter turns its seeding off.
    return who.fit(model, problem.X)


def faiss(who: Contestant, problem: Problem) -> Outcome:
    X = problem.X.astype(np.float32, copy=False)
    every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    model = who.model(problem, X.shape[1], problem.k, niter=N_ITER, **every_row)
    model.train(X, init_centroids=problem.start.astype(np.float32) if who.cls == "Kmeans" else None)
    return Outcome(problem.X, model.centroids, model.assign(X)[1], len(model.obj))


def superkmeans(who: Contestant, problem: Problem) -> Outcome:
    X = problem.X.astype(np.float32, copy=False)
    every_row = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X), "hierarchical": False}
    model = who.model(problem, problem.k, X.shape[1], iters=N_ITER, early_termination=False, **every_row)
    centers = model.train(X)
    # On quantised rows the shortcut is either slower than exact assignment or inexact.
    assign = model.assign_training_points if model.quantizer_ == "f32" else model.assign
    return Outcome(problem.X, centers, assign(X, centers), len(model.iteration_stats))


def superkmeans_with(quantizer: str) -> Contestant:
    settings = {"quantizer": quantizer, "full_precision_final_centroids": True}  # Or SSE can be half as large again.
    return Contestant("superkmeans", superkmeans, settings, "n_threads", "SuperKMeans")


# In running order. The best peer's time so far limits those that follow.
CONTESTANTS = {
    OURS: Contestant(OURS, like_sklearn, threads_parameter="n_jobs"),
    SKLEARN: Contestant("sklearn.cluster", like_sklearn),
    "intelex": Contestant("sklearnex.cluster", like_sklearn, threads_parameter="n_jobs"),
    "faiss": Contestant("faiss", faiss, cls="Kmeans"),
    "faiss-super": Contestant("faiss", faiss, cls="SuperKmeans"),
    "superkmeans-f32": superkmeans_with("f32"),
    "sklearn-elkan": Contestant("sklearn.cluster", like_sklearn, {"algorithm": "elkan"}),
    "fastkmeanspp": Contestant("fastkmeanspp", fastkmeanspp, threads_parameter="n_jobs"),
    # These two iterate on approximate distances, so read their SSE too. The lvq4 variant was never the fastest.
    "superkmeans-sq8": superkmeans_with("sq8"),
    "superkmeans-rabitq": superkmeans_with("rabitq"),
}
LLOYD_CONTESTANTS = tuple(CONTESTANTS)
# These enter other tracks only.
CONTESTANTS |= {
    "in-memory": Contestant(OURS, like_sklearn, threads_parameter="n_jobs"),
    "ckmeans": Contestant("ckmeans", like_sklearn),
    "dask-ml": Contestant("dask_ml.cluster", like_sklearn),
    "sparsekmeans": Contestant("sparsekmeans", like_sklearn, threads_parameter="n_threads", cls="LloydKmeans"),
}
