"""Fast k-means with exact labels, behind scikit-learn's interface."""

from fastkmeans import faiss
from fastkmeans.estimators.bisecting import BisectingKMeans
from fastkmeans.estimators.functions import k_means, kmeans_plusplus
from fastkmeans.estimators.index import CenterIndex
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.many import KMeansMany
from fastkmeans.estimators.minibatch import MiniBatchKMeans
from fastkmeans.estimators.one_dimension import KMeans1D
from fastkmeans.estimators.spectral import SpectralKMeans
from fastkmeans.metrics import plot_silhouette, silhouette_samples, silhouette_score
from fastkmeans.patching import patch_sklearn
from fastkmeans.selection.choice import Choice
from fastkmeans.selection.choose import choose_k
from fastkmeans.summary.summary import Summary, summarize
from fastkmeans.warmup import warm_up

__version__ = "0.1.0"
__all__ = [
    "BisectingKMeans",
    "CenterIndex",
    "Choice",
    "KMeans",
    "KMeans1D",
    "KMeansMany",
    "MiniBatchKMeans",
    "SpectralKMeans",
    "Summary",
    "choose_k",
    "faiss",
    "k_means",
    "kmeans_plusplus",
    "patch_sklearn",
    "plot_silhouette",
    "silhouette_samples",
    "silhouette_score",
    "summarize",
    "warm_up",
]
