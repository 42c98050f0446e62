"""The source for Dask collections. Kernels run on the workers; only parameters and statistics are transferred."""

import functools
import itertools
import operator
import sys
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import dask
import dask.array as da
import numpy as np

from ..engine.threads import count_available_threads, limit_threads
from .base import ChunkFunction, Source
from .chunk import Chunk
from .dask_encoding import convert_to_numeric_frame
from .limits import get_memory_limit
from .validation import ChunkSchema, check_length, get_compute_dtype, validate_matrix, validate_weights

FAN_IN = 32  # maximum number of results reduced by one task, or by the caller


def _get_client() -> Any:
    """Return the active `distributed.Client`, or None."""
    try:
        return sys.modules["distributed"].default_client()
    except KeyError, ValueError:
        return None


def _validate_block(schema: ChunkSchema, origin: str, first_row: int, X: Any, weights: Any, labels: Any) -> Chunk:
    with limit_threads(1):
        X = validate_matrix(X, schema.estimator_name, schema.allows_sparse)
        weights = validate_weights(weights, X.shape[0], first_row)
        return schema.make_chunk(X, origin, first_row, weights=weights, labels=labels, first_row=first_row)


def _apply_to_chunk(function: ChunkFunction, args: tuple[Any, ...], n_threads: int, chunk: Chunk) -> Any:
    with limit_threads(n_threads):  # Dask already runs one task per thread
        return function(chunk, *args)


def _map_block(task: Any, schema: ChunkSchema, empty: np.ndarray, X: Any, block_id: Any = None) -> np.ndarray:
    return task(_validate_block(schema, f"block {block_id[0]} of X", 0, X, None, None)) if X.shape[0] else empty


def _reduce_results(combine: Callable[[Any, Any], Any], *results: Any) -> Any:
    return functools.reduce(combine, results)


def _convert_to_array(collection: Any) -> Any:
    return collection.to_dask_array() if hasattr(collection, "to_dask_array") else collection


class DaskSource(Source):
    def __init__(self, X: Any, schema: ChunkSchema, sample_weight: Any, labels: Any) -> None:
        if hasattr(X, "dtypes"):
            X = convert_to_numeric_frame(X, schema.estimator_name)
        X = _convert_to_array(X)
        if X.ndim != 2 or not X.shape[0] or not X.shape[1] >= 1:
            raise ValueError(f"X must be a 2D array with at least one row and column, but its shape is {X.shape}")
        self.X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
        self.schema, self.sample_weight, self.labels = schema, sample_weight, labels
        self.n_features, self.dtype = X.shape[1], np.dtype(get_compute_dtype(X.dtype))
        self.is_sparse = not isinstance(X._meta, np.ndarray)

    @functools.cached_property
    def _block_sizes(self) -> tuple[int, ...]:
        return (self.X.copy().compute_chunk_sizes() if np.isnan(self.X.shape[0]) else self.X).chunks[0]

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return sum(self._block_sizes)

    def _align_with_blocks(self, values: Any) -> list[Any]:
        """Return per-row `values` as delayed blocks that match the row blocks of X."""
        if values is None:
            return [None] * len(self._block_sizes)
        values = _convert_to_array(values)
        if not isinstance(values, da.Array):
            values = da.from_array(
                np.full(self.n_rows, values) if np.ndim(values) == 0 else np.asarray(values), name=False
            )
        if np.isnan(values.shape[0]):
            values = values.copy().compute_chunk_sizes()
        check_length(values, self.n_rows)
        values = values.ravel() if values.size == self.n_rows else values
        return list(values.rechunk((self._block_sizes, *values.shape[1:])).to_delayed().ravel())

    @functools.cached_property
    def _chunks(self) -> list[Any]:
        """The validated chunks, as delayed objects.

        They are persisted on the workers, which can spill to disk, or without a client in this process if they fit.
        """
        if not self.n_rows:
            raise ValueError("X has no rows")
        row_offsets = itertools.accumulate(self._block_sizes, initial=0)
        parts = zip(
            self._block_sizes,
            row_offsets,
            self.X.to_delayed()[:, 0],
            *map(self._align_with_blocks, (self.sample_weight, self.labels)),
            strict=False,
        )
        chunks = [
            dask.delayed(
                functools.partial(_validate_block, self.schema, "X", start), name=f"fastem-rows-{uuid.uuid4().hex}"
            )(*blocks)
            for size, start, *blocks in parts
            if size
        ]
        fits_in_memory = self.n_rows * self.n_features * self.dtype.itemsize <= get_memory_limit() // 4
        return list(dask.persist(*chunks)) if _get_client() or fits_in_memory else chunks

    def _make_tasks(self, function: ChunkFunction, args: tuple[Any, ...]) -> list[Any]:
        n_threads = count_available_threads() if len(self._chunks) == 1 and not _get_client() else 1
        task = dask.delayed(
            functools.partial(_apply_to_chunk, function, args, n_threads), name=f"fastem-{uuid.uuid4().hex}"
        )
        return [task(chunk) for chunk in self._chunks]

    def _compute_tasks(self, tasks: list[Any]) -> Any:
        options = {} if _get_client() else {"num_workers": count_available_threads()}
        return dask.compute(*tasks, optimize_graph=False, traverse=False, **options)

    def map(self, function: ChunkFunction, *args: Any) -> Iterator[Any]:
        return (self._compute_tasks([task])[0] for task in self._make_tasks(function, args))

    def map_reduce(self, function: ChunkFunction, *args: Any, combine: Callable[[Any, Any], Any] = operator.add) -> Any:
        tasks, reduce_task = self._make_tasks(function, args), dask.delayed(functools.partial(_reduce_results, combine))
        while len(tasks) > FAN_IN:
            tasks = [reduce_task(*tasks[start : start + FAN_IN]) for start in range(0, len(tasks), FAN_IN)]
        return _reduce_results(combine, *self._compute_tasks(tasks))

    def map_rows(self, function: ChunkFunction, *args: Any) -> Any:
        """Return the per-row results as a lazy `dask.array`."""
        task, has_missing = functools.partial(_apply_to_chunk, function, args, 1), self.schema.allows_missing
        with np.errstate(all="ignore"):  # a placeholder row gives the result's shape without computing X
            row = np.full((1, self.n_features), np.nan if has_missing else 1, self.dtype)
            empty = task(Chunk(row, has_missing=has_missing))[:0]
        return self.X.map_blocks(
            functools.partial(_map_block, task, self.schema, empty),
            name=f"fastem-{uuid.uuid4().hex}",
            chunks=(self.X.chunks[0], *empty.shape[1:]),
            drop_axis=1 if empty.ndim == 1 else None,
            meta=empty,
        )
