"""Poisson regressions with a log link, and binomial regressions with a logit link.

A row is p predictors, the response y, and its exposure: the offset of a Poisson row, or the trials of a binomial one.
With x = (1, predictors - center) and eta = b . x, a pass sums each component's gradient and information,

    g = sum_n gamma_n (y_n - mean_n) x_n,    H = sum_n gamma_n variance_n x_n x_n'

The statistics are H b + g and then H. They define the quadratic approximation of the log-likelihood without reference
to b, so they are additive. The M-step is one Newton step, damped so that it never lowers the objective.

After the weight, the parameters are the slopes and then the intercept, and the coefficients are b.
"""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_buffer, allocate_zeroed_buffer
from ...engine.jit_functions import JitValue, jit_allocating, jit_function, jit_inline
from ...engine.memory import (
    accumulate_vector,
    broadcast_register_block,
    get_register_block_lanes,
    load_register_block,
    load_scalar,
    store_scalar,
    store_vector,
)
from ...engine.simd import (
    compute_abs,
    compute_exp,
    compute_log,
    multiply_add,
    reduce_sum,
    select_lanes,
    select_max,
    select_min,
    sum_four_vectors,
)
from ..cholesky import invert_cholesky
from ..rows import MAX_FLOAT64_LANES, load_tile, round_up_to_multiple
from . import distribution
from .responsibilities import accumulate_statistics, add_log_densities, load_coefficients, make_density_workspace

MAX_LOG_MEAN = 80.0  # above any count's logarithm, and its exponential is above the pass's `MIN_LOG_PROB`
# The log prior of a component is -PRIOR_NATS log(1 + m / PRIOR_SCALE), where m is the mean square of eta about the
# pooled intercept. It keeps the coefficients finite if a predictor separates the responses. Its heavy tail leaves all
# other estimates alone, also where a skewed predictor makes m large.
PRIOR_NATS, PRIOR_SCALE = 0.05, 1e3
MIN_PIVOT_FRACTION = 1e-10  # of a diagonal element of H; a predictor below it is collinear, and its slope stays


class GLMKernels(NamedTuple):
    center: np.ndarray  # (p,)
    moments: np.ndarray  # (p + 1, p + 1): of x, without the cross terms of its first element
    limits: np.ndarray  # (2, p): the minimum and maximum of each predictor, minus `center`
    radius: float  # the largest Mahalanobis distance of a row under `moments`
    intercept: float  # at `center`, of one regression without slopes
    information: float  # the mean variance of y under that regression
    prior_weight: float  # the inverse of the sample size
    is_binomial: bool


class GLMDensity(NamedTuple):
    """The sums are the counts and then, for each component, g and the rows of H, each padded to a multiple of 4."""

    data: np.ndarray  # (n_rows, p + 2)
    center: np.ndarray
    coefficients: np.ndarray  # (n_components, p + 1)
    is_binomial: bool


class _GLMWorkspace(NamedTuple):
    tile: np.ndarray  # for each register block, `_count_tile_columns` columns: x, y, the exposure and padding
    residuals: np.ndarray  # y - mean, in the layout of the responsibilities, as is `variances`
    variances: np.ndarray
    factors: np.ndarray  # (tile_rows,)


@jit_inline
def count_component_sums(n_coefficients: int) -> int:
    """Return the length of one component's g and H in the sums."""
    return (n_coefficients + 1) * round_up_to_multiple(n_coefficients, 4)


@jit_inline
def _count_tile_columns(density: GLMDensity) -> int:
    return 1 + round_up_to_multiple(density.data.shape[1], 4)


@load_coefficients.register(GLMDensity)
@jit_function
def _load_glm_coefficients(density: GLMDensity, coefficients: np.ndarray, constants: np.ndarray) -> None:
    for k in range(len(coefficients)):
        for j in range(density.coefficients.shape[1]):
            density.coefficients[k, j] = coefficients[k, 1 + j]


@make_density_workspace.register(GLMDensity)
@jit_allocating
def _make_glm_workspace(density: GLMDensity, n_components: int, tile_rows: int, arena: np.ndarray) -> _GLMWorkspace:
    like = density.coefficients
    return _GLMWorkspace(
        allocate_zeroed_buffer(arena, _count_tile_columns(density) * tile_rows, like),
        allocate_buffer(arena, n_components * tile_rows, like),
        allocate_buffer(arena, n_components * tile_rows, like),
        allocate_buffer(arena, tile_rows, like),
    )


@jit_inline
def _evaluate_poisson(eta: JitValue, y: JitValue, offset: JitValue) -> JitValue:
    """Return the log-probability without log y!, the mean and the variance."""
    log_mean = select_min(eta + offset, MAX_LOG_MEAN)
    mean = compute_exp(log_mean)
    return y * log_mean - mean, mean, mean


@jit_inline
def _evaluate_binomial(eta: JitValue, y: JitValue, n_trials: JitValue) -> JitValue:
    """Return the log-probability without the binomial coefficient, the mean and the variance."""
    odds = compute_exp(compute_abs(eta) * -1)  # of the rarer outcome
    total = odds + 1
    n_common = n_trials / total
    log_prob = y * eta - n_trials * (select_max(eta, 0) + compute_log(total))
    return log_prob, select_lanes(eta > 0, n_common, n_common * odds), n_common * odds / total


@add_log_densities.register(GLMDensity)
@jit_function
def _add_glm_log_densities(
    density: GLMDensity, row_indices: np.ndarray, first: int, workspace: _GLMWorkspace, log_probs: np.ndarray
) -> None:
    (n_components, size), width, tile = density.coefficients.shape, get_register_block_lanes(log_probs), workspace.tile
    start = first * _count_tile_columns(density)
    store_vector(tile, start, broadcast_register_block(tile, 1))
    load_tile(density.data, row_indices, first, tile, start + width)
    for j in range(1, size):
        accumulate_vector(tile, start + j * width, broadcast_register_block(tile, -load_scalar(density.center, j - 1)))
    for k in range(n_components):
        eta = broadcast_register_block(tile, load_scalar(density.coefficients, k * size))
        for j in range(1, size):
            slope = load_scalar(density.coefficients, k * size + j)
            eta = multiply_add(load_register_block(tile, start + j * width), slope, eta)
        y = load_register_block(tile, start + size * width)
        exposure = load_register_block(tile, start + (size + 1) * width)
        log_prob, mean, variance = (
            _evaluate_binomial(eta, y, exposure) if density.is_binomial else _evaluate_poisson(eta, y, exposure)
        )
        position = first * n_components + k * width
        accumulate_vector(log_probs, position, log_prob)
        store_vector(workspace.residuals, position, y - mean)
        store_vector(workspace.variances, position, variance)


@jit_inline
def _add_column_products(
    workspace: _GLMWorkspace, count: int, stride: int, n_columns: int, sums: np.ndarray, offset: int
) -> None:
    """Add the dot products of `workspace.factors` with the tile's first `n_columns` to `sums[offset:]`, 4 at a time."""
    tile, width = workspace.tile, get_register_block_lanes(sums)
    for j in range(0, n_columns, 4):
        a = b = c = d = broadcast_register_block(tile, 0)
        for first in range(0, count, width):
            factor, start = load_register_block(workspace.factors, first), first * stride + j * width
            a = multiply_add(load_register_block(tile, start), factor, a)
            b = multiply_add(load_register_block(tile, start + width), factor, b)
            c = multiply_add(load_register_block(tile, start + 2 * width), factor, c)
            d = multiply_add(load_register_block(tile, start + 3 * width), factor, d)
        accumulate_vector(sums, offset + j, sum_four_vectors(a, b, c, d))


@accumulate_statistics.register(GLMDensity)
@jit_function
def _accumulate_glm_statistics(
    density: GLMDensity,
    row_indices: np.ndarray,
    count: int,
    workspace: _GLMWorkspace,
    responsibilities: np.ndarray,
    sums: np.ndarray,
    _: bool,
) -> None:
    (n_components, size), width = density.coefficients.shape, get_register_block_lanes(responsibilities)
    tile, residuals, variances, factors = workspace
    stride, padded_size = _count_tile_columns(density), round_up_to_multiple(size, 4)
    for k in range(n_components):
        offset, total = n_components + k * count_component_sums(size), broadcast_register_block(tile, 0)
        for first in range(0, count, width):
            position = first * n_components + k * width
            weight = load_register_block(responsibilities, position)
            total = total + weight
            store_vector(factors, first, weight * load_register_block(residuals, position))
            store_vector(variances, position, weight * load_register_block(variances, position))
        store_scalar(sums, k, load_scalar(sums, k) + reduce_sum(total))
        _add_column_products(workspace, count, stride, size, sums, offset)
        for i in range(size):
            for first in range(0, count, width):
                variance = load_register_block(variances, first * n_components + k * width)
                store_vector(factors, first, variance * load_register_block(tile, first * stride + i * width))
            _add_column_products(workspace, count, stride, i + 1, sums, offset + (i + 1) * padded_size)


@jit_function
def _center_params(model: GLMKernels, params: np.ndarray, k: int, out: np.ndarray, offset: int) -> None:
    """Write b of component `k` to `out`, from the flat `offset` on."""
    intercept = params[k, -1]
    for j in range(len(model.center)):
        store_scalar(out, offset + 1 + j, params[k, 1 + j])
        intercept += params[k, 1 + j] * model.center[j]
    store_scalar(out, offset, intercept)


@jit_function
def _multiply_slopes(model: GLMKernels, first: np.ndarray, second: np.ndarray, offset: int) -> float:
    """Return the mean product of the slopes' parts of eta, for the b at the flat `offset` of `first` and `second`."""
    total = 0.0
    for i in range(1, len(model.moments)):
        for j in range(1, len(model.moments)):
            total += load_scalar(first, offset + i) * model.moments[i, j] * load_scalar(second, offset + j)
    return total


@jit_function
def _compute_prior_square(model: GLMKernels, values: np.ndarray, offset: int) -> float:
    """Return the prior's m for the b at the flat `offset` of `values`."""
    return (load_scalar(values, offset) - model.intercept) ** 2 + abs(_multiply_slopes(model, values, values, offset))


@distribution.compute_coefficients.register(GLMKernels)
@jit_function
def _compute_glm_coefficients(model: GLMKernels, params: np.ndarray, coefficients: np.ndarray) -> float:
    prior = 0.0
    for k in range(len(params)):
        offset = k * coefficients.shape[1] + 1
        _center_params(model, params, k, coefficients, offset)
        prior -= PRIOR_NATS * np.log1p(_compute_prior_square(model, coefficients, offset) / PRIOR_SCALE)
    return model.prior_weight * prior


@distribution.read_statistics.register(GLMKernels)
@jit_function
def _read_glm_statistics(
    model: GLMKernels, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    size = len(model.moments)
    padded_size = round_up_to_multiple(size, 4)
    for k in range(len(stats)):
        offset = len(stats) + k * count_component_sums(size)
        stats[k, 0] = sums[k] * scale
        for i in range(size):
            target = sums[offset + i] * scale
            for j in range(size):
                information = sums[offset + (1 + max(i, j)) * padded_size + min(i, j)] * scale
                stats[k, 1 + (1 + i) * size + j] = information
                target += information * coefficients[k, 1 + j]
            stats[k, 1 + i] = target
    return 0.0


@jit_function
def _bound_change(model: GLMKernels, step: np.ndarray, sign: float) -> float:
    """Return an upper bound on `sign` times the change of any row's eta that `step` causes."""
    box_bound = 0.0
    for j in range(1, len(step)):
        box_bound += max(sign * step[j] * model.limits[0, j - 1], sign * step[j] * model.limits[1, j - 1])
    return sign * step[0] + min(box_bound, model.radius * np.sqrt(abs(_multiply_slopes(model, step, step, 0))))


@jit_function
def _compute_step_fraction(model: GLMKernels, current: np.ndarray, step: np.ndarray, residual: np.ndarray) -> float:
    """Return the fraction of the Newton `step` from b = `current` that is guaranteed to raise the objective.

    If no row's variance grows by more than the factor exp(c), that is log(1 + c) / c (Sun and Tran-Dinh, 2019). For
    both links, the change of eta bounds c. Only an increase raises a Poisson variance, and a binomial one is not raised
    by the part of `step` that scales b up. `residual` is scratch memory.
    """
    change = _bound_change(model, step, 1.0)
    if model.is_binomial:
        squared_norm = max(_multiply_slopes(model, current, current, 0), distribution.TINY)
        growth = max(_multiply_slopes(model, step, current, 0), 0.0) / squared_norm
        for j in range(len(step)):
            residual[j] = step[j] - growth * current[j]
        residual_change = max(_bound_change(model, residual, 1.0), _bound_change(model, residual, -1.0))
        change = min(max(change, _bound_change(model, step, -1.0)), residual_change)
    return np.log1p(change) / change if change > 0 else 1.0


@distribution.maximize_params.register(GLMKernels)
@jit_allocating
def _take_newton_step(model: GLMKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    size = len(model.moments)
    vectors, matrices = np.empty((4, size)), np.empty((2, size * size + MAX_FLOAT64_LANES))
    current, gradient, floors, step = vectors[0], vectors[1], vectors[2], vectors[3]
    information, inverse = matrices[0], matrices[1]
    for k in range(len(new)):
        _center_params(model, old, k, current, 0)
        # The Gaussian prior with this precision is a lower bound on the prior, and touches it at the current b.
        precision = 2 * PRIOR_NATS * model.prior_weight / (PRIOR_SCALE + _compute_prior_square(model, current, 0))
        for i in range(size):
            gradient[i] = stats[k, 1 + i] + (precision * model.intercept if i == 0 else 0.0)
            for j in range(size):
                information[i * size + j] = stats[k, 1 + (1 + i) * size + j] + precision * model.moments[i, j]
                gradient[i] -= information[i * size + j] * current[j]
            floors[i] = MIN_PIVOT_FRACTION * information[i * size + i]
        is_valid = invert_cholesky(information, 0, size, floors, inverse, step) >= 0
        for j in range(size):
            step[j] = 0.0
        for i in range(size if is_valid else 0):
            whitened = 0.0
            for j in range(i + 1):
                whitened += inverse[i * size + j] * gradient[j]
            for j in range(i + 1):
                step[j] += inverse[i * size + j] * whitened
        fraction = _compute_step_fraction(model, current, step, gradient)
        new[k, size] = old[k, size] + fraction * step[0]
        for j in range(1, size):
            new[k, j] = old[k, j] + fraction * step[j]
            new[k, size] -= fraction * step[j] * model.center[j - 1]
    return 0.0


@distribution.compute_scales.register(GLMKernels)
@jit_function
def _compute_glm_scales(model: GLMKernels, params: np.ndarray, scales: np.ndarray) -> None:
    """The intercept's scale is its inverse standard error, since it offsets the slopes if `center` is far from 0."""
    size = len(model.moments)
    for k in range(len(params)):
        inflation = 1.0
        for j in range(1, size):
            scales[k, j] = np.sqrt(model.information * model.moments[j, j])
            inflation += model.center[j - 1] ** 2 / model.moments[j, j]
        scales[k, size] = np.sqrt(model.information / inflation)


distribution.repair_params.register(GLMKernels)(distribution.skip_repair)
