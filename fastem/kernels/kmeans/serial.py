"""Single-threaded K-means steps on one dense array, for compiled callers.

`X` is (n_rows, n_features), `centers` is (n_centers, n_features), and `labels` is (n_rows,).
"""

import numpy as np

from ...engine.buffers import allocate_scratch
from ...engine.jit import get_block_function, serial_kernel
from ...engine.jit_functions import jit_allocating
from ...engine.memory import get_register_block_lanes, load_scalar, store_scalar
from ..checks import _scan_extremes_kernel
from ..draws import draw_uniform
from ..rows import Rows, fill_index_range, get_row_weight, round_up_to_multiple
from .kmeanspp import _FULL_RUNS, _TRANSPOSE, _run_seeding_kernel, _SeedingState
from .lloyd_loop import LloydOptions, LloydResults, LloydRun, _run_lloyd_kernel, allocate_lloyd_results, get_lloyd_run
from .nearest import BATCH_ROWS, DirectSearch, allocate_nearest_centers, allocate_search_workspace, find_two_nearest

_scan_extremes_block = get_block_function(_scan_extremes_kernel)
_run_seeding_block = get_block_function(_run_seeding_kernel)
_run_lloyd_block = get_block_function(_run_lloyd_kernel)


@serial_kernel
def compute_max_magnitude(values: np.ndarray) -> float:
    """Return the largest absolute value in the C-contiguous array `values`, or infinity if it contains NaN."""
    result = np.zeros((3, 1))
    _scan_extremes_block(0, 0, values.size, values, result)
    return np.inf if result[1, 0] else result[0, 0]


@jit_allocating
def copy_elements(source: np.ndarray, target: np.ndarray) -> None:
    """Copy `source` to the beginning of `target`. Slice assignment would take seconds to compile."""
    for index in range(source.size):
        store_scalar(target, index, load_scalar(source, index))


@serial_kernel
def label_rows(X: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> None:
    """Write the index of each row's nearest center to `labels`."""
    rows = Rows(X, np.empty(0), np.empty(0, X.dtype))
    search = DirectSearch(centers)
    workspace = allocate_search_workspace(search)
    nearest = allocate_nearest_centers(centers)
    row_indices = np.empty(BATCH_ROWS, np.intp)
    for first in range(0, len(X), BATCH_ROWS):
        count = min(BATCH_ROWS, len(X) - first)
        fill_index_range(row_indices, first, count)
        find_two_nearest(search, rows, row_indices, count, workspace, nearest)
        copy_elements(nearest.labels[:count], labels[first:])


@jit_allocating
def select_kmeanspp_centers_serial(rows: Rows, n_centers: int, n_trials: int, seed: int) -> np.ndarray:
    """Return centers selected by greedy k-means++, with `n_trials` candidates per center (a multiple of 4)."""
    X = rows.data
    n_rows, d = X.shape
    width = get_register_block_lanes(X)
    size = round_up_to_multiple(n_rows, width)
    seeding = _SeedingState(
        allocate_scratch(size * d + 4 * width, X),
        np.zeros(size, X.dtype),
        np.empty((1, n_centers, n_trials)),
        np.empty((1, n_centers), np.intp),
        np.zeros((1, size), X.dtype),
        np.empty((1, n_trials), np.intp),
        np.zeros((1, n_trials, d), X.dtype),
        np.empty((1, n_trials, size), X.dtype),
        np.zeros((1, n_trials, size // width)),
    )
    total_weight = 0.0
    for i in range(n_rows):
        total_weight += get_row_weight(rows, i)
    for i in range(n_rows):
        seeding.weights[i] = get_row_weight(rows, i) / total_weight
        seeding.min_distances[0, i] = 1
        seeding.trial_inertias[0, 0, i // width] += seeding.weights[i]
    for index in range(seeding.uniforms.size):
        store_scalar(seeding.uniforms, index, draw_uniform(seed, index))
    for task in (_TRANSPOSE, _FULL_RUNS):
        _run_seeding_block(0, 0, 1, task, rows, seeding, 0, 0)
    centers = np.empty((n_centers, d), X.dtype)
    for k in range(n_centers):
        copy_elements(X[seeding.seeds[0, k]], centers[k])
    return centers


@jit_allocating
def run_lloyd_batch_serial(rows: Rows, initial_centers: np.ndarray, options: LloydOptions) -> LloydResults:
    """Run Lloyd's loop from each of `initial_centers`, (n_runs, n_centers, n_features), which is overwritten.

    An empty cluster keeps its center.
    """
    out = allocate_lloyd_results(initial_centers, len(rows.data), options.max_steps)
    _run_lloyd_block(0, 0, len(initial_centers), rows, options, out)
    return out


@jit_allocating
def run_lloyd_serial(rows: Rows, initial_centers: np.ndarray, options: LloydOptions) -> LloydRun:
    """Run `run_lloyd_batch_serial` from one set of `initial_centers`, (n_centers, n_features)."""
    return get_lloyd_run(
        run_lloyd_batch_serial(
            rows, initial_centers.reshape(1, len(initial_centers), initial_centers.shape[1]), options
        ),
        0,
    )


@serial_kernel
def run_lloyd_in_place(X: np.ndarray, centers: np.ndarray, max_steps: int, labels: np.ndarray) -> float:
    """Run Lloyd's loop without momentum until no center moves. Overwrite `centers` and `labels`; return the inertia."""
    run = run_lloyd_serial(
        Rows(X, np.empty(0), np.empty(0, X.dtype)), centers, LloydOptions(max_steps, False, 0.0, 0.0, np.inf)
    )
    copy_elements(run.labels, labels)
    return run.inertia
