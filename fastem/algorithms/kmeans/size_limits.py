"""K-means with lower and upper limits on the number of rows per cluster.

The optimal assignment is to the nearest center after adding a potential to each center's squared distance. The
potentials of the previous centers, or of a subsample, nearly satisfy the limits, and successive shortest paths
complete the exact solution.
"""

from typing import NamedTuple

import numpy as np

from ...data.base import MemorySource, Source
from ...data.chunk import Chunk
from ...data.limits import check_memory
from ...engine.blocks import MAX_CALL_COST, partition_rows
from ...kernels.kmeans import min_cost_flow
from ...kernels.kmeans.assignment import estimate_row_cost
from ...kernels.kmeans.centers import compute_cluster_means, sum_summary_column
from ...kernels.kmeans.lloyd import COUNT, SQUARED_ERROR
from ...kernels.kmeans.lloyd_loop import LloydOptions, run_lloyd_loop
from ...kernels.kmeans.potentials import (
    CenterDrift,
    CentersWithPotentials,
    PotentialBounds,
    relabel_with_potentials,
    summarize_by_label,
)
from ...kernels.rows import MAX_FLOAT64_LANES, round_up_to_multiple
from ..sampling import sort_by_label
from .lloyd import MAX_STEPS, KMeansResult, ProgressCallback, find_farthest_rows
from .metrics import KMeansMetric

SUBSAMPLING_FACTOR = 4  # potentials are estimated on one row in this many; all recursion levels add a third to the rows
MIN_ROWS_PER_CLUSTER = 32  # in a subsample on which the centers are refined
BOUNDARY_PER_EXCESS = 16  # a unit of excess moves a few rows, and clusters differ in their number of boundary rows
BOUNDARY_PER_CLUSTER = 16  # so that paths find rows in clusters without excess
BOUNDARY_GROWTH = 3  # all boundaries that were too small then cost half as much as the last
# Of the rows. Such a boundary costs half as much as all rows, whose queues also hold moves to distant clusters.
MAX_PARTIAL_BOUNDARY_FRACTION = 0.95
QUEUED_PER_ROW = 4  # queue capacity per boundary row, which keeps memory linear
MIN_QUEUE_CAPACITY = 8  # half of the entries are kept on overflow
PAIR_BYTES = 12 * MIN_QUEUE_CAPACITY + 20  # the minimum that `_allocate_queues` needs per pair of clusters


class SizeLimits(NamedTuple):
    size_min: int
    size_max: int


def validate_size_limits(source: Source, n_clusters: int, size_min: int | None, size_max: int | None) -> SizeLimits:
    """Return the size limits for `source`, with defaults for None. Raise ValueError if they cannot be satisfied."""
    if not isinstance(source, MemorySource):
        raise ValueError("size_min and size_max require X to be in memory, since any row may have to change cluster")
    if source.is_sparse:
        raise ValueError("size_min and size_max require dense rows, but X is sparse; convert it with toarray()")
    weights, n_rows = source.chunk.weights, source.n_rows
    if len(weights) and weights.min() != weights.max():
        raise ValueError(
            "size_min and size_max count rows and cannot be combined with unequal sample_weight; "
            f"got weights from {weights.min():g} to {weights.max():g}"
        )
    min_size = 0 if size_min is None else int(size_min)
    max_size = n_rows if size_max is None else int(size_max)
    if size_max is not None and min_size > max_size:
        raise ValueError(f"size_min={min_size} is above size_max={max_size}; size_min must be <= size_max")
    if min_size * n_clusters > n_rows:
        raise ValueError(
            f"{n_clusters} clusters of size_min={min_size} need {min_size * n_clusters} rows; X has {n_rows}"
        )
    if max_size * n_clusters < n_rows:
        raise ValueError(
            f"{n_clusters} clusters of size_max={max_size} hold {max_size * n_clusters} rows; X has {n_rows}"
        )
    check_memory(PAIR_BYTES * n_clusters**2, f"Limiting the sizes of {n_clusters} clusters", "Use fewer clusters.")
    return SizeLimits(min_size, min(max_size, n_rows))


def _allocate_queues(n_centers: int, n_members: int) -> min_cost_flow.MoveQueues:
    n_pairs = n_centers**2
    shape = n_pairs + 1, max(QUEUED_PER_ROW * n_members // n_pairs, MIN_QUEUE_CAPACITY)
    return min_cost_flow.MoveQueues(
        costs=np.empty(shape),
        members=np.empty(shape, np.int32),
        lengths=np.empty(n_pairs, np.int32),
        lower_bounds=np.zeros(n_pairs + MAX_FLOAT64_LANES),
        min_costs=np.empty(n_pairs),
        n_scanned=np.zeros(n_centers, np.intp),
        n_probed=np.zeros(n_centers, np.intp),
    )


class ConstrainedAssignment:
    """Optimal size-limited labels of a chunk for successive sets of centers, reusing potentials and bounds."""

    def __init__(self, chunk: Chunk, metric: KMeansMetric, limits: SizeLimits, n_centers: int) -> None:
        self.chunk, self.metric, self.limits = chunk, metric, limits
        self.rows = metric.get_kernel_rows(chunk)
        self.potentials = np.zeros(n_centers + 1)
        n_rows = chunk.n_rows
        self.bounds = PotentialBounds(np.zeros(n_rows, np.int32), np.zeros(n_rows), np.zeros(n_rows), np.zeros(n_rows))
        self.last_model: CentersWithPotentials | None = None  # the centers and potentials that the bounds refer to
        self.gap_threshold = 0.0  # of the last boundary; smaller gaps are computed exactly

    def assign_labels(self, centers: np.ndarray) -> np.ndarray:
        """Return the optimal labels for `centers`, (n_rows,). The next call overwrites the returned array."""
        centers = np.array(centers, self.chunk.dtype, order="C")
        model, flow = self._relabel_rows(centers)
        # A subsample's potentials give each size an error of about sqrt(SUBSAMPLING_FACTOR * size).
        if _sum_excess(flow) ** 2 > SUBSAMPLING_FACTOR * self.chunk.n_rows * len(centers):
            sample = self.make_subsample()
            sample.assign_labels(centers)
            self.potentials = sample.potentials
            model, flow = self._relabel_rows(centers)
        self._balance_sizes(model, flow)
        return self.bounds.labels

    def _relabel_rows(self, centers: np.ndarray) -> tuple[CentersWithPotentials, min_cost_flow.FlowState]:
        """Assign each row to its lowest-cost center at the current potentials. Return the model and the flow state."""
        n_centers, d = centers.shape
        self.potentials -= self.potentials[:-1].min()
        columns = np.zeros((d, round_up_to_multiple(n_centers, MAX_FLOAT64_LANES)))
        columns[:, :n_centers] = centers.T
        model = CentersWithPotentials(centers, columns, self.potentials[:-1].copy())
        last_model = self.last_model or model
        drifts = np.linalg.norm(columns - last_model.columns, axis=0)
        drift = CenterDrift(drifts, float(drifts.max()), float((model.potentials - last_model.potentials).min()))
        partition = partition_rows(self.chunk.n_rows, estimate_row_cost(self.rows, n_centers))
        relabel_with_potentials(partition, self.rows, model, drift, self.gap_threshold, self.bounds)
        self.last_model = model
        return model, self._make_flow_state()

    def _make_flow_state(self) -> min_cost_flow.FlowState:
        """Return the quotas and excesses of the current labels.

        A cluster's quota must be `size_max` if its potential is above the slack node's, and `size_min` if it is below.
        """
        size_min, size_max = self.limits
        relative_potentials = self.potentials[:-1] - self.potentials[-1]
        sizes = np.bincount(self.bounds.labels, minlength=len(relative_potentials))
        quotas = np.minimum(np.maximum(sizes, size_min), size_max)
        quotas[relative_potentials > 0] = size_max
        quotas[relative_potentials < 0] = size_min
        excess = np.append(sizes - quotas, quotas.sum() - self.chunk.n_rows)
        return min_cost_flow.FlowState(self.potentials, excess, quotas, size_min, size_max)

    def make_subsample(self) -> ConstrainedAssignment:
        """Return the same problem on a subsample of the rows, with scaled limits and the same potentials."""
        n_rows = self.chunk.n_rows
        size = -(-n_rows // SUBSAMPLING_FACTOR)
        # One row per stratum. The seed affects only the quality of the initial potentials and centers.
        row_indices = np.arange(0, n_rows, SUBSAMPLING_FACTOR) + np.random.default_rng(0).integers(
            SUBSAMPLING_FACTOR, size=size
        )
        limits = SizeLimits(self.limits.size_min * size // n_rows, -(-self.limits.size_max * size // n_rows))
        sample = ConstrainedAssignment(
            self.chunk.take_rows(np.minimum(row_indices, n_rows - 1)), self.metric, limits, len(self.potentials) - 1
        )
        sample.potentials = self.potentials
        return sample

    def _balance_sizes(self, model: CentersWithPotentials, flow: min_cost_flow.FlowState) -> None:
        """Move rows until all sizes are within the limits, enlarging the boundary as needed."""
        labels, n_centers = self.bounds.labels, len(model.centers)
        size = BOUNDARY_PER_EXCESS * _sum_excess(flow) + BOUNDARY_PER_CLUSTER * n_centers
        max_partial_size, n_tried = int(MAX_PARTIAL_BOUNDARY_FRACTION * len(labels)), 0
        while flow.excess.any():
            boundary = self._select_boundary(
                min(size, max_partial_size) if n_tried < max_partial_size else size, model.potentials
            )
            queues = _allocate_queues(n_centers, len(boundary.indices))
            status = min_cost_flow.PAUSED
            while status == min_cost_flow.PAUSED:
                status = min_cost_flow.balance_flow(self.rows, model.columns, boundary, queues, flow, MAX_CALL_COST)
            moved = boundary.indices[boundary.labels != labels[boundary.indices]]
            self.bounds.runner_up_costs[moved] = 0
            self.bounds.upper_distances[moved] = np.inf
            labels[boundary.indices] = boundary.labels
            self.gap_threshold = max(boundary.gap_threshold, 0.0)
            n_tried = len(boundary.indices)
            size = BOUNDARY_GROWTH * n_tried

    def _select_boundary(self, size: int, potentials: np.ndarray) -> min_cost_flow.BoundaryRows:
        """Return at least `size` rows with the smallest bound gaps."""
        bound_gaps = self.bounds.bound_gaps
        gap_threshold = float(np.partition(bound_gaps, size)[size]) if size < len(bound_gaps) else np.inf
        indices = np.flatnonzero(bound_gaps <= gap_threshold)
        if len(indices) == len(bound_gaps):
            gap_threshold = np.inf
        indices = indices[sort_by_label(self.bounds.labels[indices], len(potentials))]
        return min_cost_flow.BoundaryRows(indices, self.bounds.labels[indices], potentials, gap_threshold)


def _sum_excess(flow: min_cost_flow.FlowState) -> int:
    return int(np.maximum(flow.excess, 0).sum())


class _ConstrainedLloydBackend:
    """The `LloydBackend` with size limits. If `fills_empty`, an empty cluster's center moves to a distant row."""

    def __init__(self, assignment: ConstrainedAssignment, fills_empty: bool, progress: ProgressCallback = None) -> None:
        self.assignment, self.fills_empty, self.progress = assignment, fills_empty, progress

    def summarize_clusters(self, centers: np.ndarray, is_first: bool) -> np.ndarray:
        return summarize_by_label(self.assignment.rows, self.assignment.assign_labels(centers), centers)

    def update_centers(self, summary: np.ndarray, centers: np.ndarray, new_centers: np.ndarray) -> None:
        metric = self.assignment.metric
        if self.progress:
            self.progress(-sum_summary_column(summary, SQUARED_ERROR), centers, summary)
        compute_cluster_means(summary, centers, metric.has_unit_centers, new_centers)
        empty = np.flatnonzero(summary[:, COUNT] == 0)
        if len(empty) and self.fills_empty:
            source = MemorySource(self.assignment.chunk)
            for k, row in zip(empty, find_farthest_rows(source, centers, metric, len(empty)), strict=False):
                new_centers[k] = row.point


def assign_within_limits(
    source: MemorySource, centers: np.ndarray, metric: KMeansMetric, limits: SizeLimits
) -> np.ndarray:
    """Return the labels that minimize the inertia subject to `limits` on the cluster sizes."""
    return ConstrainedAssignment(source.chunk, metric, limits, len(centers)).assign_labels(centers)


def _refine_on_subsamples(assignment: ConstrainedAssignment, centers: np.ndarray, options: LloydOptions) -> np.ndarray:
    """Return `centers` after Lloyd runs on subsamples of increasing size, and store their potentials in `assignment`.

    Limits can move the optimum far from the unconstrained one, which takes many steps that each reassign a fraction
    of all rows.
    """
    if assignment.chunk.n_rows < SUBSAMPLING_FACTOR * MIN_ROWS_PER_CLUSTER * len(centers):
        return centers
    sample = assignment.make_subsample()
    centers = _refine_on_subsamples(sample, centers, options)
    backend = _ConstrainedLloydBackend(sample, fills_empty=False)  # a small cluster may have no row in the subsample
    centers = run_lloyd_loop(backend, centers, options, np.empty(options.max_steps))[0]
    assignment.potentials = sample.potentials
    return centers


def run_lloyd_within_limits(
    source: MemorySource,
    initial_centers: np.ndarray,
    metric: KMeansMetric,
    limits: SizeLimits,
    tol: float,
    max_iter: int,
    progress: ProgressCallback = None,
    has_momentum: bool = False,
    improvement_tol: float = 0.0,
) -> KMeansResult:
    """Run Lloyd's algorithm with the optimal size-limited assignment in each step; the labels are in `known_labels`.

    Tolerances are as in `run_lloyd`. If `improvement_tol` is positive, the first steps run on subsamples.
    """
    has_momentum = has_momentum and not metric.has_unit_centers
    options = LloydOptions(int(min(max_iter, MAX_STEPS)), has_momentum, float(tol), float(improvement_tol))
    assignment = ConstrainedAssignment(source.chunk, metric, limits, len(initial_centers))
    centers = np.array(initial_centers, source.dtype, order="C")
    if improvement_tol:
        centers = _refine_on_subsamples(assignment, centers, options)
    backend, history = _ConstrainedLloydBackend(assignment, True, progress), np.empty(options.max_steps)
    centers, summary, n_steps, converged, _ = run_lloyd_loop(backend, centers, options, history)
    return KMeansResult(centers, summary, history[:n_steps].copy(), bool(converged), assignment.bounds.labels)
