"""Detect, reject or mask the category codes of a chunk that a mixture's fit has not seen."""

from collections.abc import Sequence

import numpy as np

from ..data.chunk import Chunk
from ..data.encoding import UnseenCategoryReporter, get_column_label
from ..data.validation import InvalidValueError
from ..distributions.categorical import CategoricalDistribution
from ..distributions.product import ProductFactor


def _find_unseen(distribution: CategoricalDistribution, columns: list[int], chunk: Chunk) -> np.ndarray | None:
    """Return a mask, (n_rows, len(columns)), of the values unknown to `distribution`, or None if there are none.

    A resident chunk caches the category codes for later passes.
    """
    has_all_columns = columns == list(range(chunk.X.shape[1]))
    return distribution.find_unseen_values(
        chunk if has_all_columns else ProductFactor(distribution, np.array(columns, np.intp)).select_columns(chunk)
    )


def _find_first_unseen(
    distribution: CategoricalDistribution, columns: list[int], chunk: Chunk
) -> tuple[int, int] | None:
    """Return (row, column) of the first unseen category in a row of positive weight, or None."""
    unseen = _find_unseen(distribution, columns, chunk)
    if unseen is None or not (unseen := unseen & (chunk.get_all_weights() > 0)[:, None]).any():
        return None
    row, position = divmod(int(unseen.argmax()), len(columns))
    return row, columns[position]


def has_unseen(chunk: Chunk, distribution: CategoricalDistribution, columns: list[int]) -> bool:
    return _find_first_unseen(distribution, columns, chunk) is not None


def reject_unseen(distribution: CategoricalDistribution, columns: list[int], chunk: Chunk) -> None:
    if location := _find_first_unseen(distribution, columns, chunk):
        advice = "Pass all categories as `categories`, or replace the value with NaN."
        raise InvalidValueError("a category that the model has not seen", *location, advice)


def replace_unseen_with_nan(
    distribution: CategoricalDistribution,
    columns: list[int],
    names: Sequence[str] | None,
    warn: UnseenCategoryReporter,
    chunk: Chunk,
) -> Chunk | None:
    """Return a copy of `chunk` with NaN for each unseen category, and report the first to `warn`.

    Return None if there are none.
    """
    unseen = _find_unseen(distribution, columns, chunk)
    if unseen is None:
        return None
    rows, positions = unseen.nonzero()
    locations = rows, np.take(columns, positions)
    value = float(chunk.X[locations][0])
    warn(int(value) if value.is_integer() else value, get_column_label(names, int(locations[1][0])))
    X = chunk.X.copy()
    X[locations] = np.nan
    return Chunk(X, chunk.weights, chunk.labels, True, chunk.first_row, chunk.is_resident)
