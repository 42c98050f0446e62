"""Objectives in float64, computed independently of the compared libraries. Lower is better."""

from typing import Any

import numpy as np
from scipy.special import betaln, entr, multigammaln


def compute_inertia(X: np.ndarray, centers: Any) -> float:
    centers = np.asarray(centers, np.float64)
    total, squared_norms = 0.0, (centers**2).sum(1)
    for block in np.array_split(X, len(X) // 4096 + 1):
        block = block.astype(np.float64)
        total += (squared_norms - 2 * block @ centers.T).min(1).sum() + (block**2).sum()
    return total


def compute_deviance(X: np.ndarray, weights: Any, means: Any, covariances: Any, n_rows: int = 20_000) -> float:
    """Return minus the mean log-likelihood of the first rows."""
    X, log_probs = X[:n_rows].astype(np.float64), []
    for weight, mean, covariance in zip(weights, means, covariances, strict=True):
        is_full = covariance.ndim == 2
        root = np.linalg.cholesky(covariance.astype(float)) if is_full else np.sqrt(covariance + 0 * X[0])
        z = (X - mean) @ np.linalg.inv(root).T if is_full else (X - mean) / root
        peak = -np.log((root.diagonal() if is_full else root) * np.sqrt(2 * np.pi)).sum()
        log_probs.append(np.log(weight + 1e-300) + peak - (z * z).sum(1) / 2)
    return -float(np.logaddexp.reduce(log_probs).mean())


def compute_variational_deviance(X: np.ndarray, resp: np.ndarray, is_full: bool) -> float:
    """Return minus the mean evidence lower bound for these responsibilities, under the default priors."""
    X, resp = X - X.mean(0, np.float64), resp.astype(np.float64)
    (n_rows, d), counts, prior = X.shape, resp.sum(0), X.T @ X / (len(X) - 1)

    def compute_log_normalizer(degrees: float, scale: np.ndarray) -> float:
        log_determinant = np.linalg.slogdet(scale)[1] if is_full else np.log(scale.diagonal()).sum()
        return multigammaln(degrees / 2, d) - degrees / 2 * log_determinant

    later, concentration = counts.sum() - counts.cumsum(), 1 / len(counts)
    bound = entr(resp).sum() + (betaln(1 + counts, concentration + later) - betaln(1, concentration)).sum()
    for component_resp, count in zip(resp.T, counts, strict=True):
        scale = prior + (X.T * component_resp) @ X - np.outer(component_resp @ X, component_resp @ X) / (1 + count)
        bound += (
            compute_log_normalizer(d + count, scale)
            - compute_log_normalizer(d, prior)
            - d / 2 * (count * np.log(np.pi) + np.log1p(count))
        )
    return -bound / n_rows


def compute_objective(X: np.ndarray, model: Any) -> float:
    if hasattr(model, "cluster_centers_"):
        return compute_inertia(X, model.cluster_centers_)
    if hasattr(model, "weight_concentration_"):
        return compute_variational_deviance(X, model.predict_proba(X), model.covariance_type == "full")
    covariances = [model.covariances_] * len(model.means_) if model.covariance_type == "tied" else model.covariances_
    return compute_deviance(X, model.weights_, model.means_, covariances, len(X))
