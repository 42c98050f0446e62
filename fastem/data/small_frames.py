"""Encode a few rows with strings by Python lookups, which cost far less than a conversion to Arrow.

Each function returns None for anything unusual, so that the general path converts it or reports the error.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..io.categories import ColumnCategories, is_checkbox, is_present
from .column_names import get_column_names
from .frames import is_frame, read_python_columns
from .validation import MAX_MAGNITUDE

MAX_LOOKUP_ROWS = 16  # the cost is linear in the rows, and stays below the general path's overhead for this many
_NUMBER_TYPES = float, int, np.floating, np.integer, np.bool


def read_small_frame(X: Any, header: Sequence[str], excluded_columns: Collection[str]) -> list[Sequence[Any]] | None:
    """Return the values of each column of a small frame whose columns, without `excluded_columns`, are `header`."""
    if not is_frame(X) or not 0 < len(X) <= MAX_LOOKUP_ROWS:
        return None
    names = get_column_names(X)
    indices = [j for j, name in enumerate(names) if name not in excluded_columns]
    if [names[j] for j in indices] != header:
        return None
    columns = read_python_columns(X)
    return [columns[j] for j in indices]


def _look_up_code(value: Any, categories: np.ndarray | None) -> float | None:
    known = None if categories is None else categories.tolist()
    if type(value) is str:
        return known.index(value) if known and value in known else None
    if isinstance(value, _NUMBER_TYPES) and not math.isnan(number := float(value)):
        return number if abs(number) < MAX_MAGNITUDE and (known is None or number in known) else None
    return None if is_present(value) else 0.0 if is_checkbox(categories) else math.nan


def encode_by_lookup(columns: Sequence[Sequence[Any]], categories: ColumnCategories) -> np.ndarray | None:
    """Return `columns` as float64 rows in the codes of `categories`, if every category is known."""
    pairs = zip(columns, categories, strict=True)
    codes = [_look_up_code(value, column_categories) for values, column_categories in pairs for value in values]
    return None if None in codes else np.array(codes, np.float64).reshape(len(columns), -1).T.copy()
