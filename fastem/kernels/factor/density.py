"""Factor analyzers in the E-step pass. With delta = x - mean, Woodbury's identity gives

    log N(x) = constant - (delta' inv(Psi) delta - |W delta|^2) / 2.

The log-densities use a tile, with one row in each lane. The statistics reuse its projections W delta, and have one
feature in each lane, so they read only the rows with nonzero responsibility.
"""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_buffer, allocate_zeroed_buffer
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
from ...engine.simd import add_square, find_first_set_bit, pack_mask, select_max, select_min
from ..gaussian.density import MAX_SQUARED_DISTANCE
from ..mixture.responsibilities import (
    accumulate_statistics,
    add_log_densities,
    load_coefficients,
    make_density_workspace,
)
from ..rows import load_tile, make_lane_mask
from .layout import FACTORS, MEANS, VARIANCES, get_padded_length, get_sums_offset, get_vector_offset
from .missing import FactorPosterior, allocate_posterior, compute_posterior, impute_row, load_feature_records
from .products import CENTER, LINEAR_WEIGHTS, SQUARE_WEIGHT, accumulate_products

# Features that are summed in the precision of the rows. Longer float32 sums would lose the difference of the two terms.
FEATURES_PER_SUM = 128
ROWS_PER_SUM = 32  # rows whose statistics are summed in registers
ROW_PADDING = 16  # elements between the centered rows, which a power-of-two length would map to one cache set


class FactorDensity(NamedTuple):
    data: np.ndarray  # (n_rows, d)
    means: np.ndarray  # (n_components, d)
    records: np.ndarray  # (n_components, d, LINEAR_WEIGHTS + q): each feature's mean, 1 / psi and column of W
    # (n_components, d * (WHITENED + q) and padding) in float64, as in `missing`. It is empty for complete rows.
    missing_records: np.ndarray


class _FactorWorkspace(NamedTuple):
    tile: np.ndarray  # one register block of rows
    # float64, (register block, component, 1 + q, lane): delta' inv(Psi) delta, then W delta
    projections: np.ndarray
    deltas: np.ndarray  # (ROWS_PER_SUM, padded d)
    row_records: np.ndarray  # (ROWS_PER_SUM, LINEAR_WEIGHTS + 1 + q), for `accumulate_products`
    missing_columns: np.ndarray  # (tile_rows, d), or empty for complete rows
    n_missing: np.ndarray  # (tile_rows,)
    posterior: FactorPosterior


@load_coefficients.register(FactorDensity)
@jit_function
def _load_factor_coefficients(density: FactorDensity, coefficients: np.ndarray, constants: np.ndarray) -> None:
    n_components, d, size = density.records.shape
    for k in range(n_components):
        source, records = coefficients[k], density.records[k]
        for j in range(d):
            mean = load_scalar(source, get_vector_offset(MEANS, d) + j)
            store_scalar(density.means, k * d + j, mean)
            store_scalar(records, j * size + CENTER, mean)
            variance = load_scalar(source, get_vector_offset(VARIANCES, d) + j)
            store_scalar(records, j * size + SQUARE_WEIGHT, 1 / variance)
            for f in range(size - LINEAR_WEIGHTS):
                value = load_scalar(source, get_vector_offset(FACTORS + f, d) + j)
                store_scalar(records, j * size + LINEAR_WEIGHTS + f, value)
        if density.missing_records.size:
            load_feature_records(source, d, size - LINEAR_WEIGHTS, density.missing_records[k])


@make_density_workspace.register(FactorDensity)
@jit_allocating
def _make_factor_workspace(
    density: FactorDensity, n_components: int, tile_rows: int, arena: np.ndarray
) -> _FactorWorkspace:
    X, _, records, missing_records = density
    d, q = X.shape[1], records.shape[2] - LINEAR_WEIGHTS
    return _FactorWorkspace(
        allocate_buffer(arena, (d + 4) * get_register_block_lanes(X), records),
        allocate_buffer(arena, tile_rows * n_components * (1 + q), missing_records),
        allocate_buffer(arena, ROWS_PER_SUM * (get_padded_length(d) + ROW_PADDING), records),
        allocate_zeroed_buffer(arena, ROWS_PER_SUM * (LINEAR_WEIGHTS + 1 + q), records),
        allocate_buffer(arena, tile_rows * d if missing_records.size else 0, arena),
        allocate_zeroed_buffer(arena, tile_rows, arena),
        allocate_posterior(q, arena, missing_records),
    )


@jit_function
def _find_missing_columns(d: int, first: int, workspace: _FactorWorkspace) -> None:
    """List the missing columns of the tile's rows, whose positions in the workspace start at `first`."""
    tile, n_missing, width = workspace.tile, workspace.n_missing, get_register_block_lanes(workspace.tile)
    for lane in range(width):
        n_missing[first + lane] = 0
    for j in range(d):
        values = load_register_block(tile, j * width)
        mask = ~pack_mask(values == values) & make_lane_mask(width)
        while mask:
            r = first + find_first_set_bit(mask)
            store_scalar(workspace.missing_columns, r * d + load_scalar(n_missing, r), j)
            store_scalar(n_missing, r, load_scalar(n_missing, r) + 1)
            mask &= mask - 1


@jit_function
def _condition_on_row(density: FactorDensity, k: int, r: int, offset: int, workspace: _FactorWorkspace) -> float:
    """Call `compute_posterior` for row `r` of the workspace, whose projections for component `k` are at `offset`."""
    posterior, width = workspace.posterior, get_register_block_lanes(workspace.tile)
    for f in range(len(posterior.mean)):
        posterior.mean[f] = load_scalar(workspace.projections, offset + (1 + f) * width)
    columns = workspace.missing_columns[r * density.data.shape[1] :][: workspace.n_missing[r]]
    return compute_posterior(density.missing_records[k], columns, posterior)


@add_log_densities.register(FactorDensity)
@jit_function
def _add_factor_log_densities(
    density: FactorDensity, row_indices: np.ndarray, first: int, workspace: _FactorWorkspace, log_probs: np.ndarray
) -> None:
    (n_components, d, size), tile, projections = density.records.shape, workspace.tile, workspace.projections
    width, n_outputs, has_missing = get_register_block_lanes(tile), size - 1, density.missing_records.size > 0
    load_tile(density.data, row_indices, first, tile, 0)
    if has_missing:
        _find_missing_columns(d, first, workspace)
    for k in range(n_components):
        out_offset = first * n_components + k * width
        offset = out_offset * n_outputs
        for lane in range(width if has_missing else 0):
            for index in range(workspace.n_missing[first + lane]):
                j = load_scalar(workspace.missing_columns, (first + lane) * d + index)
                store_scalar(tile, j * width + lane, load_scalar(density.means, k * d + j))
        for index in range(offset, offset + n_outputs * width, get_register_block_lanes(projections)):
            store_vector(projections, index, broadcast_register_block(projections, 0))
        for j in range(0, d, FEATURES_PER_SUM):
            records = density.records, (k * d + j) * size, size
            accumulate_products(
                (tile, j * width, width), records, min(FEATURES_PER_SUM, d - j), (projections, offset, width)
            )
        for lane in range(width if has_missing else 0):
            if workspace.n_missing[first + lane]:
                correction = _condition_on_row(density, k, first + lane, offset + lane, workspace)
                distance = load_scalar(projections, offset + lane) - 2 * correction
                log_probs[out_offset + lane] -= (
                    distance if distance < MAX_SQUARED_DISTANCE else MAX_SQUARED_DISTANCE
                ) / 2
                store_scalar(projections, offset + lane, 0.0)  # the next loop then adds 0 for this row
        for lane in range(0, width, get_register_block_lanes(projections)):
            explained = broadcast_register_block(projections, 0)
            for f in range(1, n_outputs):
                explained = add_square(load_register_block(projections, offset + f * width + lane), explained)
            distances = select_min(load_register_block(projections, offset + lane) - explained, MAX_SQUARED_DISTANCE)
            accumulate_vector(log_probs, out_offset + lane, select_max(distances, 0) * -0.5)


@jit_function
def _add_buffered_rows(n_rows: int, d: int, workspace: _FactorWorkspace, sums: np.ndarray) -> None:
    """Add the statistics of the first `n_rows` rows of `workspace.deltas` to `sums`, those of one component."""
    deltas, length = workspace.deltas, get_padded_length(d)
    records = workspace.row_records, 0, len(workspace.row_records) // ROWS_PER_SUM
    for j in range(0, d, get_register_block_lanes(deltas)):
        accumulate_products((deltas, j, length + ROW_PADDING), records, n_rows, (sums, j, length))


@accumulate_statistics.register(FactorDensity)
@jit_function
def _accumulate_factor_statistics(
    density: FactorDensity,
    row_indices: np.ndarray,
    count: int,
    workspace: _FactorWorkspace,
    responsibilities: np.ndarray,
    sums: np.ndarray,
    _: bool,
) -> None:
    X, (n_components, d), deltas, records = density.data, density.means.shape, workspace.deltas, workspace.row_records
    width, q = get_register_block_lanes(responsibilities), len(workspace.posterior.mean)
    for k in range(n_components):
        component_sums, n_buffered = sums[get_sums_offset(k, n_components, d, q) :], 0
        for first in range(0, count, width):
            block = first * n_components + k * width
            mask = pack_mask(load_register_block(responsibilities, block) > 0)
            while mask:
                lane = find_first_set_bit(mask)
                mask &= mask - 1
                r, weight = first + lane, load_scalar(responsibilities, block + lane)
                row, target = load_scalar(row_indices, r) * d, n_buffered * (get_padded_length(d) + ROW_PADDING)
                store_vector(deltas, target + (d - 1) // width * width, broadcast_register_block(deltas, 0))  # padding
                for j in range(d):
                    store_scalar(deltas, target + j, load_scalar(X, row + j) - load_scalar(density.means, k * d + j))
                factors, offset, stride = workspace.projections, block * (1 + q) + width + lane, width
                if workspace.n_missing[r]:
                    _condition_on_row(density, k, r, offset - width, workspace)
                    columns = workspace.missing_columns[r * d :][: workspace.n_missing[r]]
                    posterior = workspace.posterior
                    impute_row(
                        density.missing_records[k], columns, posterior, weight, d, deltas[target:], component_sums
                    )
                    factors, offset, stride = posterior.mean, 0, 1
                record = n_buffered * (LINEAR_WEIGHTS + 1 + q)
                store_scalar(records, record + SQUARE_WEIGHT, weight)
                store_scalar(records, record + LINEAR_WEIGHTS, weight)
                for f in range(q):
                    value = weight * load_scalar(factors, offset + f * stride)
                    store_scalar(records, record + LINEAR_WEIGHTS + 1 + f, value)
                sums[k] += weight
                n_buffered += 1
                if n_buffered == ROWS_PER_SUM:
                    _add_buffered_rows(n_buffered, d, workspace, component_sums)
                    n_buffered = 0
        if n_buffered:
            _add_buffered_rows(n_buffered, d, workspace, component_sums)
