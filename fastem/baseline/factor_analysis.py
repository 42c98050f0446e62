"""The mixture of factor analyzers."""

import numpy as np

from .em import mixture


def factor_mixture(
    X: np.ndarray, weights: np.ndarray, means: np.ndarray, loadings: np.ndarray, noise: np.ndarray, n_steps: int
) -> tuple[np.ndarray, tuple, float]:
    """Run `mixture` for factor analyzers (Ghahramani and Hinton, 1996), without forming a d x d matrix.

    The parameters are (means, loadings, noise), with `loadings` of shape (n_components, d, q).
    """
    n_components, _, q = loadings.shape
    factors, factor_covariances = (
        np.ones((n_components, len(X), q + 1), X.dtype),
        np.zeros((n_components, q + 1, q + 1)),
    )

    def compute_log_density(means: np.ndarray, loadings: np.ndarray, noise: np.ndarray) -> np.ndarray:
        out = np.empty((n_components, len(X)), X.dtype)
        for k in range(n_components):
            offsets, weighted = X - means[k].astype(X.dtype), loadings[k] / noise[k, :, None]
            covariance = factor_covariances[k, :q, :q] = np.linalg.inv(np.eye(q) + loadings[k].T @ weighted)
            projections = offsets @ weighted.astype(X.dtype)
            factors[k, :, :q] = projections @ covariance
            explained = np.einsum("ij,ij->i", projections, factors[k, :, :q])
            log_determinant = np.log(2 * np.pi * noise[k]).sum() - np.linalg.slogdet(covariance)[1]
            out[k] = (
                -(np.square(offsets, out=offsets) @ (1 / noise[k]).astype(X.dtype) - explained + log_determinant) / 2
            )
        return out

    def maximize(normalized_resp: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Regress the rows on the factors and a constant."""
        normalized_resp = normalized_resp.astype(X.dtype, copy=False)
        weighted = (factors * normalized_resp[..., None]).swapaxes(1, 2)
        cross_moments = weighted @ X
        slopes = np.linalg.solve(weighted @ factors + factor_covariances, cross_moments)
        noise = normalized_resp @ np.square(X) - (slopes * cross_moments).sum(1)
        return slopes[:, q], slopes[:, :q].swapaxes(1, 2), noise

    return mixture(compute_log_density, maximize, weights, (means, loadings, noise), n_steps)
