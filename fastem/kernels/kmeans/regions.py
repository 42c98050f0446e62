"""The search of two-level K-means: each row is compared only with the centers of the regions that it probes.

A row of weight w that joins a cluster of weight W adds w W / (W + w) |x - c|² to the inertia. The search minimizes
that cost per unit of w. It is Hartigan's criterion for a row, Ward's for a cluster's mean, and the squared distance if
W is infinite.
"""

from typing import NamedTuple

import numpy as np

from ...engine.blocks import partition_rows
from ...engine.buffers import allocate_scratch
from ...engine.jit import parallel_kernel
from ...engine.jit_functions import JitValue, jit_function, jit_inline
from ...engine.keys import extract_indices, make_keys
from ...engine.memory import (
    broadcast_register_block,
    get_cache_line_length,
    get_register_block_lanes,
    load_register_block,
    load_scalar,
    prefetch_element,
    store_scalar,
    store_vector,
)
from ...engine.simd import multiply_add, select_min
from ..counting_sort import sort_by_code
from ..rows import MAX_BLOCK_LANES
from .coded_rows import Points, allocate_point_tile, gather_search_centers, load_point_tile, write_four_distances

NO_LABEL = -1
PAIR_OVERHEAD_COST = 8  # of ranking one center for one row, in multiply-adds


class Probes(NamedTuple):
    """The (row, region) pairs to search, sorted by region and then by row."""

    row_indices: np.ndarray
    pair_indices: np.ndarray  # pair p of row i has the index `i * n_probes + p`
    offsets: np.ndarray  # (n_regions + 1,)


class RegionCenters(NamedTuple):
    """The centers, sorted by region."""

    points: Points
    labels: np.ndarray
    inverse_weights: np.ndarray
    unit_factors: np.ndarray  # W / (W + 1)
    offsets: np.ndarray  # (n_regions + 1,)
    index_bits: np.ndarray  # the indices within the largest region, up to a power of two, viewed as floats


class Candidates(NamedTuple):
    """Centers and their costs for each row. NO_LABEL, at an infinite cost, means that no center was found."""

    labels: np.ndarray
    costs: np.ndarray


def make_probes(regions: np.ndarray, n_regions: int) -> Probes:
    """Return the probes in `regions`, (n_rows, n_probes)."""
    pair_indices, offsets = sort_by_code(regions.ravel(), n_regions)
    return Probes(pair_indices // regions.shape[1], pair_indices, offsets)


def make_region_centers(
    centers: Points, regions: np.ndarray, n_regions: int, inverse_weights: np.ndarray
) -> RegionCenters:
    """Group `centers` by `regions`, (n_centers,)."""
    order, offsets = sort_by_code(regions, n_regions)
    inverse_weights, dtype = inverse_weights[order], inverse_weights.dtype
    index_range = 1 << int((offsets[1:] - offsets[:-1]).max() - 1).bit_length()
    index_bits = np.arange(index_range, dtype=f"i{dtype.itemsize}").view(dtype)
    return RegionCenters(
        gather_search_centers(centers, order), order, inverse_weights, 1 / (1 + inverse_weights), offsets, index_bits
    )


@jit_inline
def prefetch_row(X: np.ndarray, i: int) -> None:
    for index in range(i * X.shape[1], (i + 1) * X.shape[1], get_cache_line_length(X)):
        prefetch_element(X, index)


@jit_inline
def _find_lowest_costs(
    centers: RegionCenters, first: int, stop: int, squared_distances: np.ndarray, weights: np.ndarray
) -> JitValue:
    """Return each lane's lowest cost among centers `first:stop`, as a key whose index counts from `first`.

    `weights` is one register block, or empty if all rows have weight 1.
    """
    width, keys = get_register_block_lanes(weights), broadcast_register_block(weights, np.inf)
    for k in range(first, stop):
        costs = load_register_block(squared_distances, (k - first) * width)
        if len(weights):
            costs = costs / multiply_add(load_register_block(weights, 0), load_scalar(centers.inverse_weights, k), 1)
        else:
            costs = costs * load_scalar(centers.unit_factors, k)
        # The key of an infinite cost may be NaN, which never wins.
        keys = select_min(make_keys(costs, len(centers.index_bits), load_scalar(centers.index_bits, k - first)), keys)
    return keys


@jit_function
def _search_tile(
    points: Points,
    excluded_positions: np.ndarray,
    probes: Probes,
    position: int,
    count: int,
    centers: RegionCenters,
    region: int,
    workspace: JitValue,
    out: Candidates,
) -> None:
    """Rank the centers of `region` for the `count` probes from `position`."""
    tile, row_indices, weights, squared_distances, best = workspace
    width, n_ranks = get_register_block_lanes(weights), out.labels.shape[1]
    for lane in range(width):
        store_scalar(row_indices, lane, load_scalar(probes.row_indices, position + min(lane, count - 1)))
    for lane in range(len(weights)):
        store_scalar(weights, lane, load_scalar(points.rows.weights, load_scalar(row_indices, lane)))
    load_point_tile(points, row_indices, tile)
    first, stop = load_scalar(centers.offsets, region), load_scalar(centers.offsets, region + 1)
    # The next tile's rows are prefetched a few at a time, so that loading them overlaps the multiplications.
    upcoming, last = position + count, min(position + count + width, len(probes.row_indices))
    n_prefetched = 4 * width // (stop - first + 1) + 1
    for k in range(first, stop, 4):
        for pair in range(upcoming, min(upcoming + n_prefetched, last)):
            prefetch_row(points.rows.data, load_scalar(probes.row_indices, pair))
        upcoming += n_prefetched
        write_four_distances(centers.points, k, tile, squared_distances, (k - first) * width)
    for lane in range(count if len(excluded_positions) else 0):
        offset = load_scalar(excluded_positions, load_scalar(row_indices, lane)) - first
        # A center of another region is redirected to the padding, since a branch would be unpredictable.
        store_scalar(squared_distances, np.intp(min(np.uint64(offset), np.uint64(stop - first))) * width + lane, np.inf)
    for rank in range(n_ranks):
        keys = _find_lowest_costs(centers, first, stop, squared_distances, weights)
        store_vector(best.costs, 0, keys)
        store_vector(best.labels, 0, extract_indices(keys, len(centers.index_bits)))
        for lane in range(count):
            index = load_scalar(probes.pair_indices, position + lane) * n_ranks + rank
            offset, cost = load_scalar(best.labels, lane), load_scalar(best.costs, lane)
            store_scalar(squared_distances, offset * width + lane, np.inf)
            store_scalar(out.labels, index, load_scalar(centers.labels, first + offset) if cost < np.inf else NO_LABEL)
            store_scalar(out.costs, index, cost)


@parallel_kernel
def _search_regions_kernel(
    block: int,
    start: int,
    stop: int,
    points: Points,
    excluded_positions: np.ndarray,
    probes: Probes,
    centers: RegionCenters,
    out: Candidates,
) -> None:
    width = get_register_block_lanes(out.costs)
    workspace = (
        allocate_point_tile(points),
        np.empty(MAX_BLOCK_LANES, np.intp),
        allocate_scratch(width if len(points.rows.weights) else 0, out.costs),
        allocate_scratch((len(centers.index_bits) + 4) * width, out.costs),
        Candidates(np.empty(width, np.int32), allocate_scratch(width, out.costs)),
    )
    for region in range(len(probes.offsets) - 1):
        last = min(stop, load_scalar(probes.offsets, region + 1))
        for position in range(max(start, load_scalar(probes.offsets, region)), last, width):
            count = min(width, last - position)
            _search_tile(points, excluded_positions, probes, position, count, centers, region, workspace, out)


def search_regions(
    points: Points, excluded_labels: np.ndarray, probes: Probes, centers: RegionCenters, n_ranks: int = 1
) -> Candidates:
    """Return the `n_ranks` best centers of each (row, region) pair, as arrays of shape (n_pairs, n_ranks).

    Row i skips the center `excluded_labels[i]`, unless that array is empty.
    """
    n_pairs, d = len(probes.row_indices), points.rows.data.shape[1]
    out = Candidates(np.empty((n_pairs, n_ranks), np.int32), np.empty((n_pairs, n_ranks), centers.index_bits.dtype))
    center_cost = d * points.rows.data.itemsize / 4 + PAIR_OVERHEAD_COST * n_ranks
    partition = partition_rows(n_pairs, center_cost * (len(centers.labels) / (len(probes.offsets) - 1) + 8))
    positions = np.empty(len(centers.labels), np.int32)
    positions[centers.labels] = np.arange(len(positions))
    _search_regions_kernel(partition, points, positions.take(excluded_labels), probes, centers, out)
    return out


@parallel_kernel
def _select_best_kernel(block: int, start: int, stop: int, n_probes: int, pairs: Candidates, out: Candidates) -> None:
    for i in range(start, stop):
        best = i * n_probes
        min_cost = load_scalar(pairs.costs, best)
        for pair in range(i * n_probes + 1, (i + 1) * n_probes):
            cost = load_scalar(pairs.costs, pair)
            best += (pair - best) * (cost < min_cost)
            min_cost = min(cost, min_cost)
        store_scalar(out.labels, i, load_scalar(pairs.labels, best))
        store_scalar(out.costs, i, min_cost)


def find_best_centers(
    points: Points, excluded_labels: np.ndarray, probes: Probes, centers: RegionCenters
) -> Candidates:
    """Return each row's best center in all regions that it probes, as arrays of shape (n_rows,)."""
    pairs, n_rows = search_regions(points, excluded_labels, probes, centers), len(points.rows.data)
    out = Candidates(np.empty(n_rows, np.int32), np.empty(n_rows, pairs.costs.dtype))
    _select_best_kernel(partition_rows(n_rows, 0), len(pairs.labels) // n_rows, pairs, out)
    return out
