"""scikit-learn's estimator checks. docs/scikit-learn.md lists the expected failures."""

import functools

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.utils.estimator_checks import check_estimator

import fastem

from ..estimator_helpers import ALL_ESTIMATORS, make_estimator

N_TRIALS = 5
METHODS_TAKING_X = "fit", "partial_fit", "fit_predict", "predict", "predict_proba", "score", "score_samples"


def map_to_support(X, highest):
    """Map the positive values of `X` to integers from 0 to `highest`. Invalid input is unchanged, and so raises."""
    if sp.issparse(X):
        X = X.tocsr(copy=True)
        X.data = map_to_support(X.data, highest)
        return X
    values = np.asarray(X)
    if values.dtype == object:
        values = values.astype(float)
    if values.dtype.kind not in "fiu":
        return X
    is_positive = np.isfinite(values) & (values > 0)
    mapped = values.copy()
    mapped[is_positive] = np.floor(3 * values[is_positive]) % (highest + 1)
    return type(X)(mapped, columns=X.columns) if hasattr(X, "columns") else mapped


class SupportMappingMixin:
    """Map the checks' continuous inputs to the support of a count model."""

    def __init_subclass__(cls, highest, **options):
        super().__init_subclass__(**options)

        def wrap_method(method):
            @functools.wraps(method)
            def call_with_mapped_input(self, X, *arguments, **keywords):
                return method(self, map_to_support(X, highest), *arguments, **keywords)

            return call_with_mapped_input

        for name in METHODS_TAKING_X:
            setattr(cls, name, wrap_method(getattr(cls, name)))


class Bernoulli(SupportMappingMixin, fastem.BernoulliMixture, highest=1):
    pass


class Binomial(SupportMappingMixin, fastem.BinomialMixture, highest=N_TRIALS):
    pass


class Poisson(SupportMappingMixin, fastem.PoissonMixture, highest=99):
    pass


COUNT_ESTIMATORS = {
    "BernoulliMixture": Bernoulli(2, random_state=0),
    "BinomialMixture": Binomial(2, N_TRIALS, random_state=0),
    "PoissonMixture": Poisson(2, random_state=0),
}
# These assume that only a classifier has both sparse input and `predict_proba`.
SPARSE_CHECKS = {"check_estimator_sparse_array", "check_estimator_sparse_matrix"}
EXPECTED_FAILURES = dict.fromkeys(COUNT_ESTIMATORS, SPARSE_CHECKS)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*ALL_ESTIMATORS, "RegressionMixture"])
def test_sklearn_checks(name):
    results = check_estimator(COUNT_ESTIMATORS.get(name, make_estimator(name, 2)), on_fail=None)
    failures = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert not {check: error for check, error in failures.items() if check not in EXPECTED_FAILURES.get(name, ())}
