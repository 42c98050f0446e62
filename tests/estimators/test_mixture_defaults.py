"""Mixture defaults: variance floors, degeneracy penalty, smoothing, weights, `partial_fit` and edited attributes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import fastem
from fastem import GaussianMixture

from ..estimator_helpers import DISCRETE, MIXTURES, make_data, make_estimator
from ..oracles import (
    COVARIANCE_TYPES,
    DATA_DIRECTORY,
    DTYPES,
    add_missing,
    expand_covariances,
    make_blobs,
    make_counts,
    needs_data,
)


def make_ill_conditioned_data(case, rng):
    X = rng.normal(size=(500, 3))
    return {
        "rare flag": np.c_[X, rng.random(500) < 0.01],
        "one-hot": np.c_[X, np.eye(3)[rng.integers(3, size=500)]],
        "whole numbers and their sum": np.c_[X.round(), X.round().sum(1)],
        "units": X * [1e-9, 1, 1e9],
        "near copy": np.c_[X, X[:, 0] + 1e-3 * rng.normal(size=500)],
        "fewer rows than columns": rng.normal(size=(6, 20)),
    }[case]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "case", ["rare flag", "one-hot", "whole numbers and their sum", "units", "near copy", "fewer rows than columns"]
)
def test_single_component_matches_sample_covariance(case, dtype):
    X = make_ill_conditioned_data(case, np.random.default_rng(0)).astype(dtype)
    expected, actual = np.cov(X.T.astype(float), bias=True), GaussianMixture(1).fit(X).covariances_[0]
    scales = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert_allclose(actual / scales, expected / scales, atol=1e-5 if dtype == np.float32 else 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_variance_floor_is_per_column(covariance_type):
    true_labels = np.arange(600) % 2
    X = np.c_[
        make_blobs(600, 1, 1) + 20 * true_labels[:, None],
        np.where(true_labels, np.arange(600) % 7 + 1, 0) * 0.5,
        np.ones(600),
    ]
    for unit in (1, 1e8):
        model = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X * [unit, 1, 1])
        variances = expand_covariances(model.covariances_, covariance_type, 2, 3).diagonal(0, 1, 2)
        assert_allclose(variances[:, 1:].min(0), [0.25 / 12, 1e-6])


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES[:3])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_discretized_columns_add_no_components(covariance_type, missing_fraction):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(3000, 2)).round(), rng.random(3000) < 0.2] * [1, 1, 2.5]
    selection = fastem.select(
        GaussianMixture(covariance_type=covariance_type, random_state=0), add_missing(X, missing_fraction), range(1, 5)
    )
    assert selection.best_.n_components == 1


def test_selection_reports_penalized_criterion():
    X = np.r_[np.zeros((400, 1)), np.random.default_rng(0).normal([50, 100], 5, (300, 2)).reshape(-1, 1)]
    selection = fastem.select(GaussianMixture(random_state=0), X, range(1, 7))
    one, _, three = selection.table_[:3]
    assert selection.best_params_ == {"n_components": 3}
    assert three["bic"] == pytest.approx(selection.best_.bic(X))
    assert three["merit"] == min(row["merit"] for row in selection.table_) > three["bic"] + 100
    assert one["merit"] == pytest.approx(one["bic"], abs=0.1)


@pytest.mark.parametrize("name", ["GaussianMixture", *DISCRETE])
@pytest.mark.parametrize("unit", [1e-3, 1234.5])
def test_fractional_weights_are_scale_invariant(name, unit):
    X = make_data(name)[0]
    weights = np.random.default_rng(0).uniform(0.5, 1.5, 600)
    baseline, scaled = (fastem.select(make_estimator(name), X, [2, 3, 4], sample_weight=weights * u) for u in (1, unit))
    assert baseline.best_params_ == scaled.best_params_
    assert scaled.best_.bic(X, weights * unit) == pytest.approx(baseline.best_.bic(X, weights), abs=0.1)
    assert baseline.best_.bic(X, np.full(600, unit)) == pytest.approx(baseline.best_.bic(X))


def test_smoothing_is_pseudocount():
    X = make_counts(40, 3, 1, "binomial")
    assert_allclose(fastem.BinomialMixture(1, 5, smoothing=2).fit(X).probs_[0], (X.sum(0) + 2) / (200 + 4))
    assert_allclose(fastem.PoissonMixture(1, smoothing=2).fit(X).rates_[0], (X.sum(0) + 2) / (40 + 2))
    probs = fastem.CategoricalMixture(1, smoothing=0.5, categories=[range(7)] * 3).fit(X).probs_[0][0]
    assert_allclose(probs, (np.bincount(X[:, 0].astype(int), minlength=7) + 0.5) / (40 + 3.5))
    with pytest.raises(ValueError, match="smoothing"):
        fastem.BernoulliMixture(smoothing=-1).fit(X > 0)


@pytest.mark.parametrize("name", DISCRETE)
def test_smoothed_objective_is_monotonic(name):
    model = make_estimator(name, 4, smoothing=3, refine=False, tol=0, max_iter=30).fit(make_data(name)[0])
    assert np.diff(model.history_).min() > -1e-12


@pytest.mark.parametrize("name", DISCRETE)
def test_unseen_event_probability(name):
    X, options = np.tile([[0, 1], [0, 0]], (50, 1)), {"categories": [[0, 1]] * 2} if "Cat" in name else {}
    smoothed, unsmoothed = (
        make_estimator(name, 1, smoothing=s, **options).fit(X).score_samples([[1, 0], [0, 0]]) for s in ("auto", 0)
    )
    assert smoothed[0] - smoothed[1] == pytest.approx(np.log(1e-3 / 100), abs=0.01)
    assert unsmoothed[0] == -np.inf
    assert unsmoothed[1] == pytest.approx(smoothed[1], abs=1e-3)


def test_zero_probability_event():
    model = fastem.BinomialMixture.from_parameters([0.5, 0.5, 0], [[1, 0.5], [0.5, 0], [0.5, 0.5]], n_trials=2)
    scores = model.score_samples([[2, 1], [1, 0], [1, 1], [np.nan, 1]])
    assert_allclose(np.exp(scores), [0.25, 0.25, 0, 0.25])
    assert scores[2] == -np.inf


class Normal(fastem.Family):
    """A custom family with no variance floor, whose statistics have the component axis last."""

    def log_density(self, X, params):
        return stats.norm.logpdf(X[:, None], params[0], np.sqrt(params[1])).sum(2)

    def summarize(self, X, resp, params):
        return X.T @ resp, np.square(X).T @ resp

    def maximize(self, sums, counts):
        means = (sums[0] / counts).T
        return means, (sums[1] / counts).T - means**2 + 1e-14


def test_custom_family_decrease_warns():
    class Wrong(Normal):
        def maximize(self, sums, counts):
            means, variances = super().maximize(sums, counts)
            return means, 3 * variances

    with pytest.warns(fastem.LikelihoodDecreaseWarning, match="Wrong"):
        fastem.Mixture(Wrong(), 3, random_state=0).fit(make_blobs(300, 2, 3, center_scale=2))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_custom_family_avoids_degenerate_component(seed):
    X = make_blobs(60, 2, 1, seed, center_scale=0) + 9 * (np.arange(60) % 2)[:, None]
    X = np.vstack([X, [[-2, 3], [-2, 3 + 1e-7]]])
    selection = fastem.select(fastem.Mixture(Normal(), random_state=seed), X, range(1, 5))
    assert selection.best_.params_[1].min() > 0.01


def test_row_outside_custom_support_scores_negative_infinity():
    class Positive(Normal):
        def log_density(self, X, params):
            return np.where(X > 0, super().log_density(X, params), -np.inf)

    model = fastem.Mixture(Positive(), 2, random_state=0).fit(make_blobs(100, 1, 1, center_scale=0) + 9)
    assert model.score_samples([[-1.0], [9.0]]).tolist()[0] == -np.inf


@pytest.mark.slow
@pytest.mark.parametrize("name", ["GaussianMixture", "BayesianGaussianMixture", "PoissonMixture", "Mixture"])
def test_partial_fit_finds_late_cluster(name):
    rng, centers = np.random.default_rng(0), np.array([[20, 400, 50], [400, 20, 50], [200, 200, 600]])
    model = fastem.Mixture(Normal(), 3, random_state=0) if name == "Mixture" else make_estimator(name)
    for step in range(260):
        model.partial_fit(rng.poisson(centers[rng.integers(2 if step < 200 else 3, size=100)]))
    true_labels = np.arange(300) % 3
    assert adjusted_rand_score(true_labels, model.predict(rng.poisson(centers[true_labels]))) == 1


@pytest.mark.parametrize("name", MIXTURES)
def test_online_state_contains_no_rows(name):
    model, X = make_estimator(name), make_data(name, 3000, 12)[0]
    sizes = [len(pickle.dumps(model.partial_fit(batch))) for batch in np.split(X, [60, 300])]
    assert max(sizes) < 2.5 * len(pickle.dumps(make_estimator(name).fit(X)))
    assert not any(row.tobytes() in pickle.dumps(model) for row in X[::50])


@pytest.mark.parametrize("name", ["GaussianMixture", *DISCRETE])
def test_mixture_from_assigned_attributes(name):
    X = make_data(name)[0]
    fitted, model = make_estimator(name).fit(X), make_estimator(name)
    for attribute in ("weights_", "means_", "precisions_cholesky_", "probs_", "rates_", "categories_"):
        if hasattr(fitted, attribute):
            setattr(model, attribute, getattr(fitted, attribute))
    assert_allclose(model.score_samples(X), fitted.score_samples(X))
    assert model.bic(X) == pytest.approx(fitted.bic(X))


@pytest.mark.parametrize("attribute", ["covariances_", "precisions_", "precisions_cholesky_"])
def test_covariance_attributes_are_editable(attribute):
    model = GaussianMixture(1).fit(make_blobs(100, 2, 1))
    setattr(model, attribute, np.eye(2)[None])
    assert model.score_samples(model.means_) == pytest.approx(-np.log(2 * np.pi))


def test_partial_fit_resumes_from_edited_attributes():
    X = make_blobs(5000, 2, 2, center_scale=20)
    model = GaussianMixture(2, random_state=0).fit(X)
    labels = model.predict(X)
    for name in ("weights_", "means_", "covariances_"):
        setattr(model, name, getattr(model, name)[::-1])
    assert_array_equal(model.partial_fit(X[:50]).predict(X), 1 - labels)


def test_edited_variational_mixture_raises():
    model = make_estimator("BayesianGaussianMixture").fit(make_blobs(300, 3, 3))
    model.means_ = model.means_[[1, 2, 0]]
    with pytest.raises(ValueError, match="means_ was set"):
        model.predict(np.zeros((1, 3)))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_single_step_warm_start_respects_tol():
    X = np.random.default_rng(0).normal(size=(300, 3)) + 6 * (np.arange(300) // 100)[:, None]
    model = GaussianMixture(4, warm_start=True, max_iter=1, tol=1e-3, reg_covar=1e-6, random_state=0)
    assert any(model.fit(X).converged_ for _ in range(50))


@pytest.mark.parametrize("n_categories", [2, 8])
def test_variational_ignores_unrelated_one_hot_columns(n_categories):
    true_labels, rng = np.arange(600) % 2, np.random.default_rng(1)
    X = np.c_[
        rng.normal(size=(600, 2)) + 8 * true_labels[:, None], np.eye(n_categories)[rng.integers(n_categories, size=600)]
    ]
    assert adjusted_rand_score(true_labels, make_estimator("BayesianGaussianMixture", 6).fit_predict(X)) == 1


def test_clusters_separated_in_low_variance_direction():
    rng, true_labels = np.random.default_rng(0), np.arange(2000) % 2
    start_time = 1.7e9 + rng.uniform(0, 3e7, 2000)
    X = np.c_[start_time, start_time + rng.normal(600, 60, 2000) + 1800 * true_labels]
    assert adjusted_rand_score(true_labels, make_estimator("GaussianMixture", 2).fit_predict(X)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("call", ["select", "variational"])
def test_outlier_absent_from_sample(call):
    true_labels = np.arange(50_000) % 2
    X = np.vstack([make_blobs(50_000, 2, 1, center_scale=0) + 10 * true_labels[:, None], [[1e4, 1e4]]])
    if call == "select":
        model = fastem.select(make_estimator("GaussianMixture"), X, range(1, 6)).best_
    else:
        model = make_estimator("BayesianGaussianMixture", 6).fit(X)
    assert sorted(np.bincount(model.predict(X)))[-3:] == [1, 25_000, 25_000]


@needs_data
@pytest.mark.parametrize("seed", range(5))
def test_crabs_reaches_reference_likelihood(seed):
    X = pd.read_csv(DATA_DIRECTORY / "crabs.csv").select_dtypes(float).to_numpy()
    assert len(X) * GaussianMixture(4, random_state=seed).fit(X).score(X) > -1224


@pytest.mark.parametrize("name", ["GaussianMixture", "BayesianGaussianMixture", "PoissonMixture"])
def test_partial_fit_updates_lower_bounds(name):
    X, _ = make_data(name)
    model = make_estimator(name).fit(X[:400])
    assert model.lower_bounds_ == model.history_.tolist()
    model.partial_fit(X[400:])
    assert model.lower_bounds_ == model.history_.tolist() == [model.lower_bound_]
