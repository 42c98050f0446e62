"""Selection and fitting of a Gaussian mixture for each of many small groups, as `select` does for one dataset."""

import math
from typing import NamedTuple

import numpy as np

from ...engine.jit import parallel_kernel
from ...engine.jit_functions import jit_allocating
from .. import em
from ..arrays import copy_array
from ..gaussian.feature_statistics import accumulate_feature_statistics, compute_unexplained_fractions, find_min_gaps
from ..gaussian.penalty import ROUNDING, PenaltyParams
from ..gaussian.steps import GaussianKernels, get_diagonal_stride
from ..mixture.distribution import MixtureKernels
from ..rows import MAX_FLOAT64_LANES, Rows, round_up_to_multiple
from .backend import (
    IMPROVEMENT,
    N_RESULT_COLUMNS,
    PENALIZED_LOG_LIKELIHOOD,
    SearchProblem,
    assign_labels,
    compute_multiplicity,
    score_candidates,
)
from .candidate_selection import CandidateScores, compute_optimistic_margin, finish_candidate, select_best_candidate
from .config import SearchConfig
from .gaussian_backend import GaussianBackend, GroupPasses, initialize_from_partitions, run_group_em
from .moves import add_best_split
from .stages import run_full_search, run_short_search
from .successive_halving import make_incumbent

# Column indices of `GroupData.scalars`, then of `CovarianceTypeData.scalars`.
WEIGHT, N_OBSERVATIONS, SEARCH_TOL, FINAL_TOL, PARAMETER_PENALTY = range(5)
(
    REG_COVAR,
    MARGIN,
    IS_MATRIX,
    IS_SPHERICAL,
    MIN_ROWS,
    REQUIRED_ROWS,
    N_COMPONENT_PARAMETERS,
    N_PARAMETERS,
    ROW_COST,
    N_SUMS,
    WIDTH,
) = range(11)


class GroupData(NamedTuple):
    """The rows of all groups. Group g is `X[offsets[g] : offsets[g + 1]]`."""

    X: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    scalars: np.ndarray  # (n_groups, 5); PARAMETER_PENALTY is the criterion's penalty per parameter
    moments: np.ndarray  # (n_groups, 2, d): means and variances
    known_labels: np.ndarray  # (n_rows,): scratch memory for the passes, as is `labels`
    labels: np.ndarray


class CovarianceTypeData(NamedTuple):
    """The inputs for each candidate covariance type."""

    scalars: np.ndarray  # (n_types, 11)
    floors: np.ndarray  # (n_types, n_groups, d)
    feature_params: np.ndarray  # (n_types, n_groups, 6, d): `PenaltyParams.feature_params`
    distributions: np.ndarray  # (n_blocks, n_types): interface handles
    active_floors: np.ndarray  # (n_blocks, n_types, d): the floors that those distributions read
    pass_handles: np.ndarray  # (n_blocks, n_types, 2, component count): see `GroupPasses`


class GroupCandidates(NamedTuple):
    """The candidate models, in the order of their short runs."""

    sizes: np.ndarray  # (n_candidates,): component counts
    covariance_types: np.ndarray  # (n_candidates,): indices into `CovarianceTypeData`
    n_parameters: np.ndarray
    partitions: np.ndarray  # (n_candidates, n_rows): initial labels
    seed: int
    max_iter: int


class GroupResults(NamedTuple):
    """Fits, with one row per group or, during a group's selection, per candidate.

    `params` and `stats` are flattened and padded to the size of the largest candidate.
    """

    best_indices: np.ndarray
    params: np.ndarray
    stats: np.ndarray
    results: np.ndarray
    histories: np.ndarray


class _GroupScorer(NamedTuple):
    """The selection state of one group: the `scorer` argument of `select_best_candidate`."""

    groups: GroupData
    type_data: CovarianceTypeData
    candidates: GroupCandidates
    block: int
    group: int
    weights: np.ndarray
    points: np.ndarray
    candidate_results: GroupResults
    config: SearchConfig


@parallel_kernel
def compute_group_feature_statistics(
    block: int,
    start: int,
    stop: int,
    rows: Rows,
    offsets: np.ndarray,
    sorted_columns: np.ndarray,
    statistics: np.ndarray,
    min_gaps: np.ndarray,
    unexplained_fractions: np.ndarray,
) -> None:
    """Fill `statistics`, `min_gaps` and `unexplained_fractions` for the groups `start:stop`, indexed by group.

    These are the inputs of `FeatureStatistics`. `sorted_columns` is flat, with a sorted (d, n_group_rows) array per
    group.
    """
    d, n_values = rows.data.shape[1], np.empty(rows.data.shape[1], np.intp)
    for g in range(start, stop):
        first, last = offsets[g], offsets[g + 1]
        group_rows = Rows(rows.data[first:last], rows.weights[first:last], rows.scales)
        if last > first:
            find_min_gaps(sorted_columns[first * d : last * d].reshape((d, last - first)), min_gaps[g], n_values)
            accumulate_feature_statistics(group_rows, statistics[g])
            compute_unexplained_fractions(group_rows.data, group_rows.weights, unexplained_fractions[g])


@jit_allocating
def _make_backend(scorer: _GroupScorer, index: int) -> GaussianBackend:
    """Return the backend for candidate `index`, after loading the group's floors into the block's distribution."""
    groups = scorer.groups
    type_data = scorer.type_data
    g = scorer.group
    type_index = scorer.candidates.covariance_types[index]
    first = groups.offsets[g]
    stop = groups.offsets[g + 1]
    d = groups.X.shape[1]
    group_scalars = groups.scalars[g]
    type_scalars = type_data.scalars[type_index]
    floors = type_data.active_floors[scorer.block, type_index]
    feature_params = type_data.feature_params[type_index, g]
    width = int(type_scalars[WIDTH])
    copy_array(type_data.floors[type_index, g], floors)
    is_matrix, is_spherical = type_scalars[IS_MATRIX] > 0, type_scalars[IS_SPHERICAL] > 0
    model = GaussianKernels(
        floors, type_scalars[REG_COVAR], type_scalars[MARGIN], False, is_matrix, is_spherical, False, False
    )
    placeholder_params = np.zeros((1, width))
    rounding_variances = np.zeros(round_up_to_multiple(d, MAX_FLOAT64_LANES))
    random_counter = np.empty(1, np.intp)
    placeholder_params[0, 0] = 1.0
    random_counter[0] = scorer.candidates.seed + (index << 32)
    for j in range(d):
        placeholder_params[0, 1 + j] = groups.moments[g, 0, j]
        placeholder_params[0, 1 + d + j * get_diagonal_stride(model)] = groups.moments[g, 1, j]
        rounding_variances[j] = 2 * feature_params[ROUNDING, j]
    mixture = MixtureKernels(type_data.distributions[scorer.block, type_index], placeholder_params[:0])
    pass_handles = type_data.pass_handles[scorer.block, type_index]
    passes = GroupPasses(
        mixture,
        pass_handles,
        first,
        stop,
        1 / group_scalars[WEIGHT],
        groups.known_labels,
        groups.labels,
        int(type_scalars[N_SUMS]),
        width + d,
    )
    cost = (stop - first) * type_scalars[ROW_COST]
    problem = SearchProblem(
        group_scalars[N_OBSERVATIONS],
        scorer.config.is_always_thorough or stop - first <= scorer.config.max_thorough_rows,
        True,
        type_scalars[N_PARAMETERS],
        cost,
        group_scalars[SEARCH_TOL],
    )
    penalty_params = PenaltyParams(
        feature_params,
        group_scalars[N_OBSERVATIONS],
        type_scalars[MIN_ROWS] * compute_multiplicity(scorer.weights, group_scalars[N_OBSERVATIONS]),
        type_scalars[REQUIRED_ROWS],
        type_scalars[N_COMPONENT_PARAMETERS],
        0.0,
        False,
    )
    split_merge_inputs = groups.X[first:stop], rounding_variances
    return GaussianBackend(
        problem,
        scorer.weights,
        scorer.points,
        split_merge_inputs,
        np.zeros(1),
        passes,
        model,
        penalty_params,
        placeholder_params,
        random_counter,
    )


@jit_allocating
def _get_candidate_view(flat_arrays: np.ndarray, scorer: _GroupScorer, index: int) -> np.ndarray:
    """Return candidate `index`'s row of `flat_arrays` as a view of shape (1, n_components, n_params)."""
    size = scorer.candidates.sizes[index]
    width = int(scorer.type_data.scalars[scorer.candidates.covariance_types[index], WIDTH])
    return flat_arrays[index, : size * width].reshape((1, size, width))


@jit_allocating
def _compute_criterion(scorer: _GroupScorer, index: int) -> float:
    """Return the information criterion of candidate `index`, from its penalized log-likelihood. Lower is better."""
    group_scalars = scorer.groups.scalars[scorer.group]
    return (
        group_scalars[PARAMETER_PENALTY] * scorer.candidates.n_parameters[index]
        - 2 * group_scalars[N_OBSERVATIONS] * scorer.candidate_results.results[index, PENALIZED_LOG_LIKELIHOOD]
    )


@finish_candidate.register(_GroupScorer)
@jit_allocating
def _finish_candidate(scorer: _GroupScorer, index: int) -> float:
    """Run the full search and the final EM for candidate `index`, and return its criterion."""
    backend = _make_backend(scorer, index)
    candidate_results = scorer.candidate_results
    params_batch = _get_candidate_view(scorer.candidate_results.params, scorer, index)
    backend.random_counter[0] += 1 << 31  # skip past the random numbers of the short run
    if len(params_batch[0]) > 1:
        incumbent = make_incumbent(backend, params_batch[0], candidate_results.results[index], scorer.config)
        copy_array(run_full_search(backend, incumbent, scorer.config).state.params, params_batch[0])
    options = em.EMOptions(scorer.groups.scalars[scorer.group, FINAL_TOL], scorer.candidates.max_iter, True)
    stats = _get_candidate_view(candidate_results.stats, scorer, index)
    run_group_em(
        backend.passes,
        params_batch[0],
        options,
        scorer.groups.known_labels[:0],
        stats[0],
        candidate_results.histories[index],
        candidate_results.results[index],
    )
    score_candidates(backend, params_batch, candidate_results.results[index : index + 1])
    return _compute_criterion(scorer, index)


@jit_allocating
def _run_short_fits(scorer: _GroupScorer) -> CandidateScores:
    """Run a short search for every candidate that has enough rows, and return their scores.

    Each starts from its partition, and from the best split of the previous candidate if that has one component fewer.
    """
    sizes, covariance_types, n_rows = scorer.candidates.sizes, scorer.candidates.covariance_types, len(scorer.weights)
    first = scorer.groups.offsets[scorer.group]
    criteria, optimistic_margins, split_params = np.empty(len(sizes)), np.zeros(len(sizes)), np.empty((0, 0, 0))
    for index in range(len(sizes)):
        criteria[index] = math.inf
        if sizes[index] > n_rows:
            continue
        backend = _make_backend(scorer, index)
        labels = scorer.candidates.partitions[index, first : first + n_rows].reshape((1, n_rows))
        initial_params = initialize_from_partitions(backend, labels, sizes[index])
        params_batch = np.empty((1 + len(split_params), *initial_params.shape[1:]))
        copy_array(initial_params, params_batch[:1])
        copy_array(split_params, params_batch[1:])
        state, result = run_short_search(backend, params_batch, scorer.config)
        copy_array(state.params, _get_candidate_view(scorer.candidate_results.params, scorer, index)[0])
        copy_array(result, scorer.candidate_results.results[index])
        criteria[index] = _compute_criterion(scorer, index)
        optimistic_margins[index] = compute_optimistic_margin(
            backend.problem.n_parameters, result[IMPROVEMENT] * backend.problem.n_observations, scorer.config
        )
        following = min(index + 1, len(sizes) - 1)
        has_larger = (
            covariance_types[following] == covariance_types[index] and sizes[following] == sizes[index] + 1 <= n_rows
        )
        split_params = add_best_split(backend, state) if has_larger and len(state.labels) else split_params[:0]
    return CandidateScores(criteria, optimistic_margins, sizes, covariance_types, False)


@parallel_kernel
def select_group_models(
    block: int,
    start: int,
    stop: int,
    group_schedule: np.ndarray,
    groups: GroupData,
    type_data: CovarianceTypeData,
    candidates: GroupCandidates,
    config: SearchConfig,
    out: GroupResults,
    labels: np.ndarray,
) -> None:
    """Select and fit a model for each group in `group_schedule[start]`, up to the first negative index.

    Writes the group's row of `out` and its range of `labels`, (n_rows,). Both are unchanged if no candidate has a
    valid fit. The rare component and subcomponent stages do not run, whatever `config` enables.
    """
    n_candidates, d, size = len(candidates.sizes), groups.X.shape[1], out.params.shape[1]
    flat_arrays, results = np.zeros((2, n_candidates, size)), np.zeros((n_candidates, N_RESULT_COLUMNS))
    candidate_results = GroupResults(
        out.best_indices, flat_arrays[0], flat_arrays[1], results, np.empty((n_candidates, candidates.max_iter + 1))
    )
    for g in group_schedule[start]:
        if g < 0:
            break
        first, n_rows = groups.offsets[g], groups.offsets[g + 1] - groups.offsets[g]
        weights, points = np.empty(n_rows), np.empty((n_rows, d))
        for i in range(n_rows):
            weights[i] = groups.weights[first + i] / groups.scalars[g, WEIGHT]
        for j in range(d):
            mean, scale = groups.moments[g, 0, j], 1 / math.sqrt(groups.moments[g, 1, j])
            for i in range(n_rows):
                points[i, j] = (groups.X[first + i, j] - mean) * scale
        scorer = _GroupScorer(groups, type_data, candidates, start, g, weights, points, candidate_results, config)
        scores = _run_short_fits(scorer)
        best = select_best_candidate(scorer, scores, config)
        if scores.criteria[best] < math.inf:
            params = _get_candidate_view(candidate_results.params, scorer, best)[0]
            stats = _get_candidate_view(candidate_results.stats, scorer, best)[0]
            out.best_indices[g] = best
            copy_array(params, out.params[g, : params.size])
            copy_array(stats, out.stats[g, : params.size])
            copy_array(results[best], out.results[g])
            copy_array(candidate_results.histories[best], out.histories[g])
            copy_array(assign_labels(_make_backend(scorer, best), params), labels[first : first + n_rows])
