"""`MixtureOutlierDetector`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastem
from fastem.classification.outlier_detector import MixtureOutlierDetector


def draw_rows(rng, n_rows, n_features, degrees_of_freedom=1e6):
    rows = rng.standard_t(degrees_of_freedom, (n_rows, n_features))
    return rows + 10 * rng.integers(2, size=(n_rows, 1))


@pytest.mark.parametrize(
    ("n_rows", "n_features", "degrees_of_freedom", "contamination"),
    [(1000, 3, 3, 0.02), (300, 20, 1e6, 0.05), (200, 2, 1e6, 0.004)],
    ids=["heavy_tails", "overfitted", "extrapolated"],
)
def test_flags_contamination_of_new_rows(n_rows, n_features, degrees_of_freedom, contamination):
    rng, rates = np.random.default_rng(0), []
    detector = MixtureOutlierDetector(fastem.GaussianMixture(2, refine=False, random_state=0), contamination)
    for _ in range(20):
        rows = draw_rows(rng, n_rows + 10_000, n_features, degrees_of_freedom)
        rates.append(np.mean(detector.fit(rows[:n_rows]).predict(rows[n_rows:]) == -1))
    assert np.mean(rates) == pytest.approx(contamination, rel=1 / 3)


def test_rate_does_not_depend_on_missing_values():
    rows = 100 * draw_rows(np.random.default_rng(0), 22_000, 3)
    detector = MixtureOutlierDetector(fastem.GaussianMixture(2, random_state=0), 0.05).fit(rows[:2000])
    assert_allclose(detector.score_samples(rows), detector.estimator_.score_samples(rows))
    rows[:, 1:] = np.nan
    assert np.mean(detector.predict(rows[2000:]) == -1) == pytest.approx(0.05, rel=1 / 3)
    assert detector.predict([[1e5, np.nan, np.nan], [np.nan] * 3]).tolist() == [-1, 1]


def test_unseen_category_is_outlier_after_loading(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"spend": rng.normal(size=500), "plan": rng.choice(["basic", "pro"], 500)})
    detector = MixtureOutlierDetector(fastem.MixedMixture(random_state=0)).fit(frame)
    fastem.save(detector, tmp_path / "detector.fastem")
    loaded = fastem.load(tmp_path / "detector.fastem")
    assert loaded.predict(pd.DataFrame({"spend": [0, 0, 9], "plan": ["pro", "gold", "pro"]})).tolist() == [1, -1, -1]
    assert_array_equal(loaded.decision_function(frame), detector.decision_function(frame))


def test_grid_search_in_pipeline():
    rng = np.random.default_rng(0)
    rows, y = draw_rows(rng, 300, 2), np.tile([-1] + [1] * 49, 6)
    rows[y == -1] = 5 + rng.normal(size=(6, 2))  # between the clusters, where one Gaussian has its mode
    pipeline = make_pipeline(StandardScaler(), MixtureOutlierDetector(fastem.GaussianMixture(random_state=0)))
    grid = {"mixtureoutlierdetector__estimator__n_components": [1, 2]}
    assert GridSearchCV(pipeline, grid, scoring="roc_auc", cv=2).fit(rows, y).best_index_ == 1


@pytest.mark.parametrize(
    "arguments", [{"contamination": 0}, {"contamination": 0.6}, {"cv": 1}, {"cv": 21}, {"estimator": None}], ids=str
)
def test_invalid_argument(arguments):
    detector = MixtureOutlierDetector(fastem.GaussianMixture()).set_params(**arguments)
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        detector.fit(draw_rows(np.random.default_rng(0), 20, 2))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_sklearn_checks():
    check_estimator(MixtureOutlierDetector(fastem.GaussianMixture()))
