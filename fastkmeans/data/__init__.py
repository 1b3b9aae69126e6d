"""What all kinds of rows have in common: the interface that algorithms use, weights, samples and cosine."""
