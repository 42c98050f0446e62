"""`predict` reads a file as the fit did, and a range of `-k` compares covariance types."""

import json

import numpy as np
import pytest

import fastem

from ..cli_helpers import ROWS, format_rows, get_fit_error, run_cli, run_fit


def run_predict(directory, content, *options):
    (directory / "new.csv").write_text(content)
    return run_cli("predict", directory / "model.fastem", directory / "new.csv", "--json", *options)


def get_prediction(directory, content, *options):
    process = run_predict(directory, content, *options)
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout)


@pytest.mark.parametrize("options", [(), ("--standardize",), ("--by", "shop")])
def test_predict_applies_missing_marker(tmp_path, options):
    rows = np.column_stack([ROWS.astype(object), ["north", "south"] * 100])
    rows[:20, 0] = -99
    content = "a,b,c,shop\n" + format_rows(rows)
    run_fit(tmp_path, content, "--model", "gmm", "--missing=-99", "--save", tmp_path / "model.fastem", *options)
    expected = get_prediction(tmp_path, content.replace("-99", ""))
    assert get_prediction(tmp_path, content) == expected
    assert get_prediction(tmp_path, content, "--missing=?") != expected


@pytest.mark.parametrize("options", [(), ("--decimal", ",")])
def test_predict_applies_decimal_mark(tmp_path, options):
    content = "a\tb\tc\n" + format_rows((ROWS * 100.5).round(1), "\t").replace(".", ",")
    run_fit(tmp_path, content, "--save", tmp_path / "model.fastem", *options)
    expected = get_prediction(tmp_path, "a\tb\tc\n1812,0\t1823,0\t1834,0\n")
    assert get_prediction(tmp_path, "a\tb\tc\n1.812\t1.823\t1.834\n") == expected
    assert get_prediction(tmp_path, "a,b,c\n1812.0,1823.0,1834.0\n", *options and ("--decimal", ".")) == expected


@pytest.mark.parametrize("options", [(), ("--by", "shop")])
def test_predict_rejects_another_unit(tmp_path, options):
    content = "mass,b,shop\n" + "".join(f"{a} kg,{b},north\n" for a, b, _ in ROWS)
    run_fit(tmp_path, content, "--save", tmp_path / "model.fastem", *options)
    assert get_prediction(tmp_path, content) == get_prediction(tmp_path, content.replace(" kg", ""))
    process = run_predict(tmp_path, content.replace("kg", "g"))
    assert process.returncode == 1
    assert "'mass'" in process.stderr
    assert "is in g, but the model was fitted in kg" in process.stderr


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_range_compares_covariance_types(tmp_path, seed):
    rng = np.random.default_rng(seed)
    column_count = rng.integers(15, 25)
    rows = rng.normal(size=(300, column_count)) + 7 * np.eye(3, column_count).repeat(100, 0)
    result = run_fit(tmp_path, format_rows(rows), "--model", "gmm", "-k", "1..4")
    assert result["chosen"] == {"n_components": 3, "covariance_type": "spherical"}


def test_covariance_option_disables_the_comparison(tmp_path):
    result = run_fit(tmp_path, format_rows(ROWS), "--model", "gmm", "-k", "1..3", "--covariance", "full")
    assert (result["chosen"], result["covariance_type"]) == ({"n_components": 2}, "full")


def test_weight_type_reaches_the_mixture(tmp_path):
    content, options = "a,b,w\n" + format_rows(ROWS), ("--weights", "w", "--weight-type", "sampling")
    run_fit(tmp_path, content, "--model", "gmm", "--save", tmp_path / "model.fastem", *options)
    assert fastem.load(tmp_path / "model.fastem").weight_type == "sampling"
    assert "--weight-type is for --model gmm" in get_fit_error(tmp_path, content, *options)
