"""Greedy k-means++ (Arthur and Vassilvitskii, 2007) on rows that are transposed once.

Let D_i be the distance from row i to the nearest seed so far. Each step draws a few trial rows with probability ∝
w_i D_i², and keeps the one that reduces Σ w_i D_i² most. For small problems each thread executes complete runs; for
large ones the threads share each step.
"""

from typing import NamedTuple

import numpy as np

from ...engine.blocks import make_serial_partition, partition_rows
from ...engine.buffers import allocate_aligned_zeros
from ...engine.cpu import REGISTER_BLOCK_BYTES
from ...engine.jit import parallel_kernel
from ...engine.jit_functions import jit_function
from ...engine.memory import get_register_block_lanes, load_register_block, load_scalar, store_scalar, store_vector
from ...engine.simd import reduce_sum, select_min
from ..rows import Rows, load_all_tiles, round_up_to_multiple
from .nearest import compute_four_tile_distances

MIN_PARALLEL_STEP_COST = 3e6  # multiply-adds per step from which threads share steps instead of runs


class _SeedingState(NamedTuple):
    """Buffers of k-means++. The first axis is n_runs, except in `tiles` and `weights`."""

    tiles: np.ndarray
    weights: np.ndarray
    uniforms: np.ndarray  # (n_runs, n_seeds, n_trials)
    seeds: np.ndarray
    min_distances: np.ndarray  # (n_runs, n_padded_rows): squared distance to the nearest seed so far
    trial_indices: np.ndarray  # (n_runs, n_padded_trials): row index of each trial
    trials: np.ndarray  # (n_runs, n_padded_trials, n_features): the values of those rows
    trial_distances: np.ndarray  # (n_runs, n_padded_trials, n_padded_rows): `min_distances` if the trial is kept
    trial_inertias: np.ndarray  # (n_runs, n_padded_trials, n_tiles): weighted sums of `trial_distances`


@jit_function
def _draw_trials(state: _SeedingState, run: int, k: int, best_trial: int) -> None:
    """Draw the trial rows for seed `k`. `best_trial` is the index of the trial that became seed `k - 1`."""
    cumulative_inertias, min_distances = state.trial_inertias[run, best_trial], state.min_distances[run]
    width, d = get_register_block_lanes(state.tiles), state.trials.shape[2]
    for tile_index in range(1, len(cumulative_inertias)):
        store_scalar(
            cumulative_inertias,
            tile_index,
            load_scalar(cumulative_inertias, tile_index) + load_scalar(cumulative_inertias, tile_index - 1),
        )
    for t in range(state.uniforms.shape[2]):
        target = state.uniforms[run, k, t if k else 0] * cumulative_inertias[-1]  # the first seed has one trial
        low, high = 0, len(cumulative_inertias) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if load_scalar(cumulative_inertias, middle) <= target else (low, middle)
        row, cumulative = low * width, cumulative_inertias[low - 1] if low else 0.0
        for i in range(row, row + width):
            inertia = np.float64(load_scalar(state.weights, i)) * load_scalar(min_distances, i)
            if inertia > 0 and cumulative <= target:
                row, cumulative = i, cumulative + inertia
        state.trial_indices[run, t] = row
        for j in range(d):
            state.trials[run, t, j] = load_scalar(state.tiles, (low * d + j) * width + row % width)


@jit_function
def _evaluate_trials(state: _SeedingState, run: int, k: int, start: int, stop: int) -> None:
    """Write `trial_distances` and `trial_inertias` for the trials of seed `k`, over rows `start:stop`."""
    trials = state.trials[run]
    trial_distances = state.trial_distances[run]
    trial_inertias = state.trial_inertias[run]
    min_distances = state.min_distances[run]
    d, width = trials.shape[1], get_register_block_lanes(state.tiles)
    for offset in range(start, stop, width):
        for t in range(0, state.uniforms.shape[2], 4):
            squared_distances = compute_four_tile_distances(
                state.tiles, offset * d, trials, t, (state.tiles, (offset + width) * d, width // 4)
            )
            for c in range(4):
                trial_distance = (
                    select_min(squared_distances[c], load_register_block(min_distances, offset))
                    if k
                    else squared_distances[c]
                )
                store_vector(trial_distances, (t + c) * len(min_distances) + offset, trial_distance)
                store_scalar(
                    trial_inertias,
                    (t + c) * trial_inertias.shape[1] + offset // width,
                    reduce_sum(trial_distance * load_register_block(state.weights, offset)),
                )


@jit_function
def _keep_best_trial(state: _SeedingState, run: int, k: int) -> int:
    """Store the trial with the lowest inertia as seed `k`, and return its index."""
    trial_inertias, min_distances = state.trial_inertias[run], state.min_distances[run]
    best, min_inertia = 0, np.inf
    for t in range(state.uniforms.shape[2]):
        inertia = 0.0
        for tile_index in range(trial_inertias.shape[1]):
            inertia += load_scalar(trial_inertias, t * trial_inertias.shape[1] + tile_index)
        best, min_inertia = (t, inertia) if inertia < min_inertia else (best, min_inertia)
    state.seeds[run, k] = state.trial_indices[run, best]
    trial_distances = state.trial_distances[run, best]
    for offset in range(0, len(min_distances), get_register_block_lanes(min_distances)):
        store_vector(min_distances, offset, load_register_block(trial_distances, offset))
    return best


_TRANSPOSE, _FULL_RUNS, _ADVANCE, _EVALUATE = range(4)


@parallel_kernel
def _run_seeding_kernel(
    block: int, start: int, stop: int, task: int, rows: Rows, state: _SeedingState, run: int, k: int
) -> None:
    """Execute `task` for rows or runs `start:stop`. The tasks share one kernel to shorten the first compilation."""
    n_seeds = state.seeds.shape[1]
    if task == _TRANSPOSE:
        load_all_tiles(rows, state.tiles)
    elif task == _EVALUATE:
        _evaluate_trials(state, run, k, start, stop)
    else:
        for run_index in range(run + start, run + stop):
            for step in range(k, n_seeds + 1 if task == _FULL_RUNS else k + 1):
                best_trial = _keep_best_trial(state, run_index, step - 1) if step else 0
                if step < n_seeds:
                    _draw_trials(state, run_index, step, best_trial)
                    if task == _FULL_RUNS:
                        _evaluate_trials(state, run_index, step, 0, len(state.weights))


def select_kmeanspp_indices(rows: Rows, uniforms: np.ndarray) -> np.ndarray:
    """Return the row indices of the seeds, (n_runs, n_seeds), from `uniforms`, (n_runs, n_seeds, n_trials)."""
    n_rows, d = rows.data.shape
    n_runs, n_seeds, n_trials = uniforms.shape
    dtype = rows.data.dtype
    width, n_padded_trials = REGISTER_BLOCK_BYTES // dtype.itemsize, round_up_to_multiple(n_trials, 4)
    n_padded_rows, serial = round_up_to_multiple(n_rows, width), make_serial_partition(1)
    state = _SeedingState(
        allocate_aligned_zeros(n_padded_rows * d + 4 * width, dtype),
        np.zeros(n_padded_rows, dtype),
        uniforms,
        np.empty((n_runs, n_seeds), np.intp),
        np.ones((n_runs, n_padded_rows), dtype),
        np.empty((n_runs, n_padded_trials), np.intp),
        np.zeros((n_runs, n_padded_trials, d), dtype),
        np.empty((n_runs, n_padded_trials, n_padded_rows), dtype),
        np.empty((n_runs, n_padded_trials, n_padded_rows // width)),
    )
    state.weights[:n_rows] = rows.weights / (rows.weights.sum() or 1) if len(rows.weights) else 1 / n_rows
    state.trial_inertias[:, 0] = state.weights.reshape(-1, width).sum(axis=1)
    _run_seeding_kernel(serial, _TRANSPOSE, rows, state, 0, 0)
    row_cost = (d + 8) * n_padded_trials
    if n_padded_rows * row_cost < MIN_PARALLEL_STEP_COST:
        _run_seeding_kernel(
            partition_rows(n_runs, n_padded_rows * row_cost * n_seeds, grain=1), _FULL_RUNS, rows, state, 0, 0
        )
        return state.seeds
    for run in range(n_runs):
        for k in range(n_seeds):
            _run_seeding_kernel(serial, _ADVANCE, rows, state, run, k)
            _run_seeding_kernel(partition_rows(n_padded_rows, row_cost / 4), _EVALUATE, rows, state, run, k)
        _run_seeding_kernel(serial, _ADVANCE, rows, state, run, n_seeds)
    return state.seeds
