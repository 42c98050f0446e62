"""`ProductQuantizer`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastem
from fastem import ProductQuantizer


@pytest.fixture(scope="module")
def rows():
    return np.random.default_rng(0).standard_normal((3000, 24), np.float32)


@pytest.fixture(scope="module")
def quantizer(rows):
    return ProductQuantizer(3, random_state=0).fit(rows)


@parametrize_with_checks([ProductQuantizer(1, 2, random_state=0)])
def test_sklearn_check(estimator, check):
    check(estimator)


def test_codes_are_nearest_centers(rows, quantizer):
    codes, codebooks = quantizer.transform(rows[:500]), quantizer.codebooks_
    assert (codebooks.shape, codebooks.dtype, codes.dtype) == ((3, 256, 8), np.float32, np.uint8)
    distances = np.square(rows[:500].reshape(-1, 3, 1, 8).astype(float) - codebooks).sum(3)
    assert_array_equal(codes, distances.argmin(2))
    assert_array_equal(quantizer.transform(rows[:1]), codes[:1])
    assert_allclose(np.square(rows[:500] - quantizer.inverse_transform(codes)).sum(1), distances.min(2).sum(1), 1e-5)
    assert_allclose(-quantizer.score(rows[:500]), distances.min(2).sum(), 1e-5)


@pytest.mark.parametrize("n_subspaces", [2, 6, 24])
def test_error_is_below_that_of_lloyd_steps(rows, n_subspaces):
    parts = np.hsplit(rows, n_subspaces)
    baseline = sum(fastem.KMeans(256, init=part[:256], max_iter=25, tol=0).fit(part).inertia_ for part in parts)
    assert -ProductQuantizer(n_subspaces, random_state=0).fit(rows).score(rows) < baseline


def test_planted_codebooks_are_recovered():
    rng = np.random.default_rng(0)
    codebooks, codes = 30 * rng.normal(size=(4, 40, 8)), rng.integers(40, size=(2000, 4))
    X = (codebooks[np.arange(4), codes].reshape(-1, 32) + rng.normal(size=(2000, 32))).astype(np.float32)
    X[:, 24:] = 7  # a subspace with fewer distinct rows than clusters
    assert -ProductQuantizer(4, 40, random_state=0).fit(X).score(X) < 2000 * 24


def test_many_clusters_widen_codes(rows):
    codes = ProductQuantizer(3, 600, random_state=0).fit_transform(rows)
    assert codes.dtype == np.uint16
    assert all(len(set(column)) == 600 for column in codes.T)


def test_invariant_to_threads(rows, quantizer):
    for n_threads in (1, 2):
        model = ProductQuantizer(3, random_state=0, n_threads=n_threads).fit(rows)
        assert_array_equal(model.codebooks_, quantizer.codebooks_)


def test_files_dask_and_frames_match_arrays(rows, quantizer, tmp_path):
    np.save(tmp_path / "rows.npy", rows)
    dask_rows = pytest.importorskip("dask.array").from_array(rows, chunks=(700, -1))
    for X in (fastem.scan(tmp_path / "rows.npy", chunk_rows=700), dask_rows, pd.DataFrame(rows).add_prefix("x")):
        model = ProductQuantizer(3, random_state=0).fit(X)
        assert_array_equal(model.codebooks_, quantizer.codebooks_)
        assert_array_equal(model.transform(X), quantizer.transform(rows))


def test_saved_and_assigned_codebooks_encode_equally(rows, quantizer, tmp_path):
    fastem.save(quantizer, tmp_path / "model.fastem")
    assigned = ProductQuantizer(3)
    assigned.codebooks_ = quantizer.codebooks_.tolist()
    for model in (fastem.load(tmp_path / "model.fastem"), assigned):
        assert_array_equal(model.transform(rows), quantizer.transform(rows))


def test_bad_input_is_rejected(rows, quantizer):
    with pytest.raises(ValueError, match=r"n_subspaces=5 must divide .* n_features=24"):
        ProductQuantizer(5).fit(rows)
    with pytest.raises(ValueError, match="n_samples=10 should be >= n_clusters=256"):
        ProductQuantizer(3).fit(rows[:10])
    with pytest.raises(NotFittedError):
        ProductQuantizer(3).inverse_transform([[0, 0, 0]])
    for codes in ([[0, 0]], [[0, 256, 0]], [[0, -1, 0]], [[0, 0.5, 0]], [[0, np.nan, 0]], [["a", "b", "c"]]):
        with pytest.raises(ValueError, match="codes must"):
            quantizer.inverse_transform(codes)
