"""A mixture's steps for the EM loop, and complete EM runs on small datasets without returning to Python."""

from typing import Any, NamedTuple

import numpy as np

from ...engine.buffers import allocate_scratch
from ...engine.jit import parallel_kernel
from ...engine.jit_functions import generic, jit_function
from ...engine.memory import load_scalar, store_scalar
from .. import em
from ..arrays import copy_array
from .distribution import (
    MixtureKernels,
    compute_mixture_coefficients,
    estimate_mixture_improvement,
    extrapolate_mixture,
    read_mixture_statistics,
    run_mixture_m_step,
)
from .responsibilities import NO_INDICES, UNGROUPED, RowGrouping, prepare_pass, run_pass_range

OBJECTIVE, IMPROVEMENT, N_ITER, CONVERGED = range(4)  # column indices of a run's result


class PassRows(NamedTuple):
    """A range of in-memory rows, prepared for passes on the calling thread."""

    e_step_pass: np.ndarray  # an interface handle
    first: int
    stop: int
    known_labels: np.ndarray
    sums: np.ndarray
    scale: float  # normalizes the total weight to 1
    constant: float  # the parameter-independent part of the log-likelihood


class MixtureSteps(NamedTuple):
    """The state of one EM run: the `steps` argument of `em.run_em`."""

    mixture: MixtureKernels
    rows: PassRows
    slots: np.ndarray  # (N_SLOTS, n_components, n_params)
    coefficients: np.ndarray
    stats: np.ndarray
    scales: np.ndarray
    history: np.ndarray


@generic
def run_pass(rows: Any, coefficients: np.ndarray) -> float:
    """Run an E-step pass with `coefficients`: fill `rows.sums`, and return the mean log-likelihood."""
    return rows.run_pass(coefficients)


@run_pass.register(PassRows)
@jit_function
def _run_serial_pass(rows: PassRows, coefficients: np.ndarray) -> float:
    for i in range(len(rows.sums)):
        store_scalar(rows.sums, i, 0.0)
    prepare_pass(rows.e_step_pass, coefficients)
    return (
        run_pass_range(rows.e_step_pass, rows.first, rows.stop, rows.known_labels, rows.sums) * rows.scale
        + rows.constant
    )


# The next four functions are also the methods of the steps class that runs in Python.


@em.run_e_step.register(MixtureSteps)
@jit_function
def run_e_step(steps: Any, slot: int, is_trial: bool) -> float:
    """Fill `steps.stats` for the parameters in `slot`, and return the objective, or NaN if they are invalid.

    The pass is repeated once if the distribution reports that the sums are imprecise.
    """
    mixture, rows = steps.mixture, steps.rows
    prior = compute_mixture_coefficients(mixture, steps.slots[slot], steps.coefficients)
    if np.isnan(prior):
        return prior
    likelihood = run_pass(rows, steps.coefficients)
    if read_mixture_statistics(mixture, rows.sums, rows.scale, steps.coefficients, steps.stats):
        run_pass(rows, steps.coefficients)
        read_mixture_statistics(mixture, rows.sums, rows.scale, steps.coefficients, steps.stats)
    return likelihood + prior


@em.run_m_step.register(MixtureSteps)
@jit_function
def run_m_step(steps: Any, source: int, target: int, is_trial: bool) -> None:
    run_mixture_m_step(steps.mixture, steps.stats, steps.slots[source], steps.slots[target])


@em.estimate_step_improvement.register(MixtureSteps)
@jit_function
def estimate_step_improvement(steps: Any, first: int, second: int) -> float:
    return estimate_mixture_improvement(steps.mixture, steps.slots[first], steps.slots[second], steps.scales)


@em.extrapolate_params.register(MixtureSteps)
@jit_function
def extrapolate_params(steps: Any, path: tuple[int, int, int], max_length: float, target: int) -> float:
    return extrapolate_mixture(steps.mixture, steps.slots, path, max_length, target, steps.scales)


@em.record_iteration.register(MixtureSteps)
@jit_function
def _record_iteration(steps: MixtureSteps, n_iter: int, slot: int, objective: float) -> bool:
    steps.history[n_iter] = objective
    return False


@jit_function
def run_unaccelerated_steps(steps: Any, n_steps: int) -> int:
    """Run `n_steps` EM iterations from slot 0, without the final E-step of `em.run_em`. Return the result's slot."""
    for step in range(n_steps):
        em.run_e_step(steps, step % 2, False)
        em.run_m_step(steps, step % 2, 1 - step % 2, False)
    return n_steps % 2


class RunBatch(NamedTuple):
    """Independent EM runs, indexed by the first axis of each array."""

    params: np.ndarray  # (n_runs, n_components, n_params): initial parameters, overwritten by the fitted ones
    stats: np.ndarray  # (n_runs, n_components, n_stats)
    known_labels: np.ndarray  # (n_runs, n_rows), or one row for all runs
    results: np.ndarray  # (n_runs, 4)
    histories: np.ndarray  # (n_runs, max_iter + 1)


def make_run_batch(
    initial_params: np.ndarray, n_stats: int, known_labels: np.ndarray, options: em.EMOptions
) -> RunBatch:
    n_runs, n_components, _ = initial_params.shape
    return RunBatch(
        np.array(initial_params, order="C"),
        np.empty((n_runs, n_components, n_stats)),
        np.ascontiguousarray(known_labels, np.int32),
        np.empty((n_runs, 4)),
        np.empty((n_runs, options.max_iter + 1)),
    )


class PassBuffers(NamedTuple):
    """The arrays that each block's pass reads, indexed by block on the first axis."""

    weights: np.ndarray
    order: np.ndarray
    ends: np.ndarray


class RunDatasets(NamedTuple):
    """Per-run datasets, which are different row ranges of the same data, or different weights on the same rows."""

    dataset_indices: np.ndarray  # (n_runs,), or empty if there is one dataset
    stride: int  # rows between the starts of consecutive datasets
    weights: np.ndarray  # (n_datasets, n_rows); if it is empty, the following fields may be empty too
    grouping: RowGrouping  # of all rows
    buffers: PassBuffers


_EMPTY_INDEX_MATRIX = np.empty((0, 0), np.intp)
SINGLE_DATASET = RunDatasets(
    NO_INDICES, 0, np.empty((0, 0)), UNGROUPED, PassBuffers(np.empty((0, 0)), _EMPTY_INDEX_MATRIX, _EMPTY_INDEX_MATRIX)
)


@jit_function
def _load_weights(datasets: RunDatasets, dataset_index: int, block: int) -> int:
    """Load a dataset's weights and the indices of its nonzero-weight rows into the buffers of `block`.

    Returns the number of those rows.
    """
    weights, (all_rows, all_ends), buffers = datasets.weights[dataset_index], datasets.grouping, datasets.buffers
    copy_array(weights, buffers.weights[block])
    order, first, count = buffers.order[block], 0, 0
    for group in range(len(all_ends)):
        for offset in range(first, all_ends[group]):
            store_scalar(order, count, load_scalar(all_rows, offset))
            count += load_scalar(weights, load_scalar(all_rows, offset)) > 0
        buffers.ends[block, group], first = count, all_ends[group]
    return count


@parallel_kernel
def run_em_batch(
    block: int,
    start: int,
    stop: int,
    mixture: MixtureKernels,
    pass_handles: np.ndarray,
    sizes: tuple[int, int, int],
    scale_and_constant: tuple[float, float],
    options: em.EMOptions,
    is_initialization: bool,
    datasets: RunDatasets,
    batch: RunBatch,
) -> None:
    """Run EM in place on the runs `start:stop` of `batch`, with the pass `pass_handles[block]`.

    `sizes` is (rows per dataset, length of the sums, coefficients per component), and `scale_and_constant` holds
    those fields of `PassRows`. With `is_initialization`, exactly `options.max_iter` unaccelerated iterations run and
    no result is written.
    """
    (n_rows, n_sums, n_coefficients), (_, n_components, width) = sizes, batch.params.shape
    slots, scales = np.empty((em.N_SLOTS, n_components, width)), np.empty((n_components, width))
    sums, coefficients = allocate_scratch(n_sums, slots), np.empty((n_components, n_coefficients))
    for run in range(start, stop):
        dataset_index = datasets.dataset_indices[run] if len(datasets.dataset_indices) else 0
        first = dataset_index * datasets.stride
        count = _load_weights(datasets, dataset_index, block) if len(datasets.weights) else n_rows
        rows = PassRows(
            pass_handles[block],
            first,
            first + count,
            batch.known_labels[run % len(batch.known_labels)],
            sums,
            *scale_and_constant,
        )
        steps = MixtureSteps(mixture, rows, slots, coefficients, batch.stats[run], scales, batch.histories[run])
        copy_array(batch.params[run], slots[0])
        if is_initialization:
            slot = run_unaccelerated_steps(steps, options.max_iter)
        else:
            slot, n_iter, converged, objective, improvement = em.run_em(steps, options)
            result = batch.results[run]
            result[OBJECTIVE], result[IMPROVEMENT] = objective, improvement
            result[N_ITER], result[CONVERGED] = n_iter, converged
        copy_array(slots[slot], batch.params[run])
