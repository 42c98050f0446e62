"""Log-densities of a few wide rows under full covariances, with features in the SIMD lanes.

A register block costs the same for one row as for all its lanes. This density skips the lanes that are padding.
"""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_buffer
from ...engine.cpu import REGISTER_BLOCK_BYTES
from ...engine.jit_functions import JitValue, jit_allocating, jit_function, jit_inline
from ...engine.memory import (
    broadcast_scalar,
    get_register_block_lanes,
    get_register_lanes,
    load_masked_vector,
    load_scalar,
    load_vector,
    store_scalar,
    store_vector,
)
from ...engine.simd import add_square, multiply_add, reduce_sum, sum_four_vectors
from ..mixture.recording import skip_loading
from ..mixture.responsibilities import (
    accumulate_statistics,
    add_log_densities,
    load_coefficients,
    make_density_workspace,
    skip_statistics,
)
from ..rows import MAX_BLOCK_LANES
from .density import MAX_SQUARED_DISTANCE
from .full import FullWhitener

MIN_COLUMNS = 32  # with fewer, the horizontal sums cost more than the padding
LANES_PER_ROW = 4  # a row here costs about as much as this many lanes of a register block


class RowwiseDensity(NamedTuple):
    data: np.ndarray
    whitener: FullWhitener  # already loaded
    degrees: np.ndarray  # (n_components,) for Student-t components; empty for Gaussians


def count_rowwise_rows(whitener: FullWhitener) -> int:
    """Return the largest row count for which `RowwiseDensity` is faster than a register block."""
    is_wide = whitener.means.shape[1] >= MIN_COLUMNS
    return is_wide * REGISTER_BLOCK_BYTES // whitener.means.itemsize // LANES_PER_ROW


accumulate_statistics.register(RowwiseDensity)(skip_statistics)
load_coefficients.register(RowwiseDensity)(skip_loading)


@make_density_workspace.register(RowwiseDensity)
@jit_allocating
def _allocate_deltas(density: RowwiseDensity, n_components: int, tile_rows: int, arena: np.ndarray) -> np.ndarray:
    return allocate_buffer(arena, density.data.shape[1] + MAX_BLOCK_LANES, density.whitener.means)


@jit_inline
def _whiten_four_features(whitener: FullWhitener, k: int, j: int, deltas: np.ndarray) -> JitValue:
    """Return z for the features `j:j + 4` of component `k`, as a vector of four lanes."""
    (_, factors, biases, _), d, width = whitener, whitener.means.shape[1], get_register_lanes(deltas)
    row, start, end = k * d + j, (k * d + j) * d, (j + 4) // width * width
    z0 = broadcast_scalar(deltas, load_scalar(biases, row) / width)
    z1 = broadcast_scalar(deltas, load_scalar(biases, row + 1) / width)
    z2 = broadcast_scalar(deltas, load_scalar(biases, row + 2) / width)
    z3 = broadcast_scalar(deltas, load_scalar(biases, row + 3) / width)
    for i in range(0, end, width):
        x = load_vector(deltas, i)
        z0 = multiply_add(x, load_vector(factors, start + i), z0)
        z1 = multiply_add(x, load_vector(factors, start + d + i), z1)
        z2 = multiply_add(x, load_vector(factors, start + 2 * d + i), z2)
        z3 = multiply_add(x, load_vector(factors, start + 3 * d + i), z3)
    if end < j + 4:
        x, count = load_vector(deltas, end), j + 4 - end
        z0 = multiply_add(x, load_masked_vector(deltas, factors, start + end, count), z0)
        z1 = multiply_add(x, load_masked_vector(deltas, factors, start + d + end, count), z1)
        z2 = multiply_add(x, load_masked_vector(deltas, factors, start + 2 * d + end, count), z2)
        z3 = multiply_add(x, load_masked_vector(deltas, factors, start + 3 * d + end, count), z3)
    return sum_four_vectors(z0, z1, z2, z3)


@jit_inline
def _compute_log_density(density: RowwiseDensity, i: int, k: int, deltas: np.ndarray) -> float:
    """Return the log-density of row `i` under component `k`, without its constant."""
    X, (means, factors, biases, _), d = density.data, density.whitener, density.data.shape[1]
    for j in range(0, d, get_register_lanes(X)):
        delta = load_masked_vector(X, X, i * d + j, d - j) - load_masked_vector(X, means, k * d + j, d - j)
        store_vector(deltas, j, delta)
    zero, squared_distance = broadcast_scalar(X, 0), 0.0
    for j in range(d % 4):
        z = np.float64(load_scalar(biases, k * d + j))
        for c in range(j + 1):
            z += load_scalar(deltas, c) * load_scalar(factors, (k * d + j) * d + c)
        squared_distance += z * z
    squares = sum_four_vectors(zero, zero, zero, zero)
    for j in range(d % 4, d, 4):
        squares = add_square(_whiten_four_features(density.whitener, k, j, deltas), squares)
    squared_distance += reduce_sum(squares)
    squared_distance = squared_distance if squared_distance < MAX_SQUARED_DISTANCE else MAX_SQUARED_DISTANCE
    if len(density.degrees):
        return -(density.degrees[k] + d) / 2 * np.log1p(squared_distance / density.degrees[k])
    return -squared_distance / 2


@add_log_densities.register(RowwiseDensity)
@jit_function
def _add_rowwise_log_densities(
    density: RowwiseDensity, row_indices: np.ndarray, first: int, deltas: np.ndarray, log_probs: np.ndarray
) -> None:
    """The rows must be consecutive. Padding lanes keep their constants, and the pass ignores them."""
    n_components, width = len(density.whitener.means), get_register_block_lanes(log_probs)
    first_row, last_row = load_scalar(row_indices, first), load_scalar(row_indices, first + width - 1)
    for k in range(n_components):
        for i in range(first_row, last_row + 1):
            index = first * n_components + k * width + i - first_row
            store_scalar(log_probs, index, load_scalar(log_probs, index) + _compute_log_density(density, i, k, deltas))
