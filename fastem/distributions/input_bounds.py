"""Gross outliers in the columns that a model conditions on: covariates, and the predictors of count regressions.

One such value would determine a slope. Omitting a row because of these columns biases no estimate, so a fit does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.chunk import Chunk
from .feature_statistics import FLOOR_SAMPLE_ROWS, sort_columns
from .fill_values import warn_fill_value
from .gross_outliers import FILL_DEVIATIONS, MAX_DISTANCE_RATIO, MAX_OUTLIER_VALUES, find_inlier_bounds

BOUNDS_MARGIN = MAX_DISTANCE_RATIO / 5  # in ranges of the inliers, so that the bounds lie in the gap to the outliers


def find_outside_values(X: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return a mask of the values of `X` outside `bounds`, (2, n_columns). NaN is inside."""
    return (bounds[0] > X) | (bounds[1] < X)


def _find_bounds(X: np.ndarray, max_ratio: float, margin: float) -> np.ndarray:
    """Return the range of each column's inliers, (2, n_columns), extended by `margin` times its width."""
    low, high, _ = find_inlier_bounds(sort_columns(X), max_ratio)
    return np.array([low - margin * (high - low), high + margin * (high - low)])


def collect_screening_rows(chunk: Chunk, columns: slice) -> list[np.ndarray]:
    """Return the `columns` of a sample of the rows of positive weight, and of all that lie far outside its range."""
    X = chunk.X[:, columns].toarray() if chunk.is_sparse else chunk.X[:, columns]
    X = X[chunk.weights > 0] if len(chunk.weights) else X
    if (stride := len(X) // FLOOR_SAMPLE_ROWS) <= 1:
        return [X.copy()]
    is_collected = find_outside_values(X, _find_bounds(X[::stride], MAX_DISTANCE_RATIO, 1)).any(1)
    is_collected[::stride] = True
    return [X[is_collected]]


def find_input_bounds(
    parts: list[np.ndarray], describe_column: Callable[[int], str], has_response: bool = False
) -> np.ndarray | None:
    """Return bounds, (2, n_columns), that exclude the gross outliers, and warn; or None if there are none.

    `parts` come from `collect_screening_rows`. An outlier in over MAX_OUTLIER_VALUES rows may be a level of a design,
    so it must be as extreme as a fill value. So must one in the last column, if `has_response`.
    """
    X = np.concatenate(parts)
    if not X.size:
        return None
    bounds = _find_bounds(X, MAX_DISTANCE_RATIO, BOUNDS_MARGIN)
    if not (counts := find_outside_values(X, bounds).sum(0)).any():
        return None
    is_strict = counts > MAX_OUTLIER_VALUES
    is_strict[-1] |= has_response
    bounds = np.where(is_strict, _find_bounds(X, FILL_DEVIATIONS, BOUNDS_MARGIN), bounds)
    if not (is_outside := find_outside_values(X, bounds)).any():
        return None
    index, column = np.argwhere(is_outside)[0]
    warn_fill_value(describe_column(column), X[index, column])
    return np.where(is_outside.any(0), bounds, [[-np.inf], [np.inf]])


def export_bounds(bounds: np.ndarray | None) -> dict[str, Any]:
    """Return the entry "input_bounds" of a saved state, if there are `bounds`. The key is part of the file format."""
    return {} if bounds is None else {"input_bounds": bounds}


def import_bounds(state: dict[str, Any], n_columns: int) -> np.ndarray | None:
    """Validate and return the bounds that `export_bounds` added to `state`."""
    if "input_bounds" not in state:
        return None
    bounds = np.array(state["input_bounds"], float)
    if bounds.shape != (2, n_columns) or not (bounds[0] <= bounds[1]).all():
        raise ValueError(f"input_bounds must be ascending limits of shape {(2, n_columns)}, not {bounds.tolist()}")
    return bounds
