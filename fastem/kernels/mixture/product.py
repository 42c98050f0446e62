"""The product of two distributions over disjoint features, whose log-densities add.

In every array, the weight column is followed by the first distribution's columns and then the second's. The second
distribution may itself be a product.
"""

from typing import Any, NamedTuple

import numpy as np

from ...engine.jit_functions import JitValue, jit_allocating, jit_function
from ..rows import MAX_FLOAT64_LANES, round_up_to_multiple
from . import distribution
from .responsibilities import accumulate_statistics, add_log_densities, load_coefficients, make_density_workspace


class ProductKernels(NamedTuple):
    first: Any  # an interface handle, as is `second`
    second: Any
    # The index of the second distribution's first column in each array:
    params_offset: int
    coefficients_offset: int
    stats_offset: int
    # The first distribution's sums per component, and whether the component axis is padded to MAX_FLOAT64_LANES:
    n_sums: int
    is_padded: bool


class ProductDensity(NamedTuple):
    """The product of two densities in the E-step pass."""

    first: Any
    second: Any
    coefficients_offset: int
    n_sums: int  # total length of the first density's sums


@jit_allocating
def _copy_columns(array: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return a copy of column 0 and the columns `start:stop` of `array`."""
    part = np.empty((len(array), 1 + stop - start))
    for k in range(len(array)):
        part[k, 0] = array[k, 0]
        for i in range(stop - start):
            part[k, 1 + i] = array[k, start + i]
    return part


@jit_allocating
def split_columns(array: np.ndarray, offset: int) -> tuple[np.ndarray, np.ndarray]:
    """Return copies of the columns before and from `offset`, each with the weight column first."""
    return _copy_columns(array, np.intp(1), offset), _copy_columns(array, offset, array.shape[1])


@jit_function
def join_columns(parts: tuple[np.ndarray, np.ndarray], array: np.ndarray) -> None:
    """Write the two results of `split_columns` back to `array`, taking column 0 from the second."""
    first, second = parts
    for k in range(len(array)):
        for i in range(1, first.shape[1]):
            array[k, i] = first[k, i]
        array[k, 0] = second[k, 0]
        for i in range(1, second.shape[1]):
            array[k, first.shape[1] + i - 1] = second[k, i]


@distribution.compute_coefficients.register(ProductKernels)
@jit_allocating
def _compute_product_coefficients(model: ProductKernels, params: np.ndarray, coefficients: np.ndarray) -> float:
    params_parts = split_columns(params, model.params_offset)
    coefficient_parts = split_columns(coefficients, model.coefficients_offset)
    prior = distribution.compute_coefficients(model.first, params_parts[0], coefficient_parts[0])
    for k in range(len(coefficients)):
        coefficient_parts[1][k, 0] = coefficient_parts[0][k, 0]
    prior += distribution.compute_coefficients(model.second, params_parts[1], coefficient_parts[1])
    join_columns(coefficient_parts, coefficients)
    return prior


@distribution.read_statistics.register(ProductKernels)
@jit_allocating
def _read_product_statistics(
    model: ProductKernels, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    coefficient_parts = split_columns(coefficients, model.coefficients_offset)
    stats_parts = split_columns(stats, model.stats_offset)
    offset = model.n_sums * round_up_to_multiple(len(stats), MAX_FLOAT64_LANES if model.is_padded else 1)
    is_stale = distribution.read_statistics(model.first, sums[:offset], scale, coefficient_parts[0], stats_parts[0])
    is_stale += distribution.read_statistics(model.second, sums[offset:], scale, coefficient_parts[1], stats_parts[1])
    join_columns(coefficient_parts, coefficients)
    join_columns(stats_parts, stats)
    return is_stale


@distribution.maximize_params.register(ProductKernels)
@jit_allocating
def _maximize_product(model: ProductKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    stats_parts = split_columns(stats, model.stats_offset)
    old_parts = split_columns(old, model.params_offset)
    new_parts = split_columns(new, model.params_offset)
    n_floored = distribution.maximize_params(model.first, stats_parts[0], old_parts[0], new_parts[0])
    n_floored += distribution.maximize_params(model.second, stats_parts[1], old_parts[1], new_parts[1])
    join_columns(new_parts, new)
    return n_floored


@distribution.compute_scales.register(ProductKernels)
@jit_allocating
def _compute_product_scales(model: ProductKernels, params: np.ndarray, scales: np.ndarray) -> None:
    params_parts, scale_parts = split_columns(params, model.params_offset), split_columns(scales, model.params_offset)
    distribution.compute_scales(model.first, params_parts[0], scale_parts[0])
    distribution.compute_scales(model.second, params_parts[1], scale_parts[1])
    join_columns(scale_parts, scales)


@distribution.repair_params.register(ProductKernels)
@jit_allocating
def _repair_product(model: ProductKernels, em_params: np.ndarray, extrapolated: np.ndarray) -> None:
    em_parts = split_columns(em_params, model.params_offset)
    extrapolated_parts = split_columns(extrapolated, model.params_offset)
    distribution.repair_params(model.first, em_parts[0], extrapolated_parts[0])
    distribution.repair_params(model.second, em_parts[1], extrapolated_parts[1])
    join_columns(extrapolated_parts, extrapolated)


@load_coefficients.register(ProductDensity)
@jit_allocating
def _load_product_coefficients(density: ProductDensity, coefficients: np.ndarray, constants: np.ndarray) -> None:
    first, second = split_columns(coefficients, density.coefficients_offset)
    load_coefficients(density.first, first, constants)
    load_coefficients(density.second, second, constants)


@make_density_workspace.register(ProductDensity)
@jit_allocating
def _make_product_workspace(density: ProductDensity, n_components: int, tile_rows: int, arena: np.ndarray) -> JitValue:
    first = make_density_workspace(density.first, n_components, tile_rows, arena)
    return first, make_density_workspace(density.second, n_components, tile_rows, arena)


@add_log_densities.register(ProductDensity)
@jit_function
def _add_product_log_densities(
    density: ProductDensity, row_indices: np.ndarray, first: int, workspace: JitValue, log_probs: np.ndarray
) -> None:
    add_log_densities(density.first, row_indices, first, workspace[0], log_probs)
    add_log_densities(density.second, row_indices, first, workspace[1], log_probs)


@accumulate_statistics.register(ProductDensity)
@jit_function
def _accumulate_product_statistics(
    density: ProductDensity,
    row_indices: np.ndarray,
    count: int,
    workspace: JitValue,
    responsibilities: np.ndarray,
    sums: np.ndarray,
    flush: bool,
) -> None:
    accumulate_statistics(
        density.first, row_indices, count, workspace[0], responsibilities, sums[: density.n_sums], flush
    )
    accumulate_statistics(
        density.second, row_indices, count, workspace[1], responsibilities, sums[density.n_sums :], flush
    )
