"""Student-t components in the E-step pass, built on the Gaussian whiteners.

With v degrees of freedom, m observed features and the squared Mahalanobis distance s,

    log t(x) = Gaussian constant + c(v, m) - (v + m) / 2 log(1 + s / v),    u = (v + m) / (v + s).

The moments weight each row by its responsibility times u. The sums are each component's count, each component's sum
of u - log u - 1, and then the Gaussian sums.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...engine.buffers import allocate_buffer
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
from ...engine.simd import compute_log, multiply_add, reduce_sum, select_lanes, select_min
from ..mixture.responsibilities import (
    accumulate_statistics,
    add_log_densities,
    load_coefficients,
    make_density_workspace,
)
from ..rows import load_tile, round_up_to_multiple
from ..special import compute_digamma_minus_log
from .density import (
    MAX_SQUARED_DISTANCE,
    GaussianWorkspace,
    accumulate_gaussian_statistics,
    add_moments,
    compute_mahalanobis,
    load_gaussian_coefficients,
    make_gaussian_workspace,
    prepare_rows,
)

CONSTANT, EXCESS = range(2)  # indices on the last axis of `missing_corrections`
STIRLING_THRESHOLD = 1e4  # above this, the difference of two lgamma values is less accurate than the series


class StudentDensity(NamedTuple):
    data: np.ndarray
    whitener: Any
    queue_threshold: float
    degrees: np.ndarray
    # (n_components, missing count, 2): corrections to c and to u - log(1 + s / v). Axis 1 has length 1 for complete
    # data.
    missing_corrections: np.ndarray


class _StudentWorkspace(NamedTuple):
    gaussian: GaussianWorkspace
    weights: np.ndarray  # u, in the layout of the responsibilities
    excesses: np.ndarray  # u - log u - 1, in the same layout
    n_missing: np.ndarray
    lane_buffer: np.ndarray


@jit_function
def _compute_log_normalizer(degrees: float, n_observed: int) -> float:
    """Return c(v, m) for v = `degrees` and m = `n_observed`."""
    v, m = degrees / 2, n_observed / 2
    if v < STIRLING_THRESHOLD:
        return math.lgamma(v + m) - math.lgamma(v) - m * np.log(v)
    return (v + m - 0.5) * np.log1p(m / v) - m - m / (12 * v * (v + m))


@load_coefficients.register(StudentDensity)
@jit_function
def _load_student_coefficients(density: StudentDensity, coefficients: np.ndarray, constants: np.ndarray) -> None:
    """Load the Gaussian coefficients and v, which is the last column of `coefficients`.

    Missing values enter the M-step for v through a tangent approximation, so the likelihood still increases.
    """
    load_gaussian_coefficients(density, coefficients, constants)
    d = density.whitener.means.shape[1]
    for k in range(len(coefficients)):
        v = density.degrees[k] = coefficients[k, -1]
        complete_constant, slope = _compute_log_normalizer(v, d), compute_digamma_minus_log((v + d) / 2)
        constants[k] += complete_constant
        for n_missing in range(density.missing_corrections.shape[1]):
            m, corrections = d - n_missing, density.missing_corrections[k, n_missing]
            corrections[CONSTANT] = _compute_log_normalizer(v, m) - complete_constant
            corrections[EXCESS] = slope - compute_digamma_minus_log((v + m) / 2) - np.log1p(m / v) - 1


@make_density_workspace.register(StudentDensity)
@jit_allocating
def _make_student_workspace(
    density: StudentDensity, n_components: int, tile_rows: int, arena: np.ndarray
) -> _StudentWorkspace:
    like, size = density.whitener.means, n_components * tile_rows
    gaussian = make_gaussian_workspace(density, n_components, tile_rows, arena)
    buffers = allocate_buffer(arena, size, like), allocate_buffer(arena, size, like)
    return _StudentWorkspace(
        gaussian, *buffers, allocate_buffer(arena, tile_rows, like), allocate_buffer(arena, tile_rows, like)
    )


@jit_inline
def _load_missing_correction(density: StudentDensity, k: int, column: int, workspace: _StudentWorkspace) -> JitValue:
    """Return `missing_corrections[k, n_missing, column]` for each row of the current register block."""
    if density.missing_corrections.shape[1] == 1:
        return broadcast_register_block(workspace.lane_buffer, density.missing_corrections[k, 0, column])
    for lane in range(get_register_block_lanes(workspace.lane_buffer)):
        store_scalar(
            workspace.lane_buffer,
            lane,
            density.missing_corrections[k, np.intp(load_scalar(workspace.n_missing, lane)), column],
        )
    return load_register_block(workspace.lane_buffer, 0)


@add_log_densities.register(StudentDensity)
@jit_function
def _add_student_log_densities(
    density: StudentDensity, row_indices: np.ndarray, first: int, workspace: _StudentWorkspace, log_probs: np.ndarray
) -> None:
    n_components, d = density.whitener.means.shape
    width = get_register_block_lanes(log_probs)
    tile = workspace.gaussian.tile
    load_tile(density.data, row_indices, first, tile, first * d)
    prepare_rows(
        density.whitener, load_scalar(row_indices, first), tile, first * d, workspace.gaussian.whitener_workspace
    )
    n_missing = broadcast_register_block(log_probs, 0)
    if density.missing_corrections.shape[1] > 1:
        for j in range(d):
            values = load_register_block(tile, first * d + j * width)
            n_missing = select_lanes(values == values, n_missing, n_missing + 1)
        store_vector(workspace.n_missing, 0, n_missing)
    for k in range(n_components):
        squared_distances, correction = compute_mahalanobis(
            density.whitener, k, tile, first * d, workspace.gaussian.whitener_workspace
        )
        offset, inverse_degrees = first * n_components + k * width, 1 / load_scalar(density.degrees, k)
        ratio = select_min(squared_distances, MAX_SQUARED_DISTANCE) * inverse_degrees
        power = multiply_add(n_missing, -1, load_scalar(density.degrees, k) + d)
        rounded = ratio + 1
        inverse = broadcast_register_block(log_probs, 1) / rounded
        # log1p: a large v would amplify the rounding error
        logarithm = multiply_add(ratio - (rounded - 1), inverse, compute_log(rounded))
        weight = power * inverse * inverse_degrees
        accumulate_vector(
            log_probs,
            offset,
            multiply_add(
                logarithm, power * -0.5, correction + _load_missing_correction(density, k, CONSTANT, workspace)
            ),
        )
        store_vector(workspace.weights, offset, weight)
        store_vector(
            workspace.excesses, offset, weight + logarithm + _load_missing_correction(density, k, EXCESS, workspace)
        )


@jit_function
def _add_incomplete_moments(
    density: StudentDensity, count: int, workspace: _StudentWorkspace, responsibilities: np.ndarray, sums: np.ndarray
) -> None:
    """Add the moments of a tile with missing values, without queuing its rows.

    The variance of a missing value is weighted by the responsibility without u, and the queues store only one weight.
    """
    n_components, width, gaussian = len(density.degrees), get_register_block_lanes(responsibilities), workspace.gaussian
    for k in range(n_components):
        weights = broadcast_register_block(responsibilities, 0)
        for first in range(0, count, width):
            offset = first * n_components + k * width
            store_vector(workspace.lane_buffer, first, load_register_block(responsibilities, offset))
            store_vector(gaussian.row_weights, first, load_register_block(workspace.weights, offset))
            weights = weights + load_register_block(workspace.weights, offset)
        sums[k] += reduce_sum(weights)
        weighted_tile = (gaussian.tile, round_up_to_multiple(count, width), gaussian.row_weights)
        offset = n_components + k * ((len(sums) - n_components) // n_components)
        add_moments(
            density.whitener, k, weighted_tile, workspace.lane_buffer, gaussian.whitener_workspace, sums, offset
        )


@accumulate_statistics.register(StudentDensity)
@jit_function
def _accumulate_student_statistics(
    density: StudentDensity,
    row_indices: np.ndarray,
    count: int,
    workspace: _StudentWorkspace,
    responsibilities: np.ndarray,
    sums: np.ndarray,
    flush: bool,
) -> None:
    n_components, width = len(density.degrees), get_register_block_lanes(responsibilities)
    for k in range(n_components):
        counts = excesses = broadcast_register_block(responsibilities, 0)
        for first in range(0, count, width):
            offset = first * n_components + k * width
            responsibility = load_register_block(responsibilities, offset)
            counts = counts + responsibility
            excesses = multiply_add(responsibility, load_register_block(workspace.excesses, offset), excesses)
            store_vector(workspace.weights, offset, responsibility * load_register_block(workspace.weights, offset))
        sums[k] += reduce_sum(counts)
        sums[n_components + k] += reduce_sum(excesses)
    if density.missing_corrections.shape[1] > 1:
        _add_incomplete_moments(density, count, workspace, responsibilities, sums[2 * n_components :])
    else:
        accumulate_gaussian_statistics(
            density, row_indices, count, workspace.gaussian, workspace.weights, sums[2 * n_components :], flush
        )
