"""The whitener for full covariances with missing values.

With precision P, missing features m and observed features o, the missing values are normal with covariance
C = inv(P_mm) and mean mu_m - C P_mo (x_o - mu_o). Imputing that mean gives the marginal Mahalanobis distance, and
the expected moments except for the term C.

Rows with a frequent missingness pattern are grouped by pattern and imputed one register block at a time. Rows with
rare patterns form a final group and are imputed individually.
"""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_scratch
from ...engine.jit_functions import JitValue, jit_allocating, jit_function, jit_inline
from ...engine.memory import (
    broadcast_register_block,
    broadcast_scalar,
    get_register_block_lanes,
    get_register_lanes,
    load_masked_vector,
    load_register_block,
    load_scalar,
    load_vector,
    store_scalar,
    store_vector,
)
from ...engine.simd import multiply_add, reduce_sum, select_lanes
from ..mixture.responsibilities import RowGrouping
from ..rows import MAX_BLOCK_LANES, MAX_FLOAT64_LANES, round_up_to_multiple
from .coefficients import HALF_LOG_TAU, get_coefficient_offsets, round_coefficients
from .density import (
    WeightedTile,
    add_moments,
    compute_mahalanobis,
    load_whitener,
    make_whitener_workspace,
    prepare_rows,
)
from .full import FullWhitener, add_outer_products, allocate_centered_buffer, compute_full_distances

MIN_PATTERN_ROWS = 10  # fewer rows leave so many lanes unused that imputing them individually is faster


class FullMissingWhitener(NamedTuple):
    means: np.ndarray
    complete: FullWhitener
    exact_means: np.ndarray  # (n_components, d padded to MAX_FLOAT64_LANES), float64
    precisions: np.ndarray  # (n_components, d, d padded to MAX_FLOAT64_LANES), float64
    has_rare_pattern: np.ndarray  # (n_rows,): whether the row is in the final group


class _FullMissingWorkspace(NamedTuple):
    centered: np.ndarray
    is_mixed: np.ndarray  # one flag: whether the current rows are imputed individually
    block: np.ndarray  # C of one row, flat
    # For a group with one missingness pattern:
    is_missing: np.ndarray
    columns: np.ndarray  # indices of the missing features, then of the observed features, then the missing count
    slopes: np.ndarray  # (n_components, missing, observed), followed by the intercept on the last axis
    covariances: np.ndarray  # (n_components, missing * missing): C
    corrections: np.ndarray
    # For a register block whose rows are imputed individually:
    rows: np.ndarray
    row_columns: np.ndarray  # each row's missing feature indices; the last column is their count
    filled: np.ndarray  # the imputed tile
    offsets: np.ndarray
    precision_products: np.ndarray  # P_mo (x_o - mu_o)
    row_corrections: np.ndarray


def group_by_pattern(X: np.ndarray, min_rows: int = MIN_PATTERN_ROWS) -> tuple[RowGrouping, np.ndarray]:
    """Group the rows of `X`, (n_rows, d), by missingness pattern.

    Returns the grouping, and a mask, (n_rows,), of the rows whose pattern occurs fewer than `min_rows` times.
    """
    packed = np.packbits(np.isnan(X), axis=1)
    order = np.lexsort(packed.T)
    packed = packed[order]
    ends = np.append(np.flatnonzero((packed[1:] != packed[:-1]).any(axis=1)) + 1, len(X))
    sizes = np.diff(ends, prepend=0)
    has_rare_pattern = np.empty(len(X), bool)
    has_rare_pattern[order] = np.repeat(sizes < min_rows, sizes)
    order = np.concatenate([order[~has_rare_pattern[order]], np.flatnonzero(has_rare_pattern)])
    return RowGrouping(order, np.append(sizes[sizes >= min_rows].cumsum(), len(X))), has_rare_pattern


@load_whitener.register(FullMissingWhitener)
@jit_function
def _load_precisions(whitener: FullMissingWhitener, coefficients: np.ndarray, constants: np.ndarray) -> None:
    """Load the coefficients, and compute each precision P = W'W in float64."""
    round_coefficients(whitener.complete, coefficients, constants)
    n_components, d, padded_width = whitener.precisions.shape
    mean_offset, _, whitener_offset = get_coefficient_offsets(d)
    for k in range(n_components):
        component_coefficients, precision = coefficients[k], whitener.precisions[k]
        for a in range(d):
            whitener.exact_means[k, a] = component_coefficients[mean_offset + a]
            for b in range(0, padded_width, get_register_lanes(component_coefficients)):
                products = broadcast_scalar(component_coefficients, 0)
                for c in range(a, d):
                    row = whitener_offset + c * d
                    products = multiply_add(
                        load_masked_vector(component_coefficients, component_coefficients, row + b, max(d - b, 0)),
                        load_scalar(component_coefficients, row + a),
                        products,
                    )
                store_vector(precision, a * padded_width + b, products)


@make_whitener_workspace.register(FullMissingWhitener)
@jit_allocating
def _make_missing_workspace(whitener: FullMissingWhitener, tile_rows: int, arena: np.ndarray) -> _FullMissingWorkspace:
    n_components, d, padded_width = whitener.precisions.shape
    return _FullMissingWorkspace(
        allocate_centered_buffer(whitener.complete, tile_rows, arena),
        np.zeros(1, np.intp),
        np.empty(d * d),
        np.zeros(d, np.intp),
        np.zeros(d + 1, np.intp),
        np.empty((n_components, d, d + 1), whitener.means.dtype),
        np.empty((n_components, d * d)),
        allocate_scratch(n_components, whitener.means),
        allocate_scratch(MAX_BLOCK_LANES * padded_width, whitener.precisions),
        np.empty((MAX_BLOCK_LANES, d + 1), np.intp),
        allocate_scratch((d + 4) * tile_rows, whitener.means),
        allocate_scratch(padded_width + MAX_FLOAT64_LANES, whitener.precisions),
        np.empty(d),
        allocate_scratch(MAX_BLOCK_LANES, whitener.means),
    )


@jit_inline
def _invert_block(precision: np.ndarray, columns: np.ndarray, m: int, out: np.ndarray) -> float:
    """Write C = inv(P_mm), (m * m,), to `out` by Gauss-Jordan elimination; `columns[:m]` are the missing features.

    Returns log |2 pi C| / 2, which the missing values add to the log-density.
    """
    for a in range(m):
        for b in range(m):
            store_scalar(
                out,
                a * m + b,
                load_scalar(precision, load_scalar(columns, a) * precision.shape[1] + load_scalar(columns, b)),
            )
    log_determinant, product = 0.0, 1.0
    for p in range(m):
        rounding = 1e-16 * load_scalar(precision, load_scalar(columns, p) * (precision.shape[1] + 1))
        scale = 1 / max(load_scalar(out, p * m + p), rounding)
        product *= scale
        if not 1e-100 < product < 1e100:
            log_determinant, product = log_determinant + np.log(product), 1.0
        store_scalar(out, p * m + p, 1.0)
        for b in range(m):
            store_scalar(out, p * m + b, load_scalar(out, p * m + b) * scale)
        for a in range(m):
            if a != p:
                factor = load_scalar(out, a * m + p)
                store_scalar(out, a * m + p, 0.0)
                for b in range(m):
                    store_scalar(out, a * m + b, load_scalar(out, a * m + b) - factor * load_scalar(out, p * m + b))
    return (log_determinant + np.log(product)) / 2 + m * HALF_LOG_TAU


@jit_function
def _compute_conditional(whitener: FullMissingWhitener, k: int, workspace: _FullMissingWorkspace) -> None:
    """Compute component `k`'s regression of the missing features on the observed ones, about the rounded means."""
    d = whitener.means.shape[1]
    columns = workspace.columns
    precision = whitener.precisions[k]
    covariance = workspace.covariances[k]
    m = columns[d]
    workspace.corrections[k] = _invert_block(precision, columns, m, covariance)
    for a in range(m):
        intercept = whitener.exact_means[k, columns[a]] - whitener.means[k, columns[a]]
        for o in range(m, d):
            slope = 0.0
            for b in range(m):
                slope -= covariance[a * m + b] * precision[columns[b], columns[o]]
            workspace.slopes[k, a, o] = slope
            intercept -= slope * (whitener.exact_means[k, columns[o]] - whitener.means[k, columns[o]])
        workspace.slopes[k, a, d] = intercept


@jit_function
def _unpack_rows(
    whitener: FullMissingWhitener, tile: np.ndarray, offset: int, workspace: _FullMissingWorkspace
) -> None:
    """Copy the register block at `tile[offset:]` to row-major `workspace.rows`, and list their missing features."""
    (_, d, padded_width), width = whitener.precisions.shape, get_register_block_lanes(tile)
    for lane in range(width):
        m = 0
        for j in range(d):
            value = load_scalar(tile, offset + j * width + lane)
            store_scalar(workspace.rows, lane * padded_width + j, value)
            store_scalar(workspace.row_columns, lane * (d + 1) + m, j)
            m += value != value
        store_scalar(workspace.row_columns, lane * (d + 1) + d, m)


@prepare_rows.register(FullMissingWhitener)
@jit_function
def _prepare_pattern(
    whitener: FullMissingWhitener, row: int, tile: np.ndarray, offset: int, workspace: _FullMissingWorkspace
) -> None:
    """Detect the register block's missingness pattern, and recompute the conditional distributions if it changed."""
    workspace.is_mixed[0] = whitener.has_rare_pattern[row]
    if workspace.is_mixed[0]:
        _unpack_rows(whitener, tile, offset, workspace)
        return
    d, changed, n_missing = whitener.means.shape[1], False, 0
    for j in range(d):
        missing = np.isnan(load_scalar(tile, offset + j * get_register_block_lanes(tile)))
        changed |= missing != workspace.is_missing[j]
        workspace.is_missing[j] = missing
        n_missing += missing
    if changed:
        next_missing, next_observed = 0, n_missing
        for j in range(d):
            workspace.columns[next_missing if workspace.is_missing[j] else next_observed] = j
            next_missing = next_missing + workspace.is_missing[j]
            next_observed = next_observed + 1 - workspace.is_missing[j]
        workspace.columns[d] = n_missing
        for k in range(len(whitener.means)):
            _compute_conditional(whitener, k, workspace)


@jit_inline
def _impute_register_block(
    whitener: FullMissingWhitener, k: int, tile: np.ndarray, offset: int, workspace: _FullMissingWorkspace
) -> None:
    """Overwrite the missing features at `tile[offset:]` with their conditional means under component `k`."""
    d, width, columns = whitener.means.shape[1], get_register_block_lanes(tile), workspace.columns
    for a in range(load_scalar(columns, d)):
        row = (k * d + a) * (d + 1)
        delta = broadcast_register_block(tile, load_scalar(workspace.slopes, row + d))
        for o in range(load_scalar(columns, d), d):
            j = load_scalar(columns, o)
            centered = load_register_block(tile, offset + j * width) - load_scalar(whitener.means, k * d + j)
            delta = multiply_add(centered, load_scalar(workspace.slopes, row + o), delta)
        store_vector(
            tile,
            offset + load_scalar(columns, a) * width,
            delta + load_scalar(whitener.means, k * d + load_scalar(columns, a)),
        )


@jit_function
def _impute_row(
    whitener: FullMissingWhitener, k: int, lane: int, offset: int, workspace: _FullMissingWorkspace
) -> float:
    """Impute the row in `lane` into `workspace.filled[offset:]`, and store its C in `workspace.block`.

    Returns the correction to the row's log-density.
    """
    _, d, padded_width = whitener.precisions.shape
    precision = whitener.precisions[k]
    columns = workspace.row_columns[lane]
    deltas = workspace.offsets
    m = load_scalar(columns, d)
    for j in range(0, padded_width, get_register_lanes(deltas)):
        delta = load_vector(workspace.rows, lane * padded_width + j) - load_vector(
            whitener.exact_means, k * padded_width + j
        )
        store_vector(deltas, j, select_lanes(delta == delta, delta, 0))
    for a in range(m):
        products = broadcast_scalar(deltas, 0)
        for j in range(0, padded_width, get_register_lanes(deltas)):
            products = multiply_add(
                load_vector(precision, load_scalar(columns, a) * padded_width + j), load_vector(deltas, j), products
            )
        store_scalar(workspace.precision_products, a, reduce_sum(products))
    correction = _invert_block(precision, columns, m, workspace.block)
    for a in range(m):
        value = load_scalar(whitener.exact_means, k * padded_width + load_scalar(columns, a))
        for b in range(m):
            value -= load_scalar(workspace.block, a * m + b) * load_scalar(workspace.precision_products, b)
        store_scalar(
            workspace.filled,
            offset + load_scalar(columns, a) * get_register_block_lanes(workspace.filled) + lane,
            value,
        )
    return correction


@jit_inline
def _copy_register_block(tile: np.ndarray, offset: int, d: int, workspace: _FullMissingWorkspace) -> None:
    """Copy a register block to `workspace.filled` with 0 for NaN, which remains in rows with zero weight."""
    for index in range(offset, offset + d * get_register_block_lanes(tile), get_register_block_lanes(tile)):
        values = load_register_block(tile, index)
        store_vector(workspace.filled, index, select_lanes(values == values, values, 0))


@compute_mahalanobis.register(FullMissingWhitener)
@jit_inline
def _compute_marginal_distances(
    whitener: FullMissingWhitener, k: int, tile: np.ndarray, offset: int, workspace: _FullMissingWorkspace
) -> JitValue:
    if workspace.is_mixed[0]:
        _copy_register_block(tile, offset, whitener.means.shape[1], workspace)
        for lane in range(get_register_block_lanes(tile)):
            store_scalar(workspace.row_corrections, lane, _impute_row(whitener, k, lane, offset, workspace))
        tile, corrections = workspace.filled, load_register_block(workspace.row_corrections, 0)
    else:
        _impute_register_block(whitener, k, tile, offset, workspace)
        corrections = broadcast_register_block(tile, load_scalar(workspace.corrections, k))
    return compute_full_distances(whitener.complete, k, tile, offset, workspace.centered)[0], corrections


@jit_inline
def _add_conditional_covariance(
    block: np.ndarray, columns: np.ndarray, d: int, weight: float, sums: np.ndarray, offset: int
) -> None:
    """Add `weight` times the lower triangle of C, given as `block`, to the second moments in `sums[offset:]`."""
    m = load_scalar(columns, d)
    for a in range(m):
        for b in range(a + 1):
            index = offset + (load_scalar(columns, a) + 1) * round_up_to_multiple(d, 4) + load_scalar(columns, b)
            store_scalar(sums, index, load_scalar(sums, index) + weight * load_scalar(block, a * m + b))


@add_moments.register(FullMissingWhitener)
@jit_function
def _add_expected_moments(
    whitener: FullMissingWhitener,
    k: int,
    weighted_tile: WeightedTile,
    counts: np.ndarray,
    workspace: _FullMissingWorkspace,
    sums: np.ndarray,
    offset: int,
) -> None:
    """Add the moments of the imputed rows, and each row's conditional covariance C weighted by `counts`."""
    (tile, n_rows, _), d, total_counts = weighted_tile, whitener.means.shape[1], broadcast_register_block(counts, 0)
    for first in range(0, n_rows, get_register_block_lanes(tile)):
        if workspace.is_mixed[0]:
            _unpack_rows(whitener, tile, first * d, workspace)
            _copy_register_block(tile, first * d, d, workspace)
            for lane in range(get_register_block_lanes(tile)):
                if load_scalar(counts, first + lane) > 0:
                    _impute_row(whitener, k, lane, first * d, workspace)
                    _add_conditional_covariance(
                        workspace.block, workspace.row_columns[lane], d, load_scalar(counts, first + lane), sums, offset
                    )
        else:
            _impute_register_block(whitener, k, tile, first * d, workspace)
            total_counts = total_counts + load_register_block(counts, first)
    if workspace.is_mixed[0]:
        tile = workspace.filled
    else:
        _add_conditional_covariance(
            workspace.covariances[k], workspace.columns, d, np.float64(reduce_sum(total_counts)), sums, offset
        )
    add_outer_products(whitener.complete, k, (tile, n_rows, weighted_tile[2]), counts, workspace.centered, sums, offset)
