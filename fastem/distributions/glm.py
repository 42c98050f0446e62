"""Poisson and binomial regression components. A row is its predictors, the response, and the response's exposure.

Likelihoods are those of the response given the rest. A row with a missing predictor has a likelihood of 1.
"""

from abc import abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy.special import expit, gammaln

from ..data.base import MemorySource, Source
from ..data.chunk import Chunk
from ..data.derived import replace_columns
from ..engine.jit_functions import JitValue
from ..kernels.cholesky import compute_inverse_cholesky
from ..kernels.mixture.glm import MAX_LOG_MEAN, GLMDensity, GLMKernels, count_component_sums
from .base import NamedArrays, RowOutputName, normalize_last_axis
from .compiled import FLOAT64, DensitySpec, ensure_writable
from .discrete import BaseMeasureDistribution
from .embedding import INFLUENCE_RIDGE, RowEmbedding, compute_influences, multiply_serially
from .input_bounds import collect_screening_rows, export_bounds, find_input_bounds, find_outside_values, import_bounds
from .regression import MIN_ROWS_PER_COEFFICIENT, BaseRegressionDistribution

RESPONSE, EXPOSURE = -2, -1  # column indices
HALF_COUNT = 0.5  # added to the counts of an empirical link, which is otherwise infinite at 0
ANSCOMBE_COUNT = 3 / 8  # added to counts before the transformation that stabilizes their variance
N_RANGE_ROWS = 16  # evenly spaced rows that represent a stream's earlier rows when a batch is screened for outliers
MAX_DRAWN_MEAN = 1e15  # a draw above it would not be an exact integer


class DesignSummary(NamedTuple):
    """What a fit records about its rows. The variables are the predictors and then the logarithm of the exposure."""

    center: np.ndarray  # (p + 1,): their means in the first rows; statistics refer to it, so it never changes
    moments: np.ndarray  # (p + 2, p + 2): the mean outer product of (1, variables - center)
    limits: np.ndarray  # (2, p + 1): the minimums and maximums of variables - center
    radius: np.ndarray  # scalar, as are the rest; see `GLMKernels`
    intercept: np.ndarray
    information: np.ndarray


DESIGN_KEYS = "center", "moments", "limits", "radius", "intercept", "information"  # part of the file format


def _fill_constant_variables(moments: np.ndarray) -> np.ndarray:
    """Return `moments` with 1 for each 0 on the diagonal, since other rows may vary where a sample is constant."""
    return moments + np.diag(moments.diagonal() == 0)


class GLMDistribution(BaseRegressionDistribution, BaseMeasureDistribution):
    """Generalized linear models with a canonical link. Statistics are described in `kernels.mixture.glm`."""

    min_initialization_steps = 4  # each is one Newton step
    is_binomial: bool
    exposure_name: str  # the argument that holds the exposures
    default_exposure: float
    null_exposure: float  # with which the response is certainly 0
    _bounds: np.ndarray | None = None  # of the screened columns; E-steps and criteria mask the values outside them

    def __init__(self, n_predictors: int) -> None:
        self.n_predictors, self.n_features, self._cache_key = n_predictors, n_predictors + 2, type(self).__name__
        self.fields = {"slopes": (n_predictors,), "intercepts": ()}
        self.n_coefficients, self.n_stats = n_predictors + 2, 1 + (n_predictors + 1) * (n_predictors + 2)
        self.min_rows = MIN_ROWS_PER_COEFFICIENT * (n_predictors + 1)
        self.design: DesignSummary = None  # type: ignore[assignment]

    @staticmethod
    @abstractmethod
    def check_responses(y: np.ndarray, exposures: np.ndarray, first_row: int) -> None:
        """Raise ValueError for the first response or exposure outside the support."""

    @abstractmethod
    def compute_means(self, eta: np.ndarray, exposures: Any) -> np.ndarray:
        """Return the expected responses at the linear predictors `eta`."""

    @abstractmethod
    def _compute_log_normalizers(self, y: np.ndarray, exposures: np.ndarray) -> np.ndarray:
        """Return the term of each log-probability that has no parameters."""

    @abstractmethod
    def _compute_links(self, y: np.ndarray, exposures: np.ndarray) -> np.ndarray:
        """Return the linear predictors that would explain each response alone."""

    @abstractmethod
    def _fit_intercept(self, y: np.ndarray, exposures: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        """Return the intercept of a regression without slopes, and the mean variance. `weights` sums to 1."""

    @abstractmethod
    def _stabilize_variance(self, y: np.ndarray, exposures: np.ndarray) -> np.ndarray:
        """Return the responses, transformed to a variance of about 1."""

    @abstractmethod
    def _draw_counts(self, eta: np.ndarray, exposures: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one random response for each linear predictor."""

    def _convert_to_log_exposures(self, exposures: np.ndarray) -> np.ndarray:
        return exposures

    def _convert_from_log_exposures(self, log_exposures: np.ndarray) -> np.ndarray:
        return log_exposures

    @property
    def embedding_key(self) -> Hashable:
        return self._cache_key

    def make_conditional(self) -> Self:
        return self

    def needs_calibration(self, initializes_from_rows: bool) -> bool:
        return True

    def _select_complete_rows(self, rows: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that have all predictors and a positive weight, and their weights scaled to sum to 1."""
        weights = rows.get_all_weights()
        is_used = (weights > 0) & ~np.isnan(rows.X).any(1)
        return rows.X[is_used], normalize_last_axis(weights[is_used])

    def _select_variables(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([X[:, :RESPONSE], self._convert_to_log_exposures(X[:, EXPOSURE])])

    def _copy_with_rows(self, design: DesignSummary, X: np.ndarray, weights: np.ndarray) -> Self:
        """Return a copy whose design is `design` extended by the rows X, which take the fractions `weights` of it."""
        offsets = np.column_stack([np.ones(len(X)), self._select_variables(X) - design.center])
        moments = (1 - weights.sum()) * design.moments + multiply_serially(offsets.T * weights, offsets)
        scatter = _fill_constant_variables(moments[1:-1, 1:-1]) * (1 + INFLUENCE_RIDGE * np.eye(self.n_predictors))
        whitened = multiply_serially(offsets[:, 1:-1], compute_inverse_cholesky(scatter).T)
        bounds = np.vstack([design.limits, offsets[:, 1:]])
        distribution = self.copy_with_n_observations(self.n_observations)
        distribution.design = design._replace(
            moments=moments,
            limits=np.array([bounds.min(0), bounds.max(0)]),
            radius=np.fmax(design.radius, np.sqrt(np.square(whitened).sum(1).max())),
        )
        return distribution

    @property
    def _n_screened(self) -> int:
        """The number of leading columns that may hold fill values. The trials already bound a binomial response."""
        return self.n_predictors + (not self.is_binomial)

    def _copy_with_bounds(self, bounds: np.ndarray | None) -> Self:
        distribution = self.copy_with_n_observations(self.n_observations)
        distribution._bounds = bounds
        return distribution

    def _find_bounds(self, source: Source, *earlier_rows: np.ndarray) -> np.ndarray | None:
        parts = [*source.map_reduce(collect_screening_rows, slice(self._n_screened)), *earlier_rows]
        return find_input_bounds(
            parts, lambda j: f"Predictor {j}" if j < self.n_predictors else "y", has_response=not self.is_binomial
        )

    def _mask_values(self, X: np.ndarray) -> np.ndarray:
        """Return `X` with NaN outside the bounds, copied if there are bounds."""
        if self._bounds is not None:
            X = X.copy()
            screened = X[:, : self._n_screened]
            screened[find_outside_values(screened, self._bounds)] = np.nan
        return X

    def mask_fill_values(self, chunk: Chunk) -> Chunk:
        if self._bounds is None:
            return chunk

        def make_masked_chunk() -> Chunk:
            return Chunk(self._mask_values(chunk.X), chunk.weights, chunk.labels, True)

        key = "masked fill values", self._bounds.tobytes()
        return chunk.get_or_compute(key, make_masked_chunk) if chunk.is_resident else make_masked_chunk()

    def calibrate_to_data(self, sample: Chunk, origin: Source | None) -> Self:
        """Read all of `origin`, since a fill value that the sample lacks may distort a fit without showing in it."""
        bounds = sample.get_or_compute(
            ("input bounds", self._cache_key), lambda: self._find_bounds(origin or MemorySource(sample))
        )
        sample = self._copy_with_bounds(bounds).mask_fill_values(sample)
        X, weights = self._select_complete_rows(sample)
        if not len(X):
            raise ValueError(
                "Every row of X has a missing value, and Poisson and binomial regressions learn only from complete "
                "rows. Impute X, or exclude its sparsest columns."
            )
        variables, zeros = self._select_variables(X), np.zeros((self.n_features, self.n_features))
        center = variables[0] + np.einsum("i,ij->j", weights, variables - variables[0])  # exact in a constant column
        constants = 1.0, *self._fit_intercept(X[:, RESPONSE], X[:, EXPOSURE], weights)
        design = DesignSummary(center, zeros, zeros[:2, 1:], *map(np.array, constants))
        return super().calibrate_to_data(sample, origin)._copy_with_bounds(bounds)._copy_with_rows(design, X, weights)

    def extend_support(self, batch: Chunk) -> Self:
        limits = self.design.center + self.design.limits
        limits[:, -1] = 0, 2 * self.design.information + 1  # a Poisson response's information is its mean
        earlier_rows = np.linspace(limits[0], limits[1], N_RANGE_ROWS)[:, : self._n_screened]
        distribution = self._copy_with_bounds(self._find_bounds(MemorySource(batch), earlier_rows))
        X, weights = self._select_complete_rows(distribution.mask_fill_values(batch))
        fraction = len(X) / (len(X) + self.n_observations)
        return distribution._copy_with_rows(self.design, X, fraction * weights) if len(X) else distribution

    def _get_coefficient_moments(self) -> np.ndarray:
        """Return `GLMKernels.moments`."""
        moments = _fill_constant_variables(self.design.moments[:-1, :-1])
        moments[0, 1:] = moments[1:, 0] = 0
        moments[0, 0] = 1
        return moments

    def make_kernels(self, dtype: np.dtype) -> JitValue:
        center, _, limits, radius, intercept, information = self.design
        return GLMKernels(
            ensure_writable(center[:-1]),
            self._get_coefficient_moments(),
            np.where(limits.any(0), limits, [[-1], [1]])[:, :-1].copy(),
            float(radius),
            float(intercept),
            float(information),
            1 / self.n_observations,
            self.is_binomial,
        )

    def _nullify_incomplete_rows(self, chunk: Chunk) -> Chunk:
        """Return `chunk` with each incomplete row replaced by one that has the probability 1 in every component."""
        if not chunk.has_missing:
            return chunk
        null_row = np.append(self.design.center[:-1], [0, self.null_exposure])
        key = "null rows", null_row.tobytes()
        return replace_columns(chunk, key, lambda: np.where(np.isnan(chunk.X).any(1)[:, None], null_row, chunk.X))

    def make_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        data, size = self._nullify_incomplete_rows(self.mask_fill_values(chunk)).rows.data, self.n_predictors + 1
        center = ensure_writable(self.design.center[:-1])
        kernel = GLMDensity(data, center, np.empty((n_components, size)), self.is_binomial)
        return DensitySpec(kernel, FLOAT64, n_components * (1 + count_component_sums(size)))

    def prepare_evaluation(
        self, chunk: Chunk, params: np.ndarray, output: RowOutputName
    ) -> tuple[DensitySpec, np.ndarray]:
        if self._bounds is not None:
            return self._copy_with_bounds(None).prepare_evaluation(chunk, params, output)
        return super().prepare_evaluation(chunk, params, output)

    def compute_base_log_likelihood(self, chunk: Chunk) -> float:
        return super().compute_base_log_likelihood(self.mask_fill_values(chunk))

    def _evaluate_log_base_measure(self, chunk: Chunk) -> np.ndarray:
        return self._compute_log_normalizers(*self._nullify_incomplete_rows(chunk).X[:, RESPONSE:].T)

    def select_dtype(self, params: np.ndarray, dtype: np.dtype) -> np.dtype:
        return FLOAT64

    def estimate_row_cost(self, row_size: float) -> float:
        return (self.n_predictors + 5) ** 2 + 60

    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        return {"slopes": n_components * self.n_predictors, "intercepts": n_components}

    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        arrays = {"weights": np.array(1 / n_components), "slopes": np.array(0), "intercepts": self.design.intercept}
        return self.pack_params(arrays, n_components)

    def embed_rows(self, rows: Chunk, weights: np.ndarray) -> list[RowEmbedding]:
        rows = self.mask_fill_values(rows)
        points = np.column_stack([rows.X[:, :RESPONSE], self._compute_links(*rows.X[:, RESPONSE:].T)])
        return [RowEmbedding(compute_influences(Chunk(points, rows.weights, None, rows.has_missing), weights))]

    def get_predictor_means(self, params: np.ndarray | None = None) -> np.ndarray:
        return (self.design.center + self.design.moments[0, 1:])[:-1]

    def _fill_predictors(self, predictors: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(predictors), self.get_predictor_means(), predictors)

    def predict_responses(self, chunk: Chunk, params: np.ndarray, priors: np.ndarray, exposure: Any) -> np.ndarray:
        """Return each row's expected response under the mixture weights `priors`, (n_rows or 1, n_components).

        `chunk` has the predictors, and then the exposures unless all equal `exposure`.
        """
        exposures = chunk.X[:, -1] if chunk.X.shape[1] > self.n_predictors else exposure
        predictors, total = self._fill_predictors(chunk.X[:, : self.n_predictors]), np.zeros(chunk.n_rows)
        for prior, row in zip(priors.T, params, strict=True):
            total += prior * self.compute_means(np.einsum("ij,j->i", predictors, row[1:-1]) + row[-1], exposures)
        return total

    def compute_residuals(self, X: np.ndarray, params: np.ndarray) -> np.ndarray:
        X = self._mask_values(X)
        y, exposures = X[:, RESPONSE:].T
        eta = np.einsum("kj,ij->ki", params[:, 1:-1], self._fill_predictors(X[:, :RESPONSE])) + params[:, -1:]
        means = self.compute_means(eta, exposures)
        return np.nan_to_num(self._stabilize_variance(y, exposures) - self._stabilize_variance(means, exposures))

    def _center_coefficients(self, params: np.ndarray) -> np.ndarray:
        """Return each component's intercept at the design's center, and then its slopes."""
        return np.column_stack([params[:, -1] + params[:, 1:-1] @ self.design.center[:-1], params[:, 1:-1]])

    def _compute_squared_distances(self, params: np.ndarray) -> np.ndarray:
        coefficients = self._center_coefficients(params)
        differences = coefficients[:, None] - coefficients
        return self.design.information * abs((differences @ self.design.moments[:-1, :-1] * differences).sum(2))

    def compute_regressions(self, params: np.ndarray) -> NamedArrays:
        """Return "slopes", (n_components, n_predictors), and "intercepts"."""
        return {"slopes": params[:, 1:-1].copy(), "intercepts": params[:, -1].copy()}

    def make_params_from_regressions(
        self, params: np.ndarray, weights: np.ndarray, regressions: NamedArrays
    ) -> np.ndarray:
        return self.pack_params({"weights": weights} | regressions, len(weights))

    def convert_to_statistics(self, params: np.ndarray) -> np.ndarray:
        information = self.design.information * self.design.moments[:-1, :-1]
        targets, matrices = (
            self._center_coefficients(params) @ information,
            np.tile(information.ravel(), (len(params), 1)),
        )
        return params[:, :1] * np.column_stack([np.ones(len(params)), targets, matrices])

    def draw_rows(self, params: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The predictors and log exposures are Gaussian, within their observed ranges."""
        center, moments, limits, *_ = self.design
        shift = moments[0, 1:]
        scales = np.sqrt(moments.diagonal()[1:])
        divisors = np.where(scales > 0, scales, 1)
        values, vectors = np.linalg.eigh((moments[1:, 1:] - np.outer(shift, shift)) / np.outer(divisors, divisors))
        factor = np.sqrt(values.clip(0))[:, None] * vectors.T * scales
        offsets = shift + multiply_serially(rng.standard_normal((len(components), len(center))), factor)
        rows = np.insert(center + offsets.clip(*limits), -1, 0, axis=1)
        rows[:, EXPOSURE] = self._convert_from_log_exposures(rows[:, EXPOSURE])
        self.condition_draws(rows, components, rows, params, rng)
        return rows

    def condition_draws(
        self, rows: np.ndarray, components: np.ndarray, observed: np.ndarray, params: np.ndarray, rng: Any
    ) -> None:
        """Give the drawn `rows` the predictors and exposures of `observed`, and responses to match, in place."""
        rows[:] = observed
        eta = np.einsum("ij,ij->i", params[components, 1:-1], self._fill_predictors(rows[:, :RESPONSE]))
        rows[:, RESPONSE] = self._draw_counts(eta + params[components, -1], rows[:, EXPOSURE], rng)

    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.append(self.get_predictor_means(), [np.nan, np.nan]), X.shape)

    def add_estimation_error(
        self, params: np.ndarray, rows: np.ndarray, components: np.ndarray, is_observed: np.ndarray
    ) -> np.ndarray | float:
        return super().add_estimation_error(params, rows, components, is_observed) if is_observed.all() else 0.0

    def make_summary_distribution(self) -> None:
        """Regressions on fewer rows would not describe the predictors any better."""

    def export_state(self) -> dict[str, Any]:
        design = dict(zip(DESIGN_KEYS, map(np.asarray, self.design), strict=True))
        return super().export_state() | {"design": design} | export_bounds(self._bounds)

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state)
        self.design = DesignSummary(*(np.array(state["design"][key], float) for key in DESIGN_KEYS))
        self._bounds, size = import_bounds(state, self._n_screened), self.n_predictors + 1
        shapes = (size,), (size + 1, size + 1), (2, size), (), (), ()
        for key, values, shape in zip(DESIGN_KEYS, self.design, shapes, strict=True):
            if values.shape != shape or not np.isfinite(values).all():
                raise ValueError(f"design.{key} must be a finite array of shape {shape}, but has shape {values.shape}")


def _check_counts(name: str, values: np.ndarray, limits: Any, first_row: int, requirement: str) -> None:
    if (is_invalid := (values < 0) | (values > limits) | (values != np.rint(values))).any():
        row = int(is_invalid.argmax())
        raise ValueError(f"{name} has {values[row]:g} at row {first_row + row}, but must hold {requirement}")


class PoissonRegressionDistribution(GLMDistribution):
    """The exposure is an offset, which is added to the logarithm of the mean."""

    is_binomial, exposure_name, default_exposure, null_exposure = False, "offset", 0.0, -1e100

    @staticmethod
    def check_responses(y: np.ndarray, exposures: np.ndarray, first_row: int) -> None:
        _check_counts("y", y, np.inf, first_row, 'counts (0, 1, 2, ...) for family="poisson"')
        if (is_invalid := abs(exposures) > MAX_LOG_MEAN).any():
            row = int(is_invalid.argmax())
            raise ValueError(
                f"offset has {exposures[row]:g} at row {first_row + row}, but must be between {-MAX_LOG_MEAN:g} and "
                f"{MAX_LOG_MEAN:g}. Pass the logarithm of the exposure."
            )

    def compute_means(self, eta: np.ndarray, exposures: Any) -> np.ndarray:
        return np.exp(np.minimum(eta + exposures, MAX_LOG_MEAN))

    def _compute_log_normalizers(self, y: np.ndarray, exposures: np.ndarray) -> np.ndarray:
        return -gammaln(y + 1)

    def _compute_links(self, y: np.ndarray, exposures: np.ndarray) -> np.ndarray:
        return np.log(y + HALF_COUNT) - exposures

    def _fit_intercept(self, y: np.ndarray, exposures: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        mean = (weights * y).sum() + HALF_COUNT / self.n_observations
        return np.log(mean / (weights * np.exp(exposures)).sum()), mean

    def _stabilize_variance(self, y: np.ndarray, exposures: np.ndarray) -> np.ndarray:
        return 2 * np.sqrt(y + ANSCOMBE_COUNT)

    def _draw_counts(self, eta: np.ndarray, exposures: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(np.minimum(self.compute_means(eta, exposures), MAX_DRAWN_MEAN))


class BinomialRegressionDistribution(GLMDistribution):
    """The exposure is the number of trials, and the response the number of successes."""

    is_binomial, exposure_name, default_exposure, null_exposure = True, "n_trials", 1.0, 0.0

    @staticmethod
    def check_responses(y: np.ndarray, exposures: np.ndarray, first_row: int) -> None:
        _check_counts("n_trials", exposures, MAX_DRAWN_MEAN, first_row, "counts (0, 1, 2, ...)")
        _check_counts("y", y, exposures, first_row, 'counts from 0 to n_trials (default 1) for family="binomial"')

    def compute_means(self, eta: np.ndarray, exposures: Any) -> np.ndarray:
        return exposures * expit(eta)

    def _compute_log_normalizers(self, y: np.ndarray, exposures: np.ndarray) -> np.ndarray:
        return gammaln(exposures + 1) - gammaln(y + 1) - gammaln(exposures - y + 1)

    def _compute_links(self, y: np.ndarray, exposures: np.ndarray) -> np.ndarray:
        return np.log((y + HALF_COUNT) / (exposures - y + HALF_COUNT))

    def _fit_intercept(self, y: np.ndarray, exposures: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        successes, failures = (
            (weights * counts).sum() + HALF_COUNT / self.n_observations for counts in (y, exposures - y)
        )
        return np.log(successes / failures), successes * failures / (successes + failures)

    def _stabilize_variance(self, y: np.ndarray, exposures: np.ndarray) -> np.ndarray:
        fractions = (y + ANSCOMBE_COUNT) / (exposures + 2 * ANSCOMBE_COUNT)
        return 2 * np.sqrt(exposures + HALF_COUNT) * np.arcsin(np.sqrt(fractions))

    def _draw_counts(self, eta: np.ndarray, exposures: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(exposures.astype(np.int64), expit(eta))

    def _convert_to_log_exposures(self, exposures: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(exposures, 1))

    def _convert_from_log_exposures(self, log_exposures: np.ndarray) -> np.ndarray:
        return np.rint(np.exp(log_exposures))
