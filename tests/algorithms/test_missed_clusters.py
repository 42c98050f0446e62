"""Individual and grouped fits find small clusters, and fit no component to the repeats of a few rows."""

import numpy as np
import pytest

import fastem
from fastem.kernels.search.backend import MAX_MULTIPLICITY, compute_multiplicity
from fastem.kernels.search.config import DEFAULT_SEARCH_CONFIG
from fastem.kernels.search.moves import compute_overfitting_threshold

from ..oracles import make_blobs
from ..planted_clusters import is_same_partition, make_rare_cluster_problem


def make_adjacent_clusters(seed, sizes, n_features, separation):
    """Return rows and the true means. The last cluster lies `separation` from the first."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(range(len(sizes)), sizes)
    means = rng.normal(size=(len(sizes), n_features)) * 8 / np.sqrt(n_features)
    direction = rng.normal(size=n_features)
    means[-1] = means[0] + separation * direction / np.linalg.norm(direction)
    return means[labels] + rng.normal(size=(len(labels), n_features)), means


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_grouped_fit_finds_small_cluster_in_wide_rows(seed):
    X, means = make_adjacent_clusters(seed, [1323, 1323, 1323, 30], 60, 5)
    model = fastem.GaussianMixture(4, covariance_type="spherical", random_state=0)
    expected = fastem.GaussianMixture(4, covariance_type="spherical", means_init=means).fit(X).score(X)
    assert (expected - fastem.fit_groups(model, [X])[0].score(X)) * len(X) < 10
    assert (expected - model.fit(X).score(X)) * len(X) < 10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_full_covariances_separate_two_small_clusters(seed):
    X, means = make_adjacent_clusters(seed, [200, 25_000, 25_000, 200], 12, 4.5)
    expected = fastem.GaussianMixture(4, means_init=means).fit(X).score(X)
    assert (expected - fastem.GaussianMixture(4, random_state=seed).fit(X).score(X)) * len(X) < 10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(0, 16, 2))
def test_rare_clusters_replace_single_row_components(seed):
    problem = make_rare_cluster_problem(seed, 100_000)
    labels = fastem.GaussianMixture(problem.n_clusters, random_state=seed).fit_predict(problem.X)
    assert is_same_partition(problem.true_labels, labels)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
@pytest.mark.parametrize("seed", range(3))
def test_integer_weights_give_no_singular_component(covariance_type, seed):
    X, weights = make_blobs(60, 3, 3, 0, 3.0), np.random.default_rng(0).integers(1, 4, 60)
    model = fastem.GaussianMixture(covariance_type=covariance_type, random_state=seed)
    grouped = fastem.fit_groups(model, X, np.zeros(len(X), int), n=range(1, 6), sample_weight=weights)[0]
    for fit in grouped, fastem.select(model, X, range(1, 6), sample_weight=weights).best_:
        variances = np.linalg.eigvalsh(fit.covariances_) if covariance_type == "full" else fit.covariances_
        assert variances.min() > 1e-4


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([1] * 7, 1), ([1, 2, 3] * 5, 3), ([1] * 9 + [1000], 1), ([500] * 4, MAX_MULTIPLICITY)],
)
def test_multiplicity_is_upper_quartile_of_counts(counts, expected):
    assert compute_multiplicity(np.array(counts) / sum(counts), float(sum(counts))) == expected


@pytest.mark.parametrize("n_parameters", [1, 10, 300])
def test_overfitting_threshold_bounds_noise(n_parameters):
    improvements = np.random.default_rng(0).chisquare(n_parameters, 100_000) / 2
    threshold = compute_overfitting_threshold(n_parameters, 100, DEFAULT_SEARCH_CONFIG)
    assert 0 < np.mean(improvements > threshold) < 1 / 100
