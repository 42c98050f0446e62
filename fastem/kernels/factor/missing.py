"""The corrections of a factor analyzer for one row with missing values, in float64.

Let w_j be column j of the projection W, and y = W delta with delta = 0 in the missing columns. In the basis of W, the
factors have the posterior precision P = I - sum_missing psi_j w_j w_j' and the posterior mean z = inv(P) y. A missing
delta_j has the mean psi_j w_j' z, and the covariance psi_j inv(P) w_j with the factors.
"""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_zeroed_buffer
from ...engine.jit_functions import jit_allocating, jit_function, jit_inline
from ...engine.memory import broadcast_scalar, get_register_lanes, load_scalar, load_vector, store_scalar, store_vector
from ...engine.simd import multiply_add
from ..cholesky import invert_cholesky
from ..gaussian.coefficients import HALF_LOG_TAU, compute_log_product
from ..rows import MAX_FLOAT64_LANES
from .layout import FACTORS, PRODUCTS, SQUARES, VARIANCES, get_padded_length, get_vector_offset

# Indices in a feature's record: sqrt(psi_j), what its absence adds to the log-density constant, and sqrt(psi_j) w_j.
DEVIATION, CORRECTION, WHITENED = range(3)
MIN_PRECISION = 1e-14  # the rounding error of P


class FactorPosterior(NamedTuple):
    """Scratch memory for the posterior of one row's factors."""

    mean: np.ndarray  # (q,)
    matrix: np.ndarray  # (q * q,) and padding: P, and later its inverse
    whitener: np.ndarray  # like `matrix`: the inverse Cholesky factor of P
    floors: np.ndarray  # (q,)
    scratch: np.ndarray  # (q,) and padding


@jit_allocating
def allocate_posterior(n_factors: int, arena: np.ndarray, like: np.ndarray) -> FactorPosterior:
    size = n_factors * n_factors + MAX_FLOAT64_LANES
    floors = allocate_zeroed_buffer(arena, n_factors, like)
    for f in range(n_factors):
        floors[f] = MIN_PRECISION
    return FactorPosterior(
        allocate_zeroed_buffer(arena, n_factors, like),
        allocate_zeroed_buffer(arena, size, like),
        allocate_zeroed_buffer(arena, size, like),
        floors,
        allocate_zeroed_buffer(arena, n_factors + MAX_FLOAT64_LANES, like),
    )


@jit_function
def load_feature_records(coefficients: np.ndarray, d: int, n_factors: int, records: np.ndarray) -> None:
    """Fill the flat `records`, (d, WHITENED + n_factors), from the `coefficients` of one component."""
    for j in range(d):
        record, deviation = j * (WHITENED + n_factors), np.sqrt(coefficients[get_vector_offset(VARIANCES, d) + j])
        records[record + DEVIATION], records[record + CORRECTION] = deviation, HALF_LOG_TAU + np.log(deviation)
        for f in range(n_factors):
            records[record + WHITENED + f] = deviation * coefficients[get_vector_offset(FACTORS + f, d) + j]


@jit_function
def compute_posterior(records: np.ndarray, columns: np.ndarray, posterior: FactorPosterior) -> float:
    """Condition on a row that lacks `columns`. `posterior.mean` holds y on entry, and z on return.

    Return what the row's log-density needs in addition to the complete row's constant and -delta' inv(Psi) delta / 2.
    """
    mean, matrix, whitener, floors, scratch = posterior
    q = len(mean)
    for f in range(q):
        for c in range(0, f + 1, get_register_lanes(matrix)):  # the lower triangle; later rows overwrite the excess
            products = broadcast_scalar(matrix, 0)
            for index in range(len(columns)):
                record = load_scalar(columns, index) * (WHITENED + q) + WHITENED
                products = multiply_add(load_vector(records, record + c), -load_scalar(records, record + f), products)
            store_vector(matrix, f * q + c, products)
        matrix[f * q + f] += 1
    invert_cholesky(matrix, 0, q, floors, whitener, scratch)
    total = compute_log_product(whitener, 0, q + 1, q)
    for index in range(len(columns)):
        total += load_scalar(records, load_scalar(columns, index) * (WHITENED + q) + CORRECTION)
    for f in range(q):
        whitened = 0.0
        for c in range(f + 1):
            whitened += load_scalar(whitener, f * q + c) * load_scalar(mean, c)
        store_scalar(scratch, f, whitened)
        total += whitened * whitened / 2
    for c in range(q):
        value = 0.0
        for f in range(c, q):
            value += load_scalar(whitener, f * q + c) * load_scalar(scratch, f)
        store_scalar(mean, c, value)
    return total


@jit_inline
def _multiply_vector(matrix: np.ndarray, vector: np.ndarray, offset: int, stride: int, q: int, out: np.ndarray) -> None:
    """Write the rows of the flat (q, q) `matrix`, weighted by `vector[offset::stride]` and summed, to `out`."""
    for c in range(0, q, get_register_lanes(out)):
        products = broadcast_scalar(out, 0)
        for f in range(q):
            products = multiply_add(load_vector(matrix, f * q + c), load_scalar(vector, offset + f * stride), products)
        store_vector(out, c, products)


@jit_function
def impute_row(
    records: np.ndarray,
    columns: np.ndarray,
    posterior: FactorPosterior,
    weight: float,
    d: int,
    deltas: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Write the conditional means of `columns` to `deltas`, and add their covariances, times `weight`, to `sums`.

    `posterior` is the result of `compute_posterior`, and `sums` are those of one component.
    """
    mean, matrix, whitener, _, scratch = posterior
    q, length = len(mean), get_padded_length(d)
    for f in range(q):
        _multiply_vector(whitener, whitener, f, q, q, matrix[f * q :])
    for index in range(len(columns)):
        j = load_scalar(columns, index)
        record = j * (WHITENED + q)
        deviation, whitened_mean, whitened_variance = load_scalar(records, record + DEVIATION), 0.0, 1.0
        _multiply_vector(matrix, records, record + WHITENED, 1, q, scratch)
        for f in range(q):
            loading, offset = load_scalar(records, record + WHITENED + f), (PRODUCTS + f) * length + j
            whitened_mean += loading * load_scalar(mean, f)
            whitened_variance += loading * load_scalar(scratch, f)
            store_scalar(sums, offset, load_scalar(sums, offset) + weight * deviation * load_scalar(scratch, f))
        sums[SQUARES * length + j] += weight * deviation * deviation * whitened_variance
        store_scalar(deltas, j, deviation * whitened_mean)
