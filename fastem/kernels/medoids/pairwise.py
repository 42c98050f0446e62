"""Pairwise dissimilarity matrices: √Σ (a_j - b_j)², Σ (a_j - b_j)², Σ |a_j - b_j| or Σ [a_j ≠ b_j]."""

import functools
from collections.abc import Callable

import numpy as np

from ...engine.blocks import partition_rows
from ...engine.buffers import allocate_scratch
from ...engine.jit import parallel_kernel, serial_kernel
from ...engine.jit_functions import Function, JitValue, jit_inline
from ...engine.memory import (
    broadcast_register_block,
    get_register_block_lanes,
    load_register_block,
    load_scalar,
    store_scalar,
    store_vector,
)
from ...engine.simd import compute_abs, compute_sqrt, select_lanes
from ..kmeans.nearest import compute_four_tile_distances, compute_tile_distances
from ..rows import MAX_BLOCK_LANES, fill_index_range, load_tile, round_up_to_multiple

EUCLIDEAN, SQUARED, MANHATTAN, HAMMING = range(4)
CACHE_BLOCK_ROWS = 256  # few enough output rows for their pages to stay cached

RowFunction = Callable[[np.ndarray, np.ndarray], float]


@jit_inline
def store_row_segment(values: JitValue, out: np.ndarray, i: int, first: int, tail_buffer: np.ndarray) -> None:
    """Store the register block `values` at `out[i, first:]`, via `tail_buffer` if it would overrun the row."""
    offset, count = i * out.shape[1] + first, out.shape[1] - first
    if count >= len(tail_buffer):
        store_vector(out, offset, values)
    else:
        store_vector(tail_buffer, 0, values)
        for lane in range(count):
            store_scalar(out, offset + lane, load_scalar(tail_buffer, lane))


@jit_inline
def _compute_tile_elementwise(tile: np.ndarray, A: np.ndarray, i: int, metric_code: int) -> JitValue:
    """Return the register block of Manhattan or Hamming sums between `A[i]` and the rows in `tile`."""
    d, sums = A.shape[1], broadcast_register_block(tile, 0)
    for j in range(d):
        difference = compute_abs(
            load_register_block(tile, j * get_register_block_lanes(tile)) - load_scalar(A, i * d + j)
        )
        sums = select_lanes(difference > 0, sums + 1, sums) if metric_code == HAMMING else sums + difference
    return sums


@parallel_kernel
def _compute_pairwise_kernel(
    block: int, start: int, stop: int, A: np.ndarray, B: np.ndarray, metric_code: int, factor: float, out: np.ndarray
) -> None:
    """Fill rows `start:stop` of `out`, (n_a, n_b), as `compute_pairwise` describes."""
    n_columns, d = B.shape
    width = get_register_block_lanes(B)
    tile, tail_buffer = allocate_scratch((d + 4) * width, B), allocate_scratch(width, B)
    row_indices = np.empty(MAX_BLOCK_LANES, np.intp)
    for first_row in range(start, stop, CACHE_BLOCK_ROWS):
        stop_row = min(first_row + CACHE_BLOCK_ROWS, stop)
        unrolled_stop = first_row + (stop_row - first_row) // 4 * 4 if metric_code <= SQUARED else first_row
        for first in range(0, n_columns, width):
            fill_index_range(row_indices, first, min(width, n_columns - first))
            load_tile(B, row_indices, 0, tile, 0)
            for i in range(first_row, unrolled_stop, 4):
                squared_distances = compute_four_tile_distances(tile, 0, A, i, (tile, 0, 0))
                for r in range(4):
                    value = compute_sqrt(squared_distances[r]) if metric_code == EUCLIDEAN else squared_distances[r]
                    store_row_segment(value * factor, out, i + r, first, tail_buffer)
            for i in range(unrolled_stop, stop_row):
                if metric_code <= SQUARED:
                    sums = compute_tile_distances(tile, 0, A, i, (tile, 0, 0))
                else:
                    sums = _compute_tile_elementwise(tile, A, i, metric_code)
                value = compute_sqrt(sums) if metric_code == EUCLIDEAN else sums
                store_row_segment(value * factor, out, i, first, tail_buffer)


def compute_pairwise(A: np.ndarray, B: np.ndarray, metric_code: int, factor: float, out: np.ndarray) -> None:
    """Set `out[a, b]` to `factor` times the dissimilarity of `A[a]` and `B[b]`; `A` is (n_a, d), and `B` (n_b, d).

    `metric_code` is `EUCLIDEAN`, `SQUARED`, `MANHATTAN` or `HAMMING`. `A` and `B` must be read-only and have the same
    dtype.
    """
    row_cost = round_up_to_multiple(len(B), MAX_BLOCK_LANES) * (A.shape[1] + 16)
    _compute_pairwise_kernel(partition_rows(len(A), row_cost), A, B, metric_code, factor, out)


@functools.lru_cache(maxsize=16)
def _make_metric_kernel(metric: RowFunction) -> Function:
    """Return an uncached parallel kernel that applies `metric` to every pair of rows."""

    def apply_user_metric(
        block: int, start: int, stop: int, A: np.ndarray, B: np.ndarray, factor: float, out: np.ndarray
    ) -> None:
        for a in range(start, stop):
            for b in range(len(B)):
                out[a, b] = factor * metric(A[a], B[b])

    return parallel_kernel(apply_user_metric, is_builtin=False)


def compute_pairwise_jitted(A: np.ndarray, B: np.ndarray, metric: RowFunction, factor: float, out: np.ndarray) -> None:
    """Like `compute_pairwise`, for `metric`, a user-supplied Numba function of two rows."""
    A, B = (np.require(rows, requirements="W") for rows in (A, B))  # an explicit signature may reject read-only arrays
    _make_metric_kernel(metric)(partition_rows(len(A), 50 * len(B) * (A.shape[1] + 8), grain=4), A, B, factor, out)


@serial_kernel
def find_column_minima(matrix: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    """Write the argmin and the minimum of each column of `matrix`, (n_rows, width), to `indices` and `values`."""
    n_rows, width = matrix.shape
    for j in range(width):
        indices[j], values[j] = 0, matrix[0, j]
    for i in range(1, n_rows):
        for j in range(width):
            value = load_scalar(matrix, i * width + j)
            store_scalar(indices, j, i if value < load_scalar(values, j) else load_scalar(indices, j))
            store_scalar(values, j, min(value, load_scalar(values, j)))
