"""Euclidean partitions of a dense sample, used to initialize mixtures."""

import numpy as np

from ...data.base import MemorySource
from ...data.chunk import Chunk
from .budget import compute_search_budget
from .grow_merge import GrowMergeSearch
from .metrics import EUCLIDEAN
from .seeding import draw_random_indices, gather_centers, select_kmeanspp_centers

BUDGET_FRACTION = 1 / 8  # an initialization needs the right clusters, not the minimum inertia


def assign_partitions(points: Chunk, centers: np.ndarray) -> np.ndarray:
    """Return labels, (n_runs, n_rows), for `centers`, (n_runs, n_centers, n_features)."""
    return np.array([EUCLIDEAN.assign_labels(points, run_centers) for run_centers in centers])


def make_partitions(points: Chunk, n_clusters: int, method: str, n_runs: int, rng: np.random.Generator) -> np.ndarray:
    """Return labels, (n_runs, n_rows). `method` is a value of scikit-learn's `init_params`."""
    if method in ("random", "random_from_data"):
        return assign_partitions(points, gather_centers(points, draw_random_indices(points, n_clusters, n_runs, rng)))
    centers = select_kmeanspp_centers(points, n_clusters, n_runs, rng)
    if method != "kmeans":
        return assign_partitions(points, centers)
    search = GrowMergeSearch(points, EUCLIDEAN, rng)
    max_cost = BUDGET_FRACTION * compute_search_budget(MemorySource(points), n_clusters).max_cost
    return np.array([search.find_best_run(run_centers[None], max_cost).labels for run_centers in centers])
