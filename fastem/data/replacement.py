"""Replace values in a copy of a pandas, polars or Arrow table, preserving column types where possible."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..io.vectors import convert_to_arrow, is_numeric_type, is_vector_type


def _cast_if_lossless(replacements: np.ndarray, arrow_type: pa.DataType, round_integers: bool) -> pa.Array:
    """Return `replacements` as `arrow_type`, or in their inferred type if the cast would change them."""
    if round_integers and pa.types.is_integer(arrow_type) and replacements.dtype.kind == "f":
        replacements = np.rint(replacements)
    uncast = pa.array(replacements)
    if pa.types.is_boolean(arrow_type) and not np.isin(replacements, (0, 1)).all():
        return uncast
    try:
        return uncast.cast(arrow_type, safe=not pa.types.is_decimal(arrow_type))
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return uncast


def _replace_in_array(column: pa.Array, rows: np.ndarray, replacements: np.ndarray, round_integers: bool) -> pa.Array:
    """Return `column` with `replacements` at the mask `rows`. A dictionary column is returned decoded."""
    arrow_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if is_vector_type(arrow_type):
        return pa.FixedSizeListArray.from_arrays(
            _cast_if_lossless(replacements.ravel(), arrow_type.value_type, round_integers), replacements.shape[1]
        )
    new = _cast_if_lossless(replacements, arrow_type, round_integers)
    source_indices = np.arange(len(column))
    source_indices[rows] = len(column) + np.arange(len(new))
    if pa.types.is_string_view(new.type):  # Arrow's take does not support string views
        new = new.cast(pa.large_string())
    kept = column.cast(arrow_type).cast(new.type, safe=not is_numeric_type(arrow_type))
    return pc.take(pa.concat_arrays([kept, new]), source_indices)


def _restore_type(filled: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """Cast `filled` back to the original `arrow_type`, unless the replacement changed its value type."""
    if pa.types.is_dictionary(arrow_type):
        filled = filled.dictionary_encode()
    old, new = (getattr(data_type, "value_type", data_type) for data_type in (arrow_type, filled.type))
    return filled.cast(arrow_type) if old == new or pa.types.is_string_view(old) else filled


def _replace_in_pandas_categorical(series: Any, rows: np.ndarray, replacements: np.ndarray) -> Any:
    """Match replacements to categories by their string form, which is how the model stores intervals, for example."""
    by_text = {str(category): category for category in series.cat.categories}
    values = [by_text.get(replacement, replacement) for replacement in replacements.tolist()]
    out = series.cat.add_categories([value for value in dict.fromkeys(values) if value not in series.cat.categories])
    out = out.copy()
    out.iloc[rows] = values
    return out


def _replace_in_pandas_objects(series: Any, rows: np.ndarray, replacements: np.ndarray) -> Any:
    objects, new = (
        series.to_numpy(object, copy=True),
        replacements.tolist() if replacements.ndim == 1 else list(replacements[rows]),
    )
    objects[rows] = np.fromiter(new, object, len(new))
    return type(series)(objects, series.index, object)


def _replace_in_pandas_series(series: Any, rows: np.ndarray, replacements: np.ndarray, round_integers: bool) -> Any:
    dtype = series.dtype
    if hasattr(dtype, "categories"):
        return _replace_in_pandas_categorical(series, rows, replacements)
    column = None if dtype == np.dtype(object) else convert_to_arrow(series)
    if column is None or isinstance(column, pa.ExtensionArray):
        return _replace_in_pandas_objects(series, rows, replacements)
    filled = _restore_type(_replace_in_array(column, rows, replacements, round_integers), column.type)
    if filled.type == column.type and hasattr(dtype, "__from_arrow__"):
        return type(series)(dtype.__from_arrow__(filled), series.index)
    return filled.to_pandas().set_axis(series.index)


def _replace_in_polars_series(series: Any, rows: np.ndarray, replacements: np.ndarray, round_integers: bool) -> Any:
    column = convert_to_arrow(series)
    filled = _replace_in_array(column, rows, replacements, round_integers)
    if not pa.types.is_dictionary(column.type):
        return type(series)(series.name, _restore_type(filled, column.type))
    strings = type(series)(series.name, filled)
    categories = strings.cast(series.dtype, strict=False)
    return strings if categories.null_count() else categories  # an Enum may lack one of the model's categories


def replace_values(X: Any, changes: dict[int, tuple[np.ndarray, np.ndarray]], round_integers: bool) -> Any:
    """Return a copy of the frame `X` with `changes` applied.

    `changes` maps a column index to a row mask and the values for those rows; for a vector column, the values
    cover all rows. With `round_integers`, values for an integer column are rounded so that it keeps its type.
    """
    if isinstance(X, pa.Table | pa.RecordBatch):
        for j, (rows, replacements) in changes.items():
            column = convert_to_arrow(X.column(j))
            X = X.set_column(
                j,
                X.column_names[j],
                _restore_type(_replace_in_array(column, rows, replacements, round_integers), column.type),
            )
        return X
    if not hasattr(X, "iloc"):
        return X.with_columns(
            _replace_in_polars_series(X.to_series(j), *change, round_integers) for j, change in changes.items()
        )
    out = X.copy()
    for j, change in changes.items():
        out.isetitem(j, _replace_in_pandas_series(X.iloc[:, j], *change, round_integers))
    return out
