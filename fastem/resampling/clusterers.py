"""`Refitter` implementations for K-means and K-medoids."""

from typing import Any

import numpy as np

from ..algorithms.kmeans.grow_merge import SMALL_STEP_COST
from ..algorithms.kmeans.metrics import get_effective_weights
from ..algorithms.kmeans.seeding import select_kmeanspp_centers
from ..algorithms.kmeans.size_limits import validate_size_limits
from ..data.base import MemorySource
from ..data.chunk import NO_WEIGHTS, Chunk
from ..estimators.access import copy_with_arguments, get_fitted_model
from ..estimators.clusterer import BaseClusterer
from ..estimators.fitted_model import FittedCentroids
from ..estimators.kmeans import KMeans, get_inertia
from ..kernels.kmeans.assignment import estimate_row_cost
from ..kernels.kmeans.lloyd_loop import TYPICAL_STEPS, LloydOptions
from ..kernels.resampling import ReferenceClustering, RefitResults, run_lloyd_on_resamples
from .dataset_runners import MAX_COMPILED_ELEMENTS, DatasetBatch, compute_label_overlaps, make_run_partition
from .populations import Population, cast_to_float64
from .refitter import N_RESTARTS, Refitter

FULL_CONVERGENCE = LloydOptions(max_steps=300, has_momentum=False)  # a tolerance would underestimate the variance


class ClustererRefitter:
    """Fits resamples one at a time with the estimator's `fit` method."""

    may_renumber = True

    def __init__(self, model: BaseClusterer, population: Population, rng: np.random.Generator) -> None:
        self._model, self._rng, self._rows = model, rng, population.rows
        fitted_model = get_fitted_model(model)
        self._is_precomputed = fitted_model.schema.is_pairwise
        self._has_size_limits = fitted_model.size_limits is not None
        if self._has_size_limits:  # size limits count rows, so duplicates are not merged
            self._observation_indices = population.get_observation_indices()
            self._rows = self._rows.take_rows(self._observation_indices, NO_WEIGHTS)
        self._initial_centers = fitted_model.centers if self._is_precomputed else model.cluster_centers_
        self.n_clusters = len(self._initial_centers)
        self.reference = ReferenceClustering(self._assign_labels(model), self._rows.get_all_weights())

    def _assign_labels(self, model: Any) -> np.ndarray:
        return (model.assign if self._has_size_limits else model.predict)(MemorySource(self._rows))

    def _make_resample(self, weights: np.ndarray) -> Chunk:
        """Return the resample that `weights`, of shape (n_rows,), describes, in the form that the estimator accepts."""
        if self._has_size_limits:
            first_indices = self._observation_indices.searchsorted(np.arange(len(weights)))
            return self._rows.take_rows(first_indices.repeat(weights.astype(np.intp)))
        if self._is_precomputed:
            return Chunk(self._rows.X, weights)
        return DatasetBatch(self._rows, len(weights), weights[None]).get_dataset(0)

    def _fit_resamples(self, weights: np.ndarray, arguments: dict[str, Any]) -> RefitResults:
        """Fit a copy of the model, with `arguments` overridden, for each row of `weights`."""
        results = []
        arguments = arguments | {"n_clusters": self.n_clusters, "random_state": self._rng, "verbose": 0}
        for resample_weights in weights:
            rows, model = self._make_resample(resample_weights), copy_with_arguments(self._model, arguments)
            if np.count_nonzero(rows.get_all_weights()) < self.n_clusters:
                rows = rows.take_rows(np.arange(rows.n_rows).repeat(self.n_clusters))  # some clusters then coincide
            model.fit(MemorySource(rows))
            overlaps = compute_label_overlaps(self.reference, self._assign_labels(model), self.n_clusters)
            results.append((get_fitted_model(model).centers, -get_inertia(model), overlaps))
        return RefitResults(*map(np.array, zip(*results, strict=True)))

    def fit_from_model(self, weights: np.ndarray) -> RefitResults:
        convergence_arguments = {"tol": 0.0} if isinstance(self._model, KMeans) else {}
        return self._fit_resamples(
            weights, {"init": self._initial_centers, "refine": False, "n_init": 1} | convergence_arguments
        )

    def search_overlaps(self, weights: np.ndarray, model_refits: RefitResults) -> np.ndarray:
        restarts = self._fit_resamples(weights, {"init": type(self._model)().init, "refine": True})
        return np.where(
            (restarts.objectives > model_refits.objectives)[:, None, None], restarts.overlaps, model_refits.overlaps
        )

    def compute_attributes(self, params: np.ndarray) -> dict[str, Any]:
        """Return the centers. Medoid indices are omitted, and categorical features are NaN."""
        is_category = np.isnan(getattr(self._model, "ranges_", 0.0))
        return {} if self._is_precomputed else {"cluster_centers_": np.where(is_category, np.nan, params)}


class KMeansRefitter:
    """Fits small dense resamples in compiled code, with one Lloyd run per thread at a time."""

    may_renumber = True

    def __init__(self, model: FittedCentroids, population: Population, rng: np.random.Generator) -> None:
        self._metric, self._rng, self._rows = model.metric, rng, cast_to_float64(population.rows)
        self._centers = model.get_projected_centers().astype(np.float64)
        self.n_clusters = len(self._centers)
        labels = self._metric.assign_labels(self._rows, self._centers)
        self.reference = ReferenceClustering(labels, get_effective_weights(self._rows, self._metric))

    def _run_lloyd(self, weights: np.ndarray, initial_centers: np.ndarray) -> RefitResults:
        """Run Lloyd from `initial_centers`, (n_runs, n_clusters, n_features); the runs of one resample are adjacent."""
        rows, n_runs, n_labels = self._metric.get_kernel_rows(self._rows), len(initial_centers), self.n_clusters + 1
        out = RefitResults(
            np.array(initial_centers, np.float64, order="C"), np.empty(n_runs), np.zeros((n_runs, n_labels, n_labels))
        )
        partition = make_run_partition(
            n_runs, TYPICAL_STEPS * self._rows.n_rows * estimate_row_cost(rows, self.n_clusters)
        )
        run_lloyd_on_resamples(
            partition, rows, weights * (self.reference.weights > 0), FULL_CONVERGENCE, self.reference, out
        )
        return out

    def fit_from_model(self, weights: np.ndarray) -> RefitResults:
        return self._run_lloyd(weights, self._centers[None].repeat(len(weights), 0))

    def search_overlaps(self, weights: np.ndarray, model_refits: RefitResults) -> np.ndarray:
        resamples = map(DatasetBatch(self._rows, self._rows.n_rows, weights).get_dataset, range(len(weights)))
        seeds = [
            select_kmeanspp_centers(rows, self.n_clusters, N_RESTARTS, self._rng, self._metric) for rows in resamples
        ]
        restarts = self._run_lloyd(weights, np.concatenate(seeds))
        best = restarts.objectives.reshape(-1, N_RESTARTS).argmax(1) + N_RESTARTS * np.arange(len(weights))
        is_better = restarts.objectives[best] > model_refits.objectives
        return np.where(is_better[:, None, None], restarts.overlaps[best], model_refits.overlaps)

    def compute_attributes(self, params: np.ndarray) -> dict[str, Any]:
        return {"cluster_centers_": params}


def make_population(model: BaseClusterer, source: MemorySource) -> Population:
    fitted_model = get_fitted_model(model)
    if fitted_model.schema.is_pairwise and source.n_rows != source.n_features:
        raise ValueError(f"A precomputed X must be square, not {source.n_rows} x {source.n_features}")
    if fitted_model.size_limits:
        validate_size_limits(source, model.n_clusters, *fitted_model.size_limits)
        source = MemorySource(Chunk(source.chunk.X))  # the weights are equal, and size limits count rows
    return Population(source, keep_order=fitted_model.schema.is_pairwise)


def make_clusterer_refitter(model: BaseClusterer, population: Population, rng: np.random.Generator) -> Refitter:
    rows, fitted_model = population.rows, get_fitted_model(model)
    is_small = (
        rows.X.size <= MAX_COMPILED_ELEMENTS
        and rows.n_rows * estimate_row_cost(rows.rows, model.n_clusters) < SMALL_STEP_COST
    )
    if isinstance(model, KMeans) and is_small and not rows.is_sparse and not fitted_model.size_limits:
        assert isinstance(fitted_model, FittedCentroids)
        return KMeansRefitter(fitted_model, population, rng)
    return ClustererRefitter(model, population, rng)
