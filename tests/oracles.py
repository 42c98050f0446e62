"""Naive float64 reference implementations of the kernels, and synthetic data generators."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA_DIRECTORY.exists(), reason="the reference data is absent")
DTYPES = [np.float64, np.float32]
COVARIANCE_TYPES = ["full", "tied", "diag", "spherical", "tied-diag", "tied-spherical"]


def load_references():
    return json.loads((DATA_DIRECTORY / "references.json").read_text()) if DATA_DIRECTORY.exists() else []


def make_blobs(n, d, k, seed=0, center_scale=3.0, dtype=np.float64):
    """Return (n, d) rows from `k` unit-variance Gaussians whose means have standard deviation `center_scale`."""
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(n, d)) + center_scale * rng.normal(size=(k, d))[rng.integers(k, size=n)]).astype(dtype)


def make_counts(n, d, k, distribution, seed=0):
    rng = np.random.default_rng(seed)
    means = rng.uniform(0.05, 0.95, size=(k, d))[rng.integers(k, size=n)]
    trials = {"bernoulli": 1, "binomial": 5, "categorical": 2}.get(distribution)
    return (rng.binomial(trials, means) if trials else rng.poisson(8 * means)).astype(float)


def add_missing(X, fraction=0.2, seed=0):
    """Return a copy of `X` with a random `fraction` of its values set to NaN."""
    return np.where(np.random.default_rng(seed).random(X.shape) < fraction, np.nan, X).astype(X.dtype)


def compute_squared_distances(X, centers):
    return np.array([np.square(X.astype(float) - center).sum(1) for center in centers]).T


def run_naive_lloyd(X, centers, weights, n_steps, to_sphere=False):
    """Run `n_steps` of weighted Lloyd iteration and return (centers, labels, inertia)."""

    def normalize_rows(A):
        return A / np.linalg.norm(A, axis=1, keepdims=True) if to_sphere else A

    X, centers = normalize_rows(X.astype(float)), normalize_rows(centers.astype(float))
    for _ in range(n_steps):
        labels = compute_squared_distances(X, centers).argmin(1)
        centers = normalize_rows(
            np.array([np.average(X[labels == k], 0, weights[labels == k]) for k in range(len(centers))])
        )
    distances = compute_squared_distances(X, centers)
    return centers, distances.argmin(1), weights @ distances.min(1)


def expand_covariances(covariances, covariance_type, k, d):
    """Return `covariances` of any `covariance_type` as full matrices of shape (k, d, d)."""
    covariances = np.asarray(covariances, float)
    if covariance_type in ("full", "tied"):
        return np.broadcast_to(covariances, (k, d, d))
    variances = covariances[:, None] if covariance_type == "spherical" else covariances
    return np.broadcast_to(variances, (k, d))[:, None] * np.eye(d)


def compute_gaussian_log_probs(X, weights, means, covariances):
    """Return log(weight * marginal density of the observed values), of shape (n_rows, n_components)."""
    log_probs, missing = np.tile(np.log(weights), (len(X), 1)), np.isnan(X)
    for pattern in np.unique(missing, axis=0):
        rows, observed = (missing == pattern).all(1), ~pattern
        for k in range(len(weights) if observed.any() else 0):
            log_probs[rows, k] += multivariate_normal(means[k, observed], covariances[k][observed][:, observed]).logpdf(
                X[rows][:, observed]
            )
    return log_probs


def compute_responsibilities(log_probs):
    return np.exp(log_probs - logsumexp(log_probs, axis=1, keepdims=True))


def compute_conditional(row, mean, covariance):
    """Return `row` with NaNs replaced by their conditional mean, and the conditional covariance."""
    m, filled, conditional_covariance = np.isnan(row), row.copy(), np.zeros_like(covariance)
    slopes = np.linalg.solve(covariance[~m][:, ~m], covariance[~m][:, m])
    filled[m] = mean[m] + (row - mean)[~m] @ slopes
    conditional_covariance[np.ix_(m, m)] = covariance[m][:, m] - covariance[m][:, ~m] @ slopes
    return filled, conditional_covariance


def run_gaussian_em_step(X, row_weights, weights, means, covariances, covariance_type, reg):
    """Run one EM step and return (weights, means, full covariance matrices)."""
    resp = compute_responsibilities(compute_gaussian_log_probs(X, weights, means, covariances)) * row_weights[:, None]
    sizes, d, new_means, new_covariances = resp.sum(0), X.shape[1], [], []
    for normalized_resp, mean, covariance in zip((resp / sizes).T, means, covariances, strict=True):
        filled, correction = X.copy(), 0
        for i in np.flatnonzero(np.isnan(X).any(1)):
            filled[i], conditional_covariance = compute_conditional(X[i], mean, covariance)
            correction += normalized_resp[i] * conditional_covariance
        new_means.append(normalized_resp @ filled)
        new_covariances.append(
            (filled - normalized_resp @ filled).T * normalized_resp @ (filled - normalized_resp @ filled)
            + correction
            + reg * np.eye(d)
        )
    weights, covariances = sizes / sizes.sum(), np.array(new_covariances)
    if covariance_type.startswith("tied"):
        covariances[:] = np.tensordot(weights, covariances, 1)
    if covariance_type.endswith("diag"):
        covariances *= np.eye(d)
    if covariance_type.endswith("spherical"):
        covariances = np.trace(covariances, axis1=1, axis2=2)[:, None, None] / d * np.eye(d)
    return weights, np.array(new_means), covariances
