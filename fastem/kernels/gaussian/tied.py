"""The E-step pass for a tied full covariance, which whitens each row once and takes one outer product per row.

    z = W (x - c),    distance_k^2 = |z - W (mean_k - c)|^2,    within = sum_n (x - c)(x - c)' - sum_k m_k m_k' / N_k

Here c is the midpoint of the means, and m_k = sum_n gamma_nk (x_n - c). These formulas suffer cancellation if
clusters are very far apart, so the pass then falls back to per-component distances and moments.
"""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_scratch
from ...engine.cpu import REGISTERS_PER_BLOCK
from ...engine.jit_functions import jit_allocating, jit_function, jit_inline
from ...engine.memory import (
    accumulate_vector,
    broadcast_register_block,
    get_register_block_lanes,
    get_register_lanes,
    load_register_block,
    load_scalar,
    load_strided_registers,
    store_scalar,
    store_vector,
)
from ...engine.simd import add_square, multiply_add, reduce_sum, select_min, sum_each_register
from ..mixture.responsibilities import (
    accumulate_statistics,
    add_log_densities,
    load_coefficients,
    make_density_workspace,
)
from ..rows import load_tile, round_up_to_multiple
from .coefficients import get_coefficient_offsets
from .density import (
    MAX_SQUARED_DISTANCE,
    GaussianWorkspace,
    accumulate_gaussian_statistics,
    add_gaussian_log_densities,
    count_moments,
    load_gaussian_coefficients,
    make_gaussian_workspace,
)
from .full import FullWhitener, add_outer_products, get_tile_offset, whiten_register_block

# Maximum distance of a mean from c, in standard deviations. The covariance's error is its square times epsilon.
MAX_MEAN_DISTANCE_FLOAT32, MAX_MEAN_DISTANCE_FLOAT64 = 50.0, 1000.0
# Standard deviations from the mean; more indicates that the pass is being repeated for precision.
MAX_REFERENCE_SHIFT = 0.1


class TiedDensity(NamedTuple):
    data: np.ndarray
    whitener: FullWhitener
    queue_threshold: float
    centered_whitener: FullWhitener  # the first component's whitener, with a zero mean
    midpoint: np.ndarray  # (d,): c
    whitened_means: np.ndarray  # (n_components, d): W (mean_k - c)
    is_shared: np.ndarray  # one flag: false selects the per-component fallback


class _TiedWorkspace(NamedTuple):
    gaussian: GaussianWorkspace
    sums: np.ndarray  # the moments of all rows about c, then each component's first moments, then each count


@load_coefficients.register(TiedDensity)
@jit_function
def _load_tied_coefficients(density: TiedDensity, coefficients: np.ndarray, constants: np.ndarray) -> None:
    load_gaussian_coefficients(density, coefficients, constants)
    n_components, d = density.whitened_means.shape
    mean_offset, reference_offset, whitener_offset = get_coefficient_offsets(d)
    for j in range(d):
        low, high = np.inf, -np.inf
        for k in range(n_components):
            low, high = min(low, coefficients[k, mean_offset + j]), max(high, coefficients[k, mean_offset + j])
        density.midpoint[j] = (low + high) / 2
    max_distance = reference_shift = 0.0
    for k in range(n_components):
        component_coefficients = coefficients[k]
        for j in range(d):
            z = bound = 0.0
            for i in range(j + 1):
                part = load_scalar(component_coefficients, whitener_offset + j * d + i) * (
                    load_scalar(component_coefficients, mean_offset + i) - load_scalar(density.midpoint, i)
                )
                z, bound = z + part, bound + part * part
            density.whitened_means[k, j] = z
            max_distance = max(max_distance, abs(z), np.sqrt(bound))
            reference_shift = max(
                reference_shift,
                abs(component_coefficients[reference_offset + j] - component_coefficients[mean_offset + j])
                * component_coefficients[whitener_offset + j * d + j],
            )
    distance_limit = MAX_MEAN_DISTANCE_FLOAT32 if density.midpoint.itemsize == 4 else MAX_MEAN_DISTANCE_FLOAT64
    density.is_shared[0] = max_distance < distance_limit and reference_shift < MAX_REFERENCE_SHIFT


@make_density_workspace.register(TiedDensity)
@jit_allocating
def _make_tied_workspace(density: TiedDensity, n_components: int, tile_rows: int, arena: np.ndarray) -> _TiedWorkspace:
    d = len(density.midpoint)
    size = count_moments(d, True) + n_components * (round_up_to_multiple(d, 4) + 1)
    return _TiedWorkspace(
        make_gaussian_workspace(density, n_components, tile_rows, arena), allocate_scratch(size, np.empty(0))
    )


@add_log_densities.register(TiedDensity)
@jit_function
def _add_tied_log_densities(
    density: TiedDensity, row_indices: np.ndarray, first: int, workspace: _TiedWorkspace, log_probs: np.ndarray
) -> None:
    if not density.is_shared[0]:
        add_gaussian_log_densities(density, row_indices, first, workspace.gaussian, log_probs)
        return
    n_components, d = density.whitened_means.shape
    width = get_register_block_lanes(log_probs)
    tile = workspace.gaussian.tile
    whitened = workspace.gaussian.gathered
    load_tile(density.data, row_indices, first, tile, first * d)
    for j in range(d):
        index = first * d + j * width
        store_vector(tile, index, load_register_block(tile, index) - load_scalar(density.midpoint, j))
    whiten_register_block(density.centered_whitener, 0, tile, first * d, whitened, True)
    for k in range(0, n_components, 2):  # two components reuse each load
        other = min(k + 1, n_components - 1)
        squared_distances = other_distances = broadcast_register_block(log_probs, 0)
        for j in range(d):
            z = load_register_block(whitened, j * width)
            squared_distances = add_square(z - load_scalar(density.whitened_means, k * d + j), squared_distances)
            other_distances = add_square(z - load_scalar(density.whitened_means, other * d + j), other_distances)
        accumulate_vector(
            log_probs, first * n_components + k * width, select_min(squared_distances, MAX_SQUARED_DISTANCE) * -0.5
        )
        if other > k:
            accumulate_vector(
                log_probs,
                first * n_components + other * width,
                select_min(other_distances, MAX_SQUARED_DISTANCE) * -0.5,
            )


@jit_inline
def _add_first_moments(
    tile: np.ndarray, d: int, n_rows: int, row_weights: np.ndarray, sums: np.ndarray, offset: int
) -> None:
    for j in range(0, d, REGISTERS_PER_BLOCK):
        even = odd = broadcast_register_block(tile, 0)  # two accumulators hide the multiply-add latency
        for r in range(0, n_rows, 2 * get_register_lanes(tile)):
            index = get_tile_offset(r, j, d, tile)
            even = multiply_add(
                load_strided_registers(tile, index, get_register_block_lanes(tile)),
                load_strided_registers(row_weights, r, 0),
                even,
            )
            index, following = index + get_register_lanes(tile), r + get_register_lanes(tile)
            odd = multiply_add(
                load_strided_registers(tile, index, get_register_block_lanes(tile)),
                load_strided_registers(row_weights, following, 0),
                odd,
            )
        accumulate_vector(sums, offset + j, sum_each_register(even + odd))


@jit_function
def _distribute_scatter(density: TiedDensity, pooled_sums: np.ndarray, sums: np.ndarray) -> None:
    """Divide the within-cluster scatter in `pooled_sums` among the components, in proportion to their counts.

    Each part is added to `sums` as moments about the component's reference point. `pooled_sums` is modified.
    """
    n_components, d = density.whitened_means.shape
    padded_width, size, weight = round_up_to_multiple(d, 4), count_moments(d, True), 0.0
    for k in range(n_components):
        first_moment_offset, count = size + k * padded_width, pooled_sums[size + n_components * padded_width + k]
        weight += count
        for j in range(d):
            mean = pooled_sums[first_moment_offset + j] / max(count, 1e-300)
            for i in range(j + 1):
                store_scalar(
                    pooled_sums,
                    (j + 1) * padded_width + i,
                    load_scalar(pooled_sums, (j + 1) * padded_width + i)
                    - mean * load_scalar(pooled_sums, first_moment_offset + i),
                )
    for k in range(n_components):
        first_moment_offset = size + k * padded_width
        count = pooled_sums[size + n_components * padded_width + k]
        offset = n_components + k * size
        sums[k] += count
        for j in range(d):
            pooled_sums[first_moment_offset + j] -= count * (
                np.float64(density.whitener.reference_points[k * d + j]) - density.midpoint[j]
            )
            sums[offset + j] += pooled_sums[first_moment_offset + j]
            shift, fraction = pooled_sums[first_moment_offset + j] / max(count, 1e-300), count / max(weight, 1e-300)
            for i in range(j + 1):
                index = (j + 1) * padded_width + i
                store_scalar(
                    sums,
                    offset + index,
                    load_scalar(sums, offset + index)
                    + fraction * load_scalar(pooled_sums, index)
                    + shift * load_scalar(pooled_sums, first_moment_offset + i),
                )


@accumulate_statistics.register(TiedDensity)
@jit_function
def _accumulate_tied_statistics(
    density: TiedDensity,
    row_indices: np.ndarray,
    count: int,
    workspace: _TiedWorkspace,
    responsibilities: np.ndarray,
    sums: np.ndarray,
    flush: bool,
) -> None:
    if not density.is_shared[0]:
        accumulate_gaussian_statistics(density, row_indices, count, workspace.gaussian, responsibilities, sums, flush)
        return
    n_components, d = density.whitened_means.shape
    width = get_register_block_lanes(responsibilities)
    gaussian = workspace.gaussian
    n_rows = round_up_to_multiple(count, width)
    padded_width = round_up_to_multiple(d, 4)
    size = count_moments(d, True)
    row_weights = gaussian.gathered
    for first in range(0, n_rows, width):
        store_vector(row_weights, first, broadcast_register_block(responsibilities, 0))
    for k in range(n_components):
        weights = broadcast_register_block(responsibilities, 0)
        for first in range(0, n_rows, width):
            responsibility = load_register_block(responsibilities, first * n_components + k * width)
            store_vector(gaussian.row_weights, first, responsibility)
            accumulate_vector(row_weights, first, responsibility)
            weights = weights + responsibility
        if reduce_sum(weights) > 0:
            workspace.sums[size + n_components * padded_width + k] += reduce_sum(weights)
            _add_first_moments(gaussian.tile, d, n_rows, gaussian.row_weights, workspace.sums, size + k * padded_width)
    add_outer_products(
        density.centered_whitener,
        0,
        (gaussian.tile, n_rows, row_weights),
        row_weights,
        gaussian.whitener_workspace,
        workspace.sums,
        0,
    )
    if flush:
        _distribute_scatter(density, workspace.sums, sums)
