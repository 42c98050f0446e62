"""Weighted samples that represent a whole source during initialization and search."""

import functools
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from ..data.base import Source
from ..data.chunk import Chunk
from .kmeans.metrics import KMeansMetric

MAX_SAMPLE_FRACTION = 0.75  # a larger sample saves less time than drawing it costs


def _draw_stratified_rows(chunk: Chunk, fraction: float, seed: int) -> list[Chunk]:
    """Draw one row from each of about `fraction * chunk.total_weight` strata of equal weight; return 0 or 1 chunks."""
    if not chunk.total_weight:
        return []
    size = max(round(fraction * chunk.total_weight), 1)
    points = (np.arange(size) + np.random.default_rng([seed, chunk.first_row]).random(size)) / size
    if len(chunk.weights):
        cumulative_weights = np.cumsum(chunk.weights)
        selected_indices = np.searchsorted(cumulative_weights, np.maximum(points, 1e-30) * cumulative_weights[-1])
    else:
        selected_indices = np.minimum((points * chunk.n_rows).astype(np.intp), chunk.n_rows - 1)
    return [chunk.take_rows(selected_indices, np.full(size, chunk.total_weight / size))]


def _draw_importance_rows(
    chunk: Chunk, centers: np.ndarray, metric: KMeansMetric, sampling_weights: np.ndarray, seed: int
) -> list[Chunk]:
    """Draw rows by `sampling_weights`, and weight each by its inverse probability, so that sums are unbiased."""
    selected_indices = metric.draw_rows(chunk, centers, sampling_weights, seed + chunk.first_row)
    if not len(selected_indices):
        return []
    part = chunk.take_rows(selected_indices)
    labels, squared_distances = metric.assign_with_distances(part, centers)
    inverse_probabilities = 1 / (sampling_weights[labels] + sampling_weights[-1] * squared_distances)
    return [Chunk(part.X, np.maximum(inverse_probabilities, part.get_all_weights()))]


def _compute_sampling_weights(pilot_sample: Chunk, centers: np.ndarray, metric: KMeansMetric, size: int) -> np.ndarray:
    """Return coreset sampling weights (Bachem, Lucic and Krause, 2017), (n_clusters + 1,), for about `size` rows.

    Element k is the rate per unit of weight in cluster k; the last element is the additional rate per unit of squared
    distance. Half of the sample is drawn by weight, a quarter equally from the clusters, and a quarter by squared
    distance, which favors rows in small clusters or far from `centers`.
    """
    _, inertia, weights, _ = metric.assign_with_statistics(pilot_sample, centers)
    n_clusters = np.count_nonzero(weights) or 1
    by_cluster = 0.25 / n_clusters / np.maximum(weights, pilot_sample.weights.min()) + 0.5 / pilot_sample.total_weight
    return size * np.append(by_cluster, 0.25 / inertia if inertia else 1e30)


def _drop_zero_weight_rows(chunk: Chunk) -> list[Chunk]:
    """Return a list with one chunk of the rows whose weight is nonzero, or an empty list if there are none."""
    if not len(chunk.weights) or chunk.weights.all():
        return [chunk]
    return [chunk.take_rows(np.flatnonzero(chunk.weights))] if chunk.total_weight else []


def sort_by_label(labels: np.ndarray, n_labels: int) -> np.ndarray:
    """Return the stable argsort of `labels`. The narrowest dtype enables NumPy's radix sort, several times faster."""
    return labels.astype(np.min_scalar_type(n_labels)).argsort(kind="stable")


def compute_label_means(chunk: Chunk, labels: np.ndarray, n_labels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's weighted mean, (n_labels, d), dense and in float64, and its total weight, (n_labels,)."""
    weights = chunk.get_all_weights()
    totals = np.bincount(labels, weights, n_labels)
    fractions = weights / np.maximum(totals[labels], 1e-300)
    offsets = np.append(0, np.bincount(labels, minlength=n_labels).cumsum())
    order = sort_by_label(labels, n_labels)
    means = sp.csr_array((fractions[order], order, offsets), (n_labels, chunk.n_rows)) @ chunk.X
    return means.toarray() if chunk.is_sparse else means, totals


def concatenate_chunks(parts: list[Chunk]) -> Chunk:
    """Return one chunk with the rows, weights and labels of all `parts`, in order."""
    if len(parts) == 1:
        return parts[0]
    X = sp.vstack([p.X for p in parts], "csr") if parts[0].is_sparse else np.concatenate([p.X for p in parts])
    labels = None if parts[0].labels is None else np.concatenate([p.labels for p in parts])
    return Chunk(X, np.concatenate([p.get_all_weights() for p in parts]), labels, any(p.has_missing for p in parts))


@functools.lru_cache(maxsize=8)
def _get_hash_direction(n_features: int) -> np.ndarray:
    """Return a fixed random vector, (n_features,), whose dot product with a row is that row's sort key."""
    return np.random.default_rng(0).uniform(1, 2, n_features)


def merge_duplicate_rows(chunk: Chunk) -> Chunk:
    """Merge equal rows by summing their weights, and sort the result in an order that depends only on the values.

    Integer weights and repeated rows therefore give the same fit. Rows with different labels are not merged.
    """
    X, direction = chunk.X, _get_hash_direction(chunk.X.shape[1])
    if chunk.has_missing:
        X = X.copy()
        values = X.data if chunk.is_sparse else X
        values[np.isnan(values)] = -np.pi
    keys = X @ direction if chunk.is_sparse else np.einsum("ij,j->i", X, direction)
    order = keys.argsort() if chunk.labels is None else np.lexsort((keys, chunk.labels))
    keys = keys[order]
    ties = (keys[1:] == keys[:-1]).nonzero()[0]
    if not len(ties):
        return chunk.take_rows(order)
    is_new, before, after = np.ones(chunk.n_rows, bool), order[ties], order[ties + 1]
    is_new[ties + 1] = (X[before] != X[after]).sum(axis=1) > 0
    if chunk.labels is not None:
        is_new[ties + 1] |= chunk.labels[before] != chunk.labels[after]
    first_indices = np.flatnonzero(is_new)
    return chunk.take_rows(order[first_indices], np.add.reduceat(chunk.get_all_weights()[order], first_indices))


def collect_weighted_rows(source: Source) -> Chunk:
    """Load all rows of `source` with nonzero weight into one chunk."""
    return concatenate_chunks(source.map_reduce(_drop_zero_weight_rows))


def draw_stratified_sample(source: Source, size: int, rng: np.random.Generator) -> Chunk:
    """Return about `size` rows drawn in proportion to their weights, in source order."""
    return concatenate_chunks(
        source.map_reduce(_draw_stratified_rows, size / source.weight_and_count[0], int(rng.integers(2**62)))
    )


def collect_or_sample_rows(source: Source, max_rows: int, rng: np.random.Generator) -> Chunk:
    """Return all rows with nonzero weight or, if there are more than `max_rows`, a sample of about that size."""
    if source.weight_and_count[1] > max_rows:
        return draw_stratified_sample(source, max_rows, rng)
    return collect_weighted_rows(source)


def should_use_all_rows(source: Source, size: int) -> bool:
    """Return whether a sample of `size` rows would cover so much of `source` that all rows should be used."""
    return size >= MAX_SAMPLE_FRACTION * source.weight_and_count[1]


def draw_importance_sample(
    source: Source,
    size: int,
    rng: np.random.Generator,
    estimate_centers: Callable[[Chunk], np.ndarray],
    metric: KMeansMetric,
    max_pilot_rows: int = 0,
) -> Chunk:
    """Return about `size` distinct weighted rows, with small and distant clusters oversampled.

    `estimate_centers` computes centers from a pilot sample, and those define the sampling weights of a second pass. The
    pilot sample has `size // 2` rows, or `max_pilot_rows` if that is nonzero and smaller.
    """
    if should_use_all_rows(source, size):
        return merge_duplicate_rows(metric.select_informative_rows(collect_weighted_rows(source)))
    pilot_sample = metric.select_informative_rows(
        draw_stratified_sample(source, min(size // 2, max_pilot_rows or size), rng)
    )
    centers = estimate_centers(pilot_sample)
    sampling_weights, seed = _compute_sampling_weights(pilot_sample, centers, metric, size), int(rng.integers(2**62))
    parts = source.map_reduce(_draw_importance_rows, centers, metric, sampling_weights, seed)
    sample = merge_duplicate_rows(concatenate_chunks(parts or [pilot_sample]))
    return sample if sample.n_rows < 4 * size else _downsample_rows(sample, 2 * size, rng)


def _downsample_rows(sample: Chunk, size: int, rng: np.random.Generator) -> Chunk:
    """Return about `size` random rows of `sample`, reweighted to preserve the expected total weight.

    A cluster that the pilot sample missed is drawn completely, and can be far larger than the requested sample.
    """
    kept_indices = np.flatnonzero(rng.random(sample.n_rows) < size / sample.n_rows)
    return sample.take_rows(kept_indices, sample.weights[kept_indices] * sample.n_rows / size)
