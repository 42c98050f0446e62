"""Per-feature statistics from which the variance floors of a Gaussian mixture are derived."""

import numpy as np

from ...engine.jit import serial_kernel
from ...engine.memory import (
    accumulate_vector,
    get_register_lanes,
    load_masked_vector,
    load_scalar,
    load_vector,
    store_scalar,
    store_vector,
)
from ...engine.simd import compute_abs, select_lanes, select_min
from ..cholesky import invert_cholesky
from ..rows import MAX_FLOAT64_LANES, Rows, get_row_weight

REFERENCE_POINT, LAST_VALUE, WEIGHT, FIRST_MOMENT, SECOND_MOMENT, MIN_STEP = range(6)  # row indices of `statistics`
ARITHMETIC_NOISE = 1e-13  # values with a smaller relative difference are equal up to floating-point error
MIN_VARIANCE_FRACTION = 1e-14  # of a feature's variance: the residual that rounding errors leave


@serial_kernel
def accumulate_feature_statistics(rows: Rows, statistics: np.ndarray) -> None:
    """Accumulate each feature's observed weight, moments about its first value, and minimum step between adjacent rows.

    `statistics` is (6, d padded to MAX_FLOAT64_LANES). Initialize its rows to NaN, NaN, 0, 0, 0 and infinity.
    """
    (n_rows, d), padded_width = rows.data.shape, statistics.shape[1]
    for i in range(n_rows):
        weight = get_row_weight(rows, i)
        if weight == 0:
            continue
        for j in range(0, d, get_register_lanes(statistics)):
            x = load_masked_vector(statistics, rows.data, i * d + j, d - j)
            reference_point = load_vector(statistics, REFERENCE_POINT * padded_width + j)
            last = load_vector(statistics, LAST_VALUE * padded_width + j)
            reference_point = select_lanes(reference_point == reference_point, reference_point, x)
            step = compute_abs(x - last)
            delta = select_lanes(x == x, x - reference_point, 0)
            store_vector(statistics, REFERENCE_POINT * padded_width + j, reference_point)
            store_vector(statistics, LAST_VALUE * padded_width + j, select_lanes(x == x, x, last))
            accumulate_vector(statistics, WEIGHT * padded_width + j, select_lanes(x == x, x * 0 + weight, 0))
            accumulate_vector(statistics, FIRST_MOMENT * padded_width + j, delta * weight)
            accumulate_vector(statistics, SECOND_MOMENT * padded_width + j, delta * delta * weight)
            step = select_lanes(step > compute_abs(x) * ARITHMETIC_NOISE, step, np.inf)
            store_vector(
                statistics,
                MIN_STEP * padded_width + j,
                select_min(step, load_vector(statistics, MIN_STEP * padded_width + j)),
            )


@serial_kernel
def find_min_gaps(sorted_columns: np.ndarray, gaps: np.ndarray, n_values: np.ndarray) -> None:
    """Write each feature's minimum gap between distinct values to `gaps`, (d,), and their count to `n_values`, (d,).

    `sorted_columns` is (d, n_rows), with each row in ascending order.
    """
    for j in range(len(sorted_columns)):
        column, min_gap, count = sorted_columns[j], np.inf, 1
        for i in range(1, len(column)):
            gap = np.float64(load_scalar(column, i)) - load_scalar(column, i - 1)
            is_distinct = gap > ARITHMETIC_NOISE * abs(load_scalar(column, i))
            min_gap, count = min(min_gap, gap if is_distinct else np.inf), count + is_distinct
        gaps[j], n_values[j] = min_gap, count


@serial_kernel
def compute_unexplained_fractions(X: np.ndarray, weights: np.ndarray, fractions: np.ndarray) -> None:
    """Write the fraction of each feature's variance that linear regression on other features leaves unexplained.

    `X` is (n_rows, d) and `weights` is (n_rows,). Row 0 of `fractions`, (2, d), conditions on the earlier features,
    and row 1 on all others.
    """
    n_rows, d = X.shape
    means, deltas, products, total = np.zeros(d), np.empty(d), np.zeros(d * d), 0.0
    for i in range(n_rows):
        total += weights[i]
        for j in range(d):
            means[j] += weights[i] * (np.float64(X[i, j]) - X[0, j])
    for i in range(n_rows):
        for j in range(d):
            deltas[j] = np.float64(X[i, j]) - X[0, j] - means[j] / total
            factor = deltas[j] * (weights[i] / total)
            for c in range(j + 1):
                store_scalar(products, j * d + c, load_scalar(products, j * d + c) + factor * load_scalar(deltas, c))
    floors, inverse = np.empty(d), np.empty(d * d + MAX_FLOAT64_LANES)
    for j in range(d):
        deltas[j] = 1 / np.sqrt(products[j * d + j]) if products[j * d + j] > 0 else 0.0
        for c in range(j):
            products[j * d + c] *= deltas[j] * deltas[c]
        products[j * d + j], floors[j] = 1.0, MIN_VARIANCE_FRACTION
    invert_cholesky(products, 0, d, floors, inverse, deltas)
    for j in range(d):
        precision = 0.0
        for c in range(j, d):
            precision += inverse[c * d + j] ** 2
        fractions[0, j], fractions[1, j] = 1 / inverse[j * d + j] ** 2, 1 / precision
