"""K-means inference from cached codes, and from the user's own array, against a float64 oracle."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastem
from fastem.kernels.kmeans import assignment, ranking

from ..oracles import compute_squared_distances, make_blobs


def normalize_rows(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def compute_dissimilarities(X, centers, metric):
    X, centers = X.astype(float), centers.astype(float)
    if metric == "cosine":
        return 1 - normalize_rows(X) @ normalize_rows(centers).T
    return np.sqrt(compute_squared_distances(X, centers))


def make_model(centers, metric="euclidean"):
    model = fastem.KMeans(len(centers), metric=metric)
    model.cluster_centers_ = centers
    return model


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("ownership", ["private", "shared", "shared unit"])
@pytest.mark.parametrize("shape", [(303, 131), (3, 1500), (70, 5)])
def test_every_batch_size_matches_oracle(metric, ownership, shape):
    rng = np.random.default_rng(0)
    X, centers = rng.standard_normal((140, shape[1]), np.float32), rng.standard_normal(shape, np.float32)
    centers = normalize_rows(centers) if ownership == "shared unit" else centers
    model = make_model(centers.copy() if ownership == "private" else centers, metric)
    for n_rows in (140, 1, 2, 3, 8, 64, 65):
        rows = X[-n_rows:]
        expected = compute_dissimilarities(rows, centers, metric)
        assert_array_equal(model.predict(rows), expected.argmin(1))
        assert_allclose(model.transform(rows), expected, 1e-5, 1e-6)
        assert_allclose(-model.score(rows), (expected.min(1) ** (2 if metric == "euclidean" else 1)).sum(), 1e-5)
        for n in (1, 3):
            distances, indices = model.nearest(rows, n)
            assert_allclose(distances, np.sort(expected)[:, :n], 1e-5, 1e-6)
            assert_allclose(distances, np.take_along_axis(expected, indices, 1), 1e-5, 1e-6)


@pytest.mark.parametrize("is_shared", [False, True])
def test_ties_go_to_the_lower_index(is_shared):
    centers = normalize_rows(make_blobs(101, 70, 3, dtype=np.float32)).repeat(3, 0)
    for metric in ("euclidean", "cosine"):
        model = make_model(centers if is_shared else centers.copy(), metric)
        for index in (3, 6, 300):
            row = centers[index : index + 1] + np.float32(0.001)
            assert model.predict(row) == index
            assert_array_equal(model.nearest(row, 3)[1][0], index + np.arange(3))
    assert model.predict(np.vstack([0 * row, row])).tolist() == [0, 300]


def test_searches_are_built_once(monkeypatch):
    X = make_blobs(200, 100, 3, dtype=np.float32)
    model = make_model(make_blobs(300, 100, 3, 1, dtype=np.float32))
    expected = model.predict(X), model.predict(sp.csr_array(X))
    for module, name in (assignment, "make_quantized_search"), (assignment, "make_sparse_search"):
        monkeypatch.delattr(module, name)
    monkeypatch.delattr(ranking, "make_quantized_search")
    for n_rows in (1, 200):
        assert_array_equal(model.predict(X[:n_rows]), expected[0][:n_rows])
        assert_array_equal(model.predict(sp.csr_array(X[:n_rows])), expected[1][:n_rows])
        assert_array_equal(model.nearest(X[:n_rows], 5)[1][:, 0], expected[0][:n_rows])


def test_many_medoids_match_oracle():
    X, medoids = make_blobs(70, 64, 3, dtype=np.float32), make_blobs(80, 64, 3, 1, dtype=np.float32)
    model, expected = fastem.KMedoids(80), compute_dissimilarities(X, medoids, "euclidean")
    model.cluster_centers_ = medoids
    assert_array_equal(model.predict(X), expected.argmin(1))
    assert_allclose(model.transform(X[:1]), expected[:1], 1e-5)


def test_changed_metric_takes_effect():
    model, row = make_model(np.array([[1.0, 0], [9, 9]])), np.ones((1, 2))
    assert model.predict(row) == 0
    assert model.set_params(metric="cosine").predict(row) == 1


def test_float32_rows_with_huge_centers():
    model, X = make_model(np.array([[3e30, 0], [1e30, 0], [2e30, 0]])), np.ones((100, 2), np.float32)
    assert model.predict(X[:1]) == 1
    assert (model.predict(X) == 1).all()
    assert_array_equal(model.nearest(X, 2)[1][0], [1, 2])
