"""K-means numbers its clusters by decreasing size."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastem
from fastem.algorithms.numbering import compute_cluster_order

ESTIMATORS = [fastem.KMeans, fastem.MiniBatchKMeans]


def make_planted_clusters(sizes, d=3):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return 30 * rng.normal(size=(len(sizes), d))[labels] + rng.normal(size=(len(labels), d)), labels


def test_cluster_order():
    centers = np.array([[1.0, 2], [5, 5], [1, 1], [0, 9]])
    assert compute_cluster_order(np.array([0.3, 0.4, 0.1 + 0.2, 0.3]), centers).tolist() == [1, 3, 2, 0]
    assert compute_cluster_order(np.array([1, 9, 5]), np.array([[2.0], [3], [1]])).tolist() == [2, 0, 1]
    orders = compute_cluster_order(np.array([[1, 2, 3, 4], [1, 1, 1, 1]]), np.array([centers, centers]))
    assert orders.tolist() == [[3, 2, 1, 0], [3, 2, 0, 1]]


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
@pytest.mark.parametrize("scale", [1, 300])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, lambda X: da.from_array(X, (len(X) // 3, -1))])
def test_numbering_independent_of_seed(estimator_class, scale, container):
    X, true_labels = make_planted_clusters(scale * np.array([50, 40, 30, 20]))
    for seed in range(3):
        model = estimator_class(4, random_state=seed).fit(container(X))
        assert_array_equal(model.labels_, true_labels)
        assert_array_equal(model.predict(X), true_labels)


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_order_by_weight_then_center(estimator_class):
    X, true_labels = make_planted_clusters([40] * 4)
    assert_array_equal(
        estimator_class(4, random_state=0).fit(X, sample_weight=true_labels + 1.0).labels_, 3 - true_labels
    )
    assert (np.diff(estimator_class(4, random_state=0).fit(X).cluster_centers_[:, 0]) > 0).all()


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
@pytest.mark.parametrize("refine", [True, False])
def test_one_column_centers_ascend(estimator_class, refine):
    X, _ = make_planted_clusters([20, 50, 30, 40], 1)
    assert (np.diff(estimator_class(4, refine=refine, random_state=0).fit(X).cluster_centers_[:, 0]) > 0).all()


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_init_preserves_order(estimator_class):
    X, true_labels = make_planted_clusters([20, 50, 30])
    initial_centers = np.array([X[true_labels == k].mean(0) for k in range(3)])
    for init in initial_centers, lambda *_, **__: initial_centers:
        assert_array_equal(estimator_class(3, init=init, random_state=0).fit(X).labels_, true_labels)


@pytest.mark.parametrize("n_rows", [60, 30_000])
@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_tied_labels_match_predict(estimator_class, n_rows):
    X = np.indices((5, 4)).reshape(2, -1).T.repeat(n_rows // 20, 0).astype(float)
    for seed in range(12):
        model = estimator_class(8, init="random", n_init=1, refine=False, max_iter=1, random_state=seed).fit(X)
        assert_array_equal(model.labels_, model.predict(X))


def test_size_limits():
    X, _ = make_planted_clusters([20, 90, 30, 60])
    model = fastem.KMeans(4, size_min=35, size_max=70, random_state=0).fit(X)
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()
    assert_allclose(model.inertia_, np.square(X - model.cluster_centers_[model.labels_]).sum())


def test_partial_fit_keeps_initial_numbering():
    X, true_labels = make_planted_clusters([50, 40, 30])
    model = fastem.MiniBatchKMeans(3, random_state=0).partial_fit(X)
    assert_array_equal(model.labels_, true_labels)
    for _ in range(5):
        model.partial_fit(X[true_labels == 2])
    assert_array_equal(model.predict(X), true_labels)


def test_partial_fit_keeps_numbering_of_fit():
    X, true_labels = make_planted_clusters([50, 40, 30, 20])
    model = fastem.MiniBatchKMeans(4, random_state=1).fit(X)
    assert (np.diff(model.counts_) < 0).all()
    assert_array_equal(model.partial_fit(X).labels_, true_labels)
