"""File and Dask sources give the same results as in-memory arrays."""

import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import fastem
from fastem.algorithms.kmeans.lloyd import run_lloyd
from fastem.algorithms.kmeans.metrics import EUCLIDEAN
from fastem.data import chunked, factory, sliced

from ..estimator_helpers import ALL_ESTIMATORS, compute_output, make_data, make_estimator
from ..oracles import add_missing, make_blobs


def make_frame(X):
    return pd.DataFrame(X, columns=[f"c{j}" for j in range(X.shape[1])])


def make_source(source_type, X, directory):
    if source_type == "dask":
        return da.from_array(X, chunks=((700, 0, len(X) - 700), 2))
    if source_type == "dask frame":
        return dd.from_pandas(make_frame(X), npartitions=3)
    if source_type in ("memmap", "npy", "fortran"):
        np.save(directory / "X.npy", np.asfortranarray(X) if source_type == "fortran" else X)
        return (
            np.load(directory / "X.npy", "r")
            if source_type == "memmap"
            else fastem.scan(directory / "X.npy", chunk_rows=450)
        )
    for part_index, part in enumerate(np.array_split(X, 3)):
        getattr(make_frame(part), f"to_{source_type}")(directory / f"part{part_index}.{source_type}", index=False)
    return fastem.scan(str(directory / f"part*.{source_type}"), chunk_rows=450)


def make_initialized_model(name, X):
    if name == "KMeans":
        return fastem.KMeans(4, init=X[:4], tol=0, max_iter=8)
    init = {"weights_init": [0.25] * 4, "means_init": X[:4], "precisions_init": [np.eye(X.shape[1])] * 4}
    return fastem.GaussianMixture(4, tol=0, max_iter=8, accelerate=False, reg_covar=1e-6, **init)


@pytest.mark.parametrize("source_type", ["memmap", "npy", "fortran", "csv", "parquet", "dask", "dask frame"])
@pytest.mark.parametrize("name", ["KMeans", "GaussianMixture"])
def test_same_init_gives_same_result(name, source_type, tmp_path):
    complete, weights = make_blobs(2000, 3, 4, center_scale=1), np.arange(2000) % 3
    X = complete.copy()
    if name == "GaussianMixture":
        X[1900:] = add_missing(X[1900:])
    source = make_source(source_type, X, tmp_path)
    model, expected = (make_initialized_model(name, complete).fit(rows, sample_weight=weights) for rows in (source, X))
    assert_allclose(model.history_, expected.history_, rtol=1e-11)
    assert_allclose(np.asarray(compute_output(model, source)), compute_output(expected, X), rtol=1e-8, atol=1e-9)
    assert_array_equal(np.asarray(model.predict(source)), expected.predict(X))
    assert hasattr(model, "feature_names_in_") == (source_type in ("csv", "parquet", "dask frame"))


@pytest.mark.slow
@pytest.mark.parametrize("source_type", ["npy", "dask"])
@pytest.mark.parametrize("name", ALL_ESTIMATORS)
def test_every_estimator_on_sorted_rows(name, source_type, tmp_path):
    X, y = make_data(name, 2000 if name == "KMedoids" else 45_000)
    order = np.argsort(X[:, 0])
    source = make_source(source_type, X[order], tmp_path)
    if source_type == "npy":
        source = fastem.scan(tmp_path / "X.npy", chunk_rows=len(X) // 7)
    assert make_estimator(name).fit(source, y[order]).score(X, y) == pytest.approx(
        make_estimator(name).fit(X, y).score(X, y), rel=5e-3
    )


def test_low_memory_spills_labels_to_disk(tmp_path, monkeypatch):
    X = make_blobs(2000, 3, 4)
    monkeypatch.setattr(chunked, "get_memory_limit", lambda: 20_000)
    model = make_initialized_model("KMeans", X).fit(make_source("npy", X, tmp_path))
    assert isinstance(model.labels_, np.memmap)
    assert_array_equal(model.labels_, make_initialized_model("KMeans", X).fit(X).labels_)


def test_csv_is_parsed_once(tmp_path, monkeypatch):
    X = make_blobs(2000, 3, 4)
    source = make_source("csv", X, tmp_path)
    assert source.shape == X.shape
    monkeypatch.setattr("pyarrow.csv.open_csv", None)
    assert_array_equal(np.vstack(list(source)), X)
    assert len(make_initialized_model("KMeans", X).fit(source).labels_) == 2000


@pytest.mark.parametrize("source_type", ["npy", "csv", "parquet"])
def test_corrupt_file_raises_and_preserves_fit(source_type, tmp_path):
    X = make_blobs(3000, 3, 4)
    model = make_initialized_model("KMeans", X).fit(X)
    before, X[2999, 1] = model.cluster_centers_, np.inf
    source = make_source(source_type, X, tmp_path)
    with pytest.raises(ValueError, match=rf"\.{source_type} contains infinity at row 2?999, column"):
        model.fit(source)
    os.truncate(source.paths[-1], os.path.getsize(source.paths[-1]) - 9)
    with pytest.raises(ValueError, match=rf"\.{source_type}.*(truncated|not a number)"):
        os.truncate(source.paths[-1], os.path.getsize(source.paths[-1]) - 16)
        model.fit(source)
    assert model.cluster_centers_ is before


@pytest.mark.parametrize("source_type", ["npy", "memmap", "csv"])
def test_file_modified_between_passes(source_type, tmp_path):
    X = make_blobs(2000, 3, 4)
    source = fastem.KMeans()._open_source(make_source(source_type, X, tmp_path), reset=True)
    with pytest.raises(ValueError, match=r"changed while it was being read.*row"):
        run_lloyd(source, X[:4], EUCLIDEAN, 0, 9, lambda *_: os.truncate(sorted(tmp_path.iterdir())[-1], 200))


def test_dask_predictions_are_lazy():
    def raise_on_compute(block):
        raise RuntimeError("computed")

    X = make_blobs(100, 2, 2)
    lazy_result = (
        make_estimator("GaussianMixture")
        .fit(X)
        .predict_proba(da.from_array(X, 50).map_blocks(raise_on_compute, meta=X[:0]))
    )
    assert lazy_result.shape == (100, 3)


@pytest.mark.slow
def test_dask_fit_recovers_from_worker_loss():
    X = make_blobs(40_000, 3, 4, center_scale=1)
    expected, steps = make_initialized_model("KMeans", X).fit(X), []
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        rows = da.from_array(X, (5000, 3))
        assert_allclose(
            make_initialized_model("GaussianMixture", X).fit(rows).means_,
            make_initialized_model("GaussianMixture", X).fit(X).means_,
        )

        def kill_worker_at_third_step(objective, centers, summary):
            steps.append(objective)
            if len(steps) == 3:
                os.kill(next(iter(client.run(os.getpid).values())), 9)

        result = run_lloyd(
            fastem.KMeans()._open_source(rows, reset=True), X[:4], EUCLIDEAN, 0, 8, kill_worker_at_third_step
        )
        assert_array_equal(expected.predict(rows).compute(), expected.labels_)
    assert len(steps) == 8
    assert_allclose(result.centers, expected.cluster_centers_)


@pytest.mark.parametrize("name", ["KMeans", "KMedoids", "GaussianMixture", "PoissonMixture"])
def test_large_frames_are_read_in_slices(name, monkeypatch):
    for module in (sliced, factory):
        monkeypatch.setattr(module, "SLICE_BYTES", 8)
    monkeypatch.setattr(sliced, "MIN_SLICE_ROWS", 77)
    X, weights = make_data(name)[0], np.arange(600) % 3
    frame = pd.DataFrame(np.asfortranarray(X)).add_prefix("c")
    model, baseline = make_estimator(name).fit(frame), make_estimator(name).fit(X)
    assert_allclose(compute_output(model, frame), compute_output(baseline, X))
    assert model.score(frame, sample_weight=weights) == pytest.approx(baseline.score(X, sample_weight=weights))
    frame.iloc[500, 2] = np.inf
    with pytest.raises(ValueError, match="infinity at row 500, column 'c2'"):
        model.predict(frame)


def test_float32_overflow_in_one_chunk_promotes_dtype(tmp_path):
    X = make_blobs(600, 3, 2, dtype=np.float32)
    X[-5:] = 1e20
    np.save(tmp_path / "X.npy", X)
    model = fastem.KMeans(3, random_state=0).fit(X)
    assert_allclose(model.transform(fastem.scan(tmp_path / "X.npy", chunk_rows=100)), model.transform(X))
    mixture = fastem.GaussianMixture(2, random_state=0).fit(X[:-5])
    assert mixture.score_samples(fastem.scan(tmp_path / "X.npy", chunk_rows=100)).dtype == np.float64


@pytest.mark.parametrize("name", ["KMeans", "KMedoids", "GaussianMixture"])
def test_fitted_column_is_not_dropped_as_counter(name, tmp_path):
    model = getattr(fastem, name)(2, random_state=0).fit(pd.DataFrame(make_blobs(100, 2, 2), columns=["age", "spend"]))
    new = pd.DataFrame({"age": np.arange(1, 9), "spend": np.linspace(-3, 3, 8)})
    new.to_csv(tmp_path / "new.csv", index=False)
    assert_array_equal(model.predict(fastem.scan(tmp_path / "new.csv")), model.predict(new))
