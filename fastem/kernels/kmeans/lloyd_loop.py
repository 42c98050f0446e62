"""Lloyd's loop: labels z_i = argmin_k |x_i - c_k|², then centers c_k = Σ w_i x_i / Σ w_i over the rows with z_i = k.

`run_lloyd_loop` has two execution modes. For a small dataset it is compiled, and each thread executes complete runs.
For any other source it runs as Python, and each pass uses all threads or workers. Only `summarize_clusters` and
`update_centers` differ. The `centers` module defines the layout of a summary.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ...engine.blocks import partition_rows
from ...engine.jit import parallel_kernel
from ...engine.jit_functions import generic, jit_allocating, jit_function
from ...engine.memory import load_scalar, store_scalar
from ..rows import MAX_BLOCK_LANES, MAX_FLOAT64_LANES, Rows, round_up_to_multiple
from .assignment import estimate_row_cost
from .centers import (
    apply_momentum,
    compute_cluster_means,
    compute_squared_shift,
    compute_total_sum_of_squares,
    count_empty_clusters,
    sum_summary_column,
)
from .high_drift import NoHighDriftCenters
from .lloyd import (
    N_SCALAR_SUMS,
    SQUARED_ERROR,
    WEIGHT,
    HamerlyBounds,
    compute_gap_decrements,
    reassign_range,
    recenter_sums,
)
from .nearest import DirectSearch
from .transposed import TransposedRows, make_transposed_rows, reassign_transposed

IMPROVEMENT_MULTIPLIER = 12  # a run stops if this multiple of its last improvement would not reach the target
MAX_SCATTER_RATIO = 100  # times the inertia, so that one distant cluster cannot loosen the tolerance
TYPICAL_STEPS = 10  # estimates the cost of a run, to decide whether it justifies a thread


class LloydOptions(NamedTuple):
    """Step and stopping options of a Lloyd run. A run always stops when no center moves."""

    max_steps: int
    has_momentum: bool
    shift_tol: float = 0.0  # on the sum of squared center shifts, relative to the mean feature variance
    improvement_tol: float = 0.0  # on a step's relative improvement; 0 disables this and `target_inertia`
    target_inertia: float = np.inf  # the inertia that the run must improve on


class LloydBackend(Protocol):
    """The data interface of `run_lloyd_loop` in Python mode."""

    def summarize_clusters(self, centers: np.ndarray, is_first: bool) -> np.ndarray: ...

    def update_centers(self, summary: np.ndarray, centers: np.ndarray, new_centers: np.ndarray) -> None: ...


@generic
def summarize_clusters(backend: LloydBackend, centers: np.ndarray, is_first: bool) -> np.ndarray:
    """Assign the rows to `centers` and return the summary: each cluster's sums about its center."""
    return backend.summarize_clusters(centers, is_first)


@generic
def update_centers(backend: LloydBackend, summary: np.ndarray, centers: np.ndarray, new_centers: np.ndarray) -> None:
    """Write the cluster means to `new_centers`, (n_centers, n_features)."""
    backend.update_centers(summary, centers, new_centers)


@jit_allocating
def run_lloyd_loop(
    backend: LloydBackend, centers: np.ndarray, options: LloydOptions, history: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int, bool, bool]:
    """Run Lloyd's algorithm from `centers`, (n_centers, n_features), and write each step's inertia to `history`.

    Return the final centers, their summary, the number of steps, whether the run converged according to `options`,
    and whether any cluster was empty at any step.
    """
    summary = summarize_clusters(backend, centers, True)
    inertia = sum_summary_column(summary, SQUARED_ERROR)
    total_scatter = compute_total_sum_of_squares(summary, centers) if options.shift_tol else 0.0
    n_elements = sum_summary_column(summary, WEIGHT) * centers.shape[1]
    are_all_nonempty = were_always_nonempty = count_empty_clusters(summary) == 0
    last_steps = np.zeros((len(centers) if options.has_momentum else 0, centers.shape[1]))
    n_steps, has_converged = 0, False
    while n_steps < options.max_steps and not has_converged:
        new_centers = np.empty_like(centers)
        update_centers(backend, summary, centers, new_centers)
        shift = compute_squared_shift(summary, centers, new_centers)
        has_converged = shift == 0
        if not has_converged:
            is_small = shift * n_elements <= options.shift_tol * min(total_scatter, MAX_SCATTER_RATIO * inertia)
            if options.has_momentum and are_all_nonempty and not is_small:
                apply_momentum(centers, new_centers, last_steps)
            centers = new_centers
            summary = summarize_clusters(backend, centers, False)
            previous_inertia, inertia = inertia, sum_summary_column(summary, SQUARED_ERROR)
            are_all_nonempty = count_empty_clusters(summary) == 0
            were_always_nonempty = were_always_nonempty and are_all_nonempty
            min_improvement = max(
                options.improvement_tol * inertia, (inertia - options.target_inertia) / IMPROVEMENT_MULTIPLIER
            )
            has_converged = (is_small and are_all_nonempty) or (
                options.improvement_tol > 0 and previous_inertia - inertia <= min_improvement
            )
        history[n_steps] = inertia
        n_steps += 1
    return centers, summary, n_steps, has_converged, not were_always_nonempty


class _CompiledLloydBackend(NamedTuple):
    """The data and buffers of `run_lloyd_loop` in compiled mode. An empty cluster keeps its center."""

    rows: Rows
    transposed: TransposedRows
    bounds: HamerlyBounds
    sums: np.ndarray  # (2, n_centers, n_sums): the totals, then the changes in the current pass
    summary: np.ndarray
    last_centers: np.ndarray
    drifts: np.ndarray


@jit_function
def _copy_rows(source: np.ndarray, target: np.ndarray) -> None:
    for k in range(len(source)):
        for j in range(source.shape[1]):
            store_scalar(target, k * target.shape[1] + j, load_scalar(source, k * source.shape[1] + j))


@summarize_clusters.register(_CompiledLloydBackend)
@jit_allocating
def _summarize_compiled(backend: _CompiledLloydBackend, centers: np.ndarray, is_first: bool) -> np.ndarray:
    """Update the labels and return the summary. If cancellation occurs, recompute the sums about `centers`."""
    rows, transposed, (labels, bound_gaps, reference_points, gap_decrements), sums, summary, last_centers, drifts = (
        backend
    )
    if not len(transposed.tiles):
        compute_gap_decrements(last_centers, centers, drifts, gap_decrements)
    _copy_rows(centers, last_centers)
    while True:
        if is_first:
            _copy_rows(centers, reference_points)
            for index in range(sums.size):
                store_scalar(sums, index, 0.0)
        bounds = HamerlyBounds(labels, bound_gaps, reference_points, gap_decrements[: 0 if is_first else len(centers)])
        if len(transposed.tiles):
            reassign_transposed(rows, transposed, centers, bounds, sums[1])
        else:
            reassign_range(0, len(labels), rows, DirectSearch(centers), NoHighDriftCenters(False), bounds, sums[1])
        is_accurate = recenter_sums(sums[1:], sums[0], reference_points, centers, summary)
        if is_accurate or is_first:
            return summary
        is_first = True


@update_centers.register(_CompiledLloydBackend)
@jit_allocating
def _update_centers_compiled(
    backend: _CompiledLloydBackend, summary: np.ndarray, centers: np.ndarray, new_centers: np.ndarray
) -> None:
    compute_cluster_means(summary, centers, len(backend.rows.scales) > 0, new_centers)


class LloydResults(NamedTuple):
    """The results of several Lloyd runs. The first axis of each array is n_runs."""

    centers: np.ndarray
    summaries: np.ndarray
    labels: np.ndarray
    bound_gaps: np.ndarray  # padded, so that the last register block can be loaded in full
    histories: np.ndarray
    statuses: np.ndarray  # (n_runs, 3): n_steps, has_converged, had_empty_cluster


@jit_allocating
def allocate_lloyd_results(initial_centers: np.ndarray, n_rows: int, max_steps: int) -> LloydResults:
    """Allocate results for runs from `initial_centers`, (n_runs, n_centers, n_features), which the runs overwrite."""
    n_runs, n_centers, d = initial_centers.shape
    return LloydResults(
        initial_centers,
        np.zeros((n_runs, n_centers, round_up_to_multiple(d, MAX_FLOAT64_LANES) + N_SCALAR_SUMS)),
        np.empty((n_runs, n_rows), np.int32),
        np.empty((n_runs, n_rows + MAX_BLOCK_LANES), initial_centers.dtype),
        np.empty((n_runs, max_steps)),
        np.empty((n_runs, 3), np.intp),
    )


class LloydRun(NamedTuple):
    """The result of one Lloyd run."""

    centers: np.ndarray
    summary: np.ndarray
    labels: np.ndarray
    history: np.ndarray
    inertia: float
    has_converged: bool


@jit_allocating
def get_lloyd_run(results: LloydResults, index: int) -> LloydRun:
    """Return run `index` of `results`. Its arrays are views."""
    summary, history = results.summaries[index], results.histories[index][: results.statuses[index, 0]]
    inertia = float(history[-1]) if len(history) else sum_summary_column(summary, SQUARED_ERROR)
    return LloydRun(
        results.centers[index], summary, results.labels[index], history, inertia, results.statuses[index, 1] != 0
    )


@parallel_kernel
def _run_lloyd_kernel(block: int, start: int, stop: int, rows: Rows, options: LloydOptions, out: LloydResults) -> None:
    """Execute runs `start:stop`, reading their initial centers from `out.centers` and writing the results to `out`."""
    n_centers, d = out.centers[0].shape
    width, dtype = round_up_to_multiple(d, MAX_FLOAT64_LANES), out.centers.dtype
    gap_decrements = np.zeros(n_centers + MAX_BLOCK_LANES, dtype)
    reference_points = np.zeros((n_centers, width))
    sums = np.zeros((2, n_centers, width + N_SCALAR_SUMS))
    drifts = np.empty(n_centers)
    transposed = make_transposed_rows(rows, n_centers)
    for run in range(start, stop):
        bounds = HamerlyBounds(out.labels[run], out.bound_gaps[run], reference_points, gap_decrements)
        # The backend stores the most recent centers in `out`, so no final copy is needed.
        backend = _CompiledLloydBackend(rows, transposed, bounds, sums, out.summaries[run], out.centers[run], drifts)
        centers = np.empty_like(out.centers[run])
        _copy_rows(out.centers[run], centers)
        _, _, n_steps, has_converged, had_empty_cluster = run_lloyd_loop(backend, centers, options, out.histories[run])
        out.statuses[run, 0] = n_steps
        out.statuses[run, 1] = has_converged
        out.statuses[run, 2] = had_empty_cluster


def run_lloyd_batch(rows: Rows, initial_centers: np.ndarray, options: LloydOptions) -> LloydResults:
    """Run the compiled Lloyd loop on dense rows from each of `initial_centers`, (n_runs, n_centers, n_features)."""
    n_runs, n_centers, _ = initial_centers.shape
    n_rows = len(rows.data)
    out = allocate_lloyd_results(np.array(initial_centers, rows.data.dtype, order="C"), n_rows, options.max_steps)
    _run_lloyd_kernel(
        partition_rows(n_runs, TYPICAL_STEPS * n_rows * estimate_row_cost(rows, n_centers), grain=1), rows, options, out
    )
    return out
