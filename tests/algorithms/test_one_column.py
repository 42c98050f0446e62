"""One-dimensional K-means, against a naive dynamic program."""

import numpy as np
import pytest
import scipy.sparse as sp

from fastem.algorithms.kmeans import one_column
from fastem.algorithms.kmeans.one_column import compute_one_column_centers
from fastem.data.base import MemorySource, Source
from fastem.data.chunk import Chunk

GENERATORS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "evenly spaced": lambda rng, n: np.arange(n, dtype=float),
    "duplicates": lambda rng, n: rng.integers(12, size=n).astype(float),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "timestamps": lambda rng, n: 1.7e12 + rng.integers(1000, size=n),
    "distant clusters": lambda rng, n: rng.normal(size=n) + 1e10 * rng.integers(3, size=n),
    "clusters beyond double-double precision": lambda rng, n: rng.normal(size=n) + 1e25 * rng.integers(3, size=n),
    "high outlier": lambda rng, n: np.append(rng.normal(size=n - 1), 1e30),
    "low outlier": lambda rng, n: np.append(rng.normal(size=n - 1), -1e30),
}


class PartitionedSource(Source):
    def __init__(self, x, weights):
        self.parts = list(map(Chunk, np.array_split(x[:, None], 7), np.array_split(weights, 7), strict=True))

    def map(self, function, *args):
        return (function(part, *args) for part in self.parts)


def compute_optimal_inertias(x, weights, max_clusters):
    """Return the optimal inertia for 1 to `max_clusters` clusters.

    Segment errors use Welford's update, relative to the segment's first value.
    """
    order, n = x.argsort(), len(x)
    x, weights = x[order], weights[order]
    errors = np.full((n + 1, n + 1), np.inf)
    np.fill_diagonal(errors, 0)
    totals, means = np.zeros(n), np.zeros(n)
    for j in range(n):
        gaps = x[j] - x[: j + 1] - means[: j + 1]
        fractions = weights[j] / (totals[: j + 1] + weights[j])
        errors[: j + 1, j + 1] = errors[: j + 1, j] + totals[: j + 1] * fractions * gaps**2
        means[: j + 1] += fractions * gaps
        totals[: j + 1] += weights[j]
    best = [errors[0]]
    while len(best) < max_clusters:
        best.append((best[-1][:, None] + errors).min(0))
    return [row[-1] for row in best]


def compute_inertia(x, weights, centers):
    """Return the inertia of the partition induced by `centers`, excluding the rounding error of `centers`."""
    labels, error = abs(x - centers).argmin(0), 0.0
    for k in np.unique(labels):
        offsets, cluster_weights = x[labels == k] - x[labels == k][0], weights[labels == k]
        error += cluster_weights @ (offsets - np.average(offsets, weights=cluster_weights)) ** 2
    return error


@pytest.mark.slow
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("case", GENERATORS)
def test_centers_are_optimal(case, is_weighted):
    rng = np.random.default_rng(0)
    for n, max_clusters in [(1, 2), (2, 3), (7, 8), (30, 31), (100, 60), (800, 6)]:
        x = GENERATORS[case](rng, n)
        weights = rng.lognormal(0, 3, n) if is_weighted else np.ones(n)
        source = MemorySource(Chunk(x[:, None], weights) if is_weighted else Chunk(x[:, None]))
        for n_clusters, optimal_inertia in enumerate(compute_optimal_inertias(x, weights, max_clusters), 1):
            centers, is_exact = compute_one_column_centers(source, n_clusters)
            assert is_exact and centers.shape == (n_clusters, 1)
            assert (np.diff(centers[:, 0]) >= 0).all()
            assert compute_inertia(x, weights, centers) == pytest.approx(optimal_inertia, rel=1e-8)


def test_optimal_with_low_weight_outlier():
    rng = np.random.default_rng(3)
    x, weights = GENERATORS["high outlier"](rng, 200), np.append(rng.uniform(1, 2, 199), 1e-16)
    for n_clusters, optimal_inertia in enumerate(compute_optimal_inertias(x, weights, 12), 1):
        centers, _ = compute_one_column_centers(MemorySource(Chunk(x[:, None], weights)), n_clusters)
        assert compute_inertia(x, weights, centers) == pytest.approx(optimal_inertia, rel=1e-8)


def test_invariant_to_chunks_sparsity_and_zero_weights():
    rng = np.random.default_rng(1)
    x, weights = rng.integers(90, size=700).astype(np.float32), rng.integers(3, size=700)
    weights[:100] = 0
    expected, _ = compute_one_column_centers(MemorySource(Chunk(np.repeat(x, weights)[:, None])), 5)
    sparse = MemorySource(Chunk(sp.csr_array(x[:, None]), weights.astype(float)))
    for source in (PartitionedSource(x, weights.astype(float)), sparse):
        np.testing.assert_array_equal(compute_one_column_centers(source, 5)[0], expected)


@pytest.mark.parametrize("case", ["normal", "heavy tails", "distant clusters", "high outlier"])
def test_binning_is_near_optimal(case, monkeypatch):
    x, weights = GENERATORS[case](np.random.default_rng(2), 20_000), np.ones(20_000)
    exact, _ = compute_one_column_centers(PartitionedSource(x, weights), 10)
    monkeypatch.setattr(one_column, "MAX_VALUES", 2000)
    centers, is_exact = compute_one_column_centers(PartitionedSource(x, weights), 10)
    assert not is_exact
    assert 1 - 1e-9 <= compute_inertia(x, weights, centers) / compute_inertia(x, weights, exact) < 1.002
