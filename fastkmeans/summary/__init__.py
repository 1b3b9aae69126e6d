"""A description of each cluster, in the units of the user's own table."""
