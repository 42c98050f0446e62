"""EM iterations of the mixtures of discrete, skewed and mixed columns."""

from typing import Any

import numpy as np

import fastem
from fastem import baseline

from ..datasets import Shape, make_discrete_rows, make_mixed_frame
from .common import N_ITERATIONS, UNACCELERATED, Workload, encode_strings, prepare_steps

N_TRIALS = 5  # of the binomial rows of `make_discrete_rows`


def make_discrete_workload(shape: Shape, model_type: str) -> Workload:
    X, k = make_discrete_rows(shape, model_type), shape.k
    params = np.random.default_rng(0).uniform(0.3, 0.7, (k, shape.d))
    options: dict[str, Any] = {"rates_init" if model_type == "poisson" else "probs_init": params}
    if model_type == "categorical":
        category_probs = np.random.default_rng(0).dirichlet(np.full(4, 9), (k, shape.d))
        params, options = category_probs.reshape(k, -1), {"probs_init": list(category_probs.swapaxes(0, 1))}
    trials = {"n_trials": N_TRIALS} if model_type == "binomial" else {}
    model = getattr(fastem, f"{model_type.capitalize()}Mixture")(k, **trials, **options, **UNACCELERATED)

    def run_baseline() -> float:
        factor = getattr(baseline, f"make_{model_type.replace('bernoulli', 'binomial')}_factor")(X, **trials)
        return -baseline.mixture(*factor, np.full(k, 1 / k), (params,), N_ITERATIONS)[2]

    return lambda: -model.fit(X).lower_bound_, run_baseline


def make_mixed_workload(shape: Shape) -> Workload:
    """Both sides encode the string columns in each call."""
    frame, model = make_mixed_frame(shape), fastem.MixedMixture(shape.k)

    def run_baseline() -> float:
        gaussian = baseline.make_gaussian_factor(frame.select_dtypes("number").to_numpy(), is_full=False)
        product = baseline.multiply_factors([gaussian, baseline.make_categorical_factor(encode_strings(frame))])
        params = (model.means_, model.covariances_), (np.hstack(model.probs_),)
        return -baseline.mixture(*product, model.weights_, params, N_ITERATIONS)[2]

    return prepare_steps(model, N_ITERATIONS, frame), run_baseline


def make_skewed_workload(shape: Shape, n_steps: int = N_ITERATIONS) -> Workload:
    """Half of the columns are log-normal with 20% zeros, and half are negative binomial."""
    rng, (logs, log_means) = np.random.default_rng(0), np.hsplit(shape.make_rows() / 2, 2)
    amounts, counts = np.exp(logs) * (rng.random(logs.shape) > 0.2), rng.poisson(5 * np.exp(log_means))
    X, indices = np.hstack([amounts, counts]), list(range(shape.d))
    model = fastem.MixedMixture(
        shape.k, {"lognormal": indices[: shape.d // 2], "negative_binomial": indices[shape.d // 2 :]}
    )

    def run_baseline() -> float:
        factors = [baseline.make_lognormal_factor(amounts), baseline.make_negative_binomial_factor(counts)]
        params = (model.log_means_, model.log_variances_, model.zero_probs_), (model.count_means_, model.dispersions_)
        return -baseline.mixture(*baseline.multiply_factors(factors), model.weights_, params, n_steps)[2]

    return prepare_steps(model, n_steps, X), run_baseline


class Poisson(fastem.Family):
    def log_density(self, X: np.ndarray, params: Any) -> np.ndarray:
        return X @ np.log(params[0]).T - params[0].sum(1) - 60  # in place of the factorials

    def summarize(self, X: np.ndarray, resp: np.ndarray, params: Any) -> tuple[np.ndarray, ...]:
        return (resp.T @ X,)

    def maximize(self, stats: tuple[np.ndarray, ...], counts: np.ndarray) -> tuple[np.ndarray, ...]:
        return (stats[0] / counts[:, None],)


def make_custom_family_workload(shape: Shape) -> Workload:
    """The baseline calls the same family."""
    X, rates = make_discrete_rows(shape, "poisson"), np.random.default_rng(0).uniform(0.3, 0.7, (shape.k, shape.d))
    model = fastem.Mixture(family := Poisson(), shape.k, params_init=(rates,), **UNACCELERATED)

    def run_baseline() -> float:
        factor = baseline.Factor(
            lambda *params: np.ascontiguousarray(family.log_density(X, params).T),
            lambda resp: family.maximize(family.summarize(X, resp.T, None), np.ones(shape.k)),
        )
        return -baseline.mixture(*factor, np.full(shape.k, 1 / shape.k), (rates,), N_ITERATIONS)[2]

    return lambda: -model.fit(X).lower_bound_, run_baseline
