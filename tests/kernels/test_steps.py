"""Parameter-update and K-means search kernels, against float64 NumPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import betaln, digamma, gammaln

import fastem
from fastem.algorithms.kmeans.lloyd import run_lloyd, run_lloyd_by_passes
from fastem.algorithms.kmeans.metrics import EUCLIDEAN
from fastem.data.base import MemorySource
from fastem.data.chunk import Chunk
from fastem.engine.numba_compat import make_dispatcher
from fastem.kernels.counting_sort import sort_by_code
from fastem.kernels.gaussian.variational import compute_expected_log_weights
from fastem.kernels.kmeans.centers import (
    apply_momentum,
    compute_squared_shift,
    compute_total_sum_of_squares,
    count_empty_clusters,
    sum_summary_column,
)
from fastem.kernels.kmeans.lloyd import SQUARED_ERROR
from fastem.kernels.kmeans.lloyd_loop import LloydOptions, run_lloyd_batch
from fastem.kernels.kmeans.merges import merge_closest_clusters
from fastem.kernels.kmeans.monitors import N_STATISTICS, BatchMonitor, accumulate_all_distances
from fastem.kernels.kmeans.splits import N_STEPS, OUTER_FRACTION, ClusterMembers, ClusterSplits, split_cluster_range
from fastem.kernels.layout import convert_to_row_major

from .. import oracles
from ..oracles import DTYPES, compute_squared_distances, make_blobs


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("k", "n_merges"), [(2, 1), (9, 3), (70, 0), (131, 40)])
def test_cheapest_disjoint_pairs_merge(k, n_merges, dtype):
    centers, weights = make_blobs(k, 5, 3, dtype=dtype), np.random.default_rng(0).random(k) * 1e40
    costs = compute_squared_distances(centers, centers) / (1 / weights + 1 / weights[:, None]) + np.diag(
        np.full(k, np.inf)
    )
    out, expected, cheapest = np.empty((k - n_merges, 5), dtype), dict(enumerate(centers)), costs.min()
    for _ in range(n_merges):
        pair = list(divmod(costs.argmin(), k))
        expected[pair[0]] = np.average([expected[pair[0]], expected.pop(pair[1])], 0, weights[pair])
        costs[pair] = costs[:, pair] = np.inf
    assert merge_closest_clusters(centers, weights, out) == pytest.approx(cheapest, rel=1e-5)
    assert_allclose(np.sort(out, 0), np.sort(list(expected.values()), 0), atol=1e-5)


def compute_split(rows, weights, is_second):
    """Return the inertia and the means of the two children that `is_second` defines."""
    means = np.array([np.average(rows[mask], 0, weights[mask]) for mask in (~is_second, is_second)])
    return weights @ np.square(rows - means[is_second.astype(int)]).sum(1), means


@make_dispatcher
def split_all_clusters(rows, members, sampling_weights, centers, out):
    split_cluster_range(0, len(centers), rows, members, sampling_weights, centers, 0, out)


@pytest.mark.parametrize("d", [1, 3, 19])
def test_splits_match_two_means(d):
    X, weights, centers = make_blobs(500, d, 6), np.random.default_rng(0).random(500), make_blobs(3, d, 6, seed=1) / 9
    labels = (np.arange(500) % 3).astype(np.int32)
    # each split is initialized along its cluster's first row
    offsets, errors = X[:3] - centers, np.repeat([1.0, 0.0], [3, 497])
    split_centers, improvements = out = ClusterSplits(np.empty((2, 3, d)), np.empty(3))
    split_all_clusters(Chunk(X, weights).rows, ClusterMembers(*sort_by_code(labels, 3)), errors, centers, out)
    for k in range(3):
        rows, row_weights = X[k::3] - centers[k], weights[k::3]
        positions = rows @ offsets[k] / (offsets[k] @ offsets[k])
        candidates = [compute_split(rows, row_weights, positions > fraction) for fraction in (0, OUTER_FRACTION)]
        init = min(candidates, key=lambda candidate: candidate[0])[1]
        expected = oracles.run_naive_lloyd(rows, init, row_weights, N_STEPS - 1)[0]
        assert_allclose(split_centers[:, k], expected, atol=1e-12)
        sides = oracles.run_naive_lloyd(rows, init, row_weights, N_STEPS - 2)[1]
        total_inertia = row_weights @ np.square(rows - np.average(rows, 0, row_weights)).sum(1)
        assert improvements[k] == pytest.approx(
            total_inertia - row_weights @ np.square(rows - split_centers[sides, k]).sum(1)
        )


def test_momentum_requires_consistent_direction():
    old, new, steps = np.zeros((3, 2)), np.array([[1.0, 0], [1, 0], [1, 0]]), np.array([[1.0, 0], [9, 0], [-1, 0]])
    apply_momentum(old, new, steps)
    assert_allclose(new, [[1.7, 0], [1.95, 0], [1, 0]])
    assert_array_equal(steps, new)


@pytest.mark.parametrize("seed", range(5))
def test_momentum_is_monotonic_and_converges_to_means(seed):
    X = make_blobs(3000, 2 + seed, 1, seed)
    result = run_lloyd(MemorySource(Chunk(X)), X[:7], EUCLIDEAN, 0, 1000, has_momentum=True)
    assert (np.diff(result.history) <= 1e-9).all()
    assert_allclose(result.centers, oracles.run_naive_lloyd(X, result.centers, np.ones(3000), 1)[0], atol=1e-12)


@pytest.mark.parametrize(
    "options", [LloydOptions(50, False, 1e-4), LloydOptions(50, True, 0.0, 1e-3), LloydOptions(3, True)]
)
def test_compiled_lloyd_matches_python(options):
    rows = Chunk(make_blobs(700, 3, 1), np.random.default_rng(0).random(700))
    compiled = run_lloyd_batch(rows.rows, rows.X[None, :6], options)
    python = run_lloyd_by_passes(MemorySource(rows), rows.X[:6], EUCLIDEAN, options)
    assert compiled.statuses[0].tolist() == [len(python.history), python.converged, False]
    assert_array_equal(compiled.centers[0], python.centers)
    assert_array_equal(compiled.histories[0, : len(python.history)], python.history)


@pytest.mark.parametrize("d", [1, 11])
def test_lloyd_statistics(d):
    X = make_blobs(400, d, 3) + 1e3
    centers, summary, *_ = run_lloyd_by_passes(MemorySource(Chunk(X)), X[:4], EUCLIDEAN, LloydOptions(1, False))
    assert sum_summary_column(summary, SQUARED_ERROR) == pytest.approx(
        compute_squared_distances(X, centers).min(1).sum()
    )
    assert count_empty_clusters(summary) == 0
    assert compute_total_sum_of_squares(summary, centers) == pytest.approx(400 * X.var(0).sum())
    assert compute_squared_shift(summary, centers, X[:4]) == pytest.approx(np.square(centers - X[:4]).sum())
    assert compute_squared_shift(summary, centers, np.nextafter(centers, 0)) == 0


def test_clipped_moments():
    weights, sq_distances = np.random.default_rng(0).random((2, 77))
    monitor, clipped = BatchMonitor(np.zeros(N_STATISTICS), 0.6), np.minimum(sq_distances, 0.6)
    accumulate_all_distances(monitor, Chunk(np.zeros((77, 1)), weights).rows, sq_distances)
    assert_allclose(
        monitor.statistics[:5], np.array([np.ones(77), clipped, clipped**2, sq_distances, weights]) @ weights
    )


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_group_bounds_keep_every_label_exact(metric, dtype):
    """Rows near a plane converge slowly, so a few centers have high drift while the rest barely move."""
    X = (make_blobs(6000, 3, 1) @ make_blobs(3, 70, 1, 1) + make_blobs(6000, 70, 1, 2) / 30).astype(dtype)
    for n_steps in (2, 3, 5, 9, 20):
        model = fastem.KMeans(400, init=X[:400], tol=0, max_iter=n_steps, metric=metric).fit(X)
        rows = X / np.linalg.norm(X, axis=1, keepdims=True) if metric == "cosine" else X
        centers = model.cluster_centers_.astype(float)
        distances = np.square(centers).sum(1) - 2 * rows @ centers.T
        assert_allclose(distances[np.arange(len(X)), model.labels_], distances.min(1), rtol=0, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3, 1e6])
def test_weight_expectations_and_divergence(scale):
    counts, prior = scale * np.array([[5.0, 0, 0.3, 40]]), 0.25
    a, b = 1 + counts[0], prior + counts.sum() - counts[0].cumsum()
    log_stick, log_remainder = digamma(a) - digamma(a + b), digamma(b) - digamma(a + b)
    process = (
        log_stick + log_remainder.cumsum() - log_remainder,
        betaln(1, prior) - betaln(a, b) + (a - 1) * log_stick + (b - prior) * log_remainder,
    )
    a = prior + counts[0]
    logs = digamma(a) - digamma(a.sum())
    dirichlet = logs, gammaln(prior) - gammaln(a) + counts[0] * logs + (gammaln(a.sum()) - gammaln(4 * prior)) / 4
    for is_process, (expected, divergences) in ((True, process), (False, dirichlet)):
        coefficients = np.zeros((4, 1))
        divergence = compute_expected_log_weights(counts[0], prior, is_process, coefficients)
        assert_allclose(coefficients[:, 0], expected, rtol=1e-7, atol=1e-12)
        assert divergence == pytest.approx(divergences.sum(), rel=1e-7, abs=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [*DTYPES, np.int64])
def test_column_major_conversion(dtype):
    for n, d in itertools.product([1, 3, 130, 70_001], [1, 3, 4, 7]):
        X = np.arange((n + 5) * d, dtype=dtype).reshape(d, -1).T[2:-3]
        assert_array_equal(convert_to_row_major(X, np.dtype(np.float64)), X)
