"""Automatic CLI defaults, output files and reports."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastem
from fastem.cli import report

from ..cli_helpers import (
    ROWS,
    TRUE_LABELS,
    assert_rows_clustered,
    format_rows,
    get_fit_error,
    run_cli,
    run_fit,
    try_fit,
)

CLEAN_CSV = "a,b,c\n" + format_rows(ROWS)
NOISE = np.random.default_rng(2).normal(5000, 800, 200).round(1)
MIXED_SCALE_CSV = "a,b,c,grams\n" + format_rows(np.c_[ROWS, NOISE])
READERS = {
    "csv": pd.read_csv,
    "csv.gz": pd.read_csv,
    "tsv": pd.read_table,
    "parquet": pd.read_parquet,
    "npy": lambda path: pd.DataFrame(np.load(path)),
}


def test_mixed_scales_are_standardized(tmp_path):
    result = run_fit(tmp_path, MIXED_SCALE_CSV, "--save", tmp_path / "model")
    assert (result["standardized"], result["sizes"]) == (True, [100, 100])
    assert "--no-standardize" in run_cli("fit", tmp_path / "data.csv", "-k", 2).stdout
    prediction = json.loads(run_cli("predict", tmp_path / "model", tmp_path / "data.csv", "--json").stdout)
    assert abs(np.corrcoef(prediction["labels"], TRUE_LABELS)[0, 1]) == pytest.approx(1)


@pytest.mark.parametrize("options", [["--no-standardize"], ["--model", "kmeans"], ["--metric", "cosine"]])
def test_options_disable_standardization(tmp_path, options):
    assert not run_fit(tmp_path, MIXED_SCALE_CSV, *options)["standardized"]


def test_constant_column_does_not_trigger_standardization(tmp_path):
    assert not run_fit(tmp_path, "a,b,c,d\n" + format_rows([*row, 0.1] for row in ROWS))["standardized"]


def test_categorical_warns_on_continuous_column(tmp_path):
    content = "a,rating\n" + format_rows([row[0], i % 5] for i, row in enumerate(ROWS))
    assert "measurements: a." in try_fit(tmp_path, content, "--model", "categorical").stderr


@pytest.mark.slow
@pytest.mark.parametrize("suffix", READERS)
@pytest.mark.parametrize("model", ["kmeans", "gmm"])
def test_labels(tmp_path, model, suffix):
    output_path = tmp_path / f"out.{suffix}"
    run_fit(tmp_path, CLEAN_CSV, "--model", model, "--labels", output_path, "--save", tmp_path / "model")
    written = READERS[suffix](output_path)
    fitted = fastem.load(tmp_path / "model")
    frame = pd.DataFrame(ROWS, columns=list("abc"))
    assert_array_equal(written["cluster"], fitted.predict(frame))
    if model == "kmeans":
        assert_allclose(written["distance"], fitted.transform(frame).min(1))
    else:
        assert_allclose(written["log_density"], fitted.score_samples(frame))
    if suffix != "npy":
        assert_rows_clustered(run_fit(tmp_path, None, name=output_path.name))  # output columns are not read as features


def test_parquet_labels_preserve_csv_values(tmp_path):
    run_fit(
        tmp_path,
        "id;n;x;note\n007;1;1,5;=a\n008;NA;2,5;b\n009;3;9;c\n",
        "--columns",
        "x",
        "--labels",
        tmp_path / "o.pq",
    )
    written = pq.read_table(tmp_path / "o.pq").select(range(4)).to_pydict()
    assert written == {"id": ["007", "008", "009"], "n": [1, None, 3], "x": [1.5, 2.5, 9], "note": ["=a", "b", "c"]}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_category_formula_is_escaped(tmp_path, suffix):
    getattr(pd.DataFrame({"a": ["1", "2", "=a1"] * 5}), f"to_{suffix}")(tmp_path / f"data.{suffix}", index=False)
    process = try_fit(tmp_path, None, "--model", "categorical", "--labels", tmp_path / "out.csv", name=f"data.{suffix}")
    assert "can't determine this model" in process.stderr  # two classes from one column
    assert list(pd.read_csv(tmp_path / "out.csv")["a"][:3]) == ["1", "2", "'=a1"]


def test_unsupported_labels_format(tmp_path):
    assert "not .xlsx" in get_fit_error(tmp_path, CLEAN_CSV, "--labels", tmp_path / "out.xlsx")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_vectors_are_clustered_but_not_copied(tmp_path, suffix):
    vectors = np.tile(ROWS, 40).astype(np.float32)
    columns = {"text": ["hi"] * 200, "n_tokens": NOISE.astype(int), "embedding": list(vectors)}
    pq.write_table(pa.table(columns), tmp_path / "data.parquet")
    np.save(tmp_path / "data.npy", vectors)
    output_path = tmp_path / f"out.{suffix}"
    result = run_fit(tmp_path, None, "--save", tmp_path / "model", name="data.parquet")
    assert (result["n_features"], result["sizes"]) == (121, [100, 100])
    run_cli("predict", tmp_path / "model", tmp_path / "data.parquet", "--labels", output_path)
    assert list(READERS[suffix](output_path)) == ["text", "n_tokens", "cluster", "distance"]
    run_fit(tmp_path, None, "--labels", output_path, name="data.npy")
    assert READERS[suffix](output_path).shape == (200, 2)


def test_windows_stdout(tmp_path):
    def run_with_windows_stdout(*arguments):
        return run_cli(*arguments, stdout=io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n"))

    run_fit(tmp_path, CLEAN_CSV.replace("a", "身長"), "--save", tmp_path / "model")
    assert run_with_windows_stdout("fit", tmp_path / "data.csv", "-k", 2).returncode == 0
    written = run_with_windows_stdout("predict", tmp_path / "model", tmp_path / "data.csv").stdout
    assert written.startswith("身長,b,c,cluster,distance\r\n")
    assert written.count("\r") == 201


def test_out_of_memory_message(tmp_path, monkeypatch):
    monkeypatch.setattr("fastem.cli.fit.read_features", lambda *_: np.empty(2**58))
    message = get_fit_error(tmp_path, CLEAN_CSV)
    assert "Out of memory (Unable to allocate 2.00 EiB" in message
    assert "GB" in message


@pytest.mark.parametrize(("other_bic", "is_shown"), [(7.0, False), (5.0, False), (4.0, True)])
def test_penalized_criterion_shown_if_it_changes_winner(tmp_path, other_bic, is_shown):
    rows = [{"n_components": 1, "bic": 5.0, "merit": 6.0}, {"n_components": 2, "bic": other_bic, "merit": 9.0}]
    result = run_fit(tmp_path, CLEAN_CSV) | {"criterion": "bic", "chosen": {"n_components": 1}, "selection": rows}
    text = report.format_report(result)
    assert ("merit" in text) == ("n_components=2 has the best bic" in text) == is_shown


def test_selection_with_one_cluster(tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN_CSV)
    process = run_cli("fit", tmp_path / "data.csv", "-k", 1, "--criterion", "silhouette", "--plot", tmp_path / "p.png")
    assert "1 cluster in 200 rows" in process.stdout
