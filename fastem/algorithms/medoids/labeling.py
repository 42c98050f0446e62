"""Assignment of rows to fixed `medoids`, which are points or, for metric="precomputed", column indices."""

import numpy as np

from ...data.base import Source, add_tuples
from ...data.chunk import Chunk
from ..kmeans.label_cache import pop_cached_labels, store_cached_labels
from ..numbering import compute_cluster_order
from .dissimilarities import Dissimilarity, compute_dissimilarities, find_nearest_medoids

# Ties go to the lower label, so renumbering changes the sizes. It favors large clusters, and converges quickly.
MAX_RENUMBERINGS = 10


def compute_medoid_distances(chunk: Chunk, medoids: np.ndarray, metric: Dissimilarity) -> np.ndarray:
    """Return the dissimilarities of the rows of `chunk` to `medoids`, (n_rows, n_medoids)."""
    if metric == "precomputed":
        return chunk.X[:, medoids]
    return compute_dissimilarities(chunk.X, medoids.astype(chunk.dtype), metric)


def _assign_rows(chunk: Chunk, medoids: np.ndarray, metric: Dissimilarity) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's nearest medoid index and its dissimilarity, both (n_rows,)."""
    if metric == "precomputed":
        matrix = compute_medoid_distances(chunk, medoids, metric)
        return matrix.argmin(1), matrix.min(1)
    return find_nearest_medoids(chunk.X, medoids.astype(chunk.dtype), metric)


def compute_loss(chunk: Chunk, medoids: np.ndarray, metric: Dissimilarity) -> float:
    """Return the weighted sum of the dissimilarities of the rows to their nearest medoids."""
    return chunk.compute_weighted_sum(_assign_rows(chunk, medoids, metric)[1])


def _compute_loss_and_sizes(chunk: Chunk, medoids: np.ndarray, metric: Dissimilarity) -> tuple[float, np.ndarray]:
    """Return the loss and each cluster's total weight, and cache the labels for `compute_labels`."""
    labels, nearest = _assign_rows(chunk, medoids, metric)
    store_cached_labels(chunk, medoids, labels)
    return chunk.compute_weighted_sum(nearest), np.bincount(labels, chunk.get_all_weights(), len(medoids))


def compute_labels(chunk: Chunk, medoids: np.ndarray, metric: Dissimilarity) -> np.ndarray:
    """Return each row's nearest medoid index, from the cache if it is present."""
    labels = pop_cached_labels(chunk, medoids)
    return _assign_rows(chunk, medoids, metric)[0] if labels is None else labels


def renumber_and_label(
    source: Source, medoids: np.ndarray, metric: Dissimilarity, keys: np.ndarray | None
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the permutation of `medoids` into canonical order, the loss, and the row labels in that order.

    `keys` is the `centers` argument of `compute_cluster_order`; None keeps the current order.
    """
    order = np.arange(len(medoids))
    for n_remaining in range(0 if keys is None else MAX_RENUMBERINGS, -1, -1):
        ordered = medoids[order]
        loss, sizes = source.map_reduce(_compute_loss_and_sizes, ordered, metric, combine=add_tuples)
        if keys is None or not n_remaining:
            break
        next_order = order[compute_cluster_order(sizes, keys[order])]
        if np.array_equal(next_order, order):
            break
        order = next_order
    return order, loss, source.map_rows(compute_labels, ordered, metric)
