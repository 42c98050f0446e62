"""`partial_fit` ends close to `fit`, with bounded memory, and saves no input rows."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import fastem
from fastem.estimators import mixture_online

CENTERS = np.array([[0.0, 0], [12, 0], [0, 12]])


def make_sorted_rows(sizes, seed=0, centers=CENTERS):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return np.random.default_rng(seed).normal(centers[labels]), labels


def fit_in_batches(model, batch_size, *arrays):
    for start in range(0, arrays[0].shape[0], batch_size):
        model.partial_fit(*(array[start : start + batch_size] for array in arrays))
    return model


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_sorted_stream_has_true_weights(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(50, 500, 3)
    X, labels = make_sorted_rows(sizes, seed)
    model = fit_in_batches(fastem.GaussianMixture(3, random_state=seed), int(2 ** rng.uniform(0, 8)), X)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.99
    assert_allclose(model.weights_[model.predict(CENTERS)], sizes / sizes.sum(), atol=0.01)


@pytest.mark.parametrize("seed", range(2))
def test_small_batches_of_wide_rows(seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(range(3), [2400, 400, 200]))
    X = rng.normal(8 * np.eye(20)[labels])
    model = fit_in_batches(fastem.GaussianMixture(3, random_state=0), 32, X)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.99


def test_regression_stream_matches_fit():
    rng = np.random.default_rng(0)
    X, labels, slopes = rng.normal(size=(2000, 8)), rng.integers(3, size=2000), 3 * rng.normal(size=(3, 8))
    y = (X * slopes[labels]).sum(1) + 0.5 * rng.normal(size=2000)
    model = fit_in_batches(fastem.RegressionMixture(3, random_state=0), 20, X, y)
    assert model.score(X, y) > fastem.RegressionMixture(3, random_state=0).fit(X, y).score(X, y) - 0.02


def test_column_missing_in_first_batch():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1000)
    X = np.column_stack([rng.normal(8 * labels, 1), rng.normal(1000 + 50 * labels, 10)])
    X[:50, 1] = np.nan
    means = fit_in_batches(fastem.GaussianMixture(2, random_state=0), 50, X).means_
    assert_allclose(means[means[:, 0].argsort()], [[0, 1000], [8, 1050]], atol=2)


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_column_constant_within_each_batch(is_reloaded):
    labels = np.random.default_rng(0).integers(2, size=1200)
    X = np.column_stack([np.random.default_rng(1).normal(CENTERS[labels]), np.repeat(np.arange(1, 13), 100)])
    model = fastem.GaussianMixture(2, random_state=0).partial_fit(X[:100])
    model = fit_in_batches(pickle.loads(pickle.dumps(model)) if is_reloaded else model, 100, X[100:])
    assert adjusted_rand_score(labels, model.predict(X)) > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"noise": True}], ids=str)
def test_small_cluster_just_after_doubling_keeps_indices_and_precision(options):
    X, labels = make_sorted_rows([44_000, 22_000, 100])
    X[:66_000], labels[:66_000] = (
        array[:66_000][np.random.default_rng(1).permutation(66_000)] for array in (X, labels)
    )
    model = fit_in_batches(fastem.GaussianMixture(3, random_state=0, **options), 2000, X[:66_000])
    previous_labels = model.predict(X)
    fit_in_batches(model, 10, X[66_000:])
    assert adjusted_rand_score(labels, model.predict(X)) > 0.999
    indices = model.predict(CENTERS)
    assert_allclose(model.weights_[indices], np.bincount(labels) / len(X), rtol=0.2)
    assert_allclose(model.means_[indices[:2]], CENTERS[:2], atol=0.06)
    assert all(np.mean(previous_labels[labels == k] == indices[k]) >= 0.5 for k in range(2))


def test_memory_and_refit_work_are_bounded(monkeypatch):
    refit_reservoir, refit_sizes = mixture_online._refit_reservoir, []

    def record_refit(estimator, previous, state, fixed):
        refit_sizes.append(state.reservoir.n_rows)
        return refit_reservoir(estimator, previous, state, fixed)

    monkeypatch.setattr(mixture_online, "_refit_reservoir", record_refit)
    rng, model = np.random.default_rng(0), fastem.GaussianMixture(3, random_state=0)
    X = rng.normal(CENTERS[rng.integers(3, size=300_000)])
    fit_in_batches(model, 1000, X)
    assert len(refit_sizes) < 20
    assert max(*refit_sizes, model._online_state.reservoir.n_rows) < 18_000
    expected = fastem.GaussianMixture(3, random_state=0).fit(X)
    assert_allclose(model.means_[model.predict(CENTERS)], expected.means_[expected.predict(CENTERS)], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["fit", "load", "pickle", "from_parameters"])
def test_stream_without_rows_keeps_clusters_and_finds_late_one(origin, tmp_path):
    X, labels = make_sorted_rows([3000, 2000, 200])
    model = fastem.GaussianMixture(3, random_state=0).fit(X[:5000])
    if origin == "load":
        fastem.save(model, tmp_path / "model")
        model = fastem.load(tmp_path / "model")
    elif origin == "pickle":
        model = pickle.loads(pickle.dumps(model.partial_fit(X[:5000])))
    elif origin == "from_parameters":
        model = fastem.GaussianMixture.from_parameters(model.weights_, model.means_, model.covariances_, random_state=0)
    duplicate = copy.deepcopy(model)
    assert adjusted_rand_score(labels, fit_in_batches(model, 5, X[5000:]).predict(X)) > 0.99
    assert_allclose(model.means_[model.predict(CENTERS)], CENTERS, atol=0.2)
    assert_array_equal(fit_in_batches(duplicate, 5, X[5000:]).means_, model.means_)


def test_stream_after_fit_with_binary_column():
    X, labels = make_sorted_rows([2000, 2000, 300])
    X = np.column_stack([X, np.random.default_rng(1).integers(2, size=len(X))])
    model = fastem.GaussianMixture(3, random_state=0).fit(X[:4000])
    assert adjusted_rand_score(labels, fit_in_batches(model, 50, X[::-1]).predict(X)) > 0.99


@pytest.mark.slow
def test_sparse_stream_after_fit_accepts_dense_batches():
    rates = 0.1 + 8 * np.eye(3).repeat(4, 1)
    labels = np.repeat(range(3), 300)
    X = np.random.default_rng(0).poisson(rates[labels])
    model = fastem.PoissonMixture(3, random_state=0).fit(sp.csr_array(X[:600]))
    fit_in_batches(model.partial_fit(sp.csr_array(X[600:610])), 50, X[610:])
    assert adjusted_rand_score(labels, model.predict(X)) == 1


class Exponential(fastem.Family):
    """A family without `sample`."""

    def log_density(self, X, params):
        assert (X >= 0).all()
        return -X @ (1 / params[0]).T - np.log(params[0]).sum(1)

    def summarize(self, X, resp, params):
        return (resp.T @ X,)

    def maximize(self, stats, counts):
        return (stats[0] / counts[:, None],)


@pytest.mark.slow
def test_family_without_sample_finds_late_cluster_after_fit():
    labels = np.repeat(range(3), 300)
    X = np.random.default_rng(0).exponential(30.0 ** labels[:, None], (900, 8))
    model = fastem.Mixture(Exponential(), 3, random_state=0).fit(X[:600])
    assert adjusted_rand_score(labels, fit_in_batches(model, 50, X[600:]).predict(X)) > 0.98


@pytest.mark.parametrize("fixed", [(), ("weights",), ("means",)])
def test_initial_and_fixed_parameters_are_respected(fixed):
    X, labels = make_sorted_rows([200, 500, 300])
    weights = [0.1, 0.2, 0.7]
    model = fastem.GaussianMixture(3, means_init=CENTERS + 0.5, weights_init=weights, fixed=fixed)
    assert_array_equal(fit_in_batches(model, 20, X).predict(X), labels)
    assert_allclose(model.weights_, weights if "weights" in fixed else [0.2, 0.5, 0.3], atol=1e-3)
    assert_allclose(model.means_, CENTERS + 0.5 * ("means" in fixed), atol=0 if "means" in fixed else 0.2)


def test_known_labels_of_some_batches_define_indices():
    X, labels = make_sorted_rows([100, 100, 100])
    model = fastem.GaussianMixture(3, random_state=0)
    for k in range(3):
        rows = X[labels == k]
        fit_in_batches(model.partial_fit(rows[:10], labels=np.full(10, 2 - k)), 10, rows[10:])
    assert_array_equal(model.predict(X), 2 - labels)


def test_constant_learning_rate_forgets_old_cluster():
    X, _ = make_sorted_rows([2000, 2000, 2000])
    X[2000:] = np.random.default_rng(1).permutation(X[2000:])
    model = fit_in_batches(fastem.GaussianMixture(2, learning_rate=0.3, random_state=0), 100, X)
    assert_allclose(model.means_[model.predict(CENTERS[1:])], CENTERS[1:], atol=0.3)


@pytest.mark.parametrize("n_repeats", [1, 3])
@pytest.mark.parametrize("name", ["GaussianMixture", "BayesianGaussianMixture", "StudentMixture", "MiniBatchKMeans"])
def test_saved_stream_contains_no_outlier_row(name, n_repeats, tmp_path):
    X = np.random.default_rng(0).permutation(make_sorted_rows([200, 200])[0])
    outlier = X[0] + [7, -7]
    model = getattr(fastem, name)(n_components=2) if name.endswith("Mixture") else fastem.MiniBatchKMeans(2)
    model.set_params(random_state=0).partial_fit(X).partial_fit([outlier] * n_repeats)
    fastem.save(model, tmp_path / "model")
    for content in ((tmp_path / "model").read_bytes(), pickle.dumps(model)):
        # The two lowest bytes are omitted, since a mean of equal rows may be rounded.
        assert not any(row[0].tobytes()[2:] in content for row in [outlier, *X])


@pytest.mark.parametrize("path", ["format1/GaussianMixture", "format2/GaussianMixture-stream"])
def test_migrated_stream_keeps_schedule_and_finds_late_cluster(path, tmp_path):
    model = fastem.load(Path(__file__).parents[1] / "persistence" / f"{path}.fastem")
    fastem.save(model, tmp_path / "model")
    assert fastem.load(tmp_path / "model").learning_rate == fastem.RobbinsMonro(power=0.7)
    fit_in_batches(model, 20, np.random.default_rng(0).normal(500, size=(100, model.n_features_in_)))
    assert np.isclose(model.means_, 500, atol=1).all(1).sum() == 1


def test_learning_rate_of_one_keeps_indices_and_accepts_single_rows():
    X = np.random.default_rng(0).permutation(make_sorted_rows([700, 700, 700])[0])
    model = fastem.GaussianMixture(3, learning_rate=1.0, random_state=0).partial_fit(X[:300])
    indices = model.predict(CENTERS)
    for shift, batch in enumerate(np.split(X[300:], 6), 1):
        assert_array_equal(model.partial_fit(batch + shift / 2).predict(CENTERS + shift / 2), indices)
    assert np.isfinite(fit_in_batches(model, 1, X[:20]).means_).all()
