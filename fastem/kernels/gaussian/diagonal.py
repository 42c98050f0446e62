"""Whiteners for diagonal covariances, with and without missing values."""

from typing import Any, NamedTuple

import numpy as np

from ...engine.cpu import REGISTERS_PER_BLOCK
from ...engine.jit_functions import JitValue, jit_function, jit_inline
from ...engine.memory import (
    accumulate_vector,
    broadcast_elements,
    broadcast_register_block,
    get_register_block_lanes,
    get_register_lanes,
    load_register_block,
    load_scalar,
    load_strided_registers,
    store_scalar,
)
from ...engine.simd import add_square, multiply_add, reduce_sum, select_lanes, sum_each_register
from ..rows import round_up_to_multiple
from .coefficients import HALF_LOG_TAU, round_coefficients
from .density import (
    WeightedTile,
    add_moments,
    compute_mahalanobis,
    load_whitener,
    make_whitener_workspace,
    prepare_rows,
    skip_row_preparation,
)
from .full import get_tile_offset


class DiagonalWhitener(NamedTuple):
    """z = factors * (x - means) + biases is standard normal. `biases` compensates for rounding `means`."""

    means: np.ndarray  # (n_components, d)
    factors: np.ndarray
    biases: np.ndarray
    reference_points: np.ndarray  # flat, and padded for vector loads past the last element


class DiagonalMissingWhitener(NamedTuple):
    means: np.ndarray
    complete: DiagonalWhitener
    corrections: np.ndarray  # (n_components, d): what a missing value adds to the log-density constant


@jit_inline
def _make_empty_workspace(whitener: Any, tile_rows: int, arena: np.ndarray) -> int:
    return 0


for _whitener_class in (DiagonalWhitener, DiagonalMissingWhitener):
    prepare_rows.register(_whitener_class)(skip_row_preparation)
    make_whitener_workspace.register(_whitener_class)(_make_empty_workspace)
load_whitener.register(DiagonalWhitener)(round_coefficients)


@load_whitener.register(DiagonalMissingWhitener)
@jit_function
def _load_with_corrections(whitener: DiagonalMissingWhitener, coefficients: np.ndarray, constants: np.ndarray) -> None:
    round_coefficients(whitener.complete, coefficients, constants)
    for index in range(whitener.corrections.size):
        store_scalar(
            whitener.corrections,
            index,
            HALF_LOG_TAU - np.log(np.float64(load_scalar(whitener.complete.factors, index))),
        )


@jit_inline
def _standardize_feature(whitener: DiagonalWhitener, k: int, j: int, tile: np.ndarray, offset: int) -> JitValue:
    """Return z for feature `j` and component `k`, for the register block at `tile[offset:]`."""
    index = k * whitener.means.shape[1] + j
    x = load_register_block(tile, offset + j * get_register_block_lanes(tile))
    return multiply_add(
        x - load_scalar(whitener.means, index),
        load_scalar(whitener.factors, index),
        load_scalar(whitener.biases, index),
    )


@compute_mahalanobis.register(DiagonalWhitener)
@jit_inline
def _compute_diagonal_distances(
    whitener: DiagonalWhitener, k: int, tile: np.ndarray, offset: int, workspace: JitValue
) -> JitValue:
    d = whitener.means.shape[1]
    even = odd = zero = broadcast_register_block(tile, 0)  # two accumulators hide the multiply-add latency
    for j in range(0, d - 1, 2):
        even = add_square(_standardize_feature(whitener, k, j, tile, offset), even)
        odd = add_square(_standardize_feature(whitener, k, j + 1, tile, offset), odd)
    if d & 1:
        even = add_square(_standardize_feature(whitener, k, d - 1, tile, offset), even)
    return even + odd, zero


@compute_mahalanobis.register(DiagonalMissingWhitener)
@jit_inline
def _compute_marginal_distances(
    whitener: DiagonalMissingWhitener, k: int, tile: np.ndarray, offset: int, workspace: JitValue
) -> JitValue:
    d = whitener.means.shape[1]
    squared_distances = correction = broadcast_register_block(tile, 0)
    for j in range(d):
        z = _standardize_feature(whitener.complete, k, j, tile, offset)
        squared_distances = select_lanes(z == z, add_square(z, squared_distances), squared_distances)
        correction = select_lanes(z == z, correction, correction + load_scalar(whitener.corrections, k * d + j))
    return squared_distances, correction


@add_moments.register(DiagonalWhitener)
@jit_inline
def _add_diagonal_moments(
    whitener: DiagonalWhitener,
    k: int,
    weighted_tile: WeightedTile,
    counts: np.ndarray,
    workspace: JitValue,
    sums: np.ndarray,
    offset: int,
) -> None:
    (tile, n_rows, row_weights), d = weighted_tile, whitener.means.shape[1]
    for j in range(0, d, REGISTERS_PER_BLOCK):
        reference_point = broadcast_elements(whitener.reference_points, k * d + j)
        first_moment = second_moment = broadcast_register_block(tile, 0)
        for r in range(0, n_rows, get_register_lanes(tile)):
            delta = (
                load_strided_registers(tile, get_tile_offset(r, j, d, tile), get_register_block_lanes(tile))
                - reference_point
            )
            weighted = delta * load_strided_registers(row_weights, r, 0)
            first_moment, second_moment = first_moment + weighted, multiply_add(weighted, delta, second_moment)
        accumulate_vector(sums, offset + j, sum_each_register(first_moment))
        accumulate_vector(sums, offset + round_up_to_multiple(d, 4) + j, sum_each_register(second_moment))


@add_moments.register(DiagonalMissingWhitener)
@jit_function
def _add_expected_moments(
    whitener: DiagonalMissingWhitener,
    k: int,
    weighted_tile: WeightedTile,
    counts: np.ndarray,
    workspace: JitValue,
    sums: np.ndarray,
    offset: int,
) -> None:
    """Add moments, in which a missing value contributes the component's current mean and variance."""
    means, factors, biases, reference_points = whitener.complete
    (tile, n_rows, row_weights), d = weighted_tile, means.shape[1]
    for j in range(d):
        first_moment = second_moment = missing_weight = missing_count = broadcast_register_block(tile, 0)
        for r in range(0, n_rows, get_register_block_lanes(tile)):
            row_weight = load_register_block(row_weights, r)
            delta = load_register_block(tile, r * d + j * get_register_block_lanes(tile)) - reference_points[k * d + j]
            missing_count = select_lanes(delta == delta, missing_count, missing_count + load_register_block(counts, r))
            missing_weight = select_lanes(delta == delta, missing_weight, missing_weight + row_weight)
            delta = select_lanes(delta == delta, delta, 0)
            first_moment = multiply_add(delta, row_weight, first_moment)
            second_moment = multiply_add(delta * row_weight, delta, second_moment)
        deviation = 1 / np.float64(factors[k, j])
        shift = np.float64(means[k, j]) - reference_points[k * d + j] - biases[k * d + j] * deviation
        sums[offset + j] += reduce_sum(first_moment) + reduce_sum(missing_weight) * shift
        sums[offset + round_up_to_multiple(d, 4) + j] += (
            reduce_sum(second_moment) + reduce_sum(missing_weight) * shift**2 + reduce_sum(missing_count) * deviation**2
        )
