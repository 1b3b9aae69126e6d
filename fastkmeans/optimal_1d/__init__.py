"""The optimal k-means clustering of one column."""
