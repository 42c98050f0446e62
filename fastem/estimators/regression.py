"""The mixture of regressions."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..algorithms.mixture.online import OnlineEMState
from ..data.base import Source
from ..data.categorical_input import CategoricalInput
from ..data.chunk import Chunk
from ..data.design import DesignSchema, DummyCoding
from ..data.factory import is_dask
from ..data.frames import is_numeric_frame
from ..data.row_inputs import add_row_inputs, select_leading_columns, split_row_inputs
from ..data.schema import InputSchema
from ..distributions.base import Distribution
from ..distributions.gaussian_regression import RegressionDistribution
from ..distributions.glm import GLMDistribution
from ..docstrings import EM_ENTRIES, fill_docstrings, parse_entries
from ..io.categories import decode_rows
from ..summaries.summary import Summary
from .callbacks import monitor_fit
from .categories import (
    CATEGORIES,
    get_categorical_columns,
    make_categorical_schema,
    open_encoded_source,
    open_initial_source,
    validate_sorted_categories,
)
from .criteria import InformationCriteriaMixin
from .density import MixtureDensity
from .elliptical import check_parameter_memory
from .fitted_model import FittedMixture
from .mixture import BaseMixture
from .mixture_fit import check_observed
from .regression_input import (
    Exposure,
    check_fitted_family,
    get_glm_class,
    get_predictor_categories,
    is_scalar,
    make_design_source,
    make_dummy_coding,
    select_exposure,
)
from .validation import (
    Covariates,
    InputData,
    LearningRate,
    Seed,
    check_choice,
    validate_array,
    validate_targets,
    validate_weights,
)
lazy from ..algorithms.mixture.fit import MixtureFitter
lazy from ..algorithms.mixture.runner import MixtureResult
lazy from .imputation import impute_chunk, impute_input

RESPONSE = parse_entries("""
y : array-like of shape (n_samples,)
    The response of each row. For the families "poisson" and "binomial", it is a count.
offset : float or array-like of shape (n_samples,), or None
    For the family "poisson": a term that is added to the logarithm of each mean, such as the logarithm of the row's
    exposure. None is 0.
n_trials : int or array-like of shape (n_samples,), or None
    For the family "binomial": the number of trials, of which y are successes. None is 1.
""")
REGRESSION_ATTRIBUTES = {"slopes": "coef_", "intercepts": "intercept_", "noises": "noise_variances_"}


def _predict_mean_responses(chunk: Chunk, distribution: Distribution, params: np.ndarray, exposure: Any) -> np.ndarray:
    priors = distribution.compute_prior_probabilities(chunk, params)
    if distribution.n_covariates:
        chunk = select_leading_columns(chunk, chunk.X.shape[1] - distribution.n_covariates)
    regression, params = distribution.remove_covariates(params)
    return regression.predict_responses(chunk, params, priors, exposure)


def _compute_priors(chunk: Chunk, distribution: Distribution, params: np.ndarray) -> np.ndarray:
    return np.ones((chunk.n_rows, 1)) * distribution.compute_prior_probabilities(chunk, params)


def _impute_predictors(chunk: Chunk, distribution: Distribution, params: np.ndarray, coding: DummyCoding) -> np.ndarray:
    return coding.collapse_rows(impute_chunk(chunk, distribution, params))


def _compute_predictor_log_likelihood(chunk: Chunk, distribution: Distribution, params: np.ndarray) -> float:
    return distribution.compute_predictor_log_likelihood(chunk, params)


@fill_docstrings(EM_ENTRIES, CATEGORIES, RESPONSE)
class RegressionMixture(InformationCriteriaMixin, BaseMixture):
    """A mixture of linear, Poisson or logistic regressions: each row follows one of several regressions.

    Likelihoods are those of y given X. A column of strings or with a categorical dtype is replaced by an indicator for
    each category but the first in sorted order. In a prediction, an unseen category is treated as missing.

    In the Gaussian family, a missing value in X is integrated out, under one Gaussian for all rows. The other families
    learn only from complete rows: an incomplete one has a likelihood of 1, and its prediction uses the column means.

    Parameters
    ----------
    {n_components}
    variance : {"free", "tied"}, default="free"
        Whether each component has a separate noise variance, or all share one. Only for the Gaussian family.
    family : {"gaussian", "poisson", "binomial"}, default="gaussian"
        The distribution of y. The coefficients describe its mean, the logarithm of its mean, or the log-odds of a
        success. If a predictor separates the responses, a very weak prior keeps them finite.
    categories : list of array-like or None, default=None
        The categories of each categorical column; None takes those in X, or in the first batch of `partial_fit`. Any
        other value in a fit raises ValueError.
    {tol, max_iter, n_init, init_params, weights_init, accelerate, refine, weight_type, learning_rate, warm_start}
    {random_state, n_threads, verbose}

    Attributes
    ----------
    {weights_}
    coef_ : ndarray of shape (n_components, n_coefficients)
        Each component's coefficients: one for each numeric column and each indicator, as in `coef_names_`.
    coef_names_ : list of str
        The name of each coefficient, such as "age" or "plan=pro".
    intercept_ : ndarray of shape (n_components,)
        Each component's intercept.
    noise_variances_ : ndarray of shape (n_components,)
        Each component's residual variance. Only for the Gaussian family.
    {categories_}
    {lower_bound_, history_, n_iter_, converged_, n_parameters_, n_features_in_, feature_names_in_}
    {excluded_columns_}

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (300, 1))
    >>> y = np.where(np.arange(300) < 200, 2, -3) * X[:, 0] + rng.normal(0, 0.1, 300)
    >>> fastem.RegressionMixture(2, random_state=0).fit(X, y).coef_.round(1)
    array([[ 2.],
           [-3.]])
    >>> counts = rng.poisson(np.exp(np.where(np.arange(300) < 200, 6 + X[:, 0], 3 - X[:, 0])))
    >>> fastem.RegressionMixture(2, family="poisson", random_state=0).fit(X, counts).intercept_.round(1)
    array([6., 3.])
    """

    variance: str
    family: str
    categories: Any
    categories_: list[np.ndarray]
    coef_: np.ndarray
    intercept_: np.ndarray
    noise_variances_: np.ndarray
    fixed, smoothing = None, "auto"  # the arguments of other mixtures that shared functions read
    _parameter_attributes: ClassVar = "weights_", *REGRESSION_ATTRIBUTES.values()

    def __init__(
        self,
        n_components: int = 1,
        variance: str = "free",
        *,
        family: str = "gaussian",
        categories: Sequence[ArrayLike] | None = None,
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_choice("variance", self.variance, ("free", "tied"))
        if get_glm_class(self) and self.variance != "free":
            raise ValueError(f"variance={self.variance!r} needs a noise variance, but family={self.family!r} has none")

    # The input.

    def _join_response(
        self, X: InputData, y: Any, offset: Exposure = None, n_trials: Exposure = None, covariates: Covariates = None
    ) -> Any:
        """Return X and its per-row inputs as one input. A `Source` already contains them."""
        if isinstance(X, Source) or "y" in split_row_inputs(X).columns:
            return X
        y = validate_targets(self, y)
        exposure = {
            name: y.astype(np.float64) * 0 + values if is_scalar(values) else values
            for name, values in select_exposure(self, offset, n_trials).items()
        }
        return add_row_inputs(X, covariates, y=y, **exposure)

    def _get_input_flags(self) -> dict[str, Any]:
        return {"allows_missing": True, "allows_strings": True}

    def _make_schema(self, **fields: Any) -> InputSchema:
        return DesignSchema(**vars(super()._make_schema(target_name=self.__dict__.get("target_", "y"), **fields)))

    def _get_schema(self) -> InputSchema:
        if get_categorical_columns(self):
            return make_categorical_schema(self)
        return self._make_schema(categories=[None] * self.n_features_in_)

    def _select_features(self, schema: InputSchema, X: Any, is_partial: bool) -> Any:
        """A frame of numbers keeps all columns, since a predictor such as a time may look like a row number."""
        schema = dataclasses.replace(schema, allows_strings=False) if is_numeric_frame(X) else schema
        return super()._select_features(schema, X, is_partial)

    def _get_columns_by_type(self) -> dict[str, list[int]]:
        return self.__dict__.get("_positions", {"categorical": []})

    def _open_categorical_input(self, raw_input: CategoricalInput, reset: bool) -> Source:
        """A boolean column is numeric, since it is its own indicator."""
        if not reset:
            return open_encoded_source(self, raw_input, rejects_unseen=True)
        typed = filter(raw_input.is_categorical, range(raw_input.n_features))
        self._positions = {
            "categorical": [j for j in typed if np.asarray(raw_input.native_categories[j]).dtype != bool]
        }
        source = open_initial_source(self, raw_input)
        if not make_dummy_coding(self).width:
            raise ValueError(f"X has only one category in each column, such as {self.categories_[0][0].item()!r}")
        return source

    def _open_source(self, X: Any, sample_weight: Any = None, labels: Any = None, **flags: bool) -> Source:
        if isinstance(X, Source):
            return X
        if not flags.get("reset"):
            check_fitted_family(self)
        source = super()._open_source(self._join_response(X, None), sample_weight, labels, **flags)
        if get_categorical_columns(self) and not flags.get("is_partial"):
            check_observed(self, source)  # while the indices are those of X
        return make_design_source(self, source, has_response=True)

    def _open_for_prediction(self, X: InputData, *arguments: Any, **options: Any) -> tuple[FittedMixture, Source]:
        model, source = super()._open_for_prediction(X, *arguments, **options)
        check_fitted_family(self)
        return model, source if source is X else make_design_source(self, source, "y" in split_row_inputs(X).columns)

    # The model.

    def _make_distribution(self, n_features: int) -> RegressionDistribution | GLMDistribution:
        glm_class = get_glm_class(self)
        n_predictors = n_features - (2 if glm_class else 1)
        description = f"{self.n_components} regressions with {n_predictors} columns"
        check_parameter_memory(self.n_components, n_features**2, description, "Use fewer columns.")
        return glm_class(n_predictors) if glm_class else RegressionDistribution(n_predictors, self.variance == "tied")

    def _restore_distribution(self, state: dict[str, Any]) -> RegressionDistribution | GLMDistribution:
        distribution = self._make_distribution(make_dummy_coding(self).width + (2 if get_glm_class(self) else 1))
        distribution.restore_state(state)
        return distribution

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"positions": self._get_columns_by_type()}

    def _import_state(self, state: dict[str, Any]) -> None:
        columns = [int(j) for j in state["positions"]["categorical"]] if "positions" in state else []
        self._positions, self.categories_ = {"categorical": columns}, self.__dict__.get("categories_", [])
        if columns != sorted(set(columns) & set(range(self.n_features_in_))) or len(columns) != len(self.categories_):
            raise ValueError(f"positions={self._positions} does not match n_features_in_ and categories_")
        validate_sorted_categories(self, self.categories_)
        super()._import_state(state)

    def _set_density(self, density: MixtureDensity, dtype: np.dtype) -> None:
        self.__dict__.pop("noise_variances_", None)  # an earlier fit may have had another family
        super()._set_density(density, dtype)

    def _make_public_density(self, density: MixtureDensity) -> MixtureDensity:
        """Return the density of y given X. For the Gaussian family, EM maximizes their joint density."""
        return MixtureDensity(density.distribution.make_conditional(), density.params)

    def _adjust_result(self, fitter: MixtureFitter, result: MixtureResult) -> MixtureResult:
        """Subtract the predictors' mean log-likelihood, so that the objective is that of y given X."""
        if get_glm_class(self):
            return result
        total = fitter.source.map_reduce(_compute_predictor_log_likelihood, fitter.distribution, result.params)
        offset = total / fitter.source.weight_and_count[0]
        return result._replace(objective=result.objective - offset, history=result.history - offset)

    def _get_online_state(self, density: MixtureDensity) -> OnlineEMState:
        # the density's distribution is the conditional one
        return super()._get_online_state(density)._replace(distribution=density.distribution)

    def _convert_to_attributes(self, density: MixtureDensity, dtype: np.dtype) -> dict[str, Any]:
        regressions = density.distribution.compute_regressions(density.params)
        if "noises" in regressions and density.distribution.shares_noise:  # they differ only by rounding errors
            regressions["noises"][:] = regressions["noises"].mean()
        attributes = {REGRESSION_ATTRIBUTES[name]: values for name, values in regressions.items()}
        return {"weights_": density.params[:, 0].copy()} | attributes

    def _convert_from_attributes(self, edited: list[str]) -> MixtureDensity:
        if "_density" not in self.__dict__:
            raise ValueError("A RegressionMixture must be fitted before its attributes are set")
        (distribution, params), n_components = self._density, len(self.weights_)
        regressions = {}
        for name, fitted in distribution.compute_regressions(params).items():
            attribute, shape = REGRESSION_ATTRIBUTES[name], (n_components, *fitted.shape[1:])
            minimum = 1e-300 if name == "noises" else -np.inf
            regressions[name] = validate_array(attribute, getattr(self, attribute), shape, minimum)
        weights = validate_weights("weights_", self.weights_, n_components)
        return MixtureDensity(distribution, distribution.make_params_from_regressions(params, weights, regressions))

    # The public methods.

    @property
    def coef_names_(self) -> list[str]:
        """The name of each column of `coef_`."""
        self._check_fitted()
        return self._get_schema().get_column_labels()[:-1]

    def fit(  # type: ignore[override]
        self,
        X: InputData,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: Exposure = None,
        n_trials: Exposure = None,
        labels: ArrayLike | None = None,
        covariates: Covariates = None,
    ) -> Self:
        """Fit the regressions.

        Parameters
        ----------
        {X, y, sample_weight, offset, n_trials, labels, covariates}

        Returns
        -------
        RegressionMixture
            This estimator.
        """
        with monitor_fit(self, X, y, sample_weight):
            return super().fit(
                self._join_response(X, y, offset, n_trials, covariates), None, sample_weight, labels=labels
            )

    def partial_fit(  # type: ignore[override]
        self,
        X: InputData,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: Exposure = None,
        n_trials: Exposure = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Learn a batch by stepwise EM, as `GaussianMixture.partial_fit` does.

        Parameters
        ----------
        {X, y, sample_weight, offset, n_trials, labels}

        Returns
        -------
        RegressionMixture
            This estimator.
        """
        return super().partial_fit(self._join_response(X, y, offset, n_trials), None, sample_weight, labels=labels)

    def fit_predict(  # type: ignore[override]
        self,
        X: InputData,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: Exposure = None,
        n_trials: Exposure = None,
        labels: ArrayLike | None = None,
        covariates: Covariates = None,
    ) -> np.ndarray:
        """Fit, and predict for the same rows.

        Parameters
        ----------
        {X, y, sample_weight, offset, n_trials, labels, covariates}

        Returns
        -------
        ndarray of shape (n_samples,)
            Each row's mean response.
        """
        inputs = {"offset": offset, "n_trials": n_trials, "covariates": covariates}
        return self.fit(X, y, sample_weight, labels=labels, **inputs).predict(X, **inputs)

    def predict(
        self, X: InputData, *, offset: Exposure = None, n_trials: Exposure = None, covariates: Covariates = None
    ) -> np.ndarray:
        """Return the expected response: the components' predictions, averaged with the mixture weights.

        Parameters
        ----------
        {X, offset, n_trials, covariates}

        Returns
        -------
        ndarray of shape (n_samples,)
            The mean of y for each row. For the family "binomial" with one trial, it is the probability of a success.
        """
        with self._limit_threads():
            exposure = select_exposure(self, offset, n_trials)
            scalar = next(filter(is_scalar, exposure.values()), None)
            model, source = self._open_for_prediction(
                add_row_inputs(X, covariates, **exposure if scalar is None else {})
            )
            return source.map_rows(_predict_mean_responses, model.distribution, model.params, scalar)

    def assign(
        self,
        X: InputData,
        y: ArrayLike,
        *,
        offset: Exposure = None,
        n_trials: Exposure = None,
        covariates: Covariates = None,
    ) -> np.ndarray:
        """Return each row's most probable component.

        Parameters
        ----------
        {X, y, offset, n_trials, covariates}

        Returns
        -------
        ndarray of shape (n_samples,)
            Each row's component.
        """
        return self._evaluate_rows(self._join_response(X, y, offset, n_trials, covariates), "labels")

    def predict_proba(
        self,
        X: InputData,
        y: ArrayLike | None = None,
        *,
        offset: Exposure = None,
        n_trials: Exposure = None,
        covariates: Covariates = None,
    ) -> np.ndarray:
        """Return each row's posterior probability for each component.

        Parameters
        ----------
        {X, y, offset, n_trials, covariates}

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Each row sums to 1. Without y, these are the mixture weights.
        """
        if y is None:
            with self._limit_threads():
                model, source = self._open_for_prediction(add_row_inputs(X, covariates))
                return source.map_rows(_compute_priors, model.distribution, model.params)
        return super().predict_proba(self._join_response(X, y, offset, n_trials, covariates))

    def score_samples(
        self,
        X: InputData,
        y: ArrayLike | None = None,
        *,
        offset: Exposure = None,
        n_trials: Exposure = None,
        covariates: Covariates = None,
    ) -> np.ndarray:
        """Return each row's log-likelihood.

        Parameters
        ----------
        {X, y, offset, n_trials, covariates}

        Returns
        -------
        ndarray of shape (n_samples,)
            The log-density of y given X. It is 0 without y, which scikit-learn's tools do not pass.
        """
        if y is None:
            warnings.warn("Without y there is nothing to score, so every log-likelihood is 0. Pass y.", stacklevel=2)
            return np.zeros_like(self.predict(X, covariates=covariates))
        return super().score_samples(self._join_response(X, y, offset, n_trials, covariates))

    def estimate_log_prob(
        self, X: InputData, y: ArrayLike | None = None, *, offset: Exposure = None, n_trials: Exposure = None
    ) -> np.ndarray:
        """Return the log-density of each response under each regression, without the component's weight.

        Parameters
        ----------
        {X, y, offset, n_trials}

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The log-densities of y given X.
        """
        return super().estimate_log_prob(self._join_response(X, y, offset, n_trials))

    def tail_probability(  # type: ignore[override]
        self, X: InputData, y: ArrayLike, *, offset: Exposure = None, n_trials: Exposure = None
    ) -> np.ndarray:
        """Return an outlier score for each response that is comparable across patterns of missing values in X.

        Parameters
        ----------
        {X, y, offset, n_trials}

        Returns
        -------
        ndarray of shape (n_samples,)
            The probability that the model draws a less likely response.
        """
        joined = self._join_response(X, y, offset, n_trials)
        return super().tail_probability(self._open_for_prediction(joined, is_marginal=True)[1])

    def score(  # type: ignore[override]
        self,
        X: InputData,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: Exposure = None,
        n_trials: Exposure = None,
        covariates: Covariates = None,
    ) -> float:
        """Return the mean log-likelihood of the rows.

        Parameters
        ----------
        {X, y, sample_weight, offset, n_trials, covariates}

        Returns
        -------
        float
            The mean log-density of y given X.
        """
        return super().score(self._join_response(X, y, offset, n_trials, covariates), None, sample_weight)

    def aic(  # type: ignore[override]
        self,
        X: InputData,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: Exposure = None,
        n_trials: Exposure = None,
        covariates: Covariates = None,
    ) -> float:
        """Akaike's information criterion.

        Parameters
        ----------
        {X, y, sample_weight, offset, n_trials, covariates}

        Returns
        -------
        float
            Lower is better.
        """
        return super().aic(self._join_response(X, y, offset, n_trials, covariates), sample_weight)

    def bic(  # type: ignore[override]
        self,
        X: InputData,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: Exposure = None,
        n_trials: Exposure = None,
        covariates: Covariates = None,
    ) -> float:
        """The Bayesian information criterion.

        Parameters
        ----------
        {X, y, sample_weight, offset, n_trials, covariates}

        Returns
        -------
        float
            Lower is better.
        """
        return super().bic(self._join_response(X, y, offset, n_trials, covariates), sample_weight)

    def icl(  # type: ignore[override]
        self,
        X: InputData,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: Exposure = None,
        n_trials: Exposure = None,
        covariates: Covariates = None,
    ) -> float:
        """BIC plus twice the entropy of the responsibilities.

        Parameters
        ----------
        {X, y, sample_weight, offset, n_trials, covariates}

        Returns
        -------
        float
            Lower is better.
        """
        return super().icl(self._join_response(X, y, offset, n_trials, covariates), sample_weight)

    def summary(  # type: ignore[override]
        self,
        X: InputData,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: Exposure = None,
        n_trials: Exposure = None,
        covariates: Covariates = None,
    ) -> Summary:
        """Describe each regression and its rows.

        Parameters
        ----------
        {X, y, sample_weight, offset, n_trials, covariates}

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and has `to_dict()`.
        """
        return super().summary(self._join_response(X, y, offset, n_trials, covariates), sample_weight)

    def impute(  # type: ignore[override]
        self, X: InputData, y: ArrayLike, *, offset: Exposure = None, n_trials: Exposure = None
    ) -> Any:
        """Replace each missing value in X by its conditional mean, given the rest of its row and y.

        A categorical column gets its most probable category. The families "poisson" and "binomial" use column means.

        Parameters
        ----------
        {X, y, offset, n_trials}

        Returns
        -------
        table of shape (n_samples, n_features)
            An imputed copy of X.
        """
        with self._limit_threads():
            model, source = self._open_for_prediction(self._join_response(X, y, offset, n_trials), is_marginal=True)
            imputed = source.map_rows(_impute_predictors, model.distribution, model.params, make_dummy_coding(self))
            categories = get_predictor_categories(self)
            if is_dask(X):
                return decode_rows(imputed, categories) if categories else imputed
            return impute_input(self, X, model.schema.open_source(X, single_pass=True), lambda _: imputed, categories)

    def sample(
        self, n_samples: int = 1, *, offset: Exposure = None, n_trials: Exposure = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw random predictors and their responses. Every call returns new rows.

        Numeric predictors are Gaussian, and categorical ones are independent of the others.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        {offset, n_trials}

        Returns
        -------
        rows : ndarray of shape (n_samples, n_features + 1)
            The predictors and then y, as objects unless all columns are numeric.
        labels : ndarray of shape (n_samples,)
            The component of each row.
        """
        rows, components = super().sample(n_samples)
        check_fitted_family(self)
        exposure, categories = select_exposure(self, offset, n_trials), get_predictor_categories(self)
        if not (exposure or categories):
            return rows, components
        (distribution, params), coding = self._get_density(), make_dummy_coding(self)
        rng = np.random.default_rng([self._draw_seed, self._n_draws, 1])
        X = coding.draw_categories(rows[:, : coding.width], distribution.get_predictor_means(params), rng)
        observed = np.column_stack([coding.expand_rows(X), np.zeros((n_samples, 1 + len(exposure)))])
        for name, values in exposure.items():
            observed[:, -1] = validate_array(name, values, () if is_scalar(values) else (n_samples,))
            distribution.check_responses(observed[:, -2], observed[:, -1], 0)
        distribution.condition_draws(rows, components, observed, params, rng)
        rows = np.column_stack([X, rows[:, coding.width]])
        return decode_rows(rows, [*categories, None]) if categories else rows, components
