"""Weighted moments of features and target, and linear predictions, accumulated in float64 for any input dtype."""

import numpy as np

from ..engine.blocks import partition_rows
from ..engine.buffers import allocate_arena, allocate_scratch
from ..engine.jit import parallel_kernel
from ..engine.memory import (
    broadcast_scalar,
    get_register_block_lanes,
    get_register_lanes,
    load_masked_vector,
    load_scalar,
    store_scalar,
    store_vector,
)
from ..engine.simd import multiply_add, reduce_sum
from .gaussian.density import count_moments
from .gaussian.full import FullWhitener, add_outer_products, allocate_centered_buffer
from .rows import (
    MAX_BLOCK_LANES,
    MAX_FLOAT64_LANES,
    Rows,
    fill_index_range,
    get_row_weight,
    load_tile,
    round_up_to_multiple,
)

TILE_ROWS = 4 * MAX_BLOCK_LANES  # rows whose products accumulate in registers before they are added to memory


@parallel_kernel
def _accumulate_moments_kernel(
    block: int, start: int, stop: int, rows: Rows, y: np.ndarray, covariance: FullWhitener, sums: np.ndarray
) -> None:
    """Add Σ w (z - a) and Σ w (z - a)(z - a)' over rows `start:stop` to `sums[block]`, for z = [x, y].

    These are the statistics of one Gaussian about the reference point a, which `covariance` holds. `rows.data` is
    (n_rows, d - 1), and `y` is (n_rows,) in float64.
    """
    X = rows.data
    d = covariance.means.shape[1]
    width = get_register_block_lanes(y)
    joint_buffer = allocate_scratch(width * d + MAX_FLOAT64_LANES, y)
    joint_rows = joint_buffer[: width * d].reshape((width, d))
    tile = allocate_scratch((d + 4) * TILE_ROWS, y)
    weights = allocate_scratch(TILE_ROWS, y)
    centered = allocate_centered_buffer(covariance, TILE_ROWS, allocate_arena(0))
    row_indices = np.empty(MAX_BLOCK_LANES, np.intp)
    fill_index_range(row_indices, 0, width)
    for first_row in range(start, stop, TILE_ROWS):
        n_rows = round_up_to_multiple(min(TILE_ROWS, stop - first_row), width)
        for first in range(0, n_rows, width):
            for lane in range(width):
                i = min(first_row + first + lane, stop - 1)
                for j in range(0, d - 1, get_register_lanes(y)):
                    store_vector(joint_buffer, lane * d + j, load_masked_vector(y, X, i * (d - 1) + j, d - 1 - j))
                store_scalar(joint_buffer, (lane + 1) * d - 1, load_scalar(y, i))
                store_scalar(weights, first + lane, get_row_weight(rows, i) if first_row + first + lane < stop else 0.0)
            load_tile(joint_rows, row_indices, 0, tile, first * d)
        add_outer_products(covariance, 0, (tile, n_rows, weights), 0.0, centered, sums[block], 0)


def compute_joint_moments(rows: Rows, y: np.ndarray, reference_point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted first, (d,), and second, (d, d), moment sums of [X, y] about `reference_point`, (d,).

    Only the lower triangle of the second is valid.
    """
    d = len(reference_point)
    padded_size = round_up_to_multiple(d, 4)  # products are summed four columns at a time
    partition = partition_rows(len(y), (d + 8) ** 2, padded_size * padded_size)
    sums = np.zeros((partition.n_blocks, count_moments(d, True)))
    covariance = FullWhitener(
        np.empty((1, d)), np.empty((0, 0, 0)), np.empty(0), np.append(reference_point, np.zeros(4))
    )
    _accumulate_moments_kernel(partition, rows, y, covariance, sums)
    sums = sums.sum(0)
    return sums[:d], sums[padded_size:].reshape(padded_size, padded_size)[:d, :d]


@parallel_kernel
def _predict_linear_kernel(
    block: int, start: int, stop: int, X: np.ndarray, coef: np.ndarray, intercept: float, out: np.ndarray
) -> None:
    """Set `out[i] = X[i] @ coef + intercept` for rows `start:stop`; `X` is (n_rows, d), and `coef` (d,) in float64."""
    d = X.shape[1]
    for i in range(start, stop):
        sums = broadcast_scalar(coef, 0)
        for j in range(0, d, get_register_lanes(coef)):
            sums = multiply_add(
                load_masked_vector(coef, X, i * d + j, d - j), load_masked_vector(coef, coef, j, d - j), sums
            )
        store_scalar(out, i, reduce_sum(sums) + intercept)


def predict_linear(X: np.ndarray, coef: np.ndarray, intercept: float) -> np.ndarray:
    """Return `X @ coef + intercept` in the dtype of `X`, accumulated in float64 because large offsets cancel."""
    out = np.empty(len(X), X.dtype)
    _predict_linear_kernel(partition_rows(len(X), 8 * X.shape[1]), X, coef, intercept, out)
    return out
