"""Top-n selection of each row's smallest dissimilarities: D_{i,k_1} <= ... <= D_{i,k_n} <= all other D_{ik}.

Ties go to the lower k. A cutoff that admits slightly more than n values is found first, so few values are sorted.
"""

from typing import NamedTuple

import numpy as np

from ...engine.blocks import partition_rows
from ...engine.buffers import allocate_scratch
from ...engine.jit import parallel_kernel
from ...engine.jit_functions import jit_function, jit_inline
from ...engine.memory import (
    broadcast_register_block,
    get_register_block_lanes,
    load_register_block,
    load_scalar,
    store_scalar,
    store_vector,
)
from ...engine.simd import (
    count_set_bits,
    find_first_set_bit,
    pack_mask,
    reduce_max,
    reduce_min,
    select_lanes,
    select_max,
    select_min,
)
from ..rows import MAX_BLOCK_LANES, Rows, fill_index_range, round_up_to_multiple
from .assignment import estimate_row_cost
from .few_rows import compute_four_distances, store_four_sums
from .nearest import allocate_search_workspace
from .quantized_bounds import (
    CENTER_BLOCK_SIZE,
    ENCODED_ROWS,
    QuantizedSearch,
    QuantizedWorkspace,
    compute_block_bounds,
    convert_to_bound,
    make_quantized_search,
    quantize_rows,
)

MAX_BISECTIONS = 10  # of the cutoff's range; with ties, no cutoff may admit exactly n values
EMPTY_INDEX = np.iinfo(np.intp).max  # marks an unused entry, and loses every tie
INSERT_COST = 800  # in multiply-adds: mostly one mispredicted branch


class Ranking(NamedTuple):
    """Both arrays are (n_rows, n), in ascending order of value."""

    values: np.ndarray
    indices: np.ndarray


def _allocate_ranking(n_rows: int, n: int, dtype: np.dtype) -> Ranking:
    return Ranking(np.full((n_rows, n), np.inf, dtype), np.full((n_rows, n), EMPTY_INDEX))


@jit_inline
def _is_ranked_before(value: float, index: int, out: Ranking, position: int) -> bool:
    """Return whether (value, index) sorts before the entry at flat `position` of `out`."""
    other = load_scalar(out.values, position)
    return value < other or (value == other and index < load_scalar(out.indices, position))


@jit_function
def _insert_candidate(out: Ranking, i: int, n_evaluated: int, value: float, index: int) -> None:
    """Insert (value, index) into row `i` of `out` if it is in the top n. `n_evaluated` candidates preceded it."""
    n = out.values.shape[1]
    position = i * n + min(n_evaluated, n - 1)
    if _is_ranked_before(value, index, out, position):
        while position > i * n and _is_ranked_before(value, index, out, position - 1):
            store_scalar(out.values, position, load_scalar(out.values, position - 1))
            store_scalar(out.indices, position, load_scalar(out.indices, position - 1))
            position -= 1
        store_scalar(out.values, position, value)
        store_scalar(out.indices, position, index)


@jit_function
def _find_cutoff(values: np.ndarray, offset: int, width: int, n: int, minima: np.ndarray) -> float:
    """Return a cutoff that at least `n` of `values[offset : offset + width]` do not exceed.

    The cutoff is found by bisection on the minima of buckets of values. `minima` is scratch memory.
    """
    n_lanes = get_register_block_lanes(values)
    n_buckets = min(round_up_to_multiple(2 * n, n_lanes), width)
    running_min = broadcast_register_block(values, np.inf)
    running_max = broadcast_register_block(values, -np.inf)
    for first in range(0, n_buckets, n_lanes):
        bucket_min = load_register_block(values, offset + first)
        for k in range(first + n_buckets, width, n_buckets):
            bucket_min = select_min(load_register_block(values, offset + k), bucket_min)
        store_vector(minima, first, bucket_min)
        running_min = select_min(bucket_min, running_min)
        running_max = select_max(select_lanes(bucket_min < np.inf, bucket_min, -np.inf), running_max)
    low = np.float64(reduce_min(running_min))
    trial = np.float64(reduce_max(running_max))
    cutoff = np.inf
    for _ in range(MAX_BISECTIONS):
        n_passed = n_buckets
        for first in range(0, n_buckets, n_lanes):
            n_passed -= count_set_bits(pack_mask(load_register_block(minima, first) > trial))
        if n_passed == n:
            return trial
        if n_passed < n and cutoff == np.inf:  # too few are finite
            break
        low = trial if n_passed < n else low
        cutoff = trial if n_passed > n else cutoff
        trial = (low + cutoff) / 2
    return cutoff


@jit_function
def _take_values_up_to(values: np.ndarray, offset: int, n_values: int, cutoff: float, taken_indices: np.ndarray) -> int:
    """Write the positions, relative to `offset`, of the values <= `cutoff` to `taken_indices`, and return their count.

    Those values are replaced by NaN.
    """
    count = 0
    for first in range(0, n_values, get_register_block_lanes(values)):
        register_block = load_register_block(values, offset + first)
        passed = pack_mask(register_block < cutoff) | pack_mask(register_block == cutoff)
        while passed:
            k = first + find_first_set_bit(passed)
            passed &= passed - 1
            store_scalar(values, offset + k, np.nan)
            store_scalar(taken_indices, count, k)
            count += k < n_values
    return count


@parallel_kernel
def _rank_matrix_kernel(block: int, start: int, stop: int, matrix: np.ndarray, out: Ranking) -> None:
    n_values = matrix.shape[1]
    width = round_up_to_multiple(n_values, get_register_block_lanes(matrix))
    row = allocate_scratch(width, out.values)
    minima = allocate_scratch(width, out.values)
    taken_indices = np.empty(width + 1, np.intp)
    for i in range(start, stop):
        store_vector(row, width - get_register_block_lanes(row), broadcast_register_block(row, np.inf))
        for k in range(n_values):
            store_scalar(row, k, load_scalar(matrix, i * n_values + k))
        cutoff = _find_cutoff(row, 0, width, out.values.shape[1], minima)
        for c in range(_take_values_up_to(row, 0, n_values, cutoff, taken_indices)):
            _insert_candidate(
                out,
                i,
                c,
                load_scalar(matrix, i * n_values + load_scalar(taken_indices, c)),
                load_scalar(taken_indices, c),
            )


def rank_matrix_rows(matrix: np.ndarray, n: int) -> Ranking:
    """Return the `n` smallest values in each row of the C-contiguous `matrix`, (n_rows, n_values)."""
    out = _allocate_ranking(len(matrix), n, matrix.dtype)
    _rank_matrix_kernel(partition_rows(len(matrix), 10 * matrix.shape[1] + INSERT_COST * n, grain=1), matrix, out)
    return out


class _RankingCandidates(NamedTuple):
    """Scratch memory for the candidate centers of one row."""

    minima: np.ndarray
    labels: np.ndarray  # relative to the first center of the block
    squared_distances: np.ndarray
    n_evaluated: np.ndarray  # candidates evaluated so far for the row in each slot


class _RowBlockPair(NamedTuple):
    """A row, its workspace slot, and the block of centers that it is compared with."""

    row: int
    slot: int
    first_center: int
    n_centers: int


@jit_function
def _evaluate_candidates(
    search: QuantizedSearch, rows: Rows, pair: _RowBlockPair, candidates: _RankingCandidates, count: int, out: Ranking
) -> None:
    """Compute the exact distances to the first `count` candidates, and insert them into the row's ranking."""
    i, slot, first, _ = pair
    _, labels, squared_distances, n_evaluated = candidates
    for c in range(0, count, 4):  # a separate, branch-free loop lets the CPU overlap the loads of the centers
        positions = c, min(c + 1, count - 1), min(c + 2, count - 1), min(c + 3, count - 1)
        indices = (
            first + load_scalar(labels, positions[0]),
            first + load_scalar(labels, positions[1]),
            first + load_scalar(labels, positions[2]),
            first + load_scalar(labels, positions[3]),
        )
        store_four_sums(
            squared_distances, 0, positions, compute_four_distances(rows, i, search.centers, indices, False)[0]
        )
    for c in range(count):
        _insert_candidate(
            out,
            i,
            load_scalar(n_evaluated, slot) + c,
            load_scalar(squared_distances, c),
            first + load_scalar(labels, c),
        )
    n_evaluated[slot] += count


@jit_inline
def _rank_center_block(
    search: QuantizedSearch,
    rows: Rows,
    pair: _RowBlockPair,
    workspace: QuantizedWorkspace,
    candidates: _RankingCandidates,
    out: Ranking,
) -> None:
    """Evaluate the block's centers whose lower bounds do not exceed the row's n-th smallest distance.

    In the first block, the centers with the lowest bounds are evaluated first to initialize that distance.
    """
    i, slot, first, n_centers = pair
    n, panel, offset = out.values.shape[1], get_register_block_lanes(workspace.minima), slot * search.center_block_size
    if not first:
        cutoff = _find_cutoff(workspace.bounds, offset, search.center_block_size, n, candidates.minima)
        n_initial = _take_values_up_to(workspace.bounds, offset, n_centers, cutoff, candidates.labels)
        _evaluate_candidates(search, rows, pair, candidates, n_initial, out)
    limit = convert_to_bound(search, workspace, slot, load_scalar(out.values, i * n + n - 1))
    if reduce_min(load_register_block(workspace.minima, slot * panel)) <= limit:
        n_undecided = _take_values_up_to(workspace.bounds, offset, n_centers, limit, candidates.labels)
        _evaluate_candidates(search, rows, pair, candidates, n_undecided, out)


@parallel_kernel
def _rank_quantized_kernel(
    block: int, start: int, stop: int, rows: Rows, search: QuantizedSearch, out: Ranking
) -> None:
    center_block_size = search.center_block_size
    workspace = allocate_search_workspace(search)
    row_indices = np.empty(MAX_BLOCK_LANES, np.intp)
    candidates = _RankingCandidates(
        allocate_scratch(center_block_size, workspace.bounds),
        np.empty(center_block_size + MAX_BLOCK_LANES, np.intp),
        allocate_scratch(center_block_size, out.values),
        np.empty(ENCODED_ROWS, np.intp),
    )
    for batch_start in range(start, stop, ENCODED_ROWS):
        size = min(ENCODED_ROWS, stop - batch_start)
        fill_index_range(row_indices, batch_start, size)
        candidates.n_evaluated.fill(0)
        has_bounds = quantize_rows(search, rows, row_indices, 0, size, workspace)
        for first in range(0, len(search.centers), center_block_size):
            n_centers = min(center_block_size, len(search.centers) - first)
            if has_bounds:
                compute_block_bounds(search, workspace, size, first, rows.data, batch_start + size - 1)
            else:
                fill_index_range(candidates.labels, 0, n_centers)
            for slot in range(size):
                pair = _RowBlockPair(batch_start + slot, slot, first, n_centers)
                if has_bounds:
                    _rank_center_block(search, rows, pair, workspace, candidates, out)
                else:
                    _evaluate_candidates(search, rows, pair, candidates, n_centers, out)


def rank_nearest_quantized(rows: Rows, centers: np.ndarray, n: int, search: QuantizedSearch | None = None) -> Ranking:
    """Return each dense row's `n` nearest `centers`, (n_centers, n_features), by D_ik = |x_i - c_k|².

    `search`, if given, holds the quantized `centers`.
    """
    search = search or make_quantized_search(centers)
    # each additional block admits more candidates that are later displaced
    search = search._replace(center_block_size=min(n * CENTER_BLOCK_SIZE, len(search.code_stats) // 4))
    out = _allocate_ranking(len(rows.data), n, search.centers.dtype)
    row_cost = estimate_row_cost(rows, len(search.centers)) + INSERT_COST * n
    _rank_quantized_kernel(partition_rows(len(rows.data), row_cost, grain=ENCODED_ROWS), rows, search, out)
    return out
