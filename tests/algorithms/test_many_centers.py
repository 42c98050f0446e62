"""The default fit of many centers."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import fastem
from fastem.algorithms.kmeans.exchanges import find_exchanges
from fastem.algorithms.kmeans.metrics import EUCLIDEAN
from fastem.algorithms.kmeans.region_index import RegionIndex
from fastem.data.chunk import Chunk
from fastem.kernels.kmeans.coded_rows import FloatRows
from fastem.kernels.kmeans.hartigan import compute_clusters

N_CENTERS = 500


def make_planted_clusters(d, center_scale, sizes):
    rng = np.random.default_rng(d)
    labels = rng.permutation(np.repeat(np.arange(N_CENTERS), sizes))
    X = center_scale * rng.normal(size=(N_CENTERS, d))[labels] + rng.normal(size=(len(labels), d))
    return X.astype(np.float32), labels


def count_label_pairs(a, b):
    return len(np.unique(np.column_stack([a, b]), axis=0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("d", "center_scale", "metric"), [(2, 3e4, "euclidean"), (32, 4, "euclidean"), (64, 4, "cosine")]
)
def test_planted_clusters_are_found(d, center_scale, metric):
    X, true_labels = make_planted_clusters(d, center_scale, np.resize([8, 20, 40], N_CENTERS))
    labels = fastem.KMeans(N_CENTERS, metric=metric, random_state=0).fit(X).labels_
    assert count_label_pairs(true_labels, labels) == len(set(labels)) == N_CENTERS


def test_rare_clusters_found_despite_sampling():
    X, true_labels = make_planted_clusters(16, 20, np.resize([200, 200, 200, 3], N_CENTERS))
    assert count_label_pairs(true_labels, fastem.KMeans(N_CENTERS, random_state=0).fit(X).labels_) == N_CENTERS


@pytest.mark.slow
@pytest.mark.parametrize("d", [2, 16, 200])
def test_default_improves_on_random_init(d):
    X = np.random.default_rng(0).standard_normal((10_000, d), np.float32)
    baseline = fastem.KMeans(N_CENTERS, init=X[:N_CENTERS], max_iter=25, tol=0).fit(X).inertia_
    assert fastem.KMeans(N_CENTERS, random_state=0).fit(X).inertia_ < baseline
    assert fastem.KMeans(N_CENTERS, refine=False, max_iter=1, random_state=0).fit(X).inertia_ < 1.05 * baseline


@pytest.mark.slow
def test_exchange_achieves_reported_improvement():
    X, _ = make_planted_clusters(8, 10, 10)
    rng = np.random.default_rng(0)
    points = Chunk(X.astype(float), np.random.default_rng(0).uniform(1, 3, len(X)))
    clusters = compute_clusters(points.rows, EUCLIDEAN.assign_labels(points, points.X[:N_CENTERS]), N_CENTERS)

    def compute_label_inertia(labels):
        means = np.array([np.average(X[labels == k], 0, points.weights[labels == k]) for k in range(N_CENTERS)])
        return points.weights @ np.square(X - means[labels]).sum(1)

    labels, improvements = find_exchanges(RegionIndex(FloatRows(points.rows), points.X[:40], 4), clusters, True, rng)
    assert len(improvements) > 10
    assert improvements.min() > 0
    assert compute_label_inertia(labels) <= compute_label_inertia(clusters.labels) - improvements.sum() * (1 - 1e-9)


def test_invariant_to_threads_and_repeats():
    X, _ = make_planted_clusters(8, 1, 6)
    counts = np.resize([1, 2, 3], len(X))
    one, two = (fastem.KMeans(N_CENTERS, random_state=0, n_threads=n).fit(X, sample_weight=counts) for n in (1, 2))
    assert_array_equal(one.cluster_centers_, two.cluster_centers_)
    repeated = fastem.KMeans(N_CENTERS, random_state=0).fit(X.repeat(counts, 0))
    assert_allclose(repeated.inertia_, one.inertia_, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("n_distinct", [N_CENTERS, N_CENTERS + 1])
def test_distinct_rows_near_n_clusters(n_distinct, refine):
    X = np.random.default_rng(0).normal(size=(n_distinct, 5)).repeat(2, 0)
    model = fastem.KMeans(N_CENTERS, refine=refine, random_state=0).fit(X)
    assert len(set(model.labels_)) == N_CENTERS
    assert (model.inertia_ < 1e-20) == (n_distinct == N_CENTERS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        fastem.KMeans(N_CENTERS, init="random", random_state=0),
        fastem.KMeans(N_CENTERS, init=np.zeros((N_CENTERS, 32)), refine=True, random_state=0),
        fastem.MiniBatchKMeans(N_CENTERS, init_size=10_000, random_state=0),
    ],
)
def test_search_runs_for_other_inits(model):
    X, true_labels = make_planted_clusters(32, 4, 12)
    assert count_label_pairs(true_labels, model.fit(X).labels_) == len(set(model.labels_)) == N_CENTERS


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"refine": False, "max_iter": 1}])
def test_outliers_get_one_center_each(options):
    X = np.random.default_rng(0).standard_normal((15_000, 6), np.float32)
    clean_inertia = fastem.KMeans(N_CENTERS, random_state=0, **options).fit(X).inertia_
    X[[7, 800, 9001]] *= [[1e4], [1e6], [1e9]]
    assert fastem.KMeans(N_CENTERS, random_state=0, **options).fit(X).inertia_ < 1.03 * clean_inertia


def test_fewer_distinct_rows_than_centers():
    X = np.random.default_rng(0).integers(7, size=(60_000, 3)).astype(float)
    with pytest.warns(UserWarning, match="distinct clusters"):
        assert fastem.KMeans(N_CENTERS, random_state=0).fit(X).inertia_ < 1e-20


def test_unrefined_seeding_is_near_optimal():
    X, true_labels = make_planted_clusters(32, 3, 40)
    planted_inertia = sum(X[true_labels == k].var(0).sum() * 40 for k in range(N_CENTERS))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # one step may leave a cluster empty
        assert (
            fastem.KMeans(N_CENTERS, refine=False, max_iter=1, random_state=0).fit(X).inertia_ < 1.12 * planted_inertia
        )
