"""Default fits with sentinel values, with bounded columns beside noise, and variational fits in many columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import fastem
from benchmarks.extended.evaluation import describe_failure, fit_model
from benchmarks.extended.generator import make_problem
from fastem.data.chunk import Chunk
from fastem.distributions.feature_statistics import measure_feature_statistics
from fastem.distributions.noise_box import estimate_noise_box, extend_noise_box

SENTINELS = [(999_999_999, np.float64), (999_999_999, np.float32), (-1e20, np.float64), (9.97e36, np.float32)]
# For two clusters. A Gaussian mixture needs a further component for the sentinel.
MODEL_FACTORIES = {
    "gaussian": lambda: fastem.GaussianMixture(3, random_state=0),
    "tied": lambda: fastem.GaussianMixture(3, covariance_type="tied", random_state=0),
    "spherical": lambda: fastem.GaussianMixture(3, covariance_type="spherical", random_state=0),
    "noise": lambda: fastem.GaussianMixture(2, noise=True, random_state=0),
    "student": lambda: fastem.StudentMixture(2, random_state=0),
    "variational": lambda: fastem.BayesianGaussianMixture(5, random_state=0),
    "variational tied": lambda: fastem.BayesianGaussianMixture(5, covariance_type="tied", random_state=0),
    "mixed": lambda: fastem.MixedMixture(3, random_state=0),
}


def make_clusters(seed, sizes, n_columns):
    """Return shuffled unit-variance clusters whose means are all 10 apart, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(range(len(sizes)), sizes))
    rotation = np.linalg.qr(rng.normal(size=(n_columns, n_columns)))[0]
    means = np.eye(len(sizes), n_columns) @ rotation * 10 / 2**0.5
    return means[labels] + rng.normal(size=(len(labels), n_columns)), labels


def append_sentinel_row(X, value, dtype, columns):
    contaminated = np.vstack([X, X[:1]]).astype(dtype)
    contaminated[-1, columns] = value
    return contaminated


@pytest.mark.slow
@pytest.mark.parametrize("name", MODEL_FACTORIES)
@pytest.mark.parametrize("columns", [slice(None), 1], ids=["all", "one"])
def test_sentinel_row_leaves_other_rows_clustered(name, columns):
    for seed, (value, dtype) in enumerate(SENTINELS):
        X, expected = make_clusters(seed, [300, 300], 3)
        model = MODEL_FACTORIES[name]().fit(append_sentinel_row(X, value, dtype, columns))
        assert adjusted_rand_score(expected, model.predict(X)) > 0.99


def test_feature_statistics_omit_sentinel_row():
    X = np.column_stack([make_clusters(0, [100, 100], 3)[0], np.arange(200) % 10 == 0, np.ones(200)])
    contaminated = Chunk(append_sentinel_row(X, 1e20, float, slice(None)))
    assert_allclose(
        measure_feature_statistics(contaminated, None, True), measure_feature_statistics(Chunk(X), None, True)
    )


def test_feature_statistics_include_distant_cluster():
    X, labels = make_clusters(0, [180, 20], 2)
    X[labels == 1] += 1e6
    assert_allclose(measure_feature_statistics(Chunk(X), None, False).variances, X.var(0))


def test_student_fit_ignores_sentinel_but_scores_it():
    X, _ = make_clusters(0, [400, 200], 3)
    contaminated = append_sentinel_row(X, 9.97e36, float, slice(None))
    model, expected = (fastem.StudentMixture(2, df=5, random_state=0).fit(rows) for rows in (contaminated, X))
    assert_allclose(model.scales_, expected.scales_, atol=0.01)
    assert model.score_samples(contaminated)[-1] < -100


@pytest.mark.parametrize("columns", [[0, 1], [0], [1]])
def test_regressions_ignore_sentinel(columns):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 400)
    rows = np.column_stack([x, np.where(np.arange(400) % 3, 2 * x, 60 - x) + rng.normal(size=400)])
    expected = fastem.RegressionMixture(2, random_state=0).fit(rows[:, :1], rows[:, 1])
    for value, dtype in SENTINELS:
        contaminated = append_sentinel_row(rows, value, dtype, columns)
        model = fastem.RegressionMixture(2, random_state=0).fit(contaminated[:, :1], contaminated[:, 1])
        assert_allclose(model.coef_, expected.coef_, atol=0.02)


@pytest.mark.parametrize("extreme_value", [-9999, 400, 1e20])
def test_extreme_value_does_not_enlarge_noise_box(extreme_value):
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    X = np.vstack([rng.normal(size=(300, 2)) + 8 * np.eye(3)[labels, :2], rng.uniform(-15, 25, (30, 2))])
    model = fastem.GaussianMixture(3, noise=True, random_state=0)
    predicted = model.fit_predict(np.vstack([X, [[extreme_value] * 2]]))
    assert model.noise_volume_ == pytest.approx(np.ptp(X, axis=0).prod())
    assert adjusted_rand_score(labels, predicted[:300]) > 0.9
    assert (predicted[300:] == -1).sum() >= 20


@pytest.mark.parametrize("kind", ["binary", "rare binary", "rating", "uniform", "one-hot"])
@pytest.mark.parametrize("seed", range(2))
def test_bounded_columns_are_not_noise(kind, seed):
    (X, expected), rng = make_clusters(seed, [300, 300], 2), np.random.default_rng(seed + 10)
    columns = {
        "binary": rng.integers(2, size=(600, 4)),
        "rare binary": rng.random((600, 4)) < 0.1,
        "rating": rng.integers(1, 6, (600, 4)),
        "uniform": rng.random((600, 4)),
        "one-hot": np.eye(3)[rng.integers(3, size=600)],
    }[kind]
    X = np.column_stack([X, columns])
    X[0, :2] += 40
    predicted = fastem.GaussianMixture(2, noise=True, random_state=0).fit_predict(X)
    assert predicted[0] == -1
    assert (predicted < 0).mean() < 0.02
    assert adjusted_rand_score(expected, predicted) > 0.95


def test_batches_extend_noise_box_except_by_extreme_values():
    rng = np.random.default_rng(0)
    box = estimate_noise_box(Chunk(np.column_stack([rng.normal(size=100), np.zeros(100)])))
    batch = np.column_stack([np.append(rng.normal(size=30), [6, 1e20]), np.arange(32) % 2])
    low, high = extend_noise_box(box, Chunk(batch))
    assert high[0] == 6
    assert high[1] - low[1] == pytest.approx(np.sqrt(2 * np.pi * np.e) / 2)


@pytest.mark.slow
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical", "tied-diag", "tied-spherical"])
@pytest.mark.parametrize("sizes", [[500, 500], [1000, 1000, 60]], ids=["equal", "small"])
def test_variational_mixture_keeps_clusters_in_30_columns(covariance_type, sizes):
    X, expected = make_clusters(0, sizes, 30)
    model = fastem.BayesianGaussianMixture(6, covariance_type=covariance_type, random_state=0)
    assert adjusted_rand_score(expected, model.fit_predict(X)) > 0.99


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_fitted_priors_reproduce_variational_fit(covariance_type, tmp_path):
    X, _ = make_clusters(0, [100, 50], 4)
    model = fastem.BayesianGaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X)
    names = "covariance_prior", "mean_precision_prior", "degrees_of_freedom_prior"
    explicit = fastem.BayesianGaussianMixture(
        **model.get_params() | {name: getattr(model, f"{name}_") for name in names}
    )
    assert explicit.fit(X).lower_bound_ == pytest.approx(model.lower_bound_)
    assert explicit.set_params(degrees_of_freedom_prior=None).fit(X).degrees_of_freedom_prior_ == 4
    fastem.save(model, tmp_path / "model.npz")
    assert_allclose(fastem.load(tmp_path / "model.npz").score_samples(X), model.score_samples(X))


def test_variational_prior_is_stronger_if_covariances_are_alike():
    X, expected = make_clusters(0, [150, 150, 150], 50)
    model = fastem.BayesianGaussianMixture(4, random_state=0)
    assert adjusted_rand_score(expected, model.fit_predict(X)) > 0.99
    assert model.degrees_of_freedom_prior_ > 100
    X, expected = make_clusters(0, [400, 400], 30)
    X[expected == 0] = 0.1 * X[expected == 0] + 5
    assert adjusted_rand_score(expected, model.fit_predict(X)) > 0.99
    assert model.degrees_of_freedom_prior_ == 30


def test_student_scales_do_not_collapse_in_binary_columns():
    X, expected = make_clusters(0, [300, 200], 2)
    X = np.column_stack([X, np.random.default_rng(1).random((500, 4)) < 0.1])
    model = fastem.StudentMixture(2, random_state=0)
    assert adjusted_rand_score(expected, model.fit_predict(X)) > 0.99
    assert model.scales_.diagonal(0, 1, 2).min() > 0.06


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_sentinel_row_in_a_group_leaves_other_rows_clustered(covariance_type):
    X, expected = make_clusters(0, [100, 100], 3)
    groups = [append_sentinel_row(X, 1e20, float, 1), append_sentinel_row(X, 999_999_999, float, slice(None))]
    models = fastem.fit_groups(fastem.GaussianMixture(3, covariance_type=covariance_type, random_state=0), groups)
    for index in range(2):
        assert adjusted_rand_score(expected, models[index].predict(X)) > 0.99


@pytest.mark.parametrize("row_index", [10, 500])
def test_noise_stream_with_binary_columns_and_sentinel(row_index):
    X, expected = make_clusters(0, [400, 400], 2)
    X = np.column_stack([X, np.random.default_rng(1).integers(2, size=(800, 4))])
    X[row_index] = 1e20
    model = fastem.GaussianMixture(2, noise=True, random_state=0)
    for batch in np.split(X, 16):
        model.partial_fit(batch)
    predicted = model.predict(X)
    assert predicted[row_index] == -1
    assert adjusted_rand_score(expected, predicted) > 0.97


@pytest.mark.parametrize("row_index", [10, 500])
def test_regression_stream_ignores_sentinel(row_index):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (800, 1))
    y = np.where(np.arange(800) % 3, 2 * X[:, 0], 60 - X[:, 0]) + rng.normal(size=800)
    X[row_index] = y[row_index] = 1e20
    model = fastem.RegressionMixture(2, random_state=0)
    for rows in np.split(np.arange(800), 16):
        model.partial_fit(X[rows], y[rows])
    assert_allclose(model.coef_.ravel(), [2, -1], atol=0.1)


def test_student_mixture_finds_small_cluster_in_many_columns():
    problem = make_problem("student", 1)
    assert describe_failure(problem, fit_model(problem)) is None
