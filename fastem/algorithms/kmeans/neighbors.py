"""The centers nearest to each row and the rows nearest to each center, without a full dissimilarity matrix."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from ...data.base import MemorySource, Source
from ...data.chunk import Chunk
from ...kernels.kmeans.assignment import CenterSearch
from ...kernels.kmeans.ranking import Ranking, rank_matrix_rows, rank_nearest_quantized
from ...kernels.rows import MAX_BLOCK_LANES
from .metrics import KMeansMetric

DissimilarityFunction = Callable[[Chunk], np.ndarray]  # returns the dissimilarities, (n_rows, n_centers)
RankFunction = Callable[[Chunk, int], Ranking]

MATRIX_ELEMENTS = 2**19  # keeps a slice of the matrix in the cache
QUANTIZED_ROWS = 8192  # rows that the centers search at once; their bounds stay in the cache
MIN_QUERIES = MAX_BLOCK_LANES // 2  # fewer do not amortize preparing the candidates
MAX_INSERTED = 256  # for a larger n, sorting is faster than insertion
MAX_EVALUATED_FRACTION = 1 / 4  # of the candidates; for a larger n, quantized bounds save nothing


def _iterate_slices(chunk: Chunk, size: int) -> Iterator[Chunk]:
    if chunk.n_rows <= size:
        yield chunk
        return
    for start in range(0, chunk.n_rows, size):
        yield Chunk(chunk.X[start : start + size], has_missing=chunk.has_missing, first_row=chunk.first_row + start)


def _count_slice_rows(n_centers: int) -> int:
    return max(MATRIX_ELEMENTS // n_centers, 2 * MAX_BLOCK_LANES)


def rank_smallest(matrix: np.ndarray, n: int) -> Ranking:
    """Return the `n` smallest values in each row of `matrix`, with their column indices."""
    if n <= MAX_INSERTED:
        return rank_matrix_rows(np.ascontiguousarray(matrix), n)
    order = matrix.argsort(axis=1, kind="stable")[:, :n]
    return Ranking(np.take_along_axis(matrix, order, 1), order.copy())


def _merge_rankings(a: Ranking, b: Ranking, n: int) -> Ranking:
    """Return the `n` smallest entries per row of `a` and `b`. The indices in `a` must be lower than those in `b`."""
    values = np.hstack([a.values, b.values])
    values, positions = rank_smallest(values, min(n, values.shape[1]))
    return Ranking(values, np.take_along_axis(np.hstack([a.indices, b.indices]), positions, 1))


def find_nearest_by_matrix(
    compute_dissimilarities: DissimilarityFunction, n_centers: int, chunk: Chunk, n: int
) -> Ranking:
    """Return each row's `n` nearest centers, for any dissimilarity."""
    parts = [
        rank_smallest(compute_dissimilarities(part), n) for part in _iterate_slices(chunk, _count_slice_rows(n_centers))
    ]
    return parts[0] if len(parts) == 1 else Ranking(*map(np.concatenate, zip(*parts, strict=True)))


def _rank_over_slices(rank_chunk: RankFunction, size: int, chunk: Chunk, n: int) -> Ranking:
    """Return each center's `n` nearest rows by merging the rankings of slices. Indices refer to the source."""

    def rank_slice(part: Chunk) -> Ranking:
        values, indices = rank_chunk(part, min(n, part.n_rows))
        return Ranking(values, indices + part.first_row)

    return functools.reduce(
        functools.partial(_merge_rankings, n=n), map(rank_slice, _iterate_slices(chunk, max(size, n)))
    )


def find_exemplars_by_matrix(
    compute_dissimilarities: DissimilarityFunction, n_centers: int, chunk: Chunk, n: int
) -> Ranking:
    """Return each center's `n` nearest rows, for any dissimilarity."""
    return _rank_over_slices(
        lambda part, count: rank_smallest(compute_dissimilarities(part).T, count),
        _count_slice_rows(n_centers),
        chunk,
        n,
    )


def _should_quantize(n_candidates: int, n: int) -> bool:
    return n <= min(MAX_EVALUATED_FRACTION * n_candidates, MAX_INSERTED) and n_candidates >= MAX_BLOCK_LANES


def find_nearest_centers(
    metric: KMeansMetric, centers: np.ndarray, chunk: Chunk, n: int, search: CenterSearch | None = None
) -> Ranking:
    """Return each row's `n` nearest centers under `metric`. `search` is a reusable one, quantized for dense rows."""
    is_amortized = search is not None or chunk.n_rows >= MIN_QUERIES
    is_quantized, is_single = not chunk.is_sparse and _should_quantize(len(centers), n), n == 1
    if not (is_amortized and (is_quantized or is_single)):
        return find_nearest_by_matrix(
            lambda part: metric.compute_dissimilarities(part, centers, search), len(centers), chunk, n
        )
    if is_single:
        labels, squared_distances = metric.assign_with_distances(chunk, centers, search)
        ranking = Ranking(squared_distances[:, None], labels[:, None].astype(np.intp))
    else:
        rows, centers = metric.get_kernel_rows(chunk), np.require(centers, chunk.dtype, ("C", "W"))
        ranking = rank_nearest_quantized(rows, centers, n, search)  # type: ignore[arg-type]
    values = metric.convert_squared_distances(ranking.values)
    if len(undirected := metric.find_undirected_rows(chunk)):
        values[undirected], ranking.indices[undirected] = 1, np.arange(n)
    return Ranking(values, ranking.indices)


def find_nearest_rows(metric: KMeansMetric, centers: np.ndarray, chunk: Chunk, n: int) -> Ranking:
    """Return each center's `n` nearest rows under `metric`. The rows are quantized, and the centers are the queries."""
    rank_by_matrix = functools.partial(
        find_exemplars_by_matrix, lambda part: metric.compute_dissimilarities(part, centers), len(centers)
    )
    if chunk.is_sparse or len(centers) < MIN_QUERIES or not _should_quantize(chunk.n_rows, n):
        return rank_by_matrix(chunk, n)
    queries = Chunk(np.ascontiguousarray(centers, chunk.dtype)).rows

    def rank_chunk(part: Chunk, count: int) -> Ranking:
        if len(metric.find_undirected_rows(part)):  # no embedded point has a zero row's dissimilarity to every center
            values, indices = rank_by_matrix(part, count)
            return Ranking(values, indices - part.first_row)
        # a read-only array would compile another kernel
        points = np.require(metric.embed_rows(part).X, requirements="W")
        squared_distances, indices = rank_nearest_quantized(queries, points, count)
        return Ranking(metric.convert_squared_distances(squared_distances), indices)

    return _rank_over_slices(rank_chunk, QUANTIZED_ROWS, chunk, n)


def _rank_as_records(chunk: Chunk, rank_chunk: RankFunction, n: int) -> np.ndarray:
    values, indices = rank_chunk(chunk, n)
    records = np.empty(values.shape, [("values", values.dtype), ("indices", np.intp)])
    records["values"] = values
    records["indices"] = indices
    return records


def find_source_neighbors(source: Source, rank_chunk: RankFunction, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and indices, both (n_rows, n), of the rankings of all rows of `source`.

    Sources that are not in memory gather a single array, so they use a structured dtype.
    """
    if isinstance(source, MemorySource):
        values, indices = rank_chunk(source.chunk, n)
        return values, indices
    records = source.map_rows(_rank_as_records, rank_chunk, n)
    return records["values"], records["indices"]


def _rank_chunk(chunk: Chunk, rank_chunk: RankFunction, n: int) -> Ranking:
    return rank_chunk(chunk, n)


def find_source_exemplars(source: Source, rank_chunk: RankFunction, n: int) -> np.ndarray:
    """Return the indices of each center's `n` nearest rows in `source`, (n_centers, n)."""
    return source.map_reduce(_rank_chunk, rank_chunk, n, combine=functools.partial(_merge_rankings, n=n)).indices
