"""Group keys stay exact, and `fit_groups` checks row indices, column labels and arguments."""

import datetime
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fastem

GROUP_SIZE = 4
X = np.random.default_rng(0).normal(size=(200, 2)) * [1, 10]
GROUPS = np.arange(200) % 2


def make_adjacent_keys(key_type, rng):
    """Return three sorted keys that a lossy conversion would merge, in the container that `key_type` names."""
    integers = int(rng.integers(2**60, 2**61)) + np.arange(3)
    match key_type:
        case "int64":
            return integers
        case "uint64":
            return integers.astype(np.uint64)
        case "large uint64":
            return integers.astype(np.uint64) + np.uint64(2**63)
        case "large integer list":
            return [value + 2**63 for value in integers.tolist()]
        case "timestamps":
            return pd.to_datetime(integers, unit="ns")
        case "timestamp list":
            return list(pd.to_datetime(integers, unit="ns", utc=True).tz_convert("Asia/Tokyo"))
        case "duration list":
            return list(pd.to_timedelta(integers, unit="ns"))
        case "bytes":
            return [b"\xff", b"\xff\0", b"\xff\0\0"]
    return ["007", "7", "7\0"]


@pytest.mark.parametrize(
    "key_type",
    [
        *("int64", "uint64", "large uint64", "large integer list"),
        *("timestamps", "timestamp list", "duration list", "bytes", "strings"),
    ],
)
def test_adjacent_keys_select_their_groups(key_type, tmp_path):
    rng = np.random.default_rng(0)
    keys, codes = make_adjacent_keys(key_type, rng), rng.permutation(np.arange(3).repeat(GROUP_SIZE))
    row_keys = [keys[code] for code in codes] if isinstance(keys, list) else keys[codes]
    labels = np.zeros(len(codes), int)
    labels[np.unique(codes, return_index=True)[1]] = 1
    rows = 10.0 * codes[:, None] + labels[:, None]
    fitted = fastem.fit_groups(fastem.KMeans(2, random_state=0), rows, row_keys)
    fastem.save(fitted, tmp_path / "fits.fastem")
    for fits in (fitted, fastem.load(tmp_path / "fits.fastem")):
        for requested in (list(keys), list(fits)):
            assert [fits[key].cluster_centers_[0, 0] for key in requested] == pytest.approx([0, 10, 20])
        np.testing.assert_array_equal(fits.predict(rows, row_keys), labels)


@pytest.mark.parametrize(
    ("key", "other_key"),
    [
        (2**60 + 1, float(2**60)),
        (np.uint64(2**64 - 1), -1),
        (float(2**60), 2**60 + 1),
        ("007", 7),
        (7, "007"),
        (np.datetime64("2020-01-01"), datetime.datetime(2020, 1, 1, 12)),
    ],
)
def test_similar_key_is_not_found(key, other_key):
    fits = fastem.fit_groups(fastem.KMeans(1), X, np.array([key] * len(X)))
    assert key in fits
    assert other_key not in fits
    with pytest.warns(UserWarning, match="not in the fit"):
        assert fits.predict(X[:1], [other_key]).tolist() == [-1]


def test_nanosecond_keys_match_their_strings():
    keys = pd.to_datetime(10**18 + 10 * GROUPS, unit="ns")
    fits = fastem.fit_groups(fastem.KMeans(2, random_state=0), X, keys)
    np.testing.assert_array_equal(fits.predict(X, list(map(str, keys))), fits.labels_)


def test_long_key_does_not_multiply_memory(tmp_path):
    rows, keys = np.zeros((4000, 2)), [str(index) for index in range(4000)]
    fastem.save(fastem.fit_groups(fastem.KMeans(1), rows, keys), tmp_path / "fits.fastem")
    keys[0] = "x" * 10_000  # 160 MB if every key is padded to this length
    tracemalloc.start()
    try:
        fastem.save(fastem.fit_groups(fastem.KMeans(1), rows, keys), tmp_path / "fits.fastem")
        labels = fastem.load(tmp_path / "fits.fastem").predict(rows[:2], [1.0, 2.0])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert labels.tolist() == [0, 0]
    assert peak_bytes < 30e6


@pytest.mark.parametrize("estimator_class", [fastem.KMeans, fastem.GaussianMixture, fastem.KMedoids])
def test_reordered_integer_labels_raise(estimator_class, tmp_path):
    frame = pd.DataFrame(X).assign(shop=GROUPS)
    fastem.save(fastem.fit_groups(estimator_class(2, random_state=0), frame, "shop"), tmp_path / "fits.fastem")
    fits = fastem.load(tmp_path / "fits.fastem")
    np.testing.assert_array_equal(fits.predict(frame[["shop", 0, 1]]), fits.labels_)
    np.testing.assert_array_equal(fits.predict(X, GROUPS), fits.labels_)
    with pytest.raises(ValueError, match="order 0, 1, not 1, 0"):
        fits.predict(frame[[1, 0, "shop"]])
    with pytest.raises(ValueError, match="order"):
        fits[0].predict(frame[[1, 0]])


def test_datasets_with_reordered_integer_labels_raise():
    with pytest.raises(ValueError, match="order 0, 1, not 1, 0"):
        fastem.fit_groups(fastem.KMeans(2), [pd.DataFrame(X), pd.DataFrame(X)[[1, 0]]])


@pytest.mark.parametrize("parameter", ["groups", "sample_weight", "y"])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_series_with_another_index_raises(parameter, is_lazy):
    frame = pd.DataFrame(X, columns=["a", "b"])
    columns = {"groups": pd.Series(GROUPS), "sample_weight": pd.Series(1.0 + GROUPS), "y": frame["a"] + GROUPS}
    rows = dd.from_pandas(frame, 2) if is_lazy else frame
    assert len(fastem.fit_groups(fastem.BayesianRidge(), rows, **columns)) == 2
    columns[parameter] = columns[parameter].sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match=f"index of {parameter} differs"):
        fastem.fit_groups(fastem.BayesianRidge(), rows, **columns)


def test_predict_checks_the_index_of_its_keys():
    frame, keys = pd.DataFrame(X), pd.Series(GROUPS)
    with pytest.raises(ValueError, match="index of groups differs"):
        fastem.fit_groups(fastem.KMeans(2), frame, keys).predict(frame[::-1], keys)


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        ("GaussianMixture", "means_init", np.eye(2, 3)),
        ("GaussianMixture", "weights_init", [0.5, 0.6]),
        ("GaussianMixture", "precisions_init", np.zeros((2, 2, 2))),
        ("BayesianGaussianMixture", "mean_prior", [0.0]),
        ("StudentMixture", "means_init", np.eye(3, 2)),
        ("KMeans", "init", np.eye(2, 3)),
        ("MiniBatchKMeans", "init", np.eye(2, 3)),
        ("KMedoids", "init", np.eye(2, 3)),
        ("KMedoids", "metric", "unknown"),
        ("MixedMixture", "columns", {"categorical": [5]}),
    ],
)
def test_wrong_argument_raises(name, parameter, value):
    with pytest.raises(ValueError, match=parameter):
        fastem.fit_groups(getattr(fastem, name)(2, **{parameter: value}), X, GROUPS)


def test_groups_do_not_repeat_warnings():
    weights = np.random.default_rng(0).integers(500, 2000, len(X))
    with pytest.warns(UserWarning, match="weight_type") as records:
        fastem.fit_groups(fastem.StudentMixture(random_state=0), X, GROUPS, n=[1, 2], sample_weight=weights)
    assert len(records) == 1


def test_small_groups_are_failures_despite_a_valid_argument():
    fits = fastem.fit_groups(fastem.GaussianMixture(2, means_init=np.eye(2)), X[:2], [0, 1])
    assert list(fits.failures_) == [0, 1]
