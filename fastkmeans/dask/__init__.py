"""Rows in a Dask collection. Only this package imports Dask."""
