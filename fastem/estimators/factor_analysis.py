"""The mixture of factor analyzers."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..algorithms.mixture.config import FitConfig
from ..algorithms.mixture.fit import MixtureFitter
from ..algorithms.mixture.runner import MixtureResult
from ..algorithms.mixture.subspaces import initialize_subspaces
from ..distributions.base import NamedArrays
from ..distributions.factor_analysis import FactorDistribution
from ..docstrings import EM_ENTRIES, fill_docstrings
from .criteria import InformationCriteriaMixin
from .density import MixtureDensity
from .elliptical import ELLIPTICAL, check_parameter_memory
from .mixture import BaseMixture
from .validation import LearningRate, Seed, check_choice, check_integer, check_number, validate_array, validate_weights

NOISE_TYPES = "diag", "spherical"


@fill_docstrings(EM_ENTRIES, ELLIPTICAL)
class FactorAnalysisMixture(InformationCriteriaMixin, BaseMixture):
    """A mixture of factor analyzers, for wide data: each cluster lies near its own low-dimensional subspace.

    Component k is a Gaussian with the covariance `loadings_[k] @ loadings_[k].T + np.diag(noise_variances_[k])`. That
    matrix is never formed, so time and memory are linear in the number of columns.

    Parameters
    ----------
    {n_components}
    n_factors : int, default=2
        The dimension of each component's subspace. With 0, the covariances are diagonal.
    noise_type : {"diag", "spherical"}, default="diag"
        Whether each column has its own noise variance in a component, or all share one. The second is a mixture of
        probabilistic PCA, for columns with a common unit.
    {tol, reg_covar, max_iter, n_init}
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        The method of the first partition, which splits and merges in the leading principal directions then improve.
    {weights_init, means_init, accelerate, refine}
    {weight_type, learning_rate, warm_start, random_state, n_threads, verbose}

    Attributes
    ----------
    {weights_, means_}
    loadings_ : ndarray of shape (n_components, n_features, n_factors)
        Each factor's effect on each column. The model determines them only up to a rotation. After `fit`, the factors
        are orthogonal in units of the noise, the strongest is first, and each one's largest loading is positive.
    noise_variances_ : ndarray of shape (n_components, n_features)
        The variance that the factors leave in each column.
    {lower_bound_, history_, n_iter_, converged_, n_parameters_, n_features_in_, feature_names_in_}

    Examples
    --------
    Two clusters with the same mean, in different planes:

    >>> rng = np.random.default_rng(0)
    >>> X = np.vstack([rng.normal(size=(n, 2)) @ rng.normal(size=(2, 100)) for n in (140, 60)])
    >>> X += rng.normal(size=X.shape)
    >>> model = fastem.FactorAnalysisMixture(2, n_factors=2, random_state=0).fit(X)
    >>> model.weights_.round(1), model.loadings_.shape
    (array([0.7, 0.3]), (2, 100, 2))
    """

    n_factors: int
    noise_type: str
    reg_covar: float | str
    means_init: ArrayLike | None
    means_: np.ndarray
    loadings_: np.ndarray
    noise_variances_: np.ndarray
    fixed = None
    _column_type, _has_small_batch_path = "gaussian", True
    _parameter_attributes: ClassVar = "weights_", "means_", "loadings_", "noise_variances_"

    def __init__(
        self,
        n_components: int = 1,
        n_factors: int = 2,
        noise_type: str = "diag",
        *,
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        accelerate: bool = True,
        refine: bool | str = "auto",
        weight_type: str = "auto",
        learning_rate: LearningRate = None,
        warm_start: bool = False,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store_arguments(locals())

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_integer("n_factors", self.n_factors, 0)
        check_choice("noise_type", self.noise_type, NOISE_TYPES)
        if self.reg_covar != "auto":
            check_number("reg_covar", self.reg_covar)

    def _make_distribution(self, n_features: int) -> FactorDistribution:
        n_factors = int(self.n_factors)
        description = f"n_factors={n_factors} with {self.n_components} components and {n_features} columns"
        size = (n_features + n_factors) * (n_factors + 2)
        check_parameter_memory(self.n_components, size, description, "Use fewer factors or components.")
        reg_covar = None if self.reg_covar == "auto" else float(self.reg_covar)
        return FactorDistribution(n_features, n_factors, self.noise_type, reg_covar)

    def _get_initial_params(self, distribution: FactorDistribution) -> NamedArrays:
        initial_params = super()._get_initial_params(distribution)
        if self.means_init is not None:
            shape = self.n_components, distribution.n_features
            initial_params["means"] = validate_array("means_init", self.means_init, shape)
        return initial_params

    def _configure_fit(self, config: FitConfig) -> None:
        config.initialize = initialize_subspaces

    def _adjust_result(self, fitter: MixtureFitter, result: MixtureResult) -> MixtureResult:
        return result._replace(params=fitter.distribution.gaussian.rotate_loadings(result.params))

    def _convert_to_attributes(self, density: MixtureDensity, dtype: np.dtype) -> dict[str, Any]:
        distribution, params = density
        arrays, covariance_dtype = distribution.unpack_params(params), distribution.select_dtype(params, dtype)
        return {
            "weights_": np.array(arrays["weights"], dtype),
            "means_": np.array(arrays["means"], dtype, order="C"),
            "loadings_": np.array(arrays["loadings"].swapaxes(1, 2), covariance_dtype, order="C"),
            "noise_variances_": np.array(arrays["covariances"], covariance_dtype, order="C"),
        }

    def _convert_from_attributes(self, edited: list[str]) -> MixtureDensity:
        if np.ndim(self.means_) != 2 or not np.size(self.means_):
            raise ValueError(f"means_ must have shape (n_components, n_features), not {np.shape(self.means_)}")
        if "_density" in self.__dict__:
            distribution = self._density.distribution
        else:
            self._check_arguments()
            distribution = self._make_distribution(np.shape(self.means_)[1])
        shape = len(self.weights_), distribution.n_features
        arrays = {
            "weights": validate_weights("weights_", self.weights_, shape[0]),
            "means": validate_array("means_", self.means_, shape),
            "covariances": validate_array("noise_variances_", self.noise_variances_, shape),
            "loadings": validate_array("loadings_", self.loadings_, (*shape, distribution.n_factors)).swapaxes(1, 2),
        }
        if (minimum := arrays["covariances"].min()) <= 0:
            raise ValueError(f"noise_variances_ must be above 0, but has the value {minimum:g}")
        return MixtureDensity(distribution, distribution.pack_params(arrays, shape[0]))
