"""K-medoids against an exhaustive search over single swaps."""

import tracemalloc

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from fastem import KMedoids

from ..oracles import DTYPES, make_blobs


def compute_best_swap_loss(D, medoids, weights, allowed=True):
    losses = []
    for k in range(len(medoids)):
        others = D[:, np.delete(medoids, k)].min(1, initial=np.inf)
        losses.append((weights @ np.minimum(D, others[:, None]))[(weights > 0) & allowed].min())
    return min(losses)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine", "hamming"])
def test_no_swap_improves_loss(metric, dtype):
    X, weights = make_blobs(171, 6, 4).round().astype(dtype), np.random.default_rng(0).integers(3, size=171)
    model = KMedoids(7, metric=metric, random_state=0).fit(X, sample_weight=weights)
    D = cdist(X, X, metric.replace("manhattan", "cityblock"))
    assert_allclose(model.transform(X), D[:, model.medoid_indices_], rtol=1e-5, atol=1e-6)
    assert_array_equal(model.cluster_centers_, X[model.medoid_indices_])
    assert weights[model.medoid_indices_].all()
    assert model.inertia_ == pytest.approx(compute_best_swap_loss(D, model.medoid_indices_, weights), rel=1e-5)
    assert (np.diff(model.history_) <= 0).all()


@pytest.mark.parametrize("k", [1, 2, 20, 90])
def test_asymmetric_distances(k):
    D = np.random.default_rng(k).random((90, 90)) * (1 - np.eye(90))
    model = KMedoids(k, metric="precomputed", random_state=0).fit(D)
    assert model.inertia_ == pytest.approx(compute_best_swap_loss(D, model.medoid_indices_, np.ones(90)))
    assert_array_equal(model.predict(D[:5]), D[:5, model.medoid_indices_].argmin(1))


def compute_chebyshev(a, b):
    return np.abs(a - b).max()


@pytest.mark.slow
@pytest.mark.parametrize("metric", [compute_chebyshev, numba.njit(compute_chebyshev)])
def test_custom_metric(metric):
    X = make_blobs(120, 3, 4)
    model, D = KMedoids(4, metric=metric, random_state=0).fit(X), cdist(X, X, "chebyshev")
    assert model.inertia_ == pytest.approx(compute_best_swap_loss(D, model.medoid_indices_, np.ones(120)))


def test_init_by_index_or_row():
    X = make_blobs(200, 2, 5)
    by_index, by_row = (KMedoids(3, init=init, max_iter=0).fit(X) for init in ([5, 1, 9], X[[5, 1, 9]]))
    assert by_index.medoid_indices_.tolist() == by_row.medoid_indices_.tolist() == [5, 1, 9]


@pytest.mark.slow
@pytest.mark.parametrize(("d", "center_scale"), [(2, 6), (12, 1), (32, 0.5)])
def test_above_max_memory(d, center_scale):
    X = make_blobs(6000, d, 10, center_scale=center_scale)
    full = KMedoids(10, random_state=0).fit(X)
    tracemalloc.start()
    low_memory = KMedoids(10, max_memory=9e6, random_state=0).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7
    assert low_memory.inertia_ < 1.01 * full.inertia_
    assert_array_equal(low_memory.cluster_centers_, X[low_memory.medoid_indices_])


def test_invalid_dissimilarities():
    with pytest.raises(ValueError, match="square"):
        KMedoids(2, metric="precomputed").fit(np.ones((4, 3)))
    with pytest.raises(ValueError, match="negative value at row 0, column 0"):
        KMedoids(2, metric="precomputed").fit(-np.eye(3))
    with pytest.raises(ValueError, match="metric must return finite"):
        KMedoids(2, metric=lambda a, b: np.nan).fit(np.eye(3))
