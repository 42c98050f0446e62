"""Validation of constructor arguments. Each error names the argument."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from ..algorithms.schedules import RobbinsMonro
from ..data.factory import is_dask
from ..data.files import Scan

Covariates = Any  # None, any `InputData`, one column, or names of columns of X
InputData = Any  # any input of `open_source`: array, data frame, sparse matrix, `Scan` or Dask collection
Seed = int | np.random.Generator | np.random.RandomState | None
LearningRate = str | float | RobbinsMonro | None
ParameterNames = str | Collection[str] | None

SUM_TOL = 1e-5  # allowed deviation of a probability sum from 1; covers float32 and five printed digits


def check_integer(name: str, value: Any, minimum: int) -> None:
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")


def check_number(name: str, value: Any, minimum: float = 0.0, exclusive: bool = False) -> None:
    if not isinstance(value, float | numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value) or float(value) < minimum or (exclusive and value == minimum):
        raise ValueError(f"{name} must be finite and {'above' if exclusive else 'at least'} {minimum:g}, not {value}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def validate_array(
    name: str, value: Any, shape: tuple[int, ...], low: float = -math.inf, high: float = math.inf
) -> Any:
    """Return `value` as a C-ordered float64 copy.

    Raise ValueError unless it has `shape` and every element is finite and within [`low`, `high`].
    """
    try:
        array = np.array(np.asarray(value), np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity")
    if array.size and not low <= array.min() <= array.max() <= high:
        raise ValueError(f"{name} must lie between {low:g} and {high:g}, but spans {array.min():g} to {array.max():g}")
    return array


def make_generator(random_state: Seed) -> np.random.Generator:
    """Return a NumPy generator. As in scikit-learn, None (the global state) or a `RandomState` seeds it."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = (random_state or np.random).randint(2**31 - 1)
    try:
        return np.random.default_rng(random_state)
    except TypeError, ValueError:
        raise ValueError(f"random_state must be None, a seed or a NumPy generator, not {random_state!r}") from None


def validate_weights(name: str, value: Any, n_components: int) -> np.ndarray:
    """Return `value`, (n_components,), normalized to sum to 1. Its sum must be within `SUM_TOL` of 1."""
    weights = validate_array(name, value, (n_components,), 0, 1)
    if abs(weights.sum() - 1) > SUM_TOL:
        raise ValueError(f"{name} must sum to 1, not {weights.sum():.6g}")
    return weights / weights.sum()


def validate_targets(estimator: object, y: Any) -> Any:
    """Return the regression targets `y` as a finite 1-D array. A `Scan` is read; Dask input is not checked."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        raise TypeError(f"y must hold a number for each row, not the name {y!r}. For a file, use scan(path, {y!r}).")
    if isinstance(y, Scan):
        y = np.concatenate(list(y))
        y = y[:, 0] if y.shape[1] == 1 else y
    if is_dask(y) or (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind == "f" and np.isfinite(y).all()):
        return y
    return column_or_1d(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), warn=True)


def resolve_column_index(column: Any, n_features: int, names: np.ndarray | None) -> int:
    """Return the non-negative index of `column`, which is one of `names` or a possibly negative index."""
    if isinstance(column, str) and names is not None and column in names:
        return list(names).index(column)
    if isinstance(column, int | np.integer) and not isinstance(column, bool) and -n_features <= column < n_features:
        return int(column) % n_features
    raise ValueError(f"columns holds {column!r}, which is not one of the model's {n_features} columns")


def check_size_limits(size_min: Any, size_max: Any) -> None:
    if size_min is not None:
        check_integer("size_min", size_min, 0)
    if size_max is not None:
        check_integer("size_max", size_max, 1)


def validate_smoothing(smoothing: Any) -> float | None:
    """Return `smoothing` as a pseudo-count, or None for "auto"."""
    if smoothing == "auto":
        return None
    check_number("smoothing", smoothing)
    return float(smoothing)
