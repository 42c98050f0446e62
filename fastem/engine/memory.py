"""Vector loads and stores on C-contiguous arrays, by flat index and without bounds checks.

A *register* is one hardware vector. A *register block* is `cpu.REGISTERS_PER_BLOCK` registers used as one vector.
"""

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .cpu import CACHE_LINE_BYTES, REGISTER_BLOCK_BYTES, REGISTER_BYTES, REGISTERS_PER_BLOCK
from .numba_compat import BaseContext, cgutils
from .vector import (
    I32,
    Intrinsic,
    Values,
    Vec,
    emit_broadcast,
    emit_call,
    emit_concatenation,
    emit_vector_operand,
    get_intrinsic_suffix,
)


def get_register_type(array: types.Array) -> Vec:
    return Vec(array.dtype, 8 * REGISTER_BYTES // array.dtype.bitwidth)


def get_register_block_type(array: types.Array) -> Vec:
    return Vec(array.dtype, 8 * REGISTER_BLOCK_BYTES // array.dtype.bitwidth)


def emit_array_field(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value, name: str
) -> ir.Value:
    return context.data_model_manager[array_type].get(builder, array, name)


def emit_element_pointer(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value, index: ir.Value
) -> ir.Value:
    """Emit a pointer to the element of `array` at the flat `index`."""
    if array_type.layout != "C":
        raise TypeError(f"Flat indexing requires a C-contiguous array, got layout {array_type.layout!r}")
    return builder.gep(emit_array_field(context, builder, array_type, array, "data"), [index])


def emit_row_length(context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value) -> ir.Value:
    return builder.extract_value(emit_array_field(context, builder, array_type, array, "shape"), 1)


def emit_load(builder: ir.IRBuilder, pointer: ir.Value, vector: ir.VectorType) -> ir.Value:
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1, typ=vector)


def emit_store(builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def emit_conversion(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, source: types.Number, target: types.Number
) -> ir.Value:
    """Emit a conversion of each lane of `value` from the element type `source` to `target`."""
    if source == target:
        return value
    vector = ir.VectorType(context.get_value_type(target), value.type.count)
    if isinstance(source, types.Integer):
        return builder.sitofp(value, vector)
    if isinstance(target, types.Integer):
        integers = builder.fptosi(value, ir.VectorType(I32, vector.count))
        return builder.trunc(integers, vector) if target.bitwidth < 32 else integers
    return (builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc)(value, vector)


def _make_constant_intrinsic(array: types.Array, value: int) -> Intrinsic:
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, value)


@intrinsic
def get_register_lanes(_: object, array: types.Array) -> Intrinsic:
    """Return the number of `array` elements per register, as a compile-time constant."""
    return _make_constant_intrinsic(array, get_register_type(array).lanes)


@intrinsic
def get_register_block_lanes(_: object, array: types.Array) -> Intrinsic:
    """Return the number of `array` elements per register block, as a compile-time constant."""
    return _make_constant_intrinsic(array, get_register_block_type(array).lanes)


@intrinsic
def get_cache_line_length(_: object, array: types.Array) -> Intrinsic:
    """Return the number of `array` elements per cache line. Unlike `array.itemsize`, it is a compile-time constant."""
    return _make_constant_intrinsic(array, 8 * CACHE_LINE_BYTES // array.dtype.bitwidth)


def _make_broadcast_intrinsic(vec: Vec, array: types.Array, scalar: types.Number) -> Intrinsic:
    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        return emit_vector_operand(context, builder, args[1], scalar, vec)

    return vec(array, scalar), emit_ir


@intrinsic
def broadcast_scalar(_: object, array: types.Array, scalar: types.Number) -> Intrinsic:
    """Return a register with `scalar` in every lane, in the dtype of `array`."""
    return _make_broadcast_intrinsic(get_register_type(array), array, scalar)


@intrinsic
def broadcast_register_block(_: object, array: types.Array, scalar: types.Number) -> Intrinsic:
    """Return a register block with `scalar` in every lane, in the dtype of `array`."""
    return _make_broadcast_intrinsic(get_register_block_type(array), array, scalar)


def _make_load_intrinsic(vec: Vec, array: types.Array) -> Intrinsic:
    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        return emit_load(builder, emit_element_pointer(context, builder, array, *args), context.get_value_type(vec))

    return vec(array, types.intp), emit_ir


@intrinsic
def load_vector(_: object, array: types.Array, index: types.Integer) -> Intrinsic:
    """Load one register from `array`, starting at the flat `index`."""
    return _make_load_intrinsic(get_register_type(array), array)


@intrinsic
def load_register_block(_: object, array: types.Array, index: types.Integer) -> Intrinsic:
    """Load one register block from `array`, starting at the flat `index`."""
    return _make_load_intrinsic(get_register_block_type(array), array)


@intrinsic
def load_strided_registers(_: object, array: types.Array, index: types.Integer, stride: types.Integer) -> Intrinsic:
    """Load a register block whose register r starts at `index + r * stride`. `stride=0` repeats one register."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        register = context.get_value_type(get_register_type(array))
        offsets = [builder.add(args[1], builder.mul(args[2], args[2].type(r))) for r in range(REGISTERS_PER_BLOCK)]
        return emit_concatenation(
            builder,
            [
                emit_load(builder, emit_element_pointer(context, builder, array, args[0], offset), register)
                for offset in offsets
            ],
        )

    return get_register_block_type(array)(array, types.intp, types.intp), emit_ir


@intrinsic
def load_row_registers(
    _: object, X: types.Array, rows: types.Array, first: types.Integer, column: types.Integer
) -> Intrinsic:
    """Load a register block whose register r starts at `X[rows[first + r], column]`."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        d = emit_row_length(context, builder, X, args[0])
        parts = []
        for r in range(REGISTERS_PER_BLOCK):
            row = builder.load(emit_element_pointer(context, builder, rows, args[1], builder.add(args[2], d.type(r))))
            pointer = emit_element_pointer(context, builder, X, args[0], builder.add(builder.mul(row, d), args[3]))
            parts.append(emit_load(builder, pointer, context.get_value_type(get_register_type(X))))
        return emit_concatenation(builder, parts)

    return get_register_block_type(X)(X, rows, types.intp, types.intp), emit_ir


@intrinsic
def broadcast_elements(_: object, array: types.Array, index: types.Integer) -> Intrinsic:
    """Return a register block whose register r has `array[index + r]` in every lane."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        offsets = [builder.add(args[1], args[1].type(r)) for r in range(REGISTERS_PER_BLOCK)]
        scalars = [builder.load(emit_element_pointer(context, builder, array, args[0], offset)) for offset in offsets]
        return emit_concatenation(
            builder, [emit_broadcast(builder, scalar, get_register_type(array).lanes) for scalar in scalars]
        )

    return get_register_block_type(array)(array, types.intp), emit_ir


@intrinsic
def load_masked_vector(
    _: object, like: types.Array, array: types.Array, index: types.Integer, count: types.Integer
) -> Intrinsic:
    """Load at most `count` elements from `array[index:]` into a register with the dtype of `like`.

    Lanes from `count` on are 0, and their memory is not read.
    """
    vec = get_register_type(like)

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        stored = context.get_value_type(Vec(array.dtype, vec.lanes))
        pointer = builder.bitcast(emit_element_pointer(context, builder, array, args[1], args[2]), stored.as_pointer())
        result = cgutils.alloca_once(builder, stored)
        is_full = builder.icmp_signed(">=", args[3], args[3].type(vec.lanes))
        with builder.if_else(is_full) as (full, partial):
            with full:  # a masked load has half the memory throughput
                builder.store(emit_load(builder, pointer, stored), result)
            with partial:
                positions = ir.VectorType(I32, vec.lanes)(list(range(vec.lanes)))
                mask = builder.icmp_signed(
                    "<", positions, emit_broadcast(builder, builder.trunc(args[3], I32), vec.lanes)
                )
                name = f"llvm.masked.load.{get_intrinsic_suffix(stored)}.p0"
                builder.store(emit_call(builder, name, stored, [pointer, I32(1), mask, stored(None)]), result)
        value = builder.load(result)
        return emit_conversion(context, builder, value, array.dtype, vec.dtype)

    return vec(like, array, types.intp, types.intp), emit_ir


@intrinsic
def store_vector(_: object, array: types.Array, index: types.Integer, value: Vec) -> Intrinsic:
    """Store the vector `value` at the flat `index`, converted to the dtype of `array`."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> None:
        converted = emit_conversion(context, builder, args[2], value.dtype, array.dtype)
        emit_store(builder, emit_element_pointer(context, builder, array, *args[:2]), converted)

    return types.void(array, types.intp, value), emit_ir


@intrinsic
def accumulate_vector(_: object, array: types.Array, index: types.Integer, value: Vec) -> Intrinsic:
    """Add the vector `value` in place to `array` at the flat `index`, in the dtype of `array`."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> None:
        pointer = emit_element_pointer(context, builder, array, *args[:2])
        converted = emit_conversion(context, builder, args[2], value.dtype, array.dtype)
        emit_store(builder, pointer, builder.fadd(emit_load(builder, pointer, converted.type), converted))

    return types.void(array, types.intp, value), emit_ir


@intrinsic
def load_scalar(_: object, array: types.Array, index: types.Integer) -> Intrinsic:
    """Return the element at the flat `index`. Unlike `array[index]`, this has no check for negative indices."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        return builder.load(emit_element_pointer(context, builder, array, *args))

    return array.dtype(array, types.intp), emit_ir


@intrinsic
def store_scalar(_: object, array: types.Array, index: types.Integer, value: types.Number) -> Intrinsic:
    """Store `value` at the flat `index`, which must not be negative."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> None:
        builder.store(args[2], emit_element_pointer(context, builder, array, *args[:2]))

    return types.void(array, types.intp, array.dtype), emit_ir


@intrinsic
def prefetch_element(_: object, array: types.Array, index: types.Integer) -> Intrinsic:
    """Prefetch the cache line of the flat `index` into L2. An index out of bounds is harmless."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> None:
        pointer = builder.bitcast(emit_element_pointer(context, builder, array, *args), ir.IntType(8).as_pointer())
        read_access, l2_locality, data_cache = I32(0), I32(2), I32(1)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, read_access, l2_locality, data_cache])

    return types.void(array, types.intp), emit_ir
