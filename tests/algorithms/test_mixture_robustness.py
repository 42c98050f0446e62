"""Regression tests for well-determined fits that default settings must not distort.

Figures in parentheses are the values seen when the defect is present.
"""

import tracemalloc
import zipfile

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture as SklearnGaussianMixture
from sklearn.preprocessing import scale

import fastem
from fastem import GaussianMixture


def concatenate_clusters(*parts):
    return np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def get_component_stds(model, rows):
    """Return the standard deviations of the component to which most of `rows` are assigned."""
    return np.sqrt(model.covariances_[np.bincount(model.predict(rows)).argmax()].diagonal())


def select_n_components(X, sizes, **options):
    return fastem.select(GaussianMixture(random_state=0), X, sizes, **options).best_.n_components


def draw_labels_with_rare_cluster(rng, n_rows=200_000, n_rare=20):
    true_labels = rng.integers(2, size=n_rows)
    true_labels[rng.choice(n_rows, n_rare, replace=False)] = 2
    return true_labels


# Model selection


def test_select_with_unequal_variances():
    """Select 3 for three clusters of 25 rows, 100 apart, with standard deviations 1, 5 and 5 (got 1)."""
    rng = np.random.default_rng(0)
    X, _ = concatenate_clusters(*(rng.normal(100 * k, std, (25, 2)) for k, std in enumerate((1, 5, 5))))
    assert select_n_components(X, range(1, 5)) == 3


def test_bayesian_mixture_with_normalized_weights(recwarn):
    """Three clusters 20 standard deviations apart must not silently merge under equal weights of 1/n."""
    rng = np.random.default_rng(0)
    X, true_labels = concatenate_clusters(*(rng.normal(center, 1, (200, 2)) for center in ([0, 0], [20, 20], [40, 0])))
    try:
        model = fastem.BayesianGaussianMixture(3, random_state=0).fit(X, sample_weight=np.full(600, 1 / 600))
    except ValueError:
        return
    assert any("weight" in str(w.message) for w in recwarn) or adjusted_rand_score(true_labels, model.predict(X)) > 0.99


# reg_covar="auto"


def test_correlated_timestamps_keep_residual_variance():
    """For (start, end) timestamps over a year, the conditional standard deviation of end is 60 s (got 551,000 s)."""
    rng = np.random.default_rng(0)
    start_time = rng.uniform(0, 3e7, 2000)
    model = GaussianMixture(1).fit(np.c_[start_time, start_time + rng.normal(600, 60, 2000)])
    assert np.sqrt(model.condition([0], [1e7]).covariances_.item()) == pytest.approx(60, rel=0.2)


@pytest.mark.parametrize(("n_clusters", "noise"), [(1, 0.003), (2, 0.001)])
def test_float32_correlated_columns_keep_residual_variance(n_clusters, noise):
    """The 0.1-0.3% residual between two float32 columns is recovered within a factor of 3 (got 4x and 128x)."""
    rng = np.random.default_rng(0)
    a = rng.normal(size=4000)
    X = np.c_[a, a + noise * rng.normal(size=4000) + 5 * rng.integers(n_clusters, size=4000)].astype(np.float32)
    model = GaussianMixture(n_clusters, random_state=0).fit(X)
    assert np.sqrt(model.condition([0], [0.0]).covariances_.max()) < 3 * noise


def test_narrow_cluster_beside_wide_cluster():
    """A cluster of 300 distinct rows keeps standard deviation 1 beside one with 1e6 (got 135,000)."""
    rng = np.random.default_rng(0)
    X, true_labels = concatenate_clusters(rng.normal(0, 1, (300, 2)), rng.normal(1e7, 1e6, (3000, 2)))
    model = GaussianMixture(2, random_state=0).fit(X)
    np.testing.assert_allclose(get_component_stds(model, X[true_labels == 0]), X[true_labels == 0].std(0), rtol=0.2)


def test_rarely_observed_column_keeps_scale():
    """A column observed in 20 of 200,000 rows keeps standard deviation 0.01, whatever the other scales (got 1,300)."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200_000, 3)) * [1e4, 1e3, 1e-2]
    X[20:, 2] = np.nan
    model = GaussianMixture(1, covariance_type="diag", random_state=0).fit(rng.permutation(X))
    assert np.sqrt(model.covariances_[0, 2]) < 3 * np.nanstd(X[:, 2])


# The degeneracy penalty must not select a much worse fit


@pytest.mark.parametrize(("n_rows", "value"), [(2000, 1e5), (300, 9999)])
def test_outlier_does_not_inflate_covariance(n_rows, value):
    """With an extra component available, one outlier must not inflate a standard deviation of 1 to hundreds."""
    rng = np.random.default_rng(0)
    true_labels = rng.integers(2, size=n_rows)
    X = rng.normal(size=(n_rows, 2)) + np.c_[10 * true_labels, 0 * true_labels]
    model = GaussianMixture(3, random_state=0).fit(np.r_[X, [[value, value]]])
    assert max(get_component_stds(model, X[true_labels == k]).max() for k in (0, 1)) < 2


def test_cluster_with_zero_column():
    """Three clusters 12 standard deviations apart are found although one has a zero column (ARI 0.48)."""
    rng = np.random.default_rng(1)
    X, true_labels = concatenate_clusters(
        *(np.c_[rng.normal(12 * k, 1, (300, 2)), rng.normal(100, 20, 300) * (k != 1)] for k in range(3))
    )
    assert adjusted_rand_score(true_labels, GaussianMixture(3, random_state=1).fit_predict(X)) > 0.99


# Sampling


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_rare_cluster_found_at_any_scale(seed):
    """20 rows in 200,000, 30 standard deviations away, are found even if the other column is scaled by 1,000."""
    rng = np.random.default_rng(seed)
    true_labels = draw_labels_with_rare_cluster(rng)
    X = (rng.normal(size=(len(true_labels), 2)) + np.array([[0, 0], [10, 0], [0, 30]])[true_labels]) * [1000, 1]
    assert GaussianMixture(3, random_state=seed).fit(X).means_[:, 1].max() == pytest.approx(30, abs=2)


@pytest.mark.slow
@pytest.mark.parametrize("n_rare", [20, 60])
def test_rare_latent_class_is_found(n_rare):
    """A latent class of 20 or 60 rows in 200,000, which adds over 300 to the log-likelihood, is found."""
    rng = np.random.default_rng(0)
    true_labels = draw_labels_with_rare_cluster(rng, n_rare=n_rare)
    X = np.where(
        rng.random((len(true_labels), 8)) < 0.9, true_labels[:, None], rng.integers(5, size=(len(true_labels), 8))
    )
    init = {"probs_init": [0.02 + 0.9 * np.eye(3, 5)] * 8, "weights_init": [0.49995, 0.49995, 1e-4]}
    planted, actual = fastem.CategoricalMixture(3, **init).fit(X), fastem.CategoricalMixture(3, random_state=0).fit(X)
    assert len(X) * (planted.score(X) - actual.score(X)) < 20


def test_partial_fit_on_sorted_scan(tmp_path):
    """One `partial_fit` on files sorted by cluster initializes from all files, as MiniBatchKMeans does (ARI 0.44)."""
    rng = np.random.default_rng(0)
    X, true_labels = concatenate_clusters(*(rng.normal(center, 1, (5000, 2)) for center in ([0, 0], [20, 20], [40, 0])))
    for k in range(3):
        np.save(tmp_path / f"part{k}.npy", X[true_labels == k])
    model = GaussianMixture(3, random_state=0).partial_fit(fastem.scan(str(tmp_path / "part*.npy")))
    assert adjusted_rand_score(true_labels, model.predict(X)) > 0.99


# Reported values


@pytest.mark.parametrize(("seed", "offset"), [(1, 0.0), (2, 1e4)])
def test_converged_is_near_limit(seed, offset):
    """After converged_=True, further EM improves by less than 10 times tol=2.5e-6 (got 28x and 25x)."""
    rng = np.random.default_rng(seed)
    X = offset + np.r_[rng.normal(0, 1, (3000, 1)), rng.normal(1.5, 1, (2000, 1))]
    model = GaussianMixture(2, random_state=seed).fit(X)
    init = {"weights_init": model.weights_, "means_init": model.means_, "precisions_init": model.precisions_}
    limit = GaussianMixture(2, tol=1e-11, max_iter=2000, **init).fit(X)
    assert not model.converged_ or limit.score(X) - model.score(X) < 10 * 2.5e-6


# Crashes and memory use


def test_float32_column_in_tiny_units():
    """A float32 column near 1e-25 beside an ordinary one fits, instead of 'the log-likelihood is NaN'."""
    rng = np.random.default_rng(0)
    true_labels = rng.integers(2, size=2000)
    X = np.c_[rng.normal(size=2000), 1e-25 * (rng.normal(size=2000) + 10 * true_labels)].astype(np.float32)
    assert adjusted_rand_score(true_labels, GaussianMixture(2, random_state=0).fit_predict(X)) > 0.99


def test_categorical_impute_memory():
    """Imputing 0.3 MB with 4,000 categories per column takes under 100 MB, not O(n_rows * n_categories)."""
    rng = np.random.default_rng(0)
    X = rng.integers(4000, size=(20_000, 2)).astype(float)
    model, X_missing = fastem.CategoricalMixture(1).fit(X), np.where(rng.random(X.shape) < 0.3, np.nan, X)
    model.impute(X_missing[:50])
    tracemalloc.start()
    try:
        model.impute(X_missing)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.slow
def test_converged_with_large_reg_covar():
    """Regularized EM is not monotonic, so a small decrease must not count as convergence (stopped 18 nats short)."""
    X, shortfalls = scale(load_iris().data), []
    for seed in range(12):
        means = X[np.random.default_rng(seed).choice(150, 4, replace=False)]
        init = {"weights_init": [0.25] * 4, "means_init": means, "precisions_init": np.tile(np.eye(4), (4, 1, 1))}
        model = GaussianMixture(4, reg_covar=0.01, **init).fit(X)
        final_params = {
            "weights_init": model.weights_,
            "means_init": model.means_,
            "precisions_init": model.precisions_,
        }
        limit = SklearnGaussianMixture(4, reg_covar=0.01, tol=1e-10, max_iter=5000, **final_params).fit(X)
        shortfalls.append(model.converged_ * 150 * abs(limit.score(X) - model.score(X)))
    assert max(shortfalls) < 0.1


def test_select_over_n_trials():
    """Each candidate's BIC equals that of an individual fit."""
    X = np.random.default_rng(0).binomial(10, 0.4, (500, 3))
    records = fastem.select(fastem.BinomialMixture(n_trials=30), X, [1], n_trials=[10, 30]).table_
    individual = [fastem.BinomialMixture(1, n_trials=n).fit(X).bic(X) for n in (10, 30)]
    assert [row["bic"] for row in records] == pytest.approx(individual)


def test_select_rejects_all_missing_column():
    """`select` raises ValueError as `fit` does, instead of reporting a mean of 0."""
    X = np.c_[np.random.default_rng(0).normal(size=(100, 2)), np.full(100, np.nan)]
    with pytest.raises(ValueError, match="missing"):
        select_n_components(X, range(1, 3))


@pytest.mark.slow
def test_larger_n_init_is_never_worse():
    """With one seed, n_init=5 includes what n_init=1 finds."""
    X = load_iris().data
    for seed in range(8):
        one, five = (GaussianMixture(3, covariance_type="diag", n_init=n, random_state=seed).fit(X) for n in (1, 5))
        assert five.score(X) > one.score(X) - 1e-4


def test_saved_online_model_contains_no_rows(tmp_path):
    """A saved model may be shared, so it must not contain training rows."""
    X = np.random.default_rng(0).normal(size=(3000, 40))
    fastem.save(GaussianMixture(2, random_state=0).partial_fit(X), tmp_path / "model.fastem")
    with zipfile.ZipFile(tmp_path / "model.fastem") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not any(row[0].tobytes() in content for row in X[::10])
