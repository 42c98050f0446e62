import numpy as np
import pytest
import sklearn.linear_model
import sklearn.mixture
from numpy.testing import assert_allclose
from scipy.special import multigammaln
from scipy.stats import multivariate_t

from fastem import BayesianGaussianMixture

from ..oracles import COVARIANCE_TYPES, DTYPES, add_missing, make_blobs

PRIORS = ["dirichlet_process", "dirichlet_distribution"]


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES[:4])
def test_posterior_is_sklearn_fixed_point(covariance_type, prior):
    X = make_blobs(600, 3, 3, center_scale=1.5, seed=2)
    options = {
        "covariance_type": covariance_type,
        "weight_concentration_prior_type": prior,
        "degrees_of_freedom_prior": 3,  # scikit-learn's default
        "reg_covar": 0,
        "random_state": 0,
    }
    fastem_model = BayesianGaussianMixture(3, tol=1e-13, **options).fit(X)
    options |= {
        "covariance_prior": fastem_model.covariance_prior_,
        "mean_precision_prior": fastem_model.mean_precision_prior_,
    }
    sklearn_model = sklearn.mixture.BayesianGaussianMixture(n_components=3, **options)
    sklearn_model._check_parameters(X)
    sklearn_model._initialize(X, fastem_model.predict_proba(X))
    for name in ("means_", "covariances_", "degrees_of_freedom_", "mean_precision_", "weight_concentration_"):
        assert_allclose(getattr(fastem_model, name), getattr(sklearn_model, name), rtol=1e-4, atol=1e-3)
    assert_allclose(fastem_model.predict_proba(X), np.exp(sklearn_model._e_step(X)[1]), atol=1e-4)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_lower_bound_is_monotonic(covariance_type, prior, missing_fraction):
    options = {
        "covariance_type": covariance_type,
        "weight_concentration_prior_type": prior,
        "refine": False,
        "accelerate": False,
    }
    model = BayesianGaussianMixture(5, tol=0, max_iter=40, random_state=0, **options)
    assert np.diff(model.fit(add_missing(make_blobs(200, 3, 2), missing_fraction)).history_).min() > -1e-10


def test_single_component_evidence_and_predictive():
    X = make_blobs(40, 2, 1)
    model = BayesianGaussianMixture(1, weight_concentration_prior_type=PRIORS[1], reg_covar=0).fit(X)
    scale, log_det = model.covariances_[0] * 42, lambda A: np.linalg.slogdet(A)[1]
    evidence = -40 * np.log(np.pi) + multigammaln(21, 2) - multigammaln(1, 2) - np.log(41)
    assert 40 * model.lower_bound_ == pytest.approx(evidence + log_det(2 * np.cov(X.T)) - 21 * log_det(scale))
    student = multivariate_t(model.means_[0], scale * 42 / 41 / 41, 41)
    assert_allclose(model.score_samples(5 * X), student.logpdf(5 * X))
    marginal = multivariate_t(student.loc[:1], student.shape[:1, :1], 41)
    assert_allclose(model.score_samples(X * [1, np.nan]), marginal.logpdf(X[:, :1]))


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_excess_components_are_pruned(prior, dtype):
    X = (make_blobs(3000, 2, 1, center_scale=0) + 8 * np.eye(3, 2)[np.arange(3000) % 3]).astype(dtype)
    model = BayesianGaussianMixture(10, weight_concentration_prior_type=prior, random_state=0).fit(X)
    assert np.count_nonzero(model.weights_ > 0.005) == 3


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES[:3])
@pytest.mark.parametrize("seed", range(6))
def test_posterior_valid_with_extreme_weights_and_outlier(seed, covariance_type, dtype):
    n, rng = (3, 23, 400)[seed % 3], np.random.default_rng(seed)
    X, weights = make_blobs(n, 8, 2, seed, dtype=dtype), 10 ** rng.uniform(-12, 12, n) if seed < 3 else np.full(n, 1e50)
    X[0] = 1e9
    model = BayesianGaussianMixture(3, covariance_type=covariance_type, random_state=seed).fit(X, sample_weight=weights)
    assert np.isfinite(model.score_samples(X)).all()
