"""The stages that run on a search backend: the model's own moves, split/merge and random search.

The first two are greedy: they apply the moves that the split/merge scores or the residuals indicate, which finds
compact clusters. They run again after every improvement. The random search is for data on which the scores
indicate nothing. `run_short_search` and `run_full_search` are the entry points.
"""

import math

import numpy as np

from ...engine.jit_functions import jit_allocating, jit_function
from ..arrays import copy_array
from .backend import (
    CONVERGED,
    PENALIZED_LOG_LIKELIHOOD,
    SearchBackend,
    SearchProblem,
    SearchState,
    draw_initializations,
    propose_model_moves,
    repeat_params,
)
from .config import RANDOM_SEARCH, SPLIT_MERGE, SearchConfig, is_stage_enabled
from .moves import (
    add_split_components,
    compute_overfitting_threshold,
    draw_random_moves,
    find_split_candidates,
    propose_split_merge_moves,
)
from .successive_halving import (
    Incumbent,
    is_valid_result,
    make_incumbent,
    rank_candidates,
    replace_incumbent,
    run_and_score,
    run_successive_halving,
)


@jit_allocating
def run_greedy_stages(backend: SearchBackend, incumbent: Incumbent, config: SearchConfig, max_iter: int) -> Incumbent:
    """Apply the model's own moves, or else split/merge moves, until neither improves `incumbent`. Return the best fit.

    A move that survives successive halving gets up to `max_iter` EM iterations.
    """
    has_improved = True
    while has_improved and is_valid_result(incumbent.result):
        params_batch = propose_model_moves(backend, incumbent.state)
        incumbent, has_improved = run_successive_halving(backend, incumbent, params_batch, config, max_iter)
        if not (has_improved or incumbent.state.is_well_separated) and is_stage_enabled(config, SPLIT_MERGE):
            params_batch = propose_split_merge_moves(backend, incumbent.state, True, config)
            incumbent, has_improved = run_successive_halving(backend, incumbent, params_batch, config, max_iter)
    return incumbent


@jit_allocating
def run_split_merge(backend: SearchBackend, incumbent: Incumbent, config: SearchConfig) -> Incumbent:
    """Try split/merge moves on every non-Gaussian cluster until none improves `incumbent`. Return the best fit.

    Unlike `run_greedy_stages`, this includes splits whose estimated improvement is below the overfitting threshold.
    """
    has_improved, max_iter = True, config.full_run_iterations
    while has_improved:
        params_batch = propose_split_merge_moves(backend, incumbent.state, False, config)
        incumbent, has_improved = run_successive_halving(backend, incumbent, params_batch, config, max_iter)
        if has_improved:
            incumbent = run_greedy_stages(backend, incumbent, config, max_iter)
    return incumbent


@jit_allocating
def _draw_candidates(backend: SearchBackend, incumbent: Incumbent, n_runs: int, config: SearchConfig) -> np.ndarray:
    """Return `n_runs` initializations: random restarts, followed by random moves from `incumbent` if it is valid.

    A backend may draw no restarts.
    """
    if not is_valid_result(incumbent.result):
        return draw_initializations(backend, n_runs)
    params_batch, n_restarts = np.empty((n_runs, *incumbent.state.params.shape)), n_runs // config.runs_per_restart
    if n_restarts:
        restarts = draw_initializations(backend, n_restarts)
        n_restarts = len(restarts)
        copy_array(restarts, params_batch[:n_restarts])
    copy_array(draw_random_moves(backend, incumbent.state, n_runs - n_restarts), params_batch[n_restarts:])
    return params_batch


@jit_function
def _compute_max_no_improvement(problem: SearchProblem, n_components: int, config: SearchConfig) -> int:
    """Return the number of consecutive failed candidates that ends the random search.

    Local optima multiply with `n_components`; with outliers or regressions, two components already have many.
    """
    if not (problem.has_compact_components or problem.is_thorough):
        return config.redundant_no_improvement * n_components
    by_components = config.base_no_improvement + config.no_improvement_per_component * n_components
    by_pairs = config.no_improvement_per_pair * n_components**2 if problem.has_compact_components else by_components
    return min(by_components, by_pairs, config.max_no_improvement)


@jit_allocating
def run_random_search(backend: SearchBackend, incumbent: Incumbent, config: SearchConfig) -> Incumbent:
    """Try rounds of restarts and random moves from `incumbent`, and return the best fit.

    Rounds continue until too many consecutive candidates fail, the clusters are well separated, or the cost exceeds
    `config.max_search_cost`.
    """
    n_components, max_iter = len(incumbent.state.params), config.full_run_iterations
    pass_cost = backend.problem.pass_cost * n_components
    max_no_improvement = _compute_max_no_improvement(backend.problem, n_components, config)
    n_runs = int(min(max(config.target_round_cost / pass_cost, config.min_round_runs), max_no_improvement / 2))
    n_runs = max(n_runs, 1)  # an empty round would never count as a failure
    max_pass_count, n_failures = backend.pass_count[0] + config.max_search_cost / pass_cost, 0
    while n_failures < max_no_improvement and backend.pass_count[0] < max_pass_count:
        params_batch = _draw_candidates(backend, incumbent, n_runs, config)
        incumbent, has_improved = run_successive_halving(backend, incumbent, params_batch, config, max_iter)
        n_failures += n_runs
        if has_improved:
            incumbent = run_greedy_stages(backend, incumbent, config, max_iter)
            n_failures = max_no_improvement if incumbent.state.is_well_separated else 0
    return incumbent


@jit_function
def _compute_min_separation(state: SearchState) -> float:
    """Return the distance between the two closest components, in standard deviations."""
    min_separation = math.inf
    for separation in state.scores.separations:
        min_separation = min(min_separation, separation)
    return min_separation


@jit_function
def _is_every_move_costly(backend: SearchBackend, state: SearchState, config: SearchConfig) -> bool:
    """Return whether the cheapest merge loses more than the best split gains, by more than noise can explain."""
    problem, min_cost, max_improvement = backend.problem, math.inf, -math.inf
    for k in range(len(state.params)):
        min_cost = min(min_cost, state.scores.merge_costs[k])
        max_improvement = max(max_improvement, state.scores.split_improvements[k])
    threshold = compute_overfitting_threshold(problem.n_parameters, len(backend.weights), config)
    is_indicated = min_cost <= 0 or max_improvement > state.overfitting_threshold
    return not is_indicated and (min_cost - max_improvement) * problem.n_observations > threshold


@jit_allocating
def _should_continue_search(backend: SearchBackend, incumbent: Incumbent, config: SearchConfig) -> bool:
    """Return whether moves other than the greedy ones may improve `incumbent`.

    A thorough search tries them unless every move is costly. So does one with a redundant component among non-compact
    ones, since split scores do not detect clusters that the noise component or heavy tails absorb. Otherwise, splitting
    all non-Gaussian clusters must improve by more than the overfitting threshold, or no move can improve much.
    """
    problem, state = backend.problem, incumbent.state
    if state.is_well_separated:
        return False
    if problem.is_thorough:
        trusts_scores = problem.has_compact_components and config.has_gaussian_components
        return not (trusts_scores and _is_every_move_costly(backend, state, config))
    if not problem.has_compact_components and _compute_min_separation(state) < config.redundant_separation:
        return True
    split_indices = find_split_candidates(state, False, config)
    if not len(split_indices):
        return False
    result = run_and_score(backend, add_split_components(backend, state, split_indices), config.trial_iterations)[0]
    improvement = result[PENALIZED_LOG_LIKELIHOOD] - incumbent.result[PENALIZED_LOG_LIKELIHOOD]
    threshold = compute_overfitting_threshold(len(split_indices) * problem.n_parameters, len(backend.weights), config)
    return improvement * problem.n_observations > threshold


@jit_allocating
def run_short_search(backend: SearchBackend, params_batch: np.ndarray, config: SearchConfig) -> Incumbent:
    """Run a few EM iterations on `params_batch`, and return the best run after the greedy stages."""
    results = run_and_score(backend, params_batch, config.short_run_iterations)
    best = rank_candidates(results)[0]
    incumbent = make_incumbent(backend, params_batch[best], results[best], config)
    return run_greedy_stages(backend, incumbent, config, config.short_run_iterations)


@jit_allocating
def run_full_search(backend: SearchBackend, incumbent: Incumbent, config: SearchConfig) -> Incumbent:
    """Run `incumbent`, the result of `run_short_search`, to convergence. Return the best fit after all stages."""
    if is_valid_result(incumbent.result) and not incumbent.result[CONVERGED]:
        params_batch = repeat_params(incumbent.state.params, 1)
        result = run_and_score(backend, params_batch, config.full_run_iterations)[0]
        incumbent = replace_incumbent(backend, incumbent, params_batch[0], result, config)
        incumbent = run_greedy_stages(backend, incumbent, config, config.full_run_iterations)
    if is_valid_result(incumbent.result):
        if not _should_continue_search(backend, incumbent, config):
            return incumbent
        if is_stage_enabled(config, SPLIT_MERGE):
            incumbent = run_split_merge(backend, incumbent, config)
    if is_stage_enabled(config, RANDOM_SEARCH):
        incumbent = run_random_search(backend, incumbent, config)
    return incumbent
