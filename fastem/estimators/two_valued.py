"""Find the numeric columns with at most two distinct values, which `MixedMixture` models as categorical."""

import numpy as np

from ..data.base import Source
from ..data.chunk import Chunk
from ..io.categories import MAX_EXACT_CODE

PROBE_ROWS = 64  # these leading rows rule out nearly every continuous column, so that it needs no pass over all rows

type ObservedValues = dict[int, tuple[np.ndarray, int]]  # by column index: distinct values, and non-missing count


def _find_two_valued_mask(X: np.ndarray) -> np.ndarray:
    return ~((np.fmin.reduce(X, initial=np.inf) < X) & (np.fmax.reduce(X, initial=-np.inf) > X)).any(axis=0)


def _probe_columns(chunk: Chunk, columns: list[int]) -> list[int]:
    X = chunk.X[:PROBE_ROWS, columns]
    X = X[chunk.weights[:PROBE_ROWS] > 0] if len(chunk.weights) else X
    return np.compress(_find_two_valued_mask(X), columns).tolist()


def _find_chunk_values(chunk: Chunk, columns: list[int]) -> ObservedValues:
    X = chunk.X[:, columns] if chunk.weights.all() else chunk.X[np.ix_(chunk.weights > 0, columns)]
    present = {columns[i]: X[~np.isnan(X[:, i]), i] for i in np.flatnonzero(_find_two_valued_mask(X))}
    return {
        j: (np.unique([values.min(), values.max()]) if len(values) else values, len(values))
        for j, values in present.items()
    }


def _merge_values(first: ObservedValues, second: ObservedValues) -> ObservedValues:
    merged = {j: (np.union1d(first[j][0], second[j][0]), first[j][1] + second[j][1]) for j in first if j in second}
    return {j: entry for j, entry in merged.items() if len(entry[0]) <= 2}


def find_column_values(source: Source, columns: list[int]) -> ObservedValues:
    """Return the values of those `columns` that have at most two in the rows of positive weight."""
    candidates = next(source.map(_probe_columns, columns)) if columns else []
    observed = source.map_reduce(_find_chunk_values, candidates, combine=_merge_values) if candidates else {}
    return {j: entry for j, entry in observed.items() if (abs(entry[0]) < MAX_EXACT_CODE).all()}


def find_two_valued_columns(source: Source, columns: list[int]) -> list[int]:
    """Return those of `columns` that have one or two distinct values.

    Any column of two rows has that few, so the values must be 0 and 1, or one of them must recur.
    """
    return [
        j
        for j, (values, count) in find_column_values(source, columns).items()
        if count > len(values) or (count and np.isin(values, (0, 1)).all())
    ]
