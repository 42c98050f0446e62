"""Σ_j (x_j - c_j)² for wide rows and few centers, with features in the SIMD lanes, since transposing costs more."""

import numpy as np

from ...engine.cpu import REGISTERS_PER_BLOCK
from ...engine.jit_functions import JitValue, jit_function, jit_inline
from ...engine.memory import (
    broadcast_elements,
    broadcast_register_block,
    get_register_block_lanes,
    get_register_lanes,
    load_row_registers,
    load_scalar,
    load_strided_registers,
    prefetch_element,
    store_scalar,
    store_vector,
)
from ...engine.simd import add_square, sum_each_register
from ..rows import Rows, get_row_scale


@jit_inline
def should_use_rowwise(centers: np.ndarray) -> bool:
    n_centers, d = centers.shape
    return 1 < n_centers < 8 and d >= 12 * get_register_lanes(centers)


@jit_inline
def _compute_rowwise_block(
    row_batch: JitValue, centers: np.ndarray, k: int, m: int, distance_tile: np.ndarray, r: int
) -> None:
    """Write the squared distances from one row per register to centers `k:k + m`, where `m` is 2 or 4.

    If `m` is a compile-time constant, the unused sums are eliminated.
    """
    X, row_indices, first, scales, tail_mask, prefetch_index, n_prefetch = row_batch
    d, step, width = X.shape[1], get_register_lanes(X), get_register_block_lanes(X)
    s0 = s1 = s2 = s3 = broadcast_register_block(X, 0)
    for j in range(0, d - step, step):
        for row in range(REGISTERS_PER_BLOCK):
            if row < n_prefetch:
                prefetch_element(X, load_scalar(row_indices, prefetch_index + row) * d + j + step)
        x, c = load_row_registers(X, row_indices, first, j) * scales, k * d + j
        s0 = add_square(x - load_strided_registers(centers, c, 0), s0)
        s1 = add_square(x - load_strided_registers(centers, c + d, 0), s1)
        s2 = add_square(x - load_strided_registers(centers, c + 2 * d, 0), s2)
        s3 = add_square(x - load_strided_registers(centers, c + 3 * d, 0), s3)
    # `tail_mask` is 0 where this overlaps the previous load
    x, c = load_row_registers(X, row_indices, first, d - step) * scales, (k + 1) * d - step
    store_vector(
        distance_tile,
        k * width + r,
        sum_each_register(add_square((x - load_strided_registers(centers, c, 0)) * tail_mask, s0)),
    )
    store_vector(
        distance_tile,
        (k + 1) * width + r,
        sum_each_register(add_square((x - load_strided_registers(centers, c + d, 0)) * tail_mask, s1)),
    )
    if m == 4:
        store_vector(
            distance_tile,
            (k + 2) * width + r,
            sum_each_register(add_square((x - load_strided_registers(centers, c + 2 * d, 0)) * tail_mask, s2)),
        )
        store_vector(
            distance_tile,
            (k + 3) * width + r,
            sum_each_register(add_square((x - load_strided_registers(centers, c + 3 * d, 0)) * tail_mask, s3)),
        )


@jit_function
def fill_rowwise_distances(
    rows: Rows, row_indices: np.ndarray, first: int, count: int, centers: np.ndarray, distance_tile: np.ndarray
) -> None:
    """Write the squared distances of one tile of rows, `row_indices[first:]`, to `distance_tile`, (n_centers, n_lanes).

    `distance_tile` needs one additional register block as scratch memory.
    """
    X, width = rows.data, get_register_block_lanes(distance_tile)
    n_centers, d = centers.shape
    scratch_offset = n_centers * width
    for lane in range(get_register_lanes(X)):
        store_scalar(distance_tile, scratch_offset + lane, lane >= -d % get_register_lanes(X))
    tail_mask = load_strided_registers(distance_tile, scratch_offset, 0)
    for lane in range(width):
        store_scalar(distance_tile, scratch_offset + lane, get_row_scale(rows, load_scalar(row_indices, first + lane)))
    n_steps = (n_centers + 3) // 4 if n_centers >= 4 else n_centers - 1
    prefetch_stride = -(-REGISTERS_PER_BLOCK // n_steps)  # each step prefetches an equal part of the upcoming rows
    for r in range(0, width, REGISTERS_PER_BLOCK):
        scales = broadcast_elements(distance_tile, scratch_offset + r)
        prefetch_index = first + r + 2 * REGISTERS_PER_BLOCK
        end = min(prefetch_index + REGISTERS_PER_BLOCK, count)
        for row in range(prefetch_index, end):
            prefetch_element(X, load_scalar(row_indices, row) * d)
        for step in range(n_steps):
            row_batch = (
                X,
                row_indices,
                first + r,
                scales,
                tail_mask,
                prefetch_index,
                min(prefetch_stride, end - prefetch_index),
            )
            if n_centers >= 4 and n_centers - 4 * step > 2:
                _compute_rowwise_block(row_batch, centers, min(4 * step, n_centers - 4), 4, distance_tile, r)
            else:
                _compute_rowwise_block(row_batch, centers, min(4 * step, n_centers - 2), 2, distance_tile, r)
            prefetch_index += prefetch_stride
