"""Lloyd's algorithm over any source. The loop is `kernels.kmeans.lloyd_loop.run_lloyd_loop`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...data.base import MemorySource, Source
from ...data.chunk import Chunk
from ...engine.blocks import partition_rows
from ...engine.threads import count_available_threads
from ...kernels.kmeans import assignment
from ...kernels.kmeans.centers import compute_cluster_means, sum_summary_column
from ...kernels.kmeans.high_drift import select_high_drift_centers
from ...kernels.kmeans.lloyd import (
    COUNT,
    N_SCALAR_SUMS,
    SQUARED_ERROR,
    WEIGHT,
    accumulate_moves,
    allocate_bounds,
    compute_gap_decrements,
    has_ties,
    reassign_rows,
    recenter_sums,
)
from ...kernels.kmeans.lloyd_loop import LloydOptions, run_lloyd_batch, run_lloyd_loop
from ...kernels.kmeans.renumbering import renumber_labels
from ...kernels.rows import MAX_BLOCK_LANES, Rows
from .metrics import KMeansMetric, get_effective_weights

# Called once per step with the negative inertia. Lloyd's loop also passes the centers and their summary.
ProgressCallback = Callable[..., None] | None

MAX_STEPS = 10**6  # bounds the memory of the history for any `max_iter`
# Each block of a pass needs partial sums for all clusters. Where they would leave fewer blocks than this, the rows are
# assigned first, and the sums are then updated by ranges of at least MIN_RANGE_CLUSTERS clusters.
TARGET_BLOCKS, MIN_RANGE_CLUSTERS = 32, 4
MOVE_COST = 12  # per feature of a row that changes its cluster, in multiply-adds
UNIT_ROUNDING = 1e-10  # squared distance that normalization can introduce between rows with the same direction


class _ChunkAssignment:
    """The labels, bound gaps and sums of one chunk, for the centers of the last update."""

    def __init__(self, chunk: Chunk, rows: Rows, centers: np.ndarray) -> None:
        self.bounds = allocate_bounds(chunk.n_rows, centers, chunk.is_sparse)
        self.centers = centers
        self.sums = np.zeros((len(centers), self.bounds.reference_points.shape[1] + N_SCALAR_SUMS))
        row_cost = assignment.estimate_row_cost(rows, len(centers))
        # Late steps search few rows, so the partial sums are a larger part of the cost than in a full pass.
        fused, separate = (partition_rows(chunk.n_rows, row_cost, n_sums) for n_sums in (2 * self.sums.size, 0))
        self.is_fused = fused.n_blocks >= min(separate.n_blocks, TARGET_BLOCKS, len(centers) // MIN_RANGE_CLUSTERS)
        self.partition = fused if self.is_fused else separate
        # the partial sums of all chunks of a file could exceed the size of its rows
        self.keeps_partials = chunk.is_resident
        self.partials: np.ndarray | None = None

    def update_assignment(self, rows: Rows, centers: np.ndarray) -> tuple[np.ndarray, bool]:
        """Reassign `rows` to `centers`. Return the summary, and whether its squared errors are free of cancellation."""
        bounds, summary = self.bounds, np.zeros(self.sums.shape)
        search = assignment.select_center_search(rows, centers, needs_distances=False)
        drifts = np.empty(len(bounds.gap_decrements))
        if len(bounds.gap_decrements):
            compute_gap_decrements(self.centers, centers, drifts, bounds.gap_decrements)
        high_drift_centers = select_high_drift_centers(search, self.centers, drifts)
        n_partials = self.partition.n_blocks if self.is_fused else 1
        partials = np.zeros((n_partials, *self.sums.shape)) if self.partials is None else self.partials
        self.partials = partials if self.keeps_partials else None
        if self.is_fused:
            reassign_rows(self.partition, rows, search, high_drift_centers, bounds, partials)
        else:
            old_labels = bounds.labels.copy() if len(drifts) else np.full_like(bounds.labels, -1)
            no_sums = np.empty((self.partition.n_blocks, 0, 0))
            reassign_rows(self.partition, rows, search, high_drift_centers, bounds, no_sums)
            self._accumulate_moves(rows, old_labels, partials[0])
        if not len(bounds.gap_decrements):
            self.bounds = bounds._replace(
                gap_decrements=np.zeros(len(centers) + MAX_BLOCK_LANES, centers.dtype)[:-MAX_BLOCK_LANES]
            )
        self.centers = centers
        return summary, recenter_sums(partials, self.sums, bounds.reference_points, centers, summary)

    def _accumulate_moves(self, rows: Rows, old_labels: np.ndarray, out: np.ndarray) -> None:
        """Add the changes of the sums since the rows had `old_labels` to `out`, (n_centers, n_sums)."""
        moved_rows = np.flatnonzero(old_labels != self.bounds.labels)
        partition = partition_rows(len(out), MOVE_COST * out.shape[1] * len(moved_rows) / len(out), grain=1)
        if partition.n_blocks > 1:  # every block scans all moves, so more blocks than threads would only add work
            partition = partition._replace(n_blocks=min(partition.n_blocks, count_available_threads()))
        accumulate_moves(partition, rows, moved_rows, old_labels, self.bounds, out)


def _summarize_chunk(chunk: Chunk, centers: np.ndarray, metric: KMeansMetric, is_first: bool) -> np.ndarray:
    """Return the summary of `chunk` about `centers`; see `kernels.kmeans.centers`."""
    rows, centers = metric.get_kernel_rows(chunk), centers.astype(chunk.dtype, copy=False)
    if is_first or _ChunkAssignment not in chunk.cache:
        chunk.cache[_ChunkAssignment] = _ChunkAssignment(chunk, rows, centers)
    summary, is_accurate = chunk.cache[_ChunkAssignment].update_assignment(rows, centers)
    if is_accurate:
        return summary
    if chunk.is_sparse:  # sparse sums are always about the origin, so the errors need a separate pass
        labels, squared_distances = metric.assign_with_distances(chunk, centers)
        summary[:, SQUARED_ERROR] = np.bincount(
            labels, squared_distances * get_effective_weights(chunk, metric), len(centers)
        )
        return summary
    chunk.cache[_ChunkAssignment] = _ChunkAssignment(chunk, rows, centers)
    return chunk.cache[_ChunkAssignment].update_assignment(rows, centers)[0]


def _compute_final_labels(
    chunk: Chunk, centers: np.ndarray, order: np.ndarray | None, metric: KMeansMetric
) -> np.ndarray:
    """Return the labels for `centers[order]`, reusing the last pass unless `order` could break a tie differently."""
    state = chunk.cache.pop(_ChunkAssignment, None)
    is_current = state is not None and np.array_equal(state.centers, centers)
    if is_current and (order is None or not has_ties(state.bounds.bound_gaps)):
        return metric.resolve_ties(chunk, renumber_labels(state.bounds.labels, order))
    return metric.assign_labels(chunk, centers if order is None else centers[order])


class DistantRow(NamedTuple):
    """A row that is a candidate center for an empty cluster."""

    squared_distance: float
    label: int
    weight: float
    point: np.ndarray


def _find_chunk_farthest_rows(chunk: Chunk, centers: np.ndarray, metric: KMeansMetric, count: int) -> list[DistantRow]:
    labels, squared_distances = metric.assign_with_distances(chunk, centers)
    weights = get_effective_weights(chunk, metric)
    squared_distances[weights == 0] = 0
    farthest_indices = np.argpartition(-squared_distances, min(count, chunk.n_rows) - 1)[:count]
    farthest_indices = farthest_indices[squared_distances[farthest_indices] > UNIT_ROUNDING * metric.has_unit_centers]
    if not len(farthest_indices):
        return []
    return list(
        map(
            DistantRow,
            squared_distances[farthest_indices],
            labels[farthest_indices],
            weights[farthest_indices],
            metric.project_centers(chunk.get_dense_rows(farthest_indices)),
            strict=True,
        )
    )


def find_farthest_rows(source: Source, centers: np.ndarray, metric: KMeansMetric, count: int) -> list[DistantRow]:
    """Return up to `count` rows that are farthest from their centers, in descending order of distance."""
    return sorted(
        source.map_reduce(_find_chunk_farthest_rows, centers, metric, count), key=lambda row: -row.squared_distance
    )[:count]


class _SourceLloydBackend:
    """The `LloydBackend` of a source. The center of an empty cluster moves to one of the farthest rows."""

    def __init__(self, source: Source, metric: KMeansMetric, progress: ProgressCallback) -> None:
        self.source, self.metric, self.progress = source, metric, progress

    def summarize_clusters(self, centers: np.ndarray, is_first: bool) -> np.ndarray:
        return self.source.map_reduce(_summarize_chunk, centers, self.metric, is_first)

    def update_centers(self, summary: np.ndarray, centers: np.ndarray, new_centers: np.ndarray) -> None:
        if self.progress:
            self.progress(-sum_summary_column(summary, SQUARED_ERROR), centers, summary)
        if np.count_nonzero(summary[:, COUNT]) < len(summary):
            summary, centers = summary.copy(), centers.copy()
            self._fill_empty_clusters(summary, centers)
        compute_cluster_means(summary, centers, self.metric.has_unit_centers, new_centers)

    def _fill_empty_clusters(self, summary: np.ndarray, centers: np.ndarray) -> None:
        empty = np.flatnonzero(summary[:, COUNT] == 0)
        for k, row in zip(empty, find_farthest_rows(self.source, centers, self.metric, len(empty)), strict=False):
            summary[row.label, : len(row.point)] -= row.weight * (row.point.astype(np.float64) - centers[row.label])
            summary[row.label, [WEIGHT, COUNT]] -= row.weight, 1
            centers[k] = row.point


class KMeansResult(NamedTuple):
    """The result of a Lloyd run. `history` holds the weighted sum of squared distances after each step."""

    centers: np.ndarray
    summary: np.ndarray
    history: np.ndarray
    converged: bool
    known_labels: np.ndarray | None = None

    def get_labels(self, source: Source, metric: KMeansMetric, order: np.ndarray | None = None) -> np.ndarray:
        """Return the labels for `centers[order]`, or for `centers` if `order` is None."""
        if self.known_labels is None:
            return source.map_rows(_compute_final_labels, self.centers, order, metric)
        return renumber_labels(self.known_labels, order)


def run_lloyd_by_passes(
    source: Source,
    initial_centers: np.ndarray,
    metric: KMeansMetric,
    options: LloydOptions,
    progress: ProgressCallback = None,
) -> KMeansResult:
    """Run Lloyd's loop in Python, using all threads or workers in each pass."""
    backend, history = _SourceLloydBackend(source, metric, progress), np.empty(options.max_steps)
    centers, summary, n_steps, converged, _ = run_lloyd_loop(
        backend, np.array(initial_centers, source.dtype, order="C"), options, history
    )
    return KMeansResult(centers, summary, history[:n_steps].copy(), bool(converged))


def _run_compiled(
    source: Source, initial_centers: np.ndarray, metric: KMeansMetric, options: LloydOptions
) -> KMeansResult | None:
    """Run the compiled Lloyd loop, if the rows are dense, in memory and too few to divide among threads.

    Return None otherwise, or if a cluster becomes empty.
    """
    if not isinstance(source, MemorySource) or source.is_sparse:
        return None
    rows = metric.get_kernel_rows(source.chunk)
    if partition_rows(source.n_rows, assignment.estimate_row_cost(rows, len(initial_centers))).n_blocks > 1:
        return None
    out = run_lloyd_batch(rows, initial_centers[None], options)
    n_steps, converged, had_empty_cluster = out.statuses[0].tolist()
    if had_empty_cluster:
        return None
    are_labels_final = not (has_ties(out.bound_gaps[0]) or len(metric.find_undirected_rows(source.chunk)))
    labels = out.labels[0] if are_labels_final else None
    return KMeansResult(out.centers[0], out.summaries[0], out.histories[0, :n_steps].copy(), bool(converged), labels)


def run_lloyd(
    source: Source,
    initial_centers: np.ndarray,
    metric: KMeansMetric,
    tol: float,
    max_iter: int,
    progress: ProgressCallback = None,
    has_momentum: bool = False,
    improvement_tol: float = 0.0,
) -> KMeansResult:
    """Run Lloyd's algorithm until the squared center shifts sum to at most `tol` times the mean feature variance.

    If `improvement_tol` is positive, also stop when a step reduces the inertia by at most that fraction.
    """
    has_momentum = has_momentum and not metric.has_unit_centers
    options = LloydOptions(int(min(max_iter, MAX_STEPS)), has_momentum, float(tol), float(improvement_tol))
    compiled = None if progress else _run_compiled(source, initial_centers, metric, options)
    return compiled or run_lloyd_by_passes(source, initial_centers, metric, options, progress)
