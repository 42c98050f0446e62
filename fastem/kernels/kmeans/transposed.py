"""Lloyd's pass without bounds, for a small dataset that stays transposed between passes.

With few centers and features, computing every row's distances is faster than selecting and gathering the rows whose
bounds have expired.
"""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_scratch
from ...engine.jit_functions import jit_allocating, jit_function
from ...engine.memory import get_register_block_lanes, load_register_block, load_scalar, store_vector
from ...engine.simd import find_first_set_bit, pack_mask, select_lanes
from ..rows import MAX_BLOCK_LANES, Rows, load_all_tiles, make_lane_mask, round_up_to_multiple
from .lloyd import TIED_GAP, HamerlyBounds, move_row
from .nearest import find_nearest_in_tile

# Within these limits a run takes about 25% less time than with bounds. Above them, bounds are as fast.
MAX_CENTERS, MAX_CENTER_BYTES = 40, 6000
MAX_DATA_BYTES = 1 << 21  # keeps each thread's copy in its core's cache


class TransposedRows(NamedTuple):
    """The rows as tiles, and their labels. Both are empty if Hamerly's bounds are faster."""

    tiles: np.ndarray
    labels: np.ndarray  # floating point, for comparison in register blocks


@jit_allocating
def make_transposed_rows(rows: Rows, n_centers: int) -> TransposedRows:
    X = rows.data
    n_rows, d = X.shape
    row_bytes = d * X.itemsize
    if n_centers > MAX_CENTERS or n_centers * row_bytes > MAX_CENTER_BYTES or n_rows * row_bytes > MAX_DATA_BYTES:
        return TransposedRows(allocate_scratch(0, X), allocate_scratch(0, X))
    size = round_up_to_multiple(n_rows, MAX_BLOCK_LANES)
    tiles = allocate_scratch(size * d + 4 * MAX_BLOCK_LANES, X)
    load_all_tiles(rows, tiles)
    return TransposedRows(tiles, allocate_scratch(size, X))


@jit_function
def reassign_transposed(
    rows: Rows, transposed: TransposedRows, centers: np.ndarray, bounds: HamerlyBounds, sums: np.ndarray
) -> None:
    """Do what `reassign_range` does for all rows, except that the stored bound gaps only mark ties."""
    (n_rows, d), width = rows.data.shape, get_register_block_lanes(transposed.tiles)
    is_first = not len(bounds.gap_decrements)
    for first in range(0, n_rows, width):
        min_distance, second, label = find_nearest_in_tile(
            transposed.tiles, first * d, centers, (transposed.tiles, 0, 0)
        )
        changed = -1 if is_first else ~pack_mask(label == load_register_block(transposed.labels, first))
        store_vector(transposed.labels, first, label)
        store_vector(bounds.bound_gaps, first, select_lanes(second > min_distance, second, TIED_GAP))
        changed &= make_lane_mask(min(width, n_rows - first))
        while changed:
            i = first + find_first_set_bit(changed)
            changed &= changed - 1
            old = -1 if is_first else load_scalar(bounds.labels, i)
            move_row(rows, i, old, np.intp(load_scalar(transposed.labels, i)), bounds, sums)
