"""Information criteria."""

from typing import Any

import numpy as np

from ...data.base import Source
from ...data.chunk import Chunk
from ...distributions.base import Distribution

SLICE_ELEMENTS = 1 << 21  # limit on the responsibilities held in memory at a time


def sum_log_likelihood(chunk: Chunk, distribution: Distribution, params: np.ndarray) -> float:
    """Return the weighted sum of the log-densities of the rows of `chunk`."""
    scores = distribution.evaluate_rows(chunk, params, "scores")
    if len(chunk.weights):
        scores[chunk.weights == 0] = 0  # such a row may have a score of -inf
    return chunk.compute_weighted_sum(scores)


def _sum_masked_log_likelihood(chunk: Chunk, distribution: Distribution, params: np.ndarray) -> float:
    return sum_log_likelihood(distribution.mask_fill_values(chunk), distribution, params)


def compute_masked_mean_score(source: Source, distribution: Distribution, params: np.ndarray) -> float:
    """Return the mean log-likelihood without the fill values that the fit ignores, which would dominate a criterion."""
    return source.map_reduce(_sum_masked_log_likelihood, distribution, params) / source.weight_and_count[0]


def compute_likelihood_and_entropy(chunk: Chunk, distribution: Distribution, params: np.ndarray) -> tuple[float, float]:
    """Return the log-likelihood of `chunk` and the entropy of its responsibilities, both as weighted sums.

    Fill values are masked as in `compute_masked_mean_score`.
    """
    chunk = distribution.mask_fill_values(chunk)
    entropy, size = 0.0, max(SLICE_ELEMENTS // (len(params) + 1), 1)
    for start in range(0, chunk.n_rows, size):
        part = chunk if size >= chunk.n_rows else chunk.take_rows(np.arange(start, min(start + size, chunk.n_rows)))
        responsibilities = distribution.evaluate_rows(part, params, "probabilities")
        entropy -= part.compute_weighted_sum(np.einsum("ik,ik->i", responsibilities, np.log(responsibilities + 1e-37)))
    return sum_log_likelihood(chunk, distribution, params), entropy


def compute_parameter_penalties(n_observations: Any) -> dict[str, Any]:
    """Return each criterion's penalty per parameter, for a scalar or an array `n_observations`.

    "sabic" is Sclove's (1987) sample-size adjusted BIC, and "caic" is Bozdogan's (1987) consistent AIC.
    """
    aic, bic = np.full(np.shape(n_observations), 2.0), np.log(n_observations)
    return {"aic": aic, "bic": bic, "sabic": np.log((n_observations + 2) / 24), "caic": bic + 1}


def compute_relative_entropy(mean_entropy: float, n_classes: int) -> float:
    """Return 1 if every row's class is certain, and 0 if all classes are equally probable for every row."""
    return min(max(1 - float(mean_entropy / np.log(n_classes)), 0.0), 1.0) if n_classes > 1 else 1.0


def compute_information_criteria(
    score: float, entropy: float, n_parameters: int, n_observations: float
) -> dict[str, float]:
    """Return the log-likelihood, parameter count and criteria. `score` and `entropy` are means per observation."""
    log_likelihood = float(score * n_observations)
    criteria = {"log_likelihood": log_likelihood, "n_parameters": n_parameters}
    for name, penalty in compute_parameter_penalties(n_observations).items():
        criteria[name] = -2 * log_likelihood + n_parameters * float(penalty)
    return criteria | {"icl": criteria["bic"] + 2 * float(entropy * n_observations)}
