"""Read the column names of an input, and compare them with those of a fit."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data
lazy import pyarrow as pa

from .encoding import EncodedData
from .factory import NamedArray, is_dask
from .files import Scan

MAX_QUOTED_NAMES = 20  # keeps an error message readable


def get_column_names(X: Any) -> list[Any]:
    """Return the column names of X, which may have any type; [] if it has none."""
    names = X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", ())
    return names.tolist() if hasattr(names, "tolist") else list(names)


def _get_header(X: Any) -> Any:
    """Return an object from which scikit-learn can read the column names of `X`, or None."""
    if isinstance(X, Scan | NamedArray | EncodedData) or (
        type(X).__module__.startswith("polars") and type(X).__name__ == "DataFrame"
    ):
        are_strings = [isinstance(name, str) for name in X.columns]
        if any(are_strings) and not all(are_strings):
            raise TypeError(
                "Feature names are only supported if all input features have string names, "
                f"but X has {X.columns[:MAX_QUOTED_NAMES]}"
            )
        return pa.table([()] * len(X.columns), X.columns) if any(are_strings) else None
    return X._meta if is_dask(X) else X


@functools.cache
def _make_placeholder_class(estimator_name: str) -> type:
    """Return an empty estimator class. scikit-learn's name check needs one, and quotes its name in warnings."""
    return type(estimator_name, (BaseEstimator,), {})


def _run_sklearn_name_check(placeholder: BaseEstimator, X: Any, reset: bool) -> None:
    validate_data(placeholder, _get_header(X), "no_validation", reset=reset, skip_check_array=True, ensure_2d=False)


def read_feature_names(X: Any) -> np.ndarray | None:
    """Return scikit-learn's `feature_names_in_` for X: its column names if all are strings, else None."""
    placeholder = BaseEstimator()
    _run_sklearn_name_check(placeholder, X, reset=True)
    return getattr(placeholder, "feature_names_in_", None)


def read_header(X: Any) -> list[str]:
    """Return all column names of X as strings, including those that scikit-learn ignores, such as integers."""
    return [str(name) for name in get_column_names(X)]


def check_column_names(X: Any, estimator_name: str, feature_names: np.ndarray | None, header: Sequence[str]) -> None:
    """Raise ValueError if the columns of X differ from `feature_names`, or are a permutation of `header`.

    Warn, as scikit-learn does, if only one of X and the fit has feature names.
    """
    if feature_names is not None and get_column_names(X) == feature_names.tolist():
        return
    placeholder = _make_placeholder_class(estimator_name)()
    if feature_names is not None:
        placeholder.feature_names_in_ = feature_names
    _run_sklearn_name_check(placeholder, X, reset=False)
    names = read_header(X)
    if names != list(header) and sorted(names) == sorted(header):
        raise ValueError(f"The columns of X must be in the order of the fit, {', '.join(header[:MAX_QUOTED_NAMES])}")
