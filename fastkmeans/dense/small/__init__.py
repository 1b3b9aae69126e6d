"""Whole fits in one compiled call, for problems so small that Python between the passes would be most of the work.

The loop, the draws, the sums and the exact distance are those of any other fit, so the result is the same.
"""
