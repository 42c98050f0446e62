"""SIMD arithmetic for use inside kernels. Scalar operands are broadcast to every lane."""

import math

from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from .cpu import REGISTERS_PER_BLOCK
from .numba_compat import BaseContext
from .vector import I32, Emitter, Intrinsic, Operand, Values, Vec, emit_lanewise_call, emit_shuffle, emit_vector_operand

# Each dictionary is keyed by the bit width of the float type.
MANTISSA_BITS = {32: 23, 64: 52}
EXPONENT_BIAS = {32: 127, 64: 1023}
SERIES_LENGTH = {32: 5, 64: 10}  # truncates the exp and log series near the rounding error
# Below these arguments, exp() is smaller than the rounding error of a sum that includes 1.
NEGLIGIBLE_LOG = {32: -20.0, 64: -40.0}


def _make_lanewise_intrinsic(emit_ir: Emitter, *operand_types: types.Type) -> Intrinsic:
    """Return the signature and code generator of an operation on scalars and vectors of one type."""
    vec = next(
        numba_type for numba_type in operand_types if isinstance(numba_type, Vec) and numba_type.dtype != types.boolean
    )

    def lower_call(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        operands = zip(args, operand_types, strict=True)
        return emit_ir(builder, *(emit_vector_operand(context, builder, *operand, vec) for operand in operands))

    return vec(*operand_types), lower_call


def _emit_min(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _emit_max(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def multiply_add(_: object, a: Operand, b: Operand, c: Operand) -> Intrinsic:
    """Return a * b + c, fused if the CPU supports it."""
    return _make_lanewise_intrinsic(lambda builder, *args: emit_lanewise_call(builder, "fmuladd", *args), a, b, c)


@intrinsic
def add_square(_: object, a: Operand, c: Operand) -> Intrinsic:
    """Return a * a + c."""
    return _make_lanewise_intrinsic(lambda builder, a, c: emit_lanewise_call(builder, "fmuladd", a, a, c), a, c)


@intrinsic
def select_min(_: object, a: Operand, b: Operand) -> Intrinsic:
    """Return the lanewise minimum; `b` where either operand is NaN."""
    return _make_lanewise_intrinsic(_emit_min, a, b)


@intrinsic
def select_max(_: object, a: Operand, b: Operand) -> Intrinsic:
    """Return the lanewise maximum; `b` where either operand is NaN."""
    return _make_lanewise_intrinsic(_emit_max, a, b)


@intrinsic
def select_lanes(_: object, mask: Vec, if_true: Operand, if_false: Operand) -> Intrinsic:
    """Return `if_true` in the lanes where `mask` is set, and `if_false` in the others."""
    return _make_lanewise_intrinsic(ir.IRBuilder.select, mask, if_true, if_false)


@intrinsic
def compute_sqrt(_: object, v: Vec) -> Intrinsic:
    return _make_lanewise_intrinsic(lambda builder, v: emit_lanewise_call(builder, "sqrt", v), v)


@intrinsic
def compute_abs(_: object, v: Vec) -> Intrinsic:
    return _make_lanewise_intrinsic(lambda builder, v: emit_lanewise_call(builder, "fabs", v), v)


@intrinsic
def round_to_integer(_: object, v: Vec) -> Intrinsic:
    """Round each lane to the nearest integer, with ties to even. The result keeps the float type of `v`."""
    return _make_lanewise_intrinsic(lambda builder, v: emit_lanewise_call(builder, "rint", v), v)


@intrinsic
def pack_mask(_: object, mask: Vec) -> Intrinsic:
    """Return an int64 whose bit i is lane i of the comparison result `mask`."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit_ir


@intrinsic
def find_first_set_bit(_: object, word: types.Integer) -> Intrinsic:
    """Return the index of the lowest set bit of `word`, or 64 if `word` is 0."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic
def count_set_bits(_: object, word: types.Integer) -> Intrinsic:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


def emit_tree_reduction(builder: ir.IRBuilder, value: ir.Value, combine: Emitter, n_lanes: int) -> ir.Value:
    """Combine the upper and lower halves of `value` until `n_lanes` lanes remain, in a deterministic order."""
    while (count := value.type.count) > n_lanes:
        low, high = (
            emit_shuffle(builder, value, value, range(offset, offset + count // 2)) for offset in (0, count // 2)
        )
        value = combine(builder, low, high)
    return value


def _make_reduction_intrinsic(v: Vec, combine: Emitter) -> Intrinsic:
    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        return builder.extract_element(emit_tree_reduction(builder, args[0], combine, 1), I32(0))

    return v.dtype(v), emit_ir


@intrinsic
def reduce_sum(_: object, v: Vec) -> Intrinsic:
    return _make_reduction_intrinsic(v, ir.IRBuilder.fadd)


@intrinsic
def reduce_min(_: object, v: Vec) -> Intrinsic:
    return _make_reduction_intrinsic(v, _emit_min)


@intrinsic
def reduce_max(_: object, v: Vec) -> Intrinsic:
    return _make_reduction_intrinsic(v, _emit_max)


def _emit_register_sums(builder: ir.IRBuilder, registers: list[ir.Value]) -> ir.Value:
    """Emit a vector whose lane r is the sum of `registers[r]`. The reductions share their shuffles."""
    parts = registers
    count = registers[0].type.count
    width = 1
    while len(parts) > 1:
        pairs = list(zip(parts[::2], parts[1::2], strict=True))
        if width == count:  # more registers than lanes
            return emit_shuffle(builder, *pairs[0], range(2 * count))
        offsets = [offset + side for offset in range(0, count, 2 * width) for side in (0, count)]
        low, high = ([s + skip + i for s in offsets for i in range(width)] for skip in (0, width))
        parts = [builder.fadd(emit_shuffle(builder, *p, low), emit_shuffle(builder, *p, high)) for p in pairs]
        width *= 2
    return emit_tree_reduction(builder, parts[0], ir.IRBuilder.fadd, len(registers))


@intrinsic
def sum_each_register(_: object, register_block: Vec) -> Intrinsic:
    """Return a vector whose lane r is the sum of register r of `register_block`."""
    count = register_block.lanes // REGISTERS_PER_BLOCK

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        offsets = range(0, register_block.lanes, count)
        return _emit_register_sums(
            builder, [emit_shuffle(builder, args[0], args[0], range(offset, offset + count)) for offset in offsets]
        )

    return Vec(register_block.dtype, REGISTERS_PER_BLOCK)(register_block), emit_ir


@intrinsic
def sum_four_vectors(_: object, a: Vec, b: Vec, c: Vec, d: Vec) -> Intrinsic:
    """Return the 4-lane vector (sum(a), sum(b), sum(c), sum(d))."""
    return Vec(a.dtype, 4)(a, b, c, d), lambda _, builder, __, args: _emit_register_sums(builder, list(args))


def _compute_exp_coefficients(degree: int) -> list[float]:
    """Return the ascending coefficients of exp(x) for |x| <= log(2) / 2, by Chebyshev economization of its series."""
    radius = math.log(2) / 2
    quotient = Polynomial([radius**i / math.factorial(i + 1) for i in range(degree + 4)])
    economized = quotient.convert(kind=Chebyshev).truncate(degree).convert(kind=Polynomial)
    return [1.0, *(float(c) / radius**i for i, c in enumerate(economized.coef))]


def _emit_polynomial(builder: ir.IRBuilder, x: ir.Value, coefficients: list[float]) -> ir.Value:
    """Emit the polynomial with ascending `coefficients` at `x`.

    Odd and even terms form two independent Horner chains, which hides the latency of the multiply-add.
    """

    def emit_horner(point: ir.Value, terms: list[float]) -> ir.Value:
        value = x.type([terms[-1]] * x.type.count)
        for term in reversed(terms[:-1]):
            value = emit_lanewise_call(builder, "fmuladd", value, point, x.type([term] * x.type.count))
        return value

    square = builder.fmul(x, x)
    return emit_lanewise_call(
        builder, "fmuladd", emit_horner(square, coefficients[1::2]), x, emit_horner(square, coefficients[::2])
    )


@intrinsic
def compute_exp(_: object, v: Vec) -> Intrinsic:
    """Return exp(v) for v <= 0; exactly 0 in lanes at or below `NEGLIGIBLE_LOG`."""
    width = v.dtype.bitwidth
    degree, mantissa, bias = SERIES_LENGTH[width], MANTISSA_BITS[width], EXPONENT_BIAS[width]

    def emit_ir(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        ints = ir.VectorType(ir.IntType(width), v.lanes)

        def make_constant(value: float, vector_type: ir.VectorType = x.type) -> ir.Value:
            return vector_type([value] * v.lanes)

        # Adding `magic` rounds to an integer, and leaves the biased exponent in the low bits.
        magic = make_constant(1.5 * 2**mantissa + bias)
        shifted = emit_lanewise_call(builder, "fmuladd", x, make_constant(1 / math.log(2)), magic)
        remainder = emit_lanewise_call(builder, "fmuladd", builder.fsub(shifted, magic), make_constant(-math.log(2)), x)
        power = builder.bitcast(builder.shl(builder.bitcast(shifted, ints), make_constant(mantissa, ints)), x.type)
        series = _emit_polynomial(builder, remainder, _compute_exp_coefficients(degree))
        is_significant = builder.fcmp_ordered(">", x, make_constant(NEGLIGIBLE_LOG[width]))
        return builder.select(is_significant, builder.fmul(series, power), make_constant(0.0))

    def emit_clamped(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        return emit_ir(builder, _emit_max(builder, x, x.type([NEGLIGIBLE_LOG[width]] * v.lanes)))

    return _make_lanewise_intrinsic(emit_clamped, v)


@intrinsic
def compute_log(_: object, v: Vec) -> Intrinsic:
    """Return log(v) for finite v >= 1."""
    width = v.dtype.bitwidth
    n_terms, mantissa = SERIES_LENGTH[width], MANTISSA_BITS[width]

    def emit_ir(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        ints = ir.VectorType(ir.IntType(width), v.lanes)

        def make_constant(value: float, vector_type: ir.VectorType = x.type) -> ir.Value:
            return vector_type([value] * v.lanes)

        # x = m 2^e with m between sqrt(1/2) and sqrt(2), and log m = 2 atanh((m - 1) / (m + 1)).
        raw = builder.bitcast(x, ints)
        shift = make_constant(mantissa, ints)
        e = builder.lshr(builder.sub(raw, builder.bitcast(make_constant(math.sqrt(0.5)), ints)), shift)
        m = builder.bitcast(builder.sub(raw, builder.shl(e, shift)), x.type)
        s = builder.fdiv(builder.fsub(m, make_constant(1.0)), builder.fadd(m, make_constant(1.0)))
        series = _emit_polynomial(builder, builder.fmul(s, s), [2 / (2 * i + 1) for i in range(n_terms)])
        exponent = builder.sitofp(builder.trunc(e, ir.VectorType(I32, v.lanes)), x.type)
        return emit_lanewise_call(builder, "fmuladd", exponent, make_constant(math.log(2)), builder.fmul(s, series))

    return _make_lanewise_intrinsic(emit_ir, v)


@intrinsic
def pack_four_scalars(_: object, a: types.Float, b: types.Float, c: types.Float, d: types.Float) -> Intrinsic:
    """Return the 4-lane float64 vector (a, b, c, d)."""
    vec = Vec(types.float64, 4)

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        vector = context.get_value_type(vec)(ir.Undefined)
        for lane, value in enumerate(args):
            vector = builder.insert_element(vector, value, I32(lane))
        return vector

    return vec(*[types.float64] * 4), emit_ir
