"""A short stream is saved with a summary of its reservoir, so that reloading does not preserve early errors."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import fastem

CENTERS = np.array([[1.0, 1, 1], [40, 1, 40], [1, 40, 90]])
ESTIMATORS = {
    "full": lambda: fastem.GaussianMixture(3),
    "tied": lambda: fastem.GaussianMixture(3, covariance_type="tied"),
    "spherical": lambda: fastem.GaussianMixture(3, covariance_type="spherical"),
    "variational": lambda: fastem.BayesianGaussianMixture(n_components=3),
    "poisson": lambda: fastem.PoissonMixture(3),
    "binomial": lambda: fastem.BinomialMixture(3, n_trials=200),
    "mixed": lambda: fastem.MixedMixture(3, columns={"poisson": [0]}),
}


def make_rows(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=n_rows)
    return rng.poisson(CENTERS[labels]) + rng.random((n_rows, 3)), labels


def reload_model(model, directory):
    fastem.save(model, directory / "model")
    return fastem.load(directory / "model")


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "name"), list(enumerate(ESTIMATORS)))
def test_stream_reloaded_after_every_batch_finds_clusters(seed, name, tmp_path):
    X, labels = make_rows(140, seed)
    X = np.floor(X) if name in ("poisson", "binomial", "mixed") else X
    model = ESTIMATORS[name]().set_params(random_state=seed)
    for batch in np.split(X, 20):
        model = reload_model(model.partial_fit(batch), tmp_path)
    assert model._online_state.summary is not None
    assert adjusted_rand_score(labels, model.predict(X)) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["float32", "missing", "constant", "weighted", "sparse", "binary", "categorical"])
def test_save_is_reproducible_and_does_not_change_model(kind, tmp_path):
    X, _ = make_rows(160)
    model, weights = fastem.GaussianMixture(3), np.ones(len(X))
    match kind:
        case "float32":
            X = X.astype(np.float32)
        case "missing":
            X[::5, 0] = np.nan
        case "constant":
            X[:, 0] = 2.5
        case "weighted":
            weights = np.linspace(0.001, 0.003, len(X))
        case "sparse":
            # Overdispersed, since three Poisson clusters leave nothing for a summary to add.
            X, model = sp.csr_array(np.floor(X * np.linspace(0, 5, len(X))[:, None])), fastem.PoissonMixture(3)
        case "binary":
            X, model = (np.random.default_rng(0).random((160, 12)) < 0.4).astype(float), fastem.BernoulliMixture(3)
        case "categorical":
            X, model = np.random.default_rng(0).integers(3, size=(160, 6)), fastem.CategoricalMixture(3)
    model.set_params(random_state=0).partial_fit(X[:100], sample_weight=weights[:100])
    unsaved, loaded = copy.deepcopy(model), reload_model(model, tmp_path)
    assert len(loaded._online_state.summary) > 3
    duplicates = [reload_model(model, tmp_path), reload_model(loaded, tmp_path), pickle.loads(pickle.dumps(model))]
    for estimator in (model, unsaved, loaded, *duplicates):
        estimator.partial_fit(X[100:], sample_weight=weights[100:])
    assert_array_equal(model.score_samples(X), unsaved.score_samples(X))
    for duplicate in duplicates:
        assert_allclose(duplicate.score_samples(X), loaded.score_samples(X), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("n_repeats", [1, 5])
def test_summary_has_no_component_of_one_row(n_repeats):
    X = np.vstack([make_rows(100)[0], [[20, 20, 20]] * n_repeats])
    summary = fastem.GaussianMixture(3, random_state=0).partial_fit(X)._online_state.compute_summary()
    assert summary[:, 0].min() * len(X) > 2.999
    assert abs(summary[:, None, 1:4] - X).max(2).min() > 1e-3


@pytest.mark.slow
def test_edited_or_long_stream_is_saved_without_summary(tmp_path):
    X, _ = make_rows(500)
    model = fastem.GaussianMixture(3, random_state=0).partial_fit(X[:100])
    for edited in (copy.deepcopy(model), reload_model(model, tmp_path)):
        edited.means_ = edited.means_ + 1
        assert reload_model(edited, tmp_path)._online_state.summary is None
    assert reload_model(model.partial_fit(X[100:]), tmp_path)._online_state.summary is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "column", "value"),
    [
        ("full", 0, -1),
        ("full", 1, np.nan),
        ("full", 4, -1),
        ("spherical", 4, -1),
        ("poisson", 1, -1),
        ("binomial", 1, 2),
    ],
)
def test_invalid_summary_is_rejected(name, column, value, tmp_path):
    model = ESTIMATORS[name]().set_params(random_state=0).partial_fit(np.floor(make_rows(100)[0]))
    loaded = reload_model(model, tmp_path)
    loaded._online_state.summary[0, column] = value
    with pytest.raises(ValueError, match=r"stream\.summary"):
        reload_model(loaded, tmp_path)
