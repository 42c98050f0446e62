"""Successive halving (Jamieson and Talwalkar, 2016): candidates get a few EM iterations, and only the best get more."""

import math
from typing import NamedTuple

import numpy as np

from ...engine.jit_functions import jit_allocating, jit_function
from ..arrays import argsort_stable, take_rows
from .backend import (
    CONVERGED,
    IMPROVEMENT,
    MAX_DECREASE,
    N_ITER,
    OBJECTIVE,
    PENALIZED_LOG_LIKELIHOOD,
    SearchBackend,
    SearchState,
    run_em,
    score_candidates,
)
from .config import SearchConfig
from .moves import compute_search_state


class Incumbent(NamedTuple):
    """The best fit so far. `result[MAX_DECREASE]` is the maximum over all incumbents so far."""

    state: SearchState
    result: np.ndarray  # (N_RESULT_COLUMNS,)


@jit_function
def is_valid_result(result: np.ndarray) -> bool:
    """Return whether a scored `result` is finite. A user-defined family without a variance floor may give none."""
    return result[PENALIZED_LOG_LIKELIHOOD] > -math.inf


@jit_allocating
def make_incumbent(backend: SearchBackend, params: np.ndarray, result: np.ndarray, config: SearchConfig) -> Incumbent:
    """Return an incumbent for `params`, (n_components, n_params), and its scored `result`."""
    return Incumbent(compute_search_state(backend, params, is_valid_result(result), config), result)


@jit_allocating
def replace_incumbent(
    backend: SearchBackend, incumbent: Incumbent, params: np.ndarray, result: np.ndarray, config: SearchConfig
) -> Incumbent:
    """Return the incumbent that follows `incumbent`, carrying its MAX_DECREASE over into `result`."""
    result[MAX_DECREASE] = max(result[MAX_DECREASE], incumbent.result[MAX_DECREASE])
    return make_incumbent(backend, params, result, config)


@jit_allocating
def _run_and_count(backend: SearchBackend, params_batch: np.ndarray, max_iter: int) -> np.ndarray:
    """Call `run_em`, add the estimated number of passes to `backend.pass_count`, and return the results."""
    results = run_em(backend, params_batch, max_iter)
    for index in range(len(params_batch)):
        backend.pass_count[0] += 1.5 * results[index, N_ITER] + 2  # every second iteration may extrapolate
    return results


@jit_allocating
def run_and_score(backend: SearchBackend, params_batch: np.ndarray, max_iter: int) -> np.ndarray:
    """Run EM in place on `params_batch`, and return the results with their penalized log-likelihoods."""
    results = _run_and_count(backend, params_batch, max_iter)
    score_candidates(backend, params_batch, results)
    return results


@jit_function
def _compute_optimistic_score(result: np.ndarray, column: int, improvement_multiplier: float) -> float:
    """Return the value that an unfinished run may reach from `result[column]`, given its last improvement."""
    return result[column] + improvement_multiplier * abs(result[IMPROVEMENT])


@jit_allocating
def rank_candidates(results: np.ndarray) -> np.ndarray:
    """Return the row indices of `results` by decreasing penalized log-likelihood."""
    losses = np.empty(len(results))
    for index in range(len(results)):
        losses[index] = -results[index, PENALIZED_LOG_LIKELIHOOD]
    return argsort_stable(losses)


@jit_allocating
def _select_promoted(
    results: np.ndarray, incumbent_result: np.ndarray, margin: float, max_promoted: int, improvement_multiplier: float
) -> np.ndarray:
    """Return the indices of up to `max_promoted` runs that may beat the incumbent by `margin`, the best first.

    A run whose objective is within `margin` of the incumbent's or a promoted run's is skipped, since duplicates of
    one optimum would displace runs that converge slowly.
    """
    promoted, count = np.empty(len(results), np.intp), 0
    for index in rank_candidates(results):
        result = results[index]
        optimistic_score = _compute_optimistic_score(result, PENALIZED_LOG_LIKELIHOOD, improvement_multiplier)
        if count == max_promoted or not optimistic_score > incumbent_result[PENALIZED_LOG_LIKELIHOOD] + margin:
            continue
        is_new = not abs(result[OBJECTIVE] - incumbent_result[OBJECTIVE]) <= margin
        for other in promoted[:count]:
            is_new = is_new and abs(result[OBJECTIVE] - results[other, OBJECTIVE]) > margin
        if is_new:
            promoted[count], count = index, count + 1
    return promoted[:count]


@jit_allocating
def run_successive_halving(
    backend: SearchBackend, incumbent: Incumbent, params_batch: np.ndarray, config: SearchConfig, max_iter: int
) -> tuple[Incumbent, bool]:
    """Run successive halving on `params_batch`, (n_runs, n_components, n_params).

    The best remaining run gets up to `max_iter` more iterations. Returns the incumbent, and whether that run
    replaced it.
    """
    margin = config.distinct_tol_factor * backend.problem.tol
    score_to_beat = incumbent.result[PENALIZED_LOG_LIKELIHOOD] + margin
    max_promoted = len(params_batch)
    results = incumbent.result.reshape((1, len(incumbent.result)))  # gives Numba the type before the loop
    for rung_iterations in config.rung_iterations:
        if not len(params_batch):
            break
        results = _run_and_count(backend, params_batch, rung_iterations)
        max_promoted = max(max_promoted // config.reduction_factor, 1)
        # The penalized score never exceeds the objective, so a run with too low an objective need not be scored.
        for result in results:
            if not _compute_optimistic_score(result, OBJECTIVE, config.improvement_multiplier) > score_to_beat:
                result[OBJECTIVE] = math.nan
        score_candidates(backend, params_batch, results)
        promoted = _select_promoted(results, incumbent.result, margin, max_promoted, config.improvement_multiplier)
        params_batch, results = take_rows(params_batch, promoted), take_rows(results, promoted)
        if len(promoted) == 1 and results[0, PENALIZED_LOG_LIKELIHOOD] > score_to_beat:
            break
    if not len(params_batch):
        return incumbent, False
    if not results[0, CONVERGED]:
        results = run_and_score(backend, params_batch[:1], max_iter)
    if not results[0, PENALIZED_LOG_LIKELIHOOD] > score_to_beat:
        return incumbent, False
    return replace_incumbent(backend, incumbent, params_batch[0], results[0], config), True
