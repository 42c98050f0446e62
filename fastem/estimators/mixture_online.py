"""The steps of a mixture's `partial_fit`. Each `estimator` is a `BaseMixture`."""

import copy
import math
import sys
from dataclasses import replace

import numpy as np

from ..algorithms.mixture.online import (
    OnlineEMState,
    copy_weighted_rows,
    keep_resolution,
    learn_batch,
    match_components,
    merge_refit,
    run_refit,
    simulate_rows,
)
from ..algorithms.mixture.reservoir import MIN_REFIT_INTERVAL, RefitMonitor, Reservoir, compute_scores
from ..algorithms.mixture.sample import MixtureSample, SampleCache, compute_sample_size
from ..algorithms.sampling import collect_weighted_rows, concatenate_chunks, merge_duplicate_rows
from ..algorithms.schedules import Schedule
from ..data.base import MemorySource, Source
from ..data.chunk import Chunk
from ..data.encoding import CategoryEncoder
from ..distributions.base import Distribution, NamedArrays
from ..distributions.compiled import NO_FIXED_PARAMS
from ..kernels.search.config import DEFAULT_SEARCH_CONFIG
from .base import Estimator
from .density import MixtureDensity
from .mixture_fit import (
    fit_source,
    get_compatible_density,
    get_fixed_params,
    make_fitter,
    should_search,
    store_objectives,
)

PARAMETER_ROWS = 1000  # the rows that a model built from parameters counts as
SIMULATED_ROWS_PER_ROW = 4  # for a short stream; the sampling error is then half of the model's own
SUMMARY_ROWS_PER_ROW = 16  # more, since the sampling errors of successive summaries accumulate
MAX_SIMULATED_ELEMENTS, MIN_SIMULATED_ROWS = 2**21, 20  # in all, and per component; sparse rows are drawn densely


def _make_rng(estimator: Estimator, state: OnlineEMState) -> np.random.Generator:
    """Return a generator that depends only on the fit's seed and on the position in the stream."""
    estimator._ensure_draw_seed()
    return np.random.default_rng([estimator._draw_seed, 0, int(state.n_observations)])


def _make_monitor(state: OnlineEMState, rows: Chunk) -> RefitMonitor:
    scores = compute_scores(state.distribution, state.params, rows)
    return RefitMonitor.make_from_scores(scores, rows.get_all_weights(), state.n_observations)


def _compute_capacity(state: OnlineEMState, batch: Chunk) -> int:
    """Return the size of the sample that `fit` would search."""
    return compute_sample_size(state.distribution, len(state.params), MemorySource(batch), DEFAULT_SEARCH_CONFIG)


def _make_reservoir(estimator: Estimator, state: OnlineEMState, rows: Chunk) -> Reservoir:
    """Return a reservoir that owns `rows`, which represent all that `state` has learned."""
    monitor = _make_monitor(state, rows)._replace(n_new_rows=MIN_REFIT_INTERVAL)
    rows, categories = Chunk(rows.X, rows.weights, rows.labels, rows.has_missing), estimator._get_output_categories()
    return Reservoir(_compute_capacity(state, rows), monitor, (rows,), np.ones(1), rows.n_rows, categories=categories)


def _simulate_reservoir(estimator: Estimator, state: OnlineEMState, batch: Chunk) -> Reservoir:
    """Return a reservoir for a `state` that has statistics but no rows."""
    has_summary = state.summary is not None
    n_rows = min(
        _compute_capacity(state, batch),
        math.ceil((SUMMARY_ROWS_PER_ROW if has_summary else SIMULATED_ROWS_PER_ROW) * state.n_observations),
        MAX_SIMULATED_ELEMENTS // batch.X.shape[1],
    )
    n_rows = max(n_rows, MIN_SIMULATED_ROWS * len(state.params if state.summary is None else state.summary))
    rows = simulate_rows(state, n_rows, batch, _make_rng(estimator, state))
    return replace(_make_reservoir(estimator, state, rows), is_exact=False, has_simulated_rows=True)


def _resume_state(estimator: Estimator, density: MixtureDensity, batch: Chunk) -> OnlineEMState:
    """Return the state that continues from `density`. Edited attributes discard the reservoir; new categories don't."""
    if "_online_state" not in estimator.__dict__:
        distribution, params = density
        n_batch_observations = batch.compute_weight_statistics().count_observations(estimator.weight_type)
        weight = PARAMETER_ROWS * batch.total_weight / n_batch_observations
        stats = distribution.convert_to_statistics(params)
        return OnlineEMState.make_from_fit(distribution.copy_with_n_observations(PARAMETER_ROWS), params, stats, weight)
    state = estimator._get_online_state(density)
    if density is estimator._density or state.reservoir is None:
        return state
    if state.params.shape[1] == estimator._density.params.shape[1]:
        return state._replace(reservoir=None)
    rows, categories = state.reservoir.collect_rows(), estimator._get_output_categories()
    X = CategoryEncoder(categories).encode_rows(rows.X, state.reservoir.categories)
    rows = Chunk(X, rows.weights, rows.labels, rows.has_missing)
    return state._replace(reservoir=state.reservoir.replace_rows(rows, categories=categories))


def inherit_stream(estimator: Estimator, previous: OnlineEMState) -> None:
    """Give the stream's totals and rows in `previous` to a model that was rebuilt with other column types."""
    reservoir = previous.reservoir and replace(
        previous.reservoir,
        monitor=previous.reservoir.monitor._replace(has_alarm=True),
        categories=estimator._get_output_categories(),
    )
    estimator._online_state = estimator._online_state._replace(
        weight=previous.weight, n_observations=previous.n_observations, reservoir=reservoir
    )


def _refit_reservoir(
    estimator: Estimator, previous: OnlineEMState, state: OnlineEMState, fixed: np.ndarray
) -> OnlineEMState:
    """Fit the reservoir of `state` as `fit` would, and merge the result. `previous` precedes the last batch."""
    reservoir, n_observations = state.reservoir, state.distribution.n_observations
    assert reservoir is not None
    rows, last_batch = reservoir.collect_rows(), reservoir.parts[-1]
    source = MemorySource(rows)
    if source.weight_and_count[1] < len(state.params):  # a learning rate of 1 leaves only the last batch
        return state
    source.n_observations, samples = n_observations, SampleCache(source)
    if not reservoir.is_exact:  # the search must not mistake a row of high weight for many rows
        size = min(source.weight_statistics.effective_size, n_observations)
        samples.samples_by_size[sys.maxsize] = MixtureSample(
            merge_duplicate_rows(collect_weighted_rows(source)), size, source
        )
    template = copy.copy(estimator)
    template.warm_start = False
    fitter = make_fitter(template, samples)
    if reservoir.has_simulated_rows:
        keep_resolution(fitter.distribution, state.distribution.refine_floors(last_batch))
    params = run_refit(fitter, state.params, fixed)
    # Only Gaussian columns are calibrated, and a user's family must keep the reference point of its statistics.
    distribution = fitter.distribution if state.distribution.gaussian else state.distribution
    distribution, params = estimator._make_public_density(MixtureDensity(distribution, params))
    if not fitter.has_initial_locations:
        order = match_components(previous, distribution, params, rows, last_batch.n_rows)
        distribution, params = distribution.reorder_components(order), params[order]
    state, has_improved = merge_refit(state, distribution.copy_with_n_observations(n_observations), params, rows, fixed)
    sizes = state.n_observations, distribution.count_parameters(len(params))
    monitor = reservoir.monitor.restart_after_refit(_make_monitor(state, rows), *sizes, has_improved)
    return state._replace(reservoir=replace(reservoir, monitor=monitor))


def _limit_reservoir(estimator: Estimator, state: OnlineEMState, keeps_sample: bool) -> OnlineEMState:
    """Subsample a full reservoir if `keeps_sample`, and else discard it."""
    if not (state.reservoir and state.reservoir.is_full):
        return state
    if not keeps_sample:
        return state._replace(reservoir=None)
    rng = _make_rng(estimator, state)
    return state._replace(reservoir=state.reservoir.subsample_rows(state.distribution, state.params, rng))


def _start_stream(estimator: Estimator, source: Source, has_initial_locations: bool) -> None:
    """Buffer rows until there are `n_components` of positive weight, and then fit them.

    With `has_initial_locations`, that fit runs only one iteration.
    """
    buffered_rows = estimator.__dict__.get("_buffered_rows")
    if buffered_rows is not None or source.weight_and_count[1] < estimator.n_components:
        rows = copy_weighted_rows(collect_weighted_rows(source))
        estimator._buffered_rows = rows if buffered_rows is None else concatenate_chunks([buffered_rows, rows])
        source = MemorySource(estimator._buffered_rows)
    if source.weight_and_count[1] < estimator.n_components:
        return
    source.weight_type = estimator.weight_type
    fit_source(estimator, source, 1 if has_initial_locations else None)
    state = estimator._get_online_state(estimator._density)
    if isinstance(source, MemorySource):
        rows = copy_weighted_rows(state.distribution.mask_fill_values(source.chunk))
        reservoir = _make_reservoir(estimator, state, rows)
        estimator._online_state = state._replace(reservoir=reservoir)


def _learn_batch(
    estimator: Estimator, batch: Chunk, distribution: Distribution, initial_params: NamedArrays, schedule: Schedule
) -> None:
    """Run one online EM update on `batch`, refit the reservoir if that is due, and set the fitted attributes."""
    density = get_compatible_density(estimator, distribution)
    fixed_params = get_fixed_params(estimator, initial_params)
    fixed = density.distribution.pack_params(fixed_params, len(density.params)) if fixed_params else NO_FIXED_PARAMS
    previous = _resume_state(estimator, density, batch)
    if previous.reservoir is None and should_search(estimator, initial_params) and estimator.n_components > 1:
        previous = previous._replace(reservoir=_simulate_reservoir(estimator, previous, batch))
    state, objective = learn_batch(previous, batch, estimator.weight_type, schedule, fixed)
    if state.reservoir and state.reservoir.monitor.is_refit_due(state.n_observations):
        state = _refit_reservoir(estimator, previous, state, fixed)
    estimator._online_state = state
    estimator._set_density(MixtureDensity(state.distribution, state.params), np.asarray(estimator.weights_).dtype)
    store_objectives(estimator, objective, np.array([objective]))
    estimator.n_iter_ = estimator.__dict__.get("n_iter_", 0) + 1


def learn_source(estimator: Estimator, source: Source, schedule: Schedule) -> None:
    """Learn the chunks of `source` one at a time, except that a first fit without initial locations takes them all."""
    distribution = estimator._make_distribution(source.n_features)
    initial_params = estimator._get_initial_params(distribution)
    has_initial_locations = next(iter(distribution.fields), None) in initial_params
    is_stepwise = has_initial_locations or estimator.__sklearn_is_fitted__()
    # Any other refit would repeat a random initialization, which helps only while the rows are few.
    keeps_sample = estimator.n_components > 1 and (has_initial_locations or should_search(estimator, initial_params))
    for part in map(MemorySource, source.iterate_chunks()) if is_stepwise else [source]:
        if not part.weight_and_count[1]:
            continue
        if estimator.__sklearn_is_fitted__():
            _learn_batch(estimator, next(part.iterate_chunks()), distribution, initial_params, schedule)
        else:
            _start_stream(estimator, part, has_initial_locations)
        if "_online_state" in estimator.__dict__:
            estimator._online_state = _limit_reservoir(estimator, estimator._online_state, keeps_sample)
