"""Optimal segmentation of sorted values with a penalty λ per segment: F(j) = min_{i<j} F(i) + E(i, j) + λ.

E(i, j) = Σ w (x - mean)² over values i to j - 1. It satisfies the quadrangle inequality, so if a later start is
better than an earlier one for some end, it is better for all later ends (Hirschberg and Larmore, 1987).

E is a small difference of large sums, so each prefix sum is a double-double (high + low) with about 32 digits. Two
segmentations are distinguishable if their errors differ by more than 1e-30 of Σ w x², summed from the middle value
out to their breakpoints. `fixed_breakpoints` divide the values into sections, each with its own prefix sums and
middle value.

`values` and `weights` are (n_values,), and `prefix_sums` is (n_values + n_sections, N_PREFIX_COLUMNS).
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from ...engine.jit import serial_kernel
from ...engine.jit_functions import jit_allocating, jit_function, jit_inline
from ...engine.memory import load_scalar, store_scalar

WEIGHTS, SUMS, SQUARE_SUMS, N_PREFIX_COLUMNS = 0, 2, 4, 6  # columns of the (high, low) pairs for Σ w, Σ w x and Σ w x²
TIE_RTOL = 2.0**-50  # relative error that is attributable to rounding


@intrinsic
def _multiply_add_fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c with a single rounding on every CPU, which `simd.multiply_add` does not guarantee."""
    return types.float64(*[types.float64] * 3), lambda _, builder, __, args: builder.fma(*args)


@jit_inline
def _compute_two_sum(a: float, b: float) -> tuple[float, float]:
    """Return the rounded sum a + b and its rounding error (Knuth's two-sum)."""
    high = a + b
    rounded_b = high - a
    return high, (a - (high - rounded_b)) + (b - rounded_b)


@jit_function
def _add_value(prefix_sums: np.ndarray, source: int, target: int, x: float, weight: float) -> None:
    """Set prefix_sums[target] = prefix_sums[source] + (w, w x, w x²)."""
    high, low = weight, 0.0
    for column in range(0, N_PREFIX_COLUMNS, 2):
        summed, rounding_error = _compute_two_sum(prefix_sums[source, column], high)
        prefix_sums[target, column], prefix_sums[target, column + 1] = _compute_two_sum(
            summed, rounding_error + low + prefix_sums[source, column + 1]
        )
        low = _multiply_add_fused(high, x, -(high * x)) + low * x
        high *= x


@jit_function
def _compute_section_sums(values: np.ndarray, weights: np.ndarray, prefix_sums: np.ndarray) -> None:
    """Fill `prefix_sums` so that row j - row i = Σ (w, w x, w x²) over values i to j - 1.

    x is relative to the middle value. The sums accumulate outward from it, so an outlier does not affect the sums of
    values nearer the middle.
    """
    middle = len(values) // 2
    for column in range(N_PREFIX_COLUMNS):
        prefix_sums[middle, column] = 0.0
    for i in range(middle, len(values)):
        _add_value(prefix_sums, i, i + 1, values[i] - values[middle], weights[i])
    for i in range(middle - 1, -1, -1):
        _add_value(prefix_sums, i + 1, i, values[i] - values[middle], -weights[i])


@serial_kernel
def compute_prefix_sums(
    values: np.ndarray, weights: np.ndarray, fixed_breakpoints: np.ndarray, prefix_sums: np.ndarray
) -> float:
    """Fill `prefix_sums`, where section p starts at row `fixed_breakpoints[p] + p`.

    Return Σ w x², with x relative to the middle value of its section.
    """
    sum_of_squares = 0.0
    for p in range(len(fixed_breakpoints) - 1):
        first, stop = fixed_breakpoints[p], fixed_breakpoints[p + 1]
        _compute_section_sums(values[first:stop], weights[first:stop], prefix_sums[first + p :])
        sum_of_squares += prefix_sums[stop + p, SQUARE_SUMS] - prefix_sums[first + p, SQUARE_SUMS]
    return sum_of_squares


@jit_inline
def _compute_range_sum(prefix_sums: np.ndarray, i: int, j: int, column: int) -> tuple[float, float]:
    """Return `prefix_sums[j] - prefix_sums[i]` for the pair at `column`, as (high, low)."""
    high, rounding_error = _compute_two_sum(
        load_scalar(prefix_sums, j * N_PREFIX_COLUMNS + column),
        -load_scalar(prefix_sums, i * N_PREFIX_COLUMNS + column),
    )
    return high, rounding_error + (
        load_scalar(prefix_sums, j * N_PREFIX_COLUMNS + column + 1)
        - load_scalar(prefix_sums, i * N_PREFIX_COLUMNS + column + 1)
    )


@jit_inline
def _compute_segment_error(prefix_sums: np.ndarray, i: int, j: int) -> float:
    """Return E(i, j) = (Q - m S) - m (S - m W), where W = Σ w, S = Σ w x, Q = Σ w x² and m = S / W."""
    weight, weight_low = _compute_range_sum(prefix_sums, i, j, WEIGHTS)
    total, total_low = _compute_range_sum(prefix_sums, i, j, SUMS)
    square_sum, square_sum_low = _compute_range_sum(prefix_sums, i, j, SQUARE_SUMS)
    if j == i + 1 or weight + weight_low <= 0:
        return 0.0
    mean = (total + total_low) / (weight + weight_low)
    scatter = _multiply_add_fused(-mean, total, square_sum) + _multiply_add_fused(-mean, total_low, square_sum_low)
    residual = _multiply_add_fused(-mean, weight, total) + _multiply_add_fused(-mean, weight_low, total_low)
    return max(scatter - mean * residual, 0.0)


class _PrefixSolutions(NamedTuple):
    """F(j) = errors[j] + λ counts[j]. The terms are stored separately, so a large λ does not round off the errors."""

    errors: np.ndarray
    counts: np.ndarray
    penalty: float


@jit_inline
def _is_later_start_better(prefix_sums: np.ndarray, best: _PrefixSolutions, late: int, early: int, end: int) -> bool:
    """Return whether starting the last segment before `end` at `late` is at least as good as at `early`.

    Ties go to `late`, so that rounding cannot reverse the result where an outlier dominates both errors.
    """
    late_error = load_scalar(best.errors, late) + _compute_segment_error(prefix_sums, late, end)
    early_error = load_scalar(best.errors, early) + _compute_segment_error(prefix_sums, early, end)
    penalty_saved = best.penalty * (load_scalar(best.counts, early) - load_scalar(best.counts, late))
    return late_error - early_error <= penalty_saved + TIE_RTOL * early_error


@jit_function
def _find_crossover(prefix_sums: np.ndarray, best: _PrefixSolutions, late: int, early: int, lower: int) -> int:
    """Return the first end after `lower` at which `late` is better than `early`, or `len(prefix_sums)`.

    The result is usually close to `lower`, so the search is exponential.
    """
    upper, step = len(prefix_sums), 1
    while upper - lower > 1:
        end = min(lower + step, (lower + upper) // 2)
        if _is_later_start_better(prefix_sums, best, late, early, end):
            upper = end
        else:
            lower = end
            step *= 2
    return upper


@jit_allocating
def _split_section(prefix_sums: np.ndarray, penalty: float, breakpoints: np.ndarray) -> int:
    """Write the optimal breakpoints of one section to `breakpoints`, and return the number of segments."""
    n = len(prefix_sums) - 1
    best = _PrefixSolutions(np.empty(n + 1), np.empty(n + 1, np.int32), penalty)
    parents = np.empty(n + 1, np.int32)
    # A queue of the segment starts that may still be optimal, each with the first end for which it is.
    starts, crossovers = np.empty(n + 1, np.int32), np.empty(n + 1, np.int32)
    best.errors[0] = best.counts[0] = starts[0] = crossovers[0] = 0
    head = tail = 0
    for j in range(1, n + 1):
        if head < tail and load_scalar(crossovers, head + 1) <= j:
            head += 1
        start = np.intp(load_scalar(starts, head))
        store_scalar(parents, j, start)
        store_scalar(best.errors, j, load_scalar(best.errors, start) + _compute_segment_error(prefix_sums, start, j))
        store_scalar(best.counts, j, load_scalar(best.counts, start) + 1)
        if j == n or not _is_later_start_better(prefix_sums, best, j, np.intp(load_scalar(starts, tail)), n):
            continue
        crossover = j + 1
        while tail >= head:
            early, end = np.intp(load_scalar(starts, tail)), max(load_scalar(crossovers, tail), j + 1)
            if not _is_later_start_better(prefix_sums, best, j, early, end):
                crossover = _find_crossover(prefix_sums, best, j, early, end)
                break
            tail -= 1
        tail += 1
        store_scalar(starts, tail, j)
        store_scalar(crossovers, tail, crossover)
    count = int(best.counts[n])
    breakpoints[count] = n
    for k in range(count, 0, -1):
        breakpoints[k - 1] = parents[breakpoints[k]]
    return count


@serial_kernel
def find_optimal_breakpoints(
    prefix_sums: np.ndarray, fixed_breakpoints: np.ndarray, penalty: float, breakpoints: np.ndarray
) -> int:
    """Minimize Σ E + λ m over all segmentations into m segments, for any m. Write `breakpoints[:m + 1]`; return m."""
    count = 0
    for p in range(len(fixed_breakpoints) - 1):
        n_new = _split_section(
            prefix_sums[fixed_breakpoints[p] + p : fixed_breakpoints[p + 1] + p + 1], penalty, breakpoints[count:]
        )
        for k in range(count, count + n_new + 1):
            breakpoints[k] += fixed_breakpoints[p]
        count += n_new
    return count


@serial_kernel
def sum_segment_errors(prefix_sums: np.ndarray, fixed_breakpoints: np.ndarray, breakpoints: np.ndarray) -> float:
    """Return Σ_k E(breakpoints[k], breakpoints[k + 1]). `breakpoints` must include `fixed_breakpoints`."""
    error, p = 0.0, 0
    for k in range(len(breakpoints) - 1):
        p += breakpoints[k] == fixed_breakpoints[p + 1]
        error += _compute_segment_error(prefix_sums, breakpoints[k] + p, breakpoints[k + 1] + p)
    return error


@serial_kernel
def compute_segment_means(values: np.ndarray, weights: np.ndarray, breakpoints: np.ndarray, out: np.ndarray) -> float:
    """Write each segment's mean and weight to `out`, (2, n_segments). Return Σ E, computed without the prefix sums."""
    error = 0.0
    for k in range(len(breakpoints) - 1):
        first = values[breakpoints[k]]  # sums are relative to it, so a large offset loses no digits
        weight = offset = 0.0
        for i in range(breakpoints[k], breakpoints[k + 1]):
            weight += load_scalar(weights, i)
            offset += load_scalar(weights, i) * (load_scalar(values, i) - first)
        offset /= weight
        for i in range(breakpoints[k], breakpoints[k + 1]):
            error += load_scalar(weights, i) * (load_scalar(values, i) - first - offset) ** 2
        out[0, k], out[1, k] = first + offset, weight
    return error
