"""`open_source`, which selects the source for each supported type of X."""

from typing import Any, NamedTuple

import numpy as np

from .base import MemorySource, Source
from .chunk import NO_SCALES
from .chunked import ChunkDescriptor, ChunkDescriptors, ChunkedSource, make_memmap_descriptors, needs_chunked_conversion
from .files import Scan
from .frames import convert_frame, convert_to_numbers, is_converted_by_sklearn, is_numeric_frame
from .sliced import SLICE_BYTES, SlicedSource
from .validation import ChunkSchema, check_length, validate_matrix, validate_weights
lazy from .distributed import DaskSource


class NamedArray(NamedTuple):
    """An array with column names."""

    values: Any
    columns: list[Any]


def flatten_columns(X: Any, estimator_name: str = "this estimator") -> Any:
    """Return a frame as numbers, with one column per vector element, and an xarray unwrapped to NumPy or Dask.

    A frame of NumPy numbers or of sparse columns, and any other `X`, is returned unchanged.
    """
    if type(X) is np.ndarray or is_numeric_frame(X):
        return X
    if type(X).__name__ == "DataArray":
        return X.data
    columns = [] if is_converted_by_sklearn(X) else convert_frame(X)
    return NamedArray(*convert_to_numbers(columns, estimator_name)) if columns else X


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def open_source(
    X: Any, schema: ChunkSchema, sample_weight: Any = None, labels: Any = None, single_pass: bool = False
) -> Source:
    """Return a source for `X` whose chunks are validated against `schema`.

    `labels` has one known value per row: a component index, or a regression target. `single_pass` promises that the
    rows are read once, as in prediction, so that they need not be converted all at once.
    """
    if type(X) is not np.ndarray:
        if isinstance(X, Source):
            return X
        if is_dask(X):
            return DaskSource(X, schema, sample_weight, labels)
        if isinstance(X, Scan | ChunkDescriptors):
            return ChunkedSource(X.get_chunk_descriptors() if isinstance(X, Scan) else X, schema, sample_weight, labels)
        if isinstance(X, np.memmap) and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
            return ChunkedSource(make_memmap_descriptors(X), schema, sample_weight, labels)
        if is_numeric_frame(X):
            X = X.to_numpy()
    X = validate_matrix(X, schema.estimator_name, schema.allows_sparse)
    is_large = isinstance(X, np.ndarray) and X.nbytes > 2 * SLICE_BYTES
    if single_pass and is_large and labels is None and not (X.flags.c_contiguous and X.dtype in NO_SCALES):
        return SlicedSource(X, schema, sample_weight)
    if isinstance(X, np.ndarray) and needs_chunked_conversion(X.shape, X.dtype, schema):
        descriptor = ChunkDescriptor(X.view, (len(X), X.shape[1]), X.dtype, "X", 0, None)
        return ChunkedSource([descriptor], schema, sample_weight, labels)
    check_length(labels, X.shape[0])
    labels = None if labels is None else np.asarray(labels)
    return MemorySource(schema.make_chunk(X, weights=validate_weights(sample_weight, X.shape[0]), labels=labels))
