"""Mixture kernels (variance floors, penalty, split/merge scores, specialized passes) against float64 NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import xlogy

from fastem import GaussianMixture
from fastem.algorithms.mixture.runner import make_runner
from fastem.data.base import MemorySource
from fastem.data.chunk import Chunk
from fastem.data.sliced import SlicedSource
from fastem.data.validation import ChunkSchema
from fastem.distributions.covariances import COVARIANCE_TYPES
from fastem.distributions.feature_statistics import measure_feature_statistics
from fastem.distributions.gaussian import GaussianDistribution
from fastem.kernels.em import EMOptions, extrapolate_squarem
from fastem.kernels.gaussian.penalty import PenaltyParams, regularize_and_penalize
from fastem.kernels.mixture.split_merge_scores import SplitMergeScores, compute_point_distances, score_splits_and_merges

from .. import oracles
from ..oracles import DTYPES, add_missing, make_blobs


def test_squarem_extrapolates_geometric_sequence():
    limit, out = np.array([1.0, -2.0]), np.empty(2)
    path = [limit + 0.9**step * np.array([3.0, 1.0]) for step in range(3)]
    assert extrapolate_squarem(*path, np.ones(2), 100.0, out) == pytest.approx(10)
    assert_allclose(out, limit)
    extrapolate_squarem(*path, np.ones(2), 1.0, out)
    assert_allclose(out, path[2])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("d", [1, 3, 11])
def test_feature_statistics(d, dtype):
    rng = np.random.default_rng(d)
    steps, weights = 2.0 ** rng.integers(-3, 3, d), rng.random(300) + 0.1
    X = (rng.normal(size=(300, d)) @ (np.eye(d) + 0.3) * 8).round() * steps + 1000
    actual = measure_feature_statistics(Chunk(X.astype(dtype), weights), None, is_matrix=True)
    covariance = np.atleast_2d(np.cov(X.T, aweights=weights, bias=True))
    assert_allclose(actual.means, np.average(X, 0, weights))
    assert_allclose(actual.variances, covariance.diagonal())
    assert_allclose(actual.pivots, np.linalg.cholesky(covariance).diagonal() ** 2)
    assert_allclose([actual.rounding, actual.floors], [steps**2 / 12] * 2)


def test_feature_statistics_include_unsampled_values():
    X = np.zeros((40_000, 3))
    X[[5, 30_000], 0], X[:, 1], X[:, 2] = (0.5, 0.25), np.nan, np.arange(40_000) // 20_000
    X[[7, 9, 25_000], 1] = 1e9 + np.array([0, 4, 12])
    source = SlicedSource(X, ChunkSchema("test", allows_missing=True), None)
    source.slice_rows = 20_000
    actual = measure_feature_statistics(Chunk(X[10:100], has_missing=True), source, is_matrix=False)
    assert_allclose(actual.rounding, np.square([0.25, 4, 1]) / 12)
    assert_allclose(actual.variances, np.nanvar(X, 0))


def test_covariance_regularization_and_penalty():
    distribution, floors = GaussianDistribution(COVARIANCE_TYPES["full"], 3), np.array([1e-4, 1e-3, 1e-2])
    distribution.floors = floors
    regular, singular = np.cov(make_blobs(50, 3, 1).T), np.array([[1, 2, 0], [2, 4 + floors[1], 0], [0, 0, 3.0]])
    params_batch = distribution.pack_params(
        {"weights": 0.5, "means": 0, "covariances": np.array([regular, singular])}, 2
    )[None]
    is_singular, rounding, ones = np.array([[0, 0, 0], [0, 1, 0]]), np.array([0.01, 0.02, 0.03]), np.ones(3)
    penalty_params = PenaltyParams(
        np.array([rounding, ones, ones, ones, 0 * ones, np.nan * ones]), 1e3, 6.0, 6.0, 9.0, 0.0, False
    )
    model, penalties, is_changed = distribution.make_kernels(np.dtype(float)), np.empty(1), np.empty(1, bool)
    assert not regularize_and_penalize(model, penalty_params, params_batch.copy(), penalties, is_changed)
    penalty_params.feature_params[-1] = 0.5
    assert regularize_and_penalize(model, penalty_params, params_batch, penalties, is_changed)
    regularized = distribution.unpack_params(params_batch[0])["covariances"]
    assert_allclose(regularized[0], regular + np.diag(rounding))
    assert np.linalg.cholesky(regularized[1])[1, 1] ** 2 == pytest.approx(0.5)
    added = (regularized - [regular, singular]).diagonal(0, 1, 2) + is_singular * floors
    assert_allclose(penalties, (added * np.linalg.inv(regularized).diagonal(0, 1, 2)).sum() / 4)


def compute_split_improvement(values, weights, side):
    means = np.array([np.average(values[side == s], weights=weights[side == s]) for s in (0, 1)])
    within = np.average(np.square(values - means[side]), weights=weights)
    fractions = np.bincount(side, weights) / weights.sum()
    between = fractions.prod() * np.square(means[1] - means[0])
    return weights.sum() * (np.log1p(between / within) / 2 + xlogy(fractions, fractions).sum())


@pytest.mark.slow
def test_split_merge_scores():
    rng = np.random.default_rng(0)
    true_labels, weights = rng.integers(4, size=900), rng.dirichlet(np.full(900, 5))
    X = rng.normal(size=(900, 9))
    X[:, 4] += np.array([0, 40, 200, 203])[true_labels]
    labels = np.array([0, 0, 1, 2])[true_labels]
    actual = SplitMergeScores(
        np.full(4, -np.inf), np.zeros(900, np.int32), np.zeros(4, np.intp), np.zeros(4), np.zeros(4)
    )
    score_splits_and_merges(X, weights, labels, np.zeros(16), 20 / 900, actual)
    in_first_cluster = labels == 0
    assert_array_equal(actual.split_sides[in_first_cluster], true_labels[in_first_cluster])
    assert actual.split_improvements[0] == pytest.approx(
        compute_split_improvement(X[in_first_cluster, 4], weights[in_first_cluster], true_labels[in_first_cluster])
    )
    assert actual.split_improvements[1:].max() < 0
    assert (actual.merge_partners[1:3].tolist(), actual.merge_costs[3]) == ([2, 1], 0)
    rows, side = X[~in_first_cluster], true_labels[~in_first_cluster] - 2
    means = np.array([np.average(rows[side == s], 0, weights[~in_first_cluster][side == s]) for s in (0, 1)])
    direction = (means[1] - means[0]) / np.average(np.square(rows - means[side]), 0, weights[~in_first_cluster])
    assert actual.merge_costs[1] == pytest.approx(
        compute_split_improvement(rows @ direction, weights[~in_first_cluster], side)
    )


def test_distances_with_missing_values():
    X, out = add_missing(make_blobs(70, 11, 2)), np.empty((2, 70))
    compute_point_distances(X, np.array([3, 9]), out)
    assert_allclose(out, np.nan_to_num(np.square(X - X[[3, 9], None]), nan=1).sum(2))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("covariance_type", "d", "k", "center_scale", "missing_fraction"),
    [("tied", 13, 5, 2, 0), ("tied", 8, 4, 3000, 0), ("full", 19, 3, 1, 0.15), ("tied", 9, 3, 1, 0.05)],
    ids=["shared whitening", "distant clusters", "rare patterns", "rare and frequent patterns"],
)
def test_specialized_e_step_passes(covariance_type, d, k, center_scale, missing_fraction, dtype):
    rng, complete = np.random.default_rng(0), make_blobs(700, d, k, center_scale=center_scale, dtype=dtype)
    X, weights = add_missing(complete, missing_fraction), rng.random(700)
    means = GaussianMixture(k, covariance_type="diag", random_state=0).fit(complete).means_.astype(float)
    covariances = np.tile(np.eye(d) + 0.3, (k, 1, 1))
    precisions = np.linalg.inv(covariances[0] if covariance_type == "tied" else covariances)
    init = {"weights_init": np.full(k, 1 / k), "means_init": means, "precisions_init": precisions}
    model = GaussianMixture(k, covariance_type=covariance_type, reg_covar=1e-3, tol=0, max_iter=1, **init).fit(
        X, None, weights
    )
    expected = oracles.run_gaussian_em_step(
        X.astype(float), weights, init["weights_init"], means, covariances, covariance_type, 1e-3
    )
    actual = model.weights_, model.means_, oracles.expand_covariances(model.covariances_, covariance_type, k, d)
    for actual_param, expected_param in zip(actual, expected, strict=True):
        assert_allclose(actual_param, expected_param, atol=1e-3 if dtype == np.float32 else 1e-9)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "spherical"])
def test_compiled_em_matches_python(covariance_type):
    X = make_blobs(400, 4, 3, center_scale=1)
    distribution = GaussianDistribution(COVARIANCE_TYPES[covariance_type], 4).copy_with_feature_statistics(
        measure_feature_statistics(Chunk(X), None, True)
    )
    init = distribution.make_placeholder_params(6)
    init[:, 1:5] = X[:6]
    compiled, python = (
        make_runner(distribution, source).run_em(init[None], EMOptions(1e-6, 40, True))[0]
        for source in (MemorySource(Chunk(X)), SlicedSource(X, ChunkSchema("test"), None))
    )
    assert_allclose(compiled.history, python.history, rtol=1e-9)
    assert_allclose(compiled.params, python.params, atol=1e-7)
