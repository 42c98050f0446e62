"""Online K-means for `partial_fit`, with detection of clusters that appear late in the stream.

Sequential updates only move the centers that the first rows initialized. The state therefore also tracks the typical
distance from rows to their centers, and summarizes much more distant (novel) rows in a few candidate clusters. When
the candidates could reduce the inertia by more than the lowest merge cost, means and candidates are reclustered as
weighted points (Guha et al., 2003). No rows are stored.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ...data.base import MemorySource, Source
from ...data.chunk import Chunk
from ...kernels.kmeans.merges import merge_closest_clusters
from ...kernels.kmeans.monitors import (
    INERTIA,
    N_STATISTICS,
    SQUARED_WEIGHT,
    WEIGHT,
    BatchMonitor,
    accumulate_all_distances,
)
from ..numbering import compute_cluster_order
from ..projections import make_dense_sample
from ..sampling import compute_label_means, concatenate_chunks
from .grow_merge import search_centers
from .initialization import KMeansInitializer
from .metrics import EUCLIDEAN, KMeansMetric, get_effective_weights
from .minibatch import N_MOMENTS, MiniBatchLearner, MiniBatchUpdateOptions, select_improving_initializations
from .seeding import draw_coreset, select_kmeanspp_centers

MAX_CANDIDATES = 8  # late clusters tracked at once; further ones share candidates until some become centers
NOVELTY_THRESHOLD = 5  # standard deviations; a stationary stream then rarely needs a second pass
# Times the novelty threshold. Late clusters then barely raise the reference scale, but an underestimate can grow.
CLIP_FACTOR = 2
MAX_NOVEL_ROWS = 4096  # above this, the novel rows are subsampled

# The keys of `NoveltyState` in a saved model, in field order. They are part of the file format.
NOVELTY_STATE_KEYS = ("moments", "spares", "spare_weights")


class NoveltyState(NamedTuple):
    """The state for detecting late clusters, which persists between calls."""

    moments: np.ndarray  # of the rows' squared distances to their centers; see `accumulate_distances`
    candidates: np.ndarray  # (n_candidates, n_features)
    candidate_weights: np.ndarray

    @classmethod
    def make_empty(cls, n_features: int, moments: np.ndarray) -> NoveltyState:
        return cls(moments, np.empty((0, n_features)), np.empty(0))

    def compute_reference_scale(self) -> tuple[float, float]:
        """Return the mean and the standard deviation of the squared distances."""
        weight, total, square_sum = self.moments.tolist()
        if not weight:
            return 0.0, 0.0
        mean = total / weight
        return mean, math.sqrt(max(square_sum / weight - mean * mean, 0.0))

    def add_moments(self, monitor: BatchMonitor) -> NoveltyState:
        """Return a copy with the moments in `monitor` added."""
        return NoveltyState(self.moments + monitor.statistics[:N_MOMENTS], self.candidates, self.candidate_weights)


class OnlineKMeansState:
    """The state of a stream during one call. `learner` is None until there are at least as many rows as centers."""

    def __init__(self, options: MiniBatchUpdateOptions, allows_reclustering: bool, buffered_rows: Chunk | None) -> None:
        self.options, self.allows_reclustering, self.buffered_rows = options, allows_reclustering, buffered_rows
        self.learner: MiniBatchLearner | None = None
        self.novelty_state: NoveltyState | None = None

    def initialize_centers(
        self, source: Source, initializer: KMeansInitializer, init_size: int, rng: np.random.Generator
    ) -> float:
        """Initialize the centers from all rows so far, then return the result of `update_centers` on those rows.

        If there are too few rows, store them in `buffered_rows` and return 0.
        """
        if not isinstance(initializer.init, np.ndarray):
            n_rows = source.map_reduce(_count_rows, self.options.metric)
            if self.buffered_rows or n_rows < initializer.n_centers:
                parts = [self.buffered_rows] if self.buffered_rows else []
                parts += source.map_reduce(_copy_rows, self.options.metric)
                self.buffered_rows = concatenate_chunks(parts) if parts else None
                if self.buffered_rows is None or self.buffered_rows.n_rows < initializer.n_centers:
                    return 0.0
                source = MemorySource(self.buffered_rows)
        centers, sizes = select_improving_initializations(source, initializer, init_size, rng)[0][-1]
        if isinstance(initializer.init, str):  # sorted only here, so that labels stay stable between batches
            centers = centers[compute_cluster_order(sizes, centers)]
        self.learner, self.buffered_rows = MiniBatchLearner(self.options, centers, np.zeros(len(centers))), None
        return self.update_centers(source, is_initial=not isinstance(initializer.init, np.ndarray))

    def update_centers(self, source: Source, is_initial: bool = False) -> float:
        """Update the centers from the rows in order. Return their inertia, measured for each batch before its update.

        `is_initial` means that the centers were initialized from these same rows.
        """
        learner, inertia = self.learner, 0.0
        assert learner is not None
        novelty_state = self.novelty_state or NoveltyState.make_empty(source.n_features, np.zeros(N_MOMENTS))
        for chunk in source.iterate_chunks():
            mean, deviation = novelty_state.compute_reference_scale()
            threshold = mean + NOVELTY_THRESHOLD * deviation
            monitor = BatchMonitor(
                np.zeros(N_STATISTICS), (CLIP_FACTOR * threshold or np.inf) if self.allows_reclustering else 0.0
            )
            means, counts = learner.means, learner.counts.copy()
            learner.learn_chunk(chunk, monitor)
            statistics = monitor.statistics.tolist()
            inertia += statistics[INERTIA]
            margin = NOVELTY_THRESHOLD * deviation * math.sqrt(statistics[SQUARED_WEIGHT])
            max_stationary_inertia = mean * statistics[WEIGHT] + margin
            if self.allows_reclustering and not is_initial and statistics[INERTIA] > max_stationary_inertia:
                novelty_state = _handle_novel_rows(
                    learner, MiniBatchLearner(self.options, means, counts), novelty_state, chunk, threshold
                )
            else:
                novelty_state = novelty_state.add_moments(monitor)
        self.novelty_state = novelty_state if self.allows_reclustering else None
        return inertia


def _count_rows(chunk: Chunk, metric: KMeansMetric) -> int:
    return int(np.count_nonzero(get_effective_weights(chunk, metric)))


def _copy_rows(chunk: Chunk, metric: KMeansMetric) -> list[Chunk]:
    kept = np.flatnonzero(get_effective_weights(chunk, metric))
    return [chunk.take_rows(kept)] if len(kept) else []


def _handle_novel_rows(
    learner: MiniBatchLearner,
    previous_learner: MiniBatchLearner,
    novelty_state: NoveltyState,
    chunk: Chunk,
    threshold: float,
) -> NoveltyState:
    """Process the rows of `chunk` whose squared distance exceeds `threshold`, and return the new state.

    If reclustering gives them a center, replace `learner`'s update from `previous_learner`. Otherwise add them to
    the candidates.
    """
    metric = learner.options.metric
    rng = np.random.default_rng(0)  # a fixed seed keeps results bit-identical after save and load
    weights = get_effective_weights(chunk, metric)
    squared_distances = metric.assign_with_distances(chunk, previous_learner.get_centers(chunk.dtype))[1]
    is_novel = (squared_distances > threshold) & (weights > 0)
    if not is_novel.any():
        return _add_chunk_moments(novelty_state, chunk, learner.means, metric, threshold)
    novel_rows = MemorySource(metric.embed_rows(chunk.take_rows(np.flatnonzero(is_novel))))
    novel_points = _prepend_points(
        novelty_state.candidates,
        novelty_state.candidate_weights,
        draw_coreset(novel_rows, MAX_NOVEL_ROWS, MAX_CANDIDATES, rng),
    )
    reclustered = _recluster_means(previous_learner, novelty_state, novel_points, rng)
    if reclustered is None:
        candidates, candidate_weights, is_singleton = _summarize_novel_rows(novel_points, rng)
        novelty_state = _add_chunk_moments(
            novelty_state, chunk, np.vstack([learner.means, candidates[~is_singleton]]), metric, threshold
        )
        candidates[is_singleton] = _round_to_grid(
            candidates[is_singleton], max(novelty_state.compute_reference_scale()[0], threshold)
        )
        return NoveltyState(novelty_state.moments, candidates, candidate_weights)
    new_learner = MiniBatchLearner(learner.options, *reclustered)
    new_learner.learn_chunk(Chunk(chunk.X, weights * ~is_novel), BatchMonitor(np.zeros(N_STATISTICS)))
    learner.means, learner.counts = new_learner.means, new_learner.counts
    return _add_chunk_moments(
        NoveltyState.make_empty(chunk.X.shape[1], novelty_state.moments), chunk, learner.means, metric, threshold
    )


def _round_to_grid(points: np.ndarray, squared_diagonal: float) -> np.ndarray:
    """Return `points` rounded to a grid with this `squared_diagonal`, so that a singleton does not store its row."""
    spacing = math.sqrt(squared_diagonal / points.shape[1])
    return (np.floor(points / spacing) + 0.5) * spacing if spacing else points


def _add_chunk_moments(
    novelty_state: NoveltyState, chunk: Chunk, means: np.ndarray, metric: KMeansMetric, threshold: float
) -> NoveltyState:
    """Return `novelty_state` with the squared distances from `chunk` to `means` added to its moments."""
    monitor = BatchMonitor(np.zeros(N_STATISTICS), CLIP_FACTOR * threshold or np.inf)
    squared_distances = metric.assign_with_distances(chunk, metric.project_centers(means))[1]
    accumulate_all_distances(monitor, metric.get_kernel_rows(chunk), squared_distances.astype(np.float64))
    return novelty_state.add_moments(monitor)


def _prepend_points(points: np.ndarray, weights: np.ndarray, chunk: Chunk) -> Chunk:
    """Return a chunk of `points` with `weights`, followed by the rows of `chunk`."""
    points = points.astype(chunk.dtype)
    return concatenate_chunks([Chunk(sp.csr_array(points) if chunk.is_sparse else points, weights), chunk])


def _summarize_novel_rows(novel_points: Chunk, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cluster `novel_points` into at most MAX_CANDIDATES. Return the means, the weights and a mask of singletons."""
    labels = EUCLIDEAN.assign_labels(
        novel_points, select_kmeanspp_centers(novel_points, min(MAX_CANDIDATES, novel_points.n_rows), 1, rng)[0]
    )
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return *compute_label_means(novel_points, labels, len(sizes)), sizes == 1


def _recluster_means(
    previous_learner: MiniBatchLearner, novelty_state: NoveltyState, novel_points: Chunk, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """Recluster the previous means with `novel_points`. Return the means and counts, or None if no cluster is new."""
    n_centers, means = len(previous_learner.means), previous_learner.means.astype(novel_points.dtype)
    labels, max_improvement, *_ = EUCLIDEAN.assign_with_statistics(novel_points, means)
    if n_centers == 1 or max_improvement <= merge_closest_clusters(
        means, previous_learner.counts, np.empty_like(means)
    ):
        return None
    # The candidates' rows were also counted in their nearest means.
    double_counted = np.bincount(labels[: len(novelty_state.candidates)], novelty_state.candidate_weights, n_centers)
    counts = np.where(
        double_counted < previous_learner.counts, previous_learner.counts - double_counted, previous_learner.counts
    )
    points = _prepend_points(previous_learner.means, counts, novel_points)
    dense_points = make_dense_sample(points)
    labels = EUCLIDEAN.assign_labels(
        dense_points, search_centers(dense_points, dense_points.X[None, :n_centers], EUCLIDEAN, 0.0, rng)
    )
    new_means, new_counts = compute_label_means(points, labels, n_centers)
    old_labels = labels[:n_centers]
    is_new = np.bincount(old_labels, counts, n_centers) == 0
    if not new_counts[is_new].any():
        return None
    label_mapping = _compute_label_mapping(old_labels, counts)
    new_means, new_counts = new_means[label_mapping], new_counts[label_mapping]
    return np.where(new_counts[:, None] > 0, new_means, previous_learner.means), new_counts


def _compute_label_mapping(labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the new cluster that inherits each old cluster's label.

    That is the new cluster containing it, unless that also contains a heavier old cluster; then it is one that
    contains none.
    """
    by_weight = np.argsort(-counts, kind="stable")
    dominant_clusters = by_weight[np.unique(labels[by_weight], return_index=True)[1]]
    label_mapping = labels.copy()
    label_mapping[np.setdiff1d(by_weight, dominant_clusters)] = np.setdiff1d(np.arange(len(labels)), labels)
    return label_mapping
