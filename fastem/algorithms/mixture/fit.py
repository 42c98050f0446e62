"""One mixture fit: sampling, initialization, the search, and EM on all rows.

The search has five stages, each of which `FitConfig.search` can disable. They run in this order:

    prune, split/merge            on the sample, in `run_short_search`, and again after every improvement
    random search                 on the sample, in `run_full_search`
    rare component, subcomponent  on all rows, from `SOURCE_STAGES`

The first three are in `kernels.search.stages`, since the compiled grouped fit runs them too.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...data.base import Source
from ...distributions.base import Distribution, NamedArrays
from ...distributions.compiled import FLOAT64, NO_FIXED_PARAMS
from ...distributions.embedding import impute_medians
from ...distributions.feature_statistics import FLOOR_SAMPLE_ROWS
from ...kernels.em import EMOptions
from ...kernels.search.backend import (
    CONVERGED,
    IMPROVEMENT,
    MAX_DECREASE,
    OBJECTIVE,
    PENALIZED_LOG_LIKELIHOOD,
    SearchState,
)
from ...kernels.search.config import RARE_COMPONENT, SUBCOMPONENT, is_stage_enabled
from ...kernels.search.moves import add_best_split
from ...kernels.search.stages import run_full_search, run_short_search
from ...kernels.search.successive_halving import Incumbent
from ..em import check_objective_defined, warn_likelihood_decrease
from ..kmeans.partitions import assign_partitions
from .config import FitConfig, compute_default_tol
from .initialization import MixtureInitializer
from .missed_outliers import add_missed_outliers
from .penalty import make_scorer
from .rare_components import try_rare_component
from .runner import MixtureResult, MixtureRunner, make_runner
from .sample import MixtureSample, SampleCache, compute_sample_size
from .search import SampleBackend
from .subcomponents import supports_subcomponents, try_subcomponent

NEGLIGIBLE_WEIGHT = 0.01  # below this weight, a component's rounding errors hardly affect the fit
DECREASE_TOLERANCE = 1e-6  # for a total weight of 1; a small floor in a user's M-step causes less

# The stages that look in all rows for a cluster too small for the search on the sample. Each returns parameters with
# one component moved to such a cluster, or None.
SOURCE_STAGES = {RARE_COMPONENT: try_rare_component, SUBCOMPONENT: try_subcomponent}


class MixtureCandidate(NamedTuple):
    """A fit with the scores by which model selection compares it, for a total weight of 1."""

    params: np.ndarray
    objective: float
    penalized_log_likelihood: float
    improvement: float
    converged: bool


class MixtureFitter:
    """Fits one mixture. `run_short_fit` gives a cheap approximation, and `run_full_fit` the final result.

    `select` runs the full fit only for the candidates that may still be the best.
    """

    def __init__(self, distribution: Distribution, samples: SampleCache, config: FitConfig) -> None:
        self.samples, self.source, self.config = samples, samples.source, config
        self.distribution = distribution.copy_with_n_observations(self.source.n_observations)
        self._uncalibrated = self.distribution, config.add_prior
        self.has_initial_locations = next(iter(distribution.fields), None) in config.initial_params
        self._is_fully_initialized = self.has_initial_locations and distribution.is_fully_initialized(
            config.initial_params
        )
        self._is_search_enabled = config.is_search_enabled and config.n_components > 1
        self._search: tuple[SampleBackend, Incumbent] | None = None
        self._max_decrease = 0.0  # largest decrease of the objective in one search step
        self._initial_params: np.ndarray | None = None
        self._initializer: MixtureInitializer | None = None
        # With user-supplied locations and no search, the fit does not depend on the seed.
        self._rng = (
            np.random.default_rng(0) if self.has_initial_locations and not self._is_search_enabled else config.rng
        )
        self._dtype = self.source.dtype
        self._calibrate_distribution()

    @functools.cached_property
    def sample(self) -> MixtureSample:
        """The rows used for calibration, initialization and the search."""
        size = compute_sample_size(self.distribution, self.config.n_components, self.source, self.config.search)
        return self.samples.get_sample(
            FLOOR_SAMPLE_ROWS if self._is_fully_initialized and not self._is_search_enabled else size, self._rng
        )

    @functools.cached_property
    def rows(self) -> Source:
        """All rows of the data, deduplicated if the sample holds all of them."""
        return self.source if self.has_initial_locations or self.sample.origin else self.sample.source

    def _calibrate_distribution(self) -> None:
        """Set the distribution's data-dependent settings, and switch to float64 if the variances require it."""
        if not self.distribution.needs_calibration(self._is_search_enabled or not self._is_fully_initialized):
            return
        params = self._pack_initial_params(self.config.initial_params) if self._is_fully_initialized else None
        self.distribution = self.distribution.calibrate_for_fit(self.sample.chunk, self.sample.origin, params)
        if self._dtype != FLOAT64 and self.distribution.needs_float64():
            self._dtype = FLOAT64

    def _restart_if_outliers_missed(self, params: np.ndarray) -> bool:
        """If gross outliers outside the sample distort `params`, add them to it, reset the fit and return True."""
        is_calibrated = self.distribution.gaussian and self.distribution.gaussian.feature_statistics
        if not is_calibrated or (sample := add_missed_outliers(self.sample, self.distribution, params)) is None:
            return False
        cache = self.samples.samples_by_size
        cache.update({size: sample for size, cached in cache.items() if cached is self.sample})
        self.sample, self._search, self._initial_params, self._initializer = sample, None, None, None
        self.distribution, self.config.add_prior = self._uncalibrated
        self._calibrate_distribution()
        return True

    def _pack_initial_params(self, arrays: NamedArrays) -> np.ndarray:
        """Return a `params` array from named `arrays`, with equal weights unless `arrays` has "weights"."""
        n_components = self.config.n_components
        return self.distribution.pack_params({"weights": np.array(1 / n_components)} | arrays, n_components)

    def _make_initializer(self, n_observations: float) -> MixtureInitializer:
        runner = make_runner(
            self.distribution.copy_with_n_observations(n_observations),
            self.sample.source,
            self._dtype,
        )
        return MixtureInitializer(runner, self.sample, self.config.n_components, self._rng)

    @property
    def initializer(self) -> MixtureInitializer:
        """The initializer for the sample. A prior is weighed against the sample size, so as not to overfit it."""
        self._initializer = self._initializer or self._make_initializer(self.sample.n_observations)
        return self._initializer

    def _run_custom_initialization(self, initialize: Callable[[MixtureInitializer, str], np.ndarray]) -> np.ndarray:
        """Return the result of `initialize`, which sees no covariates. They start without an effect."""
        config, initializer = self.config, self.initializer
        if not self.distribution.n_covariates:
            return initialize(initializer, config.init_params)
        params = self.distribution.make_placeholder_params(config.n_components)
        inner, rows, inner_params = initializer.distribution.split_covariates(self.sample.chunk, params)
        sample = MixtureSample(rows, self.sample.n_observations, None)
        initializer = MixtureInitializer(make_runner(inner, sample.source), sample, config.n_components, self._rng)
        params[:, : inner_params.shape[1]] = initialize(initializer, config.init_params)
        return params

    def _initialize_from_sample(self) -> np.ndarray:
        """Return parameters from a partition of the sample, which follows any user-supplied locations."""
        config, initializer = self.config, self.initializer
        if "means" in config.initial_params:
            rows = impute_medians(self.distribution.select_gaussian_columns(self.sample.chunk))
            labels = assign_partitions(rows, config.initial_params["means"][None])
        elif config.initialize:
            return self._run_custom_initialization(config.initialize)
        else:
            compute_partition = functools.partial(
                initializer.draw_partitions, initializer.coordinates.raw, config.init_params, 1
            )
            # The candidates of `select` share their first partition.
            key = "partition", config.n_components, config.init_params
            labels = (
                self.sample.chunk.get_or_compute(key, compute_partition)
                if self._initial_params is None
                else compute_partition()
            )
        return initializer.initialize_from_partitions(labels, may_relabel=not self.has_initial_locations)[0]

    def _make_initial_params(self) -> np.ndarray:
        """Return parameters from the sample, overridden by those that the user supplied."""
        user_params = self.config.initial_params
        if self._is_fully_initialized:
            return self._pack_initial_params(user_params)
        initial_params = self._initialize_from_sample()
        for name, values in self.distribution.unpack_params(initial_params).items():
            values[...] = user_params.get(name, values)
        return initial_params

    def _start_search(self, params_batch: np.ndarray) -> np.ndarray:
        """Start a search from `params_batch`, and return the incumbent's parameters after greedy splits and merges."""
        config, sample = self.config.search, self.sample
        tol = config.sample_tol if sample.origin else max(compute_default_tol(sample.chunk.n_rows), config.min_tol)
        backend = SampleBackend(self.initializer, config, tol)
        self._search = backend, run_short_search(backend, params_batch, backend.config)
        return self._search[1].state.params

    def _initialize_params(self, smaller: SearchState | None = None) -> np.ndarray:
        """Return initial parameters, improved by splits and merges if the search is enabled.

        `smaller` is a fit with one component fewer. Its best split gives the search a second initialization.
        """
        initial_params = self._make_initial_params()
        # A search would overfit a sparse sample that has too few stored values for the parameters.
        if self._is_search_enabled and self.sample.origin and self.sample.chunk.is_sparse:
            self._is_search_enabled = (
                self.distribution.count_parameters(self.config.n_components) < self.sample.chunk.X.size / 2
            )
        if self._is_search_enabled:
            params_batch = initial_params[None]
            if smaller is not None:
                split_params = add_best_split(SampleBackend(self.initializer, self.config.search), smaller)
                params_batch = np.concatenate([params_batch, split_params])
            initial_params = self._start_search(params_batch)
        if self.config.add_prior:
            self.distribution = self.config.add_prior(self.distribution, initial_params)
            self.config.add_prior = self._initializer = None
            initial_params = self._start_search(initial_params[None]) if self._is_search_enabled else initial_params
        return initial_params

    def _get_runner(self, dtype: np.dtype) -> MixtureRunner:
        """Return a runner over all rows in `dtype`, reusing the initializer's if it is equivalent."""
        fixed_params = {name: self.config.initial_params[name] for name in self.config.fixed_names}
        is_reusable = dtype == self._dtype and not fixed_params
        if self._initializer and self._initializer.runner.source is self.rows and is_reusable:
            return self._initializer.runner
        fixed = (
            self.distribution.pack_params(fixed_params, self.config.n_components) if fixed_params else NO_FIXED_PARAMS
        )
        return make_runner(self.distribution, self.rows, dtype, fixed)

    def _run_em_once(self, initial_params: np.ndarray, options: EMOptions, dtype: np.dtype) -> MixtureResult:
        runner, config = self._get_runner(dtype), self.config
        if config.observer:
            return runner.run_observed_em(initial_params, options, config.callback, config.observer)
        return runner.run_em(initial_params[None], options, config.callback)[0]

    def _run_em(self, initial_params: np.ndarray, options: EMOptions) -> MixtureResult:
        """Run EM on all rows, and repeat it in float64 if float32 is insufficient for the result."""
        fit = self._run_em_once(initial_params, options, self._dtype)
        if self._dtype != FLOAT64 and (math.isnan(fit.objective) or self._select_dtype(fit) == FLOAT64):
            fit = self._run_em_once(initial_params, options, FLOAT64)
        return fit

    def _select_dtype(self, fit: MixtureResult) -> np.dtype:
        """Return the dtype that `fit` requires. Components with few rows, singular in any precision, are ignored."""
        weights = fit.params[:, 0]
        is_significant = (weights > NEGLIGIBLE_WEIGHT) | (
            weights * self.source.n_observations > self.distribution.n_features + 2
        )
        return self.distribution.select_dtype(fit.params[is_significant | (weights == weights.max())], self._dtype)

    def score_fits(self, fits: list[MixtureResult]) -> np.ndarray:
        """Return the penalized log-likelihood of each of `fits`, which were run on all rows."""
        dtype = np.result_type(*map(self._select_dtype, fits))
        return make_scorer(self._get_runner(dtype), self.sample, self.source.n_observations).score_fits(fits)

    def _select_best_fit(self, fits: list[MixtureResult]) -> MixtureResult:
        return fits[int(self.score_fits(fits).argmax()) if len(fits) > 1 else 0]

    def run_short_fit(self, smaller: MixtureFitter | None = None) -> MixtureCandidate:
        """Run a few EM steps from the initial parameters, and from the best split of `smaller` if it is given.

        `smaller` has completed a short fit with one component fewer.
        """
        can_split = (
            smaller is not None
            and self._is_search_enabled
            and not self.config.initial_params
            and smaller.sample is self.sample
        )
        self._initial_params = self._initialize_params(smaller.search_state if smaller and can_split else None)
        if self._search and not self.sample.origin:
            state, result = self._search[1]
            objective, penalized_log_likelihood, improvement, converged = result[
                [OBJECTIVE, PENALIZED_LOG_LIKELIHOOD, IMPROVEMENT, CONVERGED]
            ].tolist()
            return MixtureCandidate(state.params, objective, penalized_log_likelihood, improvement, bool(converged))
        max_iter = min(self.config.search.short_run_iterations, self.config.max_iter)
        options = EMOptions(self.config.search.sample_tol, max_iter, self.config.accelerate)
        fit = self._run_em(self._initial_params, options)
        return self.run_short_fit() if self._restart_if_outliers_missed(fit.params) else self.make_candidate(fit)

    def make_candidate(self, fit: MixtureResult) -> MixtureCandidate:
        return MixtureCandidate(
            fit.params, fit.objective, float(self.score_fits([fit])[0]), fit.improvement, fit.converged
        )

    @property
    def search_state(self) -> SearchState | None:
        """The search state of the short fit, or None if its parameters are invalid."""
        assert self._initial_params is not None
        if self._search:
            state = self._search[1].state
        else:
            state = SampleBackend(self.initializer, self.config.search).compute_state(self._initial_params)
        return state if len(state.labels) else None

    def _finish_search(self, backend: SampleBackend, incumbent: Incumbent, options: EMOptions) -> MixtureResult:
        """Finish the search on the sample, run EM on all rows, and then try the applicable `SOURCE_STAGES`."""
        config = backend.config
        state, result = run_full_search(backend, incumbent, config)
        self._max_decrease = max(self._max_decrease, result[MAX_DECREASE])
        if self.sample.origin:
            # The source may contain events that the sample lacks, so no probability may start at 0.
            fit = self._run_em(self.initializer.smooth_params(state.params.copy()), options)
            initializer = self._make_initializer(self.source.n_observations)
        else:
            fit, initializer = self._run_em(state.params, options), self.initializer
        fit = fit._replace(search_history=backend.history.trace_objectives(state.params))
        if not self.sample.origin and (
            state.is_well_separated or backend.problem.is_thorough or not supports_subcomponents(self.rows, config)
        ):
            return fit
        backend = SampleBackend(initializer, self.config.search)
        for _ in range(self.config.n_components - 1):
            if (better_fit := self._try_source_stages(backend, fit, options)) is None:
                break
            fit = better_fit
        return fit

    def _try_source_stages(
        self, backend: SampleBackend, fit: MixtureResult, options: EMOptions
    ) -> MixtureResult | None:
        """Return the result of the first of the enabled `SOURCE_STAGES` that scores better than `fit`, if any."""
        state = backend.compute_state(fit.params)
        for stage, propose_params in SOURCE_STAGES.items():
            if is_stage_enabled(backend.config, stage):
                params = propose_params(backend, state, fit.stats, self.rows)
                if params is not None:
                    trial_fit = self._run_em(params, options)
                    if self._select_best_fit([fit, trial_fit]) is trial_fit:
                        return trial_fit
        return None

    def run_full_fit(self) -> MixtureResult:
        """Return the best fit on all rows over `n_init` initializations."""
        config, fits = self.config, []
        options = EMOptions(
            compute_default_tol(self.rows.weight_and_count[1]) if config.tol is None else config.tol,
            config.max_iter,
            config.accelerate,
        )
        for attempt in range(1 if self.has_initial_locations else config.n_init):
            if attempt or self._initial_params is None:
                self._initial_params = self._initialize_params()
            fits.append(
                self._finish_search(*self._search, options)
                if self._search
                else self._run_em(self._initial_params, options)
            )
        if self._restart_if_outliers_missed(fits[0].params):
            return self.run_full_fit()
        # Further initializations must not give a lower objective than the first.
        fit = self._select_best_fit([fit for fit in fits if not fit.objective < fits[0].objective])
        check_objective_defined(fit.objective, len(fit.history))
        # One or two steps are too few to estimate a convergence rate.
        if config.is_resumed and config.max_iter <= 2 and abs(fit.improvement) < options.tol:
            fit = fit._replace(converged=True)
        if self.distribution.may_decrease_objective:
            self._check_monotonicity(fits)
        return fit

    def _check_monotonicity(self, fits: list[MixtureResult]) -> None:
        """Warn if an EM step decreased the objective, which indicates an error in the user's family."""
        max_decrease = max(self._max_decrease, *(fit.max_decrease for fit in fits))
        if max_decrease > DECREASE_TOLERANCE:
            warn_likelihood_decrease(
                f"A step of {self.distribution.display_name}", max_decrease * self.source.n_observations
            )
