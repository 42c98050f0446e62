"""Online EM with noise, Student-t or regression components recovers clusters for any batch size."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastem
from benchmarks.quality import MODELS, is_recovered_by_model, make_call_problem

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
CENTERS = np.array([[0.0, 0, 0], [20, 0, 20], [0, 20, -20]])


def make_model(model_name, n_components=3, **options):
    options |= {"noise": True} if model_name == "noise" else {}
    return getattr(fastem, MODELS[model_name][1])(n_components, random_state=0, **options)


def make_fit_arguments(model_name, n_rows=600):
    """Return the positional arguments of `partial_fit`, and the true labels."""
    rng = np.random.default_rng(0)
    true_labels = rng.integers(3, size=n_rows)
    X = rng.normal(size=(n_rows, 3))
    if model_name == "regression":
        return (X, 30 * true_labels + X[:, 0] * true_labels + rng.normal(size=n_rows)), true_labels
    return (X + CENTERS[true_labels],), true_labels


def split_batches(arrays, size):
    return [[array[start : start + size] for array in arrays] for start in range(0, len(arrays[0]), size)]


def predict_labels(model, arrays):
    return model.assign(*arrays) if len(arrays) == 2 else model.predict(*arrays)


def has_recovered_clusters(model, arrays, true_labels):
    labels = predict_labels(model, arrays)
    label_mapping = np.array([np.median(labels[true_labels == cluster]) for cluster in range(3)])
    return sorted(label_mapping) == [0, 1, 2] and np.mean(labels == label_mapping[true_labels]) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("batch_size", "is_sorted"), [(7, False), (100, False), (100, True)])
@pytest.mark.parametrize("model_name", MODELS)
def test_planted_clusters_are_found(model_name, batch_size, is_sorted):
    problems = {seed: make_call_problem(model_name, seed) for seed in range(2000, 2050)}
    successes = [
        is_recovered_by_model(model_name, problem, seed, batch_size, is_sorted)
        for seed, problem in problems.items()
        if len(problem.X) < 3000
    ]
    assert np.mean(successes) >= (0.7 if (model_name, batch_size) == ("regression", 7) else 0.85)


@pytest.mark.slow
@pytest.mark.parametrize("model_name", MODELS)
def test_single_rows(model_name):
    arrays, true_labels = make_fit_arguments(model_name)
    model = make_model(model_name)
    for batch in split_batches(arrays, 1):
        model.partial_fit(*batch)
    assert has_recovered_clusters(model, arrays, true_labels)


@pytest.mark.slow
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical", "tied-diag", "VEV", "EVI"])
@pytest.mark.parametrize("model_name", ["noise", "student"])
def test_covariance_types_with_missing_values(model_name, covariance_type):
    (X,), true_labels = make_fit_arguments(model_name)
    X_missing = X.astype(np.float32)
    X_missing[10::5, 1] = np.nan
    model = make_model(model_name, covariance_type=covariance_type)
    for batch in split_batches([X_missing], 7):
        model.partial_fit(*batch)
    assert has_recovered_clusters(model, [X], true_labels)


def test_noise_with_rank_deficient_first_batch():
    X = np.random.default_rng(0).normal(size=(700, 12)) + 10 * (np.arange(700) % 2)[:, None]
    model = make_model("noise", 2)
    for batch in split_batches([X], 7):
        model.partial_fit(*batch)
    assert_allclose(model.weights_, 0.5, atol=0.05)


@pytest.mark.parametrize("model_name", MODELS)
def test_component_order_is_stable(model_name):
    arrays, _ = make_fit_arguments(model_name, 1500)
    first, *later = split_batches(arrays, 60)
    model = make_model(model_name).partial_fit(*first)
    labels = predict_labels(model, arrays)
    for batch in later:
        assert np.mean(predict_labels(model.partial_fit(*batch), arrays) == labels) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("model_name", MODELS)
def test_saved_state_resumes_and_contains_no_rows(model_name, tmp_path):
    arrays, true_labels = make_fit_arguments(model_name, 280)
    model, loaded = make_model(model_name), make_model(model_name)
    for batch in split_batches(arrays, 7):
        model.partial_fit(*batch)
        fastem.save(loaded.partial_fit(*batch), tmp_path / "model")
        loaded = fastem.load(tmp_path / "model")
    assert has_recovered_clusters(loaded, arrays, true_labels)
    content = pickle.dumps(model) + pickle.dumps(loaded)
    assert not any(row.tobytes() in content for row in arrays[0])


@pytest.mark.parametrize("model_name", ["noise", "student"])
def test_labels_and_edits(model_name):
    (X,), true_labels = make_fit_arguments(model_name)
    model = make_model(model_name).partial_fit(X[:100]).partial_fit(X[100:200])
    labels = model.predict(X)
    assert np.mean(model.partial_fit(X, labels=labels).predict(X) == labels) > 0.98
    model.means_ = model.means_[::-1]
    assert has_recovered_clusters(model.partial_fit(X[:50]), [X], true_labels)
