"""`tail_probability` is uniform on new rows from the distribution of the training rows."""

import numpy as np
import pandas as pd
import pytest

import fastem
from fastem.algorithms.mixture import tails

LEVELS = 0.01, 0.1
NEW_ROW_COUNT = 2000
COMPONENT_COUNT = 2


def make_sampler(name, covariance_type, column_count, rng):
    """Return an estimator, and a function that draws the arguments of `fit` from a random model of its class."""
    shape, arguments = (COMPONENT_COUNT, column_count), {"n_components": COMPONENT_COUNT, "random_state": 0}
    means = rng.normal(size=shape) + 12 * np.arange(COMPONENT_COUNT)[:, None]
    factor = np.diag(np.ones(column_count) if "spherical" in covariance_type else rng.uniform(0.5, 2, column_count))
    if covariance_type in ("full", "tied") or covariance_type[-1] in "EV":
        factor = factor @ np.linalg.qr(rng.normal(size=(column_count, column_count)))[0]
    probabilities, rates = rng.uniform(0.1, 0.9, shape), rng.uniform(1, 20, shape)
    cumulative_probabilities = rng.dirichlet(np.ones(4), shape).cumsum(-1)

    def draw_rows(row_count):
        labels = rng.integers(COMPONENT_COUNT, size=row_count)
        offsets = rng.normal(size=(row_count, column_count)) @ factor
        codes = (rng.random((row_count, column_count, 1)) > cumulative_probabilities[labels]).sum(-1)
        match name:
            case "StudentMixture":
                return (3 * means[labels] + offsets * np.sqrt(5 / rng.chisquare(5, (row_count, 1))),)
            case "RegressionMixture":
                return offsets, offsets @ means[0] + 50 * labels + rng.normal(size=row_count)
            case "BernoulliMixture":
                return (rng.binomial(1, probabilities[labels]).astype(float),)
            case "BinomialMixture":
                return (rng.binomial(5, probabilities[labels]).astype(float),)
            case "PoissonMixture":
                return (rng.poisson(rates[labels]).astype(float),)
            case "CategoricalMixture":
                return (codes.astype(float),)
            case "MixedMixture":
                return (np.hstack([means[labels] + offsets, codes]),)
        return (means[labels] + offsets,)

    if name in ("GaussianMixture", "BayesianGaussianMixture", "StudentMixture", "MixedMixture"):
        arguments["covariance_type"] = covariance_type
    if name == "MixedMixture":
        arguments["columns"] = {"categorical": list(range(column_count, 2 * column_count))}
    if name == "BinomialMixture":
        arguments["n_trials"] = 5
    return getattr(fastem, name)(**arguments), draw_rows


def measure_flagged_fractions(
    name, covariance_type, column_count, component_rows, fit_count=8, fit=None, missing_column_count=0
):
    """Return the fraction of new rows below each of `LEVELS`, averaged over `fit_count` random problems."""
    fractions = []
    for seed in range(fit_count):
        model, draw_rows = make_sampler(name, covariance_type, column_count, np.random.default_rng(seed))
        model = (fit or type(model).fit)(model, *draw_rows(COMPONENT_COUNT * component_rows))
        new_rows = draw_rows(NEW_ROW_COUNT)
        new_rows[0][:, :missing_column_count] = np.nan
        fractions.append((model.tail_probability(*new_rows)[:, None] < LEVELS).mean(0))
    return np.mean(fractions, 0)


def assert_calibrated(fractions):
    assert 0.004 < fractions[0] < 0.02
    assert 0.065 < fractions[1] < 0.14


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "covariance_type", "column_count", "component_rows"),
    [
        ("GaussianMixture", "full", 30, 200),
        ("GaussianMixture", "full", 10, 50),
        ("GaussianMixture", "full", 2, 2000),
        ("GaussianMixture", "tied", 30, 50),
        ("GaussianMixture", "diag", 30, 50),
        ("GaussianMixture", "spherical", 30, 50),
        ("GaussianMixture", "VEV", 10, 50),
        ("GaussianMixture", "VVE", 20, 50),
        ("BayesianGaussianMixture", "full", 15, 60),
        ("StudentMixture", "full", 15, 100),
        ("RegressionMixture", "full", 10, 100),
        ("BernoulliMixture", "full", 30, 50),
        ("BinomialMixture", "full", 30, 50),
        ("PoissonMixture", "full", 30, 50),
        ("CategoricalMixture", "full", 20, 50),
        ("MixedMixture", "diag", 10, 50),
    ],
)
def test_new_rows_are_flagged_at_the_nominal_level(name, covariance_type, column_count, component_rows):
    assert_calibrated(measure_flagged_fractions(name, covariance_type, column_count, component_rows))


def fit_stream(model, X):
    for batch in np.split(X, 3):
        model.partial_fit(batch)
    return model


def fit_as_group(model, X):
    return fastem.fit_groups(model, [X])[0]


def fit_with_missing_values(model, X):
    return model.fit(np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X))


@pytest.mark.parametrize("fit", [fit_stream, fit_as_group, fit_with_missing_values])
def test_every_fit_path_is_calibrated(fit):
    assert_calibrated(measure_flagged_fractions("GaussianMixture", "full", 15, 120, fit=fit))


def test_rows_with_missing_values_are_calibrated():
    assert_calibrated(measure_flagged_fractions("GaussianMixture", "full", 20, 60, missing_column_count=12))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["BernoulliMixture", "CategoricalMixture", "PoissonMixture"])
def test_smoothed_fit_is_calibrated(name):
    def fit_smoothed(model, X):
        return model.set_params(smoothing=3).fit(X)

    assert_calibrated(measure_flagged_fractions(name, "diag", 20, 50, fit=fit_smoothed))


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_redundant_columns_are_calibrated(covariance_type):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 4))
    X = np.hstack([X, np.ones((6000, 3)), X @ rng.normal(size=(4, 3 * (covariance_type == "full")))])
    model = fastem.GaussianMixture(1, covariance_type=covariance_type).fit(X[:1000])
    assert_calibrated((model.tail_probability(X[1000:])[:, None] < LEVELS).mean(0))


def test_loaded_model_gives_the_same_probabilities(tmp_path):
    model, draw_rows = make_sampler("GaussianMixture", "full", 10, np.random.default_rng(0))
    fastem.save(model.fit(*draw_rows(100)), tmp_path / "model.fastem")
    (X,) = draw_rows(50)
    np.testing.assert_array_equal(fastem.load(tmp_path / "model.fastem").tail_probability(X), model.tail_probability(X))


def test_reference_scores_are_reused_until_the_model_is_edited(monkeypatch):
    model = fastem.GaussianMixture(1).fit(np.random.default_rng(0).normal(size=(500, 1)))
    expected = model.tail_probability([[2.0]])
    with monkeypatch.context() as patch:
        patch.delattr(tails, "_draw_reference_sample")
        assert model.tail_probability([[2.0]]) == expected
    model.covariances_ *= 4
    assert model.tail_probability([[2.0]]) == pytest.approx(0.32, abs=0.04)


@pytest.mark.parametrize("name", ["MixedMixture", "CategoricalMixture"])
@pytest.mark.parametrize("categories", [("DE", "FR", "US", "NZ"), (1, 2, 3, 4)])
def test_unseen_category_is_at_least_as_anomalous_as_the_rarest(name, categories):
    amounts = np.random.default_rng(0).normal(50, 10 if name == "MixedMixture" else 0.3, 2000).round()
    countries = pd.Categorical(np.repeat(categories[:3], [1200, 790, 10]))
    model = getattr(fastem, name)(1).fit(pd.DataFrame({"amount": amounts, "country": countries}))
    new_rows = pd.DataFrame({"amount": 50.0, "country": pd.Categorical([*categories[2:], None])})
    rare, unseen, missing = model.tail_probability(new_rows)
    assert unseen <= rare < 0.03
    assert missing > 0.9
