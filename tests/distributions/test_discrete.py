"""The Bernoulli, binomial, Poisson and categorical mixtures against textbook EM steps."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from fastem import BernoulliMixture, BinomialMixture, CategoricalMixture, PoissonMixture

from ..oracles import DTYPES, add_missing, compute_responsibilities, make_counts

DISTRIBUTIONS = {
    "bernoulli": (BernoulliMixture, {}, "probs", stats.bernoulli.logpmf, 1),
    "binomial": (BinomialMixture, {"n_trials": 5}, "probs", lambda x, p: stats.binom.logpmf(x, 5, p), 5),
    "poisson": (PoissonMixture, {}, "rates", stats.poisson.logpmf, 1),
}
UNACCELERATED_OPTIONS = {"tol": 0, "max_iter": 4, "accelerate": False}


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "layout"), [*((dtype, np.asarray) for dtype in DTYPES), (float, sp.csr_array)])
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_textbook_steps(distribution, missing_fraction, dtype, layout):
    estimator, options, name, log_pmf, trials = DISTRIBUTIONS[distribution]
    X, rng = add_missing(make_counts(700, 7, 3, distribution), missing_fraction), np.random.default_rng(0)
    params, weights, row_weights = rng.uniform(0.2, 0.8, (11, 7)), np.full(11, 1 / 11), rng.random(700)
    model = estimator(11, **{f"{name}_init": params}, **options, **UNACCELERATED_OPTIONS)
    model.fit(layout(X.astype(dtype)), sample_weight=row_weights)
    for step in range(5):
        log_probs = np.nansum(log_pmf(X[:, None], params), 2) + np.log(weights)
        resp = compute_responsibilities(log_probs) * row_weights[:, None]
        if step < 4:
            weights, params = resp.sum(0) / resp.sum(), resp.T @ np.nan_to_num(X) / (resp.T @ ~np.isnan(X)) / trials
    assert_allclose(getattr(model, f"{name}_"), params)
    assert_allclose(model.score_samples(layout(X)), logsumexp(log_probs, 1))
    assert model.lower_bound_ == pytest.approx(np.average(logsumexp(log_probs, 1), weights=row_weights))
    assert_allclose(
        model.impute(layout(X)), np.where(np.isnan(X), compute_responsibilities(log_probs) @ params * trials, X)
    )
    assert_allclose(model.sample(50_000)[0].mean(0), weights @ params * trials, atol=0.05)


def test_categorical_steps():
    X, rng = add_missing(make_counts(500, 4, 2, "categorical") * 3 - 1), np.random.default_rng(0)
    probs, weights, one_hot = rng.dirichlet(np.ones(3), (4, 2)), np.full(2, 0.5), X[:, :, None] == [-1, 2, 5]
    model = CategoricalMixture(2, probs_init=list(probs), **UNACCELERATED_OPTIONS).fit(X)
    for step in range(5):
        log_probs = np.einsum("ijl,jkl->ik", one_hot, np.log(probs)) + np.log(weights)
        if step < 4:
            sums = np.einsum("ijl,ik->jkl", one_hot, compute_responsibilities(log_probs))
            weights, probs = compute_responsibilities(log_probs).mean(0), sums / sums.sum(2, keepdims=True)
    assert_allclose(model.probs_, probs)
    assert_allclose(model.score_samples(X), logsumexp(log_probs, 1), atol=1e-12)
    modes = np.einsum("ik,jkl->ijl", compute_responsibilities(log_probs), probs).argmax(2) * 3 - 1
    assert_array_equal(model.impute(X), np.where(np.isnan(X), modes, X))
    assert_allclose((model.sample(50_000)[0][:, :, None] == [-1, 2, 5]).mean(0), weights @ probs, atol=0.01)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, lambda d: pd.DataFrame(d).astype("category")])
def test_string_categories(frame):
    codes = add_missing(make_counts(400, 4, 2, "categorical"))
    strings = {f"q{j}": [None if c != c else "abc"[int(c)] for c in codes[:, j]] for j in range(3)}
    X = frame(strings | {"q3": codes[:, 3]})
    model = CategoricalMixture(2, random_state=0).fit(X)
    assert [categories.tolist() for categories in model.categories_] == [["a", "b", "c"]] * 3 + [[0, 1, 2]]
    assert model.score(X) == CategoricalMixture(2, random_state=0).fit(codes).score(codes)
    assert set(model.impute(X)["q0"]) == set(model.sample(200)[0][:, 0]) == {"a", "b", "c"}
    with pytest.warns(UserWarning, match=r"never saw, such as 'z' in column 'q2'"):
        model.predict(frame({"q0": ["a", "a"], "q1": ["a", "b"], "q2": ["a", "z"], "q3": [0, 1]}))


@pytest.mark.parametrize(
    ("initial_params", "expected"), [((0.4, 0.6, 0.7), (0.4064, 0.5368, 0.6432)), ((0.5,) * 3, (0.5, 0.6, 0.6))]
)
def test_three_coins(initial_params, expected):
    model = BernoulliMixture(
        2,
        weights_init=[initial_params[0], 1 - initial_params[0]],
        probs_init=[[initial_params[1]], [initial_params[2]]],
    )
    model.fit(np.array([[1, 1, 0, 1, 0, 0, 1, 0, 1, 1]]).T)
    assert_allclose([model.weights_[0], *model.probs_[:, 0]], expected, atol=5e-5)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_boundary_parameters(distribution):
    estimator, options, name, _, trials = DISTRIBUTIONS[distribution]
    X = np.tile([[0, trials, 0], [0, 0, trials]], (20, 2))
    model = estimator(2, smoothing=0, random_state=0, **options).fit(X)
    assert_allclose(np.sort(getattr(model, f"{name}_"), 0), [[0, 0, 0] * 2, [0, 1, 1] * 2], atol=1e-6)
    assert_allclose(model.predict_proba([[1] * 6]).sum(), 1)
    exact = estimator.from_parameters([0.5, 0.5], X[:2] / trials, **options)
    assert exact.score(X) == pytest.approx(np.log(0.5) - 2 * (distribution == "poisson"))


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("value", [-1, 0.5, 6])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_values_outside_support(distribution, value, layout):
    estimator, options, *_ = DISTRIBUTIONS[distribution]
    X = make_counts(50, 3, 1, distribution)
    model = estimator(**options).fit(X)
    X[17, 2] = value + 0.5 * (distribution == "poisson" and value == 6)
    for method in (model.fit, model.predict):
        with pytest.raises(ValueError, match="row 17, column 2"):
            method(layout(X))
