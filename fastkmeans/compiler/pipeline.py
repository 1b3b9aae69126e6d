"""Numba's compiler, trimmed to what kernels need. This keeps a first fit's compile time to seconds."""

import gc
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, compiler, compiler_machinery, lowering, typed_passes
from numba.core.ir import Arg

# These serve Python features that no kernel uses.
UNUSED_PASSES = {
    "WithLifting",
    "DeadBranchPrune",
    "NopythonRewrites",
    "RewriteSemanticConstants",
    "InlineClosureLikes",
    "InlineInlinables",
    "InlineOverloads",
    "FindLiterallyCalls",
    "LiteralUnroll",
    "LiteralPropagationSubPipelinePass",
    "MakeFunctionToJitFunction",
}


class _Lower(lowering.Lower):
    def lower_assign(self, kind: Any, statement: Any) -> Any:
        value = super().lower_assign(kind, statement)
        if isinstance(statement.value, Arg) and not self.flags.no_cpython_wrapper:
            self._require_contiguous(kind, value)
        return value

    def _require_contiguous(self, kind: Any, value: Any) -> None:
        """Kernels use flat offsets. This looks at the strides themselves, since a `Specialized` call skips typing."""
        builder = self.builder
        if isinstance(kind, types.BaseTuple):
            for inner in zip(kind, cgutils.unpack_tuple(builder, value), strict=True):
                self._require_contiguous(*inner)
        elif isinstance(kind, types.Array):
            array, sound = self.context.make_array(kind)(self.context, builder, value), cgutils.true_bit
            shape, strides = (cgutils.unpack_tuple(builder, part)[::-1] for part in (array.shape, array.strides))
            expected = array.itemsize
            for size, stride in zip(shape, strides, strict=True):
                fits = builder.or_(
                    builder.icmp_signed("==", stride, expected), builder.icmp_signed("==", size, size.type(1))
                )
                sound, expected = builder.and_(sound, fits), builder.mul(expected, size)
            with builder.if_then(builder.not_(builder.or_(sound, cgutils.is_null(builder, expected))), likely=False):
                self.call_conv.return_user_exc(builder, TypeError, ("a kernel got an array that is not C-contiguous",))

    def lower_function_body(self) -> Any:
        """Leave loops as written. LLVM would unroll and vectorise them again, which slows the short ones."""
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


class _Library(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """The passes over the finished kernel do all that these would."""
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """One round of passes. Numba makes two, to prune reference counts that kernels do not have."""
        manager, builder = self._codegen._module_pass_manager(opt=2, loop_vectorize=False, slp_vectorize=False)
        manager.run(self._final_module, builder)


class _InlineOnly(_Library):
    """A function that is optimised as part of its callers, and gets no machine code of its own."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a copy for the callers
        self._finalized = False
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "fastkmeans_lowering"
    lowering_class = _Lower


class Pipeline(compiler.CompilerBase):
    def compile_extra(self, function: Any) -> Any:
        """Collections triggered by the compiler's many small objects would take a sixth of its time."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()

    def define_pipelines(self) -> list[Any]:
        kind = _InlineOnly if self.state.flags.no_cpython_wrapper else _Library
        self.state.library = kind(self.state.targetctx.codegen(), "fastkmeans")
        self.state.library.enable_object_caching()
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        kept = [(step, text) for step, text in manager.passes if step.__name__ not in UNUSED_PASSES]
        manager.passes = [(_Lowering if step is typed_passes.NativeLowering else step, text) for step, text in kept]
        manager.finalize()
        return [manager]
