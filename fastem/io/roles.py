"""Apply the rules of `column_selection` to the leading values of a typed column, from Parquet or from a frame."""

import numpy as np
import pyarrow as pa

from . import column_selection
from .vectors import is_numeric_type


def is_empty(values: pa.Array) -> bool:
    """Return whether `values` holds only nulls and NaN."""
    return not values.is_null(nan_is_null=True).false_count


def find_typed_exclusion_reason(name: str, values: pa.Array) -> str | None:
    """Return the reason to exclude a scalar column from the numeric features, or None.

    The reason is `TEXT` if it can be read as strings, as dates and UTF-8 bytes can.
    """
    if pa.types.is_boolean(values.type):
        return None
    if is_numeric_type(values.type):
        numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return column_selection.find_exclusion_reason(name, numbers[~np.isnan(numbers)])
    if pa.types.is_nested(values.type) or pa.types.is_duration(values.type):
        return column_selection.UNSUPPORTED_TYPE
    try:
        values.cast(pa.string())
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:
        return column_selection.UNSUPPORTED_TYPE
    return column_selection.TEXT
