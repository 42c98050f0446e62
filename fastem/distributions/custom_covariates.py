"""Mixture weights that depend on covariates, around a user's family."""

import numpy as np

from ..data.chunk import Chunk
from ..kernels.mixture.covariates import count_logit_sums, maximize_logits
from ..kernels.mixture.distribution import TINY
from .covariates import CovariateDistribution
from .custom import CustomDistribution
from .logit import compute_log_priors


class CustomCovariateDistribution(CovariateDistribution, CustomDistribution):
    """The statistics end with the logit's sums, in the kernels' order, wrapped into one row per component."""

    def _count_logit_columns(self, n_components: int) -> int:
        return -(-count_logit_sums(n_components, self.n_terms) // n_components)

    def _compute_log_densities(self, part: Chunk, params: np.ndarray) -> np.ndarray:
        inner, rows, inner_params = self.split_covariates(part, params)
        log_priors = compute_log_priors(self.scaling.make_terms(part).X, params[:, 0], self.split_params(params)[1])
        return inner._compute_log_densities(rows, inner_params) + log_priors - np.log(np.maximum(params[:, 0], TINY))

    def _compute_statistics(self, part: Chunk, resp: np.ndarray, params: np.ndarray) -> np.ndarray:
        inner, rows, inner_params = self.split_covariates(part, params)
        terms, priors = self.scaling.make_terms(part).X, self.compute_prior_probabilities(part, params)
        expected = priors * resp.sum(1, keepdims=True)
        (k, other), (i, j) = np.tril_indices(len(params), -1), np.tril_indices(self.n_terms)
        pair_sums = (expected[:, k] * priors[:, other]).T @ (terms[:, i] * terms[:, j])
        sums = np.concatenate([expected.sum(0), (resp - expected).T @ terms, pair_sums], axis=None)
        wrapped_sums = np.resize(sums, (len(params), self._count_logit_columns(len(params))))
        return np.hstack([inner._compute_statistics(rows, resp, inner_params), wrapped_sums])

    def run_m_step(self, stats: np.ndarray, old_params: np.ndarray) -> np.ndarray:
        inner_stats, sums = np.hsplit(stats, [-self._count_logit_columns(len(stats))])
        inner_old, old_logits = self.split_params(old_params)
        inner_new = self.inner.run_m_step(inner_stats, inner_old)
        old, new = (np.column_stack([params[:, 0], old_logits]) for params in (inner_old, inner_new))
        logit_stats = stats[:, :1].repeat(2 + self.n_terms, 1)
        maximize_logits(self.slope_precision, sums.flatten(), logit_stats, old, new)
        return np.hstack([inner_new, new[:, 1:]])
