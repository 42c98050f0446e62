"""Running statistics of a mini-batch fit: early-stopping state, and moments of the rows' squared distances."""

from typing import NamedTuple

import numpy as np

from ...engine.jit import serial_kernel
from ...engine.jit_functions import jit_function, jit_inline
from ...engine.memory import load_scalar
from ..rows import Rows, get_row_weight

MIN_IMPROVEMENT = 1e-6  # a smaller relative decrease of the inertia does not count as an improvement

# Indices into `BatchMonitor.statistics`. INERTIA and SQUARED_WEIGHT are unclipped sums over the rows.
(
    WEIGHT,
    CLIPPED_SUM,
    CLIPPED_SQUARE_SUM,
    INERTIA,
    SQUARED_WEIGHT,
    N_BATCHES,
    SMOOTHED_INERTIA,
    MIN_INERTIA,
    N_NO_IMPROVEMENT,
    HAS_STALLED,
) = range(10)
N_STATISTICS = 10


class BatchMonitor(NamedTuple):
    """The mutable `statistics`, (N_STATISTICS,), and the options that control their updates."""

    statistics: np.ndarray
    clip_threshold: float = 0.0  # for squared distances; 0 disables their moments
    smoothing: float = 1.0
    max_no_improvement: float = np.inf
    min_batches: float = 0.0


@jit_inline
def accumulate_distances(
    monitor: BatchMonitor, rows: Rows, first: int, squared_distances: np.ndarray, count: int
) -> float:
    """Add `count` rows from index `first`, with squared distances q, to the statistics. Return their inertia, Σ w q.

    With c = min(q, clip_threshold), the moments are Σ w, Σ w c and Σ w c².
    """
    statistics, inertia = monitor.statistics, 0.0
    if monitor.clip_threshold:
        weight = squared_weight = clipped = clipped_squares = 0.0
        for r in range(count):
            row_weight = get_row_weight(rows, first + r)
            value = min(load_scalar(squared_distances, r), monitor.clip_threshold)
            weight += row_weight
            squared_weight += row_weight * row_weight
            clipped += row_weight * value
            clipped_squares += row_weight * value * value
            inertia += row_weight * load_scalar(squared_distances, r)
        statistics[WEIGHT] += weight
        statistics[SQUARED_WEIGHT] += squared_weight
        statistics[CLIPPED_SUM] += clipped
        statistics[CLIPPED_SQUARE_SUM] += clipped_squares
    else:
        for r in range(count):
            inertia += get_row_weight(rows, first + r) * load_scalar(squared_distances, r)
    statistics[INERTIA] += inertia
    return inertia


@serial_kernel
def accumulate_all_distances(monitor: BatchMonitor, rows: Rows, squared_distances: np.ndarray) -> None:
    """Call `accumulate_distances` on all rows, from Python. `squared_distances` is (n_rows,)."""
    accumulate_distances(monitor, rows, 0, squared_distances, len(squared_distances))


@jit_function
def record_batch(monitor: BatchMonitor, inertia: float) -> bool:
    """Update the moving average of `inertia`. Return True after `max_no_improvement` batches without a new minimum.

    The update is smoothed += smoothing (inertia - smoothed). As in scikit-learn, the first batch is excluded, since
    it measures only the initialization.
    """
    statistics = monitor.statistics
    statistics[N_BATCHES] += 1
    is_initial = statistics[N_BATCHES] <= 2
    statistics[SMOOTHED_INERTIA] += (1.0 if is_initial else monitor.smoothing) * (
        inertia - statistics[SMOOTHED_INERTIA]
    )
    if is_initial or statistics[SMOOTHED_INERTIA] < statistics[MIN_INERTIA] * (1 - MIN_IMPROVEMENT):
        statistics[MIN_INERTIA] = statistics[SMOOTHED_INERTIA]
        statistics[N_NO_IMPROVEMENT] = 0
    else:
        statistics[N_NO_IMPROVEMENT] += 1
    has_stalled = (
        statistics[N_NO_IMPROVEMENT] >= monitor.max_no_improvement and statistics[N_BATCHES] >= monitor.min_batches
    )
    statistics[HAS_STALLED] = has_stalled
    return has_stalled
