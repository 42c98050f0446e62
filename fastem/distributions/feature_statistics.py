"""Per-feature statistics of the data, and the variance floors that a Gaussian mixture derives from them."""

from typing import NamedTuple

import numpy as np

from ..data.base import MemorySource, Source
from ..data.chunk import Chunk, make_read_only
from ..kernels.gaussian.feature_statistics import (
    FIRST_MOMENT,
    MIN_STEP,
    MIN_VARIANCE_FRACTION,
    REFERENCE_POINT,
    SECOND_MOMENT,
    WEIGHT,
    accumulate_feature_statistics,
    compute_unexplained_fractions,
    find_min_gaps,
)
from ..kernels.rows import MAX_FLOAT64_LANES, round_up_to_multiple
from .gross_outliers import MAX_DEVIATIONS, find_inlier_bounds

FLOOR_SAMPLE_ROWS = 512  # sufficient if a sample is used only to estimate the floors
MAX_ROWS, MAX_ELEMENTS = 2048, 2**16  # target size of the sorted sample; striding may leave up to twice that
MIN_DISTINCT_VALUES = 16  # a sample with fewer in a column may have missed finer steps, or all variation
CORRELATION_ROWS, ROWS_PER_COLUMN = 512, 4  # sufficient to detect a linearly dependent column
MAX_FLOOR_FRACTION = 0.25  # of the column's variance, so that a one-component fit never reaches its floor
CONSTANT_FLOOR = 1e-6  # a constant column has no scale, so it uses scikit-learn's default `reg_covar`
DEPENDENT_FLOOR = 1e-10  # of the local variance, for a linearly dependent column; exceeds rounding errors
MAX_DEPENDENT_FRACTION = 1e-4  # a larger unexplained fraction of a variance is far above rounding error
_INITIAL_ACCUMULATOR = np.array([np.nan, np.nan, 0, 0, 0, np.inf])[:, None]

# The keys of `FeatureStatistics` in a saved model, in field order. They are part of the file format.
FEATURE_STATISTICS_KEYS = ("means", "variances", "pivots", "observed", "rounding", "floors")


class FeatureStatistics(NamedTuple):
    """Arrays with one value per feature, (..., n_features)."""

    means: np.ndarray
    variances: np.ndarray
    pivots: np.ndarray  # variance given the earlier columns; 0 for a constant or dependent column
    observed: np.ndarray  # fraction of the rows that have a value; 0 for a constant column
    rounding: np.ndarray  # variance of rounding to the column's grid, step^2 / 12
    floors: np.ndarray


class _ColumnMoments(NamedTuple):
    """Each column's observed weight, mean, centered sum of squares, and smallest step between values."""

    weights: np.ndarray
    means: np.ndarray
    scatters: np.ndarray
    steps: np.ndarray


def allocate_accumulators(shape: tuple[int, ...], d: int) -> np.ndarray:
    """Return initialized accumulators for the column moments of `shape` data sets with `d` features each."""
    accumulators = np.empty((*shape, len(_INITIAL_ACCUMULATOR), round_up_to_multiple(d, MAX_FLOAT64_LANES)))
    accumulators[...] = _INITIAL_ACCUMULATOR
    return accumulators


def read_accumulators(accumulators: np.ndarray, d: int) -> _ColumnMoments:
    """Convert filled `accumulators` to the moments of the first `d` columns."""
    sums = accumulators[..., :d].swapaxes(0, -2)
    shifts = sums[FIRST_MOMENT] / np.maximum(sums[WEIGHT], 1e-300)
    means = np.where(sums[WEIGHT] > 0, sums[REFERENCE_POINT], 0) + shifts
    return _ColumnMoments(
        sums[WEIGHT], means, np.maximum(sums[SECOND_MOMENT] - shifts * sums[FIRST_MOMENT], 0), sums[MIN_STEP]
    )


def compute_column_moments(chunk: Chunk) -> _ColumnMoments:
    accumulators = allocate_accumulators((), chunk.X.shape[1])
    accumulate_feature_statistics(chunk.rows, accumulators)
    return read_accumulators(accumulators, chunk.X.shape[1])


def _find_rows_within(X: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of `X` that have no value below `low` or above `high`."""
    return ~((low > X) | (high < X)).any(1)


def _compute_inlier_moments(chunk: Chunk, low: np.ndarray, high: np.ndarray) -> _ColumnMoments:
    weights = chunk.get_all_weights() * _find_rows_within(chunk.X, low, high)
    return compute_column_moments(Chunk(chunk.X, weights, None, chunk.has_missing))


def _merge_column_moments(a: _ColumnMoments, b: _ColumnMoments) -> _ColumnMoments:
    weights, differences = a.weights + b.weights, b.means - a.means
    second_fraction = b.weights / np.maximum(weights, 1e-300)
    # If each chunk holds a single value, the difference between the two is a step.
    is_step = (a.scatters == 0) & (b.scatters == 0) & (a.weights * b.weights > 0) & (differences != 0)
    steps = np.minimum(np.minimum(a.steps, b.steps), np.where(is_step, abs(differences), np.inf))
    return _ColumnMoments(
        weights,
        a.means + second_fraction * differences,
        a.scatters + b.scatters + a.weights * second_fraction * differences**2,
        steps,
    )


def _estimate_unexplained_fractions(sample: Chunk) -> np.ndarray:
    """Return the fraction of each column's variance left given the earlier columns, and given all others.

    The result is (2, n_features). It uses a subset of the complete rows, and is 1 if there are too few of them.
    """
    X, weights, d = sample.X, sample.get_all_weights(), sample.X.shape[1]
    unexplained_fractions = np.ones((2, d))
    if sample.has_missing:
        is_complete = ~np.isnan(X).any(1)
        if np.count_nonzero(is_complete) < 2 * d + 2:
            return unexplained_fractions
        X, weights = X[is_complete], weights[is_complete]
    stride = max(len(X) // max(CORRELATION_ROWS, ROWS_PER_COLUMN * d), 1)
    compute_unexplained_fractions(
        make_read_only(np.ascontiguousarray(X[::stride])), weights[::stride].copy(), unexplained_fractions
    )
    return unexplained_fractions


def _estimate_local_variance(sorted_values: np.ndarray) -> float:
    """Estimate a variance from the median spacing of `sorted_values`, which a distant cluster does not inflate."""
    differences = np.diff(sorted_values.astype(np.float64))
    differences = differences[differences > 0]
    return float(np.square(np.median(differences) * len(differences) / 2)) if len(differences) else 0.0


def make_feature_statistics(
    moments: _ColumnMoments, total_weight: float | np.ndarray, steps: np.ndarray, unexplained_fractions: np.ndarray
) -> FeatureStatistics:
    """Return the statistics of one data set or a batch of them, assuming that no column is linearly dependent.

    `unexplained_fractions` has the layout that `_estimate_unexplained_fractions` returns.
    """
    variances = moments.scatters / np.maximum(moments.weights, 1e-300)
    is_varying = (steps < np.inf) & (variances > 0)
    rounding = np.where(is_varying, steps * steps / 12, 0)
    pivots, conditional_variances = unexplained_fractions * (variances * is_varying)
    floors = np.where(is_varying, np.minimum(rounding, MAX_FLOOR_FRACTION * conditional_variances), CONSTANT_FLOOR)
    return FeatureStatistics(
        moments.means, variances, pivots, is_varying * moments.weights / total_weight, rounding, floors
    )


def sort_columns(X: np.ndarray) -> np.ndarray:
    """Return the sorted values of each column, (n_features, n_rows). NaN comes last."""
    sorted_values = np.array(X.T, order="C")
    sorted_values.sort()
    return sorted_values


def _measure_source_moments(source: Source, low: np.ndarray, high: np.ndarray) -> _ColumnMoments:
    """Return the moments of all rows but gross outliers. `low` and `high` bound the inliers of a sample."""
    moments, widths = source.map_reduce(compute_column_moments, combine=_merge_column_moments), high - low
    widths[~(widths > 0)] = np.inf
    if (moments.scatters > moments.weights * np.square(widths)).any():  # impossible within the bounds
        bounds = low - MAX_DEVIATIONS * widths, high + MAX_DEVIATIONS * widths
        return source.map_reduce(_compute_inlier_moments, *bounds, combine=_merge_column_moments)
    return moments


def measure_feature_statistics(sample: Chunk, source: Source | None, is_matrix: bool) -> FeatureStatistics:
    """Return the statistics of `sample`, reading all of `source` if a column has few distinct values in the sample.

    Rows with a gross outlier are omitted. If `is_matrix`, linearly dependent columns get a pivot of 0 and a floor above
    their rounding error.
    """
    d = sample.X.shape[1]
    target_rows = max(MAX_ELEMENTS // d, FLOOR_SAMPLE_ROWS, ROWS_PER_COLUMN * d * is_matrix)
    stride = sample.n_rows // min(target_rows, MAX_ROWS)
    if stride > 1:
        sample, source = sample.take_rows(np.arange(0, sample.n_rows, stride)), source or MemorySource(sample)
    sorted_values = sort_columns(sample.X)
    low, high, has_outliers = find_inlier_bounds(sorted_values)
    if has_outliers:
        is_inlier = _find_rows_within(sample.X, low, high)
        # The sample's repeated rows are merged, so one row may hold most of the weight.
        if min(is_inlier.mean(), np.average(is_inlier, weights=sample.get_all_weights())) > 1 / 2:
            sample = sample.take_rows(np.flatnonzero(is_inlier))
            sorted_values = sort_columns(sample.X)
        else:
            low, high = np.full(d, -np.inf), np.full(d, np.inf)
    steps, n_values = np.empty(d), np.empty(d, np.intp)
    find_min_gaps(sorted_values, steps, n_values)
    if source is not None and n_values.min() < MIN_DISTINCT_VALUES:
        moments = _measure_source_moments(source, low, high)
        total_weight = source.weight_and_count[0]
        steps = np.minimum(steps, moments.steps)
    else:
        moments, total_weight = compute_column_moments(sample), sample.total_weight
    unexplained_fractions = _estimate_unexplained_fractions(sample) if is_matrix and d > 1 else np.ones((2, d))
    feature_statistics = make_feature_statistics(moments, total_weight, steps, unexplained_fractions)
    _, variances, pivots, observed, _, floors = feature_statistics
    for j in np.flatnonzero((observed > 0) & (unexplained_fractions[0] < MAX_DEPENDENT_FRACTION)):
        storage_variance = np.square(2 * np.finfo(sample.dtype).eps * np.nanmedian(abs(sorted_values[j])), dtype=float)
        if pivots[j] < 10 * MIN_VARIANCE_FRACTION * variances[j] + storage_variance:
            floors[j] = max(
                floors[j],
                DEPENDENT_FLOOR * _estimate_local_variance(sorted_values[j]),
                4 * min(pivots[j], storage_variance),
            )
            pivots[j] = 0
    return feature_statistics


def refine_feature_statistics(old: FeatureStatistics, batch: Chunk) -> FeatureStatistics:
    """Return `old` with lower floors in the columns where `batch` has finer steps."""
    new = measure_feature_statistics(
        batch.take_rows(np.flatnonzero(batch.get_all_weights())[:FLOOR_SAMPLE_ROWS]), None, is_matrix=False
    )
    is_finer = (new.observed > 0) & ((old.observed == 0) | (new.rounding < old.rounding))
    floors = np.where(is_finer, np.minimum(new.floors, old.floors), old.floors)
    rounding = np.where(is_finer, new.rounding, old.rounding)
    return old._replace(floors=floors, rounding=rounding, observed=np.maximum(old.observed, new.observed))
