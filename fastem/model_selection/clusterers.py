"""Score hard clusterings by silhouette or inertia."""

import functools
from typing import Any

import numpy as np

from ..algorithms.medoids.dissimilarities import Dissimilarity, Gower, compute_dissimilarities
from ..algorithms.projections import make_dense_sample
from ..algorithms.sampling import collect_or_sample_rows, concatenate_chunks
from ..data.base import MemorySource, Source
from ..estimators.access import get_fitted_model
from ..estimators.clusterer import BaseClusterer
from ..estimators.kmeans import get_inertia
from ..estimators.kmedoids import KMedoids
from .silhouettes import Silhouettes, compute_principal_coordinates, is_silhouette_significant

SILHOUETTE_ROWS = 3000
REFERENCE_ROWS = 600  # enough to detect clusters three standard deviations apart
STRONG_SILHOUETTE = 0.7  # Kaufman and Rousseeuw's "strong structure"; far above any reference, so none is drawn
STRONG_SEPARATION = 5  # the halves of one cluster reach 2, and clusters 13 standard deviations apart reach 8

Scores = dict[str, Any]  # a candidate's arguments and scores


class _DissimilaritySample:
    """A sample of rows and their pairwise dissimilarities, shared by all candidates with the same metric."""

    def __init__(self, source: Source, metric: Dissimilarity, rng: np.random.Generator) -> None:
        self.metric = metric
        if metric == "precomputed":
            self.rows = concatenate_chunks(list(source.iterate_chunks()))
            self.distances = self.rows.X
        else:
            self.rows = collect_or_sample_rows(source, SILHOUETTE_ROWS, rng)
            points = make_dense_sample(self.rows).X
            self.distances = compute_dissimilarities(points, points, metric)
        has_all_rows = self.rows.n_rows >= source.weight_and_count[1]
        size = source.n_represented_rows if has_all_rows else self.rows.n_rows
        self.weights = self.rows.get_all_weights() * (size / self.rows.total_weight)
        self.weighted_indices = np.flatnonzero(self.weights)
        if len(self.weighted_indices) < len(self.weights):
            self.distances, self.weights = (
                self.distances[np.ix_(self.weighted_indices, self.weighted_indices)],
                self.weights[self.weighted_indices],
            )

    def assign_labels(self, model: BaseClusterer) -> np.ndarray:
        return model.predict(MemorySource(self.rows))[self.weighted_indices]

    def has_cluster_structure(self, labels: np.ndarray, rng: np.random.Generator) -> bool:
        """Return whether the silhouette of `labels` significantly exceeds that of unclustered reference data."""
        row_indices = rng.permutation(len(labels))[:REFERENCE_ROWS]
        distances = self.distances[np.ix_(row_indices, row_indices)].astype(np.float64)
        # Duplicate rows would appear as a compact cluster, so they are merged into one weighted row.
        unique_indices, inverse_indices = np.unique(distances.argmin(1), return_inverse=True)
        distances, labels = distances[np.ix_(unique_indices, unique_indices)], labels[row_indices[unique_indices]]
        if len(np.unique(labels)) < 2 or not distances.any():
            return False
        weights = np.bincount(inverse_indices, self.weights[row_indices])
        distances /= distances.max()
        is_squared = isinstance(self.metric, Gower) or self.metric in ("sqeuclidean", "cosine", "hamming")
        squared_distances = distances if is_squared else distances**2
        return is_silhouette_significant(
            compute_principal_coordinates(squared_distances, weights, rng),
            weights,
            labels,
            self.metric == "cosine",
            rng,
        )


def _compute_knee_scores(counts: np.ndarray, inertias: np.ndarray) -> np.ndarray:
    """Return the distance of each log inertia below the line between those of the smallest and largest count."""
    logs = np.log(np.maximum(inertias, 1e-300))
    first, last = counts.argmin(), counts.argmax()
    return np.interp(counts, counts[[first, last]], logs[[first, last]]) - logs


class ClustererScorer:
    """Fits and ranks K-means or K-medoids candidates."""

    size_parameter = "n_clusters"

    def __init__(self, source: Source, criterion: str, rng: np.random.Generator) -> None:
        self.source, self.criterion, self.rng = source, criterion, rng
        self.get_sample = functools.cache(lambda metric: _DissimilaritySample(source, metric, rng))
        self.labelings: list[tuple[_DissimilaritySample, np.ndarray]] = []

    @staticmethod
    def get_criteria(estimator: BaseClusterer) -> tuple[str, ...]:
        """Return the supported criteria, the default first."""
        return "silhouette", "inertia"

    def fit_candidate(self, model: BaseClusterer) -> Scores:
        """Fit a candidate, and return its scores."""
        model.fit(self.source)
        sample = self.get_sample(get_fitted_model(model).metric if isinstance(model, KMedoids) else model.metric)
        labels = sample.assign_labels(model)
        self.labelings.append((sample, labels))
        silhouettes = Silhouettes.compute_from_distances(sample.distances, sample.weights, labels)
        is_complete = silhouettes.labels.max() + 1 == model.n_clusters  # the sample may miss a cluster
        separation = silhouettes.compute_separation() if is_complete else np.nan
        return {
            "inertia": get_inertia(model),
            "silhouette": silhouettes.compute_mean_and_error()[0],
            "separation": separation,
        }

    def compute_ranking_scores(self, candidate_scores: list[Scores]) -> np.ndarray:
        """Return each candidate's score; higher is better. It equals the criterion, with two exceptions.

        One cluster is selected if the best silhouette does not exceed that of unclustered data. A distant cluster or
        outlier gives a coarse clustering the best silhouette, so a finer one is selected if it is well separated.
        """
        sizes, inertias, silhouettes, separations = (
            np.array([row[name] for row in candidate_scores])
            for name in (self.size_parameter, "inertia", "silhouette", "separation")
        )
        ranking_scores = _compute_knee_scores(sizes, inertias) if self.criterion == "inertia" else silhouettes.copy()
        if np.isnan(silhouettes).all():
            return np.where(sizes == 1, np.inf, ranking_scores)
        best, is_separated = int(np.nanargmax(silhouettes)), separations >= STRONG_SEPARATION
        if self.criterion == "silhouette" and (is_separated & (sizes > sizes[best])).any():
            ranking_scores[~is_separated | (sizes < sizes[is_separated].max())] = -np.inf
        if 1 in sizes:
            sample, labels = self.labelings[best]
            has_clusters = (
                is_separated.any()
                or silhouettes[best] >= STRONG_SILHOUETTE
                or sample.has_cluster_structure(labels, self.rng)
            )
            ranking_scores[sizes == 1] = -np.inf if has_clusters else np.inf
        return ranking_scores
