"""Covariates, skewed columns, excluded columns, factor analyzers and tail probabilities."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastem

from ..cli_helpers import get_fit_error, run_cli, run_fit, try_fit


def make_frame(n_rows=300):
    rng = np.random.default_rng(0)
    age, region = rng.normal(size=n_rows), rng.choice(["north", "south", "west"], n_rows)
    segment = rng.logistic(size=n_rows) < age + (region == "west")
    features = {name: rng.normal(size=n_rows) + 4 * segment for name in "ab"}
    skewed = {"spend": rng.lognormal(2 * segment, 0.5), "visits": rng.negative_binomial(2, np.where(segment, 0.1, 0.5))}
    return pd.DataFrame(features | skewed | {"age": age, "region": region, "tier": rng.integers(1, 4, n_rows)})


FRAME = make_frame()
CSV = FRAME.to_csv(index=False)


def run_predict(directory, frame, *options):
    frame.to_csv(directory / "new.csv", index=False)
    return run_cli("predict", directory / "model", directory / "new.csv", *options)


def read_output(process):
    assert (process.returncode, process.stderr) == (0, "")
    return pd.read_csv(io.StringIO(process.stdout))


@pytest.mark.parametrize("options", [(), ("--standardize",), ("-k", "1..3", "--covariance", "full")])
def test_covariates_match_python(options, tmp_path):
    outputs = "--save", tmp_path / "model", "--labels", tmp_path / "out.csv", "--plot", tmp_path / "fit.png"
    columns = "--covariates", "age,region,tier", "--categorical", "tier", "--exclude", "spend", "--exclude", "visits"
    result = run_fit(tmp_path, CSV, "--model", "gmm", *columns, *options, *outputs)
    assert result["columns"] == ["a", "b"]
    assert (result["left_out"]["spend"], result["left_out"]["age"]) == ("excluded", "covariate")
    X, covariates = FRAME[["a", "b"]], FRAME[["age", "region", "tier"]].astype({"tier": "category"})
    expected = fastem.GaussianMixture(2, random_state=0).fit(X, covariates=covariates)
    assert_allclose(result["weight_coef"], expected.weight_coef_, atol=0.01)
    probabilities = expected.predict_proba(X, covariates=covariates)
    assert_allclose(pd.read_csv(tmp_path / "out.csv")[["p0", "p1"]], probabilities, atol=0.01)
    assert_allclose(read_output(run_predict(tmp_path, FRAME.iloc[:5, ::-1]))["p1"], probabilities[:5, 1], atol=0.01)
    assert "'age'" in run_predict(tmp_path, FRAME.drop(columns="age")).stderr


def test_predict_reads_covariates_named_in_python(tmp_path):
    frame = FRAME[["a", "age", "region"]]
    model = fastem.GaussianMixture(2, random_state=0).fit(frame, covariates=["age", "region"])
    fastem.save(model, tmp_path / "model")
    assert_allclose(read_output(run_predict(tmp_path, FRAME))["log_density"], model.score_samples(frame), atol=1e-5)


def test_skewed_columns(tmp_path):
    options = "--model", "mixed", "--lognormal", "spend", "--negative-binomial", "visits", "--columns", "spend,visits"
    result = run_fit(tmp_path, CSV, *options, "--save", tmp_path / "model", "--plot", tmp_path / "fit.png")
    model = fastem.load(tmp_path / "model")
    assert (model.columns_["lognormal"], model.columns_["negative_binomial"]) == (["spend"], ["visits"])
    assert result["objective"] == pytest.approx(len(FRAME) * model.score(FRAME[["spend", "visits"]]))
    assert len(fastem.plot.profiles(model).lines[0].get_ydata()) == 2


def test_factor_model_chooses_rank(tmp_path):
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(100, 2)) @ rng.normal(size=(2, 20)) + shift for shift in (0, 5)])
    content = pd.DataFrame(X + rng.normal(size=X.shape) / 2).add_prefix("x").to_csv(index=False)
    options = "--model", "factor", "--factors", "1..3", "--plot", tmp_path / "fit.png", "--save", tmp_path / "model"
    assert run_fit(tmp_path, content, *options)["chosen"] == {"n_components": 2, "n_factors": 2}
    assert len(fastem.plot.profiles(fastem.load(tmp_path / "model")).lines[0].get_ydata()) == 20


def test_tail_probabilities(tmp_path):
    run_fit(tmp_path, CSV, "--model", "gmm", "--columns", "a,b", "--save", tmp_path / "model")
    frame = FRAME[["a", "b"]].assign(b=FRAME["b"].mask(FRAME["b"] > 5))
    expected = fastem.load(tmp_path / "model").tail_probability(frame)
    process = run_predict(tmp_path, frame, "--tail-probability")
    assert_allclose(read_output(process)["tail_probability"], expected, rtol=1e-5)
    assert run_fit(tmp_path, process.stdout, "--model", "gmm")["columns"] == ["a", "b"]
    result = json.loads(run_predict(tmp_path, frame, "--tail-probability", "--json").stdout)
    assert_allclose(result["tail_probability"], expected)
    try_fit(tmp_path, CSV, "--save", tmp_path / "model")
    assert "--tail-probability is for a single mixture" in run_predict(tmp_path, FRAME, "--tail-probability").stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--covariates age", "--covariates is for --model gmm"),
        ("--model gmm --covariates age --columns a,age", "'age' is in both --columns and --covariates"),
        ("--model gmm --covariates age --by region", "--covariates cannot be used with --by"),
        ("--model gmm --covariates age --categorical tier", "has only numeric features"),
        ("--exclude nothing", "'nothing'"),
        ("--model mixed --lognormal a", "line"),
        ("--model mixed --lognormal visits --poisson visits", "both --poisson and --lognormal"),
        ("--model factor --factors many", "--factors must be a number from 0"),
        ("--model binomial --trials 0", "--trials must be an integer from 1"),
        ("--model regression --target a --offset b", "--offset is for --family poisson"),
        ("--model regression --target a --trials 3", "--trials is for --family binomial"),
    ],
)
def test_invalid_options(options, message, tmp_path):
    assert message in get_fit_error(tmp_path, CSV, *options.split())


def test_missing_covariate_is_located(tmp_path):
    content = FRAME.assign(age=FRAME["age"].mask(FRAME.index == 3)).to_csv(index=False)
    assert "covariate at line 5, column 'age'" in get_fit_error(
        tmp_path, content, "--model", "gmm", "--covariates", "age"
    )


@pytest.mark.parametrize(
    ("family", "option", "argument", "k"),
    [("poisson", "--offset", "offset", 2), ("binomial", "--trials", "n_trials", "2..3")],
)
def test_regression_families(family, option, argument, k, tmp_path):
    rng, is_second = np.random.default_rng(0), FRAME["a"] > 2
    frame = FRAME[["age", "region", "tier", "a"]].assign(
        exposure=rng.integers(10, 20, 300) / (10 if family == "poisson" else 1)
    )
    predictor = np.where(is_second, 1 + frame["age"] / 2, -1) + (frame["region"] == "west") / 2
    frame["y"] = (
        rng.poisson(np.exp(predictor + frame["exposure"]))
        if family == "poisson"
        else rng.binomial(frame["exposure"].astype(int), 1 / (1 + np.exp(-predictor)))
    )
    options = "--model", "regression", "--target", "y", "--family", family, option, "exposure", "--categorical", "tier"
    outputs = "--save", tmp_path / "model", "--labels", tmp_path / "out.csv", "--plot", tmp_path / "fit.png"
    result = run_fit(tmp_path, frame.to_csv(index=False), *options, "--covariates", "a", "-k", k, *outputs)
    assert result["coef_names"] == ["age", "region=south", "region=west", "tier=2", "tier=3"]
    X, inputs = (
        frame[["age", "region", "tier"]].astype({"tier": "category"}),
        {argument: frame["exposure"], "covariates": frame["a"]},
    )
    expected = fastem.RegressionMixture(2, family=family, random_state=0).fit(X, frame["y"], **inputs)
    assert result["objective"] == pytest.approx(300 * expected.score(X, frame["y"], **inputs), abs=0.01)
    labeled = pd.read_csv(tmp_path / "out.csv")
    assert_allclose(labeled["prediction"], expected.predict(X, **inputs), rtol=0.01)
    assert_allclose(read_output(run_predict(tmp_path, frame[:3], "--tail-probability"))["p0"], labeled["p0"][:3])
    assert_allclose(read_output(run_predict(tmp_path, frame.drop(columns="y")))["prediction"], labeled["prediction"])
