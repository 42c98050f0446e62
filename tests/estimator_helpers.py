"""Factories for every built-in estimator and for data in its support."""

import fastem

from .oracles import make_blobs, make_counts

CLUSTERERS = ["KMeans", "MiniBatchKMeans", "KMedoids"]
DISCRETE = ["BernoulliMixture", "BinomialMixture", "PoissonMixture", "CategoricalMixture"]
MIXTURES = [
    "GaussianMixture",
    "BayesianGaussianMixture",
    "MixedMixture",
    "StudentMixture",
    "FactorAnalysisMixture",
    *DISCRETE,
]
UNSUPERVISED = CLUSTERERS + MIXTURES
ALL_ESTIMATORS = [*UNSUPERVISED, "BayesianRidge"]


def make_estimator(name, k=3, **options):
    size_args = () if name == "BayesianRidge" else (k, 5) if name == "BinomialMixture" else (k,)
    return getattr(fastem, name)(*size_args, **{"random_state": 0} | options)


def make_data(name, n=600, d=6):
    """Return X of shape (n, d) for the estimator `name`, and a y that only regressions use."""
    X = make_counts(n, d, 3, name.removesuffix("Mixture").lower()) if name in DISCRETE else make_blobs(n, d, 3)
    return X, X[:, 0] + make_blobs(n, 1, 1, seed=1)[:, 0]


def compute_output(model, X):
    """Return the result of the first available method of `score_samples`, `transform` and `predict`."""
    return next(getattr(model, name) for name in ("score_samples", "transform", "predict") if hasattr(model, name))(X)
