"""The feature statistics that precede a mixture fit, computed for all groups of a batch at once."""

import numpy as np

from ...algorithms.mixture.coordinates import COLLINEAR_FRACTION
from ...algorithms.mixture.sample import MIN_ROWS
from ...data.chunk import Chunk
from ...data.validation import FLOAT32_RANGE, MAX_MAGNITUDE
from ...data.weights import compute_group_weight_statistics
from ...distributions.feature_statistics import (
    FeatureStatistics,
    allocate_accumulators,
    make_feature_statistics,
    read_accumulators,
)
from ...distributions.gross_outliers import MAX_DEVIATIONS
from ...kernels.search.groups import compute_group_feature_statistics
from ..kmeans import make_group_partition

MAX_DESIGN_EFFECT = 2  # a component's parameters then overfit twice as much as the criteria assume


class GroupStatistics:
    """Statistics of the groups `values[offsets[g]:offsets[g + 1]]`; undefined for a group with invalid rows."""

    def __init__(self, values: np.ndarray, offsets: np.ndarray, weights: np.ndarray | None) -> None:
        weights = np.ones(len(values)) if weights is None else np.array(weights, float)
        self.chunk = Chunk(np.ascontiguousarray(values, float), weights)
        self.offsets, self.sizes = np.array(offsets), np.diff(offsets)
        self.group_of_row = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.weight_statistics = compute_group_weight_statistics(weights, self.group_of_row, len(self.sizes))
        self.total_weights = self.weight_statistics.total
        self.n_observations = self.weight_statistics.count_observations()
        self.feature_statistics = self._compute_feature_statistics()

    def sum_by_group(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.group_of_row, values, len(self.sizes))

    def _sort_columns(self) -> np.ndarray:
        """Return a flat array that holds, group by group, the sorted values of each column."""
        X = self.chunk.X
        d, sorted_values = X.shape[1], np.empty(X.size)
        for first, stop in zip(self.offsets[:-1].tolist(), self.offsets[1:].tolist(), strict=True):
            columns = sorted_values[first * d : stop * d].reshape(d, stop - first)
            columns[:] = X[first:stop].T
            columns.sort()
        return sorted_values

    def _compute_feature_statistics(self) -> dict[bool, FeatureStatistics]:
        """Return the statistics for matrix covariances under the key True, and for diagonal ones under False."""
        n_groups, d = len(self.sizes), self.chunk.X.shape[1]
        accumulators = allocate_accumulators((n_groups,), d)
        min_gaps, fractions = np.full((n_groups, d), np.inf), np.ones((n_groups, 2, d))
        compute_group_feature_statistics(
            make_group_partition(n_groups),
            self.chunk.rows,
            self.offsets,
            self._sort_columns(),
            accumulators,
            min_gaps,
            fractions,
        )
        statistics, total_weights = read_accumulators(accumulators, d), self.total_weights[:, None]
        return {
            False: make_feature_statistics(statistics, total_weights, min_gaps, np.ones((2, 1, 1))),
            True: make_feature_statistics(statistics, total_weights, min_gaps, fractions.swapaxes(0, 1)),
        }

    def find_heavy_component_groups(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask of the groups with sampling weights in which a component's design effect is large.

        Such a component may consist of a few heavy rows. Only `select` penalizes that. `labels` has -1 for no fit.
        """
        is_sampling = ~self.weight_statistics.is_frequency()
        if not is_sampling.any():
            return is_sampling
        weights = self.chunk.weights * (self.n_observations / self.total_weights)[self.group_of_row]
        n_labels = labels.max() + 2
        keys = self.group_of_row * n_labels + labels + 1
        excesses = np.bincount(keys, weights * (weights - MAX_DESIGN_EFFECT), len(self.sizes) * n_labels)
        return is_sampling & (excesses.reshape(-1, n_labels) > 0).any(1)

    def find_float32_groups(self) -> np.ndarray:
        """Return a mask of the groups whose squared values fit in float32. An individual fit converts others to
        float64.
        """
        magnitudes, (min_magnitude, max_magnitude) = abs(self.chunk.X).max(1), FLOAT32_RANGE
        return (self.sum_by_group(magnitudes > min_magnitude) > 0) & (
            self.sum_by_group(magnitudes >= max_magnitude) == 0
        )

    def _find_dominant_rows(self) -> np.ndarray:
        """Return a mask of the rows with a value over MAX_DEVIATIONS from the other rows of its group."""
        statistics, groups = self.feature_statistics[False], self.group_of_row
        fractions = (self.chunk.weights / self.total_weights[groups])[:, None]
        # Omitting a row lowers the variance by `fractions * squared_offsets`.
        squared_offsets = np.square(self.chunk.X - statistics.means[groups]) / np.maximum(1 - fractions, 1e-300)
        return (squared_offsets * (fractions + MAX_DEVIATIONS**-2.0) > statistics.variances[groups]).any(1)

    def find_supported_groups(self, has_matrices: bool) -> np.ndarray:
        """Return a mask of the groups that need no sampling, vary in every feature, and have only ordinary rows."""
        X, weights, feature_statistics = self.chunk.X, self.chunk.weights, self.feature_statistics[has_matrices]
        is_invalid = ~((abs(X) < MAX_MAGNITUDE).all(1) & (weights > 0) & (weights < MAX_MAGNITUDE))
        is_invalid |= self._find_dominant_rows()
        has_variance = (feature_statistics.pivots > COLLINEAR_FRACTION * feature_statistics.variances).all(1)
        return has_variance & (self.sum_by_group(is_invalid) == 0) & (self.sizes <= MIN_ROWS)
