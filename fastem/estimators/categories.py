"""The categorical columns of a mixture's input: finding, extending and validating categories."""

import functools
from typing import Any

import numpy as np

from ..data.base import Source
from ..data.categorical_input import CategoricalInput
from ..data.chunk import Chunk
from ..data.encoding import CategoryEncoder, UnseenCategoryReporter, get_column_label
from ..data.limits import check_memory
from ..data.schema import InputSchema
from ..distributions.categorical import CategoricalDistribution
from ..distributions.discrete import FLOOR_COUNT
from ..docstrings import parse_entries
from ..io.categories import ColumnCategories, find_categories, get_category_codes, merge_categories
from .base import Estimator
from .observed_categories import find_observed_categories
from .unseen_categories import has_unseen, reject_unseen, replace_unseen_with_nan
from .validation import SUM_TOL, validate_array, validate_smoothing

BYTES_PER_PROBABILITY = 200  # summed over all arrays that a fit holds at the same time

CATEGORIES = parse_entries("""
categories : list of array-like or None
    The categories of each categorical column; None takes those in X. Any other value in a fit raises ValueError.
probs_init : list of array-like or None
    The initial probabilities, shaped like `probs_`.
categories_ : list of ndarray
    The categories of each categorical column, sorted.
probs_ : list of ndarray
    For each categorical column, the probabilities of its categories, of shape (n_components, n_categories).
excluded_columns_ : dict
    The reason for each column of a frame or file that is not a feature, such as an identifier or a date.
""")


def get_categorical_columns(estimator: Estimator) -> list[int]:
    """Return the indices of the columns that `categories_` describes."""
    return list(estimator._get_columns_by_type()["categorical"])


def get_column_categories(estimator: Estimator) -> ColumnCategories:
    """Return the fitted categories of each column, with None for a numeric column."""
    categories: ColumnCategories = [None] * estimator.n_features_in_
    for j, column_categories in zip(get_categorical_columns(estimator), estimator.categories_, strict=True):
        categories[j] = np.asarray(column_categories)
    return categories


def make_categorical_distribution(estimator: Estimator) -> CategoricalDistribution:
    """Return an unfitted distribution over `categories_`."""
    codes = [get_category_codes(np.asarray(categories)) for categories in estimator.categories_]
    return CategoricalDistribution(codes, validate_smoothing(estimator.smoothing))


def check_category_memory(estimator: Estimator) -> None:
    """Raise ValueError if a fit's probabilities for `categories_` exceed the memory limit."""
    n_components, n_categories = estimator.n_components, sum(map(len, estimator.categories_))
    description = f"{n_components} components of {n_categories} categories"
    advice = "Exclude identifier and continuous columns."
    check_memory(BYTES_PER_PROBABILITY * n_components * n_categories, description, advice)


def make_categorical_schema(estimator: Estimator) -> InputSchema:
    """Return the schema of the fit, under which an unseen category becomes NaN, with one warning."""
    reporter = estimator.__dict__.get("_on_unseen") or UnseenCategoryReporter()
    categories, validator = get_column_categories(estimator), None
    if (columns := get_categorical_columns(estimator)) and all(map(len, estimator.categories_)):
        distribution, names = make_categorical_distribution(estimator), estimator.__dict__.get("feature_names_in_")
        validator = functools.partial(replace_unseen_with_nan, distribution, columns, names, reporter)
    return estimator._make_schema(categories=categories, on_unseen=reporter, category_validator=validator)


def open_encoded_source(estimator: Estimator, raw_input: CategoricalInput, rejects_unseen: bool = False) -> Source:
    """Open `raw_input` with the codes of `categories_`. With `rejects_unseen`, any other category raises ValueError."""
    encoder = CategoryEncoder(get_column_categories(estimator), raw_input.schema.feature_names)
    if rejects_unseen and (columns := get_categorical_columns(estimator)):
        check = functools.partial(reject_unseen, make_categorical_distribution(estimator), columns)
        return raw_input.open_source(encoder, check)
    return raw_input.open_source(encoder)


def open_initial_source(
    estimator: Estimator, raw_input: CategoricalInput, native_source: Source | None = None
) -> Source:
    """Open the input of a new fit, and set `categories_` from the `categories` argument or from the data.

    `native_source` is the result of `open_native_source`, if the caller has it.
    """
    columns, categories = get_categorical_columns(estimator), estimator.categories
    if categories is not None:
        if len(categories) != len(columns):
            raise ValueError(f"categories has {len(categories)} columns, but X has {len(columns)} categorical")
        estimator.categories_ = _validate_categories(estimator, categories)
        return open_encoded_source(estimator, raw_input, rejects_unseen=True)
    estimator.categories_, source = find_observed_categories(raw_input, columns, native_source)
    source = source or open_encoded_source(estimator, raw_input)
    if source.weight_and_count[1]:
        _validate_categories(estimator, estimator.categories_)
    return source


def has_fixed_categories(estimator: Estimator) -> bool:
    """Return whether an argument determines the categories, so that later rows cannot add any."""
    return estimator.categories is not None or estimator.probs_init is not None


def open_subsequent_source(estimator: Estimator, raw_input: CategoricalInput) -> Source:
    """Open the input of a warm start or a later `partial_fit`, and add its new categories to the model."""
    if has_fixed_categories(estimator):
        return open_encoded_source(estimator, raw_input, rejects_unseen=True)
    columns = get_categorical_columns(estimator)
    if all(map(len, estimator.categories_)):
        source = open_encoded_source(estimator, raw_input)
        if not columns or not source.map_reduce(has_unseen, make_categorical_distribution(estimator), columns):
            return source
    new_categories, opened = find_observed_categories(raw_input, columns, is_initial=False)
    _add_categories(estimator, list(map(merge_categories, estimator.categories_, new_categories, strict=True)))
    if not all(map(len, estimator.categories_)):
        source = opened or open_encoded_source(estimator, raw_input)
        if not source.weight_and_count[1]:
            return source
        _validate_categories(estimator, estimator.categories_)
    return open_encoded_source(estimator, raw_input, rejects_unseen=True)


def _add_categories(estimator: Estimator, categories: list[np.ndarray]) -> None:
    """Extend `categories_` and `probs_` to `categories`, and re-encode any buffered rows.

    A new category starts at the probability floor, like one that a component has never observed.
    """
    previous_categories = get_column_categories(estimator)
    if estimator.__sklearn_is_fitted__():
        n_observations = estimator._get_density().distribution.n_observations
        extended_probs = []
        for old, new, probs in zip(estimator.categories_, categories, estimator.probs_, strict=True):
            extended = np.full((len(probs), len(new)), FLOOR_COUNT / n_observations)
            extended[:, new.searchsorted(old)] = probs
            extended_probs.append(extended / extended.sum(axis=1, keepdims=True))
        estimator.probs_ = extended_probs
    estimator.categories_ = categories
    if rows := estimator.__dict__.get("_buffered_rows"):
        X = CategoryEncoder(get_column_categories(estimator)).encode_rows(rows.X, previous_categories)
        estimator._buffered_rows = Chunk(X, rows.weights, rows.labels, rows.has_missing)


def _validate_categories(estimator: Estimator, columns: Any) -> list[np.ndarray]:
    """Return the sorted categories of each of `columns`. Raise ValueError if one has none."""
    categories = [find_categories(np.asarray(column)) for column in columns]
    for j, column_categories in enumerate(categories):
        if not len(column_categories):
            index = get_categorical_columns(estimator)[j] if "n_features_in_" in estimator.__dict__ else j
            column = get_column_label(estimator.__dict__.get("feature_names_in_"), index)
            raise ValueError(f"column {column!r} has no categories: all its values are missing")
    return categories


def validate_sorted_categories(estimator: Estimator, columns: Any) -> list[np.ndarray]:
    """Validate categories that must already be sorted, because probabilities are aligned with them."""
    categories = _validate_categories(estimator, columns)
    if not all(map(np.array_equal, categories, columns, strict=True)):
        raise ValueError("each column of categories must be sorted and without repeats")
    return categories


def validate_probs(name: str, columns: Any, distribution: CategoricalDistribution, n_components: int) -> np.ndarray:
    """Validate one (n_components, n_categories) array per column, and return them normalized and concatenated."""
    if len(columns) != distribution.n_features:
        raise ValueError(f"{name} must have one array for each of the {distribution.n_features} columns")
    shapes = [(n_components, int(size)) for size in distribution.category_counts]
    probs = np.hstack([validate_array(f"{name}[{j}]", columns[j], shape, 0, 1) for j, shape in enumerate(shapes)])
    if abs(distribution.sum_within_columns(probs) - 1).max() > SUM_TOL:
        raise ValueError(f"each row of each array in {name} must sum to 1")
    return probs / distribution.sum_within_columns(probs)
