"""Numba's compiler, with loops left as they are written.

LLVM would unroll and vectorise them again, which doubles the compile time and slows the short ones.
"""

from typing import Any

from llvmlite import ir
from numba.core import compiler, compiler_machinery, lowering, typed_passes


class _PlainLoops(lowering.Lower):
    def lower_function_body(self) -> Any:
        result = super().lower_function_body()
        module = self.module
        hints = [
            module.add_metadata(["llvm.loop.unroll.runtime.disable"]),
            module.add_metadata(["llvm.loop.vectorize.width", ir.IntType(32)(1)]),
            module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(1)]),
        ]
        loop = ir.MDValue(module, hints, name=str(len(module.metadata)))
        loop.operands = (loop, *hints)  # a loop's metadata must begin with itself
        for block in self.function.blocks:
            if block.terminator is not None and block.terminator.opname == "br":
                block.terminator.set_metadata("llvm.loop", loop)
        return result


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "fastkmeans_lowering"
    lowering_class = _PlainLoops


class Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [
            (_Lowering if step is typed_passes.NativeLowering else step, text) for step, text in manager.passes
        ]
        manager.finalize()
        return [manager]
