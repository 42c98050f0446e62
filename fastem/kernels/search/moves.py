"""Local search moves. Each frees one component of a fit and reinitializes it on other rows."""

import math

import numpy as np

from ...engine.jit_functions import jit_allocating, jit_function
from ..arrays import argsort_stable, take_rows
from ..mixture.split_merge_scores import SplitMergeScores, score_splits_and_merges
from .backend import (
    SearchBackend,
    SearchState,
    adjust_scores,
    assign_labels,
    compute_residuals,
    draw_uniforms,
    initialize_from_labels,
    repeat_params,
)
from .config import SearchConfig
from .relabeling import apply_random_moves, apply_split


@jit_function
def compute_overfitting_threshold(n_parameters: float, n_rows: int, config: SearchConfig) -> float:
    """Return the log-likelihood improvement in nats that `n_parameters` added parameters can obtain by fitting noise.

    One such fit improves by half a chi-squared variate, and a search takes the best of about `n_rows` of them. This
    is the tail bound of Laurent and Massart (2000) at the probability 1 / `n_rows`.
    """
    log_rows = math.log(n_rows)
    return config.overfitting_factor * (n_parameters / 2 + math.sqrt(n_parameters * log_rows) + log_rows)


@jit_allocating
def compute_search_state(
    backend: SearchBackend, params: np.ndarray, is_valid: bool, config: SearchConfig
) -> SearchState:
    """Label the rows with `params` and score the splits and merges. If not `is_valid`, the labels are empty."""
    (points, rounding_variances), n_components, problem = backend.split_merge_inputs, len(params), backend.problem
    (n_rows, d), by_cluster = points.shape, np.zeros((3, n_components))
    scores = SplitMergeScores(
        by_cluster[0], np.zeros(n_rows, np.int32), np.zeros(n_components, np.intp), by_cluster[1], by_cluster[2]
    )
    overfitting_threshold = compute_overfitting_threshold(d + 1.0, n_rows, config) / problem.n_observations
    if not is_valid:
        return SearchState(params, np.zeros(0, np.intp), scores, overfitting_threshold, False)
    labels = assign_labels(backend, params)
    scores.split_improvements.fill(-np.inf)
    score_splits_and_merges(points, backend.weights, labels, rounding_variances, overfitting_threshold, scores)
    is_well_separated = problem.has_compact_components or adjust_scores(
        backend, params, labels, scores, overfitting_threshold
    )
    for k in range(n_components):
        is_well_separated = (
            is_well_separated
            and scores.separations[k] > config.min_separation
            and not scores.split_improvements[k] > overfitting_threshold
        )
    return SearchState(params, labels, scores, overfitting_threshold, is_well_separated)


@jit_allocating
def find_split_candidates(state: SearchState, is_strict: bool, config: SearchConfig) -> np.ndarray:
    """Return the indices of the clusters to split, by decreasing improvement.

    With `is_strict`, the improvement must exceed the overfitting threshold; otherwise, only that of splitting one
    Gaussian.
    """
    improvements, count = state.scores.split_improvements, 0
    split_indices, order = np.empty(len(improvements), np.intp), argsort_stable(improvements)
    for index in range(len(improvements) - 1, -1, -1):
        k = order[index]
        threshold = state.overfitting_threshold if is_strict else config.gaussian_split_threshold * state.params[k, 0]
        if improvements[k] > threshold:
            split_indices[count], count = k, count + 1
    return split_indices[:count]


@jit_allocating
def find_removable_components(state: SearchState) -> np.ndarray:
    """Return the components to free, by increasing merge cost: the lighter one of each disjoint merge pair."""
    scores, params, count = state.scores, state.params, 0
    selected_indices, is_taken = np.empty(len(params), np.intp), np.zeros(len(params), np.intp)
    for k in argsort_stable(scores.merge_costs):
        partner = k if scores.separations[k] == 0 else scores.merge_partners[k]  # an empty component needs no partner
        if not is_taken[k] and not is_taken[partner]:
            selected_indices[count], count = partner if params[partner, 0] < params[k, 0] else k, count + 1
            is_taken[k] = is_taken[partner] = 1
    return selected_indices[:count]


@jit_allocating
def make_empty_moves(state: SearchState, n_runs: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `n_runs` moves that change nothing, as labels, (n_runs, n_rows), and copies of `state.params`.

    All labels are -1, which leaves a row's responsibilities to those base parameters.
    """
    labels = np.empty((n_runs, len(state.scores.split_sides)), np.int32)
    labels.fill(-1)
    return labels, repeat_params(state.params, n_runs)


@jit_function
def _contains_value(values: np.ndarray, target: int) -> bool:
    count = 0
    for value in values:
        count += value == target
    return count > 0


@jit_allocating
def propose_split_merge_moves(
    backend: SearchBackend, state: SearchState, is_strict: bool, config: SearchConfig
) -> np.ndarray:
    """Return initial parameters, (n_runs, n_components, n_params), for split/merge moves; n_runs may be 0.

    Each move splits one of the first clusters from `find_split_candidates`, and frees a component with a low merge
    cost.
    """
    split_indices = find_split_candidates(state, is_strict, config)
    if not len(split_indices):
        return np.empty((0, *state.params.shape))
    scores = state.scores
    removable_indices = find_removable_components(state)
    labels, base_params = make_empty_moves(state, config.n_choices**2 + 1)
    n_runs = 0
    for split_index in split_indices[: config.n_choices]:
        for freed_index in removable_indices[: config.n_choices]:
            if split_index != freed_index:
                apply_split(
                    state.labels, scores.split_sides, split_index, freed_index, labels[n_runs], base_params[n_runs]
                )
                n_runs += 1
    n_tried = n_made = 0  # one more run applies every split whose improvement exceeds its merge cost
    for freed_index in removable_indices:
        if n_tried < len(split_indices) and not _contains_value(split_indices, freed_index):
            if scores.split_improvements[split_indices[n_tried]] > scores.merge_costs[freed_index]:
                apply_split(
                    state.labels,
                    scores.split_sides,
                    split_indices[n_tried],
                    freed_index,
                    labels[n_runs],
                    base_params[n_runs],
                )
                n_made += 1
            n_tried += 1
    n_runs += n_made > 1
    return initialize_from_labels(backend, labels[:n_runs], base_params[:n_runs]) if n_runs else base_params[:0]


@jit_allocating
def add_split_components(backend: SearchBackend, state: SearchState, split_indices: np.ndarray) -> np.ndarray:
    """Return a batch of one initialization, with an added component for each cluster in `split_indices`."""
    n_components, labels = len(state.params), make_empty_moves(state, 1)[0]
    origins = np.empty(n_components + len(split_indices), np.intp)
    for k in range(len(origins)):
        origins[k] = k if k < n_components else split_indices[k - n_components]
    base_params = take_rows(state.params, origins)
    for added in range(n_components, len(base_params)):
        apply_split(state.labels, state.scores.split_sides, origins[added], added, labels[0], base_params)
    return initialize_from_labels(backend, labels, base_params.reshape((1, *base_params.shape)))


@jit_allocating
def add_best_split(backend: SearchBackend, state: SearchState) -> np.ndarray:
    """Return a batch of one initialization, with an added component from the best split."""
    return add_split_components(backend, state, argsort_stable(state.scores.split_improvements)[-1:])


@jit_allocating
def draw_random_moves(backend: SearchBackend, state: SearchState, n_runs: int) -> np.ndarray:
    """Return initial parameters, (n_runs, n_components, n_params), from `apply_random_moves`."""
    (labels, base_params), residuals = make_empty_moves(state, n_runs), compute_residuals(backend, state.params)
    apply_random_moves(
        backend.points,
        backend.weights,
        state.labels,
        residuals,
        draw_uniforms(backend, 3 * n_runs),
        labels,
        base_params,
    )
    return initialize_from_labels(backend, labels, base_params)
