"""Components with independent log-normal columns, whose values may also be 0."""

from typing import Any, Self

import numpy as np

from ..data.base import Source
from ..data.chunk import Chunk
from ..data.derived import replace_columns
from ..data.validation import InvalidValueError
from ..engine.jit_functions import JitValue
from ..kernels.mixture.lognormal import MAX_ROUNDING_VARIANCE, MIN_RELATIVE_VARIANCE, N_ENTRIES, LogNormalKernels
from .base import NamedArrays
from .compiled import DensitySpec, ensure_writable
from .discrete import COUNT_REGULARIZATION, BaseMeasureDistribution, make_linear_density, smooth_toward_mean
from .embedding import RowEmbedding, impute_medians
from .penalty import EXTRA_ROWS, Penalty, PenaltyContext


def _compute_logs(X: np.ndarray, default: float) -> np.ndarray:
    """Return the logarithm of each positive element of `X`, and `default` for the others."""
    return np.log(X, out=np.full(X.shape, default), where=X > 0)


def _compute_entries(X: np.ndarray) -> np.ndarray:
    """Return the entries in which the log-density is linear, (n_rows, N_ENTRIES * d)."""
    logs = _compute_logs(X, 0.0)
    return np.hstack([X > 0, logs, logs * logs, X == 0])


def _measure_rounding(rows: Chunk) -> np.ndarray:
    """Return each column's variance of rounding to its smallest step between positive values, or 0 if it has none."""
    is_valid = (rows.X > 0) & (rows.get_all_weights() > 0)[:, None]
    steps = np.diff(np.sort(np.where(is_valid, rows.X, np.nan), axis=0), axis=0)
    return np.nan_to_num(steps.min(0, initial=np.inf, where=steps > 0), posinf=0) ** 2 / 12


class LogNormalPenalty(Penalty):
    """Removes the log-likelihood that a variance below its column's gains on a few positive values.

    All of it is removed up to `EXTRA_ROWS` values. The fraction then falls with the square of their number, so that the
    penalty falls like the small-sample term of AICc.
    """

    def __init__(self, context: PenaltyContext) -> None:
        logs = _compute_logs(context.sample.X, 0.0)
        weights = context.sample_weights[:, None] * (context.sample.X > 0)
        weights /= np.maximum(weights.sum(0), np.finfo(float).tiny)
        variances = (weights * np.square(logs - (weights * logs).sum(0))).sum(0)
        self._variances = np.maximum(variances, MIN_RELATIVE_VARIANCE)
        self._observed_fractions = (context.sample_weights[:, None] * (context.sample.X >= 0)).sum(0)
        self._min_weight = EXTRA_ROWS * context.multiplicity / context.n_observations

    def penalize_objectives(self, params_batch: np.ndarray, objectives: np.ndarray) -> np.ndarray:
        d = len(self._variances)
        variances, zero_probs = params_batch[..., 1 + d : 1 + 2 * d], params_batch[..., 1 + 2 * d : 1 + 3 * d]
        weights = params_batch[..., :1] * self._observed_fractions * (1 - zero_probs)
        gains = weights * np.maximum(np.log(self._variances / variances), 0) / 2
        return objectives - (gains / np.square(np.maximum(weights / self._min_weight, 1))).sum((1, 2))


class LogNormalDistribution(BaseMeasureDistribution):
    """Each value is 0 with a probability, and otherwise has a Gaussian logarithm. Densities are those of the values."""

    def __init__(self, n_features: int) -> None:
        self.n_features, self._cache_key = n_features, "lognormal"
        self.fields = dict.fromkeys(("log_means", "log_variances", "zero_probs"), (n_features,))
        self.n_coefficients = self.n_stats = self.n_padded_sums = 1 + N_ENTRIES * n_features
        self.rounding = np.zeros(n_features)  # sets the variance floors; 0 if it is unknown

    def make_kernels(self, dtype: np.dtype) -> JitValue:
        return LogNormalKernels(ensure_writable(self.rounding), min(self.probability_floor, 0.5))

    def make_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        entries = replace_columns(chunk, "lognormal entries", lambda: _compute_entries(chunk.X))
        return make_linear_density(entries.rows.data, N_ENTRIES * self.n_features, n_components)

    def _evaluate_log_base_measure(self, chunk: Chunk) -> np.ndarray:
        if (chunk.X < 0).any():
            row, column = np.argwhere(chunk.X < 0)[0].tolist()
            raise InvalidValueError(f"{chunk.X[row, column]:g}", row, column, "Values must be at least 0.")
        return -_compute_logs(chunk.X, 0.0).sum(1)

    def needs_calibration(self, initializes_from_rows: bool) -> bool:
        return True

    def calibrate_to_data(self, sample: Chunk, origin: Source | None) -> Self:
        distribution = self.copy_with_n_observations(self.n_observations)
        distribution.rounding = sample.get_or_compute("lognormal rounding", lambda: _measure_rounding(sample))
        return distribution

    def refine_floors(self, batch: Chunk) -> Self:
        distribution = self.calibrate_to_data(batch, None)
        old, new = self.rounding, distribution.rounding
        distribution.rounding = np.where((old > 0) & (new > 0), np.minimum(old, new), np.maximum(old, new))
        return distribution

    def embed_rows(self, rows: Chunk, weights: np.ndarray) -> list[RowEmbedding]:
        """Return the logarithms, with the median in place of zeros, and indicators for the columns that have zeros."""
        logs, is_missing = impute_medians(Chunk(_compute_logs(rows.X, np.nan), has_missing=True)).X, np.isnan(rows.X)
        rounding = np.minimum(self.rounding / np.exp(2 * np.median(logs, 0)), MAX_ROUNDING_VARIANCE)
        indicators = np.where(is_missing, np.nan, rows.X == 0)[:, (rows.X == 0).any(0)]
        points = np.hstack([np.where(is_missing, np.nan, logs), indicators])
        regularization = np.append(2 * rounding + MIN_RELATIVE_VARIANCE, [COUNT_REGULARIZATION] * indicators.shape[1])
        return [RowEmbedding(Chunk(np.ascontiguousarray(points), rows.weights, None, rows.has_missing), regularization)]

    def make_penalty(self, context: PenaltyContext) -> Penalty:
        return LogNormalPenalty(context)

    def smooth_fields(self, arrays: NamedArrays) -> None:
        smooth_toward_mean(arrays["zero_probs"], arrays["weights"])

    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        return np.tile(np.repeat([1 / n_components, 0, 1, 0], [1, *[self.n_features] * 3]), (n_components, 1))

    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        """The count of "zero_probs" is an upper bound, since a column without zeros has none."""
        return dict.fromkeys(self.fields, n_components * self.n_features)

    def estimate_row_cost(self, row_size: float) -> float:
        return 8 * N_ENTRIES * row_size + 60

    def compute_means_and_variances(self, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each component's means and variances in the original units, (n_components, n_features)."""
        _, log_means, log_variances, zero_probs = self.unpack_params(params).values()
        with np.errstate(over="ignore", invalid="ignore"):
            positive_means = np.exp(log_means + log_variances / 2)
            means = (1 - zero_probs) * positive_means
            return means, means * positive_means * (np.expm1(log_variances) + zero_probs)

    def draw_rows(self, params: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        _, log_means, log_variances, zero_probs = self.unpack_params(params[components]).values()
        return rng.lognormal(log_means, np.sqrt(log_variances)) * (rng.random(zero_probs.shape) >= zero_probs)

    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        return responsibilities @ self.compute_means_and_variances(params)[0]

    def convert_to_statistics(self, params: np.ndarray) -> np.ndarray:
        _, log_means, log_variances, zero_probs = self.unpack_params(params).values()
        moments = [(1 - zero_probs) * moment for moment in (1, log_means, log_variances + np.square(log_means))]
        return params[:, :1] * np.column_stack([np.ones(len(params)), *moments, zero_probs])

    def make_summary_distribution(self) -> None:
        """A saved summary has no field but the Gaussian ones that may be negative, as `log_means` may."""

    def export_state(self) -> dict[str, Any]:
        return super().export_state() | {"rounding": self.rounding}

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state)
        self.rounding = np.array(state["rounding"], float)
        if self.rounding.shape != (self.n_features,) or not (self.rounding >= 0).all():
            raise ValueError(f"rounding must hold n_features={self.n_features} numbers of at least 0")
