"""Default fits recover planted clusters and reach the best known objectives."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.extended.evaluation import describe_failure
from benchmarks.extended.fairness import is_fair
from benchmarks.extended.generator import make_problem
from benchmarks.extended.problem import CALLS, Design, ExtendedProblem
from benchmarks.gate import exceeds_limit, is_conclusive
from benchmarks.quality import (
    PLANTED_CALLS,
    fit_reference_problem,
    is_recovered_by_call,
    is_reference_fit_reached,
    load_reference_problem,
    make_call_problem,
)

from .oracles import DATA_DIRECTORY, load_references, needs_data


@pytest.mark.slow
@needs_data
@pytest.mark.parametrize("model", ["kmeans", "kmedoids", "gmm", "bernoulli", "binomial", "poisson", "categorical"])
def test_reference_objective_success_rate(model):
    problems = [
        (problem, load_reference_problem(DATA_DIRECTORY, problem))
        for problem in load_references()
        if problem["model"] == model
    ]
    assert (
        np.mean([fit_reference_problem("fastem", *problem, seed)[0] for problem in problems for seed in range(5)])
        >= 0.9
    )


@pytest.mark.slow
@needs_data
def test_reference_model_success_rate():
    fits = json.loads((DATA_DIRECTORY / "models.json").read_text())
    assert np.mean([is_reference_fit_reached(DATA_DIRECTORY, fit, seed) for seed, fit in enumerate(fits)]) >= 0.95


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("call", PLANTED_CALLS)
def test_planted_clusters_are_found(call):
    successes = [
        is_recovered_by_call("fastem", call, make_call_problem(call, seed), seed) for seed in range(2000, 2060)
    ]
    assert np.mean(successes) >= (0.95 if call in ("select", "bayes-gmm", "gmm stream", "noise", "student") else 0.98)


def make_one_column_problem(call, centers, sizes):
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    X = np.array(centers)[labels, None] + rng.normal(size=(len(labels), 1))
    return ExtendedProblem(Design(call, 0, "gaussian", "spherical"), rng, X, X, labels, np.ones(len(X), bool))


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_extended_problems_are_reproducible(call):
    for seed in range(10):
        problem = make_problem(call, seed)
        np.testing.assert_array_equal(problem.X, make_problem(call, seed).X)
        assert 1 <= problem.X.shape[1] <= 200


@pytest.mark.parametrize("call", ["kmeans", "kmedoids"])
def test_problem_is_unfair_if_splitting_the_large_cluster_pays(call):
    assert not is_fair(make_one_column_problem(call, [0, 100, 110], [4000, 30, 30]))
    assert is_fair(make_one_column_problem(call, [0, 100, 110], [100, 100, 100]))


def test_extended_scoring_detects_a_lost_small_cluster():
    problem = make_one_column_problem("kmeans", [0, 20, 40], [3000, 3000, 30])
    assert describe_failure(problem, SimpleNamespace(predict=lambda X: 2 - problem.labels)) is None
    assert "30 rows" in describe_failure(problem, SimpleNamespace(predict=lambda X: problem.labels.clip(max=1)))


def test_gate_separates_regressions_from_noise():
    cases = {"time": (1.0, 1.2, 1.5), "memory": (1e8, 1.05e8, 1.5e8), "objective": (-50.0, -50.001, -49.0)}
    for metric, (old, noisy, regressed) in cases.items():
        assert not exceeds_limit(metric, old, noisy)
        assert exceeds_limit(metric, old, regressed)
        assert exceeds_limit(metric, old, float("nan"))


def test_gate_repeats_ratios_far_from_one():
    assert is_conclusive([0.4, 0.97, 1.02, 3.0])
    assert not any(map(is_conclusive, ([], [0.5, 0.7, 1.0], [1.0, 1.4, 1.5])))
