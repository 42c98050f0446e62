"""Find the regression coefficients that a resample leaves undetermined, as when it lacks a rare indicator's rows."""

import numpy as np

MIN_RESPONSIBILITY = 0.01  # a row below it has no practical influence on a component's regression
RIDGE = 1e-12  # above the rounding error of a correlation matrix
MAX_VARIANCE_INFLATION = 1e-3 / RIDGE  # reached if 0.1% of a coefficient's direction is in the null space


def _find_undetermined_in_component(X: np.ndarray, row_weights: np.ndarray, resample_counts: np.ndarray) -> np.ndarray:
    """Return a mask, (n_resamples, n_predictors + 1), of undetermined slopes and then the intercept."""
    is_observed = ~np.isnan(X)
    reference = np.nan_to_num(np.fmax.reduce(X))  # subtracting a column's value keeps a constant column exact
    offsets = np.where(is_observed, X - reference, 0)
    observed_weights = np.maximum(row_weights @ is_observed, np.finfo(float).tiny)
    shifts = row_weights @ offsets / observed_weights
    centered = np.where(is_observed, offsets - shifts, 0)
    stds = np.sqrt(row_weights @ np.square(centered) / observed_weights)
    scales = np.divide(1, stds, out=np.zeros_like(stds), where=stds > 0)
    design = np.column_stack([centered * scales, np.ones(len(X))])
    directions = np.eye(design.shape[1])  # each coefficient, as a function of those for `design`
    directions[-1, :-1] = -(reference + shifts) * scales
    directions[-1] /= np.linalg.norm(directions[-1])
    variance_inflations = np.empty((len(resample_counts), design.shape[1]))
    for inflations, counts in zip(variance_inflations, resample_counts, strict=True):
        eigenvalues, eigenvectors = np.linalg.eigh((design.T * (counts * row_weights / row_weights.sum())) @ design)
        inflations[:] = np.square(directions @ eigenvectors) @ (1 / np.maximum(eigenvalues, RIDGE))
    return variance_inflations > MAX_VARIANCE_INFLATION


def find_undetermined_coefficients(
    X: np.ndarray, responsibilities: np.ndarray, row_weights: np.ndarray, resample_weights: np.ndarray
) -> np.ndarray:
    """Return a mask, (n_resamples, n_components, n_predictors + 1), of undetermined slopes and then the intercept.

    `X` holds the predictors, and `responsibilities` those of the original fit. `row_weights`, (n_rows,), are positive,
    and `resample_weights` is (n_resamples, n_rows).
    """
    mask = np.ones((len(resample_weights), responsibilities.shape[1], X.shape[1] + 1), bool)
    for k, component_responsibilities in enumerate(responsibilities.T):
        if len(rows := np.flatnonzero(component_responsibilities > MIN_RESPONSIBILITY)):
            weights = row_weights[rows]
            mask[:, k] = _find_undetermined_in_component(
                X[rows], weights * component_responsibilities[rows], resample_weights[:, rows] / weights
            )
    return mask
