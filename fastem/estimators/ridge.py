"""Bayesian linear regression."""

import warnings
import zlib
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.exceptions import NotFittedError
lazy from sklearn.metrics import r2_score

from ..algorithms.regression import Evidence, Hyperpriors, find_best_maximum, maximize_evidence
from ..data.factory import is_dask
from ..data.limits import check_memory
from ..distributions.bayesian_regression import (
    SCATTER_KEYS,
    CoefficientCovariance,
    Scatter,
    compute_scatter,
    merge_scatters,
    predict_means,
    predict_standard_deviations,
)
from ..docstrings import fill_docstrings
from ..engine.threads import get_thread_pools
from .base import Estimator
from .validation import check_choice, check_integer, check_number, validate_array, validate_targets

N_SCATTER_COPIES = 8  # of the scatter matrix, held while it is factorized


def _load_into_memory(values: ArrayLike | None) -> ArrayLike | None:
    return np.asarray(values) if is_dask(values) else values


@fill_docstrings()
class BayesianRidge(RegressorMixin, Estimator):
    """Linear regression with a Gaussian prior on the coefficients. Both precisions are estimated by EM.

    The data is read once, and may be sparse; the iterations then cost O(n_features) each.

    Parameters
    ----------
    max_iter : int, default=1000
        The maximum number of iterations.
    tol : float, default=1e-8
        Stop when neither precision changes by more than this fraction.
    alpha_1 : float, default=1e-6
        The shape of the Gamma prior on alpha, the noise's precision.
    alpha_2 : float or "auto", default="auto"
        The rate of that prior, which has units. "auto" and 0 make it negligible at the scale of the data, so that the
        fit is the same in any unit of y. Noise below about 1e-7 of y's deviation is then reported as that much.
    lambda_1 : float, default=1e-6
        The shape of the Gamma prior on lambda, the coefficients' precision.
    lambda_2 : float or "auto", default="auto"
        The rate of that prior. "auto" and 0 make it negligible, so that the fit is the same in any unit of y or of X.
    alpha_init : float or None, default=None
        The initial alpha, if `lambda_init` is given. None is 1 / var(y).
    lambda_init : float or None, default=None
        The initial lambda, from which the fit converges to the nearest maximum of the evidence; 0 starts at least
        squares. With None, the first iteration searches for the highest maximum.
    compute_score : bool, default=False
        Whether to fill `scores_`.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    copy_X : bool, default=True
        Without effect: X is never changed.
    random_state : object, default=None
        Without effect: nothing is random.
    {n_threads, verbose}

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The coefficients' posterior mean.
    intercept_ : float
        It and `coef_` may be assigned, and are all that `predict` needs for the mean.
    alpha_, lambda_ : float
        The precisions of the noise and of the coefficients.
    sigma_ : ndarray of shape (n_features, n_features)
        The coefficients' posterior covariance. It follows `alpha_` and `lambda_` until it is assigned.
    X_offset_ : ndarray of shape (n_features,)
        The point with the lowest predictive variance: the mean of X, or 0 without an intercept.
    history_ : ndarray of shape (n_iter_,)
        The log marginal likelihood, with the Gamma priors, after each iteration.
    scores_ : ndarray
        With `compute_score`, its value at `alpha_init` and `lambda_init` (or 1), and then `history_`.
    {n_iter_, converged_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> X = np.array([[0.0], [1], [2], [3]])
    >>> fastem.BayesianRidge().fit(X, [1.1, 2.9, 4.9, 7.1]).predict([[4.0]]).round(1)
    array([9.])
    """

    max_iter: int
    tol: float
    alpha_init: float | None
    lambda_init: float | None
    fit_intercept: bool
    compute_score: bool
    _fitted_attribute = "coef_"

    # A model built from assigned attributes has none of the first four.
    _scatter: Scatter
    _basis: np.ndarray | None = None
    _eigenvalues: np.ndarray | None = None
    _solved_checksum: int | None = None
    _assigned_sigma: np.ndarray | None = None

    def __init__(
        self,
        *,
        max_iter: int = 1000,
        tol: float = 1e-8,
        alpha_1: float = 1e-6,
        alpha_2: float | Literal["auto"] = "auto",
        lambda_1: float = 1e-6,
        lambda_2: float | Literal["auto"] = "auto",
        alpha_init: float | None = None,
        lambda_init: float | None = None,
        compute_score: bool = False,
        fit_intercept: bool = True,
        copy_X: bool = True,
        random_state: Any = None,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. Non-integer weights are scaled to sum to Kish's effective sample size.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_samples,)
            The targets.
        {sample_weight}

        Returns
        -------
        self
            The fitted model.
        """
        return self._fit_rows(X, y, sample_weight, None, is_partial=False)

    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add rows. The result is that of `fit` on all rows so far.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_samples,)
            The targets.
        {sample_weight}

        Returns
        -------
        self
            The updated model.
        """
        if self.__sklearn_is_fitted__() and self._compute_checksum() != self._solved_checksum:
            message = "partial_fit refits on all rows so far, and replaces the assigned attributes."
            warnings.warn(message, stacklevel=2)
        return self._fit_rows(X, y, sample_weight, self._get_persistent_scatter(), is_partial=True)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the predictive mean of each row's target.

        Parameters
        ----------
        {X}
        return_std : bool, default=False
            Whether to return the standard deviations too.

        Returns
        -------
        means : ndarray of shape (n_samples,)
            The predictions.
        deviations : ndarray of shape (n_samples,)
            Only with `return_std`. They include the noise.
        """
        coef, intercept = self._validate_coefficients()
        with self._limit_threads():
            source = self._get_schema().open_source(X, single_pass=True)
            means = source.map_rows(predict_means, coef, intercept)
            if not return_std:
                return means
            noise = 1 / self._validate_precision("alpha_")
            return means, source.map_rows(
                predict_standard_deviations, self._validate_offset(), self._get_posterior_covariance(), noise
            )

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the fraction of the variance of y that the prediction explains.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_samples,)
            The targets.
        {sample_weight}

        Returns
        -------
        float
            R², which is 1 at best.
        """
        predicted = self.predict(X)
        return r2_score(
            _load_into_memory(y), _load_into_memory(predicted), sample_weight=_load_into_memory(sample_weight)
        )

    @property
    def sigma_(self) -> np.ndarray:
        """The posterior covariance, computed on access since with many columns it is far larger than the model."""
        if self._assigned_sigma is not None:
            return self._assigned_sigma
        self._check_fitted()
        sigma = (
            self._get_posterior_covariance()
            .compute_matrix()
            .astype(np.result_type(np.asarray(self.coef_), np.float32), copy=False)
        )
        sigma.setflags(write=False)  # in-place edits would not affect the model
        return sigma

    @sigma_.setter
    def sigma_(self, sigma: ArrayLike) -> None:
        self._assigned_sigma = np.array(sigma, np.float64)

    # Fitting

    def _get_input_flags(self) -> dict[str, Any]:
        return {"allows_sparse": True}

    def _validate_hyperpriors(self) -> Hyperpriors:
        """Return the validated parameters of the Gamma priors, with "auto" as 0."""
        values = []
        for name in Hyperpriors._fields:
            value = getattr(self, name)
            if name in ("alpha_2", "lambda_2") and isinstance(value, str):
                check_choice(name, value, ("auto",))
                value = 0.0
            check_number(name, value)
            values.append(float(value))
        return Hyperpriors(*values)

    def _check_arguments(self) -> None:
        check_integer("max_iter", self.max_iter, 1)
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_number("tol", self.tol)
        self._validate_hyperpriors()
        for name in ("alpha_init", "lambda_init"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name))

    def _fit_rows(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, previous_scatter: Scatter | None, is_partial: bool
    ) -> Self:
        """Merge the statistics of (X, y) with `previous_scatter`, if there is one, and solve for the posterior."""
        self._check_arguments()
        # LAPACK's rounding depends on its thread count, and threads help little on matrices this small.
        with self._guard_fit(), get_thread_pools("blas").limit(limits=1):
            source = self._open_source(
                X, sample_weight, validate_targets(self, y), reset=previous_scatter is None, is_partial=is_partial
            )
            n_bytes = 8 * min(source.n_rows, source.n_features) * source.n_features
            check_memory(
                N_SCATTER_COPIES * n_bytes, f"A regression on {source.n_features} columns", "Use fewer columns."
            )
            scatter = source.map_reduce(compute_scatter, combine=merge_scatters)
            if not np.isfinite(scatter.matrix).all():
                raise ValueError("y contains NaN, infinity or values too large to square")
            self._scatter = scatter if previous_scatter is None else merge_scatters(previous_scatter, scatter)
            if self._scatter.weight:
                self._solve_posterior(self._scatter, source.dtype)
        return self

    def _solve_posterior(self, scatter: Scatter, dtype: np.dtype) -> None:
        """Maximize the evidence of `scatter`, and set the fitted attributes."""
        evidence = Evidence(scatter, self.fit_intercept, self._validate_hyperpriors())
        with self._report_progress("log evidence") as progress:
            if self.lambda_init is None:
                result = find_best_maximum(evidence, self.tol, self.max_iter, progress)
            else:
                initial_posterior = evidence.compute_initial_posterior(self.alpha_init, self.lambda_init)
                result = maximize_evidence(evidence, initial_posterior, self.tol, self.max_iter, progress)
        offsets = scatter.mean * self.fit_intercept
        self.coef_ = (result.posterior.mean @ evidence.basis).astype(dtype)
        self.intercept_ = float(offsets[-1] - offsets[:-1] @ self.coef_)
        self.alpha_ = result.posterior.alpha
        self.lambda_ = result.posterior.lambda_
        self.X_offset_ = offsets[:-1]
        self.X_scale_ = np.ones(evidence.d, dtype)
        self.history_ = result.history
        self.n_iter_ = len(result.history)
        self.converged_ = result.converged
        self.scores_ = np.empty(0)
        if self.compute_score:
            self.scores_ = np.append(
                evidence.compute_initial_posterior(self.alpha_init, self.lambda_init).log_evidence, self.history_
            )
        self._basis = evidence.basis
        self._eigenvalues = evidence.eigenvalues
        self._assigned_sigma = None
        self._solved_checksum = self._compute_checksum()

    # Validation of the fitted attributes, which a user may have assigned or edited

    def _compute_checksum(self) -> int:
        """Return a CRC-32 of the assignable fitted attributes, for detecting edits."""
        checksum = 0
        for name in ("coef_", "intercept_", "alpha_", "lambda_", "X_offset_", "_assigned_sigma"):
            if (value := getattr(self, name, None)) is not None:
                checksum = zlib.crc32(np.asarray(value, "<f8").tobytes(), checksum)
        return checksum

    def _require_attribute(self, name: str) -> Any:
        """Return the fitted attribute `name`, or raise NotFittedError."""
        if name not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} has no {name}. Assign it, or call 'fit' first.")
        return self.__dict__[name]

    def _validate_coefficients(self) -> tuple[np.ndarray, float]:
        """Return the validated `coef_` and `intercept_`. If they were assigned without a fit, set `n_features_in_`."""
        self._check_fitted()
        if "n_features_in_" not in self.__dict__:
            self.n_features_in_ = int(np.size(self.coef_))
        intercept = self._require_attribute("intercept_")
        if not isinstance(intercept, float):
            intercept = validate_array("intercept_", intercept, np.shape(intercept)).item()
        check_number("intercept_", intercept, -np.inf)
        return validate_array("coef_", self.coef_, (self.n_features_in_,)), float(intercept)

    def _validate_precision(self, name: str) -> float:
        check_number(name, self._require_attribute(name), exclusive=True)
        return float(self.__dict__[name])

    def _validate_offset(self) -> np.ndarray:
        return validate_array("X_offset_", self._require_attribute("X_offset_"), (self.n_features_in_,))

    def _get_posterior_covariance(self) -> CoefficientCovariance:
        """Return the assigned `sigma_` or else the posterior covariance for the current `alpha_` and `lambda_`."""
        if self._assigned_sigma is not None:
            return CoefficientCovariance.make_from_matrix(
                validate_array("sigma_", self._assigned_sigma, (self.n_features_in_,) * 2)
            )
        if self._basis is None or self._eigenvalues is None:
            raise NotFittedError(f"This {type(self).__name__} has no sigma_. Assign it, or call 'fit' first.")
        alpha = self._validate_precision("alpha_")
        lambda_ = self._validate_precision("lambda_")
        return CoefficientCovariance.make_from_posterior(self._basis, self._eigenvalues, alpha, lambda_)

    # Saving

    def _get_persistent_scatter(self) -> Scatter | None:
        """Return the sufficient statistics in their saved form, or None before any fit.

        `partial_fit` continues from the same form, so that saving and loading leave later results bit-identical.
        """
        scatter = self.__dict__.get("_scatter")
        if scatter is None or not scatter.is_root:
            return scatter
        with get_thread_pools("blas").limit(limits=1):
            return scatter.reduce_root()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"_scatter": self._get_persistent_scatter()} if "_scatter" in state else state

    def _export_state(self) -> dict[str, Any]:
        self._validate_coefficients()
        state = {"sigma": self._assigned_sigma}
        if self._basis is None or (scatter := self._get_persistent_scatter()) is None:
            return state
        posterior = {"basis": self._basis, "eigenvalues": self._eigenvalues, "checksum": self._solved_checksum}
        return state | posterior | dict(zip(SCATTER_KEYS, scatter, strict=True))

    def _import_state(self, state: dict[str, Any]) -> None:
        d = len(self._validate_coefficients()[0])
        if state.get("sigma") is not None:
            self._assigned_sigma = validate_array("sigma", state["sigma"], (d, d))
        if "basis" not in state:
            return
        self._validate_offset()
        alpha = self._validate_precision("alpha_")
        lambda_ = self._validate_precision("lambda_")
        rank = min(len(state["basis"]), d)
        if "variances" in state:
            state = self._convert_format_1_state(state, alpha, lambda_, rank)
        self._basis = validate_array("basis", state["basis"], (rank, d))
        self._eigenvalues = validate_array("eigenvalues", state["eigenvalues"], (rank,), 0)
        check_integer("checksum", state["checksum"], 0)
        self._solved_checksum = state["checksum"]
        check_number("weight", state["weight"], exclusive=True)
        check_number("n_rows", state["n_rows"], exclusive=True)
        check_choice("has_whole_weights", state["has_whole_weights"], (True, False))
        mean = validate_array("mean", state["mean"], (d + 1,))
        matrix = validate_array("matrix", state["matrix"], (min(len(state["matrix"]), d + 1), d + 1))
        self._scatter = Scatter(state["weight"], mean, matrix, state["n_rows"], state["has_whole_weights"])

    def _convert_format_1_state(self, state: dict[str, Any], alpha: float, lambda_: float, rank: int) -> dict[str, Any]:
        """Convert a state saved by version 0.1.

        That version stored the posterior variances, and used the total weight as the row count.
        """
        variances = validate_array("variances", state["variances"], (rank,), np.finfo(float).tiny)
        eigenvalues = np.maximum(1 / variances - lambda_, 0) / alpha
        counts = {"n_rows": state["weight"], "has_whole_weights": True}
        return state | counts | {"eigenvalues": eigenvalues, "checksum": self._compute_checksum()}
