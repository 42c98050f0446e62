"""Two-level K-means, whose iterations cost about n √K instead of n K.

The space is divided into about √K regions. Each row searches only the centers in its few nearest regions, and moves by
Hartigan's rule. Exchanges move centers to where they reduce the inertia most, so random rows suffice as seeds.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...data.base import MemorySource, Source
from ...data.chunk import NO_WEIGHTS
from ...kernels.kmeans.coded_rows import Points
from ...kernels.kmeans.hartigan import Clusters, compute_clusters, compute_row_errors, move_rows
from ...kernels.rows import Rows
from .budget import count_affordable_rows
from .exchanges import find_exchanges
from .lloyd import ProgressCallback
from .metrics import KMeansMetric
from .region_index import RegionIndex
from .seeding import MAX_COARSE_CENTERS, draw_coreset
from .training_rows import (
    MIN_CODED_FEATURES,
    CodedTrainingRows,
    FloatTrainingRows,
    TrainingRows,
    decode_points,
    embed_centers,
    take_points,
)

MIN_TWO_LEVEL_CENTERS = 500  # from here, the default fit iterates on two levels
MIN_REGION_CENTERS = 64  # fewer centers form one region, since gathering a row for each probe would cost more
REGION_FACTOR = 2  # times √K regions; at an equal number of comparisons, smaller regions give a lower inertia
ROWS_PER_REGION, REGION_STEPS = 32, 3  # for fitting the regions, which can be approximate
# Divided by d, bounds the relative gap between the two lowest costs of a row that is likely to move in a later sweep.
BOUNDARY_GAP = 2.0
# A larger probe loss, relative to the inertia, means that the initial regions cut through clusters. Exact labels would
# then leave some centers without rows, so the fit continues until it has refitted the regions.
MAX_PROBE_LOSS = 0.004


class TwoLevelOptions(NamedTuple):
    """The effort of a two-level fit.

    An exchange counts as finding a missed cluster if it gains more than `missed_gain` times the mean cluster error.
    """

    n_probes: int | None  # None compares each row with all centers
    n_sweeps: int  # per search, over the rows near a boundary; on narrow rows, three halve the number of searches
    tol: float  # on the relative improvement of a step
    missed_gain: float
    missed_tol: float  # on the relative improvement of a step from finding missed clusters
    is_thorough: bool  # refit the regions, and try to split every cluster, in every step
    max_steps: int = 40  # overlapping clusters take about 10
    has_exchanges: bool = True


FAST_FIT = TwoLevelOptions(n_probes=3, n_sweeps=1, tol=0.15, missed_gain=1.0, missed_tol=0.03, is_thorough=False)
THOROUGH_FIT = TwoLevelOptions(n_probes=5, n_sweeps=3, tol=0.002, missed_gain=0.2, missed_tol=0.0, is_thorough=True)


class TwoLevelResult(NamedTuple):
    """The result of a two-level fit. `history` has the inertia of its own, approximate labels after each step."""

    centers: np.ndarray
    weights: np.ndarray
    history: np.ndarray
    converged: bool


def has_many_centers(source: Source, n_centers: int) -> bool:
    """Return whether to iterate on two levels by default. The dense centers of sparse rows are too costly to copy."""
    return n_centers >= MIN_TWO_LEVEL_CENTERS and not source.is_sparse


def _compute_nonempty_clusters(rows: Rows, labels: np.ndarray, n_clusters: int) -> Clusters:
    """Return the clusters of `labels`, after moving one of the farthest rows to each empty cluster."""
    clusters = compute_clusters(rows, labels, n_clusters)
    if clusters.weights.all():
        return clusters
    empty, (order, offsets) = np.flatnonzero(clusters.weights == 0), clusters.members
    clusters.squared_distances[order[offsets[:-1][clusters.weights > 0]]] = -1  # each cluster keeps one row
    labels[np.argpartition(-clusters.squared_distances, len(empty) - 1)[: len(empty)]] = empty
    return compute_clusters(rows, labels, n_clusters)


def _assign_to_seeds(index: RegionIndex, seeds: np.ndarray) -> Clusters:
    """Return the clusters of the nearest seeds. A row whose regions have none joins cluster 0, until that is split."""
    labels = index.find_nearest_centers(seeds).clip(0)
    return _compute_nonempty_clusters(index.points.rows, labels, len(seeds))


def _run_hartigan_step(
    index: RegionIndex, clusters: Clusters, n_sweeps: int = 1, rechecks_outliers: bool = False
) -> tuple[Clusters, float]:
    """Return the clusters after one search and its moves, and the search's probe loss. This overwrites `clusters`."""
    rows = index.points.rows
    candidates, probe_loss = index.find_row_candidates(clusters, rechecks_outliers)
    move_rows(rows, clusters, candidates, 1 + BOUNDARY_GAP / rows.data.shape[1], n_sweeps)
    return compute_clusters(rows, clusters.labels, len(clusters.means)), probe_loss


def _draw_indices(points: Points, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return `size` distinct indices, drawn by weight."""
    data, weights, _ = points.rows
    return rng.choice(len(data), size, replace=False, p=weights / weights.sum() if len(weights) else None)


def _fit_regions(sample: Points, n_regions: int, rng: np.random.Generator) -> np.ndarray:
    """Return the means of `n_regions` clusters of `sample`."""
    seeds = decode_points(sample, _draw_indices(sample, n_regions, rng))
    if n_regions == 1:
        return seeds
    index = RegionIndex(sample, seeds[:1], 1)
    clusters = _assign_to_seeds(index, seeds)
    for _ in range(REGION_STEPS):
        clusters = _run_hartigan_step(index, clusters)[0]
    return clusters.means


def _count_regions(n_centers: int, options: TwoLevelOptions) -> int:
    has_regions = options.n_probes is not None and n_centers >= MIN_REGION_CENTERS
    return int(REGION_FACTOR * math.sqrt(n_centers)) if has_regions else 1


def _make_index(
    points: Points, sample: Points, n_centers: int, options: TwoLevelOptions, rng: np.random.Generator
) -> RegionIndex:
    """Return an index of `points`, whose regions are clusters of `sample`."""
    return RegionIndex(points, _fit_regions(sample, _count_regions(n_centers, options), rng), options.n_probes or 1)


def _compute_spherical_inertia(rows: Rows, clusters: Clusters) -> float:
    """Return the inertia of unit rows about the normalized means, Σ 2 W (1 - |m|), where |m|² = 1 - E / W."""
    errors = np.bincount(clusters.labels, compute_row_errors(rows, clusters))
    return (2 * errors / (1 + np.sqrt((1 - errors / clusters.weights).clip(0)))).sum()


def _run_steps(
    rows: TrainingRows,
    index: RegionIndex,
    seeds: np.ndarray,
    options: TwoLevelOptions,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> tuple[Clusters, np.ndarray, bool]:
    """Return the clusters reached from `seeds`, the objective after each step, and whether the steps converged."""
    points, n_centers, has_exchanges = rows.points, len(seeds), options.has_exchanges
    clusters, history, inertia = _assign_to_seeds(index, seeds), [], np.inf
    for step in range(options.max_steps):
        gains = np.empty(0)
        if step and has_exchanges:
            labels, gains = find_exchanges(index, clusters, options.is_thorough, rng)
            if len(gains):
                clusters = _compute_nonempty_clusters(points.rows, labels, n_centers)
            has_exchanges = options.is_thorough or float(gains.sum()) > min(options.tol, options.missed_tol) * inertia
        # Regions of whole clusters, with new boundaries, reveal more candidates. A fast fit usually ends before this.
        refits_regions = step >= (1 if options.is_thorough else 2) and index.n_regions > 1
        if refits_regions:
            index = _make_index(
                points, embed_centers(points, clusters.means, clusters.weights), n_centers, options, rng
            )
        clusters, probe_loss = _run_hartigan_step(index, clusters, options.n_sweeps, rechecks_outliers=step > 0)
        previous_inertia, inertia = inertia, compute_row_errors(points.rows, clusters).sum()
        history.append(
            rows.weight_unit
            * (_compute_spherical_inertia(points.rows, clusters) if rows.metric.has_unit_centers else inertia)
        )
        if progress:
            progress(-history[-1])
        missed_gain = gains[gains > options.missed_gain * inertia / n_centers].sum()
        has_good_regions = refits_regions or probe_loss <= MAX_PROBE_LOSS * inertia
        is_complete = has_good_regions and missed_gain <= options.missed_tol * inertia
        if is_complete and previous_inertia - inertia <= options.tol * inertia:
            return clusters, np.array(history), True
    return clusters, np.array(history), False


def _fit_training_rows(
    rows: TrainingRows,
    n_centers: int,
    initial_centers: np.ndarray | None,
    options: TwoLevelOptions,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> TwoLevelResult | None:
    """Return the fit of `rows`, or None if their codes are too coarse for it."""
    points = rows.points
    n_rows = len(points.rows.data)
    if n_rows <= n_centers:
        weights = np.zeros(n_centers)
        weights[:n_rows] = points.rows.weights if len(points.rows.weights) else 1
        return TwoLevelResult(decode_points(points, np.arange(n_centers) % n_rows), weights, np.zeros(1), True)
    if initial_centers is None:
        seeds = decode_points(points, _draw_indices(points, n_centers, rng))
        sample_size = min(ROWS_PER_REGION * _count_regions(n_centers, options), n_rows)
        sample = take_points(points, _draw_indices(points, sample_size, rng), NO_WEIGHTS)
    else:  # in regions that the centers define, almost every row finds its nearest one
        seeds = rows.convert_centers(initial_centers)
        sample = embed_centers(points, seeds)
    index = _make_index(points, sample, n_centers, options, rng)
    clusters, history, converged = _run_steps(rows, index, seeds, options, rng, progress)
    if not rows.is_precise(clusters):
        return None
    return TwoLevelResult(rows.compute_centers(clusters), clusters.weights, history, converged)


def fit_two_level(
    source: Source,
    n_centers: int,
    metric: KMeansMetric,
    options: TwoLevelOptions,
    rng: np.random.Generator,
    initializations: Iterable[np.ndarray | None] = (None,),
    progress: ProgressCallback = None,
) -> list[TwoLevelResult]:
    """Return a fit of the dense `source` from each of `initializations`, in which None stands for random rows."""
    rows: TrainingRows | None = None
    if source.n_features >= MIN_CODED_FEATURES:
        rows = CodedTrainingRows(source, metric, rng)
        rows = rows if rows.is_usable(n_centers) else None
    results = []
    for initial_centers in initializations:
        result = rows and _fit_training_rows(rows, n_centers, initial_centers, options, rng, progress)
        if not result:
            rows = None  # frees the codes first
            rows = FloatTrainingRows(_limit_float_rows(source, n_centers, metric, rng), metric)
            result = _fit_training_rows(rows, n_centers, initial_centers, options, rng, progress)
        assert result
        results.append(result._replace(centers=metric.project_centers(result.centers)))
    return results


def _limit_float_rows(source: Source, n_centers: int, metric: KMeansMetric, rng: np.random.Generator) -> Source:
    """Return `source` if it is in memory or small, and otherwise a sample that fits."""
    if isinstance(source, MemorySource):
        return source
    size = count_affordable_rows(source, n_centers)
    return MemorySource(draw_coreset(source, size, MAX_COARSE_CENTERS, rng, metric))
