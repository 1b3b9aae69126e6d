"""The Python side of the kernels for dense rows: their memory, their state between passes, and the planner."""
