"""Group bounds for Lloyd's pass, with two groups of centers: those with the highest drift, and the rest.

One center with a large drift exhausts every row's bound gap. If a row's gap exceeds the drift of the remaining
centers, the row has to be compared only with the high-drift centers.
"""

from typing import NamedTuple

import numpy as np

from ...engine.jit_functions import JitValue, generic, jit_allocating, jit_inline
from ...engine.memory import load_scalar, store_scalar
from ..rows import MAX_BLOCK_LANES, Rows, get_row_scale, pad_row_indices, round_up_to_multiple
from .assignment import CenterSearch
from .bounds import HamerlyBounds
from .nearest import NearestCenters, compute_rounding_tolerance, find_two_nearest
from .quantized_bounds import QuantizedSearch, make_quantized_search
from .quantized_search import compute_squared_distance

MIN_CENTERS = 6 * MAX_BLOCK_LANES  # with fewer centers, the comparison costs nearly as much as a full search


class NoHighDriftCenters(NamedTuple):
    """Disables the high-drift filter at compile time."""

    unused: bool = False  # Numba requires at least one field


class HighDriftCenters(NamedTuple):
    """A search over the centers that moved most in the last step."""

    search: QuantizedSearch
    labels: np.ndarray  # their indices; empty if filtering would save nothing
    old_centers: np.ndarray  # all centers, (n_centers, n_features)
    new_centers: np.ndarray
    drifts: np.ndarray
    max_other_drift: float  # the largest drift of a center that is not in `labels`


def select_high_drift_centers(
    search: CenterSearch, old_centers: np.ndarray, drifts: np.ndarray
) -> HighDriftCenters | NoHighDriftCenters:
    """Return up to a third of the centers, by descending drift. `drifts` is empty before the first step."""
    if not isinstance(search, QuantizedSearch):
        return NoHighDriftCenters()
    if len(drifts) < MIN_CENTERS:
        return HighDriftCenters(search, np.empty(0, np.intp), old_centers, search.centers, drifts, 0.0)
    order = np.argsort(-drifts, kind="stable")
    size = min(
        round_up_to_multiple(np.count_nonzero(drifts) or 1, MAX_BLOCK_LANES),
        len(drifts) // 3 // MAX_BLOCK_LANES * MAX_BLOCK_LANES,
    )
    labels = order[:size]
    return HighDriftCenters(
        make_quantized_search(search.centers[labels]),
        labels,
        old_centers,
        search.centers,
        drifts,
        float(drifts[order[size]]),
    )


@generic
def filter_rows(
    high_drift_centers: HighDriftCenters | NoHighDriftCenters,
    rows: Rows,
    row_indices: np.ndarray,
    count: int,
    bounds: HamerlyBounds,
    workspace: JitValue,
    nearest: NearestCenters,
) -> JitValue:
    """Refresh the bound gaps of the rows in `row_indices[:count]` whose labels cannot change, and remove those rows.

    Return the number of rows that remain for a full search.
    """


@filter_rows.register(NoHighDriftCenters)
@jit_inline
def _keep_all_rows(
    high_drift_centers: NoHighDriftCenters,
    rows: Rows,
    row_indices: np.ndarray,
    count: int,
    bounds: HamerlyBounds,
    workspace: JitValue,
    nearest: NearestCenters,
) -> int:
    return count


@filter_rows.register(HighDriftCenters)
@jit_allocating
def _filter_high_drift_rows(
    high_drift_centers: HighDriftCenters,
    rows: Rows,
    row_indices: np.ndarray,
    count: int,
    bounds: HamerlyBounds,
    workspace: JitValue,
    nearest: NearestCenters,
) -> int:
    if not len(high_drift_centers.labels):
        return count
    labels, bound_gaps, _, gap_decrements = bounds
    tolerance = compute_rounding_tolerance(rows, bound_gaps)
    # The candidates are the rows that may keep their label. `assigned_distances` holds their distances to that center.
    candidates, assigned_distances = np.empty(len(row_indices), np.intp), np.empty(count)
    n_candidates = n_remaining = 0
    for r in range(count):
        i, k = load_scalar(row_indices, r), load_scalar(labels, load_scalar(row_indices, r))
        bound_gap = (
            np.float64(load_scalar(bound_gaps, i))
            + load_scalar(gap_decrements, k)
            - high_drift_centers.max_other_drift
            - tolerance * load_scalar(gap_decrements, k)
        )
        drift, scale = load_scalar(high_drift_centers.drifts, k), get_row_scale(rows, i)
        if bound_gap + drift / 4 > 0:  # a center rarely gets closer by more than a quarter of its drift
            new_distance = np.sqrt(compute_squared_distance(rows.data, i, scale, high_drift_centers.new_centers, k))
            if drift:
                old_distance = np.sqrt(compute_squared_distance(rows.data, i, scale, high_drift_centers.old_centers, k))
                bound_gap += old_distance * (1 - tolerance) - new_distance
            if bound_gap > 0:
                store_scalar(bound_gaps, i, bound_gap)
                candidates[n_candidates], assigned_distances[n_candidates] = i, new_distance
                n_candidates += 1
    pad_row_indices(candidates, n_candidates)
    find_two_nearest(high_drift_centers.search, rows, candidates, n_candidates, workspace, nearest)
    for r in range(n_candidates):
        i = load_scalar(candidates, r)
        is_assigned = load_scalar(high_drift_centers.labels, load_scalar(nearest.labels, r)) == load_scalar(labels, i)
        other_distance = np.sqrt(load_scalar(nearest.second, r) if is_assigned else load_scalar(nearest.first, r))
        store_scalar(
            bound_gaps,
            i,
            min(load_scalar(bound_gaps, i), other_distance * (1 - tolerance) - load_scalar(assigned_distances, r)),
        )
    for r in range(count):
        store_scalar(row_indices, n_remaining, load_scalar(row_indices, r))
        n_remaining += not load_scalar(bound_gaps, load_scalar(row_indices, r)) > 0
    return n_remaining
