"""Silhouettes (Rousseeuw, 1987), and a test of whether one exceeds that of unclustered data.

Partitioning unclustered data gives a silhouette of up to 0.63. As for the gap statistic (Tibshirani, Walther and
Hastie, 2001), a clustering is therefore compared with clusterings of simulated reference data.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ..algorithms.kmeans.partitions import make_partitions
from ..algorithms.medoids.dissimilarities import compute_dissimilarities
from ..algorithms.sampling import sort_by_label
from ..data.chunk import Chunk

N_DRAWS = 3  # per reference distribution
STANDARD_ERRORS = 2.0  # by which a silhouette must exceed the references
MAX_AXES = 32  # principal axes; more would only add noise to both the data and the references
MIN_ROWS = 5  # per cluster; the variance of fewer rows is unreliable


class Silhouettes(NamedTuple):
    """Each row's mean dissimilarity to the rest of its cluster (a, `within`) and to the nearest other (b, `between`).

    Weights count as repeated rows. For a singleton cluster a = b; if there is only one cluster, both are NaN.
    """

    within: np.ndarray
    between: np.ndarray
    labels: np.ndarray  # consecutive from 0
    weights: np.ndarray

    @classmethod
    def compute_from_distances(cls, distances: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> Silhouettes:
        """Compute a and b from `distances`, (n_rows, n_rows)."""
        _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
        if len(counts) < 2:
            return cls(np.full(len(labels), np.nan), np.full(len(labels), np.nan), labels, weights)
        sizes, order, rows = np.bincount(labels, weights), sort_by_label(labels, len(counts)), np.arange(len(labels))
        members = sp.csr_array((weights[order].astype(distances.dtype), order, np.append(0, counts.cumsum())))
        sums = members @ distances
        means = sums / sizes[:, None]
        means[labels, rows] = np.inf
        between, other_weights = means.min(0), sizes[labels] - 1
        within = np.divide(sums[labels, rows], other_weights, out=between.copy(), where=other_weights > 0)
        return cls(within, between, labels, weights)

    def compute_mean_and_error(self) -> tuple[float, float]:
        """Return the mean of (b - a) / max(a, b), and its standard error."""
        scores = (self.between - self.within) / np.maximum(np.maximum(self.between, self.within), 1e-300)
        fractions = self.weights / self.weights.sum()
        mean = (fractions * scores).sum()
        return float(mean), float(np.square(fractions * (scores - mean)).sum() ** 0.5)

    def compute_separation(self) -> float:
        """Return the minimum over clusters of mean(b - a) / std(b - a).

        Clusters below `MIN_ROWS` are excluded: if they are fragments of a true cluster, its other fragments score low.
        Return NaN if they hold most of the rows.
        """
        gaps, sizes = self.between - self.within, np.bincount(self.labels, self.weights)
        is_large = sizes >= MIN_ROWS
        if 2 * sizes[is_large].sum() < sizes.sum():
            return np.nan
        means = np.bincount(self.labels, self.weights * gaps) / sizes
        variances = np.bincount(self.labels, self.weights * (gaps - means[self.labels]) ** 2) / sizes
        with np.errstate(divide="ignore", invalid="ignore"):
            return float((means / np.sqrt(variances))[is_large].min())


def compute_principal_coordinates(
    squared_distances: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return points, (n_rows, n_axes), that approximate `squared_distances` by classical multidimensional scaling."""
    fractions = weights / weights.sum()
    products = (squared_distances + squared_distances.T) / -4
    products -= fractions @ products
    products -= (products @ fractions)[:, None]
    roots = np.sqrt(fractions)
    scaled = products * roots * roots[:, None]
    basis = rng.normal(size=(len(squared_distances), min(MAX_AXES, len(squared_distances))))
    for _ in range(3):  # power iterations cost far less than a full eigendecomposition
        basis = np.linalg.qr(scaled @ basis)[0]
    variances, axes = np.linalg.eigh(basis.T @ scaled @ basis)
    is_kept = variances > 1e-6 * variances.max()
    return np.ascontiguousarray((basis @ axes[:, is_kept]) * np.sqrt(variances[is_kept]) / roots[:, None])


def _compute_euclidean_silhouette(points: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    return Silhouettes.compute_from_distances(
        compute_dissimilarities(points, points, "euclidean"), weights, labels
    ).compute_mean_and_error()


def _draw_gaussian_reference(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw Gaussian points with the variances of `points`: the stricter reference for data with tails."""
    return rng.standard_normal(points.shape) * points.std(0)


def _draw_uniform_reference(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw uniform points with the ranges of `points`: the stricter reference for data without tails."""
    return rng.random(points.shape) * np.ptp(points, axis=0)


def _draw_spherical_reference(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw unit vectors, the reference for directions. At least 2-D, since in 1-D they would form two clusters."""
    drawn = rng.standard_normal((len(points), max(points.shape[1], 2)))
    return drawn / np.linalg.norm(drawn, axis=1, keepdims=True)


def is_silhouette_significant(
    points: np.ndarray, weights: np.ndarray, labels: np.ndarray, are_directions: bool, rng: np.random.Generator
) -> bool:
    """Return whether the silhouette of `labels` significantly exceeds that of every reference distribution."""
    n_clusters = len(np.unique(labels))
    silhouette, error = _compute_euclidean_silhouette(points, weights, labels)
    min_difference = STANDARD_ERRORS * error * np.sqrt(1 + 1 / N_DRAWS)
    for draw in (
        (_draw_gaussian_reference, _draw_uniform_reference, _draw_spherical_reference)
        if are_directions
        else (_draw_gaussian_reference, _draw_uniform_reference)
    ):
        references = []
        for _ in range(N_DRAWS):
            drawn = draw(points, rng)
            drawn_labels = make_partitions(Chunk(drawn, weights), n_clusters, "kmeans", 1, rng)[0]
            references.append(_compute_euclidean_silhouette(drawn, weights, drawn_labels)[0])
        if not silhouette > np.mean(references) + min_difference:
            return False
    return True
