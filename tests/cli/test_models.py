"""CLI models for mixed types, outliers, mclust covariance types and regressions."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastem
from fastem.cli.options import Covariance
from fastem.distributions.covariances import COVARIANCE_TYPES

from ..cli_helpers import ROWS, TRUE_LABELS, format_rows, get_fit_error, run_cli, run_fit
from ..mixed_data import make_customers

CUSTOMERS = make_customers(200)[0].assign(name=[f"n{i}" for i in range(200)], shop=np.arange(200) % 2 * 7)
FEATURE_NAMES = ["spend", "plan", "visits", "member", "city", "age"]
STRING_MODEL_OPTIONS = [("--model", "mixed", "--poisson", "visits"), ("--model", "kmedoids", "--metric", "gower")]
NUMERIC_CSV = "a,b,c\n" + format_rows(ROWS)


def run_predict(directory, frame, *options, **csv_options):
    frame.to_csv(directory / "new.csv", index=False, **csv_options)
    return run_cli("predict", directory / "model", directory / "new.csv", *options)


def parse_stdout(process):
    return pd.read_csv(io.StringIO(process.stdout))


@pytest.mark.parametrize("options", STRING_MODEL_OPTIONS)
def test_fit_and_predict_with_strings(options, tmp_path):
    outputs = "--save", tmp_path / "model", "--labels", tmp_path / "out.csv", "--plot", tmp_path / "fit.png"
    result = run_fit(tmp_path, CUSTOMERS.drop(columns="shop").to_csv(index=False), *options, *outputs)
    assert (result["columns"], result["left_out"]) == (FEATURE_NAMES, {"name": "identifier"})
    assert np.shape(result["centres"]) == (2, 6)
    json.dumps(result, allow_nan=False)
    model, labels = fastem.load(tmp_path / "model"), pd.read_csv(tmp_path / "out.csv")["cluster"]
    assert_array_equal(model.predict(CUSTOMERS[FEATURE_NAMES]), labels)
    assert_array_equal(parse_stdout(run_predict(tmp_path, CUSTOMERS[FEATURE_NAMES[::-1]]))["cluster"], labels)
    process = run_predict(tmp_path, CUSTOMERS.assign(city="Oulu"))
    assert (process.returncode, process.stderr.count("'Oulu' in column 'city'")) == (0, "mixed" in options)


@pytest.mark.parametrize("options", STRING_MODEL_OPTIONS)
@pytest.mark.parametrize("has_header", [True, False])
def test_grouped_fit_with_strings(options, has_header, tmp_path):
    rows = CUSTOMERS[[*FEATURE_NAMES, "shop"]].dropna()
    options = [{"visits": "3"}.get(option, option) for option in options]
    content = rows.to_csv(index=False, header=has_header)
    result = run_fit(
        tmp_path, content, *options, "--by", "shop" if has_header else "column7", "--save", tmp_path / "model"
    )
    assert [group["group"] for group in result["groups"]] == [0, 7]
    assert_array_equal(
        parse_stdout(run_predict(tmp_path, rows, header=has_header))["cluster"], fastem.load(tmp_path / "model").labels_
    )


def test_column_types(tmp_path):
    content, mixed = CUSTOMERS.to_csv(index=False), ("--model", "mixed")
    run_fit(tmp_path, content, *mixed, "--poisson", "visits", "--categorical", "shop", "--save", tmp_path / "model")
    assert fastem.load(tmp_path / "model").columns_ == {
        "gaussian": ["spend", "age"],
        "categorical": ["shop", "plan", "member", "city"],
        "poisson": ["visits"],
    }
    assert "column 'spend'. A Poisson column holds counts" in get_fit_error(
        tmp_path, None, *mixed, "--poisson", "spend"
    )
    assert "not among the columns" in get_fit_error(tmp_path, None, *mixed, "--poisson", "visits", "--columns", "age")
    assert "--poisson is for --model mixed" in get_fit_error(tmp_path, None, "--poisson", "visits")


def test_excluded_categories_suggest_mixed_model(tmp_path):
    assert run_fit(tmp_path, CUSTOMERS.to_csv(index=False), "--model", "gmm")["notes"] == [
        "--model mixed would also use plan, city."
    ]
    assert not run_fit(tmp_path, CUSTOMERS[["name", "age"]].dropna().to_csv(index=False))["notes"]


def test_noise(tmp_path):
    outputs = "--labels", tmp_path / "out.csv", "--save", tmp_path / "model"
    run_fit(tmp_path, NUMERIC_CSV + "90,-70,3\n-60,2,80\n50,50,-90\n", "--model", "gmm", "--noise", *outputs)
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written)[3:] == ["cluster", "p0", "p1", "p_noise", "log_density"]
    assert np.flatnonzero(written["cluster"] == -1).tolist() == [200, 201, 202]
    assert_allclose(written[["p0", "p1", "p_noise"]].sum(axis=1), 1, atol=1e-6)
    assert run_fit(tmp_path, None, name="out.csv")["columns"] == ["a", "b", "c"]
    assert "--noise is for --model gmm" in get_fit_error(tmp_path, None, "--noise")


def test_student(tmp_path):
    result = run_fit(tmp_path, NUMERIC_CSV + "90,-70,3\n", "--model", "student", "--covariance", "diag")
    assert_allclose(sorted(result["centres"]), [ROWS[k == TRUE_LABELS].mean(0) for k in (0, 1)], atol=0.15)


def test_covariance_types(tmp_path):
    assert set(Covariance) == {*COVARIANCE_TYPES, "all"}
    assert run_fit(tmp_path, NUMERIC_CSV, "--model", "gmm", "--covariance", "vev")["covariance_type"] == "VEV"
    result = run_fit(tmp_path, None, "--model", "gmm", "--covariance", "all")
    assert (len(result["selection"]), result["covariance_type"]) == (14, "EII")
    assert "VEV" in get_fit_error(tmp_path, None, "--model", "bayes-gmm", "--covariance", "VEV")


def test_regression(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.uniform(1, 2, 200), "shop": np.arange(200) % 2 * 7})
    rows["price"] = np.where(np.arange(200) < 130, 3, -2) * rows.x + rng.normal(0, 0.05, 200)
    options = "--model", "regression", "--target", "price", "--save", tmp_path / "model"
    outputs = "--labels", tmp_path / "out.csv", "--plot", tmp_path / "fit.png"
    result = run_fit(tmp_path, rows.to_csv(index=False), *options, *outputs, "--columns", "x", "-k", "1..3")
    model, written = fastem.load(tmp_path / "model"), pd.read_csv(tmp_path / "out.csv")
    assert_allclose(model.coef_, [[3], [-2]], atol=0.1)
    assert result["objective"] == pytest.approx(200 * model.score(rows[["x"]], rows.price))
    assert_array_equal(written["cluster"], np.arange(200) >= 130)
    pd.testing.assert_frame_equal(parse_stdout(run_predict(tmp_path, rows)), written)
    assert json.loads(run_predict(tmp_path, rows, "--json").stdout)["objective"] == pytest.approx(result["objective"])
    pd.testing.assert_frame_equal(parse_stdout(run_predict(tmp_path, rows[["x"]])), written[["x", "prediction"]])

    assert len(run_fit(tmp_path, None, *options, "--by", "shop")["groups"]) == 2
    assert_allclose(
        parse_stdout(run_predict(tmp_path, rows[["shop", "x"]]))["prediction"], written["prediction"], atol=0.05
    )
    assert "needs --target" in get_fit_error(tmp_path, None, "--model", "regression")
    assert "missing or infinite target at line 3" in get_fit_error(tmp_path, "x,price\n1,2\n2,\n3,5\n", *options)
