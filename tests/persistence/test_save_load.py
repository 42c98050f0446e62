import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import fastem

from ..estimator_helpers import ALL_ESTIMATORS, compute_output, make_data, make_estimator
from ..oracles import COVARIANCE_TYPES, DTYPES

FORMAT_1_DIRECTORY = Path(__file__).parent / "format1"


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", [*ALL_ESTIMATORS, *COVARIANCE_TYPES[1:]])
def test_loaded_model_predicts_exactly_and_resumes(name, dtype, tmp_path):
    options, name = ({"covariance_type": name}, "GaussianMixture") if name in COVARIANCE_TYPES else ({}, name)
    rows, y = make_data(name)
    X, model = pd.DataFrame(rows.astype(dtype), columns=list("abcdef")), make_estimator(name, **options)
    has_partial_fit = hasattr(model, "partial_fit")
    fastem.save(model.partial_fit(X[:25], y[:25]) if has_partial_fit else model.fit(X), tmp_path / "model")
    loaded = fastem.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert {key for key in vars(loaded) if key.endswith("_")} == {key for key in vars(model) if key.endswith("_")}
    assert_array_equal(compute_output(loaded, X), compute_output(model, X))
    for part in (slice(25, 27), slice(27, 590), slice(590, 600)) if has_partial_fit else ():
        fastem.save(loaded.partial_fit(X[part], y[part]), tmp_path / "model")
        loaded = fastem.load(tmp_path / "model")
        model.partial_fit(X[part], y[part])
        if not hasattr(model, "sample"):
            assert_array_equal(compute_output(loaded, X), compute_output(model, X))
    if hasattr(model, "sample"):  # a loaded mixture lacks the stream's rows, so it continues with other bits
        assert loaded.score(X) == pytest.approx(model.score(X), abs=0.1)
        fastem.save(model, tmp_path / "model")
        assert_array_equal(fastem.load(tmp_path / "model").sample(5)[0], model.sample(5)[0])


@pytest.mark.parametrize("name", sorted(path.stem for path in FORMAT_1_DIRECTORY.glob("*.fastem")))
def test_format_1_loads(name):
    """These fixtures represent files saved by users: never regenerate them."""
    model, expected = (
        fastem.load(FORMAT_1_DIRECTORY / f"{name}.fastem"),
        json.loads((FORMAT_1_DIRECTORY / "expected.json").read_text())[name],
    )
    X = np.array(expected["X"])
    assert_allclose(compute_output(model, X), expected["output"], rtol=1e-9)
    if hasattr(model, "partial_fit"):
        assert_allclose(compute_output(model.partial_fit(X, X[:, 0]), X), expected["after_partial_fit"], rtol=1e-7)


def rewrite_archive(source, target, transform_member):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, transform_member(name, old.read(name)))
    return target


def test_foreign_damaged_and_newer_files(tmp_path):
    valid_path, path = FORMAT_1_DIRECTORY / "GaussianMixture.fastem", tmp_path / "file"
    corrupted = valid_path.read_bytes().replace(b"NUMPY", b"NUMPI", 1)
    for content, message in [
        (b"", "not a fastem"),
        (pickle.dumps(1), "not a fastem"),
        (valid_path.read_bytes()[:-40], "damaged"),
        (corrupted, "damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            fastem.load(path)
    np.savez(tmp_path / "other.npz", a=1)
    with pytest.raises(ValueError, match="not a fastem"):
        fastem.load(tmp_path / "other.npz")
    with pytest.raises(ValueError, match="version 4, which is newer"):
        fastem.load(
            rewrite_archive(valid_path, path, lambda _, content: content.replace(b'"version": 1', b'"version": 4'))
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL_ESTIMATORS)
def test_corrupt_array_is_rejected_or_unused(name, tmp_path):
    """With any one array replaced, `load` raises ValueError or the model's output is unchanged."""
    valid_path, X = FORMAT_1_DIRECTORY / f"{name}.fastem", make_data(name, 9, 3)[0]
    if not valid_path.exists():  # the estimator is newer than format 1
        valid_path = tmp_path / "good"
        fastem.save(make_estimator(name).fit(make_data(name, 200, 3)[0]), valid_path)
    n_rejected = 0
    for wrong in (np.ones((1, 1)), np.full(3, np.nan)):
        np.save(tmp_path / "wrong.npy", wrong)
        for member in zipfile.ZipFile(valid_path).namelist()[1:]:
            content = {member: (tmp_path / "wrong.npy").read_bytes()}
            try:
                model = fastem.load(rewrite_archive(valid_path, tmp_path / "file", content.get))
            except ValueError as error:
                n_rejected += "damaged" in str(error)
            else:
                assert_array_equal(compute_output(model, X), compute_output(fastem.load(valid_path), X))
    assert n_rejected


def test_failed_save_preserves_existing_file(tmp_path):
    X, path = make_data("KMedoids", 30)[0], tmp_path / "model"
    path.write_text("old")
    with pytest.raises(TypeError, match="pickle"):
        fastem.save(fastem.KMedoids(2, metric=lambda a, b: abs(a - b).sum()).fit(X), path)
    with pytest.raises(NotFittedError):
        fastem.save(fastem.KMeans(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_from_parameters_string_and_precomputed_models(tmp_path):
    from_params = fastem.GaussianMixture.from_parameters([1], [[0]], [[[1]]], learning_rate=fastem.RobbinsMonro(2))
    categorical = fastem.CategoricalMixture(1).fit([["a", 1], ["b", 2]])
    precomputed = fastem.KMedoids(1, metric="precomputed").fit(1 - np.eye(2))
    for model, X in ((from_params, [[0.5]]), (categorical, [["b", 1]]), (precomputed, [[3, 4]])):
        fastem.save(model, tmp_path / "model")
        assert_array_equal(compute_output(fastem.load(tmp_path / "model"), X), compute_output(model, X))
