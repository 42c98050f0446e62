"""How each column differs between clusters.

Numeric and categorical columns are ranked by one measure: the between-cluster fraction of the variance. A categorical
column's variance is the sum over its indicator variables, which makes the fraction Goodman and Kruskal's tau.
"""

from typing import Any

import numpy as np

from .accumulation import CategoriesByColumn, SummaryStatistics, convert_to_row_count, find_category_indices
from .moments import ClusterMoments, divide_or_default


def _compute_between_squares(cluster_moments: ClusterMoments, pooled_moments: ClusterMoments) -> np.ndarray:
    """Return each cluster's contribution to the between-cluster sum of squares, (n_clusters, n_columns)."""
    return cluster_moments.weights * np.square(cluster_moments.means - pooled_moments.means)


def _compute_indicator_moments(weights: np.ndarray) -> ClusterMoments:
    """Return the moments of the category indicators from `weights`, (n_clusters, n_categories)."""
    totals = np.broadcast_to(weights.sum(1, keepdims=True), weights.shape)
    fractions = divide_or_default(weights, totals)
    return ClusterMoments(totals, fractions, weights * (1 - fractions))


def _compute_means_and_stds(moments: ClusterMoments) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and standard deviations, with NaN where no value was observed."""
    return np.where(moments.weights > 0, moments.means, np.nan), np.sqrt(
        divide_or_default(moments.squared_deviations, moments.weights, np.nan)
    )


class ColumnSummaries:
    """Per-column statistics, by cluster and overall.

    `explained`, (n_columns,), is the between-cluster fraction of variance. `explained_by_cluster`, (n_clusters,
    n_columns), is that fraction for one cluster against all other rows. `means` and `stds` are by cluster, and
    `mean` and `std` over all rows.
    """

    def __init__(
        self,
        statistics: SummaryStatistics,
        names: list[str],
        categories: CategoriesByColumn,
        centers: np.ndarray | None,
        rows_per_weight: float,
    ) -> None:
        """`centers`, (n_clusters, n_columns), are the model's. `rows_per_weight` converts weights to row counts."""
        self.names, self.categories, self.missing = names, categories, statistics.missing * rows_per_weight
        self.centers = None
        if centers is not None:
            self.centers = np.full(statistics.moments.means.shape, np.nan)  # NaN for noise
            self.centers[: len(centers)] = centers
        cluster_moments, pooled_moments = statistics.moments, statistics.moments.combine_clusters()
        self.means, self.stds = _compute_means_and_stds(cluster_moments)
        self.mean, self.std = _compute_means_and_stds(pooled_moments)
        between_squares = _compute_between_squares(cluster_moments, pooled_moments)
        total_squares = pooled_moments.squared_deviations
        outside_fractions = divide_or_default(pooled_moments.weights - cluster_moments.weights, pooled_moments.weights)

        self.cluster_fractions: dict[int, np.ndarray] = {}  # by column: (n_clusters, n_categories)
        self.overall_fractions: dict[int, np.ndarray] = {}
        ends = np.cumsum([len(column) for column in categories.values()], dtype=int)
        for j, weights in zip(categories, np.split(statistics.category_weights, ends, 1), strict=False):
            indicators = _compute_indicator_moments(weights)
            pooled = indicators.combine_clusters()
            self.cluster_fractions[j] = _compute_means_and_stds(indicators)[0]
            self.overall_fractions[j] = _compute_means_and_stds(pooled)[0]
            between_squares[:, j] = _compute_between_squares(indicators, pooled).sum(1)
            total_squares[j] = pooled.squared_deviations.sum()

        self.explained = divide_or_default(between_squares.sum(0), total_squares)
        self.explained_by_cluster = divide_or_default(between_squares, outside_fractions * total_squares)
        self.ranked_indices = np.argsort(-self.explained, kind="stable")

    def restore_units(self, offsets: np.ndarray, scales: np.ndarray) -> None:
        """Undo the standardization `(X - offsets) / scales` in the means, standard deviations and centers."""
        self.means, self.mean = self.means * scales + offsets, self.mean * scales + offsets
        self.stds, self.std = self.stds * scales, self.std * scales
        self.centers = None if self.centers is None else self.centers * scales + offsets

    def describe_column(self, j: int) -> dict[str, Any]:
        """Return column j's entry in `Summary.to_dict`."""
        description = {
            "name": self.names[j],
            "explained": self.explained[j],
            "n_missing": convert_to_row_count(self.missing[j]),
        }
        if j in self.categories:
            description |= {
                "levels": self.categories[j],
                "share": self.overall_fractions[j],
                "shares": self.cluster_fractions[j],
            }
        else:
            description |= {
                "mean": self.mean[j],
                "std": self.std[j],
                "means": self.means[:, j],
                "stds": self.stds[:, j],
            }
        if self.centers is not None:
            description["centres"] = self._decode_centers(j, self.centers[:, j])
        return description

    def _decode_centers(self, j: int, values: np.ndarray) -> Any:
        if j not in self.categories:
            return values
        return [None if i < 0 else self.categories[j][i] for i in find_category_indices(values, self.categories[j])]

    def find_discriminative_columns(self, k: int, max_columns: int) -> list[dict[str, Any]]:
        """Return the columns that best separate cluster k from the other rows, the best first.

        A numeric column has the "direction" of the cluster's mean, and a categorical one its most overrepresented
        category as "level".
        """
        descriptions = []
        for j in np.argsort(-self.explained_by_cluster[k], kind="stable")[:max_columns].tolist():
            if j in self.categories:
                difference = {
                    "level": self.categories[j][(self.cluster_fractions[j][k] - self.overall_fractions[j]).argmax()]
                }
            else:
                difference = {"direction": "high" if self.means[k, j] > self.mean[j] else "low"}
            if self.explained_by_cluster[k, j] > 0:
                descriptions.append({"name": self.names[j], "explained": self.explained_by_cluster[k, j], **difference})
        return descriptions
