"""The categories of categorical columns, and their numeric codes.

The code of a numeric or boolean category is its value. The code of a string is its index in its column's categories.
"""

import numbers
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

ColumnCategories = list[np.ndarray | None]  # one entry per column; None for a numeric column

BOOLEAN_CATEGORIES = np.array([False, True])
NUMERIC_CATEGORIES = np.empty(0)  # marks a numeric column that has a categorical dtype
INTEGER_MARKER = np.empty(0, np.int64)  # marks an integer column for `decode_rows`
MAX_EXACT_CODE = 2**53
UNCHECKED = ""  # the category of a checkbox column's empty values


class OrderedCategories(np.ndarray):
    """Marks the categories of an input column whose type is ordered. They are in ascending order, not sorted.

    An empty array marks numbers whose order is not stored, as in Parquet. They are ordered by value.
    """


def are_strings(categories: np.ndarray | None) -> bool:
    return categories is not None and categories.dtype.kind == "U"


def is_checkbox(categories: np.ndarray | None) -> bool:
    """Return whether a model's sorted `categories` are `UNCHECKED` and at most one label. No value is then missing."""
    return (
        categories is not None and are_strings(categories) and 0 < len(categories) <= 2 and categories[0] == UNCHECKED
    )


def is_present(value: Any) -> bool:
    """Return whether `value` is none of None, NaN, pandas' NA and NaT."""
    if isinstance(value, numbers.Real):
        return value == value
    return value is not None and type(value).__name__ not in ("NAType", "NaTType")


def get_category_codes(categories: np.ndarray) -> np.ndarray:
    return np.arange(len(categories), dtype=float) if are_strings(categories) else categories.astype(float)


def find_categories(column: np.ndarray) -> np.ndarray:
    """Return the sorted distinct non-missing values of `column`, as booleans, integers, floats or else strings."""
    values = [value for value in set(column.tolist()) if is_present(value)]
    if not all(isinstance(value, numbers.Real) for value in values):
        return np.unique([str(value) for value in values])
    if values and all(isinstance(value, bool) for value in values):
        return np.unique(values)
    categories = np.unique(np.array(values, float))
    if (abs(categories) >= MAX_EXACT_CODE).any():
        raise ValueError(
            f"X holds a category of magnitude {abs(categories).max():g}, but float64 cannot distinguish integers of "
            "2**53 or more. Pass the column as text."
        )
    return categories if (categories % 1).any() else categories.astype(np.int64)


def decode_categories(codes: np.ndarray, known: np.ndarray | None) -> np.ndarray:
    """Return the sorted categories that the distinct `codes` represent, given the column's `known` categories."""
    if known is not None and are_strings(known):
        return np.unique(known[codes.astype(np.intp)])
    return find_categories(codes.astype(bool) if known is not None and known.dtype == bool else codes)


def format_as_strings(values: np.ndarray) -> np.ndarray:
    """Return `values` as strings. Integral floats lose their ".0", since a missing value makes integers floats."""
    strings = [
        str(int(value) if isinstance(value, float) and value.is_integer() else value) for value in values.tolist()
    ]
    return np.array(strings, str)


def parse_as_numbers(strings: np.ndarray) -> np.ndarray:
    """Return `strings` as floats, with NaN for each that is neither a number nor a boolean literal."""

    def parse_number(string: str) -> float:
        try:
            return float({"false": 0, "true": 1}.get(string.lower(), string))
        except ValueError:
            return np.nan

    return np.array([parse_number(string) for string in strings.tolist()], float)


def find_category_indices(strings: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Return the index of each string in the sorted `categories`, or -1 if it is absent.

    Strings without an exact match are compared again in Unicode NFKC form.
    """
    indices = categories.searchsorted(strings)
    unseen = np.flatnonzero((np.append(categories, "")[indices] != strings) | (indices == len(categories)))
    if len(unseen):
        normalized = {
            unicodedata.normalize("NFKC", category): index for index, category in enumerate(categories.tolist())
        }
        indices[unseen] = [
            normalized.get(unicodedata.normalize("NFKC", string), -1) for string in strings[unseen].tolist()
        ]
    return indices


def merge_categories(known: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return the union of `known` and `observed`, in the type of `known` so that earlier codes stay valid."""
    if not len(known) or not len(observed):
        return known if len(known) else observed
    if are_strings(known):
        strings = format_as_strings(observed)
        return np.union1d(known, strings[find_category_indices(strings, known) < 0])
    return find_categories(np.concatenate([known, parse_as_numbers(observed) if are_strings(observed) else observed]))


def join_column_categories(partitions: Sequence[ColumnCategories]) -> ColumnCategories:
    """Combine the categories of the `partitions` of one dataset, column by column.

    String categories are merged, unless all partitions have the same. For other columns only the dtype matters, so
    the first entry is used.
    """
    joined: ColumnCategories = []
    for parts in zip(*partitions, strict=True):
        declared = [categories for categories in parts if categories is not None]
        strings = list(filter(are_strings, declared))
        first = next(iter(strings or declared), None)
        are_equal = all(np.array_equal(categories, strings[0]) for categories in strings)
        joined.append(first if are_equal else np.unique(np.asarray(np.concatenate(strings))))
    return joined


def decode_column(codes: np.ndarray, categories: np.ndarray | None) -> np.ndarray:
    """Return the values that `codes` represent. `codes` must not contain NaN."""
    if categories is None:
        return codes
    if are_strings(categories):
        return categories[codes.astype(np.intp)]
    return (np.rint(codes) if categories.dtype.kind == "i" else codes).astype(categories.dtype)


def decode_rows(X: np.ndarray, categories: ColumnCategories) -> np.ndarray:
    """Return the encoded rows `X` in their columns' original types.

    The result is numeric unless there are strings, or booleans mixed with numbers. It then holds objects, with None
    for missing values.
    """
    dtypes = {np.dtype(X.dtype if column is None else column.dtype) for column in categories}
    if all(dtype.kind in "if" for dtype in dtypes) or dtypes == {BOOLEAN_CATEGORIES.dtype}:
        X = np.where([column is not None and column.dtype.kind == "i" for column in categories], np.rint(X), X)
        return X if np.isnan(X).any() else X.astype(np.result_type(*dtypes), copy=False)
    out = np.full(X.shape, None, object)
    for j, column in enumerate(categories):
        rows = ~np.isnan(X[:, j])
        out[rows, j] = decode_column(X[rows, j], column)
    return out


def fill_missing_labels(labels: Any) -> np.ndarray:
    """Return numeric `labels` as an array, with -1 for each missing label."""
    values = np.asarray(labels)
    if values.dtype.kind == "O" and values.ndim == 1:
        return np.array([value if is_present(value) else -1 for value in values.tolist()])
    return np.where(np.isnan(values), -1, values) if values.dtype.kind == "f" else values


def encode_string_labels(labels: Any, known: Sequence[str] = ()) -> tuple[np.ndarray, list[str]] | None:
    """Return string `labels` as int32 codes, with -1 for missing ones, and the string for each code.

    The strings of earlier batches, `known`, keep their codes; new ones follow in sorted order. Return None if the
    labels are not strings.
    """
    values = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    if values.ndim != 1 or values.dtype.kind not in "OU":
        return None
    observed = set(filter(is_present, set(values.tolist())))
    if not all(isinstance(value, str) for value in observed):
        return None
    strings = [*known, *sorted(observed.difference(known))]
    indices = {string: index for index, string in enumerate(strings)}
    return np.array([indices.get(value, -1) for value in values.tolist()], np.int32), strings
