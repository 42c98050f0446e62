"""The variational Gaussian mixture's computations between E-step passes (Bishop, section 10.2).

The parameters are those of the Gaussian distribution: each component's weight, sample mean and sample covariance.
They and the prior determine the posterior, so all such parameters give a valid posterior and a true lower bound. As
in scikit-learn, precisions have a Wishart posterior whose scale matrix has the model's covariance type.
"""

import math
from typing import NamedTuple

import numpy as np

from ...engine.jit import serial_kernel
from ...engine.jit_functions import jit_allocating, jit_function, jit_inline
from ...engine.memory import load_scalar, store_scalar
from ..mixture import distribution
from ..special import compute_digamma
from . import steps
from .coefficients import get_coefficient_offsets

STIRLING_THRESHOLD = 1e4  # above this, cancellation makes lgamma and digamma less accurate than the series


class VariationalKernels(NamedTuple):
    posterior_kernels: steps.GaussianKernels  # for the posterior, with only the relative floor `margin`
    params_kernels: steps.GaussianKernels  # for the parameters, which are never shared between components
    n_observations: float
    is_process: bool  # a Dirichlet process (stick-breaking) prior instead of a Dirichlet distribution
    concentration: float
    mean_precision: float
    degrees: float
    is_wishart: bool  # if false, each feature has an independent Gamma posterior
    mean: np.ndarray
    covariance: np.ndarray  # flat
    cholesky_factor: np.ndarray  # of `covariance`, transposed and flat
    stick_order: np.ndarray  # component indices in stick-breaking order; any further components follow in index order


@jit_inline
def _get_stick_component(model: VariationalKernels, stick_index: int) -> int:
    return model.stick_order[stick_index] if stick_index < len(model.stick_order) else stick_index


@jit_function
def _compute_gamma_divergence(old: float, new: float) -> float:
    """Return the KL divergence of Gamma(new) from Gamma(old) at equal scale, minus (new - old), which cancels."""
    if new < STIRLING_THRESHOLD:
        return math.lgamma(old) - math.lgamma(new) + (new - old) * (compute_digamma(new) - 1)
    stirling = (0.5 - old) * np.log(new) - np.log(2 * np.pi) / 2 - 0.5 + (old / 2 - 1 / 6 + old / (12 * new)) / new
    return math.lgamma(old) + old + stirling


@serial_kernel
def compute_expected_log_weights(
    counts: np.ndarray, concentration: float, is_process: bool, coefficients: np.ndarray
) -> float:
    """Write E[log pi_k] to column 0 of `coefficients`, given each component's row count in `counts`, (n_components,).

    Returns the KL divergence of the posterior of the weights from their prior.
    """
    n_components, tail_count, divergence = len(counts), 0.0, 0.0
    first_prior = 1.0 if is_process else concentration
    for k in range(n_components - 1, -1, -1):
        a, b = counts[k] + first_prior, tail_count + concentration
        coefficients[k, 0] = compute_digamma(a)
        divergence += _compute_gamma_divergence(first_prior, a)
        if is_process:
            digamma_total = compute_digamma(a + b)
            log_remainder = compute_digamma(b) - digamma_total
            coefficients[k, 0] -= digamma_total
            for following in range(k + 1, n_components):
                coefficients[following, 0] += log_remainder
            divergence += _compute_gamma_divergence(concentration, b) - _compute_gamma_divergence(
                1 + concentration, a + b
            )
        tail_count += counts[k]
    if not is_process:
        total_concentration = n_components * concentration
        divergence -= _compute_gamma_divergence(total_concentration, total_concentration + tail_count)
        for k in range(n_components):
            coefficients[k, 0] -= compute_digamma(total_concentration + tail_count)
    return divergence


@jit_inline
def _count_effective_rows(model: VariationalKernels, params: np.ndarray, k: int) -> float:
    """Return the row count that supports the precision of component `k`.

    A tied precision has the prior of all K components, and its count is reported divided by K.
    """
    return model.n_observations * (1 / len(params) if model.posterior_kernels.is_tied else params[k, 0])


@serial_kernel
def compute_variational_posterior(model: VariationalKernels, params: np.ndarray, posterior: np.ndarray) -> None:
    """Write each component's degrees of freedom, mean and inverse expected precision (Bishop, 10.60 to 10.63).

    `params` and `posterior` are both (n_components, n_params).
    """
    d, width = len(model.mean), params.shape[1]
    deltas = np.empty(d)
    for k in range(len(params)):
        count = params[k, 0] * model.n_observations
        shrinkage = count / (model.mean_precision + count)
        steps.copy_elements(params[k], 0, width, posterior[k], 0)
        for j in range(d):
            deltas[j] = params[k, 1 + j] - model.mean[j]
            posterior[k, 1 + j] = model.mean[j] + shrinkage * deltas[j]
        steps.add_outer_product(
            model.posterior_kernels, model.mean_precision / (model.mean_precision + count), deltas, posterior[k]
        )
    steps.constrain_covariances(model.posterior_kernels, params, posterior)
    for k in range(len(params)):
        component_posterior, effective_rows = posterior[k], _count_effective_rows(model, params, k)
        component_posterior[0] = model.degrees + effective_rows
        for i in range(1 + d, width):
            store_scalar(
                component_posterior,
                i,
                (load_scalar(model.covariance, i - 1 - d) + effective_rows * load_scalar(component_posterior, i))
                / component_posterior[0],
            )
    # a distant mean makes the matrix nearly singular, and rounding may make it indefinite
    steps.apply_variance_floors(model.posterior_kernels, posterior)


@jit_function
def _add_gauss_wishart_correction(
    model: VariationalKernels, degrees: float, precision: float, n_tied: int, coefficients: np.ndarray
) -> float:
    """Add the effect of posterior uncertainty on E[log N] to `coefficients[0]`, for one component.

    Returns the KL divergence of its Gauss-Wishart posterior from the prior. `n_tied` components have the same
    precision.
    """
    d, is_matrix = len(model.mean), model.posterior_kernels.is_matrix
    mean_offset, _, whitener_offset = get_coefficient_offsets(d)
    old, new, ratio = model.degrees * n_tied, degrees * n_tied, model.mean_precision / precision
    squared_distances = trace = precision_divergence = log_determinant = 0.0
    for j in range(d):
        row, z, product = whitener_offset + (j * d if is_matrix else 0), 0.0, 0.0
        for i in range(0 if is_matrix else j, j + 1):
            z += load_scalar(coefficients, row + i) * (
                load_scalar(coefficients, mean_offset + i) - load_scalar(model.mean, i)
            )
            product = 0.0
            for c in range(i, j + 1):
                product += load_scalar(coefficients, row + c) * load_scalar(
                    model.cholesky_factor, (i * d if is_matrix else 0) + c
                )
            trace += product * product
        squared_distances += z * z
        degrees_offset = j * model.is_wishart
        precision_divergence += _compute_gamma_divergence(
            (old - degrees_offset) / 2, (new - degrees_offset) / 2
        ) - old * np.log(product)
        log_determinant += compute_digamma((new - degrees_offset) / 2)
    precision_divergence += (n_tied * trace + old * d * (np.log(degrees) - 1)) / 2
    coefficients[0] += (log_determinant + d * np.log(2 / new) - d / precision) / 2
    return (
        d * (ratio - 1 - np.log(ratio)) + model.mean_precision * squared_distances
    ) / 2 + precision_divergence / n_tied


@distribution.compute_coefficients.register(VariationalKernels)
@jit_allocating
def _compute_variational_coefficients(model: VariationalKernels, params: np.ndarray, coefficients: np.ndarray) -> float:
    """Write coefficients for which the pass's log-likelihood plus the return value is the variational lower bound.

    Returns minus the KL divergence from the prior per observation, or NaN for invalid parameters.
    """
    n_components, d = len(params), len(model.mean)
    posterior, counts, log_weights = np.empty(params.shape), np.empty(n_components), np.empty((n_components, 1))
    compute_variational_posterior(model, params, posterior)
    if np.isnan(steps.compute_gaussian_coefficients(model.posterior_kernels, posterior, coefficients)):
        return np.nan
    for stick_index in range(n_components):
        counts[stick_index] = params[_get_stick_component(model, stick_index), 0] * model.n_observations
    divergence = compute_expected_log_weights(counts, model.concentration, model.is_process, log_weights)
    for stick_index in range(n_components):
        coefficients[_get_stick_component(model, stick_index), 0] = log_weights[stick_index, 0]
    n_tied = n_components if model.posterior_kernels.is_tied else 1
    for k in range(n_components):
        precision = model.mean_precision + params[k, 0] * model.n_observations
        divergence += _add_gauss_wishart_correction(model, posterior[k, 0], precision, n_tied, coefficients[k])
        # use the sample mean as reference point, since the prior may shift the posterior mean far from the rows
        for j in range(d):
            coefficients[k, get_coefficient_offsets(d)[1] + j] = steps.round_reference_point(
                model.posterior_kernels, params[k, 1 + j]
            )
    return -divergence / model.n_observations


@distribution.read_statistics.register(VariationalKernels)
@jit_inline
def _read_moments(
    model: VariationalKernels, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    return steps.read_moments(model.params_kernels, sums, scale, coefficients, stats)


@distribution.maximize_params.register(VariationalKernels)
@jit_inline
def _maximize_variational(model: VariationalKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    return steps.maximize_gaussians(model.params_kernels, stats, old, new)


@distribution.compute_scales.register(VariationalKernels)
@jit_inline
def _compute_variational_scales(model: VariationalKernels, params: np.ndarray, scales: np.ndarray) -> None:
    steps.compute_gaussian_scales(model.params_kernels, params, scales)


distribution.repair_params.register(VariationalKernels)(distribution.skip_repair)
