"""The distinct rows that two-level K-means iterates on: 8-bit codes, or floats where those are too coarse."""

import numpy as np

from ...data.base import Source
from ...data.chunk import NO_WEIGHTS, Chunk
from ...engine.cpu import CACHE_LINE_BYTES
from ...kernels.kmeans.coded_rows import (
    CodedRows,
    EncodedRows,
    FloatRows,
    Points,
    allocate_encoded_rows,
    encode_rows,
    make_coded_rows,
)
from ...kernels.kmeans.hartigan import Clusters, compute_row_errors, update_means
from ..sampling import collect_weighted_rows, draw_stratified_sample, merge_duplicate_rows
from .metrics import KMeansMetric, get_effective_weights

MIN_CODED_FEATURES = 8  # fewer columns are compared as fast in floats
ORIGIN_ROWS = 255  # sampled for the median, which only has to lie among the rows
# The codes add about this fraction to the inertia. On embeddings it is below 0.002.
MAX_QUANTIZATION_ERROR = 0.01
SQUARED_NORM_RANGE = 1e-24, 1e30  # keeps the steps and the distances of codes within float32
STEP_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def embed_centers(points: Points, centers: np.ndarray, weights: np.ndarray = NO_WEIGHTS) -> Points:
    """Return `centers`, which are in the coordinates of `points`, in the same format as `points`."""
    rows = Chunk(centers, weights).rows
    if isinstance(points, FloatRows):
        return FloatRows(rows)
    encoded = encode_rows(rows, np.zeros(1))
    # Quantization adds its squared error to every distance, on average.
    return make_coded_rows(encoded.codes, weights, encoded.steps, encoded.squared_norms - encoded.squared_errors)


def decode_points(points: Points, indices: np.ndarray) -> np.ndarray:
    """Return the points at `indices` as floats."""
    data, _, scales = points.rows
    return data[indices] * scales[indices, None] if len(scales) else data[indices]


def take_points(points: Points, indices: np.ndarray, weights: np.ndarray) -> Points:
    """Return the points at `indices`, with new `weights`."""
    if isinstance(points, FloatRows):
        return embed_centers(points, decode_points(points, indices), weights)
    data, _, steps = points.rows
    return make_coded_rows(data[indices], weights, steps[indices], points.squared_norms[indices])


def _normalize_weights(weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Return `weights` divided by their mean, or NO_WEIGHTS if they are equal, and that mean."""
    mean = float(weights.mean()) if len(weights) else 1.0
    return weights / mean if len(weights) and np.ptp(weights) else NO_WEIGHTS, mean


class FloatTrainingRows:
    """The distinct rows of `source` at full precision. `points` have a mean weight of 1; `weight_unit` restores it."""

    def __init__(self, source: Source, metric: KMeansMetric) -> None:
        self.metric = metric
        rows = metric.get_kernel_rows(
            merge_duplicate_rows(metric.select_informative_rows(collect_weighted_rows(source)))
        )
        weights, self.weight_unit = _normalize_weights(rows.weights if rows.weights.any() else NO_WEIGHTS)
        self.points: Points = FloatRows(rows._replace(weights=weights))

    def convert_centers(self, centers: np.ndarray) -> np.ndarray:
        """Return the user's `centers` in the coordinates of `points`."""
        return np.array(centers, self.points.rows.data.dtype, order="C")

    def is_precise(self, clusters: Clusters) -> bool:
        """Return whether `points` resolve the distances within `clusters`."""
        return True

    def compute_centers(self, clusters: Clusters) -> np.ndarray:
        """Return the means of `clusters` in the coordinates of the source."""
        return clusters.means


def _encode_chunk(chunk: Chunk, metric: KMeansMetric, origin: np.ndarray) -> tuple[EncodedRows, np.ndarray]:
    return encode_rows(metric.get_kernel_rows(chunk), origin), get_effective_weights(chunk, metric)


def _encode_source(source: Source, metric: KMeansMetric, origin: np.ndarray) -> tuple[EncodedRows, np.ndarray]:
    """Return the codes and the weights of all rows."""
    out, weights, start = allocate_encoded_rows(source.n_rows, source.n_features), np.empty(source.n_rows), 0
    for encoded, chunk_weights in source.map(_encode_chunk, metric, origin):
        if len(chunk_weights) == source.n_rows:
            return encoded, chunk_weights
        for target, values in zip((*out, weights), (*encoded, chunk_weights), strict=True):
            target[start : start + len(values)] = values
        start += len(chunk_weights)
    return out, weights


def _take_in_place(codes: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `codes[indices]` in the memory of `codes`. A second copy would be as large as int8 input."""
    for start in range(0, codes.shape[1], CACHE_LINE_BYTES):
        columns = slice(start, start + CACHE_LINE_BYTES)
        codes[: len(indices), columns] = codes[indices, columns]
    return codes[: len(indices)]


class CodedTrainingRows:
    """Like `FloatTrainingRows`, as codes of the offsets from the median. Only one chunk of floats is read at a time."""

    def __init__(self, source: Source, metric: KMeansMetric, rng: np.random.Generator) -> None:
        self._source, self.metric = source, metric
        sample = metric.embed_rows(metric.select_informative_rows(draw_stratified_sample(source, ORIGIN_ROWS, rng)))
        self._origin = np.sort(sample.X, axis=0)[sample.n_rows // 2]
        encoded, row_weights = _encode_source(source, metric, self._origin)
        # The order of the keys depends only on the values, so integer weights and repeated rows give the same fit.
        kept = np.flatnonzero(row_weights)
        keys = encoded.keys[kept] + encoded.steps.view(np.uint32)[kept] * STEP_HASH_MULTIPLIER
        distinct_keys, inverse = np.unique(keys, return_inverse=True)
        self._point_indices, indices = np.zeros(source.n_rows, np.intp), np.empty(len(distinct_keys), np.intp)
        self._point_indices[kept], indices[inverse] = inverse, kept
        weights, self.weight_unit = _normalize_weights(np.bincount(inverse, row_weights[kept]))
        self.points: Points = make_coded_rows(
            _take_in_place(encoded.codes, indices), weights, encoded.steps[indices], encoded.squared_norms[indices]
        )
        self._errors = encoded.squared_errors[indices] * (weights if len(weights) else 1.0)

    def is_usable(self, n_centers: int) -> bool:
        """Return whether the codes are within range, and distinguish more than `n_centers` rows."""
        assert isinstance(self.points, CodedRows)
        norms, (low, high) = self.points.squared_norms, SQUARED_NORM_RANGE
        return len(norms) > n_centers and bool(np.median(norms) > low and norms.max() < high)

    def convert_centers(self, centers: np.ndarray) -> np.ndarray:
        converted, limit = (
            np.zeros((len(centers), self.points.rows.data.shape[1]), np.float32),
            SQUARED_NORM_RANGE[1] ** 0.5,
        )
        converted[:, : centers.shape[1]] = (centers - self._origin).clip(-limit, limit)
        return converted

    def is_precise(self, clusters: Clusters) -> bool:
        is_shared = np.diff(clusters.members.offsets)[clusters.labels] > 1  # a singleton's center is exact
        return bool(
            self._errors[is_shared].sum()
            <= MAX_QUANTIZATION_ERROR * compute_row_errors(self.points.rows, clusters).sum()
        )

    def compute_centers(self, clusters: Clusters) -> np.ndarray:
        means, weights = (
            np.zeros((len(clusters.means), self._source.n_features), self._source.dtype),
            np.zeros(len(clusters.means)),
        )
        labels, start = clusters.labels[self._point_indices], 0
        for chunk in self._source.iterate_chunks():
            means = means.astype(np.result_type(means, chunk.dtype), copy=False)
            update_means(self.metric.get_kernel_rows(chunk), labels[start : start + chunk.n_rows], means, weights)
            start += chunk.n_rows
        return means


TrainingRows = CodedTrainingRows | FloatTrainingRows
