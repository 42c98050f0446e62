"""The warning and the summary's note for a mixture with more parameters than the data can determine."""

import warnings

import numpy as np
import pytest

import fastem
from fastem.estimators.identifiability import IdentifiabilityWarning


def make_rows(n_rows, n_columns, n_values=None):
    rng, shape = np.random.default_rng(0), (n_rows, n_columns)
    return rng.integers(n_values, size=shape) if n_values else rng.normal(size=shape)


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (fastem.CategoricalMixture(5), (300, 4, 2), "24 parameters.* 16 possible"),
        (fastem.BernoulliMixture(2), (300, 2, 2), "5 parameters.* 4 possible"),
        (fastem.BinomialMixture(2, n_trials=2), (300, 1, 3), "3 parameters.* 3 possible"),
        (fastem.PoissonMixture(3), (3, 2, 50), "8 parameters"),
        (fastem.GaussianMixture(3), (75, 30), "31 rows"),
        (fastem.GaussianMixture(2, covariance_type="tied"), (31, 30), "32 rows"),
        (fastem.StudentMixture(3), (75, 30), "31 rows"),
        (fastem.MixedMixture(3, covariance_type="full"), (75, 30), "31 rows"),
        (fastem.BayesianGaussianMixture(1), (20, 30), "31 rows"),
        (fastem.RegressionMixture(1), (8, 10), "12 rows"),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else "",
)
def test_undetermined_model_is_reported(model, shape, message, tmp_path):
    X = make_rows(*shape)
    data = (X, np.sin(np.arange(len(X)))) if isinstance(model, fastem.RegressionMixture) else (X,)
    with pytest.warns(IdentifiabilityWarning, match=message) as records:
        model.set_params(random_state=0, refine=False).fit(*data)
    fastem.save(model, tmp_path / "model")
    summary = fastem.load(tmp_path / "model").summary(*data)
    assert summary.to_dict()["notes"] == [str(records.pop(IdentifiabilityWarning).message)]
    assert "can't determine" in repr(summary)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (fastem.BernoulliMixture(2), (300, 3, 2)),
        (fastem.BernoulliMixture(2), (30, 2000, 2)),
        (fastem.BinomialMixture(2, n_trials=3), (300, 1, 4)),
        (fastem.GaussianMixture(3, covariance_type="diag"), (75, 120)),
        (fastem.GaussianMixture(3, covariance_type="tied"), (75, 30)),
        (fastem.GaussianMixture(1), (31, 30)),
    ],
)
def test_determined_model_is_not_reported(model, shape):
    X = make_rows(*shape)
    with warnings.catch_warnings(action="error", category=IdentifiabilityWarning):
        assert not model.set_params(random_state=0, refine=False).fit(X).summary(X).to_dict()["notes"]


def test_labels_determine_parameters():
    with warnings.catch_warnings(action="error"):
        fastem.BernoulliMixture(2).fit(make_rows(300, 2, 2), labels=np.arange(300) % 2)


@pytest.mark.slow
def test_select_warns_only_for_the_selected_candidate():
    X, model = make_rows(300, 3, 2), fastem.BernoulliMixture(random_state=0)
    with warnings.catch_warnings(action="error"):
        assert len(fastem.select(model, X, range(1, 5)).table_) == 4
    with pytest.warns(IdentifiabilityWarning, match="11 parameters"):
        fastem.select(model, X, [3, 4])
