"""Files that release 0.2.0 saved. They represent users' files: never regenerate them."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import fastem
from fastem.persistence.archive import decode_description, read_archive

from .saved_files import OUTPUT_TOL, UPDATE_TOL, assert_output_matches, get_directory, load_case, read_expected

DIRECTORY = get_directory(2)
EXPECTED = read_expected(2)
NAMES = sorted(path.stem for path in DIRECTORY.glob("*.fastem"))
GROUPED_NAMES = [name for name in NAMES if name.startswith("groups-")]
SINGLE_NAMES = [name for name in NAMES if name not in GROUPED_NAMES]
GRIDS = {
    "groups-GaussianMixture": {"n": range(2, 5), "covariance_type": ["full", "diag"]},
    "groups-StudentMixture": {"n": range(2, 4)},
}
REMOVED_KEYS = tuple(f"/stream/{key}" for key in ("params", "usual_score", "score_deviation", "homes"))  # in format 3
N_REPEATS, BATCH_ROWS = 30, 40  # give a new fit as many rows and batches as the fixtures had


def has_candidate_components(name):
    state = read_archive(DIRECTORY / f"{name}.fastem")[0]["state"]
    return bool(state.get("stream")) and len(state["stream"]["stats"]) > len(state["params"])


def test_every_fixture_has_expected_outputs():
    assert sorted(EXPECTED) == NAMES


@pytest.mark.parametrize("name", SINGLE_NAMES)
def test_model_loads_and_resumes(name):
    model, X, y = load_case(2, name)
    assert_output_matches(model, X, y, EXPECTED[name]["output"], OUTPUT_TOL)
    assert hasattr(model, "partial_fit") == ("after_partial_fit" in EXPECTED[name])
    if has_candidate_components(name):  # release 0.2.0 went on updating them separately
        arguments = (X, y) if isinstance(model, fastem.RegressionMixture) else (X,)
        scores = model.partial_fit(X, y).score_samples(*arguments)
        assert scores.mean() > np.mean(EXPECTED[name]["output"])
        # With noise, a candidate replaced a component on this batch, which needs its rows' separate statistics.
        tolerance = 1.0 if "noise" in name else 0.02
        assert scores.mean() == pytest.approx(np.mean(EXPECTED[name]["after_partial_fit"]), abs=tolerance)
    elif hasattr(model, "partial_fit"):
        assert_output_matches(model.partial_fit(X, y), X, y, EXPECTED[name]["after_partial_fit"], UPDATE_TOL)


@pytest.mark.parametrize("name", GROUPED_NAMES)
def test_grouped_fit_loads(name):
    (fits, X, y), expected = load_case(2, name), EXPECTED[name]
    assert list(fits.failures_) == expected["failures"]
    assert_array_equal(fits.predict(X, expected["groups"]), expected["labels"])
    assert_output_matches(fits["b"], X, y, expected["output"], OUTPUT_TOL)


def collect_key_paths(value, prefix=""):
    """Return the path of every dict key in a saved description. All items of a list share one path."""
    if isinstance(value, list | tuple):
        return {path for item in value for path in collect_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    return {path for key in value for path in (f"{prefix}/{key}", *collect_key_paths(value[key], f"{prefix}/{key}"))}


def read_keys(path):
    """Return the format version and all keys of a saved model, including those in its first group's record."""
    description, version = read_archive(path)
    with zipfile.ZipFile(path) as archive:
        keys = set(json.loads(archive.read("model.json"))) | collect_key_paths(description)
    groups = description.get("groups")
    if groups and groups["record_sizes"][0]:
        record = decode_description(groups["records"][: groups["record_sizes"][0]].tobytes())
        keys |= collect_key_paths(record, "record")
    return version, keys


def make_training_rows(X, y):
    """Return shuffled repeats of X and y, with noise in the float columns."""
    rng = np.random.default_rng(0)
    indices = rng.permutation(np.arange(len(X)).repeat(N_REPEATS))
    if isinstance(X, pd.DataFrame):
        rows = X.iloc[indices].copy()
        for column in rows.select_dtypes(float):
            rows[column] += rng.normal(size=len(rows))
    else:
        rows = X[indices] + rng.normal(size=X[indices].shape) if X.dtype.kind == "f" else X[indices]
    return rows, y[indices]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_new_fit_saves_the_keys_of_format_2(name, tmp_path):
    loaded, X, y = load_case(2, name)
    X, y = make_training_rows(X, y)
    if name in GROUPED_NAMES:
        model = fastem.fit_groups(loaded.estimator_, X, np.arange(len(X)) % 3, **GRIDS.get(name, {}))
    elif name.endswith("-stream"):
        model = clone(loaded)
        for start in range(0, len(X), BATCH_ROWS):
            model.partial_fit(X[start : start + BATCH_ROWS], y[start : start + BATCH_ROWS])
    else:
        model = clone(loaded).fit(X, y)
    fastem.save(model, tmp_path / "model")
    (version, keys), (_, old_keys) = read_keys(tmp_path / "model"), read_keys(DIRECTORY / f"{name}.fastem")
    assert version == 3
    assert {key for key in old_keys - keys if not key.endswith(REMOVED_KEYS)} == set()
