"""Single-threaded log-density of a Gaussian mixture from weights, means and covariances, for compiled callers."""

import numpy as np

from ...engine.buffers import allocate_scratch
from ...engine.jit import serial_kernel
from ..cholesky import invert_cholesky
from ..mixture.responsibilities import EStepPass, RowGrouping, RowOutputs, _prepare_pass, _run_pass_range
from ..rows import MAX_BLOCK_LANES, MAX_FLOAT64_LANES
from .coefficients import get_coefficient_offsets
from .density import GaussianDensity
from .full import FullWhitener


@serial_kernel
def score_gaussian_rows(
    X: np.ndarray, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, out: np.ndarray
) -> bool:
    """Write the log-density of each row of `X`, (n_rows, d), to `out`, (n_rows,). All arrays are float64.

    `weights` is (n_components,), `means` is (n_components, d) and `covariances` is (n_components, d, d). Returns
    False if a covariance is not positive definite.
    """
    n_components, d = means.shape
    mean_offset, _, whitener_offset = get_coefficient_offsets(d)
    coefficients = np.zeros((n_components, whitener_offset + d * d))
    inverse, lower = allocate_scratch(d * d + MAX_FLOAT64_LANES, out), allocate_scratch(d, out)
    for k in range(n_components):
        if invert_cholesky(covariances, k * d * d, d, lower[:0], inverse, lower) < 0:
            return False
        coefficients[k, 0] = np.log(weights[k])
        for j in range(d):
            coefficients[k, mean_offset + j] = means[k, j]
        for offset in range(d * d):
            coefficients[k, whitener_offset + offset] = inverse[offset]
    whitener = FullWhitener(
        np.empty((n_components, d)),
        np.empty((n_components, d, d)),
        np.zeros((n_components, d)),
        np.zeros(n_components * d + 4),
    )
    no_indices, no_values = np.empty(0, np.intp), np.empty(0)
    outputs = RowOutputs(no_indices, out, np.empty((0, 0)))
    grouping = RowGrouping(no_indices, no_indices)
    e_step_pass = EStepPass(
        GaussianDensity(X, whitener, 0.0),
        np.empty(n_components),
        no_values,
        1.0,
        grouping,
        MAX_BLOCK_LANES,
        no_values,
        outputs,
    )
    _prepare_pass(e_step_pass, coefficients)
    _run_pass_range(e_step_pass, 0, len(X), np.empty(0, np.int32), no_values)
    return True
