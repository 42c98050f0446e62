"""The Gaussian mixture."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.base import Source
from ..distributions.base import NamedArrays
from ..distributions.covariances import COVARIANCE_TYPES, DecomposedCovariance
from ..distributions.gaussian import GaussianDistribution
from ..distributions.noise import NoisyDistribution
from ..distributions.noise_box import BoundingBox
from ..docstrings import EM_ENTRIES, fill_docstrings
from .access import clone_with_schema
from .criteria import InformationCriteriaMixin
from .density import MixtureDensity
from .elliptical import (
    ELLIPTICAL,
    GAUSSIAN_ATTRIBUTES,
    check_covariance_arguments,
    convert_to_gaussian_attributes,
    get_distribution_for_means,
    make_gaussian_distribution,
    validate_positive_definite,
)
from .fitted_model import FittedMixture
from .mixture import BaseMixture
from .mixture_covariates import has_covariates
from .mixture_fit import initialize_from_density
from .validation import (
    SUM_TOL,
    InputData,
    LearningRate,
    ParameterNames,
    Seed,
    check_choice,
    check_number,
    resolve_column_index,
    validate_array,
    validate_weights,
)
lazy from ..algorithms.mixture.adaptation import GaussianStatistics, adapt_params, compute_statistics


def _invert_precisions(name: str, precisions: Any, distribution: GaussianDistribution, n_components: int) -> np.ndarray:
    """Validate `precisions`, in scikit-learn's layout, and return one covariance per component."""
    storage = distribution.storage
    return storage.compute_precisions(
        storage.compute_whiteners(validate_positive_definite(name, precisions, distribution, n_components))
    )


def _validate_weights_and_noise(
    name: str, weights: Any, distribution: GaussianDistribution, n_components: int
) -> NamedArrays:
    """Return the normalized "weights" and, with a noise component, its weight "noise", which is 1 minus their sum."""
    if not distribution.has_noise:
        return {"weights": validate_weights(name, weights, n_components)}
    weights = validate_array(name, weights, (n_components,), 0, 1)
    if not 0 < weights.sum() < 1 + SUM_TOL:
        raise ValueError(f"{name} must sum to at most 1, not {weights.sum():.6g}")
    return {"weights": weights / weights.sum(), "noise": np.array(max(1 - weights.sum(), 0))}


@fill_docstrings(EM_ENTRIES, ELLIPTICAL)
class GaussianMixture(InformationCriteriaMixin, BaseMixture):
    """A mixture of Gaussians, fitted by EM. NaN is a missing value.

    Parameters
    ----------
    {n_components, covariance_type}
    noise : bool or float, default=False
        Add a uniform component for rows that belong to no cluster: True spreads it over the bounding box of the rows,
        without extreme values and widened in bounded or discrete columns, and a number is its volume. Its label is -1,
        and its probability is the last column.
    {tol, reg_covar, max_iter, n_init, init_params, weights_init, means_init}
    precisions_init : array-like, default=None
        The initial inverse covariances, shaped like `precisions_`.
    fixed : {"weights", "means", "covariances"} or several of them, default=None
        Parameters that keep their initial values.
    {accelerate, refine, weight_type, learning_rate, warm_start, random_state, n_threads, verbose, verbose_interval}

    Attributes
    ----------
    {weights_, means_, covariances_, precisions_, precisions_cholesky_}
    noise_weight_ : float
        The probability that a row is noise. With `weights_`, it sums to 1.
    noise_volume_ : float
        With `noise`, the volume of the uniform component.
    {lower_bound_, history_, n_iter_, converged_, n_parameters_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> X[:100] += 8
    >>> model = fastem.GaussianMixture(2, random_state=0).fit(X)
    >>> model.weights_.round(2)
    array([0.67, 0.33])
    >>> model.predict([[0, 0], [8, np.nan]])
    array([0, 1])
    """

    covariance_type: str
    reg_covar: float | str
    means_: np.ndarray
    covariances_: np.ndarray
    noise: bool | float
    _column_type, _has_small_batch_path = "gaussian", True
    _covariance_types: ClassVar = COVARIANCE_TYPES
    _parameter_attributes = (*GAUSSIAN_ATTRIBUTES, "noise_weight_")
    _init_arguments: ClassVar = {"weights": "weights_init", "means": "means_init", "covariances": "precisions_init"}

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        noise: bool | float = False,
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        fixed: ParameterNames = None,
        accelerate: bool = True,
        refine: bool | str = "auto",
        weight_type: str = "auto",
        learning_rate: LearningRate = None,
        warm_start: bool = False,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._store_arguments(locals())

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_covariance_arguments(self)
        if not isinstance(self.noise, bool | np.bool_):
            check_number("noise", self.noise, exclusive=True)

    def _make_distribution(self, n_features: int) -> GaussianDistribution:
        gaussian, is_flag = make_gaussian_distribution(self, n_features), isinstance(self.noise, bool | np.bool_)
        return NoisyDistribution(gaussian, None if is_flag else float(self.noise)) if self.noise else gaussian

    def _convert_to_attributes(self, density: MixtureDensity, dtype: np.dtype) -> dict[str, Any]:
        attributes, (distribution, params) = convert_to_gaussian_attributes(density, dtype), density
        self.__dict__.pop("noise_volume_", None)
        if not distribution.has_noise:
            return attributes | {"noise_weight_": 0.0}
        with np.errstate(over="ignore"):
            volume = distribution.volume or float(np.exp(distribution.log_widths.sum()))
        noise_weight = float(params[0, -1])
        weights = np.array(params[:, 0] * (1 - noise_weight), dtype)
        return attributes | {"weights_": weights, "noise_weight_": noise_weight, "noise_volume_": volume}

    def _get_initial_params(self, distribution: GaussianDistribution) -> NamedArrays:
        initial_params = super()._get_initial_params(distribution)
        if self.means_init is not None:
            initial_params["means"] = validate_array(
                "means_init", self.means_init, (self.n_components, distribution.n_features)
            )
        if self.precisions_init is not None:
            initial_params["covariances"] = _invert_precisions(
                "precisions_init", self.precisions_init, distribution, self.n_components
            )
        return initial_params

    def _get_edited_covariances(self, distribution: GaussianDistribution, edited: list[str]) -> np.ndarray:
        """Return the covariances from the first edited of `covariances_`, `precisions_cholesky_` and `precisions_`."""
        covariance_type, n_components, d = distribution.covariance_type, len(self.weights_), distribution.n_features
        name = next((name for name in GAUSSIAN_ATTRIBUTES[2:] if name in edited), "covariances_")
        value = getattr(self, name)
        if name == "covariances_":
            return validate_positive_definite(name, value, distribution, n_components)
        if name == "precisions_cholesky_":
            factors = covariance_type.convert_from_public(
                validate_array(name, value, covariance_type.get_public_shape(n_components, d)), n_components, d
            )
            value = covariance_type.convert_to_public(
                covariance_type.storage.compute_precisions(covariance_type.storage.transpose_entries(factors))
            )
        return _invert_precisions(name, value, distribution, n_components)

    def _convert_from_attributes(self, edited: list[str]) -> MixtureDensity:
        distribution, n_components = get_distribution_for_means(self, "means_", self.means_), len(self.weights_)
        arrays = _validate_weights_and_noise("weights_", self.weights_, distribution, n_components) | {
            "means": validate_array("means_", self.means_, (n_components, distribution.n_features)),
            "covariances": self._get_edited_covariances(distribution, edited),
        }
        return MixtureDensity(distribution, distribution.pack_params(arrays, n_components))

    @classmethod
    def from_parameters(cls, weights: Any, means: Any, covariances: Any, **arguments: Any) -> Self:
        """Build a fitted model from its parameters, without data.

        Parameters
        ----------
        weights : array-like of shape (n_components,)
            The mixing weights, which sum to 1. With `noise`, the noise weight is 1 minus their sum.
        means : array-like of shape (n_components, n_features)
            Each component's mean.
        covariances : array-like
            Shaped like `covariances_`.
        **arguments : dict
            Further constructor arguments.

        Returns
        -------
        GaussianMixture
            A fitted model.
        """
        model = cls(len(np.atleast_1d(means)), **arguments)
        distribution, n_components = get_distribution_for_means(model, "means", means), model.n_components
        model._check_arguments()
        if model.noise is True:
            raise ValueError("noise=True needs the bounding box of the data, so here noise must be a volume")
        arrays = _validate_weights_and_noise("weights", weights, distribution, n_components) | {
            "means": validate_array("means", means, (n_components, distribution.n_features)),
            "covariances": validate_positive_definite("covariances", covariances, distribution, n_components),
        }
        if distribution.has_noise:
            deviations = np.sqrt(distribution.storage.get_diagonal(arrays["covariances"]))
            distribution = distribution.copy_with_box(
                BoundingBox((arrays["means"] - deviations).min(0), (arrays["means"] + deviations).max(0))
            )
        return initialize_from_density(
            model, MixtureDensity(distribution, distribution.pack_params(arrays, n_components))
        )

    def _open_for_statistics(self, X: InputData, sample_weight: ArrayLike | None) -> tuple[FittedMixture, Source]:
        if has_covariates(self):
            raise ValueError(
                "compute_statistics and adapt need constant weights, but the model was fitted with the covariates "
                f"{self.covariate_names_.tolist()}. Fit it with covariates=None."
            )
        return self._open_for_prediction(X, sample_weight)

    def compute_statistics(self, X: InputData, sample_weight: ArrayLike | None = None) -> GaussianStatistics:
        """Return the sums over the rows of 1, x and x x', weighted by each component's responsibility.

        A missing value contributes its conditional moments. The responsibility of a noise component is omitted.

        Parameters
        ----------
        {X, sample_weight}

        Returns
        -------
        GaussianStatistics
            The named tuple `(counts, sums, second_moments)` of float64 arrays, whose first axis is the component.

        Examples
        --------
        >>> model = fastem.GaussianMixture.from_parameters([0.5, 0.5], [[0], [50]], [1, 1], covariance_type="spherical")
        >>> model.compute_statistics([[1], [2], [49]]).sums.round(6).tolist()
        [[3.0], [49.0]]
        """
        with self._limit_threads():
            model, source = self._open_for_statistics(X, sample_weight)
            return compute_statistics(source, model.distribution, model.params)

    def adapt(
        self,
        X: InputData,
        relevance: float = 16,
        parameters: ParameterNames = "means",
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Return a new model that is adapted to X by one step of MAP estimation, with this model as the prior.

        A component with the total responsibility n moves the fraction n / (n + relevance) of the way to the estimate
        from X alone. Components keep their indices, covariances their type, and any noise component is unchanged.

        Parameters
        ----------
        {X}
        relevance : float, default=16
            The weight of each component's prior, in rows.
        parameters : {"weights", "means", "covariances"} or several of them, default="means"
            The parameters to adapt.
        {sample_weight}

        Returns
        -------
        GaussianMixture
            A fitted model with the same arguments and columns.

        Examples
        --------
        >>> model = fastem.GaussianMixture.from_parameters([0.5, 0.5], [[0], [50]], [1, 1], covariance_type="spherical")
        >>> model.adapt([[1], [2]], relevance=2).means_.round(6).tolist()
        [[0.75], [50.0]]
        """
        check_number("relevance", relevance)
        names: list[Any] = list(parameters) if isinstance(parameters, list | tuple | set | frozenset) else [parameters]
        for name in names or [parameters]:
            check_choice("parameters", name, ("weights", "means", "covariances"))
        with self._limit_threads():
            model, source = self._open_for_statistics(X, sample_weight)
            params = adapt_params(source, model.distribution, model.params, float(relevance), names)
        return initialize_from_density(clone_with_schema(self), MixtureDensity(model.distribution, params))

    def condition(self, columns: Any, values: Any) -> GaussianMixture:
        """Return the conditional mixture over the other columns, given the values of `columns`.

        Parameters
        ----------
        columns : int, str or a list of them
            The indices or names of the columns to condition on.
        values : float or array-like
            One value for each of `columns`.

        Returns
        -------
        GaussianMixture
            A fitted model of the other columns.
        """
        (distribution, params), names = self._get_density(), getattr(self, "feature_names_in_", None)
        indices = [
            resolve_column_index(column, self.n_features_in_, names)
            for column in np.atleast_1d(np.array(columns, object))
        ]
        if len(set(indices)) < len(indices) or len(indices) == self.n_features_in_:
            raise ValueError(f"columns must name each column at most once, and leave at least one, but is {columns!r}")
        row = np.full(self.n_features_in_, np.nan)
        row[indices] = validate_array("values", np.atleast_1d(values), (len(indices),))
        covariance_type = self.covariance_type
        # Conditioning breaks the constraints that the covariances share.
        if isinstance(distribution.covariance_type, DecomposedCovariance):
            covariance_type = "full" if distribution.is_matrix else "diag"
        conditional, conditional_params = distribution.condition_on_row(params, row, COVARIANCE_TYPES[covariance_type])
        model = GaussianMixture(len(params), covariance_type=covariance_type, n_threads=self.n_threads)
        model.noise = conditional.has_noise and conditional.volume
        model.random_state = self.random_state
        if names is not None:
            model.feature_names_in_ = names[np.isnan(row)]
        return initialize_from_density(model, MixtureDensity(conditional, conditional_params))
