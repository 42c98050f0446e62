"""The source for a single pass over large column-major data, such as the values of a frame."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .base import ChunkFunction, Source
from .validation import ChunkSchema, get_compute_dtype, validate_weights

SLICE_BYTES, MIN_SLICE_ROWS = 1 << 23, 1 << 14


class SlicedSource(Source):
    """A source for a single pass over column-major data, converted to row-major in slices that fit the CPU cache."""

    def __init__(self, X: np.ndarray, schema: ChunkSchema, sample_weight: Any) -> None:
        self.X, self.schema, self.weights = X, schema, validate_weights(sample_weight, len(X))
        (self.n_rows, self.n_features), self.dtype = X.shape, np.dtype(get_compute_dtype(X.dtype))
        self.slice_rows = max(SLICE_BYTES // (self.n_features * self.dtype.itemsize), MIN_SLICE_ROWS)
        self.weight_and_count = (
            (self.n_rows,) * 2
            if sample_weight is None
            else (float(self.weights.sum()), int(np.count_nonzero(self.weights)))
        )

    def map(self, function: ChunkFunction, *args: Any) -> Iterator[Any]:
        for start in range(0, self.n_rows, self.slice_rows):
            rows = slice(start, start + self.slice_rows)
            yield function(
                self.schema.make_chunk(self.X[rows], "X", start, weights=self.weights[rows], first_row=start), *args
            )
