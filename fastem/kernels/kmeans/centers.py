"""Center updates and convergence statistics between two passes of Lloyd's algorithm.

`summary` is a float64 array of shape (n_centers, padded n_features + N_SCALAR_SUMS). For cluster k with center c_k,
it holds the offset sum s_k = Σ w (x - c_k), the error E_k = Σ w |x - c_k|², the weight W_k = Σ w, and the row count.
Arrays of centers are (n_centers, n_features).
"""

import numpy as np

from ...engine.jit import serial_kernel
from ...engine.memory import broadcast_scalar, get_register_lanes, load_masked_vector, load_scalar, store_scalar
from ...engine.simd import add_square, multiply_add, reduce_sum, select_lanes
from .lloyd import COUNT, SQUARED_ERROR, WEIGHT

MOMENTUM = 0.7
MAX_OVERSHOOT = 0.95  # relative to the distance to the mean; below 1, the inertia still decreases
MIN_COSINE = 0.2  # between consecutive steps of a center, for momentum to apply


@serial_kernel
def sum_summary_column(summary: np.ndarray, column: int) -> float:
    """Return the sum of `summary[:, column]`: the inertia for SQUARED_ERROR, or the total weight for WEIGHT."""
    result = 0.0
    for k in range(len(summary)):
        result += summary[k, column]
    return result


@serial_kernel
def count_empty_clusters(summary: np.ndarray) -> int:
    n_empty = 0
    for k in range(len(summary)):
        n_empty += summary[k, COUNT] == 0
    return n_empty


@serial_kernel
def compute_total_sum_of_squares(summary: np.ndarray, centers: np.ndarray) -> float:
    """Return Σ w |x - m|² = Σ_k E_k + (c_k - m) . (2 s_k + W_k (c_k - m)), where m is the mean of all rows."""
    n_centers, d = centers.shape
    width, weight, sums = summary.shape[1], 1e-300, np.zeros(d)
    for k in range(n_centers):
        cluster_weight = summary[k, WEIGHT]
        weight += cluster_weight
        for j in range(d):
            store_scalar(
                sums,
                j,
                load_scalar(sums, j)
                + cluster_weight * load_scalar(centers, k * d + j)
                + load_scalar(summary, k * width + j),
            )
    between = broadcast_scalar(sums, 0)
    for k in range(n_centers):
        for j in range(0, d, get_register_lanes(sums)):
            difference = load_masked_vector(sums, centers, k * d + j, d - j) - load_masked_vector(
                sums, sums, j, d - j
            ) * (1 / weight)
            offsets = load_masked_vector(sums, summary, k * width + j, d - j)
            between = multiply_add(difference, offsets * 2 + difference * summary[k, WEIGHT], between)
    return sum_summary_column(summary, SQUARED_ERROR) + reduce_sum(between)


@serial_kernel
def compute_cluster_means(summary: np.ndarray, centers: np.ndarray, has_unit_norm: bool, out: np.ndarray) -> None:
    """Write out_k = c_k + s_k / W_k, normalized if `has_unit_norm`. An empty cluster keeps its center."""
    n_centers, d = centers.shape
    width = summary.shape[1]
    for k in range(n_centers):
        inverse_weight = 1 / summary[k, WEIGHT] if summary[k, COUNT] > 0 and summary[k, WEIGHT] > 0 else 0.0
        factor = 1.0
        if has_unit_norm:
            squared_norm = 0.0
            for j in range(d):
                squared_norm += (
                    load_scalar(centers, k * d + j) + inverse_weight * load_scalar(summary, k * width + j)
                ) ** 2
            if squared_norm > 1e-12:
                factor = 1 / np.sqrt(squared_norm)
            else:  # a zero mean has no direction
                inverse_weight = 0.0
        for j in range(d):
            store_scalar(
                out,
                k * d + j,
                factor * (load_scalar(centers, k * d + j) + inverse_weight * load_scalar(summary, k * width + j)),
            )


@serial_kernel
def compute_squared_shift(summary: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    """Return Σ |new_k - old_k|², or 0 if it is within the rounding error of the sums.

    Each element's change counts only above its own rounding error, so that a huge element hides no other change.
    """
    d, squared_shifts = old.shape[1], broadcast_scalar(summary, 0)
    for k in range(len(old)):
        for j in range(0, d, get_register_lanes(summary)):
            center = load_masked_vector(summary, old, k * d + j, d - j)
            step = load_masked_vector(summary, new, k * d + j, d - j) - center
            squared_shifts = squared_shifts + select_lanes(step * step > center * center * 1e-30, step * step, 0)
    shift = reduce_sum(squared_shifts)
    rounding = 1e-24 * sum_summary_column(summary, SQUARED_ERROR) / (sum_summary_column(summary, WEIGHT) + 1e-300)
    return shift if shift > rounding else 0.0


@serial_kernel
def apply_momentum(old: np.ndarray, new: np.ndarray, last_steps: np.ndarray) -> None:
    """Add β last_steps_k to new_k for each center whose step is aligned with its last; set last_steps = new - old.

    β is at most MOMENTUM, and is limited so that a center overshoots its mean by less than its distance to that mean.
    """
    d = old.shape[1]
    for k in range(len(old)):
        dot_product = squared_norm = last_squared_norm = broadcast_scalar(last_steps, 0)
        for j in range(0, d, get_register_lanes(last_steps)):
            step = load_masked_vector(last_steps, new, k * d + j, d - j) - load_masked_vector(
                last_steps, old, k * d + j, d - j
            )
            last = load_masked_vector(last_steps, last_steps, k * d + j, d - j)
            dot_product = multiply_add(step, last, dot_product)
            squared_norm = add_square(step, squared_norm)
            last_squared_norm = add_square(last, last_squared_norm)
        norm, last_norm = np.sqrt(reduce_sum(squared_norm)), np.sqrt(reduce_sum(last_squared_norm))
        is_aligned = reduce_sum(dot_product) > MIN_COSINE * norm * last_norm
        momentum = min(MOMENTUM, MAX_OVERSHOOT * norm / last_norm) if is_aligned else 0.0
        for index in range(k * d, k * d + d):
            store_scalar(new, index, load_scalar(new, index) + momentum * load_scalar(last_steps, index))
            store_scalar(last_steps, index, np.float64(load_scalar(new, index)) - load_scalar(old, index))
