"""The whitener for full covariances: Cholesky-based distances and second moments."""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_zeroed_buffer
from ...engine.cpu import REGISTERS_PER_BLOCK
from ...engine.jit_functions import JitValue, jit_allocating, jit_inline
from ...engine.memory import (
    accumulate_vector,
    broadcast_register_block,
    broadcast_scalar,
    get_register_block_lanes,
    get_register_lanes,
    load_register_block,
    load_scalar,
    load_strided_registers,
    load_vector,
    store_vector,
)
from ...engine.simd import add_square, multiply_add, sum_each_register, sum_four_vectors
from ..rows import round_up_to_multiple
from .coefficients import round_coefficients
from .density import (
    WeightedTile,
    add_moments,
    compute_mahalanobis,
    load_whitener,
    make_whitener_workspace,
    prepare_rows,
    skip_row_preparation,
)


class FullWhitener(NamedTuple):
    """z = factors (x - means) + biases is standard normal. `biases` compensates for rounding `means`."""

    means: np.ndarray  # (n_components, d)
    factors: np.ndarray  # (n_components, d, d): inverse Cholesky factors, lower triangular
    biases: np.ndarray
    reference_points: np.ndarray  # flat, and padded for vector loads past the last element


prepare_rows.register(FullWhitener)(skip_row_preparation)
load_whitener.register(FullWhitener)(round_coefficients)


@jit_inline
def _compute_stride(d: int) -> int:
    return round_up_to_multiple(d, 4) | 4  # a power of two would cause cache set conflicts


@make_whitener_workspace.register(FullWhitener)
@jit_allocating
def allocate_centered_buffer(whitener: FullWhitener, tile_rows: int, arena: np.ndarray) -> np.ndarray:
    return allocate_zeroed_buffer(arena, (_compute_stride(whitener.means.shape[1]) + 4) * tile_rows, whitener.means)


@jit_inline
def _whiten_leading_features(
    whitener: FullWhitener, k: int, tile: np.ndarray, offset: int, out: np.ndarray, stores_z: bool
) -> JitValue:
    """Do what `whiten_register_block` does for the first d % 4 features. Loops would dominate narrow rows."""
    means, factors, biases, _ = whitener
    d, width = means.shape[1], get_register_block_lanes(tile)
    row, factor = k * d, k * d * d
    z0 = z1 = z2 = broadcast_register_block(tile, 0)
    if d & 3:
        x0 = load_register_block(tile, offset) - load_scalar(means, row)
        z0 = multiply_add(x0, load_scalar(factors, factor), load_scalar(biases, row))
        if d & 3 > 1:
            x1 = load_register_block(tile, offset + width) - load_scalar(means, row + 1)
            z1 = multiply_add(x0, load_scalar(factors, factor + d), load_scalar(biases, row + 1))
            z1 = multiply_add(x1, load_scalar(factors, factor + d + 1), z1)
            if d & 3 > 2:
                x2 = load_register_block(tile, offset + 2 * width) - load_scalar(means, row + 2)
                z2 = multiply_add(x0, load_scalar(factors, factor + 2 * d), load_scalar(biases, row + 2))
                z2 = multiply_add(x1, load_scalar(factors, factor + 2 * d + 1), z2)
                z2 = multiply_add(x2, load_scalar(factors, factor + 2 * d + 2), z2)
    if stores_z:
        for j in range(d & 3):
            store_vector(out, j * width, z2 if j == 2 else z1 if j else z0)
    return add_square(z2, add_square(z1, z0 * z0))


@jit_inline
def whiten_register_block(
    whitener: FullWhitener, k: int, tile: np.ndarray, offset: int, out: np.ndarray, stores_z: bool
) -> JitValue:
    """Return |z|^2 for component `k` and the register block at `tile[offset:]`.

    If `stores_z`, a compile-time constant, z is also written to `out` as (d, lanes).
    """
    means, factors, biases, _ = whitener
    d, width = means.shape[1], get_register_block_lanes(tile)
    squared_distances = _whiten_leading_features(whitener, k, tile, offset, out, stores_z)
    for j in range(d % 4, d, 4):
        row = k * d + j
        z0 = broadcast_register_block(tile, load_scalar(biases, row))
        z1 = broadcast_register_block(tile, load_scalar(biases, row + 1))
        z2 = broadcast_register_block(tile, load_scalar(biases, row + 2))
        z3 = broadcast_register_block(tile, load_scalar(biases, row + 3))
        for i in range(j + 4):
            x = load_register_block(tile, offset + i * width) - load_scalar(means, k * d + i)
            z0 = multiply_add(x, load_scalar(factors, row * d + i), z0)
            z1 = multiply_add(x, load_scalar(factors, (row + 1) * d + i), z1)
            z2 = multiply_add(x, load_scalar(factors, (row + 2) * d + i), z2)
            z3 = multiply_add(x, load_scalar(factors, (row + 3) * d + i), z3)
        squared_distances = add_square(z3, add_square(z2, add_square(z1, add_square(z0, squared_distances))))
        if stores_z:
            store_vector(out, j * width, z0)
            store_vector(out, (j + 1) * width, z1)
            store_vector(out, (j + 2) * width, z2)
            store_vector(out, (j + 3) * width, z3)
    return squared_distances


@compute_mahalanobis.register(FullWhitener)
@jit_inline
def compute_full_distances(
    whitener: FullWhitener, k: int, tile: np.ndarray, offset: int, workspace: JitValue
) -> JitValue:
    return whiten_register_block(whitener, k, tile, offset, tile, False), broadcast_register_block(tile, 0)


@jit_inline
def get_tile_offset(r: int, j: int, d: int, tile: np.ndarray) -> int:
    """Return the offset in `tile` of feature `j` for the register that starts at row `r`."""
    lane = r & (get_register_block_lanes(tile) - 1)
    return (r - lane) * d + j * get_register_block_lanes(tile) + lane


@jit_inline
def _add_column_moments(
    whitener: FullWhitener,
    k: int,
    i: int,
    m: int,
    weighted_tile: WeightedTile,
    centered: np.ndarray,
    sums: np.ndarray,
    sums_offset: int,
) -> None:
    """Add the moments of the `m` <= 4 features from index `i`, with each other and with all earlier features.

    `m` should be a compile-time constant, so that the compiler eliminates the unused accumulators.
    """
    (tile, n_rows, row_weights), d = weighted_tile, whitener.means.shape[1]
    step = get_register_lanes(tile)
    width = get_register_block_lanes(tile)
    padded_width = round_up_to_multiple(d, 4)
    stride = _compute_stride(d)
    zero = broadcast_scalar(tile, 0)
    weighted_offset, offset = n_rows * stride, k * d + i  # where `centered` stores the current features, weighted
    a0, a1 = load_scalar(whitener.reference_points, offset), load_scalar(whitener.reference_points, offset + 1)
    a2, a3 = load_scalar(whitener.reference_points, offset + 2), load_scalar(whitener.reference_points, offset + 3)
    f0 = f1 = f2 = f3 = s00 = s10 = s11 = s20 = s21 = s22 = s30 = s31 = s32 = s33 = zero
    for r in range(0, n_rows, step):
        x, row_weight = get_tile_offset(r, i, d, tile), load_vector(row_weights, r)
        z0, z1 = load_vector(tile, x) - a0, load_vector(tile, x + width) - a1
        z2, z3 = load_vector(tile, x + 2 * width) - a2, load_vector(tile, x + 3 * width) - a3
        w0, w1, w2, w3 = z0 * row_weight, z1 * row_weight, z2 * row_weight, z3 * row_weight
        f0, f1, f2, f3 = f0 + w0, f1 + w1, f2 + w2, f3 + w3
        s00, s10, s11 = multiply_add(w0, z0, s00), multiply_add(w1, z0, s10), multiply_add(w1, z1, s11)
        s20, s21, s22 = multiply_add(w2, z0, s20), multiply_add(w2, z1, s21), multiply_add(w2, z2, s22)
        s30 = multiply_add(w3, z0, s30)
        s31 = multiply_add(w3, z1, s31)
        s32 = multiply_add(w3, z2, s32)
        s33 = multiply_add(w3, z3, s33)
        if m == 4 and i + 4 < d:
            _store_columns(centered, r * stride + i * step, 4, (z0, z1, z2, z3))
        if i:
            _store_columns(centered, weighted_offset + 4 * r, m, (w0, w1, w2, w3))
    accumulate_vector(
        sums, sums_offset + i, sum_four_vectors(f0, f1 if m > 1 else zero, f2 if m > 2 else zero, f3 if m > 3 else zero)
    )
    block = (
        sum_four_vectors(s00, zero, zero, zero),
        sum_four_vectors(s10, s11, zero, zero),
        sum_four_vectors(s20, s21, s22, zero),
    )
    _add_rows(
        sums, sums_offset + (i + 1) * padded_width + i, padded_width, m, (*block, sum_four_vectors(s30, s31, s32, s33))
    )
    for j in range(0, i, REGISTERS_PER_BLOCK):
        s0 = s1 = s2 = s3 = broadcast_register_block(tile, 0)
        for r in range(0, n_rows, step):
            z, left = load_register_block(centered, r * stride + j * step), weighted_offset + 4 * r
            s0 = multiply_add(z, load_strided_registers(centered, left, 0), s0)
            s1 = multiply_add(z, load_strided_registers(centered, left + step, 0), s1)
            s2 = multiply_add(z, load_strided_registers(centered, left + 2 * step, 0), s2)
            s3 = multiply_add(z, load_strided_registers(centered, left + 3 * step, 0), s3)
        _add_rows(
            sums,
            sums_offset + (i + 1) * padded_width + j,
            padded_width,
            m,
            (sum_each_register(s0), sum_each_register(s1), sum_each_register(s2), sum_each_register(s3)),
        )


@jit_inline
def _store_columns(centered: np.ndarray, offset: int, m: int, registers: JitValue) -> None:
    store_vector(centered, offset, registers[0])
    if m > 1:
        store_vector(centered, offset + get_register_lanes(centered), registers[1])
    if m > 2:
        store_vector(centered, offset + 2 * get_register_lanes(centered), registers[2])
    if m > 3:
        store_vector(centered, offset + 3 * get_register_lanes(centered), registers[3])


@jit_inline
def _add_rows(sums: np.ndarray, offset: int, padded_width: int, m: int, rows: JitValue) -> None:
    accumulate_vector(sums, offset, rows[0])
    if m > 1:
        accumulate_vector(sums, offset + padded_width, rows[1])
    if m > 2:
        accumulate_vector(sums, offset + 2 * padded_width, rows[2])
    if m > 3:
        accumulate_vector(sums, offset + 3 * padded_width, rows[3])


@add_moments.register(FullWhitener)
@jit_inline
def add_outer_products(
    whitener: FullWhitener,
    k: int,
    weighted_tile: WeightedTile,
    counts: np.ndarray,
    centered: np.ndarray,
    sums: np.ndarray,
    offset: int,
) -> None:
    """Add the first moments and the lower triangle of the second moments to `sums[offset:]`."""
    d = whitener.means.shape[1]
    for i in range(0, d, 4):
        if d - i == 1:
            _add_column_moments(whitener, k, i, 1, weighted_tile, centered, sums, offset)
        elif d - i == 2:
            _add_column_moments(whitener, k, i, 2, weighted_tile, centered, sums, offset)
        elif d - i == 3:
            _add_column_moments(whitener, k, i, 3, weighted_tile, centered, sums, offset)
        else:
            _add_column_moments(whitener, k, i, 4, weighted_tile, centered, sums, offset)
