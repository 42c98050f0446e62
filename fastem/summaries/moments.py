"""Per-cluster means and squared deviations of each column, in a form that can be merged across chunks."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

CANCELLATION_THRESHOLD = 1e-6  # of a sum of squares; a smaller difference has lost six digits and is recomputed
MIN_OBSERVED_FRACTION = 1e-12  # of a cluster's weight; less is rounding error in a column with only missing values

Matrix = Any  # dense or CSR


def divide_or_default(numerator: Any, denominator: Any, default: float = 0.0) -> np.ndarray:
    """Return `numerator / denominator` elementwise, with `default` where `denominator` is not positive."""
    return np.divide(
        numerator, denominator, out=np.full(np.broadcast(numerator, denominator).shape, default), where=denominator > 0
    )


def convert_to_dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sp.issparse(matrix) else matrix


class ClusterMoments(NamedTuple):
    """Arrays of shape (n_clusters, n_columns), computed over the non-missing values."""

    weights: np.ndarray
    means: np.ndarray  # 0 where the weight is 0
    squared_deviations: np.ndarray  # summed, about the means

    def merge_with(self, other: ClusterMoments) -> ClusterMoments:
        """Return the moments of both sets of rows, by the update of Chan, Golub and LeVeque."""
        weights, delta = self.weights + other.weights, other.means - self.means
        fraction = divide_or_default(other.weights, weights)
        squared_deviations = (
            self.squared_deviations + other.squared_deviations + delta * delta * self.weights * fraction
        )
        return ClusterMoments(weights, self.means + delta * fraction, squared_deviations)

    def combine_clusters(self) -> ClusterMoments:
        """Return the moments of all clusters together, each of shape (n_columns,)."""
        weights = self.weights.sum(0)
        # Offsets from the heaviest cluster's means keep a constant column exact.
        reference_point = np.take_along_axis(self.means, self.weights.argmax(0)[None], 0)[0]
        means = reference_point + divide_or_default((self.weights * (self.means - reference_point)).sum(0), weights)
        return ClusterMoments(
            weights, means, (self.squared_deviations + self.weights * np.square(self.means - means)).sum(0)
        )


def _compute_exact_moments(member_weights: np.ndarray, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one cluster's means and squared deviations in two passes. No column of X may be entirely missing."""
    reference_point = np.nanmax(X, 0).astype(np.float64)
    offsets = X - reference_point
    shift = member_weights @ np.nan_to_num(offsets) / (member_weights @ ~np.isnan(X))
    return reference_point + shift, member_weights @ np.nan_to_num(np.square(offsets - shift))


def compute_cluster_moments(member_weights: Matrix, X: Matrix, has_missing: bool) -> ClusterMoments:
    """Return the moments of X. `member_weights`, (n_clusters, n_rows), is each row's weight in each cluster."""
    if sp.issparse(X):
        reference_point, offsets = np.zeros(X.shape[1]), sp.csr_array(X, dtype=np.float64, copy=True)
        values = offsets.data
    else:
        reference_point = np.nan_to_num(X[member_weights.sum(0).argmax()]).astype(np.float64)
        offsets = values = X - reference_point
    weights = np.repeat(member_weights.sum(1)[:, None], X.shape[1], 1)
    if has_missing:
        missing = offsets != offsets
        observed_weights = weights - convert_to_dense(member_weights @ missing.astype(np.float64))
        weights = np.where(observed_weights > MIN_OBSERVED_FRACTION * weights, observed_weights, 0)
        values[np.isnan(values)] = 0
    sums = convert_to_dense(member_weights @ offsets)
    values *= values
    raw_squares = convert_to_dense(member_weights @ offsets)
    shifts = divide_or_default(sums, weights)
    means, squared_deviations = reference_point + shifts, raw_squares - sums * shifts
    is_inaccurate = (squared_deviations < CANCELLATION_THRESHOLD * raw_squares) & (weights > 0)
    for k in np.flatnonzero(is_inaccurate.any(1)):
        row_weights, columns = convert_to_dense(member_weights[[k]])[0], np.flatnonzero(is_inaccurate[k])
        rows = np.flatnonzero(row_weights)
        means[k, columns], squared_deviations[k, columns] = _compute_exact_moments(
            row_weights[rows], convert_to_dense(X[np.ix_(rows, columns)])
        )
    return ClusterMoments(weights, np.where(weights > 0, means, 0), np.where(weights > 0, squared_deviations, 0))
