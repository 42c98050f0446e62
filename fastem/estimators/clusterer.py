"""The base class of the estimators that assign each row to exactly one cluster."""

import dataclasses
import warnings
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from ..algorithms.kmeans.neighbors import find_source_exemplars, find_source_neighbors, rank_smallest
from ..data.base import Source
from ..data.chunk import Chunk
from ..docstrings import fill_docstrings
from ..summaries.summary import Summary
from .base import Estimator
from .centroids import get_kmeans_metric
from .fitted_model import FittedClusterer
from .small_batches import scan_shared_centers
from .validation import InputData, Seed, check_integer, validate_array
lazy from .summarizing import summarize_rows

SavedState = dict[str, Any]  # the part of a saved model that is not in its public attributes


def _prepare_model(estimator: BaseClusterer) -> Any:
    """Return the fitted model with its own copy of the centers, as the cache requires."""
    model = estimator._get_fitted_model()
    return dataclasses.replace(model, centers=model.centers.copy())


@fill_docstrings()
class BaseClusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator, ABC):
    """Base class of K-means and K-medoids, whose model is `cluster_centers_`."""

    n_clusters: int
    metric: Any
    max_iter: int
    refine: bool | str
    random_state: Seed
    cluster_centers_: np.ndarray
    labels_: np.ndarray
    inertia_: float
    converged_: bool
    _fitted_attribute = "cluster_centers_"
    _parameter_attributes: ClassVar[tuple[str, ...]] = ("cluster_centers_",)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self._get_cached(_prepare_model).n_clusters

    def _check_fitted(self) -> None:
        """Also accept an estimator whose `cluster_centers_` was assigned, and infer `n_features_in_` from it."""
        super()._check_fitted()
        if "n_features_in_" not in self.__dict__ and np.ndim(self.__dict__.get("cluster_centers_", ())) == 2:
            self.__dict__["n_features_in_"] = np.shape(self.cluster_centers_)[1]  # an assignment would clear the cache

    def _get_centers(self) -> np.ndarray:
        """Return `cluster_centers_`, (n_clusters, n_features), validated, since users may set or edit it."""
        if "n_features_in_" not in self.__dict__ or "cluster_centers_" not in self.__dict__:
            self._check_fitted()
        centers = np.asarray(self.cluster_centers_)
        if centers.ndim != 2 or not len(centers) or centers.shape[1] != self.n_features_in_:
            n_features = self.__dict__.get("n_features_in_", "n_features")
            raise ValueError(
                f"cluster_centers_ has shape {centers.shape}, but must have shape (n_clusters, {n_features})"
            )
        if centers.dtype.kind != "f" or not np.isfinite(centers).all():
            return validate_array("cluster_centers_", centers, centers.shape)
        return centers

    def _export_state(self) -> SavedState:
        self._get_centers()  # validate, so that no unloadable file is written
        return {}

    def _import_state(self, state: SavedState) -> None:
        self._get_centers()

    def _warn_if_too_few_clusters(self, n_distinct: int | np.integer) -> None:
        if n_distinct < self.n_clusters:
            message = (
                f"Number of distinct clusters ({n_distinct}) found smaller than n_clusters ({self.n_clusters}). "
                "Possibly due to duplicate points in X."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    @abstractmethod
    def _get_fitted_model(self) -> FittedClusterer:
        """Validate the public attributes, and return the model that they define."""

    def _get_center_values(self) -> Any:
        """Return the centers that summaries and plots show."""
        return self.__dict__.get("cluster_centers_")

    def _open_for_prediction(
        self, X: InputData, sample_weight: ArrayLike | None = None, single_pass: bool = True
    ) -> tuple[FittedClusterer, Source]:
        """Return the fitted model, and X opened under its schema."""
        model = self._get_cached(_prepare_model)
        source = model.schema.open_source(X, sample_weight, single_pass=single_pass)
        if model.schema.n_features is None:  # only `medoid_indices_` was assigned; validate it against this input
            self.n_features_in_ = source.n_features
            model = self._get_fitted_model()
        return model, source

    def predict(self, X: InputData) -> np.ndarray:
        """Return the index of each row's nearest center. Ties go to the lower index.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,)
            The center indices.
        """
        if rows := self._get_small_batch(X):
            if (distances := scan_shared_centers(self, rows)) is not None:
                return distances.argmin(1).astype(np.int32)
            return self._get_cached(_prepare_model).prepared.assign_small_batch(rows)
        with self._limit_threads():
            model, source = self._open_for_prediction(X)
            return model.assign_labels(source)

    def transform(self, X: InputData) -> np.ndarray:
        """Return each row's dissimilarity to every center.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples, n_clusters)
            The dissimilarities under `metric`, such as Euclidean distances or 1 - cosine.
        """
        with self._limit_threads():
            if self._get_small_batch(X):
                return self._get_cached(_prepare_model).prepared.compute_dissimilarities(Chunk(X))
            model, source = self._open_for_prediction(X)
            return model.compute_dissimilarities(source)

    def score(self, X: InputData, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the negative inertia of X, so that higher is better.

        Parameters
        ----------
        {X, y, sample_weight}

        Returns
        -------
        float
            The negative weighted sum of dissimilarities to the nearest centers; Euclidean K-means squares them.
        """
        with self._limit_threads():
            model, source = self._open_for_prediction(X, sample_weight)
            return -model.compute_inertia(source)

    def summary(self, X: InputData, sample_weight: ArrayLike | None = None) -> Summary:
        """Describe the clusters of X: their sizes, their statistics against all rows, and their discriminative columns.

        Missing values are skipped.

        Parameters
        ----------
        {X, sample_weight}

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and has `to_dict()`.

        Examples
        --------
        >>> X = np.array([[1.0, 5], [2, 6], [3, 4], [11, 6], [13, 4]])
        >>> fastem.KMeans(2, random_state=0).fit(X).summary(X).to_dict()["columns"][0]["means"]
        [2.0, 12.0]
        """
        return summarize_rows(self, X, None, sample_weight)[0]

    def nearest(self, X: InputData, n: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's n nearest centers, by increasing distance. Ties go to the lower index.

        Parameters
        ----------
        {X}
        n : int, default=1
            The number of centers per row, at most `n_clusters`.

        Returns
        -------
        distances : ndarray of shape (n_samples, n)
            The distances, equal to those of `transform` up to rounding.
        indices : ndarray of shape (n_samples, n)
            The center indices.
        """
        check_integer("n", n, 1)
        rows = self._get_small_batch(X)
        if rows and (distances := scan_shared_centers(self, rows)) is not None and n <= distances.shape[1]:
            distances, indices = rank_smallest(distances, int(n))
            return get_kmeans_metric(self).convert_squared_distances(distances), indices
        with self._limit_threads():
            if rows and n <= (model := self._get_cached(_prepare_model)).n_clusters:
                return tuple(model.prepared.find_nearest_centers(Chunk(X), int(n)))
            model, source = self._open_for_prediction(X)
            if n > model.n_clusters:
                raise ValueError(f"n={n} is more than the model's {model.n_clusters} centers")
            return find_source_neighbors(source, model.make_rankers()[0], int(n))

    def exemplars(self, X: InputData, n: int = 1) -> np.ndarray:
        """Return the n rows nearest to each center, by increasing distance. Ties go to the lower index.

        Parameters
        ----------
        {X}
        n : int, default=1
            The number of rows per center, at most `n_samples`. Rows of every cluster are candidates.

        Returns
        -------
        ndarray of shape (n_clusters, n)
            The row indices in X.
        """
        check_integer("n", n, 1)
        with self._limit_threads():
            model, source = self._open_for_prediction(X)
            if n > source.n_rows:
                raise ValueError(f"n={n} is more than the {source.n_rows} rows of X")
            return find_source_exemplars(source, model.make_rankers()[1], int(n))

    def fit_predict(self, X: InputData, y: object = None, sample_weight: ArrayLike | None = None) -> np.ndarray:
        """Fit, and return each row's label.

        Parameters
        ----------
        {X, y, sample_weight}

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels of the fit, `labels_`.
        """
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if "labels_" in self.__dict__ else self.predict(X)

    def fit_transform(self, X: InputData, y: object = None, sample_weight: ArrayLike | None = None) -> np.ndarray:
        """Fit, and return each row's dissimilarity to every center.

        Parameters
        ----------
        {X, y, sample_weight}

        Returns
        -------
        ndarray of shape (n_samples, n_clusters)
            The result of `transform(X)`.
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)
