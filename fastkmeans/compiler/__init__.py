"""Numba's compiler as kernels need it: its options, a trimmed pipeline and a cache on disk."""
