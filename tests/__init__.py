"""This is a package so that the folder stays off sys.path, where `sparse/` would pass for a library of that name."""
