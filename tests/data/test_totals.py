"""Totals of several sets of rows, merged."""

import naive
import numpy as np

from fastkmeans.data.protocol import Access
from fastkmeans.data.totals import merge_totals
from fastkmeans.dense.data import DenseData


def test_merged_totals_are_those_of_all_rows():
    X = naive.blobs(900, 4)
    centers = np.vstack([X[:5], [[99.0] * 4]])
    runs = [DenseData(part, None, Access()).start() for part in (X, X[:3], X[3:500], X[500:])]
    for changed in (True, False):
        whole, *parts = (run.assign(centers) for run in runs)
        merged = merge_totals(parts, centers)
        assert merged.labels_changed is whole.labels_changed is changed
        for found, expected in zip(merged[:-1], whole[:-1], strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-12)
