"""Single-pass scans of the input, limited by memory bandwidth."""

from typing import Any

import numpy as np

from ..engine.blocks import partition_rows
from ..engine.jit import parallel_kernel
from ..engine.memory import (
    broadcast_scalar,
    get_cache_line_length,
    get_register_lanes,
    load_masked_vector,
    prefetch_element,
)
from ..engine.simd import compute_abs, reduce_max, reduce_min, select_lanes, select_max, select_min
from .rows import get_row_entry, get_row_span

PREFETCH_CACHE_LINES = 128  # far enough ahead to hide the memory latency


@parallel_kernel
def _scan_extremes_kernel(block: int, start: int, stop: int, values: np.ndarray, result: np.ndarray) -> None:
    """Update `result[:, block]` from `values[start:stop]`: the largest magnitude, a NaN flag and -min(values, 0).

    `values` is 1-D and `result` is (3, n_blocks).
    """
    largest = nan_flags = smallest = broadcast_scalar(values, 0)
    for offset in range(start, stop, get_register_lanes(values)):
        prefetch_element(values, offset + PREFETCH_CACHE_LINES * get_cache_line_length(values))
        x = load_masked_vector(values, values, offset, stop - offset)
        largest = select_max(compute_abs(x), largest)
        nan_flags, smallest = select_lanes(x == x, nan_flags, 1), select_min(x, smallest)
    result[0, block] = max(result[0, block], reduce_max(largest))
    result[1, block] = max(result[1, block], reduce_max(nan_flags))
    result[2, block] = max(result[2, block], -reduce_min(smallest))


def scan_extremes(values: np.ndarray) -> tuple[float, bool, bool]:
    """Return (largest magnitude, contains NaN, contains a negative number) for the 1-D array `values`."""
    partition = partition_rows(len(values), -32)  # offsets most of ROW_OVERHEAD_COST: these are scalars
    result = np.zeros((3, partition.n_blocks))
    _scan_extremes_kernel(partition, values, result)
    largest, nan_flags, negatives = result.tolist()
    return max(largest), any(nan_flags), any(negatives)


@parallel_kernel
def _compute_inverse_norms_kernel(block: int, start: int, stop: int, data: Any, out: np.ndarray) -> None:
    """Write the inverse norms of rows `start:stop` of dense or CSR `data` to `out`, (n_rows,)."""
    for i in range(start, stop):
        first, end = get_row_span(data, i)
        squared_norm = np.float64(0)
        for position in range(first, end):
            squared_norm += get_row_entry(data, first, position)[1] ** 2
        out[i] = 1 / np.sqrt(squared_norm) if squared_norm > 0 else 0


def compute_inverse_norms(data: Any, dtype: np.dtype, row_size: float) -> np.ndarray:
    """Return 1 / Euclidean norm for each row of dense or CSR `data`, (n_rows,); 0 for a zero row.

    `row_size`, the mean number of stored entries per row, is used only to estimate the cost.
    """
    out = np.empty(data.shape[0], dtype)
    _compute_inverse_norms_kernel(partition_rows(len(out), 30 * row_size), data, out)
    return out
