"""Datasets simulated from a fitted mixture, which copy from the observed data whatever the mixture does not model."""

import numpy as np

from ..data.chunk import NO_WEIGHTS, Chunk
from ..distributions.base import Distribution
from .populations import Population, check_element_count


def make_observed_dataset(population: Population) -> Chunk:
    """Return the population as dense float64 rows, one per observation, like a simulated dataset."""
    rows = population.rows
    check_element_count(population.n_draws * rows.X.shape[1], 'criterion="lrt" simulates copies of X, which has')
    X = rows.get_dense_rows(population.get_observation_indices()).astype(np.float64, copy=False)
    return Chunk(X, NO_WEIGHTS if population.has_repeats else rows.weights, has_missing=rows.has_missing)


def generate_datasets(
    observed: Chunk, n_datasets: int, distribution: Distribution, params: np.ndarray, rng: np.random.Generator
) -> Chunk:
    """Return `n_datasets` concatenated datasets, each with the observed weights, missing values and predictors."""
    priors = distribution.compute_prior_probabilities(observed, params)
    covariates = observed.X[:, observed.X.shape[1] - distribution.n_covariates :]
    distribution, observed, params = distribution.split_covariates(observed, params)
    X, components = distribution.sample_mixture(params, n_datasets * observed.n_rows, rng)
    if covariates.size:  # each row but those of the noise is drawn again, with the weights of its covariates
        drawn = (rng.random((n_datasets, observed.n_rows, 1)) > priors.cumsum(1)[:, :-1]).sum(2).ravel()
        is_inlier = components >= 0
        components[is_inlier], X[is_inlier] = drawn[is_inlier], distribution.draw_rows(params, drawn[is_inlier], rng)
    X = np.require(X, np.float64, ("C", "W"))
    if distribution.regression:
        distribution.condition_draws(X, components, np.tile(observed.X, (n_datasets, 1)), params, rng)
    if observed.has_missing:
        X[np.tile(np.isnan(observed.X), (n_datasets, 1))] = np.nan
    X = np.hstack([X, np.tile(covariates, (n_datasets, 1))]) if covariates.size else X
    return Chunk(X, np.tile(observed.weights, n_datasets), has_missing=observed.has_missing)
