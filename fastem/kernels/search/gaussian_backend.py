"""The compiled search backend for one group of `fit_groups`: complete rows, Gaussian components, one thread."""

from typing import NamedTuple

import numpy as np

from ...engine.jit_functions import jit_allocating, jit_function
from .. import em
from ..arrays import copy_array, take_rows
from ..draws import draw_uniform
from ..gaussian.penalty import PenaltyParams, compute_reference_scales, regularize_and_penalize
from ..gaussian.steps import GaussianKernels
from ..mixture import runs
from ..mixture.distribution import MixtureKernels, compute_mixture_coefficients
from ..mixture.responsibilities import prepare_pass, run_pass_range
from ..mixture.split_merge_scores import SplitMergeScores
from . import backend as search
from .backend import (
    CONVERGED,
    IMPROVEMENT,
    MIN_INITIAL_WEIGHT,
    N_ITER,
    N_RESULT_COLUMNS,
    OBJECTIVE,
    PENALIZED_LOG_LIKELIHOOD,
    SearchProblem,
    SearchState,
)

STATISTICS_PASS, LABELS_PASS = range(2)


class GroupPasses(NamedTuple):
    """The E-step passes over the rows `first:stop` of a batch of groups."""

    mixture: MixtureKernels
    pass_handles: np.ndarray  # (2, component count): indexed by STATISTICS_PASS or LABELS_PASS, then by n_components
    first: int
    stop: int
    scale: float  # normalizes the total weight to 1
    known_labels: np.ndarray  # for all rows of the batch, as is `labels`
    labels: np.ndarray
    n_sums: int  # per component, as is `n_coefficients`
    n_coefficients: int


class GaussianBackend(NamedTuple):
    """A compiled `SearchBackend`, whose attributes are the first five fields."""

    problem: SearchProblem
    weights: np.ndarray
    points: np.ndarray
    split_merge_inputs: tuple[np.ndarray, np.ndarray]
    pass_count: np.ndarray
    passes: GroupPasses
    model: GaussianKernels
    penalty_params: PenaltyParams
    placeholder_params: np.ndarray  # (1, n_params): a component with the mean and variances of the whole group
    random_counter: np.ndarray  # one element: the seed plus the count of random numbers drawn


@jit_allocating
def run_group_em(
    passes: GroupPasses,
    params: np.ndarray,
    options: em.EMOptions,
    labels: np.ndarray,
    stats: np.ndarray,
    history: np.ndarray,
    result: np.ndarray,
) -> None:
    """Run EM in place on `params`, (n_components, n_params), and fill `stats`, `history` and `result`.

    If `labels`, (n_rows,), is not empty, run one iteration with those known labels instead, and leave `result`
    unchanged.
    """
    n_components, width = params.shape
    known_labels = passes.known_labels[: passes.stop if len(labels) else 0]
    slots = np.empty((em.N_SLOTS, n_components, width))
    sums, coefficients = np.empty(n_components * passes.n_sums), np.empty((n_components, passes.n_coefficients))
    rows = runs.PassRows(
        passes.pass_handles[STATISTICS_PASS, n_components],
        passes.first,
        passes.stop,
        known_labels,
        sums,
        passes.scale,
        0.0,
    )
    steps = runs.MixtureSteps(passes.mixture, rows, slots, coefficients, stats, np.empty(params.shape), history)
    copy_array(params, slots[0])
    if len(labels):
        copy_array(labels, known_labels[passes.first :])
        slot = runs.run_unaccelerated_steps(steps, 1)
    else:
        slot, result[N_ITER], result[CONVERGED], result[OBJECTIVE], result[IMPROVEMENT] = em.run_em(steps, options)
    copy_array(slots[slot], params)


@jit_allocating
def _run_candidates(
    backend: GaussianBackend, params_batch: np.ndarray, max_iter: int, labels: np.ndarray
) -> np.ndarray:
    """Call `run_group_em` on each run of `params_batch` with its row of `labels`, and return the results."""
    results = np.zeros((len(params_batch), N_RESULT_COLUMNS))
    stats = np.empty(params_batch.shape[1:])
    history = np.empty(max_iter + 1)
    options = em.EMOptions(backend.problem.tol, max_iter, True)
    for run in range(len(params_batch)):
        run_group_em(backend.passes, params_batch[run], options, labels[run], stats, history, results[run])
    return results


@search.run_em.register(GaussianBackend)
@jit_allocating
def _run_em(backend: GaussianBackend, params_batch: np.ndarray, max_iter: int) -> np.ndarray:
    return _run_candidates(backend, params_batch, max_iter, np.empty((len(params_batch), 0), np.int32))


@search.initialize_from_labels.register(GaussianBackend)
@jit_allocating
def _initialize_from_labels(backend: GaussianBackend, labels: np.ndarray, base_params: np.ndarray) -> np.ndarray:
    _run_candidates(backend, base_params, 1, labels)
    for run in range(len(base_params)):
        for k in range(base_params.shape[1]):
            base_params[run, k, 0] = max(base_params[run, k, 0], MIN_INITIAL_WEIGHT)
    return base_params


@search.score_candidates.register(GaussianBackend)
@jit_allocating
def _score_candidates(backend: GaussianBackend, params_batch: np.ndarray, results: np.ndarray) -> None:
    penalty, is_changed, regularized = np.empty(1), np.empty(1, np.bool_), np.empty((1, *params_batch.shape[1:]))
    for run in range(len(params_batch)):
        objective, results[run, PENALIZED_LOG_LIKELIHOOD] = results[run, OBJECTIVE], -np.inf
        while np.isfinite(objective):  # repeats once if the reference scales are not yet measured
            copy_array(params_batch[run], regularized[0])
            if regularize_and_penalize(backend.model, backend.penalty_params, regularized, penalty, is_changed):
                score = (_run_em(backend, regularized, 0)[0, OBJECTIVE] if is_changed[0] else objective) - penalty[0]
                results[run, PENALIZED_LOG_LIKELIHOOD] = -np.inf if np.isnan(score) else score
                break
            compute_reference_scales(
                backend.split_merge_inputs[0],
                backend.points,
                backend.model.is_spherical,
                backend.penalty_params.feature_params,
            )


@search.assign_labels.register(GaussianBackend)
@jit_allocating
def _assign_labels(backend: GaussianBackend, params: np.ndarray) -> np.ndarray:
    passes, coefficients = backend.passes, np.empty((len(params), backend.passes.n_coefficients))
    e_step_pass, labels = passes.pass_handles[LABELS_PASS, len(params)], np.empty(len(backend.weights), np.intp)
    compute_mixture_coefficients(passes.mixture, params, coefficients)
    prepare_pass(e_step_pass, coefficients)
    run_pass_range(e_step_pass, passes.first, passes.stop, passes.known_labels[:0], backend.pass_count[:0])
    copy_array(passes.labels[passes.first : passes.stop], labels)
    return labels


@search.draw_uniforms.register(GaussianBackend)
@jit_allocating
def _draw_uniforms(backend: GaussianBackend, size: int) -> np.ndarray:
    values = np.empty(size)
    for i in range(size):
        backend.random_counter[0] += 1
        values[i] = draw_uniform(0, backend.random_counter[0])
    return values


@jit_allocating
def initialize_from_partitions(backend: GaussianBackend, labels: np.ndarray, n_components: int) -> np.ndarray:
    """Return initial parameters, (n_runs, n_components, n_params), from complete `labels`, (n_runs, n_rows)."""
    n_runs = len(labels)
    placeholders = take_rows(backend.placeholder_params, np.zeros(n_runs * n_components, np.intp))
    return _initialize_from_labels(
        backend, labels, placeholders.reshape((n_runs, n_components, backend.placeholder_params.shape[1]))
    )


@search.draw_initializations.register(GaussianBackend)
@jit_allocating
def _skip_restarts(backend: GaussianBackend, n_runs: int) -> np.ndarray:
    """Return no initializations: the search relies on moves, and a group without a valid fit is fitted singly."""
    return np.empty((0, 0, 0))


@search.compute_residuals.register(GaussianBackend)
@jit_allocating
def _make_empty_residuals(backend: GaussianBackend, params: np.ndarray) -> np.ndarray:
    return np.empty((0, 0))


@search.adjust_scores.register(GaussianBackend)
@jit_function
def _skip_score_adjustment(
    backend: GaussianBackend,
    params: np.ndarray,
    labels: np.ndarray,
    scores: SplitMergeScores,
    overfitting_threshold: float,
) -> bool:
    return True


@search.propose_model_moves.register(GaussianBackend)
@jit_allocating
def _skip_model_moves(backend: GaussianBackend, state: SearchState) -> np.ndarray:
    return np.empty((0, 0, 0))
