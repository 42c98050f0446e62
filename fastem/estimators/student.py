"""The Student-t mixture."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..distributions.base import NamedArrays
from ..distributions.covariances import COVARIANCE_TYPES
from ..distributions.student import StudentDistribution
from ..docstrings import EM_ENTRIES, fill_docstrings
from .criteria import InformationCriteriaMixin
from .density import MixtureDensity
from .elliptical import (
    ELLIPTICAL,
    check_covariance_arguments,
    convert_to_gaussian_attributes,
    get_distribution_for_means,
    make_gaussian_distribution,
    validate_positive_definite,
)
from .mixture import BaseMixture
from .validation import LearningRate, Seed, check_choice, check_number, validate_array, validate_weights

MIN_USER_DF = 0.1  # below this, random draws overflow


@fill_docstrings(EM_ENTRIES, ELLIPTICAL)
class StudentMixture(InformationCriteriaMixin, BaseMixture):
    """A mixture of Student's t distributions, whose heavy tails limit the influence of outliers on a cluster.

    Parameters
    ----------
    {n_components}
    df : float, "shared" or "free", default="shared"
        The degrees of freedom: a number, one estimate for all components, or one for each. Estimates lie between
        1, for Cauchy's tails, and 200, which is practically Gaussian.
    {covariance_type, tol, reg_covar, max_iter, n_init, init_params, weights_init, means_init, accelerate, refine}
    {weight_type, learning_rate, warm_start, random_state, n_threads, verbose}

    Attributes
    ----------
    {weights_, means_}
    scales_ : ndarray
        The scale matrices, shaped like `GaussianMixture.covariances_`. With `df` above 2, a component's covariance
        is its scale times df / (df - 2).
    df_ : ndarray of shape (n_components,)
        Each component's degrees of freedom.
    {lower_bound_, history_, n_iter_, converged_, n_parameters_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_t(3, (1000, 2))
    >>> X[:300] += 12
    >>> model = fastem.StudentMixture(2, random_state=0).fit(X)
    >>> model.weights_.round(1), model.df_.round()
    (array([0.7, 0.3]), array([4., 4.]))
    """

    covariance_type: str
    reg_covar: float | str
    means_: np.ndarray
    df: float | str
    means_init: ArrayLike | None
    scales_: np.ndarray
    df_: np.ndarray
    fixed = None
    _column_type, _has_small_batch_path = "gaussian", True
    _covariance_types: ClassVar = COVARIANCE_TYPES
    _parameter_attributes: ClassVar = "weights_", "means_", "scales_", "df_"

    def __init__(
        self,
        n_components: int = 1,
        df: float | str = "shared",
        covariance_type: str = "full",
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
        check_covariance_arguments(self)
        if isinstance(self.df, str):
            check_choice("df", self.df, ("shared", "free"))
        else:
            check_number("df", self.df, MIN_USER_DF)

    def _make_distribution(self, n_features: int) -> StudentDistribution:
        return StudentDistribution(make_gaussian_distribution(self, n_features), self.df)

    def _get_initial_params(self, distribution: StudentDistribution) -> NamedArrays:
        initial_params = super()._get_initial_params(distribution)
        if self.means_init is not None:
            initial_params["means"] = validate_array(
                "means_init", self.means_init, (self.n_components, distribution.n_features)
            )
        return initial_params

    def _convert_to_attributes(self, density: MixtureDensity, dtype: np.dtype) -> dict[str, Any]:
        attributes = convert_to_gaussian_attributes(density, dtype)
        student_attributes = {"scales_": attributes["covariances_"], "df_": density.params[:, -1].copy()}
        return {name: attributes[name] for name in ("weights_", "means_")} | student_attributes

    def _convert_from_attributes(self, edited: list[str]) -> MixtureDensity:
        distribution, n_components = get_distribution_for_means(self, "means_", self.means_), len(self.weights_)
        arrays = {
            "weights": validate_weights("weights_", self.weights_, n_components),
            "means": validate_array("means_", self.means_, (n_components, distribution.n_features)),
            "covariances": validate_positive_definite("scales_", self.scales_, distribution, n_components),
            "df": validate_array("df_", self.df_, (n_components,), MIN_USER_DF),
        }
        return MixtureDensity(distribution, distribution.pack_params(arrays, n_components))
