"""Input with strings, booleans or categories, before it is mapped to a model's category codes."""

import dataclasses
import functools
from typing import Any

import numpy as np

from ..io import column_selection
from ..io.categories import ColumnCategories, are_strings
from ..io.fields import is_label
from .base import Source
from .chunk import Chunk
from .encoding import CategoryEncoder, EncodedData, encode_frame, get_column_label
from .factory import is_dask, open_source
from .files import Scan
from .frames import is_numeric_frame
from .validation import ChunkSchema, ChunkValidator, validate_matrix
lazy from .dask_encoding import encode_dask_collection, find_dask_categories


def _apply_checks(first: ChunkValidator, second: ChunkValidator | None, chunk: Chunk) -> Chunk:
    """Apply `first` and then `second` to `chunk`, and return the result. Each may return a replacement chunk."""
    chunk = first(chunk) or chunk
    return (second and second(chunk)) or chunk


class CategoricalInput:
    """A user's X, weights and labels, which can be opened as a `Source` with any category encoding."""

    def __init__(self, X: Any, schema: ChunkSchema, sample_weight: Any, labels: Any) -> None:
        self.schema, self._weights_and_labels = schema, (sample_weight, labels)
        self._X = X if is_dask(X) and X.ndim == 2 else self._encode_input(X)
        self.n_features = len(self._X.categories) if isinstance(self._X, EncodedData) else X.shape[1]

    def _encode_input(self, X: Any) -> EncodedData:
        """Return X as numeric values with the categories of each column, which are None for a numeric column."""
        if is_dask(X):
            raise ValueError(f"X must be a 2D array with at least one row and column, but its shape is {X.shape}")
        encoded = None if is_numeric_frame(X) else encode_frame(X)
        if encoded is not None:
            return encoded
        if not (isinstance(X, Scan | np.memmap) and len(X.shape) == 2):
            X = validate_matrix(X.to_numpy() if is_numeric_frame(X) else X, self.schema.estimator_name, False)
        return EncodedData(X, [None] * X.shape[1], [])

    @functools.cached_property
    def typed_categories(self) -> ColumnCategories:
        """The categories that each column's dtype defines, in the input's order; None for a numeric column."""
        return self._X.categories if isinstance(self._X, EncodedData) else find_dask_categories(self._X)

    @functools.cached_property
    def native_categories(self) -> ColumnCategories:
        """`typed_categories`, sorted."""
        return [None if values is None else np.unique(np.asarray(values)) for values in self.typed_categories]

    def is_categorical(self, j: int) -> bool:
        """Return whether column `j` has a categorical dtype.

        Raise ValueError if it holds numbers mixed with a few strings, which would otherwise become hundreds of
        categories.
        """
        categories = self.native_categories[j]
        strings = categories.tolist() if categories is not None and are_strings(categories) else []
        if strings and column_selection.classify_text_column(strings) == column_selection.NUMBERS_AMONG_STRINGS:
            column, example = (
                get_column_label(self.schema.feature_names, j),
                next(filter(is_label, strings), strings[0]),
            )
            raise ValueError(
                f"Column {column!r} of X looks like measurements, but holds strings such as {example!r}. "
                "Convert it to numbers, with NaN for missing values."
            )
        return categories is not None

    def open_source(
        self, encoder: CategoryEncoder, check: ChunkValidator | None = None, single_pass: bool = False
    ) -> Source:
        """Return a `Source` of the rows encoded by `encoder`. `check` runs on each chunk before the schema's check."""
        if isinstance(self._X, EncodedData):
            values = encoder.encode_data(self._X)
        else:
            values = encode_dask_collection(self._X, encoder)
        schema = self.schema
        if check:
            schema = dataclasses.replace(schema, validator=functools.partial(_apply_checks, check, schema.validator))
        return open_source(values, schema, *self._weights_and_labels, single_pass)
