"""Mixture weights that depend on covariates."""

import json
import tracemalloc
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import norm

import fastem

DATA = Path(__file__).parents[3] / "shared" / "data"
SLOPES = np.array([[0, 0], [1.5, 0], [0, -1]])


def make_problem(n_rows=600, gap=4.0, seed=0):
    """Return features, covariates and classes. The log-odds of the classes are `SLOPES` times the covariates."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(n_rows, 2))
    classes = (Z @ SLOPES.T + rng.gumbel(size=(n_rows, 3))).argmax(1)
    return rng.normal(size=(n_rows, 3)) + gap * np.eye(3)[classes], Z, classes


def make_model(n_components=3, **options):
    return fastem.GaussianMixture(n_components, covariance_type="diag", random_state=0, **options)


def make_frame():
    X, Z, _ = make_problem()
    return pd.DataFrame(X, columns=["a", "b", "c"]).assign(age=40 + 10 * Z[:, 0], area=np.where(Z[:, 1] > 0, "n", "s"))


def compute_log_priors(model, Z):
    return log_softmax(model.weight_intercept_ + Z @ model.weight_coef_.T, axis=1)


def test_outputs_match_oracle():
    X, Z, _ = make_problem(gap=2.5)
    Z = Z * [1e-4, 1e3] + [1, 1e6]
    model = make_model().fit(X, covariates=Z)
    joint = norm.logpdf(X[:, None], model.means_, np.sqrt(model.covariances_)).sum(2) + compute_log_priors(model, Z)
    assert_allclose(model.score_samples(X, covariates=Z), logsumexp(joint, axis=1), atol=1e-8)
    assert_allclose(model.predict_proba(X, covariates=Z), softmax(joint, axis=1), atol=1e-8)
    assert_array_equal(model.predict(X[:5], covariates=Z[:5]), joint[:5].argmax(1))
    assert_allclose(model.weights_, np.exp(compute_log_priors(model, Z)).mean(0), atol=1e-4)
    assert model.n_parameters_ == 18 + 2 * 3
    assert model.bic(X, covariates=Z) == pytest.approx(-2 * logsumexp(joint, axis=1).sum() + 24 * np.log(600))
    assert not model.weight_coef_[0].any()
    assert np.diff(model.history_).min(initial=0) > -1e-12
    model.weight_intercept_[1] += 50
    assert (model.predict(X, covariates=Z) == 1).all()


@pytest.mark.parametrize("n_covariates", [1, 3, 6])
def test_known_labels_give_weighted_logistic_regression(n_covariates):
    X, Z, classes = make_problem(701)
    rng = np.random.default_rng(1)
    Z, weights = np.hstack([Z, rng.normal(size=(701, 4))])[:, :n_covariates], rng.uniform(0.1, 2, 701)
    model = make_model(tol=1e-12).fit(X, sample_weight=weights, labels=classes, covariates=Z)
    residuals = np.eye(3)[classes] - np.exp(compute_log_priors(model, Z))
    assert_allclose((residuals.T * weights) @ np.column_stack([np.ones(701), Z]) / 701, 0, atol=1e-5)
    assert model.n_iter_ < 12  # Newton's method converges quadratically


@pytest.mark.parametrize("seed", range(3))
def test_planted_slopes_are_recovered_despite_overlap(seed):
    X, Z, _ = make_problem(20_000, gap=1.8, seed=seed)
    model = make_model().fit(X, covariates=Z)
    slopes = model.weight_coef_[model.means_.argmax(0)]
    assert_allclose(slopes - slopes[0], SLOPES, atol=0.12)


@pytest.mark.skipif(not (DATA / "covariate_models.json").exists(), reason="needs the reference data")
def test_published_models_are_reached():
    for entry in json.loads((DATA / "covariate_models.json").read_text()):
        if "covariates" in entry:
            table = pd.read_csv(DATA / entry["file"]).dropna(subset=entry["covariates"])
            X, y = table[entry["columns"] + entry["covariates"]], [table[entry["target"]]] if "target" in entry else []
            model = getattr(fastem, entry["estimator"])(entry["k"], random_state=0)
            model.fit(X, *y, covariates=entry["covariates"])
            assert model.score(X, *y) * len(X) > entry["log_likelihood"] - 0.05
            assert model.n_parameters_ == entry["n_parameters"]


def test_all_inputs_give_one_model(tmp_path):
    frame, names = make_frame(), ["age", "area"]
    frame.to_csv(tmp_path / "rows.csv", index=False)
    X, Z = frame[["a", "b", "c"]], np.column_stack([frame.age, frame.area == "s"])
    expected = make_model().fit(X, covariates=Z)
    for table, covariates in [
        (frame, names),
        (X, frame[names]),
        (pl.from_pandas(frame), names),
        (fastem.scan(tmp_path / "rows.csv", chunk_rows=250), names),
        (dd.from_pandas(frame, 2), names),
    ]:
        model = make_model().fit(table, covariates=covariates)
        assert model.feature_names_in_.tolist() == ["a", "b", "c"]
        assert model.covariate_names_.tolist() == ["age", "area=s"]
        assert_allclose(model.weight_coef_, expected.weight_coef_, atol=1e-3)
        repeated = {} if covariates is names else {"covariates": covariates}
        assert_array_equal(model.predict(table, **repeated), expected.predict(X, covariates=Z))
        assert len(np.asarray(model.tail_probability(table))) == 600


def test_weights_equal_repeats_for_any_thread_count():
    X, Z, _ = make_problem(30_000)
    models = [make_model(n_threads=n_threads).fit(X, covariates=Z) for n_threads in (1, 2)]
    assert_array_equal(models[0].weight_coef_, models[1].weight_coef_)
    X, Z, counts = X[:300], Z[:300], np.arange(300) % 3
    weighted = make_model().fit(X, sample_weight=counts, covariates=Z)
    repeated = make_model().fit(X.repeat(counts, 0), covariates=Z.repeat(counts, 0))
    assert_allclose(weighted.weight_coef_, repeated.weight_coef_, atol=1e-6)


def test_memory_does_not_grow_with_components():
    X, Z, _ = make_problem(100_000)
    peaks = []
    for n_components in (2, 2, 16):
        model = make_model(n_components, means_init=X[:n_components], max_iter=2, tol=0)
        tracemalloc.start()
        model.fit(X, covariates=Z).bic(X, covariates=Z)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 2 * 8 * len(X)


def test_separation_gives_finite_fit():
    X, Z, classes = make_problem(gap=8)
    for covariates in (np.eye(3)[classes][:, 1:], classes + Z[:, 0] / 10):
        model = make_model().fit(X, covariates=covariates)
        assert model.converged_
        assert 5 < abs(model.weight_coef_).max() < 1000
        assert model.score(X, covariates=covariates) > make_model().fit(X).score(X) + 1


def test_redundant_covariates_are_dropped():
    X, Z, _ = make_problem()
    padded = np.column_stack([np.full(600, 0.1), Z, Z @ [2, 3] + 1])
    with pytest.warns(UserWarning, match=r"\['column 0', 'column 3'\] are constant, or collinear"):
        model = make_model().fit(X, covariates=padded)
    expected = make_model().fit(X, covariates=Z)
    assert_allclose(model.weight_coef_, np.pad(expected.weight_coef_, [(0, 0), (1, 1)]), atol=1e-3)
    assert model.n_parameters_ == expected.n_parameters_
    with pytest.warns(UserWarning, match="constant"):
        model = make_model().fit(X, covariates=np.ones(600))
    assert model.bic(X, covariates=np.ones(600)) == pytest.approx(make_model().fit(X).bic(X))


@pytest.mark.parametrize(
    ("make_covariates", "message"),
    [
        (lambda frame: frame.age.mask(frame.index == 3), "covariates has a missing value in 'age'"),
        (lambda frame: frame.age.mask(frame.index == 3, np.inf), "covariates contains infinity at row 3"),
        (lambda frame: frame.age[:10], "X has 600 rows, but covariates.* has 10"),
        (lambda frame: frame.age.astype(str) + "y", "600 categories in 'age'"),
        (lambda frame: "height", "covariates names 'height'"),
        (lambda frame: np.array(["a", "b", "c"]), "leaves no features"),
        (lambda frame: [], "at least one column"),
    ],
)
def test_invalid_covariates_are_rejected(make_covariates, message):
    frame = make_frame()
    with pytest.raises(ValueError, match=message):
        make_model().fit(frame[["a", "b", "c"]], covariates=make_covariates(frame))


def test_later_calls_must_match_the_fit():
    frame = make_frame()
    X, Z = frame[["a", "b", "c"]], frame[["age", "area"]]
    model = make_model().fit(X, covariates=Z)
    for call, message in [
        (lambda: model.predict(X), "fitted with covariates"),
        (lambda: model.predict(X, covariates=Z[["area", "age"]]), "the 2 columns of the fit"),
        (lambda: model.predict(X, covariates=Z.assign(area="e")), "category 'e' in 'area'"),
        (lambda: model.partial_fit(X), "partial_fit can't continue"),
        (lambda: make_model().fit(X).predict(X, covariates=Z), "fitted without covariates"),
        (lambda: fastem.BayesianGaussianMixture().fit(X, covariates=Z), "covariates must be None"),
        (lambda: make_model(1, weights_init=[1], fixed="weights").fit(X, covariates=Z), "fixed='weights'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert not hasattr(model.fit(X), "weight_coef_")


def test_warm_start_continues():
    X, Z, _ = make_problem(gap=2.5)
    model = make_model(warm_start=True).fit(X, covariates=Z)
    slopes = model.weight_coef_
    assert model.fit(X, covariates=Z).n_iter_ <= 2
    assert_allclose(model.weight_coef_, slopes, atol=1e-3)
    model = make_model(warm_start=True).fit(X)
    assert_allclose(model.fit(X, covariates=Z).weight_coef_, slopes, atol=1e-2)


def test_saved_model_keeps_covariates(tmp_path):
    frame = make_frame().assign(grade=pd.Categorical(np.arange(600) % 3, [2, 1, 0], ordered=True))
    model = make_model().fit(frame, covariates=["age", "area", "grade"])
    assert model.covariate_names_.tolist() == ["age", "area=s", "grade=1", "grade=0"]
    fastem.save(model, tmp_path / "model")
    loaded = fastem.load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert loaded.n_parameters_ == model.n_parameters_


def test_summary_shows_odds_ratios_and_relative_entropy():
    frame = make_frame()
    model = make_model().fit(frame, covariates=["age", "area"])
    summary, probabilities = model.summary(frame), model.predict_proba(frame)
    record = summary.to_dict()
    assert [column["name"] for column in sorted(record["columns"], key=lambda c: c["name"])] == ["a", "b", "c"]
    assert record["clusters"][2]["details"]["odds ratios against cluster 0"]["age"] == model.odds_ratios_[2, 0]
    entropy = -(probabilities * np.log(probabilities + 1e-300)).sum(1).mean()
    assert f"Relative entropy: {1 - entropy / np.log(3):.3f}" in str(summary)
    assert record["bic"] == pytest.approx(model.bic(frame))


@pytest.mark.parametrize("criterion", ["bic", "heldout", "lrt"])
def test_select_uses_covariates(criterion):
    X, Z, _ = make_problem(300)
    result = fastem.select(make_model(), X, [2, 3, 4], criterion, covariates=Z, n_resamples=19)
    assert result.best_.weight_coef_.shape == (3, 2)
    assert result.table_[1]["bic"] == pytest.approx(result.best_.bic(X, covariates=Z), abs=0.01)


def test_bootstrap_errors_match_logistic_regression():
    X, Z, _ = make_problem(gap=8)
    model = make_model().fit(X, covariates=Z)
    priors, terms = np.exp(compute_log_priors(model, Z))[:, 1:], np.column_stack([np.ones(600), Z])
    information = np.einsum("nkl,ni,nj->kilj", priors[..., None] * (np.eye(2) - priors[:, None]), terms, terms)
    expected = np.sqrt(np.linalg.inv(information.reshape(6, 6)).diagonal()).reshape(2, 3)
    result = fastem.bootstrap(model, X, covariates=Z, random_state=0)
    assert_allclose(result.standard_errors["weight_coef_"][1:], expected[:, 1:], rtol=0.25)
    assert_allclose(result.intervals["odds_ratios_"], np.exp(result.intervals["weight_coef_"]), rtol=1e-3)
    assert result.to_frame()["estimate"]["odds_ratios_", 1, "column 0"] == model.odds_ratios_[1, 0]


def test_custom_family_matches_builtin():
    class Normal(fastem.Family):
        def log_density(self, X, params):
            return norm.logpdf(X[:, None], params[0], np.sqrt(params[1])).sum(2)

        def summarize(self, X, resp, params):
            return resp.T @ X, resp.T @ X**2

        def maximize(self, stats, counts):
            means = stats[0] / counts[:, None]
            return means, stats[1] / counts[:, None] - means**2

    X, Z, _ = make_problem(gap=3)
    model = fastem.Mixture(Normal(), 3, refine=False, random_state=0).fit(X, covariates=Z)
    expected = make_model().fit(X, covariates=Z)
    assert_allclose(model.weight_coef_, expected.weight_coef_, atol=1e-2)
    assert_allclose(model.predict_proba(X, covariates=Z), expected.predict_proba(X, covariates=Z), atol=1e-2)
