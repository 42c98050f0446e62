"""Cluster size limits, against SciPy's assignment solver."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fastem.algorithms.kmeans import size_limits
from fastem.algorithms.kmeans.metrics import EUCLIDEAN, METRICS
from fastem.algorithms.kmeans.size_limits import (
    ConstrainedAssignment,
    SizeLimits,
    assign_within_limits,
    run_lloyd_within_limits,
    validate_size_limits,
)
from fastem.data.base import MemorySource
from fastem.data.chunk import Chunk
from fastem.engine.threads import limit_threads
from fastem.kernels.kmeans import min_cost_flow

GENERATORS = {
    "normal": lambda rng, n, d: rng.normal(size=(n, d)),
    "grid": lambda rng, n, d: rng.integers(3, size=(n, d)),
    "duplicates": lambda rng, n, d: np.ones((n, d)),
    "unequal clusters": lambda rng, n, d: rng.normal(size=(n, d)) + 100 * rng.geometric(0.6, (n, 1)),
    "offset": lambda rng, n, d: rng.normal(size=(n, d)) + 1e5,
    "outlier": lambda rng, n, d: np.vstack([rng.normal(size=(n - 1, d)), np.full(d, 1e4)]),
}


def compute_costs(X, centers, metric):
    X = X.astype(np.float64)
    if metric.has_unit_centers:
        X = X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-300)
    return cdist(X, centers.astype(np.float64), "sqeuclidean")


def assert_optimal(costs, labels, limits, tolerance=1e-11):
    """Assert that `labels` has minimum cost within `limits`.

    Each cluster has `size_max` slots. Dummy rows fill the unused slots, except the first `size_min`.
    """
    n_rows, n_centers = costs.shape
    sizes = np.bincount(labels, minlength=n_centers)
    assert limits.size_min <= sizes.min() and sizes.max() <= limits.size_max
    slot_costs = np.repeat(costs, limits.size_max, axis=1)
    dummy_costs = np.tile(np.where(np.arange(limits.size_max) < limits.size_min, np.inf, 0), n_centers)
    cost_matrix = np.vstack([slot_costs, np.tile(dummy_costs, (len(dummy_costs) - n_rows, 1))])
    best = cost_matrix[linear_sum_assignment(cost_matrix)].sum()
    assert costs[np.arange(n_rows), labels].sum() == pytest.approx(best, rel=tolerance, abs=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", GENERATORS)
def test_assignment_stays_optimal_as_centers_move(case, dtype, name, monkeypatch):
    metric, rng = METRICS[name], np.random.default_rng(0)
    tolerance = 1e-5 if metric.has_unit_centers and dtype == np.float32 else 1e-11
    monkeypatch.setattr(size_limits, "MAX_CALL_COST", 5000)
    for trial in range(12):
        monkeypatch.setattr(size_limits, "BOUNDARY_PER_EXCESS", trial % 3)
        monkeypatch.setattr(size_limits, "BOUNDARY_PER_CLUSTER", 1)
        n_centers, size, d = (int(value) for value in rng.integers(1, (11, 20, 12)))
        X = GENERATORS[case](rng, n_centers * size, d).astype(dtype)
        below, above = [(0, 0), (size, 1), (1, size), (size // 3, 2)][trial % 4]
        limits = SizeLimits(size - below, min(size + above, len(X)))
        assignment = ConstrainedAssignment(Chunk(X), metric, limits, n_centers)
        centers = X[rng.integers(len(X), size=n_centers)]
        for step in (0, 0.01, 0.01, 1):
            centers = metric.project_centers((centers + step * rng.normal(size=centers.shape)).astype(dtype))
            assert_optimal(compute_costs(X, centers, metric), assignment.assign_labels(centers), limits, tolerance)


def test_distant_centers_meet_size_min():
    rng = np.random.default_rng(1)
    X, centers = rng.normal(size=(600, 2)), 50 * rng.normal(size=(4, 2))
    labels = assign_within_limits(MemorySource(Chunk(X)), centers, EUCLIDEAN, SizeLimits(150, 150))
    assert_optimal(compute_costs(X, centers, EUCLIDEAN), labels, SizeLimits(150, 150))


def test_duplicate_rows_are_balanced_in_linear_time(monkeypatch):
    n_rows, n_centers, d = 10_000, 50, 2
    balance, calls = min_cost_flow.balance_flow, []
    monkeypatch.setattr(min_cost_flow, "balance_flow", lambda *arguments: calls.append(1) or balance(*arguments))
    monkeypatch.setattr(size_limits, "MAX_CALL_COST", n_rows * n_centers * (2 * d + min_cost_flow.EDGE_COST))
    centers = np.random.default_rng(5).normal(size=(n_centers, d))
    labels = assign_within_limits(MemorySource(Chunk(np.ones((n_rows, d)))), centers, EUCLIDEAN, SizeLimits(200, 200))
    assert (np.bincount(labels) == 200).all()
    assert len(calls) < 40  # each call may compute the distances of every row once


@pytest.mark.parametrize("has_momentum", [False, True])
@pytest.mark.parametrize("case", ["normal", "grid", "duplicates", "unequal clusters"])
@pytest.mark.parametrize("limits", [SizeLimits(40, 40), SizeLimits(0, 50), SizeLimits(30, 80)])
def test_lloyd_converges_to_means_of_optimal_labels(limits, case, has_momentum):
    X = GENERATORS[case](np.random.default_rng(2), 240, 3).astype(np.float64)
    run = run_lloyd_within_limits(MemorySource(Chunk(X)), X[:6], EUCLIDEAN, limits, 0, 300, None, has_momentum)
    labels, costs = run.known_labels, compute_costs(X, run.centers, EUCLIDEAN)
    assert run.converged
    assert_optimal(costs, labels, limits)
    assert run.history[-1] == pytest.approx(costs[np.arange(240), labels].sum())
    assert (np.diff(run.history) <= 1e-9 * run.history[0]).all()
    for k in np.unique(labels):
        np.testing.assert_allclose(run.centers[k], X[labels == k].mean(0), atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cosine_with_zero_rows_and_equal_weights(dtype):
    X = np.random.default_rng(4).normal(size=(200, 5)).astype(dtype)
    cosine = METRICS["cosine"]
    limits = SizeLimits(50, 50)
    X[-9:] = 0
    source = MemorySource(Chunk(X, np.full(200, 3.0)))
    run = run_lloyd_within_limits(
        source, cosine.project_centers(X[:4]), cosine, validate_size_limits(source, 4, 50, 50), 0, 300
    )
    costs = compute_costs(X, run.centers, cosine)
    assert run.converged
    assert_optimal(costs, run.known_labels, limits, 1e-6)
    assert run.history[-1] == pytest.approx(3 * costs[np.arange(191), run.known_labels[:191]].sum())
    np.testing.assert_allclose(np.linalg.norm(run.centers, axis=1), 1, rtol=1e-6)


def test_large_input_is_optimal_and_thread_independent():
    X = np.random.default_rng(3).normal(size=(30_000, 8)).astype(np.float32)
    runs = []
    for n_threads in (1, 2):
        with limit_threads(n_threads):
            runs.append(
                run_lloyd_within_limits(MemorySource(Chunk(X)), X[:20], EUCLIDEAN, SizeLimits(1500, 1500), 0, 15)
            )
    labels = runs[0].known_labels
    np.testing.assert_array_equal(labels, runs[1].known_labels)
    np.testing.assert_array_equal(runs[0].centers, runs[1].centers)
    assert (np.bincount(labels) == 1500).all()
    # With equal sizes, the labels are optimal if there is no negative cycle of reassignments (Floyd-Warshall).
    costs = compute_costs(X, runs[0].centers, EUCLIDEAN)
    paths = np.array([(costs[labels == k] - costs[labels == k, k, None]).min(0) for k in range(20)])
    for k in range(20):
        paths = np.minimum(paths, paths[:, k, None] + paths[k])
    assert paths.diagonal().min() > -1e-9


@pytest.mark.parametrize(
    ("chunk", "size_min", "size_max", "message"),
    [
        (Chunk(np.eye(10)), 4, None, "need 12 rows"),
        (Chunk(np.eye(10)), None, 3, "hold 9 rows"),
        (Chunk(np.eye(10)), 3, 2, "above size_max"),
        (Chunk(np.eye(10), np.arange(10.0)), 1, None, "unequal sample_weight"),
        (Chunk(sp.csr_array(np.eye(10))), 1, None, "dense rows"),
    ],
)
def test_infeasible_limits_raise(chunk, size_min, size_max, message):
    with pytest.raises(ValueError, match=message):
        validate_size_limits(MemorySource(chunk), 3, size_min, size_max)
