"""Mixtures of Poisson and binomial regressions, categorical predictors, and known labels."""

import json
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import fastem
from fastem import RegressionMixture

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
GLM_FAMILIES = "poisson", "binomial"
FAMILIES = "gaussian", *GLM_FAMILIES
COEFFICIENTS, INTERCEPTS = np.array([[0.6, -0.3], [-0.5, 0.4]]), np.array([1.5, -0.5])


def draw_responses(family, eta, rng):
    """Return responses for the linear predictors `eta`, and the per-row arguments of `fit`."""
    if family == "poisson":
        offset = rng.uniform(1, 3, len(eta))
        return rng.poisson(np.exp(eta + offset)), {"offset": offset}
    if family == "binomial":
        n_trials = rng.integers(20, 60, len(eta))
        return rng.binomial(n_trials, special.expit(eta)), {"n_trials": n_trials}
    return rng.normal(eta, 0.3), {}


def make_problem(family, n_rows=800, seed=0):
    rng = np.random.default_rng(seed)
    X, labels = rng.normal(size=(n_rows, 2)), (rng.random(n_rows) < 0.35).astype(int)
    return X, *draw_responses(family, (X * COEFFICIENTS[labels]).sum(1) + INTERCEPTS[labels], rng), labels


def make_categorical_problem(family, n_rows=900):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"plan": rng.choice(["basic", "plus", "pro"], n_rows), "age": rng.normal(size=n_rows)})
    design, labels = np.column_stack([X.plan == "plus", X.plan == "pro", X.age]), rng.random(n_rows) < 0.35
    eta = np.where(labels, design @ [-0.5, 0.3, 0.2] - 1, design @ [0.4, 0.9, -0.3] + 1)
    return X, design, *draw_responses(family, eta, rng)


def make_model(family, n_components=2, **arguments):
    return RegressionMixture(n_components, family=family, **{"random_state": 0} | arguments)


def select_rows(inputs, rows):
    return {name: values[rows] for name, values in inputs.items()}


def compute_log_probs(eta, y, inputs):
    """Return SciPy's log-probabilities for the linear predictors `eta`, (n_rows, n_components)."""
    if "offset" in inputs:
        return stats.poisson.logpmf(y[:, None], np.exp(eta + inputs["offset"][:, None]))
    return stats.binom.logpmf(y[:, None], inputs["n_trials"][:, None], special.expit(eta))


@pytest.mark.parametrize("family", GLM_FAMILIES)
def test_densities_and_predictions_match_scipy(family):
    X, y, inputs, _ = make_problem(family)
    model = make_model(family).fit(X, y, **inputs)
    eta = X @ model.coef_.T + model.intercept_
    log_probs = compute_log_probs(eta, y, inputs)
    joint = log_probs + np.log(model.weights_)
    assert_allclose(model.estimate_log_prob(X, y, **inputs), log_probs, atol=1e-9)
    assert_allclose(model.score_samples(X, y, **inputs), special.logsumexp(joint, 1), atol=1e-9)
    assert_allclose(model.predict_proba(X, y, **inputs), special.softmax(joint, 1), atol=1e-9)
    assert_array_equal(model.assign(X, y, **inputs), joint.argmax(1))
    assert model.bic(X, y, **inputs) == pytest.approx(7 * np.log(len(y)) - 2 * special.logsumexp(joint, 1).sum())
    assert model.lower_bound_ == pytest.approx(model.score(X, y, **inputs), abs=1e-6)
    means = (np.exp(eta) if family == "poisson" else special.expit(eta)) @ model.weights_
    assert_allclose(model.predict(X), means)
    assert_allclose(model.predict(X, **inputs), means * inputs.get("n_trials", np.exp(inputs.get("offset", 0))))
    assert not hasattr(model, "noise_variances_")


@pytest.mark.parametrize("family", GLM_FAMILIES)
@pytest.mark.parametrize("n_predictors", [1, 3, 4, 9])
def test_one_component_is_the_maximum_likelihood_regression(family, n_predictors):
    rng = np.random.default_rng(n_predictors)
    X, weights = rng.normal(size=(333, n_predictors)), rng.integers(0, 3, 333)
    y, inputs = draw_responses(family, X @ rng.normal(0, 0.3, n_predictors), rng)
    best = optimize.minimize(
        lambda b: -np.mean(weights * compute_log_probs(X @ b[1:, None] + b[0], y, inputs)[:, 0]),
        np.zeros(X.shape[1] + 1),
    )
    model = make_model(family, 1).fit(X, y, weights, **inputs)
    assert_allclose(np.append(model.intercept_, model.coef_), best.x, atol=1e-4)


@pytest.mark.parametrize("family", GLM_FAMILIES)
@pytest.mark.parametrize("seed", range(3))
def test_planted_regressions_are_recovered(family, seed):
    X, y, inputs, _ = make_problem(family, 12_000 if seed else 1500, seed)
    model = make_model(family).fit(X, y, **inputs)
    assert_allclose(model.coef_, COEFFICIENTS, atol=0.06)
    assert_allclose(model.intercept_, INTERCEPTS, atol=0.06)


@pytest.mark.parametrize("family", GLM_FAMILIES)
def test_objective_never_decreases_with_skewed_predictors(family):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(400, 2))
    y, inputs = draw_responses(family, np.minimum(X @ [0.8, -0.5], 9), rng)
    model = make_model(family, 3, refine=False, accelerate=False, init_params="random", tol=0, max_iter=60)
    assert np.diff(model.fit(X, y, **inputs).history_).min() > -1e-9


@pytest.mark.parametrize("family", GLM_FAMILIES)
def test_heavy_tailed_predictor_converges_without_shrinkage(family):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(0, 3, 2000), rng.normal(size=2000)])
    y, inputs = draw_responses(family, 2 + X @ [-1, 0.3], rng)
    model = make_model(family, 1).fit(X, y, **inputs)
    assert_allclose(model.coef_[0], [-1, 0.3], atol=0.03)
    assert model.n_iter_ < 100


@pytest.mark.skipif(not DATA_DIRECTORY.exists(), reason="needs the reference data")
@pytest.mark.parametrize("name", ["npreg.csv", "biochemists.csv", "betablocker.csv"])
def test_default_fit_reaches_flexmix(name):
    entries = json.loads((DATA_DIRECTORY / "covariate_models.json").read_text())
    entry = next(entry for entry in entries if entry["file"] == name and entry["family"] in GLM_FAMILIES)
    frame = pd.read_csv(DATA_DIRECTORY / name)
    X, y, n_trials = frame[entry["columns"]], frame[entry["target"]], frame.get(entry.get("trials"))
    model = make_model(entry["family"], entry["k"]).fit(X, y, n_trials=n_trials)
    assert model.score(X, y, n_trials=n_trials) * len(y) > entry["log_likelihood"] - 0.05
    assert model.n_parameters_ == entry["n_parameters"]


@pytest.mark.parametrize("family", GLM_FAMILIES)
def test_shifted_constant_and_collinear_predictors_keep_the_likelihood(family):
    X, y, inputs, _ = make_problem(family)
    expected = make_model(family).fit(X, y, **inputs).score(X, y, **inputs)
    X = np.column_stack([X * [1e-4, 1e5] + [2000, 0], np.full(len(X), 0.1), X[:, 1]])
    assert make_model(family).fit(X, y, **inputs).score(X, y, **inputs) == pytest.approx(expected, abs=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", GLM_FAMILIES)
@pytest.mark.parametrize("threshold", [0, np.inf])
def test_separated_responses_give_a_finite_fit(family, threshold):
    X = np.random.default_rng(0).normal(size=(200, 2))
    X[:, 0] = X[:, 0] > 0 if family == "poisson" else X[:, 0]
    y = X[:, 0] > threshold
    model = make_model(family, 1).fit(X, y)
    assert_allclose(model.predict(X).round(), y)
    assert abs(model.coef_).max() < 500


@pytest.mark.parametrize("family", GLM_FAMILIES)
def test_incomplete_rows_do_not_change_the_fit(family):
    X, y, inputs, _ = make_problem(family)
    X[:100, 0] = np.nan
    model = make_model(family).fit(X, y, **inputs)
    complete = make_model(family).fit(X[100:], y[100:], **select_rows(inputs, slice(100, None)))
    assert_allclose(model.coef_, complete.coef_, atol=1e-3)
    assert_allclose(model.score_samples(X, y, **inputs)[:100], 0, atol=1e-12)
    assert_allclose(model.predict(X), model.predict(model.impute(X, y, **inputs)))
    assert np.isfinite(model.tail_probability(X, y, **inputs)).all()
    X[100:, 1] = np.nan
    with pytest.raises(ValueError, match="Every row"):
        model.fit(X, y, **inputs)


@pytest.mark.parametrize("family", FAMILIES)
def test_categorical_predictors_are_dummy_coded(family, tmp_path):
    X, design, y, inputs = make_categorical_problem(family)
    model, expected = make_model(family).fit(X, y, **inputs), make_model(family).fit(design, y, **inputs)
    assert model.coef_names_ == ["plan=plus", "plan=pro", "age"]
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(model.predict(X[-2:]), expected.predict(design[-2:]))
    assert list(model.summary(X, y, **inputs).clusters[0]["details"]["coefficients"]) == model.coef_names_
    X.to_csv(tmp_path / "X.csv", index=False)
    assert_allclose(make_model(family).fit(fastem.scan(tmp_path / "X.csv"), y, **inputs).coef_, model.coef_, atol=1e-3)
    fastem.save(model, tmp_path / "model.fastem")
    loaded = fastem.load(tmp_path / "model.fastem")
    assert_array_equal(loaded.score_samples(X, y, **inputs), model.score_samples(X, y, **inputs))
    assert fastem.bootstrap(model, X, 5, y=y, random_state=0, **inputs).standard_errors["coef_"].shape == (2, 3)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(3))
def test_components_are_paired_across_categories(family, seed):
    rng = np.random.default_rng(seed)
    X, labels = np.column_stack([rng.random(1200) < 0.5, rng.normal(size=1200)]), rng.random(1200) < 0.3
    y, inputs = draw_responses(family, np.where(labels == X[:, 0], -1.5, 1.5) + 0.2 * X[:, 1], rng)
    assert np.mean(make_model(family, random_state=seed).fit(X, y, **inputs).assign(X, y, **inputs) == labels) > 0.98


@pytest.mark.parametrize("family", FAMILIES)
def test_samples_reproduce_the_model(family):
    X, _, y, inputs = make_categorical_problem(family)
    model = make_model(family).fit(X, y, **inputs)
    inputs = {name: values[0] for name, values in inputs.items()}
    rows = pd.DataFrame(model.sample(4000, **inputs)[0], columns=[*X, "y"]).infer_objects()
    assert_allclose(rows.plan.value_counts(normalize=True), 1 / 3, atol=0.06)
    assert_allclose(make_model(family).fit(rows[X.columns], rows.y, **inputs).coef_, model.coef_, atol=0.1)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_unseen_category_is_missing_in_predictions_and_rejected_in_streams(family):
    X, _, y, inputs = make_categorical_problem(family)
    model = make_model(family).fit(X, y, **inputs)
    incomplete = X.assign(plan=X.plan.mask(X.index < 5))
    assert model.impute(incomplete, y, **inputs).plan.isin(model.categories_[0]).all()
    with pytest.warns(UserWarning, match="'trial'"):
        assert_allclose(model.predict(incomplete.fillna("trial")), model.predict(incomplete))
    with pytest.raises(ValueError, match="`categories`"):
        model.partial_fit(incomplete.fillna("trial"), y, **inputs)


@pytest.mark.parametrize("family", FAMILIES)
def test_known_labels_number_the_components(family):
    X, y, inputs, labels = make_problem(family)
    known = np.where(np.arange(len(y)) < 40, 1 - labels, -1)
    model = make_model(family).fit(X, y, labels=known, **inputs)
    assert_allclose(model.coef_, COEFFICIENTS[::-1], atol=0.1)
    result = fastem.bootstrap(model, X, 5, y=y, labels=known, random_state=0, **inputs)
    assert result.standard_errors["coef_"].max() < 0.1


@pytest.mark.parametrize("family", GLM_FAMILIES)
@pytest.mark.parametrize("criterion", ["bic", "heldout", "lrt"])
def test_select_finds_the_planted_count(family, criterion):
    X, y, inputs, _ = make_problem(family, 150)
    assert fastem.select(make_model(family), X, (1, 2, 3), criterion, y=y, **inputs).best_.n_components == 2


@pytest.mark.parametrize("family", GLM_FAMILIES)
def test_stream_is_close_to_fit_and_survives_reloading(family, tmp_path):
    X, y, inputs, _ = make_problem(family, 2000)
    model = make_model(family)
    for rows in np.split(np.arange(len(y)), [1, 3, *range(100, 2000, 100)]):
        model.partial_fit(X[rows], y[rows], **select_rows(inputs, rows))
        if rows[0] == 500:
            fastem.save(model, tmp_path / "model.fastem")
            model = fastem.load(tmp_path / "model.fastem")
    assert model.score(X, y, **inputs) > make_model(family).fit(X, y, **inputs).score(X, y, **inputs) - 0.005


def test_dask_input_matches_arrays():
    X, y, inputs, _ = make_problem("poisson")
    X_blocks, y_blocks, offset = (da.from_array(values, 300) for values in (X, y, inputs["offset"]))
    model = make_model("poisson").fit(X_blocks, y_blocks, offset=offset)
    assert_allclose(model.coef_, make_model("poisson").fit(X, y, **inputs).coef_, atol=1e-4)
    assert_allclose(model.score_samples(X_blocks, y_blocks, offset=2), model.score_samples(X, y, offset=2))


@pytest.mark.parametrize("family", FAMILIES)
def test_covariates_weight_the_predictions(family):
    X, y, inputs, labels = make_problem(family)
    covariates = np.random.default_rng(1).normal(labels, 1)
    model = make_model(family).fit(X, y, covariates=covariates, **inputs)
    assert model.weight_coef_[1, 0] == pytest.approx(1, abs=0.25)
    priors = special.softmax(covariates[:, None] * model.weight_coef_.T + model.weight_intercept_, 1)
    eta = X @ model.coef_.T + model.intercept_
    means = {"gaussian": eta, "poisson": np.exp(eta), "binomial": special.expit(eta)}[family]
    assert_allclose(model.predict_proba(X, covariates=covariates), priors)
    assert_allclose(model.predict(X, covariates=covariates), (priors * means).sum(1))


def test_edited_coefficients_apply():
    X, y, inputs, _ = make_problem("poisson")
    model = make_model("poisson").fit(X, y, **inputs)
    expected = model.predict(X, offset=1)
    model.intercept_ += 1
    assert_allclose(model.predict(X), expected)


@pytest.mark.parametrize(
    ("arguments", "y", "inputs", "message"),
    [
        ({"family": "gamma"}, [0, 1, 2], {}, "family"),
        ({"family": "poisson", "variance": "tied"}, [0, 1, 2], {}, "variance='tied'"),
        ({"family": "poisson"}, [0, -1, 2], {}, "y has -1 at row 1"),
        ({"family": "poisson"}, [0, 1, 2.5], {}, "y has 2.5 at row 2"),
        ({"family": "poisson"}, [0, 1, 2], {"offset": [0, -np.inf, 0]}, "offset contains"),
        ({"family": "poisson"}, [0, 1, 2], {"offset": [1, 1, 365]}, "logarithm of the exposure"),
        ({"family": "poisson"}, [0, 1, 2], {"offset": [0, 0]}, "offset"),
        ({"family": "poisson"}, [0, 1, 2], {"offset": np.zeros((3, 2))}, "offset"),
        ({"family": "poisson"}, [0, 1, 2], {"n_trials": 3}, "n_trials is an argument of family='binomial'"),
        ({"family": "binomial"}, [0, 1, 2], {}, "y has 2 at row 2"),
        ({"family": "binomial"}, [0, 1, 2], {"n_trials": 2.5}, "n_trials has 2.5"),
        ({}, [0, 1, 2], {"offset": 0}, "offset is an argument of family='poisson'"),
    ],
)
def test_invalid_input_is_rejected(arguments, y, inputs, message):
    with pytest.raises(ValueError, match=message):
        RegressionMixture(**arguments).fit([[0.0], [1], [2]], y, **inputs)


def test_changed_family_requires_a_new_fit():
    X, y, _, _ = make_problem("poisson", 100)
    model = make_model("gaussian").fit(X, y).set_params(family="poisson")
    with pytest.raises(ValueError, match="differs from the fitted"):
        model.score(X, y)
    assert not hasattr(model.fit(X, y), "noise_variances_")
