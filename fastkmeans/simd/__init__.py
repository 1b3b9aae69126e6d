"""SIMD registers as Numba values, and the arrays that they are loaded from. Nothing here knows about k-means."""
