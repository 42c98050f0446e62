"""Inputs that accompany each row of X, such as a response, an offset or covariates.

They travel in the `labels` of a source, which every source splits like X, and become the last columns of each chunk.
From there on, sampling, deduplication and resampling treat them like any other column.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
lazy import dask.array as da

from .base import Source
from .chunk import Chunk
from .derived import make_derived_source, replace_columns
from .factory import is_dask
from .validation import MAX_MAGNITUDE, check_length


class RowInputs(NamedTuple):
    """X and its per-row inputs, passed as one argument through the methods that take only X."""

    X: Any
    columns: Mapping[str, Any]  # by argument name: numbers of shape (n_rows,) or (n_rows, m), in NumPy or Dask
    covariates: Any = None  # as the user passed them; once encoded, they follow `columns`


def split_row_inputs(X: Any) -> RowInputs:
    """Return X as a `RowInputs`, which has no other inputs unless X is one."""
    return X if isinstance(X, RowInputs) else RowInputs(X, {})


def add_row_inputs(X: Any, covariates: Any = None, **columns: Any) -> Any:
    """Return X, which may be a `RowInputs`, with the inputs that are not None. A `Source` already contains its own."""
    columns = {name: values for name, values in columns.items() if values is not None}
    if isinstance(X, Source) or (covariates is None and not columns):
        return X
    inputs = split_row_inputs(X)
    return RowInputs(inputs.X, {**inputs.columns, **columns}, inputs.covariates if covariates is None else covariates)


def _convert_to_matrix(name: str, values: Any) -> Any:
    """Return `values` as a NumPy or Dask array of shape (n_rows, m)."""
    if is_dask(values):
        values = values.to_dask_array(lengths=True) if hasattr(values, "to_dask_array") else values
        values = values.copy().compute_chunk_sizes() if np.isnan(values.shape[0]) else values
    else:
        try:
            values = np.asarray(values, np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold numbers: {error}") from None
    if values.ndim not in (1, 2):
        raise ValueError(f"{name} must have one entry for each row of X, but its shape is {values.shape}")
    return values[:, None] if values.ndim == 1 else values


def append_columns(X: Any, columns: np.ndarray) -> Any:
    """Return a dense or CSR `X` followed by `columns`."""
    return sp.hstack([X, sp.csr_array(columns)], "csr") if sp.issparse(X) else np.hstack([X, columns])


def select_leading_columns(chunk: Chunk, n_columns: int) -> Chunk:
    """Return the first `n_columns` columns of `chunk`, with its weights and labels."""
    return replace_columns(chunk, ("leading columns", n_columns), lambda: chunk.X[:, :n_columns], chunk.labels)


def _move_inputs_to_columns(names: list[str], chunk: Chunk) -> Chunk:
    """Return `chunk` with the inputs `names` moved from its labels to its last columns. Known labels follow them."""
    if "with row inputs" in chunk.cache:
        return chunk.cache["with row inputs"]
    carried = np.asarray(chunk.labels, np.float64).reshape(chunk.n_rows, -1)
    values, labels = carried[:, : len(names)], None
    if not (is_valid := abs(values) < MAX_MAGNITUDE).all():
        row, column = divmod(int(is_valid.argmin()), len(names))
        raise ValueError(
            f"{names[column]} contains NaN, infinity or a value too large to square at row {chunk.first_row + row}"
        )
    if carried.shape[1] > len(names):
        labels = carried[:, -1].astype(np.int32)
    joint = replace_columns(chunk, "with row inputs", lambda: append_columns(chunk.X, values), labels)
    if joint.is_resident and joint.dtype == chunk.dtype:  # avoids copying X out of `joint` later
        replace_columns(joint, ("leading columns", chunk.X.shape[1]), lambda: chunk.X, labels)
    return joint


def open_with_columns(
    open_source: Callable[[Any], Source], columns: Mapping[str, Any], known_labels: np.ndarray | None = None
) -> Source:
    """Return the source `open_source(labels)` with `columns` appended in order, in float64."""
    if not columns:
        return open_source(known_labels)
    matrices = {name: _convert_to_matrix(name, values) for name, values in columns.items()}
    names = [name for name, matrix in matrices.items() for _ in range(matrix.shape[1])]
    parts = [*matrices.values(), *([] if known_labels is None else [known_labels[:, None]])]
    for name, part in zip([*matrices, "labels"], parts, strict=False):
        check_length(part, len(parts[0]), name, next(iter(matrices)))
    stack = da.hstack if any(map(is_dask, parts)) else np.hstack
    source = open_source(stack(parts) if len(parts) > 1 else parts[0])
    transform = functools.partial(_move_inputs_to_columns, names)
    return make_derived_source(source, transform, source.n_features + len(names), np.dtype(np.float64))
