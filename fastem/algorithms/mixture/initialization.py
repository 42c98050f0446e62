"""Initial parameters for mixtures. They are computed from labels of a sample, so they work for any distribution."""

import functools

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from ...data.chunk import Chunk
from ...distributions.base import normalize_last_axis
from ...distributions.gross_outliers import unlabel_distant_clusters
from ...kernels.search.backend import MIN_INITIAL_WEIGHT
from ..kmeans.partitions import make_partitions
from .coordinates import Coordinates
from .runner import MixtureRunner
from .sample import MixtureSample


class MixtureInitializer:
    """Partitions a sample, and converts labels to initial parameters."""

    def __init__(
        self, runner: MixtureRunner, sample: MixtureSample, n_components: int, rng: np.random.Generator
    ) -> None:
        self.runner, self.distribution, self.sample = runner, runner.distribution, sample
        self.n_components, self.rng = n_components, rng

    @functools.cached_property
    def _outlier_labels(self) -> np.ndarray | None:
        """The groups of gross outliers. A distant cluster is not left to the noise or the tails."""
        rows, gaussian = self.sample.chunk, self.distribution.gaussian
        labels = self.distribution.label_gross_outliers(rows)
        if labels is None or not (gaussian and gaussian.allows_outliers):
            return labels
        statistics = gaussian.feature_statistics
        return unlabel_distant_clusters(rows.X, labels, statistics.means, statistics.variances)

    @property
    def coordinates(self) -> Coordinates:
        return self.sample.get_coordinates(self.distribution, self.n_components)

    @property
    def isotropic_points(self) -> Chunk:
        """The points in which a one-component fit would have an isotropic covariance."""
        return self.coordinates.whitened if self.distribution.is_matrix else self.coordinates.standardized

    def draw_partitions(self, points: Chunk, method: str, n_runs: int) -> np.ndarray:
        """Return labels, (n_runs, n_rows), from partitioning `points` by `method`.

        Gross outliers are not partitioned. Unless noise or heavy tails explain them, they get the last labels.
        """
        if self.n_components == 1:
            return np.zeros((n_runs, points.n_rows), np.int32)
        outlier_labels = self._outlier_labels
        if outlier_labels is None or len(inliers := np.flatnonzero(outlier_labels < 0)) < self.n_components:
            return make_partitions(points, self.n_components, method, n_runs, self.rng)
        n_reserved = 0 if self.distribution.allows_outliers else min(outlier_labels.max() + 1, self.n_components // 2)
        n_clusters = int(self.n_components - n_reserved)
        labels = np.empty((n_runs, points.n_rows), np.int32)
        labels[:] = np.minimum(n_clusters + outlier_labels, self.n_components - 1)
        labels[:, inliers] = make_partitions(points.take_rows(inliers), n_clusters, method, n_runs, self.rng)
        return labels

    def initialize_from_partitions(self, labels: np.ndarray, may_relabel: bool = True) -> np.ndarray:
        """Return a batch of parameters from complete `labels`, (n_runs, n_rows).

        If `may_relabel`, each partition is first permuted to agree with the sample's known labels.
        """
        if self.sample.chunk.labels is not None and may_relabel:
            labels = np.array([self._align_labels(run_labels) for run_labels in labels])
        return self.initialize_from_labels(
            labels, self.distribution.make_placeholder_params(self.n_components)[None].repeat(len(labels), 0)
        )

    def initialize_from_labels(self, labels: np.ndarray, base_params_batch: np.ndarray) -> np.ndarray:
        """Return a batch of smoothed parameters from `labels`, (n_runs, n_rows), which known labels override.

        Rows labeled -1 get their responsibilities from `base_params_batch`. So do gross outliers, if the distribution
        has noise or heavy tails.
        """
        if self.distribution.allows_outliers and self._outlier_labels is not None:
            labels = np.where(self._outlier_labels < 0, labels, -1)
        known_labels = self.sample.chunk.labels
        if known_labels is not None:
            labels = np.where(known_labels >= 0, known_labels, labels)
        return self.smooth_params(self.runner.initialize_from_labels(labels, base_params_batch))

    def smooth_params(self, params: np.ndarray) -> np.ndarray:
        """Move the weights, probabilities and rates in `params` away from 0 in place, and return `params`.

        Hard labels or a sample may give zeros, which EM cannot leave.
        """
        params[..., 0] = normalize_last_axis(np.maximum(params[..., 0], MIN_INITIAL_WEIGHT))
        self.distribution.smooth_fields(self.distribution.unpack_params(params))
        return params

    def _align_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return `labels` permuted to maximize their weighted agreement with the sample's known labels."""
        known_labels = np.asarray(self.sample.chunk.labels)
        overlap = np.zeros((self.n_components, self.n_components))
        np.add.at(
            overlap,
            (labels[known_labels >= 0], known_labels[known_labels >= 0]),
            self.sample.weights[known_labels >= 0],
        )
        return linear_sum_assignment(overlap, maximize=True)[1][labels]
