"""Prediction for a few rows that need no conversion, without the overhead of a schema and a source."""

from typing import Any

import numpy as np

from ..data.chunk import Chunk, make_read_only
from ..distributions.prepared import cache_per_model
from ..engine.blocks import make_serial_partition
from ..kernels.rows import Rows
from .base import Estimator
from .density import MixtureDensity
from .model_cache import is_shared
lazy from ..algorithms.kmeans.metrics import METRICS
lazy from ..algorithms.mixture.tails import TailReference, get_ranking_model, get_tail_reference
lazy from ..distributions.base import RowOutputName
lazy from ..distributions.compiled import allocate_outputs, run_output_pass
lazy from ..kernels.gaussian.density import GaussianDensity
lazy from ..kernels.gaussian.full import FullWhitener
lazy from ..kernels.gaussian.rowwise import RowwiseDensity, count_rowwise_rows
lazy from ..kernels.gaussian.student import StudentDensity
lazy from ..kernels.kmeans.few_rows import compute_pairwise_squared_distances, should_use_pairwise
lazy from ..kernels.mixture.responsibilities import EStepPass

MAX_UNPREPARED_ROWS = 2  # with more, comparing the centers with their snapshot costs less than the codes save
UNIT_NORM_TOLERANCE = 16  # of a normalized center's squared norm, in units of the dtype's epsilon


class SmallBatchEvaluator:
    """A loaded E-step pass that evaluates up to one tile of complete rows of `dtype` with minimal Python overhead."""

    def __init__(self, distribution: Any, params: np.ndarray, dtype: np.dtype, output: RowOutputName) -> None:
        self._output, self._dtype = output, distribution.get_evaluation_dtype(params, dtype)
        chunk = Chunk(np.zeros((1, distribution.n_features), self._dtype))
        self._e_step_pass = distribution.load_evaluation_pass(chunk, params, output)
        self._n_columns, kernel = len(params) + distribution.has_noise, self._e_step_pass.density
        is_full = type(kernel) in (GaussianDensity, StudentDensity) and type(kernel.whitener) is FullWhitener
        self._max_rowwise_rows = count_rowwise_rows(kernel.whitener) if is_full else 0
        self._degrees = getattr(kernel, "degrees", np.empty(0))

    def evaluate_rows(self, X: np.ndarray) -> np.ndarray:
        """Return the output for the read-only array X."""
        if X.dtype != self._dtype:
            out = self.evaluate_rows(make_read_only(X.astype(self._dtype)))
            return out if self._output == "labels" else out.astype(X.dtype)
        out, outputs = allocate_outputs(self._output, len(X), self._n_columns, self._dtype)
        kernel, *settings, _ = self._e_step_pass
        if len(X) <= self._max_rowwise_rows:
            kernel = RowwiseDensity(X, kernel.whitener, self._degrees)
        else:
            kernel = type(kernel)(X, *kernel[1:])
        run_output_pass(EStepPass(kernel, *settings, outputs), make_serial_partition(len(X)))  # type: ignore[call-arg]
        return out


@cache_per_model
def _get_evaluator(
    distribution: Any, params: np.ndarray, dtype: np.dtype, output: RowOutputName
) -> SmallBatchEvaluator:
    return SmallBatchEvaluator(distribution, params, dtype, output)


def evaluate_small_batch(density: MixtureDensity, X: np.ndarray, rows: Rows, output: RowOutputName) -> np.ndarray:
    """Return the labels, probabilities or log-likelihoods of X, which `rows` wraps, as `output` selects."""
    return _get_evaluator(*density, X.dtype, output).evaluate_rows(rows.data)


@cache_per_model
def _get_tail_evaluator(distribution: Any, params: np.ndarray) -> tuple[SmallBatchEvaluator, TailReference]:
    evaluator = _get_evaluator(*get_ranking_model(distribution, params), np.dtype(np.float64), "scores")
    return evaluator, get_tail_reference(distribution, params)


def compute_small_batch_tails(density: MixtureDensity, rows: Rows) -> np.ndarray:
    """Return the tail probabilities of `rows`."""
    X, (evaluator, reference) = rows.data, _get_tail_evaluator(*density)
    return reference.convert_scores(evaluator.evaluate_rows(X if X.itemsize == 8 else make_read_only(X.astype(float))))


def scan_shared_centers(estimator: Estimator, rows: Rows) -> np.ndarray | None:
    """Return the squared distances from `rows` to the centers of a K-means `estimator`, or None to use its cache.

    While the user has a reference to large centers, checking them for edits reads twice as much memory as this does.
    """
    attributes = estimator.__dict__
    if len(rows.data) > MAX_UNPREPARED_ROWS or not is_shared(attributes, "cluster_centers_"):
        return None
    X, centers, metric = rows.data, attributes["cluster_centers_"], METRICS.get(estimator.metric)
    is_usable = type(centers) is np.ndarray and centers.dtype == X.dtype and centers.shape[1:] == X.shape[1:]
    if not (metric and is_usable and centers.flags.carray and should_use_pairwise(rows, centers)):
        return None
    if not metric.has_unit_centers:
        distances = compute_pairwise_squared_distances(rows, centers)
        return distances if distances.max() < np.inf else None  # finite distances imply finite centers
    if (scaled_rows := metric.scale_small_batch(rows)) is None:
        return None
    distances = compute_pairwise_squared_distances(scaled_rows, centers, adds_norms=True)
    return distances[:-1] if abs(distances[-1] - 1).max() <= UNIT_NORM_TOLERANCE * np.finfo(X.dtype).eps else None
