"""Gaussian components in the E-step pass: log N(x) = constant - |W (x - mean)|^2 / 2, for a whitening matrix W.

A *whitener* is a NamedTuple that stores W for one covariance type and registers the five generic functions below. A
component with nonzero responsibility for few of a tile's rows queues them, and accumulates their moments once the
queue fills a tile. On well-separated data, each row therefore costs the moments of only one component.
"""

from typing import Any, NamedTuple

import numpy as np

from ...engine.buffers import allocate_buffer, allocate_zeroed_buffer
from ...engine.jit_functions import JitValue, generic, jit_allocating, jit_function, jit_inline
from ...engine.memory import (
    accumulate_vector,
    broadcast_register_block,
    get_cache_line_length,
    get_register_block_lanes,
    load_register_block,
    load_scalar,
    prefetch_element,
    store_scalar,
    store_vector,
)
from ...engine.simd import count_set_bits, find_first_set_bit, multiply_add, pack_mask, reduce_sum, select_min
from ..mixture.responsibilities import (
    accumulate_statistics,
    add_log_densities,
    load_coefficients,
    make_density_workspace,
)
from ..rows import PREFETCH_LEAD_CACHE_LINES, load_tile, pad_row_indices, round_up_to_multiple

WeightedTile = tuple[np.ndarray, int, np.ndarray]  # a tile, its row count, and each row's weight

MAX_NARROW_FEATURES = 4  # the hardware prefetcher keeps up with such rows
MAX_SQUARED_DISTANCE = 1e37  # leaves room for further additions in float32


@jit_inline
def count_moments(d: int, is_matrix: bool) -> int:
    """Return the length of one component's sums: first moments, then second moments, with each row padded to 4."""
    padded_width = round_up_to_multiple(d, 4)
    return padded_width + (padded_width * padded_width if is_matrix else padded_width)


@generic
def load_whitener(whitener: Any, coefficients: np.ndarray, constants: np.ndarray) -> None:
    """Implement `load_coefficients` for a whitener."""


@generic
def make_whitener_workspace(whitener: Any, tile_rows: int, arena: np.ndarray) -> JitValue:
    """Allocate the whitener's scratch memory for tiles of `tile_rows` rows."""


@generic
def prepare_rows(whitener: Any, row: int, tile: np.ndarray, offset: int, workspace: JitValue) -> None:
    """Prepare `workspace` for the register block at `tile[offset:]`, whose first row has the index `row`."""


@generic
def compute_mahalanobis(whitener: Any, k: int, tile: np.ndarray, offset: int, workspace: JitValue) -> JitValue:
    """Return the squared Mahalanobis distances of the register block at `tile[offset:]` from component `k`.

    The second result is the correction that missing values add to the component's log-density constant.
    """


@generic
def add_moments(
    whitener: Any,
    k: int,
    weighted_tile: WeightedTile,
    counts: np.ndarray,
    workspace: JitValue,
    sums: np.ndarray,
    offset: int,
) -> None:
    """Add the weighted moments of a tile about the reference point of component `k` to `sums[offset:]`.

    `counts`, (tile_rows,), is the weight with which the conditional variance of each row's missing values is added.
    """


class GaussianDensity(NamedTuple):
    data: np.ndarray  # (n_rows, d)
    whitener: Any
    queue_threshold: float  # fraction of a tile's rows below which queuing them is cheaper than processing the tile


class GaussianWorkspace(NamedTuple):
    tile: np.ndarray
    gathered: np.ndarray  # a tile of dequeued rows
    row_weights: np.ndarray
    queued_rows: np.ndarray  # (n_components * 2 * tile_rows,), as is `queued_weights`
    queued_weights: np.ndarray
    n_queued: np.ndarray
    whitener_workspace: Any


@load_coefficients.register(GaussianDensity)
@jit_inline
def load_gaussian_coefficients(density: GaussianDensity, coefficients: np.ndarray, constants: np.ndarray) -> None:
    load_whitener(density.whitener, coefficients, constants)


@jit_allocating
def _allocate_tile(like: np.ndarray, tile_rows: int, arena: np.ndarray) -> np.ndarray:
    """Allocate a tile with the dtype and feature count of `like`.

    Kernels read up to four columns past the last register block, so only those columns are initialized.
    """
    d, width = like.shape[1], get_register_block_lanes(like)
    tile = allocate_buffer(arena, (d + 4) * tile_rows, like)
    for first in range(0, tile_rows + 1, width):
        for j in range(4):
            store_vector(tile, first * d + j * width, broadcast_register_block(tile, 0))
    return tile


@make_density_workspace.register(GaussianDensity)
@jit_allocating
def make_gaussian_workspace(
    density: GaussianDensity, n_components: int, tile_rows: int, arena: np.ndarray
) -> GaussianWorkspace:
    like = density.whitener.means
    return GaussianWorkspace(
        _allocate_tile(like, tile_rows, arena),
        _allocate_tile(like, tile_rows, arena),
        allocate_buffer(arena, tile_rows, like),
        allocate_buffer(arena, n_components * 2 * tile_rows, arena),
        allocate_buffer(arena, n_components * 2 * tile_rows, like),
        allocate_zeroed_buffer(arena, n_components, arena),
        make_whitener_workspace(density.whitener, tile_rows, arena),
    )


@add_log_densities.register(GaussianDensity)
@jit_inline
def add_gaussian_log_densities(
    density: GaussianDensity, row_indices: np.ndarray, first: int, workspace: GaussianWorkspace, log_probs: np.ndarray
) -> None:
    X, (n_components, d) = density.data, density.whitener.means.shape
    load_tile(X, row_indices, first, workspace.tile, first * d)
    prepare_rows(
        density.whitener, load_scalar(row_indices, first), workspace.tile, first * d, workspace.whitener_workspace
    )
    # Prefetch part of the following rows with each component, so that memory access overlaps arithmetic.
    cache_line, block_size = get_cache_line_length(X), get_register_block_lanes(X) * d
    prefetch_index = load_scalar(row_indices, first) * d + block_size + PREFETCH_LEAD_CACHE_LINES * cache_line
    prefetch_stop = prefetch_index + block_size
    n_lines = block_size // (n_components * cache_line) + 1 if d > MAX_NARROW_FEATURES else 0
    for k in range(n_components):
        for _ in range(n_lines if prefetch_index < prefetch_stop else 0):
            prefetch_element(X, prefetch_index)
            prefetch_index += cache_line
        squared_distances, correction = compute_mahalanobis(
            density.whitener, k, workspace.tile, first * d, workspace.whitener_workspace
        )
        accumulate_vector(
            log_probs,
            first * n_components + k * get_register_block_lanes(log_probs),
            multiply_add(select_min(squared_distances, MAX_SQUARED_DISTANCE), -0.5, correction),
        )


@jit_inline
def _dequeue_rows(X: np.ndarray, k: int, workspace: GaussianWorkspace) -> int:
    """Move up to a tile of rows from the end of component `k`'s queue to `workspace.gathered`. Return the row count."""
    capacity, count = 2 * len(workspace.row_weights), min(workspace.n_queued[k], len(workspace.row_weights))
    queued_indices = workspace.queued_rows[k * capacity : (k + 1) * capacity]
    start = workspace.n_queued[k] = workspace.n_queued[k] - count
    if not start:
        pad_row_indices(queued_indices, count)
    for r in range(round_up_to_multiple(count, get_register_block_lanes(X))):
        store_scalar(
            workspace.row_weights,
            r,
            load_scalar(workspace.queued_weights, k * len(queued_indices) + start + r) if r < count else 0,
        )
    for first in range(0, count, get_register_block_lanes(X)):
        load_tile(X, queued_indices, start + first, workspace.gathered, first * X.shape[1])
    return count


@jit_inline
def _add_tile_moments(
    density: GaussianDensity, k: int, tile: np.ndarray, count: int, workspace: GaussianWorkspace, sums: np.ndarray
) -> None:
    """Add the weights and moments of the first `count` rows of `tile` to the sums of component `k`."""
    n_rows, weights = round_up_to_multiple(count, get_register_block_lanes(tile)), broadcast_register_block(tile, 0)
    for first in range(0, n_rows, get_register_block_lanes(tile)):
        weights = weights + load_register_block(workspace.row_weights, first)
    n_components = len(workspace.n_queued)
    store_scalar(sums, k, load_scalar(sums, k) + reduce_sum(weights))
    offset = n_components + k * ((len(sums) - n_components) // n_components)
    add_moments(
        density.whitener,
        k,
        (tile, n_rows, workspace.row_weights),
        workspace.row_weights,
        workspace.whitener_workspace,
        sums,
        offset,
    )


@jit_inline
def _enqueue_rows(
    k: int, row_indices: np.ndarray, count: int, workspace: GaussianWorkspace, responsibilities: np.ndarray
) -> None:
    """Append the tile's rows with nonzero responsibility to the queue of component `k`."""
    n_components, capacity = len(workspace.n_queued), 2 * len(workspace.row_weights)
    end = k * capacity + workspace.n_queued[k]
    for first in range(0, count, get_register_block_lanes(responsibilities)):
        offset = first * n_components + k * get_register_block_lanes(responsibilities)
        nonzero_mask = pack_mask(load_register_block(responsibilities, offset) > 0)
        while nonzero_mask:
            lane = find_first_set_bit(nonzero_mask)
            store_scalar(workspace.queued_rows, end, load_scalar(row_indices, first + lane))
            store_scalar(workspace.queued_weights, end, load_scalar(responsibilities, offset + lane))
            nonzero_mask, end = nonzero_mask & (nonzero_mask - 1), end + 1
    workspace.n_queued[k] = end - k * capacity


@accumulate_statistics.register(GaussianDensity)
@jit_function
def accumulate_gaussian_statistics(
    density: GaussianDensity,
    row_indices: np.ndarray,
    count: int,
    workspace: GaussianWorkspace,
    responsibilities: np.ndarray,
    sums: np.ndarray,
    flush: bool,
) -> None:
    """Add a tile's statistics to `sums`: the n_components counts, then `count_moments` values per component."""
    n_components, width = len(workspace.n_queued), get_register_block_lanes(responsibilities)
    for k in range(n_components):
        n_nonzero = 0
        for first in range(0, count, width):
            row_weight = load_register_block(responsibilities, first * n_components + k * width)
            store_vector(workspace.row_weights, first, row_weight)
            n_nonzero += count_set_bits(pack_mask(row_weight > 0))
        uses_whole_tile = n_nonzero > density.queue_threshold * count
        if n_nonzero and not uses_whole_tile:
            _enqueue_rows(k, row_indices, count, workspace, responsibilities)
        while uses_whole_tile or load_scalar(workspace.n_queued, k) >= (1 if flush else len(workspace.row_weights)):
            tile, size = (
                (workspace.tile, count)
                if uses_whole_tile
                else (workspace.gathered, _dequeue_rows(density.data, k, workspace))
            )
            _add_tile_moments(density, k, tile, size, workspace, sums)
            uses_whole_tile = False


@jit_inline
def skip_row_preparation(whitener: Any, row: int, tile: np.ndarray, offset: int, workspace: JitValue) -> None:
    """Implement `prepare_rows` as a no-op, for whiteners that treat all rows alike."""
