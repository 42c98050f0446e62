"""Fits that reach the same optimum number their components identically."""

import numpy as np
import pandas as pd
import pytest

import fastem

from ..estimator_helpers import MIXTURES, make_data, make_estimator


@pytest.mark.slow
@pytest.mark.parametrize("name", MIXTURES)
def test_weights_sorted_for_any_seed(name):
    X = make_data(name, d=12)[0]
    models = [make_estimator(name, random_state=seed).fit(X) for seed in range(4)]
    for model in models:
        assert (np.diff(model.weights_) <= 0).all()
        assert np.mean(model.predict(X) == models[0].predict(X)) > 0.98


@pytest.mark.parametrize("name", ["GaussianMixture", "BayesianGaussianMixture", "StudentMixture", "PoissonMixture"])
def test_one_column_means_ascend(name, tmp_path):
    X = np.random.default_rng(0).poisson(np.repeat([400, 10, 100], [200, 50, 400]))[:, None]
    model = make_estimator(name).fit(X)
    np.testing.assert_array_equal(model.predict([[10], [100], [400]]), [0, 1, 2])
    np.testing.assert_allclose(model.weights_, np.array([50, 400, 200]) / 650, atol=0.005)
    fastem.save(model, tmp_path / "model")
    np.testing.assert_array_equal(fastem.load(tmp_path / "model").weights_, model.weights_)
    bound = model.lower_bound_
    assert model.set_params(warm_start=True).fit(X).lower_bound_ == pytest.approx(bound, abs=1e-6)


def test_string_labels(tmp_path):
    X = np.random.default_rng(0).normal(np.repeat([[0, 0], [9, 9]], [200, 50], 0))
    labels = ["well", *[None] * 248, "ill"]
    model = fastem.GaussianMixture(2, random_state=0)
    assert model.fit_predict(X, labels=labels).tolist() == [1] * 200 + [0] * 50
    fastem.save(model, tmp_path / "model")
    assert fastem.load(tmp_path / "model").classes_.tolist() == ["ill", "well"]
    with pytest.raises(ValueError, match="3 distinct strings"):
        model.partial_fit(X[:1], labels=["dead"])
    assert not hasattr(model.fit(X), "classes_")


def test_init_and_labels_preserve_order():
    X = np.random.default_rng(0).normal(np.repeat([[0, 0], [9, 9]], [50, 200], 0))
    assert fastem.GaussianMixture(2, means_init=[[0, 0], [9, 9]]).fit(X).weights_[0] == pytest.approx(0.2)
    labels = np.where(np.arange(250) < 3, 0, -1)
    assert fastem.GaussianMixture(2, random_state=0).fit(X, labels=labels).weights_[0] == pytest.approx(0.2)


@pytest.mark.parametrize("dtype", ["Int64", float, object])
def test_missing_labels_are_unknown(dtype):
    X = np.random.default_rng(0).normal(size=(100, 2)) + 20 * (np.arange(100) >= 70)[:, None]
    labels = pd.Series([1] + [None] * 98 + [0], dtype=dtype)
    assert fastem.GaussianMixture(2, random_state=0).fit_predict(X, labels=labels).tolist() == [1] * 70 + [0] * 30
