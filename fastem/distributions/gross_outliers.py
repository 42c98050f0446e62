"""Gross outliers: values such as the fill value 9.97e36, so extreme that one of them would dominate any moment.

`find_inlier_bounds` detects them without moments. Given the moments of the other rows, the remaining functions
recognize them in any rows.
"""

import numpy as np

from ..data.chunk import Chunk

MAX_DISTANCE_RATIO = 50  # between consecutive distances from the median; even Cauchy tails exceed it only in 2% of data
MAX_DEVIATIONS = 100  # no value in a sample of up to 10,000 rows lies so many standard deviations from the mean
# Of a column's distinct values, the larger of these two limits may be outliers. More would form a distant cluster.
MAX_OUTLIER_VALUES, MAX_OUTLIER_FRACTION = 5, 0.02
FILL_DEVIATIONS = 1e4  # beyond any estimable tail
MIN_ROWS = 8  # among fewer, a large gap is common
_SCREENING_QUANTILES = np.array([0, 0.25, 0.75, 1])


def get_sorted_quantiles(sorted_columns: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Return the nearest-rank `quantiles`, (n_quantiles, d), of `sorted_columns`, (d, n_rows), where NaN comes last."""
    d, n_rows = sorted_columns.shape
    if not np.isnan(sorted_columns[:, -1]).any():
        return sorted_columns[:, (quantiles * (n_rows - 1) + 0.5).astype(np.intp)].T.astype(float)
    last_indices = np.count_nonzero(sorted_columns == sorted_columns, axis=1) - 1
    return sorted_columns[np.arange(d), (quantiles[:, None] * last_indices + 0.5).astype(np.intp)].astype(float)


def _find_inlier_range(sorted_values: np.ndarray, max_ratio: float) -> tuple[float, float]:
    """Return the range of one column without the values beyond the first jump in the distances from its median."""
    values = sorted_values[sorted_values == sorted_values].astype(float)
    n_rows, median = len(values), values[len(values) // 2]
    min_radius = max(median - values[n_rows // 4], values[-1 - n_rows // 4] - median)
    distances = np.sort(abs(np.unique(values) - median))
    distances = distances[-1 - max(MAX_OUTLIER_VALUES, int(MAX_OUTLIER_FRACTION * len(distances))) :]
    distances = distances[(distances > 0) & (distances >= min_radius)]
    radii = distances[:-1][distances[1:] > max_ratio * distances[:-1]]
    if len(radii) and n_rows >= MIN_ROWS:
        values = values[abs(values - median) <= radii[0]]
    return values[0], values[-1]


def find_inlier_bounds(
    sorted_columns: np.ndarray, max_ratio: float = MAX_DISTANCE_RATIO
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return each column's minimum and maximum without outliers, and whether any column has an outlier.

    `sorted_columns` is (d, n_rows). An outlier is over `max_ratio` times as far from the median as every inlier.
    """
    low, lower_quartile, upper_quartile, high = get_sorted_quantiles(sorted_columns, _SCREENING_QUANTILES)
    has_outliers = False
    for j in (high - low > max_ratio / 2 * (upper_quartile - lower_quartile)).nonzero()[0]:
        bounds = _find_inlier_range(sorted_columns[j], max_ratio)
        has_outliers |= bounds != (low[j], high[j])
        low[j], high[j] = bounds
    return low, high, has_outliers


def label_outlier_groups(X: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray | None:
    """Return the labels of `Distribution.label_gross_outliers` for the rows of `X`.

    `means` and `variances` describe the columns without outliers. A constant column has no outliers.
    """
    offsets = X - means
    is_extreme = abs(offsets) > np.where(variances > 0, MAX_DEVIATIONS * np.sqrt(variances), np.inf)
    if not is_extreme.any():
        return None
    labels, is_outlier = np.full(len(X), -1), is_extreme.any(1)
    signs = np.where(is_extreme[is_outlier], np.sign(offsets[is_outlier]), 0).astype(np.int8)
    labels[is_outlier] = np.unique(signs, axis=0, return_inverse=True)[1].ravel()
    return labels


def unlabel_distant_clusters(X: np.ndarray, labels: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the `labels` of `label_outlier_groups`, with -1 for each group that is a cluster.

    In its most extreme column, a cluster has over MAX_OUTLIER_VALUES distinct values, which are closer to each other
    than to `means`.
    """
    labels, deviations = labels.copy(), np.where(variances > 0, np.sqrt(variances), np.inf)
    for label in np.flatnonzero(np.bincount(labels + 1)[1:] > MAX_OUTLIER_VALUES):
        distances = np.nan_to_num(abs(X[labels == label] - means) / deviations)
        values = np.unique(distances[:, distances.min(0).argmax()])
        if len(values) > MAX_OUTLIER_VALUES and values[-1] - values[0] < values[0]:
            labels[labels == label] = -1
    return labels


def find_fill_values(X: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return a mask of the values of `X` that lie over FILL_DEVIATIONS from `means`.

    In a row with such a value, it includes those over MAX_DEVIATIONS, which only the masked value could explain.
    """
    distances, deviations = abs(X - means), np.sqrt(variances)
    is_fill_row = (distances > FILL_DEVIATIONS * deviations)[:, variances > 0].any(1, keepdims=True)
    return is_fill_row & (distances > MAX_DEVIATIONS * deviations)


def has_fill_values(X: np.ndarray, means: np.ndarray, variances: np.ndarray) -> bool:
    """Return whether `X` has extreme values, and too few distinct ones in each column to form a cluster."""
    is_fill = find_fill_values(X, means, variances)
    counts = [len(np.unique(X[is_fill[:, j], j])) for j in np.flatnonzero(is_fill.any(0))]
    return 0 < max(counts, default=0) <= MAX_OUTLIER_VALUES


def compress_outliers(rows: Chunk, is_outlier: np.ndarray, means: np.ndarray, variances: np.ndarray) -> Chunk:
    """Return `rows` with the gross values of the rows `is_outlier` on a logarithmic scale, in the same order."""
    X, limits = rows.X.copy(), MAX_DEVIATIONS * np.sqrt(variances)
    offsets = X[is_outlier] - means
    ratios = np.maximum(abs(offsets) / np.where(limits > 0, limits, np.inf), 1)
    X[is_outlier] = means + offsets.clip(-limits, limits) * (1 + np.log(ratios))
    return Chunk(X, rows.weights, None, rows.has_missing)
