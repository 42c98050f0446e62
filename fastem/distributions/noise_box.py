"""The box over which the noise component is uniform.

It starts from the range of each column without extreme values, which would make the noise too sparse to explain any
other row. On a bounded or discrete column, a uniform density over that range would fit ordinary rows better than a
Gaussian density f does. Such a side is widened to the mean of 1 / f, at which the column favors neither.
"""

from typing import NamedTuple

import numpy as np

from ..data.base import Source
from ..data.chunk import Chunk
from .dependence import MAX_TEST_ROWS, compute_quantile_bins, find_dependent_columns
from .feature_statistics import MIN_DISTINCT_VALUES, sort_columns
from .gross_outliers import find_inlier_bounds, get_sorted_quantiles

MAX_DISTANCE_RATIO = 4  # a value this many times as far from the median as all others does not extend the box
UNIFORM_WIDTH_FACTOR = 1.5  # for a uniform column, the mean of 1 / f is 1.39 times the range
MIN_LEVEL_FRACTION = 0.02  # of the rows; a rarer level may be noise, unless it is within one step of the mean
_QUANTILES = np.linspace(0, 1, 9)  # few enough that each interval has several rows in small data


class BoundingBox(NamedTuple):
    low: np.ndarray
    high: np.ndarray


def merge_boxes(a: BoundingBox, b: BoundingBox) -> BoundingBox:
    return BoundingBox(np.fmin(a.low, b.low), np.fmax(a.high, b.high))


def compute_bounding_box(chunk: Chunk, limits: BoundingBox | None = None) -> BoundingBox:
    """Return each column's range over the rows of positive weight, ignoring NaN and any value outside `limits`."""
    X = chunk.X if chunk.weights.all() else chunk.X[chunk.weights > 0]
    box = BoundingBox(np.fmin.reduce(X, 0, float, initial=np.inf), np.fmax.reduce(X, 0, float, initial=-np.inf))
    if limits is None or not _find_exceeded_sides(limits, box).any():
        return box
    return compute_bounding_box(Chunk(np.where((limits.low > X) | (limits.high < X), np.nan, X)))


def _find_exceeded_sides(box: BoundingBox, other: BoundingBox) -> np.ndarray:
    """Return a mask of the columns in which `other` extends beyond `box`."""
    return (other.low < box.low) | (other.high > box.high)


def _compute_limits(box: BoundingBox) -> BoundingBox:
    """Return the bounds beyond which a value is too extreme to extend `box`. A side of width 0 has no bounds."""
    margins = np.where(box.high > box.low, (MAX_DISTANCE_RATIO - 1) / 2 * (box.high - box.low), np.inf)
    return BoundingBox(np.nan_to_num(box.low) - margins, np.nan_to_num(box.high) + margins)


def _compute_discrete_width(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the mean of 1 / f over the common levels of `values`, where f is their Gaussian density.

    Its variance is at least that of rounding to the levels, which is the floor of `NoisyDistribution`.
    """
    levels, indices = np.unique(values.astype(float), return_inverse=True)
    fractions = np.bincount(indices, weights) / weights.sum()
    squared_offsets, squared_step = np.square(levels - fractions @ levels), np.diff(levels).min() ** 2
    variance = max(fractions @ squared_offsets, squared_step / 12)
    is_common = (fractions >= MIN_LEVEL_FRACTION) | (squared_offsets <= squared_step)
    inverse_densities = np.sqrt(2 * np.pi * variance) * np.exp(squared_offsets[is_common] / (2 * variance))
    return float(fractions[is_common] @ inverse_densities)


def _measure_sample_box(sample: Chunk) -> tuple[BoundingBox, np.ndarray]:
    """Return the bounding box of `sample` without extreme values, and the minimum width of each side."""
    sorted_columns = sort_columns(sample.X)
    low, high, _ = find_inlier_bounds(sorted_columns, MAX_DISTANCE_RATIO)
    # The median interval estimates the range of a uniform column. Tails and gaps between clusters do not increase it.
    quantiles = get_sorted_quantiles(sorted_columns, _QUANTILES)
    intervals = np.sort(np.diff(quantiles, axis=0), axis=0)
    min_widths = UNIFORM_WIDTH_FACTOR * len(intervals) * intervals[(len(intervals) - 1) // 2]
    # Dense noise also makes a column nearly uniform. Its clusters then make it depend on any other columns.
    if len(columns := np.flatnonzero(min_widths > high - low)):
        bins = compute_quantile_bins(sample.X[:: -(-sample.n_rows // MAX_TEST_ROWS)])
        min_widths[columns[find_dependent_columns(bins, columns) | (len(low) == 1)]] = 0
    n_levels = 1 + np.count_nonzero(sorted_columns[:, 1:] > sorted_columns[:, :-1], axis=1)
    for j in np.flatnonzero((high > low) & (n_levels < min(MIN_DISTINCT_VALUES, sample.n_rows))):
        is_inlier = (sample.X[:, j] >= low[j]) & (sample.X[:, j] <= high[j])
        min_widths[j] = _compute_discrete_width(sample.X[is_inlier, j], sample.get_all_weights()[is_inlier])
    return BoundingBox(low, high), min_widths


def estimate_noise_box(sample: Chunk, origin: Source | None = None) -> BoundingBox:
    """Return the box for the rows of `origin`, or for those of `sample` if that holds all rows."""
    box, min_widths = _measure_sample_box(sample)
    if origin:
        box = origin.map_reduce(compute_bounding_box, _compute_limits(box), combine=merge_boxes)
    margins = np.fmax(min_widths - (box.high - box.low), 0) / 2
    return BoundingBox(box.low - margins, box.high + margins)


def extend_noise_box(box: BoundingBox, batch: Chunk) -> BoundingBox:
    """Return `box` extended to cover `batch`, except for extreme values."""
    batch_box, is_flat = compute_bounding_box(batch), ~(box.high > box.low)
    is_exceeded = _find_exceeded_sides(box, batch_box)
    if not is_exceeded.any():
        return box
    extended = merge_boxes(box, compute_bounding_box(batch, _compute_limits(box)))
    # A column that starts to vary, or a batch from a distant cluster, gives no usable limits: it is measured anew.
    is_new = is_exceeded & (is_flat | (batch_box.low > box.high) | (batch_box.high < box.low))
    if batch.n_rows < MIN_DISTINCT_VALUES or not is_new.any():
        return extended
    estimated = merge_boxes(box, estimate_noise_box(batch.take_rows(np.flatnonzero(batch.get_all_weights()))))
    return BoundingBox(*np.where(is_new, estimated, extended))
