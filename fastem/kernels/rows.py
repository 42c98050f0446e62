"""Access to dense and sparse rows in kernels, by tile or by entry.

A *tile* is a transposed block of rows: each feature is one register block, with one row per SIMD lane.
"""

from typing import Any, NamedTuple

import numpy as np

from ..engine.jit_functions import JitValue, generic, jit_allocating, jit_function, jit_inline
from ..engine.memory import (
    accumulate_vector,
    broadcast_scalar,
    get_cache_line_length,
    get_register_block_lanes,
    get_register_lanes,
    load_register_block,
    load_scalar,
    load_vector,
    prefetch_element,
    store_scalar,
    store_vector,
)
from ..engine.simd import multiply_add
from ..engine.transpose import deinterleave_rows, transpose_rows

MAX_BLOCK_LANES = 64  # lanes in the widest register block; row buffers are padded to a multiple of it
MAX_FLOAT64_LANES = 8  # float64 lanes in the widest register
PREFETCH_LEAD_CACHE_LINES = 64  # distance between a tile of adjacent rows and the start of its prefetches


class Csr(NamedTuple):
    """A CSR matrix. `values`, `columns` and `starts` are SciPy's `data`, `indices` and `indptr`."""

    values: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    shape: tuple[int, int]


class Rows(NamedTuple):
    """Dense or CSR `data` with per-row `weights` and `scales`, each (n_rows,), or empty if all would be 1.

    `scales` multiplies each row, for the cosine metric.
    """

    data: Any
    weights: np.ndarray
    scales: np.ndarray


@jit_inline
def round_up_to_multiple(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple


@jit_inline
def make_lane_mask(count: int) -> int:
    """Return an integer with the lowest `count` bits set, for 0 <= count <= MAX_BLOCK_LANES."""
    return -1 if count == MAX_BLOCK_LANES else (1 << count) - 1


@jit_inline
def get_row_weight(rows: Rows, i: int) -> float:
    return load_scalar(rows.weights, i) if len(rows.weights) else 1.0


@jit_inline
def get_row_scale(rows: Rows, i: int) -> Any:
    return load_scalar(rows.scales, i) if len(rows.scales) else np.float32(1)


@jit_inline
def fill_index_range(row_indices: np.ndarray, start: int, count: int) -> None:
    """Write `range(start, start + count)` to `row_indices`, padded as by `pad_row_indices`."""
    for r in range(round_up_to_multiple(count, MAX_BLOCK_LANES)):
        store_scalar(row_indices, r, start + min(r, count - 1))


@jit_inline
def pad_row_indices(row_indices: np.ndarray, count: int) -> None:
    """Repeat `row_indices[count - 1]` up to a multiple of `MAX_BLOCK_LANES`, so that every lane holds a valid row."""
    for r in range(count, round_up_to_multiple(count, MAX_BLOCK_LANES)):
        store_scalar(row_indices, r, load_scalar(row_indices, count - 1))


@jit_function
def load_tile(X: np.ndarray, row_indices: np.ndarray, first: int, tile: np.ndarray, offset: int) -> None:
    """Transpose one register block of rows: `tile[offset + j * block_lanes + r] = X[row_indices[first + r], j]`.

    `X` is (n_rows, d), and `row_indices` is ascending. `tile` needs capacity for at least four features.
    """
    d, width = X.shape[1], get_register_block_lanes(X)
    first_row, last_row = load_scalar(row_indices, first), load_scalar(row_indices, first + width - 1)
    # Padding repeats the last index, so a padded tile can span `width` rows without being consecutive.
    if d <= 4 and last_row - first_row == width - 1 and load_scalar(row_indices, first + width - 2) < last_row:
        for lane in range(0, width, get_register_lanes(X)):
            deinterleave_rows(X, first_row + lane, tile, offset + lane)
    elif d > 1 and last_row * d + 4 <= X.size:  # a 4-element read of a narrow row must stay inside X
        for lane in range(0, width, get_register_lanes(X)):
            transpose_rows(X, row_indices, first + lane, tile, offset + lane)
    else:
        for j in range(d):
            for lane in range(width):
                store_scalar(
                    tile, offset + j * width + lane, load_scalar(X, load_scalar(row_indices, first + lane) * d + j)
                )


@jit_inline
def make_prefetch_cursor(X: np.ndarray, row_indices: np.ndarray, first: int, count: int, n_steps: int) -> JitValue:
    """Return a cursor with which `n_steps` calls of `prefetch_step` prefetch the tile after `row_indices[first:]`.

    Interleaving prefetches with arithmetic overlaps memory access and computation. If the rows are far apart, they are
    prefetched immediately instead. `count` is the number of valid `row_indices`.
    """
    d, width = X.shape[1], get_register_block_lanes(X)
    last = load_scalar(row_indices, first + width - 1)
    extent = last + 1 - load_scalar(row_indices, first)
    if extent <= 2 * width:
        return X, (last + 1) * d + PREFETCH_LEAD_CACHE_LINES * get_cache_line_length(X), extent * d // (2 * n_steps) + 1
    for r in range(first + width, min(first + 2 * width, count)):
        row = load_scalar(row_indices, r)
        for offset in range(row * d, (row + 1) * d, get_cache_line_length(X)):
            prefetch_element(X, offset)
    return X, 0, 0


@jit_inline
def prefetch_step(cursor: JitValue, step: int) -> None:
    """Issue the two prefetches of `step` for a cursor from `make_prefetch_cursor`."""
    X, start, stride = cursor
    prefetch_element(X, start + 2 * step * stride)
    prefetch_element(X, start + (2 * step + 1) * stride)


@jit_inline
def advance_prefetch_cursor(cursor: JitValue, n_steps: int) -> JitValue:
    X, start, stride = cursor
    return X, start + 2 * n_steps * stride, stride


@jit_inline
def load_scaled_tile(rows: Rows, row_indices: np.ndarray, first: int, tile: np.ndarray, offset: int) -> None:
    """Like `load_tile`, with each row multiplied by its scale. `tile` needs capacity for one more feature."""
    load_tile(rows.data, row_indices, first, tile, offset)
    if len(rows.scales):
        width = get_register_block_lanes(tile)
        end = offset + rows.data.shape[1] * width
        for lane in range(width):
            store_scalar(tile, end + lane, load_scalar(rows.scales, load_scalar(row_indices, first + lane)))
        for column in range(offset, end, width):
            store_vector(tile, column, load_register_block(tile, column) * load_register_block(tile, end))


@jit_allocating
def load_all_tiles(rows: Rows, tiles: np.ndarray) -> None:
    """Call `load_scaled_tile` for all rows; the tile that begins with row i goes to `tiles[i * d:]`."""
    (n_rows, d), row_indices = rows.data.shape, np.empty(MAX_BLOCK_LANES, np.intp)
    for first in range(0, n_rows, get_register_block_lanes(tiles)):
        fill_index_range(row_indices, first, min(get_register_block_lanes(tiles), n_rows - first))
        load_scaled_tile(rows, row_indices, 0, tiles, first * d)


@jit_inline
def store_tile(tile: np.ndarray, offset: int, count: int, out: np.ndarray, first_row: int) -> None:
    """Transpose the first `count` lanes of `tile[offset:]` into the rows `out[first_row : first_row + count]`."""
    n_columns, width = out.shape[1], get_register_block_lanes(tile)
    for lane in range(count):
        for j in range(n_columns):
            store_scalar(out, (first_row + lane) * n_columns + j, load_scalar(tile, offset + j * width + lane))


@generic
def get_row_span(data: Any, i: int) -> JitValue:
    """Return the half-open range of flat positions of the stored entries of row `i`."""


@generic
def get_row_entry(data: Any, first: int, position: int) -> JitValue:
    """Return (column, float64 value) at the flat `position`, in the row whose span starts at `first`."""


@get_row_span.register(np.ndarray)
@jit_inline
def _get_dense_span(data: np.ndarray, i: int) -> tuple[int, int]:
    return i * data.shape[1], (i + 1) * data.shape[1]


@get_row_entry.register(np.ndarray)
@jit_inline
def _get_dense_entry(data: np.ndarray, first: int, position: int) -> tuple[int, float]:
    return position - first, np.float64(load_scalar(data, position))


@get_row_span.register(Csr)
@jit_inline
def _get_sparse_span(data: Csr, i: int) -> JitValue:
    return np.intp(load_scalar(data.starts, i)), np.intp(load_scalar(data.starts, i + 1))


@get_row_entry.register(Csr)
@jit_inline
def _get_sparse_entry(data: Csr, first: int, position: int) -> JitValue:
    return np.intp(load_scalar(data.columns, position)), np.float64(load_scalar(data.values, position))


@jit_inline
def multiply_row_by_matrix(data: Any, i: int, matrix: np.ndarray, out: np.ndarray) -> None:
    """Set `out = data[i] @ matrix`, for a float64 `matrix` (d, width); width is a multiple of MAX_FLOAT64_LANES."""
    first, stop = get_row_span(data, i)
    width = matrix.shape[1]
    for k in range(0, width, get_register_lanes(matrix)):
        even = odd = broadcast_scalar(matrix, 0)  # two accumulators hide the multiply-add latency
        for position in range(first, stop - 1, 2):
            column, value = get_row_entry(data, first, position)
            even = multiply_add(load_vector(matrix, column * width + k), value, even)
            column, value = get_row_entry(data, first, position + 1)
            odd = multiply_add(load_vector(matrix, column * width + k), value, odd)
        if (stop - first) & 1:
            column, value = get_row_entry(data, first, stop - 1)
            even = multiply_add(load_vector(matrix, column * width + k), value, even)
        store_vector(out, k, even + odd)


@jit_inline
def add_row_outer_product(data: Any, i: int, factors: np.ndarray, matrix: np.ndarray) -> None:
    """Add `outer(data[i], factors)` to `matrix`, (d, width), in place; `factors` is (width,)."""
    first, stop = get_row_span(data, i)
    width = len(factors)
    for k in range(0, width, get_register_lanes(matrix)):
        factor = load_vector(factors, k)
        for position in range(first, stop):
            column, value = get_row_entry(data, first, position)
            accumulate_vector(matrix, column * width + k, factor * value)
