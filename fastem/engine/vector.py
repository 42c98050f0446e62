"""A SIMD vector type for Numba, with operators. LLVM splits a vector into hardware registers.

A scalar operand is cast to the vector's element type and broadcast, so `v * 0.5` stays float32.
"""

import operator
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from .numba_compat import BaseContext, DataModelManager, Signature, cgutils

I32 = ir.IntType(32)

# An intrinsic is called at compile time with Numba types. It returns a signature and a function that emits LLVM IR.
Values = Sequence[ir.Value]
Emitter = Callable[..., ir.Value]
Intrinsic = tuple[Signature, Emitter]


class Vec(types.Type):
    """Numba type of a vector of `lanes` elements of `dtype`."""

    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vec({dtype}, {lanes})")


type Operand = Vec | types.Number


@register_model(Vec)
class VecModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vec: Vec) -> None:
        element = manager.lookup(vec.dtype).get_value_type()
        super().__init__(manager, vec, ir.VectorType(element, vec.lanes))


def emit_shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, order: Sequence[int]) -> ir.Value:
    """Emit the vector of the lanes `order` of the concatenation of `a` and `b`."""
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(order))(list(order)))


def emit_concatenation(builder: ir.IRBuilder, parts: Values) -> ir.Value:
    """Emit the concatenation of the vectors `parts`, whose number must be a power of two."""
    if len(parts) == 1:
        return parts[0]
    middle = len(parts) // 2
    low, high = emit_concatenation(builder, parts[:middle]), emit_concatenation(builder, parts[middle:])
    return emit_shuffle(builder, low, high, range(2 * low.type.count))


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    return emit_shuffle(builder, builder.insert_element(empty, scalar, I32(0)), empty, [0] * lanes)


def emit_vector_operand(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, numba_type: types.Type, vec: Vec
) -> ir.Value:
    """Return `value` if `numba_type` is a vector; otherwise emit its cast and broadcast to the type `vec`."""
    if isinstance(numba_type, Vec):
        return value
    return emit_broadcast(builder, context.cast(builder, value, numba_type, vec.dtype), vec.lanes)


def get_intrinsic_suffix(vector: ir.VectorType) -> str:
    """Return the type suffix of an overloaded LLVM intrinsic, such as "v8f32"."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def emit_call(builder: ir.IRBuilder, name: str, result: ir.Type, args: Values) -> ir.Value:
    """Declare the LLVM function `name` with the return type `result`, and emit a call to it."""
    signature = ir.FunctionType(result, [a.type for a in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def emit_lanewise_call(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    """Emit a call to `llvm.<name>`, overloaded for the vector type of `args`."""
    return emit_call(builder, f"llvm.{name}.{get_intrinsic_suffix(args[0].type)}", args[0].type, args)


def _register_operator(function: Callable[..., object], emit_ir: Emitter, is_comparison: bool = False) -> None:
    """Overload the binary operator `function` for (vector, vector) and (vector, scalar) operands."""

    @type_callable(function)
    def make_typer(_: object) -> Callable[..., Vec | None]:
        def infer_type(a: types.Type, b: types.Type) -> Vec | None:
            if isinstance(a, Vec) and (a == b or isinstance(b, types.Number)):
                return Vec(types.boolean, a.lanes) if is_comparison else a
            return None

        return infer_type

    @lower_builtin(function, Vec, Vec)
    @lower_builtin(function, Vec, types.Number)
    def lower_call(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        vec, other = signature.args
        return emit_ir(builder, args[0], emit_vector_operand(context, builder, args[1], other, vec))


_register_operator(operator.add, ir.IRBuilder.fadd)
_register_operator(operator.sub, ir.IRBuilder.fsub)
_register_operator(operator.mul, ir.IRBuilder.fmul)
_register_operator(operator.truediv, ir.IRBuilder.fdiv)
_register_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), is_comparison=True)
_register_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), is_comparison=True)
_register_operator(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), is_comparison=True)
