"""The predictive distribution of Gaussian columns, as a function of each component's row count.

Each `distribution` is a `GaussianDistribution`.
"""

from typing import Any

import numpy as np

from .base import MIN_ROW_COUNT
from .covariances import DecomposedCovariance

# Shared axes also fit the noise in the differences between the components' shapes. In simulations a parameter of the
# axes overfits 1.1 times as much as a free one if the true shapes differ widely, and about twice if they are equal.
SHARED_AXES_OVERFITTING = 1.5


def _find_redundant_columns(distribution: Any, params: np.ndarray, margin: float) -> np.ndarray:
    """Return a mask of the columns that are constant, or linear in earlier ones, so that their variance is a floor."""
    feature_statistics, storage = distribution.feature_statistics, distribution.storage
    if feature_statistics is None or feature_statistics.pivots.all():
        return np.zeros(distribution.n_features, bool)
    # A stream's pivots describe only its first rows, so the parameters must confirm them.
    covariances = distribution.get_moment_views(distribution.make_sampling_model(params)[1])[2]
    pivots = storage.get_diagonal(storage.compute_whiteners(covariances)) ** -2
    floors = distribution.floors + (distribution.reg_covar or 0) + margin * storage.get_diagonal(covariances)
    return (feature_statistics.pivots == 0) & (pivots <= 2 * floors).all(0)


def _remove_floor_noise(
    covariances: np.ndarray, offsets: np.ndarray, components: np.ndarray, is_redundant: np.ndarray
) -> np.ndarray:
    """Return `offsets` with the columns `is_redundant` at their conditional means, as they are in real rows."""
    offsets = np.where(is_redundant, 0, offsets)
    if covariances.ndim == 3:
        for k, covariance in enumerate(covariances[:, ~is_redundant]):
            slopes = np.linalg.solve(covariance[:, ~is_redundant], covariance[:, is_redundant])
            offsets[np.ix_(components == k, is_redundant)] = offsets[components == k][:, ~is_redundant] @ slopes
    return offsets


def _get_observed_fraction(distribution: Any, is_observed: np.ndarray) -> float:
    """Return the harmonic mean fraction of the training rows that had a value, over the columns `is_observed`."""
    if distribution.feature_statistics is None:
        return 1.0
    fractions = distribution.feature_statistics.observed[is_observed]
    return float(1 / np.mean(1 / fractions[fractions > 0])) if fractions.any() else 1.0


def _has_shared_axes(distribution: Any) -> bool:
    """Return whether the components have one estimated orientation but different shapes: EVE and VVE."""
    covariance_type = distribution.covariance_type
    if not (isinstance(covariance_type, DecomposedCovariance) and distribution.is_matrix):
        return False
    return covariance_type.shares_orientation and not covariance_type.shares_shape


def _compute_gaussian_inflation(
    distribution: Any, params: np.ndarray, is_observed: np.ndarray, rank: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each component's expected inflation of a squared Mahalanobis distance, and its degrees of freedom.

    The inflation is exact for the six basic covariance types, and so is the F distribution except for diagonal ones.
    The other types follow from their numbers of shared and per-component parameters. `rank` is the number of
    columns that are not redundant.
    """
    covariance_type, n_columns = distribution.covariance_type, max(min(int(is_observed.sum()), rank), 1)
    observed_fraction = _get_observed_fraction(distribution, is_observed)
    counts = np.maximum(distribution.count_component_rows(params) * observed_fraction, MIN_ROW_COUNT)
    n_parameters = covariance_type.count_parameters(1, n_columns)
    n_unshared = covariance_type.count_parameters(2, n_columns) - n_parameters
    n_shared = (n_parameters - n_unshared) * (SHARED_AXES_OVERFITTING if _has_shared_axes(distribution) else 1)
    parameters_per_row = n_unshared / counts + n_shared / counts.sum()
    parameters_per_row *= distribution.compute_covariance_influences(params)
    if distribution.is_matrix:
        # A covariance needs two observed columns; in simulations its inverse loses about as many rows again.
        parameters_per_row /= 1 - (1 - observed_fraction**2) * (n_columns - 1) / (n_columns + 1)
    covariance_counts = n_parameters / parameters_per_row
    means_per_row = 1 / counts if n_unshared else len(params) / counts.sum()
    residual_fractions = np.maximum(1 - means_per_row - 2 * parameters_per_row / n_columns, 1 / covariance_counts)
    # The errors of independently estimated variances average out over the columns.
    n_averaged = n_columns if covariance_type.is_spherical else 1 if distribution.is_matrix else (n_columns + 2) / 3
    return (1 + 1 / counts) / residual_fractions, 2 + residual_fractions * covariance_counts * n_averaged


def _compute_regression_inflation(distribution: Any, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each regression's expected inflation of a squared residual, and its degrees of freedom."""
    counts, n_coefficients = distribution.count_component_rows(params), distribution.n_features
    residual_counts = np.maximum(counts - n_coefficients, 0)
    leverages = n_coefficients / np.maximum(residual_counts - 1, 1)
    if distribution.shares_noise:
        counts, residual_counts = (np.full(len(params), values.sum()) for values in (counts, residual_counts))
    excess_degrees = np.maximum(residual_counts - 2, 1)
    return (1 + leverages) * counts / excess_degrees, 2 + excess_degrees


def inflate_gaussian_rows(
    distribution: Any,
    params: np.ndarray,
    rows: np.ndarray,
    components: np.ndarray,
    is_observed: np.ndarray,
    margin: float,
) -> np.ndarray:
    """Convert `rows`, drawn from `components`, to draws from the predictive distribution of the columns `is_observed`.

    The result is deterministic. Noise rows, whose component is -1, are unchanged. `margin` is the largest fraction of
    a variance that rounding can add to its floor.
    """
    if distribution.regression:
        inflations, degrees = _compute_regression_inflation(distribution, params)
        offsets = np.zeros_like(rows)
        offsets[:, -1] = distribution.compute_residuals(rows, params)[components, np.arange(len(rows))]
        centers = rows - offsets
    else:
        is_redundant = _find_redundant_columns(distribution, params, margin)
        inflations, degrees = _compute_gaussian_inflation(distribution, params, is_observed, int((~is_redundant).sum()))
        _, means, covariances = distribution.get_moment_views(distribution.make_sampling_model(params)[1])
        centers = means[components]
        offsets = rows - centers
        if is_redundant.any():
            offsets = _remove_floor_noise(covariances, offsets, components, is_redundant)
    chi_squares = np.random.default_rng(1).chisquare(degrees[components])
    scales = np.sqrt((inflations * (degrees - 2))[components] / chi_squares)
    return np.where(components[:, None] >= 0, centers + scales[:, None] * offsets, rows)
