"""K-means metrics. Kernels compute only squared Euclidean distances; a metric transforms their inputs and outputs."""

import numpy as np

from ...data.base import Source
from ...data.chunk import Chunk
from ...kernels.checks import compute_inverse_norms
from ...kernels.kmeans import assignment
from ...kernels.kmeans.assignment import CenterSearch
from ...kernels.rows import Rows


def _convert_centers(centers: np.ndarray, chunk: Chunk) -> np.ndarray:
    """Return `centers` as a writable, C-contiguous array with the dtype of `chunk`, copying only if necessary."""
    return np.array(centers, chunk.dtype, order="C", copy=None if centers.flags.writeable else True)


class KMeansMetric:
    """The Euclidean metric and base class. Methods whose first parameter is a chunk can be mapped over a source."""

    has_unit_centers = False

    def get_kernel_rows(self, chunk: Chunk) -> Rows:
        """Return the rows of `chunk`, with the weights and scales that kernels use."""
        return chunk.rows

    def scale_small_batch(self, rows: Rows) -> Rows | None:
        """Like `get_kernel_rows`, without the overhead of a chunk. Return None if a dense row is undirected."""
        return rows

    def embed_rows(self, chunk: Chunk) -> Chunk:
        """Return a chunk whose Euclidean distances equal those that kernels compute for `chunk`."""
        return chunk

    def select_informative_rows(self, chunk: Chunk) -> Chunk:
        """Return `chunk` without the rows that are equidistant from all centers, unless no row would remain."""
        return chunk

    def find_undirected_rows(self, chunk: Chunk) -> np.ndarray:
        """Return the indices of the rows whose dissimilarity to every center is 1, regardless of the kernel result."""
        return np.empty(0, np.intp)

    def convert_squared_distances(self, squared_distances: np.ndarray) -> np.ndarray:
        """Convert the kernels' `squared_distances` to user-facing dissimilarities in place, and return them."""
        return np.sqrt(squared_distances, out=squared_distances)

    def project_centers(self, points: np.ndarray) -> np.ndarray:
        """Return the valid centers nearest to `points`, (..., n_features)."""
        return points

    def compute_objective(self, source: Source, inertias: np.ndarray) -> np.ndarray:
        """Return the user-facing objective values for `inertias`, which are weighted sums of squared distances."""
        return inertias

    def assign_labels(self, chunk: Chunk, centers: np.ndarray, search: CenterSearch | None = None) -> np.ndarray:
        return self.resolve_ties(
            chunk, assignment.assign_labels(self.get_kernel_rows(chunk), _convert_centers(centers, chunk), search)
        )

    def resolve_ties(self, chunk: Chunk, labels: np.ndarray) -> np.ndarray:
        """Set the label of rows that are equidistant from all centers to 0, so that it does not depend on rounding."""
        return labels

    def assign_with_distances(
        self, chunk: Chunk, centers: np.ndarray, search: CenterSearch | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return assignment.assign_with_distances(self.get_kernel_rows(chunk), _convert_centers(centers, chunk), search)

    def compute_inertia(self, chunk: Chunk, centers: np.ndarray, search: CenterSearch | None = None) -> float:
        return assignment.compute_inertia(self.get_kernel_rows(chunk), _convert_centers(centers, chunk), search)

    def assign_with_statistics(self, chunk: Chunk, centers: np.ndarray) -> tuple[np.ndarray, float, np.ndarray, int]:
        """Return the labels, the inertia, the cluster weights and the number of possibly tied rows."""
        labels, inertia, weights, n_tied = assignment.assign_with_statistics(
            self.get_kernel_rows(chunk), _convert_centers(centers, chunk)
        )
        return self.resolve_ties(chunk, labels), inertia, weights, n_tied

    def draw_rows(self, chunk: Chunk, centers: np.ndarray, sampling_weights: np.ndarray, seed: int) -> np.ndarray:
        return assignment.draw_rows(
            self.get_kernel_rows(chunk), _convert_centers(centers, chunk), sampling_weights, seed
        )

    def compute_dissimilarities(
        self, chunk: Chunk, centers: np.ndarray, search: CenterSearch | None = None
    ) -> np.ndarray:
        """Return the dissimilarities, (n_rows, n_centers)."""
        return assignment.compute_distances(self.get_kernel_rows(chunk), _convert_centers(centers, chunk), search)


class CosineMetric(KMeansMetric):
    """The dissimilarity 1 - cosine, which is half the squared distance between unit vectors.

    A zero row has dissimilarity 1 to every center. It therefore adds a constant to the inertia, and has weight 0 in
    kernels.
    """

    has_unit_centers = True

    def find_undirected_rows(self, chunk: Chunk) -> np.ndarray:
        return chunk.get_or_compute("zero rows", lambda: np.flatnonzero(chunk.get_unit_rows().scales == 0))

    def convert_squared_distances(self, squared_distances: np.ndarray) -> np.ndarray:
        return np.divide(squared_distances, 2, out=squared_distances)

    def _sum_zero_row_weights(self, chunk: Chunk) -> float:
        zero_rows = self.find_undirected_rows(chunk)
        return float(chunk.weights[zero_rows].sum()) if len(chunk.weights) else len(zero_rows)

    def get_kernel_rows(self, chunk: Chunk) -> Rows:
        rows = chunk.get_unit_rows()
        if not len(self.find_undirected_rows(chunk)):
            return rows
        return rows._replace(
            weights=chunk.get_or_compute("cosine weights", lambda: chunk.get_all_weights() * (rows.scales > 0))
        )

    def scale_small_batch(self, rows: Rows) -> Rows | None:
        scales = compute_inverse_norms(rows.data, rows.data.dtype, rows.data.shape[1])
        return None if 0 in scales.tolist() else Rows(rows.data, rows.weights, scales)

    def embed_rows(self, chunk: Chunk) -> Chunk:
        scales = chunk.get_unit_rows().scales[:, None]
        return Chunk(chunk.X.multiply(scales).tocsr() if chunk.is_sparse else chunk.X * scales, chunk.weights)

    def select_informative_rows(self, chunk: Chunk) -> Chunk:
        if 0 < len(self.find_undirected_rows(chunk)) < chunk.n_rows:
            return chunk.take_rows(np.flatnonzero(chunk.get_unit_rows().scales))
        return chunk

    def project_centers(self, points: np.ndarray) -> np.ndarray:
        norms = np.sqrt(np.einsum("...j,...j->...", points, points, dtype=np.float64))
        dtype = points.dtype if points.dtype.kind == "f" else np.dtype(np.float64)
        if abs(norms - 1).max() <= 8 * np.finfo(dtype).eps:
            return points
        centers = (points / np.where(norms > 0, norms, 1)[..., None]).astype(dtype, copy=False)
        centers[..., 0] += norms == 0  # all unit vectors are equally near the origin
        return centers

    def compute_objective(self, source: Source, inertias: np.ndarray) -> np.ndarray:
        return inertias / 2 + source.map_reduce(self._sum_zero_row_weights)

    def resolve_ties(self, chunk: Chunk, labels: np.ndarray) -> np.ndarray:
        labels[self.find_undirected_rows(chunk)] = 0
        return labels

    def compute_dissimilarities(
        self, chunk: Chunk, centers: np.ndarray, search: CenterSearch | None = None
    ) -> np.ndarray:
        dissimilarities = super().compute_dissimilarities(chunk, centers, search)
        dissimilarities *= dissimilarities
        dissimilarities /= 2
        dissimilarities[self.find_undirected_rows(chunk)] = 1
        return dissimilarities


EUCLIDEAN = KMeansMetric()
METRICS = {"euclidean": EUCLIDEAN, "cosine": CosineMetric()}


def get_effective_weights(chunk: Chunk, metric: KMeansMetric) -> np.ndarray:
    """Return the weight that kernels use for each row, (n_rows,)."""
    weights = metric.get_kernel_rows(chunk).weights
    return weights if len(weights) else np.ones(chunk.n_rows)
