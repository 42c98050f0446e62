"""Find the columns of a frame that are not features, by the rules for files."""

from collections.abc import Collection
from typing import Any

import pyarrow as pa

from ..io import column_selection
from ..io.roles import find_typed_exclusion_reason, is_empty
from ..io.vectors import is_numeric_type, is_vector_type
from .column_names import get_column_names
from .factory import is_dask
from .frames import convert_column, read_python_columns
lazy from .dask_encoding import read_leading_rows


def _find_exclusion_reason(name: str, values: pa.Array, is_partial: bool) -> str | None:
    """Return the reason to exclude a column with the leading `values` from a model that accepts strings, or None."""
    is_category = pa.types.is_dictionary(values.type)
    if is_vector_type(values.type) or (
        is_category and (values.type.ordered or is_numeric_type(values.type.value_type))
    ):
        return None
    reason = find_typed_exclusion_reason(name, values)
    if reason != column_selection.TEXT:
        return reason
    strings = values.cast(pa.string()).drop_null()
    distinct = strings.unique().to_pylist()
    if column_selection.classify_text_column(distinct) == column_selection.NUMBERS_AMONG_STRINGS:
        return None  # reading it raises an error that quotes the string
    reason = column_selection.find_string_exclusion_reason(distinct, len(strings))
    has_repeats = len(distinct) < len(strings)
    return None if is_partial and has_repeats and reason == column_selection.IDENTIFIER else reason


def _is_empty_column(X: Any, name: str) -> bool:
    return bool(X[name].isna().all().compute()) if is_dask(X) else is_empty(convert_column(X[name], name))


def find_frame_exclusions(X: Any, names: Collection[str], is_partial: bool) -> dict[str, str]:
    """Return the reason to exclude each of the columns `names` of the frame or Dask frame `X` that has one.

    `is_partial` marks the first batch of a stream. Later batches may fill an empty column, and in a small batch most
    strings of a categorical column may occur only once.
    """
    n_rows = column_selection.INFERENCE_ROWS
    head = read_leading_rows(X, n_rows) if is_dask(X) else X[:n_rows]
    if not len(head):
        return {}
    all_names, reasons = get_column_names(head), {}
    for name, (first_value,) in zip(all_names, read_python_columns(head[:1]), strict=True):
        if name not in names or column_selection.is_measurement(name, first_value):
            continue
        if not is_empty(values := convert_column(head[name], name)):
            reasons[name] = _find_exclusion_reason(name, values, is_partial)
        else:
            reasons[name] = column_selection.EMPTY if not is_partial and _is_empty_column(X, name) else None
    excluded_columns = {name: reason for name, reason in reasons.items() if reason}
    return column_selection.add_score_columns([name for name in all_names if name in names], excluded_columns)
