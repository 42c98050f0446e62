"""The layout of Gaussian log-density coefficients, and their rounding to the precision of the rows.

A component's coefficients are its constant, its mean, the reference point about which moments are accumulated, and
its whitening matrix W. W is the inverse Cholesky factor of the covariance: a lower triangular matrix, or its
diagonal.
"""

from typing import Any

import numpy as np

from ...engine.jit_functions import jit_function, jit_inline
from ...engine.memory import load_scalar, store_scalar

HALF_LOG_TAU = float(np.log(2 * np.pi) / 2)


@jit_inline
def get_coefficient_offsets(d: int) -> tuple[int, int, int]:
    """Return the column offsets of the mean, the reference point and the whitening matrix."""
    return 1, 1 + d, 1 + 2 * d


@jit_function
def compute_log_product(values: np.ndarray, offset: int, stride: int, count: int) -> float:
    """Return the sum of the logarithms of `values[offset::stride][:count]`, with as few `log` calls as possible."""
    total, product = 0.0, 1.0
    for j in range(count):
        product *= load_scalar(values, offset + j * stride)
        if not 1e-100 < product < 1e100:
            total, product = total + np.log(product), 1.0
    return total + np.log(product)


@jit_function
def round_coefficients(whitener: Any, coefficients: np.ndarray, constants: np.ndarray) -> None:
    """Fill the arrays of `whitener` from `coefficients`, (n_components, n_coefficients).

    Adds log |W| - d/2 log 2 pi, computed from the rounded W, to `constants`, (n_components,).
    """
    means, factors, biases, reference_points = whitener
    n_components, d = means.shape
    mean_offset, reference_offset, whitener_offset = get_coefficient_offsets(d)
    size = factors.size // n_components
    is_matrix = size > d
    for k in range(n_components):
        row = k * coefficients.shape[1]
        for j in range(d):
            store_scalar(means, k * d + j, load_scalar(coefficients, row + mean_offset + j))
            store_scalar(reference_points, k * d + j, load_scalar(coefficients, row + reference_offset + j))
        for i in range(size):
            store_scalar(factors, k * size + i, load_scalar(coefficients, row + whitener_offset + i))
        constants[k] += compute_log_product(factors, k * size, d + 1 if is_matrix else 1, d) - d * HALF_LOG_TAU
        if means.itemsize == 4:
            for j in range(d):
                factor, bias = row + whitener_offset + (j * d if is_matrix else 0), 0.0
                for i in range(0 if is_matrix else j, j + 1):
                    bias += load_scalar(coefficients, factor + i) * (
                        load_scalar(means, k * d + i) - load_scalar(coefficients, row + mean_offset + i)
                    )
                store_scalar(biases, k * d + j, bias)
