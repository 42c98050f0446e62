"""`GaussianMixture` against float64 oracles and scikit-learn, and on degenerate data."""

import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from fastem import GaussianMixture, select
from fastem.kernels.cholesky import compute_inverse_cholesky

from .. import oracles
from ..oracles import (
    COVARIANCE_TYPES,
    DTYPES,
    add_missing,
    compute_gaussian_log_probs,
    compute_responsibilities,
    expand_covariances,
    make_blobs,
)


def make_init_options(X, k, covariance_type):
    d = X.shape[1]
    precisions = {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d), "diag": np.ones((k, d))}
    precisions |= {"spherical": np.ones(k), "tied-diag": np.ones(d), "tied-spherical": 1}
    init = {"weights_init": np.full(k, 1 / k), "means_init": X[:k], "precisions_init": precisions[covariance_type] / 4}
    return init | {"covariance_type": covariance_type, "reg_covar": 1e-3, "tol": 0, "max_iter": 3}


def get_full_params(model):
    return (
        model.weights_,
        model.means_,
        expand_covariances(model.covariances_, model.covariance_type, *model.means_.shape),
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize(
    ("n", "d", "k", "missing_fraction"), [(300, 1, 2, 0), (3000, 3, 9, 0), (3000, 22, 6, 0), (400, 5, 3, 0.3)]
)
def test_textbook_steps(n, d, k, missing_fraction, covariance_type, dtype):
    complete, weights = make_blobs(n, d, k, dtype=dtype), np.random.default_rng(0).random(n) * 1e3
    X, init = add_missing(complete, missing_fraction), make_init_options(complete, k, covariance_type)
    model = GaussianMixture(k, accelerate=False, **init).fit(X, sample_weight=weights)
    params = np.full(k, 1 / k), complete[:k].astype(float), np.tile(4 * np.eye(d), (k, 1, 1))
    for _ in range(3):
        params = oracles.run_gaussian_em_step(X.astype(float), weights, *params, covariance_type, 1e-3)
    tolerance = 2e-3 if dtype == np.float32 else 1e-9
    for actual, expected in zip(get_full_params(model), params, strict=True):
        assert_allclose(actual, expected, atol=tolerance)
    log_probs = compute_gaussian_log_probs(X.astype(float), *params)
    assert_allclose(model.score_samples(X), logsumexp(log_probs, 1), atol=5 * tolerance)
    assert_allclose(model.predict_proba(X), compute_responsibilities(log_probs), atol=tolerance)
    assert (model.predict(X) == log_probs.argmax(1)).mean() > 0.998
    assert model.lower_bound_ == pytest.approx(np.average(logsumexp(log_probs, 1), weights=weights), abs=tolerance)
    assert model.means_.dtype == dtype


@pytest.mark.parametrize("d", [1, 2, 7, 8, 9, 40])
def test_inverse_cholesky_factors(d):
    roots = np.random.default_rng(d).normal(size=(3, d, d + 3))
    covariances = roots @ roots.swapaxes(1, 2)
    assert_allclose(compute_inverse_cholesky(covariances), np.linalg.inv(np.linalg.cholesky(covariances)), atol=1e-11)
    assert np.isnan(compute_inverse_cholesky(-covariances)).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES[:4])
def test_attributes_match_sklearn(covariance_type):
    X = make_blobs(500, 3, 3)
    init = make_init_options(X, 3, covariance_type)
    fastem_model = GaussianMixture(3, accelerate=False, **init)
    sklearn_model = sklearn.mixture.GaussianMixture(3, **init)
    for name in ("covariances_", "precisions_", "precisions_cholesky_"):
        assert_allclose(getattr(fastem_model.fit(X), name), getattr(sklearn_model.fit(X), name), atol=1e-9)
    assert (fastem_model.aic(X), fastem_model.bic(X)) == pytest.approx((sklearn_model.aic(X), sklearn_model.bic(X)))
    resp = sklearn_model.predict_proba(X)
    assert fastem_model.icl(X) == pytest.approx(sklearn_model.bic(X) - 2 * (resp * np.log(resp + 1e-300)).sum())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("name", ["gps", "distant cluster", "timestamps", "tiny", "distant init"])
def test_precision(name, covariance_type, dtype):
    true_labels = np.arange(900) % 3
    X = make_blobs(900, 2, 1, center_scale=0) + 12 * np.array([[0, 0], [1, 0], [0, 1]])[true_labels]
    X = {
        "gps": X * 1e-4 + [48.85, 2.35],
        "distant cluster": X + 1e5 * (true_labels == 2)[:, None],
        "timestamps": X + (1.7e9 if dtype == np.float64 else 1e5),
        "tiny": X * 1e-15,
        "distant init": X + 1e4,
    }[name].astype(dtype)
    means = np.array([X[true_labels == g].mean(0, float) for g in range(3)])
    variances = np.array([X[true_labels == g].var(0, float) for g in range(3)])
    if name == "distant init":
        model = GaussianMixture(1, **make_init_options(X * 0, 1, covariance_type) | {"max_iter": 1}).fit(X)
        assert np.trace(get_full_params(model)[2][0]) == pytest.approx(X.var(0, float).sum(), rel=1e-3)
        return
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X)
    order = model.predict(means.astype(dtype))
    assert_array_equal(model.predict(X), order[true_labels])
    assert np.trace(get_full_params(model)[2], axis1=1, axis2=2).sum() == pytest.approx(variances.sum(), rel=1e-3)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_degenerate_columns(covariance_type, dtype):
    X = make_blobs(600, 2, 3, center_scale=12, seed=3)
    wide = np.column_stack([X, X.sum(1), np.full(600, 7.0)]).astype(dtype)
    model, baseline = (GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(A) for A in (wide, X))
    assert len(set(zip(model.predict(wide), baseline.predict(X), strict=True))) == 3
    assert np.isfinite(model.score_samples(wide)).all()


@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical"])
def test_duplicate_rows_do_not_attract_component(covariance_type):
    true_labels = np.arange(400) % 2
    X = np.vstack([make_blobs(400, 2, 1, center_scale=0) + 4.5 * np.eye(2)[true_labels], np.full((3, 2), 1.234)])
    labels = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit_predict(X)
    assert abs((labels[:400] == true_labels).mean() - 0.5) > 0.48


def test_small_tight_clusters_are_not_degenerate():
    true_labels = np.arange(48) % 4
    X = make_blobs(48, 3, 1, center_scale=0) + 500 * np.eye(4, 3)[true_labels]
    assert len(set(zip(GaussianMixture(4, random_state=0).fit_predict(X), true_labels, strict=True))) == 4


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_no_complete_rows(covariance_type):
    X = make_blobs(3000, 4, 2, center_scale=6)
    X_missing = X.copy()
    X_missing[np.arange(3000), np.arange(3000) % 4] = np.nan
    model, complete = (
        GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(A) for A in (X_missing, X)
    )
    assert_allclose(np.sort(model.means_, 0), np.sort(complete.means_, 0), atol=0.1)
    assert model.score_samples([[np.nan] * 4]) == pytest.approx(0, abs=1e-9)
    weights, means, covariances = get_full_params(model)
    resp = compute_responsibilities(compute_gaussian_log_probs(X_missing[:9], weights, means, covariances))
    imputed = [
        [oracles.compute_conditional(row, *pair)[0] for pair in zip(means, covariances, strict=True)]
        for row in X_missing[:9]
    ]
    assert_allclose(model.impute(X_missing[:9]), np.einsum("ik,ikj->ij", resp, imputed))


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_condition_and_sample(covariance_type):
    X = pd.DataFrame(make_blobs(900, 3, 2) @ [[1, 0.5, 0], [0, 1, 0.5], [0, 0, 1]], columns=list("abc"))
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X)
    conditional_model, rows = model.condition(["b"], [0.5]), X[:20].assign(b=0.5)
    marginal = model.score_samples(rows.assign(a=np.nan, c=np.nan))
    assert_allclose(conditional_model.score_samples(rows[["a", "c"]]), model.score_samples(rows) - marginal)
    from_params = GaussianMixture.from_parameters(
        model.weights_, model.means_, model.covariances_, covariance_type=covariance_type
    )
    assert_allclose(from_params.score_samples(X.to_numpy()), model.score_samples(X))
    samples, components = model.sample(60_000)
    assert_allclose(np.cov(samples[components == 0].T), get_full_params(model)[2][0], atol=0.06)


def test_fixed_parameters():
    X = make_blobs(500, 2, 2)
    model = GaussianMixture(1, means_init=[[1, 2]], fixed="means", reg_covar=0).fit(X)
    assert_array_equal(model.means_, [[1, 2]])
    assert_allclose(model.covariances_[0], (X - [1, 2]).T @ (X - [1, 2]) / 500)
    assert model.n_parameters_ == 3
    model = GaussianMixture(
        2, fixed=["weights", "covariances"], **make_init_options(X, 2, "diag") | {"max_iter": 30}
    ).fit(X)
    assert_allclose(np.r_[model.weights_, model.covariances_.ravel()], [0.5, 0.5, 4, 4, 4, 4])


def test_known_labels():
    true_labels = np.arange(900) % 3
    X = make_blobs(900, 2, 1, center_scale=0) + 6 * np.eye(3, 2)[true_labels]
    labels = np.where(np.arange(900) < 30, true_labels, -1)
    for seed in range(3):
        assert (GaussianMixture(3, random_state=seed).fit(X, labels=labels).predict(X) == true_labels).mean() > 0.98
    wrong_labels = np.arange(900) // 300
    assert_allclose(GaussianMixture(3).fit(X, labels=wrong_labels).means_, X.reshape(3, 300, 2).mean(1))
    with pytest.raises(ValueError, match="labels"):
        GaussianMixture(2).fit(X, labels=true_labels)


def test_warm_start_resumes():
    X = make_blobs(400, 2, 3)
    init = make_init_options(X, 3, "full") | {"accelerate": False}
    twice = GaussianMixture(3, warm_start=True, **init).fit(X).fit(X)
    assert_allclose(twice.means_, GaussianMixture(3, **init | {"max_iter": 6}).fit(X).means_)


def test_changed_attributes_take_effect():
    model = GaussianMixture(1).fit(make_blobs(100, 2, 1))
    before = model.score_samples(model.means_)
    model.means_ += 5
    assert model.score_samples(model.means_) == pytest.approx(before)


@pytest.mark.parametrize("method", ["kmeans", "k-means++", "random", "random_from_data"])
def test_initial_means_are_distinct(method):
    model = GaussianMixture(5, init_params=method, max_iter=0, n_init=2, random_state=0).fit(make_blobs(300, 2, 1))
    assert len(np.unique(model.means_.round(2), axis=0)) == 5


def test_excessive_memory_raises():
    with pytest.raises(ValueError, match=r"GB.*diag"):
        GaussianMixture(2).fit(np.zeros((3, 500_000)))


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
@pytest.mark.parametrize("is_aligned", [False, True])
def test_binary_column_does_not_cause_split(covariance_type, is_aligned):
    rng, true_labels = np.random.default_rng(0), np.arange(400) % 2
    X = np.column_stack(
        [rng.normal(size=400) + 4 * true_labels, true_labels if is_aligned else rng.integers(2, size=400)]
    )
    labels = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit_predict(X)
    assert abs((labels == true_labels).mean() - 0.5) > 0.45


def test_rounding_adds_no_components():
    X = make_blobs(2000, 1, 1, center_scale=0).round()
    assert select(GaussianMixture(random_state=0), X, range(1, 7)).best_.n_components == 1


def test_partial_fit_with_initially_constant_column():
    X, model = make_blobs(20_000, 2, 1, center_scale=0) * [1e5, 0.1], GaussianMixture(1)
    X[:600, 1] = 0
    for batch in np.split(X, 200):
        model.partial_fit(batch)
    assert model.covariances_[0, 1, 1] == pytest.approx(0.01, rel=0.1)
    with pytest.raises(ValueError, match="n_components"):
        model.set_params(n_components=2).partial_fit(X)


def test_all_missing_column_raises():
    with pytest.raises(ValueError, match="only missing values in column 1"):
        GaussianMixture(2).fit(make_blobs(300, 2, 1) * [1, np.nan])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_rare_cluster_with_missing_values(seed):
    X = make_blobs(400_000, 4, 2, seed)
    X[1000:1012] += 300
    model = GaussianMixture(3, covariance_type="diag", random_state=seed).fit(add_missing(X, 0.1))
    assert np.sort(model.weights_)[0] * len(X) == pytest.approx(12, abs=0.5)
    assert np.sort(model.weights_)[1] > 0.4
