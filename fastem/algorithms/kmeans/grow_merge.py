"""Grow/merge local search for K-means on one sample.

The loop is `kernels.kmeans.grow_merge.run_grow_merge_search`. Costs are in multiply-adds.
"""

import numpy as np

from ...data.base import MemorySource
from ...data.chunk import Chunk
from ...kernels.kmeans.assignment import estimate_row_cost
from ...kernels.kmeans.centers import compute_cluster_means
from ...kernels.kmeans.grow_merge import (
    TOL,
    GrowMergePolicy,
    count_passes,
    make_small_run_options,
    run_grow_merge_search,
    select_best_run,
)
from ...kernels.kmeans.lloyd_loop import LloydOptions, LloydResults, LloydRun, allocate_lloyd_results, run_lloyd_batch
from ..projections import is_wide_sparse, make_dense_sample
from .lloyd import run_lloyd_by_passes
from .metrics import KMeansMetric

SMALL_STEP_COST = 5e7  # below this cost per step, each thread executes complete runs
TINY_STEP_COST = 2e5  # below this, the Python call overhead exceeds the cost of a run
SPARSE_ELEMENT_COST = 1000  # per element of the dense centers, in one step on sparse rows
LARGE_RUN_MAX_STEPS = 10
SHIFT_TOL_FACTOR = 10  # times the tolerance of a small run; large runs stop on the center shift

EXTRA_TRIAL_ELEMENTS = 16_000  # a sample with 1/m of this many elements gets m additional trials
SMALL_CLUSTER_ROWS = 40  # with fewer rows per cluster, many small improvements add up
SMALL_CHANGE_PENALTY = 3  # for larger clusters, the failures counted for a trial that barely changes the inertia


def estimate_step_cost(sample: Chunk, n_centers: int) -> float:
    """Return the approximate cost of one Lloyd step on `sample`, in multiply-adds."""
    cost = sample.n_rows * estimate_row_cost(sample.rows, n_centers)
    return cost + SPARSE_ELEMENT_COST * n_centers * sample.X.shape[1] if sample.is_sparse else cost


def count_concurrent_runs(sample: Chunk, n_centers: int) -> int:
    """Return the runs per batch: several amortize the call overhead on tiny samples; one uses all threads on large."""
    cost = estimate_step_cost(sample, n_centers)
    if cost >= SMALL_STEP_COST or sample.is_sparse:
        return 1
    return 4 if cost < TINY_STEP_COST else 2


def compute_max_no_improvement(n_centers: int) -> int:
    """Return the number of failed trials that ends the search.

    It is quadratic for few centers, which have few local optima, and linear for many, which have too many to enumerate.
    """
    return min(n_centers * n_centers // 6, 12 + n_centers // 2)


def _make_policy(sample: Chunk, n_centers: int) -> GrowMergePolicy:
    n_extra_trials = min(EXTRA_TRIAL_ELEMENTS // max(sample.X.size, 1), n_centers)
    return GrowMergePolicy(
        allows_splits=not is_wide_sparse(sample),
        n_runs=count_concurrent_runs(sample, n_centers),
        max_no_improvement=compute_max_no_improvement(n_centers),
        max_ties=3 + n_centers // 20 + n_extra_trials,
        small_change_penalty=1 if sample.n_rows < SMALL_CLUSTER_ROWS * n_centers else SMALL_CHANGE_PENALTY,
    )


class GrowMergeSearch:
    """The grow/merge search on one sample; implements `GrowMergeBackend`."""

    def __init__(self, sample: Chunk, metric: KMeansMetric, rng: np.random.Generator) -> None:
        self.sample, self.metric, self.rng = sample, metric, rng
        self.rows = metric.get_kernel_rows(sample if is_wide_sparse(sample) else make_dense_sample(sample))

    def run_candidates(self, initial_centers: np.ndarray, tol: float = TOL, target: float = np.inf) -> LloydResults:
        """Run Lloyd's algorithm from each of `initial_centers`, (n_runs, n_centers, n_features).

        A run may stop early if it is unlikely to reach the inertia `target`.
        """
        sample, metric = self.sample, self.metric
        initial_centers = metric.project_centers(initial_centers)
        options = make_small_run_options(self.rows, tol, target)
        if not sample.is_sparse and estimate_step_cost(sample, initial_centers.shape[1]) < SMALL_STEP_COST:
            return run_lloyd_batch(self.rows, initial_centers, options)
        source = MemorySource(sample)
        options = LloydOptions(LARGE_RUN_MAX_STEPS, options.has_momentum, SHIFT_TOL_FACTOR * tol)
        results = allocate_lloyd_results(
            np.array(initial_centers, sample.dtype, order="C"), sample.n_rows, options.max_steps
        )
        for index, centers in enumerate(initial_centers):
            run = run_lloyd_by_passes(source, centers, metric, options)
            results.centers[index], results.summaries[index] = run.centers, run.summary
            results.labels[index] = run.get_labels(source, metric)
            results.histories[index, : len(run.history)] = run.history
            results.statuses[index] = len(run.history), run.converged, False
        return results

    def improve_run(self, best: LloydRun, max_cost: float, n_passes: int = 0) -> LloydRun:
        """Improve `best` by grow/merge cycles. `n_passes` passes have already been spent from the budget `max_cost`."""
        n_centers = len(best.centers)
        budget = max_cost / estimate_step_cost(self.sample, n_centers) - n_passes
        return run_grow_merge_search(
            self, best, _make_policy(self.sample, n_centers), int(self.rng.integers(2**62)), budget
        )[0]

    def find_best_run(self, initial_centers: np.ndarray, max_cost: float) -> LloydRun:
        """Return the best run from `initial_centers`, (n_runs, n_centers, n_features), within about `max_cost`."""
        results = self.run_candidates(initial_centers)
        return self.improve_run(select_best_run(results), max_cost, count_passes(results))


def compute_run_means(run: LloydRun, metric: KMeansMetric) -> np.ndarray:
    """Return the cluster means of `run` from its summary, without another pass. Momentum moves centers past them."""
    means = np.empty_like(run.centers)
    compute_cluster_means(run.summary, run.centers, metric.has_unit_centers, means)
    return means


def search_centers(
    sample: Chunk, initial_centers: np.ndarray, metric: KMeansMetric, max_cost: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the best centers from `initial_centers`, (n_runs, n_centers, n_features), within about `max_cost`."""
    return compute_run_means(GrowMergeSearch(sample, metric, rng).find_best_run(initial_centers, max_cost), metric)
