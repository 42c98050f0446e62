"""The E-step pass of every mixture. One tile of rows at a time, it computes the responsibilities

    gamma_nk = pi_k p_k(x_n) / sum_j pi_j p_j(x_n)

and accumulates the statistics that they weight.

A *density* is a distribution in the precision of the rows: a NamedTuple that stores its features as `data` and
registers the four generic functions below. Log-densities and responsibilities exist only for the current tile, in a
flat array with the layout (register block, component, lane).
"""

from typing import Any, NamedTuple

import numpy as np

from ...engine.buffers import ARENA_BYTES, allocate_arena, allocate_buffer, allocate_zeroed_buffer, borrow_arena
from ...engine.interfaces import INDEX, LABELS, MATRIX, VECTOR, Interface
from ...engine.jit import parallel_kernel, serial_kernel
from ...engine.jit_functions import JitValue, generic, jit_allocating, jit_function, jit_inline
from ...engine.memory import (
    accumulate_vector,
    broadcast_register_block,
    get_register_block_lanes,
    load_register_block,
    load_scalar,
    store_scalar,
    store_vector,
)
from ...engine.simd import compute_exp, compute_log, pack_mask, select_lanes, select_max
from ..rows import MAX_BLOCK_LANES, fill_index_range, round_up_to_multiple

E_STEP_PASS = Interface("e_step_pass")
MAX_TILE_ROWS = 4 * MAX_BLOCK_LANES
MIN_LOG_PROB = -3e38  # the lowest log-density; finite in float32
MAX_MASS_PRODUCT = 1e28  # one more factor, which is at most n_components + 1, cannot overflow float32
NO_INDICES = np.empty(0, np.intp)
NO_LABELS = np.empty(0, np.int32)


@generic
def load_coefficients(density: Any, coefficients: np.ndarray, constants: np.ndarray) -> None:
    """Load the density's arrays from `coefficients`, (n_components, n_coefficients).

    The part of the normalizer that depends on their rounded values is added to `constants`, (n_components,).
    """


@generic
def make_density_workspace(density: Any, n_components: int, tile_rows: int, arena: np.ndarray) -> JitValue:
    """Allocate the density's scratch memory for one block of rows."""


@generic
def add_log_densities(
    density: Any, row_indices: np.ndarray, first: int, workspace: JitValue, log_probs: np.ndarray
) -> None:
    """Add the log-densities of the register block `row_indices[first:]`, without constants, to `log_probs`."""


@generic
def accumulate_statistics(
    density: Any,
    row_indices: np.ndarray,
    count: int,
    workspace: JitValue,
    responsibilities: np.ndarray,
    sums: np.ndarray,
    flush: bool,
) -> None:
    """Add the statistics of the rows `row_indices[:count]` to `sums`; `responsibilities` includes the row weights.

    Rows may be buffered until a call in which `flush` is true.
    """


@jit_inline
def skip_statistics(
    density: Any,
    row_indices: np.ndarray,
    count: int,
    workspace: JitValue,
    responsibilities: np.ndarray,
    sums: np.ndarray,
    flush: bool,
) -> None:
    """Implement `accumulate_statistics` as a no-op, for densities without statistics."""


class RowGrouping(NamedTuple):
    """A row order in which rows with the same pattern are adjacent, and each group's end. No tile spans two groups."""

    order: np.ndarray
    ends: np.ndarray


UNGROUPED = RowGrouping(NO_INDICES, NO_INDICES)


class RowOutputs(NamedTuple):
    """Per-row outputs of a pass. Empty arrays are skipped."""

    labels: np.ndarray  # (n_rows,); -1 for noise
    scores: np.ndarray  # (n_rows,): log-densities
    probabilities: np.ndarray  # (n_rows, n_components), with one more column for noise


NO_OUTPUTS = {
    np.dtype(dtype): RowOutputs(NO_INDICES, np.empty(0, dtype), np.empty((0, 0), dtype))
    for dtype in (np.float32, np.float64)
}


class EStepPass(NamedTuple):
    """The inputs and outputs of a pass, which computes in the dtype of `outputs`. Its sums start with the counts."""

    density: Any
    constants: np.ndarray  # (n_components,), float64
    weights: np.ndarray  # (n_rows,), or empty if all are 1
    weight_unit: float  # a typical weight, which keeps float32 responsibilities in range
    grouping: RowGrouping
    tile_rows: int
    # float64: the uniform component's log-density, then optional per-row corrections. Empty without noise.
    noise: np.ndarray
    outputs: RowOutputs


@E_STEP_PASS.declare_method(MATRIX)
def prepare_pass(e_step_pass: Any, coefficients: np.ndarray) -> None:
    """Load a mixture's `coefficients`, (n_components, n_coefficients), into the pass."""


@E_STEP_PASS.declare_method(INDEX, INDEX, LABELS, VECTOR)
def run_pass_range(e_step_pass: Any, start: int, stop: int, known_labels: np.ndarray, sums: np.ndarray) -> float:
    """Add the statistics of the rows `start:stop` to `sums` unless it is empty, and return their log-likelihood.

    Both are in units of `weight_unit`. `known_labels` is empty, or has each row's component index or -1 for unknown.
    """
    raise NotImplementedError


@prepare_pass.register(EStepPass)
@jit_function
def _prepare_pass(e_step_pass: EStepPass, coefficients: np.ndarray) -> None:
    for k in range(len(coefficients)):
        e_step_pass.constants[k] = coefficients[k, 0]
    if len(e_step_pass.noise):
        e_step_pass.noise[0] = coefficients[0, -1]
    load_coefficients(e_step_pass.density, coefficients, e_step_pass.constants)


@jit_inline
def _restrict_to_labels(log_probs: np.ndarray, offset: int, n_components: int, labels: np.ndarray) -> None:
    """Set the log-density of all components but `labels[lane]` to minus infinity, where that label is not -1."""
    label = load_register_block(labels, 0)
    for k in range(n_components):
        value = load_register_block(log_probs, offset + k * get_register_block_lanes(log_probs))
        allowed = select_lanes(label == k, select_max(value, -1e30), -np.inf)
        store_vector(
            log_probs, offset + k * get_register_block_lanes(log_probs), select_lanes(label < 0, value, allowed)
        )


@jit_inline
def _load_noise_log_probs(noise: np.ndarray, row_indices: np.ndarray, first: int, lane_buffer: np.ndarray) -> JitValue:
    """Return the noise log-density of the register block `row_indices[first:]`, or minus infinity without noise."""
    if len(noise) < 2:
        return broadcast_register_block(lane_buffer, load_scalar(noise, 0) if len(noise) else -np.inf)
    for lane in range(get_register_block_lanes(lane_buffer)):
        store_scalar(
            lane_buffer, lane, load_scalar(noise, 0) + load_scalar(noise, 1 + load_scalar(row_indices, first + lane))
        )
    return load_register_block(lane_buffer, 0)


@jit_inline
def _find_best_component(log_probs: np.ndarray, offset: int, n_components: int, noise: JitValue) -> JitValue:
    """Return each lane's maximum log-density and its component index, which is -1 for noise."""
    max_log_prob = select_max(noise, MIN_LOG_PROB)
    label = select_lanes(noise > MIN_LOG_PROB, -1, broadcast_register_block(log_probs, 0))
    for k in range(n_components):
        value = load_register_block(log_probs, offset + k * get_register_block_lanes(log_probs))
        max_log_prob, label = select_max(value, max_log_prob), select_lanes(value > max_log_prob, k, label)
    return max_log_prob, label


@jit_inline
def _normalize_log_probs(
    log_probs: np.ndarray, offset: int, n_components: int, noise: JitValue, weight: JitValue
) -> JitValue:
    """Convert a register block's `log_probs` in place to responsibilities times `weight`.

    Returns (m, mass), where the mixture's log-density is m + log(mass), and the weighted responsibility of the noise.
    """
    width = get_register_block_lanes(log_probs)
    max_log_prob = _find_best_component(log_probs, offset, n_components, noise)[0]
    mass = noise_responsibility = (
        compute_exp(noise - max_log_prob) if pack_mask(noise > MIN_LOG_PROB) else broadcast_register_block(log_probs, 0)
    )
    for position in range(offset, offset + n_components * width, width):
        probability = compute_exp(load_register_block(log_probs, position) - max_log_prob)
        store_vector(log_probs, position, probability)
        mass = mass + probability
    mass = select_max(mass, 1)
    factor = weight / mass
    for position in range(offset, offset + n_components * width, width):
        store_vector(log_probs, position, load_register_block(log_probs, position) * factor)
    return max_log_prob, mass, noise_responsibility * factor


@jit_function
def _scatter_lanes(values: np.ndarray, row_indices: np.ndarray, first: int, count: int, out: np.ndarray) -> None:
    """Write `values[:count]` to `out` at the indices `row_indices[first : first + count]`."""
    for lane in range(count):
        store_scalar(out, load_scalar(row_indices, first + lane), load_scalar(values, lane))


@jit_inline
def _load_row_weights(
    e_step_pass: EStepPass, row_indices: np.ndarray, first: int, n_valid_lanes: int, lane_buffer: np.ndarray
) -> JitValue:
    """Return a register block's row weights in units of `weight_unit`, with 0 in the lanes from `n_valid_lanes`."""
    store_vector(lane_buffer, 0, broadcast_register_block(lane_buffer, 1))
    if len(e_step_pass.weights):
        for lane in range(n_valid_lanes):
            store_scalar(
                lane_buffer,
                lane,
                load_scalar(e_step_pass.weights, load_scalar(row_indices, first + lane)) / e_step_pass.weight_unit,
            )
    for lane in range(n_valid_lanes, get_register_block_lanes(lane_buffer)):
        store_scalar(lane_buffer, lane, 0)
    return load_register_block(lane_buffer, 0)


@run_pass_range.register(EStepPass)
@jit_allocating
def _run_pass_range(e_step_pass: EStepPass, start: int, stop: int, known_labels: np.ndarray, sums: np.ndarray) -> float:
    density, constants, _, _, grouping, tile_rows, _, (labels, scores, probabilities) = e_step_pass
    n_components, width = len(constants), get_register_block_lanes(scores)
    memory = allocate_arena(ARENA_BYTES)
    arena = borrow_arena(memory)
    row_indices = allocate_buffer(arena, tile_rows, arena)
    lane_likelihoods = allocate_zeroed_buffer(arena, width, constants)
    lane_buffer = allocate_buffer(arena, MAX_BLOCK_LANES, scores)
    workspace = make_density_workspace(density, n_components, tile_rows, arena)
    log_probs = allocate_buffer(arena, n_components * tile_rows, scores)
    group, mass_product = 0, broadcast_register_block(scores, 1)
    defers_logs = not len(e_step_pass.weights) + len(scores)  # rows of equal weight can share one logarithm
    while start < stop:
        end = stop
        if len(grouping.order):
            while grouping.ends[group] <= start:
                group += 1
            end = min(grouping.ends[group], stop)
        count = min(tile_rows, end - start)
        fill_index_range(row_indices, start, count)
        if len(grouping.order):
            for r in range(round_up_to_multiple(count, MAX_BLOCK_LANES)):
                store_scalar(row_indices, r, load_scalar(grouping.order, load_scalar(row_indices, r)))
        for first in range(0, count, width):
            n_valid_lanes, offset = min(width, count - first), first * n_components
            for k in range(n_components):
                store_vector(
                    log_probs, offset + k * width, broadcast_register_block(log_probs, load_scalar(constants, k))
                )
            add_log_densities(density, row_indices, first, workspace, log_probs)
            noise = _load_noise_log_probs(e_step_pass.noise, row_indices, first, lane_buffer)
            if len(labels):
                store_vector(lane_buffer, 0, _find_best_component(log_probs, offset, n_components, noise)[1])
                _scatter_lanes(lane_buffer, row_indices, first, n_valid_lanes, labels)
                if not len(scores) + len(probabilities):
                    continue
            if len(known_labels):
                for lane in range(width):
                    store_scalar(lane_buffer, lane, load_scalar(known_labels, load_scalar(row_indices, first + lane)))
                _restrict_to_labels(log_probs, offset, n_components, lane_buffer)
                noise = select_lanes(load_register_block(lane_buffer, 0) < 0, noise, -np.inf)
            weight = _load_row_weights(e_step_pass, row_indices, first, n_valid_lanes, lane_buffer)
            score, mass, noise_responsibility = _normalize_log_probs(log_probs, offset, n_components, noise, weight)
            if defers_logs and n_valid_lanes == width:
                mass_product = mass_product * mass
                if pack_mask(mass_product > MAX_MASS_PRODUCT):
                    accumulate_vector(lane_likelihoods, 0, compute_log(mass_product))
                    mass_product = broadcast_register_block(scores, 1)
            else:
                score = score + compute_log(mass)
            accumulate_vector(lane_likelihoods, 0, score * weight)
            if len(scores):
                store_vector(lane_buffer, 0, score)
                _scatter_lanes(lane_buffer, row_indices, first, n_valid_lanes, scores)
            if len(probabilities):
                store_vector(lane_buffer, 0, noise_responsibility)
                for lane in range(n_valid_lanes):
                    row = load_scalar(row_indices, first + lane) * probabilities.shape[1]
                    # overwritten unless there is a noise column
                    store_scalar(probabilities, row + probabilities.shape[1] - 1, load_scalar(lane_buffer, lane))
                    for k in range(n_components):
                        store_scalar(probabilities, row + k, load_scalar(log_probs, offset + k * width + lane))
        start += count
        if len(sums):
            accumulate_statistics(density, row_indices, count, workspace, log_probs, sums, start == end)
    accumulate_vector(lane_likelihoods, 0, compute_log(mass_product))
    return _sum_log_likelihood(lane_likelihoods, constants, sums, lane_buffer, memory)


@jit_function
def _sum_log_likelihood(
    lane_likelihoods: np.ndarray, constants: np.ndarray, sums: np.ndarray, rounded: np.ndarray, arena: np.ndarray
) -> float:
    """Return the sum of `lane_likelihoods`, corrected for rounding `constants` to the dtype of `rounded`.

    In float32, that rounding biases all rows in the same direction, by more than a late iteration's improvement.
    `arena` is passed only to keep it allocated until this call.
    """
    likelihood = 0.0
    for lane in range(len(lane_likelihoods)):
        likelihood += lane_likelihoods[lane]
    if len(sums):
        for k in range(len(constants)):
            rounded[0] = constants[k]
            likelihood += (constants[k] - rounded[0]) * sums[k]
    return likelihood


@serial_kernel
def prepare_e_step_pass(handle: np.ndarray, coefficients: np.ndarray) -> None:
    """Call `prepare_pass` on `handle` from Python."""
    prepare_pass(handle, coefficients)


@parallel_kernel
def run_pass_blocks(
    block: int,
    start: int,
    stop: int,
    handle: np.ndarray,
    known_labels: np.ndarray,
    sums: np.ndarray,
    n_sums: int,
    out: np.ndarray,
) -> None:
    """Run the pass on one block of rows, adding to `sums[block, :n_sums]` and to the log-likelihood `out[block]`."""
    out[block] += run_pass_range(handle, start, stop, known_labels, sums[block, :n_sums])
