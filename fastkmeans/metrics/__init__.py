"""Measures of how good a clustering is."""

from fastkmeans.metrics.silhouette import silhouette_samples, silhouette_score

__all__ = ["silhouette_samples", "silhouette_score"]
