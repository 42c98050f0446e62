"""Calls that choose their own initialization or number of iterations, and so have no equivalent baseline."""

from typing import Any

import numpy as np

import fastem

from ..datasets import Shape, make_regression_data
from .common import Workload


def make_default_kmeans_workload(shape: Shape, **options: Any) -> Workload:
    X, model = shape.make_rows(), fastem.KMeans(shape.k, random_state=0, **options)
    return lambda: model.fit(X).inertia_, None


def make_default_gaussian_workload(shape: Shape) -> Workload:
    X, model = shape.make_rows(), fastem.GaussianMixture(shape.k, random_state=0)
    return lambda: -model.fit(X).lower_bound_, None


def make_default_regression_workload(shape: Shape) -> Workload:
    (X, y), model = make_regression_data(shape), fastem.RegressionMixture(shape.k, random_state=0)
    return lambda: -model.fit(X, y).lower_bound_, None


def make_select_workload(shape: Shape, *arguments: Any, **options: Any) -> Workload:
    X, model = shape.make_rows(), fastem.GaussianMixture(random_state=0)
    return lambda: fastem.select(model, X, *arguments, **options).best_.bic(X), None


def make_bootstrap_workload(shape: Shape) -> Workload:
    """The objective is the mean standard error."""
    X = shape.make_rows()
    model = fastem.GaussianMixture(shape.k, random_state=0).fit(X)
    return lambda: fastem.bootstrap(model, X, random_state=0).standard_errors["means_"].mean(), None


def make_grouped_workload(shape: Shape, name: str, **selection_options: Any) -> Workload:
    """Groups of 100 rows."""
    X, model = shape.make_rows().reshape(-1, 100, shape.d), getattr(fastem, name)(shape.k, random_state=0)
    key = "inertia" if name == "KMeans" else "bic"
    return lambda: sum(row[key] for row in fastem.fit_groups(model, X, **selection_options).table_), None


def make_quantize_workload(shape: Shape) -> Workload:
    """`shape` describes the pixels of a square image."""
    pixels, side = (shape.make_rows() * 10 + 128).clip(0, 255).astype(np.uint8), round(shape.n**0.5)

    def run_fastem() -> float:
        image = fastem.quantize(pixels.reshape(side, side, 3), 16).image
        return float(np.square(image.reshape(-1, 3) - pixels.astype(np.float32)).sum(dtype=float))

    return run_fastem, None


def make_product_quantizer_workload(shape: Shape, n_subspaces: int) -> Workload:
    X, model = shape.make_rows(), fastem.ProductQuantizer(n_subspaces, shape.k, random_state=0)
    return lambda: -model.fit(X).score(X), None


def make_classifier_workload(shape: Shape) -> Workload:
    """The objective is the error rate."""
    X, model = shape.make_rows(), fastem.MixtureClassifier(random_state=0)
    y = X[:, 0] * X[:, 1] + np.random.default_rng(0).normal(size=shape.n) > 0
    return lambda: 1 - model.fit(X, y).score(X, y), None


def make_detector_workload(shape: Shape) -> Workload:
    X, model = shape.make_rows(), fastem.MixtureOutlierDetector(fastem.GaussianMixture(shape.k), random_state=0)
    return lambda: -model.fit(X).score_samples(X).mean(), None
