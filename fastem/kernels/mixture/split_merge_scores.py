"""Split and merge scores of a partition: the improvement from splitting each cluster, and the cost of merging it.

Both compare two equal-variance Gaussians with one Gaussian, along a single direction. With a fraction p of the rows
in one part, and the variances v_between and v_within, two parts improve the log-likelihood per row by

    log(1 + v_between / v_within) / 2 + p log p + (1 - p) log(1 - p).

`rounding_variances` is added to each feature's v_within, so that adjacent values of a rounded feature are not scored
as two clusters. NaN in `points` is treated as the cluster's mean.
"""

from typing import Any, NamedTuple

import numpy as np

from ...engine.buffers import allocate_scratch
from ...engine.jit import serial_kernel
from ...engine.jit_functions import jit_function, jit_inline
from ...engine.memory import (
    broadcast_scalar,
    get_register_lanes,
    load_masked_vector,
    load_scalar,
    load_vector,
    store_scalar,
    store_vector,
)
from ...engine.simd import add_square, compute_sqrt, multiply_add, reduce_sum, select_lanes, select_max

N_BINS = 16  # a gap of a few standard deviations between two clusters leaves a bin empty
POWER_ITERATIONS = 3
MIN_SKEW_FEATURES = 5  # with fewer, the other directions already reveal a small cluster beside a large one
# Splitting off a smaller fraction scores near 0 for any cluster, which must not suggest a second cluster.
TAIL_FRACTION = 0.2
N_SPLIT_FEATURES = 4  # features along which a split is tried: those with the least Gaussian skewness and kurtosis
MIN_VARIANCE = 1e-300


class SplitMergeScores(NamedTuple):
    """Arrays of shape (n_clusters,), except `split_sides`. Improvements and costs are for a total weight of 1."""

    split_improvements: np.ndarray
    split_sides: np.ndarray  # (n_rows,): 0 or 1 in the best split of the row's cluster; -1 if the value is missing
    merge_partners: np.ndarray  # the cluster with the lowest merge cost
    merge_costs: np.ndarray
    separations: np.ndarray  # distance from the merge partner, in standard deviations


class _ClusterGeometry(NamedTuple):
    points: np.ndarray
    weights: np.ndarray
    order: np.ndarray  # row indices, sorted by cluster
    offsets: np.ndarray
    sizes: np.ndarray
    means: np.ndarray  # (n_clusters, d padded to MAX_FLOAT64_LANES), as are the next two
    variances: np.ndarray
    non_normality: np.ndarray
    rounding_variances: np.ndarray
    scatter_products: np.ndarray  # scatter matrix times direction; 0 between power iterations
    overfitting_threshold: float


@jit_inline
def _compute_split_improvement(p: float, squared_gap: float, within: float) -> float:
    """Return the improvement per row for parts with the fractions `p` and 1 - `p` and the variance `within`."""
    return np.log1p(p * (1 - p) * squared_gap / (within + MIN_VARIANCE)) / 2 + p * np.log(p) + (1 - p) * np.log1p(-p)


@jit_inline
def _load_centered(clusters: _ClusterGeometry, i: int, k: int, j: int) -> Any:
    """Return a register of row `i` minus the mean of cluster `k`, from feature `j`, with 0 for missing values."""
    d, means = clusters.points.shape[1], clusters.means
    delta = load_masked_vector(means, clusters.points, i * d + j, d - j) - load_vector(means, k * means.shape[1] + j)
    return select_lanes(delta == delta, delta, 0)


@jit_function
def _compute_cluster_moments(clusters: _ClusterGeometry, k: int) -> None:
    """Fill the size, means, variances and `non_normality` (the Jarque-Bera moments) of cluster `k`."""
    points, weights, order, offsets, sizes, means, variances, non_normality, rounding_variances, _, _ = clusters
    d, padded_width = points.shape[1], means.shape[1]
    for j in range(0, d, get_register_lanes(means)):
        observed_weight = sums = squares = cubes = fourths = broadcast_scalar(means, 0)
        for r in range(offsets[k], offsets[k + 1]):
            x = load_masked_vector(means, points, load_scalar(order, r) * d + j, d - j)
            weight = load_scalar(weights, load_scalar(order, r))
            observed_weight = select_lanes(x == x, observed_weight + weight, observed_weight)
            sums = select_lanes(x == x, multiply_add(x, weight, sums), sums)
        # NaN for a feature that is never observed in the cluster.
        store_vector(means, k * padded_width + j, sums / observed_weight)
        for r in range(offsets[k], offsets[k + 1]):
            delta = _load_centered(clusters, load_scalar(order, r), k, j)
            square = delta * delta * load_scalar(weights, load_scalar(order, r))
            squares = squares + square
            cubes = multiply_add(square, delta, cubes)
            fourths = multiply_add(square, delta * delta, fourths)
        inverse_weight = broadcast_scalar(means, 1) / select_max(observed_weight, 1e-300)
        variance = squares * inverse_weight + MIN_VARIANCE
        store_vector(variances, k * padded_width + j, variance)
        skewness = cubes * inverse_weight / (variance * compute_sqrt(variance))
        kurtosis = fourths * inverse_weight / (variance * variance) - 3
        # A feature whose variance does not exceed its rounding variance cannot be split.
        store_vector(
            non_normality,
            k * padded_width + j,
            select_lanes(
                variance > load_vector(rounding_variances, j), add_square(kurtosis / 2, skewness * skewness), 0
            ),
        )
    for r in range(offsets[k], offsets[k + 1]):
        sizes[k] += weights[order[r]]


@jit_function
def _project_cluster(
    clusters: _ClusterGeometry, k: int, direction: np.ndarray, values: np.ndarray, power: int
) -> tuple[float, float]:
    """Project the centered rows of cluster `k` onto `direction`, into the cluster's range of `values`, (n_rows,).

    Returns their weighted sum of squares and the rounding variance along `direction`. If `power` is 1 or 2, the rows
    times that power of their projections are added to `clusters.scatter_products`, while each row is in the cache.
    """
    d, scatter, rounding_variance = clusters.points.shape[1], 0.0, 0.0
    scatter_products = clusters.scatter_products
    for r in range(clusters.offsets[k], clusters.offsets[k + 1]):
        i, products = load_scalar(clusters.order, r), broadcast_scalar(direction, 0)
        for j in range(0, d, get_register_lanes(direction)):
            products = multiply_add(_load_centered(clusters, i, k, j), load_vector(direction, j), products)
        store_scalar(values, r, reduce_sum(products))
        weighted_value = load_scalar(clusters.weights, i) * load_scalar(values, r)
        scatter += weighted_value * load_scalar(values, r)
        factor = weighted_value * load_scalar(values, r) if power == 2 else weighted_value
        for j in range(0, d if power else 0, get_register_lanes(scatter_products)):
            store_vector(
                scatter_products,
                j,
                multiply_add(_load_centered(clusters, i, k, j), factor, load_vector(scatter_products, j)),
            )
    for j in range(d):
        rounding_variance += clusters.rounding_variances[j] * direction[j] ** 2
    return scatter, rounding_variance


@jit_function
def _try_split(
    clusters: _ClusterGeometry,
    k: int,
    values: np.ndarray,
    rounding_variance: float,
    bins: np.ndarray,
    out: SplitMergeScores,
) -> None:
    """Find the best split of cluster `k`'s `values` at a histogram bin edge, and store it if it improves on `out`."""
    first, stop, low, high = clusters.offsets[k], clusters.offsets[k + 1], np.inf, -np.inf
    for r in range(first, stop):
        value = load_scalar(values, r)
        low, high = value if value < low else low, value if value > high else high
    if not high > low:
        return
    for b in range(2 * N_BINS):
        bins[b] = 0
    scale, weight, total_sum, squares = (N_BINS - 0.001) / (high - low), 0.0, 0.0, 0.0
    for r in range(first, stop):
        value, row_weight = load_scalar(values, r), load_scalar(clusters.weights, load_scalar(clusters.order, r))
        if value == value:
            b = int((value - low) * scale)
            store_scalar(bins, b, load_scalar(bins, b) + row_weight)
            store_scalar(bins, N_BINS + b, load_scalar(bins, N_BINS + b) + row_weight * value)
            weight = weight + row_weight
            total_sum = total_sum + row_weight * value
            squares = squares + row_weight * value * value
    variance = squares / weight - (total_sum / weight) ** 2
    below = below_sum = 0.0
    best = -1
    for b in range(1, N_BINS):
        below, below_sum = below + bins[b - 1], below_sum + bins[N_BINS + b - 1]
        p = below / weight
        is_local_minimum = bins[b] < bins[b - 1] and (b + 1 < N_BINS and bins[b] <= bins[b + 1])
        is_median = p >= 0.5 > p - bins[b - 1] / weight
        if (is_local_minimum or is_median) and 0 < p < 1:
            gap = (total_sum - below_sum) / (weight - below) - below_sum / below
            within = max(variance - p * (1 - p) * gap * gap, 1e-15 * variance)
            improvement = weight * _compute_split_improvement(p, gap * gap, within + rounding_variance)
            is_tail = not TAIL_FRACTION < p < 1 - TAIL_FRACTION and improvement < clusters.overfitting_threshold
            if improvement > out.split_improvements[k] and not is_tail:
                out.split_improvements[k], best = improvement, b
    if best >= 0:
        for r in range(first, stop):
            value = load_scalar(values, r)
            out.split_sides[clusters.order[r]] = np.intp((value - low) * scale) >= best if value == value else -1


@jit_function
def _find_best_split(
    clusters: _ClusterGeometry,
    k: int,
    direction: np.ndarray,
    values: np.ndarray,
    bins: np.ndarray,
    out: SplitMergeScores,
) -> None:
    """Store the best split of cluster `k` in `out`.

    The candidate directions are the least Gaussian features, and the first and last direction of a power iteration
    that starts at the farthest row, with features standardized within the cluster. With many features, a small second
    cluster adds less variance than noise does, so one more iteration follows the skewness instead.
    """
    points, _, order, offsets, _, means, variances, non_normality, rounding_variances, scatter_products, _ = clusters
    d, farthest, max_distance = points.shape[1], 0, -1.0
    for _ in range(min(d, N_SPLIT_FEATURES)):
        column = 0
        for j in range(d):
            column = j if non_normality[k, j] > non_normality[k, column] else column
        non_normality[k, column] = -1
        for r in range(offsets[k], offsets[k + 1]):
            store_scalar(
                values,
                r,
                load_scalar(points, load_scalar(order, r) * d + column)
                - load_scalar(means, k * means.shape[1] + column),
            )
        _try_split(clusters, k, values, rounding_variances[column], bins, out)
    for j in range(d):
        direction[j] = 1 / (variances[k, j] + rounding_variances[j])
    if d == 1:
        return
    for r in range(offsets[k], offsets[k + 1]):
        squared_distances = broadcast_scalar(means, 0)
        for j in range(0, d, get_register_lanes(means)):
            delta = _load_centered(clusters, load_scalar(order, r), k, j)
            squared_distances = multiply_add(delta * delta, load_vector(direction, j), squared_distances)
        if reduce_sum(squared_distances) > max_distance:
            farthest, max_distance = order[r], reduce_sum(squared_distances)
    for j in range(0, d, get_register_lanes(means)):
        store_vector(direction, j, load_vector(direction, j) * _load_centered(clusters, farthest, k, j))
    n_steps = POWER_ITERATIONS + (d >= MIN_SKEW_FEATURES)
    for step in range(n_steps + 1):
        power = 0 if step == n_steps else 1 if step < POWER_ITERATIONS else 2
        scatter, rounding_variance = _project_cluster(clusters, k, direction, values, power)
        if step == 0 or step >= POWER_ITERATIONS:
            _try_split(clusters, k, values, rounding_variance, bins, out)
        if step == n_steps:
            break
        for j in range(0, d, get_register_lanes(means)):
            variance = (
                load_vector(variances, k * means.shape[1] + j) + load_vector(rounding_variances, j) + MIN_VARIANCE
            )
            store_vector(
                direction,
                j,
                load_vector(scatter_products, j) / variance / np.sqrt(scatter * clusters.sizes[k] + 1e-300),
            )
            store_vector(scatter_products, j, broadcast_scalar(scatter_products, 0))


@jit_inline
def _compute_pooled_moments(clusters: _ClusterGeometry, a: int, b: int, j: int) -> Any:
    """Return the difference between the means of clusters `a` and `b` and their pooled variance, from feature `j`."""
    means, variances, padded_width = clusters.means, clusters.variances, clusters.means.shape[1]
    p = clusters.sizes[a] / (clusters.sizes[a] + clusters.sizes[b])
    within = (
        load_vector(variances, a * padded_width + j) * p
        + load_vector(variances, b * padded_width + j) * (1 - p)
        + load_vector(clusters.rounding_variances, j)
    )
    gap = load_vector(means, a * padded_width + j) - load_vector(means, b * padded_width + j)
    return select_lanes(gap == gap, gap, 0), within + MIN_VARIANCE


@jit_function
def _find_best_merge(
    clusters: _ClusterGeometry, a: int, direction: np.ndarray, values: np.ndarray, out: SplitMergeScores
) -> None:
    """Store the merge partner, merge cost and separation of cluster `a` in `out`.

    The partner is chosen as if features were independent. The scores use the rows' projections onto the discriminant
    direction.
    """
    sizes, d, min_distance = clusters.sizes, clusters.points.shape[1], np.inf
    for b in range(len(sizes)):
        if b != a and sizes[b] > 0:
            squared_distances = broadcast_scalar(direction, 0)
            for j in range(0, d, get_register_lanes(direction)):
                gap, within = _compute_pooled_moments(clusters, a, b, j)
                squared_distances = squared_distances + gap * gap / within
            if reduce_sum(squared_distances) < min_distance:
                out.merge_partners[a], min_distance = b, reduce_sum(squared_distances)
    if min_distance == np.inf:
        out.merge_costs[a] = out.separations[a] = np.inf
        return
    b = out.merge_partners[a]
    for j in range(0, d, get_register_lanes(direction)):
        gap, within = _compute_pooled_moments(clusters, a, b, j)
        store_vector(direction, j, gap / within)
    first_scatter, rounding_variance = _project_cluster(clusters, a, direction, values, 0)
    total_size = sizes[a] + sizes[b]
    projected_variance = (
        first_scatter + _project_cluster(clusters, b, direction, values, 0)[0]
    ) / total_size + rounding_variance
    out.merge_costs[a] = total_size * _compute_split_improvement(
        min(sizes[a] / total_size, 1 - 1e-16), min_distance * min_distance, projected_variance
    )
    out.separations[a] = min_distance / np.sqrt(projected_variance + MIN_VARIANCE)


@serial_kernel
def score_splits_and_merges(
    points: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    rounding_variances: np.ndarray,
    overfitting_threshold: float,
    out: SplitMergeScores,
) -> None:
    """Fill `out` for the partition `labels`, (n_rows,), of `points`, (n_rows, d).

    `weights`, (n_rows,), sums to 1, and `rounding_variances` is (d padded to MAX_FLOAT64_LANES,). Initialize `out` with
    minus infinity in `split_improvements` and 0 elsewhere. Splitting off a tail counts only if its improvement reaches
    `overfitting_threshold`.
    """
    n_clusters, n_rows, padded_width = len(out.split_improvements), len(points), len(rounding_variances)
    offsets, order = np.zeros(n_clusters + 2, np.intp), np.empty(n_rows, np.intp)
    for i in range(n_rows):
        offsets[labels[i] + 2] += 1
    for k in range(n_clusters):
        offsets[k + 2] += offsets[k + 1]
    for i in range(n_rows):
        order[offsets[labels[i] + 1]] = i
        offsets[labels[i] + 1] += 1
    feature_arrays = np.zeros((3, n_clusters, padded_width))
    means, variances, non_normality = feature_arrays[0], feature_arrays[1], feature_arrays[2]
    sizes, scatter_products = np.zeros(n_clusters), allocate_scratch(padded_width, rounding_variances)
    clusters = _ClusterGeometry(
        points,
        weights,
        order,
        offsets,
        sizes,
        means,
        variances,
        non_normality,
        rounding_variances,
        scatter_products,
        overfitting_threshold,
    )
    direction, values, bins = np.zeros(padded_width), np.empty(n_rows), np.empty(2 * N_BINS)
    for k in range(n_clusters):
        _compute_cluster_moments(clusters, k)
    for k in range(n_clusters):
        if clusters.sizes[k] > 0:
            _find_best_split(clusters, k, direction, values, bins, out)
            _find_best_merge(clusters, k, direction, values, out)


@serial_kernel
def compute_point_distances(points: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Write the squared distances from `points[rows]` to all `points`, (n_rows, d), to `out`, (len(rows), n_rows).

    A missing value contributes a difference of 1, which is typical for standardized points.
    """
    n_rows, d = points.shape
    for r in range(len(rows)):
        for i in range(n_rows):
            squared_distances = broadcast_scalar(out, 0)
            for j in range(0, d, get_register_lanes(out)):
                gap = load_masked_vector(out, points, i * d + j, d - j) - load_masked_vector(
                    out, points, load_scalar(rows, r) * d + j, d - j
                )
                squared_distances = add_square(select_lanes(gap == gap, gap, 1), squared_distances)
            store_scalar(out, r * n_rows + i, reduce_sum(squared_distances))
