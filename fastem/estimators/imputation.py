"""Imputation of chunks, and of whole inputs in their own container type."""

import copy
import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
lazy from dask.dataframe.utils import clear_known_categories

from ..data.base import Source
from ..data.chunk import Chunk
from ..data.encoding import UnseenCategoryReporter
from ..data.factory import is_dask
from ..data.frames import convert_column, find_vector_width, get_frame_columns, is_frame, is_numeric_frame
from ..distributions.base import Distribution
from ..io.categories import ColumnCategories, decode_column, decode_rows
from .base import Estimator
from .validation import InputData
lazy from ..data.dask_encoding import BlockFunction
lazy from ..data.replacement import replace_values

MAX_IMPUTATION_ELEMENTS = 1 << 21  # bounds the temporary arrays for one slice of incomplete rows


def impute_chunk(chunk: Chunk, distribution: Distribution, params: np.ndarray) -> np.ndarray:
    """Return a dense copy of `chunk.X`, (n_rows, n_features), with each NaN imputed from the rest of its row."""
    out = chunk.X.toarray() if chunk.is_sparse else chunk.X.copy()
    if chunk.has_missing:
        incomplete = np.flatnonzero(np.isnan(out).any(1))
        n_slices = len(incomplete) * (len(params) + out.shape[1]) // MAX_IMPUTATION_ELEMENTS + 1
        for rows in np.array_split(incomplete, n_slices):
            probabilities = distribution.evaluate_rows(chunk.take_rows(rows), params, "probabilities")
            responsibilities = probabilities.astype(np.float64)
            responsibilities /= responsibilities.sum(1, keepdims=True)
            X = out[rows]
            out[rows] = np.where(np.isnan(X), distribution.impute_missing(params, X, responsibilities), X)
    return out


def _find_missing_values(chunk: Chunk) -> np.ndarray:
    return np.isnan(chunk.X)


def _impute_frame(
    X: InputData,
    missing: np.ndarray,
    imputed_values: np.ndarray,
    column_types: ColumnCategories | None,
    excluded_columns: Collection[str],
) -> InputData:
    """Return a copy of the frame X with `imputed_values` where `missing` is true; both are (n_rows, n_features).

    A vector column of X spans several of their columns, and `excluded_columns` span none.
    """
    changes, start = {}, 0
    may_have_vectors = not is_numeric_frame(X)
    for j, (name, column) in enumerate(get_frame_columns(X)):
        if name in excluded_columns:
            continue
        width = find_vector_width(name, convert_column(column, name)) if may_have_vectors else 0
        column_slice = slice(start, start + (width or 1))
        rows: Any = missing[:, column_slice].any(axis=1)
        if rows.any():
            values = (
                imputed_values[:, column_slice]
                if width
                else decode_column(imputed_values[rows, start], column_types[start] if column_types else None)
            )
            changes[j] = rows, values
        start = column_slice.stop
    return replace_values(X, changes, round_integers=column_types is not None)


def _impute_partition(estimator: Any, rows: InputData) -> InputData:
    return estimator.impute(rows) if len(rows) else rows


def _impute_dask_frame(estimator: Estimator, X: InputData, keeps_types: bool) -> InputData:
    """Return a Dask frame that imputes each partition lazily, with a single-threaded copy of `estimator`."""
    if not keeps_types:  # all partitions need the same dtype, but only some may receive fractional values
        nullable = [name for name, dtype in X.dtypes.items() if not isinstance(dtype, np.dtype) and dtype.kind in "iub"]
        X = X.astype(dict.fromkeys(nullable, "Float64"))
    estimator_copy = copy.copy(estimator)
    estimator_copy.__dict__.update(n_threads=1, _on_unseen=UnseenCategoryReporter())
    return X.map_partitions(BlockFunction(_impute_partition, estimator_copy), meta=clear_known_categories(X._meta))


def impute_input(
    estimator: Estimator,
    X: InputData,
    source: Source,
    fill: Callable[[Source], Any],
    column_types: ColumnCategories | None = None,
) -> InputData:
    """Return a copy of X with its missing values imputed, in the container type of X where possible.

    `fill` maps `source`, the opened X, to a numeric array without NaN. With `column_types`, its values are category
    codes, which are converted as by `decode_rows`.
    """
    if is_dask(X) and hasattr(X, "map_partitions"):
        return _impute_dask_frame(estimator, X, keeps_types=column_types is not None)
    imputed_values = fill(source)
    if is_frame(X):
        missing, excluded_columns = source.map_rows(_find_missing_values), estimator._make_schema().excluded_columns
        return _impute_frame(X, missing, imputed_values, column_types, excluded_columns)
    if column_types is not None and not isinstance(X, Source):
        decode = functools.partial(decode_rows, categories=column_types)
        meta = decode(np.empty((0, len(column_types)), imputed_values.dtype))
        imputed_values = (
            imputed_values.map_blocks(decode, meta=meta) if is_dask(imputed_values) else decode(imputed_values)
        )
    return X.copy(data=imputed_values) if type(X).__name__ == "DataArray" else imputed_values
