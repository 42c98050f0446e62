"""Sequential and mini-batch K-means: label a batch with fixed centers, then update the centers row by row.

A row x updates its cluster's float64 mean by μ += η (x - μ). For the cosine metric, rows are compared with the
normalized means.
"""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_scratch
from ...engine.jit import serial_kernel
from ...engine.jit_functions import JitValue, generic, jit_allocating, jit_function, jit_inline
from ...engine.memory import (
    broadcast_scalar,
    get_register_lanes,
    load_masked_vector,
    load_scalar,
    load_vector,
    store_scalar,
    store_vector,
)
from ...engine.simd import add_square, find_first_set_bit, multiply_add, pack_mask, reduce_min
from ..rows import (
    MAX_FLOAT64_LANES,
    Rows,
    fill_index_range,
    get_row_entry,
    get_row_scale,
    get_row_span,
    get_row_weight,
    multiply_row_by_matrix,
    round_up_to_multiple,
)
from .monitors import BatchMonitor, accumulate_distances, record_batch
from .nearest import BATCH_ROWS, DirectSearch, allocate_nearest_centers, allocate_search_tile, find_nearest_direct
from .sparse_nearest import CANCELLATION_THRESHOLD, compute_distance_by_differences, compute_squared_norm

MIN_TILED_BATCH_ROWS = 24  # a smaller batch would leave a tile mostly empty, so the SIMD lanes hold centers instead
MAX_SUBSTEPS = 256  # limits the steps into which the update for a heavily weighted row is divided

LearningRateSchedule = tuple[float, float, float]  # (scale, offset, power), for η = scale / (offset + n) ** power


class DenseMeans(NamedTuple):
    """Running means for dense rows."""

    means: np.ndarray  # (n_centers, n_features padded to MAX_FLOAT64_LANES)
    centers: np.ndarray  # (n_centers, n_features): what rows are compared with, in the rows' dtype
    columns: np.ndarray  # `centers` transposed, and padded with infinity


class SparseMeans(NamedTuple):
    """Running means for sparse rows. Mean k is `factors[k] * columns[:, k]`, so scaling it takes constant time."""

    columns: np.ndarray
    factors: np.ndarray
    squared_norms: np.ndarray


OnlineMeans = DenseMeans | SparseMeans


class _BatchAssignment(NamedTuple):
    labels: np.ndarray
    squared_distances: np.ndarray  # to the assigned centers
    is_rowwise: bool  # see MIN_TILED_BATCH_ROWS


@generic
def _allocate_online_workspace(state: OnlineMeans) -> JitValue: ...


@generic
def _label_batch(
    state: OnlineMeans, rows: Rows, start: int, count: int, workspace: JitValue, batch: _BatchAssignment
) -> None:
    """Write the labels and squared distances of `count` rows from `start` to `batch`."""


@generic
def _update_center(state: OnlineMeans, rows: Rows, i: int, k: int, rate: float) -> None:
    """Move mean `k` toward row `i` by the fraction `rate`."""


@generic
def _refresh_center(state: OnlineMeans, k: int, has_unit_norm: bool, is_rowwise: bool) -> None:
    """Copy mean `k` to the array that `_label_batch` reads, normalized if `has_unit_norm`."""


@_allocate_online_workspace.register(DenseMeans)
@jit_allocating
def _allocate_dense_workspace(state: DenseMeans) -> JitValue:
    return (
        allocate_search_tile(DirectSearch(state.centers)),
        allocate_nearest_centers(state.centers),
        np.empty(BATCH_ROWS, np.intp),
    )


@jit_inline
def _label_single_row(state: DenseMeans, rows: Rows, i: int) -> JitValue:
    """Return (label, squared distance) of row `i`, with one center per SIMD lane."""
    d, width = state.columns.shape
    best, label, scale = np.inf, 0, get_row_scale(rows, i)
    for k in range(0, width, get_register_lanes(state.columns)):
        squared_distances = broadcast_scalar(state.columns, 0)
        for j in range(d):
            squared_distances = add_square(
                load_vector(state.columns, j * width + k) - load_scalar(rows.data, i * d + j) * scale, squared_distances
            )
        min_distance = reduce_min(squared_distances)
        label = k + find_first_set_bit(pack_mask(squared_distances == min_distance)) if min_distance < best else label
        best = min(min_distance, best)
    return label, best


@_label_batch.register(DenseMeans)
@jit_inline
def _label_dense_batch(
    state: DenseMeans, rows: Rows, start: int, count: int, workspace: JitValue, batch: _BatchAssignment
) -> None:
    if batch.is_rowwise:
        for r in range(count):
            label, squared_distance = _label_single_row(state, rows, start + r)
            store_scalar(batch.labels, r, label)
            store_scalar(batch.squared_distances, r, squared_distance)
        return
    tile, nearest, row_indices = workspace
    for first in range(0, count, BATCH_ROWS):
        size = min(BATCH_ROWS, count - first)
        fill_index_range(row_indices, start + first, size)
        find_nearest_direct(DirectSearch(state.centers), rows, row_indices, size, tile, nearest)
        for r in range(size):
            store_scalar(batch.labels, first + r, load_scalar(nearest.labels, r))
            store_scalar(batch.squared_distances, first + r, load_scalar(nearest.first, r))


@_update_center.register(DenseMeans)
@jit_inline
def _update_dense_center(state: DenseMeans, rows: Rows, i: int, k: int, rate: float) -> None:
    means, d = state.means, rows.data.shape[1]
    for j in range(0, d, get_register_lanes(means)):
        mean = load_vector(means, k * means.shape[1] + j)
        x = load_masked_vector(means, rows.data, i * d + j, d - j) * get_row_scale(rows, i)
        store_vector(means, k * means.shape[1] + j, x if rate == 1 else multiply_add(x - mean, rate, mean))


@_refresh_center.register(DenseMeans)
@jit_inline
def _refresh_dense_center(state: DenseMeans, k: int, has_unit_norm: bool, is_rowwise: bool) -> None:
    d, width = state.columns.shape
    index, squared_norm = k * state.means.shape[1], 0.0
    if has_unit_norm:
        for j in range(d):
            squared_norm += load_scalar(state.means, index + j) ** 2
    factor = 1 / np.sqrt(squared_norm) if squared_norm > 0 else 1.0
    if is_rowwise:
        for j in range(d):
            store_scalar(state.columns, j * width + k, factor * load_scalar(state.means, index + j))
    else:
        for j in range(d):
            store_scalar(state.centers, k * d + j, factor * load_scalar(state.means, index + j))


@_allocate_online_workspace.register(SparseMeans)
@jit_allocating
def _allocate_sparse_workspace(state: SparseMeans) -> np.ndarray:
    # the size that `compute_distance_by_differences` requires
    return allocate_scratch(3 * state.columns.shape[1], state.columns)


@_label_batch.register(SparseMeans)
@jit_function
def _label_sparse_batch(
    state: SparseMeans, rows: Rows, start: int, count: int, workspace: np.ndarray, batch: _BatchAssignment
) -> None:
    width, has_unit_norm = state.columns.shape[1], len(rows.scales) > 0
    for index in range(width, 2 * width):  # the means have moved, so invalidate their cached norms
        store_scalar(workspace, index, 0.0)
        store_scalar(workspace, index + width, 0.0)
    for i in range(start, start + count):
        multiply_row_by_matrix(rows.data, i, state.columns, workspace)
        scale, row_squared_norm = np.float64(get_row_scale(rows, i)), compute_squared_norm(rows, i)
        best, label = np.inf, 0
        for k in range(len(state.factors)):
            factor, squared_norm = load_scalar(state.factors, k), load_scalar(state.squared_norms, k)
            if has_unit_norm:
                factor /= np.sqrt(squared_norm + 1e-300)
                squared_norm = 1.0
            distance = row_squared_norm + squared_norm - 2 * scale * factor * load_scalar(workspace, k)
            if distance < CANCELLATION_THRESHOLD * row_squared_norm:
                distance = compute_distance_by_differences(rows, i, state.columns, k, factor, workspace)
            if distance < best:
                best, label = distance, k
        store_scalar(batch.labels, i - start, label)
        store_scalar(batch.squared_distances, i - start, best)


@_update_center.register(SparseMeans)
@jit_function
def _update_sparse_center(state: SparseMeans, rows: Rows, i: int, k: int, rate: float) -> None:
    factor = state.factors[k] * (1 - rate)
    squared_norm = state.squared_norms[k] * (1 - rate) ** 2
    if factor < 1e-50:  # apply the factor to the column before it underflows
        for j in range(len(state.columns)):
            state.columns[j, k] *= factor
        factor = 1.0
    first, stop = get_row_span(rows.data, i)
    for position in range(first, stop):
        column, value = get_row_entry(rows.data, first, position)
        step = rate * get_row_scale(rows, i) * value
        squared_norm += step * (2 * factor * state.columns[column, k] + step)
        state.columns[column, k] += step / factor
    state.factors[k], state.squared_norms[k] = factor, squared_norm


@_refresh_center.register(SparseMeans)
@jit_inline
def _refresh_sparse_center(state: SparseMeans, k: int, has_unit_norm: bool, is_rowwise: bool) -> None:
    pass


@jit_inline
def _compute_learning_rate(schedule: LearningRateSchedule, seen_weight: float, weight: float) -> float:
    """Return 1 - Π (1 - η_n), the rate of a single update equivalent to `weight` updates toward the same row."""
    scale, offset, power = schedule
    if scale == 1 and power == 1:
        return weight / max(offset + seen_weight + weight, weight)
    n_steps, retained = min(np.ceil(weight), MAX_SUBSTEPS), 1.0
    for step in range(1, int(n_steps) + 1):
        rate = (
            min(scale / max(offset + seen_weight + step * weight / n_steps, 1e-300) ** power, 1.0) if power else scale
        )
        retained *= 1 - rate if weight == n_steps else (1 - rate) ** (weight / n_steps)
    return 1 - retained


@serial_kernel
def learn_batches(
    state: OnlineMeans,
    counts: np.ndarray,
    rows: Rows,
    start: int,
    stop: int,
    batch_size: int,
    schedule: LearningRateSchedule,
    monitor: BatchMonitor,
) -> int:
    """Update `state` and `counts`, (n_centers,), from consecutive batches of rows `start:stop`.

    Stop early if `monitor` reports no further improvement. Return the number of batches processed.
    """
    size = min(batch_size, stop - start)
    workspace = _allocate_online_workspace(state)
    batch = _BatchAssignment(np.zeros(size, np.intp), np.empty(size), size < MIN_TILED_BATCH_ROWS)
    has_unit_norm = len(rows.scales) > 0
    for k in range(len(counts)):
        _refresh_center(state, k, has_unit_norm, batch.is_rowwise)
    n_batches = 0
    for first in range(start, stop, batch_size):
        count = min(batch_size, stop - first)
        _label_batch(state, rows, first, count, workspace, batch)
        for r in range(count):
            k, weight = load_scalar(batch.labels, r), get_row_weight(rows, first + r)
            if weight > 0:
                _update_center(
                    state, rows, first + r, k, _compute_learning_rate(schedule, load_scalar(counts, k), weight)
                )
                store_scalar(counts, k, load_scalar(counts, k) + weight)
        for r in range(min(count, len(counts))):  # a small batch moves only the centers of its rows
            _refresh_center(
                state, load_scalar(batch.labels, r) if count < len(counts) else r, has_unit_norm, batch.is_rowwise
            )
        n_batches += 1
        inertia = accumulate_distances(monitor, rows, first, batch.squared_distances, count)
        if monitor.max_no_improvement < np.inf and record_batch(monitor, inertia):
            break
    return n_batches


def make_online_means(means: np.ndarray, dtype: np.dtype, is_sparse: bool) -> OnlineMeans:
    """Return the state for `learn_batches`, initialized with a copy of `means`, (n_centers, n_features)."""
    n_centers, d = means.shape
    if is_sparse:
        columns = np.zeros((d, round_up_to_multiple(n_centers, MAX_FLOAT64_LANES)))
        columns[:, :n_centers] = means.T
        return SparseMeans(columns, np.ones(n_centers), np.einsum("kj,kj->k", means, means))
    padded = np.zeros((n_centers, round_up_to_multiple(d, MAX_FLOAT64_LANES)))
    padded[:, :d] = means
    return DenseMeans(
        padded, np.empty(means.shape, dtype), np.full((d, round_up_to_multiple(n_centers, 16)), np.inf, dtype)
    )


def extract_means(state: OnlineMeans) -> np.ndarray:
    """Return a float64 copy of the means, (n_centers, n_features)."""
    if isinstance(state, SparseMeans):
        return np.multiply(state.columns[:, : len(state.factors)].T, state.factors[:, None], order="C")
    return state.means[:, : len(state.columns)].copy()
