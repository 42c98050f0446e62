"""Chi-squared tests of independence between columns.

Clusters make the columns that separate them depend on each other, so an independent column separates none.
"""

import numpy as np
lazy from scipy.special import chdtrc

from ..data.chunk import Chunk
from .embedding import multiply_serially

MAX_TEST_ROWS = 2000  # more would detect a negligible dependence
MAX_CATEGORY_BINS = 16  # further categories share bins, which bounds the size of the contingency tables
TEST_LEVEL = 1e-3  # of the test for all pairs with one column
N_QUANTILE_BINS = 4


def compute_quantile_bins(X: np.ndarray) -> np.ndarray:
    """Return each value's quartile index in its column, or N_QUANTILE_BINS if it is missing."""
    sorted_values, is_observed = np.sort(X, axis=0), X == X  # NaN comes last
    ranks = np.arange(1, N_QUANTILE_BINS)[:, None] * is_observed.sum(0) // N_QUANTILE_BINS
    quartiles = np.take_along_axis(sorted_values, ranks, 0)
    return np.where(is_observed, (X[:, None] > quartiles).sum(1), N_QUANTILE_BINS)


def find_dependent_columns(bins: np.ndarray, columns: np.ndarray, level: float = TEST_LEVEL) -> np.ndarray:
    """Return a mask of the `columns` that depend on another column of `bins`, (n_rows, d), at significance `level`."""
    n_rows, d = bins.shape
    width = bins.max() + 1
    keys = bins + width * np.arange(d)
    counts = np.bincount(keys.ravel(), minlength=width * d)
    is_used = counts > 0
    n_bins = is_used.reshape(d, width).sum(1)
    indicators = np.zeros((n_rows, n_bins.sum()), np.float32)
    np.put_along_axis(indicators, (is_used.cumsum() - 1)[keys], counts[keys] ** -0.5, 1)
    tested = np.concatenate(
        [np.arange(stop - n_bins[j], stop) for j, stop in zip(columns, n_bins.cumsum()[columns], strict=True)]
    )
    # Pearson's statistic is n (Σ count² / (row total * column total) - 1).
    terms = np.square(multiply_serially(indicators[:, tested].T, indicators), dtype=float)
    for axis, sizes in enumerate((n_bins[columns], n_bins)):
        terms = np.add.reduceat(terms, sizes.cumsum() - sizes, axis)
    degrees = np.outer(n_bins[columns] - 1, n_bins - 1)
    degrees[np.arange(len(columns)), columns] = 0
    return ((degrees > 0) & (chdtrc(np.maximum(degrees, 1), n_rows * np.maximum(terms - 1, 0)) < level / d)).any(1)


def mask_independent_categories(rows: Chunk, weights: np.ndarray, columns: np.ndarray, n_observations: float) -> Chunk:
    """Return `rows` with NaN throughout those of the categorical `columns` that depend on no other column.

    In an embedding, their categories would look like perfectly separated clusters. `weights` sums to 1.
    """

    def make_masked_rows() -> Chunk | None:
        size = max(int(min(n_observations, MAX_TEST_ROWS)), 1)
        indices = weights.cumsum().searchsorted((np.arange(size) + 0.5) / size)
        X = rows.X[np.unique(indices) if n_observations < rows.n_rows else indices]  # sampling weights are not repeats
        bins = compute_quantile_bins(X)
        for j in columns:
            bins[:, j] = np.unique(X[:, j], return_inverse=True)[1] % MAX_CATEGORY_BINS
        if (is_dependent := find_dependent_columns(bins, columns)).all():
            return None
        masked = rows.X.copy()
        masked[:, columns[~is_dependent]] = np.nan
        return Chunk(masked, rows.weights, None, True)

    return rows.get_or_compute(("dependent categories", columns.tobytes()), make_masked_rows) or rows
