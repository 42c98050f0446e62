"""EM iterations of the mixtures whose components have a mean and a covariance or scale matrix."""

import numpy as np

import fastem
from fastem import baseline

from ..datasets import Shape, make_gaussian_init
from .common import N_ITERATIONS, UNACCELERATED, Workload, get_gaussian_params, prepare_steps
lazy from ..comparisons.factors import make_subspace_rows


def make_gaussian_workload(shape: Shape, model_type: str) -> Workload:
    X = shape.make_rows()
    initial_params = make_gaussian_init(X, shape.k, model_type)
    model, precisions = (
        fastem.GaussianMixture(shape.k, **initial_params, **UNACCELERATED),
        initial_params["precisions_init"],
    )
    arguments = (
        initial_params["weights_init"],
        initial_params["means_init"],
        np.linalg.inv(precisions) if model_type == "full" else 1 / precisions,
    )
    return lambda: -model.fit(X).lower_bound_, lambda: -baseline.gaussian_mixture(X, *arguments, N_ITERATIONS)[2]


def make_tied_workload(shape: Shape) -> Workload:
    X = shape.make_rows()
    arguments = make_gaussian_init(X, shape.k, "full")
    arguments |= {"covariance_type": "tied", "precisions_init": arguments["precisions_init"][0]}
    model = fastem.GaussianMixture(shape.k, **arguments, **UNACCELERATED)
    params = model.weights_init, model.means_init, np.linalg.inv(model.precisions_init)
    return (
        lambda: -model.fit(X).lower_bound_,
        lambda: -baseline.fit_tied_mixture(X, params, N_ITERATIONS, model.reg_covar)[1],
    )


def make_vve_workload(shape: Shape, n_steps: int = N_ITERATIONS) -> Workload:
    X = shape.make_rows()
    model = fastem.GaussianMixture(shape.k, covariance_type="VVE", means_init=X[: shape.k])
    return prepare_steps(
        model, n_steps, X
    ), lambda: -baseline.fit_vve_mixture(X, get_gaussian_params(model), n_steps)[1]


def make_noise_workload(shape: Shape) -> Workload:
    X = shape.make_rows()
    model = fastem.GaussianMixture(shape.k, noise=True, means_init=X[: shape.k])

    def run_baseline() -> float:
        return -baseline.fit_noisy_mixture(X, get_gaussian_params(model), model.noise_volume_, N_ITERATIONS)[1]

    return prepare_steps(model, N_ITERATIONS, X), run_baseline


def make_student_workload(shape: Shape) -> Workload:
    X = shape.make_rows()
    model = fastem.StudentMixture(shape.k, means_init=X[: shape.k])

    def run_baseline() -> float:
        params = model.weights_, model.means_, model.scales_, model.df_[0]
        return -baseline.fit_student_mixture(X, params, N_ITERATIONS)[1]

    return prepare_steps(model, N_ITERATIONS, X), run_baseline


def make_variational_workload(shape: Shape) -> Workload:
    X, model = shape.make_rows(), fastem.BayesianGaussianMixture(shape.k)

    def run_baseline() -> float:
        order = np.argsort(-model.weight_concentration_[1])  # the stick-breaking order
        arrays = model.mean_precision_, model.means_, model.degrees_of_freedom_, model.covariances_
        posterior = baseline.Hyperparameters(
            np.array(model.weight_concentration_)[:, order], *(array[order] for array in arrays)
        )
        prior = baseline.Hyperparameters(
            model.weight_concentration_prior_,
            model.mean_precision_prior_,
            model.mean_prior_,
            model.degrees_of_freedom_prior_,
            model.covariance_prior_,
        )
        return -baseline.fit_variational_mixture(X, posterior, prior, N_ITERATIONS)[1]

    return prepare_steps(model, N_ITERATIONS, X), run_baseline


def make_factor_analysis_workload(shape: Shape, n_factors: int, n_steps: int = N_ITERATIONS) -> Workload:
    X, model = make_subspace_rows(shape, n_factors)[0], fastem.FactorAnalysisMixture(shape.k, n_factors)

    def run_baseline() -> float:
        params = model.weights_, model.means_, model.loadings_, model.noise_variances_
        return -baseline.factor_mixture(X, *params, n_steps)[2]

    return prepare_steps(model, n_steps, X), run_baseline
