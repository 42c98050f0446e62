"""The backend of `kernels.search` for a sample and any distribution, with each pass on all threads."""

import functools

import numpy as np

from ...kernels.em import EMOptions
from ...kernels.mixture.split_merge_scores import SplitMergeScores
from ...kernels.search.backend import (
    MAX_DECREASE,
    OBJECTIVE,
    PENALIZED_LOG_LIKELIHOOD,
    SearchBackend,
    SearchProblem,
    SearchState,
    repeat_params,
)
from ...kernels.search.config import DEFAULT_SEARCH_CONFIG, PRUNE, SearchConfig, is_stage_enabled
from ...kernels.search.moves import compute_search_state, find_removable_components, make_empty_moves
from ..numbering import compute_cluster_order
from .crossovers import find_upper_values, make_crossover_labels
from .initialization import MixtureInitializer
from .penalty import FitScorer, make_scorer
from .runner import estimate_pass_cost
from .search_history import SearchHistory, hash_params


class SampleBackend(SearchBackend):
    """Runs the search in Python, on the sample and runner of `initializer`.

    The attribute `config` is the argument adapted to the distribution; pass it to the search with this backend.
    """

    def __init__(
        self, initializer: MixtureInitializer, config: SearchConfig = DEFAULT_SEARCH_CONFIG, tol: float = 0.0
    ) -> None:
        self.initializer = initializer
        self.distribution = distribution = initializer.distribution
        self.sample = sample = initializer.sample
        self.config = config = distribution.configure_search(config)
        self.weights = sample.weights
        self.pass_count = np.zeros(1)
        self.history = SearchHistory()
        is_small = sample.origin is None and sample.chunk.n_rows <= config.max_thorough_rows
        self.problem = SearchProblem(
            sample.n_observations,
            is_small or config.is_always_thorough,
            distribution.has_compact_components,
            distribution.count_parameters(1),
            estimate_pass_cost(distribution, sample.chunk, initializer.n_components) / initializer.n_components,
            tol,
        )

    @property
    def points(self) -> np.ndarray:
        return self.initializer.coordinates.points

    @property
    def split_merge_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        return self.initializer.coordinates.split_merge_inputs

    @functools.cached_property
    def scorer(self) -> FitScorer:
        return make_scorer(self.initializer.runner, self.sample, self.sample.n_observations)

    def compute_state(self, params: np.ndarray) -> SearchState:
        """Return `params` with the sample's labels and split/merge scores."""
        return compute_search_state(self, params, True, self.config)

    def run_em(self, params_batch: np.ndarray, max_iter: int) -> np.ndarray:
        initial_hashes = hash_params(params_batch)
        if self.distribution.prefers_descending_weights and self.sample.chunk.labels is None:
            order = compute_cluster_order(params_batch[..., 0], params_batch[..., 1:])
            params_batch[:] = np.take_along_axis(params_batch, order[..., None], axis=1)
        fits = self.initializer.runner.run_em(params_batch, EMOptions(self.problem.tol, max_iter, True))
        may_decrease = self.distribution.may_decrease_objective
        params_batch[:] = [fit.params for fit in fits]
        self.history.add_segments(initial_hashes, params_batch, [fit.history for fit in fits])
        return np.array(
            [
                (fit.objective, fit.improvement, len(fit.history), fit.converged, 0, may_decrease and fit.max_decrease)
                for fit in fits
            ]
        )

    def score_candidates(self, params_batch: np.ndarray, results: np.ndarray) -> None:
        results[:, PENALIZED_LOG_LIKELIHOOD] = self.scorer.score_batch(params_batch, results[:, OBJECTIVE])
        # A decrease in a penalized run may be rounding error in a collapsing component.
        results[:, MAX_DECREASE] *= results[:, PENALIZED_LOG_LIKELIHOOD] == results[:, OBJECTIVE]

    def initialize_from_labels(self, labels: np.ndarray, base_params: np.ndarray) -> np.ndarray:
        return self.initializer.initialize_from_labels(labels, base_params)

    def draw_initializations(self, n_runs: int) -> np.ndarray:
        """Return `n_runs` independent initializations, half from k-means++ and half from random rows."""
        initializer = self.initializer
        points = initializer.isotropic_points
        labels = [initializer.draw_partitions(points, "k-means++", n_runs - n_runs // 2)]
        if n_runs > 1:
            labels.append(initializer.draw_partitions(points, "random", n_runs // 2))
        return initializer.initialize_from_partitions(np.concatenate(labels))

    def assign_labels(self, params: np.ndarray) -> np.ndarray:
        return self.distribution.evaluate_rows(self.sample.chunk, params, "labels")

    def compute_residuals(self, params: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self.distribution.compute_residuals(self.sample.chunk.X, params))

    def adjust_scores(
        self, params: np.ndarray, labels: np.ndarray, scores: SplitMergeScores, overfitting_threshold: float
    ) -> bool:
        """Adjust the split/merge `scores` in place for noise, heavy tails or regressions.

        Return whether the scores are reliable enough to end the search.
        """
        distribution, config = self.distribution, self.config
        residuals = self.compute_residuals(params)
        if len(residuals):
            # A regression through a few rows is far from the others only by extrapolation.
            has_enough_rows = params[:, 0].min() * self.sample.n_observations >= distribution.min_rows
            is_plausible = has_enough_rows and self._has_gaussian_residuals(residuals, labels)
            scores.separations[:] = distribution.compute_separations(params) if is_plausible else 0
        # Rows far out in a tail or along a regression line are not a second cluster.
        if distribution.has_extended_components and scores.separations.min() > config.min_separation:
            np.minimum(scores.split_improvements, overfitting_threshold, out=scores.split_improvements)
        # On small data the fit depends on which few rows are outliers, which these scores do not show.
        return not (distribution.allows_outliers and self.problem.is_thorough)

    def _has_gaussian_residuals(self, all_residuals: np.ndarray, labels: np.ndarray) -> bool:
        """Return whether each component's rows in `all_residuals`, (n_components, n_rows), pass the Jarque-Bera test.

        Regressions through the wrong subsets of rows may be well separated, but they fail it.
        """
        residuals = all_residuals[labels, np.arange(len(labels))]
        weights, second_moments, third_moments, fourth_moments = (
            np.bincount(labels, self.weights * residuals**power, len(all_residuals)) for power in (0, 2, 3, 4)
        )
        with np.errstate(all="ignore"):
            non_normalities = (
                third_moments**2 * weights / second_moments**3
                + (fourth_moments * weights / second_moments**2 - 3) ** 2 / 4
            )
        statistics = non_normalities * weights * self.sample.n_observations / 6
        return not (statistics > self.config.jarque_bera_threshold).any()

    def draw_uniforms(self, size: int) -> np.ndarray:
        return self.initializer.rng.random(size)

    def propose_model_moves(self, state: SearchState) -> np.ndarray:
        """Return pruning moves for a variational mixture, and crossover moves for regressions."""
        if is_stage_enabled(self.config, PRUNE) and not state.is_well_separated:
            return self._propose_pruning_moves(state)
        if self.distribution.regression:
            chunk = self.sample.chunk
            if len(is_upper := chunk.get_or_compute("upper values", lambda: find_upper_values(chunk.X))):
                labels = make_crossover_labels(state, np.nan_to_num(self.compute_residuals(state.params)), is_upper)
                if len(labels):
                    return self.initialize_from_labels(labels, repeat_params(state.params, len(labels)))
        return state.params[None][:0]

    def _propose_pruning_moves(self, state: SearchState) -> np.ndarray:
        """Return initializations that each empty one component, and one that empties one of each overlapping pair."""
        scores, config = state.scores, self.config
        counts = state.params[:, 0] * self.sample.n_observations
        active = [k for k in find_removable_components(state).tolist() if counts[k] > config.min_active_rows]
        overlapping = [k for k in active if scores.separations[k] < config.min_separation]
        removal_sets = [[k] for k in active[: config.n_removals] if scores.merge_costs[k] < np.inf]
        if len(overlapping) > 1:
            removal_sets.append(overlapping)
        labels, base_params_batch = make_empty_moves(state, len(removal_sets))
        for run, removed in enumerate(removal_sets):
            base_params_batch[run, removed, 0] = 0
            for k in removed:
                if scores.separations[k] > 0:
                    labels[run, state.labels == k] = scores.merge_partners[k]
        if not removal_sets:
            return base_params_batch
        return self.initializer.runner.initialize_from_labels(labels, base_params_batch)
