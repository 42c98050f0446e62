"""Lower bounds on the distances to many centers, from integer dot products.

Rows x and centers c are shifted by the mean of the centers and quantized to small integers, x' and c'. By
Cauchy-Schwarz, |x.c - x'.c'| <= |x - x'| |c'| + |x| |c - c'|, so integer dot products bound every distance from
below. Bounds are computed for ENCODED_ROWS rows and one block of centers at a time, so that they stay in the cache.
The centers are the panels of `codes`, and a slot is a row's index in the workspace.
"""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_aligned_zeros, allocate_scratch
from ...engine.cpu import REGISTER_BLOCK_BYTES
from ...engine.integer_dot import CODE_DTYPE, CODE_OFFSET, CODES_PER_WORD
from ...engine.jit import serial_kernel
from ...engine.jit_functions import JitValue, jit_allocating, jit_inline
from ...engine.memory import (
    broadcast_register_block,
    broadcast_scalar,
    get_register_block_lanes,
    get_register_lanes,
    load_masked_vector,
    load_register_block,
    load_scalar,
    load_vector,
    store_scalar,
    store_vector,
)
from ...engine.simd import (
    compute_abs,
    multiply_add,
    reduce_max,
    select_max,
    select_min,
)
from ..rows import Rows, get_row_scale, round_up_to_multiple
from .codes import (
    COLUMN_MULTIPLE,
    center_row,
    compute_dot_products,
    count_words,
    encode_row,
    finish_panel,
    get_panel_length,
    store_lane,
)
from .nearest import DirectSearch, allocate_search_tile, allocate_search_workspace

ENCODED_ROWS = 32  # rows that share one pass over the quantized centers
CENTER_BLOCK_SIZE = 1024  # the bounds of ENCODED_ROWS rows then take 128 kB
STEP, NORM, ERROR, SQUARED_NORM = range(4)


class QuantizedSearch(NamedTuple):
    """Centers, (n_centers, n_features), with their quantized form."""

    centers: np.ndarray
    origin: np.ndarray
    scale: float  # brings the bounds into float32's range
    panels: np.ndarray  # the quantized centers
    code_stats: np.ndarray  # (4, padded n_centers), indexed by STEP, NORM, ERROR and SQUARED_NORM
    center_block_size: int  # a multiple of the panel width


class QuantizedWorkspace(NamedTuple):
    """Per-thread scratch memory of a `QuantizedSearch`."""

    tile: np.ndarray
    centered_row: np.ndarray
    codes: np.ndarray
    packed_codes: np.ndarray
    code_stats: np.ndarray
    bounds: np.ndarray  # (ENCODED_ROWS, center_block_size), excluding the row's squared norm
    minima: np.ndarray  # (ENCODED_ROWS, n_lanes): minimum of `bounds` over the block's panels
    active_slots: np.ndarray
    n_fallback_batches: np.ndarray  # remaining batches of direct search, after the bounds excluded too few centers


@jit_inline
def _quantize_row(
    X: np.ndarray, i: int, scale: float, search: QuantizedSearch, offset: int, workspace: QuantizedWorkspace, slot: int
) -> JitValue:
    """Quantize `X[i]` into `slot` of `workspace.codes`.

    Return its quantization step, its norm, the norm of the quantization error, and a lower bound on its squared norm.
    """
    d, centered_row = X.shape[1], workspace.centered_row
    step, squared_norm = center_row(X, i, scale, search.origin, search.scale, centered_row)
    error = encode_row(centered_row, d, step, offset, workspace.codes, slot * len(centered_row))
    # The tolerance covers all float32 rounding, here and in the bounds.
    squared_norm_bound = squared_norm * np.float32(1 - (d / 4 + 64) * 2.0**-23) - np.float32(1e-15)
    return step, np.sqrt(squared_norm), error, squared_norm_bound


@allocate_search_workspace.register(QuantizedSearch)
@jit_allocating
def _allocate_quantized_workspace(search: QuantizedSearch) -> QuantizedWorkspace:
    size, code_stats = len(search.origin), search.code_stats
    packed_codes = allocate_scratch(ENCODED_ROWS * size // CODES_PER_WORD, search.panels)
    return QuantizedWorkspace(
        allocate_search_tile(DirectSearch(search.centers)),
        allocate_scratch(size, search.origin),
        packed_codes.view(CODE_DTYPE),
        packed_codes,
        allocate_scratch(4 * ENCODED_ROWS, code_stats),
        allocate_scratch(ENCODED_ROWS * search.center_block_size, code_stats),
        allocate_scratch(ENCODED_ROWS * get_register_block_lanes(code_stats), code_stats),
        np.empty(ENCODED_ROWS, np.intp),
        allocate_scratch(1, packed_codes),
    )


@serial_kernel
def _compute_mean_and_radius(centers: np.ndarray, origin: np.ndarray) -> float:
    """Write the mean of `centers` to the zeroed `origin`. Return the largest absolute deviation of any element."""
    n_centers, d = centers.shape
    radius = broadcast_scalar(centers, 0)
    for k in range(n_centers):
        for j in range(0, d, get_register_lanes(centers)):
            store_vector(
                origin,
                j,
                multiply_add(
                    load_masked_vector(centers, centers, k * d + j, d - j), 1 / n_centers, load_vector(origin, j)
                ),
            )
    for k in range(n_centers):
        for j in range(0, d, get_register_lanes(centers)):
            radius = select_max(
                compute_abs(load_masked_vector(centers, centers, k * d + j, d - j) - load_vector(origin, j)), radius
            )
    return np.float64(reduce_max(radius))


def make_quantized_search(centers: np.ndarray, center_block_size: int = CENTER_BLOCK_SIZE) -> QuantizedSearch:
    """Return a search over `centers`, (n_centers, n_features), quantized once for all rows."""
    n_centers, d = centers.shape
    width = round_up_to_multiple(n_centers, REGISTER_BLOCK_BYTES // 4)
    origin = allocate_aligned_zeros(round_up_to_multiple(d, COLUMN_MULTIPLE), centers.dtype)
    scale = 1 / max(_compute_mean_and_radius(centers, origin), 1e-30)
    panels = allocate_aligned_zeros(width * get_panel_length(d), np.int32)
    code_stats = allocate_aligned_zeros(4 * width, np.float32)
    search = QuantizedSearch(centers, origin, scale, panels, code_stats, min(center_block_size, width))
    _quantize_centers(search)
    return search


@serial_kernel
def _quantize_centers(search: QuantizedSearch) -> None:
    centers, _, _, panels, code_stats, _ = search
    (n_centers, d), width = centers.shape, len(code_stats) // 4
    workspace = _allocate_quantized_workspace(search)
    for k in range(n_centers):
        step, norm, error, squared_norm = _quantize_row(centers, k, np.float32(1), search, 0, workspace, 0)
        code_stats[STEP * width + k], code_stats[SQUARED_NORM * width + k] = -2 * step, squared_norm
        code_stats[NORM * width + k], code_stats[ERROR * width + k] = -2 * (norm + error), -2 * error
        store_lane(workspace.packed_codes, 0, d, panels, k)
    for panel in range(width // get_register_block_lanes(panels)):
        finish_panel(panels, panel, d)
    for k in range(n_centers, width):
        code_stats[SQUARED_NORM * width + k] = np.inf


@jit_inline
def quantize_rows(
    search: QuantizedSearch, rows: Rows, row_indices: np.ndarray, start: int, size: int, workspace: QuantizedWorkspace
) -> bool:
    """Quantize `size` <= ENCODED_ROWS rows from `row_indices[start]` into `workspace`.

    Return False if they are too far from the centers for float32 bounds.
    """
    squared_norms = np.float32(0)
    for slot in range(size):
        i = load_scalar(row_indices, start + slot)
        code_stats = _quantize_row(rows.data, i, get_row_scale(rows, i), search, CODE_OFFSET, workspace, slot)
        for stat_index in range(4):
            store_scalar(workspace.code_stats, 4 * slot + stat_index, code_stats[stat_index])
        squared_norms += code_stats[SQUARED_NORM]
    return bool(squared_norms < 1e30)


@jit_inline
def convert_to_bound(
    search: QuantizedSearch, workspace: QuantizedWorkspace, slot: int, squared_distance: float
) -> float:
    """Return `squared_distance` from the row in `slot`, converted to the scale of that row's bounds."""
    return np.float32(squared_distance * search.scale * search.scale) - load_scalar(
        workspace.code_stats, 4 * slot + SQUARED_NORM
    )


@jit_inline
def _add_product(center_stats: JitValue, code_stats: np.ndarray, index: int, sums: JitValue) -> JitValue:
    """Return `sums` plus `center_stats` times one statistic of each row, for four consecutive slots."""
    return (
        multiply_add(center_stats, load_scalar(code_stats, index), sums[0]),
        multiply_add(center_stats, load_scalar(code_stats, index + 4), sums[1]),
        multiply_add(center_stats, load_scalar(code_stats, index + 8), sums[2]),
        multiply_add(center_stats, load_scalar(code_stats, index + 12), sums[3]),
    )


@jit_inline
def _compute_panel_bounds(
    search: QuantizedSearch, code_stats: np.ndarray, slot: int, k: int, dots: JitValue
) -> JitValue:
    """Return the lower bounds for four slots, from their dot products `dots` with the panel at center `k`."""
    width, row = len(search.code_stats) // 4, 4 * slot
    steps = load_register_block(search.code_stats, STEP * width + k)
    squared_norms = load_register_block(search.code_stats, SQUARED_NORM * width + k)
    bounds = (
        multiply_add(dots[0] * steps, load_scalar(code_stats, row + STEP), squared_norms),
        multiply_add(dots[1] * steps, load_scalar(code_stats, row + 4 + STEP), squared_norms),
        multiply_add(dots[2] * steps, load_scalar(code_stats, row + 8 + STEP), squared_norms),
        multiply_add(dots[3] * steps, load_scalar(code_stats, row + 12 + STEP), squared_norms),
    )
    bounds = _add_product(load_register_block(search.code_stats, NORM * width + k), code_stats, row + ERROR, bounds)
    return _add_product(load_register_block(search.code_stats, ERROR * width + k), code_stats, row + NORM, bounds)


@jit_inline
def _store_bounds(
    search: QuantizedSearch, workspace: QuantizedWorkspace, slot: int, index: int, bounds: JitValue
) -> None:
    slot_offset = slot * get_register_block_lanes(workspace.minima)
    store_vector(workspace.bounds, slot * search.center_block_size + index, bounds)
    store_vector(workspace.minima, slot_offset, select_min(bounds, load_register_block(workspace.minima, slot_offset)))


@jit_inline
def compute_block_bounds(
    search: QuantizedSearch, workspace: QuantizedWorkspace, count: int, first: int, X: np.ndarray, last_row: int
) -> int:
    """Fill `workspace.bounds` and `workspace.minima` for the block that starts at center `first`. Return its width."""
    panel, stride = get_register_block_lanes(search.panels), len(workspace.centered_row) // CODES_PER_WORD
    d, n_words = X.shape[1], count_words(X.shape[1])
    width = min(search.center_block_size, len(search.code_stats) // 4 - first)
    prefetch_index, prefetch_stride = (last_row + 1) * d, 4 * panel * d // (n_words * width) + 1
    for slot in range(count):
        store_vector(workspace.minima, slot * panel, broadcast_register_block(workspace.minima, np.inf))
    for k in range(first, first + width, panel):
        if count == 1:  # the compiler drops the products of the three unused slots
            dots = compute_dot_products(search.panels, k // panel, d, workspace.packed_codes, 0, stride, (X, 0, 0))
            _store_bounds(
                search, workspace, 0, k - first, _compute_panel_bounds(search, workspace.code_stats, 0, k, dots)[0]
            )
            continue
        for slot in range(0, count, 4):
            cursor = X, prefetch_index, prefetch_stride
            dots = compute_dot_products(
                search.panels, k // panel, d, workspace.packed_codes, slot * stride, stride, cursor
            )
            prefetch_index += n_words * prefetch_stride
            b0, b1, b2, b3 = _compute_panel_bounds(search, workspace.code_stats, slot, k, dots)
            _store_bounds(search, workspace, slot, k - first, b0)
            _store_bounds(search, workspace, slot + 1, k - first, b1)
            _store_bounds(search, workspace, slot + 2, k - first, b2)
            _store_bounds(search, workspace, slot + 3, k - first, b3)
    return width
