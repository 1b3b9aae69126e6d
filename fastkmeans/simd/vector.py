"""A block of SIMD registers as a Numba type, with Python's operators.

A `Vec` may have any number of lanes: LLVM spreads it over as many of the CPU's registers as it needs.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastkmeans.compiler.context import CONTEXT

I32, I64 = ir.IntType(32), ir.IntType(64)
Lowering = tuple[Any, Callable[..., Any]]  # a signature, and `emit(builder, *operands)`, which writes its LLVM code


def instruction(function: Callable[..., Lowering]) -> Any:
    """Make a function for kernels out of one that maps the types of its arguments to a `Lowering`."""

    def typer(_: Any, *kinds: types.Type) -> tuple[Any, Callable[..., Any]]:
        signature, emit = function(*kinds)
        return signature, lambda context, builder, _, operands: emit(builder, *operands)

    # Numba reads the parameters, of which the first must be its own.
    own = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_ONLY)
    parameters = inspect.Signature([own, *inspect.signature(function).parameters.values()])
    vars(functools.update_wrapper(typer, function))["__signature__"] = parameters
    return intrinsic(prefer_literal=True)(typer)


class Vec(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = types.unliteral(dtype), lanes
        super().__init__(f"Vec[{self.dtype} x {lanes}]")


@register_model(Vec)
class _VecModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vec: Vec) -> None:
        super().__init__(manager, vec, ir.VectorType(manager.lookup(vec.dtype).get_value_type(), vec.lanes))


def emit_call(builder: ir.IRBuilder, name: str, returns: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def suffix(kind: ir.Type) -> str:
    """How LLVM spells a type in the name of an intrinsic."""
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def emit_shuffle(builder: ir.IRBuilder, a: ir.Value, order: Iterable[int], b: ir.Value | None = None) -> ir.Value:
    lanes = list(order)
    return builder.shuffle_vector(a, a if b is None else b, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def emit_splat(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined), scalar, I32(0))
    return emit_shuffle(builder, single, [0] * lanes)


def emit_split(builder: ir.IRBuilder, block: ir.Value, lanes: int) -> list[ir.Value]:
    return [emit_shuffle(builder, block, range(at, at + lanes)) for at in range(0, block.type.count, lanes)]


def emit_bits(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), I64)


def emit_join(builder: ir.IRBuilder, parts: list[ir.Value]) -> ir.Value:
    """Concatenate a power-of-two number of equal vectors."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [emit_shuffle(builder, a, range(2 * a.type.count), b) for a, b in pairs]
    return parts[0]


def emit_convert(builder: ir.IRBuilder, value: ir.Value, source: types.Type, to: types.Type) -> ir.Value:
    """Convert each lane as C would. Integers widen by their own sign."""
    if source == to:
        return value
    result = CONTEXT.get_value_type(Vec(to, value.type.count))
    widens = to.bitwidth > source.bitwidth
    if isinstance(source, types.Float):
        name = "fptosi" if isinstance(to, types.Integer) else "fpext" if widens else "fptrunc"
    elif isinstance(to, types.Float):
        name = "sitofp" if source.signed else "uitofp"
    else:
        name = ("sext" if source.signed else "zext") if widens else "trunc"
    return getattr(builder, name)(value, result)


def emit_compare(builder: ir.IRBuilder, dtype: types.Type, symbol: str, a: ir.Value, b: ir.Value) -> ir.Value:
    if isinstance(dtype, types.Float):
        return builder.fcmp_ordered(symbol, a, b)
    return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, a, b)


def common_type(*operands: types.Type) -> Any:
    return next((operand for operand in operands if isinstance(operand, Vec)), None)


def emit_operands(builder: ir.IRBuilder, kinds: Any, values: Any) -> list[ir.Value]:
    """The operands as vectors: a scalar takes the dtype of the others and fills every lane."""
    vec = common_type(*kinds)
    return [
        value if kind == vec else emit_splat(builder, CONTEXT.cast(builder, value, kind, vec.dtype), vec.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define_binary(op: Callable[..., Any], emit: Callable[..., ir.Value], gives_mask: bool = False) -> None:
    def result_type(a: types.Type, b: types.Type) -> Vec | None:
        vec = common_type(a, b)
        return Vec(types.boolean, vec.lanes) if vec and gives_mask else vec

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        operands = emit_operands(builder, signature.args, args)
        return emit(builder, common_type(*signature.args).dtype, *operands)

    type_callable(op)(lambda _: result_type)
    for operands in ((Vec, Vec), (Vec, types.Number), (types.Number, Vec)):
        lower_builtin(op, *operands)(lower)


def arithmetic(name: str) -> Callable[..., ir.Value]:
    return lambda builder, dtype, a, b: getattr(builder, "f" * isinstance(dtype, types.Float) + name)(a, b)


def _comparison(symbol: str) -> Callable[..., ir.Value]:
    return lambda builder, dtype, a, b: emit_compare(builder, dtype, symbol, a, b)


for _name in ("add", "sub", "mul", "and_", "or_"):
    _define_binary(getattr(operator, _name), arithmetic(_name))
_define_binary(operator.rshift, lambda builder, dtype, a, b: builder.lshr(a, b))
_define_binary(operator.truediv, arithmetic("div"))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_binary(getattr(operator, _name), _comparison(_symbol), gives_mask=True)

type_callable(operator.invert)(lambda _: lambda a: common_type(a))
lower_builtin(operator.invert, Vec)(lambda context, builder, signature, args: builder.not_(args[0]))
