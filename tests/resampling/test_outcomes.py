"""`compare_outcome`, and the frames of resampling results."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastem


def make_problem(n_rows=800, effect=1.0, seed=0):
    rng = np.random.default_rng(seed)
    classes = (rng.random(n_rows) < 0.35).astype(int)
    X = rng.normal(size=(n_rows, 2)) + 1.8 * classes[:, None]
    return X, rng.normal(effect * classes), classes


def fit_model(X, **inputs):
    return fastem.GaussianMixture(2, covariance_type="diag", random_state=0).fit(X, **inputs)


def test_means_use_inverse_classification_errors():
    X, y, _ = make_problem()
    model = fit_model(X)
    P = model.predict_proba(X)
    weights = P @ np.linalg.inv(P.T @ P / P.sum(0)[:, None])
    result = fastem.compare_outcome(model, X, y)
    assert_allclose(result.means, y @ weights / weights.sum(0))
    assert result.df == 1
    assert result.p_value < 1e-10
    frame = result.to_frame()
    assert_allclose(frame["high"] - frame["mean"], 1.96 * result.standard_errors, rtol=1e-4)


@pytest.mark.parametrize("effect", [0, 5])
def test_errors_match_sampling_distribution(effect):
    """With a large effect, most of the variance comes from the estimation error of the mixture."""
    results = []
    for seed in range(40):
        X, y, _ = make_problem(500, effect, seed)
        results.append(fastem.compare_outcome(fit_model(X), X, y))
    z_scores = np.array([(result.means - [0, effect]) / result.standard_errors for result in results])
    assert abs(z_scores.mean(0)).max() < 0.5
    assert 0.75 < z_scores.std() < 1.25
    assert effect or sum(result.p_value < 0.05 for result in results) <= 6


def test_categories_equal_their_indicators():
    X, y, _ = make_problem()
    model, labels = fit_model(X), np.array(["low", "mid", "high"])[np.digitize(y, [0, 1])]
    result = fastem.compare_outcome(model, X, pd.Categorical(labels, ["low", "mid", "high"], ordered=True))
    assert result.categories.tolist() == ["low", "mid", "high"]
    assert result.df == 2
    assert_allclose(result.means.sum(1), 1)
    indicator = fastem.compare_outcome(model, X, labels == "high")
    assert_allclose(result.to_frame().xs("high", level="category"), indicator.to_frame())


def test_missing_outcomes_weights_and_chunks():
    X, y, _ = make_problem()
    model, counts = fit_model(X), np.arange(800) % 3
    missing = fastem.compare_outcome(model, X, np.where(counts > 0, y, np.nan))
    assert missing.statistic == pytest.approx(fastem.compare_outcome(model, X[counts > 0], y[counts > 0]).statistic)
    weighted = fastem.compare_outcome(model, X, y, sample_weight=counts)
    repeated = fastem.compare_outcome(model, da.from_array(X.repeat(counts, 0), (300, 2)), y.repeat(counts))
    assert_allclose(weighted.to_frame(), repeated.to_frame())


def test_covariates_may_affect_outcome():
    rng = np.random.default_rng(0)
    z = rng.normal(size=20_000)
    classes = (rng.logistic(size=20_000) < 2 * z - 1).astype(int)
    frame = pd.DataFrame(rng.normal(size=(20_000, 2)) + 1.5 * classes[:, None], columns=["a", "b"]).assign(z=z)
    y = rng.normal(2 * z)
    result = fastem.compare_outcome(fit_model(frame, covariates="z"), frame.assign(y=y), "y")
    assert (abs(result.means - [y[classes == k].mean() for k in range(2)]) < 3 * result.standard_errors).all()


def test_degenerate_outcomes():
    X, y, _ = make_problem()
    model = fit_model(X)
    assert fastem.compare_outcome(model, X, np.full(800, 3.3)).p_value > 0.9
    for outcome, message in [(y * np.nan, "y must be observed"), (X, "y must be one column"), (y[:9], "800 rows")]:
        with pytest.raises(ValueError, match=message):
            fastem.compare_outcome(model, X, outcome)


def test_bootstrap_frame_labels_every_parameter():
    X, y, _ = make_problem(200)
    table = pd.DataFrame({"a": X[:, 0], "plan": np.where(y > 0, "pro", "free"), "b": X[:, 1]})
    model = fastem.MixedMixture(2, covariance_type="tied", random_state=0).fit(table)
    result = fastem.bootstrap(model, table, 10, random_state=0)
    frame = result.to_frame()
    assert frame.index.is_unique
    assert frame["estimate"]["means_", 1, "b"] == model.means_[1, 1]
    assert frame["standard_error"]["probs_", 0, "plan=pro"] == result.standard_errors["probs_"][0][0, 1]
    assert frame.loc["covariances_"].index.get_level_values("cluster").isna().all()
    numbers = table[["a", "b"]]
    frame = fastem.bootstrap(fastem.KMeans(2, random_state=0).fit(numbers), numbers, 10, random_state=0).to_frame()
    assert frame.index.tolist() == [("cluster_centers_", k, column) for k in range(2) for column in "ab"]
