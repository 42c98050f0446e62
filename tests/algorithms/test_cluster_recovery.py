"""Clusters that the hard clusterers must recover with default settings, by `fit` or `partial_fit`."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris
from sklearn.metrics import silhouette_score

import fastem
from fastem import KMeans, KMedoids, MiniBatchKMeans

from ..oracles import make_blobs
from ..planted_clusters import is_same_partition, make_planted_problem, make_rare_cluster_problem

KMEANS_CLASSES = [KMeans, MiniBatchKMeans]


def make_labeled_blobs(centers, size, seed=0):
    true_labels = np.repeat(np.arange(len(centers)), size)
    noise = np.random.default_rng(seed).normal(size=(len(true_labels), len(centers[0])))
    return np.array(centers, float)[true_labels] + noise, true_labels


def fit_in_batches(model, X, batch_size):
    for start in range(0, X.shape[0], batch_size):
        model.partial_fit(X[start : start + batch_size])
    return model


@pytest.mark.slow
@pytest.mark.parametrize("estimator_class", KMEANS_CLASSES)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_planted_clusters(estimator_class, layout):
    for seed in range(60):
        X, true_labels, weights, k, traits = make_planted_problem(seed)
        assert is_same_partition(
            true_labels, estimator_class(k, random_state=seed).fit_predict(layout(X), None, weights)
        ), (seed, traits)


@pytest.mark.slow
def test_planted_clusters_with_kmedoids():
    """Under sums of distances, splitting a large cluster can beat keeping a small one; the loss must then be as low."""
    for seed in range(40):
        X, true_labels, weights, k, traits = make_planted_problem(seed)
        model = KMedoids(k, random_state=seed).fit(X, None, weights)
        weights = np.ones(len(X)) if weights is None else weights
        loss = sum(
            (weights[true_labels == g] @ cdist(X[true_labels == g], X[true_labels == g])).min() for g in range(k)
        )
        assert is_same_partition(true_labels, model.labels_) or model.inertia_ < 1.001 * loss, (seed, traits)


@pytest.mark.slow
@pytest.mark.parametrize("estimator_class", [*KMEANS_CLASSES, KMedoids])
def test_rare_distant_clusters(estimator_class):
    for seed in range(1 if estimator_class is KMedoids else 5):
        problem = make_rare_cluster_problem(seed)
        assert is_same_partition(
            problem.true_labels, estimator_class(problem.n_clusters, random_state=seed).fit_predict(problem.X)
        )


@pytest.mark.slow
@pytest.mark.parametrize("estimator_class", KMEANS_CLASSES)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("n_rows", "n_zeros"), [(300, 150), (300, 40_000), (40_000, 9000)])
def test_cosine_with_zero_rows(estimator_class, layout, n_rows, n_zeros):
    rng = np.random.default_rng(0)
    true_labels = rng.integers(3, size=n_rows)
    X = layout(np.r_[0.1 * rng.normal(size=(n_rows, 5)) + np.eye(5)[true_labels], np.zeros((n_zeros, 5))])
    for k in (4, 3):
        model = estimator_class(k, metric="cosine", random_state=0).fit(X)
        assert model.inertia_ == pytest.approx(model.transform(X).min(1).sum())
        assert model.inertia_ == pytest.approx(-model.score(X))
        assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
        assert_array_equal(model.labels_, model.transform(X).argmin(1))
        assert_array_equal(model.labels_, model.predict(X))
    assert is_same_partition(true_labels, model.labels_[:n_rows])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator_class", KMEANS_CLASSES)
@pytest.mark.parametrize("n_rows", [9, 50_000])
def test_cosine_with_only_zero_rows(estimator_class, n_rows):
    model = estimator_class(2, metric="cosine", random_state=0).fit(np.zeros((n_rows, 3)))
    assert model.inertia_ == n_rows
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


@pytest.mark.parametrize("estimator_class", KMEANS_CLASSES)
@pytest.mark.parametrize("width", [5, 900])
@pytest.mark.parametrize("times", [[1.7e9, 1.7e9 + 13, 1.7e9 + 26], [0, 1.7e9, 1.7e9 + 13]], ids=["all", "some"])
def test_sparse_rows_with_timestamp_column(estimator_class, width, times):
    column, true_labels = make_labeled_blobs(np.array(times)[:, None], 200)
    X = np.c_[column * (column > 99), np.random.default_rng(1).random((600, width)) < 0.5 / width]
    rows = sp.csr_array(X)
    model = estimator_class(3, random_state=0).fit(rows)
    distances = cdist(X, model.cluster_centers_)
    assert is_same_partition(true_labels, model.labels_)
    assert_array_equal(model.predict(rows), model.labels_)
    assert_allclose(model.transform(rows), distances, rtol=1e-9)
    assert model.inertia_ == pytest.approx(np.square(distances.min(1)).sum())
    assert model.inertia_ == pytest.approx(-model.score(rows))


@pytest.mark.slow
def test_outlier_in_wide_sparse_input():
    X, true_labels = make_labeled_blobs(
        [[0, 0], [13, 0], [0, 13], [13, 13], [26, 0], [1e7, 1e7]], [400, 200, 50, 20, 10, 1]
    )
    rows = sp.hstack([sp.csr_array(X), sp.random_array((len(X), 2000), density=0.002, rng=0)])
    for seed in range(5):
        assert is_same_partition(true_labels, KMeans(6, random_state=seed).fit_predict(rows))


@pytest.mark.slow
@pytest.mark.parametrize("estimator_class", KMEANS_CLASSES)
@pytest.mark.parametrize("options", [{}, {"refine": False}, {"init": "random"}], ids=str)
def test_larger_n_init_is_never_worse(estimator_class, options):
    X = load_iris().data
    for seed in range(8):
        inertias = [estimator_class(12, n_init=n, random_state=seed, **options).fit(X).inertia_ for n in (1, 2, 5, 30)]
        assert inertias == sorted(inertias, reverse=True)


def test_kmedoids_history_is_loss_per_iteration():
    X, init = make_blobs(400, 3, 9), list(range(9))
    model = KMedoids(9, init=init).fit(X)
    losses = [KMedoids(9, init=init, max_iter=n + 1).fit(X).inertia_ for n in range(model.n_iter_)]
    assert len(losses) > 2
    assert_allclose(model.history_, losses, rtol=1e-6)


# partial_fit


def test_partial_fit_sorted_by_cluster():
    X, true_labels = make_labeled_blobs([[0, 0], [20, 0], [0, 20], [20, 20]], 1000)
    assert is_same_partition(
        true_labels, fit_in_batches(MiniBatchKMeans(4, random_state=0), np.tile(X, (5, 1)), 200).predict(X)
    )


@pytest.mark.slow
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_partial_fit_on_sorted_planted_clusters(layout):
    for seed in range(12):
        X, true_labels, _, k, traits = make_planted_problem(seed)
        model = fit_in_batches(
            MiniBatchKMeans(k, random_state=seed), layout(X[true_labels.argsort()]), [7, 50, 400][seed % 3]
        )
        assert is_same_partition(true_labels, model.predict(X)), (seed, traits)
        assert model.counts_.sum() == pytest.approx(len(X), rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [1, 20])
@pytest.mark.parametrize("first_method", ["fit", "partial_fit"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_late_cluster_accumulates_over_batches(batch_size, first_method, metric):
    X, true_labels = make_labeled_blobs([[40, 0, 0], [40, 13, 0]], [50_000, 600])
    model = getattr(MiniBatchKMeans(2, metric=metric, random_state=0), first_method)(X[:50_000])
    assert is_same_partition(true_labels, fit_in_batches(model, X[50_000:], batch_size).predict(X))


@pytest.mark.parametrize("sizes", [[12], [3000], [3000, 1], [2, 2, 2, 2, 300]], ids=str)
def test_online_state_contains_no_rows(sizes, tmp_path):
    X, _ = make_labeled_blobs([[0] * 40, [9] * 40], sum(sizes))
    X = np.random.default_rng(0).permutation(X)[: sum(sizes)]
    X[-1] += 2  # distant enough for a candidate center, but not for a permanent one
    model = MiniBatchKMeans(2, random_state=0)
    for batch in np.split(X, np.cumsum(sizes)[:-1]):
        model.partial_fit(batch)
    fastem.save(model, tmp_path / "model")
    content = pickle.dumps(model) + pickle.dumps(fastem.load(tmp_path / "model"))
    assert not any(row[0].tobytes() in content for row in X)


def test_save_preserves_candidate_centers(tmp_path):
    X, _ = make_labeled_blobs([[0, 0], [13, 0]], [20_000, 200])
    model = MiniBatchKMeans(2, random_state=0).partial_fit(X[:20_000])
    for batch in np.split(X[20_000:], 20):
        fastem.save(model, tmp_path / "model")
        loaded = fastem.load(tmp_path / "model").partial_fit(batch)
        assert_array_equal(loaded.cluster_centers_, model.partial_fit(batch).cluster_centers_)
    assert model.cluster_centers_[:, 0].max() == pytest.approx(13, abs=0.3)


# Choosing the number of clusters


def select_n_clusters(model, X, criterion=None, **options):
    return fastem.select(model.set_params(random_state=0), X, range(1, 6), criterion, **options).best_.n_clusters


@pytest.mark.slow
@pytest.mark.parametrize("d", [1, 2, 8])
@pytest.mark.parametrize("criterion", ["silhouette", "inertia"])
def test_select_one_cluster(d, criterion):
    rng = np.random.default_rng(0)
    gaussian = rng.normal(size=(400, d))
    for X in (gaussian, gaussian @ rng.normal(size=(d, d)), rng.random((400, d)), gaussian[:100].repeat(4, 0)):
        assert select_n_clusters(KMeans(), X, criterion) == 1


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["manhattan", "cosine", "precomputed"])
def test_select_with_other_metrics(metric):
    for X, expected in ((make_labeled_blobs([[0, 0, 0]], 300)[0], 1), (make_labeled_blobs(4 * np.eye(3), 100)[0], 3)):
        assert select_n_clusters(KMedoids(metric=metric), cdist(X, X) if metric == "precomputed" else X) == expected


def test_select_finds_overlapping_clusters():
    assert select_n_clusters(KMeans(), load_iris().data) == 2
    assert select_n_clusters(KMeans(), make_labeled_blobs([[0, 0], [3, 0]], 300)[0]) == 2
    assert select_n_clusters(KMeans(), make_labeled_blobs(2.5 * np.eye(3, 6), 150)[0]) == 3


@pytest.mark.slow
def test_select_counts_planted_clusters():
    """An outlier or distant cluster gives k=2 the best silhouette, which must not mask the other clusters."""
    n_found = 0
    for seed in range(20):
        X, true_labels, weights, k, _ = make_planted_problem(seed)
        result = fastem.select(KMeans(random_state=seed), X, range(1, k + 3), sample_weight=weights)
        n_found += is_same_partition(true_labels, result.best_.labels_)
    assert n_found >= 19


def test_silhouette_treats_only_integer_weights_as_repeats():
    X, repeats = make_blobs(90, 2, 3, center_scale=1), 2 * (np.arange(90) % 3)
    for weights, rows in ((repeats, X.repeat(repeats, 0)), (np.full(90, 1 / 90), X)):
        result = fastem.select(KMeans(random_state=0), X, [3], sample_weight=weights)
        assert result.table_[0]["silhouette"] == pytest.approx(silhouette_score(rows, result.best_.predict(rows)))
