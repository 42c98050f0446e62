"""Cluster merging by Ward's criterion: merging a and b adds W_a W_b / (W_a + W_b) |c_a - c_b|² to the inertia."""

import numpy as np

from ...engine.buffers import allocate_scratch
from ...engine.jit import serial_kernel
from ...engine.jit_functions import JitValue, jit_function
from ...engine.memory import get_register_block_lanes, load_register_block, load_scalar, store_scalar
from ...engine.simd import find_first_set_bit, pack_mask, reduce_min, select_lanes, select_min
from ..rows import MAX_BLOCK_LANES, round_up_to_multiple
from .nearest import compute_tile_distances

DROPPED = -1


@jit_function
def _find_merge_partner(a: int, centers: np.ndarray, tiles: np.ndarray, weight_fractions: np.ndarray) -> JitValue:
    """Return (cost, partner) of the lowest-cost merge of cluster `a`. A NaN weight fraction excludes a cluster."""
    fraction, min_cost, partner = load_scalar(weight_fractions, a), np.inf, 0
    max_distance = 1e37 if tiles.itemsize == 4 else 1e300  # at least one partner must have a finite cost
    store_scalar(weight_fractions, a, np.nan)
    for first in range(0, len(centers), get_register_block_lanes(tiles)):
        squared_distances = compute_tile_distances(tiles, first * centers.shape[1], centers, a, (tiles, 0, 0))
        other_fractions = load_register_block(weight_fractions, first)
        costs = (
            select_min(squared_distances, max_distance)
            * fraction
            * (other_fractions / (other_fractions + fraction + 1e-37))
        )
        costs = select_lanes(other_fractions == other_fractions, costs, np.inf)
        if reduce_min(costs) < min_cost:
            min_cost = np.float64(reduce_min(costs))
            partner = first + find_first_set_bit(pack_mask(costs == reduce_min(costs)))
    store_scalar(weight_fractions, a, fraction)
    return min_cost, partner


@serial_kernel
def merge_closest_clusters(centers: np.ndarray, weights: np.ndarray, out: np.ndarray) -> float:
    """Merge disjoint pairs of `centers`, (n_centers, n_features), in order of cost until `len(out)` clusters remain.

    `weights` is (n_centers,). Write the remaining centers to `out` and return the lowest merge cost.
    """
    n_centers, d = centers.shape
    width, total_weight = get_register_block_lanes(centers), 1e-300
    tiles = allocate_scratch(round_up_to_multiple(n_centers, MAX_BLOCK_LANES) * d, centers)
    weight_fractions = allocate_scratch(round_up_to_multiple(n_centers, MAX_BLOCK_LANES), centers)
    for k in range(n_centers):
        total_weight += weights[k]
        for j in range(d):
            store_scalar(tiles, (k // width * d + j) * width + k % width, load_scalar(centers, k * d + j))
    for k in range(len(weight_fractions)):
        weight_fractions[k] = weights[k] / total_weight if k < n_centers else np.nan
    costs, partners = np.empty(n_centers), np.zeros(n_centers, np.intp)
    merge_states = np.zeros(n_centers, np.intp)  # 0 if unmerged, DROPPED, or 1 + the index of the absorbed partner
    min_cost = np.inf
    for merge in range(max(n_centers - len(out), 1)):
        best = -1
        for a in range(n_centers):
            if not merge_states[a]:
                if merge == 0 or merge_states[partners[a]]:
                    costs[a], partners[a] = _find_merge_partner(a, centers, tiles, weight_fractions)
                best = a if best < 0 or costs[a] < costs[best] else best
        min_cost = min(min_cost, costs[best] * total_weight)
        if len(out) < n_centers:
            # Keep the lower index, so that the cluster order does not depend on rounding.
            low, high = min(best, partners[best]), max(best, partners[best])
            merge_states[low], merge_states[high] = high + 1, DROPPED
            weight_fractions[low] = weight_fractions[high] = np.nan
    n_kept = 0
    for a in range(n_centers):
        if merge_states[a] != DROPPED:
            b = merge_states[a] - 1 if merge_states[a] else a
            step_fraction = weights[b] / max(weights[a] + weights[b], 1e-300)
            for j in range(d):
                out[n_kept, j] = centers[a, j] + step_fraction * (centers[b, j] - centers[a, j])
            n_kept += 1
    return min_cost
