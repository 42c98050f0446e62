"""Inverse Cholesky factors of many small matrices.

LAPACK is not used: its threads would make results depend on the thread count, and would compete with Numba's.
"""

import math

import numpy as np

from ..engine.blocks import partition_rows
from ..engine.buffers import allocate_scratch
from ..engine.jit import parallel_kernel
from ..engine.jit_functions import jit_function
from ..engine.memory import (
    accumulate_vector,
    broadcast_scalar,
    get_register_lanes,
    load_masked_vector,
    load_scalar,
    store_scalar,
)
from ..engine.simd import multiply_add, reduce_sum
from .rows import MAX_FLOAT64_LANES

# A pivot's floor is at least this factor times the observed relative rounding error, which is capped.
ERROR_FLOOR_FACTOR, MAX_RELATIVE_ERROR = 10.0, 1e-4
MIN_RELATIVE_FLOOR = 1e-15  # a floor below this fraction of the explained variance would be lost to rounding


@jit_function
def invert_cholesky(
    matrix: np.ndarray, offset: int, d: int, floors: np.ndarray, inverse: np.ndarray, lower: np.ndarray
) -> int:
    """Write the inverse Cholesky factor of the (d, d) matrix at the flat `offset` of `matrix` to `inverse`, row-major.

    Pivot i is the variance of feature i conditional on the preceding features. If it is below `floors[i]`, the diagonal
    of `matrix` is increased in place to reach the floor. `floors` is (d,), or empty for no floors. `inverse` needs
    d * d + MAX_FLOAT64_LANES elements, and the workspace `lower` needs d.

    Return the number of pivots raised, or -1 if the matrix is not positive definite.
    """
    n_raised, relative_error = 0, 0.0
    for i in range(d):
        diagonal_index, explained = offset + i * d + i, 0.0
        for j in range(i):  # row i of the factor = the partial inverse times row i of the matrix
            products = broadcast_scalar(lower, 0)
            for c in range(0, j + 1, get_register_lanes(lower)):
                row = load_masked_vector(lower, matrix, offset + i * d + c, j + 1 - c)
                products = multiply_add(row, load_masked_vector(lower, inverse, j * d + c, j + 1 - c), products)
            store_scalar(lower, j, reduce_sum(products))
            explained += load_scalar(lower, j) ** 2
        if len(floors):
            variance = load_scalar(matrix, diagonal_index)
            if variance > 0:  # a negative pivot measures the rounding error, which a smaller floor would amplify
                relative_error = max(relative_error, min(explained / variance - 1, MAX_RELATIVE_ERROR))
            floor = max(
                load_scalar(floors, i), ERROR_FLOOR_FACTOR * relative_error * variance, MIN_RELATIVE_FLOOR * explained
            )
            if variance - explained < floor:
                store_scalar(matrix, diagonal_index, explained + floor)
                n_raised += 1
        pivot = load_scalar(matrix, diagonal_index) - explained
        if not pivot > 0:
            return -1
        scale = 1 / np.sqrt(pivot)
        for c in range(d):
            store_scalar(inverse, i * d + c, 0.0)
        for j in range(i):
            for c in range(0, j + 1, get_register_lanes(lower)):
                row = load_masked_vector(lower, inverse, j * d + c, j + 1 - c)
                accumulate_vector(inverse, i * d + c, row * (-scale * load_scalar(lower, j)))
        store_scalar(inverse, i * d + i, scale)
    return n_raised


@parallel_kernel
def _invert_cholesky_kernel(block: int, start: int, stop: int, covariances: np.ndarray) -> None:
    """Replace `covariances[start:stop]`, (n_matrices, d, d), by their inverse Cholesky factors, or NaN on failure."""
    d = covariances.shape[1]
    inverse, lower = allocate_scratch(d * d + MAX_FLOAT64_LANES, covariances), allocate_scratch(d, covariances)
    for k in range(start, stop):
        is_valid = invert_cholesky(covariances, k * d * d, d, lower[:0], inverse, lower) >= 0
        for offset in range(d * d):
            store_scalar(covariances, k * d * d + offset, load_scalar(inverse, offset) if is_valid else np.nan)


def compute_inverse_cholesky(covariances: np.ndarray) -> np.ndarray:
    """Return lower triangular W with W C W' = I for each C in `covariances`, (..., d, d), in float64.

    W is NaN where C is not positive definite.
    """
    d = covariances.shape[-1]
    batch = np.array(covariances, np.float64, order="C").reshape(math.prod(covariances.shape[:-2]), d, d)
    _invert_cholesky_kernel(partition_rows(len(batch), 4 * d * d * (d + 32), grain=1), batch)
    return batch.reshape(covariances.shape)
