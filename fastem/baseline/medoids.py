"""K-medoids, and its dissimilarity matrices."""

import numpy as np

MIN_IMPROVEMENT = 1e-6  # of a swap; a smaller one may be rounding error


def compute_squared_distances(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean distances, (len(X), len(Y))."""
    return np.maximum(np.square(X).sum(1)[:, None] + np.square(Y).sum(1) - 2 * X @ Y.T, 0)


def compute_gower_matrix(X: np.ndarray, is_categorical: np.ndarray) -> np.ndarray:
    """Return Gower's dissimilarities between the rows of X, which hold numbers and category codes. NaN is missing."""
    is_observed = (~np.isnan(X)).astype(np.float32)
    counts = is_observed @ is_observed.T
    sums, scales = np.zeros_like(counts), np.where(is_categorical, 1, np.nanmax(X, 0) - np.nanmin(X, 0))
    for column in ((X - np.nanmin(X, 0)) / np.where(scales > 0, scales, 1)).T.astype(np.float32, order="C"):
        sums += np.fmax(np.minimum(abs(column[:, None] - column), 1), 0)  # fmax maps NaN to 0
    return np.divide(sums, counts, out=np.ones_like(sums), where=counts > 0)


def fit_kmedoids(
    dissimilarities: np.ndarray, medoids: np.ndarray, is_eligible: np.ndarray | bool = True
) -> tuple[np.ndarray, float]:
    """Make PAM's best swap until none improves. Return the indices of at least 2 `medoids`, and their loss.

    `is_eligible` is a mask of the rows that may become medoids.
    """
    medoids = medoids.copy()
    while True:
        to_medoids = dissimilarities[:, medoids]
        nearest, second_nearest = np.hsplit(np.sort(to_medoids)[:, :2], 2)
        members = to_medoids.argmin(1) == np.arange(len(medoids))[:, None]
        removal_losses = members @ (dissimilarities.clip(nearest, second_nearest) - nearest)
        changes = np.where(is_eligible, removal_losses + np.minimum(dissimilarities - nearest, 0).sum(0), 0)
        if changes.min() > -MIN_IMPROVEMENT:
            return medoids, float(nearest.sum(dtype=np.float64))
        k, row = divmod(changes.argmin(), len(dissimilarities))
        medoids[k] = row
