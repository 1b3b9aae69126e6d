"""Numba's compiler, trimmed to what kernels need. This keeps a first fit's compile time to seconds."""

import gc
from typing import Any

from numba.core import codegen, compiler, compiler_machinery, typed_passes

from fastkmeans.compiler.context import Typing
from fastkmeans.compiler.lowering import Lower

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
    "NoPythonSupportedFeatureValidation",
    "IRLegalization",
}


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
    lowering_class = Lower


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
        self.state.typingctx = Typing()
        self.state.library.enable_object_caching()
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        kept = [(step, text) for step, text in manager.passes if step.__name__ not in UNUSED_PASSES]
        manager.passes = [(_Lowering if step is typed_passes.NativeLowering else step, text) for step, text in kept]
        manager.finalize()
        return [manager]
