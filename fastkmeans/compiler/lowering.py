"""From Numba's typed code to LLVM's, without the bookkeeping for objects that kernels do not have."""

from collections import defaultdict
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import analysis, cgutils, lowering
from numba.core.ir import Arg, Assign

from fastkmeans.compiler.context import CONTEXT

ARRAY_FIELDS = {"shape": "shape", "size": "nitems"}


def array_field(builder: ir.IRBuilder, kind: types.Array, array: ir.Value, name: str) -> ir.Value:
    """Numba's own way copies the whole array's description to the stack first."""
    return CONTEXT.data_model_manager[kind].get(builder, array, name)


class Lower(lowering.Lower):
    def _find_singly_assigned_variable(self) -> None:
        """A variable needs no slot on the stack if its one assignment comes before all its uses."""
        blocks, assigned = self.func_ir.blocks, defaultdict(list)
        for label, block in blocks.items():
            for statement in block.find_insts(Assign):
                assigned[statement.target.name].append(label)
        single = {name: labels[0] for name, labels in assigned.items() if len(labels) == 1}
        dominators = analysis.compute_cfg_from_blocks(blocks).dominators()
        for label, names in analysis.compute_use_defs(blocks).usemap.items():
            for name in names & single.keys():
                if not (single[name] < label and single[name] in dominators.get(label, ())):
                    del single[name]
        self._singly_assigned_vars = set(single) - analysis.must_use_alloca(blocks)
        self._blk_local_varmap: dict[str, ir.Value] = {}

    def lower_assign(self, kind: Any, statement: Any) -> Any:
        source = statement.value
        field = getattr(source, "op", None) == "getattr" and ARRAY_FIELDS.get(source.attr)
        if field and isinstance(owner := self.typeof(source.value.name), types.Array):
            return array_field(self.builder, owner, self.loadvar(source.value.name), field)
        value = super().lower_assign(kind, statement)
        if isinstance(source, Arg) and not self.flags.no_cpython_wrapper:
            self._require_contiguous(kind, value)
        return value

    def _require_contiguous(self, kind: Any, value: Any) -> None:
        """Kernels use flat offsets. This looks at the strides themselves, since a `Specialized` call skips typing."""
        builder, sound = self.builder, cgutils.true_bit
        pending = [(kind, value)]
        for kind, value in pending:
            if isinstance(kind, types.BaseTuple):
                pending += zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
            elif isinstance(kind, types.Array):
                sound = builder.and_(sound, _emit_is_contiguous(builder, kind, value))
        with builder.if_then(builder.not_(sound), likely=False):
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


def _emit_is_contiguous(builder: ir.IRBuilder, kind: types.Array, array: ir.Value) -> ir.Value:
    shape, strides, expected = (array_field(builder, kind, array, name) for name in ("shape", "strides", "itemsize"))
    sound = cgutils.true_bit
    for axis in reversed(range(kind.ndim)):
        size, stride = builder.extract_value(shape, axis), builder.extract_value(strides, axis)
        fits = builder.or_(builder.icmp_signed("==", stride, expected), builder.icmp_signed("==", size, size.type(1)))
        sound, expected = builder.and_(sound, fits), builder.mul(expected, size)
    return builder.or_(sound, cgutils.is_null(builder, expected))
