"""Compiled K-means for dense groups that are small enough to need no sampling.

Other groups get an individual fit: a call of the estimator's own `fit` method.
"""

import functools

import numpy as np

from ..algorithms.kmeans import grow_merge
from ..algorithms.kmeans.budget import compute_search_budget
from ..algorithms.kmeans.seeding import FAST_SEEDING, THOROUGH_SEEDING
from ..algorithms.numbering import compute_cluster_order
from ..data.base import MemorySource
from ..data.chunk import NO_WEIGHTS, Chunk
from ..data.validation import FLOAT32_RANGE, MAX_MAGNITUDE, ensure_float_array, get_compute_dtype
from ..engine.blocks import MAX_BLOCKS, BlockPartition
from ..estimators.base import Estimator
from ..estimators.centroids import should_search_centers
from ..estimators.kmeans import SEARCH_TOL_FACTOR, KMeans
from ..kernels.kmeans.groups import (
    GroupKMeansConfig,
    GroupKMeansResults,
    GroupSearchBudgets,
    fit_kmeans_groups,
    label_kmeans_groups,
)
from ..kernels.kmeans.grow_merge import GrowMergePolicy
from ..kernels.kmeans.lloyd_loop import LloydOptions

# All other arguments must have their defaults, so that an argument added later is never silently ignored.
SUPPORTED_ARGUMENTS = "n_clusters", "n_init", "max_iter", "tol", "refine", "random_state", "n_threads", "verbose"
MAX_ITERATIONS = 1000  # limit on `max_iter`, since each group in a batch preallocates a history of that length
MAX_ITERATION_COST = 4 * grow_merge.SMALL_STEP_COST  # above it, an individual fit has a faster search

# An individual fit makes two to four runs per trial, and the compiled path makes one. With these values, both reach the
# same inertia on simulated groups.
MAX_INITIALIZATIONS = 6
INITIALIZATIONS_COST = 20_000  # per iteration, over all initializations; tiny groups' optima vary most and are cheap
MIN_FAILURES = 2  # trials without significant improvement; increases with n_clusters, as in an individual fit
MIN_TIES = 2  # consecutive trials that tie with the incumbent; increases by one per two clusters


def has_default_arguments(estimator: Estimator, excluded_names: tuple[str, ...]) -> bool:
    """Return whether every argument outside `excluded_names` has its default value."""
    defaults, arguments = type(estimator)().get_params(), estimator.get_params()
    other_names = set(defaults).difference(excluded_names)
    return all(
        type(arguments[name]) is type(defaults[name]) and arguments[name] == defaults[name] for name in other_names
    )


def supports_compiled_fit(estimator: Estimator, n_features: int) -> bool:
    if type(estimator) is not KMeans or estimator.max_iter > MAX_ITERATIONS:
        return False
    if n_features == 1 and should_search_centers(
        estimator
    ):  # an individual fit finds the exact optimum in one dimension
        return False
    return has_default_arguments(estimator, SUPPORTED_ARGUMENTS)


def compute_iteration_cost(n_rows: np.ndarray, n_features: int, n_clusters: int) -> np.ndarray:
    """Return the estimated cost of one Lloyd iteration for each group size in `n_rows`."""
    return n_rows * float((n_features + 2) * (n_clusters + 8))


@functools.lru_cache(maxsize=4096)
def _compute_pass_budget(n_rows: int, n_features: int, n_clusters: int) -> float:
    """Return the number of passes that an individual fit's search may use, or 0 if the group needs such a fit."""
    cost = float(compute_iteration_cost(np.array(n_rows), n_features, n_clusters))
    if not 0 < cost <= MAX_ITERATION_COST:
        return 0.0
    search_budget = compute_search_budget(MemorySource(Chunk(np.broadcast_to(0.0, (n_rows, n_features)))), n_clusters)
    return search_budget.max_cost / cost if search_budget.sample_size >= n_rows else 0.0


def _make_search_budgets(model: KMeans, sizes: np.ndarray, n_features: int) -> GroupSearchBudgets:
    """Return each group's initialization count and pass budget. Both are 0 for a group that needs an individual fit."""
    n_clusters = int(model.n_clusters)
    unique_sizes, size_indices = np.unique(sizes, return_inverse=True)
    budgets = np.array([_compute_pass_budget(size, n_features, n_clusters) for size in unique_sizes.tolist()])[
        size_indices
    ]
    n_initializations = np.full(len(sizes), 1 if model.n_init == "auto" else int(model.n_init))
    if should_search_centers(model) and n_clusters > 1:
        affordable = INITIALIZATIONS_COST / compute_iteration_cost(np.maximum(sizes, 1), n_features, n_clusters)
        n_initializations = np.maximum(n_initializations, np.minimum(affordable, MAX_INITIALIZATIONS).astype(int))
    return GroupSearchBudgets(np.where(budgets > 0, n_initializations, 0), budgets)


def _make_search_policy(n_clusters: int) -> GrowMergePolicy:
    max_failures = MIN_FAILURES + grow_merge.compute_max_no_improvement(n_clusters)
    return GrowMergePolicy(
        True, n_runs=1, max_no_improvement=max_failures, max_ties=MIN_TIES + n_clusters // 2, small_change_penalty=1
    )


def _get_magnitude_range(dtype: np.dtype) -> tuple[float, float]:
    """Return the range of max(abs(X)) within which X needs no conversion to a wider dtype."""
    return FLOAT32_RANGE if dtype == np.float32 else (0.0, MAX_MAGNITUDE)


def _make_fit_options(model: KMeans, seed: int, dtype: np.dtype) -> GroupKMeansConfig:
    n_clusters, runs_search = int(model.n_clusters), should_search_centers(model)
    seeding_budget = FAST_SEEDING if runs_search else THOROUGH_SEEDING
    min_magnitude, max_magnitude = _get_magnitude_range(dtype)
    return GroupKMeansConfig(
        seed=int(np.random.default_rng(seed).integers(2**62)),
        n_trials=seeding_budget.count_trials(n_clusters),
        should_search=runs_search,
        policy=_make_search_policy(n_clusters),
        final_options=LloydOptions(
            int(model.max_iter), runs_search, float(model.tol) * (SEARCH_TOL_FACTOR if runs_search else 1)
        ),
        min_magnitude=min_magnitude,
        max_magnitude=max_magnitude,
        max_weight=MAX_MAGNITUDE,
    )


def make_group_partition(n_groups: int) -> BlockPartition:
    """Partition the groups into blocks for threads. Groups are independent, so the partition changes no result."""
    return BlockPartition(n_groups, min(n_groups, MAX_BLOCKS), n_groups, 1)


def fit_compiled_groups(
    model: KMeans,
    seed: int,
    X: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray | None,
    is_requested: np.ndarray | bool = True,
) -> GroupKMeansResults:
    """Fit K-means to each group `X[offsets[g]:offsets[g + 1]]` for which `is_requested` is true.

    In the result, `n_steps[g] == 0` marks a group that was not fitted.
    """
    chunk = Chunk(
        ensure_float_array(X, get_compute_dtype(X.dtype)),
        NO_WEIGHTS if weights is None else np.array(weights, np.float64),
    )
    n_groups, n_clusters, d = len(offsets) - 1, int(model.n_clusters), X.shape[1]
    search_budgets = _make_search_budgets(model, np.diff(offsets) * is_requested, d)
    out = GroupKMeansResults(
        labels=np.full(len(X), -1, np.int32),
        centers=np.zeros((n_groups, n_clusters, d), chunk.dtype),
        sizes=np.zeros((n_groups, n_clusters)),
        histories=np.empty((n_groups, model.max_iter)),
        n_steps=np.zeros(n_groups, np.int32),
        converged=np.zeros(n_groups, bool),
        n_passes=np.zeros(n_groups, np.intp),
    )
    partition, offsets = make_group_partition(n_groups), np.array(offsets)
    fit_kmeans_groups(partition, chunk.rows, offsets, search_budgets, _make_fit_options(model, seed, chunk.dtype), out)

    fitted_indices = np.flatnonzero(out.n_steps)
    centers = out.centers[fitted_indices]
    out.centers[fitted_indices] = np.take_along_axis(
        centers, compute_cluster_order(out.sizes[fitted_indices], centers)[..., None], 1
    )
    model_indices = np.where(out.n_steps, np.arange(n_groups), -1)
    # Relabel with the renumbered centers, so that ties go to the lowest index.
    label_kmeans_groups(partition, chunk.rows.data, offsets, model_indices, out.centers, np.inf, out.labels)
    return out


def assign_group_labels(
    X: np.ndarray, offsets: np.ndarray, model_indices: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """Return each row's nearest center, where group g uses `centers[model_indices[g]]`.

    All labels of a group are -1 if its model index is negative or one of its values is non-finite or too large.
    """
    chunk = Chunk(ensure_float_array(X, np.result_type(get_compute_dtype(X.dtype), centers.dtype)))
    has_model = model_indices >= 0
    group_centers = centers[model_indices[has_model]].astype(chunk.dtype, copy=False)
    center_indices = np.where(has_model, has_model.cumsum() - 1, -1)
    labels = np.full(len(X), -1, np.int32)
    max_magnitude = _get_magnitude_range(chunk.dtype)[1]
    label_kmeans_groups(
        make_group_partition(len(model_indices)),
        chunk.rows.data,
        np.array(offsets),
        center_indices,
        group_centers,
        max_magnitude,
        labels,
    )
    return labels
