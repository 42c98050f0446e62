"""Crossover moves, for regressions with a two-valued predictor.

The predictor's coefficient lets two regressions exchange their rows at one of its values. Such a fit has small,
Gaussian residuals, and no split, merge or EM step leaves it.
"""

import numpy as np

from ...kernels.search.backend import SearchState

MAX_CROSSOVERS = 4  # candidates per round


def find_upper_values(X: np.ndarray) -> np.ndarray:
    """Return a mask, (n_two_valued_columns, n_rows), of the rows with the higher value in each two-valued column."""
    head = np.sort(X[:: max(len(X) // 16, 1)], axis=0)  # excludes most continuous columns
    columns = X.T[np.count_nonzero(head[1:] > head[:-1], axis=0) <= 1]
    low, high = np.fmin.reduce(columns, 1, keepdims=True), np.fmax.reduce(columns, 1, keepdims=True)
    return (columns > low)[(high > low)[:, 0] & ~((columns > low) & (columns < high)).any(1)]


def make_crossover_labels(state: SearchState, residuals: np.ndarray, is_upper: np.ndarray) -> np.ndarray:
    """Return labels, (n_runs, n_rows), that each exchange two components' rows where one row of `is_upper` is true.

    The candidates are the pairs whose mean difference changes sign most with that predictor. `residuals` is
    (n_components, n_rows).
    """
    means = np.array(
        [np.einsum("ji,ki->jk", mask / mask.sum(1, keepdims=True), residuals) for mask in (is_upper, ~is_upper)]
    )
    upper_gaps, lower_gaps = means[..., None] - means[..., None, :]
    crossings = np.fmin(upper_gaps, -lower_gaps)
    order = np.argsort(-crossings, axis=None, kind="stable")[: min(np.count_nonzero(crossings > 0), MAX_CROSSOVERS)]
    labels = state.labels[None].repeat(len(order), 0).astype(np.int32)
    for run_labels, j, a, b in zip(labels, *np.unravel_index(order, crossings.shape), strict=True):
        is_exchanged = is_upper[j] & ((run_labels == a) | (run_labels == b))
        run_labels[is_exchanged] = a + b - run_labels[is_exchanged]
    return labels
