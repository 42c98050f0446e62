"""Exact nearest-center search for narrow rows, by |x - c|² = |x|² + |c|² - 2 x.c about the mean of the centers.

That takes half the operations of differences, and is computed in float32 for rows of either dtype. A row whose two
smallest distances are within the rounding error of each other is searched again directly. For the others,
`NearestCenters.first` is an upper bound, unless `needs_distances` is set.
"""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_scratch
from ...engine.jit import serial_kernel
from ...engine.jit_functions import JitValue, jit_allocating, jit_function, jit_inline
from ...engine.keys import extract_indices, make_keys, update_two_smallest
from ...engine.memory import (
    broadcast_register_block,
    get_register_block_lanes,
    load_register_block,
    load_scalar,
    store_scalar,
    store_vector,
)
from ...engine.simd import add_square, find_first_set_bit, multiply_add, pack_mask
from ..rows import (
    Rows,
    get_row_scale,
    load_scaled_tile,
    make_lane_mask,
    make_prefetch_cursor,
    pad_row_indices,
    prefetch_step,
)
from .nearest import (
    BATCH_ROWS,
    DirectSearch,
    NearestCenters,
    allocate_nearest_centers,
    allocate_search_tile,
    allocate_search_workspace,
    find_nearest_direct,
    find_two_nearest,
)
from .quantized_search import compute_squared_distance

# Squared distances outside this range of float32 may have underflowed or overflowed, so they decide nothing.
MIN_SQUARED_DISTANCE, MAX_SQUARED_DISTANCE = 1e-30, 1e36
UNIT_ROUNDOFF = 2.0**-24


class ExpandedSearch(NamedTuple):
    """Centers, (n_centers, n_features), with the terms of their expanded distances."""

    centers: np.ndarray
    origin: np.ndarray
    terms: np.ndarray  # (n_centers / 4, n_features + 2, 4), float32: -2 c, then |c|², then the label's bit pattern
    index_range: int
    norm_tolerance: float  # a distance's error is at most this times |x|², plus `distance_tolerance` times itself
    distance_tolerance: float
    needs_distances: bool


class ExpandedWorkspace(NamedTuple):
    """Per-thread scratch memory of an `ExpandedSearch`."""

    tile: np.ndarray
    centered: np.ndarray  # a float32 tile, which holds two float64 tiles
    ambiguous_rows: np.ndarray
    ambiguous_slots: np.ndarray  # their positions in the batch
    rechecked: NearestCenters


@serial_kernel
def _write_terms(centers: np.ndarray, origin: np.ndarray, terms: np.ndarray, label_bits: np.ndarray) -> None:
    """Fill the zeroed `origin` and `terms`. `label_bits` is a view of `terms` as integers."""
    n_centers, d = centers.shape
    for k in range(n_centers):
        for j in range(d):
            origin[j] += centers[k, j] / n_centers
    for k in range(4 * len(terms)):
        squared_norm = 0.0 if k < n_centers else 10 * MAX_SQUARED_DISTANCE
        for j in range(d if k < n_centers else 0):
            offset = centers[k, j] - origin[j]
            terms[k // 4, j, k % 4] = -2 * offset
            squared_norm += np.float64(offset) * offset
        terms[k // 4, d, k % 4], label_bits[k // 4, d + 1, k % 4] = squared_norm, k


def make_expanded_search(centers: np.ndarray, needs_distances: bool) -> ExpandedSearch:
    """Return a search over `centers`, (n_centers, n_features)."""
    n_centers, d = centers.shape
    origin, terms = np.zeros(d, centers.dtype), np.zeros((-(-n_centers // 4), d + 2, 4), np.float32)
    _write_terms(centers, origin, terms, terms.view(np.int32))
    index_range = 1 << (4 * len(terms) - 1).bit_length()
    # Centering and summation lose at most this times |x|² + |c|², and |c|² <= 2 |x|² + 2 |x - c|². The third multiple
    # of it covers the rounding of a direct search, so that both select the same label.
    error = (3 * d + 12) * UNIT_ROUNDOFF
    return ExpandedSearch(
        centers, origin, terms, index_range, 3 * error, 3 * error + 2 * index_range * UNIT_ROUNDOFF, needs_distances
    )


@allocate_search_workspace.register(ExpandedSearch)
@jit_allocating
def _allocate_expanded_workspace(search: ExpandedSearch) -> ExpandedWorkspace:
    return ExpandedWorkspace(
        allocate_search_tile(DirectSearch(search.centers)),
        allocate_scratch(len(search.origin) * get_register_block_lanes(search.terms), search.terms),
        np.empty(BATCH_ROWS, np.intp),
        np.empty(BATCH_ROWS, np.intp),
        allocate_nearest_centers(search.centers),
    )


@jit_inline
def _load_centered_tile(
    search: ExpandedSearch, rows: Rows, row_indices: np.ndarray, first: int, count: int, workspace: ExpandedWorkspace
) -> JitValue:
    """Fill `workspace.centered` with the rows `row_indices[first:]` minus the origin. Return their squared norms."""
    tile, centered, d = workspace.tile, workspace.centered, len(search.origin)
    tile_width, width = get_register_block_lanes(tile), get_register_block_lanes(centered)
    for lane in range(0, width, tile_width):
        load_scaled_tile(rows, row_indices, first + lane, tile, 0)
        cursor = make_prefetch_cursor(rows.data, row_indices, first + lane, count, 2 * d)
        for j in range(d):
            prefetch_step(cursor, 2 * j)
            prefetch_step(cursor, 2 * j + 1)
            offsets = load_register_block(tile, j * tile_width) - load_scalar(search.origin, j)
            store_vector(centered, j * width + lane, offsets)
    squared_norms = broadcast_register_block(centered, 0)
    for j in range(d):
        squared_norms = add_square(load_register_block(centered, j * width), squared_norms)
    return squared_norms


@jit_inline
def _find_smallest_keys(search: ExpandedSearch, tile: np.ndarray, squared_norms: JitValue) -> JitValue:
    """Return the keys of the two nearest centers of each row in the centered `tile`."""
    terms, d, index_range = search.terms, len(search.origin), search.index_range
    smallest = broadcast_register_block(tile, np.inf), broadcast_register_block(tile, np.inf)
    for first in range(0, terms.size, 4 * (d + 2)):
        end = first + 4 * d
        s0, s1 = squared_norms + load_scalar(terms, end), squared_norms + load_scalar(terms, end + 1)
        s2, s3 = squared_norms + load_scalar(terms, end + 2), squared_norms + load_scalar(terms, end + 3)
        for j in range(d):
            x, c = load_register_block(tile, j * get_register_block_lanes(tile)), first + 4 * j
            s0, s1 = multiply_add(x, load_scalar(terms, c), s0), multiply_add(x, load_scalar(terms, c + 1), s1)
            s2, s3 = multiply_add(x, load_scalar(terms, c + 2), s2), multiply_add(x, load_scalar(terms, c + 3), s3)
        smallest = update_two_smallest(smallest, make_keys(s0, index_range, load_scalar(terms, end + 4)))
        smallest = update_two_smallest(smallest, make_keys(s1, index_range, load_scalar(terms, end + 5)))
        smallest = update_two_smallest(smallest, make_keys(s2, index_range, load_scalar(terms, end + 6)))
        smallest = update_two_smallest(smallest, make_keys(s3, index_range, load_scalar(terms, end + 7)))
    return smallest


@find_two_nearest.register(ExpandedSearch)
@jit_function
def _find_nearest_expanded(
    search: ExpandedSearch,
    rows: Rows,
    row_indices: np.ndarray,
    count: int,
    workspace: ExpandedWorkspace,
    nearest: NearestCenters,
) -> None:
    tile, centered, ambiguous_rows, ambiguous_slots, rechecked = workspace
    width, n_ambiguous = get_register_block_lanes(centered), 0
    for r in range(0, count, width):
        squared_norms = _load_centered_tile(search, rows, row_indices, r, count, workspace)
        first, second = _find_smallest_keys(search, centered, squared_norms)
        error = multiply_add(squared_norms, search.norm_tolerance, MIN_SQUARED_DISTANCE)
        upper_bound = multiply_add(first, 1 + search.distance_tolerance, error)
        lower_bound = second * (1 - search.distance_tolerance) - error
        store_vector(nearest.first, r, upper_bound)
        store_vector(nearest.second, r, lower_bound)
        store_vector(nearest.labels, r, extract_indices(first, search.index_range))
        decided_mask = pack_mask(upper_bound < lower_bound) & pack_mask(second + squared_norms < MAX_SQUARED_DISTANCE)
        ambiguous_mask = ~decided_mask & make_lane_mask(min(width, count - r))
        while ambiguous_mask:
            slot = r + find_first_set_bit(ambiguous_mask)
            store_scalar(ambiguous_slots, n_ambiguous, slot)
            store_scalar(ambiguous_rows, n_ambiguous, load_scalar(row_indices, slot))
            ambiguous_mask, n_ambiguous = ambiguous_mask & (ambiguous_mask - 1), n_ambiguous + 1
    pad_row_indices(ambiguous_rows, n_ambiguous)
    find_nearest_direct(DirectSearch(search.centers), rows, ambiguous_rows, n_ambiguous, tile, rechecked)
    for r in range(n_ambiguous):
        slot = load_scalar(ambiguous_slots, r)
        store_scalar(nearest.first, slot, load_scalar(rechecked.first, r))
        store_scalar(nearest.second, slot, load_scalar(rechecked.second, r))
        store_scalar(nearest.labels, slot, load_scalar(rechecked.labels, r))
    for r in range(count if search.needs_distances else 0):
        if load_scalar(nearest.first, r) < load_scalar(nearest.second, r):  # a tie must remain one
            i, k = load_scalar(row_indices, r), np.intp(load_scalar(nearest.labels, r))
            distance = compute_squared_distance(rows.data, i, get_row_scale(rows, i), search.centers, k)
            store_scalar(nearest.first, r, distance)
