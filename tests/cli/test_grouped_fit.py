"""`fastem fit --by`, and `fastem predict` on the saved grouped fit."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import fastem

from ..cli_helpers import ROWS, TRUE_LABELS, YES_NO_ROWS, format_rows, get_fit_error, run_cli, run_fit

SHOPS = np.array(["north", "=1+1", "007"] * 66 + ["tiny", ""])
CONTENT = "shop,x,y,z\n" + format_rows(np.column_stack([SHOPS, ROWS]))


@pytest.mark.parametrize("model", ["kmeans", "gmm"])
def test_fit_save_and_predict(model, tmp_path):
    model_path, labels_path = tmp_path / "model", tmp_path / "out.csv"
    result = run_fit(tmp_path, CONTENT, "--by", "shop", "--model", model, "--save", model_path, "--labels", labels_path)
    assert [(group["group"], group["k"]) for group in result["groups"]] == [("007", 2), ("=1+1", 2), ("north", 2)]
    assert [failure["group"] for failure in result["failures"]] == ["tiny", None]
    group_mask = SHOPS == "north"
    means = [ROWS[group_mask & (k == TRUE_LABELS)].mean(0) for k in (0, 1)]
    np.testing.assert_allclose(sorted(result["groups"][2]["centres"]), means, atol=1e-6)
    written = pd.read_csv(labels_path)
    assert written["shop"][1] == "'=1+1"
    np.testing.assert_array_equal(written["cluster"], fastem.load(model_path).labels_)
    assert written["cluster"].tolist()[-2:] == [-1, -1]
    (tmp_path / "new.csv").write_text("Z,y,x,SHOP\n" + format_rows(np.column_stack([SHOPS, ROWS])[2::3, ::-1]))
    printed = run_cli("predict", model_path, tmp_path / "new.csv").stdout
    np.testing.assert_array_equal(pd.read_csv(io.StringIO(printed))["cluster"], written["cluster"][2::3])


def test_strings_with_numeric_keys(tmp_path):
    content = "batch,a,b,c\n" + format_rows(np.column_stack([np.arange(200) % 3 * 5, YES_NO_ROWS]))
    result = run_fit(tmp_path, content, "--by", "batch", "--model", "categorical", "--save", tmp_path / "model")
    assert [group["group"] for group in result["groups"]] == [0, 5, 10]
    assert result["columns"] == ["a", "b", "c"]
    predicted = json.loads(run_cli("predict", tmp_path / "model", tmp_path / "data.csv", "--json").stdout)
    assert predicted["labels"] == fastem.load(tmp_path / "model").labels_.tolist()


def test_file_without_header(tmp_path):
    run_fit(
        tmp_path,
        format_rows(np.column_stack([np.arange(200) % 3, ROWS])),
        "--by",
        "column1",
        "--save",
        tmp_path / "model",
    )
    predicted = json.loads(run_cli("predict", tmp_path / "model", tmp_path / "data.csv", "--json").stdout)
    assert predicted["labels"] == fastem.load(tmp_path / "model").labels_.tolist()


def test_report_shows_selected_k_per_group(tmp_path):
    (tmp_path / "data.csv").write_text(CONTENT)
    text = run_cli("fit", tmp_path / "data.csv", "--by", "shop", "-k", "2..4").stdout
    assert "3 groups by shop in 200 rows" in text
    assert ["north", "66", "2"] in [line.split()[:3] for line in text.splitlines()]
    assert "tiny: n_samples=1" in text


def test_size_limits(tmp_path):
    labels_path = tmp_path / "out.csv"
    result = run_fit(tmp_path, CONTENT, "-k", 3, "--min-size", 60, "--max-size", 70, "--labels", labels_path)
    assert all(60 <= size <= 70 for size in result["sizes"])
    assert np.bincount(pd.read_csv(labels_path)["cluster"]).tolist() == result["sizes"]
    run_fit(tmp_path, CONTENT, "-k", 3, "--by", "shop", "--max-size", 22, "--labels", labels_path)
    assert pd.read_csv(labels_path).query("cluster >= 0").value_counts(["shop", "cluster"]).tolist() == [22] * 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--by store", "no column 'store'"),
        ("--by shop --standardize", "--standardize"),
        ("--by x --columns x,y", "both --columns and --by"),
        ("--by shop -k 100", "No group"),
        ("--min-size 5 --model gmm", "--min-size is for --model kmeans"),
        ("--min-size 5 --max-size 4", "above --max-size"),
    ],
)
def test_invalid_options(options, message, tmp_path):
    assert message in get_fit_error(tmp_path, CONTENT, *options.split())
