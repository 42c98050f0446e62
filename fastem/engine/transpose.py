"""Matrix transposition with vector shuffles."""

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .memory import (
    emit_conversion,
    emit_element_pointer,
    emit_load,
    emit_row_length,
    emit_store,
    get_register_block_type,
    get_register_type,
)
from .numba_compat import BaseContext, cgutils
from .vector import Intrinsic, Values, Vec, emit_concatenation, emit_shuffle


def _emit_four_column_transpose(builder: ir.IRBuilder, quads: list[ir.Value]) -> list[ir.Value]:
    """Emit four registers, one per column, from `quads`: one 4-element vector per row, and one row per output lane."""
    width = len(quads)
    if width == 2:
        return [emit_shuffle(builder, quads[0], quads[1], [j, j + 4]) for j in range(4)]

    def shuffle_quads(a: ir.Value, b: ir.Value, pattern: tuple[int, ...]) -> ir.Value:
        return emit_shuffle(
            builder, a, b, [offset + p % 4 + p // 4 * width for offset in range(0, width, 4) for p in pattern]
        )

    a, b, c, d = (emit_concatenation(builder, quads[r::4]) for r in range(4))
    return [
        shuffle_quads(shuffle_quads(a, b, pair), shuffle_quads(c, d, pair), half)
        for pair in ((0, 4, 1, 5), (2, 6, 3, 7))
        for half in ((0, 1, 4, 5), (2, 3, 6, 7))
    ]


@intrinsic
def transpose_rows(
    _: object, X: types.Array, rows: types.Array, first: types.Integer, tile: types.Array, index: types.Integer
) -> Intrinsic:
    """Transpose one register of rows: `tile[index + j * block_lanes + r] = X[rows[first + r], j]`.

    `block_lanes` is the lane count of a register block. Columns are copied four at a time, so if `X` has fewer than
    four, this reads past the end of each row and writes four columns.
    """
    width, stride = get_register_type(X).lanes, get_register_block_type(X).lanes

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> None:
        matrix, selected_indices, first, target, index = args
        size = cgutils.intp_t
        d = emit_row_length(context, builder, X, matrix)
        row_indices = [
            builder.load(emit_element_pointer(context, builder, rows, selected_indices, builder.add(first, size(r))))
            for r in range(width)
        ]
        row_pointers = [
            emit_element_pointer(context, builder, X, matrix, builder.mul(row_index, d)) for row_index in row_indices
        ]
        quad = context.get_value_type(Vec(X.dtype, 4))
        out = emit_element_pointer(context, builder, tile, target, index)
        last = builder.select(builder.icmp_signed(">", d, size(4)), builder.sub(d, size(4)), size(0))
        with cgutils.for_range_slice(builder, size(0), d, size(4)) as (j, _):
            column = builder.select(builder.icmp_signed("<", j, last), j, last)
            quads = [emit_load(builder, builder.gep(start, [column]), quad) for start in row_pointers]
            for c, value in enumerate(_emit_four_column_transpose(builder, quads)):
                emit_store(builder, builder.gep(out, [builder.mul(builder.add(column, size(c)), size(stride))]), value)

    return types.void(X, rows, types.intp, tile, types.intp), emit_ir


@intrinsic
def deinterleave_rows(
    _: object, X: types.Array, row: types.Integer, tile: types.Array, index: types.Integer
) -> Intrinsic:
    """Like `transpose_rows`, for consecutive rows from `row` with at most four columns, which fill whole registers."""
    width, stride = get_register_type(X).lanes, get_register_block_type(X).lanes

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> None:
        matrix, row, target, index = args
        d = emit_row_length(context, builder, X, matrix)
        start = emit_element_pointer(context, builder, X, matrix, builder.mul(row, d))
        out = emit_element_pointer(context, builder, tile, target, index)
        for n_columns in range(1, 5):
            with builder.if_then(builder.icmp_signed("==", d, d.type(n_columns))):
                elements = emit_load(builder, start, context.get_value_type(Vec(X.dtype, n_columns * width)))
                for j in range(n_columns):
                    column = emit_shuffle(builder, elements, elements, range(j, n_columns * width, n_columns))
                    emit_store(builder, builder.gep(out, [d.type(j * stride)]), column)

    return types.void(X, types.intp, tile, types.intp), emit_ir


@intrinsic
def transpose_4x4(
    _: object,
    elements: types.Array,
    index: types.Integer,
    stride: types.Integer,
    out: types.Array,
    out_index: types.Integer,
    out_stride: types.Integer,
) -> Intrinsic:
    """Set `out[out_index + j * out_stride + i] = elements[index + i * stride + j]` for i, j < 4, in `out`'s dtype."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> None:
        def emit_row_pointer(array_type: types.Array, location: Values, r: int) -> ir.Value:
            array, first, step = location
            return emit_element_pointer(
                context, builder, array_type, array, builder.add(first, builder.mul(step, step.type(r)))
            )

        quad = context.get_value_type(Vec(elements.dtype, 4))
        quads = [emit_load(builder, emit_row_pointer(elements, args[:3], r), quad) for r in range(4)]
        quads = [emit_conversion(context, builder, row_quad, elements.dtype, out.dtype) for row_quad in quads]
        for r, value in enumerate(_emit_four_column_transpose(builder, quads)):
            emit_store(builder, emit_row_pointer(out, args[3:], r), value)

    return types.void(elements, types.intp, types.intp, out, types.intp, types.intp), emit_ir
