"""The search for rare clusters in a large source. A sample misses them, but its fit gives their rows low scores."""

import functools
from typing import NamedTuple

import numpy as np

from ...data.base import MemorySource, Source
from ...data.chunk import Chunk
from ...distributions.base import Distribution, normalize_last_axis
from ...kernels.mixture.split_merge_scores import compute_point_distances
from ...kernels.search.backend import SearchState
from ...kernels.search.moves import compute_overfitting_threshold
from ..sampling import concatenate_chunks
from .initialization import MixtureInitializer
from .penalty import EVALUATE_ONLY
from .redundant_components import free_component
from .runner import make_runner
from .sample import MixtureSample
from .search import SampleBackend

MAX_COLLECTED_ROWS = 4096  # bounds the memory for wide rows
OVERSAMPLING = 4  # the score threshold admits this many times the rows to collect, since a sample estimates it poorly
MIN_SEED_ROWS = 8  # the smaller neighborhood of a seed row, for components without a covariance matrix
NEIGHBORHOOD_RATIO = 4  # the size of the larger neighborhood, relative to the smaller
MIN_SCORE = -1e30  # replaces a score of -inf


class _WorstRows(NamedTuple):
    """The lowest-scoring rows, as a list of zero or one chunks, and their scores in ascending order."""

    rows: list[Chunk]
    scores: np.ndarray


def _find_worst_rows(
    chunk: Chunk, distribution: Distribution, params: np.ndarray, threshold: float, max_rows: int
) -> _WorstRows:
    """Return up to `max_rows` rows of `chunk` with positive weight and the lowest scores below `threshold`."""
    scores = distribution.evaluate_rows(chunk, params, "scores")
    indices = np.flatnonzero(scores < threshold)
    indices = indices[chunk.weights[indices] > 0] if len(chunk.weights) else indices
    indices = indices[np.argsort(scores[indices], kind="stable")[:max_rows]]
    return _WorstRows([chunk.take_rows(indices)] if len(indices) else [], scores[indices].astype(float))


def _merge_worst_rows(a: _WorstRows, b: _WorstRows, max_rows: int) -> _WorstRows:
    if not (a.rows and b.rows):
        return a if a.rows else b
    scores = np.concatenate([a.scores, b.scores])
    order = np.argsort(scores, kind="stable")[:max_rows]
    return _WorstRows([concatenate_chunks(a.rows + b.rows).take_rows(order)], scores[order])


def _fit_rare_component(
    initializer: MixtureInitializer, params: np.ndarray, rows: Chunk, source: Source, seed_ranks: tuple[int, ...]
) -> tuple[np.ndarray, float]:
    """Fit a component to two neighborhoods of each seed row. `seed_ranks` are their indices in `rows`.

    Return the parameters of the best one, and its log-likelihood improvement for a total weight of 1.
    """
    distribution, n_components = initializer.distribution, len(params)
    points = MixtureSample(rows, rows.n_rows, None).get_coordinates(distribution, n_components).points
    seeds = np.array([rank for rank in seed_ranks if rank < rows.n_rows])
    distances = np.empty((len(seeds), rows.n_rows))
    compute_point_distances(points, seeds, distances)
    min_rows = 2 * points.shape[1] + 3 if distribution.count_parameters(1) > 2 * points.shape[1] else MIN_SEED_ROWS
    radii = np.sort(distances)[:, [min(size, rows.n_rows) - 1 for size in (min_rows, NEIGHBORHOOD_RATIO * min_rows)]]
    labels = np.where(distances[:, None] <= radii[..., None], n_components, -1).reshape(-1, rows.n_rows)
    base_params = np.vstack([params, params[params[:, 0].argmax()]])
    base_params[-1, 0] = 0
    unlabeled = Chunk(rows.X, rows.weights, None, rows.has_missing)
    runner = make_runner(distribution, MemorySource(unlabeled), initializer.runner.dtype)
    trial_params, fraction = base_params[None].repeat(len(labels), 0), rows.total_weight / source.weight_and_count[0]
    trial_params[:, -1] = runner.initialize_from_labels(labels, trial_params)[:, -1]
    trial_params[:, -1, 0] *= fraction
    base_objective, *trial_objectives = (
        fit.objective for fit in runner.run_em(np.concatenate([base_params[None], trial_params]), EVALUATE_ONLY)
    )
    improvements = np.nan_to_num(
        fraction * (np.array(trial_objectives) - base_objective) - trial_params[:, -1, 0], nan=-np.inf
    )
    return trial_params[improvements.argmax(), -1], improvements.max()


def try_rare_component(
    backend: SampleBackend, state: SearchState, stats: np.ndarray, source: Source
) -> np.ndarray | None:
    """Return the parameters of `state` with one component moved to the lowest-scoring rows of `source`.

    Return None if the search has seen all rows, or if the move is unlikely to improve the fit.
    """
    distribution, sample, params, config = backend.distribution, backend.sample, state.params, backend.config
    if sample.origin is None:
        return None
    max_rows = max(
        config.rare_min_rows, min(config.rare_rows_per_feature * distribution.n_features, MAX_COLLECTED_ROWS)
    )
    scores = distribution.evaluate_rows(sample.chunk, params, "scores")
    fraction = min(config.rare_tail_fraction, OVERSAMPLING * max_rows / source.weight_and_count[1])
    rank = min(int(fraction * len(scores)) + 1, len(scores) - 1)
    threshold = np.partition(scores, rank)[rank]
    worst = source.map_reduce(
        _find_worst_rows,
        distribution,
        params,
        threshold,
        max_rows,
        combine=functools.partial(_merge_worst_rows, max_rows=max_rows),
    )
    if not worst.rows:
        return None
    rows, min_merge_cost = worst.rows[0], state.scores.merge_costs.min()
    # No component can raise these rows' scores much above the sample's maximum.
    max_improvement = rows.compute_weighted_sum(scores.max() - np.maximum(worst.scores, MIN_SCORE))
    if max_improvement < config.rare_min_cost_fraction * min_merge_cost * source.weight_and_count[0]:
        return None
    component, improvement = _fit_rare_component(backend.initializer, params, rows, source, config.rare_seed_ranks)
    threshold = compute_overfitting_threshold(backend.problem.n_parameters, rows.n_rows, config)
    if improvement * source.n_observations < threshold:
        return None
    freed = free_component(backend, state, stats)
    if improvement < config.rare_min_cost_fraction * freed.loss:
        return None
    freed.params[freed.component] = component
    freed.params[:, 0] = normalize_last_axis(freed.params[:, 0])
    return freed.params
