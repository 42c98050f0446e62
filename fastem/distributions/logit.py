"""The terms of the multinomial logit of the mixture weights: a constant and the whitened covariates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data.base import Source
from ..data.chunk import Chunk
from ..data.derived import replace_columns
from ..kernels.mixture.distribution import TINY
from .embedding import multiply_serially
from .input_bounds import collect_screening_rows, find_input_bounds, find_outside_values

MIN_RELATIVE_STD = 1e-12  # relative to the mean; a smaller standard deviation is rounding error
MIN_RESIDUAL_VARIANCE = 1e-10  # of a standardized covariate given the earlier ones; above float32 rounding error


def _select_covariates(chunk: Chunk, n_covariates: int) -> np.ndarray:
    covariates = chunk.X[:, -n_covariates:]
    return covariates.toarray() if chunk.is_sparse else covariates


def _compute_offsets(chunk: Chunk, center: np.ndarray, bounds: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the covariates minus `center`, and the weights. Both are 0 in a row with a value outside `bounds`."""
    covariates, weights = _select_covariates(chunk, len(center)), chunk.get_all_weights()
    if bounds is None:
        return covariates - center, weights
    is_outlier = find_outside_values(covariates, bounds).any(1)
    return np.where(is_outlier[:, None], 0, covariates - center), np.where(is_outlier, 0, weights)


def _sum_covariates(chunk: Chunk, n_covariates: int, bounds: np.ndarray | None) -> np.ndarray:
    """Return the weighted sums of (1, covariates)."""
    covariates, weights = _compute_offsets(chunk, np.zeros(n_covariates), bounds)
    return np.append(weights.sum(), np.einsum("i,ij->j", weights, covariates))


def _sum_outer_products(chunk: Chunk, center: np.ndarray, bounds: np.ndarray | None, total_weight: float) -> np.ndarray:
    """Return the part of `chunk` in the second moments of (1, covariates - `center`)."""
    offsets, weights = _compute_offsets(chunk, center, bounds)
    terms = np.column_stack([np.ones(chunk.n_rows), offsets])
    return multiply_serially(terms.T * (weights / total_weight), terms)


class CovariateScaling(NamedTuple):
    """Maps covariates z to the uncorrelated terms (z - center) @ whitener, which have unit variance."""

    center: np.ndarray  # (n_covariates,)
    whitener: np.ndarray  # (n_covariates, rank); 0 in the row of a constant covariate, or one that earlier ones imply
    bounds: np.ndarray | None = None  # (2, n_covariates); a row with a gross outlier, outside them, counts as `center`

    @classmethod
    def estimate_from_source(cls, source: Source, names: Sequence[str]) -> CovariateScaling:
        """Return the scaling of the last columns of `source`, `names`, by Gram-Schmidt orthogonalization."""
        n_covariates = len(names)
        parts = source.map_reduce(collect_screening_rows, slice(-n_covariates, None))
        bounds = find_input_bounds(parts, lambda j: f"The covariate {names[j]!r}")
        sums = source.map_reduce(_sum_covariates, n_covariates, bounds)
        center = sums[1:] / sums[0]
        moments = source.map_reduce(_sum_outer_products, center, bounds, sums[0])
        covariance = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:])  # removes the error in `center`
        whitener = np.empty((n_covariates, 0))
        for j in np.flatnonzero(covariance.diagonal() > np.square(MIN_RELATIVE_STD * center)):
            direction = (np.eye(n_covariates)[j] - whitener @ (covariance[j] @ whitener)) / np.sqrt(covariance[j, j])
            if (variance := np.einsum("i,ij,j", direction, covariance, direction)) > MIN_RESIDUAL_VARIANCE:
                whitener = np.column_stack([whitener, direction / np.sqrt(variance)])
        return cls(center + moments[0, 1:], whitener, bounds)

    @property
    def n_terms(self) -> int:
        return 1 + self.whitener.shape[1]

    @property
    def is_used(self) -> np.ndarray:
        """A mask of the covariates that are neither constant nor collinear with earlier ones."""
        return self.whitener.any(1)

    def select_covariates(self, chunk: Chunk) -> np.ndarray:
        return _select_covariates(chunk, len(self.center))

    def make_terms(self, chunk: Chunk) -> Chunk:
        """Return a column of ones, followed by the whitened covariates of `chunk`."""

        def compute_terms() -> np.ndarray:
            terms = np.ones((chunk.n_rows, self.n_terms))
            np.einsum(
                "ij,jk->ik", _compute_offsets(chunk, self.center, self.bounds)[0], self.whitener, out=terms[:, 1:]
            )
            return terms

        key = "logit terms", *(array.tobytes() for array in self if array is not None)
        return replace_columns(chunk, key, compute_terms)

    def convert_to_log_odds(self, weights: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the intercepts and slopes against component 0, in the covariates' units. Batch axes may lead."""
        slopes = np.einsum("...j,ij->...i", logits[..., 1:] - logits[..., :1, 1:], self.whitener)
        intercepts = np.log(np.maximum(weights, TINY)) + logits[..., 0]
        return intercepts - intercepts[..., :1] - np.einsum("...i,i", slopes, self.center), slopes

    def convert_from_log_odds(self, weights: np.ndarray, intercepts: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Invert `convert_to_log_odds`. The slopes of unused covariates are ignored."""
        used_slopes = slopes * self.is_used
        whitened_slopes = np.linalg.solve(self.whitener[self.is_used], used_slopes[:, self.is_used].T).T
        offsets = intercepts + used_slopes @ self.center - np.log(np.maximum(weights, TINY))
        return np.column_stack([offsets - weights @ offsets, whitened_slopes - whitened_slopes.mean(0)])


def compute_log_priors(terms: np.ndarray, weights: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return each row's log-probability of each component before its features are seen, (n_rows, n_components)."""
    log_odds = np.einsum("ij,kj->ik", terms, logits) + np.log(np.maximum(weights, TINY))
    return log_odds - np.logaddexp.reduce(log_odds, 1, keepdims=True)
