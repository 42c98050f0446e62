"""Fixed centers, with the conversions and search structures that every prediction reuses."""

import functools
from typing import Any

import numpy as np

from ...data.chunk import Chunk
from ...data.validation import FLOAT32_RANGE
from ...kernels.kmeans.assignment import CenterSearch, assign_small_batch, select_center_search
from ...kernels.kmeans.few_rows import should_use_pairwise
from ...kernels.kmeans.quantized_bounds import QuantizedSearch
from ...kernels.rows import Rows
from .metrics import KMeansMetric
lazy from ...kernels.kmeans.ranking import Ranking
lazy from .neighbors import find_nearest_centers, find_nearest_rows


class PreparedCenters:
    """`centers`, which must be projected for `metric` and never modified. Its methods can be mapped over a source."""

    def __init__(self, metric: KMeansMetric, centers: np.ndarray) -> None:
        self.metric, self.centers = metric, centers
        self._searches: dict[tuple[np.dtype, bool], tuple[np.ndarray, CenterSearch | None]] = {}
        self._converted_centers: dict[np.dtype, np.ndarray] = {}

    def __reduce__(self) -> Any:
        return PreparedCenters, (self.metric, self.centers)  # the layout of a search depends on the CPU

    @functools.cached_property
    def _exceeds_float32(self) -> bool:
        return bool(max(self.centers.max(), -self.centers.min()) > FLOAT32_RANGE[1])

    def _widen_rows(self, chunk: Chunk) -> Chunk:
        """Return `chunk`, converted to float64 if its squared distances to the centers would overflow."""
        if chunk.dtype == np.float32 and self._exceeds_float32:
            return Chunk(chunk.X.astype(np.float64), chunk.weights, first_row=chunk.first_row)
        return chunk

    def _get_centers(self, dtype: np.dtype) -> np.ndarray:
        if dtype not in self._converted_centers:
            self._converted_centers[dtype] = np.require(self.centers, dtype, ("C", "W"))
        return self._converted_centers[dtype]

    def _get_search(self, rows: Rows) -> tuple[np.ndarray, CenterSearch | None]:
        """Return the centers in the dtype of `rows`, and their search unless it is cheap to select for each call."""
        key = dtype, is_sparse = rows.scales.dtype, not isinstance(rows.data, np.ndarray)
        if key not in self._searches:
            centers = self._get_centers(dtype)
            search = select_center_search(rows, centers, is_reused=True)
            self._searches[key] = centers, search if is_sparse or type(search) is QuantizedSearch else None
        return self._searches[key]

    def assign_labels(self, chunk: Chunk) -> np.ndarray:
        chunk = self._widen_rows(chunk)
        return self.metric.assign_labels(chunk, *self._get_search(chunk.rows))

    def assign_small_batch(self, rows: Rows) -> np.ndarray:
        """Return `assign_labels` for at most one tile of dense `rows`, with minimal Python overhead."""
        if not self._exceeds_float32 and (scaled_rows := self.metric.scale_small_batch(rows)):
            centers, search = self._get_search(rows)
            if search or not should_use_pairwise(rows, centers):
                return assign_small_batch(scaled_rows, centers, search)
        return self.assign_labels(Chunk(rows.data))

    def compute_inertia(self, chunk: Chunk) -> float:
        chunk = self._widen_rows(chunk)
        return self.metric.compute_inertia(chunk, *self._get_search(chunk.rows))

    def compute_dissimilarities(self, chunk: Chunk) -> np.ndarray:
        chunk = self._widen_rows(chunk)
        if chunk.is_sparse:
            return self.metric.compute_dissimilarities(chunk, *self._get_search(chunk.rows))
        return self.metric.compute_dissimilarities(chunk, self._get_centers(chunk.dtype))

    def find_nearest_centers(self, chunk: Chunk, n: int) -> Ranking:
        chunk = self._widen_rows(chunk)
        centers, search = self._get_search(chunk.rows)
        return find_nearest_centers(self.metric, centers, chunk, n, search)

    def find_nearest_rows(self, chunk: Chunk, n: int) -> Ranking:
        chunk = self._widen_rows(chunk)
        return find_nearest_rows(self.metric, self._get_centers(chunk.dtype), chunk, n)
