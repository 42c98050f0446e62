"""The steps of Hartigan's method that follow a search: moving rows between clusters, and recomputing the means.

The rows are dense, and may be codes. The means have as many columns as the rows.
"""

from typing import NamedTuple

import numpy as np

from ...engine.blocks import partition_rows
from ...engine.buffers import allocate_scratch
from ...engine.jit import parallel_kernel, serial_kernel
from ...engine.jit_functions import JitValue, jit_function, jit_inline
from ...engine.memory import (
    broadcast_scalar,
    get_register_lanes,
    load_masked_vector,
    load_scalar,
    load_vector,
    store_scalar,
    store_vector,
)
from ...engine.simd import add_square, multiply_add, reduce_sum
from ..counting_sort import sort_by_code
from ..rows import MAX_BLOCK_LANES, Rows, get_row_scale, get_row_weight
from .regions import NO_LABEL, Candidates, prefetch_row
from .splits import ELEMENT_COST, N_STEPS, ClusterMembers, ClusterSplits, split_cluster_range

PREFETCH_ROWS = 4  # covers the memory latency for rows of a few cache lines
MEAN_COST = 8  # of one element's offset, sum and distance, in float32 multiply-adds
MIN_RELATIVE_IMPROVEMENT = 1e-5  # of a move; above float32 rounding, so that tied rows do not move in a cycle


class Clusters(NamedTuple):
    """A partition of the rows, with its statistics."""

    labels: np.ndarray
    members: ClusterMembers
    means: np.ndarray
    weights: np.ndarray
    squared_distances: np.ndarray  # (n_rows,), to the row's mean


@jit_inline
def _load_offsets(rows: Rows, i: int, means: np.ndarray, k: int, j: int) -> JitValue:
    """Return one register of row i minus mean k, from column j. Lanes beyond the last column are 0."""
    d = means.shape[1]
    x = load_masked_vector(means, rows.data, i * d + j, d - j) * get_row_scale(rows, i)
    return x - load_masked_vector(means, means, k * d + j, d - j)


@jit_inline
def _compute_squared_distance(rows: Rows, i: int, means: np.ndarray, k: int) -> float:
    d, width = means.shape[1], get_register_lanes(means)
    even = odd = broadcast_scalar(means, 0)  # two accumulators hide the multiply-add latency
    for j in range(0, d, 2 * width):
        even = add_square(_load_offsets(rows, i, means, k, j), even)
        if j + width < d:
            odd = add_square(_load_offsets(rows, i, means, k, j + width), odd)
    return reduce_sum(even + odd)


@jit_inline
def _add_to_mean(means: np.ndarray, k: int, j: int, offsets: JitValue, buffer: np.ndarray) -> None:
    """Add one register of `offsets` to mean k, from column j. `buffer` holds a register."""
    d = means.shape[1]
    if j + get_register_lanes(means) <= d:
        store_vector(means, k * d + j, load_vector(means, k * d + j) + offsets)
    else:
        store_vector(buffer, 0, offsets)
        for index in range(k * d + j, (k + 1) * d):
            store_scalar(means, index, load_scalar(means, index) + load_scalar(buffer, index - k * d - j))


@jit_function
def _move_mean(rows: Rows, i: int, fraction: float, means: np.ndarray, k: int, buffer: np.ndarray) -> None:
    """Move mean k toward row i by `fraction` of their distance."""
    for j in range(0, means.shape[1], get_register_lanes(means)):
        _add_to_mean(means, k, j, _load_offsets(rows, i, means, k, j) * fraction, buffer)


@parallel_kernel
def _update_means_kernel(block: int, start: int, stop: int, rows: Rows, clusters: Clusters) -> None:
    """Add the members to the means and weights of clusters `start:stop`. Write the distances, unless that is empty."""
    (order, offsets), means = clusters.members, clusters.means
    d, width = means.shape[1], get_register_lanes(means)
    sums, buffer = allocate_scratch(d + width, means), allocate_scratch(width, means)
    for k in range(start, stop):
        first, last, total_weight = load_scalar(offsets, k), load_scalar(offsets, k + 1), clusters.weights[k]
        heaviest, max_weight = 0, 0.0
        for position in range(first, last):
            i = load_scalar(order, position)
            weight = get_row_weight(rows, i)
            total_weight += weight
            if weight > max_weight:
                heaviest, max_weight = i, weight
        if not max_weight:
            continue
        if not clusters.weights[k]:  # sums about a member do not cancel, however far the cluster is from the origin
            _move_mean(rows, heaviest, 1.0, means, k, buffer)
        clusters.weights[k], inverse_weight = total_weight, 1 / total_weight
        for position in range(first, last):
            prefetch_row(rows.data, load_scalar(order, min(position + PREFETCH_ROWS, len(order) - 1)))
            i = load_scalar(order, position)
            fraction = get_row_weight(rows, i) * inverse_weight
            for j in range(0, d, width):
                store_vector(sums, j, multiply_add(_load_offsets(rows, i, means, k, j), fraction, load_vector(sums, j)))
        for j in range(0, d, width):
            _add_to_mean(means, k, j, load_vector(sums, j), buffer)
            store_vector(sums, j, broadcast_scalar(sums, 0))
        for position in range(first, last if len(clusters.squared_distances) else first):
            i = load_scalar(order, position)
            store_scalar(clusters.squared_distances, i, _compute_squared_distance(rows, i, means, k))


def update_means(
    rows: Rows, labels: np.ndarray, means: np.ndarray, weights: np.ndarray, has_distances: bool = False
) -> Clusters:
    """Add `rows` to the clusters `labels`, updating `means` and `weights` in place. A mean of weight 0 must be 0."""
    n_clusters, members = len(means), ClusterMembers(*sort_by_code(labels, len(means)))
    clusters = Clusters(labels, members, means, weights, np.zeros(len(labels) * has_distances, means.dtype))
    _update_means_kernel(partition_rows(n_clusters, MEAN_COST * rows.data.size / n_clusters, grain=1), rows, clusters)
    return clusters


def compute_clusters(rows: Rows, labels: np.ndarray, n_clusters: int) -> Clusters:
    """Return the statistics of the partition `labels`. The means of codes are float32."""
    means = np.zeros((n_clusters, rows.data.shape[1]), rows.scales.dtype)
    return update_means(rows, labels, means, np.zeros(n_clusters), True)


def compute_row_errors(rows: Rows, clusters: Clusters) -> np.ndarray:
    """Return each row's weighted squared distance to its mean, in float64."""
    return clusters.squared_distances * (rows.weights if len(rows.weights) else np.float64(1))


@jit_function
def _try_move(rows: Rows, i: int, new: int, clusters: Clusters, counts: np.ndarray, buffer: np.ndarray) -> bool:
    """Move row i to cluster `new` if that reduces the inertia, and return whether it did."""
    means, weights, old, weight = (
        clusters.means,
        clusters.weights,
        load_scalar(clusters.labels, i),
        get_row_weight(rows, i),
    )
    old_weight, new_weight = load_scalar(weights, old) - weight, load_scalar(weights, new) + weight
    # Hartigan's costs, multiplied by `old_weight * new_weight / weight`
    old_cost = _compute_squared_distance(rows, i, means, old) * (load_scalar(weights, old) * new_weight)
    new_cost = _compute_squared_distance(rows, i, means, new) * (load_scalar(weights, new) * old_weight)
    if not (new_cost < (1 - MIN_RELATIVE_IMPROVEMENT) * old_cost and old_weight > 0 and counts[old] > 1):
        return False
    _move_mean(rows, i, -weight / old_weight, means, old, buffer)
    _move_mean(rows, i, weight / new_weight, means, new, buffer)
    clusters.labels[i], weights[old], weights[new] = new, old_weight, new_weight
    counts[old], counts[new] = counts[old] - 1, counts[new] + 1
    return True


@serial_kernel
def move_rows(rows: Rows, clusters: Clusters, candidates: Candidates, max_cost_ratio: float, n_sweeps: int) -> None:
    """Move rows between their clusters and their `candidates` wherever that reduces the inertia.

    Each of `n_sweeps` tests the rows whose candidate costs less than `max_cost_ratio` times their own cluster. The
    labels, means and weights are updated in place, one move at a time: simultaneous moves would oscillate between
    small clusters, and could leave one empty.
    """
    labels, offsets = clusters.labels, clusters.members.offsets
    counts, buffer = np.empty(len(offsets) - 1, np.intp), allocate_scratch(MAX_BLOCK_LANES, clusters.means)
    for k in range(len(counts)):
        counts[k] = offsets[k + 1] - offsets[k]
    active, n_active = np.empty(len(labels), np.intp), 0
    for i in range(len(labels)):
        weight = load_scalar(clusters.weights, load_scalar(labels, i))
        max_cost = max_cost_ratio * load_scalar(clusters.squared_distances, i) * weight
        store_scalar(active, n_active, i)
        cost = load_scalar(candidates.costs, i) * (weight - get_row_weight(rows, i))
        n_active += (cost < max_cost) & (load_scalar(candidates.labels, i) != NO_LABEL)
    for _ in range(n_sweeps):
        for position in range(n_active):
            prefetch_row(rows.data, load_scalar(active, min(position + PREFETCH_ROWS, n_active - 1)))
            i = load_scalar(active, position)
            old = load_scalar(labels, i)
            if _try_move(rows, i, load_scalar(candidates.labels, i), clusters, counts, buffer):
                store_scalar(candidates.labels, i, old)


class RowSplits(NamedTuple):
    """A split of each cluster into two children."""

    is_in_second_child: np.ndarray  # (n_rows,)
    improvements: np.ndarray  # (n_clusters,): a lower bound on the decrease of the inertia


@parallel_kernel
def _split_rows_kernel(
    block: int,
    start: int,
    stop: int,
    rows: Rows,
    clusters: Clusters,
    row_errors: np.ndarray,
    is_selected: np.ndarray,
    seed: int,
    out: RowSplits,
) -> None:
    (order, offsets), means = clusters.members, clusters.means
    d = means.shape[1]
    split, children = ClusterSplits(np.empty((2, 1, d)), np.empty(1)), np.empty((2, d), means.dtype)
    for k in range(start, stop):
        if not is_selected[k]:
            continue
        members = ClusterMembers(order, offsets[k : k + 2])
        split_cluster_range(0, 1, rows, members, row_errors, means[k : k + 1], seed, split)
        out.improvements[k] = split.improvements[0]
        for child in range(2):
            for j in range(d):
                offset = load_scalar(split.child_offsets, child * d + j)
                store_scalar(children, child * d + j, load_scalar(means, k * d + j) + offset)
        for position in range(offsets[k], offsets[k + 1]):
            i = load_scalar(order, position)
            first_distance = _compute_squared_distance(rows, i, children, 0)
            out.is_in_second_child[i] = _compute_squared_distance(rows, i, children, 1) < first_distance


def split_rows(rows: Rows, clusters: Clusters, row_errors: np.ndarray, min_error: float, seed: int) -> RowSplits:
    """Split the clusters whose error exceeds `min_error` by `split_cluster_range`; each row joins the nearer child."""
    n_clusters = len(clusters.means)
    is_selected = np.bincount(clusters.labels, row_errors, n_clusters) > min_error
    out = RowSplits(np.zeros(len(row_errors), bool), np.zeros(n_clusters))
    partition = partition_rows(n_clusters, N_STEPS * ELEMENT_COST * rows.data.size / n_clusters, grain=1)
    _split_rows_kernel(partition, rows, clusters, row_errors, is_selected, seed, out)
    return out
