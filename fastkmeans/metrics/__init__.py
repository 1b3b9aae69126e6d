"""Measures of how good a clustering is."""

from fastkmeans.metrics.silhouette import plot_silhouette, silhouette_samples, silhouette_score

__all__ = ["plot_silhouette", "silhouette_samples", "silhouette_score"]
