import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.linear_model
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.exceptions import NotFittedError

import fastem
from fastem import BayesianRidge


def make_regression_case(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 150) if name == "wide" else (700, 9))
    if name == "collinear":
        X[:, 1], X[:, 2] = 2 * X[:, 0], 5
    y = X[:, :5] @ rng.normal(size=5) + rng.normal(size=len(X))
    return {"offset": X + 1e8, "units": X * np.logspace(-4, 4, X.shape[1])}.get(name, X), y + 100


@pytest.mark.slow
@pytest.mark.skipif(sklearn.__version__.startswith("1.6."), reason="before 1.7 it did not count weights as repeats")
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("name", ["plain", "wide", "collinear", "offset", "units"])
def test_matches_sklearn(name, fit_intercept):
    X, y = make_regression_case(name)
    weights = np.random.default_rng(1).integers(3, size=len(X))
    # If the fit is exact or X explains nothing, a precision is determined by its prior; scikit-learn's is scale-
    # dependent.
    is_prior_dominated = name == "wide" or (name == "units" and not fit_intercept)
    rates = {"alpha_2": 1e-6, "lambda_2": 1e-6} if is_prior_dominated else {}
    fastem_model = BayesianRidge(fit_intercept=fit_intercept, **rates).fit(X, y, weights)
    sklearn_model = sklearn.linear_model.BayesianRidge(tol=1e-14, max_iter=20_000, fit_intercept=fit_intercept).fit(
        X, y, weights
    )
    assert (fastem_model.alpha_, fastem_model.lambda_) == pytest.approx(
        (sklearn_model.alpha_, sklearn_model.lambda_), rel=1e-4
    )
    assert_allclose(fastem_model.predict(X), sklearn_model.predict(X), rtol=1e-6)
    assert_allclose(fastem_model.sigma_, sklearn_model.sigma_, atol=1e-4 * abs(sklearn_model.sigma_).max())
    if name != "offset" or fit_intercept:
        offsets = X[:9] + 1 - fastem_model.X_offset_
        variances = np.einsum("ij,jk,ik->i", offsets, fastem_model.sigma_, offsets) + 1 / fastem_model.alpha_
        assert_allclose(fastem_model.predict(X[:9] + 1, return_std=True)[1] ** 2, variances, rtol=1e-6)


@pytest.mark.parametrize("name", ["plain", "wide", "offset"])
def test_partial_fit_matches_fit(name):
    (X, y), model = make_regression_case(name), BayesianRidge()
    for rows in np.split(np.arange(len(X)), [1, 3, 30]):
        model.partial_fit(X[rows], y[rows])
    assert_allclose(model.coef_, BayesianRidge().fit(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1e5), (1e-6, 1)])
def test_scale_equivariance(x_unit, y_unit):
    X, y = make_regression_case("plain")
    assert_allclose(
        BayesianRidge().fit(X * x_unit, y * y_unit).coef_ * x_unit / y_unit, BayesianRidge().fit(X, y).coef_, 1e-4
    )


# Units


def make_linear_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    return X, X @ [1, 2, 3] + 0.1 * rng.normal(size=200)


@pytest.mark.parametrize("scale_ratio", [1e3, 1e4, 1e9])
def test_small_scale_column_is_kept(scale_ratio):
    (X, y), units = make_linear_data(), np.array([1 / scale_ratio, 1, scale_ratio])
    assert_allclose(BayesianRidge().fit(X * units, y).coef_ * units, [1, 2, 3], atol=0.05)


@pytest.mark.parametrize("unit", [1e-4, 1e-6, 1e-60, 1e60])
def test_std_scales_with_y(unit):
    X, y = make_linear_data()
    deviation = BayesianRidge().fit(X, y * unit).predict(X, return_std=True)[1]
    assert np.median(deviation) / unit == pytest.approx(0.1, rel=0.2)


def make_planted_regression(seed):
    """Return (X, y, noiseless y, noise standard deviation). Every column is informative and has a different scale."""
    rng = np.random.default_rng(seed)
    d = rng.choice([1, 3, 8, 40])
    Z = rng.normal(size=(100 * d + 200, d)) + rng.normal(size=(100 * d + 200, 1))
    noise = 10 ** rng.uniform(-6, -1)
    signal = Z @ (rng.uniform(1, 2, d) * rng.choice([-1, 1], d)) + rng.normal()
    X = (Z + rng.choice([0, 1000], d)) * 10 ** (rng.uniform(-1, 1, d) * rng.choice([0, 3, 6, 9]))
    if rng.random() < 0.3:
        X = np.c_[X, np.full(len(X), 7.0)]
    if rng.random() < 0.3:
        X = np.c_[X, X[:, X.std(0).argmin()]]
    unit = 10 ** rng.uniform(-9, 9)
    return X, unit * (signal + noise * rng.normal(size=len(X))), unit * signal, unit * noise


@pytest.mark.parametrize("seed", range(40))
def test_planted_regressions_in_random_units(seed):
    X, y, signal, noise = make_planted_regression(seed)
    model = BayesianRidge().fit(X[50:], y[50:])
    mean, deviation = model.predict(X[:50], return_std=True)
    assert np.sqrt(np.mean((mean - signal[:50]) ** 2)) < 0.4 * noise
    assert_allclose(deviation, noise, rtol=0.35)
    assert model.converged_


def compute_log_evidence(X, y, alpha, lambda_):
    return multivariate_normal(cov=np.eye(len(y)) / alpha + X @ X.T / lambda_).logpdf(y)


@pytest.mark.parametrize("seed", range(8))
def test_no_init_reaches_higher_evidence(seed):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(30, 4))
    X, y = Z * np.logspace(-2, 2, 4), Z @ rng.normal(size=4) + rng.normal(size=30)
    model = BayesianRidge(fit_intercept=False).fit(X, y)
    assert model.history_[-1] == pytest.approx(compute_log_evidence(X, y, model.alpha_, model.lambda_), abs=1e-3)
    for init in np.logspace(-8, 8, 9):
        local = BayesianRidge(fit_intercept=False, lambda_init=init).fit(X, y)
        assert local.history_[-1] < model.history_[-1] + 1e-6


def test_collinear_rounding_errors_are_ignored():
    X, y = make_linear_data()
    collinear = np.c_[X, 0.3 * X[:, 0] + 0.7 * X[:, 1]]
    model = BayesianRidge(fit_intercept=False).fit(collinear, y + 5)
    assert abs(model.coef_).max() < 5


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_wide_exact_fit_scales_with_y(unit):
    X, y = make_regression_case("wide")
    model, centered = BayesianRidge().fit(X, y * unit), X - X.mean(0)
    assert model.alpha_ * unit**2 == pytest.approx(BayesianRidge().fit(X, y).alpha_)
    precision = model.lambda_ * np.eye(150) + model.alpha_ * centered.T @ centered
    assert_allclose(model.sigma_ @ precision, np.eye(150), atol=1e-6)


def test_wide_std_with_large_scale_column():
    X, y = make_regression_case("wide")
    deviations = []
    for unit in (1e4, 1e12):  # at both scales the prior no longer constrains that column
        scaled = X * np.r_[unit, np.ones(149)]
        model = BayesianRidge(lambda_init=100).fit(scaled[:30], y[:30])
        deviations.append(model.predict(scaled[30:], return_std=True)[1])
    assert_allclose(*deviations, rtol=1e-4)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_rows", [1, 2, 20])
@pytest.mark.parametrize("name", ["constant X", "zero X", "constant y", "zero y"])
def test_constant_data(name, n_rows, fit_intercept):
    X, y = (values[:n_rows] for values in make_linear_data())
    (X if "X" in name else y)[:] = 0 if "zero" in name else 3
    mean, deviation = BayesianRidge(fit_intercept=fit_intercept).fit(X, y).predict(X, return_std=True)
    assert np.isfinite([mean, deviation]).all()
    if fit_intercept:
        assert_allclose(mean, y.mean())


# Steps


def test_explicit_init_matches_sklearn_steps():
    X, y = make_regression_case("plain")
    options = {"lambda_init": 50.0, "alpha_2": 1e-6, "lambda_2": 1e-6, "max_iter": 3, "compute_score": True}
    fastem_model, sklearn_model = (
        BayesianRidge(**options).fit(X, y),
        sklearn.linear_model.BayesianRidge(tol=1e-99, **options).fit(X, y),
    )
    assert_allclose(fastem_model.scores_, sklearn_model.scores_)
    assert_array_equal(fastem_model.history_, fastem_model.scores_[1:])


def test_history_records_decreasing_step(monkeypatch):
    def run_wrong_step(evidence, current):
        return evidence.compute_posterior(2 * current.alpha, current.lambda_)

    monkeypatch.setattr("fastem.algorithms.regression.Evidence.update_precisions", run_wrong_step)
    assert (np.diff(BayesianRidge(max_iter=4).fit(*make_linear_data()).history_) < 0).all()


@pytest.mark.parametrize("init", [{"lambda_init": 0}, {"alpha_init": 0, "lambda_init": 1}])
def test_zero_init(init):
    X, y = make_linear_data()
    assert_allclose(BayesianRidge(**init).fit(X, y).coef_, BayesianRidge().fit(X, y).coef_)


# Weights and input types


@pytest.mark.parametrize("total", [1, 1e7])
def test_fractional_weights_are_scale_invariant(total):
    X, y = make_linear_data()
    weights = np.random.default_rng(1).random(200)
    fastem_model = BayesianRidge().fit(X, y, weights * (total / weights.sum()))
    sklearn_model = sklearn.linear_model.BayesianRidge(tol=1e-12).fit(
        X, y, weights * weights.sum() / (weights @ weights)
    )
    assert fastem_model.alpha_ == pytest.approx(sklearn_model.alpha_, rel=1e-4)
    assert_allclose(fastem_model.sigma_, sklearn_model.sigma_, rtol=1e-4)


def test_partial_fit_normalizes_weights_across_batches(tmp_path):
    X, y = make_linear_data()
    weights = np.r_[np.zeros(10), np.full(60, 3.0), np.tile([0.5, 1.5], 30), np.full(70, 40.0)]
    model = BayesianRidge().partial_fit(X[:10], y[:10], weights[:10])
    for rows in np.split(np.arange(10, 200), [60, 120]):
        fastem.save(model.partial_fit(X[rows], y[rows], weights[rows]), tmp_path / "model")
        model = fastem.load(tmp_path / "model")
    assert_allclose(model.sigma_, BayesianRidge().fit(X, y, weights).sigma_, rtol=1e-6)


@pytest.mark.parametrize("name", ["plain", "wide"])
def test_sparse_rows(name):
    X, y = make_regression_case(name)
    X[X < 0.5] = 0
    dense, sparse = BayesianRidge().fit(X, y), BayesianRidge().fit(sp.csr_array(X), y)
    assert_allclose(sparse.coef_, dense.coef_)
    assert_allclose(dense.predict(sp.csc_matrix(X), return_std=True), dense.predict(X, return_std=True))


def test_score_on_dask_frame():
    X, y = make_linear_data()
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")).assign(y=y, w=abs(y)), npartitions=3)
    score = BayesianRidge().fit(frame[list("abc")], frame.y).score(frame[list("abc")], frame.y, frame.w)
    assert score == pytest.approx(BayesianRidge().fit(X, y).score(X, y, abs(y)))


# Assigned attributes and saving


def test_model_from_assigned_attributes(tmp_path):
    X, y = make_linear_data()
    fitted, model = BayesianRidge().fit(X, y), BayesianRidge()
    model.coef_, model.intercept_ = fitted.coef_.tolist(), fitted.intercept_
    assert_array_equal(model.predict(X), fitted.predict(X))
    for name in ("alpha_", "X_offset_", "sigma_"):
        with pytest.raises(NotFittedError, match=name):
            model.predict(X, return_std=True)
        setattr(model, name, getattr(fitted, name))
    fastem.save(model, tmp_path / "model")
    assert_allclose(fastem.load(tmp_path / "model").predict(X, return_std=True), fitted.predict(X, return_std=True))


@pytest.mark.parametrize("name", ["coef_", "intercept_", "alpha_", "lambda_", "sigma_", "X_offset_"])
def test_edits_apply_until_partial_fit_warns(name, tmp_path):
    X, y = make_linear_data()
    model = BayesianRidge().fit(X, y)
    before = model.predict(X, return_std=True)
    setattr(model, name, 1e4 * getattr(model, name))
    edited = model.predict(X, return_std=True)
    assert not np.allclose(edited, before)
    fastem.save(model, tmp_path / "model")
    loaded = fastem.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X, return_std=True), edited)
    with pytest.warns(UserWarning, match="replaces the assigned"):
        loaded.partial_fit(X, y)
    assert_allclose(loaded.sigma_, BayesianRidge().fit(X, y, np.full(200, 2)).sigma_, rtol=1e-6)


def test_sigma_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        BayesianRidge().fit(*make_linear_data()).sigma_[0, 0] = 1


@pytest.mark.filterwarnings("error")
def test_saved_wide_model_contains_no_rows_and_resumes_exactly(tmp_path):
    X, y = make_regression_case("wide")
    model = BayesianRidge().fit(X[:20], y[:20])
    fastem.save(model, tmp_path / "model")
    copies = fastem.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    reordered = BayesianRidge().fit(X[19::-1], y[19::-1])._export_state()["matrix"]
    before = model.predict(X, return_std=True)
    after = model.partial_fit(X[20:], y[20:]).predict(X, return_std=True)
    for copy in copies:
        # the state depends only on the cross products
        assert_allclose(abs(copy._scatter.matrix), abs(reordered), atol=1e-9)
        assert_array_equal(copy.predict(X, return_std=True), before)
        assert_array_equal(copy.partial_fit(X[20:], y[20:]).predict(X, return_std=True), after)


def test_format_1_preserves_covariance():
    path = Path(__file__).parents[1] / "persistence" / "format1" / "BayesianRidge.fastem"
    with np.load(path) as members:
        basis, variances = members["5"], members["6"]
    assert_allclose(fastem.load(path).sigma_, (basis.T * variances) @ basis, rtol=1e-12)
