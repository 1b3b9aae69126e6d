"""Store one pickle of each public object: python make.py version-N.pkl, with the release of that format installed.

Beside each pickle go its attributes and its answers as plain values, for later versions to be compared with.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fastkmeans
from fastkmeans import BisectingKMeans, KMeans, KMeans1D, MiniBatchKMeans, SpectralKMeans, choose_k, faiss


def attributes(value):
    """The package's objects become dicts, and generators their state."""
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    if isinstance(value, dict):
        return {name: attributes(inner) for name, inner in value.items()}
    if not type(value).__module__.startswith("fastkmeans"):
        return value
    return {name: attributes(inner) for name, inner in vars(value).items()}


def answer(stored, X):
    if isinstance(stored, fastkmeans.Choice):
        return answer(stored.model, X) if stored.model else None
    if type(stored).__name__ == "KMeansMany":
        return stored.predict(X.reshape(4, -1, 3))
    if hasattr(stored, "assign"):
        return None if stored.centroids is None else stored.assign(X)[1]
    if hasattr(stored, "search"):
        return stored.search(X, 2)[1]
    if not hasattr(stored, "n_features_in_"):
        return None
    X = X[:, : stored.n_features_in_]
    named = hasattr(stored, "feature_names_in_")
    return stored.predict(pd.DataFrame(X, columns=stored.feature_names_in_) if named else X)


def make(X):
    frame, narrow = pd.DataFrame(X, columns=list("abc")), X.astype(np.float32)
    trained, spherical = faiss.Kmeans(3, 4), faiss.Kmeans(3, 4, spherical=True)
    trained.train(narrow), spherical.train(narrow)
    return {
        "unfitted": KMeans(4, init=X[:4], random_state=np.random.RandomState(0)),
        "KMeans": KMeans(4, random_state=0).fit(X),
        "KMeans on a frame": KMeans(4, random_state=0, effort="best").set_output(transform="pandas").fit(frame),
        "KMeans by cosine": KMeans(4, random_state=0, metric="cosine").fit(narrow),
        "CenterIndex": KMeans(4, random_state=0, metric="cosine").fit(frame).to_index(),
        "from_centers": KMeans.from_centers(narrow[:4]),
        "MiniBatchKMeans": MiniBatchKMeans(4, random_state=0).fit(X),
        "mid-stream": MiniBatchKMeans(4, random_state=0).partial_fit(narrow[:80]).partial_fit(narrow[80:160]),
        "BisectingKMeans": BisectingKMeans(4, random_state=0).fit(X),
        "KMeansMany": fastkmeans.KMeansMany(4, random_state=0).fit(X.reshape(4, -1, 3)),
        "KMeans1D": KMeans1D(4).fit(X[:, 0]),
        "SpectralKMeans": SpectralKMeans(4, n_landmarks=40, random_state=0).fit(X),
        "Choice": choose_k(frame, random_state=0),
        "Summary": fastkmeans.summarize(frame, X.argmax(axis=1)),
        "Choice of none": choose_k(X, range(1, 4), method="silhouette", random_state=0),
        "faiss.Kmeans": trained,
        "faiss.Kmeans, spherical": spherical,
        "faiss.Kmeans, untrained": faiss.Kmeans(3, 4, niter=7),
        "faiss index": trained.index,
        "faiss index, spherical": spherical.index,
    }


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    X = 10 * np.vstack([np.eye(3), -np.ones(3)])[rng.integers(4, size=240)] + rng.normal(size=(240, 3))
    cases = {name: (pickle.dumps(value), attributes(value), answer(value, X)) for name, value in make(X).items()}
    Path(sys.argv[1]).write_bytes(pickle.dumps((X, cases)))
