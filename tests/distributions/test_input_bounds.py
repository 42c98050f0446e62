"""A gross outlier in a covariate, or in the input of a count regression, does not affect the other rows' fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastem
from fastem.data.chunk import Chunk
from fastem.distributions.input_bounds import collect_screening_rows, find_input_bounds


def make_count_problem(family, row_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 2))
    eta = np.where(rng.random(row_count) < 0.65, 1.5 + X[:, 0] / 2, -1 - X[:, 0] / 2)
    model = fastem.RegressionMixture(2, family=family, random_state=0)
    if family == "poisson":
        return model, X, rng.poisson(np.exp(eta + 1.5)).astype(float), {}
    return model, X, rng.binomial(20, expit(eta)), {"n_trials": 20}


def reload_model(model, directory):
    fastem.save(model, directory / "model.fastem")
    return fastem.load(directory / "model.fastem")


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize(("row_count", "value"), [(400, 999999), (400, -999), (30_000, 9.97e36)])
def test_regression_ignores_an_outlying_predictor(family, row_count, value, tmp_path):
    model, X, y, inputs = make_count_problem(family, row_count)
    expected_coefficients, expected_bic = model.fit(X[:-1], y[:-1], **inputs).coef_, model.bic(X[:-1], y[:-1], **inputs)
    X[-1, 0] = value
    with pytest.warns(UserWarning, match="Predictor 0 has the value"):
        model.fit(X, y, **inputs)
    assert_allclose(model.coef_, expected_coefficients, atol=0.005)
    assert reload_model(model, tmp_path).bic(X, y, **inputs) == pytest.approx(expected_bic, abs=0.5)


def test_poisson_regression_ignores_a_fill_value_in_y_but_flags_it():
    model, X, y, _ = make_count_problem("poisson", 400)
    expected = model.fit(X[:-1], y[:-1]).coef_
    y[-1] = 999999999
    with pytest.warns(UserWarning, match="y has the value"):
        assert_allclose(model.fit(X, y).coef_, expected, atol=0.005)
    assert model.tail_probability(X, y)[-1] < 1e-6


@pytest.mark.parametrize("batch_size", [1, 100])
def test_stream_ignores_an_outlying_predictor(batch_size):
    model, X, y, _ = make_count_problem("poisson", 2000)
    expected = model.fit(X, y).coef_
    X[0, 0] = 999999
    with pytest.warns(UserWarning, match="Predictor 0 has the value 999999"):
        model.partial_fit(X[:batch_size], y[:batch_size]).partial_fit(X[100:200], y[100:200])
    assert_allclose(model.coef_, expected, atol=0.03)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("index", [5, 150])
def test_refits_of_a_stream_ignore_an_earlier_outlier(family, index):
    model, X, y, inputs = make_count_problem(family, 1200)
    expected = fastem.RegressionMixture(**model.get_params()).fit(X, y, **inputs).coef_
    X[index, 0] = 999999
    with pytest.warns(UserWarning, match="Predictor 0 has the value 999999") as caught:
        for rows in np.split(np.arange(1200), 12):
            model.partial_fit(X[rows], y[rows], **inputs)
    assert len(caught) == 1
    assert_allclose(model.coef_, expected, atol=0.03)


@pytest.mark.parametrize(("row_count", "value"), [(600, 999999), (600, -999), (30_000, 9.97e36)])
def test_covariate_keeps_its_effect_beside_an_outlier(row_count, value, tmp_path):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(row_count, 2))
    labels = rng.random(row_count) < expit(1.5 * Z[:, 0] - 1)
    labels[-1] = value < 0  # contradicts the effect
    X = rng.normal(size=(row_count, 2)) + 4 * labels[:, None]
    model = fastem.GaussianMixture(2, random_state=0)
    expected = model.fit(X[:-1], covariates=Z[:-1]).weight_coef_
    Z[-1, 0] = value
    with pytest.warns(UserWarning, match="The covariate 'column 0' has the value"):
        assert_allclose(model.fit(X, covariates=Z).weight_coef_, expected, atol=0.02)
    assert_allclose(reload_model(model, tmp_path).score_samples(X, covariates=Z), model.score_samples(X, covariates=Z))


def test_skewed_columns_and_design_levels_have_no_outliers():
    rng, row_count = np.random.default_rng(0), 50_000
    doses = rng.choice([0, 1, 100], row_count, p=[0.45, 0.45, 0.1])
    X = np.column_stack([rng.lognormal(0, 2, row_count), np.arange(row_count) == 7, doses, np.ones(row_count)])
    assert find_input_bounds(collect_screening_rows(Chunk(X), slice(None)), str) is None


def test_rows_without_weight_are_not_screened():
    X = np.append(np.arange(20.0), 1e9)[:, None]
    (rows,) = collect_screening_rows(Chunk(X, np.append(np.ones(20), 0)), slice(None))
    assert_array_equal(rows, X[:-1])
