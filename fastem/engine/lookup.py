"""Vector gather from a small lookup table by permutes, which is several times faster than a hardware gather."""

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .cpu import FEATURES, REGISTER_BYTES
from .memory import emit_element_pointer, emit_load, get_register_type
from .numba_compat import BaseContext, cgutils
from .vector import I32, Intrinsic, Values, emit_broadcast, emit_call, emit_shuffle

_FLOAT32_LANES = REGISTER_BYTES // 4
_PERMUTE_INTRINSIC = (
    {16: "llvm.x86.avx512.permvar.sf.512", 8: "llvm.x86.avx2.permps"}.get(_FLOAT32_LANES)
    if "+avx2" in FEATURES
    else None
)
MAX_LOOKUP_BYTES = 8 * REGISTER_BYTES if _PERMUTE_INTRINSIC else 0  # largest table for which `gather_vector` is faster


def _emit_permute(builder: ir.IRBuilder, register: ir.Value, indices: ir.Value) -> ir.Value:
    """Emit `register[indices]`, using only the low bits of each index.

    Without a permute instruction this returns `register`: `gather_vector` is then compiled but never executed.
    """
    if not _PERMUTE_INTRINSIC:
        return register
    if indices.type.count < _FLOAT32_LANES:  # a float64 occupies two float32 lanes
        doubled = emit_shuffle(builder, builder.add(indices, indices), indices, [i // 2 for i in range(_FLOAT32_LANES)])
        indices = builder.add(doubled, doubled.type([i % 2 for i in range(_FLOAT32_LANES)]))
    floats = builder.bitcast(register, ir.VectorType(ir.FloatType(), _FLOAT32_LANES))
    return builder.bitcast(emit_call(builder, _PERMUTE_INTRINSIC, floats.type, [floats, indices]), register.type)


@intrinsic
def gather_vector(_: object, lookup_table: types.Array, indices: types.Array, start: types.Integer) -> Intrinsic:
    """Return one register of `lookup_table[indices[start:]]`, for int32 `indices`.

    `lookup_table` is read in whole registers, so it must be padded to a multiple of the lane count.
    """
    vec = get_register_type(lookup_table)

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        vector_type = context.get_value_type(vec)
        size = context.make_array(lookup_table)(context, builder, args[0]).nitems
        requested = emit_load(
            builder, emit_element_pointer(context, builder, indices, *args[1:]), ir.VectorType(I32, vec.lanes)
        )
        result = cgutils.alloca_once(builder, vector_type)
        with cgutils.for_range_slice(builder, size.type(0), size, size.type(vec.lanes)) as (first, _):
            permuted = _emit_permute(
                builder,
                emit_load(builder, emit_element_pointer(context, builder, lookup_table, args[0], first), vector_type),
                requested,
            )
            is_in_range = builder.icmp_signed(
                ">=", requested, emit_broadcast(builder, builder.trunc(first, I32), vec.lanes)
            )
            builder.store(builder.select(is_in_range, permuted, builder.load(result)), result)
        return builder.load(result)

    return vec(lookup_table, indices, types.intp), emit_ir
