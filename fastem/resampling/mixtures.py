"""The `Refitter` implementation for mixtures."""

import functools
from typing import Any

import numpy as np

from ..algorithms.mixture.fit import MixtureFitter
from ..algorithms.mixture.sample import SampleCache
from ..algorithms.mixture.search import SampleBackend
from ..data.base import MemorySource
from ..distributions.compiled import NO_FIXED_PARAMS
from ..estimators.access import convert_to_attributes, get_conditional_model
from ..estimators.density import MixtureDensity
from ..estimators.mixture import BaseMixture
from ..estimators.mixture_covariates import compute_log_odds
from ..estimators.mixture_fit import get_fixed_params, make_fit_config
from ..kernels.em import EMOptions
from ..kernels.resampling import ReferenceClustering, RefitResults
from ..kernels.search.config import DEFAULT_SEARCH_CONFIG
from ..kernels.search.moves import draw_random_moves
from .attributes import compute_batch_attributes
from .dataset_runners import DatasetBatch, DatasetRunner, make_dataset_runner
from .estimability import find_undetermined_coefficients
from .populations import Population, cast_to_float64
from .refitter import N_RESTARTS

# A run that stops e nats below its optimum is within sqrt(2 e) standard errors of it, for any number of rows.
TOL_NATS, RESTART_TOL_NATS = 1e-3, 1e-2
MAX_ITERATIONS = 1000
MIN_STABLE_ROWS = 10  # per component; one resample in 20,000 contains none of them
N_PARTITIONS, N_MOVES = N_RESTARTS, 4 * N_RESTARTS  # initializations, in about the search's proportions
DERIVED_ATTRIBUTES = "precisions_", "precisions_cholesky_"  # functions of the covariances


class MixtureRefitter:
    """Fits a mixture to resamples by EM in float64, keeping its fixed parameters and the rows' known labels."""

    def __init__(self, model: BaseMixture, population: Population, rng: np.random.Generator) -> None:
        self._model, self._rows, self._rng = model, cast_to_float64(population.rows), rng
        fitted_model = get_conditional_model(model)
        distribution, self._params = fitted_model.distribution, fitted_model.params
        self.n_clusters, self._n_observations = len(self._params), population.n_observations
        fixed_params = get_fixed_params(model, distribution.unpack_params(self._params))
        # Without initial parameters, the floors and initializations are computed from these rows, as in a new fit.
        config = make_fit_config(model, distribution, fixed_params, None)
        config.n_components, config.initial_params, config.fixed_names, config.rng = self.n_clusters, {}, (), rng
        source = MemorySource(self._rows)
        source.n_observations = population.n_observations
        self._fitter = MixtureFitter(distribution, SampleCache(source), config)
        self.distribution = self._fitter.distribution
        self._inner = self.distribution.remove_covariates(self._params)[0]
        self._fixed = distribution.pack_params(fixed_params, self.n_clusters) if fixed_params else NO_FIXED_PARAMS
        self.may_renumber = not fixed_params and self._rows.labels is None
        self.reference = ReferenceClustering(
            distribution.evaluate_rows(self._rows, self._params, "labels"), population.weights
        )

    def _make_runner(self, weights: np.ndarray) -> DatasetRunner:
        return make_dataset_runner(self.distribution, DatasetBatch(self._rows, self._rows.n_rows, weights), self._fixed)

    def _make_em_options(self, nats: float, max_iter: int = MAX_ITERATIONS) -> EMOptions:
        return EMOptions(nats / self._n_observations, max_iter, bool(self._model.accelerate))

    def fit_from_model(self, weights: np.ndarray) -> RefitResults:
        runner, initial_params = self._make_runner(weights), self._params[None].repeat(len(weights), 0)
        params, objectives, _ = runner.run_em(initial_params, np.arange(len(weights)), self._make_em_options(TOL_NATS))
        return RefitResults(params, objectives, runner.compute_overlaps(params, self.reference))

    @functools.cached_property
    def _restart_params(self) -> np.ndarray | None:
        """Return a batch of initial parameters for restarts, or None if a fit to a resample would not search.

        That is the case if every component is in almost all resamples and no split or merge is indicated.
        """
        initializer = self._fitter.initializer
        search_state, min_component_rows = (
            SampleBackend(initializer).compute_state(self._params),
            self._params[:, 0].min() * self._n_observations,
        )
        if self.n_clusters == 1 or (search_state.is_well_separated and min_component_rows >= MIN_STABLE_ROWS):
            return None
        spaces = initializer.coordinates.raw, initializer.coordinates.standardized
        labels = [initializer.draw_partitions(points, "k-means++", N_PARTITIONS) for points in spaces]
        params_batch = np.concatenate(
            [
                initializer.initialize_from_partitions(np.concatenate(labels)),
                draw_random_moves(SampleBackend(initializer), search_state, N_MOVES),
            ]
        )
        return np.where(np.isnan(self._fixed), params_batch, self._fixed) if self._fixed.size else params_batch

    def _try_restarts(
        self, runner: DatasetRunner, initial_params: np.ndarray, params: np.ndarray, objectives: np.ndarray
    ) -> bool:
        """Run `N_RESTARTS` restarts per resample, and overwrite `params` and `objectives` where one is better.

        Return whether any resample improved.
        """
        dataset_indices, thresholds = (
            np.arange(len(params)).repeat(N_RESTARTS),
            objectives + RESTART_TOL_NATS / self._n_observations,
        )
        restarts = runner.run_em(
            initial_params,
            dataset_indices,
            self._make_em_options(RESTART_TOL_NATS, DEFAULT_SEARCH_CONFIG.short_run_iterations),
        )
        is_promising = (
            restarts.objectives + DEFAULT_SEARCH_CONFIG.improvement_multiplier * abs(restarts.improvements)
            > thresholds[dataset_indices]
        )
        if not is_promising.any():
            return False
        dataset_indices, has_improved = dataset_indices[is_promising], False
        restarts = runner.run_em(
            restarts.params[is_promising], dataset_indices, self._make_em_options(RESTART_TOL_NATS)
        )
        is_better = restarts.objectives > thresholds[dataset_indices]
        for dataset_index in np.unique(dataset_indices[is_better]):  # components may collapse on duplicate rows
            is_selected = is_better & (dataset_indices == dataset_index)
            params_batch = np.concatenate([params[dataset_index, None], restarts.params[is_selected]])
            run_objectives = np.append(objectives[dataset_index], restarts.objectives[is_selected])
            if best := (run_objectives - runner.compute_penalties(dataset_index, params_batch)).argmax():
                params[dataset_index], objectives[dataset_index], has_improved = (
                    params_batch[best],
                    run_objectives[best],
                    True,
                )
        return has_improved

    def search_overlaps(self, weights: np.ndarray, model_refits: RefitResults) -> np.ndarray:
        """Return the best fits' overlaps. Rounds of restarts repeat while any resample improves."""
        if self._restart_params is None:
            return model_refits.overlaps
        runner, params, objectives = (
            self._make_runner(weights),
            model_refits.params.copy(),
            model_refits.objectives.copy(),
        )
        restart_order = self._rng.random((len(weights), len(self._restart_params))).argsort()
        for restart_indices in np.split(restart_order, len(self._restart_params) // N_RESTARTS, axis=1):
            if not self._try_restarts(runner, self._restart_params[restart_indices.ravel()], params, objectives):
                break
        return runner.compute_overlaps(params, self.reference)

    def _convert_to_attributes(self, params: np.ndarray) -> dict[str, Any]:
        attributes = convert_to_attributes(self._model, MixtureDensity(self._inner, params))
        excluded = DERIVED_ATTRIBUTES if self.distribution.has_noise else (*DERIVED_ATTRIBUTES, "noise_weight_")
        return {name: value for name, value in attributes.items() if name not in excluded}

    def find_undetermined(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Return masks of the coefficients that each resample leaves undetermined, by attribute name."""
        predictors = self.distribution.get_predictors(self._rows)
        if predictors is None:
            return {}
        responsibilities = self.distribution.evaluate_rows(self._rows, self._params, "probabilities")
        mask = find_undetermined_coefficients(predictors, responsibilities, self.reference.weights, weights)
        return {"coef_": mask[..., :-1], "intercept_": mask[..., -1]}

    def compute_attributes(self, params: np.ndarray) -> dict[str, Any]:
        attributes = compute_batch_attributes(
            self._convert_to_attributes, self.distribution.remove_covariates(params)[1]
        )
        if self.distribution.n_covariates:
            attributes |= compute_log_odds(self.distribution, params)
            with np.errstate(over="ignore"):
                attributes["odds_ratios_"] = np.exp(attributes["weight_coef_"])
        return attributes
