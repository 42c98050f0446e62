"""Globally optimal K-means for one feature, where clusters are segments of the sorted values.

The minimum error J(K) is convex in K, so some penalty per segment makes K the optimal number of segments. A few
passes find that penalty, in memory independent of K (Aggarwal, Schieber and Tokuyama, 1994; Grønlund et al., 2017).
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...data.base import MemorySource, Source
from ...data.chunk import Chunk
from ...kernels.kmeans.segments import (
    N_PREFIX_COLUMNS,
    compute_prefix_sums,
    compute_segment_means,
    find_optimal_breakpoints,
    sum_segment_errors,
)
from ..sampling import draw_stratified_sample
from .seeding import draw_coreset

MAX_VALUES = 500_000  # more distinct values are binned, which bounds the memory and the time of a pass
MAX_SORTED_ROWS = 4 * MAX_VALUES  # above this, sorting all rows would dominate the fit time
SAMPLE_ROWS_PER_CLUSTER = 10_000  # such a sample usually ends within 0.2% of the optimum for all rows
COARSENING = 16  # values per bin in the coarse problem that estimates the penalty, at 1/16 of the cost
MIN_BINS = 16  # per cluster; with fewer, that estimate is no better than the power law's
MIN_RELIABLE_ERROR = 1e-12  # relative to Σ w x² in the prefix sums; below it, rounding may determine the breakpoints


class _ValueHistogram(NamedTuple):
    """Ascending values with their weights. If not `is_exact`, the values are bin means."""

    values: np.ndarray
    weights: np.ndarray
    is_exact: bool


class _Segmentation(NamedTuple):
    """Breakpoints that are optimal at `penalty`. The first is 0 and the last is the number of values."""

    breakpoints: np.ndarray
    error: float
    penalty: float

    @property
    def n_segments(self) -> int:
        return len(self.breakpoints) - 1


def _compute_bins(histogram: _ValueHistogram, breakpoints: np.ndarray) -> tuple[_ValueHistogram, float]:
    """Return the histogram of the segment means between `breakpoints`, and the sum of squares about those means."""
    out = np.empty((2, len(breakpoints) - 1))
    error = compute_segment_means(histogram.values, histogram.weights, breakpoints, out)
    return _ValueHistogram(out[0], out[1], False), error


def _coarsen_histogram(histogram: _ValueHistogram, n_bins: int) -> _ValueHistogram:
    """Return a histogram with about `n_bins` bins.

    Half of the breakpoints are evenly spaced in rank. The others are at the widest gaps, which isolates outliers.
    """
    gaps, half = np.diff(histogram.values), n_bins // 2
    is_start = np.zeros(len(histogram.values), bool)
    is_start[:: len(is_start) // half] = True
    is_start[1 + np.argpartition(gaps, -half)[-half:]] = True
    return _compute_bins(histogram, np.append(np.flatnonzero(is_start), len(is_start)))[0]


def _make_sorted_histogram(values: np.ndarray, weights: np.ndarray, is_exact: bool, max_values: int) -> _ValueHistogram:
    """Return the histogram of ascending `values`, binned if more than `max_values` are distinct."""
    is_new = values[1:] != values[:-1]
    if np.count_nonzero(is_new) < len(is_new):
        starts = np.append(0, 1 + np.flatnonzero(is_new))
        values, weights = values[starts], np.add.reduceat(weights, starts)
    histogram = _ValueHistogram(values, weights, is_exact)
    return _coarsen_histogram(histogram, max_values // 2) if len(values) > max_values else histogram


def _compute_chunk_histogram(chunk: Chunk, max_values: int) -> _ValueHistogram:
    values = chunk.get_dense_rows(slice(None))[:, 0].astype(np.float64)
    if not len(chunk.weights):
        values.sort()
        return _make_sorted_histogram(values, chunk.get_all_weights(), True, max_values)
    order = values.argsort()
    order = order[chunk.weights[order] > 0]
    return _make_sorted_histogram(values[order], chunk.weights[order], True, max_values)


def _merge_histograms(a: _ValueHistogram, b: _ValueHistogram, max_values: int) -> _ValueHistogram:
    values, weights = np.append(a.values, b.values), np.append(a.weights, b.weights)
    order = values.argsort(kind="stable")
    return _make_sorted_histogram(values[order], weights[order], a.is_exact and b.is_exact, max_values)


def _splice_breakpoints(fewer: np.ndarray, more: np.ndarray, n_segments: int) -> np.ndarray:
    """Return breakpoints for `n_segments`, by splicing `fewer` and `more`, which are optimal at the same penalty.

    Where a segment of one lies within a segment of the other, swapping their suffixes adds no error.
    """
    shift = n_segments + 1 - len(fewer)
    i = int(np.argmax(more[shift + 1 : n_segments + 1] <= fewer[1:]))
    return np.append(more[: i + shift + 1], fewer[i + 1 :])


def _estimate_penalty(known: _Segmentation, n_segments: int) -> float:
    """Return -dJ/dK at `n_segments`, assuming J ∝ 1 / K², as holds for a smooth density."""
    return 2 * known.error * known.n_segments**2 / n_segments**3


def _search_penalty(
    prefix_sums: np.ndarray, fixed_breakpoints: np.ndarray, n_segments: int, penalty_estimate: float
) -> _Segmentation:
    """Return the optimal segmentation into `n_segments`, by narrowing a bracket with too few and too many segments.

    Penalty estimates are used while they narrow the bracket. Otherwise the slope of the bracket's chord is used,
    which always gives a segment count inside the bracket unless all those counts tie.
    """
    more = _Segmentation(np.arange(fixed_breakpoints[-1] + 1), 0.0, 0.0)
    fewer = _Segmentation(
        fixed_breakpoints, sum_segment_errors(prefix_sums, fixed_breakpoints, fixed_breakpoints), np.inf
    )
    if n_segments == fewer.n_segments:
        return fewer
    penalty_estimate = penalty_estimate or _estimate_penalty(fewer, n_segments)
    breakpoints = np.empty_like(more.breakpoints)
    while True:
        is_estimate = more.penalty < penalty_estimate < fewer.penalty
        penalty = penalty_estimate if is_estimate else (fewer.error - more.error) / (more.n_segments - fewer.n_segments)
        count = find_optimal_breakpoints(prefix_sums, fixed_breakpoints, penalty, breakpoints)
        segmentation = _Segmentation(
            breakpoints[: count + 1].copy(),
            sum_segment_errors(prefix_sums, fixed_breakpoints, breakpoints[: count + 1]),
            penalty,
        )
        if count == n_segments:
            return segmentation
        if fewer.n_segments < count < more.n_segments:
            fewer, more = (segmentation, more) if count < n_segments else (fewer, segmentation)
            penalty_estimate = _estimate_penalty(segmentation, n_segments)
        elif is_estimate:
            penalty_estimate = 0.0
        else:
            spliced = _splice_breakpoints(fewer.breakpoints, more.breakpoints, n_segments)
            return _Segmentation(spliced, sum_segment_errors(prefix_sums, fixed_breakpoints, spliced), penalty)


def _find_fixed_breakpoints(histogram: _ValueHistogram, error: float) -> np.ndarray:
    """Return both ends, and each gap whose two adjacent values would exceed `error` if they shared a cluster."""
    values, weights, _ = histogram
    costs = np.square(np.diff(values)) / (1 / weights[1:] + 1 / weights[:-1])
    return np.flatnonzero(np.r_[True, costs > 2 * error, True])  # the factor 2 allows for rounding


def _find_optimal_means(histogram: _ValueHistogram, n_segments: int) -> tuple[np.ndarray, float]:
    """Return the means of the optimal `n_segments` segments, and a penalty at which they are optimal.

    If clusters are so far apart that the prefix sums cannot resolve their errors, retry with fixed breakpoints.
    """
    values, weights, _ = histogram
    if n_segments >= len(values):
        return values, 0.0
    penalty_estimate = 0.0
    if n_segments > 1 and len(values) >= COARSENING * MIN_BINS * n_segments:
        penalty_estimate = _find_optimal_means(_coarsen_histogram(histogram, len(values) // COARSENING), n_segments)[1]
    fixed_breakpoints = np.array([0, len(values)], np.intp)
    while True:
        prefix_sums = np.empty((len(values) + len(fixed_breakpoints) - 1, N_PREFIX_COLUMNS))
        sum_of_squares = compute_prefix_sums(values, weights, fixed_breakpoints, prefix_sums)
        segmentation = _search_penalty(prefix_sums, fixed_breakpoints, n_segments, penalty_estimate)
        bins, error = _compute_bins(histogram, segmentation.breakpoints)
        if error >= MIN_RELIABLE_ERROR * sum_of_squares:
            return bins.values, segmentation.penalty
        new_fixed_breakpoints = _find_fixed_breakpoints(histogram, error)
        if len(new_fixed_breakpoints) <= len(fixed_breakpoints):
            return bins.values, segmentation.penalty
        fixed_breakpoints = new_fixed_breakpoints


def compute_one_column_centers(source: Source, n_clusters: int) -> tuple[np.ndarray, bool]:
    """Return ascending float64 centers, (n_clusters, 1), and whether they are the exact optimum.

    If not, they are optimal for binned values and should be refined by Lloyd's algorithm. If there are fewer
    distinct values than clusters, the last center is repeated.
    """
    max_values = max(MAX_VALUES, 4 * n_clusters)  # at least a quarter of this many bins remain
    histogram = source.map_reduce(
        _compute_chunk_histogram, max_values, combine=functools.partial(_merge_histograms, max_values=max_values)
    )
    means = _find_optimal_means(histogram, n_clusters)[0]
    if len(means) < n_clusters:
        means = np.pad(means, (0, n_clusters - len(means)), "edge")
    return means[:, None], histogram.is_exact


def initialize_one_column(source: Source, n_clusters: int, make_rng: Callable[[], np.random.Generator]) -> np.ndarray:
    """Return the centers from `compute_one_column_centers`, (n_clusters, 1).

    A sample is used if `source` has many rows and certainly too many distinct values for an exact solution.
    """
    n_rows, sample_size = source.weight_and_count[1], SAMPLE_ROWS_PER_CLUSTER * n_clusters
    if n_rows > MAX_SORTED_ROWS and sample_size <= MAX_VALUES:
        rng = make_rng()  # created lazily, since that takes a tenth of the time of a small fit
        sampled_values = np.sort(
            draw_stratified_sample(source, 3 * MAX_VALUES // 2, rng).get_dense_rows(slice(None))[:, 0]
        )
        if np.count_nonzero(sampled_values[1:] != sampled_values[:-1]) >= MAX_VALUES:
            source = MemorySource(draw_coreset(source, sample_size, n_clusters, rng))
    return compute_one_column_centers(source, n_clusters)[0]
