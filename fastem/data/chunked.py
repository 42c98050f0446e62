"""`ChunkedSource`, which reads rows from disk and prefetches each chunk while the previous one is processed."""

import functools
import itertools
import math
import mmap
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from ..io.temporary import create_temporary_array
from .base import ChunkFunction, Source
from .chunk import NO_WEIGHTS, Chunk
from .limits import get_memory_limit
from .validation import ChunkSchema, check_length, ensure_float_array, get_compute_dtype, validate_weights

MAX_CACHED_BYTES = 1 << 30  # the largest file that stays mapped between passes
MAX_MAPPED_CHUNKS = 64  # each mapped chunk holds a file descriptor, of which macOS allows 256
STATE_BYTES = 16  # state that a fit may cache per row
MAX_CONVERTED_BYTES = 1 << 26  # a smaller float copy is affordable, and saves converting on every pass
NARROW_CHUNK_BYTES = 1 << 23  # after conversion, so that a chunk is still in the CPU cache when it is used


class FileFingerprint(NamedTuple):
    """A file's inode, size and modification time, for detecting changes."""

    path: str
    signature: tuple[int, int, int]

    @classmethod
    def read_from_path(cls, path: Any) -> FileFingerprint:
        status = os.stat(path)
        return cls(os.fspath(path), (status.st_ino, status.st_size, status.st_mtime_ns))

    def check_unchanged(self, row: int) -> None:
        if not os.path.exists(self.path) or FileFingerprint.read_from_path(self.path) != self:
            raise ValueError(f"{self.path} changed while it was being read (detected at row {row})")


class ChunkDescriptor(NamedTuple):
    """An unread chunk. `read()` returns its rows, which start at row `origin_row` of the file or array `origin`."""

    read: Callable[[], np.ndarray]
    shape: tuple[int, int]
    dtype: np.dtype
    origin: str
    origin_row: int
    fingerprint: FileFingerprint | None
    spool: Any = None  # keeps a temporary file alive


class ChunkDescriptors(list[ChunkDescriptor]):
    """The chunk descriptors of one dataset, in row order."""


def split_row_range(n_rows: int, n_features: int, chunk_rows: int | None) -> Iterator[tuple[int, int]]:
    """Return (start, stop) ranges of `chunk_rows` rows; by default, of a size that is small relative to memory.

    The chunk size affects the rounding of results, so the default depends on memory through one threshold only.
    """
    size = chunk_rows or max((1 << (24 if get_memory_limit() >= 1 << 32 else 21)) // (n_features + 2), 1)
    return itertools.pairwise([*range(0, n_rows, size), n_rows])


def map_file_rows(path: str, offset: int, dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
    """Memory-map C-ordered rows at byte `offset` of `path`, and advise the operating system to read ahead."""
    page_offset = offset % mmap.ALLOCATIONGRANULARITY
    with open(path, "rb") as file:
        size = page_offset + shape[0] * shape[1] * dtype.itemsize
        mapped = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, offset=offset - page_offset)
    if hasattr(mmap, "MADV_WILLNEED"):
        mapped.madvise(mmap.MADV_WILLNEED)
    return np.ndarray(shape, dtype, mapped, page_offset)


def make_memmap_descriptors(X: np.memmap, chunk_rows: int | None = None) -> list[ChunkDescriptor]:
    path = X.filename if X.filename and os.path.exists(X.filename) else None
    fingerprint, rows = FileFingerprint.read_from_path(path) if path else None, np.asarray(X)
    if X._mmap is not None and X._mmap.size() < X.offset + (X.nbytes if X.flags.forc else 0):  # type: ignore[attr-defined]
        row = max(X._mmap.size() - X.offset, 0) // rows[0].nbytes  # type: ignore[attr-defined]
        raise ValueError(f"{path} is truncated: it ends at row {row} of {len(X)}")
    return [
        ChunkDescriptor(
            rows[start:stop].view, (stop - start, X.shape[1]), X.dtype, str(path or "X"), start, fingerprint
        )
        for start, stop in split_row_range(len(X), X.shape[1], chunk_rows)
    ]


def needs_chunked_conversion(shape: tuple[int, ...], dtype: np.dtype, schema: ChunkSchema) -> bool:
    """Return whether an array of 1- or 2-byte numbers is too large to convert to floats at once, and may be chunked."""
    is_large = math.prod(shape) * np.dtype(get_compute_dtype(dtype)).itemsize > MAX_CONVERTED_BYTES
    return is_large and dtype.itemsize <= 2 and schema.state_rows is not None


def _read_row_range(read: Callable[[], np.ndarray], start: int, stop: int) -> np.ndarray:
    return read()[start:stop]


def _split_descriptor(descriptor: ChunkDescriptor, size: int) -> Iterator[ChunkDescriptor]:
    n_rows, n_features = descriptor.shape
    for start, stop in split_row_range(n_rows, n_features, size):
        read = functools.partial(_read_row_range, descriptor.read, start, stop)
        yield descriptor._replace(read=read, shape=(stop - start, n_features), origin_row=descriptor.origin_row + start)


def _split_for_conversion(descriptors: list[ChunkDescriptor], state_rows: int) -> list[ChunkDescriptor]:
    """Split `descriptors` into chunks of the size that minimizes memory during conversion to floats.

    For n rows, chunks of r rows need 2 r rows of buffers and `state_rows` * n / r rows of state. The sum is minimal
    where the two are equal.
    """
    n_rows, n_features = sum(descriptor.shape[0] for descriptor in descriptors), descriptors[0].shape[1]
    row_bytes = n_features * np.dtype(get_compute_dtype(descriptors[0].dtype)).itemsize
    size = max(NARROW_CHUNK_BYTES // row_bytes, math.isqrt(n_rows * state_rows // 2), 1)
    return [part for descriptor in descriptors for part in _split_descriptor(descriptor, size)]


class ChunkedSource(Source):
    """A source of chunk descriptors. Each chunk is validated on its first read, and cached if memory allows."""

    def __init__(
        self, descriptors: list[ChunkDescriptor], schema: ChunkSchema, sample_weight: Any, labels: Any
    ) -> None:
        shape = sum(descriptor.shape[0] for descriptor in descriptors), descriptors[0].shape[1]
        is_narrow = all(
            needs_chunked_conversion(shape, dtype, schema) for dtype in {descriptor.dtype for descriptor in descriptors}
        )
        if is_narrow:
            descriptors = _split_for_conversion(descriptors, schema.state_rows or 0)
        self.descriptors, self.schema = descriptors, schema
        self.row_offsets = [0, *itertools.accumulate(descriptor.shape[0] for descriptor in descriptors)]
        self.n_rows, self.n_features = self.row_offsets[-1], descriptors[0].shape[1]
        self.dtype = np.result_type(*{get_compute_dtype(descriptor.dtype) for descriptor in descriptors})
        check_length(labels, self.n_rows)
        self.weights, self.labels = validate_weights(sample_weight, self.n_rows), labels
        if sample_weight is None:
            self.weight_and_count = self.n_rows, self.n_rows
        self.memory_budget = get_memory_limit() // 8
        self.caches_state = STATE_BYTES * self.n_rows <= self.memory_budget
        n_bytes = self.n_rows * self.n_features * self.dtype.itemsize
        self.caches_rows = not is_narrow and n_bytes <= min(2 * self.memory_budget, MAX_CACHED_BYTES)
        self.cached_chunks: dict[int, Chunk] = {}
        self.chunk_metadata: dict[int, tuple[bool, np.dtype, dict[Any, Any]]] = {}

    def _check_unchanged(self, index: int) -> None:
        descriptor = self.descriptors[index]
        if descriptor.fingerprint:
            descriptor.fingerprint.check_unchanged(descriptor.origin_row)

    def _read_rows(self, index: int) -> np.ndarray | None:
        """Return the rows of chunk `index` as floats, or None if the chunk is cached."""
        if index in self.cached_chunks:
            return None
        self._check_unchanged(index)
        X = ensure_float_array(
            self.descriptors[index].read(),
            self.chunk_metadata[index][1] if index in self.chunk_metadata else self.dtype,
        )
        return X.copy() if self.caches_rows and index >= MAX_MAPPED_CHUNKS and not X.flags.owndata else X

    def _make_chunk(self, index: int, X: np.ndarray | None) -> Chunk:
        if X is None:
            return self.cached_chunks[index]
        descriptor, rows = self.descriptors[index], slice(*self.row_offsets[index : index + 2])
        fields = {
            "weights": self.weights[rows] if len(self.weights) else NO_WEIGHTS,
            "labels": None if self.labels is None else np.asarray(self.labels[rows]),
            "first_row": rows.start,
            "is_resident": False,
        }
        if index in self.chunk_metadata:
            chunk = Chunk(X, has_missing=self.chunk_metadata[index][0], cache=self.chunk_metadata[index][2], **fields)
        else:
            chunk = self.schema.make_chunk(X, descriptor.origin, descriptor.origin_row, **fields)
        self.chunk_metadata[index] = chunk.has_missing, chunk.dtype, chunk.cache if self.caches_state else {}
        if not self.caches_state:
            chunk.cache = {}
        if self.caches_rows:
            self.cached_chunks[index] = chunk
        return chunk

    def map(self, function: ChunkFunction, *args: Any) -> Iterator[Any]:
        with ThreadPoolExecutor(1) as reader:  # starts no thread if there is nothing to prefetch
            X = self._read_rows(0)
            for index in range(len(self.descriptors)):
                is_needed = index + 1 < len(self.descriptors) and index + 1 not in self.cached_chunks
                prefetched = reader.submit(self._read_rows, index + 1) if is_needed else None
                self._check_unchanged(index)  # accessing a mapped page of a truncated file would kill the process
                result = function(self._make_chunk(index, X), *args)
                self._check_unchanged(index)
                yield result
                X = prefetched.result() if prefetched else None

    def _allocate_output(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if np.prod(shape) * dtype.itemsize <= self.memory_budget // 2:
            return np.empty(shape, dtype)
        return create_temporary_array(shape, dtype)
