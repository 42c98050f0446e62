"""Convert Dask frames and arrays whose columns are not NumPy numbers, block by block."""

import functools
import uuid
from collections.abc import Callable
from typing import Any

import dask
import numpy as np
lazy import pandas as pd

from ..io.categories import BOOLEAN_CATEGORIES, ColumnCategories, are_strings, join_column_categories
from ..io.column_selection import INFERENCE_ROWS
from .encoding import CategoryEncoder, EncodedData, encode_frame
from .frames import convert_column, convert_frame, convert_to_numbers, find_vector_width
lazy from ..io.vectors import choose_float_dtype, convert_to_matrix, make_element_names


def _is_frame(X: Any) -> bool:
    return hasattr(X, "map_partitions")


def _is_numeric(X: Any) -> bool:
    return all(
        isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in (X.dtypes if _is_frame(X) else [X.dtype])
    )


def read_leading_rows(frame: Any, n_rows: int) -> Any:
    """Return the first `n_rows` rows of a Dask frame, from as few partitions as possible, to within a factor of 4."""
    heads, n_partitions = frame.map_partitions(type(frame._meta).head, n_rows, meta=frame._meta), 1
    while len(rows := heads.partitions[:n_partitions].compute()) < n_rows and n_partitions < frame.npartitions:
        n_partitions *= 4
    return rows.iloc[:n_rows]


def _expand_partition(partition: Any, widths: dict[Any, int], dtypes: dict[Any, np.dtype]) -> Any:
    columns = {}
    for name, column in partition.items():
        if name not in widths:
            columns[str(name)] = column
            continue
        vectors = convert_column(column, name)
        matrix = np.full((len(vectors), widths[name]), np.nan, dtypes[name])
        if vectors.null_count < len(vectors):  # otherwise they have no list type
            matrix = convert_to_matrix({name: vectors}, widths, dtypes[name], "A partition of X")
        columns |= dict(zip(make_element_names(name, widths[name]), matrix.T, strict=True))
    return pd.DataFrame(columns, partition.index)


def expand_dask_vectors(frame: Any) -> Any:
    """Return a Dask frame with one column per element of each vector column. Its leading rows give their widths."""
    candidates = [name for name, dtype in frame.dtypes.items() if dtype.type in (np.object_, list, dict, np.ndarray)]
    head = dict(convert_frame(read_leading_rows(frame[candidates], INFERENCE_ROWS))) if candidates else {}
    if not (widths := {name: width for name in head if (width := find_vector_width(name, head[name]))}):
        return frame
    dtypes = {name: choose_float_dtype([head[name].type]) for name in widths}
    expand = functools.partial(_expand_partition, widths=widths, dtypes=dtypes)
    return frame.map_partitions(expand, meta=expand(frame._meta))


def _convert_partition(partition: Any, estimator_name: str) -> Any:
    matrix = convert_to_numbers(convert_frame(partition), estimator_name)[0] if len(partition) else None
    return pd.DataFrame(matrix, partition.index, partition.columns, np.float64)


def convert_to_numeric_frame(frame: Any, estimator_name: str) -> Any:
    """Return a Dask frame of scalar columns as floats. A value that is not a number raises when it is computed."""
    if all(dtype.kind in "fiub" for dtype in frame.dtypes):
        return frame.astype(np.float32 if all(dtype == np.float32 for dtype in frame.dtypes) else np.float64)
    return frame.map_partitions(_convert_partition, estimator_name, meta=_convert_partition(frame._meta, ""))


def _encode_block(block: Any) -> EncodedData:
    encoded = encode_frame(block)
    return EncodedData(np.asarray(block, np.float64), [None] * block.shape[1], []) if encoded is None else encoded


def _find_block_categories(block: Any) -> ColumnCategories:
    return _encode_block(block).categories


def find_dask_categories(X: Any) -> ColumnCategories:
    """Return the categories of each column of `X`. This computes every block, unless the dtypes determine them."""
    if _is_numeric(X):
        return [None] * X.shape[1]
    if not _is_frame(X) and X.dtype == bool:
        return [BOOLEAN_CATEGORIES] * X.shape[1]
    blocks = X.to_delayed() if _is_frame(X) else X.rechunk({1: -1}).to_delayed()[:, 0]
    block_categories = dask.compute(*(dask.delayed(_find_block_categories)(block) for block in blocks))
    return join_column_categories(block_categories)


def _apply_encoder(encoder: CategoryEncoder, block: Any) -> Any:
    encoded = _encode_block(block)
    rows = encoder.encode_rows(encoded.values, encoded.categories)
    return rows if isinstance(block, np.ndarray) else type(block)(rows, block.index, dtype=np.float64)


class BlockFunction:
    """A partial function with a unique Dask token.

    Dask tokenizes functions by pickling them, so a later call would otherwise reuse an earlier one's tasks and warning.
    """

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._function, self._token = functools.partial(function, *args), uuid.uuid4().hex

    def __call__(self, block: Any) -> Any:
        return self._function(block)

    def __dask_tokenize__(self) -> str:
        return self._token


def encode_dask_collection(X: Any, encoder: CategoryEncoder) -> Any:
    """Return a lazy numeric collection with the codes of `encoder`."""
    if _is_numeric(X) and not any(map(are_strings, encoder.categories)):
        return X
    function = BlockFunction(_apply_encoder, encoder)
    if _is_frame(X):
        return X.map_partitions(function, meta=type(X._meta)(np.empty((0, X.shape[1])), X._meta.index))
    return X.rechunk({1: -1}).map_blocks(function, meta=np.empty((0, 0)))
