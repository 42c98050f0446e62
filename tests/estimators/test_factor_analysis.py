"""`FactorAnalysisMixture`."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import fastem
from benchmarks.subspaces import describe_fit_failure, make_subspace_problem
from fastem import FactorAnalysisMixture, baseline


def make_subspaces(sizes=(120, 100, 80), d=40, q=2, seed=0):
    """Return shuffled rows from clusters with almost equal means and different subspaces, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    means, loadings = 0.5 * rng.normal(size=(len(sizes), d)), rng.normal(size=(len(sizes), d, q))
    signals = np.einsum("ijf,if->ij", loadings[labels], rng.normal(size=(len(labels), q)))
    return means[labels] + signals + rng.normal(size=signals.shape) * rng.uniform(0.4, 0.8, d), labels


def compute_covariances(model):
    return model.loadings_ @ model.loadings_.swapaxes(1, 2) + model.noise_variances_[:, None] * np.eye(
        model.n_features_in_
    )


@pytest.mark.parametrize(("d", "q"), [(6, 1), (30, 3), (300, 5)])
def test_one_component_equals_factor_analysis(d, q):
    X = make_subspaces([200], d, q)[0]
    model, expected = FactorAnalysisMixture(1, q).fit(X), FactorAnalysis(q, tol=1e-8, svd_method="lapack").fit(X)
    assert model.score(X) == pytest.approx(expected.score(X), abs=1e-6)
    assert_allclose(abs(model.loadings_[0]), abs(expected.components_.T), atol=2e-3)
    assert model.n_parameters_ == 2 * d + d * q - q * (q - 1) // 2


def test_one_spherical_component_equals_probabilistic_pca():
    X = make_subspaces([200], 30, 3)[0]
    expected = PCA(3).fit(X).get_covariance() * (1 - 1 / len(X))
    assert_allclose(compute_covariances(FactorAnalysisMixture(1, 3, "spherical").fit(X))[0], expected, atol=1e-4)


@pytest.mark.parametrize(("n_factors", "covariance_type"), [(0, "diag"), (3, "full"), (6, "full")])
def test_extreme_ranks_equal_gaussians(n_factors, covariance_type):
    X = make_subspaces([200], 4, 2)[0]
    model, expected = (
        FactorAnalysisMixture(1, n_factors).fit(X),
        fastem.GaussianMixture(covariance_type=covariance_type),
    )
    assert model.bic(X) == pytest.approx(expected.fit(X).bic(X), abs=1e-2)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_heywood_case_converges(dtype):
    """The correlations need a loading above 1 in column 0, so the likelihood is highest with no noise there."""
    correlations = np.array([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])
    X = np.random.default_rng(0).multivariate_normal(np.zeros(3), correlations, 500).astype(dtype)
    model, covariance = FactorAnalysisMixture(1, 1).fit(X), np.cov(X.T, bias=True)
    variances = covariance.diagonal() - covariance[0] ** 2 / covariance[0, 0] * [0, 1, 1]
    assert model.score(X) == pytest.approx(-np.log(2 * np.pi * np.e * variances).sum() / 2, abs=1e-5)
    assert model.n_iter_ < 100
    assert 0 < model.noise_variances_[0, 0] < 1e-4


@pytest.mark.parametrize("n_factors", [1, 2, 5])
def test_reaches_factor_analysis_on_breast_cancer(n_factors):
    X = scale(datasets.load_breast_cancer().data)
    expected = FactorAnalysis(n_factors, svd_method="lapack").fit(X).score(X)
    assert FactorAnalysisMixture(1, n_factors).fit(X).score(X) > expected - 1e-6


def test_reaches_objective_of_baseline():
    X = make_subspaces()[0]
    model = FactorAnalysisMixture(3, max_iter=0, random_state=0).fit(X)
    initial_params = model.weights_, model.means_, model.loadings_, 2 * model.noise_variances_
    model.noise_variances_ = initial_params[3]
    assert model.score(X) == pytest.approx(baseline.factor_mixture(X, *initial_params, 0)[2], abs=1e-9)
    model.set_params(max_iter=100, warm_start=True).fit(X)
    assert model.lower_bound_ == pytest.approx(baseline.factor_mixture(X, *initial_params, 400)[2], abs=1e-5)


@pytest.mark.parametrize("seed", range(1000, 1008))
def test_finds_planted_subspaces(seed):
    assert describe_fit_failure(make_subspace_problem(seed, max_features=150), seed) is None


def test_select_finds_count_and_rank():
    X, labels = make_subspaces(d=120, q=3)
    selection = fastem.select(FactorAnalysisMixture(random_state=0), X, range(1, 6), n_factors=[2, 3, 4])
    assert selection.best_params_ == {"n_components": 3, "n_factors": 3}
    assert adjusted_rand_score(labels, selection.best_.predict(X)) > 0.98


@pytest.mark.parametrize("noise_type", ["diag", "spherical"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_constant_duplicate_and_offset_columns(noise_type, dtype):
    X, labels = make_subspaces()
    X = np.column_stack([np.full(len(X), 0.1), X[:, 0], X + 1e4]).astype(dtype)
    model = FactorAnalysisMixture(3, 3, noise_type, random_state=0).fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.95
    assert_allclose(model.loadings_[:, 0], 0, atol=1e-6)
    assert model.lower_bound_ == pytest.approx(model.score(X), abs=1e-3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("value", [1e6, 9.97e36])
def test_gross_outlier_gets_a_component(value, dtype):
    X, labels = make_subspaces()
    X[7, 3], labels[7] = value, 3
    actual = FactorAnalysisMixture(4, random_state=0).fit_predict(X.astype(dtype))
    assert adjusted_rand_score(labels, actual) > 0.95


def test_weights_equal_repeats_and_threads_do_not_matter():
    X = make_subspaces((900, 700), d=100)[0]
    weights = np.random.default_rng(0).integers(4, size=len(X))
    expected = FactorAnalysisMixture(2, random_state=0, n_threads=1).fit(X, sample_weight=weights).loadings_
    assert_array_equal(FactorAnalysisMixture(2, random_state=0).fit(X, sample_weight=weights).loadings_, expected)
    assert_allclose(FactorAnalysisMixture(2, random_state=0).fit(X.repeat(weights, 0)).loadings_, expected, atol=1e-6)


def test_known_labels_number_components():
    X, labels = make_subspaces()
    expected = (labels + 1) % 3
    model = FactorAnalysisMixture(3, random_state=0).fit(X, labels=np.where(np.arange(len(X)) < 15, expected, -1))
    assert (model.predict(X) == expected).mean() > 0.98


def test_impute_reaches_noise_level():
    X = make_subspaces()[0]
    is_missing = np.random.default_rng(0).random(X.shape) < 0.25
    incomplete = np.where(is_missing, np.nan, X)
    errors = FactorAnalysisMixture(3, random_state=0).fit(incomplete).impute(incomplete) - X
    assert not errors[~is_missing].any()
    assert np.square(errors[is_missing]).mean() < 0.5  # the noise has about 0.37, and a column 2.5


def test_sample_has_model_moments():
    model = FactorAnalysisMixture(3, random_state=0).fit(make_subspaces(d=8)[0])
    rows, components = model.sample(60_000)
    for k, covariance in enumerate(compute_covariances(model)):
        assert_allclose(rows[components == k].mean(0), model.means_[k], atol=0.08)
        assert_allclose(np.cov(rows[components == k].T), covariance, atol=0.1, rtol=0.05)


@pytest.mark.parametrize("noise_type", ["diag", "spherical"])
@pytest.mark.parametrize(("n_rows", "d"), [(200, 20), (200, 300), (2000, 60)])
def test_tail_probability_is_calibrated(n_rows, d, noise_type):
    rng = np.random.default_rng(0)
    labels, loadings = np.arange(n_rows + 3000) % 2, rng.normal(size=(2, d, 3))
    X = np.einsum("ijf,if->ij", loadings[labels], rng.normal(size=(len(labels), 3))) + 3 * labels[:, None]
    X += rng.normal(size=X.shape)
    X[:, :2] = 1
    model = FactorAnalysisMixture(2, 3, noise_type, random_state=0).fit(X[:n_rows])
    probabilities = model.tail_probability(X[n_rows:])
    assert 0.03 < (probabilities < 0.05).mean() < 0.075
    assert 0.4 < (probabilities < 0.5).mean() < 0.6


@pytest.mark.parametrize("batch_rows", [7, 250])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_partial_fit_approaches_fit(batch_rows, is_sorted):
    X, labels = make_subspaces((1200, 1000, 800), d=20)
    X = X[labels.argsort()] if is_sorted else X
    model = FactorAnalysisMixture(3, random_state=0)
    for start in range(0, len(X), batch_rows):
        model.partial_fit(X[start : start + batch_rows])
    assert model.score(X) > FactorAnalysisMixture(3, random_state=0).fit(X).score(X) - 0.02


def test_save_and_pickle_continue_stream(tmp_path):
    X, labels = make_subspaces((500, 400, 300))
    model = FactorAnalysisMixture(3, random_state=0).partial_fit(X[:300])
    fastem.save(model, tmp_path / "model.fastem")
    for restored in fastem.load(tmp_path / "model.fastem"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(restored.score_samples(X), model.score_samples(X))
        assert adjusted_rand_score(labels, restored.partial_fit(X[300:]).predict(X)) > 0.97


def test_bootstrap_keeps_signs_of_loadings():
    X = make_subspaces((300, 200), d=12, q=1)[0]
    model = FactorAnalysisMixture(2, 1, random_state=0).fit(X)
    result = fastem.bootstrap(model, X, n_resamples=30, random_state=0)
    assert result.standard_errors["loadings_"].shape == model.loadings_.shape
    assert 0 < result.standard_errors["loadings_"].max() < 0.25


def test_memory_is_linear_in_columns():
    X, labels = make_subspaces((40, 40), d=5000)
    X[::9, ::7] = np.nan
    FactorAnalysisMixture(2, random_state=0).fit(X[:, :50]).summary(X[:, :50])  # compiles outside the measurement
    tracemalloc.start()
    try:
        model = FactorAnalysisMixture(2, random_state=0).fit(X)
        model.summary(X), model.sample(10), model.impute(X), model.partial_fit(X), model.bic(X)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5000**2 * X.itemsize  # one covariance matrix
    assert adjusted_rand_score(labels, model.predict(X)) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"n_factors": -1}, "n_factors"), ({"n_factors": 1.5}, "n_factors"), ({"noise_type": "full"}, "noise_type")],
)
def test_invalid_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        FactorAnalysisMixture(**arguments).fit(np.eye(5))


def test_invalid_edits():
    X = make_subspaces()[0]
    model = FactorAnalysisMixture(3, random_state=0, warm_start=True).fit(X)
    with pytest.raises(ValueError, match="must match the fitted model"):
        model.set_params(n_factors=3).fit(X)
    model.noise_variances_[0, 0] = 0
    with pytest.raises(ValueError, match="noise_variances_ must be above 0"):
        model.predict(X)
