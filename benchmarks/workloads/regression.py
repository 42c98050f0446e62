"""Models with predictors: of the response, or of the mixture weights."""

import numpy as np

import fastem
from fastem import baseline

from ..datasets import Shape, make_regression_data
from .common import N_ITERATIONS, Workload, prepare_steps

N_TRIALS = 20
N_COVARIATES = 3


def make_regression_workload(shape: Shape) -> Workload:
    (X, y), model = make_regression_data(shape), fastem.RegressionMixture(shape.k)

    def run_baseline() -> float:
        params = np.column_stack([model.intercept_, model.coef_]), model.noise_variances_
        return -baseline.mixture(*baseline.make_regression_factor(X, y), model.weights_, params, N_ITERATIONS)[2]

    return prepare_steps(model, N_ITERATIONS, X, y), run_baseline


def make_glm_workload(shape: Shape, family: str, n_steps: int = N_ITERATIONS) -> Workload:
    rng, model = np.random.default_rng(0), fastem.RegressionMixture(shape.k, family=family)
    X, labels = rng.normal(size=(shape.n, shape.d)), rng.integers(shape.k, size=shape.n)
    slopes = shape.center_scale * rng.normal(size=(shape.k, shape.d))
    eta = (X * slopes[labels]).sum(1) + np.linspace(-1.5, 1.5, shape.k)[labels]
    trials = {"n_trials": N_TRIALS} if family == "binomial" else {}
    y = rng.binomial(N_TRIALS, 1 / (1 + np.exp(-eta))) if trials else rng.poisson(10 * np.exp(eta))

    def run_baseline() -> float:
        params = model.weights_, np.column_stack([model.intercept_, model.coef_])
        return -baseline.fit_glm_mixture(X, y, params, n_steps, **trials)[1]

    return prepare_steps(model, n_steps, X, y, **trials), run_baseline


def make_covariate_workload(shape: Shape, n_steps: int = N_ITERATIONS) -> Workload:
    """Latent class regression with binary columns."""
    rng, model = np.random.default_rng(0), fastem.BernoulliMixture(shape.k)
    covariates = rng.normal(size=(shape.n, N_COVARIATES))
    labels = (covariates @ rng.normal(0, 0.5, (N_COVARIATES, shape.k)) + rng.gumbel(size=(shape.n, shape.k))).argmax(1)
    X = rng.binomial(1, rng.uniform(0.15, 0.85, (shape.k, shape.d))[labels]).astype(shape.dtype)

    def run_baseline() -> float:
        factor = baseline.make_binomial_factor(X)
        log_odds = np.column_stack([model.weight_intercept_, model.weight_coef_])
        return -baseline.fit_covariate_mixture(factor, covariates, log_odds, (model.probs_,), n_steps)[1]

    return prepare_steps(model, n_steps, X, covariates=covariates), run_baseline


def make_ridge_workload(shape: Shape) -> Workload:
    """The objective is the noise variance."""
    X, model = shape.make_rows(), fastem.BayesianRidge()
    y = X[:, 0] + np.random.default_rng(0).standard_normal(shape.n)
    return lambda: 1 / model.fit(X, y).alpha_, lambda: 1 / baseline.fit_bayesian_ridge(X, y, N_ITERATIONS)[0]
