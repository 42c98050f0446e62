"""Clusters too small to appear in a sample, and too close to others to have the lowest likelihood."""

import numpy as np
import pytest

import fastem
from fastem.algorithms.mixture.subcomponents import find_skew_directions

N_ROWS, WEIGHTS = 60_000, [0.55, 0.25, 0.196, 0.004]
N_PROBLEMS = 5


def make_planted_means(seed, d):
    """Return (rng, labels, means), with the smallest cluster 4.5 standard deviations from the largest."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(len(WEIGHTS), d))
    means *= 4.5 / np.linalg.norm(means, axis=1, keepdims=True)
    means[0] = 0
    return rng, rng.choice(len(WEIGHTS), N_ROWS, p=WEIGHTS), means


def has_small_cluster(model, X, labels):
    predicted = model.predict(X)
    component = np.bincount(predicted[labels == len(WEIGHTS) - 1]).argmax()
    return np.mean(labels[predicted == component] == len(WEIGHTS) - 1) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("covariance_type", ["diag", "tied", "spherical"])
def test_small_gaussian_near_large_one(covariance_type):
    for seed in range(N_PROBLEMS):
        rng, labels, means = make_planted_means(seed, 70)
        X = means[labels] + rng.normal(size=(N_ROWS, 70))
        model = fastem.GaussianMixture(len(WEIGHTS), covariance_type=covariance_type, random_state=seed).fit(X)
        assert has_small_cluster(model, X, labels)


@pytest.mark.slow
def test_small_class_near_large_one():
    for seed in range(N_PROBLEMS):
        rng, labels, means = make_planted_means(seed, 60)
        X = rng.random((N_ROWS, 60)) < 1 / (1 + np.exp(-2.3 * means[labels]))
        assert has_small_cluster(fastem.BernoulliMixture(len(WEIGHTS), random_state=seed).fit(X), X, labels)


def test_directions_align_with_planted_shift():
    rng = np.random.default_rng(0)
    Z, shift = rng.normal(size=(20_000, 50)), rng.normal(size=50)
    shift /= np.linalg.norm(shift)
    Z[:200] += 4.5 * shift
    assert (find_skew_directions(Z - Z.mean(0), np.ones(len(Z))) @ shift).max() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("covariance_type", ["diag", "spherical"])
def test_variational_keeps_clusters_in_high_dimensions(covariance_type):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = 0.6 * rng.normal(size=(6, 100))[rng.integers(6, size=20_000)] + rng.normal(size=(20_000, 100))
        model = fastem.BayesianGaussianMixture(9, covariance_type=covariance_type, random_state=seed).fit(X)
        assert np.count_nonzero(model.weights_ > 0.01) == 6
