"""Fast k-means with exact labels, behind scikit-learn's interface."""

from fastkmeans.estimators.kmeans import KMeans, k_means, kmeans_plusplus
from fastkmeans.warmup import warm_up

__version__ = "0.1.0"
__all__ = ["KMeans", "k_means", "kmeans_plusplus", "warm_up"]
