"""Ordered categories and checkboxes mean the same in frames, Parquet files and grouped Dask fits."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fastem

SIZES = ["small", "medium", "large", "huge"]


def make_gower():
    return fastem.KMedoids(2, metric="gower", random_state=0)


@pytest.mark.parametrize("n_partitions", [1, 7])
def test_grouped_dask_fit_equals_in_memory_fit(n_partitions):
    rng, row_count = np.random.default_rng(0), 120
    frame = pd.DataFrame(
        {
            "shop": np.repeat([0, 1, 2], row_count // 3),
            "x": rng.normal(size=row_count),
            "size": pd.Categorical(rng.choice(SIZES, row_count), SIZES, ordered=True),
            "grade": pd.Categorical(rng.choice([1, 2, 10], row_count), [10, 1, 2], ordered=True),
            "code": pd.Categorical(rng.choice([5, 7, 9], row_count)),
            "is_member": rng.random(row_count) < 0.5,
            # The last shop has one label and missing values, but the column is not a checkbox.
            "drink": [*rng.choice(["tea", "coffee"], 80), *["tea", None] * 20],
        }
    )
    lazy_frame = dd.from_pandas(frame, npartitions=n_partitions)
    expected, actual = (fastem.fit_groups(make_gower(), X, "shop") for X in (frame, lazy_frame))
    for shop in range(3):
        np.testing.assert_allclose(actual[shop].ranks_[1], [1, 2 / 3, 1 / 3, 0])
        np.testing.assert_equal(actual[shop].levels_, expected[shop].levels_)
        assert actual[shop].inertia_ == pytest.approx(expected[shop].inertia_)
    np.testing.assert_array_equal(actual.predict(lazy_frame), expected.predict(frame))
    without_last_rows = lazy_frame[lazy_frame["shop"] < 2]
    np.testing.assert_array_equal(actual.predict(without_last_rows), expected.predict(frame[:80]))


@pytest.mark.parametrize("is_parquet", [False, True])
@pytest.mark.parametrize("label_format", ["{}:00", "stage {}"])
def test_ordered_categories_are_not_excluded(tmp_path, label_format, is_parquet):
    labels = [label_format.format(hour) for hour in range(24)]
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=30), "hour": pd.Categorical(labels + labels[:6], labels, ordered=True)})
    if is_parquet:
        X.to_parquet(tmp_path / "data.parquet")
        X = fastem.scan(tmp_path / "data.parquet")
    model = make_gower().fit(X)
    assert model.excluded_columns_ == {}
    assert model.levels_[1][model.ranks_[1].argsort()].tolist() == labels


@pytest.mark.parametrize("is_ordered", [False, True])
def test_numeric_parquet_categories_match_frame(tmp_path, is_ordered):
    rng = np.random.default_rng(0)
    grades = pd.Categorical(rng.choice([1, 2, 10], 40), ordered=is_ordered)
    frame = pd.DataFrame({"x": rng.normal(size=40), "grade": grades})
    frame.to_parquet(tmp_path / "data.parquet")
    expected, actual = (make_gower().fit(X) for X in (frame, fastem.scan(tmp_path / "data.parquet")))
    np.testing.assert_equal(actual.ranks_, [None, [0, 0.5, 1] if is_ordered else None])
    assert actual.inertia_ == pytest.approx(expected.inertia_)
