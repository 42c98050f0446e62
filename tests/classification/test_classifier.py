"""`MixtureClassifier`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from sklearn import datasets
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastem
from fastem.classification.classifier import MixtureClassifier

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
X, Y = datasets.load_iris(return_X_y=True)


def make_customers():
    rng, y = np.random.default_rng(0), np.repeat(["left", "stayed"], 100)
    plans = np.where(y == "left", rng.choice(["basic", "trial"], 200), rng.choice(["basic", "pro"], 200))
    return pd.DataFrame({"spend": rng.normal(size=200) + (y == "stayed"), "plan": plans}), y


def test_probabilities_follow_bayes_rule():
    mixture, rows, y = fastem.GaussianMixture(covariance_type="diag", random_state=0), X[20:], Y[20:]
    model = MixtureClassifier(mixture, 2).fit(rows, y)
    class_mixtures = [clone(mixture).set_params(n_components=2).fit(rows[y == k]) for k in range(3)]
    joint = np.column_stack([m.score_samples(X) for m in class_mixtures]) + np.log(np.bincount(y) / len(y))
    assert_allclose(model.predict_joint_log_proba(X), joint)
    assert_allclose(model.predict_proba(X), softmax(joint, 1), atol=1e-12)
    model.class_prior_ = [0, 1, 0]
    assert_array_equal(model.predict(X), 1)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_default_matches_discriminant_analysis(name):
    data = getattr(datasets, f"load_{name}")(return_X_y=True)
    references = (
        LinearDiscriminantAnalysis(),
        make_pipeline(StandardScaler(), QuadraticDiscriminantAnalysis(reg_param=0.1)),
    )
    expected = max(cross_val_score(reference, *data, cv=FOLDS).mean() for reference in references)
    assert cross_val_score(MixtureClassifier(random_state=0), *data, cv=FOLDS).mean() >= expected - 0.01


@pytest.mark.slow
def test_default_classifies_digits():
    data = datasets.load_digits(return_X_y=True)
    assert cross_val_score(MixtureClassifier(random_state=0), *data, cv=FOLDS).mean() >= 0.98


def test_default_does_not_depend_on_units():
    rows, units = X.copy(), np.array([1e-6, 1, 1e3, 1e9])
    rows[::7, 2] = np.nan
    model, expected = (MixtureClassifier(random_state=0).fit(rows * factors, Y) for factors in (units, 1))
    assert_allclose(model.predict_proba(rows * units), expected.predict_proba(rows), atol=1e-4)


def test_joint_density_integrates_to_one_in_original_units():
    grid = np.column_stack([np.linspace(-50, 150, 2001), np.full(2001, np.nan)])
    scores = MixtureClassifier(random_state=0).fit(10 * X[:, :2], Y).predict_joint_log_proba(grid)
    assert np.exp(logsumexp(scores)) * 0.1 == pytest.approx(1)


def test_category_of_another_class_counts_against_a_class():
    frame, y = make_customers()
    model = MixtureClassifier(random_state=0).fit(frame, y)
    new_rows = pd.DataFrame({"spend": [2.0, -1.0], "plan": ["trial", "pro"]})
    assert model.predict(new_rows).tolist() == ["left", "stayed"]
    with pytest.warns(UserWarning, match="'gold'") as caught:
        model.predict(new_rows.assign(plan="gold"))
    assert len(caught) == 1


def test_small_and_weightless_classes():
    y, weights = np.append(Y[:-3], [3, 4, 4]), np.where(Y == 0, 0, 1)
    model = MixtureClassifier(random_state=0).fit(X, y, sample_weight=weights)
    assert model.classes_.tolist() == [1, 2, 3, 4]
    assert_allclose(model.predict_proba(X).sum(1), 1)


def test_threads_and_files_do_not_change_results(tmp_path):
    rows = np.random.default_rng(0).normal(size=(4500, 4)) + X.repeat(30, 0)
    np.save(tmp_path / "rows.npy", rows)
    scan, y = fastem.scan(tmp_path / "rows.npy", chunk_rows=1000), Y.repeat(30)
    expected = MixtureClassifier(None, [1, 2], 0, n_threads=1).fit(rows, y).predict_proba(rows)
    assert_allclose(MixtureClassifier(None, [1, 2], 0, n_threads=2).fit(scan, y).predict_proba(scan), expected)


def test_grid_search_in_pipeline():
    pipeline = make_pipeline(StandardScaler(), MixtureClassifier(fastem.GaussianMixture(), 1))
    search = GridSearchCV(pipeline, {"mixtureclassifier__estimator__covariance_type": ["spherical", "full"]}, cv=FOLDS)
    assert search.fit(X, Y).best_estimator_[-1].estimators_[0].covariance_type == "full"


@pytest.mark.parametrize("data", [(X, Y), make_customers()], ids=["numeric", "mixed"])
def test_save_and_load(data, tmp_path):
    model = MixtureClassifier(n_components=range(1, 3)).fit(*data)
    fastem.save(model, tmp_path / "model.fastem")
    assert_array_equal(fastem.load(tmp_path / "model.fastem").predict_proba(data[0]), model.predict_proba(data[0]))


@pytest.mark.parametrize(
    ("arguments", "rows", "message"),
    [
        ({"estimator": fastem.KMeans()}, X, "estimator must be one of fastem's mixtures"),
        ({"estimator": fastem.RegressionMixture()}, X, "except RegressionMixture"),
        ({"n_components": []}, X, "n_components must have at least one value"),
        ({"n_components": [1, 0]}, X, "n_components"),
        ({}, X[1:], "y"),
        ({}, np.where((Y[:, None] == 1) & (np.arange(4) == 2), np.nan, X), "In class 1, .* column 2"),
    ],
)
def test_invalid_input(arguments, rows, message):
    model = MixtureClassifier(**arguments)
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(rows, Y)
    assert not hasattr(model, "classes_")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_sklearn_checks():
    check_estimator(MixtureClassifier(n_components=(1, 2)))


def test_default_for_wide_data_finds_each_rank():
    rng, y = np.random.default_rng(0), np.repeat([0, 1, 2], 200)
    rows = np.vstack([rng.normal(size=(200, rank)) @ rng.normal(size=(rank, 150)) for rank in (1, 3, 5)])
    rows = (rows + 2 * rng.normal(size=rows.shape)) * 10.0 ** rng.integers(-3, 4, 150)
    model = MixtureClassifier(n_components=[1, 2], random_state=0).fit(rows[::2], y[::2])
    assert [(mixture.n_components, mixture.n_factors) for mixture in model.estimators_] == [(1, 1), (1, 3), (1, 5)]
    assert model.score(rows[1::2], y[1::2]) > 0.85
