"""Mixture weights that are a multinomial logit of covariates z (Dayton and Macready, 1988), around any distribution:

    pi_k(z) = w_k exp(b_k . z) / sum_j w_j exp(b_j . z)

z starts with a constant 1, and w_k stays the component's mean weight, which the search reads and edits. The M-step for
b is one damped Newton step. Its gradient and Hessian add over rows, so the E-step pass accumulates them.

    params        the inner distribution's, then b_k
    coefficients  the constant, log w_k, b_k, then the inner distribution's
    stats         the inner distribution's, then the mean of pi_k(z), then the Newton step for b_k
    sums          the sum of each pi_k(z), the gradients, the products for each pair, then the inner distribution's
"""

from typing import Any, NamedTuple

import numpy as np

from ...engine.buffers import allocate_buffer
from ...engine.jit import serial_kernel
from ...engine.jit_functions import jit_allocating, jit_function
from ...engine.memory import (
    accumulate_vector,
    broadcast_register_block,
    get_register_block_lanes,
    load_register_block,
    load_scalar,
    store_scalar,
    store_vector,
)
from ...engine.simd import compute_exp, compute_log, multiply_add, reduce_sum, select_max
from ..cholesky import invert_cholesky
from ..rows import MAX_FLOAT64_LANES, load_tile
from . import distribution
from .product import join_columns, split_columns
from .responsibilities import accumulate_statistics, add_log_densities, load_coefficients, make_density_workspace

MAX_STEP_LENGTH = 1.0  # of b_k, for whitened covariates; over this distance the Hessian changes by a factor of about e
MIN_CURVATURE = 1e-12  # keeps the Hessian invertible in the direction that shifts all logits equally
# If a component's mean weight is off by more than this factor, as after a search move, a Newton step is unreliable.
MAX_WEIGHT_RATIO = 2.0
NEGLIGIBLE_WEIGHT = 1e-4  # a smaller error in one component's weight does not disturb the step of the others


class CovariateKernels(NamedTuple):
    inner: Any  # handle of the wrapped distribution
    n_terms: int  # the length of z
    precision: float  # of the Gaussian prior on each slope, for a total weight of 1


class LogitDensity(NamedTuple):
    """The factor pi_k(z) / w_k of each component's density."""

    data: np.ndarray  # (n_rows, n_terms)
    logits: np.ndarray  # (n_components, 1 + n_terms): log w_k, then b_k


class _LogitWorkspace(NamedTuple):
    tile: np.ndarray  # (register block, term, lane)
    priors: np.ndarray  # pi_k(z), as (register block, component, lane)
    row_weights: np.ndarray  # (tile_rows,), as are the following
    factors: np.ndarray
    scaled_term: np.ndarray


@jit_function
def count_logit_sums(n_components: int, n_terms: int) -> int:
    """Return the number of sums that precede the inner distribution's, padded so that those stay aligned."""
    n_sums = n_components * (1 + n_terms) + n_components * (n_components - 1) * n_terms * (n_terms + 1) // 4
    return n_sums + -n_sums % MAX_FLOAT64_LANES


@load_coefficients.register(LogitDensity)
@jit_function
def _load_logits(density: LogitDensity, coefficients: np.ndarray, constants: np.ndarray) -> None:
    for k in range(len(coefficients)):
        for j in range(density.logits.shape[1]):
            density.logits[k, j] = coefficients[k, 1 + j]


@make_density_workspace.register(LogitDensity)
@jit_allocating
def _make_logit_workspace(
    density: LogitDensity, n_components: int, tile_rows: int, arena: np.ndarray
) -> _LogitWorkspace:
    like = density.logits
    return _LogitWorkspace(
        allocate_buffer(arena, (density.data.shape[1] + 4) * tile_rows, like),  # `load_tile` writes up to 4 more terms
        allocate_buffer(arena, n_components * tile_rows, like),
        allocate_buffer(arena, tile_rows, like),
        allocate_buffer(arena, tile_rows, like),
        allocate_buffer(arena, tile_rows, like),
    )


@add_log_densities.register(LogitDensity)
@jit_function
def _add_log_priors(
    density: LogitDensity, row_indices: np.ndarray, first: int, workspace: _LogitWorkspace, log_probs: np.ndarray
) -> None:
    logits, tile, priors = density.logits, workspace.tile, workspace.priors
    n_components, n_terms, width = len(logits), density.data.shape[1], get_register_block_lanes(log_probs)
    start = first * n_components
    load_tile(density.data, row_indices, first, tile, first * n_terms)
    max_logit = broadcast_register_block(priors, -np.inf)
    for k in range(n_components):
        logit = broadcast_register_block(priors, load_scalar(logits, k * (1 + n_terms) + 1))
        for j in range(1, n_terms):
            term = load_register_block(tile, first * n_terms + j * width)
            logit = multiply_add(term, load_scalar(logits, k * (1 + n_terms) + 1 + j), logit)
        accumulate_vector(log_probs, start + k * width, logit)
        logit = logit + load_scalar(logits, k * (1 + n_terms))
        store_vector(priors, start + k * width, logit)
        max_logit = select_max(logit, max_logit)
    mass = broadcast_register_block(priors, 0)
    for position in range(start, start + n_components * width, width):
        odds = compute_exp(load_register_block(priors, position) - max_logit)
        store_vector(priors, position, odds)
        mass = mass + odds
    mass = select_max(mass, 1)
    log_mass, scale = max_logit + compute_log(mass), broadcast_register_block(priors, 1) / mass
    for position in range(start, start + n_components * width, width):
        store_vector(priors, position, load_register_block(priors, position) * scale)
        store_vector(log_probs, position, load_register_block(log_probs, position) - log_mass)


@jit_function
def _add_term_sums(
    factors: np.ndarray, tile: np.ndarray, count: int, n_terms: int, n_summed: int, sums: np.ndarray, position: int
) -> None:
    """Add the dot products of `factors[:count]` with the first `n_summed` terms of `tile` to `sums[position:]`."""
    width = get_register_block_lanes(tile)
    for j in range(n_summed):
        total = broadcast_register_block(tile, 0)
        for first in range(0, count, width):
            term = load_register_block(tile, first * n_terms + j * width)
            total = multiply_add(term, load_register_block(factors, first), total)
        store_scalar(sums, position + j, load_scalar(sums, position + j) + reduce_sum(total))


@accumulate_statistics.register(LogitDensity)
@jit_function
def _accumulate_logit_statistics(
    density: LogitDensity,
    row_indices: np.ndarray,
    count: int,
    workspace: _LogitWorkspace,
    responsibilities: np.ndarray,
    sums: np.ndarray,
    flush: bool,
) -> None:
    tile, priors, row_weights, factors, scaled_term = workspace
    n_components, n_terms, width = len(density.logits), density.data.shape[1], get_register_block_lanes(tile)
    for first in range(0, count, width):  # each row's weight, less the part that belongs to a noise component
        weight = broadcast_register_block(tile, 0)
        for k in range(n_components):
            weight = weight + load_register_block(responsibilities, first * n_components + k * width)
        store_vector(row_weights, first, weight)
    position = n_components * (1 + n_terms)
    for k in range(n_components):
        total = broadcast_register_block(tile, 0)
        for first in range(0, count, width):
            offset = first * n_components + k * width
            expected = load_register_block(priors, offset) * load_register_block(row_weights, first)
            store_vector(factors, first, load_register_block(responsibilities, offset) - expected)
            total = total + expected
        store_scalar(sums, k, load_scalar(sums, k) + reduce_sum(total))
        _add_term_sums(factors, tile, count, n_terms, n_terms, sums, n_components + k * n_terms)
        for other in range(k):
            for first in range(0, count, width):
                offset = first * n_components
                pair = load_register_block(priors, offset + k * width) * load_register_block(
                    priors, offset + other * width
                )
                store_vector(factors, first, pair * load_register_block(row_weights, first))
            for i in range(n_terms):
                for first in range(0, count, width):
                    term = load_register_block(tile, first * n_terms + i * width)
                    store_vector(scaled_term, first, term * load_register_block(factors, first))
                _add_term_sums(scaled_term, tile, count, n_terms, i + 1, sums, position)
                position += i + 1


@distribution.compute_coefficients.register(CovariateKernels)
@jit_allocating
def _compute_covariate_coefficients(model: CovariateKernels, params: np.ndarray, coefficients: np.ndarray) -> float:
    n_terms = model.n_terms
    inner_params, terms = split_columns(params, params.shape[1] - n_terms)
    parts = split_columns(coefficients, 2 + n_terms)
    total_weight = squared_slopes = 0.0
    for k in range(len(params)):
        total_weight += params[k, 0]
    for k in range(len(params)):
        parts[0][k, 1] = np.log(max(params[k, 0], distribution.TINY) / total_weight)
        for j in range(n_terms):
            parts[0][k, 2 + j] = terms[k, 1 + j]
            squared_slopes += (j > 0) * terms[k, 1 + j] ** 2
    prior = distribution.compute_coefficients(model.inner, inner_params, parts[1])
    join_columns(parts, coefficients)
    return prior - model.precision * squared_slopes / 2


@jit_allocating
def _make_hessian(sums: np.ndarray, scale: float, n_components: int, n_terms: int) -> np.ndarray:
    """Return the lower triangle of the negative Hessian: the sum of pi_k pi_l (e_k - e_l)^2 z z' over pairs."""
    hessian, position = np.zeros((n_components * n_terms, n_components * n_terms)), n_components * (1 + n_terms)
    for first in range(0, len(hessian), n_terms):
        for second in range(0, first, n_terms):
            for i in range(n_terms):
                for j in range(i + 1):
                    product = sums[position] * scale
                    hessian[first + i, second + j] = hessian[first + j, second + i] = -product
                    hessian[first + i, first + j] += product
                    hessian[second + i, second + j] += product
                    position += 1
    return hessian


@jit_allocating
def _compute_newton_step(
    precision: float, sums: np.ndarray, scale: float, logits: np.ndarray, stats: np.ndarray
) -> None:
    """Write the mean of pi_k(z) and the Newton step to `stats[:, 1:]`. The last columns of `logits` are b_k.

    Damping by the gradient's norm bounds the step where the Hessian vanishes, as under separation.
    """
    n_components, n_terms = len(stats), stats.shape[1] - 2
    size = n_components * n_terms
    hessian, gradient = _make_hessian(sums, scale, n_components, n_terms), np.empty(size)
    for k in range(n_components):
        squared_norm = 0.0
        for j in range(n_terms):
            prior_gradient = (j > 0) * precision * logits[k, j - n_terms]
            gradient[k * n_terms + j] = sums[n_components + k * n_terms + j] * scale - prior_gradient
            squared_norm += gradient[k * n_terms + j] ** 2
            stats[k, 2 + j] = 0.0
        stats[k, 1] = sums[k] * scale
        damping = np.sqrt(squared_norm) / MAX_STEP_LENGTH + MIN_CURVATURE
        for j in range(n_terms):
            hessian[k * n_terms + j, k * n_terms + j] += damping + (j > 0) * precision
    inverse, lower = np.empty(size * size + MAX_FLOAT64_LANES), np.empty(size)
    if invert_cholesky(hessian, 0, size, lower[:0], inverse, lower) < 0:
        return
    step = np.zeros(size)
    for i in range(size):
        projection = 0.0
        for j in range(i + 1):
            projection += load_scalar(inverse, i * size + j) * load_scalar(gradient, j)
        for j in range(i + 1):
            store_scalar(step, j, load_scalar(step, j) + projection * load_scalar(inverse, i * size + j))
    for k in range(n_components):
        for j in range(n_terms):
            stats[k, 2 + j] = step[k * n_terms + j]


@distribution.read_statistics.register(CovariateKernels)
@jit_allocating
def _read_covariate_statistics(
    model: CovariateKernels, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    coefficient_parts = split_columns(coefficients, 2 + model.n_terms)
    inner_stats, logit_stats = split_columns(stats, stats.shape[1] - 1 - model.n_terms)
    inner_sums = sums[count_logit_sums(len(stats), model.n_terms) :]
    is_stale = distribution.read_statistics(model.inner, inner_sums, scale, coefficient_parts[1], inner_stats)
    _compute_newton_step(model.precision, sums, scale, coefficient_parts[0], logit_stats)
    for k in range(len(stats)):
        logit_stats[k, 0] = inner_stats[k, 0]
    join_columns(coefficient_parts, coefficients)
    join_columns((inner_stats, logit_stats), stats)
    return is_stale


@jit_function
def _is_weight_far(observed: float, expected: float) -> bool:
    return observed > MAX_WEIGHT_RATIO * expected or expected > MAX_WEIGHT_RATIO * observed


@jit_function
def _update_logits(stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
    """Write b_k to `new`. The arrays hold the weight column and the columns of the logit.

    Where a Newton step is unreliable, each pi_k is scaled to its observed mean, which never lowers the likelihood.
    """
    is_unreliable = False
    for k in range(len(new)):
        is_unreliable |= _is_weight_far(stats[k, 0], stats[k, 1]) and abs(stats[k, 0] - stats[k, 1]) > NEGLIGIBLE_WEIGHT
    for k in range(len(new)):
        is_scaled = is_unreliable or _is_weight_far(stats[k, 0], stats[k, 1])
        for j in range(1, new.shape[1]):
            new[k, j] = old[k, j] + (0.0 if is_scaled else stats[k, 1 + j])
        divisor = stats[k, 1] if is_scaled else new[k, 0]  # the weight changes too, and is part of the intercept
        if min(old[k, 0], divisor) > distribution.TINY:
            new[k, 1] += np.log(old[k, 0] / divisor)
    for j in range(1, new.shape[1]):  # a common shift changes no pi_k; this one minimizes the slopes' prior
        shift = 0.0
        for k in range(len(new)):
            shift += new[k, j] * (new[k, 0] if j == 1 else 1 / len(new))
        for k in range(len(new)):
            new[k, j] -= shift


@serial_kernel
def maximize_logits(precision: float, sums: np.ndarray, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
    """Run the logit's M-step from Python. The arrays are as in `_update_logits`, with only their weights set."""
    _compute_newton_step(precision, sums, 1.0, old, stats)
    _update_logits(stats, old, new)


@distribution.maximize_params.register(CovariateKernels)
@jit_allocating
def _maximize_covariates(model: CovariateKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    offset = new.shape[1] - model.n_terms
    inner_stats, logit_stats = split_columns(stats, stats.shape[1] - 1 - model.n_terms)
    (inner_old, logit_old), (inner_new, logit_new) = split_columns(old, offset), split_columns(new, offset)
    n_floored = distribution.maximize_params(model.inner, inner_stats, inner_old, inner_new)
    for k in range(len(new)):
        logit_new[k, 0] = inner_new[k, 0]
    _update_logits(logit_stats, logit_old, logit_new)
    join_columns((inner_new, logit_new), new)
    return n_floored


@distribution.compute_scales.register(CovariateKernels)
@jit_allocating
def _compute_covariate_scales(model: CovariateKernels, params: np.ndarray, scales: np.ndarray) -> None:
    offset = params.shape[1] - model.n_terms
    parts = split_columns(scales, offset)
    distribution.compute_scales(model.inner, split_columns(params, offset)[0], parts[0])
    for i in range(parts[1].size):
        store_scalar(parts[1], i, 1.0)
    join_columns(parts, scales)


@distribution.repair_params.register(CovariateKernels)
@jit_allocating
def _repair_inner_params(model: CovariateKernels, em_params: np.ndarray, extrapolated: np.ndarray) -> None:
    offset = em_params.shape[1] - model.n_terms
    parts = split_columns(extrapolated, offset)
    distribution.repair_params(model.inner, split_columns(em_params, offset)[0], parts[0])
    join_columns(parts, extrapolated)
