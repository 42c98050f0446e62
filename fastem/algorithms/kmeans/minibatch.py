"""Mini-batch K-means with Robbins-Monro updates, over any source."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...data.base import MemorySource, Source, add_tuples
from ...data.chunk import NO_WEIGHTS, Chunk
from ...engine.blocks import MAX_CALL_COST
from ...kernels.kmeans.assignment import estimate_row_cost
from ...kernels.kmeans.monitors import (
    CLIPPED_SQUARE_SUM,
    HAS_STALLED,
    INERTIA,
    N_STATISTICS,
    BatchMonitor,
    record_batch,
)
from ...kernels.kmeans.renumbering import renumber_labels
from ...kernels.kmeans.sequential import LearningRateSchedule, extract_means, learn_batches, make_online_means
from ..projections import make_dense_sample
from ..sampling import draw_stratified_sample, should_use_all_rows
from .initialization import KMeansInitializer
from .label_cache import pop_cached_labels, store_cached_labels
from .lloyd import ProgressCallback, find_farthest_rows
from .metrics import KMeansMetric

BUDGET_FRACTION = 0.1  # of the search budget of `KMeans`
SMOOTHING_WINDOW = 1024  # rows; a longer window would delay stopping on large datasets long after convergence
MIN_ROWS_PER_CENTER = 600  # before early stopping; sampling noise in the centers then adds 1/600 to the inertia
ROUND_WINDOWS = 12  # windows drawn at once from memory; enough for the default `max_no_improvement`
ROUND_ELEMENTS = 2**23  # each draw from a file costs a pass over it, so its rounds are large
VARIANCE_ROWS = 1024
N_MOMENTS = CLIPPED_SQUARE_SUM + 1  # the moments are the first entries of `BatchMonitor.statistics`


class MiniBatchUpdateOptions(NamedTuple):
    """Options of the center updates."""

    metric: KMeansMetric
    batch_size: int
    schedule: LearningRateSchedule


class MiniBatchLearner:
    """Running means, (n_centers, n_features), and the weight assigned to each. The input arrays are never modified."""

    def __init__(self, update_options: MiniBatchUpdateOptions, means: np.ndarray, counts: np.ndarray) -> None:
        self.options, self.n_steps = update_options, 0
        self.means, self.counts = np.asarray(means, np.float64), np.array(counts, np.float64)

    def learn_chunk(self, chunk: Chunk, monitor: BatchMonitor) -> None:
        """Update the means from the rows of `chunk` in order, until `monitor` reports no further improvement."""
        metric, batch_size, schedule = self.options
        rows, state = metric.get_kernel_rows(chunk), make_online_means(self.means, chunk.dtype, chunk.is_sparse)
        # short calls keep Ctrl-C responsive
        max_call_rows = int(MAX_CALL_COST / 8 / (estimate_row_cost(rows, len(self.means)) + 200))
        size = max(max_call_rows // batch_size, 1) * batch_size
        for start in range(0, chunk.n_rows, size):
            stop = min(start + size, chunk.n_rows)
            self.n_steps += learn_batches(state, self.counts, rows, start, stop, batch_size, schedule, monitor)
            if monitor.statistics[HAS_STALLED]:
                break
        self.means = extract_means(state)

    def get_centers(self, dtype: np.dtype) -> np.ndarray:
        return self.options.metric.project_centers(self.means).astype(dtype)


class AssignmentStatistics(NamedTuple):
    """The result of an exact assignment pass over a source."""

    centers: np.ndarray
    inertia: float
    weights: np.ndarray
    n_tied: int

    def get_labels(self, source: Source, metric: KMeansMetric, order: np.ndarray | None = None) -> np.ndarray:
        """Return the labels for `centers[order]`. Ties go to the lower label, so reordering them needs a new search."""
        if order is not None and self.n_tied:
            return source.map_rows(metric.assign_labels, self.centers[order])
        return source.map_rows(_get_chunk_labels, self.centers, order, metric)


def _compute_chunk_statistics(chunk: Chunk, centers: np.ndarray, metric: KMeansMetric) -> tuple[float, np.ndarray, int]:
    labels, inertia, weights, n_tied = metric.assign_with_statistics(chunk, centers)
    store_cached_labels(chunk, centers, labels)
    return inertia, weights, n_tied


def _get_chunk_labels(chunk: Chunk, centers: np.ndarray, order: np.ndarray | None, metric: KMeansMetric) -> np.ndarray:
    labels = pop_cached_labels(chunk, centers)
    labels = metric.assign_labels(chunk, centers) if labels is None else labels
    return metric.resolve_ties(chunk, renumber_labels(labels, order))


def compute_assignment_statistics(source: Source, centers: np.ndarray, metric: KMeansMetric) -> AssignmentStatistics:
    return AssignmentStatistics(
        centers, *source.map_reduce(_compute_chunk_statistics, centers, metric, combine=add_tuples)
    )


def select_improving_initializations(
    source: Source, initializer: KMeansInitializer, size: int, rng: np.random.Generator
) -> tuple[list[tuple[np.ndarray, np.ndarray]], Source]:
    """Return the initializations that improve on all earlier ones on a sample, and the source to fit.

    Each initialization is (centers, cluster sizes in the sample). The returned source is deduplicated if the sample
    contains all rows.
    """
    initializations, sample = initializer.make_initializations(source, rng, size, BUDGET_FRACTION)
    if sample is None:
        return [(initializations[0], np.zeros(initializer.n_centers))], source
    selected, min_inertia = [], np.inf
    for centers in initializations:
        _, inertia, weights, _ = initializer.metric.assign_with_statistics(sample, centers)
        if inertia < min_inertia:
            selected.append((centers, weights * (sample.n_rows / sample.total_weight)))
            min_inertia = inertia
    return selected, MemorySource(sample) if should_use_all_rows(source, size) else source


class MiniBatchPassOptions(NamedTuple):
    """Options for batch selection and stopping."""

    shuffles: bool
    max_passes: int
    max_no_improvement: float  # batches, or unshuffled passes, without a new minimum inertia
    tol: float  # on the squared shift of the means in one round, relative to the mean feature variance
    fills_empty: bool
    is_exact: bool  # whether to finish with an exact assignment pass
    keeps_moments: bool  # for later calls to `partial_fit`

    @property
    def clip_threshold(self) -> float:
        return np.inf if self.keeps_moments else 0.0


class _RoundResult(NamedTuple):
    pass_index: int
    inertia: float  # of the entire source, estimated from each batch before its update
    moments: np.ndarray
    has_stalled: bool


def _iterate_ordered_rounds(
    learner: MiniBatchLearner, source: Source, pass_options: MiniBatchPassOptions
) -> Iterator[_RoundResult]:
    """Update `learner` from the rows in order, and yield one result per pass."""
    pass_monitor = BatchMonitor(np.zeros(N_STATISTICS), max_no_improvement=pass_options.max_no_improvement)
    for index in range(pass_options.max_passes):
        monitor = BatchMonitor(np.zeros(N_STATISTICS), pass_options.clip_threshold)
        for chunk in source.iterate_chunks():
            learner.learn_chunk(chunk, monitor)
        inertia = monitor.statistics[INERTIA]
        yield _RoundResult(index, inertia, monitor.statistics[:N_MOMENTS], record_batch(pass_monitor, inertia))


def _iterate_random_rounds(
    learner: MiniBatchLearner, source: Source, pass_options: MiniBatchPassOptions, rng: np.random.Generator
) -> Iterator[_RoundResult]:
    """Update `learner` from batches drawn by weight, and yield one result per round. A pass is n_rows draws."""
    total_weight, n_rows = source.weight_and_count
    batch_size = min(learner.options.batch_size, n_rows)
    learner.options = learner.options._replace(batch_size=batch_size)
    round_rows = ROUND_WINDOWS * max(SMOOTHING_WINDOW, batch_size)
    if not isinstance(source, MemorySource):
        round_rows = max(ROUND_ELEMENTS // source.n_features, batch_size)
    monitor = BatchMonitor(
        np.zeros(N_STATISTICS),
        pass_options.clip_threshold,
        smoothing=min(batch_size * max(2 / (n_rows + 1), 1 / SMOOTHING_WINDOW), 1.0),
        max_no_improvement=pass_options.max_no_improvement,
        min_batches=min(MIN_ROWS_PER_CENTER * len(learner.means), n_rows) / batch_size,
    )
    max_steps = pass_options.max_passes * n_rows // batch_size
    while learner.n_steps < max_steps:
        size = batch_size * min(min(round_rows, n_rows) // batch_size, max_steps - learner.n_steps)
        sample = draw_stratified_sample(source, size, rng)
        cumulative_weights = sample.get_all_weights().cumsum()
        stratum_midpoints = (np.arange(size) + 0.5) * (cumulative_weights[-1] / size)
        row_indices = cumulative_weights.searchsorted(stratum_midpoints)[rng.permutation(size)]
        previous_steps = learner.n_steps
        monitor.statistics[: INERTIA + 1] = 0
        learner.learn_chunk(sample.take_rows(row_indices, NO_WEIGHTS), monitor)
        inertia = monitor.statistics[INERTIA] * total_weight / ((learner.n_steps - previous_steps) * batch_size)
        pass_index = math.ceil(learner.n_steps * batch_size / n_rows) - 1
        yield _RoundResult(pass_index, inertia, monitor.statistics[:N_MOMENTS], monitor.statistics[HAS_STALLED] > 0)


def _run_rounds(
    learner: MiniBatchLearner, rounds: Iterator[_RoundResult], shift_threshold: float, progress: ProgressCallback
) -> tuple[list[float], np.ndarray, bool]:
    """Consume `rounds` until they stall or the squared shift of the means is at most `shift_threshold`.

    Return the last inertia estimate of each pass, the last round's moments, and whether the fit converged.
    """
    history: list[float] = []
    previous_means = learner.means
    for pass_index, inertia, moments, has_stalled in rounds:
        history[pass_index:] = [inertia]
        if progress:
            progress(-inertia)
        if has_stalled or (shift_threshold and np.square(learner.means - previous_means).sum() <= shift_threshold):
            return history, moments, True
        previous_means = learner.means
    return history, moments, False


def _fill_empty_clusters(
    learner: MiniBatchLearner, source: Source, statistics: AssignmentStatistics
) -> AssignmentStatistics:
    """Move the centers of empty clusters to the farthest rows while that reduces the inertia. Return new statistics."""
    metric = learner.options.metric
    while not statistics.weights.all():
        empty = np.flatnonzero(statistics.weights == 0)
        for k, row in zip(empty, find_farthest_rows(source, statistics.centers, metric, len(empty)), strict=False):
            learner.means[k], learner.counts[k] = row.point, 1
        previous_inertia = statistics.inertia
        statistics = compute_assignment_statistics(source, learner.get_centers(source.dtype), metric)
        if statistics.inertia >= previous_inertia:
            break
    return statistics


class MiniBatchFit(NamedTuple):
    learner: MiniBatchLearner
    history: list[float]  # inertias; the last is exact if `statistics` is not None
    moments: np.ndarray
    converged: bool
    statistics: AssignmentStatistics | None


def fit_minibatch(
    source: Source,
    initializer: KMeansInitializer,
    init_size: int,
    update_options: MiniBatchUpdateOptions,
    pass_options: MiniBatchPassOptions,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> MiniBatchFit:
    """Return the best fit from `select_improving_initializations`, so that more initializations never do worse."""
    # makes the batches independent of the number of initializations
    batch_rng = np.random.default_rng(rng.integers(2**62))
    initializations, batch_source = select_improving_initializations(source, initializer, init_size, rng)
    shift_threshold = 0.0
    if pass_options.tol:
        shift_threshold = pass_options.tol * float(
            make_dense_sample(draw_stratified_sample(source, VARIANCE_ROWS, batch_rng)).X.var(0).mean()
        )
    fits = []
    for centers, counts in initializations:
        # with zero counts, the first batch would overwrite the initialization
        learner = MiniBatchLearner(update_options, centers, counts)
        if pass_options.shuffles:
            rounds = _iterate_random_rounds(learner, batch_source, pass_options, batch_rng)
        else:
            rounds = _iterate_ordered_rounds(learner, source, pass_options)
        history, moments, converged = _run_rounds(learner, rounds, shift_threshold, progress)
        statistics = None
        if pass_options.is_exact or (pass_options.fills_empty and not learner.counts.all()):
            statistics = compute_assignment_statistics(source, learner.get_centers(source.dtype), update_options.metric)
            statistics = _fill_empty_clusters(learner, source, statistics) if pass_options.fills_empty else statistics
            history[-1] = statistics.inertia
        fits.append(MiniBatchFit(learner, history, moments.copy(), converged, statistics))
    return min(fits, key=lambda fit: fit.history[-1])
