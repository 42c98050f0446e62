"""Mixtures of regressions, and Bayesian ridge regression. Coefficients are (n_components, 1 + d), intercepts first."""

import numpy as np
lazy from scipy.special import expit

from .columns import compute_log_binomials, compute_log_factorials
from .em import Factor, normalize_responsibilities, run_em


def _compute_gram_matrices(design: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    return np.array([(design.T * weights) @ design for weights in row_weights])


def make_regression_factor(X: np.ndarray, y: np.ndarray) -> Factor:
    """Return linear regressions with the parameters (coefficients, noise_variances)."""
    design = np.column_stack([np.ones(len(X)), X])

    def compute_log_density(coefficients: np.ndarray, variances: np.ndarray) -> np.ndarray:
        variances = variances[:, None]
        return -(np.square(y - coefficients @ design.T) / variances + np.log(2 * np.pi * variances)) / 2

    def maximize(resp: np.ndarray) -> tuple:
        products = (resp * y) @ design
        coefficients = np.linalg.solve(_compute_gram_matrices(design, resp), products[..., None])[..., 0]
        return coefficients, resp @ np.square(y) - (coefficients * products).sum(1)

    return Factor(compute_log_density, maximize)


def fit_glm_mixture(
    X: np.ndarray, y: np.ndarray, params: tuple, n_steps: int, n_trials: int | None = None
) -> tuple[tuple, float]:
    """Run EM for binomial regressions or, if `n_trials` is None, Poisson regressions.

    `params` is (weights, coefficients). Each M-step takes one undamped Newton step.
    """
    design = np.column_stack([np.ones(len(X)), X])
    constants = -compute_log_factorials(y) if n_trials is None else compute_log_binomials(y, n_trials)

    def compute_log_terms(weights: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        eta = coefficients @ design.T
        log_partitions = np.exp(eta) if n_trials is None else n_trials * np.logaddexp(0, eta)
        return y * eta - log_partitions + constants + np.log(weights)[:, None]

    def maximize(resp: np.ndarray, _: np.ndarray, coefficients: np.ndarray) -> tuple:
        weights, resp = normalize_responsibilities(resp)
        eta = coefficients @ design.T
        means = np.exp(eta) if n_trials is None else n_trials * expit(eta)
        variances = means if n_trials is None else means * (1 - means / n_trials)
        gradients, information = (resp * (y - means)) @ design, _compute_gram_matrices(design, resp * variances)
        return weights, coefficients + np.linalg.solve(information, gradients[..., None])[..., 0]

    return run_em(compute_log_terms, maximize, params, n_steps)


def fit_bayesian_ridge(X: np.ndarray, y: np.ndarray, n_steps: int) -> tuple[float, float]:
    """Return the precisions of the noise and of the coefficients, after `n_steps` EM iterations from 1."""
    (n_rows, d), centered, targets, alpha, lambda_ = X.shape, X - X.mean(0), y - y.mean(), 1.0, 1.0
    gram, products, total = centered.T @ centered, centered.T @ targets, targets @ targets
    for _ in range(n_steps):
        sigma = np.linalg.inv(lambda_ * np.eye(d) + alpha * gram)
        mean = alpha * sigma @ products
        error = total - 2 * mean @ products + mean @ gram @ mean
        alpha, lambda_ = n_rows / (error + (gram * sigma).sum()), d / (mean @ mean + sigma.trace())
    return alpha, lambda_
