"""Gower's dissimilarity (Gower, 1971): the mean of |a - b| / range or [a ≠ b] over features observed in both rows."""

import numpy as np

from ...engine.blocks import partition_rows
from ...engine.buffers import allocate_scratch
from ...engine.jit import parallel_kernel
from ...engine.jit_functions import JitValue, jit_inline
from ...engine.memory import broadcast_register_block, get_register_block_lanes, load_register_block, load_scalar
from ...engine.simd import compute_abs, multiply_add, select_lanes, select_max
from ..rows import MAX_BLOCK_LANES, fill_index_range, load_tile, round_up_to_multiple
from .pairwise import CACHE_BLOCK_ROWS, store_row_segment

CATEGORICAL = -1.0  # sentinel in `scales` for a categorical feature


@jit_inline
def _compute_tile_gower(tile: np.ndarray, A: np.ndarray, i: int, scales: np.ndarray) -> JitValue:
    """Return the register block of dissimilarities between `A[i]` and the rows in `tile`.

    A missing value makes `difference` NaN, which fails both comparisons, so the feature is skipped.
    """
    d, sums, counts = A.shape[1], broadcast_register_block(tile, 0), broadcast_register_block(tile, 0)
    for j in range(d):
        values = load_register_block(tile, j * get_register_block_lanes(tile))
        difference, scale = compute_abs(values - load_scalar(A, i * d + j)), load_scalar(scales, j)
        sums = select_lanes(difference > 0, sums + 1 if scale < 0 else multiply_add(difference, scale, sums), sums)
        counts = select_lanes(difference > -1, counts + 1, counts)
    return select_lanes(counts > 0, sums / select_max(counts, 1), 1)


@parallel_kernel
def _compute_gower_kernel(
    block: int, start: int, stop: int, A: np.ndarray, B: np.ndarray, scales: np.ndarray, factor: float, out: np.ndarray
) -> None:
    """Fill rows `start:stop` of `out`, (n_a, n_b), as `compute_gower` describes."""
    n_columns, d = B.shape
    width = get_register_block_lanes(B)
    tile, tail_buffer = allocate_scratch((d + 4) * width, B), allocate_scratch(width, B)
    row_indices = np.empty(MAX_BLOCK_LANES, np.intp)
    for first_row in range(start, stop, CACHE_BLOCK_ROWS):
        for first in range(0, n_columns, width):
            fill_index_range(row_indices, first, min(width, n_columns - first))
            load_tile(B, row_indices, 0, tile, 0)
            for i in range(first_row, min(first_row + CACHE_BLOCK_ROWS, stop)):
                store_row_segment(_compute_tile_gower(tile, A, i, scales) * factor, out, i, first, tail_buffer)


def compute_gower(A: np.ndarray, B: np.ndarray, scales: np.ndarray, factor: float, out: np.ndarray) -> None:
    """Set `out[a, b]` to `factor` times the dissimilarity of `A[a]` and `B[b]`; `A` is (n_a, d), and `B` (n_b, d).

    `scales`, (d,), holds 1 / range for a numeric feature, or `CATEGORICAL`. Two rows with no commonly observed feature
    have dissimilarity 1. `A` and `B` must be read-only and have the same dtype.
    """
    row_cost = round_up_to_multiple(len(B), MAX_BLOCK_LANES) * (2 * A.shape[1] + 16)
    _compute_gower_kernel(partition_rows(len(A), row_cost), A, B, scales.astype(A.dtype), factor, out)
