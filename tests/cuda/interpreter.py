"""Stand-ins for a GPU, with which the CUDA back end runs on CPU tensors in Triton's interpreter.

PyTorch and Triton are imported late, because pytest imports this file even where they are missing.
"""

import contextlib
import functools
import operator
import re
from types import SimpleNamespace

# With one processor, programs must stride through long lists. The shared memory, which picks the tiles, is an H100's.
PROPERTIES = SimpleNamespace(multi_processor_count=1, shared_memory_per_multiprocessor=233_472)
MEMORY_BYTES = 2**30


def lop3(assembly, constraints, operands, *_):
    """The back end's one PTX instruction: a bitwise function of three operands, given by its truth table."""
    table = int(re.fullmatch(r"lop3\.b32 \$0, \$1, \$2, \$3, (\w+);", assembly)[1], 0)
    a, b, c = ((~operand, operand) for operand in operands)
    terms = (a[row >> 2] & b[row >> 1 & 1] & c[row & 1] for row in range(8) if table >> row & 1)
    return functools.reduce(operator.or_, terms)


def install(monkeypatch):
    import torch
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    def splat(builder, kind, scalar, original=InterpreterBuilder.create_splat):
        """The interpreter gives a comparison of scalars the type of its operands, and then refuses it as a mask."""
        return original(builder, kind, TensorHandle(scalar.data, tl.int1) if scalar.data.dtype == bool else scalar)

    empty, event = torch.empty, SimpleNamespace(record=lambda stream: None, synchronize=lambda: None)
    monkeypatch.setattr("fastkmeans.cuda.data.find_device", lambda name, X: torch.device("cpu"))
    monkeypatch.setattr(InterpreterBuilder, "create_splat", splat)
    monkeypatch.setattr(tl, "inline_asm_elementwise", lop3)
    monkeypatch.setattr(torch, "empty", lambda *shape, pin_memory=False, **options: empty(*shape, **options))
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: PROPERTIES)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (MEMORY_BYTES, MEMORY_BYTES))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "Event", lambda: event)
