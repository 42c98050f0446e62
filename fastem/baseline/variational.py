"""The variational Gaussian mixture with full covariances and a stick-breaking prior (Bishop, section 10.2)."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import betaln, digamma, multigammaln

from .em import normalize_responsibilities, run_em
from .gaussian import estimate_moments, gaussian_log_density


class Hyperparameters(NamedTuple):
    """A prior or a posterior, laid out like the attributes of `BayesianGaussianMixture` with these names."""

    weight_concentration: Any
    mean_precision: Any
    means: np.ndarray
    degrees_of_freedom: Any
    covariances: np.ndarray


def _sum_digammas(degrees: np.ndarray, d: int) -> np.ndarray:
    return digamma((degrees[:, None] - np.arange(d)) / 2).sum(1)


def _compute_divergence(posterior: Hyperparameters, prior: Hyperparameters) -> float:
    """Return the Kullback-Leibler divergence of `posterior` from `prior`."""
    (a, b), mean_precisions, means, degrees, covariances = posterior
    concentration, prior_precision, prior_mean, prior_degrees, prior_scatter = prior
    d, precisions, offsets = means.shape[1], np.linalg.inv(covariances), means - prior_mean
    sticks = betaln(1, concentration) - betaln(a, b) + (a - 1) * (digamma(a) - digamma(a + b))
    sticks += (b - concentration) * (digamma(b) - digamma(a + b))
    ratios = prior_precision / mean_precisions
    gaussians = d * (ratios - 1 - np.log(ratios))
    gaussians += prior_precision * np.einsum("ki,kij,kj->k", offsets, precisions, offsets)
    log_determinants = np.linalg.slogdet(degrees[:, None, None] * covariances)[1] - np.linalg.slogdet(prior_scatter)[1]
    wisharts = prior_degrees * log_determinants + (prior_scatter * precisions).sum((1, 2)) - degrees * d
    wisharts += (degrees - prior_degrees) * _sum_digammas(degrees, d)
    normalizers = multigammaln(prior_degrees / 2, d) - multigammaln(degrees / 2, d)
    return float((sticks + (gaussians + wisharts) / 2 + normalizers).sum())


def fit_variational_mixture(
    X: np.ndarray, posterior: Hyperparameters, prior: Hyperparameters, n_steps: int
) -> tuple[Hyperparameters, float]:
    """Return the posterior after `n_steps` iterations, and the evidence lower bound per row.

    The components are in stick-breaking order.
    """
    d = X.shape[1]

    def compute_log_terms(posterior: Hyperparameters) -> np.ndarray:
        (a, b), mean_precisions, means, degrees, covariances = posterior
        log_weights = digamma(a) - digamma(a + b)
        log_weights[1:] += np.cumsum(digamma(b) - digamma(a + b))[:-1]
        corrections = (_sum_digammas(degrees, d) + d * np.log(2 / degrees) - d / mean_precisions) / 2
        return gaussian_log_density(X, means, covariances) + (log_weights + corrections)[:, None]

    def maximize(resp: np.ndarray, _: Hyperparameters) -> tuple:
        weights, normalized_resp = normalize_responsibilities(resp)
        counts, (means, covariances) = weights * len(X), estimate_moments(X, normalized_resp)
        precisions, degrees = prior.mean_precision + counts, prior.degrees_of_freedom + counts
        offsets = means - prior.means
        covariances += np.einsum("k,ki,kj->kij", prior.mean_precision / precisions, offsets, offsets)
        covariances = (prior.covariances + counts[:, None, None] * covariances) / degrees[:, None, None]
        sticks = 1 + counts, prior.weight_concentration + np.append(counts[:0:-1].cumsum()[::-1], 0)
        means = prior.means + (counts / precisions)[:, None] * offsets
        return (Hyperparameters(sticks, precisions, means, degrees, covariances),)

    (posterior,), objective = run_em(compute_log_terms, maximize, (posterior,), n_steps)
    return posterior, objective - _compute_divergence(posterior, prior) / len(X)
