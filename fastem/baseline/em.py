"""The EM loop, and the mixtures that accept any component distribution."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import log_softmax


class Factor(NamedTuple):
    """The distribution of a group of columns, bound to their values. The fields are the callables of `mixture`."""

    compute_log_density: Callable[..., np.ndarray]
    maximize: Callable[[np.ndarray], tuple]


def responsibilities(log_terms: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the responsibilities and the mean log-likelihood from log(weight * density), (n_components, n_rows)."""
    max_log_terms = log_terms.max(0)
    terms = np.exp(log_terms - max_log_terms)
    sums = terms.sum(0)
    return terms / sums, float((max_log_terms + np.log(sums)).mean())


def normalize_responsibilities(resp: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mixture weights, and `resp` scaled to sum to 1 for each component."""
    counts = resp.sum(1) + 1e-300
    return counts / counts.sum(), resp / counts[:, None]


def run_em(
    compute_log_terms: Callable[..., np.ndarray], maximize: Callable[..., tuple], params: tuple, n_steps: int
) -> tuple[tuple, float]:
    """Return the parameters and the mean log-likelihood after `n_steps` EM iterations.

    `compute_log_terms(*params)` returns log(weight * density), (n_components, n_rows), and `maximize(resp, *params)`
    returns the next `params`.
    """
    for _ in range(n_steps):
        params = maximize(responsibilities(compute_log_terms(*params))[0], *params)
    return params, responsibilities(compute_log_terms(*params))[1]


def mixture(
    log_density: Callable[..., np.ndarray],
    maximize: Callable[..., tuple],
    weights: np.ndarray,
    params: tuple,
    n_steps: int,
) -> tuple[np.ndarray, tuple, float]:
    """Return the weights, parameters and mean log-likelihood after `n_steps` EM iterations.

    `log_density(*params)` returns (n_components, n_rows). `maximize` maps responsibilities of that shape, normalized to
    sum to 1 for each component, to new `params`.
    """

    def compute_log_terms(weights: np.ndarray, params: tuple) -> np.ndarray:
        return log_density(*params) + np.log(weights)[:, None]

    def update_params(resp: np.ndarray, *_: Any) -> tuple:
        weights, normalized_resp = normalize_responsibilities(resp)
        return weights, maximize(normalized_resp)

    (weights, params), objective = run_em(compute_log_terms, update_params, (weights, params), n_steps)
    return weights, params, objective


def multiply_factors(factors: Sequence[Factor]) -> Factor:
    """Return the distribution of independent `factors`. Its parameters are one tuple for each of them."""

    def compute_log_density(*params: tuple) -> Any:
        return sum(factor.compute_log_density(*values) for factor, values in zip(factors, params, strict=True))

    return Factor(compute_log_density, lambda resp: tuple(factor.maximize(resp) for factor in factors))


def fit_covariate_mixture(
    factor: Factor, covariates: np.ndarray, log_odds: np.ndarray, params: tuple, n_steps: int
) -> tuple[tuple, float]:
    """Run EM with weights that are a multinomial logit of `covariates`. Each M-step takes one Newton step for it.

    The parameters are (log_odds, params). `log_odds` is (n_components, 1 + n_covariates), with the intercepts first.
    """
    design = np.column_stack([np.ones(len(covariates)), covariates])

    def compute_log_terms(log_odds: np.ndarray, params: tuple) -> np.ndarray:
        return factor.compute_log_density(*params) + log_softmax(log_odds @ design.T, 0)

    def maximize(resp: np.ndarray, log_odds: np.ndarray, _: tuple) -> tuple:
        priors = responsibilities(log_odds @ design.T)[0][1:]  # component 0 is the reference
        weighted = priors[:, None] * design.T
        flattened = weighted.reshape(-1, len(design))
        information = -flattened @ flattened.T
        for k, block in enumerate(weighted @ design):
            indices = slice(k * len(block), (k + 1) * len(block))
            information[indices, indices] += block
        gradient, log_odds = (resp[1:] - priors) @ design, log_odds.copy()
        log_odds[1:] += np.linalg.solve(information, gradient.ravel()).reshape(gradient.shape)
        return log_odds, factor.maximize(normalize_responsibilities(resp)[1])

    return run_em(compute_log_terms, maximize, (log_odds, params), n_steps)
