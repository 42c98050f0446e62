"""After `fastem.warmup(model)`, no method compiles or loads another kernel."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags

import fastem
from fastem.engine.cache import DISPATCHERS, get_loaded_kernels

from .estimator_helpers import ALL_ESTIMATORS, make_data, make_estimator
from .mixed_data import make_customers
from .resampling.test_bootstrap import Exponential

METHODS = (
    *("predict", "predict_proba", "transform", "score_samples", "tail_probability"),
    *("impute", "bic", "icl", "nearest", "exemplars"),
)


@pytest.fixture(scope="module")
def worker_process():
    """Yield a one-process pool, since the test process has already loaded the kernels of earlier tests."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def reset_and_warm_up(model):
    """Unload all kernels, run `warmup(model)`, and return the loaded signatures."""
    for kernel in DISPATCHERS.values():
        kernel._reset_overloads()
    fastem.warmup(model)
    return get_loaded_kernels()


def generate_inputs(model, X):
    tags = get_tags(model).input_tags
    for rows in X.astype(np.float32), X.astype(np.float64):
        X_missing = np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)
        for data in (rows, X_missing) if tags.allow_nan else (rows,):
            yield from (data, data[:1], data[:70], pd.DataFrame(data))
            if tags.sparse:
                yield sp.csr_matrix(data)


def find_late_kernels(model, X, y):
    before = reset_and_warm_up(model)
    assert before
    for rows in generate_inputs(model, X):
        for method in METHODS:
            getattr(model, method, np.shape)(rows)
        if rows.shape[0] > 1:
            model.score(rows, y[: rows.shape[0]], sample_weight=np.full(rows.shape[0], 2.0))
        if hasattr(model, "partial_fit"):
            copy.deepcopy(model).partial_fit(rows, y[: rows.shape[0]])
    getattr(model, "sample", int)(1)
    return get_loaded_kernels() - before


def find_late_grouped_kernels(fits, X, keys):
    before = reset_and_warm_up(fits)
    for rows in generate_inputs(fits.estimator_, X):
        fits.predict(rows, keys[: rows.shape[0]])
    return get_loaded_kernels() - before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ALL_ESTIMATORS),
        ("GaussianMixture", {"k": 5, "covariance_type": "tied"}),
        ("GaussianMixture", {"noise": True}),
    ],
)
def test_nothing_compiles_after_warmup(name, options, worker_process):
    X, y = make_data(name, 3000)
    assert not worker_process.submit(
        find_late_kernels, make_estimator(name, **options).fit(X[:300], y[:300]), X, y
    ).result()


def find_late_kernels_for_calls(model, calls):
    before = reset_and_warm_up(model)
    for method, *arguments in calls:
        getattr(copy.deepcopy(model), method)(*arguments)
    return get_loaded_kernels() - before


@pytest.mark.slow
def test_string_columns(worker_process):
    rows = make_customers(300, 0)[0]
    frames = [rows, rows[:1], rows.assign(visits=None), rows.assign(age=None), make_customers(300, 0.1)[0]]
    mixed, gower = (
        make_estimator("MixedMixture", columns={"poisson": ["visits"]}),
        make_estimator("KMedoids", metric="gower"),
    )
    for model in (mixed.fit(rows), gower.fit(rows)):
        calls = [(method, data) for method in (*METHODS, "partial_fit") if hasattr(model, method) for data in frames]
        assert not worker_process.submit(find_late_kernels_for_calls, model, calls).result()


@pytest.mark.slow
def test_regression_mixture(worker_process):
    X, y = make_data("GaussianMixture", 300, 2)
    model = make_estimator("RegressionMixture", 2).fit(X, y)
    calls = [("predict", X), *((method, X, y) for method in ("assign", "tail_probability", "icl", "partial_fit"))]
    assert not worker_process.submit(find_late_kernels_for_calls, model, calls).result()


@pytest.mark.slow
def test_estimators_that_hold_mixtures(worker_process):
    X, _ = make_data("GaussianMixture", 300)
    classifier = fastem.MixtureClassifier(n_components=1).fit(X, np.where(X[:, 0] > X[:, 0].mean(), "high", "low"))
    detector = fastem.MixtureOutlierDetector(make_estimator("GaussianMixture")).fit(X)
    for model in classifier, detector:
        calls = [("predict", rows) for rows in generate_inputs(model, X)]
        assert not worker_process.submit(find_late_kernels_for_calls, model, calls).result()


@pytest.mark.slow
def test_named_categorical_covariates(worker_process):
    frame = pd.DataFrame(make_data("GaussianMixture", 300, 2)[0], columns=["a", "b"]).assign(site=["x", "y"] * 150)
    model = make_estimator("GaussianMixture", 2).fit(frame, covariates="site")
    calls = [(method, rows) for method in ("predict", "score_samples", "bic") for rows in (frame, frame[:1])]
    assert not worker_process.submit(find_late_kernels_for_calls, model, calls).result()


def test_large_size_min(worker_process):
    X, _ = make_data("KMeans", 1000)
    model = make_estimator("KMeans", 2, size_min=500).fit(X)
    assert not worker_process.submit(find_late_kernels_for_calls, model, [("assign", X)]).result()


@pytest.mark.slow
def test_per_column_trials_and_family_without_sample():
    class FamilyWithoutSample(Exponential):
        sample = fastem.Family.sample

    X = np.random.default_rng(0).integers(1, 4, size=(50, 2))
    binomial = fastem.BinomialMixture(2, n_trials=[3, 9], random_state=0)
    for model, rows in (binomial, X), (fastem.Mixture(FamilyWithoutSample(), 1, random_state=0), X[:, :1]):
        fastem.warmup(model.fit(rows))
        signatures = get_loaded_kernels()
        assert np.isfinite(model.score_samples(rows.astype(np.float32))).all()
        assert model.predict_proba(rows).shape == (len(rows), model.n_components)
        assert get_loaded_kernels() == signatures


def test_grouped_fit(worker_process):
    X, _ = make_data("KMeans", 3000)
    keys = np.arange(len(X)) % 3
    assert not worker_process.submit(
        find_late_grouped_kernels, fastem.fit_groups(make_estimator("KMeans"), X, keys), X, keys
    ).result()


@pytest.mark.slow
def test_model_is_unchanged():
    model = make_estimator("GaussianMixture").fit(make_data("GaussianMixture")[0])
    state = pickle.dumps(model)
    fastem.warmup(model)
    assert pickle.dumps(model) == state


def test_invalid_models_raise():
    with pytest.raises(NotFittedError):
        fastem.warmup(fastem.KMeans())
    with pytest.raises(TypeError, match="fitted models"):
        fastem.warmup("kmeans")
