"""Control flow in plain Python, over any kind of data."""
