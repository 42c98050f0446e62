"""Large float16, int8 and uint8 arrays are upcast in chunks, never all at once."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastem
from fastem.data import chunked

from ..oracles import make_blobs


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunked, "MAX_CONVERTED_BYTES", 1 << 16)
    monkeypatch.setattr(chunked, "NARROW_CHUNK_BYTES", 1 << 19)


@pytest.mark.slow
@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize(("dtype", "wide"), [("float16", "float32"), ("int8", "float64"), ("uint8", "float64")])
def test_results_match_upcast_input_in_less_memory(dtype, wide, is_file, tmp_path):
    X = ((5 * make_blobs(100_000, 64, 4)).clip(-127, 127) + 128 * (dtype == "uint8")).astype(dtype)
    np.save(tmp_path / "rows.npy", X)
    expected = fastem.KMeans(4, init=X[:4], max_iter=5).fit(X.astype(wide))
    rows = fastem.scan(tmp_path / "rows.npy") if is_file else X
    tracemalloc.start()
    model = fastem.KMeans(4, init=X[:4], max_iter=5).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes
    assert model.cluster_centers_.dtype == wide
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-4)
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.predict(rows), expected.labels_)


@pytest.mark.parametrize("estimator_class", [fastem.KMeans, fastem.MiniBatchKMeans])
def test_default_fits_with_weights(estimator_class):
    X, weights = (5 * make_blobs(10_000, 16, 4)).astype(np.int8), np.resize([0, 1, 2], 10_000)
    narrow, wide = (
        estimator_class(4, random_state=0).fit(rows, sample_weight=weights) for rows in (X, X.astype(float))
    )
    assert_allclose(narrow.inertia_, wide.inertia_, rtol=1e-2)


def test_size_limits_accept_narrow_dtype():
    X = (5 * make_blobs(3000, 16, 4)).astype(np.int8)
    assert_array_equal(np.bincount(fastem.KMeans(3, size_max=1000, random_state=0).fit(X).assign(X)), 1000)


def test_invalid_value_reports_global_row():
    X = np.ones((20_000, 16), np.float16)
    X[15_000, 3] = np.inf
    with pytest.raises(ValueError, match="row 15000, column 3"):
        fastem.KMeans(2).fit(X)
