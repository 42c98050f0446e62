"""Covariates, offsets and trials in the functions that take a mixture."""

import numpy as np
import pytest
from scipy.special import expit

import fastem


def test_select_finds_classes_that_mainly_the_covariates_separate():
    rng, angles = np.random.default_rng(22), np.arange(3) * 2 * np.pi / 3
    Z = rng.normal(size=(600, 2))
    labels = (3 * Z @ np.array([np.cos(angles), np.sin(angles)]) + rng.gumbel(size=(600, 3))).argmax(1)
    X = (rng.random((600, 8)) < expit(0.7 * rng.choice([-1, 1], (3, 8)))[labels]).astype(float)
    assert fastem.select(fastem.BernoulliMixture(random_state=0), X, range(1, 7), covariates=Z).best_.n_components == 3


@pytest.mark.parametrize(
    ("family", "name"), [("gaussian", "covariates"), ("poisson", "offset"), ("binomial", "n_trials")]
)
def test_fit_groups_rejects_row_inputs(family, name):
    X, ones = np.arange(40.0)[:, None], np.ones(40)
    with pytest.raises(ValueError, match=f"fit_groups does not support {name}"):
        fastem.fit_groups(fastem.RegressionMixture(family=family), X, np.arange(40) % 2, y=ones, **{name: ones})


@pytest.mark.parametrize("method", ["adapt", "compute_statistics"])
def test_statistics_reject_a_fit_with_covariates(method):
    X, Z = np.random.default_rng(0).normal(size=(2, 100, 1))
    model = fastem.GaussianMixture(2, random_state=0).fit(X, covariates=Z)
    with pytest.raises(ValueError, match=r"need constant weights.*covariates=None"):
        getattr(model, method)(X)
