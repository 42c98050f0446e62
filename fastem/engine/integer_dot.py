"""Dot products of small integers (*codes*) packed in 32-bit lanes (*words*), with the CPU's fastest instruction.

`add_dot_product` accumulates partial sums, which wrap around. `convert_partial_sums` is exact if each of them ends
within the range of `SUM_BITS` bits.
"""

from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .cpu import FEATURES, REGISTER_BYTES
from .numba_compat import BaseContext
from .simd import emit_tree_reduction
from .vector import I32, Emitter, Intrinsic, Values, Vec, emit_broadcast, emit_call, emit_concatenation, emit_shuffle


def _emit_split(builder: ir.IRBuilder, words: ir.Value, bits: int) -> ir.Value:
    """Emit `words` reinterpreted as a vector of `bits`-bit integers."""
    return builder.bitcast(words, ir.VectorType(ir.IntType(bits), words.type.count * 32 // bits))


def _emit_pair_sums(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    """Emit the sums of adjacent lanes of `values`."""
    even, odd = (emit_shuffle(builder, values, values, range(first, values.type.count, 2)) for first in (0, 1))
    return builder.add(even, odd)


def _emit_widened_halves(builder: ir.IRBuilder, words: ir.Value) -> ir.Value:
    """Emit the 16-bit halves of `words`, each extended to 32 bits."""
    return builder.sext(_emit_split(builder, words, 16), ir.VectorType(I32, 2 * words.type.count))


def _emit_vnni_dot(builder: ir.IRBuilder, unsigned: ir.Value, signed: ir.Value, sums: ir.Value) -> ir.Value:
    return emit_call(builder, f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}", sums.type, [sums, unsigned, signed])


def _emit_byte_pair_dot(builder: ir.IRBuilder, unsigned: ir.Value, signed: ir.Value, sums: ir.Value) -> ir.Value:
    name = "llvm.x86.avx2.pmadd.ub.sw" if REGISTER_BYTES == 32 else "llvm.x86.avx512.pmaddubs.w.512"
    halves = _emit_split(builder, sums, 16)
    products = emit_call(builder, name, halves.type, [_emit_split(builder, v, 8) for v in (unsigned, signed)])
    return builder.bitcast(builder.add(halves, products), sums.type)


def _emit_portable_dot(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, sums: ir.Value) -> ir.Value:
    products = builder.mul(_emit_widened_halves(builder, a), _emit_widened_halves(builder, b))
    return builder.add(sums, _emit_pair_sums(builder, products))


class _DotInstruction(NamedTuple):
    """A multiply-add of one register of codes, and the ranges that it allows."""

    emit_ir: Emitter
    code_dtype: type[np.signedinteger]
    max_code: int
    code_offset: int  # x86 multiplies unsigned by signed bytes, so this is added to the codes of the scalar operand
    sum_bits: int


def _select_instruction() -> _DotInstruction:
    if "+avx512vnni" in FEATURES or ("+avxvnni" in FEATURES and REGISTER_BYTES == 32):
        return _DotInstruction(_emit_vnni_dot, np.int8, 127, 128, 32)
    if "+avx512bw" in FEATURES or ("+avx2" in FEATURES and REGISTER_BYTES == 32):
        return _DotInstruction(_emit_byte_pair_dot, np.int8, 90, 90, 16)  # 2 * (90 + 90) * 90 does not saturate int16
    return _DotInstruction(_emit_portable_dot, np.int16, 32767, 0, 32)


_emit_register_dot, CODE_DTYPE, MAX_CODE, CODE_OFFSET, SUM_BITS = _select_instruction()
CODES_PER_WORD = 4 // np.dtype(CODE_DTYPE).itemsize
OFFSET_WORD = int(np.full(4, CODE_OFFSET, np.uint8).view(np.int32)[0])  # the scalar operand for codes of 0


@intrinsic
def add_dot_product(_: object, word: types.Integer, codes: Vec, sums: Vec) -> Intrinsic:
    """Return the partial `sums` plus, in each lane, the products of the codes in `word` and in that lane of `codes`."""
    width = REGISTER_BYTES // 4

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        words, parts = emit_broadcast(builder, args[0], width), []
        for offset in range(0, sums.lanes, width):
            registers = (emit_shuffle(builder, v, v, range(offset, offset + width)) for v in args[1:])
            parts.append(_emit_register_dot(builder, words, *registers))
        return emit_concatenation(builder, parts)

    return sums(types.int32, codes, sums), emit_ir


@intrinsic
def negate_partial_sums(_: object, sums: Vec) -> Intrinsic:
    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        return builder.bitcast(builder.neg(_emit_split(builder, args[0], SUM_BITS)), args[0].type)

    return sums(sums), emit_ir


@intrinsic
def convert_partial_sums(_: object, sums: Vec) -> Intrinsic:
    """Return the total of each lane's partial sums, as float32."""
    vec = Vec(types.float32, sums.lanes)

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        totals = args[0] if SUM_BITS == 32 else _emit_pair_sums(builder, _emit_widened_halves(builder, args[0]))
        return builder.sitofp(totals, context.get_value_type(vec))

    return vec(sums), emit_ir


@intrinsic
def find_max_partial_sum(_: object, terms: Vec) -> Intrinsic:
    """Return the largest partial sum of `terms`, whose lanes are consecutive codes, grouped as by `add_dot_product`."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: Values) -> ir.Value:
        if SUM_BITS == 32:
            return builder.extract_element(emit_tree_reduction(builder, args[0], ir.IRBuilder.fadd, 1), I32(0))
        word = emit_tree_reduction(builder, args[0], ir.IRBuilder.fadd, CODES_PER_WORD)
        a, b, c, d = (builder.extract_element(word, I32(lane)) for lane in range(CODES_PER_WORD))
        low, high = builder.fadd(a, b), builder.fadd(c, d)
        return builder.select(builder.fcmp_ordered(">", low, high), low, high)

    return terms.dtype(terms), emit_ir
