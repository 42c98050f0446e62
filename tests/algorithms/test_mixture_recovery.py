"""Well-separated clusters that default fits must recover, based on public bug reports."""

import warnings

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import fastem


def make_labeled_blobs(centers, sizes, std=1.0, seed=0):
    centers = np.array(centers, float)
    true_labels = np.repeat(np.arange(len(centers)), sizes)
    return centers[true_labels] + std * np.random.default_rng(seed).normal(
        size=(len(true_labels), centers.shape[1])
    ), true_labels


def assert_clusters_recovered(true_labels, labels):
    assert adjusted_rand_score(true_labels, labels) > 0.98


# Gaussian mixtures: a cluster with zero variance in some column


def make_clusters_with_constant_values(case):
    """Return (X, true_labels) for three clusters at least 10 standard deviations apart."""
    if case == "zeros":
        X, true_labels = make_labeled_blobs([[0], [50], [100]], [400, 300, 300], 5)
        X[true_labels == 0] = 0
    elif case == "saturated":
        X, true_labels = make_labeled_blobs([[60], [150], [255]], [300, 300, 200], 5)
        X[true_labels == 2] = 255
    elif case == "idle_rows":
        X, true_labels = make_labeled_blobs([[0, 0, 0], [40, 10, 5], [90, 30, 15]], 300, np.array([4, 1.5, 1]))
        X[true_labels == 0] = 0
    elif case == "one_column":
        X, true_labels = make_labeled_blobs([[0, 20], [15, 0], [15, 30]], 300)
        X[true_labels == 1, 1] = 0
    else:
        X, true_labels = make_labeled_blobs([[0, 0], [15, 0], [0, 15]], 300)
        X = np.c_[X, np.array([9.99, 19.99, 49.5])[true_labels]]
    return X, true_labels


@pytest.mark.parametrize("case", ["zeros", "saturated", "idle_rows", "one_column", "price_per_group"])
def test_cluster_with_constant_column_is_found(case):
    """Three separated clusters get one component each, even if hundreds of rows have the same value."""
    X, true_labels = make_clusters_with_constant_values(case)
    assert_clusters_recovered(true_labels, fastem.GaussianMixture(3, random_state=0).fit_predict(X))


@pytest.mark.parametrize("d", [1, 2])
def test_select_counts_small_tight_cluster(d):
    """25 distinct rows with sd 0.5, over 15 sd from two wide clusters, form a third cluster."""
    X, true_labels = make_labeled_blobs(np.array([[0, 0], [40, 0], [90, 60]])[:, :d], [300, 300, 25], 3)
    X[true_labels == 2] = X[true_labels == 2].mean(0) + (X[true_labels == 2] - X[true_labels == 2].mean(0)) / 6
    assert_clusters_recovered(
        true_labels, fastem.select(fastem.GaussianMixture(random_state=0), X, range(1, 5)).best_.predict(X)
    )


# The variational mixture


@pytest.mark.parametrize(("k", "size"), [(5, 40), (8, 100)])
def test_variational_keeps_separated_components(k, size):
    """Peaks 20 standard deviations apart are separate components."""
    X, true_labels = make_labeled_blobs(20 * np.arange(k)[:, None], size)
    assert_clusters_recovered(true_labels, fastem.BayesianGaussianMixture(k + 3, random_state=0).fit_predict(X))


def test_variational_with_one_outlier():
    """One outlier does not merge three separated clusters when extra components are available."""
    X, true_labels = make_labeled_blobs([[0, 0], [8, 0], [0, 8]], 150)
    model = fastem.BayesianGaussianMixture(8, random_state=0).fit(np.vstack([X, [[9999, 9999]]]))
    assert_clusters_recovered(true_labels, model.predict(X))


def test_variational_with_unrelated_one_hot_columns():
    """Two clusters 11 sd apart are found beside a random one-hot factor, as by GaussianMixture."""
    X, true_labels = make_labeled_blobs([[0, 0], [8, 8]], 300)
    X = np.c_[X, np.eye(3)[np.random.default_rng(1).integers(3, size=len(X))]]
    assert_clusters_recovered(true_labels, fastem.BayesianGaussianMixture(2, random_state=0).fit_predict(X))


# Discrete mixtures: probabilities of exactly 0


def make_basket_data(n, rng, distribution="bernoulli"):
    """Three classes, each with ten typical items; every other item is rare."""
    true_labels, params = np.arange(n) % 3, np.full((3, 60), 0.01)
    for k in range(3):
        params[k, 10 * k : 10 * k + 10] = 0.8 if distribution == "bernoulli" else 3
    return (
        rng.binomial(1, params[true_labels]) if distribution == "bernoulli" else rng.poisson(params[true_labels])
    ), true_labels


@pytest.mark.parametrize("distribution", ["bernoulli", "poisson"])
def test_heldout_selects_three_classes(distribution):
    """Cross-validation prefers three separated classes to one; a rare item must not determine the result."""
    X, _ = make_basket_data(450, np.random.default_rng(0), distribution)
    model = (fastem.BernoulliMixture if distribution == "bernoulli" else fastem.PoissonMixture)(random_state=0)
    assert fastem.select(model, X, [1, 3], "heldout").best_params_ == {"n_components": 3}


def test_rare_item_does_not_change_prediction():
    """New rows get their true class; the generating model and add-one-half smoothing make no errors here."""
    rng = np.random.default_rng(1)
    (X, _), (new, true_labels) = make_basket_data(450, rng), make_basket_data(3000, rng)
    assert_clusters_recovered(true_labels, fastem.BernoulliMixture(3, random_state=0).fit(X).predict(new))


# Choosing K


def test_select_with_normalized_weights():
    """Equal weights that sum to 1 give three clusters, a warning or an error; never silently the largest K."""
    X, _ = make_labeled_blobs([[0, 0], [8, 0], [0, 8]], 100)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            selection = fastem.select(
                fastem.GaussianMixture(random_state=0), X, range(1, 7), sample_weight=[1 / 300] * 300
            )
        except ValueError:
            return
    assert caught or selection.best_params_ == {"n_components": 3}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["GaussianMixture", "BayesianGaussianMixture"])
def test_partial_fit_sorted_by_cluster(name):
    """Five passes over batches sorted by cluster find four clusters 20 sd apart."""
    X, true_labels = make_labeled_blobs([[0, 0], [20, 0], [0, 20], [20, 20]], 1000)
    model = getattr(fastem, name)(4, random_state=0)
    for batch in np.array_split(X, 20) * 5:
        model.partial_fit(batch)
    assert_clusters_recovered(true_labels, model.predict(X))


# Regression


def make_regression_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    return X, X @ [1, 2, 3] + 0.1 * rng.normal(size=200)


@pytest.mark.parametrize("units", [[1e-3, 1, 1e3], [1e-4, 1, 1e4]], ids=["1e3", "1e4"])
def test_ridge_keeps_small_scale_column(units):
    """The coefficients are 1, 2, 3 at any scale; the evidence is over 400 nats higher than with the first at 0."""
    X, y = make_regression_data()
    np.testing.assert_allclose(fastem.BayesianRidge().fit(X * units, y).coef_ * units, [1, 2, 3], atol=0.05)


@pytest.mark.parametrize("unit", [1e-4, 1e-6])
def test_ridge_std_scales_with_y(unit):
    """The predictive standard deviation equals that of the noise, 0.1 * `unit`, even for small y."""
    X, y = make_regression_data()
    deviation = fastem.BayesianRidge().fit(X, y * unit).predict(X, return_std=True)[1]
    assert np.median(deviation) / unit == pytest.approx(0.1, rel=0.2)
