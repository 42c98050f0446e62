"""Mixtures for rows of counts: Bernoulli, binomial and Poisson."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..distributions.discrete import BinomialDistribution, PoissonDistribution
from ..docstrings import EM_ENTRIES, fill_docstrings
from .count_parameters import (
    build_count_mixture,
    check_count_arguments,
    convert_count_attributes,
    get_count_input_flags,
    get_initial_count_params,
    make_count_distribution,
    make_count_schema,
)
from .criteria import InformationCriteriaMixin
from .mixture import BaseMixture
from .validation import LearningRate, ParameterNames, Seed


@fill_docstrings(EM_ENTRIES)
class BinomialMixture(InformationCriteriaMixin, BaseMixture):
    """A mixture of independent binomial columns. NaN is a missing value, and X may be sparse.

    The likelihood includes the binomial coefficients.

    Parameters
    ----------
    {n_components}
    n_trials : int, or array-like of shape (n_features,), default=1
        The number of trials per count, for all columns or for each.
    probs_init : array-like of shape (n_components, n_features), default=None
        The initial probabilities.
    {weights_init}
    fixed : "weights", "probs" or both, default=None
        Parameters that keep their initial values.
    {smoothing}
    {tol, max_iter, n_init, init_params, accelerate, refine, weight_type, learning_rate, warm_start}
    {random_state, n_threads, verbose}

    Attributes
    ----------
    {weights_}
    probs_ : ndarray of shape (n_components, n_features)
        The probability of a success in one trial.
    {lower_bound_, history_, n_iter_, converged_, n_parameters_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> heads = np.array([[1.0], [0], [2], [1], [9], [9]])
    >>> fastem.BinomialMixture(2, n_trials=10, random_state=0).fit(heads).probs_.round(2)
    array([[0.1],
           [0.9]])
    """

    n_trials: Any
    smoothing: float | str
    probs_init: ArrayLike | None
    probs_: np.ndarray
    _distribution_class, _column_type, _is_discrete = BinomialDistribution, "binomial", True
    _parameter_attributes = "weights_", "probs_"
    _init_arguments: ClassVar = {"weights": "weights_init", "probs": "probs_init"}

    def __init__(
        self,
        n_components: int = 1,
        n_trials: ArrayLike = 1,
        *,
        probs_init: ArrayLike | None = None,
        weights_init: ArrayLike | None = None,
        fixed: ParameterNames = None,
        smoothing: float | str = "auto",
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "kmeans",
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

    _check_arguments, _get_input_flags, _make_schema = check_count_arguments, get_count_input_flags, make_count_schema
    _make_distribution, _get_initial_params = make_count_distribution, get_initial_count_params
    _convert_from_attributes = convert_count_attributes

    @classmethod
    def from_parameters(cls, weights: Any, probs: Any, /, **arguments: Any) -> Self:
        """Build a fitted model from its parameters, without data.

        Parameters
        ----------
        weights : array-like of shape (n_components,)
            The mixing weights, which sum to 1.
        probs : array-like of shape (n_components, n_features)
            The probabilities of a success in one trial.
        **arguments
            The constructor's other arguments.

        Returns
        -------
        BinomialMixture
            The model.
        """
        return build_count_mixture(cls, weights, probs, arguments)


@fill_docstrings(EM_ENTRIES)
class BernoulliMixture(InformationCriteriaMixin, BaseMixture):
    """A mixture of independent columns of 0 and 1. NaN is a missing value, and X may be sparse.

    Parameters
    ----------
    {n_components}
    probs_init : array-like of shape (n_components, n_features), default=None
        The initial probabilities.
    {weights_init}
    fixed : "weights", "probs" or both, default=None
        Parameters that keep their initial values.
    {smoothing}
    {tol, max_iter, n_init, init_params, accelerate, refine, weight_type, learning_rate, warm_start}
    {random_state, n_threads, verbose}

    Attributes
    ----------
    {weights_}
    probs_ : ndarray of shape (n_components, n_features)
        The probability of a 1.
    {lower_bound_, history_, n_iter_, converged_, n_parameters_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> X = np.array([[1.0, 1, 0]] * 6 + [[0, 0, 1]] * 2)
    >>> fastem.BernoulliMixture(2, random_state=0).fit(X).probs_.round(2)
    array([[1., 1., 0.],
           [0., 0., 1.]])
    """

    n_trials = 1
    smoothing: float | str
    probs_init: ArrayLike | None
    probs_: np.ndarray
    _distribution_class, _column_type, _is_discrete = BinomialDistribution, "binomial", True
    _parameter_attributes = "weights_", "probs_"
    _init_arguments: ClassVar = {"weights": "weights_init", "probs": "probs_init"}

    def __init__(
        self,
        n_components: int = 1,
        *,
        probs_init: ArrayLike | None = None,
        weights_init: ArrayLike | None = None,
        fixed: ParameterNames = None,
        smoothing: float | str = "auto",
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "kmeans",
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

    _check_arguments, _get_input_flags, _make_schema = check_count_arguments, get_count_input_flags, make_count_schema
    _make_distribution, _get_initial_params = make_count_distribution, get_initial_count_params
    _convert_from_attributes = convert_count_attributes

    @classmethod
    def from_parameters(cls, weights: Any, probs: Any, /, **arguments: Any) -> Self:
        """Build a fitted model from its parameters, without data.

        Parameters
        ----------
        weights : array-like of shape (n_components,)
            The mixing weights, which sum to 1.
        probs : array-like of shape (n_components, n_features)
            The probabilities of a 1.
        **arguments
            The constructor's other arguments.

        Returns
        -------
        BernoulliMixture
            The model.
        """
        return build_count_mixture(cls, weights, probs, arguments)


@fill_docstrings(EM_ENTRIES)
class PoissonMixture(InformationCriteriaMixin, BaseMixture):
    """A mixture of independent Poisson columns. NaN is a missing value, and X may be sparse.

    Parameters
    ----------
    {n_components}
    rates_init : array-like of shape (n_components, n_features), default=None
        The initial rates.
    {weights_init}
    fixed : "weights", "rates" or both, default=None
        Parameters that keep their initial values.
    {smoothing}
    {tol, max_iter, n_init, init_params, accelerate, refine, weight_type, learning_rate, warm_start}
    {random_state, n_threads, verbose}

    Attributes
    ----------
    {weights_}
    rates_ : ndarray of shape (n_components, n_features)
        The mean count.
    {lower_bound_, history_, n_iter_, converged_, n_parameters_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> visits = np.array([[1.0], [3], [2], [2], [28], [32]])
    >>> fastem.PoissonMixture(2, random_state=0).fit(visits).rates_.round(1)
    array([[ 2.],
           [30.]])
    """

    smoothing: float | str
    rates_init: ArrayLike | None
    rates_: np.ndarray
    _distribution_class, _column_type, _is_discrete = PoissonDistribution, "poisson", True
    _parameter_attributes = "weights_", "rates_"
    _init_arguments: ClassVar = {"weights": "weights_init", "rates": "rates_init"}

    def __init__(
        self,
        n_components: int = 1,
        *,
        rates_init: ArrayLike | None = None,
        weights_init: ArrayLike | None = None,
        fixed: ParameterNames = None,
        smoothing: float | str = "auto",
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "kmeans",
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

    _check_arguments, _get_input_flags, _make_schema = check_count_arguments, get_count_input_flags, make_count_schema
    _make_distribution, _get_initial_params = make_count_distribution, get_initial_count_params
    _convert_from_attributes = convert_count_attributes

    @classmethod
    def from_parameters(cls, weights: Any, rates: Any, /, **arguments: Any) -> Self:
        """Build a fitted model from its parameters, without data.

        Parameters
        ----------
        weights : array-like of shape (n_components,)
            The mixing weights, which sum to 1.
        rates : array-like of shape (n_components, n_features)
            The mean counts.
        **arguments
            The constructor's other arguments.

        Returns
        -------
        PoissonMixture
            The model.
        """
        return build_count_mixture(cls, weights, rates, arguments)
