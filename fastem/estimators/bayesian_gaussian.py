"""The variational Gaussian mixture."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..algorithms.mixture.config import FitConfig
from ..distributions.base import Distribution
from ..distributions.covariances import COVARIANCE_TYPES, DecomposedCovariance
from ..distributions.gaussian import GaussianDistribution
from ..distributions.variational import (
    PRIOR_KEYS,
    VariationalDistribution,
    VariationalPrior,
    estimate_prior_degrees,
    estimate_prior_scale,
)
from ..docstrings import EM_ENTRIES, fill_docstrings
from .density import MixtureDensity
from .elliptical import (
    ELLIPTICAL,
    GAUSSIAN_ATTRIBUTES,
    check_covariance_arguments,
    convert_to_gaussian_attributes,
    make_gaussian_distribution,
    validate_positive_definite,
)
from .mixture import BaseMixture
from .mixture_fit import is_warm_start
from .validation import LearningRate, Seed, check_choice, check_number, validate_array

WEIGHT_PRIORS = "dirichlet_process", "dirichlet_distribution"


def _validate_or_default(name: str, value: float | None, default: float, lower_bound: float = 0.0) -> float:
    """Return `default` if `value` is None, else `value`, which must exceed `lower_bound`."""
    if value is None:
        return default
    check_number(name, value, lower_bound, exclusive=True)
    return float(value)


@fill_docstrings(EM_ENTRIES, ELLIPTICAL)
class BayesianGaussianMixture(BaseMixture):
    """A Gaussian mixture with priors, fitted by variational EM. Redundant components get a weight near zero.

    Parameters
    ----------
    n_components : int, default=1
        The maximum number of components.
    covariance_type : {"full", "tied", "diag", "spherical", "tied-diag", "tied-spherical"}, default="full"
        Or mclust's name for one of these. Its eight other covariance types have no conjugate prior.
    {tol, reg_covar, max_iter, n_init, init_params}
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}, default="dirichlet_process"
        The weights' prior: stick-breaking, or a symmetric Dirichlet distribution.
    weight_concentration_prior : float, default=None
        None is 1 / n_components. Lower values favor fewer components.
    mean_precision_prior : float, default=None
        None is a value low enough for the prior to span all clusters, which is 1 for a single cluster. With a
        `covariance_prior`, None is 1.
    mean_prior : array-like of shape (n_features,), default=None
        None is the mean of X.
    degrees_of_freedom_prior : float, default=None
        With a `covariance_prior`, None is n_features. Otherwise it is 1 for diagonal and spherical types, and
        n_features for matrices; "full" raises that up to n_features² / 10 if the clusters' covariances are alike.
        For matrices it must exceed n_features - 1. For other types, a lower value gives each precision a Gamma prior.
    covariance_prior : array-like or float, default=None
        Shaped like one component's covariance. None is the covariance of a typical cluster in a preliminary fit, times
        the prior's degrees of freedom, so that the expected precision is that cluster's.
    {weights_init, accelerate, refine, weight_type}
    {learning_rate, warm_start, random_state, n_threads, verbose, verbose_interval}

    Attributes
    ----------
    {weights_, means_, covariances_, precisions_, precisions_cholesky_}
    weight_concentration_, mean_precision_, degrees_of_freedom_ : ndarray
        The posterior parameters, as in scikit-learn. Each prior is stored under its name with a trailing underscore.
    lower_bound_ : float
        The evidence lower bound with all its constants, divided by the number of rows.
    {history_, n_iter_, converged_, n_features_in_, feature_names_in_}

    Notes
    -----
    `score_samples` and `sample` use the posterior predictive distribution, a mixture of Student's t.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> X[:100] += 8
    >>> fastem.BayesianGaussianMixture(5, random_state=0).fit(X).weights_.round(1)
    array([0.7, 0.3, 0. , 0. , 0. ])
    """

    covariance_type: str
    reg_covar: float | str
    means_: np.ndarray
    covariances_: np.ndarray
    weight_concentration_prior_type: str
    weight_concentration_prior: float | None
    mean_precision_prior: float | None
    mean_prior: ArrayLike | None
    degrees_of_freedom_prior: float | None
    covariance_prior: ArrayLike | None
    fixed = None
    _column_type, _has_small_batch_path = "gaussian", True
    _covariance_types: ClassVar = {
        name: covariance_type
        for name, covariance_type in COVARIANCE_TYPES.items()
        if not isinstance(covariance_type, DecomposedCovariance)
    }
    _supports_covariates = False
    _parameter_attributes = (
        *GAUSSIAN_ATTRIBUTES,
        "weight_concentration_",
        "mean_precision_",
        "degrees_of_freedom_",
    )

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "kmeans",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: ArrayLike | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = None,
        weights_init: ArrayLike | None = None,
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
        if (
            isinstance(self.covariance_type, str)
            and self.covariance_type in COVARIANCE_TYPES.keys() - self._covariance_types.keys()
        ):
            raise ValueError(
                f"covariance_type={self.covariance_type!r} has no conjugate prior, so a variational mixture can't "
                "fit it. Use GaussianMixture, or a covariance_type such as 'full', 'tied' or 'diag'."
            )
        super()._check_arguments()
        check_covariance_arguments(self)
        check_choice("weight_concentration_prior_type", self.weight_concentration_prior_type, WEIGHT_PRIORS)

    def _make_distribution(self, n_features: int) -> GaussianDistribution:
        return make_gaussian_distribution(self, n_features)

    def _resolve_degrees(self, distribution: GaussianDistribution, default: float) -> float:
        """Return the prior's degrees of freedom. With a `covariance_prior`, scikit-learn's replace `default`."""
        d = distribution.n_features
        return _validate_or_default(
            "degrees_of_freedom_prior",
            self.degrees_of_freedom_prior,
            default if self.covariance_prior is None else d,
            (d - 1) * distribution.is_matrix,
        )

    def _add_prior(self, distribution: Distribution, preliminary_params: np.ndarray) -> VariationalDistribution:
        """Return the Gaussian `distribution` combined with the prior.

        Prior arguments that are None are estimated from `preliminary_params`, or reused on a warm start.
        """
        assert isinstance(distribution, GaussianDistribution)
        d = distribution.n_features
        if is_warm_start(self):  # the lower bound is monotonic only under an unchanged prior
            previous = self._density.distribution.prior
            mean, covariance, mean_precision = previous.mean, previous.covariance, previous.mean_precision
            degrees = self._resolve_degrees(distribution, previous.degrees)
        else:
            mean, covariance, mean_precision = estimate_prior_scale(distribution, preliminary_params)
            degrees = self._resolve_degrees(
                distribution, estimate_prior_degrees(distribution, preliminary_params, covariance)
            )
            covariance *= degrees
        if self.mean_prior is not None:
            mean = validate_array("mean_prior", self.mean_prior, (d,))
        if self.covariance_prior is not None:
            prior_entry = self.covariance_prior if distribution.covariance_type.is_tied else [self.covariance_prior]
            covariance, mean_precision = (
                validate_positive_definite("covariance_prior", prior_entry, distribution, 1)[0],
                1.0,
            )
        prior = VariationalPrior(
            self.weight_concentration_prior_type == WEIGHT_PRIORS[0],
            _validate_or_default("weight_concentration_prior", self.weight_concentration_prior, 1 / self.n_components),
            _validate_or_default("mean_precision_prior", self.mean_precision_prior, mean_precision),
            mean,
            degrees,
            covariance,
            distribution.n_observations,
        )
        variational = VariationalDistribution(distribution, prior)
        if is_warm_start(self):
            variational.stick_order = self._density.distribution.stick_order
        return variational

    def _configure_fit(self, config: FitConfig) -> None:
        config.add_prior = self._add_prior

    def _convert_to_attributes(self, density: MixtureDensity, dtype: np.dtype) -> dict[str, Any]:
        distribution, params = density
        expected, prior, covariance_type = (
            distribution.compute_posterior(params),
            distribution.prior,
            distribution.covariance_type,
        )
        degrees, expected[:, 0] = expected[:, 0].copy(), distribution.compute_weights(params)
        covariance_prior = covariance_type.convert_to_public(prior.covariance[None])
        return convert_to_gaussian_attributes(
            MixtureDensity(distribution.make_point_estimate_distribution(), expected), dtype
        ) | {
            "weight_concentration_": distribution.compute_concentration(params),
            "mean_precision_": distribution.compute_mean_precisions(params),
            "degrees_of_freedom_": degrees[0] if covariance_type.is_tied else degrees,
            "weight_concentration_prior_": prior.concentration,
            "mean_precision_prior_": prior.mean_precision,
            "mean_prior_": prior.mean.copy(),
            "degrees_of_freedom_prior_": prior.degrees,
            "covariance_prior_": (covariance_prior if covariance_type.is_tied else covariance_prior[0]).copy(),
        }

    def _convert_from_attributes(self, edited: list[str]) -> MixtureDensity:
        raise ValueError(
            f"{edited[0]} was set, but a variational mixture's attributes describe its posterior and don't determine "
            "it. Use GaussianMixture.from_parameters to build a model from explicit parameters."
        )

    def _restore_distribution(self, state: dict[str, Any]) -> VariationalDistribution:
        gaussian, prior = (
            super()._restore_distribution(state),
            VariationalPrior(*(state["prior"][key] for key in PRIOR_KEYS)),
        )
        for name in ("concentration", "mean_precision", "degrees"):
            check_number(name, getattr(prior, name), exclusive=True)
        mean = validate_array("mean", prior.mean, gaussian.fields["means"])
        covariance = validate_array("covariance", prior.covariance, gaussian.fields["covariances"])
        distribution = VariationalDistribution(gaussian, prior._replace(mean=mean, covariance=covariance))
        distribution.stick_order = np.array(state.get("sticks", ()), np.intp)
        if not np.array_equal(np.sort(distribution.stick_order), np.arange(distribution.stick_order.size)):
            raise ValueError(
                f"sticks={distribution.stick_order.tolist()} is not a permutation of the component indices"
            )
        return distribution

    def _check_restored_params(self) -> None:
        if not np.isfinite(self.__dict__["precisions_"]).all():
            raise ValueError("the posterior is not positive definite")
