"""Behavior common to all estimators."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import fastem

from ..estimator_helpers import (
    ALL_ESTIMATORS,
    CLUSTERERS,
    DISCRETE,
    MIXTURES,
    UNSUPERVISED,
    compute_output,
    make_data,
    make_estimator,
)
from ..oracles import COVARIANCE_TYPES, make_blobs


@pytest.mark.parametrize("name", UNSUPERVISED)
def test_pipeline_and_grid_search(name):
    pipeline = make_pipeline(FunctionTransformer() if name in DISCRETE else StandardScaler(), make_estimator(name))
    size = f"{name.lower()}__{'n_clusters' if name in CLUSTERERS else 'n_components'}"
    assert GridSearchCV(pipeline, {size: [1, 3]}, cv=2).fit(make_data(name)[0]).best_params_[size] == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL_ESTIMATORS)
def test_results_independent_of_thread_count(name):
    X, y = make_data(name, 3000 if name == "KMedoids" else 40_000)
    one, two = (make_estimator(name, n_threads=n).fit(X, y) for n in (1, 2))
    assert_array_equal(compute_output(one, X), compute_output(two, X))
    assert_array_equal(one.history_, two.history_)
    assert_array_equal(compute_output(pickle.loads(pickle.dumps(one)), X), compute_output(one, X))
    assert len(one.history_) == one.n_iter_
    assert name == "MiniBatchKMeans" or (np.diff(one.history_) * (-1 if name in CLUSTERERS else 1) >= 0).all()


@pytest.mark.parametrize("name", ALL_ESTIMATORS)
def test_weights_equal_repeats(name):
    (X, y), weights = make_data(name), np.random.default_rng(0).integers(4, size=600)
    weighted, repeated = (
        make_estimator(name, 4).fit(X, y, weights),
        make_estimator(name, 4).fit(X.repeat(weights, 0), y.repeat(weights)),
    )
    assert_allclose(compute_output(weighted, X), compute_output(repeated, X), rtol=1e-6)


@pytest.mark.parametrize(("shift", "unit"), [(1e6, 1), (0, 1e-7), (-3e9, 1e5)])
@pytest.mark.parametrize("name", [*CLUSTERERS, "BayesianGaussianMixture", *COVARIANCE_TYPES])
def test_shift_and_scale_equivariance(name, shift, unit):
    X = (
        make_blobs(500, 3, 1, center_scale=0) + 3.5 * np.eye(3)[np.arange(500) % 3]
    )  # overlapping, with one clear optimum
    units = unit * np.array([1, 30, 0.01]) if name in ("full", "tied", "diag", "tied-diag") else np.full(3, unit)
    options, name = ({"covariance_type": name}, "GaussianMixture") if name in COVARIANCE_TYPES else ({}, name)
    baseline, transformed = (
        make_estimator(name, **options).fit(X),
        make_estimator(name, **options).fit(X * units + shift),
    )
    if name in CLUSTERERS:
        assert_allclose(transformed.transform(X * units + shift) / unit, baseline.transform(X), atol=1e-5)
    else:
        assert_allclose(
            transformed.score_samples(X * units + shift) + np.log(units).sum(), baseline.score_samples(X), atol=5e-3
        )


LAYOUTS = {
    "columns first": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, 1)[:, ::2],
    "big-endian": lambda X: X.astype(">f8"),
    "integers": lambda X: X.astype(np.int16),
    "integers, columns first": lambda X: np.asfortranarray(X.astype(int)),
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "polars": pl.DataFrame,
    "masked": np.ma.masked_invalid,
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["KMeans", "GaussianMixture", "PoissonMixture", "CategoricalMixture"])
def test_input_layouts(name, layout):
    X = make_data(name, 20_000)[0].round()
    X.flags.writeable = False
    converted = LAYOUTS[layout](X)
    assert_array_equal(
        compute_output(make_estimator(name).fit(converted), converted), compute_output(make_estimator(name).fit(X), X)
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("name", ALL_ESTIMATORS)
def test_reordered_columns_raise(name, frame):
    X, y = make_data(name)
    data = frame(dict(zip("abcdef", X.T, strict=True)))
    model = make_estimator(name).fit(data, y)
    assert model.feature_names_in_.tolist() == list("abcdef")
    with pytest.raises(ValueError, match="order"):
        model.predict(data[list("bacdef")])
    with pytest.raises(ValueError, match="order"):
        make_estimator(name).fit(pd.DataFrame(X), y).predict(pd.DataFrame(X)[[1, 0, 2, 3, 4, 5]])


def replace_element(X, value):
    X = X.astype(object if isinstance(value, str) else float)
    X[41, 2] = value
    return X


@pytest.mark.parametrize("name", UNSUPERVISED)
def test_invalid_input_raises_and_preserves_fit(name):
    X, ones = make_data(name)[0], np.ones(600)
    model = make_estimator(name).fit(X)
    before = compute_output(model, X)
    cases = [
        (replace_element(X, np.inf), None, "infinity at row 41, column 2"),
        (X[:0], None, "0 sample"),
        (X[:, 0], None, "2D"),
        (X[:2, :3], None, "n_samples=2"),
        (X, -ones, "sample_weight"),
        (X, ones * np.nan, "sample_weight"),
        (X, ones[:5], "sample_weight"),
        (X, 0 * ones, "sample_weight"),
    ]
    if name in CLUSTERERS:
        cases.append((replace_element(X, np.nan), None, "NaN at row 41, column 2.*mixtures"))
    if name != "CategoricalMixture":
        cases.append((replace_element(X, "seven"), None, "strings"))
    for rows, weights, message in cases:
        with pytest.raises(ValueError, match=message):
            model.fit(rows, sample_weight=weights)
        assert_array_equal(compute_output(model, X), before)
    with pytest.raises(ValueError, match="X has 5 features"):
        model.predict(X[:, :5])
    for argument, value in (("max_iter", -1), ("n_threads", 0), ("refine", "yes"), ("random_state", "a")):
        with pytest.raises((ValueError, TypeError), match=argument):
            make_estimator(name, **{argument: value}).fit(X)


def test_sparse_indices_are_validated():
    X = sp.csr_array(np.eye(4))
    X.indices[2] = 1000
    with pytest.raises(ValueError, match="indices"):
        fastem.KMeans(2).fit(X)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans", "GaussianMixture", "BayesianRidge"])
def test_rows_are_not_copied(name):
    X, y = make_data(name, 400_000, 24)
    make_estimator(name).fit(X, y).score(X, y)
    tracemalloc.start()
    model = make_estimator(name).fit(X, y)
    model.predict(X), model.score(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.slow
@pytest.mark.parametrize("batch", [7, 1000])
@pytest.mark.parametrize("name", MIXTURES)
def test_partial_fit_single_pass(name, batch):
    X, model = make_data(name, 14_000 if batch == 7 else 60_000)[0], make_estimator(name)
    if name == "CategoricalMixture":
        model.set_params(categories=[[0, 1, 2]] * 6)
    for start in range(0, len(X), batch):
        model.partial_fit(X[start : start + batch])
    assert model.score(X) == pytest.approx(make_estimator(name).fit(X).score(X), rel=1e-2 if batch == 7 else 1e-3)


def test_constant_learning_rate_tracks_drift():
    model = fastem.GaussianMixture(2, learning_rate=0.5, random_state=0)
    for shift in np.linspace(0, 10, 60):
        model.partial_fit(make_blobs(600, 1, 1, center_scale=0) + shift + 30 * (np.arange(600) % 2)[:, None])
    assert_allclose(np.sort(model.means_[:, 0]), [10, 40], atol=0.5)


@pytest.mark.parametrize("name", ALL_ESTIMATORS)
def test_verbose_shows_progress_bar(name, capsys):
    make_estimator(name, verbose=1).fit(*make_data(name))
    assert f"{name}: 100%" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["GaussianMixture", *DISCRETE])
@pytest.mark.parametrize("criterion", ["score", "aic", "bic", "icl"])
def test_criteria_treat_weights_as_repeats(name, criterion):
    X, weights = make_data(name)[0], np.arange(600) % 4
    compute_criterion = getattr(make_estimator(name, 5).fit(X), criterion)
    assert compute_criterion(X, sample_weight=weights) == pytest.approx(compute_criterion(X.repeat(weights, 0)))
