"""The sufficient statistics of a Gaussian mixture, and MAP adaptation (Reynolds, Quatieri and Dunn, 2000)."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ...data.base import Source
from ...data.chunk import Chunk
from ...distributions.compiled import NO_FIXED_PARAMS, add_sums
from ...distributions.covariances import COVARIANCE_TYPES
from ...distributions.gaussian import GaussianDistribution
from ...kernels.mixture.distribution import DISTRIBUTION, MixtureKernels, read_mixture_statistics, run_mixture_m_step


class GaussianStatistics(NamedTuple):
    """Sums over the rows, each weighted by its sample weight and a component's responsibility.

    Attributes
    ----------
    counts : ndarray of shape (n_components,)
        Each component's total responsibility.
    sums : ndarray of shape (n_components, n_features)
        The weighted sums of the rows.
    second_moments : ndarray of shape (n_components, n_features, n_features) or (n_components, n_features)
        The weighted sums of the rows' outer products or, for diagonal and spherical types, of their squares.

    Examples
    --------
    >>> model = fastem.GaussianMixture.from_parameters([1], [[0]], [[[1]]])
    >>> counts, sums, second_moments = model.compute_statistics([[1], [2]])
    >>> second_moments.round(6).tolist()
    [[[5.0]]]
    """

    counts: np.ndarray
    sums: np.ndarray
    second_moments: np.ndarray


def _accumulate_sums(chunk: Chunk, distribution: GaussianDistribution, *arguments: np.ndarray) -> object:
    coefficients, dtype = arguments
    return distribution.accumulate_sums(chunk, coefficients, None, dtype)  # type: ignore[arg-type]


def _compute_moments(source: Source, distribution: GaussianDistribution, params: np.ndarray) -> np.ndarray:
    """Return each component's total responsibility, mean and covariance from one E-step, in the layout of `params`."""
    coefficients, dtype = distribution.get_coefficients(params), distribution.get_evaluation_dtype(params, source.dtype)
    untied = distribution.copy_with_n_observations(distribution.n_observations)  # a tied pass pools the covariances
    untied.covariance_type = COVARIANCE_TYPES["full" if distribution.is_matrix else "diag"]
    sums = source.map_reduce(_accumulate_sums, untied, coefficients, dtype, combine=add_sums)[0]
    kernels = DISTRIBUTION.bind_object(untied.make_kernels(dtype))
    moments = np.empty((len(params), distribution.n_stats))
    read_mixture_statistics(MixtureKernels(kernels.handle, NO_FIXED_PARAMS), sums, 1.0, coefficients.copy(), moments)
    return moments


def compute_statistics(source: Source, distribution: GaussianDistribution, params: np.ndarray) -> GaussianStatistics:
    """Return the statistics of `source`. A missing value contributes its conditional moments."""
    storage = distribution.storage
    counts, means, covariances = distribution.get_moment_views(_compute_moments(source, distribution, params))
    second_moments = storage.expand_scalars(counts) * (covariances + storage.compute_outer_products(means))
    return GaussianStatistics(counts.copy(), counts[:, None] * means, second_moments)


def _estimate_covariances(
    distribution: GaussianDistribution, pooled: np.ndarray, params: np.ndarray, has_fixed_means: bool
) -> np.ndarray:
    """Return the covariances that an M-step gives for the statistics `pooled`, with its constraints and floors."""
    gaussian = GaussianDistribution(
        distribution.covariance_type, distribution.n_features, distribution.reg_covar, has_fixed_means
    )
    gaussian.floors, width = distribution.floors, gaussian.n_stats
    kernels, estimate = DISTRIBUTION.bind_object(gaussian.make_kernels(params.dtype)), np.empty((len(params), width))
    stats, old_params = pooled[:, :width].copy(), params[:, :width].copy()
    stats[:, 0] /= stats[:, 0].sum()
    run_mixture_m_step(MixtureKernels(kernels.handle, NO_FIXED_PARAMS), stats, old_params, estimate)
    return gaussian.get_moment_views(estimate)[2]


def adapt_params(
    source: Source, distribution: GaussianDistribution, params: np.ndarray, relevance: float, names: Collection[str]
) -> np.ndarray:
    """Return `params` with the fields `names` adapted to `source`. Each prior counts as `relevance` rows."""
    moments, adapted = _compute_moments(source, distribution, params), params.copy()
    counts, row_means, _ = distribution.get_moment_views(moments)
    if not counts.any():  # all rows are noise
        return adapted
    weights, means, covariances = distribution.get_moment_views(adapted)
    fractions = np.divide(counts, counts + relevance, out=np.zeros(len(counts)), where=counts > 0)
    if "covariances" in names:
        prior = params.copy()
        prior[:, 0] = relevance
        # The M-step adds `reg_covar`, which the prior already includes.
        distribution.storage.get_diagonal(distribution.get_moment_views(prior)[2])[:] -= distribution.reg_covar or 0
        pooled = distribution.combine_statistics(prior, 1.0, moments, 1.0)
        covariances[:] = _estimate_covariances(distribution, pooled, params, "means" not in names)
    if "means" in names:
        means += fractions[:, None] * (row_means - means)
    if "weights" in names:
        weights += fractions * (counts / counts.sum() - weights)
        weights /= weights.sum()
    return adapted
