"""D_ik = Σ_j (x_ij - c_kj)² for a few wide rows, computed one (row, center) pair at a time.

A tile would be mostly padding. The kernel reads the centers once, in place, and needs nothing derived from them.
"""

import numpy as np

from ...engine.cpu import REGISTER_BYTES, REGISTERS_PER_BLOCK
from ...engine.jit import serial_kernel
from ...engine.jit_functions import JitValue, jit_inline
from ...engine.memory import broadcast_scalar, get_register_lanes, load_masked_vector, load_vector, store_scalar
from ...engine.simd import add_square, reduce_sum
from ..rows import Csr, Rows, get_row_scale

MIN_CENTER_ELEMENTS = 2**12  # with fewer, a tile takes less time than the call overhead
MIN_COLUMNS = 16  # fewer would not fill a register
PAIR_OVERHEAD = 10  # cost of a horizontal register sum, in vector operations


def should_use_pairwise(rows: Rows, centers: np.ndarray) -> bool:
    """Return whether pairwise distances take fewer vector operations than one tile."""
    d = centers.shape[1]
    if centers.size < MIN_CENTER_ELEMENTS or d < MIN_COLUMNS or isinstance(rows.data, Csr):
        return False
    return len(rows.data) * (d * rows.data.itemsize / REGISTER_BYTES + PAIR_OVERHEAD) < d * REGISTERS_PER_BLOCK / 2


@jit_inline
def _add_squares(x: JitValue, values: JitValue, sums: JitValue) -> JitValue:
    """Return each of the four `sums` plus the squared difference between one of the four `values` and `x`."""
    return (
        add_square(values[0] - x, sums[0]),
        add_square(values[1] - x, sums[1]),
        add_square(values[2] - x, sums[2]),
        add_square(values[3] - x, sums[3]),
    )


@jit_inline
def compute_four_distances(rows: Rows, i: int, centers: np.ndarray, indices: JitValue, has_norms: bool) -> JitValue:
    """Return the lanes of the squared distances from row `i` to four centers, and those of their squared norms.

    `has_norms` must be a compile-time constant.
    """
    X, scale, d, width = rows.data, get_row_scale(rows, i), centers.shape[1], get_register_lanes(centers)
    a, b, c, e = indices[0] * d, indices[1] * d, indices[2] * d, indices[3] * d
    zero, end = broadcast_scalar(centers, 0), d // width * width
    distances = norms = zero, zero, zero, zero
    for j in range(0, end, width):
        values = (
            load_vector(centers, a + j),
            load_vector(centers, b + j),
            load_vector(centers, c + j),
            load_vector(centers, e + j),
        )
        distances = _add_squares(load_vector(X, i * d + j) * scale, values, distances)
        if has_norms:
            norms = _add_squares(zero, values, norms)
    if end < d:
        values = (
            load_masked_vector(X, centers, a + end, d - end),
            load_masked_vector(X, centers, b + end, d - end),
            load_masked_vector(X, centers, c + end, d - end),
            load_masked_vector(X, centers, e + end, d - end),
        )
        distances = _add_squares(load_masked_vector(X, X, i * d + end, d - end) * scale, values, distances)
        norms = _add_squares(zero, values, norms)
    return distances, norms


@jit_inline
def store_four_sums(out: np.ndarray, offset: int, indices: JitValue, lanes: JitValue) -> None:
    store_scalar(out, offset + indices[0], reduce_sum(lanes[0]))
    store_scalar(out, offset + indices[1], reduce_sum(lanes[1]))
    store_scalar(out, offset + indices[2], reduce_sum(lanes[2]))
    store_scalar(out, offset + indices[3], reduce_sum(lanes[3]))


@serial_kernel
def _fill_pairwise_distances(rows: Rows, centers: np.ndarray, out: np.ndarray) -> None:
    n_rows, last = len(rows.data), len(centers) - 1
    for k in range(0, len(centers), 4):
        indices = k, min(k + 1, last), min(k + 2, last), min(k + 3, last)
        for i in range(n_rows):
            if i == 0 and len(out) > n_rows:
                distances, norms = compute_four_distances(rows, i, centers, indices, True)
                store_four_sums(out, n_rows * len(centers), indices, norms)
            else:
                distances = compute_four_distances(rows, i, centers, indices, False)[0]
            store_four_sums(out, i * len(centers), indices, distances)


def compute_pairwise_squared_distances(rows: Rows, centers: np.ndarray, adds_norms: bool = False) -> np.ndarray:
    """Return the squared distances, (n_rows, n_centers). With `adds_norms`, a last row has the squared norms."""
    out = np.empty((len(rows.data) + adds_norms, len(centers)), centers.dtype)
    _fill_pairwise_distances(rows, centers, out)
    return out
