"""The Gaussian distribution's computations between E-step passes.

A component's parameters and statistics both have the layout (weight, mean, covariance), where the covariance is a
flat d x d matrix or its diagonal:

    mean_k = sum_n gamma_nk x_n / N_k,    covariance_k = sum_n gamma_nk (x_n - mean_k)(x_n - mean_k)' / N_k
"""

from typing import NamedTuple

import numpy as np

from ...engine.jit_functions import jit_allocating, jit_function, jit_inline
from ...engine.memory import load_scalar, store_scalar
from ..cholesky import invert_cholesky
from ..mixture import distribution
from ..rows import MAX_FLOAT64_LANES, round_up_to_multiple
from .coefficients import get_coefficient_offsets
from .density import count_moments

# The pass is repeated if the squared shift of a mean from its reference point exceeds this many variances, since the
# covariance then loses precision to cancellation.
MAX_SHIFT_FLOAT32, MAX_SHIFT_FLOAT64 = 1e2, 1e4


class GaussianKernels(NamedTuple):
    floors: np.ndarray  # (d,): minimum variance of each feature, given the earlier features
    reg_covar: float  # added to every variance
    margin: float  # relative floor: below this fraction of a variance, rounding errors dominate its pivot
    is_float32: bool
    is_matrix: bool
    is_spherical: bool
    is_tied: bool
    has_fixed_means: bool


@jit_inline
def get_diagonal_stride(model: GaussianKernels) -> int:
    return len(model.floors) + 1 if model.is_matrix else 1


@jit_inline
def get_covariance_size(model: GaussianKernels) -> int:
    return len(model.floors) * (len(model.floors) if model.is_matrix else 1)


@jit_inline
def round_reference_point(model: GaussianKernels, mean: float) -> float:
    """Round `mean` to the precision of the rows, in which the pass subtracts it."""
    return np.float64(np.float32(mean)) if model.is_float32 else mean


@jit_inline
def copy_elements(source: np.ndarray, first: int, count: int, target: np.ndarray, offset: int) -> None:
    for i in range(count):
        store_scalar(target, offset + i, load_scalar(source, first + i))


@jit_inline
def _invert_deviations(variances: np.ndarray, offset: int, d: int, inverse: np.ndarray) -> bool:
    """Write 1 / sqrt(variances[offset : offset + d]) to `inverse`, and return whether all variances are positive.

    The loop has no early exit, so that it vectorizes.
    """
    n_valid = 0
    for j in range(d):
        n_valid += load_scalar(variances, offset + j) > 0
        store_scalar(inverse, j, 1 / np.sqrt(load_scalar(variances, offset + j)))
    return n_valid == d


@distribution.compute_coefficients.register(GaussianKernels)
@jit_allocating
def compute_gaussian_coefficients(model: GaussianKernels, params: np.ndarray, coefficients: np.ndarray) -> float:
    """Write the means, reference points and whitening matrices. Return NaN for an invalid covariance, else 0."""
    d, size = len(model.floors), get_covariance_size(model)
    mean_offset, reference_offset, whitener_offset = get_coefficient_offsets(d)
    inverse = np.empty(size + MAX_FLOAT64_LANES + d)
    lower = inverse[size + MAX_FLOAT64_LANES :]
    for k in range(len(params)):
        component_params, out = params[k], coefficients[k]
        for j in range(d):
            store_scalar(out, mean_offset + j, load_scalar(component_params, 1 + j))
            store_scalar(out, reference_offset + j, round_reference_point(model, load_scalar(component_params, 1 + j)))
        if k == 0 or not model.is_tied:
            if model.is_matrix:
                is_valid = invert_cholesky(component_params, 1 + d, d, lower[:0], inverse, lower) >= 0
            else:
                is_valid = _invert_deviations(component_params, 1 + d, d, inverse)
            if not is_valid:
                return np.nan
        copy_elements(inverse, 0, size, out, whitener_offset)
    return 0.0


@distribution.read_statistics.register(GaussianKernels)
@jit_function
def read_moments(
    model: GaussianKernels, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    """Convert the moments in `sums` to weights, means and covariances in `stats`, (n_components, n_stats).

    Returns 1 if a mean was too far from its reference point, after moving the reference points in `coefficients` to
    the new means; otherwise 0.
    """
    n_components, d = len(stats), len(model.floors)
    reference_offset, padded_width, max_shift = get_coefficient_offsets(d)[1], round_up_to_multiple(d, 4), 0.0
    for k in range(n_components):
        component_stats, inverse_count = stats[k], 1 / max(sums[k], distribution.TINY)
        first_moment_offset = n_components + k * count_moments(d, model.is_matrix)
        component_stats[0] = sums[k] * scale
        for j in range(d):
            shift = load_scalar(sums, first_moment_offset + j) * inverse_count
            second_moment_offset = first_moment_offset + padded_width + (j * padded_width if model.is_matrix else 0)
            component_stats[1 + j] = coefficients[k, reference_offset + j] + shift
            if model.is_matrix:
                for i in range(j):
                    covariance = (
                        load_scalar(sums, second_moment_offset + i) - shift * load_scalar(sums, first_moment_offset + i)
                    ) * inverse_count
                    store_scalar(component_stats, 1 + d + j * d + i, covariance)
                    store_scalar(component_stats, 1 + d + i * d + j, covariance)
            variance = load_scalar(sums, second_moment_offset + j) * inverse_count - shift * shift
            component_stats[1 + d + j * get_diagonal_stride(model)] = variance
            if round_reference_point(model, component_stats[1 + j]) != coefficients[k, reference_offset + j]:
                max_shift = max(max_shift, shift * shift / (max(variance, 0.0) + model.floors[j] + model.reg_covar))
    if max_shift <= (MAX_SHIFT_FLOAT32 if model.is_float32 else MAX_SHIFT_FLOAT64):
        return 0.0
    for k in range(n_components):
        for j in range(d):
            coefficients[k, reference_offset + j] = round_reference_point(model, stats[k, 1 + j])
    return 1.0


@jit_function
def add_outer_product(model: GaussianKernels, factor: float, deltas: np.ndarray, row: np.ndarray) -> None:
    """Add factor * deltas deltas' to the covariance in `row`, the parameters of one component."""
    d = len(model.floors)
    for j in range(d):
        first = 1 + d + (j * d if model.is_matrix else 0)
        for i in range(0 if model.is_matrix else j, d if model.is_matrix else j + 1):
            store_scalar(row, first + i, load_scalar(row, first + i) + factor * (deltas[j] * load_scalar(deltas, i)))


@jit_function
def constrain_covariances(model: GaussianKernels, weights: np.ndarray, params: np.ndarray) -> None:
    """Replace the covariances in `params` by the maximum-likelihood tied or spherical ones, if `model` requires that.

    `params` and `weights` have one row per component. Only column 0 of `weights` is read.
    """
    d, width, size = len(model.floors), params.shape[1], get_covariance_size(model)
    if model.is_tied:
        for i in range(1 + d, 1 + d + size):
            store_scalar(params, i, load_scalar(params, i) * weights[0, 0])
        for k in range(1, len(params)):
            weight = weights[k, 0]
            for i in range(1 + d, 1 + d + size):
                store_scalar(params, i, load_scalar(params, i) + weight * load_scalar(params, k * width + i))
        for k in range(1, len(params)):
            copy_elements(params, 1 + d, size, params, k * width + 1 + d)
    if model.is_spherical:
        for k in range(len(params)):
            total = 0.0
            for j in range(d):
                total += params[k, 1 + d + j]
            for j in range(d):
                params[k, 1 + d + j] = total / d


@jit_allocating
def apply_variance_floors(model: GaussianKernels, params: np.ndarray) -> float:
    """Add `reg_covar` to the variances in `params` and apply their floors, in place. Return the count raised."""
    d, size = len(model.floors), get_covariance_size(model)
    inverse, n_raised = np.empty(size + MAX_FLOAT64_LANES + 2 * d), 0.0
    lower, floors = inverse[-2 * d : -d], inverse[-d:]
    for k in range(len(params)):
        component_params = params[k]
        if k and model.is_tied:
            copy_elements(params, 1 + d, size, component_params, 1 + d)
            continue
        for j in range(d):
            offset = 1 + d + j * get_diagonal_stride(model)
            component_params[offset] += model.reg_covar
            floors[j] = max(model.floors[j], model.margin * component_params[offset])
            if component_params[offset] < floors[j] and not model.is_matrix:
                component_params[offset], n_raised = floors[j], n_raised + 1
        if model.is_matrix:
            n_raised += max(invert_cholesky(component_params, 1 + d, d, floors, inverse, lower), 0)
    return n_raised


@distribution.maximize_params.register(GaussianKernels)
@jit_allocating
def maximize_gaussians(model: GaussianKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    """Write the M-step's means and covariances to `new`, and return the number of floored variances.

    An empty component keeps its parameters from `old`.
    """
    d = len(model.floors)
    for k in range(len(new)):
        copy_elements(stats[k] if stats[k, 0] > 0 else old[k], 1, d + get_covariance_size(model), new[k], 1)
        if model.has_fixed_means:
            deltas = np.empty(d)
            for j in range(d):
                deltas[j] = new[k, 1 + j] - old[k, 1 + j]
            add_outer_product(model, 1.0, deltas, new[k])
        if not stats[k, 0] > 0:
            for j in range(d):
                new[k, 1 + d + j * get_diagonal_stride(model)] -= model.reg_covar
    constrain_covariances(model, new, new)
    return apply_variance_floors(model, new)


@distribution.compute_scales.register(GaussianKernels)
@jit_function
def compute_gaussian_scales(model: GaussianKernels, params: np.ndarray, scales: np.ndarray) -> None:
    d = len(model.floors)
    for k in range(len(params)):
        component_scales = scales[k]
        for j in range(d):
            component_scales[1 + j] = 1 / np.sqrt(params[k, 1 + d + j * get_diagonal_stride(model)])
        for j in range(d):
            first, factor = 1 + d + (j * d if model.is_matrix else 0), component_scales[1 + j]
            for i in range(0 if model.is_matrix else j, d if model.is_matrix else j + 1):
                store_scalar(component_scales, first + i, factor * load_scalar(component_scales, 1 + i))


distribution.repair_params.register(GaussianKernels)(distribution.skip_repair)
