"""The bootstrap of a semi-supervised fit, and of coefficients that some resamples leave undetermined."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastem

LABELS = np.arange(400) % 2
X = np.random.default_rng(0).normal(size=(400, 1)) + LABELS[:, None]


@pytest.mark.parametrize("labels", [LABELS, np.array(["a", "b"])[LABELS]], ids=["integers", "strings"])
def test_known_labels_give_standard_error_of_class_mean(labels):
    model = fastem.GaussianMixture(2, random_state=0).fit(X, labels=labels)
    result = fastem.bootstrap(model, X, 100, labels=labels, random_state=0)
    assert_allclose(result.standard_errors["means_"], 200**-0.5, rtol=0.25)


def test_partial_labels_give_intermediate_standard_error():
    labels = np.where(np.arange(400) < 100, LABELS, -1)
    model = fastem.GaussianMixture(2, covariance_type="tied", random_state=0).fit(X, labels=labels)
    errors = fastem.bootstrap(model, X, 100, labels=labels, random_state=0).standard_errors["means_"]
    assert ((errors > 200**-0.5) & (errors < 50**-0.5)).all()


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_missing_labels_raise(method, tmp_path):
    model = getattr(fastem.GaussianMixture(2, random_state=0), method)(X, labels=LABELS)
    fastem.save(model, tmp_path / "model")
    for fitted_model in (model, fastem.load(tmp_path / "model")):
        with pytest.raises(ValueError, match="fitted with labels"):
            fastem.bootstrap(fitted_model, X)
    assert fastem.bootstrap(model.fit(X), X, 2).n_resamples == 2


def test_labels_for_clusterer_raise():
    with pytest.raises(ValueError, match="labels must be None"):
        fastem.bootstrap(fastem.KMeans(2).fit(X), X, labels=LABELS)


def bootstrap_regressions(seed, indicator):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.uniform(0, 10, 400), indicator])
    y = np.where(LABELS, 2 * X[:, 0], 60 - X[:, 0]) + 10 * X[:, 1] + rng.normal(size=400)
    return fastem.bootstrap(fastem.RegressionMixture(2, random_state=0).fit(X, y), X, y=y, random_state=0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rare_value", [1, 0])
def test_resample_without_rare_indicator_value_is_omitted(seed, rare_value):
    """Each component has 3 rows with `rare_value`, so the coefficient, 10, has a standard error of 0.58."""
    result = bootstrap_regressions(seed, (np.arange(400) < 6) == rare_value)
    assert (result.intervals["coef_"][0][:, 1] > 7).all()
    assert (result.standard_errors["coef_"][:, 1] < 1.2).all()
    assert (result.standard_errors["intercept_"] < 1.2).all()
    assert_allclose(result.standard_errors["coef_"][:, 0], 0.0245, rtol=0.3)


def test_coefficient_of_constant_column_has_no_standard_error():
    errors = bootstrap_regressions(0, np.zeros(400)).standard_errors
    assert np.isnan(errors["coef_"]).tolist() == [[False, True]] * 2
    assert np.isfinite(errors["intercept_"]).all()
