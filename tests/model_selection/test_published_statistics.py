"""The statistics that journals ask for, pipelines, and `to_frame`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import xlogy
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import fastem


def make_answers(n_rows=400):
    rng = np.random.default_rng(0)
    probs = np.array([[0.2] * 5, [0.8] * 5])[(rng.random(n_rows) < 0.3).astype(int)]
    return (rng.random(probs.shape) < probs).astype(float)


def make_clusters():
    return (np.random.default_rng(0).normal(size=(150, 2)) + [[0, 0], [8, 0], [0, 8]] * 50) * [1, 100]


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("name", ["BernoulliMixture", "CategoricalMixture", "MixedMixture"])
def test_statistics_match_definitions(name, has_missing):
    X = make_answers()
    X[: 30 * has_missing, 1] = np.nan
    result = fastem.select(getattr(fastem, name)(random_state=0), X, [1, 2, 3])
    row, model = result.table_[1], result.best_
    deviance, probabilities = -2 * len(X) * model.score(X), model.predict_proba(X)
    patterns, counts = np.unique(X[30 * has_missing :], axis=0, return_counts=True)
    expected = {
        "sabic": deviance + 11 * np.log(402 / 24),
        "caic": deviance + 11 * (np.log(400) + 1),
        "relative_entropy": 1 + xlogy(probabilities, probabilities).sum() / (400 * np.log(2)),
        "min_weight": model.weights_.min(),
        "g_squared": 2 * counts @ (np.log(counts / counts.sum()) - model.score_samples(patterns)),
        "residual_df": 32 - 1 - 11,
    }
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-6)
    assert (result.table_[0]["relative_entropy"], result.table_[0]["min_weight"]) == (1, pytest.approx(1))


def test_g_squared_is_equal_for_counts_and_chunks(tmp_path):
    X, model = make_answers(), fastem.BernoulliMixture(random_state=0)
    patterns, counts = np.unique(X, axis=0, return_counts=True)
    np.save(tmp_path / "answers.npy", X)
    results = [
        fastem.select(model, X, 2),
        fastem.select(model, patterns, 2, sample_weight=counts),
        fastem.select(model, fastem.scan(tmp_path / "answers.npy", chunk_rows=64), 2),
    ]
    assert np.ptp([result.best_scores_["g_squared"] for result in results]) < 1e-3


@pytest.mark.parametrize("criterion", ["sabic", "caic"])
def test_criterion_ranks_candidates(criterion):
    result = fastem.select(fastem.BernoulliMixture(random_state=0), make_answers(), [1, 2, 3], criterion)
    assert result.best_scores_ == min(result.table_, key=lambda row: row[criterion])
    assert result.best_params_ == {"n_components": 2}


def test_frame_is_indexed_by_arguments():
    model = fastem.GaussianMixture(random_state=0)
    result = fastem.select(model, make_clusters(), [2, 3, 4], covariance_type=["full", "diag"])
    frame = result.to_frame()
    assert frame.index.names == ["n_components", "covariance_type"]
    assert frame["bic"].idxmin() == tuple(result.best_params_.values())
    assert "g_squared" not in frame
    pd.testing.assert_frame_equal(frame.reset_index(), pd.DataFrame(result.table_))


def test_n_trials_of_binomial_mixture_is_in_grid():
    result = fastem.select(fastem.BinomialMixture(random_state=0), make_answers(), 1, n_trials=[1, 5])
    assert result.best_params_ == {"n_components": 1, "n_trials": 1}


@pytest.mark.parametrize("estimator", [fastem.GaussianMixture(random_state=0), fastem.KMeans(random_state=0)])
def test_select_and_bootstrap_take_pipeline(estimator):
    X, pipeline = make_clusters(), make_pipeline(StandardScaler(), estimator)
    scaled = StandardScaler().fit_transform(X)
    result, expected = fastem.select(pipeline, X, [2, 3, 4]), fastem.select(estimator, scaled, [2, 3, 4])
    assert result.table_ == expected.table_
    assert isinstance(result.best_, Pipeline)
    assert not hasattr(pipeline[0], "mean_")
    assert_array_equal(result.best_.predict(X), expected.best_.predict(scaled))
    errors = fastem.bootstrap(result.best_, X, 10, random_state=0).standard_errors
    for name, values in fastem.bootstrap(expected.best_, scaled, 10, random_state=0).standard_errors.items():
        assert_allclose(errors[name], values)


def test_pipeline_receives_weights_and_prefixed_grid():
    X, weights = make_clusters(), np.arange(150) % 4
    pipeline = make_pipeline(StandardScaler(), fastem.GaussianMixture(random_state=0))
    result = fastem.select(pipeline, X, 3, sample_weight=weights, gaussianmixture__covariance_type=["diag"])
    assert result.best_[-1].covariance_type == "diag"
    assert_allclose(result.best_[0].mean_, np.average(X, 0, weights))
    assert len(fastem.select(clone(pipeline[1:]), X, 3).best_) == 1
    with pytest.raises(ValueError, match="standardscaler__with_mean must be an argument of GaussianMixture"):
        fastem.select(pipeline, X, 3, standardscaler__with_mean=[True, False])
