"""The mixture of Student-t distributions."""

from typing import Any

import numpy as np
lazy from scipy.optimize import brentq
lazy from scipy.special import digamma, gammaln

from .em import normalize_responsibilities, run_em
from .gaussian import estimate_moments

MIN_DEGREES, MAX_DEGREES = 1.0, 200.0  # the range of `StudentMixture.df_`


def _solve_degrees(excess: float, d: int) -> float:
    """Return the degrees of freedom at which the expectation of u - log u - 1 is `excess` (Hasannasab et al., 2021)."""

    def compute_residual(df: float) -> float:
        return digamma((df + d) / 2) - digamma(df / 2) - np.log1p(d / df) - excess

    if compute_residual(MAX_DEGREES) >= 0:
        return MAX_DEGREES
    return MIN_DEGREES if compute_residual(MIN_DEGREES) <= 0 else brentq(compute_residual, MIN_DEGREES, MAX_DEGREES)


def fit_student_mixture(X: np.ndarray, params: tuple, n_steps: int) -> tuple[tuple, float]:
    """Run EM with shared degrees of freedom. `params` is (weights, means, scale matrices, df)."""
    n_rows, d = X.shape
    u = np.empty((len(params[0]), n_rows))  # the expected latent precision scales of the last E-step

    def compute_log_terms(weights: np.ndarray, means: np.ndarray, scales: np.ndarray, df: float) -> np.ndarray:
        for k, whitener in enumerate(np.linalg.inv(np.linalg.cholesky(scales))):
            z = (X - means[k]) @ whitener.T
            u[k] = (df + d) / (df + np.einsum("ij,ij->i", z, z))
        constants = gammaln((df + d) / 2) - gammaln(df / 2) - np.linalg.slogdet(np.pi * df * scales)[1] / 2
        return (np.log(weights) + constants)[:, None] + (df + d) / 2 * np.log(u * (df / (df + d)))

    def maximize(resp: np.ndarray, *_: Any) -> tuple:
        weights, normalized_resp = normalize_responsibilities(resp)
        scaled_resp = normalized_resp * u
        mean_u = scaled_resp.sum(1)
        means, covariances = estimate_moments(X, scaled_resp / mean_u[:, None])
        df = _solve_degrees(np.vdot(resp, u - np.log(u) - 1) / n_rows, d)
        return weights, means, covariances * mean_u[:, None, None], df

    return run_em(compute_log_terms, maximize, params, n_steps)
