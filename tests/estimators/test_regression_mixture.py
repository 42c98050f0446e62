"""Mixtures of regressions."""

import dask.array as da
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import fastem

from ..oracles import add_missing, compute_responsibilities

SLOPES = np.array([[2.0, -1, 0.5], [-1, 1, 3]])


def make_two_regressions(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n, 2)) @ [[1, 0.6], [0, 1]], rng.random(n) < 0.05])
    labels = (rng.random(n) < 0.35).astype(int)
    return X, (X * SLOPES[labels]).sum(1) + labels + rng.normal(size=n) * np.array([0.3, 0.6])[labels]


def compute_log_probs(model, X, y):
    predictions = X @ model.coef_.T + model.intercept_
    return np.log(model.weights_) + norm.logpdf(y[:, None], predictions, np.sqrt(model.noise_variances_))


@pytest.mark.parametrize("variance", ["free", "tied"])
def test_fit_is_oracle_fixed_point(variance):
    (X, y), weights = make_two_regressions(), np.random.default_rng(1).integers(1, 4, 600)
    model = fastem.RegressionMixture(2, variance, tol=1e-12, random_state=0).fit(X, y, weights)
    log_probs, design = compute_log_probs(model, X, y), np.column_stack([X, np.ones(len(X))])
    np.testing.assert_allclose(model.score_samples(X, y), logsumexp(log_probs, 1), atol=1e-9)
    np.testing.assert_allclose(model.predict_proba(X, y), compute_responsibilities(log_probs), atol=1e-9)
    np.testing.assert_array_equal(model.assign(X, y), log_probs.argmax(1))
    np.testing.assert_allclose(model.predict(X), (X @ model.coef_.T + model.intercept_) @ model.weights_)
    resp = compute_responsibilities(log_probs).T * weights
    coefficients = np.array(
        [np.linalg.solve(design.T * component_resp @ design, design.T * component_resp @ y) for component_resp in resp]
    )
    errors = (resp * np.square(y - coefficients @ design.T)).sum(1)
    np.testing.assert_allclose(np.column_stack([model.coef_, model.intercept_]), coefficients, atol=1e-5)
    noise_variances = errors / resp.sum(1) if variance == "free" else errors.sum() / resp.sum()
    np.testing.assert_allclose(model.noise_variances_, noise_variances, rtol=1e-4)
    total = weights @ logsumexp(log_probs, 1)
    assert model.lower_bound_ == model.history_[-1] == pytest.approx(total / weights.sum())
    assert model.bic(X, y, weights) == pytest.approx(-2 * total + (10 + (variance == "free")) * np.log(weights.sum()))


def test_missing_predictors_are_integrated_out():
    X, y = make_two_regressions(3000)
    X_missing = np.column_stack([add_missing(X[:, :2]), X[:, 2]])
    model = fastem.RegressionMixture(2, refine=False, random_state=0).fit(X_missing, y)
    assert np.diff(model.history_).min() > -1e-12
    model.set_params(refine="auto").fit(X_missing, y)
    np.testing.assert_allclose(model.coef_[:, :2], SLOPES[:, :2], atol=0.06)
    assert model.predict([[np.nan] * 3])[0] == pytest.approx(model.predict(X).mean(), abs=0.02)
    is_missing = np.isnan(X_missing)
    assert np.square(model.impute(X_missing, y) - X)[is_missing].mean() < 0.6 * np.square(X)[is_missing].mean()


@pytest.mark.parametrize("seed", range(8))
def test_degenerate_regression_is_not_selected(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 3))
    y = X.sum(1) + rng.normal(size=60)
    assert fastem.RegressionMixture(2, random_state=seed).fit(X, y).noise_variances_.min() > 1e-4
    assert fastem.select(fastem.RegressionMixture(random_state=seed), X, range(1, 5), y=y).best_.n_components == 1


def test_noiseless_targets_and_redundant_columns():
    x = np.random.default_rng(0).uniform(1, 5, 200)
    X, y = np.column_stack([x, 2 * x, np.ones(200)]), np.where(np.arange(200) < 120, 3 * x, 1 - x)
    model = fastem.RegressionMixture(2, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.coef_ @ [1, 2, 0], [3, -1], atol=1e-6)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_partial_fit_and_files(is_sorted, tmp_path):
    X, y = make_two_regressions(6000)
    order = np.append(np.arange(200), 200 + X[200:, 0].argsort()) if is_sorted else np.arange(len(X))
    model = fastem.RegressionMixture(2, learning_rate="count", random_state=0)
    for rows in np.array_split(order, 30):
        model.partial_fit(X[rows], y[rows])
    batch_model = fastem.RegressionMixture(2, random_state=0).fit(X, y)
    assert model.score(X, y) > batch_model.score(X, y) - 0.02
    fastem.save(model, tmp_path / "model")
    loaded = fastem.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.score_samples(X, y), model.score_samples(X, y))
    np.testing.assert_allclose(loaded.partial_fit(X, y).coef_, model.partial_fit(X, y).coef_, atol=0.05)


def test_sources_give_same_fit(tmp_path):
    X, y = make_two_regressions()
    np.save(tmp_path / "rows.npy", X)
    expected = fastem.RegressionMixture(2, random_state=0).fit(X, y)
    for rows, targets in ((fastem.scan(tmp_path / "rows.npy"), y), (da.from_array(X, 250), da.from_array(y, 250))):
        model = fastem.RegressionMixture(2, random_state=0).fit(rows, targets)
        np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-3)
        np.testing.assert_allclose(model.score_samples(rows, targets), model.score_samples(X, y))
    fits = fastem.fit_groups(fastem.RegressionMixture(2, random_state=0), X, np.zeros(len(X), int), y=y)
    np.testing.assert_allclose(fits[0].coef_, expected.coef_, atol=1e-3)
    np.testing.assert_array_equal(fits.labels_, fits[0].assign(X, y))


def test_edited_coefficients_are_used():
    X, y = make_two_regressions()
    model = fastem.RegressionMixture(2, random_state=0).fit(X, y)
    model.coef_ = SLOPES
    np.testing.assert_allclose(model.score_samples(X, y), logsumexp(compute_log_probs(model, X, y), 1), atol=1e-9)


def test_invalid_target_raises():
    X, y = make_two_regressions()
    with pytest.raises(ValueError, match="requires y"):
        fastem.RegressionMixture(2).fit(X, None)
    with pytest.raises(ValueError, match="y contains NaN"):
        fastem.RegressionMixture(2).fit(X, np.where(y > 2, np.nan, y))


@pytest.mark.slow
@pytest.mark.parametrize("model", [fastem.RegressionMixture(2, random_state=0), fastem.BayesianRidge()])
def test_target_from_file(model, tmp_path):
    (X, y), path = make_two_regressions(300), tmp_path / "rows.npy"
    np.save(path, np.column_stack([y, X]))
    expected, rows = model.fit(X, y).coef_, fastem.scan(path, range(1, 1 + X.shape[1]))
    np.testing.assert_allclose(model.fit(rows, fastem.scan(path, [0])).coef_, expected, rtol=1e-6)
    with pytest.raises(TypeError, match="not the name 'price'"):
        model.fit(rows, "price")
