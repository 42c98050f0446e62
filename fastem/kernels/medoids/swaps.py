"""PAM swaps with an incrementally updated cost matrix (Resende and Werneck, 2007; Schubert and Rousseeuw, 2021).

D[o, j] is the dissimilarity of row o to candidate j; the candidates are the first rows. Let d1 and d2 be a row's
dissimilarities to its two nearest medoids. Replacing medoid k by candidate j changes the loss by
costs[-1, j] + costs[k, j], where the addition cost costs[-1, j] sums min(D - d1, 0) over all rows, and the removal cost
costs[k, j] sums clip(D, d1, d2) - d1 over the rows of cluster k. After swaps, only rows whose two nearest medoids
changed are read again.
"""

from typing import NamedTuple

import numpy as np

from ...engine.jit import parallel_kernel, serial_kernel
from ...engine.jit_functions import jit_function, jit_inline
from ...engine.memory import (
    accumulate_vector,
    get_register_lanes,
    load_masked_vector,
    load_scalar,
    load_vector,
    prefetch_element,
    store_scalar,
)
from ...engine.simd import find_first_set_bit, pack_mask, reduce_min, select_lanes, select_max, select_min

CACHE_BLOCK_COLUMNS = 2048  # few enough candidates for a row of their costs to stay in the L1 cache
PREFETCH_ROWS_AHEAD, PREFETCH_COLUMNS = 2, 64  # the hardware prefetcher continues from the start of each row


class NearestMedoids(NamedTuple):
    """Each row's dissimilarities to its nearest and second-nearest medoid, and their labels; all (n_rows,)."""

    first: np.ndarray
    second: np.ndarray
    labels: np.ndarray
    second_labels: np.ndarray


class SwapState(NamedTuple):
    """The state of PAM for `D`, (n_rows, n_candidates), with row `weights` and `medoids`, (n_medoids,)."""

    D: np.ndarray
    weights: np.ndarray
    medoids: np.ndarray
    medoid_distances: np.ndarray  # D[:, medoids].T
    current: NearestMedoids
    accumulated: NearestMedoids  # the state that `costs` reflects; label -1 marks a row not yet added
    costs: np.ndarray  # (n_medoids + 1, padded n_candidates): removal costs, then addition costs


@jit_inline
def _add_row_costs(state: SwapState, nearest: NearestMedoids, o: int, weight: float, start: int, stop: int) -> None:
    """Add the terms of row `o` under `nearest` to `state.costs[:, start:stop]`. A negative `weight` removes them."""
    D, costs = state.D, state.costs
    n_rows, width = costs.shape
    offset = o * D.shape[1]
    first, second = load_scalar(nearest.first, o), load_scalar(nearest.second, o)
    cluster_offset = load_scalar(nearest.labels, o) * width
    for j in range(start, stop, get_register_lanes(D)):
        value = load_masked_vector(D, D, offset + j, stop - j)
        accumulate_vector(costs, (n_rows - 1) * width + j, select_min(value - first, 0) * weight)
        accumulate_vector(costs, cluster_offset + j, (select_min(select_max(value, first), second) - first) * weight)


@jit_inline
def _update_second_costs(state: SwapState, o: int, start: int, stop: int) -> None:
    """Update the costs for row `o`, of which only the second-nearest medoid changed.

    This is the common case, and it affects only the removal costs of the nearest medoid.
    """
    D, cluster_offset = state.D, load_scalar(state.current.labels, o) * state.costs.shape[1]
    old, new = load_scalar(state.accumulated.second, o), load_scalar(state.current.second, o)
    weight = load_scalar(state.weights, o)
    for j in range(start, stop, get_register_lanes(D)):
        value = load_masked_vector(D, D, o * D.shape[1] + j, stop - j)
        accumulate_vector(state.costs, cluster_offset + j, (select_min(value, new) - select_min(value, old)) * weight)


@parallel_kernel
def update_swap_costs(block: int, start: int, stop: int, state: SwapState, changed: np.ndarray) -> None:
    """Update `state.costs[:, start:stop]` from `state.accumulated` to `state.current` for the row indices `changed`."""
    for left in range(start, stop, CACHE_BLOCK_COLUMNS):
        right = min(left + CACHE_BLOCK_COLUMNS, stop)
        for position in range(len(changed)):
            o, prefetch_row = changed[position], changed[min(position + PREFETCH_ROWS_AHEAD, len(changed) - 1)]
            for j in range(left, min(right, left + PREFETCH_COLUMNS), 8):
                prefetch_element(state.D, prefetch_row * state.D.shape[1] + j)
            if (
                state.accumulated.labels[o] == state.current.labels[o]
                and state.accumulated.first[o] == state.current.first[o]
            ):
                _update_second_costs(state, o, left, right)
                continue
            if state.accumulated.labels[o] >= 0:
                _add_row_costs(state, state.accumulated, o, -state.weights[o], left, right)
            _add_row_costs(state, state.current, o, state.weights[o], left, right)


@jit_function
def _replace_medoid(state: SwapState, k: int, j: int) -> None:
    """Replace medoid `k` by candidate `j`, and update each row's two nearest medoids."""
    first, second, labels, second_labels = state.current
    n_rows = len(state.D)
    state.medoids[k] = j
    for o in range(n_rows):
        value = load_scalar(state.D, o * state.D.shape[1] + j)
        store_scalar(state.medoid_distances, k * n_rows + o, value)
        if load_scalar(labels, o) == k or load_scalar(second_labels, o) == k:
            _find_nearest_two(state, o)
        elif value < load_scalar(first, o):
            second[o], second_labels[o] = first[o], labels[o]
            first[o], labels[o] = value, k
        elif value < load_scalar(second, o):
            second[o], second_labels[o] = value, k


@jit_inline
def _find_nearest_two(state: SwapState, o: int) -> None:
    """Recompute the two nearest medoids of row `o` from `state.medoid_distances`."""
    n_medoids, n_rows = state.medoid_distances.shape
    first, second, label, runner_up = np.inf, np.inf, 0, 0
    for k in range(n_medoids):
        value = load_scalar(state.medoid_distances, k * n_rows + o)
        runner_up = label if value < first else k if value < second else runner_up
        label = k if value < first else label
        first, second = min(value, first), min(max(value, first), second)
    state.current.first[o], state.current.labels[o] = first, label
    state.current.second[o], state.current.second_labels[o] = second, runner_up


@serial_kernel
def set_medoids(state: SwapState, medoids: np.ndarray) -> None:
    """Set `state.medoids` to `medoids`, and update `state.current`: incrementally, except on the first call."""
    if state.medoids[0] >= 0:
        for k in range(len(medoids)):
            if medoids[k] != state.medoids[k]:
                _replace_medoid(state, k, medoids[k])
        return
    for o in range(len(state.D)):
        for k in range(len(medoids)):
            state.medoids[k], state.medoid_distances[k, o] = medoids[k], state.D[o, medoids[k]]
        _find_nearest_two(state, o)


@serial_kernel
def find_changed_rows(state: SwapState, changed: np.ndarray) -> int:
    """List in `changed`, (n_rows,), the rows where `state.current` and `state.accumulated` differ; return the count."""
    current, accumulated, count = state.current, state.accumulated, 0
    for o in range(len(changed)):
        changed[count] = o
        count += (
            current.labels[o] != accumulated.labels[o]
            or current.first[o] != accumulated.first[o]
            or current.second[o] != accumulated.second[o]
        )
    return count


@parallel_kernel
def find_best_swaps(
    block: int, start: int, stop: int, state: SwapState, changes: np.ndarray, candidates: np.ndarray
) -> None:
    """For medoids `start:stop`, write the best replacement to `candidates` and its loss change to `changes`.

    Both arrays are (n_medoids,).
    """
    costs = state.costs
    width, addition_offset = costs.shape[1], costs.size - costs.shape[1]
    for k in range(start, stop):
        min_change = load_vector(costs, k * width) + load_vector(costs, addition_offset)
        min_offset = min_change * 0
        for j in range(get_register_lanes(costs), width, get_register_lanes(costs)):
            change = load_vector(costs, k * width + j) + load_vector(costs, addition_offset + j)
            min_change, min_offset = select_min(change, min_change), select_lanes(change < min_change, j, min_offset)
        changes[k] = reduce_min(min_change)
        is_min = min_change == changes[k]
        first = reduce_min(select_lanes(is_min, min_offset, np.inf))
        candidates[k] = np.intp(first) + find_first_set_bit(pack_mask(is_min) & pack_mask(min_offset == first))


@serial_kernel
def try_swaps(state: SwapState, candidates: np.ndarray, min_improvement: float) -> int:
    """Swap each of `candidates` with its best medoid, if that still lowers the loss by more than `min_improvement`.

    Return the number of swaps.
    """
    first, second, labels, _ = state.current
    n_rows = len(state.D)
    removal_costs, n_swaps = np.empty(len(state.medoids)), 0
    for j in candidates:
        addition_cost, best = 0.0, 0
        for k in range(len(removal_costs)):
            removal_costs[k] = 0
        for o in range(n_rows):
            value = np.float64(load_scalar(state.D, o * state.D.shape[1] + j))
            nearest_distance, k, weight = load_scalar(first, o), load_scalar(labels, o), load_scalar(state.weights, o)
            addition_cost += weight * min(value - nearest_distance, 0.0)
            increase = min(max(value, nearest_distance), load_scalar(second, o)) - nearest_distance
            store_scalar(removal_costs, k, load_scalar(removal_costs, k) + weight * increase)
        for k in range(len(removal_costs)):
            best = k if removal_costs[k] < removal_costs[best] else best
        if addition_cost + removal_costs[best] < -min_improvement:
            _replace_medoid(state, best, j)
            n_swaps += 1
    return n_swaps
