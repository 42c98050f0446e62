"""The ranges by which Gower's dissimilarity scales numeric features."""

import numpy as np

from ...data.base import Source
from ...data.chunk import Chunk


def _compute_column_extremes(chunk: Chunk) -> np.ndarray:
    """Return each feature's maximum and negated minimum over the positive-weight rows, (2, d), ignoring NaN."""
    X = chunk.X if chunk.weights.all() else chunk.X[chunk.weights > 0]
    return np.array([np.fmax.reduce(X, initial=-np.inf), -np.fmin.reduce(X, initial=np.inf)], np.float64)


def compute_column_ranges(source: Source) -> np.ndarray:
    """Return maximum minus minimum for each feature, (d,); 0 if all its values are missing."""
    return source.map_reduce(_compute_column_extremes, combine=np.maximum).sum(axis=0).clip(min=0)
