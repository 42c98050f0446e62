"""Nearest-center search for sparse rows: |x - c|² = |x|² + |c|² - 2 x . c, in float64.

These terms cancel if a row is much closer to a center than to the origin, as with a timestamp feature. Such
distances are recomputed from differences.
"""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_aligned_zeros, allocate_scratch
from ...engine.jit import serial_kernel
from ...engine.jit_functions import JitValue, jit_allocating, jit_function, jit_inline
from ...engine.memory import load_scalar, store_scalar
from ..rows import (
    MAX_FLOAT64_LANES,
    Rows,
    get_row_entry,
    get_row_scale,
    get_row_span,
    multiply_row_by_matrix,
    round_up_to_multiple,
)
from .nearest import NearestCenters, allocate_search_workspace, find_two_nearest

CANCELLATION_THRESHOLD = 1e-6  # a squared distance below this fraction of |x|² has lost six digits


class SparseSearch(NamedTuple):
    """Centers, (n_centers, n_features), with the precomputed terms of the expansion."""

    centers: np.ndarray
    columns: np.ndarray  # the centers transposed: (n_features, padded n_centers), float64
    squared_norms: np.ndarray


def make_sparse_search(centers: np.ndarray) -> SparseSearch:
    n_centers, d = centers.shape
    columns = allocate_aligned_zeros(d * round_up_to_multiple(n_centers, MAX_FLOAT64_LANES), np.float64).reshape(d, -1)
    search = SparseSearch(centers, columns, np.zeros(n_centers))
    _transpose_centers(search)
    return search


@serial_kernel
def _transpose_centers(search: SparseSearch) -> None:
    centers, columns, squared_norms = search
    n_centers, d = centers.shape
    for j in range(d):
        for k in range(n_centers):
            value = np.float64(load_scalar(centers, k * d + j))
            store_scalar(columns, j * columns.shape[1] + k, value)
            store_scalar(squared_norms, k, load_scalar(squared_norms, k) + value * value)


@allocate_search_workspace.register(SparseSearch)
@jit_allocating
def allocate_sparse_search_workspace(search: SparseSearch) -> np.ndarray:
    """Return memory for one row's distances, followed by the norms that `compute_distance_by_differences` caches."""
    return allocate_scratch(3 * search.columns.shape[1], search.columns)


@jit_inline
def _add_compensated(high: float, low: float, value: float) -> JitValue:
    """Return the double-double sum (high, low) with `value` added, using Knuth's two-sum."""
    result = high + value
    added = result - high
    return result, low + ((high - (result - added)) + (value - added))


@jit_function
def compute_distance_by_differences(
    rows: Rows, i: int, columns: np.ndarray, k: int, factor: float, workspace: np.ndarray
) -> float:
    """Return Σ (x_j - c_j)² over the stored entries of row `i` plus Σ c_j² over the other features.

    Here c = factor * columns[:, k]. The second sum is |c|² minus the terms of the stored entries, in double-double
    precision. After its first `columns.shape[1]` elements, `workspace` caches each |c|²; 0 means not yet computed.
    """
    width = columns.shape[1]
    high, low = load_scalar(workspace, width + k), load_scalar(workspace, 2 * width + k)
    if high == 0:
        for j in range(len(columns)):
            center = factor * load_scalar(columns, j * width + k)
            high, low = _add_compensated(high, low, center * center)
        store_scalar(workspace, width + k, high)
        store_scalar(workspace, 2 * width + k, low)
    first, stop = get_row_span(rows.data, i)
    squared_distance = 0.0
    for position in range(first, stop):
        column, value = get_row_entry(rows.data, first, position)
        center = factor * load_scalar(columns, column * width + k)
        squared_distance += (value * get_row_scale(rows, i) - center) ** 2
        high, low = _add_compensated(high, low, -(center * center))
    return squared_distance + max(high + low, 0.0)


@jit_inline
def compute_squared_norm(rows: Rows, i: int) -> float:
    first, stop = get_row_span(rows.data, i)
    squared_norm = 0.0
    for position in range(first, stop):
        squared_norm += (get_row_entry(rows.data, first, position)[1] * get_row_scale(rows, i)) ** 2
    return squared_norm


@jit_inline
def compute_sparse_distances(search: SparseSearch, rows: Rows, i: int, out: np.ndarray) -> float:
    """Write the squared distances from row `i` to every center to `out`. Return the row's squared norm."""
    multiply_row_by_matrix(rows.data, i, search.columns, out)
    scale, row_squared_norm = np.float64(get_row_scale(rows, i)), compute_squared_norm(rows, i)
    n_inaccurate = 0
    for k in range(len(search.squared_norms)):
        squared_distance = row_squared_norm + load_scalar(search.squared_norms, k) - 2 * scale * load_scalar(out, k)
        n_inaccurate += squared_distance < CANCELLATION_THRESHOLD * row_squared_norm
        store_scalar(out, k, squared_distance)
    if n_inaccurate:
        for k in range(len(search.squared_norms)):
            if load_scalar(out, k) < CANCELLATION_THRESHOLD * row_squared_norm:
                store_scalar(out, k, compute_distance_by_differences(rows, i, search.columns, k, 1.0, out))
    return row_squared_norm


@find_two_nearest.register(SparseSearch)
@jit_function
def _find_nearest_sparse(
    search: SparseSearch,
    rows: Rows,
    row_indices: np.ndarray,
    count: int,
    workspace: np.ndarray,
    nearest: NearestCenters,
) -> None:
    for r in range(count):
        row_squared_norm = compute_sparse_distances(search, rows, load_scalar(row_indices, r), workspace)
        first, second, label = np.inf, np.inf, 0
        for k in range(len(search.squared_norms)):
            distance = load_scalar(workspace, k)
            label = k if distance < first else label
            second = min(max(distance, first), second)
            first = min(distance, first)
        store_scalar(nearest.first, r, first)
        rounding = 1e-12 * min(row_squared_norm, second / CANCELLATION_THRESHOLD)
        store_scalar(nearest.second, r, max(second - rounding, first))
        store_scalar(nearest.labels, r, label)
