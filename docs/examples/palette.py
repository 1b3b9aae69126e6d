"""Reduce a photo to 64 colours, with fastkmeans and with scikit-learn."""

from time import perf_counter

import numpy as np
from sklearn import cluster, datasets

import fastkmeans

pixels = datasets.load_sample_image("china.jpg").reshape(-1, 3)
print(f"{len(pixels):,} pixels to 64 colours. The first run on a machine compiles for a few seconds.")
for library in (fastkmeans, cluster):
    library.KMeans(64, max_iter=2).fit(pixels)  # warms up
    began = perf_counter()
    model = library.KMeans(64, random_state=0).fit(pixels)
    seconds = perf_counter() - began
    sse = np.square(pixels - model.cluster_centers_[model.labels_]).sum()
    print(f"{library.__name__:16} {seconds:6.3f} s  {model.n_iter_:3} iterations  SSE {sse:,.0f}")
