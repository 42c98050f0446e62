"""`KMeans` with cluster size limits, and with one column."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment

import fastem
from fastem.algorithms.kmeans.one_column import compute_one_column_centers
from fastem.algorithms.kmeans.size_limits import ConstrainedAssignment
from fastem.data.base import MemorySource
from fastem.data.chunk import Chunk

from ..oracles import make_blobs


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_equal_sizes_are_assigned_optimally(metric):
    X, new = make_blobs(120, 3, 4), make_blobs(120, 3, 4, 1)
    X[:5] = 0
    model = fastem.KMeans(6, metric=metric, size_min=20, size_max=20, random_state=0).fit(X)
    losses = []
    for rows, labels in ((X, model.labels_), (new, model.assign(new))):
        costs = model.transform(rows) ** (2 if metric == "euclidean" else 1)
        slot_costs = costs.repeat(20, 1)
        losses.append(costs[np.arange(120), labels].sum())
        assert_array_equal(np.bincount(labels), 20)
        assert_allclose(losses[-1], slot_costs[linear_sum_assignment(slot_costs)].sum())
    assert_allclose(model.inertia_, losses[0])
    assert_array_equal(model.predict(new), model.transform(new).argmin(1))


def test_limits_are_saved(tmp_path):
    X = make_blobs(100, 2, 2)
    model = fastem.KMeans(3, size_max=34, random_state=0).fit(X)
    fastem.save(model, tmp_path / "model.fastem")
    assert_array_equal(fastem.load(tmp_path / "model.fastem").assign(X), model.labels_)
    assert np.bincount(model.labels_).max() == 34


def test_invalid_limits_raise(tmp_path):
    X = make_blobs(30, 2, 3)
    np.save(tmp_path / "rows.npy", X)
    for limits, rows, weights, message in [
        ({"size_min": 11}, X, None, "need 33 rows"),
        ({"size_max": 9}, X, None, "hold 27 rows"),
        ({"size_min": 9, "size_max": 8}, X, None, "above size_max"),
        ({"size_min": -1}, X, None, "size_min must be at least 0"),
        ({"size_min": 2}, X, np.arange(30), "unequal sample_weight"),
        ({"size_min": 2}, sp.csr_array(X), None, "dense rows"),
        ({"size_min": 2}, fastem.scan(tmp_path / "rows.npy"), None, "in memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            fastem.KMeans(3, **limits).fit(rows, sample_weight=weights)
    with pytest.raises(ValueError, match="GB of memory"):
        fastem.KMeans(500_000, size_max=2).fit(np.zeros((500_000, 2)))
    with pytest.raises(ValueError, match="need 15 rows"):
        fastem.KMeans(3, size_min=5).fit(X).assign(X[:10])


@pytest.mark.parametrize("seed", range(5))
def test_one_column_is_optimal_and_sorted(seed):
    rng = np.random.default_rng(seed)
    x, weights = np.sort(rng.lognormal(size=14)), rng.uniform(0.1, 5, 14)

    def compute_inertia(split_indices):
        parts = zip(np.split(x, split_indices), np.split(weights, split_indices), strict=True)
        return sum(w @ (v - np.average(v, weights=w)) ** 2 for v, w in parts)

    order = rng.permutation(14)
    model = fastem.KMeans(5).fit(x[order, None], sample_weight=weights[order])
    assert_allclose(model.inertia_, min(map(compute_inertia, itertools.combinations(range(1, 14), 4))))
    assert (np.diff(model.cluster_centers_[:, 0]) > 0).all()


def test_one_column_with_init_runs_lloyd():
    X = np.array([[0.0], [1], [10], [11], [20], [21]])
    assert_array_equal(fastem.KMeans(3, init=[[15], [1], [0]]).fit(X).cluster_centers_, [[15.5], [1], [0]])


@pytest.mark.slow
def test_binned_one_column_is_near_optimal():
    X = np.random.default_rng(0).lognormal(size=(2_100_000, 1))
    binned = fastem.KMeans(8, init=compute_one_column_centers(MemorySource(Chunk(X)), 8)[0]).fit(X)
    assert fastem.KMeans(8, random_state=0).fit(X).inertia_ < 1.005 * binned.inertia_


def test_large_limited_fit_iterates_on_samples(monkeypatch):
    rng = np.random.default_rng(0)
    X = 6 * rng.normal(size=(5, 4))[rng.geometric(0.6, 40_000).clip(1, 5) - 1] + rng.normal(size=(40_000, 4))
    X[:2] += 1e4  # a cluster that the samples omit
    model = fastem.KMeans(10, size_max=5000, random_state=0)
    assign, sizes = ConstrainedAssignment.assign_labels, []
    monkeypatch.setattr(
        ConstrainedAssignment,
        "assign_labels",
        lambda assignment, c: sizes.append(assignment.chunk.n_rows) or assign(assignment, c),
    )
    counts = np.bincount(model.fit(X).labels_)
    assert counts[0] <= 5000 and counts[-1] == 2
    assert sizes.count(len(X)) < len(sizes) / 2
    assert model.inertia_ < 1.01 * model.set_params(tol=0, max_iter=30).fit(X).inertia_
