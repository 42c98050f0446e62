"""The row loops of the search moves. Labels are initially -1, which leaves a row unassigned."""

import numpy as np

from ...engine.jit import serial_kernel
from ...engine.jit_functions import jit_function
from ...engine.memory import load_scalar
from ..arrays import copy_array
from ..mixture.split_merge_scores import compute_point_distances

N_BISECTIONS = 18  # of the range of a ball's log radius, which determines the radius to within 0.1%
MIN_RADIUS = 1e-40  # squared, relative to the largest squared distance


@serial_kernel
def apply_split(
    current_labels: np.ndarray,
    split_sides: np.ndarray,
    split_index: int,
    freed_index: int,
    labels: np.ndarray,
    base_params: np.ndarray,
) -> None:
    """Write the split of cluster `split_index` to `labels`, (n_rows,), assigning one side to component `freed_index`.

    In `base_params`, (n_components, n_params), the freed component becomes a zero-weight copy of the split one, so
    that both impute missing values alike.
    """
    for i in range(len(current_labels)):
        if current_labels[i] == split_index:
            labels[i] = -1 if split_sides[i] < 0 else freed_index if split_sides[i] else split_index
    copy_array(base_params[split_index], base_params[freed_index])
    base_params[freed_index, 0] = 0


@jit_function
def _draw_weighted_index(sampling_weights: np.ndarray, uniform: float) -> int:
    """Return an index with probability proportional to `sampling_weights`, given `uniform` in [0, 1)."""
    remaining = 0.0
    for i in range(len(sampling_weights)):
        remaining += load_scalar(sampling_weights, i)
    remaining, last = remaining * uniform, 0
    for i in range(len(sampling_weights)):
        if load_scalar(sampling_weights, i) > 0:
            remaining, last = remaining - load_scalar(sampling_weights, i), i
            if remaining < 0:
                break
    return last


@jit_function
def _find_radius(distances: np.ndarray, size: int) -> float:
    """Return approximately the smallest threshold that at least `size` of `distances` do not exceed, by bisection."""
    high = 0.0
    for i in range(len(distances)):
        high = max(high, load_scalar(distances, i))
    low = high * MIN_RADIUS
    for _ in range(N_BISECTIONS):
        middle, count = np.sqrt(low) * np.sqrt(high), 0
        for i in range(len(distances)):
            count += load_scalar(distances, i) <= middle
        low, high = (low, middle) if count >= size else (middle, high)
    return high


@serial_kernel
def apply_random_moves(
    points: np.ndarray,
    weights: np.ndarray,
    current_labels: np.ndarray,
    residuals: np.ndarray,
    uniforms: np.ndarray,
    labels: np.ndarray,
    base_params: np.ndarray,
) -> None:
    """Write one random move per run to `labels`, (n_runs, n_rows), and `base_params`, (n_runs, n_components, n_params).

    Each frees a random component. Even runs assign it a random part of one cluster. Odd runs assign
    it a ball in `points`, (n_rows, d), whose row count is log-uniform from a few rows to the cluster's size. If
    `residuals`, (n_components, n_rows), is not empty, the ball is a band along one regression. `uniforms` is
    (3 * n_runs,).
    """
    (n_rows, d), n_components = points.shape, base_params.shape[1]
    is_member = np.empty(n_rows)
    pair = np.empty(2, np.intp)
    distances = np.empty((2, n_rows))
    # The anchor row is drawn by weight or, as often, from a random cluster. The noise, with label -1, counts as one.
    cluster_weights, anchor_weights = np.zeros(n_components + 1), np.empty(n_rows)
    for i in range(n_rows):
        cluster_weights[current_labels[i] + 1] += weights[i]
    for i in range(n_rows):
        anchor_weights[i] = weights[i] * (n_components + 1 / (cluster_weights[current_labels[i] + 1] + 1e-300))
    for run in range(len(labels)):
        freed_index = int(uniforms[3 * run] * n_components)
        pair[0] = _draw_weighted_index(anchor_weights, uniforms[3 * run + 1])
        uniform = uniforms[3 * run + 2]
        cluster_index, n_members = current_labels[pair[0]], 0.0
        for i in range(n_rows):
            is_member[i] = current_labels[i] == cluster_index
            n_members += is_member[i]
        if run % 2 == 0:
            pair[1] = _draw_weighted_index(is_member, uniform)
            compute_point_distances(points, pair, distances)
            for i in range(n_rows):
                labels[run, i] = freed_index if is_member[i] and distances[0, i] <= distances[1, i] else -1
        else:
            compute_point_distances(points, pair[:1], distances)
            for i in range(residuals.shape[1]):
                distances[0, i] = (residuals[cluster_index, i] - residuals[cluster_index, pair[0]]) ** 2
            min_size = max(min(2 * d + 3, n_rows // n_components), 1)
            radius = _find_radius(distances[0], int(min_size * max(n_members / min_size, 1.0) ** uniform))
            for i in range(n_rows):
                labels[run, i] = freed_index if distances[0, i] <= radius else -1
        copy_array(base_params[run, cluster_index], base_params[run, freed_index])
        base_params[run, freed_index, 0] = 0
