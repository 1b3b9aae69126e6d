"""The rows' side of greedy k-means++ (Arthur and Vassilvitskii, 2007)."""
