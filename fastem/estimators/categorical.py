"""Latent class analysis."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.base import Source
from ..data.categorical_input import CategoricalInput
from ..data.schema import InputSchema
from ..distributions.base import NamedArrays
from ..distributions.categorical import CategoricalDistribution
from ..docstrings import EM_ENTRIES, fill_docstrings
from ..io.categories import ColumnCategories
from .categories import (
    CATEGORIES,
    check_category_memory,
    get_column_categories,
    make_categorical_distribution,
    make_categorical_schema,
    open_initial_source,
    open_subsequent_source,
    validate_probs,
    validate_sorted_categories,
)
from .criteria import InformationCriteriaMixin
from .density import MixtureDensity
from .mixture import BaseMixture
from .mixture_fit import initialize_from_density
from .validation import LearningRate, ParameterNames, Seed, validate_smoothing, validate_weights


@fill_docstrings(EM_ENTRIES, CATEGORIES)
class CategoricalMixture(InformationCriteriaMixin, BaseMixture):
    """A mixture of independent categorical columns, given as codes, strings or booleans. NaN and None are missing.

    A category that was not seen in the fit is treated as missing in every prediction, with one warning per call.
    `partial_fit` and a warm start add it to `categories_`.

    Parameters
    ----------
    {n_components, categories, probs_init, weights_init}
    fixed : "weights", "probs", both or None, default=None
        Parameters that keep their initial values.
    {smoothing, tol, max_iter, n_init, init_params, accelerate, refine, weight_type, learning_rate, warm_start}
    {random_state, n_threads, verbose}

    Attributes
    ----------
    {weights_, categories_, probs_, lower_bound_, history_, n_iter_, converged_, n_parameters_}
    {n_features_in_, feature_names_in_, excluded_columns_}

    See Also
    --------
    MixedMixture : For categorical columns together with continuous and count columns.

    Examples
    --------
    >>> answers = [["yes", "tea", "home"]] * 30 + [["no", "coffee", "work"]] * 20
    >>> model = fastem.CategoricalMixture(2, random_state=0).fit(answers)
    >>> model.impute([["no", None, "work"]]).tolist()
    [['no', 'coffee', 'work']]
    """

    categories: Any
    probs_init: Any
    smoothing: float | str
    categories_: list[np.ndarray]
    probs_: list[np.ndarray]
    _column_type, _is_discrete = "categorical", True
    _parameter_attributes = "weights_", "probs_", "categories_"
    _init_arguments: ClassVar = {"weights": "weights_init", "probs": "probs_init"}

    def __init__(
        self,
        n_components: int = 1,
        *,
        categories: Sequence[ArrayLike] | None = None,
        probs_init: Sequence[ArrayLike] | None = None,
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

    def _check_arguments(self) -> None:
        super()._check_arguments()
        validate_smoothing(self.smoothing)

    def _get_input_flags(self) -> dict[str, Any]:
        return {"allows_missing": True, "allows_strings": True, "is_all_categorical": True}

    def _make_schema(self, **fields: Any) -> InputSchema:
        return super()._make_schema(has_positional_arguments=self.categories is not None, **fields)

    def _get_schema(self) -> InputSchema:
        return make_categorical_schema(self)

    def _open_categorical_input(self, raw_input: CategoricalInput, reset: bool) -> Source:
        return open_initial_source(self, raw_input) if reset else open_subsequent_source(self, raw_input)

    def _get_output_categories(self) -> ColumnCategories:
        return get_column_categories(self)

    def _make_distribution(self, n_features: int) -> CategoricalDistribution:
        check_category_memory(self)
        return make_categorical_distribution(self)

    def _get_initial_params(self, distribution: CategoricalDistribution) -> NamedArrays:
        initial_params = super()._get_initial_params(distribution)
        if self.probs_init is not None:
            initial_params["probs"] = validate_probs("probs_init", self.probs_init, distribution, self.n_components)
        return initial_params

    def _convert_to_attributes(self, density: MixtureDensity, dtype: np.dtype) -> dict[str, Any]:
        weights, probs = density.distribution.unpack_params(density.params).values()
        return {
            "weights_": weights.copy(),
            "probs_": [column.copy() for column in density.distribution.split_by_column(probs)],
        }

    def _make_validated_density(self, suffix: str, weights: Any, probs: Any) -> MixtureDensity:
        """Validate `weights` and `probs` against `categories_`, and return the density.

        Error messages append `suffix` to the argument names.
        """
        self.categories_ = validate_sorted_categories(self, self.categories_)
        distribution, n_components = make_categorical_distribution(self), len(weights)
        if "_density" in self.__dict__:
            distribution.n_observations = self._density.distribution.n_observations
        arrays = {
            "weights": validate_weights("weights" + suffix, weights, n_components),
            "probs": validate_probs("probs" + suffix, probs, distribution, n_components),
        }
        return MixtureDensity(distribution, distribution.pack_params(arrays, n_components))

    def _convert_from_attributes(self, edited: list[str]) -> MixtureDensity:
        return self._make_validated_density("_", self.weights_, self.probs_)

    def _restore_distribution(self, state: dict[str, Any]) -> CategoricalDistribution:
        self._make_schema().check_feature_count(len(validate_sorted_categories(self, self.categories_)))
        return super()._restore_distribution(state)

    @classmethod
    def from_parameters(cls, weights: Any, probs: Any, categories: Any, **arguments: Any) -> Self:
        """Build a fitted model from its parameters, without data.

        Parameters
        ----------
        weights : array-like of shape (n_components,)
            The mixing weights, which sum to 1.
        probs : list of array-like
            For each column, the probabilities, of shape (n_components, n_categories).
        categories : list of array-like
            Each column's categories, sorted.
        **arguments : dict
            Further constructor arguments.

        Returns
        -------
        CategoricalMixture
            The model.
        """
        model = cls(len(weights), categories=categories, **arguments)
        model.categories_ = categories
        return initialize_from_density(model, model._make_validated_density("", weights, probs))
