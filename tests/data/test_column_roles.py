"""One table has the same features, column types and fit in every input format."""

import decimal
import json
import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import fastem
from fastem import CategoricalMixture, GaussianMixture, KMeans, KMedoids, MixedMixture

from ..cli_helpers import try_fit
from ..mixed_data import FRAME_FORMATS, convert_to_format

TABLE_FORMATS = [*FRAME_FORMATS, "dask", "csv", "parquet", "xlsx"]
N_ROWS = 120
LABELS = np.arange(N_ROWS) % 2
ROWS = np.random.default_rng(0).normal(8 * LABELS[:, None], 1, (N_ROWS, 2)).round(3)
FRAME = pd.DataFrame(ROWS, columns=["a", "b"])


class FrameSubclass(pd.DataFrame):
    @property
    def _constructor(self):
        return FrameSubclass


def make_random_table(seed):
    """Return a random frame, the expected `columns_` of a `MixedMixture`, and the columns that it must exclude."""
    rng = np.random.default_rng(seed)
    n_rows = int(rng.integers(80, 200))
    labels = rng.integers(2, size=n_rows)

    def draw_flags():
        return rng.random(n_rows) < 0.15 + 0.7 * labels

    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(40, size=n_rows), "D")
    gaussian = {"mass": rng.normal(9 * labels).round(3), "rating": rng.integers(1, 4, n_rows) + 2 * labels}
    categorical = {
        "plan": np.where(draw_flags(), "plus", rng.choice(["basic", "früh"], n_rows)),
        "member": draw_flags(),
        "flag": draw_flags().astype(int),
        "sex": draw_flags() + 1.0,
        "dish": np.where(draw_flags(), "rice", None),
        "size": pd.Categorical.from_codes(draw_flags() + rng.integers(2, size=n_rows), list("SML"), ordered=True),
    }
    excluded = {
        "customer_id": rng.integers(1000, 5000, n_rows),
        "position": np.arange(n_rows) + 1,
        "name": [f"person {index}" for index in range(n_rows)],
        "signup": days.strftime("%Y-%m-%d"),
        "visit": days,
        "lap": [f"00:{minute:02}:30" for minute in rng.integers(30, size=n_rows)],
        "discount": np.full(n_rows, np.nan),
    }
    columns = gaussian | categorical | excluded
    names = [str(name) for name in rng.permutation(list(columns)) if name == "mass" or rng.random() < 0.7]
    frame = pd.DataFrame({name: columns[name] for name in names})
    for name in sorted({"rating", "plan", "sex"}.intersection(names)):
        frame[name] = frame[name].mask(rng.random(n_rows) < 0.1)
    by_type = {"gaussian": gaussian, "categorical": categorical, "poisson": ()}
    expected = {key: [name for name in names if name in members] for key, members in by_type.items()}
    return frame, expected, set(excluded).intersection(names)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*is left out")
@pytest.mark.parametrize("seed", range(4))
def test_random_table_gives_same_schema_and_fit_in_every_format(seed, tmp_path):
    frame, expected_columns, expected_exclusions = make_random_table(seed)
    reference = MixedMixture(2, random_state=0).fit(frame)
    for input_format in TABLE_FORMATS:
        X = convert_to_format(input_format, frame, tmp_path)
        fitted = MixedMixture(2, random_state=0).fit(X)
        fastem.save(fitted, tmp_path / "model")
        for model in (fitted, fastem.load(tmp_path / "model")):
            assert model.columns_ == expected_columns, input_format
            assert set(model.excluded_columns_) == expected_exclusions, input_format
            assert list(map(list, model.categories_)) == list(map(list, reference.categories_)), input_format
            assert_allclose(model.score_samples(frame), reference.score_samples(frame), atol=1e-3)
        assert_allclose(np.asarray(model.score_samples(X)), model.score_samples(frame))


@pytest.mark.parametrize("input_format", [*FRAME_FORMATS, "dask"])
@pytest.mark.parametrize("estimator", [MixedMixture(2), KMedoids(2, metric="gower")], ids=["mixed", "gower"])
def test_frame_exclusions_warn_and_apply_to_prediction(estimator, input_format, tmp_path):
    frame = FRAME.assign(id=np.arange(N_ROWS), wait=pd.to_timedelta(ROWS[:, 0].round(), "s"))
    X = convert_to_format(input_format, frame, tmp_path)
    with pytest.warns(UserWarning, match="is left out") as caught:
        model = estimator.set_params(random_state=0).fit(X)
    assert [str(warning.message).split("'")[1] for warning in caught] == ["id", "wait"]
    assert adjusted_rand_score(LABELS, np.asarray(model.predict(X))) == 1
    assert_array_equal(model.predict(FRAME), model.predict(frame))


@pytest.mark.parametrize("input_format", ["pandas", "dask"])
def test_grouped_fit_excludes_identifier(input_format, tmp_path):
    X = convert_to_format(input_format, FRAME.assign(id=np.arange(N_ROWS), shop_id=np.arange(N_ROWS) // 60), tmp_path)
    with pytest.warns(UserWarning, match="'id' of X is left out"):
        fits = fastem.fit_groups(MixedMixture(2, random_state=0), X, "shop_id")
    assert list(fits.feature_names_in_) == ["a", "b"]
    assert_array_equal(fits.predict(X), fits.labels_)


def test_first_batch_keeps_empty_and_many_valued_columns():
    frame = FRAME.assign(late=np.nan, state=[f"state {index % 25}" for index in range(N_ROWS)], id=np.arange(N_ROWS))
    with pytest.warns(UserWarning) as caught:
        model = MixedMixture(2, random_state=0).partial_fit(frame[:32])
    assert "'id' of X is left out" in str(caught[0].message)
    assert list(model.feature_names_in_) == ["a", "b", "late", "state"]


def test_impute_keeps_excluded_columns():
    frame = FRAME.assign(b=FRAME.b.mask(np.arange(N_ROWS) == 1))
    frame.insert(0, "id", np.arange(N_ROWS))
    with pytest.warns(UserWarning, match="'id' of X is left out"):
        filled = MixedMixture(2, random_state=0).fit(frame).impute(frame)
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame)
    assert filled.b[1] == pytest.approx(8, abs=0.5)


def test_identifier_is_kept_if_named_or_if_columns_are_positional():
    frame = FRAME.assign(id=np.arange(N_ROWS))
    with warnings.catch_warnings(action="error"):
        assert MixedMixture(1, {"poisson": "id"}).fit(frame).n_features_in_ == 3
    for estimator in (MixedMixture(1, {"gaussian": [0]}), KMeans(2)):
        with pytest.warns(UserWarning, match="'id' of X is fitted"):
            assert estimator.fit(frame).n_features_in_ == 3


def test_restarting_pandas_index_is_excluded(tmp_path):
    pd.concat([FRAME[:40], FRAME[:40], FRAME[:40]]).sample(frac=1, random_state=0).to_csv(tmp_path / "data.csv")
    assert fastem.scan(tmp_path / "data.csv").columns == ["a", "b"]
    frame = pd.read_csv(tmp_path / "data.csv").assign(index=np.arange(N_ROWS) % 30)
    with pytest.warns(UserWarning, match="is left out"):
        assert list(MixedMixture().fit(frame).excluded_columns_) == ["Unnamed: 0", "index"]


@pytest.mark.parametrize("input_format", ["pandas", "objects", "dask", "csv"])
def test_checkbox_columns_separate_classes(input_format, tmp_path):
    rng = np.random.default_rng(0)
    is_checked = rng.random((N_ROWS, 6)) < np.where(LABELS[:, None] == np.arange(6) % 2, 0.9, 0.1)
    frame = pd.DataFrame(np.where(is_checked, "yes", None)).add_prefix("dish")[is_checked.any(axis=1)]
    X = convert_to_format(input_format, frame, tmp_path)
    model = CategoricalMixture(2, random_state=0).fit(X)
    expected = CategoricalMixture(2, random_state=0).fit(frame.notna())
    assert_allclose(np.asarray(model.score_samples(X)), expected.score_samples(frame.notna()), atol=1e-3)


@pytest.mark.parametrize(
    ("input_format", "categories"),
    [
        *((name, list("GFEDCBA")) for name in ("pandas", "arrow", "enum", "dask", "parquet")),
        ("pandas", [9, 1, 2, 50, 4, 5, 6]),
    ],
)
def test_gower_compares_ordered_categories_by_rank(input_format, categories, tmp_path):
    codes = np.array([1, 2, 2, 4, 5, 5, 6, 6])
    frame = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, categories, ordered=True)})
    if input_format == "enum":
        X = pl.DataFrame({"grade": frame.grade.tolist()}, {"grade": pl.Enum(categories)})
    else:
        X = convert_to_format(input_format, frame, tmp_path)
    fastem.save(KMedoids(2, metric="gower", random_state=0).fit(X), tmp_path / "model")
    model = fastem.load(tmp_path / "model")
    medoid_codes = codes[model.medoid_indices_]
    assert_allclose(np.asarray(model.transform(X)), abs(codes[:, None] - medoid_codes) / 5)
    assert_allclose(model.transform(pd.DataFrame({"grade": categories})), abs(np.arange(7)[:, None] - medoid_codes) / 5)


def test_declared_categorical_column_accepts_rare_strings(tmp_path):
    ranks = [str(index % 25 + 1) for index in range(N_ROWS - 2)] + ["12a", "12b"]
    FRAME.assign(rank=ranks).to_csv(tmp_path / "data.csv", index=False)
    model = MixedMixture(2, {"categorical": "rank"}).fit(fastem.scan(tmp_path / "data.csv"))
    assert set(model.categories_[0]) == set(ranks)
    process = try_fit(tmp_path, None, "--model", "mixed", "--categorical", "rank", "--json", name="data.csv")
    assert set(json.loads(process.stdout)["summary"]["columns"][2]["levels"]) == set(ranks)


def test_frame_subclass_is_read_and_imputed_as_a_frame():
    frame = FrameSubclass(FRAME.assign(code=pd.Categorical(np.arange(N_ROWS) % 3)))
    model = MixedMixture(2, random_state=0).fit(frame)
    assert model.columns_["categorical"] == ["code"]
    assert isinstance(model.impute(frame.assign(a=np.nan)), FrameSubclass)


@pytest.mark.parametrize("estimator_class", [GaussianMixture, MixedMixture])
@pytest.mark.parametrize("is_dask", [False, True])
@pytest.mark.parametrize("dtype", [pd.ArrowDtype(pa.decimal128(9, 3)), object], ids=["decimal", "object"])
def test_decimals_with_pandas_na(dtype, is_dask, estimator_class):
    frame = FRAME.assign(a=pd.Series([pd.NA, *(decimal.Decimal(f"{value:.3f}") for value in ROWS[1:, 0])], dtype=dtype))
    with dask.config.set({"dataframe.convert-string": False}):
        model = estimator_class(2, random_state=0).fit(dd.from_pandas(frame, 2) if is_dask else frame)
    expected = estimator_class(2, random_state=0).fit(FRAME.assign(a=np.r_[np.nan, ROWS[1:, 0]]))
    assert_allclose(model.means_, expected.means_, atol=1e-4)


def test_numpy_string_dtype_holds_categories():
    X = np.array([["01", "1"], ["1", "2"], [None, "2"]] * 9, np.dtypes.StringDType(na_object=None))
    assert CategoricalMixture(2, random_state=0).fit(X).categories_[0].tolist() == ["01", "1"]


VECTOR_COLUMNS = {
    "list": lambda: pa.array(ROWS.tolist()),
    "tensor": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS),
    "spark": lambda: pa.array([{"type": 0, "size": 2, "indices": [0, 1], "values": row} for row in ROWS.tolist()]),
}


@pytest.mark.parametrize("estimator_class", [GaussianMixture, MixedMixture])
@pytest.mark.parametrize("input_format", [*FRAME_FORMATS, "dask"])
@pytest.mark.parametrize("vector_type", VECTOR_COLUMNS)
def test_vector_types_in_frames(vector_type, input_format, estimator_class, tmp_path):
    table = pa.table({"v": VECTOR_COLUMNS[vector_type]()})
    if (vector_type, input_format) == ("tensor", "dask"):
        pytest.skip("Dask's read_parquet rejects Arrow's tensor extension")
    pq.write_table(table, tmp_path / "data.parquet")
    X = {
        "arrow": lambda: table,
        "pandas": table.to_pandas,
        "polars": lambda: pl.from_arrow(table),
        "dask": lambda: dd.read_parquet(tmp_path / "data.parquet"),
    }[input_format]()
    model = estimator_class(2, random_state=0).fit(X)
    assert list(model.feature_names_in_) == ["v[0]", "v[1]"]
    assert_allclose(model.means_, estimator_class(2, random_state=0).fit(ROWS).means_, atol=1e-6)
    assert adjusted_rand_score(LABELS, np.asarray(model.predict(X))) == 1


@pytest.mark.parametrize("value", [{"x": 1.5}, ["tag"], b"\xff"], ids=repr)
def test_unsupported_type_in_frame_warns_or_raises(value):
    frame = FRAME.assign(other=[value] * N_ROWS)
    with pytest.warns(UserWarning, match="'other'.*unsupported type"):
        MixedMixture().fit(frame)
    with pytest.raises((TypeError, ValueError), match="'other'"):
        KMeans(2).fit(frame)
