"""Assignment with a potential (dual variable) p_k >= 0 for each center: z_i = argmin_k |x_i - c_k|² + p_k.

A row's gap is the cost of its runner-up center minus that of its assigned center. √(|x - c|² + p) changes by at most
the drift of c, so bounds on both costs can be carried from one set of centers to the next.
"""

from typing import NamedTuple

import numpy as np

from ...engine.blocks import partition_rows
from ...engine.buffers import allocate_scratch
from ...engine.jit import parallel_kernel
from ...engine.jit_functions import jit_function
from ...engine.memory import (
    broadcast_register_block,
    broadcast_scalar,
    get_register_block_lanes,
    get_register_lanes,
    load_masked_vector,
    load_scalar,
    load_vector,
    store_scalar,
    store_vector,
)
from ...engine.simd import add_square, multiply_add, reduce_sum
from ..rows import (
    MAX_FLOAT64_LANES,
    Rows,
    get_row_scale,
    get_row_weight,
    load_scaled_tile,
    pad_row_indices,
    round_up_to_multiple,
)
from .lloyd import COUNT, N_SCALAR_SUMS, SQUARED_ERROR, WEIGHT
from .nearest import (
    BATCH_ROWS,
    NearestCenters,
    allocate_nearest_centers,
    compute_four_tile_distances,
    compute_rounding_tolerance,
    compute_tile_distances,
    update_two_nearest,
)

TIE_RTOL = 2.0**-48  # relative error of a cost that is attributable to rounding of the potentials
ELEMENT_SUM_COST = 8  # cost of one element's float64 sums, in float32 multiply-adds


class CentersWithPotentials(NamedTuple):
    centers: np.ndarray  # (n_centers, n_features)
    columns: np.ndarray  # the centers transposed, in float64, padded to full registers
    potentials: np.ndarray  # (n_centers,)


class PotentialBounds(NamedTuple):
    """Assignment state that persists between passes; each array is (n_rows,)."""

    labels: np.ndarray
    upper_distances: np.ndarray  # upper bound on the distance to the assigned center
    runner_up_costs: np.ndarray  # lower bound on |x - c|² + p for any other center
    bound_gaps: np.ndarray  # lower bound on the gap


class CenterDrift(NamedTuple):
    """Changes of the centers and potentials since the bounds were computed."""

    distances: np.ndarray
    max_distance: float
    min_potential_change: float  # minimum over all centers


@jit_function
def compute_float64_distances(rows: Rows, i: int, columns: np.ndarray, out: np.ndarray) -> None:
    """Write out_k = |x_i - c_k|² in float64. `columns` holds the centers as (n_features, padded n_centers)."""
    d, width = columns.shape
    scale = get_row_scale(rows, i)
    for k in range(0, width, get_register_lanes(columns)):
        squared_distances = broadcast_scalar(columns, 0)
        for j in range(d):
            squared_distances = add_square(
                load_vector(columns, j * width + k) - scale * load_scalar(rows.data, i * d + j), squared_distances
            )
        store_vector(out, k, squared_distances)


@jit_function
def _find_two_lowest_costs(
    model: CentersWithPotentials,
    rows: Rows,
    row_indices: np.ndarray,
    count: int,
    tile: np.ndarray,
    nearest: NearestCenters,
) -> None:
    """Fill `nearest` with the two lowest costs |x - c_k|² + p_k of `row_indices[:count]`, in the rows' precision."""
    centers, potentials = model.centers, model.potentials
    n_unrolled = len(centers) // 4 * 4
    infinity = broadcast_register_block(tile, np.inf)
    for r in range(0, count, get_register_block_lanes(tile)):
        load_scaled_tile(rows, row_indices, r, tile, 0)
        best_two = infinity, infinity, broadcast_register_block(tile, 0)
        for k in range(0, n_unrolled, 4):
            s0, s1, s2, s3 = compute_four_tile_distances(tile, 0, centers, k, (tile, 0, 0))
            best_two = update_two_nearest(best_two, s0 + load_scalar(potentials, k), k)
            best_two = update_two_nearest(best_two, s1 + load_scalar(potentials, k + 1), k + 1)
            best_two = update_two_nearest(best_two, s2 + load_scalar(potentials, k + 2), k + 2)
            best_two = update_two_nearest(best_two, s3 + load_scalar(potentials, k + 3), k + 3)
        for k in range(n_unrolled, len(centers)):
            best_two = update_two_nearest(
                best_two, compute_tile_distances(tile, 0, centers, k, (tile, 0, 0)) + load_scalar(potentials, k), k
            )
        store_vector(nearest.first, r, best_two[0])
        store_vector(nearest.second, r, best_two[1])
        store_vector(nearest.labels, r, best_two[2])


@jit_function
def _break_tie(
    model: CentersWithPotentials, rows: Rows, i: int, label: int, squared_distances: np.ndarray
) -> tuple[int, float, float]:
    """Return the label and the two lowest costs of row `i`, computed in float64.

    A tied row keeps `label`, because the size limits may have determined that assignment.
    """
    compute_float64_distances(rows, i, model.columns, squared_distances)
    current_cost = squared_distances[label] + model.potentials[label]
    best, first, second = label, current_cost * (1 - TIE_RTOL), np.inf
    for k in range(len(model.centers)):
        cost = load_scalar(squared_distances, k) + load_scalar(model.potentials, k)
        if k != label and cost < first:
            second = min(current_cost, second) if best == label else first
            best, first = k, cost
        elif k != label:
            second = min(second, cost)
    return best, current_cost if best == label else first, second


@parallel_kernel
def relabel_with_potentials(
    block: int,
    start: int,
    stop: int,
    rows: Rows,
    model: CentersWithPotentials,
    drift: CenterDrift,
    gap_threshold: float,
    bounds: PotentialBounds,
) -> None:
    """Set z_i = argmin_k |x_i - c_k|² + p_k in `bounds` for rows `start:stop`.

    Distances are computed only for rows whose gap may be below `gap_threshold`.
    """
    centers, potentials = model.centers, model.potentials
    tile = allocate_scratch((centers.shape[1] + 4) * get_register_block_lanes(centers), centers)
    squared_distances = allocate_scratch(model.columns.shape[1], model.columns)
    nearest, row_indices = allocate_nearest_centers(centers), np.empty(BATCH_ROWS, np.intp)
    tolerance = compute_rounding_tolerance(rows, centers)
    row = start
    while row < stop:
        count = 0
        while row < stop and count < BATCH_ROWS:
            label = load_scalar(bounds.labels, row)
            upper_distance = load_scalar(bounds.upper_distances, row) + load_scalar(drift.distances, label)
            root = max(np.sqrt(load_scalar(bounds.runner_up_costs, row)) - drift.max_distance, 0.0)
            runner_up_cost = max(root * root + drift.min_potential_change, 0.0)
            bound_gap = runner_up_cost - upper_distance * upper_distance - load_scalar(potentials, label)
            store_scalar(bounds.upper_distances, row, upper_distance)
            store_scalar(bounds.runner_up_costs, row, runner_up_cost)
            store_scalar(bounds.bound_gaps, row, bound_gap)
            store_scalar(row_indices, count, row)
            count += not bound_gap > gap_threshold
            row += 1
        pad_row_indices(row_indices, count)
        _find_two_lowest_costs(model, rows, row_indices, count, tile, nearest)
        for r in range(count):
            i, best = load_scalar(row_indices, r), np.intp(load_scalar(nearest.labels, r))
            first = load_scalar(nearest.first, r) * (1 + tolerance)
            second = load_scalar(nearest.second, r) * (1 - tolerance)
            if not first < second < np.inf:
                best, first, second = _break_tie(
                    model, rows, i, np.intp(load_scalar(bounds.labels, i)), squared_distances
                )
            store_scalar(bounds.labels, i, best)
            store_scalar(
                bounds.upper_distances, i, np.sqrt(max(first * (1 + TIE_RTOL) - load_scalar(potentials, best), 0.0))
            )
            store_scalar(bounds.runner_up_costs, i, second)
            store_scalar(bounds.bound_gaps, i, second - first)


@parallel_kernel
def _sum_by_label_kernel(
    block: int, start: int, stop: int, rows: Rows, labels: np.ndarray, centers: np.ndarray, partials: np.ndarray
) -> None:
    """Add each cluster's Σ w (x - c), Σ w |x - c|², Σ w and count of weighted rows to `partials[block]`.

    `partials` is (n_blocks, n_centers, n_sums), and is written in full registers.
    """
    d, sums = centers.shape[1], partials[block]
    width = sums.shape[1]
    for i in range(start, stop):
        k, weight, scale = load_scalar(labels, i), get_row_weight(rows, i), get_row_scale(rows, i)
        squared_distances = broadcast_scalar(sums, 0)
        for j in range(0, d, get_register_lanes(sums)):
            point = load_masked_vector(sums, rows.data, i * d + j, d - j) * scale
            offset = point - load_masked_vector(sums, centers, k * d + j, d - j)
            squared_distances = add_square(offset, squared_distances)
            store_vector(sums, k * width + j, multiply_add(offset, weight, load_vector(sums, k * width + j)))
        sums[k, SQUARED_ERROR] += weight * reduce_sum(squared_distances)
        sums[k, WEIGHT] += weight
        sums[k, COUNT] += weight > 0


def summarize_by_label(rows: Rows, labels: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the summary (see `kernels.kmeans.centers`) about `centers`, for dense rows with arbitrary `labels`."""
    n_centers, d = centers.shape
    width = round_up_to_multiple(d, MAX_FLOAT64_LANES) + N_SCALAR_SUMS
    partition = partition_rows(len(labels), ELEMENT_SUM_COST * d, n_centers * width)
    partials = np.zeros((partition.n_blocks, n_centers, width))
    _sum_by_label_kernel(partition, rows, labels, centers, partials)
    return partials.sum(0)
