"""Calls of fitted models on many rows."""

import numpy as np

import fastem
from fastem import baseline

from ..datasets import Shape
from .common import Workload, get_gaussian_params


def make_assignment_workload(shape: Shape) -> Workload:
    """Nearly all of this call is the distance kernel, so a change in that shows in full."""
    X = shape.make_rows()
    model = fastem.KMeans(shape.k, init=X[: shape.k], max_iter=1).fit(X)
    return lambda: -model.score(X), lambda: baseline.kmeans(X, model.cluster_centers_, 0)[1]


def make_nearest_workload(shape: Shape, n: int) -> Workload:
    X = shape.make_rows()
    model = fastem.KMeans(shape.k, init=X[: shape.k], max_iter=1).fit(X)

    def run_baseline() -> float:
        squared_distances = baseline.compute_squared_distances(X, model.cluster_centers_)
        return float(np.sqrt(np.sort(np.partition(squared_distances, n - 1)[:, :n])).sum(dtype=float))

    return lambda: float(model.nearest(X, n)[0].sum(dtype=float)), run_baseline


def make_encoding_workload(shape: Shape, n_subspaces: int) -> Workload:
    """The codebooks are the first rows. The objective is the mean code, which is cheaper than the error."""
    X, model = shape.make_rows(), fastem.ProductQuantizer(n_subspaces, shape.k)
    model.codebooks_ = np.array(np.hsplit(X[: shape.k], n_subspaces))
    return lambda: model.transform(X).mean(), lambda: baseline.encode_subspaces(X, model.codebooks_).mean()


def make_log_density_workload(shape: Shape) -> Workload:
    """Nearly all of this call is the Cholesky log-density kernel."""
    X = shape.make_rows()
    params = np.full(shape.k, 1 / shape.k), X[: shape.k], np.tile(np.eye(shape.d), (shape.k, 1, 1))
    model = fastem.GaussianMixture.from_parameters(*params)
    return lambda: -model.score(X), lambda: -baseline.gaussian_mixture(X, *params, 0)[2]


def make_adaptation_workload(shape: Shape) -> Workload:
    """The objective is the squared shift of the means."""
    X, relevance = shape.make_rows(), 16
    means = X[: shape.k]
    params = np.full(shape.k, 1 / shape.k), means, np.tile(X.var(0), (shape.k, 1))
    model = fastem.GaussianMixture.from_parameters(*params, covariance_type="diag")
    return (
        lambda: np.square(model.adapt(X, relevance).means_ - means).sum(),
        lambda: np.square(baseline.adapt_means(X, *params, relevance) - means).sum(),
    )


def make_classification_workload(shape: Shape) -> Workload:
    """The objective is the mean probability of the incorrect class."""
    X = shape.make_rows()
    y, mixture = (X[:, 0] > np.median(X[:, 0])).astype(int), fastem.GaussianMixture(refine=False)
    model = fastem.MixtureClassifier(mixture, shape.k // 2, random_state=0).fit(X, y)
    incorrect = np.arange(shape.n), 1 - y

    def run_baseline() -> float:
        scores = np.array([baseline.score_gaussian_rows(X, *get_gaussian_params(each)) for each in model.estimators_])
        return baseline.responsibilities(scores + np.log(model.class_prior_)[:, None])[0].T[incorrect].mean()

    return lambda: model.predict_proba(X)[incorrect].mean(), run_baseline


def make_detection_workload(shape: Shape) -> Workload:
    X = shape.make_rows()
    model = fastem.MixtureOutlierDetector(fastem.GaussianMixture(shape.k, refine=False), random_state=0).fit(X)
    params = get_gaussian_params(model.estimator_)
    return lambda: -model.score_samples(X).mean(), lambda: -baseline.score_gaussian_rows(X, *params).mean()
