"""Assignment to fixed centers: labels z_i = argmin_k |x_i - c_k|², distances, and inertia Σ w_i |x_i - c_{z_i}|².

Throughout, `centers` is a C-contiguous (n_centers, n_features) array with the dtype of the rows. An optional
`search` is a reusable result of `select_center_search` for those centers.
"""

from typing import NamedTuple

import numpy as np

from ...engine.blocks import make_serial_partition, partition_rows
from ...engine.buffers import allocate_scratch
from ...engine.cpu import REGISTER_BLOCK_BYTES
from ...engine.integer_dot import CODES_PER_WORD
from ...engine.jit import parallel_kernel
from ...engine.jit_functions import generic, jit_function
from ...engine.memory import get_register_block_lanes, load_scalar, store_scalar, store_vector
from ...engine.simd import compute_sqrt
from ..draws import draw_uniform
from ..rows import (
    MAX_BLOCK_LANES,
    Csr,
    Rows,
    fill_index_range,
    get_row_weight,
    load_scaled_tile,
    round_up_to_multiple,
    store_tile,
)
from .expanded import ExpandedSearch, make_expanded_search
from .few_rows import compute_pairwise_squared_distances, should_use_pairwise
from .nearest import (
    BATCH_ROWS,
    DirectSearch,
    allocate_nearest_centers,
    allocate_search_workspace,
    compute_four_tile_distances,
    compute_tile_distances,
    find_two_nearest,
)
from .quantized_bounds import QuantizedSearch, make_quantized_search
from .sparse_nearest import SparseSearch, compute_sparse_distances, make_sparse_search

CenterSearch = DirectSearch | ExpandedSearch | QuantizedSearch | SparseSearch

_NO_SAMPLING_WEIGHTS = np.empty(0)
_EMPTY_OUTPUTS = {
    np.dtype(dtype): (np.empty(0, dtype), np.empty((1, 0)), np.empty(0, np.uint8)) for dtype in (np.float32, np.float64)
}


def estimate_row_cost(rows: Rows, n_centers: int) -> float:
    """Return the approximate cost, in multiply-adds, of comparing one row with `n_centers` centers."""
    data = rows.data
    if isinstance(data, Csr):
        return 8 * (len(data.values) / data.shape[0] + 2) * round_up_to_multiple(n_centers, 8)
    return (data.shape[1] + 2) * (n_centers + 8)


def select_center_search(
    rows: Rows, centers: np.ndarray, needs_distances: bool = True, is_reused: bool = False
) -> CenterSearch:
    """Return the exact nearest-center search with the lowest estimated cost for `rows` and `centers`.

    Without `needs_distances`, the search may return an upper bound on the distance to the nearest center.
    If `is_reused`, it serves many calls, so the row count is ignored.
    """
    if isinstance(rows.data, Csr):
        return make_sparse_search(centers)
    if len(rows.data) < 2 * MAX_BLOCK_LANES and not is_reused:  # too few to amortize preparing the centers
        return DirectSearch(centers)
    (n_centers, d), size_factor = centers.shape, centers.itemsize / 4
    # Costs of one row, in elements of the direct search. They are fitted to AVX2 timings for 2 to 384 features and 8 to
    # 1,000 centers.
    direct_cost = n_centers * (d + 2) * size_factor
    expanded_cost = round_up_to_multiple(n_centers, 4) * (d + 5) * 0.54 + 3 * d * size_factor
    expanded_cost += needs_distances * (60 + 2 * d * size_factor)
    panel_lanes = round_up_to_multiple(n_centers, REGISTER_BLOCK_BYTES // 4)
    quantized_cost = panel_lanes * (1.1 * d / CODES_PER_WORD + 15) + 10 * d * size_factor + 900
    if quantized_cost < min(direct_cost, expanded_cost):
        return make_quantized_search(centers)
    return make_expanded_search(centers, needs_distances) if expanded_cost < direct_cost else DirectSearch(centers)


class _AssignmentOutputs(NamedTuple):
    """Output arrays of `_assign_rows_kernel`, which skips those that are empty. All but `sums` are (n_rows,)."""

    labels: np.ndarray
    squared_distances: np.ndarray
    sums: np.ndarray  # (n_blocks, n_centers + 2): cluster weights, then the tied row count and the inertia
    is_drawn: np.ndarray


@parallel_kernel
def _assign_rows_kernel(
    block: int,
    start: int,
    stop: int,
    rows: Rows,
    search: CenterSearch,
    sampling_weights: np.ndarray,
    seed: int,
    out: _AssignmentOutputs,
) -> None:
    """Find the nearest center of rows `start:stop` and write the nonempty arrays of `out`.

    `sampling_weights`, (n_centers + 1,), and `seed` are used only for `out.is_drawn`; see `draw_rows`.
    """
    workspace = allocate_search_workspace(search)
    nearest = allocate_nearest_centers(search.centers)
    row_indices = np.empty(BATCH_ROWS, np.intp)
    sums = allocate_scratch(out.sums.shape[1], out.sums)
    for batch_start in range(start, stop, BATCH_ROWS):
        count = min(BATCH_ROWS, stop - batch_start)
        fill_index_range(row_indices, batch_start, count)
        find_two_nearest(search, rows, row_indices, count, workspace, nearest)
        if len(out.labels):
            for r in range(count):
                store_scalar(out.labels, batch_start + r, load_scalar(nearest.labels, r))
        if len(out.squared_distances):
            for r in range(count):
                store_scalar(out.squared_distances, batch_start + r, load_scalar(nearest.first, r))
        if len(out.is_drawn):
            for r in range(count):
                probability = load_scalar(sampling_weights, load_scalar(nearest.labels, r)) + load_scalar(
                    sampling_weights, len(sampling_weights) - 1
                ) * load_scalar(nearest.first, r)
                store_scalar(
                    out.is_drawn,
                    batch_start + r,
                    draw_uniform(seed, batch_start + r) < probability * get_row_weight(rows, batch_start + r),
                )
        if len(sums):
            inertia, n_tied = 0.0, 0
            for r in range(count):
                k, weight = load_scalar(nearest.labels, r), get_row_weight(rows, batch_start + r)
                store_scalar(sums, k, load_scalar(sums, k) + weight)
                inertia += weight * load_scalar(nearest.first, r)
                n_tied += load_scalar(nearest.second, r) <= load_scalar(nearest.first, r)
            sums[-2] += n_tied
            sums[-1] += inertia
    for k in range(len(sums)):
        out.sums[block, k] += sums[k]


def _run_assignment(
    rows: Rows,
    centers: np.ndarray,
    requested: tuple[str, ...],
    sampling_weights: np.ndarray = _NO_SAMPLING_WEIGHTS,
    seed: int = 0,
    search: CenterSearch | None = None,
) -> _AssignmentOutputs:
    """Assign all rows and return the `requested` outputs, any of "labels", "distances", "sums" and "drawn"."""
    n_rows = rows.data.shape[0]
    partition = partition_rows(n_rows, estimate_row_cost(rows, len(centers)))
    out = _AssignmentOutputs(
        np.empty(n_rows * ("labels" in requested), np.int32),
        np.empty(n_rows * ("distances" in requested), centers.dtype),
        np.zeros((partition.n_blocks, (len(centers) + 2) * ("sums" in requested))),
        np.empty(n_rows * ("drawn" in requested), np.uint8),
    )
    search = search or select_center_search(rows, centers, needs_distances=requested != ("labels",))
    _assign_rows_kernel(partition, rows, search, sampling_weights, seed, out)
    return out


def assign_labels(rows: Rows, centers: np.ndarray, search: CenterSearch | None = None) -> np.ndarray:
    """Return the index of each row's nearest center, (n_rows,) int32."""
    if type(search) is not QuantizedSearch and should_use_pairwise(rows, centers):
        return compute_pairwise_squared_distances(rows, centers).argmin(1).astype(np.int32)
    return _run_assignment(rows, centers, ("labels",), search=search).labels


def assign_small_batch(rows: Rows, centers: np.ndarray, search: CenterSearch | None = None) -> np.ndarray:
    """Return the same labels as `assign_labels` for at most one tile of dense rows, with minimal Python overhead."""
    labels = np.empty(len(rows.data), np.int32)
    _assign_rows_kernel(
        make_serial_partition(len(labels)),
        rows,
        search or DirectSearch(centers),
        _NO_SAMPLING_WEIGHTS,
        0,
        _AssignmentOutputs(labels, *_EMPTY_OUTPUTS[centers.dtype]),
    )
    return labels


def assign_with_distances(
    rows: Rows, centers: np.ndarray, search: CenterSearch | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's label and its squared distance to that center, both (n_rows,)."""
    return _run_assignment(rows, centers, ("labels", "distances"), search=search)[:2]


def compute_inertia(rows: Rows, centers: np.ndarray, search: CenterSearch | None = None) -> float:
    """Return the weighted sum of squared distances to the nearest centers."""
    return float(_run_assignment(rows, centers, ("sums",), search=search).sums[:, -1].sum())


def assign_with_statistics(rows: Rows, centers: np.ndarray) -> tuple[np.ndarray, float, np.ndarray, int]:
    """Return the labels (n_rows,), the inertia, the cluster weights (n_centers,) and the possibly tied row count."""
    out = _run_assignment(rows, centers, ("labels", "sums"))
    sums = out.sums.sum(0)
    return out.labels, float(sums[-1]), sums[:-2], int(sums[-2])


def draw_rows(rows: Rows, centers: np.ndarray, sampling_weights: np.ndarray, seed: int) -> np.ndarray:
    """Return the indices of independently drawn rows.

    A row's probability is `weight * (sampling_weights[label] + sampling_weights[-1] * squared_distance)`.
    """
    return np.flatnonzero(_run_assignment(rows, centers, ("drawn",), sampling_weights, seed).is_drawn.view(bool))


@generic
def _write_distances(
    search: DirectSearch | SparseSearch,
    rows: Rows,
    row_indices: np.ndarray,
    count: int,
    workspace: np.ndarray,
    distance_tile: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the distances of the consecutive rows `row_indices[:count]` to those rows of `out`, (n_rows, n_centers)."""


@_write_distances.register(DirectSearch)
@jit_function
def _write_dense_distances(
    search: DirectSearch,
    rows: Rows,
    row_indices: np.ndarray,
    count: int,
    tile: np.ndarray,
    distance_tile: np.ndarray,
    out: np.ndarray,
) -> None:
    n_centers, width = len(search.centers), get_register_block_lanes(tile)
    for r in range(0, count, width):
        load_scaled_tile(rows, row_indices, r, tile, 0)
        for k in range(0, n_centers - 3, 4):
            squared_distances = compute_four_tile_distances(tile, 0, search.centers, k, (tile, 0, 0))
            for c in range(4):
                store_vector(distance_tile, (k + c) * width, compute_sqrt(squared_distances[c]))
        for k in range(n_centers // 4 * 4, n_centers):
            store_vector(
                distance_tile, k * width, compute_sqrt(compute_tile_distances(tile, 0, search.centers, k, (tile, 0, 0)))
            )
        store_tile(distance_tile, 0, min(width, count - r), out, load_scalar(row_indices, r))


@_write_distances.register(SparseSearch)
@jit_function
def _write_sparse_distances(
    search: SparseSearch,
    rows: Rows,
    row_indices: np.ndarray,
    count: int,
    workspace: np.ndarray,
    distance_tile: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(row_indices[0], row_indices[0] + count):
        compute_sparse_distances(search, rows, i, workspace)
        for k in range(out.shape[1]):
            out[i, k] = np.sqrt(workspace[k])


@parallel_kernel
def _compute_distances_kernel(
    block: int, start: int, stop: int, rows: Rows, search: CenterSearch, out: np.ndarray
) -> None:
    workspace = allocate_search_workspace(search)
    distance_tile = allocate_scratch(out.shape[1] * MAX_BLOCK_LANES, out)
    row_indices = np.empty(BATCH_ROWS, np.intp)
    for batch_start in range(start, stop, BATCH_ROWS):
        count = min(BATCH_ROWS, stop - batch_start)
        fill_index_range(row_indices, batch_start, count)
        _write_distances(search, rows, row_indices, count, workspace, distance_tile, out)


def compute_distances(rows: Rows, centers: np.ndarray, search: CenterSearch | None = None) -> np.ndarray:
    """Return the Euclidean distance from every row to every center, (n_rows, n_centers)."""
    if should_use_pairwise(rows, centers):
        return np.sqrt(compute_pairwise_squared_distances(rows, centers))
    out = np.empty((rows.data.shape[0], len(centers)), centers.dtype)
    search = (search or select_center_search(rows, centers)) if isinstance(rows.data, Csr) else DirectSearch(centers)
    _compute_distances_kernel(
        partition_rows(len(out), estimate_row_cost(rows, len(centers)) + 30 * len(centers)), rows, search, out
    )
    return out
