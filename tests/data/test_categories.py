"""String, boolean and categorical columns in every input format."""

import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastem
from fastem import CategoricalMixture

from ..mixed_data import (
    CITIES,
    FRAME_FORMATS,
    INPUT_FORMATS,
    PLANS,
    convert_to_format,
    convert_to_objects,
    make_customers,
)

CATEGORICAL_ROWS = make_customers()[0][["plan", "member", "city", "visits"]]


def fit_model(X, **options):
    return CategoricalMixture(2, random_state=0, **options).fit(X)


def capture_single_warning(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call()
    (warning,) = caught
    return result, str(warning.message)


@pytest.mark.parametrize("input_format", INPUT_FORMATS)
def test_input_formats_give_same_fit(input_format, tmp_path):
    rows = CATEGORICAL_ROWS.dropna(how="all")
    X, expected = convert_to_format(input_format, rows, tmp_path), fit_model(rows)
    model = fit_model(X)
    assert [categories.tolist() for categories in model.categories_[:3]] == [
        PLANS.tolist(),
        [False, True],
        CITIES.tolist(),
    ]
    assert [categories.dtype.kind for categories in model.categories_] == ["U", "b", "U", "i"]
    assert_allclose(np.asarray(model.score_samples(X)), expected.score_samples(rows), atol=1e-6)


@pytest.mark.parametrize("input_format", INPUT_FORMATS)
def test_unseen_category_is_missing(input_format, tmp_path):
    model = fit_model(convert_to_objects(CATEGORICAL_ROWS) if input_format == "objects" else CATEGORICAL_ROWS)
    rows = CATEGORICAL_ROWS.dropna().reset_index(drop=True)
    new, with_missing = rows.copy(), rows.copy()
    new.loc[::7, "plan"], new.loc[::5, "visits"] = "gold", 99
    with_missing.loc[::7, "plan"], with_missing.loc[::5, "visits"] = None, None
    X, with_missing = (
        convert_to_format(input_format, new, tmp_path),
        convert_to_objects(with_missing) if input_format == "objects" else with_missing,
    )
    for _ in range(2):
        scores, message = capture_single_warning(lambda: np.asarray(model.score_samples(X)))
        assert "'gold' in column" in message
        assert_allclose(scores, model.score_samples(with_missing))
    filled, _ = capture_single_warning(lambda: np.asarray(model.impute(X)))
    assert_array_equal(filled[:, [0, 3]], np.asarray(model.impute(with_missing))[:, [0, 3]])


def test_fit_rejects_undeclared_category():
    with pytest.raises(ValueError, match="not seen at row 1, column 0"):
        fit_model([["a"], ["c"], ["b"]], categories=[["a", "b"]])


def test_zero_weight_rows_add_no_categories():
    model = CategoricalMixture().fit([["a", 1], ["c", 3], ["b", 2]], sample_weight=[0, 1, 3])
    assert [categories.tolist() for categories in model.categories_] == [["b", "c"], [2, 3]]
    assert_allclose(model.probs_[0], [[0.75, 0.25]])


@pytest.mark.parametrize("size", [1, 50])
def test_partial_fit_learns_new_categories(size):
    rows = CATEGORICAL_ROWS.dropna().sort_values("city", kind="stable")
    model = CategoricalMixture(2, random_state=0, learning_rate="count")
    for start in range(0, len(rows), size):
        model.partial_fit(rows[start : start + size])
    assert_array_equal(model.categories_[2], CITIES)
    assert_allclose(model.weights_ @ model.probs_[2], rows.city.value_counts(normalize=True)[CITIES], atol=0.02)


@pytest.mark.parametrize("input_format", [*FRAME_FORMATS, "dask"])
def test_impute_preserves_container_and_types(input_format, tmp_path):
    rows = CATEGORICAL_ROWS.set_axis(np.arange(len(CATEGORICAL_ROWS)) * 2)
    model, X = fit_model(rows), convert_to_format(input_format, rows, tmp_path)
    filled = model.impute(X)
    assert type(filled) is type(X)
    if input_format == "dask":
        filled, X = filled.compute(), X.compute()
    if input_format in ("pandas", "dask"):
        pd.testing.assert_frame_equal(filled.mask(X.isna()), X)
    else:
        assert filled.schema == X.schema
        filled = filled.to_pandas()
    assert_array_equal(
        convert_to_objects(filled), capture_single_warning(lambda: model.impute(convert_to_objects(rows)))[0]
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_impute_into_untyped_column(frame):
    model = fit_model(frame({"a": ["x", "y"] * 9, "b": ["u", "v"] * 9}))
    assert np.asarray(model.impute(frame({"a": ["y"], "b": [None]}))).tolist() == [["y", "v"]]
    assert np.asarray(model.impute(frame({"a": ["y"], "b": [np.nan]}))).tolist() == [["y", "v"]]


def test_dask_array_of_strings():
    rows = convert_to_objects(CATEGORICAL_ROWS)
    X = da.from_array(rows, (70, 2))
    assert_array_equal(fit_model(X).impute(X).compute(), fit_model(rows).impute(rows))


def test_scan_excludes_names_and_dates_and_reuses_fitted_columns(tmp_path):
    rows = CATEGORICAL_ROWS.assign(
        name=[f"n{i}" for i in range(300)], day=[f"2020-01-{i % 28 + 1:02}" for i in range(300)]
    )
    with pytest.warns(UserWarning, match=r"'day' .* \(date\)"):
        model = fit_model(convert_to_format("csv", rows, tmp_path))
    assert list(model.feature_names_in_) == list(CATEGORICAL_ROWS)
    assert_array_equal(model.predict(convert_to_format("csv", rows[:3], tmp_path)), model.predict(CATEGORICAL_ROWS[:3]))


def test_numeric_codes_with_late_string(tmp_path):
    (tmp_path / "t.csv").write_text("children,pet\n" + "0,cat\n1,dog\n02,cat\n" * 1000 + "3+,dog\n" * 3)
    model = fit_model(fastem.scan(tmp_path / "t.csv"))
    assert model.categories_[0].tolist() == ["0", "02", "1", "3+"]
    (tmp_path / "new.csv").write_text("children,pet\n02,cat\n1,dog\n")
    new = pd.DataFrame({"children": ["02", "1"], "pet": ["cat", "dog"]})
    assert_allclose(model.score_samples(fastem.scan(tmp_path / "new.csv")), model.score_samples(new))


def test_scan_is_decoded_once(tmp_path):
    X = convert_to_format("csv", CATEGORICAL_ROWS, tmp_path)
    model = fit_model(X)
    descriptors = X._encoding_cache.data.values
    model.predict(X)
    assert X._encoding_cache.data.values is descriptors


@pytest.mark.parametrize("input_format", ["polars", "arrow", "dask", "csv", "parquet", "tables"])
def test_fit_groups_with_strings(input_format, tmp_path):
    rows = CATEGORICAL_ROWS.assign(shop=np.arange(300) % 2)
    estimator = CategoricalMixture(2, random_state=0)
    if input_format == "tables":
        fits = fastem.fit_groups(estimator, [CATEGORICAL_ROWS[0::2], pl.from_pandas(CATEGORICAL_ROWS[1::2])])
    else:
        X = convert_to_format(input_format, rows, tmp_path)
        fits = fastem.fit_groups(estimator, X, "shop")
        assert_array_equal(fits.predict(X), fits.labels_)
    assert fits[1].lower_bound_ == pytest.approx(fit_model(CATEGORICAL_ROWS[1::2]).lower_bound_)


def test_dask_frame_with_unknown_lengths():
    X = dd.from_pandas(CATEGORICAL_ROWS, 4)
    X = X[X.plan != "pro"]
    assert fit_model(X).categories_[0].tolist() == ["basic", "plus"]


def test_pandas_intervals_and_periods():
    bands = pd.cut([1, 2, 8, np.nan, 2], [0, 5, 10])
    rows = pd.DataFrame({"band": bands, "month": pd.PeriodIndex(["2020-01"] * 4 + [None], freq="M")})
    model = CategoricalMixture().fit(rows)
    assert [categories.tolist() for categories in model.categories_] == [["(0, 5]", "(5, 10]"], ["2020-01"]]
    assert model.impute(rows).band.equals(rows.band.fillna(bands[0]))


def test_category_normalization_in_files(tmp_path):
    model = fit_model(CATEGORICAL_ROWS)
    decomposed = CATEGORICAL_ROWS.assign(city=CATEGORICAL_ROWS.city.cat.rename_categories({"Kyōto": "Kyo\u0304to"}))
    assert_allclose(
        model.score_samples(convert_to_format("csv", decomposed, tmp_path)), model.score_samples(CATEGORICAL_ROWS)
    )
    with pytest.warns(UserWarning, match="'plan' has both 'PRO' and 'pro'"):
        fit_model(convert_to_format("csv", CATEGORICAL_ROWS.replace({"plan": {"plus": "PRO"}}), tmp_path))


def test_scan_iteration_yields_requested_string_columns(tmp_path):
    rows = fastem.scan(
        convert_to_format("csv", CATEGORICAL_ROWS, tmp_path).paths, ["plan", "member", "visits"], chunk_rows=70
    )
    assert rows.shape == (300, 3)
    assert_array_equal(np.vstack(list(rows)), convert_to_objects(CATEGORICAL_ROWS[["plan", "member", "visits"]]))


@pytest.mark.parametrize("input_format", [*FRAME_FORMATS, "dask"])
def test_gaussian_impute_promotes_integer_column(input_format, tmp_path):
    rows = make_customers()[0][["age", "visits"]]
    X = convert_to_format(input_format, rows, tmp_path)
    model = fastem.GaussianMixture().fit(X)
    filled = model.impute(X)
    assert type(filled) is type(X)
    expected = capture_single_warning(lambda: model.impute(rows.to_numpy(float, na_value=np.nan)))[0]
    assert_allclose(np.asarray(filled, float), expected)
