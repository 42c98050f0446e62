"""K-means for each group of rows in `fit_groups`. Each thread fits complete groups without returning to Python.

A group is seeded by k-means++ and improved by the grow/merge search. Its random numbers depend only on the seed, so
its fit is independent of the other groups.
"""

from typing import NamedTuple

import numpy as np

from ...engine.jit import parallel_kernel
from ...engine.jit_functions import jit_allocating
from ..rows import Rows, get_row_weight
from .centers import compute_cluster_means, count_empty_clusters
from .grow_merge import (
    ROUNDING_RTOL,
    TOL,
    GrowMergePolicy,
    make_small_run_options,
    run_grow_merge_search,
    run_lloyd_candidates,
)
from .lloyd import WEIGHT
from .lloyd_loop import LloydOptions, LloydResults, LloydRun
from .serial import (
    compute_max_magnitude,
    copy_elements,
    label_rows,
    run_lloyd_batch_serial,
    run_lloyd_serial,
    select_kmeanspp_centers_serial,
)


class _GroupBackend(NamedTuple):
    """The data interface of `run_grow_merge_search` in compiled mode."""

    rows: Rows


@run_lloyd_candidates.register(_GroupBackend)
@jit_allocating
def _run_group_candidates(
    backend: _GroupBackend, initial_centers: np.ndarray, tol: float, target: float
) -> LloydResults:
    return run_lloyd_batch_serial(backend.rows, initial_centers, make_small_run_options(backend.rows, tol, target))


class GroupKMeansConfig(NamedTuple):
    """Options shared by all groups."""

    seed: int
    n_trials: int  # k-means++ candidates per center
    should_search: bool
    policy: GrowMergePolicy
    final_options: LloydOptions
    min_magnitude: float  # a group's largest absolute value must be 0 or lie between this and `max_magnitude`
    max_magnitude: float
    max_weight: float


class GroupSearchBudgets(NamedTuple):
    """Per-group limits; both arrays are (n_groups,)."""

    n_init: np.ndarray  # 0 skips the group
    max_passes: np.ndarray  # passes over the group's rows that the search may use


class GroupKMeansResults(NamedTuple):
    """Outputs of `fit_kmeans_groups`. The first axis is n_groups, except in `labels`. Skipped groups have no steps."""

    labels: np.ndarray
    centers: np.ndarray
    sizes: np.ndarray
    histories: np.ndarray
    n_steps: np.ndarray
    converged: np.ndarray
    n_passes: np.ndarray  # over the group's rows, summed over all runs


@jit_allocating
def _supports_compiled_fit(rows: Rows, n_centers: int, config: GroupKMeansConfig) -> bool:
    """Return whether the values and weights are in range and at least `n_centers` rows have positive weight."""
    magnitude = compute_max_magnitude(rows.data)
    n_weighted_rows = 0
    for i in range(len(rows.data)):
        if not 0 <= get_row_weight(rows, i) < config.max_weight:
            return False
        n_weighted_rows += get_row_weight(rows, i) > 0
    return n_weighted_rows >= n_centers and (magnitude == 0 or config.min_magnitude < magnitude < config.max_magnitude)


@jit_allocating
def _fit_group_kmeans(
    rows: Rows, n_centers: int, config: GroupKMeansConfig, n_init: int, budget: float
) -> tuple[LloydRun, int]:
    """Fit one group. Return the final run and the total number of passes."""
    options = make_small_run_options(rows, TOL, np.inf) if config.should_search else config.final_options
    best = run_lloyd_serial(
        rows, select_kmeanspp_centers_serial(rows, n_centers, config.n_trials, config.seed), options
    )
    n_passes = len(best.history) + 1
    for init_index in range(1, n_init):
        candidate = run_lloyd_serial(
            rows, select_kmeanspp_centers_serial(rows, n_centers, config.n_trials, config.seed - init_index), options
        )
        n_passes += len(candidate.history) + 1
        if candidate.inertia < best.inertia * (1 - ROUNDING_RTOL):
            best = candidate
    if not config.should_search:
        return best, n_passes
    best, n_search_passes = run_grow_merge_search(
        _GroupBackend(rows), best, config.policy, config.seed, budget - n_passes
    )
    means = np.empty_like(best.centers)
    compute_cluster_means(best.summary, best.centers, False, means)  # momentum has moved the centers past the means
    final_run = run_lloyd_serial(rows, means, config.final_options)
    return final_run, n_passes + n_search_passes + len(final_run.history) + 1


@parallel_kernel
def fit_kmeans_groups(
    block: int,
    start: int,
    stop: int,
    rows: Rows,
    group_offsets: np.ndarray,
    budgets: GroupSearchBudgets,
    config: GroupKMeansConfig,
    out: GroupKMeansResults,
) -> None:
    """Fit groups `start:stop` into `out`. Group g consists of rows `group_offsets[g]:group_offsets[g + 1]`.

    A group is skipped if its `n_init` is 0, if it has too few rows or an out-of-range value, or if its fit has an
    empty cluster although the inertia is positive.
    """
    n_centers = out.centers.shape[1]
    for g in range(start, stop):
        first, end = group_offsets[g], group_offsets[g + 1]
        group_rows = Rows(rows.data[first:end], rows.weights[first:end], rows.scales)
        if not budgets.n_init[g] or not _supports_compiled_fit(group_rows, n_centers, config):
            continue
        run, n_passes = _fit_group_kmeans(group_rows, n_centers, config, budgets.n_init[g], budgets.max_passes[g])
        if run.inertia > 0 and count_empty_clusters(run.summary):
            continue
        copy_elements(run.centers, out.centers[g])
        for k in range(n_centers):
            out.sizes[g, k] = run.summary[k, WEIGHT]
        copy_elements(run.history, out.histories[g])
        out.n_steps[g] = len(run.history)
        out.converged[g] = run.has_converged
        out.n_passes[g] = n_passes


@parallel_kernel
def label_kmeans_groups(
    block: int,
    start: int,
    stop: int,
    X: np.ndarray,
    group_offsets: np.ndarray,
    model_indices: np.ndarray,
    centers: np.ndarray,
    max_magnitude: float,
    labels: np.ndarray,
) -> None:
    """Write the labels of each group g in `start:stop`, using `centers[model_indices[g]]`.

    `X` is (n_rows, n_features) and `centers` is (n_models, n_centers, n_features). A group is skipped if its model
    index is negative or an absolute value reaches `max_magnitude`.
    """
    for g in range(start, stop):
        group_rows = X[group_offsets[g] : group_offsets[g + 1]]
        if model_indices[g] >= 0 and compute_max_magnitude(group_rows) < max_magnitude:
            label_rows(group_rows, centers[model_indices[g]], labels[group_offsets[g] : group_offsets[g + 1]])
