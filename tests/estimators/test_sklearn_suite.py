"""scikit-learn's own installed tests, with our estimators swapped in."""

import subprocess
import sys
from pathlib import Path

MODULES = ["sklearn.cluster.tests.test_k_means", "sklearn.cluster.tests.test_bisect_k_means"]
# These read private attributes or call private methods of the estimators, or watch their use of BLAS.
PRIVATE = [
    "test_kmeans_init_auto_with_initial_centroids",
    "test_kmeans_blas_limited_in_openmp_loop",
    "test_kmeans_tol_scaled_by_mean_feature_variance",
    "test_minibatch_kmeans_init_size",
    "test_n_init_auto",
    "test_sample_weight_init",
    "test_sample_weight_zero",
]
# This asserts a fault: that sparse rows with 64-bit indices are refused.
FAULTS = ["test_kmeans_plusplus_sparse_int64_indices"]
SWAP_AND_RUN = """
import sys, fastkmeans, pytest, sklearn.cluster
for name in ("KMeans", "MiniBatchKMeans", "BisectingKMeans", "k_means", "kmeans_plusplus"):
    setattr(sklearn.cluster, name, getattr(fastkmeans, name))
sys.exit(pytest.main(sys.argv[1:]))
"""


def test_scikit_learns_tests_pass(tmp_path: Path):
    options = [
        "-q",
        "-p",
        "no:cacheprovider",
        "--tb=short",
        "-k",
        f"not ({' or '.join(PRIVATE + FAULTS)})",
        "--pyargs",
        *MODULES,
    ]
    run = subprocess.run([sys.executable, "-c", SWAP_AND_RUN, *options], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr
