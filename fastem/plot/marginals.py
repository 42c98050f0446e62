"""The marginal distributions of Gaussian or Student-t components in one or two columns."""

from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from ..distributions.covariances import COVARIANCE_TYPES
from ..estimators.access import get_columns_of_type
from ..estimators.bayesian_gaussian import BayesianGaussianMixture
from ..estimators.student import StudentMixture

MIN_RELATIVE_WEIGHT = 0.01  # times 1 / n_components; a variational component below it only reflects its prior


class Marginals(NamedTuple):
    """Student-t components in the plotted columns. A Gaussian has infinite degrees of freedom."""

    weights: np.ndarray
    means: np.ndarray
    scales: np.ndarray  # (n_components, n_columns, n_columns)
    dfs: np.ndarray  # degrees of freedom
    is_shown: np.ndarray  # false for an unused variational component

    def compute_densities(self, grid: np.ndarray) -> np.ndarray:
        """Return the weighted densities of the first column at `grid`, (n_components, n_points)."""
        densities = scipy.stats.t.pdf(grid, self.dfs[:, None], self.means[:, :1], np.sqrt(self.scales[:, 0, :1]))
        return self.weights[:, None] * densities


def get_elliptical_columns(model: Any) -> list[int]:
    """Return the indices of the Gaussian or Student-t columns."""
    return get_columns_of_type(model, "gaussian")


def _get_scale_arrays(model: Any) -> np.ndarray:
    """Return each component's covariance or scale, as a matrix or a diagonal."""
    attribute = np.asarray(model.scales_ if isinstance(model, StudentMixture) else model.covariances_)
    return COVARIANCE_TYPES[model.covariance_type].convert_from_public(attribute, *np.shape(model.means_))


def get_marginal_variances(model: Any) -> np.ndarray:
    """Return (n_components, n_columns) variances; for Student-t, squared scales, since a variance may not exist."""
    if hasattr(model, "loadings_"):
        return model.noise_variances_ + np.square(model.loadings_).sum(2)
    return COVARIANCE_TYPES[model.covariance_type].storage.get_diagonal(_get_scale_arrays(model))


def _get_marginal_scales(model: Any, indices: list[int]) -> np.ndarray:
    """Return each component's covariance or scale matrix of the elliptical columns `indices`."""
    identity = np.equal.outer(indices, indices)
    if hasattr(model, "loadings_"):
        loadings = model.loadings_[:, indices]
        return loadings @ loadings.swapaxes(1, 2) + model.noise_variances_[:, None, indices] * identity
    scale_arrays = _get_scale_arrays(model)[:, indices]
    return scale_arrays[:, :, indices] if scale_arrays.ndim == 3 else scale_arrays[:, None] * identity


def make_marginals(model: Any, columns: list[int]) -> Marginals | None:
    """Return the marginals in `columns`, or None unless all of them are Gaussian or Student-t."""
    elliptical_columns = get_elliptical_columns(model)
    if not set(columns) <= set(elliptical_columns):
        return None
    indices, weights = [elliptical_columns.index(j) for j in columns], np.asarray(model.weights_)
    scales = _get_marginal_scales(model, indices)
    dfs = np.broadcast_to(model.df_ if isinstance(model, StudentMixture) else np.inf, len(weights))
    min_weight = MIN_RELATIVE_WEIGHT / len(weights) if isinstance(model, BayesianGaussianMixture) else 0
    return Marginals(
        weights, np.asarray(model.means_)[:, indices], scales.astype(np.float64), dfs, weights >= min_weight
    )
