"""Rows on an NVIDIA GPU. Only this package imports PyTorch and Triton."""

from importlib.util import find_spec

if not (find_spec("torch") and find_spec("triton")):
    raise ImportError("device='cuda' needs PyTorch and Triton: pip install 'fastkmeans-numba[gpu]'.")

from fastkmeans.cuda.data import CudaData

__all__ = ["CudaData"]
