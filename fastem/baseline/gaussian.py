"""Gaussian mixtures: their covariance types, a noise component, and MAP adaptation."""

from typing import Any

import numpy as np

from .em import Factor, mixture, normalize_responsibilities, responsibilities, run_em

MAX_SWEEPS, MIN_SWEEP_IMPROVEMENT = 30, 1e-11  # the limits of fastem's M-step for a common orientation


def gaussian_log_density(X: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return log-densities, (n_components, n_rows), for `covariances` (n_components, d, d) or (n_components, d)."""
    out = np.empty((len(means), len(X)), X.dtype)
    for row, mean, covariance in zip(out, means, covariances, strict=True):
        lower = np.linalg.cholesky(covariance if covariance.ndim == 2 else np.diag(covariance)).astype(X.dtype)
        offsets = X - mean.astype(X.dtype)
        z = offsets @ np.linalg.inv(lower).T if covariance.ndim == 2 else offsets / lower.diagonal()
        row[:] = -np.einsum("ij,ij->i", z, z) / 2 - np.log(lower.diagonal() * np.sqrt(2 * np.pi)).sum()
    return out


def estimate_moments(
    X: np.ndarray, normalized_resp: np.ndarray, is_full: bool = True, reg_covar: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted means, and the covariances: matrices if `is_full`, else diagonals."""
    normalized_resp, d = normalized_resp.astype(X.dtype, copy=False), X.shape[1]
    means = normalized_resp @ X
    covariances = np.empty((len(means), d, d) if is_full else means.shape)
    for k, offsets in enumerate(X - mean for mean in means):
        if is_full:
            covariances[k] = (offsets.T * normalized_resp[k]) @ offsets + reg_covar * np.eye(d)
        else:
            covariances[k] = normalized_resp[k] @ np.square(offsets) + reg_covar
    return means, covariances


def make_gaussian_factor(X: np.ndarray, is_full: bool, reg_covar: float = 0.0) -> Factor:
    """Return Gaussians with the parameters (means, covariances)."""
    return Factor(
        lambda *params: gaussian_log_density(X, *params), lambda resp: estimate_moments(X, resp, is_full, reg_covar)
    )


def gaussian_mixture(
    X: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    n_steps: int,
    reg_covar: float = 1e-6,
) -> tuple[np.ndarray, tuple, float]:
    """Run `mixture` for full or diagonal Gaussians. The returned parameters are (means, covariances)."""
    return mixture(*make_gaussian_factor(X, covariances.ndim == 3, reg_covar), weights, (means, covariances), n_steps)


def fit_tied_mixture(X: np.ndarray, params: tuple, n_steps: int, reg_covar: float = 0.0) -> tuple[tuple, float]:
    """Run EM for Gaussians with one covariance matrix. `params` is (weights, means, covariance)."""
    second_moments = X.T @ X / len(X) + reg_covar * np.eye(X.shape[1])

    def compute_log_terms(weights: np.ndarray, means: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        slopes = np.linalg.solve(covariance, means.T).T
        intercepts = np.log(weights) - (slopes * means).sum(1) / 2
        # The quadratic term is equal for all components, so only its mean over the rows is needed.
        quadratic = np.linalg.solve(covariance, second_moments - reg_covar * np.eye(X.shape[1])).trace()
        constant = -(quadratic + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
        return slopes @ X.T + (intercepts + constant)[:, None]

    def maximize(resp: np.ndarray, *_: Any) -> tuple:
        weights, normalized_resp = normalize_responsibilities(resp)
        means = normalized_resp @ X
        return weights, means, second_moments - (means.T * weights) @ means

    return run_em(compute_log_terms, maximize, params, n_steps)


def _fit_common_orientation(covariances: np.ndarray, weights: np.ndarray, basis: np.ndarray) -> tuple:
    """Return the VVE estimates for the unconstrained `covariances`, and their eigenvectors, by Jacobi sweeps."""
    d, previous_loss = len(basis), np.inf
    pairs = np.array(np.triu_indices(d, 1))
    disjoint_pairs = [pairs[:, pairs.sum(0) % d == remainder] for remainder in range(d)]
    rotated = basis.T @ covariances @ basis
    for _ in range(MAX_SWEEPS):
        variances = rotated.diagonal(0, 1, 2)
        if previous_loss - (loss := weights @ np.log(variances).sum(1)) < MIN_SWEEP_IMPROVEMENT:
            break
        previous_loss = loss
        for i, j in disjoint_pairs:
            scales = weights[:, None] * (1 / variances[:, j] - 1 / variances[:, i])
            differences = rotated[:, i, i] - rotated[:, j, j]
            angles = np.arctan2(2 * (scales * rotated[:, i, j]).sum(0), (scales * differences).sum(0)) / 2
            rotation = np.eye(d)
            rotation[i, i] = rotation[j, j] = np.cos(angles)
            rotation[j, i], rotation[i, j] = np.sin(angles), -np.sin(angles)
            rotated, basis = rotation.T @ rotated @ rotation, basis @ rotation
    return (basis * rotated.diagonal(0, 1, 2)[:, None]) @ basis.T, basis


def _compute_log_terms(X: np.ndarray, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    return gaussian_log_density(X, means, covariances) + np.log(weights)[:, None]


def fit_vve_mixture(X: np.ndarray, params: tuple, n_steps: int) -> tuple[tuple, float]:
    """Run EM for Gaussians whose covariances share their eigenvectors. `params` is (weights, means, covariances)."""
    basis = np.linalg.eigh(params[2].sum(0))[1]

    def maximize(resp: np.ndarray, *_: Any) -> tuple:
        nonlocal basis
        weights, normalized_resp = normalize_responsibilities(resp)
        means, covariances = estimate_moments(X, normalized_resp)
        covariances, basis = _fit_common_orientation(covariances, weights, basis)
        return weights, means, covariances

    return run_em(lambda *params: _compute_log_terms(X, *params), maximize, params, n_steps)


def fit_noisy_mixture(X: np.ndarray, params: tuple, volume: float, n_steps: int) -> tuple[tuple, float]:
    """Run EM for Gaussians and uniform noise. `params` is (weights, means, covariances); 1 - sum(weights) is noise."""

    def compute_log_terms(weights: np.ndarray, *moments: np.ndarray) -> np.ndarray:
        noise = np.full(len(X), np.log((1 - weights.sum()) / volume))
        return np.vstack([_compute_log_terms(X, weights, *moments), noise])

    def maximize(resp: np.ndarray, *_: Any) -> tuple:
        weights, normalized_resp = normalize_responsibilities(resp)
        return weights[:-1], *estimate_moments(X, normalized_resp[:-1])

    return run_em(compute_log_terms, maximize, params, n_steps)


def score_gaussian_rows(X: np.ndarray, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return the log-density of each row under the mixture, (n_rows,)."""
    log_terms = _compute_log_terms(X, weights, means, covariances)
    maxima = log_terms.max(0)
    return maxima + np.log(np.exp(log_terms - maxima).sum(0))


def adapt_means(
    X: np.ndarray, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, relevance: float
) -> np.ndarray:
    """Return the MAP estimates of the means, with a prior at `means` that counts as `relevance` rows."""
    resp = responsibilities(_compute_log_terms(X, weights, means, covariances))[0]
    return (resp @ X + relevance * means) / (resp.sum(1, keepdims=True) + relevance)
