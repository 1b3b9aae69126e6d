"""Rows in a dense array, in memory or on disk. `data` is the way in."""
