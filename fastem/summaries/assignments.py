"""The model-specific parts of a summary: the assignment of rows to clusters, and the goodness-of-fit metrics."""

import functools
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ..algorithms.kmeans.metrics import EUCLIDEAN
from ..data.base import MemorySource, Source, add_tuples
from ..data.chunk import Chunk
from .accumulation import SLICE_ELEMENTS, Membership, SummaryStatistics, convert_to_row_count, iterate_slices
lazy from ..algorithms.mixture.criteria import (
    compute_information_criteria,
    compute_likelihood_and_entropy,
    compute_relative_entropy,
)

Record = dict[str, Any]


def _predict_labels(model: Any, chunk: Chunk) -> np.ndarray:
    return model.assign_labels(MemorySource(chunk))


def _get_stored_labels(labels: np.ndarray, chunk: Chunk) -> np.ndarray:
    return labels[chunk.first_row : chunk.first_row + chunk.n_rows]


def _compute_probabilities(distribution: Any, params: np.ndarray, chunk: Chunk) -> np.ndarray:
    return distribution.evaluate_rows(chunk, params, "probabilities")


class ClusterAssignment(ABC):
    """The assignment of the rows of `source` to clusters.

    The `model` that a subclass takes is a `FittedClusterer` or `FittedMixture`, typed as `Any` because
    `estimators` imports this package.
    """

    def __init__(self, source: Source, labels: list[int], membership: Membership) -> None:
        self.source, self.labels, self.membership = source, labels, membership
        self.notes: list[str] = []

    @abstractmethod
    def compute_fit_metrics(self, statistics: SummaryStatistics, rows_per_weight: float) -> Record:
        """Return the metrics of the whole fit. `rows_per_weight` converts weights to row counts."""

    def compute_cluster_metrics(self, k: int, statistics: SummaryStatistics, rows_per_weight: float) -> Record:
        """Return the model-specific metrics of cluster k."""
        return {}


class NearestCenterAssignment(ClusterAssignment):
    """Assigns each row to a hard clusterer's nearest center."""

    def __init__(self, model: Any, source: Source) -> None:
        membership = Membership(model.n_clusters, functools.partial(_predict_labels, model))
        super().__init__(source, list(range(model.n_clusters)), membership)
        self.model = model

    def compute_fit_metrics(self, statistics: SummaryStatistics, rows_per_weight: float) -> Record:
        return {"inertia": self.model.compute_inertia(self.source)}


class SizeLimitedAssignment(NearestCenterAssignment):
    """Assigns rows under the size limits of K-means, or to the nearest center if the limits are infeasible."""

    def __init__(self, model: Any, source: Source, assigned_labels: np.ndarray | None = None) -> None:
        super().__init__(model, source)
        self.assigned_labels = assigned_labels
        try:
            self.assigned_labels = model.assign_within_limits(source) if assigned_labels is None else assigned_labels
        except ValueError as error:
            self.notes.append(f"Rows are assigned to the nearest center, ignoring the size limits: {error}")
        else:
            self.membership = self.membership._replace(
                assign_rows=functools.partial(_get_stored_labels, self.assigned_labels)
            )

    def compute_fit_metrics(self, statistics: SummaryStatistics, rows_per_weight: float) -> Record:
        if self.assigned_labels is None:
            return super().compute_fit_metrics(statistics, rows_per_weight)
        inertia, power = 0.0, 2 if self.model.metric is EUCLIDEAN else 1
        for chunk in self.source.iterate_chunks():
            for _, part in iterate_slices(chunk, SLICE_ELEMENTS // len(self.labels) + 1):
                distances = self.model.compute_dissimilarities(MemorySource(part))
                inertia += part.compute_weighted_sum(
                    distances[np.arange(part.n_rows), self.membership.assign_rows(part)] ** power
                )
        return {"inertia": inertia}


class SoftAssignment(ClusterAssignment):
    """Assigns rows by a mixture's posterior probabilities."""

    def __init__(
        self, model: Any, source: Source, labels: list[int], weights: list[float], n_parameters: int | None
    ) -> None:
        """`n_parameters` is None for a mixture that has no information criteria."""
        self.density, self.weights, self.n_parameters = (model.distribution, model.params), weights, n_parameters
        membership = Membership(len(labels), functools.partial(_compute_probabilities, *self.density), is_soft=True)
        super().__init__(source, labels, membership)

    def compute_fit_metrics(self, statistics: SummaryStatistics, rows_per_weight: float) -> Record:
        likelihood, entropy = self.source.map_reduce(compute_likelihood_and_entropy, *self.density, combine=add_tuples)
        total, sample_size = self.source.weight_and_count[0], self.source.n_observations
        metrics = {"log_likelihood": likelihood * (sample_size / total)}
        if self.n_parameters is not None:
            metrics = compute_information_criteria(likelihood / total, entropy / total, self.n_parameters, sample_size)
        if sample_size != self.source.n_represented_rows:
            metrics["effective_sample_size"] = sample_size
        return metrics | {
            "entropy": entropy * (sample_size / total),
            "relative_entropy": compute_relative_entropy(entropy / total, len(self.labels)),
            "n_doubtful": convert_to_row_count(statistics.low_confidence_weights.sum() * rows_per_weight),
        }

    def compute_cluster_metrics(self, k: int, statistics: SummaryStatistics, rows_per_weight: float) -> Record:
        return {
            "weight": self.weights[k],
            "n_doubtful": convert_to_row_count(statistics.low_confidence_weights[k] * rows_per_weight),
        }
