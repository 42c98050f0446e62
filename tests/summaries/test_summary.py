"""`summary`, against NumPy."""

import json
import tracemalloc
from html.parser import HTMLParser

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import entr
from sklearn.exceptions import NotFittedError

import fastem
from fastem.cli import report

from ..cli_helpers import ROWS, format_rows, run_cli, run_fit
from ..estimator_helpers import MIXTURES, UNSUPERVISED, make_data, make_estimator
from ..mixed_data import convert_to_format, make_customers
from ..oracles import make_blobs


def compute_memberships(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else np.eye(model.n_clusters)[model.predict(X)]


def sort_columns_by_index(summary):
    return sorted(summary["columns"], key=lambda column: int(column["name"].split()[1]))


def assert_summary_matches(summary, X, members):
    """Assert the column statistics of `summary`. `members` is (n_rows, n_clusters), multiplied by the row weights."""
    for column, column_values in zip(sort_columns_by_index(summary), X.T, strict=True):
        observed_members, column_values = members[~np.isnan(column_values)], column_values[~np.isnan(column_values)]
        values = 1.0 * (column_values[:, None] == column["levels"]) if "levels" in column else column_values[:, None]
        means = np.array([np.average(values, 0, weights) for weights in observed_members.T])
        variances = np.array(
            [np.average((values - m) ** 2, 0, w) for m, w in zip(means, observed_members.T, strict=True)]
        )
        mean = np.average(values, 0, observed_members.sum(1))
        variance = np.average((values - mean) ** 2, 0, observed_members.sum(1))
        if "levels" in column:
            assert_allclose([column["share"], *column["shares"]], [mean, *means], atol=1e-12)
        else:
            assert_allclose([column["mean"], *column["means"]], [*mean, *means[:, 0]], rtol=1e-9)
            assert_allclose([column["std"], *column["stds"]], np.sqrt([*variance, *variances[:, 0]]), 1e-6, 1e-12)
        assert column["explained"] == pytest.approx(
            1 - np.average(variances.sum(1), 0, observed_members.sum(0)) / variance.sum()
        )
        assert column["n_missing"] == pytest.approx(members.sum() - observed_members.sum(), abs=1e-6)
    explained = [column["explained"] for column in summary["columns"]]
    assert explained == sorted(explained, reverse=True)


@pytest.mark.parametrize("name", UNSUPERVISED)
def test_every_model(name, monkeypatch):
    monkeypatch.setattr("fastem.summaries.accumulation.SLICE_ELEMENTS", 500)
    rng, X = np.random.default_rng(0), make_data(name, 300)[0].astype(float)
    model, weights = make_estimator(name).fit(X), rng.integers(0, 4, len(X))
    if name in MIXTURES:
        X[rng.random(X.shape) < 0.3] = np.nan
    result, members = model.summary(X, weights), compute_memberships(model, X)
    summary = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert_summary_matches(summary, X, members * weights[:, None])
    assert [cluster["size"] for cluster in summary["clusters"]] == np.bincount(members.argmax(1), weights).tolist()
    assert str(result) == str(model.summary(X.repeat(weights, 0)))
    score = model.score(X, sample_weight=weights)
    if name not in MIXTURES:
        assert summary["inertia"] == pytest.approx(-score)
        return
    assert summary["log_likelihood"] == pytest.approx(score * weights.sum())
    assert summary["entropy"] == pytest.approx(weights @ entr(members).sum(1))
    assert summary["n_doubtful"] == weights @ (members.max(1) < 0.8)
    assert_allclose([cluster["weight"] for cluster in summary["clusters"]], model.weights_)
    if hasattr(model, "bic"):
        assert_allclose([summary["bic"], summary["icl"]], [model.bic(X, weights), model.icl(X, weights)])


@pytest.mark.parametrize("name", ["KMeans", "GaussianMixture"])
def test_every_source(name, tmp_path):
    X = make_blobs(500, 4, 3)
    model = make_estimator(name).fit(X)
    np.save(tmp_path / "X.npy", X)
    for source in (fastem.scan(tmp_path / "X.npy", chunk_rows=70), da.from_array(X, ((200, 1, 299), 4))):
        assert_summary_matches(model.summary(source).to_dict(), X, compute_memberships(model, X))


def test_sparse_rows():
    X = make_blobs(300, 8, 3) * (np.random.default_rng(0).random((300, 8)) < 0.4)
    X[:, 0] = 1e6 + X[:, 0] / 1000
    model = make_estimator("KMeans").fit(X)
    assert_summary_matches(model.summary(sp.csr_array(X)).to_dict(), X, compute_memberships(model, X))


def test_precision_with_distant_tight_clusters():
    X = 1e9 + np.random.default_rng(0).normal(size=(90, 2)) / 100 + 1e7 * (np.arange(90) % 3)[:, None]
    model = make_estimator("KMeans").fit(X)
    assert_summary_matches(model.summary(X).to_dict(), X, compute_memberships(model, X))


def test_constant_column_and_empty_cluster():
    X = np.c_[make_blobs(90, 1, 3), np.full(90, 0.1)]
    model = make_estimator("KMeans").fit(X)
    result = model.summary(X[model.labels_ < 2])
    varying, constant = result.to_dict()["columns"]
    assert (constant["explained"], constant["std"], constant["means"]) == (0, 0, [0.1, 0.1, None])
    assert varying["stds"][2] is None
    assert "nan" not in str(result) + str(model.summary(X[:1]))


def test_fractional_weights_are_scale_invariant():
    X, weights = make_blobs(90, 2, 3), np.random.default_rng(0).random(90)
    model = make_estimator("GaussianMixture").fit(X)
    assert str(model.summary(X, weights)) == str(model.summary(X, 1000 * weights))
    assert sum(cluster["size"] for cluster in model.summary(X, weights).clusters) == pytest.approx(90)


def test_discriminative_column_per_cluster():
    X = np.random.default_rng(0).normal(size=(300, 500))
    X[:150, 70] += 30
    X[150:250, 80] -= 30
    X[250:, 90] += 30
    result = make_estimator("KMeans").fit(X).summary(X)
    top_columns = {cluster["size"]: cluster["set_apart_by"][0] for cluster in result.to_dict()["clusters"]}
    assert [top_columns[size]["name"] for size in (150, 100, 50)] == ["column 70", "column 80", "column 90"]
    assert [top_columns[size]["direction"] for size in (150, 100, 50)] == ["high", "low", "high"]
    assert top_columns[100]["explained"] == pytest.approx(np.corrcoef(X[:, 80], X[:, 80] < -15)[0, 1] ** 2)
    assert len(str(result).splitlines()) < 30
    assert "12 of 500 columns" in str(result)


def test_precomputed_distances_give_sizes():
    distances = cdist(*[make_blobs(60, 2, 3)] * 2)
    model = make_estimator("KMedoids", metric="precomputed").fit(distances)
    result = model.summary(distances)
    assert [cluster["size"] for cluster in result.clusters] == np.bincount(model.labels_).tolist()
    assert [cluster["details"]["medoid row"] for cluster in result.clusters] == model.medoid_indices_.tolist()
    assert not result.to_dict()["columns"]
    assert "column" not in str(result)


def test_size_limits_apply_when_feasible():
    X = np.random.default_rng(0).exponential(size=(90, 2))
    model = make_estimator("KMeans", size_min=30).fit(X)
    result = model.summary(X)
    assert [cluster["size"] for cluster in result.clusters] == [30, 30, 30]
    assert result.fit["inertia"] == pytest.approx(model.inertia_)
    assert "ignoring the size limits" in str(model.summary(X[:50]))


def test_names_and_categories_are_escaped():
    names, categories = ["<script>a</script>", "$b$ & \x1b[2J"], np.array(["<b>yes", "</td>no"])
    X = pd.DataFrame(categories[np.arange(80).reshape(40, 2) // 20 % 2], columns=names)
    result = make_estimator("CategoricalMixture", 2).fit(X).summary(X)
    parser, tags, texts = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(result._repr_html_())
    assert tags == {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert {names[0], "  <b>yes"} <= set(texts)
    assert "\x1b" not in str(result)


def test_large_input_is_not_copied():
    X = make_blobs(400_000, 10, 3)
    model = make_estimator("KMeans").fit(X[:500])
    model.summary(X[:500])
    tracemalloc.start()
    model.summary(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


def test_unfitted_and_from_parameters_models():
    with pytest.raises(NotFittedError):
        fastem.KMeans().summary(ROWS)
    model = fastem.GaussianMixture.from_parameters([0.5, 0.5], [[10] * 3, [18] * 3], [np.eye(3)] * 2)
    assert [cluster["size"] for cluster in model.summary(ROWS).clusters] == [100, 100]


def test_cli_prints_same_summary(tmp_path):
    frame = pd.DataFrame(ROWS, columns=list("abc"))
    result = run_fit(tmp_path, frame.to_csv(index=False), "--model", "gmm", "--save", tmp_path / "model")
    summary = fastem.load(tmp_path / "model").summary(frame)
    printed = run_cli("fit", tmp_path / "data.csv", "-k", 2, "--model", "gmm").stdout
    assert set(str(summary).splitlines()) <= set(printed.splitlines())
    assert result["summary"]["bic"] == pytest.approx(summary.fit["bic"])


def test_cli_reports_original_units(tmp_path):
    column = next(
        c
        for c in run_fit(tmp_path, "a,b,c\n" + format_rows(ROWS), "--standardize")["summary"]["columns"]
        if c["name"] == "a"
    )
    assert_allclose([column["mean"], column["std"]], [ROWS[:, 0].mean(), ROWS[:, 0].std()])
    assert_allclose(column["centres"], column["means"])


@pytest.mark.parametrize(("criterion", "score"), [("bic", "bic"), ("lrt", "p_value")])
def test_long_selection_is_truncated_around_best(tmp_path, criterion, score):
    records = [{"n_components": k, score: abs(k - 100.0)} for k in range(1, 127)]
    selection = {"criterion": criterion, "chosen": {"n_components": 100}, "selection": records}
    text = report.format_report(run_fit(tmp_path, "a,b,c\n" + format_rows(ROWS)) | selection)
    heading, *rows = (line.split() for line in text.partition("126 candidates")[2].splitlines()[1:])
    assert heading == ["n_components", score]
    assert [int(row[0]) for row in rows] == list(range(94, 106))
    assert [row[0] for row in rows if "chosen" in row] == ["100"]


def test_noise_is_last_cluster():
    X = np.vstack([make_blobs(300, 2, 3), np.random.default_rng(0).uniform(-60, 60, (40, 2))])
    model = make_estimator("GaussianMixture", noise=True).fit(X)
    result = model.summary(X)
    assert_summary_matches(result.to_dict(), X, model.predict_proba(X))
    noise = result.clusters[-1]
    assert (noise["label"], noise["size"], noise["weight"]) == (-1, (model.predict(X) < 0).sum(), model.noise_weight_)
    assert result.fit["bic"] == pytest.approx(model.bic(X))
    assert "3 clusters and noise" in str(result)


def test_regression_coefficients():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = np.where(np.arange(200) < 120, 2, -3) * X[:, 1] + rng.normal(0, 0.1, 200)
    model = fastem.RegressionMixture(2, random_state=0).fit(X, y)
    summary = model.summary(X, y).to_dict()
    assert_allclose([list(c["details"]["coefficients"].values()) for c in summary["clusters"]], model.coef_)
    assert [cluster["size"] for cluster in summary["clusters"]] == np.bincount(model.assign(X, y)).tolist()
    assert summary["icl"] == pytest.approx(model.icl(X, y))


@pytest.mark.parametrize("input_format", ["pandas", "parquet", "dask"])
@pytest.mark.parametrize("name", ["MixedMixture", "KMedoids"])
def test_string_and_numeric_columns(name, input_format, tmp_path):
    frame = make_customers()[0]
    options = {"metric": "gower"} if name == "KMedoids" else {"columns": {"gaussian": ["age"], "poisson": ["visits"]}}
    model = make_estimator(name, **options).fit(frame)
    result, members = model.summary(convert_to_format(input_format, frame, tmp_path)), compute_memberships(model, frame)
    columns = {column["name"]: column for column in json.loads(json.dumps(result.to_dict()))["columns"]}
    for name in ("plan", "member", "city"):
        sums = pd.DataFrame(members).groupby(frame[name].astype(object)).sum().reindex(columns[name]["levels"])
        assert_allclose(columns[name]["shares"], (sums / sums.sum()).T, atol=1e-12)
        assert columns[name]["n_missing"] == frame[name].isna().sum()
    is_observed = frame["age"].notna().to_numpy()
    assert_allclose(
        columns["age"]["means"], frame["age"][is_observed] @ members[is_observed] / members[is_observed].sum(0)
    )
    assert list(columns)[-1] == "city"
    assert "plan = " in str(result)


@pytest.mark.parametrize("options", [("--model", "mixed"), ("--model", "kmedoids", "--metric", "gower")])
def test_cli_with_strings(tmp_path, options):
    result = run_fit(
        tmp_path, make_customers(missing=0)[0].to_csv(index=False), *options, "--plot", tmp_path / "fit.png"
    )
    assert np.shape(result["centres"]) == (2, 6)
    assert any(str(row[1]).startswith("basic") for row in result["centres"])
    assert "Kyōto" in report.format_report(result)


def test_labeled_components_show_classes():
    X = np.random.default_rng(0).normal(size=(90, 1)) + np.repeat([0, 10, 20], 30)[:, None]
    labels = ["<low>", *[None] * 88, "high"]
    summary = fastem.GaussianMixture(3, random_state=0).fit(X, labels=labels).summary(X)
    assert [cluster["details"].get("class") for cluster in summary.clusters] == ["<low>", "high", None]
    assert "<low>" in str(summary) and "&lt;low&gt;" in summary._repr_html_()
