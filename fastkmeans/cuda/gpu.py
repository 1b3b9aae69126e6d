"""One GPU: finding it, its memory, copies to and from it, and launches of kernels on it."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch

from fastkmeans._typing import Array, Function

STAGING_BYTES = 32 * 2**20
THREADED_BYTES = 4 * 2**20
USABLE_FRACTION = 0.8  # of free memory; the rest is for centres, totals and the allocator's waste
MIN_CAPABILITY = (8, 0)  # Triton's own limit
ZEROS = 1024  # counters cleared by one launch


RESIDENT_WARPS = 48  # for each processor


def find_device(name: str, X: Any) -> torch.device:
    """The GPU that `name` means. Without a number, that is the one that holds X, or else the current one."""
    if not torch.cuda.is_available() or torch.version.cuda is None:
        raise RuntimeError(
            f"device={name!r} needs an NVIDIA GPU, and PyTorch {torch.__version__} finds none. "
            "Check the driver and that the `gpu` extra installed a CUDA build, or use device='cpu'."
        )
    index = torch.device(name).index
    if index is None:
        index = X.device.index if isinstance(X, torch.Tensor) and X.is_cuda else torch.cuda.current_device()
    if index >= torch.cuda.device_count():
        raise ValueError(f"device={name!r} names no GPU: PyTorch finds {torch.cuda.device_count()}.")
    if torch.cuda.get_device_capability(index) < MIN_CAPABILITY:
        raise RuntimeError(f"device={name!r} needs an Ampere or later GPU, not {torch.cuda.get_device_name(index)}.")
    return torch.device("cuda", index)


def on_gpu(method: Function) -> Function:
    """Triton launches on the current GPU, whichever holds the arguments."""

    @functools.wraps(method)
    def switched(self: Any, *args: Any, **kwargs: Any) -> Any:
        with torch.cuda.device(self.gpu.device):
            return method(self, *args, **kwargs)

    return cast(Function, switched)


def _carrier(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A dtype that PyTorch has, and that holds this one as well as float64 does."""
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    if dtype.kind == "u" and dtype.itemsize > 1:
        return np.dtype(np.float32 if dtype.itemsize == 2 else np.float64)
    return np.dtype(f"{dtype.kind}{min(dtype.itemsize, 8)}")


def tensor_dtype(dtype: Any) -> torch.dtype:
    """The dtype in which values of a NumPy or PyTorch dtype lie on the GPU."""
    return dtype if isinstance(dtype, torch.dtype) else getattr(torch, _carrier(np.dtype(dtype)).name)


def _stage(values: Array, staged: torch.Tensor) -> None:
    """PyTorch copies on several threads, but takes only plain arrays."""
    view = staged.numpy()
    if values.nbytes > THREADED_BYTES and values.dtype == view.dtype and values.flags.carray:
        staged.copy_(torch.from_numpy(values))
    else:
        np.copyto(view, values, casting="unsafe")


class Gpu:
    def __init__(self, device: torch.device) -> None:
        properties = torch.cuda.get_device_properties(device)
        self.device, self.processors = device, properties.multi_processor_count
        self.shared_bytes: int = properties.shared_memory_per_multiprocessor
        self._zeros: torch.Tensor | None = None
        self._used = 0

    def room(self, wanted: int) -> int:
        """Bytes that may be taken. PyTorch's idle blocks are slow to count, so only if `wanted` needs them."""
        free = torch.cuda.mem_get_info(self.device)[0]
        if free * USABLE_FRACTION < wanted:
            free += torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return int(free * USABLE_FRACTION)

    def empty(self, shape: int | tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def full(self, shape: int | tuple[int, ...], value: float, dtype: torch.dtype) -> torch.Tensor:
        return self.empty(shape, dtype).fill_(value)

    def counters(self) -> torch.Tensor:
        """Four int32 zeros that nothing has used."""
        if self._zeros is None or self._used == ZEROS:
            self._zeros, self._used = self.full((ZEROS, 4), 0, torch.int32), 0
        self._used += 1
        return self._zeros[self._used - 1]

    def download(self, values: torch.Tensor) -> Callable[[], Array]:
        """Start a copy to the host. The function that is returned waits for it, and not for later work."""
        staged, done = torch.empty(values.shape, dtype=values.dtype, pin_memory=True), torch.cuda.Event()
        staged.copy_(values, non_blocking=True)
        done.record(torch.cuda.current_stream(self.device))

        def wait() -> Array:
            done.synchronize()
            return staged.numpy()

        return wait

    def upload(self, values: Array) -> torch.Tensor:
        """A contiguous copy of an array of any layout. One piece is staged while the last one travels."""
        out = self.empty(values.shape, tensor_dtype(values.dtype))
        step = max(1, STAGING_BYTES * len(values) // max(out.nbytes, 1))
        for start in range(0, len(values), step):
            piece = out[start : start + step]
            staged = torch.empty(piece.shape, dtype=out.dtype, pin_memory=True)
            _stage(values[start : start + step], staged)
            piece.copy_(staged, non_blocking=True)
        return out


class Launch:
    """A kernel with its options, launched without Triton's look-up, which takes longer than most of the kernels.

    Every call must pass arguments of the same types and alignment. Constants come last, and as options.
    """

    def __init__(self, kernel: Any, gpu: Gpu, **options: Any) -> None:
        self._kernel, self._options = kernel, options
        self._resident = gpu.processors * RESIDENT_WARPS // options.get("num_warps", 4)
        self._constants = [options[name] for name in kernel.arg_names if name in options]
        self._compiled: Any = None

    def __call__(self, programs: int, *args: Any) -> None:
        if self._compiled is None:
            self._compiled = self._kernel[(programs,)](*args, **self._options)
        else:
            self._compiled[programs, 1, 1](*args, *self._constants)

    def over(self, n: int, *args: Any) -> None:
        """With a program for every M rows."""
        self(-(-n // self._options["M"]), *args)

    def striding(self, n: int, *args: Any) -> None:
        """With enough programs to fill the GPU, for a kernel that strides through a list of up to n rows."""
        self(min(-(-n // self._options["M"]), self._resident), *args)
