"""Select and fit a Gaussian mixture for each group of a batch, by calling the compiled search."""

from typing import Any, NamedTuple

import numpy as np

from ...algorithms.mixture.config import compute_default_tol
from ...algorithms.mixture.criteria import compute_parameter_penalties
from ...algorithms.numbering import compute_cluster_order
from ...data.validation import get_compute_dtype
from ...distributions.covariances import COVARIANCE_TYPES
from ...distributions.gaussian import GaussianDistribution
from ...engine.blocks import BlockPartition
from ...engine.threads import count_available_threads
from ...estimators.access import make_distribution
from ...estimators.gaussian import GaussianMixture
from ...estimators.kmeans import KMeans
from ...kernels.search.backend import CONVERGED, N_ITER, N_RESULT_COLUMNS, OBJECTIVE
from ...kernels.search.config import DEFAULT_SEARCH_CONFIG, SearchConfig
from ...kernels.search.groups import GroupCandidates, GroupData, GroupResults, select_group_models
from .. import kmeans
from .candidates import CandidateGrid, compute_max_params_size
from .group_statistics import GroupStatistics
from .handles import HandleBinder

KMEANS_INIT_ITERATIONS = 20  # Lloyd iterations; after these, EM iterations improve the fit more


class GaussianGroupFits(NamedTuple):
    """The fits of one batch. `n_steps[g] == 0` marks a group that needs an individual fit."""

    labels: np.ndarray
    details: np.ndarray
    n_steps: np.ndarray
    histories: np.ndarray
    converged: np.ndarray


class _SortedCandidates(NamedTuple):
    """Candidates sorted by covariance type, then size, so that each can be initialized by splitting its predecessor."""

    distributions: list[GaussianDistribution]  # one per covariance type
    grid_indices: np.ndarray  # each candidate's index in the `CandidateGrid`
    sizes: np.ndarray
    distribution_indices: np.ndarray  # each candidate's index in `distributions`
    n_parameters: np.ndarray


def _sort_candidates(models: list[GaussianMixture], group_statistics: GroupStatistics) -> _SortedCandidates:
    covariance_types = [COVARIANCE_TYPES[model.covariance_type] for model in models]
    model_by_type = dict(zip(covariance_types, models, strict=True))
    distributions = [make_distribution(model, group_statistics.chunk.X.shape[1]) for model in model_by_type.values()]
    distributions = [
        distribution.copy_with_feature_statistics(group_statistics.feature_statistics[distribution.is_matrix])
        for distribution in distributions
    ]
    distribution_indices = np.array(
        [list(model_by_type).index(covariance_type) for covariance_type in covariance_types]
    )
    sizes = np.array([model.n_components for model in models], np.intp)
    parameter_counts = np.array(
        [
            size - 1.0 + distributions[distribution_index].count_parameters(size)
            for size, distribution_index in zip(sizes, distribution_indices, strict=True)
        ]
    )
    grid_indices = np.lexsort((sizes, distribution_indices))
    return _SortedCandidates(
        distributions,
        grid_indices,
        sizes[grid_indices],
        distribution_indices[grid_indices],
        parameter_counts[grid_indices],
    )


def _compute_initial_labels(
    group_statistics: GroupStatistics, is_supported: np.ndarray, sizes: np.ndarray, seed: Any
) -> np.ndarray:
    """Return K-means labels of shape (n_candidates, n_rows).

    The K-means search is skipped for a size that gets a second initialization by splitting a smaller candidate.
    """
    X, weights = group_statistics.chunk.X, group_statistics.chunk.weights
    labels_by_size = {1: np.zeros(len(X), np.int32)}
    for size in set(sizes.tolist()) - {1}:
        model = KMeans(size, refine=size - 1 not in sizes, max_iter=KMEANS_INIT_ITERATIONS)
        labels_by_size[size] = kmeans.fit_compiled_groups(
            model, seed, X, group_statistics.offsets, weights, is_supported
        ).labels
    return np.array([labels_by_size[size] for size in sizes.tolist()])


def _make_kernel_inputs(
    group_statistics: GroupStatistics,
    tol: float | str,
    min_search_tol: float,
    penalties: np.ndarray,
    has_matrices: bool,
) -> GroupData:
    tols = compute_default_tol(group_statistics.sizes)
    final_tols = tols if tol == "auto" else np.full(len(tols), float(tol))
    scalars = (
        group_statistics.total_weights,
        group_statistics.n_observations,
        np.maximum(tols, min_search_tol),
        final_tols,
        penalties,
    )
    chunk, feature_statistics = group_statistics.chunk, group_statistics.feature_statistics[has_matrices]
    return GroupData(
        X=chunk.rows.data,
        weights=chunk.weights,
        offsets=group_statistics.offsets,
        scalars=np.column_stack(scalars),
        moments=np.stack([feature_statistics.means, feature_statistics.variances], 1),
        known_labels=np.empty(chunk.n_rows, np.int32),
        labels=np.empty(chunk.n_rows, np.intp),
    )


def _allocate_results(n_groups: int, params_size: int, max_iter: int) -> GroupResults:
    return GroupResults(
        best_indices=np.full(n_groups, -1),
        params=np.zeros((n_groups, params_size)),
        stats=np.zeros((n_groups, params_size)),
        results=np.zeros((n_groups, N_RESULT_COLUMNS)),
        histories=np.empty((n_groups, max_iter + 1)),
    )


def _assign_groups_to_blocks(sizes: np.ndarray, is_supported: np.ndarray, n_blocks: int) -> np.ndarray:
    """Return (n_blocks, max_groups_per_block) group indices, padded with -1; round-robin by size to balance load."""
    order = np.flatnonzero(is_supported)[np.argsort(-sizes[is_supported], kind="stable")]
    return np.ascontiguousarray(np.append(order, [-1] * (n_blocks - len(order) % n_blocks)).reshape(-1, n_blocks).T)


def _renumber_components(
    out: GroupResults, sorted_candidates: _SortedCandidates, labels: np.ndarray, group_of_row: np.ndarray
) -> None:
    """Sort each group's components into the canonical order, updating `out` and `labels` in place."""
    # The last column maps -1 to -1.
    label_mapping = np.full((len(out.best_indices), sorted_candidates.sizes.max() + 1), -1)
    for index in np.unique(out.best_indices[out.best_indices >= 0]).tolist():
        size = sorted_candidates.sizes[index]
        distribution = sorted_candidates.distributions[sorted_candidates.distribution_indices[index]]
        selection = np.flatnonzero(out.best_indices == index), slice(size * distribution.n_stats)
        params, stats = (array[selection].reshape(-1, size, distribution.n_stats) for array in (out.params, out.stats))
        order = compute_cluster_order(params[..., 0], params[..., 1 : 1 + distribution.n_features])
        for array, values in ((out.params, params), (out.stats, stats)):
            array[selection] = np.take_along_axis(values, order[..., None], 1).reshape(len(values), -1)
        label_mapping[selection[0], :size] = order.argsort(1)
    labels[:] = label_mapping[group_of_row, labels]


def _pack_details(
    out: GroupResults,
    sorted_candidates: _SortedCandidates,
    group_statistics: GroupStatistics,
    penalties: np.ndarray,
    dtype: np.dtype,
) -> np.ndarray:
    """Return one row per group in the layout of `details.py`; all zeros for a group that was not fitted."""
    best_indices, n_observations = out.best_indices, group_statistics.n_observations
    criteria = penalties * sorted_candidates.n_parameters[best_indices] - 2 * n_observations * out.results[:, OBJECTIVE]
    is_float32 = (
        group_statistics.find_float32_groups()
        if get_compute_dtype(dtype) is np.float32
        else np.zeros(len(best_indices))
    )
    is_matrix_type = np.array([distribution.is_matrix for distribution in sorted_candidates.distributions])
    is_matrix = is_matrix_type[sorted_candidates.distribution_indices[best_indices], None]
    feature_statistics = np.where(
        is_matrix,
        np.hstack(group_statistics.feature_statistics[True]),
        np.hstack(group_statistics.feature_statistics[False]),
    )
    scalars = (
        sorted_candidates.grid_indices[best_indices],
        group_statistics.total_weights,
        n_observations,
        criteria,
        is_float32,
    )
    details = np.column_stack([*scalars, feature_statistics, out.params, out.stats])
    details[best_indices < 0] = 0
    return details


@np.errstate(all="ignore")  # raised by groups with invalid rows, which are excluded
def fit_compiled_groups(
    template: GaussianMixture,
    candidate_grid: CandidateGrid,
    values: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray | None,
    search_config: SearchConfig = DEFAULT_SEARCH_CONFIG,
) -> GaussianGroupFits:
    """Select and fit a mixture for each group `values[offsets[g]:offsets[g + 1]]`."""
    group_statistics = GroupStatistics(values, offsets, weights)
    sorted_candidates = _sort_candidates(candidate_grid.make_estimators(template), group_statistics)
    # The covariance type does not affect the adaptation, so one config serves all candidates.
    search_config = sorted_candidates.distributions[0].configure_search(search_config).cast_fields()
    has_matrices = any(distribution.is_matrix for distribution in sorted_candidates.distributions)
    is_supported = group_statistics.find_supported_groups(has_matrices) & (
        group_statistics.sizes >= sorted_candidates.sizes.min()
    )
    initial_labels = _compute_initial_labels(
        group_statistics, is_supported, sorted_candidates.sizes, template.random_state
    )
    is_supported &= group_statistics.sum_by_group(initial_labels.min(0) < 0) == 0

    seed, max_iter = int(np.random.default_rng(template.random_state).integers(2**62)), int(template.max_iter)
    candidates = GroupCandidates(
        sorted_candidates.sizes,
        sorted_candidates.distribution_indices,
        sorted_candidates.n_parameters,
        initial_labels,
        seed,
        max_iter,
    )
    criterion = candidate_grid.criterion or "aic"  # arbitrary for one candidate
    penalties = compute_parameter_penalties(group_statistics.n_observations)[criterion]
    groups = _make_kernel_inputs(group_statistics, template.tol, search_config.min_tol, penalties, has_matrices)
    out = _allocate_results(
        len(is_supported), compute_max_params_size(template, candidate_grid, values.shape[1]), max_iter
    )
    labels = np.full(len(values), -1, np.int32)
    if n_blocks := min(count_available_threads(), int(is_supported.sum())):
        binder = HandleBinder(group_statistics.chunk, groups.labels)
        bound_distributions = binder.bind_distributions(
            sorted_candidates.distributions, n_blocks, int(sorted_candidates.sizes.max())
        )
        block_groups = _assign_groups_to_blocks(group_statistics.sizes, is_supported, n_blocks)
        select_group_models(
            BlockPartition(n_blocks, n_blocks, n_blocks, 1),
            block_groups,
            groups,
            bound_distributions,
            candidates,
            search_config,
            out,
            labels,
        )

    _renumber_components(out, sorted_candidates, labels, group_statistics.group_of_row)
    if len(sorted_candidates.sizes) > 1:  # these groups get an individual selection
        is_heavy = group_statistics.find_heavy_component_groups(labels)
        out.results[is_heavy, N_ITER], out.best_indices[is_heavy] = 0, -1
        labels[is_heavy[group_statistics.group_of_row]] = -1
    return GaussianGroupFits(
        labels=labels,
        details=_pack_details(out, sorted_candidates, group_statistics, penalties, values.dtype),
        n_steps=out.results[:, N_ITER].astype(np.int32),
        histories=out.histories[:, 1:],
        converged=out.results[:, CONVERGED] > 0,
    )
