"""Exact nearest-center search among many centers, using quantized lower bounds.

Distances are computed in ascending order of the bounds, until no remaining center can be nearer.
"""

import numpy as np

from ...engine.jit_functions import jit_function, jit_inline
from ...engine.memory import (
    broadcast_scalar,
    get_register_block_lanes,
    get_register_lanes,
    load_masked_vector,
    load_register_block,
    load_scalar,
    load_vector,
    store_scalar,
)
from ...engine.simd import add_square, find_first_set_bit, pack_mask, reduce_min, reduce_sum
from ..rows import Rows, get_row_scale
from .nearest import DirectSearch, NearestCenters, find_nearest_direct, find_two_nearest
from .quantized_bounds import (
    ENCODED_ROWS,
    SQUARED_NORM,
    QuantizedSearch,
    QuantizedWorkspace,
    compute_block_bounds,
    convert_to_bound,
    quantize_rows,
)

MAX_BOUND = 3e38  # of a real center; padding and already evaluated centers have infinite bounds
N_FALLBACK_BATCHES = 8  # searched directly after the bounds have excluded too few centers


@jit_inline
def compute_squared_distance(X: np.ndarray, i: int, scale: float, centers: np.ndarray, k: int) -> float:
    """Return |scale * X[i] - centers[k]|², computed from differences in the precision of `X`."""
    d, width = X.shape[1], get_register_lanes(X)
    even = odd = broadcast_scalar(X, 0)
    paired = d // (2 * width) * (2 * width)
    for j in range(0, paired, 2 * width):
        even = add_square(load_vector(X, i * d + j) * scale - load_vector(centers, k * d + j), even)
        odd = add_square(load_vector(X, i * d + j + width) * scale - load_vector(centers, k * d + j + width), odd)
    for j in range(paired, d, width):
        even = add_square(
            load_masked_vector(X, X, i * d + j, d - j) * scale - load_masked_vector(X, centers, k * d + j, d - j), even
        )
    return np.float64(reduce_sum(even + odd))


@jit_inline
def _pop_lowest_bound(search: QuantizedSearch, workspace: QuantizedWorkspace, slot: int, width: int) -> int:
    """Return the index within the block of the lowest bound of `slot`, and set that bound to infinity."""
    panel, index = get_register_block_lanes(workspace.minima), slot * search.center_block_size
    minima = load_register_block(workspace.minima, slot * panel)
    lane = center_index = find_first_set_bit(pack_mask(minima == reduce_min(minima)))
    min_bound = next_bound = np.float32(np.inf)
    for k in range(lane, width, panel):
        bound = load_scalar(workspace.bounds, index + k)
        center_index = k if bound < min_bound else center_index
        next_bound = min(next_bound, max(min_bound, bound))
        min_bound = min(min_bound, bound)
    store_scalar(workspace.bounds, index + center_index, np.inf)
    store_scalar(workspace.minima, slot * panel + lane, next_bound)
    return center_index


@jit_inline
def _update_nearest(nearest: NearestCenters, r: int, k: int, squared_distance: float) -> None:
    """Update entry `r` of `nearest` with center `k` at `squared_distance`. Ties go to the lower label."""
    first, label = load_scalar(nearest.first, r), load_scalar(nearest.labels, r)
    is_nearer = (squared_distance < first) | ((squared_distance == first) & (k < label))
    store_scalar(nearest.labels, r, k if is_nearer else label)
    store_scalar(nearest.first, r, min(squared_distance, first))
    store_scalar(nearest.second, r, min(max(squared_distance, first), load_scalar(nearest.second, r)))


@jit_inline
def _filter_active_slots(
    search: QuantizedSearch, workspace: QuantizedWorkspace, n_active: int, nearest: NearestCenters, start: int
) -> int:
    """Keep the active slots for which a center in the block may still be nearest, and return their count."""
    n_remaining = 0
    for index in range(n_active):
        slot = load_scalar(workspace.active_slots, index)
        limit = min(convert_to_bound(search, workspace, slot, load_scalar(nearest.first, start + slot)), MAX_BOUND)
        store_scalar(workspace.active_slots, n_remaining, slot)
        n_remaining += (
            reduce_min(load_register_block(workspace.minima, slot * get_register_block_lanes(workspace.minima)))
            <= limit
        )
    return n_remaining


@jit_inline
def _search_encoded_rows(
    search: QuantizedSearch,
    rows: Rows,
    row_indices: np.ndarray,
    start: int,
    size: int,
    workspace: QuantizedWorkspace,
    nearest: NearestCenters,
) -> bool:
    """Fill `nearest` for `size` quantized rows from `start`. Return False if too many distances had to be computed.

    Each round evaluates one center per active row. Those loops are branch-free, so the CPU overlaps the rows.
    """
    n_allowed, inverse_squared_scale = size * (2 + len(search.centers) // 6), 1 / (search.scale * search.scale)
    for r in range(start, start + size):
        store_scalar(nearest.first, r, np.inf)
        store_scalar(nearest.second, r, np.inf)
        store_scalar(nearest.labels, r, 0)
    for first in range(0, len(search.centers), search.center_block_size):
        width = compute_block_bounds(
            search, workspace, size, first, rows.data, load_scalar(row_indices, start + size - 1)
        )
        for slot in range(size):
            store_scalar(workspace.active_slots, slot, slot)
        n_active = _filter_active_slots(search, workspace, size, nearest, start) if first else size
        while n_active:
            n_allowed -= n_active
            if n_allowed < 0:
                return False
            for index in range(n_active):
                slot = load_scalar(workspace.active_slots, index)
                i, k = load_scalar(row_indices, start + slot), first + _pop_lowest_bound(search, workspace, slot, width)
                _update_nearest(
                    nearest,
                    start + slot,
                    k,
                    compute_squared_distance(rows.data, i, get_row_scale(rows, i), search.centers, k),
                )
            n_active = _filter_active_slots(search, workspace, n_active, nearest, start)
        for slot in range(size):
            min_bound = reduce_min(
                load_register_block(workspace.minima, slot * get_register_block_lanes(workspace.minima))
            )
            excluded_bound = max(
                (min_bound + load_scalar(workspace.code_stats, 4 * slot + SQUARED_NORM)) * inverse_squared_scale,
                load_scalar(nearest.first, start + slot),
            )
            store_scalar(nearest.second, start + slot, min(load_scalar(nearest.second, start + slot), excluded_bound))
    return True


@jit_inline
def _try_quantized_search(
    search: QuantizedSearch,
    rows: Rows,
    row_indices: np.ndarray,
    count: int,
    workspace: QuantizedWorkspace,
    nearest: NearestCenters,
) -> bool:
    """Fill `nearest` for `row_indices[:count]`. Return False if the bounds overflow or exclude too few centers."""
    for start in range(0, count, ENCODED_ROWS):
        size = min(ENCODED_ROWS, count - start)
        if not quantize_rows(search, rows, row_indices, start, size, workspace):
            return False
        if not _search_encoded_rows(search, rows, row_indices, start, size, workspace, nearest):
            return False
    return True


@find_two_nearest.register(QuantizedSearch)
@jit_function
def _find_nearest_quantized(
    search: QuantizedSearch,
    rows: Rows,
    row_indices: np.ndarray,
    count: int,
    workspace: QuantizedWorkspace,
    nearest: NearestCenters,
) -> None:
    if workspace.n_fallback_batches[0]:
        workspace.n_fallback_batches[0] -= 1
    elif _try_quantized_search(search, rows, row_indices, count, workspace, nearest):
        return
    else:
        workspace.n_fallback_batches[0] = N_FALLBACK_BATCHES
    find_nearest_direct(DirectSearch(search.centers), rows, row_indices, count, workspace.tile, nearest)
