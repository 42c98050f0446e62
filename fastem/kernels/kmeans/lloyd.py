"""Lloyd's assignment pass, z_i = argmin_k |x_i - c_k|², with the bounds of Hamerly (2010) stored as one gap per row.

A row's bound gap is a lower bound on (distance to the second nearest center) - (distance to the assigned center).
Center drift decreases it, and only rows without a positive gap are searched again, in dense batches; where the
bounds are ineffective, that is every row. Cluster sums are updated only for rows whose label changes. They are
float64 and are taken about reference points, which avoids cancellation.
"""

import numpy as np

from ...engine.jit import parallel_kernel, serial_kernel
from ...engine.jit_functions import JitValue, generic, jit_allocating, jit_inline
from ...engine.lookup import MAX_LOOKUP_BYTES, gather_vector
from ...engine.memory import (
    accumulate_vector,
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
from ...engine.simd import (
    add_square,
    compute_sqrt,
    find_first_set_bit,
    pack_four_scalars,
    pack_mask,
    reduce_sum,
    select_lanes,
)
from ..rows import (
    MAX_BLOCK_LANES,
    MAX_FLOAT64_LANES,
    Csr,
    Rows,
    get_row_entry,
    get_row_scale,
    get_row_span,
    get_row_weight,
    make_lane_mask,
    pad_row_indices,
    round_up_to_multiple,
)
from .assignment import CenterSearch
from .bounds import HamerlyBounds
from .high_drift import HighDriftCenters, NoHighDriftCenters, filter_rows
from .nearest import (
    BATCH_ROWS,
    NearestCenters,
    allocate_nearest_centers,
    allocate_search_workspace,
    compute_rounding_tolerance,
    find_two_nearest,
)

# A row of `sums` holds the weighted offset sum of each feature, padded to MAX_FLOAT64_LANES, and then these.
# GROSS_ERROR is the total ever added to or subtracted from SQUARED_ERROR.
SQUARED_ERROR, GROSS_ERROR, WEIGHT, COUNT = range(-4, 0)
N_SCALAR_SUMS = 4
TIED_GAP = -np.inf  # the bound gap of a row whose label may depend on the cluster order
DECREMENT_MARGIN = 1e-6  # relative; keeps a gap decrement an upper bound after rounding to float32
MIN_INERTIA_FRACTION = 1e-5  # of the gross error; a smaller inertia has lost too many digits to cancellation


@generic
def _add_offsets(
    data: np.ndarray | Csr, i: int, scale: float, weight: float, reference_points: np.ndarray, k: int, sums: np.ndarray
) -> JitValue:
    """Add `weight * (scale * data[i] - reference_points[k])` to `sums[k]`. Return the offset's squared norm."""


@_add_offsets.register(np.ndarray)
@jit_inline
def _add_dense_offsets(
    data: np.ndarray, i: int, scale: float, weight: float, reference_points: np.ndarray, k: int, sums: np.ndarray
) -> float:
    d, squared_norm = data.shape[1], broadcast_scalar(sums, 0)
    for j in range(0, d, get_register_lanes(sums)):
        reference_point = load_vector(reference_points, k * reference_points.shape[1] + j)
        offset = load_masked_vector(sums, data, i * d + j, d - j) * scale - reference_point
        accumulate_vector(sums, k * sums.shape[1] + j, offset * weight)
        squared_norm = add_square(offset, squared_norm)
    return reduce_sum(squared_norm)


@_add_offsets.register(Csr)
@jit_inline
def _add_sparse_offsets(
    data: Csr, i: int, scale: float, weight: float, reference_points: np.ndarray, k: int, sums: np.ndarray
) -> float:
    first, stop = get_row_span(data, i)
    squared_norm = 0.0  # the reference points of sparse rows are 0
    for position in range(first, stop):
        column, value = get_row_entry(data, first, position)
        sums[k, column] += weight * scale * value
        squared_norm += (scale * value) ** 2
    return squared_norm


@jit_inline
def _add_row(rows: Rows, i: int, sign: float, reference_points: np.ndarray, k: int, sums: np.ndarray) -> None:
    """Add row `i` to `sums[k]` if `sign` is 1, or subtract it if `sign` is -1."""
    weight, end = get_row_weight(rows, i), (k + 1) * sums.shape[1]
    squared_norm = weight * _add_offsets(rows.data, i, get_row_scale(rows, i), sign * weight, reference_points, k, sums)
    accumulate_vector(
        sums,
        end - N_SCALAR_SUMS,
        pack_four_scalars(sign * squared_norm, squared_norm, sign * weight, sign if weight > 0 else 0.0),
    )


@jit_inline
def move_row(rows: Rows, i: int, old: int, new: int, bounds: HamerlyBounds, sums: np.ndarray) -> None:
    """Move row `i` from cluster `old` to cluster `new` in the labels and `sums`. `old` is -1 for an unlabeled row."""
    store_scalar(bounds.labels, i, new)
    _add_row(rows, i, 1.0, bounds.reference_points, new, sums)
    if old >= 0:
        _add_row(rows, i, -1.0, bounds.reference_points, old, sums)


@jit_inline
def _select_stale_rows(bounds: HamerlyBounds, start: int, size: int, row_indices: np.ndarray, count: int) -> int:
    """Decrease the bound gaps of `size` rows from `start`, and append those not above 0 to `row_indices[:count]`.

    Return the new count.
    """
    labels, bound_gaps, _, gap_decrements = bounds
    stale_mask = -1
    if len(gap_decrements):
        n_vectorized = (
            size - size % get_register_lanes(gap_decrements)
            if len(gap_decrements) * gap_decrements.itemsize <= MAX_LOOKUP_BYTES
            else 0
        )
        for i in range(start, start + n_vectorized, get_register_lanes(gap_decrements)):
            store_vector(bound_gaps, i, load_vector(bound_gaps, i) - gather_vector(gap_decrements, labels, i))
        for i in range(start + n_vectorized, start + size):
            store_scalar(
                bound_gaps, i, load_scalar(bound_gaps, i) - load_scalar(gap_decrements, load_scalar(labels, i))
            )
        stale_mask = ~pack_mask(load_register_block(bound_gaps, start) > 0)
    stale_mask &= make_lane_mask(size)
    while stale_mask:
        store_scalar(row_indices, count, start + find_first_set_bit(stale_mask))
        stale_mask &= stale_mask - 1
        count += 1
    return count


@jit_inline
def _record_assignments(
    rows: Rows, row_indices: np.ndarray, count: int, nearest: NearestCenters, bounds: HamerlyBounds, sums: np.ndarray
) -> None:
    """Store the bound gaps and labels of `row_indices[:count]`, and update `sums` for the labels that changed."""
    tolerance = compute_rounding_tolerance(rows, bounds.bound_gaps)
    for r in range(0, count, get_register_lanes(nearest.first)):
        first, second = load_vector(nearest.first, r), load_vector(nearest.second, r)
        store_vector(
            nearest.second,
            r,
            select_lanes(second > first, compute_sqrt(second) * (1 - tolerance) - compute_sqrt(first), TIED_GAP),
        )
    for r in range(count):
        i, new = load_scalar(row_indices, r), np.intp(load_scalar(nearest.labels, r))
        old = load_scalar(bounds.labels, i) if len(bounds.gap_decrements) else -1
        store_scalar(bounds.bound_gaps, i, load_scalar(nearest.second, r))
        if not len(sums):
            store_scalar(bounds.labels, i, new)
        elif new != old:
            move_row(rows, i, old, new, bounds, sums)


@jit_allocating
def reassign_range(
    start: int,
    stop: int,
    rows: Rows,
    search: CenterSearch,
    high_drift_centers: HighDriftCenters | NoHighDriftCenters,
    bounds: HamerlyBounds,
    sums: np.ndarray,
) -> None:
    """Assign rows `start:stop` to their nearest centers, updating `bounds` and `sums`, (n_centers, n_sums)."""
    workspace = allocate_search_workspace(search)
    nearest = allocate_nearest_centers(bounds.bound_gaps)
    row_indices = np.empty(BATCH_ROWS + MAX_BLOCK_LANES, np.intp)
    width, count = get_register_block_lanes(bounds.bound_gaps), 0
    for first in range(start, stop, width):
        count = _select_stale_rows(bounds, first, min(width, stop - first), row_indices, count)
        while count >= BATCH_ROWS or (count and first + width >= stop):
            batch_size = filter_rows(
                high_drift_centers, rows, row_indices, min(count, BATCH_ROWS), bounds, workspace, nearest
            )
            pad_row_indices(row_indices, batch_size)
            find_two_nearest(search, rows, row_indices, batch_size, workspace, nearest)
            _record_assignments(rows, row_indices, batch_size, nearest, bounds, sums)
            count = max(count - BATCH_ROWS, 0)
            for r in range(count):
                store_scalar(row_indices, r, load_scalar(row_indices, BATCH_ROWS + r))


@parallel_kernel
def reassign_rows(
    block: int,
    start: int,
    stop: int,
    rows: Rows,
    search: CenterSearch,
    high_drift_centers: HighDriftCenters | NoHighDriftCenters,
    bounds: HamerlyBounds,
    sums: np.ndarray,
) -> None:
    """Run `reassign_range` on one block of rows. `sums` is (n_blocks, n_centers, n_sums).

    If its second axis is empty, the sums are left to `accumulate_moves`.
    """
    reassign_range(start, stop, rows, search, high_drift_centers, bounds, sums[block])


@parallel_kernel
def accumulate_moves(
    block: int,
    start: int,
    stop: int,
    rows: Rows,
    moved_rows: np.ndarray,
    old_labels: np.ndarray,
    bounds: HamerlyBounds,
    sums: np.ndarray,
) -> None:
    """Update `sums[start:stop]` for the `moved_rows`, whose labels changed from `old_labels`, (n_rows,).

    Each cluster adds its rows in ascending order, so the result does not depend on the blocks.
    """
    for i in moved_rows:
        old, new = np.intp(load_scalar(old_labels, i)), np.intp(load_scalar(bounds.labels, i))
        if (start <= new) & (new < stop):
            _add_row(rows, i, 1.0, bounds.reference_points, new, sums)
        if (start <= old) & (old < stop):
            _add_row(rows, i, -1.0, bounds.reference_points, old, sums)


@jit_inline
def compute_center_squared_distance(first: np.ndarray, a: int, second: np.ndarray, b: int, like: np.ndarray) -> float:
    """Return the squared distance between `first[a]` and `second[b]`, in the precision of `like`."""
    d, squared_norm = first.shape[1], broadcast_scalar(like, 0)
    for j in range(0, d, get_register_lanes(like)):
        first_values = load_masked_vector(like, first, a * d + j, d - j)
        second_values = load_masked_vector(like, second, b * d + j, d - j)
        squared_norm = add_square(first_values - second_values, squared_norm)
    return reduce_sum(squared_norm)


@serial_kernel
def compute_gap_decrements(old: np.ndarray, new: np.ndarray, drifts: np.ndarray, gap_decrements: np.ndarray) -> None:
    """Write drifts_k = |new_k - old_k| and gap_decrements_k = drifts_k + the largest other drift, rounded up.

    `old` and `new` are (n_centers, n_features).
    """
    max_drift = second_drift = 0.0
    for k in range(len(new)):
        drifts[k] = np.sqrt(compute_center_squared_distance(old, k, new, k, drifts))
        second_drift = max(min(drifts[k], max_drift), second_drift)
        max_drift = max(drifts[k], max_drift)
    for k in range(len(new)):
        gap_decrements[k] = (drifts[k] + (second_drift if drifts[k] == max_drift else max_drift)) * (
            1 + DECREMENT_MARGIN
        )


@serial_kernel
def recenter_sums(
    partials: np.ndarray, sums: np.ndarray, reference_points: np.ndarray, centers: np.ndarray, out: np.ndarray
) -> bool:
    """Add `partials`, (n_blocks, n_centers, n_sums), to `sums` and zero them. Write the sums about `centers` to `out`.

    With δ = center - reference point, the offset sum s becomes s' = s - W δ, and the squared error decreases by
    δ . (s + s'). Return False if cancellation lost too many digits.
    """
    n_centers, d = centers.shape
    width = sums.shape[1]
    for block in range(len(partials)):
        for k in range(n_centers):
            part = partials[block, k]
            if part[GROSS_ERROR] or part[WEIGHT] or part[COUNT]:  # late steps change few clusters
                for j in range(width):
                    store_scalar(sums, k * width + j, load_scalar(sums, k * width + j) + load_scalar(part, j))
                    store_scalar(part, j, 0.0)
    inertia = gross_error = 0.0
    for k in range(n_centers):
        if sums[k, COUNT] == 0:  # discard the rounding errors of the removed rows
            for j in range(width):
                sums[k, j] = 0
        weight, change = sums[k, WEIGHT], broadcast_scalar(sums, 0)
        for j in range(0, d, get_register_lanes(sums)):
            reference_point = load_vector(reference_points, k * reference_points.shape[1] + j)
            shift = load_masked_vector(sums, centers, k * d + j, d - j) - reference_point
            before = load_vector(sums, k * width + j)
            after = before - shift * weight
            store_vector(out, k * width + j, after)
            change = change + shift * (before + after)
        out[k, SQUARED_ERROR] = max(sums[k, SQUARED_ERROR] - reduce_sum(change), 0.0)
        out[k, WEIGHT], out[k, COUNT] = weight, sums[k, COUNT]
        inertia += out[k, SQUARED_ERROR]
        gross_error += sums[k, GROSS_ERROR]
    return inertia >= MIN_INERTIA_FRACTION * gross_error


def allocate_bounds(n_rows: int, centers: np.ndarray, is_sparse: bool) -> HamerlyBounds:
    """Return bounds for a first pass. The reference points are `centers`, or the origin if `is_sparse`."""
    n_centers, d = centers.shape
    reference_points = np.zeros((n_centers, round_up_to_multiple(d, MAX_FLOAT64_LANES)))
    if not is_sparse:
        reference_points[:, :d] = centers
    bound_gaps = np.empty(n_rows + MAX_BLOCK_LANES, centers.dtype)  # the last register block is loaded in full
    return HamerlyBounds(np.empty(n_rows, np.int32), bound_gaps, reference_points, np.empty(0, centers.dtype))


def has_ties(bound_gaps: np.ndarray) -> bool:
    """Return whether any row may have had two nearest centers in the last pass."""
    return bound_gaps[bound_gaps[:-MAX_BLOCK_LANES].argmin()] == TIED_GAP
