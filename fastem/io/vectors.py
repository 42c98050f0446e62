"""Convert Arrow columns to a matrix. A vector column (lists of numbers) becomes one column per element."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .vector_extensions import convert_to_lists

_NUMERIC_TYPE_CHECKS = (
    pa.types.is_floating,
    pa.types.is_integer,
    pa.types.is_boolean,
    pa.types.is_decimal,
    pa.types.is_null,
)
_LIST_TYPE_CHECKS = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
_ELEMENT = re.compile(r"(.*)\[\d+\]", re.DOTALL)


def is_numeric_type(arrow_type: pa.DataType) -> bool:
    return any(is_type(arrow_type) for is_type in _NUMERIC_TYPE_CHECKS)


def is_vector_type(arrow_type: pa.DataType) -> bool:
    return any(is_type(arrow_type) for is_type in _LIST_TYPE_CHECKS) and is_numeric_type(arrow_type.value_type)


def convert_to_arrow(column: Any) -> pa.Array:
    """Return a series or array as one contiguous Arrow array, with tensors and Spark vectors as lists."""
    if hasattr(column, "to_arrow"):
        column = column.to_arrow()
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        column = pa.array(column, from_pandas=True)
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return convert_to_lists(column)


def make_element_names(name: str, width: int) -> list[str]:
    return [f"{name}[{j}]" for j in range(width)]


def get_column_name(feature: str) -> str:
    """Return the column that `feature` belongs to: the inverse of `make_element_names`."""
    match = _ELEMENT.fullmatch(feature)
    return match[1] if match else feature


def find_vector_lengths(vectors: pa.Array | pa.ChunkedArray) -> list[int]:
    """Return the distinct lengths of `vectors` in order of appearance. An empty list counts as missing."""
    return [length for length in pc.list_value_length(vectors).unique().to_pylist() if length]


def choose_float_dtype(arrow_types: Sequence[pa.DataType]) -> np.dtype:
    """Return float32 if it represents all `arrow_types` exactly, and float64 otherwise."""
    element_types = {arrow_type.value_type if is_vector_type(arrow_type) else arrow_type for arrow_type in arrow_types}
    return np.dtype(np.float32 if element_types <= {pa.float32(), pa.float16()} else np.float64)


def _cast_to_float(column: pa.Array, dtype: np.dtype) -> pa.Array:
    return column.cast(pa.from_numpy_dtype(dtype), safe=False)


def _convert_vectors(vectors: pa.Array, width: int, dtype: np.dtype, description: str, first_row: int) -> np.ndarray:
    """Return `vectors` as (n_rows, width), with NaN rows for missing vectors.

    The result is a view of Arrow's buffer if no value is missing and the type is already `dtype`.
    """
    lengths = pc.list_value_length(vectors).fill_null(0).to_numpy()
    is_mismatched = (lengths != width) & (lengths != 0)
    if is_mismatched.any():
        row = int(is_mismatched.argmax())
        raise ValueError(
            f"{description} has {lengths[row]} numbers at row {first_row + row}, but {width} in its first row"
        )
    values = _cast_to_float(vectors.flatten(), dtype).to_numpy(zero_copy_only=False).reshape(-1, width)
    if len(values) == len(vectors):
        return values
    rows = np.full((len(vectors), width), np.nan, dtype)
    rows[lengths != 0] = values
    return rows


def convert_to_matrix(
    columns: Mapping[str, pa.Array], widths: Mapping[str, int], dtype: np.dtype, origin: str, first_row: int = 0
) -> np.ndarray:
    """Return `columns` as a C-ordered matrix of `dtype`, with NaN for nulls.

    `widths` has the length of each vector column. `origin` and `first_row` locate the rows in error messages.
    """
    for name, column in columns.items():
        if not (is_numeric_type(column.type) or name in widths):
            raise ValueError(f"{origin}: column {name!r} holds {column.type}, not numbers")
    if not any(name in widths for name in columns):
        batch = pa.record_batch({name: _cast_to_float(column, dtype) for name, column in columns.items()})
        return batch.to_tensor(null_to_nan=True).to_numpy()
    parts = []
    for name, column in columns.items():
        if name in widths:
            parts.append(_convert_vectors(column, widths[name], dtype, f"{origin}: column {name!r}", first_row))
        else:
            parts.append(_cast_to_float(column, dtype).to_numpy(zero_copy_only=False)[:, None])
    return parts[0] if len(parts) == 1 else np.hstack(parts)
