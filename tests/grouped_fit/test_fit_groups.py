"""`fit_groups`: each fit depends only on its group's rows, not on other groups, the container or the workers."""

import pickle
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

import fastem
from fastem.grouped_fit import inputs, scheduling
from fastem.persistence import archive

from ..estimator_helpers import ALL_ESTIMATORS, compute_output, make_data, make_estimator

# Arguments that disable the compiled path, so that each group is fitted individually.
NOT_COMPILED = {"KMeans": {"init": "random"}, "GaussianMixture": {"init_params": "k-means++"}}


def make_datasets(n_groups, size, d=2, k=3, center_scale=3.0, seed=0):
    """Return clustered data of shape (n_groups, size, d)."""
    rng = np.random.default_rng(seed)
    centers = center_scale * rng.normal(size=(n_groups, k, d))
    labels = rng.integers(k, size=(n_groups, size, 1))
    return np.take_along_axis(centers, labels, 1) + rng.normal(size=(n_groups, size, d))


KEYS = np.random.default_rng(0).permutation(np.repeat(["b", "a", "c"], [200, 30, 70]))
X = make_datasets(1, len(KEYS), 3)[0].round(3)
FRAME = pd.DataFrame(X, columns=["x", "y", "z"]).assign(shop=KEYS)


def make_kmeans(k=3, **options):
    return make_estimator("KMeans", k, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL_ESTIMATORS)
def test_group_fit_matches_individual_fit(name, tmp_path):
    rows, y = make_data(name, len(KEYS))
    weights = np.random.default_rng(1).integers(1, 4, len(rows))
    options = NOT_COMPILED.get(name, {})
    fits = fastem.fit_groups(make_estimator(name, **options), rows, KEYS, sample_weight=weights, y=y)
    fastem.save(fits, tmp_path / "fits")
    loaded = fastem.load(tmp_path / "fits")
    assert list(fits) == list(loaded) == ["a", "b", "c"]
    assert loaded.table_ == fits.table_
    predicted = loaded.predict(rows, KEYS)
    for key in fits:
        group_mask = key == KEYS
        individual = make_estimator(name, **options).fit(
            rows[group_mask], y[group_mask], sample_weight=weights[group_mask]
        )
        np.testing.assert_array_equal(
            compute_output(fits[key], rows[group_mask]), compute_output(individual, rows[group_mask])
        )
        np.testing.assert_array_equal(
            compute_output(loaded[key], rows[group_mask]), compute_output(individual, rows[group_mask])
        )
        np.testing.assert_array_equal(predicted[group_mask], individual.predict(rows[group_mask]))
    if name != "BayesianRidge":
        np.testing.assert_array_equal(loaded.labels_, predicted)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"refine": False, "n_init": 3}])
def test_compiled_kmeans_matches_oracle(dtype, options):
    weights = np.random.default_rng(1).integers(0, 4, len(X)) / 2
    fits = fastem.fit_groups(make_kmeans(4, tol=0, **options), X.astype(dtype), KEYS, sample_weight=weights)
    assert not fits._packed.records.size
    for key, model in fits.items():
        rows, group_weights = X[key == KEYS], weights[key == KEYS]
        sq_distances = ((rows[:, None] - model.cluster_centers_) ** 2).sum(2)
        labels = sq_distances.argmin(1)
        np.testing.assert_array_equal(model.labels_, labels)
        np.testing.assert_array_equal(fits.labels_[key == KEYS], labels)
        means = [np.average(rows[labels == k], 0, group_weights[labels == k]) for k in range(4)]
        np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-4)
        assert model.inertia_ == pytest.approx(group_weights @ sq_distances.min(1), rel=1e-5)
        assert (np.diff(np.bincount(labels, group_weights)) <= 0).all()
        assert model.cluster_centers_.dtype == dtype
        assert vars(model).keys() - {"_columns"} == vars(make_kmeans().fit(rows)).keys() - {"_search_history"}


@pytest.mark.slow
def test_compiled_kmeans_matches_default_quality():
    ratios = []
    for size, d, k, center_scale in (20, 2, 3, 0), (50, 3, 5, 2), (200, 8, 5, 1), (200, 2, 8, 3), (500, 16, 20, 1):
        datasets = make_datasets(2000 // size + 10, size, d, k, center_scale)
        inertias = [row["inertia"] for row in fastem.fit_groups(make_kmeans(k), datasets).table_]
        ratios.append(np.mean(inertias / np.array([make_kmeans(k).fit(dataset).inertia_ for dataset in datasets])))
    assert max(ratios) < 1.003
    assert np.mean(ratios) < 1.001


@pytest.mark.slow
@pytest.mark.parametrize("name", ["KMeans", "GaussianMixture"])
def test_fit_independent_of_other_groups_and_workers(name, monkeypatch):
    datasets = make_datasets(40, 40)
    datasets[3][0, 0] = np.nan  # NaN excludes this group from the compiled path
    serial = fastem.fit_groups(make_estimator(name, n_threads=1), datasets)
    np.testing.assert_array_equal(
        compute_output(fastem.fit_groups(make_estimator(name), datasets[7:8])[0], datasets[7]),
        compute_output(serial[7], datasets[7]),
    )
    monkeypatch.setattr(scheduling, "MIN_FITS_FOR_PROCESSES", 1)
    parallel = fastem.fit_groups(make_estimator(name, n_threads=2), datasets)
    assert parallel.table_ == serial.table_
    np.testing.assert_array_equal(parallel.labels_, serial.labels_)


@pytest.mark.parametrize("name", ["KMeans", "GaussianMixture"])
def test_group_selection_matches_select(name):
    grid = {"covariance_type": ["diag", "full"]} if name == "GaussianMixture" else {}
    model = make_estimator(name, **NOT_COMPILED[name])
    fits = fastem.fit_groups(model, X, KEYS, n=iter(range(1, 5)), **grid)
    for row in fits.table_:
        rows = X[row["group"] == KEYS]
        selection = fastem.select(model, rows, range(1, 5), **grid)
        assert selection.best_params_.items() <= row.items()
        assert selection.criterion in row
        np.testing.assert_array_equal(compute_output(fits[row["group"]], rows), compute_output(selection.best_, rows))


def write_and_scan(directory, suffix):
    path = directory / f"rows.{suffix}"
    getattr(FRAME, f"to_{suffix}")(path, index=False)
    return fastem.scan(path, chunk_rows=70)


CONTAINERS = {
    "pandas": lambda _: (FRAME, "shop"),
    "categories": lambda _: (FRAME.astype({"shop": "category"}), "shop"),
    "polars": lambda _: (pl.from_pandas(FRAME), "shop"),
    "arrow": lambda _: (pa.table(FRAME), "shop"),
    "vectors": lambda _: (pd.DataFrame({"v": list(X), "shop": KEYS}), "shop"),
    "series": lambda _: (FRAME[["x", "y", "z"]], FRAME["shop"]),
    "columns": lambda _: (np.asfortranarray(X), KEYS.tolist()),
    "csv": lambda directory: (write_and_scan(directory, "csv"), "shop"),
    "parquet": lambda directory: (write_and_scan(directory, "parquet"), "shop"),
    "dask frame": lambda _: (dd.from_pandas(FRAME, npartitions=4), "shop"),
    "dask array": lambda _: (da.from_array(X, (70, 2)), KEYS),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["KMeans", "GaussianMixture"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(name, container, tmp_path):
    rows, groups = CONTAINERS[container](tmp_path)
    fits, baseline = (
        fastem.fit_groups(make_estimator(name), rows, groups),
        fastem.fit_groups(make_estimator(name), X, KEYS),
    )
    assert fits.table_ == baseline.table_
    np.testing.assert_array_equal(fits.labels_, baseline.labels_)
    np.testing.assert_array_equal(fits.predict(rows, None if isinstance(groups, str) else groups), baseline.labels_)
    if isinstance(groups, str) and container != "vectors":
        assert fits["a"].feature_names_in_.tolist() == ["x", "y", "z"]


def test_pregrouped_input():
    datasets = make_datasets(5, 30)
    baseline = fastem.fit_groups(make_kmeans(), datasets.reshape(-1, 2), np.arange(150) // 30)
    for grouped_input in (
        datasets,
        list(datasets),
        datasets.tolist(),
        list(map(pd.DataFrame, datasets)),
        da.from_array(datasets, 2),
    ):
        fits = fastem.fit_groups(make_kmeans(), grouped_input)
        assert fits.table_ == baseline.table_
        np.testing.assert_array_equal(fits.predict(grouped_input), baseline.labels_)
    assert list(fastem.fit_groups(make_kmeans(), [datasets[0], datasets[1, :0], datasets[2, :9]]).failures_) == [1]


def test_strings_and_sparse_rows():
    strings = pd.DataFrame(np.where(X > 0, "yes", "no"), columns=["x", "y", "z"]).assign(shop=KEYS)
    for frame in strings, pl.from_pandas(strings), pa.table(strings), dd.from_pandas(strings, npartitions=2):
        fits = fastem.fit_groups(make_estimator("CategoricalMixture", 2), frame, "shop")
        individual = make_estimator("CategoricalMixture", 2).fit(strings[KEYS == "b"].drop(columns="shop"))
        assert fits["b"].lower_bound_ == individual.lower_bound_
        np.testing.assert_array_equal(fits.predict(frame), fits.labels_)
    rows = sp.csr_array(X)
    assert fastem.fit_groups(make_kmeans(), rows, KEYS)["c"].inertia_ == make_kmeans().fit(rows[KEYS == "c"]).inertia_


@pytest.mark.parametrize("name", ["KMeans", "GaussianMixture"])
def test_invalid_groups_are_reported_as_failures(name):
    rows, keys, weights = make_datasets(1, 103)[0], np.arange(103.0) % 4, np.ones(103)
    keys[100:] = 7, 7, np.nan
    rows[41, 1], weights[42] = np.inf, -1
    fits = fastem.fit_groups(make_estimator(name), rows, keys, sample_weight=weights)
    assert list(fits) == [0, 3]
    assert "infinity at row 41, column 1" in fits.failures_[1]
    assert "row 42 has -1" in fits.failures_[2]
    assert "n_samples=2" in fits.failures_[7]
    assert "no key" in fits.failures_[None]
    assert [row["failure"] is None for row in fits.table_] == [True, False, False, True, False]
    np.testing.assert_array_equal(fits.labels_ >= 0, np.isin(keys, [0, 3]))
    np.testing.assert_array_equal(fits.predict(rows, keys), fits.labels_)
    assert not any(key in fits for key in (1, 9, "0", None, (0, 3)))
    with pytest.raises(KeyError, match="infinity"):
        fits[1]
    with pytest.raises(ValueError, match="infinity at row 41"):
        fits.predict(rows, np.arange(103) % 2 * 3)
    with pytest.warns(UserWarning, match="not in the fit"):
        assert fits.predict(rows[:2], [0, 99])[1] == -1


def test_degenerate_groups_in_compiled_path():
    dataset = make_datasets(1, 30)[0].astype(np.float32)
    datasets = [np.zeros_like(dataset), dataset[[0, 1] * 5], dataset[:3], dataset * 1e20, dataset * 1e-20, dataset]
    fits = fastem.fit_groups(make_kmeans(), datasets)
    inertias = [row["inertia"] for row in fits.table_]
    assert inertias[:3] == [0, 0, 0]
    np.testing.assert_allclose(np.divide(inertias[3:5], [1e40, 1e-40]), inertias[5], rtol=1e-2)
    np.testing.assert_array_equal(fits.predict(datasets), fits.labels_)
    assert (np.diff(fastem.fit_groups(make_kmeans(refine=False), [dataset[:, :1]])[0].cluster_centers_[:, 0]) > 0).all()


def test_datetime_keys():
    days = pd.Series(pd.date_range("2020-01-01", periods=3)).repeat(100)
    fits = fastem.fit_groups(make_kmeans(), X, days)
    assert len(fits) == 3
    assert all(key in fits for key in (*fits, days.iloc[0]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "distinct",
    [
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.cut([1, 2, 3], 3),
        pd.date_range("2020-01-01", periods=3, tz="Asia/Tokyo"),
        pd.to_timedelta([1, 2, 3], "D"),
        np.arange(3, dtype=np.float16),
    ],
)
def test_other_key_types(distinct):
    groups = pd.Series(distinct).repeat(100).mask(np.arange(300) == 0)
    fits = fastem.fit_groups(make_kmeans(1), X, groups)
    np.testing.assert_allclose(fits[groups.iloc[-1]].cluster_centers_[0], X[200:].mean(0))
    assert len(fits) == 3 and list(fits.failures_) == [None]


@pytest.mark.slow
def test_likelihood_ratio_criterion():
    model, options = make_estimator("GaussianMixture"), {"criterion": "lrt", "n_resamples": 9, "significance": 0.1}
    (row,) = fastem.fit_groups(model, X[None], n=[1], **options).table_
    assert row["p_value"] == fastem.select(model, X, [1], **options).table_[0]["p_value"] == 0.1


@pytest.mark.parametrize(
    ("estimator", "arguments", "options", "message"),
    [
        (make_kmeans(0), (X, KEYS), {}, "n_clusters"),
        (make_kmeans(), (X, KEYS[1:]), {}, "299 keys"),
        (make_kmeans(), (FRAME[["x", "y", "z"]], ["x", "y"]), {}, "several columns"),
        (make_kmeans(), (X,), {}, "Give groups"),
        (make_kmeans(), ([X, X[:, :2]],), {}, "same columns"),
        (make_kmeans(), (FRAME, "store"), {}, "'store'"),
        (make_kmeans(), (X, [1, "a"] * 150), {}, "all numbers"),
        (make_kmeans(), (X, KEYS), {"criterion": "bic"}, "criterion"),
        (make_kmeans(), (X, KEYS), {"colour": [1]}, "colour"),
        (make_kmeans(), (X, KEYS), {"sample_weight": [1]}, "sample_weight"),
        (make_estimator("BayesianRidge"), (X, KEYS), {}, "needs y"),
    ],
)
def test_invalid_arguments(estimator, arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fastem.fit_groups(estimator, *arguments, **options)


def test_dask_frame_with_empty_partitions():
    frame = FRAME.assign(shop=np.where(np.arange(300) < 8, KEYS, "other"))
    dask_frame = dd.from_pandas(frame, 12).query("shop != 'other'")
    expected = fastem.fit_groups(make_kmeans(1), frame[:8], "shop")
    assert fastem.fit_groups(make_kmeans(1), dask_frame, "shop").table_ == expected.table_


@pytest.mark.parametrize(
    ("fitted", "new", "is_known"),
    [
        (3, "3.0", True),
        ("3.0", 3, True),
        (True, "true", True),
        (np.datetime64("2020-01-31T00:00:00.000"), "2020-01-31", True),
        ("2020-01-31 09:30:00.000000", np.datetime64("2020-01-31T09:30:00"), True),
        (7, "007", False),
        ("1.1", "1.10", False),
    ],
)
def test_key_matching_across_formats(fitted, new, is_known, recwarn):
    fits = fastem.fit_groups(make_kmeans(1), X[:2], np.full(2, fitted))
    assert (fits.predict(X[:1], np.array([new])).item(), len(recwarn)) == ((0, 0) if is_known else (-1, 1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["KMeans", "MixedMixture"])
def test_predict_uses_fitted_schema(name, tmp_path):
    rows = FRAME.assign(visits=np.arange(300) % 30 + 1, code=np.where(np.arange(300) < 30, "1.0", "x"))
    # in these rows, visits resembles a row counter and code is numeric
    rows[:30].assign(note="new").to_csv(tmp_path / "new.csv", index=False)
    fits = fastem.fit_groups(
        getattr(fastem, name)(2, random_state=0), rows.drop(columns="code") if name == "KMeans" else rows, "shop"
    )
    for new in fastem.scan(tmp_path / "new.csv"), rows[:30].assign(note="new"):
        np.testing.assert_array_equal(fits.predict(new), fits.labels_[:30])


def test_predict_validates_columns():
    fits = fastem.fit_groups(make_kmeans(), FRAME, "shop")
    with pytest.raises(ValueError, match="in order"):
        fits.predict(FRAME[["y", "x", "z", "shop"]])
    with pytest.raises(ValueError, match="2 features"):
        fits.predict(X[:, :2], KEYS)


@pytest.mark.parametrize("name", ["KMeans", "BayesianRidge"])
def test_weights_and_targets_by_name(name, tmp_path):
    weights = np.arange(len(X)) % 3 + 0.5
    frame = FRAME.assign(w=weights)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    baseline = fastem.fit_groups(make_estimator(name), X[:, :2], KEYS, sample_weight=weights, y=X[:, 2])
    for rows in frame, fastem.scan(tmp_path / "rows.csv"), dd.from_pandas(frame, npartitions=2):
        fits = fastem.fit_groups(make_estimator(name), rows, "shop", sample_weight="w", y="z")
        assert fits.table_ == baseline.table_
        np.testing.assert_array_equal(fits.predict(rows), baseline.predict(X[:, :2], KEYS))


@pytest.mark.slow
def test_memory_is_proportional_to_data():
    datasets = make_datasets(10_000, 20)
    fastem.fit_groups(make_kmeans(), datasets[:1])
    tracemalloc.start()
    fits = fastem.fit_groups(make_kmeans(), datasets)
    allocations = tracemalloc.take_snapshot().statistics("filename")
    tracemalloc.stop()
    assert len(fits) == len(datasets)
    assert sum(entry.size for entry in allocations) < 1.5 * datasets.nbytes
    assert sum(entry.count for entry in allocations) < len(datasets) / 5


def test_progress_bar_counts_groups(capsys):
    for datasets in make_datasets(7, 20), da.from_array(make_datasets(7, 20)):
        fastem.fit_groups(make_kmeans(verbose=1), datasets)
        assert "7/7" in capsys.readouterr().err


def test_save_and_load(tmp_path):
    fits = fastem.fit_groups(make_kmeans(40), FRAME, "shop")
    fastem.save(fits, tmp_path / "fits")
    for copy in fastem.load(tmp_path / "fits"), pickle.loads(pickle.dumps(fits)):
        assert (copy.table_, copy.failures_) == (fits.table_, fits.failures_)
        np.testing.assert_array_equal(copy.predict(FRAME), fits.labels_)
    saved, _ = archive.read_archive(tmp_path / "fits")
    for name in set(saved["groups"]) - {"by", "records", "menu"}:
        archive.write_archive(
            saved | {"groups": saved["groups"] | {name: saved["groups"][name][1:]}}, tmp_path / "damaged"
        )
        with pytest.raises(ValueError, match="damaged"):
            fastem.load(tmp_path / "damaged")


@pytest.mark.parametrize("name", ["KMeans", "MixedMixture"])
def test_memory_check_precedes_reading_keys(name, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "BYTES_PER_KEY", 2**50)
    monkeypatch.delattr(inputs, "_read_named_columns")
    with pytest.raises(ValueError, match=r"into groups needs about .* GB of memory.*Use Dask"):
        fastem.fit_groups(getattr(fastem, name)(2), write_and_scan(tmp_path, "csv"), "shop")
