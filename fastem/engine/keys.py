"""Keys: floats whose lowest mantissa bits hold an index, so that one minimum yields both a value and its index."""

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .numba_compat import BaseContext
from .vector import I32, Intrinsic, Values, Vec, emit_broadcast


def _emit_bits(builder: ir.IRBuilder, floats: ir.Value, vec: Vec) -> ir.Value:
    return builder.bitcast(floats, ir.VectorType(ir.IntType(vec.dtype.bitwidth), vec.lanes))


def _emit_integer_broadcast(builder: ir.IRBuilder, scalar: ir.Value, vec: Vec) -> ir.Value:
    return emit_broadcast(builder, builder.trunc(scalar, ir.IntType(vec.dtype.bitwidth)), vec.lanes)


@intrinsic
def make_keys(_: object, values: Vec, index_range: types.Integer, index: types.Float) -> Intrinsic:
    """Return `values` with the bit pattern of `index`, which is below the power of two `index_range`, in each lane."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        mask = _emit_integer_broadcast(builder, builder.neg(args[1]), values)
        low_bits = _emit_bits(builder, emit_broadcast(builder, args[2], values.lanes), values)
        bits = builder.or_(builder.and_(_emit_bits(builder, args[0], values), mask), low_bits)
        return builder.bitcast(bits, args[0].type)

    return values(values, types.intp, values.dtype), emit_ir


@intrinsic
def extract_indices(_: object, keys: Vec, index_range: types.Integer) -> Intrinsic:
    """Return the int32 index in each lane of `keys`."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        mask = _emit_integer_broadcast(builder, builder.sub(args[1], args[1].type(1)), keys)
        return builder.trunc(builder.and_(_emit_bits(builder, args[0], keys), mask), ir.VectorType(I32, keys.lanes))

    return Vec(types.int32, keys.lanes)(keys, types.intp), emit_ir


@intrinsic
def update_two_smallest(_: object, smallest: types.UniTuple, keys: Vec) -> Intrinsic:
    """Return the two smallest of `smallest`, (first, second), and the float32 `keys`, in each lane.

    They are compared as integers, which leaves the floating-point units to the caller. If two keys are
    negative or one is NaN, the result is either right or does not satisfy first < second.
    """

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, signature: object, args: Values) -> ir.Value:
        def emit_selection(operator: str, a: ir.Value, b: ir.Value) -> ir.Value:
            a, b = _emit_bits(builder, a, keys), _emit_bits(builder, b, keys)
            return builder.bitcast(builder.select(builder.icmp_signed(operator, a, b), a, b), args[1].type)

        first, second = (builder.extract_value(args[0], index) for index in range(2))
        runner_up = emit_selection("<", emit_selection(">", args[1], first), second)
        return context.make_tuple(builder, smallest, [emit_selection("<", args[1], first), runner_up])

    return smallest(smallest, keys), emit_ir
