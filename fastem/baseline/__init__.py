"""Textbook K-means and EM in vectorized NumPy: the baselines for `fastem demo` and the benchmarks."""

from .centroids import (
    assign,
    assign_equal_sizes,
    compute_inertia,
    encode_subspaces,
    fit_equal_size_kmeans,
    fit_minibatch_kmeans,
    kmeans,
)
from .columns import (
    make_binomial_factor,
    make_categorical_factor,
    make_lognormal_factor,
    make_negative_binomial_factor,
    make_poisson_factor,
)
from .em import Factor, fit_covariate_mixture, mixture, multiply_factors, responsibilities
from .factor_analysis import factor_mixture
from .gaussian import (
    adapt_means,
    fit_noisy_mixture,
    fit_tied_mixture,
    fit_vve_mixture,
    gaussian_log_density,
    gaussian_mixture,
    make_gaussian_factor,
    score_gaussian_rows,
)
from .medoids import compute_gower_matrix, compute_squared_distances, fit_kmedoids
from .regression import fit_bayesian_ridge, fit_glm_mixture, make_regression_factor
from .student import fit_student_mixture
from .variational import Hyperparameters, fit_variational_mixture

__all__ = [
    "Factor",
    "Hyperparameters",
    "adapt_means",
    "assign",
    "assign_equal_sizes",
    "compute_gower_matrix",
    "compute_inertia",
    "compute_squared_distances",
    "encode_subspaces",
    "factor_mixture",
    "fit_bayesian_ridge",
    "fit_covariate_mixture",
    "fit_equal_size_kmeans",
    "fit_glm_mixture",
    "fit_kmedoids",
    "fit_minibatch_kmeans",
    "fit_noisy_mixture",
    "fit_student_mixture",
    "fit_tied_mixture",
    "fit_variational_mixture",
    "fit_vve_mixture",
    "gaussian_log_density",
    "gaussian_mixture",
    "kmeans",
    "make_binomial_factor",
    "make_categorical_factor",
    "make_gaussian_factor",
    "make_lognormal_factor",
    "make_negative_binomial_factor",
    "make_poisson_factor",
    "make_regression_factor",
    "mixture",
    "multiply_factors",
    "responsibilities",
    "score_gaussian_rows",
]
