"""Components whose log-density is linear in a row's entries: Bernoulli, binomial, Poisson and categorical.

The statistics are the responsibility-weighted sums of the same entries. Rows may be dense or sparse.
"""

from typing import Any, NamedTuple

import numpy as np

from ...engine.buffers import allocate_zeroed_buffer
from ...engine.jit_functions import JitValue, jit_allocating, jit_function, jit_inline
from ...engine.memory import (
    accumulate_vector,
    get_register_block_lanes,
    get_register_lanes,
    load_scalar,
    load_vector,
    store_scalar,
)
from ..rows import add_row_outer_product, get_row_entry, get_row_span, multiply_row_by_matrix
from .responsibilities import accumulate_statistics, add_log_densities, load_coefficients, make_density_workspace


class LinearDensity(NamedTuple):
    """log p_k(x) = constant_k + sum_j x_j slopes_jk. The sums are a row of counts, then rows like `slopes`."""

    data: Any
    slopes: np.ndarray  # (n_entries, n_components padded to MAX_FLOAT64_LANES)


class _LinearWorkspace(NamedTuple):
    by_row: np.ndarray  # a tile's log-densities or responsibilities: (tile_rows, padded n_components)
    n_components: int


class MissingIndicatorRows(NamedTuple):
    """A view of `data` in which NaN in column j reads as 1 in column d + j."""

    data: Any
    shape: tuple[int, int]


@get_row_span.register(MissingIndicatorRows)
@jit_inline
def _get_indicator_span(rows: MissingIndicatorRows, i: int) -> JitValue:
    return get_row_span(rows.data, i)


@get_row_entry.register(MissingIndicatorRows)
@jit_inline
def _get_indicator_entry(rows: MissingIndicatorRows, first: int, position: int) -> JitValue:
    column, value = get_row_entry(rows.data, first, position)
    return column + (value != value) * rows.shape[1], value if value == value else 1.0


class OneHotRows(NamedTuple):
    """A one-hot view of `codes`, each element of which is the index of a column that reads as 1."""

    codes: np.ndarray
    shape: tuple[int, int]


@get_row_span.register(OneHotRows)
@jit_inline
def _get_one_hot_span(rows: OneHotRows, i: int) -> JitValue:
    return get_row_span(rows.codes, i)


@get_row_entry.register(OneHotRows)
@jit_inline
def _get_one_hot_entry(rows: OneHotRows, first: int, position: int) -> JitValue:
    return np.intp(load_scalar(rows.codes, position)), 1.0


@load_coefficients.register(LinearDensity)
@jit_function
def _transpose_slopes(density: LinearDensity, coefficients: np.ndarray, constants: np.ndarray) -> None:
    n_entries, width = density.slopes.shape
    for j in range(min(n_entries, coefficients.shape[1] - 1)):
        for k in range(len(coefficients)):
            store_scalar(density.slopes, j * width + k, load_scalar(coefficients, k * coefficients.shape[1] + 1 + j))


@make_density_workspace.register(LinearDensity)
@jit_allocating
def make_linear_workspace(
    density: LinearDensity, n_components: int, tile_rows: int, arena: np.ndarray
) -> _LinearWorkspace:
    return _LinearWorkspace(
        allocate_zeroed_buffer(arena, tile_rows * density.slopes.shape[1], density.slopes), n_components
    )


@add_log_densities.register(LinearDensity)
@jit_function
def add_linear_log_densities(
    density: LinearDensity, row_indices: np.ndarray, first: int, workspace: _LinearWorkspace, log_probs: np.ndarray
) -> None:
    by_row, n_components = workspace
    width = get_register_block_lanes(log_probs)
    padded_width = density.slopes.shape[1]
    for lane in range(width):
        multiply_row_by_matrix(
            density.data, load_scalar(row_indices, first + lane), density.slopes, by_row[lane * padded_width :]
        )
    for k in range(n_components):
        for lane in range(width):
            offset = first * n_components + k * width + lane
            store_scalar(
                log_probs, offset, load_scalar(log_probs, offset) + load_scalar(by_row, lane * padded_width + k)
            )


@jit_inline
def transpose_responsibilities(
    responsibilities: np.ndarray, count: int, padded_width: int, workspace: _LinearWorkspace
) -> None:
    """Write the responsibilities of a tile's first `count` rows to `workspace.by_row`.

    All rows come first, since loading a register right after storing its lanes stalls store forwarding.
    """
    by_row, n_components = workspace
    width = get_register_block_lanes(responsibilities)
    for first in range(0, count, width):
        for k in range(n_components):
            for lane in range(width):
                store_scalar(
                    by_row,
                    (first + lane) * padded_width + k,
                    load_scalar(responsibilities, first * n_components + k * width + lane),
                )


@accumulate_statistics.register(LinearDensity)
@jit_allocating
def _accumulate_linear_statistics(
    density: LinearDensity,
    row_indices: np.ndarray,
    count: int,
    workspace: _LinearWorkspace,
    responsibilities: np.ndarray,
    sums: np.ndarray,
    _: bool,
) -> None:
    by_row, padded_width = workspace.by_row, density.slopes.shape[1]
    transpose_responsibilities(responsibilities, count, padded_width, workspace)
    by_entry = sums[padded_width:]
    for r in range(count):
        row = by_row[r * padded_width : (r + 1) * padded_width]
        add_row_outer_product(density.data, load_scalar(row_indices, r), row, by_entry)
        for k in range(0, padded_width, get_register_lanes(row)):
            accumulate_vector(sums, k, load_vector(row, k))
