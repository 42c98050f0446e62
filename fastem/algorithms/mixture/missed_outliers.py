"""Gross outliers that the sample lacks. They show in a fit to all rows, so clean data needs no pass to find them."""

import numpy as np

from ...data.chunk import Chunk
from ...distributions.base import Distribution
from ...distributions.gross_outliers import MAX_DEVIATIONS
from ..sampling import concatenate_chunks, merge_duplicate_rows
from .sample import MixtureSample


def _has_gross_moments(distribution: Distribution, params: np.ndarray) -> bool:
    """Return whether a mean or variance in `params` is too extreme for the rows that calibrated `distribution`."""
    gaussian = distribution.gaussian
    if gaussian is None or (statistics := gaussian.feature_statistics) is None:
        return False
    _, means, covariances = gaussian.get_moment_views(params)
    scales = statistics.variances + statistics.floors + (gaussian.reg_covar or 0)
    second_moments = np.square(means - statistics.means) + gaussian.storage.get_diagonal(covariances)
    limits = MAX_DEVIATIONS**2 * (scales.max() if gaussian.covariance_type.is_spherical else scales)
    return not (second_moments <= limits).all()


def _collect_gross_outliers(chunk: Chunk, distribution: Distribution) -> list[Chunk]:
    """Return the gross outliers of `chunk` that have a positive weight, as a list of zero or one chunks."""
    if (labels := distribution.label_gross_outliers(chunk)) is None:
        return []
    indices = np.flatnonzero((labels >= 0) & (chunk.get_all_weights() > 0))
    return [chunk.take_rows(indices)] if len(indices) else []


def add_missed_outliers(sample: MixtureSample, distribution: Distribution, params: np.ndarray) -> MixtureSample | None:
    """Return `sample` with the gross outliers of its origin, or None unless they distort the fit `params`."""
    if sample.origin is None or not _has_gross_moments(distribution, params):
        return None
    if distribution.label_gross_outliers(sample.chunk) is not None:
        return None
    if not (parts := sample.origin.map_reduce(_collect_gross_outliers, distribution)):
        return None
    rows = merge_duplicate_rows(concatenate_chunks([sample.chunk, *parts]))
    return MixtureSample(rows, sample.n_observations, sample.origin)
