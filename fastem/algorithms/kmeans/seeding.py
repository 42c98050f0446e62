"""Selection of initial centers from the rows of a sample."""

import math
from typing import NamedTuple

import numpy as np

from ...data.base import Source
from ...data.chunk import Chunk
from ...kernels.kmeans.kmeanspp import select_kmeanspp_indices
from ..projections import make_dense_sample
from ..sampling import draw_importance_sample
from .metrics import EUCLIDEAN, KMeansMetric

MIN_ROWS, MIN_ROWS_PER_CENTER = 1024, 12  # used for seeding regardless of cost
MAX_COARSE_CENTERS = 250  # importance sampling compares every row with them; they still detect distant clusters


class SeedingBudget(NamedTuple):
    """Cost limits of k-means++."""

    max_trials: int
    max_cost: int  # above this, seeding uses a subsample of the rows

    def count_trials(self, n_centers: int) -> int:
        # the kernel evaluates four trials at a time
        return min(4 * math.ceil((1 + math.log(n_centers)) / 4), self.max_trials)

    def compute_stride(self, n_rows: int, n_features: int, n_centers: int) -> int:
        """Return the stride of the row subsample that keeps seeding within `max_cost`."""
        budget_rows = self.max_cost // (n_centers * n_features)
        return max(n_rows // max(budget_rows, MIN_ROWS, MIN_ROWS_PER_CENTER * n_centers), 1)


MINIMAL_SEEDING = SeedingBudget(1, 2**20)  # only for identifying atypical rows
FAST_SEEDING = SeedingBudget(4, 2**20)  # followed by a search, which recovers missed clusters at a lower cost
THOROUGH_SEEDING = SeedingBudget(12, 2**29)  # followed only by Lloyd's algorithm


def select_kmeanspp_centers(
    sample: Chunk,
    n_centers: int,
    n_runs: int,
    rng: np.random.Generator,
    metric: KMeansMetric = EUCLIDEAN,
    budget: SeedingBudget = FAST_SEEDING,
) -> np.ndarray:
    """Return k-means++ centers, (n_runs, n_centers, n_features). Each run is independent of `n_runs`."""
    stride = budget.compute_stride(sample.n_rows, sample.X.shape[1], n_centers)
    points = make_dense_sample(sample.take_rows(np.arange(0, sample.n_rows, stride)) if stride > 1 else sample)
    row_indices = select_kmeanspp_indices(
        metric.get_kernel_rows(points), rng.random((n_runs, n_centers, budget.count_trials(n_centers)))
    )
    return gather_centers(sample, row_indices * stride, metric)


def draw_random_indices(sample: Chunk, n_centers: int, n_runs: int, rng: np.random.Generator) -> np.ndarray:
    """Return row indices, (n_runs, n_centers), drawn by weight without replacement; they repeat if rows run out."""
    order = np.argsort(rng.exponential(size=(n_runs, sample.n_rows)) / sample.get_all_weights(), axis=1)
    return order[:, np.arange(n_centers) % sample.n_rows]


def gather_centers(sample: Chunk, indices: np.ndarray, metric: KMeansMetric = EUCLIDEAN) -> np.ndarray:
    """Return the rows at `indices` as valid centers for `metric`, (*indices.shape, n_features)."""
    return metric.project_centers(sample.get_dense_rows(indices.ravel()).reshape((*indices.shape, -1)))


def select_coarse_centers(
    sample: Chunk, n_centers: int, rng: np.random.Generator, metric: KMeansMetric = EUCLIDEAN
) -> np.ndarray:
    """Return low-cost centers, from which `draw_importance_sample` identifies atypical rows."""
    return select_kmeanspp_centers(sample, n_centers, 1, rng, metric, MINIMAL_SEEDING)[0]


def draw_coreset(
    source: Source, size: int, n_centers: int, rng: np.random.Generator, metric: KMeansMetric = EUCLIDEAN
) -> Chunk:
    """Return a weighted sample of about `size` rows that preserves small, distant clusters."""
    return draw_importance_sample(
        source, size, rng, lambda pilot_sample: select_coarse_centers(pilot_sample, n_centers, rng, metric), metric
    )
