"""Tracks for everything beside the plain fit, each against what people use for it today, at its defaults."""

from importlib import import_module

import numpy as np
from sklearn.cluster import kmeans_plusplus

from bench.peers import CONTESTANTS, N_ITER, OURS, Contestant
from bench.problem import Call, Outcome, Problem

SILHOUETTE_ROWS = SPECTRAL_ROWS = 20_000  # The peers take quadratic time.
BATCH_ROWS = 1024
NEAREST = 10
DASK_CHUNKS_PER_WORKER = 1


def _train_and_assign(model, X: np.ndarray) -> Outcome:
    rows = X.astype(np.float32, copy=False)
    model.train(rows)
    return Outcome(X, model.centroids, model.assign(rows)[1], len(model.obj))


def fast(who: Contestant, problem: Problem) -> Call:
    """Everyone samples as by default, and then labels every row."""
    X, k = problem.X, problem.k
    if who.module == OURS:
        return lambda: who.fit(who.model(problem, k, effort="fast", random_state=0), X)
    if who.module == "faiss":
        return lambda: _train_and_assign(who.library.Kmeans(X.shape[1], k), X)

    def superkmeans() -> Outcome:
        rows, model = (
            X.astype(np.float32, copy=False),
            who.library.SuperKMeans(k, X.shape[1], n_threads=problem.threads),
        )
        centers = model.train(rows)
        return Outcome(X, centers, model.assign(rows, centers))

    return superkmeans


def faiss_adapter(who: Contestant, problem: Problem) -> Call:
    library = who.library.faiss if who.module == OURS else who.library
    return lambda: _train_and_assign(library.Kmeans(problem.X.shape[1], problem.k), problem.X)


def cosine(who: Contestant, problem: Problem) -> Call:
    X, k = problem.X, problem.k
    if who.module == OURS:
        return lambda: who.fit(who.model(problem, k, init=problem.start, max_iter=N_ITER, tol=0, metric="cosine"), X)
    return lambda: _train_and_assign(
        who.library.Kmeans(X.shape[1], k, niter=N_ITER, spherical=True, max_points_per_centroid=len(X)), X
    )


def nearest(who: Contestant, problem: Problem) -> Call:
    X, centers, count = problem.X, problem.start, min(NEAREST, problem.k)
    search = {
        OURS: lambda: who.library.KMeans.from_centers(centers).nearest(X, count),
        "faiss": lambda: who.library.knn(X.astype(np.float32, copy=False), centers.astype(np.float32), count),
    }.get(who.module, lambda: import_module("sklearn.neighbors").NearestNeighbors().fit(centers).kneighbors(X, count))
    return lambda: Outcome(X, centers, search()[1][:, 0])


def sparse(who: Contestant, problem: Problem) -> Call:
    if who.module != "sparsekmeans":
        return lambda: who.fit(who.model(problem, problem.k, random_state=0), problem.X)

    def sparsekmeans() -> Outcome:
        model = who.model(problem, n_clusters=problem.k, random_state=0)
        labels = model.fit(problem.X)
        return Outcome(problem.X, np.asarray(model.centroids.to_dense(fill_value=0)), labels)

    return sparsekmeans


def variant(name: str, who: Contestant, problem: Problem) -> Call:
    def call() -> Outcome:
        model = getattr(who.library, name)(problem.k, random_state=0).fit(who.feed(problem.X))
        return Outcome(problem.X, model.cluster_centers_, model.labels_, getattr(model, "n_steps_", None))

    return call


def partial_fit(who: Contestant, problem: Problem, size: int = BATCH_ROWS, n_batches: int | None = None) -> Call:
    """One pass over the rows in their order, or over as many as fill `n_batches`."""
    first = max(size, problem.k)
    X = problem.X if n_batches is None else problem.sample(first + size * n_batches)

    def call() -> Outcome:
        model = who.library.MiniBatchKMeans(problem.k, random_state=0)
        for batch in np.split(X, range(first, len(X), size)):
            model.partial_fit(who.feed(batch))
        return Outcome(X, model.cluster_centers_)

    return call


def silhouette(who: Contestant, problem: Problem) -> Call:
    X, metrics = problem.sample(SILHOUETTE_ROWS), import_module("sklearn.metrics")
    labels = metrics.pairwise_distances_argmin(X, problem.start)
    score = (who.library if who.module == OURS else metrics).silhouette_score
    return lambda: (score(X, labels), Outcome(X, problem.start, labels))[1]


def choose_k(who: Contestant, problem: Problem) -> Call:
    """Both sides try 1 to 10. The SSE is that of the rows about the start: only the time counts here."""

    def call() -> Outcome:
        if who.module == OURS:
            who.library.choose_k(problem.X, range(1, 11), random_state=0)
        else:
            for k in range(1, 11):
                who.model(problem, k, random_state=0).fit(problem.X)
        return Outcome(problem.X, problem.start)

    return call


def one_dimension(who: Contestant, problem: Problem) -> Call:
    X, k = problem.X[:, :1].astype(np.float64), problem.k
    if who.module == OURS:
        return lambda: Outcome(X, who.library.KMeans1D(k).fit(X).cluster_centers_.reshape(-1, 1))
    return lambda: Outcome(X, np.array([[part.mean()] for part in who.library.ckmeans(X.ravel(), k)]))


def spectral(who: Contestant, problem: Problem) -> Call:
    X, k = problem.sample(SPECTRAL_ROWS), problem.k
    ours = who.module == OURS
    model = who.library.SpectralKMeans(k) if ours else who.library.SpectralClustering(k, affinity="nearest_neighbors")

    def call() -> Outcome:
        labels = model.set_params(random_state=0).fit_predict(X)
        return Outcome(
            X, np.array([X[labels == c].mean(axis=0) if (labels == c).any() else X[0] for c in range(k)]), labels
        )

    return call


def on_dask(who: Contestant, problem: Problem) -> Call:
    """N_ITER iterations from one start, on a local cluster with a worker process for each thread. Labels stay lazy."""
    start = kmeans_plusplus(problem.sample(20_000), problem.k, random_state=0)[0]  # It leaves no cluster empty.
    options = {"init": start, "max_iter": N_ITER, "tol": 0}
    if who is CONTESTANTS["in-memory"]:
        return lambda: who.fit(who.model(problem, problem.k, **options), problem.X)
    import dask.array as da
    from distributed import Client, wait

    client = Client(n_workers=problem.threads, threads_per_worker=1, dashboard_address=None, host="127.0.0.1")
    rows = -(-len(problem.X) // (DASK_CHUNKS_PER_WORKER * problem.threads))
    parts = client.scatter([problem.X[start : start + rows] for start in range(0, len(problem.X), rows)])
    X = da.concatenate([da.from_delayed(part, part.result().shape, problem.X.dtype) for part in parts]).persist()
    wait(X)

    def call() -> Outcome:
        with client.as_current():
            model = who.library.KMeans(problem.k, **options).fit(X)
            return Outcome(problem.X, model.cluster_centers_, None, model.n_iter_)

    return call
