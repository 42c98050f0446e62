"""Numeric columns with two distinct values, which `MixedMixture` models as categorical."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastem
from fastem import MixedMixture

from ..mixed_data import INPUT_FORMATS, convert_to_format

FLAGS = [f"flag{index}" for index in range(6)]


def make_indicators(seed=0, n_rows=600, values=(0, 1)):
    """Return two classes in six indicators, coded as `values`, and one Gaussian column; and the labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=n_rows)
    frame = pd.DataFrame({name: np.take(values, rng.random(n_rows) < 0.1 + 0.7 * labels) for name in FLAGS})
    return frame.assign(age=rng.normal(40 + 5 * labels, 8).round(2)), labels


@pytest.mark.parametrize("input_format", [*INPUT_FORMATS, "array"])
def test_indicators_fit_as_booleans_do(input_format, tmp_path):
    frame, _ = make_indicators()
    X = frame.to_numpy() if input_format == "array" else convert_to_format(input_format, frame, tmp_path)
    model = MixedMixture(2, random_state=0).fit(X)
    expected = MixedMixture(2, random_state=0).fit(frame.astype(dict.fromkeys(FLAGS, bool)))
    assert len(model.columns_["categorical"]) == 6
    assert model.lower_bound_ == pytest.approx(expected.lower_bound_, abs=1e-4)


@pytest.mark.parametrize(("seed", "values"), list(enumerate([(0, 1), (1, 2), (-1, 1), (0.5, 2.25)])))
def test_select_impute_and_sample_keep_the_values(seed, values, tmp_path):
    frame, labels = make_indicators(seed, values=values)
    fastem.save(fastem.select(MixedMixture(random_state=0), frame, range(1, 4)).best_, tmp_path / "model")
    model = fastem.load(tmp_path / "model")
    assert (model.n_components, model.columns_["categorical"]) == (2, FLAGS)
    assert adjusted_rand_score(labels, model.predict(frame)) > 0.8
    assert set(model.impute(frame.assign(flag0=np.nan)).flag0) == set(values)
    assert set(model.sample(200)[0][:, :6].ravel()) == set(values)


def test_arguments_override_the_inference():
    frame, _ = make_indicators()
    assert MixedMixture(2, {"gaussian": "flag1"}).fit(frame).columns_["gaussian"] == ["flag1", "age"]
    assert MixedMixture(2, means_init=frame[:2].to_numpy()).fit(frame).columns_["categorical"] == []
    assert MixedMixture(2, means_init=[[40], [45]]).fit(frame).columns_["categorical"] == FLAGS


@pytest.mark.parametrize("input_format", ["pandas", "csv", "dask"])
def test_third_value_in_last_row_counts_unless_its_weight_is_zero(input_format, tmp_path):
    frame, _ = make_indicators()
    frame.loc[599, "flag0"] = 2
    X = convert_to_format(input_format, frame, tmp_path)
    assert MixedMixture().fit(X).columns_["gaussian"] == ["flag0", "age"]
    assert MixedMixture().fit(X, sample_weight=np.arange(600) < 599).columns_["gaussian"] == ["age"]


def test_grouped_fit_has_categorical_indicators():
    frame, _ = make_indicators()
    frame.loc[::2, "flag0"] = 0
    fits = fastem.fit_groups(MixedMixture(2, random_state=0), frame, np.arange(600) % 2)
    assert [model.columns_["categorical"] for model in fits.values()] == [FLAGS, FLAGS]


@pytest.mark.slow
@pytest.mark.parametrize(("batch_size", "is_saved"), [(1, False), (20, False), (300, False), (300, True)])
def test_stream_converts_column_with_third_value_to_gaussian(batch_size, is_saved, tmp_path):
    frame, labels = make_indicators(n_rows=1500 if batch_size > 1 else 400)
    n_rows, rng = len(frame), np.random.default_rng(1)
    frame["rating"] = np.where(np.arange(n_rows) < n_rows * 0.4, rng.integers(2, size=n_rows), rng.normal(size=n_rows))
    model = MixedMixture(2, random_state=0, learning_rate="count")  # no forgetting, so the mean is that of all rows
    for start in range(0, n_rows, batch_size):
        model.partial_fit(frame[start : start + batch_size])
        if is_saved:
            fastem.save(model, tmp_path / "model")
            model = fastem.load(tmp_path / "model")
    assert model.columns_ == {"gaussian": ["age", "rating"], "categorical": FLAGS, "poisson": []}
    assert_allclose(model.weights_ @ model.means_[:, 1], frame.rating.mean(), atol=0.2)
    assert adjusted_rand_score(labels, model.predict(frame)) > 0.8


@pytest.mark.parametrize("estimator_class", [fastem.KMeans, fastem.GaussianMixture, MixedMixture])
def test_sample_weight_is_routed_without_a_request(estimator_class):
    X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([0, 8], [60, 40])[:, None]
    pipeline = make_pipeline(StandardScaler(), estimator_class(2, random_state=0))
    with sklearn.config_context(enable_metadata_routing=True):
        labels = pipeline.fit(X, sample_weight=np.repeat([1.0, 3.0], [60, 40])).predict(X)
    assert_array_equal(labels, np.repeat([1, 0], [60, 40]))  # numbered by decreasing total weight
