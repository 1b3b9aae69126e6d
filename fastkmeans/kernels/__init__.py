"""Compiled code: arrays in, arrays out. Kernels allocate nothing and check no bounds."""
