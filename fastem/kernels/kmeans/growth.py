"""Add centers to a clustering, by splitting clusters or at random.

Both kernels take `labels`, (n_rows,), and `centers`, (n_centers, n_features). They write (n_runs, n_grown,
n_features) values to the beginning of the flat buffer `out`.
"""

import numpy as np

from ...engine.jit import serial_kernel
from ...engine.jit_functions import generic, jit_allocating, jit_function
from ...engine.memory import load_scalar, store_scalar
from ..draws import draw_uniform
from ..rows import Csr, Rows, get_row_entry, get_row_scale, get_row_span, get_row_weight
from .quantized_search import compute_squared_distance
from .splits import ClusterMembers, ClusterSplits, split_cluster_range

# Relative to the best split's improvement. A cluster merges at most once per cycle, so marginal splits could take the
# merge partners that the best split needs.
MIN_IMPROVEMENT_FRACTION = 1 / 16


@generic
def write_assigned_distances(
    data: np.ndarray | Csr, rows: Rows, labels: np.ndarray, centers: np.ndarray, out: np.ndarray
) -> None:
    """Write each row's squared distance to `centers[label]` to `out`, (n_rows,)."""


@write_assigned_distances.register(np.ndarray)
@jit_function
def _write_dense_assigned_distances(
    data: np.ndarray, rows: Rows, labels: np.ndarray, centers: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(labels)):
        store_scalar(
            out, i, compute_squared_distance(data, i, get_row_scale(rows, i), centers, np.intp(load_scalar(labels, i)))
        )


@write_assigned_distances.register(Csr)
@jit_allocating
def _write_sparse_assigned_distances(
    data: Csr, rows: Rows, labels: np.ndarray, centers: np.ndarray, out: np.ndarray
) -> None:
    """Use |c|² + x . (x - 2 c). Cancellation is acceptable, since the results are only sampling weights."""
    squared_norms = np.zeros(len(centers))
    for k in range(len(centers)):
        for j in range(centers.shape[1]):
            squared_norms[k] += np.float64(centers[k, j]) ** 2
    for i in range(len(labels)):
        (first, stop), squared_distance = get_row_span(data, i), squared_norms[labels[i]]
        for position in range(first, stop):
            column, value = get_row_entry(data, first, position)
            value *= get_row_scale(rows, i)
            squared_distance += value * (value - 2 * centers[labels[i], column])
        out[i] = max(squared_distance, 0.0)


@jit_allocating
def _collect_cluster_members(labels: np.ndarray, n_centers: int) -> ClusterMembers:
    """Return the row indices grouped by label, using a counting sort."""
    order, offsets = np.empty(len(labels), np.intp), np.empty(n_centers + 1, np.intp)
    for k in range(n_centers + 1):
        store_scalar(offsets, k, 0)
    for i in range(len(labels)):
        offsets[load_scalar(labels, i)] += 1
    for k in range(n_centers):
        store_scalar(offsets, k + 1, load_scalar(offsets, k + 1) + load_scalar(offsets, k))
    for i in range(len(labels)):  # each cluster is filled backwards, so its offset ends at its first row
        offsets[load_scalar(labels, i)] -= 1
        store_scalar(order, load_scalar(offsets, load_scalar(labels, i)), i)
    return ClusterMembers(order, offsets)


@jit_allocating
def _compute_outlier_weights(rows: Rows, labels: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return w max(q / m - 1, 0)², (n_rows,), for rows with squared distance q in a cluster whose mean q is m.

    With many features, noise gives all rows a similar q, so draws in proportion to q would rarely hit a small cluster.
    """
    out, errors, weights = np.empty(len(labels)), np.zeros(len(centers)), np.zeros(len(centers))
    write_assigned_distances(rows.data, rows, labels, centers, out)
    for i in range(len(labels)):
        errors[labels[i]] += get_row_weight(rows, i) * out[i]
        weights[labels[i]] += get_row_weight(rows, i)
    for i in range(len(labels)):
        k, weight = labels[i], get_row_weight(rows, i)
        excess = max(out[i] / errors[k] * weights[k] - 1, 0.0) if weight > 0 and errors[k] > 0 else 0.0
        out[i] = weight * excess * excess
    return out


@serial_kernel
def grow_by_splits(
    rows: Rows,
    labels: np.ndarray,
    centers: np.ndarray,
    merge_cost: float,
    min_improvement: float,
    seed: int,
    out: np.ndarray,
) -> int:
    """Write one run in which the best cluster, and each whose split improves by more than `merge_cost`, is split.

    The rows must be dense. Return n_grown, or 0 if no split improves the inertia by `min_improvement`.
    """
    n_centers, d = centers.shape
    improvements, child_offsets = np.empty(n_centers), np.empty(2 * centers.size)
    split_cluster_range(
        0,
        n_centers,
        rows,
        _collect_cluster_members(labels, n_centers),
        _compute_outlier_weights(rows, labels, centers),
        centers,
        seed,
        ClusterSplits(child_offsets, improvements),
    )
    best, n_grown = 0, n_centers
    for k in range(n_centers):
        best = k if load_scalar(improvements, k) > load_scalar(improvements, best) else best
    for k in range(n_centers):
        is_split = k == best or (
            load_scalar(improvements, k) > merge_cost
            and load_scalar(improvements, k) > MIN_IMPROVEMENT_FRACTION * load_scalar(improvements, best)
        )
        for j in range(d):
            center = load_scalar(centers, k * d + j)
            store_scalar(out, k * d + j, center + is_split * load_scalar(child_offsets, k * d + j))
            store_scalar(out, n_grown * d + j, center + load_scalar(child_offsets, centers.size + k * d + j))
        n_grown += is_split
    return n_grown if load_scalar(improvements, best) >= min_improvement else 0


@serial_kernel
def grow_at_random(
    rows: Rows, labels: np.ndarray, centers: np.ndarray, n_runs: int, max_added: int, seed: int, out: np.ndarray
) -> int:
    """Write `n_runs` runs, each with up to `max_added` new centers placed toward rows drawn in proportion to error.

    Return n_grown, the number of centers per run.
    """
    n_centers, d = centers.shape
    n_grown = n_centers + max_added - int(draw_uniform(seed, 0) * (max_added - max_added // 2))
    # in high dimensions, a center placed on a row would attract only that row
    step_fraction = 2 / np.sqrt(d) if d > 4 else 1.0
    cumulative_errors, total_error = np.empty(len(labels)), 0.0
    write_assigned_distances(rows.data, rows, labels, centers, cumulative_errors)
    for i in range(len(labels)):
        total_error += load_scalar(cumulative_errors, i) * get_row_weight(rows, i)
        store_scalar(cumulative_errors, i, total_error)
    for run in range(n_runs):
        for index in range(centers.size):
            store_scalar(out, run * n_grown * d + index, load_scalar(centers, index))
        for k in range(run * n_grown + n_centers, (run + 1) * n_grown):
            target, i = draw_uniform(seed, k) * total_error, 0
            while i < len(labels) - 1 and load_scalar(cumulative_errors, i) <= target:
                i += 1
            for j in range(d):
                store_scalar(out, k * d + j, (1 - step_fraction) * load_scalar(centers, load_scalar(labels, i) * d + j))
            first, stop = get_row_span(rows.data, i)
            for position in range(first, stop):
                column, value = get_row_entry(rows.data, first, position)
                store_scalar(
                    out,
                    k * d + column,
                    load_scalar(out, k * d + column) + step_fraction * get_row_scale(rows, i) * value,
                )
    return n_grown
