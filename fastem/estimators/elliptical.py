"""Arguments and attributes of the mixtures whose components have a mean and a covariance or scale matrix.

Each `estimator` has the arguments `covariance_type` and `reg_covar`, and lists the former's values in
`_covariance_types`.
"""

from typing import Any

import numpy as np

from ..data.limits import check_memory
from ..distributions.covariances import COVARIANCE_TYPES, MCLUST_NAMES
from ..distributions.gaussian import GaussianDistribution
from ..docstrings import parse_entries
from .base import Estimator
from .density import MixtureDensity
from .mixture_fit import get_fixed_names
from .validation import check_choice, check_number, validate_array

ELLIPTICAL = parse_entries("""
covariance_type : str
    "full", "tied", "diag", "spherical", "tied-diag", "tied-spherical", or one of mclust's 14 names such as "VEV",
    whose letters say whether the volume, the shape and the orientation are Equal, Varying or the Identity's.
reg_covar : float or "auto"
    A number is added to every variance. "auto" adds nothing, and only bounds each variance from below by the
    rounding variance of its column's resolution.
means_init : array-like of shape (n_components, n_features)
    The initial means.
verbose_interval : int
    Accepted as in scikit-learn, and without effect.
means_ : ndarray of shape (n_components, n_features)
    Each component's mean.
covariances_ : ndarray
    For K components and d columns, of shape (K, d, d) if "full", (d, d) if "tied", (K, d) if "diag", (K,) if
    "spherical", (d,) if "tied-diag" and () if "tied-spherical". "VEI" and "EVI" are like "diag", and mclust's
    other types like "full".
precisions_ : ndarray
    The inverses of the covariances, in the same shape.
precisions_cholesky_ : ndarray
    The precisions' upper triangular factors, in the same shape.
""")
GAUSSIAN_ATTRIBUTES = "weights_", "means_", "covariances_", "precisions_cholesky_", "precisions_"
N_PARAMETER_COPIES = 16  # held in memory at the same time during a fit
SYMMETRY_TOL = 1e-4  # relative to the product of the standard deviations; allows for float32 rounding


def check_covariance_arguments(estimator: Estimator) -> None:
    check_choice("covariance_type", estimator.covariance_type, estimator._covariance_types)
    if estimator.reg_covar != "auto":
        check_number("reg_covar", estimator.reg_covar)


def list_covariance_types(estimator: Estimator, n_features: int) -> list[str]:
    """Return the names that covariance_type="all" expands to.

    With one Gaussian column only the volumes can differ, and with none all types are equivalent.
    """
    n_gaussian = len(estimator._positions["gaussian"]) if "_positions" in estimator.__dict__ else n_features
    return [name for name in MCLUST_NAMES[: {0: 1, 1: 2}.get(n_gaussian)] if name in estimator._covariance_types]


def check_parameter_memory(n_components: int, covariance_size: int, description: str, advice: str) -> None:
    """Raise ValueError if a fit's float64 covariances, of `covariance_size` elements each, exceed the memory limit."""
    check_memory(N_PARAMETER_COPIES * 8 * n_components * covariance_size, description, advice)


def make_gaussian_distribution(estimator: Estimator, n_features: int) -> GaussianDistribution:
    """Return an unfitted Gaussian distribution over `n_features` columns, configured from the arguments."""
    name, n_components = estimator.covariance_type, estimator.n_components
    covariance_type = COVARIANCE_TYPES[name]
    rank = covariance_type.storage.rank
    description = f"covariance_type={name!r} with {n_components} components and {n_features} columns"
    advice = "Use covariance_type='diag', or fewer columns." if rank == 2 else "Use fewer components."
    check_parameter_memory(n_components, n_features**rank, description, advice)
    reg_covar = None if estimator.reg_covar == "auto" else float(estimator.reg_covar)
    has_fixed_means = "means" in get_fixed_names(estimator)
    return GaussianDistribution(covariance_type, n_features, reg_covar, has_fixed_means=has_fixed_means)


def get_distribution_for_means(estimator: Estimator, name: str, means: Any) -> Any:
    """Return the fitted distribution or, before any fit, a new one that matches the shape of `means`."""
    if np.ndim(means) != 2 or not np.size(means):
        raise ValueError(f"{name} must have shape (n_components, n_features), not {np.shape(means)}")
    check_choice("covariance_type", estimator.covariance_type, estimator._covariance_types)
    if "_density" in estimator.__dict__:
        return estimator._density.distribution
    return estimator._make_distribution(np.shape(means)[1])


def convert_to_gaussian_attributes(density: MixtureDensity, dtype: np.dtype) -> dict[str, Any]:
    """Return the `GAUSSIAN_ATTRIBUTES` of `density` in scikit-learn's layout, for input of type `dtype`."""
    distribution, params = density
    covariance_type = distribution.covariance_type
    storage = covariance_type.storage
    weights, means, covariances = distribution.get_moment_views(params)
    whiteners = storage.compute_whiteners(covariances)
    matrices = {
        "covariances_": covariances,
        "precisions_": storage.compute_precisions(whiteners),
        "precisions_cholesky_": storage.transpose_entries(whiteners),
    }
    matrix_dtype = dtype if dtype == np.float64 else distribution.select_dtype_for_covariances(covariances, whiteners)
    attributes = {
        name: np.array(covariance_type.convert_to_public(value), matrix_dtype, order="C")
        for name, value in matrices.items()
    }
    return attributes | {"weights_": np.array(weights, dtype), "means_": np.array(means, dtype, order="C")}


def validate_positive_definite(
    name: str, value: Any, distribution: GaussianDistribution, n_components: int
) -> np.ndarray:
    """Convert covariances or precisions from scikit-learn's layout to one symmetrized entry per component.

    Raise ValueError unless each is positive definite and symmetric up to rounding.
    """
    covariance_type, d = distribution.covariance_type, distribution.n_features
    storage = covariance_type.storage
    public_array = validate_array(name, value, covariance_type.get_public_shape(n_components, d))
    entries = covariance_type.convert_from_public(public_array, n_components, d)
    transposed = storage.transpose_entries(entries)
    if np.isnan(storage.compute_whiteners(entries)).any():
        raise ValueError(f"{name} must be positive definite")
    scales = storage.compute_outer_products(np.sqrt(storage.get_diagonal(entries)))
    if (abs(entries - transposed) > SYMMETRY_TOL * scales).any():
        raise ValueError(f"{name} must be symmetric")
    return (entries + transposed) / 2
