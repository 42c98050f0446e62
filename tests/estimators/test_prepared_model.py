"""Cached inference state: it is derived once, follows every edit, and is safe to share between threads."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, multivariate_t

import fastem
from fastem.algorithms.mixture import tails
from fastem.estimators import model_cache

from ..estimator_helpers import CLUSTERERS, MIXTURES, compute_output, make_data, make_estimator

EDITABLE = {"GaussianMixture": "means_", "PoissonMixture": "rates_"} | dict.fromkeys(CLUSTERERS, "cluster_centers_")


def fit_model(name):
    X, _ = make_data(name, 200)
    return make_estimator(name, refine=False).fit(X), X


def clone_by_pickle(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("name", MIXTURES)
def test_cached_results_match_first_results(name):
    model, X = fit_model(name)
    incomplete = X.astype(float)
    incomplete[::3, 0] = incomplete[::40, 1] = np.nan
    for rows in (X[:1], incomplete, X[5:75], incomplete[1:], X[::-1], incomplete[3:4], X[7:8]):
        for method in ("score_samples", "predict_proba"):
            assert_array_equal(getattr(model, method)(rows), getattr(clone_by_pickle(model), method)(rows))


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 2e-5)])
@pytest.mark.parametrize("d", [32, 39])
@pytest.mark.parametrize("df", [None, 5.0])
def test_single_wide_rows_match_scipy(df, d, dtype, rtol):
    rng = np.random.default_rng(0)
    means, factors = 100 + rng.normal(size=(3, d)) / 10, rng.normal(size=(3, d, 2 * d))
    matrices, X = factors @ factors.swapaxes(1, 2) / d, (100 + rng.normal(size=(4, d))).astype(dtype)
    model = fastem.GaussianMixture(3) if df is None else fastem.StudentMixture(3, df=df)
    model.weights_, model.means_ = np.full(3, 1 / 3), means
    if df is None:
        model.covariances_, components = matrices, map(multivariate_normal, means, matrices, strict=True)
    else:
        model.scales_, model.df_ = matrices, np.full(3, df)
        components = map(multivariate_t, means, matrices, model.df_, strict=True)
    log_probs = np.column_stack([component.logpdf(X) for component in components]) - np.log(3)
    for n_rows in range(1, 5):
        assert_allclose(model.score_samples(X[:n_rows]), logsumexp(log_probs[:n_rows], 1), rtol)
        assert_allclose(model.predict_proba(X[:n_rows]), softmax(log_probs[:n_rows], 1), 0, 10 * rtol)


@pytest.mark.parametrize("name", EDITABLE)
@pytest.mark.parametrize("route", ["read", "reference", "view", "assigned", "assigned view", "shallow copy"])
def test_edits_in_place_take_effect(name, route):
    (model, X), attribute = fit_model(name), EDITABLE[name]
    target = None
    if route.startswith("assigned"):
        target = getattr(model, attribute).copy()
        setattr(model, attribute, target if route == "assigned" else target[:])
    compute_output(model, X)
    if route in ("reference", "view"):
        target = getattr(model, attribute) if route == "reference" else getattr(model, attribute)[::-1]
    owner = copy.copy(model) if route == "shallow copy" else model
    for rows in (X, X[:1]):
        compute_output(model, rows)
        before = compute_output(model, rows)
        (getattr(owner, attribute) if target is None else target)[:] += 1
        assert not np.allclose(compute_output(model, rows), before)
        assert_array_equal(compute_output(model, rows), compute_output(clone_by_pickle(model), rows))


@pytest.mark.parametrize("name", EDITABLE)
@pytest.mark.parametrize("origin", ["fit", "pickle", "load"])
def test_released_attributes_are_not_compared(name, origin, monkeypatch, tmp_path):
    model, X = fit_model(name)
    if origin == "load":
        fastem.save(model, tmp_path / "model.npz")
        model = fastem.load(tmp_path / "model.npz")
    model = clone_by_pickle(model) if origin == "pickle" else model
    compute_output(model, X)
    getattr(model, EDITABLE[name]).sum()
    compute_output(model, X)
    monkeypatch.delattr(model_cache, "matches_fingerprint")
    compute_output(model, X)
    compute_output(model, X[:1])


@pytest.mark.parametrize("categories", [["a", "b", "c"], [0, 1, 2]])
def test_each_call_warns_about_unseen_categories(categories):
    X = pd.DataFrame({"plan": categories * 9})
    model = fastem.CategoricalMixture(1).fit(X[X.plan != categories[2]])
    for _ in range(2):
        with pytest.warns(UserWarning, match="never saw"):
            model.predict(X)
    model.categories_[0][1] = categories[2]
    assert model.score_samples(X[2:3]) == pytest.approx(np.log(0.5))


def test_cache_is_freed_and_keeps_no_rows():
    model, X = fit_model("GaussianMixture")
    rows = X.copy()
    model.tail_probability(rows), model.score_samples(rows), model.sample()
    references = weakref.ref(rows), weakref.ref(model._density.params)
    del rows
    gc.collect()
    assert references[0]() is None
    del model
    gc.collect()
    assert references[1]() is None


@pytest.mark.parametrize("name", EDITABLE)
def test_concurrent_first_calls_agree(name):
    model, X = fit_model(name)
    batches = [X[start : start + size] for start in range(50) for size in (1, 70)]
    expected = [compute_output(model, rows) for rows in batches]
    model = clone_by_pickle(model)

    def read_and_predict(rows):
        getattr(model, EDITABLE[name])
        return compute_output(model, rows)

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(np.concatenate(list(pool.map(read_and_predict, batches))), np.concatenate(expected))


def test_tail_scores_are_computed_once_per_pattern(monkeypatch):
    model, X = fit_model("GaussianMixture")
    X[::3, 0] = X[::5, 1] = np.nan
    expected = model.tail_probability(X)
    monkeypatch.delattr(tails, "_score_reference_sample")
    assert_allclose([model.tail_probability(row[None])[0] for row in X[:20]], expected[:20])
