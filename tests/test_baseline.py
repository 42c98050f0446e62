"""Each NumPy baseline reaches fastem's objective from the same initial parameters."""

import math

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from benchmarks.suite.fits import Fits
from benchmarks.workloads import WORKLOADS, searches
from fastem import baseline

SEARCHES = [name for name, factory in WORKLOADS.items() if factory.func.__module__ == searches.__name__]
# These M-steps are iterative, and differ from fastem's in the step length, so only the limits are equal.
CONVERGED_OPTIONS = {
    name: {"n_steps": 300}
    for name in ("factor-analyzers", "regression-poisson", "regression-binomial", "covariates", "skewed")
}


def make_small_workload(name, **options):
    factory = WORKLOADS[name]
    shape, *arguments = factory.args
    shape = shape._replace(n=1500, d=min(shape.d, 16), k=min(shape.k, 10 if name == "nearest" else 4))
    return factory.func(shape, *arguments, **factory.keywords, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in WORKLOADS if name not in SEARCHES])
def test_baseline_reaches_same_objective(name):
    run_fastem, run_baseline = make_small_workload(name, **CONVERGED_OPTIONS.get(name, {}))
    expected = run_fastem()
    assert run_baseline() == pytest.approx(expected, rel=1e-6)
    assert run_fastem() == expected  # a call must not continue from the previous one


def test_search_has_no_time_ratio():
    benchmark = Fits()
    benchmark.setup("kmeans-small")
    assert math.isnan(benchmark.track_time_over_baseline("kmeans-small"))
    assert benchmark.track_objective("kmeans-small") > 0


@pytest.mark.parametrize("seed", range(5))
def test_equal_size_assignment_is_optimal(seed):
    costs = np.random.default_rng(seed).random((60, 5)) + np.arange(5) / 3
    labels, potentials = baseline.assign_equal_sizes(costs)
    indices, expanded = np.arange(60), costs.repeat(12, 1)
    assert np.bincount(labels).tolist() == [12] * 5
    assert costs[indices, labels].sum() == pytest.approx(expanded[linear_sum_assignment(expanded)].sum())
    np.testing.assert_allclose((costs + potentials)[indices, labels], (costs + potentials).min(1), atol=1e-9)


def test_equal_size_assignment_rejects_remainder():
    with pytest.raises(ValueError, match=r"n_clusters=3 must divide the row count, n_rows=10"):
        baseline.assign_equal_sizes(np.zeros((10, 3)))
