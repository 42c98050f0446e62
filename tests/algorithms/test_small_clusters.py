"""K-means must find small clusters beside large ones, also where noise in many features dominates the inertia."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import fastem

INERTIA_RTOL = 1e-3


def compute_partition_inertia(X, labels):
    return sum(np.square(X[labels == k] - X[labels == k].mean(0)).sum() for k in np.unique(labels))


def make_unequal_clusters(seed):
    """Return rows and labels of 3 to 30 clusters in 2 to 200 features, with sizes from 10 to 1,000."""
    rng = np.random.default_rng(seed)
    n_features, n_clusters = rng.integers(2, 201), round(3 * 10 ** rng.random())
    sizes = np.append(1000 / 100 ** rng.random(n_clusters - 2), [1000, 10]).astype(int)
    labels = rng.permutation(np.repeat(np.arange(n_clusters), sizes))
    means = rng.normal(size=(n_clusters, n_features))
    means *= rng.uniform(8, 20) / pdist(means).min()
    return means[labels] + rng.normal(size=(len(labels), n_features)), labels


FIT_FUNCTIONS = {
    "KMeans": lambda X, k, seed: fastem.KMeans(k, random_state=seed).fit(X),
    "fit_groups": lambda X, k, seed: fastem.fit_groups(fastem.KMeans(k, random_state=seed), [X])[0],
}


@pytest.mark.parametrize(
    "model", [fastem.KMeans(5, random_state=0), fastem.MiniBatchKMeans(5, random_state=0)], ids=str
)
def test_three_small_clusters_beside_two_large_ones(model):
    rng = np.random.default_rng(2)
    labels = rng.permutation(np.repeat(range(5), [4000, 4000, 44, 95, 46]))
    rotation = np.linalg.qr(rng.normal(size=(50, 50)))[0]
    X = np.eye(5, 50)[labels] @ rotation * 14 / 2**0.5 + rng.normal(size=(len(labels), 50))
    fitted_labels = model.fit(X).labels_
    assert compute_partition_inertia(X, fitted_labels) < (1 + INERTIA_RTOL) * compute_partition_inertia(X, labels)


@pytest.mark.slow
@pytest.mark.parametrize("name", FIT_FUNCTIONS)
def test_random_unequal_clusters_reach_planted_inertia(name):
    failed_seeds = []
    for seed in range(40):
        X, labels = make_unequal_clusters(seed)
        model = FIT_FUNCTIONS[name](X, labels.max() + 1, seed)
        if model.inertia_ > (1 + INERTIA_RTOL) * compute_partition_inertia(X, labels):
            failed_seeds.append(seed)
    assert len(failed_seeds) <= 1, failed_seeds


@pytest.mark.parametrize("value", [1e18, 9.97e36])
def test_fill_value_does_not_stop_other_centers(value):
    rng, labels = np.random.default_rng(0), np.repeat(range(3), [1200, 1200, 60])
    X = 10 * np.eye(3, 120)[labels] + rng.normal(size=(len(labels), 120))
    model = fastem.KMeans(4, random_state=0).fit(np.vstack([X, np.full(X.shape[1], value)]))
    assert model.inertia_ < (1 + INERTIA_RTOL) * compute_partition_inertia(X, labels)
