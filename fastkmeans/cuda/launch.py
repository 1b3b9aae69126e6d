"""A kernel with its options, launched without Triton's look-up, which takes longer than most of the kernels."""

from typing import Any

from fastkmeans.cuda.gpu import Gpu

RESIDENT_WARPS = 48  # for each processor


class Launch:
    """Every call must pass arguments of the same types and alignment. Constants come last, and as options."""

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
