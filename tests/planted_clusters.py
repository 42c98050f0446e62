"""Seeded problems with clusters at least 13 standard deviations apart, and random combinations of `TRAITS`."""

from typing import NamedTuple

import numpy as np

TRAITS = "unequal", "copies", "rounding", "constant", "outlier", "offset", "float32", "weights"


class PlantedProblem(NamedTuple):
    X: np.ndarray
    true_labels: np.ndarray
    weights: np.ndarray | None
    n_clusters: int
    traits: tuple[str, ...]


def draw_separated_centers(rng, k, d):
    centers = rng.uniform(size=(1, d))
    while len(centers) < k:
        step = rng.normal(size=d)
        candidate = centers[rng.integers(len(centers))] + step * rng.uniform(13, 26) / np.linalg.norm(step)
        if np.linalg.norm(centers - candidate, axis=1).min() >= 13:
            centers = np.vstack([centers, candidate])
    return centers


def make_planted_problem(seed):
    rng = np.random.default_rng(seed)
    k, d = rng.integers(2, 11), rng.choice([1, 2, 3, 5, 10, 30])
    traits = tuple(rng.choice(TRAITS, rng.integers(4), replace=False).tolist())
    sizes = np.geomspace(10, 400, k).astype(int) if "unequal" in traits else rng.integers(20, 120)
    true_labels = rng.permutation(np.repeat(np.arange(k), sizes))
    X = draw_separated_centers(rng, k, d)[true_labels] + rng.normal(size=(len(true_labels), d))
    if "copies" in traits:
        rows = np.repeat(np.arange(len(X)), rng.integers(1, 5, len(X)))
        X, true_labels = X[rows], true_labels[rows]
    if "rounding" in traits:
        X = X.round()
    if "outlier" in traits:
        X, true_labels, k = np.vstack([X, np.full(d, 10 ** rng.uniform(3, 6))]), np.append(true_labels, k), k + 1
    if "constant" in traits:
        X = np.c_[X, np.full(len(X), 7.0)]
    if "offset" in traits:
        X = X + (1e4 if "float32" in traits else 1.7e9)
    weights = rng.lognormal(0, 0.7, len(X)) / len(X) if "weights" in traits else None
    return PlantedProblem(X.astype(np.float32 if "float32" in traits else np.float64), true_labels, weights, k, traits)


def make_rare_cluster_problem(seed, n_rows=200_000):
    """Return a few large clusters, plus one or two of 5 to 40 rows that are distant enough to get an optimal center."""
    rng = np.random.default_rng(seed)
    k, n_rare, d = rng.integers(2, 6), rng.integers(1, 3), rng.choice([2, 3, 8])
    true_labels = rng.integers(k, size=n_rows)
    centers = np.vstack([draw_separated_centers(rng, k, d), np.zeros((n_rare, d))])
    for rare_index in range(n_rare):
        size = rng.integers(5, 41)
        true_labels[rng.choice(n_rows, size, replace=False)] = k + rare_index
        centers[k + rare_index, rare_index] = n_rows * rng.uniform(1, 3) / size
    return PlantedProblem(centers[true_labels] + rng.normal(size=(n_rows, d)), true_labels, None, k + n_rare, ("rare",))


def is_same_partition(true_labels, labels):
    """Return whether `labels` equals `true_labels` up to a permutation."""
    n_pairs = len(np.unique(true_labels * (labels.max() + 1) + labels))
    return n_pairs == len(np.unique(true_labels)) == len(np.unique(labels))
