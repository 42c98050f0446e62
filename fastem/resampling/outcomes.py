"""A distal outcome by class, with the correction of Bolck, Croon and Hagenaars (2004) for classification error.

With proportional assignment, the classification error matrix is D = diag(1 / N_k) P'P for the responsibilities P. The
means under the BCH weights P D^-1 are therefore the least-squares coefficients of the outcome on P, whose sandwich
covariance includes the sampling error of D. Refits add the estimation error of P itself.
"""

import copy
import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
lazy import pandas as pd
lazy from scipy.special import chdtrc, ndtri

from ..algorithms.sampling import collect_or_sample_rows
from ..data.base import MemorySource, Source, add_tuples
from ..data.chunk import NO_WEIGHTS, Chunk
from ..data.covariates import compute_indicators, open_table, split_named_columns
from ..data.row_inputs import add_row_inputs, select_leading_columns
from ..docstrings import fill_docstrings
from ..estimators.access import get_fitted_model, join_row_inputs, limit_estimator_threads, open_prediction_source
from ..estimators.mixture import BaseMixture
from ..estimators.pipelines import apply_transformers, get_final_estimator
from ..estimators.validation import Covariates, InputData, Seed, make_generator
from ..summaries.accumulation import SLICE_ELEMENTS, iterate_slices
from ..summaries.moments import convert_to_dense
from .matching import match_clusters
from .mixtures import MixtureRefitter
from .populations import Population

N_REFITS = 100  # they estimate the smaller part of a variance, to within 15%
MIN_REFIT_ROWS, REFIT_ROWS_PER_PARAMETER = 5000, 20  # beyond these, the refits' variance is extrapolated as 1 / rows
MIN_CLASS_ROWS = 2  # a variance needs two rows
MAX_CONDITION_NUMBER = 1e10  # of the classification error matrix
ROUNDING_VARIANCE = 1e-26  # relative to the squared means; keeps the test defined if the outcome has no residual


@dataclass(eq=False)
class OutcomeComparison:
    """The result of `fastem.compare_outcome`.

    Attributes
    ----------
    means : ndarray of shape (n_components,) or (n_components, n_categories)
        Each class's mean outcome, or its proportion of each category. It is NaN for a class with under two rows.
    standard_errors : ndarray
        In the shape of `means`.
    p_value : float
        Of the Wald test that all classes have the same `means`.
    statistic : float
        The test's chi-squared statistic.
    df : int
        Its degrees of freedom.
    categories : ndarray of shape (n_categories,) or None
        The categories of the outcome, or None if it is numeric.
    """

    means: np.ndarray
    standard_errors: np.ndarray
    p_value: float
    statistic: float
    df: int
    categories: np.ndarray | None

    def to_frame(self) -> Any:
        """Return the estimates as a pandas frame.

        Returns
        -------
        DataFrame
            The columns "mean", "standard_error", and "low" and "high" for a 95% interval. The index is the cluster
            and, for a categorical outcome, the category.
        """
        index = pd.RangeIndex(len(self.means), name="cluster")
        if self.categories is not None:
            index = pd.MultiIndex.from_product([index, self.categories], names=["cluster", "category"])
        means, errors = self.means.ravel(), self.standard_errors.ravel()
        margins = ndtri(0.975) * errors
        return pd.DataFrame(
            {"mean": means, "standard_error": errors, "low": means - margins, "high": means + margins}, index
        )


class _OutcomeModel(NamedTuple):
    """A mixture at its mean weights. Its columns in a chunk are followed by the two of `_split_missing`."""

    distribution: Any
    params: np.ndarray
    categories: np.ndarray | None

    def compute_responsibilities(self, chunk: Chunk) -> np.ndarray:
        rows = select_leading_columns(chunk, self.distribution.n_features)
        return np.nan_to_num(
            self.distribution.evaluate_rows(self.distribution.mask_fill_values(rows), self.params, "probabilities")
        )

    def iterate_rows(self, chunk: Chunk) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the weights, responsibilities and outcome columns of each slice. A missing outcome has weight 0."""
        start, n_outcomes = self.distribution.n_features, 1 if self.categories is None else len(self.categories)
        for _, part in iterate_slices(chunk, SLICE_ELEMENTS // (len(self.params) * n_outcomes + start) + 1):
            values, is_observed = convert_to_dense(part.X[:, start : start + 2]).T
            outcomes = values[:, None] if self.categories is None else compute_indicators(values, self.categories)
            yield part.get_all_weights() * is_observed, self.compute_responsibilities(part), outcomes


def _split_missing(chunk: Chunk) -> np.ndarray:
    """Return each row's outcome, with 0 if it is missing, and whether it is observed."""
    return np.hstack([np.nan_to_num(chunk.X), ~np.isnan(chunk.X)], dtype=np.float64)


def _sum_products(chunk: Chunk, model: _OutcomeModel) -> tuple[np.ndarray, ...]:
    """Return P'WP and P'WY for the responsibilities P, weights W and outcomes Y."""
    products = (
        (np.einsum("ik,il->kl", P * weights[:, None], P), np.einsum("ik,ic->kc", P * weights[:, None], Y))
        for weights, P, Y in model.iterate_rows(chunk)
    )
    return functools.reduce(add_tuples, products)


def _sum_influences(
    chunk: Chunk, model: _OutcomeModel, inverse: np.ndarray, means: np.ndarray, has_repeats: bool
) -> np.ndarray:
    """Return the part of `chunk` in the HC2 sandwich covariance of the flattened `means`. `inverse` is that of P'WP."""
    covariance = np.zeros((means.size, means.size))
    for weights, P, Y in model.iterate_rows(chunk):
        bch_weights = np.einsum("ik,kl->il", P, inverse)
        row_weights = np.ones_like(weights) if has_repeats else weights
        leverages = np.einsum("ik,ik->i", bch_weights, P) * row_weights
        factors = np.sqrt(weights * row_weights / np.maximum(1 - leverages, 1 / MAX_CONDITION_NUMBER))
        residuals = (Y - np.einsum("ik,kc->ic", P, means)) * factors[:, None]
        influences = np.einsum("ik,ic->ikc", bch_weights, residuals).reshape(len(P), -1)
        covariance += np.einsum("ia,ib->ab", influences, influences)
    return covariance


def _invert_products(products: np.ndarray, is_estimable: np.ndarray) -> np.ndarray:
    """Return the inverse of P'WP in the classes `is_estimable`, and 0 in the others."""
    block = np.ix_(is_estimable, is_estimable)
    inverse = np.zeros_like(products)
    inverse[block] = np.linalg.pinv(products[block], hermitian=True)
    return inverse


def _estimate_model_covariance(
    estimator: BaseMixture,
    model: _OutcomeModel,
    source: Source,
    means: np.ndarray,
    is_estimable: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the covariance of the flattened `means` that the estimation error of the mixture causes, to first order.

    It is uncorrelated with the sandwich term, whose residuals have mean 0 given the features.
    """
    n_training_rows, n_features = model.distribution.n_observations, model.distribution.n_features
    if n_training_rows == np.inf:  # the model was built from parameters
        return np.zeros((means.size, means.size))
    max_rows = max(MIN_REFIT_ROWS, REFIT_ROWS_PER_PARAMETER * model.distribution.count_parameters(len(model.params)))
    rows = collect_or_sample_rows(source, max_rows, rng)
    X = rows.X[:, np.delete(np.arange(source.n_features), [n_features, n_features + 1])]
    weights = NO_WEIGHTS if source.weight_and_count[1] > max_rows else rows.weights
    sample = MemorySource(Chunk(X if rows.is_sparse else np.ascontiguousarray(X), weights, None, rows.has_missing))
    sample.weight_type = source.weight_type
    population = Population(sample)
    refitter = MixtureRefitter(estimator, population, rng)
    refits = refitter.fit_from_model(population.draw_weights(N_REFITS, rng))
    orders = match_clusters(refits.overlaps)[0] if refitter.may_renumber else [slice(None)] * N_REFITS
    responsibilities = model.compute_responsibilities(population.rows)
    weighted = responsibilities * population.weights[:, None]
    inverse, shifts = _invert_products(np.einsum("ik,il->kl", weighted, responsibilities), is_estimable), []
    for params, order, objective in zip(refits.params, orders, refits.objectives, strict=True):
        if np.isfinite(objective):
            refit = _OutcomeModel(*refitter.distribution.remove_covariates(params[order]), None)
            shifts.append(
                inverse @ np.einsum("ik,il->kl", weighted, refit.compute_responsibilities(population.rows)) @ means
            )
    return np.cov(np.reshape(shifts, (len(shifts), -1)).T) * (population.n_observations / n_training_rows)


def _run_wald_test(
    means: np.ndarray, covariance: np.ndarray, classes: np.ndarray, columns: np.ndarray
) -> tuple[float, float, int]:
    """Return the p-value, statistic and degrees of freedom for equal `means` in the indices `classes` and `columns`."""
    identity = np.eye(len(means))
    contrasts = np.kron(identity[classes[1:]] - identity[classes[:1]], np.eye(means.shape[1])[columns])
    if not len(contrasts):
        return np.nan, 0.0, 0
    differences = contrasts @ means.ravel()
    ridge = ROUNDING_VARIANCE * np.square(means).max() + np.finfo(float).tiny
    variances, directions = np.linalg.eigh(contrasts @ covariance @ contrasts.T)
    statistic = float(np.sum(np.square(differences @ directions) / (abs(variances) + ridge)))
    return float(chdtrc(len(contrasts), statistic)), statistic, len(contrasts)


def _read_outcome(X: Any, y: Any) -> tuple[Any, Any, np.ndarray | None]:
    """Return X without the outcome, the result of `_split_missing` for all rows, and the outcome's categories."""
    if y is None:
        raise ValueError("y must hold the outcome of each row, not None")
    if isinstance(y, str):
        X, y = split_named_columns(X, [y], "y")
    source, encoding = open_table(y, "y", allows_missing=True)
    if source.n_features != 1:
        raise ValueError(f"y must be one column, but has {source.n_features}. Compare one outcome at a time.")
    return X, source.map_rows(_split_missing), encoding.categories[0]


@fill_docstrings()
def compare_outcome(
    model: Any,
    X: InputData,
    y: Any,
    *,
    sample_weight: ArrayLike | None = None,
    covariates: Covariates = None,
    response: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    n_trials: ArrayLike | None = None,
    random_state: Seed = 0,
) -> OutcomeComparison:
    """Compare a mixture's classes on an outcome that it was not fitted to, correcting for classification error.

    The means of the predicted clusters are biased toward each other. This is the BCH estimator with proportional
    assignment, which assumes only that y is independent of X within a class. Its standard errors are sandwich errors,
    plus the effect of the mixture's own estimation error, from 100 refits to resamples of X.

    Parameters
    ----------
    model : mixture, or a Pipeline that ends in one
        Fitted without y. It is not modified.
    {X}
    y : array-like of shape (n_samples,), or the name of a column of X
        The outcome. Strings and categories get proportions; numbers and booleans get means. Rows in which it is
        missing are skipped.
    {sample_weight}
    covariates : table of shape (n_samples, n_covariates), or column names, default=None
        Those that were passed to `fit`. Rows are classified without them, so they may also affect y directly.
    response : array-like of shape (n_samples,), default=None
        The y that was passed to the `fit` of a `RegressionMixture`.
    offset : array-like of shape (n_samples,), default=None
        The one that was passed to the `fit` of a `RegressionMixture`.
    n_trials : int or array-like of shape (n_samples,), default=None
        Those that were passed to the `fit` of a `RegressionMixture`.
    {random_state}

    Returns
    -------
    OutcomeComparison
        With each class's `means`, their `standard_errors`, and the `p_value` of a Wald test of their equality.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> classes = rng.random(20_000) < 0.4
    >>> X = rng.normal(2 * classes, 1)[:, None]
    >>> y = rng.normal(classes, 0.5)
    >>> model = fastem.GaussianMixture(2, random_state=0).fit(X)
    >>> np.diff(fastem.compare_outcome(model, X, y).means).round(1)
    array([1.])
    >>> np.diff([y[model.predict(X) == k].mean() for k in range(2)]).round(1)
    array([0.7])
    """
    estimator = copy.copy(get_final_estimator(model))
    if not isinstance(estimator, BaseMixture):
        raise TypeError(f"model must be one of fastem's fitted mixtures, not {estimator!r}")
    fitted_model, rng = get_fitted_model(estimator), make_generator(random_state)
    with limit_estimator_threads(estimator), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        X, outcome, categories = _read_outcome(X, y)
        X = join_row_inputs(
            estimator, apply_transformers(model, X), response, covariates, offset=offset, n_trials=n_trials
        )
        source = open_prediction_source(estimator, add_row_inputs(X, outcome=outcome), sample_weight)
        outcome_model = _OutcomeModel(fitted_model.distribution, fitted_model.params, categories)
        products, sums = source.map_reduce(_sum_products, outcome_model, combine=add_tuples)
        class_weights = products.sum(1)
        is_estimable = class_weights * source.n_represented_rows >= MIN_CLASS_ROWS * source.weight_and_count[0]
        if not is_estimable.any():
            raise ValueError(f"y must be observed in at least {MIN_CLASS_ROWS} rows of a class")
        error_matrix = products[np.ix_(is_estimable, is_estimable)] / class_weights[is_estimable, None]
        if np.linalg.cond(error_matrix) > MAX_CONDITION_NUMBER:
            raise ValueError("X can't distinguish some of the model's classes. Use fewer components.")
        inverse = _invert_products(products, is_estimable)
        means = inverse @ sums
        covariance = source.map_reduce(_sum_influences, outcome_model, inverse, means, source.has_frequency_weights)
        centered_means = (means - sums.sum(0) / class_weights.sum()) * is_estimable[:, None]
        model_covariance = _estimate_model_covariance(
            estimator, outcome_model, source, centered_means, is_estimable, rng
        )
    # Under the null hypothesis, errors in the responsibilities have no effect. The proportions sum to 1.
    columns = np.array([0]) if categories is None else np.flatnonzero(sums.any(0))[1:]
    test = _run_wald_test(means, covariance, np.flatnonzero(is_estimable[: fitted_model.n_clusters]), columns)
    estimates = np.stack([means, np.sqrt((covariance + model_covariance).diagonal()).reshape(means.shape)])
    estimates = np.where(is_estimable[:, None], estimates, np.nan)[:, : fitted_model.n_clusters]
    means, errors = estimates[..., 0] if categories is None else estimates
    return OutcomeComparison(means, errors, *test, categories)
