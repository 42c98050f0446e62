"""Sources whose chunks are transformed from those of another source."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from .base import ChunkFunction, MemorySource, Source
from .chunk import Chunk

Transform = Callable[[Chunk], Chunk]  # must be picklable, and preserve the rows and their weights


def _apply_to_derived(chunk: Chunk, transform: Transform, function: ChunkFunction, *args: Any) -> Any:
    return function(transform(chunk), *args)


class _DerivedSource(Source):
    def __init__(self, source: Source, transform: Transform, n_features: int, dtype: np.dtype) -> None:
        self._source, self._transform, self.n_features, self.dtype = source, transform, n_features, dtype
        self.is_sparse = source.is_sparse

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return self._source.n_rows

    def map(self, function: ChunkFunction, *args: Any) -> Iterator[Any]:
        return self._source.map(_apply_to_derived, self._transform, function, *args)

    def map_reduce(self, function: ChunkFunction, *args: Any, **options: Any) -> Any:
        return self._source.map_reduce(_apply_to_derived, self._transform, function, *args, **options)

    def _allocate_output(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return self._source._allocate_output(shape, dtype)


def make_derived_source(source: Source, transform: Transform, n_features: int, dtype: np.dtype) -> Source:
    """Return a source that applies `transform`, which must give chunks of `n_features` columns of `dtype`."""
    if isinstance(source, MemorySource):
        return MemorySource(transform(source.chunk))
    return _DerivedSource(source, transform, n_features, dtype)


def replace_columns(chunk: Chunk, key: Any, make_columns: Callable[[], Any], labels: np.ndarray | None = None) -> Chunk:
    """Return `chunk` with its data replaced by `make_columns()`. A resident chunk caches the result under `key`."""
    if key in chunk.cache:
        return chunk.cache[key]
    X = make_columns()
    X = X if sp.issparse(X) else np.ascontiguousarray(X)
    has_missing = chunk.has_missing and bool(np.isnan(X.data if sp.issparse(X) else X).any())
    derived_chunk = Chunk(X, chunk.weights, labels, has_missing, chunk.first_row, chunk.is_resident)
    if chunk.is_resident:
        chunk.cache[key] = derived_chunk
    return derived_chunk
