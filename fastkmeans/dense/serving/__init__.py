"""The nearest centres of a few dense rows at a time, from centres that stay the same from call to call.

These kernels only answer or decline. Whatever they decline, such as a row with NaN, goes to the back ends, which give
the same bits and know the errors.
"""
