"""Convert pandas, polars and Arrow tables to Arrow columns. Frames of NumPy numbers need no Arrow."""

import numbers
from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pyarrow, is_into_series, is_pandas_dataframe, is_polars_dataframe
lazy import pyarrow as pa

from ..io.categories import is_present
lazy from ..io.vectors import (
    choose_float_dtype,
    convert_to_arrow,
    convert_to_matrix,
    find_vector_lengths,
    is_numeric_type,
    is_vector_type,
    make_element_names,
)

type NamedColumns = list[tuple[Any, pa.Array]]  # names may repeat, and need not be strings


def is_frame(X: Any) -> bool:
    """Return whether `X` is a pandas, polars or Arrow table."""
    is_arrow = get_pyarrow() and isinstance(X, pa.Table | pa.RecordBatch)
    return bool(is_arrow or is_pandas_dataframe(X) or is_polars_dataframe(X))


def _is_numeric_dtype(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "fiu"
    return hasattr(dtype, "is_float") and (dtype.is_float() or dtype.is_integer())


def is_numeric_frame(X: Any) -> bool:
    """Return whether `X` is a non-empty frame of floats and integers, whose `to_numpy` needs no further conversion."""
    is_native = is_pandas_dataframe(X) or is_polars_dataframe(X)
    return is_native and 0 not in X.shape and all(map(_is_numeric_dtype, set(X.dtypes)))


def is_converted_by_sklearn(X: Any) -> bool:
    """Return whether `X` is a pandas frame that `check_array` keeps compact: NumPy booleans and numbers, or sparse."""
    if not is_pandas_dataframe(X):
        return False
    dtypes = set(X.dtypes)
    is_sparse = all(hasattr(dtype, "fill_value") for dtype in dtypes)
    return is_sparse or all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes)


def get_frame_columns(X: Any) -> list[tuple[Any, Any]]:
    """Return the (name, native column) pairs of the frame `X`. narwhals would reject duplicate names."""
    if is_pandas_dataframe(X):
        return list(X.items())
    if is_polars_dataframe(X):
        return list(zip(X.columns, X.iter_columns(), strict=True))
    return list(zip(X.column_names, X.columns, strict=True))


def read_python_columns(X: Any) -> list[Sequence[Any]]:
    """Return the values of each column of the frame `X` as Python or NumPy scalars. This is fast for a few rows."""
    if is_pandas_dataframe(X):
        return list(zip(X.iloc[0].tolist(), strict=True)) if len(X) == 1 else X.to_numpy(object).T.tolist()
    if is_polars_dataframe(X):
        return list(zip(*X.rows(), strict=True))
    return [column.to_pylist() for column in X.columns]


def drop_columns(X: Any, names: list[str]) -> Any:
    """Return the frame or Dask frame `X` without the columns `names`."""
    if not names or hasattr(X, "iloc"):
        return X.drop(columns=names) if names else X
    return nw.from_native(pa.table(X) if isinstance(X, pa.RecordBatch) else X).drop(names).to_native()


def select_columns(X: Any, names: list[str]) -> Any:
    """Return the columns `names` of the frame or Dask frame `X`."""
    return X[names] if hasattr(X, "iloc") else X.select(names)


def convert_column(column: Any, name: Any) -> pa.Array:
    """Return a series or array as an Arrow array. Mixed-type objects become floats if all are numbers, else strings."""
    dtype: Any = getattr(column, "dtype", None)
    if getattr(dtype, "kind", "") == "c":
        raise ValueError(f"Complex data not supported: column {name!r} of X holds {dtype}")
    if hasattr(column, "iloc") and hasattr(dtype, "categories") and dtype.categories.dtype.kind not in "fiub":
        # Arrow would format pandas' intervals differently.
        codes, labels = column.array.codes, pa.array(list(map(str, dtype.categories.tolist())), pa.string())
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), labels, ordered=dtype.ordered)
    try:
        values = convert_to_arrow(column)
        if not isinstance(values, pa.ExtensionArray):
            return values
    except ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError:
        pass
    values = column.tolist() if hasattr(column, "tolist") else convert_to_arrow(column).to_pylist()
    present = [value for value in values if is_present(value)]
    if present and isinstance(present[0], list | tuple | np.ndarray):
        return pa.array([np.ravel(value) if is_present(value) else None for value in values])
    value_type = float if all(isinstance(value, numbers.Number) for value in present) else str
    return pa.array([value_type(value) if is_present(value) else None for value in values])


def convert_frame(X: Any) -> NamedColumns:
    """Return the columns of a non-empty frame, or a series of vectors, as Arrow arrays; none for any other `X`."""
    if is_frame(X):
        return [(name, convert_column(column, name)) for name, column in get_frame_columns(X)] if len(X) else []
    if is_into_series(X) or (get_pyarrow() and isinstance(X, pa.Array)):
        name = "" if getattr(X, "name", None) is None else X.name
        return [(name, values)] if is_vector_type((values := convert_column(X, name)).type) else []
    return []


def find_vector_width(name: Any, values: pa.Array) -> int:
    """Return the length of the vectors in the column `values`, or 0 if it is not a vector column."""
    if not is_vector_type(values.type):
        return 0
    if not (lengths := find_vector_lengths(values)):
        raise ValueError(f"X: column {name!r} holds no vector that has any numbers; all are empty or missing")
    return lengths[0]


def _parse_numbers(name: Any, values: pa.Array, estimator_name: str) -> pa.Array:
    """Return `values` as numbers or vectors. As in scikit-learn, strings that spell numbers are accepted."""
    values = values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values
    if is_numeric_type(values.type) or is_vector_type(values.type):
        return values
    if pa.types.is_temporal(values.type) or pa.types.is_nested(values.type):
        advice = " Convert times to seconds first." * pa.types.is_temporal(values.type)
        raise TypeError(f"X must hold numbers, but column {name!r} holds {values.type}.{advice}")
    try:
        return pa.array([None if value is None else float(value) for value in values.to_pylist()], pa.float64())
    except ValueError as error:
        raise ValueError(f"X must hold numbers, not strings, for {estimator_name} (column {name!r}): {error}") from None


def convert_to_numbers(columns: NamedColumns, estimator_name: str) -> tuple[np.ndarray, list[Any]]:
    """Return `columns` as a float matrix with one column per vector element, and its column names."""
    arrays: dict[str, pa.Array] = {}
    widths: dict[str, int] = {}
    names: list[Any] = []
    for j, (name, values) in enumerate(columns):
        key = f"{name} ({j})" if str(name) in arrays else str(name)
        arrays[key] = _parse_numbers(name, values, estimator_name)
        if width := find_vector_width(name, values):
            widths[key] = width
        names += make_element_names(name, width) if width else [name]
    dtype = choose_float_dtype([values.type for values in arrays.values()])
    return convert_to_matrix(arrays, widths, dtype, "X"), list(map(str, names)) if widths else names
