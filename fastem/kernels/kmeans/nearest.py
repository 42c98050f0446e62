"""The nearest-center search interface, and its direct implementation, |x - c|² = Σ_j (x_j - c_j)².

`centers` is (n_centers, n_features). A tile is a transposed set of rows, (n_features, n_lanes), with one row per
SIMD lane.
"""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_scratch
from ...engine.jit_functions import JitValue, generic, jit_allocating, jit_function, jit_inline
from ...engine.memory import (
    broadcast_register_block,
    get_register_block_lanes,
    load_register_block,
    load_scalar,
    store_vector,
)
from ...engine.simd import add_square, select_lanes, select_max, select_min
from ..rows import MAX_BLOCK_LANES, Rows, advance_prefetch_cursor, load_scaled_tile, make_prefetch_cursor, prefetch_step
from .rowwise import fill_rowwise_distances, should_use_rowwise

BATCH_ROWS = 4 * MAX_BLOCK_LANES


class NearestCenters(NamedTuple):
    """Search results for a batch; each array is (BATCH_ROWS,).

    `first` is the squared distance to the nearest center, and `second` is a lower bound on that to any other center.
    """

    first: np.ndarray
    second: np.ndarray
    labels: np.ndarray


@jit_allocating
def allocate_nearest_centers(like: np.ndarray) -> NearestCenters:
    return NearestCenters(
        allocate_scratch(BATCH_ROWS, like), allocate_scratch(BATCH_ROWS, like), np.empty(BATCH_ROWS, np.int32)
    )


@jit_inline
def compute_rounding_tolerance(rows: Rows, like: np.ndarray) -> float:
    """Return a relative tolerance that covers a distance's rounding and several hundred decrements of a bound gap."""
    return (rows.data.shape[1] + 256) * (2.0**-23 if like.itemsize == 4 else 2.0**-52)


@generic
def allocate_search_workspace(search: JitValue) -> JitValue:
    """Return the scratch memory that `find_two_nearest` needs for `search`."""


@generic
def find_two_nearest(
    search: JitValue, rows: Rows, row_indices: np.ndarray, count: int, workspace: JitValue, nearest: NearestCenters
) -> None:
    """Fill `nearest` for `row_indices[:count]`, which must be ascending and padded, with `count <= BATCH_ROWS`.

    Ties go to the lower label.
    """


class DirectSearch(NamedTuple):
    """A search that computes the distance to every center from differences."""

    centers: np.ndarray


@allocate_search_workspace.register(DirectSearch)
@jit_allocating
def allocate_search_tile(search: DirectSearch) -> np.ndarray:
    return allocate_scratch((search.centers.shape[1] + 4) * get_register_block_lanes(search.centers), search.centers)


@jit_inline
def compute_tile_distances(tile: np.ndarray, offset: int, centers: np.ndarray, k: int, cursor: JitValue) -> JitValue:
    """Return the squared distances from the tile at `tile[offset:]` to center `k`, prefetching through `cursor`."""
    d, squared_distances = centers.shape[1], broadcast_register_block(tile, 0)
    for j in range(d):
        prefetch_step(cursor, j)
        squared_distances = add_square(
            load_register_block(tile, offset + j * get_register_block_lanes(tile)) - load_scalar(centers, k * d + j),
            squared_distances,
        )
    return squared_distances


@jit_inline
def compute_four_tile_distances(
    tile: np.ndarray, offset: int, centers: np.ndarray, k: int, cursor: JitValue
) -> JitValue:
    """Return `compute_tile_distances` for centers `k:k + 4`, which share each load of the tile."""
    d = centers.shape[1]
    s0 = s1 = s2 = s3 = broadcast_register_block(tile, 0)
    for j in range(d):
        prefetch_step(cursor, 2 * j)
        prefetch_step(cursor, 2 * j + 1)
        x, c = load_register_block(tile, offset + j * get_register_block_lanes(tile)), k * d + j
        s0 = add_square(x - load_scalar(centers, c), s0)
        s1 = add_square(x - load_scalar(centers, c + d), s1)
        s2 = add_square(x - load_scalar(centers, c + 2 * d), s2)
        s3 = add_square(x - load_scalar(centers, c + 3 * d), s3)
    return s0, s1, s2, s3


@jit_inline
def update_two_nearest(best_two: JitValue, distance: JitValue, k: int) -> JitValue:
    """Return `best_two`, (first, second, label), updated in each lane with the `distance` to center `k`."""
    first, second, label = best_two
    return (
        select_min(distance, first),
        select_min(select_max(distance, first), second),
        select_lanes(distance < first, k, label),
    )


@jit_inline
def _count_unrolled_centers(centers: np.ndarray) -> int:
    """Return how many centers are processed four at a time: none for few features, where that only spills registers."""
    return len(centers) // 4 * 4 if centers.shape[1] > 4 else 0


@jit_inline
def find_nearest_in_tile(tile: np.ndarray, offset: int, centers: np.ndarray, cursor: JitValue) -> JitValue:
    """Return the two smallest squared distances and the label for each row of the tile at `tile[offset:]`."""
    d, infinity = centers.shape[1], broadcast_register_block(tile, np.inf)
    best_two = infinity, infinity, broadcast_register_block(tile, 0)
    for k in range(0, _count_unrolled_centers(centers), 4):
        s0, s1, s2, s3 = compute_four_tile_distances(tile, offset, centers, k, cursor)
        cursor = advance_prefetch_cursor(cursor, 2 * d)
        best_two = update_two_nearest(
            update_two_nearest(update_two_nearest(update_two_nearest(best_two, s0, k), s1, k + 1), s2, k + 2), s3, k + 3
        )
    for k in range(_count_unrolled_centers(centers), len(centers)):
        best_two = update_two_nearest(best_two, compute_tile_distances(tile, offset, centers, k, cursor), k)
        cursor = advance_prefetch_cursor(cursor, d)
    return best_two


@find_two_nearest.register(DirectSearch)
@jit_function
def find_nearest_direct(
    search: DirectSearch, rows: Rows, row_indices: np.ndarray, count: int, tile: np.ndarray, nearest: NearestCenters
) -> None:
    centers = search.centers
    n_centers, d = centers.shape
    infinity = broadcast_register_block(tile, np.inf)
    for r in range(0, count, get_register_block_lanes(tile)):
        if should_use_rowwise(centers):
            best_two = infinity, infinity, broadcast_register_block(tile, 0)
            fill_rowwise_distances(rows, row_indices, r, count, centers, tile)
            for k in range(n_centers):
                best_two = update_two_nearest(
                    best_two, load_register_block(tile, k * get_register_block_lanes(tile)), k
                )
        else:
            load_scaled_tile(rows, row_indices, r, tile, 0)
            cursor = make_prefetch_cursor(
                rows.data, row_indices, r, count, (n_centers - _count_unrolled_centers(centers) // 2) * d
            )
            best_two = find_nearest_in_tile(tile, 0, centers, cursor)
        store_vector(nearest.first, r, best_two[0])
        store_vector(nearest.second, r, best_two[1])
        store_vector(nearest.labels, r, best_two[2])
