"""Fitted models as immutable values, which evaluate opened sources.

An estimator builds its value on demand, from its current attributes, so the value reflects a user's edits.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..data.base import MemorySource, Source
from ..data.chunk import Chunk
from ..data.encoding import UnseenCategoryReporter
from ..data.schema import InputSchema
from .validation import check_size_limits
lazy from ..algorithms.kmeans.metrics import EUCLIDEAN, KMeansMetric
lazy from ..algorithms.kmeans.neighbors import RankFunction, find_exemplars_by_matrix, find_nearest_by_matrix
lazy from ..algorithms.kmeans.prepared import PreparedCenters
lazy from ..algorithms.kmeans.size_limits import assign_within_limits, validate_size_limits
lazy from ..algorithms.medoids.dissimilarities import Dissimilarity
lazy from ..algorithms.medoids.labeling import compute_labels, compute_loss, compute_medoid_distances
lazy from ..algorithms.mixture.criteria import sum_log_likelihood
lazy from ..algorithms.mixture.tails import get_tail_reference
lazy from ..distributions.base import Distribution, RowOutputName
lazy from ..distributions.log_probs import compute_log_probs
lazy from .imputation import impute_chunk

MIN_PREPARED_MEDOID_ELEMENTS = 2**12  # with fewer, converting the medoids in every call costs less than the call


def _evaluate_chunk(chunk: Chunk, distribution: Distribution, params: np.ndarray, output: RowOutputName) -> np.ndarray:
    return distribution.evaluate_rows(chunk, params, output)


@dataclass(frozen=True, eq=False)
class FittedMixture:
    """A mixture's distribution, its float64 parameters, (n_components, n_params), and the schema of its input."""

    distribution: Any
    params: np.ndarray
    schema: InputSchema
    # The indices of the "gaussian" (or Student-t), "categorical", "binomial" and "poisson" columns; keys may be absent.
    columns_by_type: Mapping[str, Sequence[int]]

    @property
    def n_clusters(self) -> int:
        return len(self.params)

    def replace_reporter(self, reporter: UnseenCategoryReporter | None) -> FittedMixture:
        """Return the model with `reporter` for unseen categories, or else a new one, since each warns only once."""
        previous, validator = self.schema.on_unseen, self.schema.category_validator
        if previous is None:
            return self
        reporter = reporter or UnseenCategoryReporter()
        if isinstance(validator, partial):
            validator = partial(validator.func, *(reporter if value is previous else value for value in validator.args))
        return replace(self, schema=replace(self.schema, on_unseen=reporter, category_validator=validator))

    def evaluate_rows(self, source: Source, output: RowOutputName) -> np.ndarray:
        """Return the labels, probabilities or log-likelihoods of the rows, as `output` selects."""
        return source.map_rows(_evaluate_chunk, self.distribution, self.params, output)

    def compute_log_probs(self, source: Source) -> np.ndarray:
        """Return each row's log-density under each component, without its weight: (n_rows, n_clusters)."""
        return source.map_rows(compute_log_probs, self.distribution, self.params)

    def compute_tail_probabilities(self, X: Any) -> np.ndarray:
        """Return, for each row of an input or a `Source`, the probability that a new row has at most its density."""
        schema = replace(self.schema, on_unseen=None, category_validator=None)  # an unseen category is not missing
        source = X if isinstance(X, Source) else schema.open_source(X, single_pass=True)
        return source.map_rows(get_tail_reference(self.distribution, self.params).compute_probabilities)

    def compute_mean_score(self, source: Source) -> float:
        """Return the weighted mean log-likelihood of the rows."""
        return source.map_reduce(sum_log_likelihood, self.distribution, self.params) / source.weight_and_count[0]

    def impute_rows(self, source: Source) -> np.ndarray:
        """Return the encoded rows, (n_rows, n_features), with each NaN imputed."""
        return source.map_rows(impute_chunk, self.distribution, self.params)


def make_fitted_mixture(estimator: Any) -> FittedMixture:
    """Return the model of a `BaseMixture` with its own copy of the categories, as the cache requires."""
    density, schema = estimator._get_density(), estimator._get_schema()
    schema = replace(schema, categories=schema.categories and list(map(copy.copy, schema.categories)))
    return FittedMixture(density.distribution, density.params, schema, estimator._get_columns_by_type())


@dataclass(frozen=True, eq=False)
class FittedClusterer(ABC):
    """A hard clusterer's centers, (n_clusters, n_features), its metric, and the schema of its input."""

    centers: np.ndarray
    metric: Any
    schema: InputSchema
    size_limits: tuple[int | None, int | None] | None = None  # (size_min, size_max), if either is set

    @property
    def n_clusters(self) -> int:
        return len(self.centers)

    @abstractmethod
    def assign_labels(self, source: Source) -> np.ndarray:
        """Return the index of each row's nearest center, regardless of `size_limits`."""

    @abstractmethod
    def compute_dissimilarities(self, source: Source) -> np.ndarray:
        """Return each row's dissimilarity to every center, (n_rows, n_clusters)."""

    @abstractmethod
    def compute_inertia(self, source: Source) -> float:
        """Return the weighted objective of the rows at their nearest centers."""

    @abstractmethod
    def make_rankers(self) -> tuple[RankFunction, RankFunction]:
        """Return two functions of a chunk, which rank the centers for each row and the rows for each center."""


class FittedCentroids(FittedClusterer):
    """A K-means model."""

    metric: KMeansMetric

    @cached_property
    def prepared(self) -> PreparedCenters:
        return PreparedCenters(self.metric, self.metric.project_centers(self.centers))

    def get_projected_centers(self) -> np.ndarray:
        """Return `centers`, scaled to length 1 if the metric is the cosine."""
        return self.prepared.centers

    def assign_labels(self, source: Source) -> np.ndarray:
        return source.map_rows(self.prepared.assign_labels)

    def assign_within_limits(self, source: Source) -> np.ndarray:
        """Return the labels with the least inertia within `size_limits`. Raise ValueError if they are infeasible."""
        size_min, size_max = self.size_limits or (None, None)
        check_size_limits(size_min, size_max)
        limits = validate_size_limits(source, self.n_clusters, size_min, size_max)
        assert isinstance(source, MemorySource)
        return assign_within_limits(source, self.get_projected_centers(), self.metric, limits)

    def compute_dissimilarities(self, source: Source) -> np.ndarray:
        return source.map_rows(self.prepared.compute_dissimilarities)

    def compute_inertia(self, source: Source) -> float:
        total = source.map_reduce(self.prepared.compute_inertia)
        return float(self.metric.compute_objective(source, total))

    def make_rankers(self) -> tuple[RankFunction, RankFunction]:
        return self.prepared.find_nearest_centers, self.prepared.find_nearest_rows


class FittedMedoids(FittedClusterer):
    """A K-medoids model. `centers` holds encoded rows or, if the metric is "precomputed", row indices."""

    metric: Dissimilarity

    @cached_property
    def _prepared(self) -> PreparedCenters:
        return PreparedCenters(EUCLIDEAN, self.centers)

    @property
    def _is_large_euclidean(self) -> bool:
        return self.metric == "euclidean" and self.centers.size >= MIN_PREPARED_MEDOID_ELEMENTS

    def assign_labels(self, source: Source) -> np.ndarray:
        if self._is_large_euclidean:
            return source.map_rows(self._prepared.assign_labels).astype(np.intp)
        return source.map_rows(compute_labels, self.centers, self.metric)

    def compute_dissimilarities(self, source: Source) -> np.ndarray:
        if self._is_large_euclidean:
            return source.map_rows(self._prepared.compute_dissimilarities)
        return source.map_rows(compute_medoid_distances, self.centers, self.metric)

    def compute_inertia(self, source: Source) -> float:
        return source.map_reduce(compute_loss, self.centers, self.metric)

    def make_rankers(self) -> tuple[RankFunction, RankFunction]:
        if isinstance(self.metric, str) and self.metric == "euclidean":
            return self._prepared.find_nearest_centers, self._prepared.find_nearest_rows
        compute_distances = partial(compute_medoid_distances, medoids=self.centers, metric=self.metric)
        return (
            partial(find_nearest_by_matrix, compute_distances, self.n_clusters),
            partial(find_exemplars_by_matrix, compute_distances, self.n_clusters),
        )
