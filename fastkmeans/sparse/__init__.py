"""Rows in a SciPy CSR matrix, which is never densified."""
