"""Every constant that a bound on rounding errors rests on. docs/error-bounds.md derives each in the lemma named here.

A name that ends in `_SQ` applies to squared distances.
"""

import numpy as np

from fastkmeans.compiler.jit import inlined

ROUNDOFF = 2.0**-24  # the largest relative error of one float32 operation
MAX_VALUE = 1e154  # the square of anything larger is beyond float64
MAX_SCREENED_COLUMNS = 2**21  # the lemmas need d * ROUNDOFF <= 1 / 8
MAX_INTEGER_COLUMNS = 2**16  # beyond 2^31 / 127^2 columns, a sum of int8 products overflows int32

# Lemma 1: float32's range. A result that overflowed stands for at least OVERFLOW, and underflow loses less than
# UNDERFLOW.
OVERFLOW, OVERFLOW_SQ = 1e18, 1e36
UNDERFLOW, UNDERFLOW_SQ = 2.0**-55, 2.0**-80

# Lemma 2: a bound that is multiplied by one of these is still a bound after a few roundings.
OUTWARD = 8 * ROUNDOFF
UP, DOWN = np.float32(1 + OUTWARD), np.float32(1 - OUTWARD)
FLOAT64_SLACK = 2.0**-26  # the same in float64, with room for the rounding of a whole distance


@inlined
def difference_slack(d: int) -> float:
    """Lemma 3: the relative error of a distance that is summed from squared differences in float32."""
    return (d + 16) * ROUNDOFF


FRAME_SLACK = 4 * ROUNDOFF  # Lemma 4: what rounding a row and a centre to the frame costs, for each unit of length

# Lemma 5: the int16 grid, in its own units.
GRID_RADIUS = 32_000  # half the squared distance between two points within it fits 31 bits
GRID_FILL = 0.99  # of the radius; the rest is room for rounding MAX_INTEGER_COLUMNS columns
GRID_COLUMN_ERROR, GRID_NORM_ERROR = 0.52, 2.0


@inlined
def product_slack(d: int) -> float:
    """Lemma 6: the error of a squared distance from a dot product, as a fraction of the two squared norms."""
    return (1.25 * d + 48) * ROUNDOFF


PRODUCT_WIDTH = 2.25  # of those slacks lie between the two bounds
MAX_CODED_SQ = 1e30  # a vector whose squared norm is not below this gets no code
UNCODED_SQ = -1e37  # and this in place of that norm, so that no centre is ruled out

# Lemma 17: int8 codes. Where their products are summed in int16, that is for so many entries at a time, and each half
# of those has a limited length before it is rounded.
CODE_LIMIT = 127
INT16_ENTRIES, INT16_LENGTH = 16, 178

# Lemma 8: bounds on a squared distance and on a gain in seeding.
CROSS_TERM = 2.0**-12
GAIN_SLACK = 2 * OUTWARD

# Lemma 12: a compensated sum of sparse squares is used if its terms span at most TIER_BITS, or if the squared distance
# is at least MIN_REMAINDER times the sum.
TIER_BITS, MIN_REMAINDER = 32, 2.0**-36

# Lemma 13: float16 codes on a GPU.
GPU_OUTWARD = 2 * OUTWARD
GPU_TERM_ERROR = 2 * ROUNDOFF  # tensor cores truncate, so each term may lose a whole last place
GPU_SUBNORMAL_SQ = 2.0**-20  # added to squared norms, because subnormal codes are aligned as if they were larger
GPU_RESOLUTION = 1.01 * 2.0**-11  # a residual is at most this fraction of the length, apart from subnormals
GPU_FLOAT64_SLACK = 2.0**-30

# Lemma 15: a scan under cosine.
COSINE_SLACKS = 4  # the error of a squared distance, in units of `difference_slack`
MIN_LENGTH = 1e-140  # a shorter row may lose squares to underflow, so dividing by its length gives no unit vector

# Lemma 16: a small fit's scores, in multiples of `product_slack`.
SMALL_SLACKS, SMALL_WIDTH = 2, 8

# Running sums are made afresh once what has passed through them exceeds what remains by this factor, which is when
# 16 of their 53 bits may have cancelled.
CANCELLATION = 2.0**16
