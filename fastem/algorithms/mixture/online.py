"""Online EM (Cappé and Moulines, 2009): a running average of the batches' statistics, corrected by refits.

Stepwise updates cannot leave a local optimum, so a stream also keeps a `Reservoir` of its rows, which is fitted from
scratch at times. A refit replaces the running statistics of the components that it changes, and keeps the others,
which summarize more rows than the reservoir holds.
"""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
lazy from scipy.optimize import linear_sum_assignment

from ...data.base import MemorySource
from ...data.chunk import Chunk
from ...data.weights import compute_weight_statistics, count_stream_observations
from ...distributions.base import Distribution
from ...distributions.compiled import FLOAT64
from ...kernels.em import EMOptions
from ..schedules import COUNT_SCHEDULE, Schedule
from .reservoir import Reservoir, compute_scores
lazy from .config import MAX_TOL
lazy from .fit import MixtureFitter
lazy from .runner import MixtureRunner, make_runner
lazy from .stream_summary import MAX_SUMMARIZED_ROWS, fit_summary

MIN_AGREEMENT = 0.9  # the fraction of its rows that a component must keep to count as unchanged
MIN_IMPROVEMENT = 10.0  # nats, plus one per parameter, which is twice what refitting gains from sampling noise
# Each refit competes with the best earlier one, so it needs only a fraction of the effort of `fit`.
MAX_SEARCH_COST, MAX_NO_IMPROVEMENT, MAX_REFIT_ITERATIONS = 1e8, 24, 15
NEW_ROW_FRACTION = 1e-9  # of their weight, with which rows that the model has not learned vote on the numbering
MAX_EXPONENT = 100.0  # prevents overflow
SIMULATION_BLOCK_ELEMENTS = 2**21  # dense elements that are drawn at a time


class OnlineEMState(NamedTuple):
    """The state that `partial_fit` keeps between batches. A pickle holds a summary in place of the reservoir."""

    distribution: Distribution
    params: np.ndarray
    stats: np.ndarray
    weight: float  # total over all batches
    n_observations: float
    reservoir: Reservoir | None = None
    summary: np.ndarray | None = None  # from `fit_summary`; only between loading and the next batch

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[Any, ...]]:
        return OnlineEMState, tuple(self._replace(reservoir=None, summary=self.compute_summary()))

    def __deepcopy__(self, memo: dict[int, Any]) -> OnlineEMState:
        return OnlineEMState(**copy.deepcopy(self._asdict(), memo))

    def compute_summary(self) -> np.ndarray | None:
        """Return the parameters that are saved in place of the reservoir, or None if the stream's own suffice."""
        n_components = len(self.params)
        if not self.reservoir or n_components == 1 or self.n_observations > MAX_SUMMARIZED_ROWS * n_components:
            return self.summary
        return fit_summary(self.distribution, copy_weighted_rows(self.reservoir.collect_rows()), n_components)

    @classmethod
    def make_from_fit(
        cls, distribution: Distribution, params: np.ndarray, stats: np.ndarray, weight: float
    ) -> OnlineEMState:
        """Return the state that continues a batch fit with total row `weight`."""
        return cls(distribution, params, stats, weight, distribution.n_observations)


def _make_runner(distribution: Distribution, params: np.ndarray, rows: Chunk, fixed: np.ndarray) -> MixtureRunner:
    return make_runner(distribution, MemorySource(rows), distribution.select_dtype(params, rows.dtype), fixed)


def learn_batch(
    state: OnlineEMState, batch: Chunk, weight_type: str, schedule: Schedule, fixed: np.ndarray
) -> tuple[OnlineEMState, float]:
    """Run one step of stepwise EM. Return the new state, and the objective of `batch` before the step.

    `fixed` holds the parameters that must not change, and NaN elsewhere.
    """
    weight, weight_statistics = state.weight + batch.total_weight, batch.compute_weight_statistics()
    n_observations = count_stream_observations(state.weight, state.n_observations, weight_statistics, weight_type)
    scale, offset, power = schedule
    # Time is counted in batches of this size, so that a small batch has less weight than a large one.
    rate = min(scale / (offset + weight / batch.total_weight) ** power, 1.0)
    distribution = state.distribution.extend_support(batch).copy_with_n_observations(
        n_observations if power else min(n_observations, weight_statistics.count_observations(weight_type) / rate)
    )
    runner = _make_runner(distribution, state.params, batch, fixed)
    batch_stats, objective = runner.run_e_step(state.params)
    objective -= distribution.compute_predictor_log_likelihood(batch, state.params) / batch.total_weight
    stats = distribution.combine_statistics(state.stats, 1 - rate, batch_stats, rate)
    params, is_floored = runner.run_m_step(stats, state.params)
    if is_floored:
        distribution = distribution.refine_floors(batch)
        params = _make_runner(distribution, state.params, batch, fixed).run_m_step(stats, state.params)[0]

    if reservoir := state.reservoir:
        scales = (1 - rate) * weight / state.weight, rate * weight / batch.total_weight
        batch = distribution.mask_fill_values(batch)  # the distribution of a later batch may not mask
        scores = compute_scores(distribution, state.params, batch)
        reservoir = reservoir.append_rows(batch, scores, rate, *((1, 1) if schedule == COUNT_SCHEDULE else scales))
    return OnlineEMState(distribution, params, stats, weight, n_observations, reservoir), objective


def copy_weighted_rows(batch: Chunk) -> Chunk:
    """Return a copy of the rows of positive weight, since callers may reuse their buffers."""
    return batch.take_rows(np.flatnonzero(batch.get_all_weights()))


def simulate_rows(state: OnlineEMState, n_rows: int, batch: Chunk, rng: np.random.Generator) -> Chunk:
    """Return `n_rows` weighted rows that represent the stream so far, drawn equally from its components.

    The components are those of the summary, if `state` has one. The rows are sparse if `batch` is.
    """
    distribution, params = state.distribution, state.params
    if state.summary is not None and (family := distribution.make_summary_distribution()):
        distribution, params = family, state.summary
    equal_params, n_components = params.copy(), len(params)
    equal_params[:, 0] = 1 / n_components
    blocks, components = [], []
    block_rows = max(SIMULATION_BLOCK_ELEMENTS // distribution.n_features, 1)
    for start in range(0, n_rows, block_rows):
        X, labels = distribution.simulate_stream(equal_params, state.stats, batch, min(block_rows, n_rows - start), rng)
        blocks.append(sp.csr_array(X, dtype=float) if batch.is_sparse else np.asarray(X, float))
        components.append(labels + 1)
    X = sp.vstack(blocks, "csr") if batch.is_sparse else np.concatenate(blocks)
    labels = np.concatenate(components)
    if (gaussian := distribution.gaussian) and gaussian.feature_statistics:
        # The variance of a constant column is only a floor, which must not be mistaken for its resolution.
        indices = distribution.select_gaussian_columns(Chunk(np.arange(X.shape[1], dtype=float)[None])).X[0]
        is_constant = gaussian.feature_statistics.observed == 0
        X[:, indices[is_constant].astype(int)] = state.params[0, 1 : 1 + len(indices)][is_constant].round(12)
    counts = np.bincount(labels, minlength=n_components + 1)
    totals = np.append(counts[0], (n_rows - counts[0]) * params[:, 0])  # the first is that of the noise
    return copy_weighted_rows(Chunk(X, state.weight / n_rows * totals[labels] / counts[labels]))


def keep_resolution(distribution: Distribution, previous: Distribution) -> None:
    """Give a newly calibrated `distribution` the variance floors of `previous`, in place, in columns that varied.

    Simulated rows are not rounded, so beside them a component could collapse onto the real rows of a discrete column.
    """
    gaussian = distribution.gaussian
    if gaussian and (old := previous.gaussian.feature_statistics) and (new := gaussian.feature_statistics):
        kept = {
            name: np.where(old.observed > 0, getattr(old, name), getattr(new, name)) for name in ("rounding", "floors")
        }
        gaussian.__dict__.update(gaussian.copy_with_feature_statistics(new._replace(**kept)).__dict__)


def run_refit(fitter: MixtureFitter, params: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Return the better of a new fit with a short search, and of EM continued from the stream's `params`."""
    config = fitter.config
    if not config.is_search_enabled:
        return fitter.run_full_fit().params
    config.tol, config.max_iter = config.tol or MAX_TOL, min(config.max_iter, MAX_REFIT_ITERATIONS)
    config.search = config.search._replace(
        max_search_cost=MAX_SEARCH_COST,
        max_no_improvement=MAX_NO_IMPROVEMENT,
        full_run_iterations=MAX_REFIT_ITERATIONS,
        min_tol=config.search.sample_tol,
    )
    fit = fitter.run_full_fit()
    runner = make_runner(fitter.distribution, fitter.rows, FLOAT64, fixed)
    continued = runner.run_em(params[None], EMOptions(config.tol, config.max_iter, config.accelerate))[0]
    if not math.isfinite(continued.objective):
        return fit.params
    new_score, continued_score = fitter.score_fits([fit, continued])
    return continued.params if continued_score > new_score else fit.params


def _compute_overlaps(first: np.ndarray, second: np.ndarray, weights: np.ndarray, n_components: int) -> np.ndarray:
    """Return the weight of the rows with each pair of labels. The last row and column are those of the noise."""
    size = n_components + 1
    return np.bincount(first % size * size + second % size, weights, size * size).reshape(size, size)


def match_components(
    previous: OnlineEMState, distribution: Distribution, params: np.ndarray, rows: Chunk, n_new_rows: int
) -> np.ndarray:
    """Return the permutation of `params` under which most `rows` keep the label that `previous` gave them.

    The last `n_new_rows` only break ties, since `previous` has not learned them. Known labels override the rest.
    """
    n_components = len(params)
    old_labels = previous.distribution.evaluate_rows(rows, previous.params, "labels")
    weights = rows.weights * np.where(np.arange(rows.n_rows) < rows.n_rows - n_new_rows, 1, NEW_ROW_FRACTION)
    overlaps = _compute_overlaps(old_labels, distribution.evaluate_rows(rows, params, "labels"), weights, n_components)
    if rows.labels is not None:
        known = np.unique(rows.labels[rows.labels >= 0])
        overlaps[known, known] += 2 * rows.total_weight
    return linear_sum_assignment(overlaps[:-1, :-1], maximize=True)[1]


def _sum_improvements(improvements: np.ndarray, weights: np.ndarray, state: OnlineEMState) -> float:
    """Return the log-likelihood improvement of one component's rows in nats, at their effective sample size.

    The sampling error of a component's weight changes all of its rows' scores alike. That first-order term is removed
    by taking log r + 1 / r - 1 in place of log r, for a density ratio r, if that gives less.
    """
    if not (statistics := compute_weight_statistics(weights, len(weights))).total:
        return 0.0
    size = min(statistics.effective_size, state.distribution.n_observations * statistics.total / state.weight)
    divergences = improvements + np.exp(np.minimum(-improvements, MAX_EXPONENT)) - 1
    return size * min((weights * improvements).sum(), (weights * np.maximum(divergences, 0)).sum()) / statistics.total


def merge_refit(
    state: OnlineEMState, distribution: Distribution, params: np.ndarray, rows: Chunk, fixed: np.ndarray
) -> tuple[OnlineEMState, bool]:
    """Combine `state` with `params`, a fit to its reservoir's `rows`. Also return whether a component improved.

    The fit of an exact reservoir replaces the state. Any other has sampling error, and must be significantly better.
    """
    assert state.reservoir is not None
    runner = _make_runner(distribution, params, rows, fixed)
    old_params = runner.run_m_step(state.stats, state.params)[0]  # under the same floors and prior as `params`
    labels = distribution.evaluate_rows(rows, params, "labels")
    improvements = compute_scores(distribution, params, rows) - compute_scores(distribution, old_params, rows)
    is_improved = np.zeros(len(params), bool)
    for k in np.unique(labels[labels >= 0]):
        total_improvement = _sum_improvements(improvements[labels == k], rows.weights[labels == k], state)
        is_improved[k] = total_improvement > MIN_IMPROVEMENT + distribution.count_parameters(1)
    has_improved = bool(is_improved.any() and rows.compute_weighted_sum(improvements) > 0)
    if not (has_improved or state.reservoir.is_exact):
        return state, False

    stats = runner.run_e_step(params)[0]
    if not state.reservoir.is_exact:
        old_labels = distribution.evaluate_rows(rows, old_params, "labels")
        overlaps = _compute_overlaps(old_labels, labels, rows.weights, len(params))
        is_stable = (overlaps.diagonal() > MIN_AGREEMENT * np.maximum(overlaps.sum(0), overlaps.sum(1)))[:-1]
        stats[is_stable & ~is_improved] = state.stats[is_stable & ~is_improved]
    params = runner.run_m_step(stats, params)[0]
    return state._replace(distribution=distribution, params=params, stats=stats), has_improved
