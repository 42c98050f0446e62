"""Ordinal encoding of data with string, boolean or categorical columns.

Input is first encoded with its own categories, as `EncodedData`. A `CategoryEncoder` then maps these codes to a
model's codes.
"""

import functools
import sys
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy import pyarrow as pa

from ..io.categories import (
    BOOLEAN_CATEGORIES,
    NUMERIC_CATEGORIES,
    ColumnCategories,
    OrderedCategories,
    are_strings,
    find_category_indices,
    format_as_strings,
    is_checkbox,
    join_column_categories,
    parse_as_numbers,
)
from .chunked import ChunkDescriptor, ChunkDescriptors
from .frames import convert_column, convert_to_numbers, get_frame_columns, is_frame
from .validation import InvalidValueError
lazy from ..io.vectors import is_numeric_type, is_vector_type


@dataclass(frozen=True)
class EncodedData:
    """Ordinal-encoded data. `values` is a matrix of codes and numbers, or the chunk descriptors of a file.

    `categories` has the categories implied by each column's type; strings may be unsorted, and some may not occur.
    Indexing selects rows or, with a list of names, columns.
    """

    values: Any
    categories: ColumnCategories
    columns: list[Any]
    excluded_columns: dict[str, str] = field(default_factory=dict)  # of a file, each with its reason

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.categories)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: np.ndarray | slice | list[str]) -> EncodedData:
        if not isinstance(index, list):
            return EncodedData(self.values[index], self.categories, self.columns)
        column_indices = [self.columns.index(name) for name in index]
        return EncodedData(self.values[:, column_indices], [self.categories[j] for j in column_indices], index)


def _encode_values(name: Any, values: pa.Array) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a scalar column as numbers, with NaN for missing values, and the categories implied by its type.

    The categories are None for a numeric column. Dates and times are encoded as strings.
    """
    is_category = pa.types.is_dictionary(values.type)
    value_type, is_ordered = values.type.value_type if is_category else values.type, is_category and values.type.ordered
    if is_numeric_type(value_type):
        floats = values.cast(value_type).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if pa.types.is_boolean(value_type):
            return floats, BOOLEAN_CATEGORIES
        if is_ordered:
            return floats, np.array(values.dictionary.drop_null().to_pylist(), float).view(OrderedCategories)
        return floats, NUMERIC_CATEGORIES if is_category else None
    if pa.types.is_nested(value_type):
        raise TypeError(f"Column {name!r} of X holds {value_type}, which is neither numbers nor strings")
    encoded = values.dictionary_encode()
    distinct = encoded.dictionary
    strings = np.array(
        [value.decode() if isinstance(value, bytes) else str(value) for value in distinct.to_pylist()], str
    )
    codes = encoded.indices.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if distinct.null_count:
        codes = np.where(values.is_null().to_numpy(zero_copy_only=False), np.nan, codes)
    return codes, strings.view(OrderedCategories) if is_ordered else strings


def encode_frame(X: Any) -> EncodedData | None:
    """Encode a frame, or an array of strings, objects or booleans. Return None for any other `X`."""
    if isinstance(X, EncodedData):
        return X
    if isinstance(X, list | tuple):
        X = np.array(X, object)
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind in "OUSTb":
        if X.dtype == bool:
            return EncodedData(X, [BOOLEAN_CATEGORIES] * X.shape[1], [])
        columns = list(enumerate(X.T))
    elif not (is_frame(X) and len(X) and (columns := get_frame_columns(X))):
        return None
    features: list[tuple[Any, np.ndarray, np.ndarray | None]] = []
    for name, column in columns:
        if isinstance(dtype := getattr(column, "dtype", None), np.dtype) and dtype.kind in "fiub":
            features.append((name, np.asarray(column), BOOLEAN_CATEGORIES if dtype.kind == "b" else None))
        elif is_vector_type((column := convert_column(column, name)).type) and is_frame(X):
            matrix, names = convert_to_numbers([(name, column)], "")
            features += zip(names, matrix.T, [None] * len(names), strict=True)
        else:
            features.append((name, *_encode_values(name, column)))
    labels, values, categories = zip(*features, strict=True)
    names = list(labels if len(labels) == len(columns) else map(str, labels)) if is_frame(X) else []
    return EncodedData(np.array(values, np.float64).T, list(categories), names)


class UnseenCategoryReporter:
    """Warns about the first unseen category only, whichever chunk or thread encounters it."""

    def __init__(self) -> None:
        self._once_lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return UnseenCategoryReporter, ()

    def __call__(self, category: object, column: object) -> None:
        if self._once_lock.acquire(blocking=False):
            message = f"X has levels that the fit never saw, such as {category!r} in column {column!r}."
            try:
                sys.modules["distributed"].get_worker()
            except KeyError, ValueError:
                warn = warnings.warn
            else:
                warn = sys.modules["distributed"].warn  # forwards the warning to the client
            warn(f"{message} They are treated as missing.", stacklevel=2)


def get_column_label(names: Sequence[str] | None, index: int) -> str | int:
    """Return the name of column `index` for messages, or the index itself if there are no names."""
    return index if names is None or not len(names) else str(names[index])


@dataclass(frozen=True)
class CategoryEncoder:
    """Maps encoded rows to the codes of a model's `categories`. An unseen string gets a code that no category has."""

    categories: ColumnCategories
    names: Sequence[str] | None = None
    on_unseen: UnseenCategoryReporter | None = None

    def _find_codes(self, strings: np.ndarray, j: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the code of each string in column `j`, and a mask of the strings that are unseen."""
        categories = self.categories[j]
        if categories is not None and are_strings(categories):
            indices = find_category_indices(strings, categories)
            return indices, indices < 0
        codes = parse_as_numbers(strings)
        is_unseen = np.isnan(codes)
        unused_code = 0 if categories is None else 2.0 * abs(categories).max(initial=0) + 1
        return np.where(is_unseen, unused_code, codes), is_unseen

    def _encode_column(self, values: np.ndarray, input_categories: np.ndarray | None, j: int) -> np.ndarray:
        rows = np.flatnonzero(~np.isnan(values))
        if input_categories is not None and are_strings(input_categories):
            strings, indices = input_categories, values[rows].astype(np.intp)
        else:
            distinct, indices = np.unique(values[rows], return_inverse=True)
            strings = format_as_strings(
                distinct.astype(bool) if input_categories is not None and input_categories.dtype == bool else distinct
            )
        codes, is_unseen = self._find_codes(strings, j)
        if is_unseen.any() and is_unseen[indices].any():
            first = int(is_unseen[indices].argmax())
            string, column = str(strings[indices[first]]), get_column_label(self.names, j)
            if self.categories[j] is None:
                raise InvalidValueError(
                    f"the string {string!r}", int(rows[first]), column, "This column must hold numbers."
                )
            if self.on_unseen:
                self.on_unseen(string, column)
        out = np.full(len(values), 0.0 if is_checkbox(self.categories[j]) else np.nan)
        out[rows] = codes[indices]
        return out

    def find_changed_columns(self, input_categories: ColumnCategories) -> list[int]:
        """Return the indices of the columns whose codes differ between `input_categories` and `categories`."""
        pairs = enumerate(zip(input_categories, self.categories, strict=True))
        return [
            j
            for j, (old, new) in pairs
            if (are_strings(old) or are_strings(new)) and (is_checkbox(new) or not np.array_equal(old, new))  # type: ignore[arg-type]
        ]

    def encode_rows(self, values: np.ndarray, input_categories: ColumnCategories) -> np.ndarray:
        """Return `values`, encoded with `input_categories`, in the model's codes. It is copied only if codes differ."""
        changed = self.find_changed_columns(input_categories)
        if not changed:
            return values
        out = np.array(values, np.float64)
        for j in changed:
            out[:, j] = self._encode_column(out[:, j], input_categories[j], j)
        return out

    def _read_and_encode(self, descriptor: ChunkDescriptor, input_categories: ColumnCategories) -> np.ndarray:
        try:
            return self.encode_rows(descriptor.read(), input_categories)
        except InvalidValueError as error:
            problem, row, column, advice, _ = error.args
            raise InvalidValueError(problem, descriptor.origin_row + row, column, advice, descriptor.origin) from None

    def encode_data(self, encoded: EncodedData) -> np.ndarray | ChunkDescriptors:
        """Return `encoded` in the model's codes. The chunks of a file are converted lazily, when they are read."""
        if not isinstance(encoded.values, ChunkDescriptors):
            return self.encode_rows(encoded.values, encoded.categories)
        if not self.find_changed_columns(encoded.categories):
            return encoded.values
        float64 = np.dtype(np.float64)
        return ChunkDescriptors(
            p._replace(read=functools.partial(self._read_and_encode, p, encoded.categories), dtype=float64)
            for p in encoded.values
        )


def concatenate_encoded(datasets: Sequence[EncodedData | np.ndarray], names: list[str]) -> EncodedData:
    """Concatenate the rows of in-memory `datasets`, encoded with the union of their categories."""
    parts = [
        dataset if isinstance(dataset, EncodedData) else EncodedData(dataset, [None] * dataset.shape[1], names)
        for dataset in datasets
    ]
    encoder = CategoryEncoder(join_column_categories([part.categories for part in parts]), names)
    return EncodedData(
        np.vstack([encoder.encode_rows(part.values, part.categories) for part in parts]), encoder.categories, names
    )
