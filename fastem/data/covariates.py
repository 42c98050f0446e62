"""Read a table that accompanies X, such as the covariates, and code its categorical columns as indicators."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
lazy import pandas as pd

from ..io.categories import ColumnCategories, OrderedCategories, are_strings, find_categories, get_category_codes
from .base import Source
from .chunk import Chunk
from .column_names import MAX_QUOTED_NAMES, get_column_names, read_header
from .encoding import CategoryEncoder, EncodedData
from .factory import is_dask
from .files import Scan
from .frames import drop_columns, is_frame, select_columns
from .schema import InputSchema
from .validation import InvalidValueError

MAX_CATEGORIES = 100  # a column with more is an identifier or a measurement


def get_requested_names(values: Any) -> list[str] | None:
    """Return `values` as column names if it is a string or distinct strings, and otherwise None."""
    if isinstance(values, str):
        return [values]
    is_list = isinstance(values, list | tuple | np.ndarray) or type(values).__name__ == "Index"
    is_names = is_list and getattr(values, "ndim", 1) == 1 and all(isinstance(value, str) for value in values)
    return list(map(str, values)) if is_names and len(set(values)) == len(values) else None


def _list_columns(X: Any) -> list[Any]:
    return X._get_file_columns() if isinstance(X, Scan) else get_column_names(X)


def has_columns(X: Any, names: Sequence[str]) -> bool:
    return set(names) <= set(_list_columns(X))


def split_named_columns(X: Any, names: list[str], argument: str) -> tuple[Any, Any]:
    """Return a frame, Dask frame or scan X without the columns `names`, and those columns."""
    if not (isinstance(X, Scan) or is_frame(X) or (is_dask(X) and hasattr(X, "columns"))):
        raise ValueError(f"{argument}={names!r} names columns, but X is a {type(X).__name__}, which has no names")
    if absent := [name for name in names if not has_columns(X, [name])]:
        raise ValueError(f"{argument} names {absent[0]!r}, which is not among {_list_columns(X)[:MAX_QUOTED_NAMES]}")
    if set(_list_columns(X)) <= set(names):
        raise ValueError(f"{argument}={names!r} names all columns of X, which leaves no features")
    if isinstance(X, Scan):
        return X._drop_columns(names), X._get_view(tuple(names), ())
    return drop_columns(X, names), select_columns(X, names)


def _convert_to_table(values: Any) -> Any:
    """Return `values` with two dimensions."""
    if isinstance(values, Scan | EncodedData) or is_frame(values):
        return values
    if type(values).__module__.startswith("pandas"):  # a series, an index or an extension array
        return pd.DataFrame(values)
    if hasattr(values, "to_frame"):
        return values.to_frame()
    if sp.issparse(values):
        return values.toarray()
    if not hasattr(values, "ndim"):
        values = np.array(values, object)
    return values[:, None] if values.ndim == 1 else values


def _find_chunk_categories(chunk: Chunk, columns: list[int]) -> list[np.ndarray]:
    return [np.unique(chunk.X[:, j]) for j in columns]


def _merge_categories(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(np.union1d, first, second, strict=True))


class TableEncoding(NamedTuple):
    """The columns of the table that was passed as `argument`."""

    argument: str
    header: list[str]  # empty if the table has no column names
    categories: ColumnCategories  # of each column, with the reference category first; None for numbers and booleans

    @property
    def column_names(self) -> list[str]:
        return self.header or [f"column {j}" for j in range(len(self.categories))]

    def get_indicator_names(self) -> list[str]:
        """Return the name of each column of `encode_indicators`."""
        return [
            label
            for name, categories in zip(self.column_names, self.categories, strict=True)
            for label in ([name] if categories is None else [f"{name}={value}" for value in categories[1:].tolist()])
        ]


def _read_table(values: Any, argument: str, fitted: TableEncoding | None) -> tuple[Any, list[str]]:
    """Return `values` as a `CategoricalInput`, and its column names."""
    schema = InputSchema(argument, allows_missing=True, allows_strings=True)
    if fitted:
        schema = dataclasses.replace(schema, header=fitted.header, categories=fitted.categories)
    try:
        table = schema.prepare_columns(_convert_to_table(values), reset=not fitted)
        raw_input = schema.read_values(table, None, None)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{argument} is not a valid table. Read as X, it fails with: {error}") from None
    return raw_input, read_header(table) if any(isinstance(name, str) for name in get_column_names(table)) else []


def _order_categories(sorted_categories: np.ndarray, typed_categories: np.ndarray) -> np.ndarray:
    is_ordered = isinstance(typed_categories, OrderedCategories) and len(typed_categories)
    categories = np.asarray(typed_categories) if is_ordered else sorted_categories
    return categories if are_strings(categories) or (categories % 1).any() else categories.astype(np.int64)


def _sort_categories(categories: ColumnCategories) -> ColumnCategories:
    return [None if values is None else np.sort(values) for values in categories]


def _infer_encoding(raw_input: Any, argument: str, header: list[str]) -> TableEncoding:
    categories = [
        None if values is None or values.dtype == bool else _order_categories(values, typed)
        for values, typed in zip(raw_input.native_categories, raw_input.typed_categories, strict=True)
    ]
    # A categorical column of numbers does not always list its categories.
    if columns := [j for j, values in enumerate(categories) if values is not None and not len(values)]:
        source = raw_input.open_source(CategoryEncoder(_sort_categories(categories)))
        found = source.map_reduce(_find_chunk_categories, columns, combine=_merge_categories)
        for j, values in zip(columns, found, strict=True):
            categories[j] = find_categories(values)
    encoding = TableEncoding(argument, header, categories)
    for name, values in zip(encoding.column_names, categories, strict=True):
        if values is not None and len(values) > MAX_CATEGORIES:
            raise ValueError(
                f"{argument} has {len(values):,} categories in {name!r}, such as {values[0].item()!r}, and the limit "
                f"is {MAX_CATEGORIES}. Convert it to numbers, or merge categories."
            )
    return encoding


def _raise_unseen(argument: str, category: object, column: object) -> None:
    raise ValueError(f"{argument} has the category {category!r} in {column!r}, which the fit has not seen")


def _check_complete(encoding: TableEncoding, chunk: Chunk) -> None:
    """Raise ValueError if `chunk` has a missing value, or a number that is not among its column's categories."""
    for column, name, categories in zip(chunk.X.T, encoding.column_names, encoding.categories, strict=True):
        if chunk.has_missing and np.isnan(column).any():
            raise ValueError(
                f"{encoding.argument} has a missing value in {name!r}. Drop those rows, impute them, or make missing "
                "a category."
            )
        if categories is not None and not (is_seen := compute_indicators(column, categories).any(1)).all():
            _raise_unseen(encoding.argument, column[is_seen.argmin()].item(), name)


def open_table(
    values: Any, argument: str, fitted: TableEncoding | None = None, allows_missing: bool = False
) -> tuple[Source, TableEncoding]:
    """Return the numbers and category codes of `values`, and their encoding, which must match `fitted` if given."""
    raw_input, header = _read_table(values, argument, fitted)
    encoding = fitted or _infer_encoding(raw_input, argument, header)
    if raw_input.n_features != len(encoding.categories) or (header and encoding.header and header != encoding.header):
        raise ValueError(
            f"{argument} must have the {len(encoding.categories)} columns of the fit, {encoding.column_names}, but has "
            f"{header or raw_input.n_features}"
        )
    on_unseen: Any = functools.partial(_raise_unseen, argument)
    encoder = CategoryEncoder(_sort_categories(encoding.categories), encoding.column_names, on_unseen)
    try:
        return raw_input.open_source(
            encoder, None if allows_missing else functools.partial(_check_complete, encoding)
        ), encoding
    except InvalidValueError as error:
        problem, row, column, advice, _ = error.args
        raise InvalidValueError(problem, row, column, advice, argument) from None


def compute_indicators(column: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Return a mask, (n_rows, n_categories), of each category in a `column` of an opened table."""
    codes = categories.argsort().argsort() if are_strings(categories) else get_category_codes(categories)
    return column[:, None] == codes.astype(column.dtype)


def _encode_chunk(chunk: Chunk, encoding: TableEncoding) -> np.ndarray:
    blocks = [
        column[:, None] if categories is None else compute_indicators(column, categories)[:, 1:]
        for column, categories in zip(chunk.X.T, encoding.categories, strict=True)
    ]
    return np.hstack(blocks, dtype=np.float64)


def encode_indicators(source: Source, encoding: TableEncoding) -> Any:
    """Return the rows of an opened table, with an indicator for each category but the first."""
    return source.map_rows(_encode_chunk, encoding)
