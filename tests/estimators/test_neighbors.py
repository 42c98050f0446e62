"""`nearest`, `exemplars` and small-batch predictions, against float64 distance matrices."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastem
from fastem.data.chunk import Chunk
from fastem.kernels.kmeans.quantized_bounds import CENTER_BLOCK_SIZE
from fastem.kernels.kmeans.ranking import rank_matrix_rows, rank_nearest_quantized

from ..kernels.test_nearest import EDGE_CASES
from ..oracles import DTYPES, compute_squared_distances, make_blobs


def make_model_with_centers(centers, estimator_class=fastem.KMeans, **options):
    model = estimator_class(len(centers), **options)
    model.cluster_centers_ = centers
    return model


def check_neighbors(distance_matrix, indices, values=None, rtol=1e-5, atol=0):
    """Assert that each row of `indices` is distinct and lists the smallest entries of `distance_matrix` in order."""
    expected = np.sort(distance_matrix)[:, : indices.shape[1]]
    assert (np.diff(np.sort(indices)) > 0).all()
    assert_allclose(np.take_along_axis(distance_matrix, indices, 1), expected, rtol, atol)
    if values is not None:
        assert_allclose(values, expected, rtol, atol)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_ranking_matches_stable_sort(dtype):
    rng = np.random.default_rng(0)
    for width in (1, 2, 15, 64, 65, 700):
        ties = rng.integers(4, size=(40, width))
        for distance_matrix in (rng.normal(size=ties.shape), ties, np.where(ties, np.inf, 1)):
            for n in {1, min(5, width), (width + 1) // 2, width}:
                distance_matrix = distance_matrix.astype(dtype)
                assert_array_equal(
                    rank_matrix_rows(distance_matrix, n).indices, distance_matrix.argsort(kind="stable")[:, :n]
                )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", EDGE_CASES)
def test_screened_neighbors_are_exact(case, dtype):
    for d, k, n in ((67, 250, 32), (301, 129, 2), (3, 700, 100), (20, 5, 5), (4, 2 * CENTER_BLOCK_SIZE + 70, 2)):
        X = EDGE_CASES[case](make_blobs(max(900, k + 100), d, 5, center_scale=0.5)).astype(dtype)
        sq_distances, indices = rank_nearest_quantized(Chunk(X).rows, X[:k].copy(), n)
        distance_matrix = compute_squared_distances(X, X[:k])
        check_neighbors(distance_matrix, indices, sq_distances, 50 * np.finfo(dtype).eps)
        if case == "ties":
            assert_array_equal(indices, distance_matrix.argsort(kind="stable")[:, :n])


def test_rows_outside_quantization_range():
    X, centers = make_blobs(70, 20, 3) * 1e20, make_blobs(100, 20, 3)
    X[::2] = centers[:35]
    sq_distances, indices = rank_nearest_quantized(Chunk(X).rows, centers, 4)
    check_neighbors(compute_squared_distances(X, centers), indices, sq_distances, 1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("k", "n"), [(5, 1), (5, 5), (100, 1), (100, 7), (300, 290)])
def test_neighbors_match_transform(metric, k, n):
    X = make_blobs(9000, 20, 8, center_scale=1)
    X[[3, 50]] = 0
    model = make_model_with_centers(make_blobs(k, 20, 8, 1, center_scale=1), metric=metric)
    distance_matrix = model.transform(X)
    for rows in (X, sp.csr_array(X)):
        distances, indices = model.nearest(rows, n)
        check_neighbors(distance_matrix, indices, distances, 1e-9)
        assert_array_equal(indices[:, 0], model.predict(X))
        check_neighbors(distance_matrix.T, model.exemplars(rows, n), rtol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "hamming", "precomputed", lambda a, b: abs(a - b).max()])
def test_medoids(metric):
    X = make_blobs(120, 4, 3).round()
    X = compute_squared_distances(X, X) if metric == "precomputed" else X
    model = fastem.KMedoids(5, metric=metric, init=np.arange(5), max_iter=0).fit(X)
    distance_matrix = model.transform(X)
    distances, indices = model.nearest(X, 3)
    check_neighbors(distance_matrix, indices, distances)
    assert_array_equal(model.exemplars(X, 9), distance_matrix.T.argsort(kind="stable")[:, :9])


def test_files_and_dask(tmp_path):
    X = make_blobs(1003, 20, 8).round()
    np.save(tmp_path / "rows.npy", X)
    model = make_model_with_centers(X[:70].copy(), fastem.MiniBatchKMeans)
    for rows in (fastem.scan(tmp_path / "rows.npy", chunk_rows=200), da.from_array(X, (200, 20))):
        for actual, expected in zip(model.nearest(rows, 4), model.nearest(X, 4), strict=True):
            assert_array_equal(np.asarray(actual), expected)
        assert_array_equal(model.exemplars(rows, 6), model.exemplars(X, 6))


@pytest.mark.parametrize("estimator_class", [fastem.KMeans, fastem.KMedoids])
def test_no_full_distance_matrix(estimator_class):
    X = make_blobs(20_000, 4, 3)
    model = make_model_with_centers(X[:1000].copy(), estimator_class, metric="cosine")
    model.nearest(X[:200], 2)
    tracemalloc.start()
    model.nearest(X, 2)
    model.exemplars(X, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 1000 * 8 / 5


def test_invalid_neighbor_count_raises():
    X = make_blobs(10, 2, 3)
    model = make_model_with_centers(X[:3])
    with pytest.raises(ValueError, match="3 centers"):
        model.nearest(X, 4)
    with pytest.raises(ValueError, match="10 rows"):
        model.exemplars(X, 11)
    with pytest.raises(ValueError, match="n must be at least 1"):
        model.nearest(X, 0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_small_batch_uses_edited_centers(dtype):
    X, centers = make_blobs(3, 387, 3, dtype=dtype), make_blobs(130, 387, 3, 1, dtype=dtype)
    model = make_model_with_centers(centers)
    distance_matrix = compute_squared_distances(X, centers)
    assert_allclose(model.transform(X) ** 2, distance_matrix, rtol=1e-5)
    assert_array_equal(model.predict(X), distance_matrix.argmin(1))
    centers[77] = X[0]
    assert model.predict(X[:1]) == 77
    centers[5, 5] = np.nan
    with pytest.raises(ValueError, match="cluster_centers_ contains NaN"):
        model.predict(X[:1])
