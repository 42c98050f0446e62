"""An inverted index over the centers, with which a row searches about n_probes √K of K centers."""

import numpy as np

from ...data.chunk import NO_WEIGHTS
from ...kernels.kmeans.coded_rows import Points
from ...kernels.kmeans.hartigan import Clusters
from ...kernels.kmeans.regions import (
    Candidates,
    Probes,
    RegionCenters,
    find_best_centers,
    make_probes,
    make_region_centers,
    search_regions,
)
from .training_rows import embed_centers, take_points

NO_LABELS = np.empty(0, np.int32)
MIN_WEIGHT = 1e-30  # keeps the inverse within float32
OUTLIER_RATIO = 1.5  # to the mean squared distance; few rows of a high-dimensional cluster exceed it
OUTLIER_PROBE_FRACTION = 0.25  # of the probes of all rows, which limits the cost of rechecking outliers


def _probe_single_region(n_rows: int) -> Probes:
    indices = np.arange(n_rows)
    return Probes(indices, indices, np.array([0, n_rows]))


class RegionIndex:
    """Fixed regions, each the Voronoi cell of one of `region_means`, and the regions that each of `points` probes."""

    def __init__(self, points: Points, region_means: np.ndarray, n_probes: int) -> None:
        self.points, self.n_regions, self._dtype = points, len(region_means), region_means.dtype
        self._n_probes = min(n_probes, self.n_regions)
        self._regions = make_region_centers(
            embed_centers(points, region_means),
            np.zeros(self.n_regions, np.int32),
            1,
            np.zeros(self.n_regions, self._dtype),
        )
        self._probes = make_probes(self._rank_regions(points, self._n_probes), self.n_regions)

    def _rank_regions(self, points: Points, n: int) -> np.ndarray:
        """Return the `n` nearest regions of each of `points`, (n_points, n)."""
        n_points = len(points.rows.data)
        if self.n_regions == 1:
            return np.zeros((n_points, 1), np.int32)
        regions = search_regions(points, NO_LABELS, _probe_single_region(n_points), self._regions, n).labels
        return np.maximum(regions, 0, out=regions)  # a distance that overflows finds no region

    def _group_centers(self, centers: Points, regions: np.ndarray, weights: np.ndarray) -> RegionCenters:
        inverse_weights = (1 / np.maximum(weights, MIN_WEIGHT)).astype(self._dtype)
        return make_region_centers(centers, regions, self.n_regions, inverse_weights)

    def _select_outliers(self, squared_distances: np.ndarray) -> np.ndarray:
        """Return the rows that are far from their centers, which suggests that their probes miss a nearer one."""
        indices = np.flatnonzero(squared_distances > OUTLIER_RATIO * squared_distances.mean(dtype=np.float64))
        count = int(OUTLIER_PROBE_FRACTION * len(squared_distances) * self._n_probes / self.n_regions)
        return (
            indices if len(indices) <= count else indices[np.argpartition(-squared_distances[indices], count)[:count]]
        )

    def _prepare_centers(self, means: np.ndarray, weights: np.ndarray) -> RegionCenters:
        centers = embed_centers(self.points, means)
        return self._group_centers(centers, self._rank_regions(centers, 1).ravel(), weights)

    def find_nearest_centers(self, centers: np.ndarray) -> np.ndarray:
        """Return each row's nearest center in the regions that it probes, or NO_LABEL if they have none."""
        grouped = self._prepare_centers(centers, np.full(len(centers), np.inf))
        return find_best_centers(self.points, NO_LABELS, self._probes, grouped).labels

    def find_row_candidates(self, clusters: Clusters, rechecks_outliers: bool) -> tuple[Candidates, float]:
        """Return the other cluster that each row would join at the lowest cost, and the probe loss.

        With `rechecks_outliers`, the rows that are farthest from their centers search all regions. The probe loss is
        the reduction of the inertia that their own probes missed.
        """
        centers = self._prepare_centers(clusters.means, clusters.weights)
        best = find_best_centers(self.points, clusters.labels, self._probes, centers)
        can_miss = rechecks_outliers and self._n_probes < self.n_regions
        if not (can_miss and len(indices := self._select_outliers(clusters.squared_distances))):
            return best, 0.0
        weights = self.points.rows.weights[indices] if len(self.points.rows.weights) else NO_WEIGHTS
        probes = make_probes(np.tile(np.arange(self.n_regions, dtype=np.int32), (len(indices), 1)), self.n_regions)
        rechecked = find_best_centers(
            take_points(self.points, indices, weights), clusters.labels[indices], probes, centers
        )
        losses = (np.minimum(best.costs[indices], clusters.squared_distances[indices]) - rechecked.costs).clip(0)
        best.labels[indices], best.costs[indices] = rechecked
        return best, float((losses * weights if len(weights) else losses).sum(dtype=np.float64))

    def find_merge_candidates(self, means: np.ndarray, weights: np.ndarray) -> Candidates:
        """Return each cluster's partner of lowest Ward cost."""
        centers, labels = embed_centers(self.points, means, weights), np.arange(len(means), dtype=np.int32)
        regions = self._rank_regions(centers, self._n_probes)
        partners, costs = find_best_centers(
            centers,
            labels,
            make_probes(regions, self.n_regions),
            self._group_centers(centers, regions[:, 0].copy(), weights),
        )
        return Candidates(partners, costs.clip(0) * weights)
