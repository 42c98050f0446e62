"""The base class of the mixtures: their public methods, and the hooks through which a subclass defines its model."""

import copy
import dataclasses
import functools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, DensityMixin, TransformerMixin
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import ConvergenceWarning

from ..algorithms.mixture.online import OnlineEMState
from ..algorithms.schedules import DEFAULT_EM_SCHEDULE, parse_learning_rate
from ..data.base import Source
from ..data.chunk import Chunk
from ..data.row_inputs import add_row_inputs, open_with_columns, split_row_inputs
from ..data.schema import InputSchema
from ..data.weights import WEIGHT_TYPES
from ..distributions.base import Distribution, NamedArrays, RowOutputName
from ..docstrings import EM_ENTRIES, fill_docstrings
from ..io.categories import ColumnCategories, decode_rows
from ..summaries.summary import Summary
from .base import Estimator
from .callbacks import monitor_fit
from .density import MixtureDensity, compute_fingerprints, prepare_density
from .fitted_model import FittedMixture, make_fitted_mixture
from .known_labels import encode_known_labels, record_labeled_rows
from .mixture_covariates import add_covariates, discard_covariates, encode_row_inputs, has_covariates
from .mixture_fit import check_observed, check_weights_ambiguity, fit_source, get_fixed_names, is_warm_start
from .mixture_state import export_mixture_state, import_mixture_state
from .small_batches import compute_small_batch_tails, evaluate_small_batch
from .validation import (
    Covariates,
    InputData,
    LearningRate,
    ParameterNames,
    Seed,
    check_choice,
    check_integer,
    check_number,
    make_generator,
    validate_weights,
)
lazy from ..algorithms.mixture.config import FitConfig
lazy from ..algorithms.mixture.fit import MixtureFitter
lazy from ..algorithms.mixture.runner import MixtureResult
lazy from .identifiability import warn_if_undetermined
lazy from .imputation import impute_input
lazy from .mixture_online import learn_source
lazy from .summarizing import summarize_rows

INIT_METHODS = ("kmeans", "k-means++", "random", "random_from_data")


def _copy_output_categories(estimator: BaseMixture) -> ColumnCategories | None:
    return copy.deepcopy(estimator._get_output_categories())  # the cache must not refer to `categories_`


@fill_docstrings(EM_ENTRIES)
class BaseMixture(
    CallbackSupportMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, Estimator, ABC
):
    """Base class of the mixtures. A subclass supplies the distribution and converts its parameters to attributes."""

    n_components: int
    random_state: Seed
    tol: float | str
    max_iter: int
    n_init: int
    init_params: str
    weights_init: ArrayLike | None
    warm_start: bool
    accelerate: bool
    refine: bool | str
    fixed: ParameterNames
    weight_type: str
    learning_rate: LearningRate
    weights_: np.ndarray
    weight_coef_: np.ndarray
    weight_intercept_: np.ndarray

    _fitted_attribute = "weights_"
    _parameter_attributes: ClassVar[tuple[str, ...]]  # the public attributes that define the parameters
    _init_arguments: ClassVar[dict[str, str]] = {"weights": "weights_init"}  # maps a parameter to its argument
    _column_type: ClassVar[str | None] = None  # the key of `FittedMixture.columns_by_type` that has all columns
    _supports_covariates: ClassVar[bool] = True

    _density: MixtureDensity
    _online_state: OnlineEMState
    _buffered_rows: Chunk  # the first rows of `partial_fit`, while fewer than `n_components`
    _draw_seed: int
    _n_draws: int

    # The model: every subclass defines some of these.

    @abstractmethod
    def _make_distribution(self, n_features: int) -> Distribution:
        """Return an unfitted distribution over `n_features` columns, configured from the constructor arguments."""

    @abstractmethod
    def _convert_from_attributes(self, edited: list[str]) -> MixtureDensity:
        """Validate the public attributes, and return the density that they define. The user changed `edited`."""

    def _convert_to_attributes(self, density: MixtureDensity, dtype: np.dtype) -> dict[str, Any]:
        """Return the public attributes that describe `density`, by name, for input of type `dtype`."""
        return {f"{name}_": array.copy() for name, array in density.distribution.unpack_params(density.params).items()}

    def _get_input_flags(self) -> dict[str, Any]:
        return {"allows_missing": True}

    def _check_arguments(self) -> None:
        check_integer("n_components", self.n_components, 1)
        check_integer("max_iter", self.max_iter, 0)
        check_integer("n_init", self.n_init, 1)
        if self.tol != "auto":
            check_number("tol", self.tol)
        check_choice("init_params", self.init_params, INIT_METHODS)
        check_choice("refine", self.refine, ("auto", True, False))
        check_choice("accelerate", self.accelerate, (True, False))
        check_choice("weight_type", self.weight_type, WEIGHT_TYPES)
        for name in get_fixed_names(self):
            check_choice("fixed", name, self._init_arguments)
            if getattr(self, self._init_arguments[name]) is None:
                raise ValueError(f"fixed includes {name!r}, so {self._init_arguments[name]} must not be None")
        if get_fixed_names(self) and self.refine not in ("auto", False):
            raise ValueError(f"refine=True moves components, so it can't be combined with fixed={self.fixed!r}")

    def _get_initial_params(self, distribution: Any) -> NamedArrays:
        """Return the validated `*_init` arguments that are not None, by field name."""
        if self.weights_init is None:
            return {}
        return {"weights": validate_weights("weights_init", self.weights_init, self.n_components)}

    def _select_params(self, params: NamedArrays, names: tuple[str, ...]) -> NamedArrays:
        """Return the entries of `params` that `names`, the values of the `fixed` argument, refer to."""
        return {name: params[name] for name in names}

    def _count_component_parameters(self, density: MixtureDensity) -> dict[str, int]:
        """Return the parameter count for each name that `fixed` accepts, except "weights"."""
        return density.distribution.count_parameters_by_field(len(density.params))

    def _get_columns_by_type(self) -> Mapping[str, Sequence[int]]:
        return {self._column_type: range(self.n_features_in_)} if self._column_type else {}

    def _get_center_values(self) -> Any:
        """Return the centers that summaries and plots show, or None."""
        return self.__dict__.get("means_")

    def _get_output_categories(self) -> ColumnCategories | None:
        """Return the column descriptions with which `decode_rows` converts outputs, or None if they stay numeric."""
        return None

    # The fit: hooks of `mixture_fit`, `mixture_online` and `mixture_state`.

    def _configure_fit(self, config: FitConfig) -> None:
        """Modify `config` before a fit."""

    def _adjust_result(self, fitter: MixtureFitter, result: MixtureResult) -> MixtureResult:
        """Return `result` with the objective that the attributes report."""
        return result

    def _make_public_density(self, density: MixtureDensity) -> MixtureDensity:
        """Return the density that predictions evaluate, given the one that EM maximized."""
        return density

    def _get_online_state(self, density: MixtureDensity) -> OnlineEMState:
        """Return the `partial_fit` state for `density`. Edited attributes replace the statistics of all rows so far."""
        if density is self._density:
            return self._online_state
        distribution, params = density
        stats = distribution.convert_to_statistics(params)
        return self._online_state._replace(distribution=distribution, params=params, stats=stats, summary=None)

    def _restore_distribution(self, state: dict[str, Any]) -> Any:
        distribution = self._make_distribution(self.n_features_in_)
        distribution.restore_state(state)
        return distribution

    def _check_restored_params(self) -> None:
        """Raise ValueError if the loaded parameters are invalid."""
        self._convert_from_attributes([])

    def _export_state(self) -> dict[str, Any]:
        return export_mixture_state(self)

    def _import_state(self, state: dict[str, Any]) -> None:
        import_mixture_state(self, state)

    # The fitted state.

    def _set_density(self, density: MixtureDensity, dtype: np.dtype) -> None:
        """Store `density`, set its public attributes, and record their fingerprints."""
        self._density, self._cache_slot.cache = self._make_public_density(density), None
        self.__dict__.update(self._convert_to_attributes(self._density, dtype))
        self._attribute_fingerprints = compute_fingerprints(self.__dict__, self._parameter_attributes)

    def _get_density(self) -> MixtureDensity:
        """Return the stored density, or one rebuilt from the public attributes if the user changed them."""
        return self._get_cached(prepare_density)[0]

    @property
    def _n_features_out(self) -> int:
        distribution, params = self._get_density()
        return len(params) + distribution.has_noise

    def _get_fitted_model(self) -> FittedMixture:
        """Return the model that the current attributes define, at its mean weights if the fit had covariates."""
        return self._get_cached(make_fitted_mixture).replace_reporter(self.__dict__.get("_on_unseen"))

    def _get_conditional_model(self) -> FittedMixture:
        """Return the model for sources that end with the fit's covariates, if it had any."""
        model = self._get_fitted_model()
        if not has_covariates(self):
            return model
        distribution, params = add_covariates(self, MixtureDensity(model.distribution, model.params))
        return dataclasses.replace(model, distribution=distribution, params=params)

    def _make_schema(self, **fields: Any) -> InputSchema:
        schema = super()._make_schema(**fields)
        if not (names := self.__dict__.get("covariate_columns_")):
            return schema
        return dataclasses.replace(schema, excluded_columns=[*schema.excluded_columns, *names], covariate_columns=names)

    def _reset_draw_seed(self, rng: np.random.Generator) -> None:
        """Draw the seed of `sample` from `rng`, and reset its call count."""
        self._draw_seed, self._n_draws = int(rng.integers(2**62)), 0

    def _ensure_draw_seed(self) -> None:
        if "_draw_seed" not in self.__dict__:  # the attributes were assigned without a fit
            self._reset_draw_seed(make_generator(self.random_state))

    def _open_source(self, X: Any, sample_weight: Any = None, labels: Any = None, **flags: bool) -> Source:
        if is_new := flags.get("reset", False):
            discard_covariates(self)
        X, columns = encode_row_inputs(self, X, flags.pop("may_add_covariates", is_new))
        source = open_with_columns(functools.partial(super()._open_source, X, sample_weight, **flags), columns, labels)
        if sample_weight is not None:
            source.weight_type = self.weight_type
            if self.weight_type == "auto" and not self._is_discrete:
                check_weights_ambiguity(source)
        return source

    def _open_for_prediction(
        self, X: InputData, sample_weight: ArrayLike | None = None, single_pass: bool = True, is_marginal: bool = False
    ) -> tuple[FittedMixture, Source]:
        """Return the fitted model, and X opened under its schema. If `is_marginal`, both are without covariates."""
        model = self._get_fitted_model() if is_marginal else self._get_conditional_model()
        if isinstance(X, Source):
            return model, X
        X, columns = split_row_inputs(X)[:2] if is_marginal else encode_row_inputs(self, X)
        open_source = functools.partial(model.schema.open_source, X, sample_weight, single_pass=single_pass)
        source = open_with_columns(open_source, columns)
        if sample_weight is not None:
            source.weight_type = self.weight_type
        return model, source

    def _evaluate_rows(self, X: InputData, output: RowOutputName) -> np.ndarray:
        """Return the labels, probabilities or log-likelihoods of the rows of X, as `output` selects."""
        rows = self._get_small_batch(X)
        if rows and not has_covariates(self):
            return evaluate_small_batch(self._get_density(), X, rows, output)
        with self._limit_threads():
            model, source = self._open_for_prediction(X)
            return model.evaluate_rows(source, output)

    # The public methods.

    @property
    def odds_ratios_(self) -> np.ndarray:
        """After a fit with covariates, the factor by which one unit of each multiplies the odds against component 0."""
        with np.errstate(over="ignore"):
            return np.exp(self.weight_coef_)

    def fit(
        self,
        X: InputData,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        labels: ArrayLike | None = None,
        covariates: Covariates = None,
    ) -> Self:
        """Fit the mixture. NaN is a missing value.

        Parameters
        ----------
        {X, y, sample_weight, labels, covariates}

        Returns
        -------
        self
            This estimator.
        """
        self._check_arguments()
        with monitor_fit(self, X, y, sample_weight), self._guard_fit():
            is_new = not is_warm_start(self) or "n_features_in_" not in self.__dict__
            known_labels = encode_known_labels(self, labels, is_new)
            X = add_row_inputs(X, covariates)
            source = self._open_source(X, sample_weight, known_labels, reset=is_new, may_add_covariates=True)
            check_observed(self, source)
            record_labeled_rows(self, known_labels, is_added=False)
            fit_source(self, source)
            if not self.converged_ and self.tol and self.n_iter_ >= self.max_iter > 0:
                message = f"EM did not converge in max_iter={self.max_iter} iterations. Increase max_iter or tol."
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
            warn_if_undetermined(self)
        return self

    def fit_predict(
        self,
        X: InputData,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        labels: ArrayLike | None = None,
        covariates: Covariates = None,
    ) -> np.ndarray:
        """Fit, and label the same rows.

        Parameters
        ----------
        {X, y, sample_weight, labels, covariates}

        Returns
        -------
        ndarray of shape (n_samples,)
            Each row's known component, or else its most probable one.
        """
        predicted = self.fit(X, sample_weight=sample_weight, labels=labels, covariates=covariates).predict(
            X, covariates=covariates
        )
        known = encode_known_labels(self, labels)
        return predicted if known is None else np.where(known >= 0, known, predicted)

    def partial_fit(
        self, X: InputData, y: object = None, sample_weight: ArrayLike | None = None, *, labels: ArrayLike | None = None
    ) -> Self:
        """Learn from one more batch of rows, of any size. The result is close to that of `fit` on all rows so far.

        Each chunk of X gets one step of stepwise EM at `learning_rate`. A bounded sample of the rows, which is never
        saved or pickled, is refitted when the row count doubles or the rows stop matching the model, so a cluster that
        appears late gets a component. Components keep their indices.

        Parameters
        ----------
        {X, y, sample_weight, labels}

        Returns
        -------
        self
            This estimator.
        """
        self._check_arguments()
        if has_covariates(self):
            raise ValueError("partial_fit can't continue a fit with covariates. Call fit, with a scan for large data.")
        schedule = parse_learning_rate(DEFAULT_EM_SCHEDULE if self.learning_rate is None else self.learning_rate)
        with self._guard_fit():
            is_first = "n_features_in_" not in self.__dict__
            known_labels = encode_known_labels(self, labels, is_first)
            source = self._open_source(X, sample_weight, known_labels, reset=is_first, is_partial=True)
            record_labeled_rows(self, known_labels, is_added=True)
            learn_source(self, source, schedule)
        return self

    def predict(self, X: InputData, *, covariates: Covariates = None) -> np.ndarray:
        """Return each row's most probable component.

        Parameters
        ----------
        {X, covariates}

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels; -1 is noise.
        """
        return self._evaluate_rows(add_row_inputs(X, covariates), "labels")

    def predict_proba(self, X: InputData, *, covariates: Covariates = None) -> np.ndarray:
        """Return each row's posterior probability for each component.

        Parameters
        ----------
        {X, covariates}

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Each row sums to 1. A noise component adds a last column.
        """
        return self._evaluate_rows(add_row_inputs(X, covariates), "probabilities")

    def transform(self, X: InputData, *, covariates: Covariates = None) -> np.ndarray:
        """Return the responsibilities as features: the result of `predict_proba`, in the container of `set_output`.

        Parameters
        ----------
        {X, covariates}

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Each row sums to 1. A noise component adds a last column.
        """
        return self.predict_proba(add_row_inputs(X, covariates))

    def fit_transform(
        self,
        X: InputData,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        covariates: Covariates = None,
        **arguments: Any,
    ) -> np.ndarray:
        """Fit, and return the responsibilities of the same rows.

        Parameters
        ----------
        {X, y, sample_weight, covariates}
        **arguments : dict
            Further arguments of `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The result of `transform(X)`.
        """
        X = add_row_inputs(X, covariates)
        return self.fit(X, y, sample_weight, **arguments).predict_proba(X)

    def estimate_log_prob(self, X: InputData, y: ArrayLike | None = None) -> np.ndarray:
        """Return each row's log-density under each component, without the component's weight.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_samples,), default=None
            The response, which only a `RegressionMixture` takes.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Log-densities, with missing values integrated out. A noise component has no column.
        """
        with self._limit_threads():
            model, source = self._open_for_prediction(self._join_response(X, y), is_marginal=True)
            return model.compute_log_probs(source)

    def score_samples(self, X: InputData, *, covariates: Covariates = None) -> np.ndarray:
        """Return each row's log-likelihood, with missing values integrated out.

        Parameters
        ----------
        {X, covariates}

        Returns
        -------
        ndarray of shape (n_samples,)
            Log-densities. Rows with different missing columns are not comparable; see `tail_probability`.
        """
        return self._evaluate_rows(add_row_inputs(X, covariates), "scores")

    def tail_probability(self, X: InputData) -> np.ndarray:
        """Return an outlier score for each row that is comparable across patterns of missing values.

        For new rows from the distribution of the training rows it is uniform between 0 and 1, so a threshold of 0.01
        flags 1% of them. It allows for estimation error, so fewer of the training rows are flagged. A category that
        the fit has not seen is at least as anomalous as the rarest seen one. The probabilities are estimated from
        20,000 fixed draws, which are scored once for each pattern of missing values; below 0.0025 they are
        extrapolated.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,)
            The probability that a new row has at most this row's density, in its observed columns.
        """
        if rows := self._get_small_batch(X):
            return compute_small_batch_tails(self._get_density(), rows)
        with self._limit_threads():
            return self._get_fitted_model().compute_tail_probabilities(X)

    def score(
        self, X: InputData, y: object = None, sample_weight: ArrayLike | None = None, *, covariates: Covariates = None
    ) -> float:
        """Return the mean log-likelihood of the rows.

        Parameters
        ----------
        {X, y, sample_weight, covariates}

        Returns
        -------
        float
            Higher is better.
        """
        with self._limit_threads():
            model, source = self._open_for_prediction(add_row_inputs(X, covariates), sample_weight)
            return model.compute_mean_score(source)

    def impute(self, X: InputData) -> Any:
        """Replace each missing value by its conditional mean, given the rest of its row.

        In a `CategoricalMixture` or `MixedMixture`, a categorical column gets its most probable category instead, and
        a column of counts or with an integer type is rounded. A category that was not seen in the fit is replaced too,
        with a warning.

        Parameters
        ----------
        {X}

        Returns
        -------
        table of shape (n_samples, n_features)
            An imputed copy: a frame or Dask collection like X, or else an array, of objects if there are strings.
        """
        with self._limit_threads():
            model, source = self._open_for_prediction(X, is_marginal=True)
            return impute_input(self, X, source, model.impute_rows, self._get_output_categories())

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw random rows from the model. Every call returns new rows.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The rows, as objects unless all columns are numeric. A `RegressionMixture` adds y as a last column.
        labels : ndarray of shape (n_samples,)
            The component of each row.
        """
        distribution, params = self._get_density()
        check_integer("n_samples", n_samples, 1)
        self._ensure_draw_seed()
        rng = np.random.default_rng([self._draw_seed, self._n_draws])
        self._n_draws += 1
        with self._limit_threads():
            rows, components = distribution.sample_mixture(params, n_samples, rng)
        categories = self._get_cached(_copy_output_categories)
        return rows if categories is None else decode_rows(rows, categories), components

    def summary(
        self, X: InputData, sample_weight: ArrayLike | None = None, *, covariates: Covariates = None
    ) -> Summary:
        """Describe the clusters of X: their sizes, their statistics against all rows, and their discriminative columns.

        Sizes count each row in its most probable component, while means and category frequencies
        weight each row by its responsibilities. Missing values are skipped.

        Parameters
        ----------
        {X, sample_weight, covariates}

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and has `to_dict()`.

        Examples
        --------
        >>> X = np.array([[1.0, 5], [2, 6], [3, 4], [11, 6], [13, 4]])
        >>> summary = fastem.GaussianMixture(2, covariance_type="diag", random_state=0).fit(X).summary(X)
        >>> [cluster["size"] for cluster in summary.to_dict()["clusters"]]
        [3, 2]
        """
        return summarize_rows(self, add_row_inputs(X, covariates), None, sample_weight)[0]
