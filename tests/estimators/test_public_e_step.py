"""`transform`, `estimate_log_prob`, `compute_statistics` and `adapt`."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, poisson

import fastem

from ..estimator_helpers import MIXTURES, make_data, make_estimator
from ..oracles import make_blobs

ALL_PARAMETERS = "weights", "means", "covariances"


def expand_covariances(model):
    """Return the covariances of `model` as matrices, (n_components, d, d)."""
    (n_components, d), values = model.means_.shape, np.asarray(model.covariances_, float)
    if model.covariance_type in ("full", "tied"):
        return np.broadcast_to(values, (n_components, d, d))
    return np.broadcast_to(values.reshape(n_components, -1), (n_components, d))[:, :, None] * np.eye(d)


def fit_overlapping_blobs(**options):
    X = make_blobs(400, 8, 3) + 4 * np.random.default_rng(0).normal(size=(400, 8))
    return make_estimator("GaussianMixture", refine=False, **options).fit(X), X


@pytest.mark.parametrize("name", MIXTURES)
def test_log_probs_and_weights_give_scores(name):
    X, _ = make_data(name, 200)
    model = make_estimator(name, refine=False).fit(X)
    log_probs = model.estimate_log_prob(X[:77])
    assert_allclose(logsumexp(log_probs + np.log(model.weights_), 1), model.score_samples(X[:77]), 1e-10)
    assert_array_equal(model.transform(X), model.predict_proba(X))


def test_regression_log_probs_are_conditional():
    X, y = make_data("RegressionMixture", 200, 2)
    model = fastem.RegressionMixture(2, refine=False, random_state=0).fit(X, y)
    residuals, variances = y[:, None] - X @ model.coef_.T - model.intercept_, model.noise_variances_
    assert_allclose(model.estimate_log_prob(X, y), -(residuals**2 / variances + np.log(2 * np.pi * variances)) / 2)


@pytest.mark.parametrize("noise", [False, True])
def test_gaussian_log_probs_match_scipy(noise):
    model, X = fit_overlapping_blobs(noise=noise)
    model.weights_ = model.weights_.sum() * np.array([0, 0.25, 0.75])
    X[:40, 0], X[50, 3] = np.nan, np.nan
    expected = [
        [
            multivariate_normal.logpdf(row[is_observed], mean[is_observed], covariance[is_observed][:, is_observed])
            for mean, covariance in zip(model.means_, model.covariances_, strict=True)
        ]
        for row, is_observed in zip(X[:60], ~np.isnan(X), strict=False)
    ]
    assert_allclose(model.estimate_log_prob(X[:60]), expected)
    assert_allclose(model.estimate_log_prob(da.from_array(X[:60], (25, 8))).compute(), expected)


def test_impossible_rows_have_infinite_log_probs():
    model, X = fastem.PoissonMixture(2), np.array([[0, 3], [2, 1]])
    model.weights_, model.rates_ = np.array([0.5, 0.5]), np.array([[0.0, 2], [1, 4]])
    assert_allclose(model.estimate_log_prob(X), poisson.logpmf(X[:, None], model.rates_).sum(2))
    model = fastem.BernoulliMixture.from_parameters([0.5, 0.5], [[1], [0.5]])
    assert_allclose(model.estimate_log_prob([[0]]), [[-np.inf, np.log(0.5)]])


def test_transform_has_named_columns():
    X = pd.DataFrame(make_blobs(100, 2, 2), np.arange(100, 200), ["a", "b"])
    frame = make_estimator("GaussianMixture", 2, noise=True).set_output(transform="pandas").fit_transform(X)
    assert list(frame.columns) == ["gaussianmixture0", "gaussianmixture1", "gaussianmixture2"]
    assert frame.index.equals(X.index)


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_statistics_match_weighted_sums(covariance_type, noise):
    model, X = fit_overlapping_blobs(covariance_type=covariance_type, noise=noise)
    weights = np.random.default_rng(0).random(len(X))
    responsibilities = model.predict_proba(X)[:, :3] * weights[:, None]
    subscripts = "nk,ni,nj->kij" if covariance_type in ("full", "tied") else "nk,ni,ni->ki"
    statistics = model.compute_statistics(X, weights)
    assert_allclose(statistics.counts, responsibilities.sum(0))
    assert_allclose(statistics.sums, responsibilities.T @ X)
    assert_allclose(statistics.second_moments, np.einsum(subscripts, responsibilities, X, X))


@pytest.mark.parametrize("parameters", ["means", "weights", "covariances", ALL_PARAMETERS])
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_adapt_matches_map_formulas(covariance_type, parameters):
    model, X = fit_overlapping_blobs(covariance_type=covariance_type, reg_covar=0.0)
    X, relevance, original_means = X[:50] + 1, 5, model.means_.copy()
    responsibilities = model.predict_proba(X)
    weights, means, covariances, counts = (
        model.weights_,
        model.means_,
        expand_covariances(model),
        responsibilities.sum(0),
    )
    if "weights" in parameters:
        weights = (counts**2 / len(X) + relevance * weights) / (counts + relevance)
    if "means" in parameters:
        means = (responsibilities.T @ X + relevance * means) / (counts + relevance)[:, None]
    if "covariances" in parameters:
        offsets, shifts = X[:, None] - means, model.means_ - means
        scatters = np.einsum("nk,nki,nkj->kij", responsibilities, offsets, offsets)
        scatters += relevance * (covariances + shifts[:, :, None] * shifts[:, None])
        covariances = scatters / (counts + relevance)[:, None, None]
        if covariance_type == "tied":
            covariances = np.broadcast_to(scatters.sum(0) / (counts + relevance).sum(), scatters.shape)
        elif covariance_type != "full":
            variances = covariances.diagonal(0, 1, 2)
            variances = variances if covariance_type == "diag" else variances.mean(1, keepdims=True)
            covariances = variances[:, :, None] * np.eye(8)
    adapted = model.adapt(X, relevance, parameters)
    assert_allclose(adapted.weights_, weights / weights.sum())
    assert_allclose(adapted.means_, means)
    assert_allclose(expand_covariances(adapted), covariances)
    assert_array_equal(model.means_, original_means)


@pytest.mark.parametrize("relevance", [0, 16])
def test_adapt_keeps_components_without_rows(relevance):
    model = fastem.GaussianMixture.from_parameters([0.5, 0.5], [[0, 0], [99, 99]], [np.eye(2)] * 2, reg_covar=0.1)
    adapted = model.adapt([[1, 2], [2, np.nan], [0, 1]], relevance, ALL_PARAMETERS)
    assert_allclose(adapted.means_[1], [99, 99])
    assert_allclose(adapted.covariances_[1], np.eye(2))


def test_adapted_model_keeps_columns_and_can_be_saved(tmp_path):
    X = pd.DataFrame(make_blobs(100, 2, 2), columns=["a", "b"])
    adapted = make_estimator("GaussianMixture", 2, noise=True).fit(X).adapt(X[:10], parameters=ALL_PARAMETERS)
    fastem.save(adapted, tmp_path / "model.npz")
    assert_array_equal(fastem.load(tmp_path / "model.npz").score_samples(X), adapted.score_samples(X))
    assert list(adapted.partial_fit(X).feature_names_in_) == ["a", "b"]


def test_covariates_affect_responsibilities_but_not_log_probs():
    X = make_blobs(100, 2, 2)
    Z = X[:, :1] + 5 * np.random.default_rng(0).normal(size=(100, 1))
    model = make_estimator("GaussianMixture", 2, refine=False)
    assert_array_equal(model.fit_transform(X, covariates=Z), model.predict_proba(X, covariates=Z))
    expected = multivariate_normal.logpdf(X, model.means_[1], model.covariances_[1])
    assert_allclose(model.estimate_log_prob(X)[:, 1], expected)
    with pytest.raises(ValueError, match="covariates"):
        model.adapt(X)


@pytest.mark.parametrize("arguments", [{"relevance": -1}, {"parameters": "mean"}, {"parameters": []}])
def test_adapt_rejects_invalid_arguments(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        fastem.GaussianMixture.from_parameters([1], [[0]], [[[1]]]).adapt([[1]], **arguments)
