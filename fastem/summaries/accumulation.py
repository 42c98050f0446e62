"""Accumulate all row statistics of a summary in one pass over a source."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ..data.base import Source
from ..data.chunk import Chunk
from ..data.weights import is_near_integer
from ..io.categories import get_category_codes
from .moments import ClusterMoments, Matrix, compute_cluster_moments, convert_to_dense

SLICE_ELEMENTS = 1 << 18  # a slice's float64 copy fits in the CPU cache
MIN_SLICE_TO_RESULT_RATIO = 4  # in elements, so that merging results is cheap
CONFIDENCE_THRESHOLD = 0.8  # a row whose highest probability is below this is low-confidence

CategoriesByColumn = dict[int, np.ndarray]  # by index of each categorical column


class Membership(NamedTuple):
    """The assignment of rows to clusters. `n_clusters` includes the noise, which is last."""

    n_clusters: int
    assign_rows: Callable[[Chunk], np.ndarray]  # returns probabilities if `is_soft`, else labels
    is_soft: bool = False


class SummaryStatistics(NamedTuple):
    """Weighted sums over rows, which can be merged across chunks."""

    sizes: np.ndarray  # (n_clusters,) total weight of the rows with each label
    low_confidence_weights: np.ndarray  # (n_clusters,) the same for low-confidence rows
    missing: np.ndarray  # (n_columns,) total weight of missing values
    moments: ClusterMoments
    category_weights: np.ndarray  # (n_clusters, total number of categories)

    def merge_with(self, other: SummaryStatistics) -> SummaryStatistics:
        return SummaryStatistics(
            self.sizes + other.sizes,
            self.low_confidence_weights + other.low_confidence_weights,
            self.missing + other.missing,
            self.moments.merge_with(other.moments),
            self.category_weights + other.category_weights,
        )


def convert_to_row_count(weight: float) -> float:
    """Return `weight` as an int if it is one to within rounding error, else as a float."""
    return round(weight) if weight == 0 or (weight > 0.5 and is_near_integer(weight)) else float(weight)


def find_category_indices(values: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Return each value's index in `categories`, or -1. A source has already encoded strings as their indices."""
    codes = get_category_codes(categories).astype(values.dtype)
    order = codes.argsort()
    indices = order[codes.searchsorted(values, sorter=order).clip(max=len(codes) - 1)]
    return np.where(codes[indices] == values, indices, -1)


def _encode_one_hot(indices: np.ndarray, weights: np.ndarray, width: int) -> sp.csr_array:
    """Return a sparse (n_rows, width) matrix with `weights` at `indices`. A row with index -1 is empty."""
    is_known = indices >= 0
    indptr = np.append(0, is_known.cumsum())
    return sp.csr_array((weights[is_known], indices[is_known], indptr), (len(indices), width))


def _sum_category_weights(member_weights: Matrix, X: np.ndarray, categories: CategoriesByColumn) -> np.ndarray:
    """Return each cluster's weight in each category, (n_clusters, total number of categories)."""
    ones = np.ones(X.shape[0])
    indicators = (
        _encode_one_hot(find_category_indices(X[:, j], column_categories), ones, len(column_categories))
        for j, column_categories in categories.items()
    )
    return np.hstack(
        [
            np.empty((member_weights.shape[0], 0)),
            *(convert_to_dense(member_weights @ indicator) for indicator in indicators),
        ]
    )


def iterate_slices(chunk: Chunk, size: int) -> Iterator[tuple[slice, Chunk]]:
    """Yield the row range and the rows of each consecutive part of `chunk` with at most `size` rows."""
    for start in range(0, chunk.n_rows, size):
        rows = slice(start, start + size)
        yield rows, Chunk(chunk.X[rows], chunk.weights[rows], None, chunk.has_missing, chunk.first_row + start)


def _accumulate_slice(
    part: Chunk, assignments: np.ndarray, n_clusters: int, categories: CategoriesByColumn, n_columns: int
) -> SummaryStatistics:
    """Return the statistics of `part`. `assignments` has labels, (n_rows,), or probabilities, (n_rows, n_clusters)."""
    weights = part.get_all_weights()
    if assignments.ndim == 1:
        labels, is_low_confidence = assignments, np.zeros(part.n_rows, bool)
        member_weights = _encode_one_hot(labels, weights, n_clusters).T.tocsr()
    else:
        labels = assignments.argmax(1)
        is_low_confidence = assignments[np.arange(len(labels)), labels] < CONFIDENCE_THRESHOLD
        member_weights = np.where(
            weights > 0, assignments.T * weights, 0
        )  # a zero-weight row may have NaN probabilities
    X = part.X if n_columns == part.X.shape[1] else part.X[:, :n_columns]
    return SummaryStatistics(
        np.bincount(labels, weights, n_clusters),
        np.bincount(labels, weights * is_low_confidence, n_clusters),
        weights @ (X != X) if part.has_missing else np.zeros(X.shape[1]),
        compute_cluster_moments(member_weights, X, part.has_missing),
        _sum_category_weights(member_weights, X, categories),
    )


def _accumulate_chunk(
    chunk: Chunk, membership: Membership, categories: CategoriesByColumn, n_columns: int
) -> list[SummaryStatistics]:
    """Return a list with the statistics of `chunk`, or an empty list if it has no rows."""
    if not chunk.n_rows:
        return []
    n_clusters = membership.n_clusters
    labels = None if membership.is_soft else membership.assign_rows(chunk)
    n_elements = max(SLICE_ELEMENTS, MIN_SLICE_TO_RESULT_RATIO * n_clusters * chunk.X.shape[1])
    size = int(n_elements / (chunk.row_size + (n_clusters if membership.is_soft else 1))) + 1
    slice_statistics = (
        _accumulate_slice(
            part, membership.assign_rows(part) if labels is None else labels[rows], n_clusters, categories, n_columns
        )
        for rows, part in iterate_slices(chunk, size)
    )
    return [functools.reduce(SummaryStatistics.merge_with, slice_statistics)]


def _merge_statistics(first: list[SummaryStatistics], second: list[SummaryStatistics]) -> list[SummaryStatistics]:
    return [first[0].merge_with(second[0])] if first and second else first or second


def accumulate_summary_statistics(
    source: Source, membership: Membership, categories: CategoriesByColumn, n_columns: int
) -> SummaryStatistics:
    """Return the statistics of the first `n_columns` columns of `source`. Any others are not features."""
    return source.map_reduce(_accumulate_chunk, membership, categories, n_columns, combine=_merge_statistics)[0]
