"""Grow/merge local search for K-means: add centers, then merge the closest (Fritzke, 2020, "Breathing K-Means").

The first cycles split the clusters whose splits reduce the inertia most, which recovers missed clusters. Once splits
stop improving it, centers are added at random where the error is large. Removing any rule here raised the inertia or
the cost on synthetic problems.

`run_grow_merge_search` has two execution modes. For many small datasets it is compiled, and each thread runs
complete searches. For one sample it runs as Python, and threads share its runs or passes. Only
`run_lloyd_candidates` differs.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ...engine.jit_functions import generic, jit_allocating, jit_function
from ..rows import Rows
from .growth import grow_at_random, grow_by_splits
from .lloyd import SQUARED_ERROR, WEIGHT
from .lloyd_loop import LloydOptions, LloydResults, LloydRun, get_lloyd_run
from .merges import merge_closest_clusters

SMALL_RUN_MAX_STEPS = 100
TOL, COARSE_TOL = 1e-4, 1e-3  # for a run that is scored, and for one that is only the input of a merge

# No cycle can improve the inertia if the lowest merge cost exceeds these multiples of the largest cluster error, or of
# the best split's improvement.
MAX_COST_TO_ERROR_RATIO, MAX_COST_TO_IMPROVEMENT_RATIO = 6.0, 4.0

# Relative changes of the inertia.
ROUNDING_RTOL = 1e-6  # float32 rounding, so that float32 and float64 select the same runs
TIE_RTOL = 4e-4  # a trial this close to the incumbent has found the same optimum or an equivalent one
SIGNIFICANT_CHANGE = 2 * TIE_RTOL

# A cycle that improves the inertia by this fraction of the lowest merge cost has relocated a center, so more clusters
# may be missed. A fraction of the inertia would not do, since within-cluster noise makes that grow with n_features.
RELOCATION_FRACTION = 1 / 4


class GrowMergePolicy(NamedTuple):
    """Which grow/merge cycles are tried, and when the random ones stop."""

    allows_splits: bool
    n_runs: int  # runs per random cycle; the best one is the cycle's result
    max_no_improvement: int  # trials without a significant improvement
    max_ties: int  # consecutive trials that tie with the incumbent
    small_change_penalty: int  # failures counted for a trial that barely changes the inertia


class GrowMergeBackend(Protocol):
    """The data interface of `run_grow_merge_search` in Python mode."""

    rows: Rows

    def run_candidates(self, initial_centers: np.ndarray, tol: float, target: float) -> LloydResults: ...


@generic
def run_lloyd_candidates(
    backend: GrowMergeBackend, initial_centers: np.ndarray, tol: float, target: float
) -> LloydResults:
    """Run Lloyd's algorithm from each of `initial_centers`, (n_runs, n_centers, n_features).

    A run may stop early if it is unlikely to reach the inertia `target`.
    """
    return backend.run_candidates(initial_centers, tol, target)


@jit_function
def make_small_run_options(rows: Rows, tol: float, target: float) -> LloydOptions:
    """Return the options for a run on a small dataset. Momentum is disabled for unit-norm centers."""
    return LloydOptions(SMALL_RUN_MAX_STEPS, len(rows.scales) == 0, 0.0, tol, target)


@jit_function
def count_passes(results: LloydResults) -> int:
    """Return the total number of passes over the rows in `results`: one per step, plus one per run."""
    n_passes = 0
    for run in range(len(results.statuses)):
        n_passes += int(results.statuses[run, 0]) + 1
    return n_passes


@jit_allocating
def select_best_run(results: LloydResults) -> LloydRun:
    """Return the run with the lowest inertia. Ties within ROUNDING_RTOL go to the first, so rounding has no effect."""
    best = get_lloyd_run(results, 0)
    for index in range(1, len(results.centers)):
        candidate = get_lloyd_run(results, index)
        if candidate.inertia < best.inertia * (1 - ROUNDING_RTOL):
            best = candidate
    return best


@jit_allocating
def _merge_by_summary(centers: np.ndarray, summary: np.ndarray, out: np.ndarray) -> float:
    return merge_closest_clusters(centers, summary[:, WEIGHT].copy(), out)


@jit_allocating
def _run_grow_merge_cycle(backend: GrowMergeBackend, grown_centers: np.ndarray, best: LloydRun) -> tuple[LloydRun, int]:
    """Run Lloyd from `grown_centers`, (n_runs, n_grown, n_features), merge down to the size of `best`, and rerun it.

    Return the best resulting run and the number of passes.
    """
    coarse_results = run_lloyd_candidates(backend, grown_centers, COARSE_TOL, np.inf)
    merged_centers = np.empty((len(grown_centers), len(best.centers), grown_centers.shape[2]), grown_centers.dtype)
    for run in range(len(grown_centers)):
        _merge_by_summary(coarse_results.centers[run], coarse_results.summaries[run], merged_centers[run])
    results = run_lloyd_candidates(backend, merged_centers, TOL, best.inertia)
    return select_best_run(results), count_passes(coarse_results) + count_passes(results)


@jit_allocating
def run_grow_merge_search(
    backend: GrowMergeBackend, best: LloydRun, policy: GrowMergePolicy, seed: int, budget: float
) -> tuple[LloydRun, int]:
    """Improve the run `best` by grow/merge cycles, using about `budget` passes over the rows.

    Return the best run found and the number of passes used.
    """
    n_centers, d = best.centers.shape
    # with more at once, a loss in one region cancels an improvement in another
    max_added = min(n_centers // 3 + 1, 4 + n_centers // 25)
    center_buffer = np.empty(policy.n_runs * 2 * n_centers * d, best.centers.dtype)
    n_passes = n_failures = n_ties = 0
    should_split, is_improved, min_merge_cost = policy.allows_splits, True, 0.0
    # Splits recover missed clusters, which justifies any cost, so they ignore the failure limits and the budget.
    while should_split or (n_failures < policy.max_no_improvement and n_ties < policy.max_ties and n_passes < budget):
        if is_improved:
            min_merge_cost = _merge_by_summary(best.centers, best.summary, np.empty_like(best.centers))
            if (
                n_centers == 1
                or best.inertia <= 0
                or min_merge_cost > MAX_COST_TO_ERROR_RATIO * max(best.summary[:, SQUARED_ERROR])
            ):
                break
        seed += 1
        n_runs = 1 if should_split else policy.n_runs
        if should_split:
            # Adjacent centers move and offset part of a merge's cost; with few centers there are few of those.
            min_improvement = min_merge_cost / min(MAX_COST_TO_IMPROVEMENT_RATIO, n_centers - 1)
            n_grown = grow_by_splits(
                backend.rows, best.labels, best.centers, min_merge_cost, min_improvement, seed, center_buffer
            )
        else:
            n_grown = grow_at_random(backend.rows, best.labels, best.centers, n_runs, max_added, seed, center_buffer)
        if not n_grown:
            break
        trial, n_cycle_passes = _run_grow_merge_cycle(
            backend, center_buffer[: n_runs * n_grown * d].reshape(n_runs, n_grown, d), best
        )
        n_passes += n_cycle_passes
        change = trial.inertia / best.inertia - 1
        if not should_split:
            n_failures += 1 if change > SIGNIFICANT_CHANGE else policy.small_change_penalty
            n_failures = 0 if change < -SIGNIFICANT_CHANGE else n_failures
            n_ties = n_ties + 1 if abs(change) < TIE_RTOL else 0
        is_improved = change < -ROUNDING_RTOL
        has_relocated = is_improved and best.inertia - trial.inertia > RELOCATION_FRACTION * min_merge_cost
        should_split = policy.allows_splits and has_relocated
        if is_improved:
            best = trial
    return best, n_passes
