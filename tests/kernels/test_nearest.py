"""The distance and assignment kernels, against float64 NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastem.data.chunk import Chunk
from fastem.kernels.kmeans import assignment
from fastem.kernels.kmeans.expanded import make_expanded_search
from fastem.kernels.kmeans.kmeanspp import select_kmeanspp_indices
from fastem.kernels.kmeans.quantized_bounds import CENTER_BLOCK_SIZE, make_quantized_search

from ..oracles import DTYPES, compute_squared_distances, make_blobs


def check_nearest(X, centers, search=None):
    labels, sq_distances = assignment.assign_with_distances(Chunk(X).rows, centers, search)
    distances, rtol = compute_squared_distances(X, centers), 50 * np.finfo(X.dtype).eps
    assert_allclose(distances[np.arange(len(X)), labels], distances.min(1), rtol=rtol)
    assert_allclose(sq_distances, distances.min(1), rtol=rtol)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_small_shape(dtype):
    rng = np.random.default_rng(0)
    for d in [*range(1, 20), 31, 33, 70]:
        n, k = rng.choice([1, 7, 63, 64, 65, 257, 700]), rng.integers(1, 14)
        X, centers = make_blobs(n, d, 3, d, dtype=dtype), make_blobs(k, d, 3, d, dtype=dtype)
        check_nearest(X, centers)
        assert_allclose(
            assignment.compute_distances(Chunk(X).rows, centers) ** 2, compute_squared_distances(X, centers), rtol=1e-5
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("k", range(1, 9))
def test_every_small_shape_of_wide_rows(k, dtype):
    for n, d in ((1, 192), (67, 193), (300, 207), (130, 1000)):
        check_nearest(make_blobs(n, d, 3, d, 0.1, dtype), make_blobs(k, d, 3, k, 0.1, dtype))


EDGE_CASES = {
    "plain": lambda X: X,
    "offset": lambda X: X + 1e4,
    "far group": lambda X: X + 1e5 * (np.arange(len(X)) % 2)[:, None],
    "one wide column": lambda X: X * np.r_[1e3, np.ones(X.shape[1] - 1)],
    "far row": lambda X: X * np.r_[np.ones(len(X) - 1), 1e12][:, None],
    "tiny": lambda X: X * 1e-11,
    "huge": lambda X: X * 1e13,
    "ties": np.sign,
    "near ties": lambda X: X[np.arange(len(X)) % 40] + 1e-3 * X,
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", EDGE_CASES)
def test_screening_is_exact(case, dtype):
    for d, k in ((67, 250), (301, 129), (24, 2 * CENTER_BLOCK_SIZE + 70)):
        X = EDGE_CASES[case](make_blobs(k + 700, d, 5, center_scale=0.5)).astype(dtype)
        check_nearest(X, X[:k].copy(), make_quantized_search(X[:k].copy()))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", EDGE_CASES)
def test_expanded_search_matches_differences(case, dtype):
    for d, k in ((3, 301), (8, 127), (21, 66)):
        X = EDGE_CASES[case](make_blobs(k + 700, d, 5, center_scale=0.5)).astype(dtype)
        for centers in (X[:k].copy(), X[-k:].copy()):
            check_nearest(X, centers, make_expanded_search(centers, needs_distances=True))
            assert_array_equal(
                assignment.assign_labels(Chunk(X).rows, centers, make_expanded_search(centers, needs_distances=False)),
                assignment.assign_labels(Chunk(X).rows, centers, assignment.DirectSearch(centers)),
            )


def test_ties_choose_lower_label():
    for d, k in ((2, 6), (8, 100), (128, 256), (16, 2 * CENTER_BLOCK_SIZE + 2)):
        X = make_blobs(k + 50, d, 3)
        assert assignment.assign_labels(Chunk(X).rows, np.tile(X[: k // 2], (2, 1))).max() < k // 2


def test_sparse_rows():
    X, centers = sp.random_array((300, 90), density=0.05, format="csr", rng=0), make_blobs(11, 90, 3) / 9
    distances = compute_squared_distances(X.toarray(), centers)
    assert_array_equal(assignment.assign_labels(Chunk(X).rows, centers), distances.argmin(1))
    assert_allclose(assignment.compute_distances(Chunk(X).rows, centers) ** 2, distances)


def test_kmeanspp_keeps_best_candidate():
    rng = np.random.default_rng(1)
    X, weights, uniforms = make_blobs(333, 5, 4), rng.random(333), rng.random((1, 6, 4))
    nearest, expected = np.ones(333), []
    for k, draws in enumerate(uniforms[0]):
        cumulative = np.cumsum(weights * nearest)
        candidates = np.searchsorted(cumulative, draws[: 4 if k else 1] * cumulative[-1])
        after = np.minimum(compute_squared_distances(X, X[candidates]), nearest[:, None] if k else np.inf)
        best = (weights @ after).argmin()
        nearest = after[:, best]
        expected.append(candidates[best])
    assert_array_equal(select_kmeanspp_indices(Chunk(X, weights).rows, uniforms)[0], expected)
