"""The kernels of two-level K-means, against float64 oracles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastem.algorithms.kmeans.training_rows import decode_points, embed_centers
from fastem.data.chunk import NO_WEIGHTS, Chunk
from fastem.kernels.kmeans.coded_rows import FloatRows, encode_rows, make_coded_rows
from fastem.kernels.kmeans.hartigan import compute_clusters, move_rows, update_means
from fastem.kernels.kmeans.regions import (
    NO_LABEL,
    Candidates,
    find_best_centers,
    make_probes,
    make_region_centers,
    search_regions,
)

FORMATS = [("floats", 1), ("floats", 3), ("floats", 13), ("codes", 8), ("codes", 21), ("codes", 300)]
N_ROWS, N_CENTERS, N_REGIONS = 333, 45, 6


def make_points(row_format, d, is_weighted):
    """Return points, their values in float64, and their weights."""
    rng = np.random.default_rng(d)
    weights = rng.uniform(0.2, 5, N_ROWS) if is_weighted else NO_WEIGHTS
    rows = Chunk(rng.standard_normal((N_ROWS, d), np.float32), weights).rows
    points = FloatRows(rows)
    if row_format == "codes":
        encoded = encode_rows(rows, np.zeros(d))
        points = make_coded_rows(encoded.codes, weights, encoded.steps, encoded.squared_norms)
    return points, decode_points(points, np.arange(N_ROWS)).astype(float), weights if is_weighted else np.ones(N_ROWS)


def compute_means(X, weights, labels):
    return np.array([np.average(X[labels == k], 0, weights[labels == k]) for k in range(N_CENTERS)])


def compute_inertia(X, weights, labels):
    return weights @ np.square(X - compute_means(X, weights, labels)[labels]).sum(1)


def draw_labels(seed):
    return np.random.default_rng(seed).permutation(np.arange(N_ROWS, dtype=np.int32) % N_CENTERS)


@pytest.mark.parametrize("d", [8, 21, 300])
def test_codes_approximate_rows_of_any_magnitude(d):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(50, d)) * np.geomspace(1e-3, 1e9, 50)[:, None]).astype(np.float32)
    X[7] = X[3]
    origin = np.full(d, 1e-3, np.float32)
    encoded = encode_rows(Chunk(X).rows, origin)
    decoded, offsets = encoded.codes * encoded.steps[:, None].astype(float), X.astype(float) - origin
    assert not decoded[:, d:].any()
    assert_allclose(encoded.squared_norms, np.square(decoded).sum(1), rtol=1e-5)
    assert_allclose(encoded.squared_errors, np.square(decoded[:, :d] - offsets).sum(1), rtol=1e-2)
    assert (encoded.squared_errors < 1e-3 * encoded.squared_norms).all()
    assert encoded.keys[7] == encoded.keys[3]
    assert len(set(encoded.keys)) == len(X) - 1


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("row_format", "d"), FORMATS)
def test_search_finds_lowest_cost_in_probed_regions(row_format, d, is_weighted):
    points, X, weights = make_points(row_format, d, is_weighted)
    rng, labels = np.random.default_rng(0), draw_labels(0)
    means, cluster_weights = 0.7 * X[:N_CENTERS].astype(np.float32), rng.uniform(1, 9, N_CENTERS)
    center_regions = rng.integers(N_REGIONS - 2, size=N_CENTERS, dtype=np.int32)  # the last two have no centers
    probed = rng.random((N_ROWS, N_REGIONS)).argsort()[:, :2].astype(np.int32)
    centers = make_region_centers(
        embed_centers(points, means), center_regions, N_REGIONS, (1 / cluster_weights).astype(np.float32)
    )
    best = find_best_centers(points, labels, make_probes(probed, N_REGIONS), centers)

    costs = np.square(X[:, None] - means).sum(2) * cluster_weights / (cluster_weights + weights[:, None])
    costs[(center_regions != probed[:, :1]) & (center_regions != probed[:, 1:])] = np.inf
    costs[np.arange(N_ROWS), labels] = np.inf
    is_found, rtol = np.isfinite(costs.min(1)), 0.03 if row_format == "codes" else 1e-4
    assert 0 < is_found.sum() < N_ROWS
    assert_array_equal(best.labels == NO_LABEL, ~is_found)
    assert_allclose(best.costs, costs.min(1), rtol=rtol)
    assert_allclose(costs[np.arange(N_ROWS), best.labels], costs.min(1), rtol=rtol)


@pytest.mark.parametrize(("row_format", "d"), FORMATS)
def test_search_ranks_centers_by_distance(row_format, d):
    points, X, _ = make_points(row_format, d, False)
    means = 0.7 * X[:N_CENTERS].astype(np.float32)
    centers = make_region_centers(
        embed_centers(points, means), np.zeros(N_CENTERS, np.int32), 1, np.zeros(N_CENTERS, np.float32)
    )
    probes = make_probes(np.zeros((N_ROWS, 1), np.int32), 1)
    labels = search_regions(points, np.empty(0, np.int32), probes, centers, 5).labels
    distances = np.square(X[:, None] - means).sum(2)
    assert (np.diff(np.sort(labels)) > 0).all()
    rtol = 0.03 if row_format == "codes" else 1e-4
    assert_allclose(
        np.take_along_axis(distances, labels, 1),
        np.sort(distances)[:, :5],
        rtol=rtol,
    )


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("row_format", "d"), FORMATS)
def test_moves_reduce_inertia_and_keep_statistics(row_format, d, is_weighted):
    points, X, weights = make_points(row_format, d, is_weighted)
    labels = draw_labels(0)
    clusters = compute_clusters(points.rows, labels.copy(), N_CENTERS)
    assert_allclose(clusters.means, compute_means(X, weights, labels), atol=1e-5)
    assert_allclose(clusters.squared_distances, np.square(X - clusters.means[labels]).sum(1), rtol=1e-4, atol=1e-6)

    candidates = Candidates((labels + 1 + draw_labels(1) % 5) % N_CENTERS, np.zeros(N_ROWS, np.float32))
    move_rows(points.rows, clusters, candidates, 1.0, 2)
    assert compute_inertia(X, weights, clusters.labels) < compute_inertia(X, weights, labels)
    assert_allclose(clusters.weights, np.bincount(clusters.labels, weights))
    assert_allclose(clusters.means, compute_means(X, weights, clusters.labels), atol=1e-4)


def test_means_accumulate_over_chunks_far_from_origin():
    _, X, weights = make_points("floats", 5, True)
    X, labels = (X + 1e5).astype(np.float32), draw_labels(0)
    weights[:9] = 0
    means, cluster_weights = np.zeros((N_CENTERS, 5), np.float32), np.zeros(N_CENTERS)
    for part in np.split(np.arange(N_ROWS), [20, 200]):
        update_means(Chunk(X[part], weights[part]).rows, labels[part], means, cluster_weights)
    assert_allclose(means, compute_means(X.astype(float), weights, labels), rtol=2e-7)
