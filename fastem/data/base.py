"""The `Source` interface, and its implementation for rows in memory."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .chunk import Chunk
from .weights import WeightStatistics

ChunkFunction = Callable[..., Any]


def add_tuples(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.add, a, b, strict=True))


class Source(ABC):
    """A dataset as a sequence of chunks.

    Mapped functions take `(chunk, *args)` and must be picklable, since they may run in another process.
    """

    n_rows: int
    n_features: int
    dtype: np.dtype
    is_sparse = False
    weight_type = "auto"  # one of `WEIGHT_TYPES`; set it before `n_observations` is read

    @abstractmethod
    def map(self, function: ChunkFunction, *args: Any) -> Iterator[Any]:
        """Yield `function(chunk, *args)` for each chunk, in row order."""

    def iterate_chunks(self) -> Iterator[Chunk]:
        """Yield the chunks in the calling process, in row order."""
        return self.map(_get_chunk)

    def map_reduce(self, function: ChunkFunction, *args: Any, combine: Callable[[Any, Any], Any] = operator.add) -> Any:
        """Return the results of `map`, reduced with `combine` in row order."""
        return functools.reduce(combine, self.map(function, *args))

    def map_rows(self, function: ChunkFunction, *args: Any) -> Any:
        """Return the concatenated results of a `function` that returns one entry per row of its chunk."""
        out, n_filled = None, 0
        for part in self.map(function, *args):
            if len(part) == self.n_rows:
                return part
            if out is None or part.itemsize > out.itemsize:  # a chunk outside float32's safe range gives float64
                previous, out = out, self._allocate_output((self.n_rows, *part.shape[1:]), part.dtype)
                out[:n_filled] = 0 if previous is None else previous[:n_filled]
            out[n_filled : n_filled + len(part)] = part
            n_filled += len(part)
        return out

    def _allocate_output(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return np.empty(shape, dtype)

    @functools.cached_property
    def weight_and_count(self) -> tuple[float, int]:
        """The total weight, an `int` only if the rows have no weights, and the number of rows with non-zero weight."""
        return self.map_reduce(_compute_weight_and_count, combine=add_tuples)

    @functools.cached_property
    def weight_statistics(self) -> WeightStatistics:
        """The statistics of the weights. Rows without weights need no pass."""
        weight, count = self.weight_and_count
        if isinstance(weight, int):
            return WeightStatistics(weight, count, True)
        return self.map_reduce(Chunk.compute_weight_statistics, combine=WeightStatistics.merge)

    @property
    def has_frequency_weights(self) -> bool:
        """Whether a weight counts rows, according to `weight_type`."""
        return bool(self.weight_statistics.is_frequency(self.weight_type))

    @functools.cached_property
    def n_observations(self) -> float:
        """The sample size for criteria and priors. Assign it if the rows were merged or sampled from other rows."""
        weight = self.weight_and_count[0]
        return weight if isinstance(weight, int) else self.weight_statistics.count_observations(self.weight_type)

    @property
    def n_represented_rows(self) -> float:
        """The number of rows with non-zero weight, including the repeats that frequency weights represent."""
        return self.n_observations if self.has_frequency_weights else self.weight_and_count[1]


def _get_chunk(chunk: Chunk) -> Chunk:
    return chunk


def _compute_weight_and_count(chunk: Chunk) -> tuple[float, int]:
    return chunk.total_weight, int(np.count_nonzero(chunk.weights)) if len(chunk.weights) else chunk.n_rows


class MemorySource(Source):
    def __init__(self, chunk: Chunk) -> None:
        self.chunk = chunk
        self.n_rows, self.n_features = chunk.X.shape
        self.dtype, self.is_sparse = chunk.dtype, chunk.is_sparse

    def map(self, function: ChunkFunction, *args: Any) -> Iterator[Any]:
        yield function(self.chunk, *args)

    def map_reduce(self, function: ChunkFunction, *args: Any, combine: Any = None) -> Any:
        return function(self.chunk, *args)

    def map_rows(self, function: ChunkFunction, *args: Any) -> Any:
        return function(self.chunk, *args)
