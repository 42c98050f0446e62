"""Find the categories that occur in the input of a fit."""

import numpy as np

from ..data.base import Source
from ..data.categorical_input import CategoricalInput
from ..data.encoding import CategoryEncoder
from ..distributions.categorical import find_categories, merge_categories
from ..io.categories import UNCHECKED, ColumnCategories, are_strings, decode_categories

MIN_CHECKBOX_ROWS = 20  # in fewer rows, a column of several categories often shows only one


def _get_native_categories(raw_input: CategoricalInput, columns: list[int]) -> ColumnCategories:
    return [categories if j in columns else None for j, categories in enumerate(raw_input.native_categories)]


def open_native_source(raw_input: CategoricalInput, columns: list[int]) -> Source:
    """Open `raw_input` with its own codes for the categorical `columns`. All other columns must hold numbers."""
    categories = _get_native_categories(raw_input, columns)
    return raw_input.open_source(CategoryEncoder(categories, raw_input.schema.feature_names))


def find_observed_categories(
    raw_input: CategoricalInput, columns: list[int], source: Source | None = None, is_initial: bool = True
) -> tuple[list[np.ndarray], Source | None]:
    """Return the categories of `columns` that occur in rows of positive weight, and a source.

    `source` is the result of `open_native_source`, if the caller has it. It is returned if its codes match those
    categories, and otherwise None is.

    If `is_initial`, a string column with a single label is a checkbox: its missing values are the category `UNCHECKED`.
    """
    native = _get_native_categories(raw_input, columns)
    source = source or open_native_source(raw_input, columns)
    one_label = {
        j: labels for j, labels in enumerate(native) if labels is not None and are_strings(labels) and len(labels) == 1
    }
    if is_initial and one_label and source.n_rows >= MIN_CHECKBOX_ROWS:
        native = [np.union1d(one_label[j], [UNCHECKED]) if j in one_label else old for j, old in enumerate(native)]
        source = raw_input.open_source(CategoryEncoder(native, raw_input.schema.feature_names))
    observed_codes = source.map_reduce(find_categories, columns, combine=merge_categories) if columns else []
    observed = [decode_categories(codes, native[j]) for j, codes in zip(columns, observed_codes, strict=True)]
    needs_encoding = CategoryEncoder([*observed]).find_changed_columns([native[j] for j in columns])
    return observed, None if needs_encoding else source
