"""Distant clusters are fitted, and fill values affect neither the fit nor its criteria."""

import numpy as np
import pytest

import fastem
from fastem.model_selection import deferred_fits


def make_two_clusters(rng):
    return np.vstack([rng.normal(size=(500, 2)), rng.normal(size=(500, 2)) + 6])


@pytest.mark.parametrize("offset", [1e3, 1e4, 3e5])
@pytest.mark.parametrize("n_distant_rows", [8, 20])
@pytest.mark.parametrize("seed", range(3))
def test_student_mixture_finds_small_distant_cluster(offset, n_distant_rows, seed):
    rng = np.random.default_rng(seed)
    X = np.vstack([make_two_clusters(rng), rng.normal(size=(n_distant_rows, 2)) + offset])
    labels = fastem.StudentMixture(3, random_state=seed).fit_predict(X)
    assert np.sort(np.bincount(labels)) == pytest.approx([n_distant_rows, 500, 500], abs=2)


def test_majority_value_is_not_a_fill_value():
    X = np.append(np.random.default_rng(0).normal(1e5, 1, 400), np.zeros(600))[:, None]
    model = fastem.StudentMixture(2, random_state=0).fit(X)
    assert model.weights_ == pytest.approx([0.6, 0.4], abs=0.01)


def test_rows_with_most_weight_are_not_fill_values():
    X = np.random.default_rng(0).normal(size=(503, 2))
    X[500:] += 1e5
    model = fastem.StudentMixture(2, random_state=0).fit(X, sample_weight=np.repeat([1, 400], [500, 3]))
    assert model.weights_ == pytest.approx([12 / 17, 5 / 17], abs=0.01)


@pytest.mark.parametrize("predictor", [5e3, 1.2e4, 1e6])
def test_distant_row_on_regression_line_keeps_slope(predictor):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 1))
    X[0] = predictor
    model = fastem.RegressionMixture(1).fit(X, X[:, 0] + rng.normal(size=500))
    assert model.coef_.item() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
def test_student_selection_ignores_fill_value(criterion):
    X = make_two_clusters(np.random.default_rng(0))
    X[0, 0] = 1e20
    result = fastem.select(fastem.StudentMixture(random_state=0), X, range(1, 4), criterion=criterion)
    assert result.best_params_ == {"n_components": 2}


@pytest.mark.parametrize("max_copied_bytes", [0, deferred_fits.MAX_COPIED_BYTES])
def test_regression_criteria_ignore_fill_value(max_copied_bytes, monkeypatch, tmp_path):
    monkeypatch.setattr(deferred_fits, "MAX_COPIED_BYTES", max_copied_bytes)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 1))
    y = np.where(np.arange(500) < 200, 5 * X[:, 0] + 6, -X[:, 0]) + rng.normal(0, 0.3, 500)
    y[0] = 1e20
    result = fastem.select(fastem.RegressionMixture(random_state=0), X, range(1, 4), y=y)
    expected_bic = result.table_[1]["bic"]
    assert result.best_params_ == {"n_components": 2}
    assert result.best_.bic(X[1:], y[1:]) == pytest.approx(expected_bic, abs=1)
    fastem.save(result.best_, tmp_path / "model.npz")
    assert fastem.load(tmp_path / "model.npz").bic(X, y) == pytest.approx(expected_bic)
